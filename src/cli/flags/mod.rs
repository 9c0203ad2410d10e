//! The flags of a run, one file for each group. `flag.rs` explains a declaration.

pub mod body;
pub mod breaker;
pub mod cache;
pub mod crawl;
pub mod extraction;
pub mod input;
pub mod load;
pub mod login;
pub mod long_jobs;
pub mod output;
pub mod pagination;
pub mod rendering;
pub mod replay;
pub mod requests;
pub mod retries;
pub mod watching;

use std::sync::LazyLock;

use anyhow::{Result, anyhow};

use super::flag::Flag;
use crate::text::{shell_word, shorten};

/// Calls a macro with the groups of flags, in the order of `--help`, each after its field's name in `Config`.
macro_rules! with_groups {
    ($callback:ident) => {
        $callback! {
            list: input::ListFlags,
            input: input::InputFlags,
            output: output::OutputFlags,
            extract: extraction::ExtractFlags,
            pagination: pagination::PaginationFlags,
            crawl: crawl::CrawlFlags,
            render: rendering::RenderFlags,
            request: requests::RequestFlags,
            body: body::BodyFlags,
            cache: cache::CacheFlags,
            long_job: long_jobs::LongJobFlags,
            login: login::LoginFlags,
            load: load::LoadFlags,
            retry: retries::RetryFlags,
            breaker: breaker::BreakerFlags,
            replay: replay::ReplayFlags,
            watch: watching::WatchFlags,
        }
    };
}
pub(super) use with_groups;

macro_rules! define_flags {
    ($($group:ident: $Group:ty,)*) => {
        /// Every flag's declaration.
        pub static FLAGS: LazyLock<Vec<Flag>> =
            LazyLock::new(|| [$(<$Group>::declarations()),*].into_iter().flatten().collect());
    };
}
with_groups!(define_flags);

pub fn find_flag(name: &str) -> Option<&'static Flag> {
    FLAGS.iter().find(|flag| flag.name == name)
}

/// Puts the flag and its value in front of an error.
fn in_flag<T>(flag: &str, value: &str, result: Result<T>) -> Result<T> {
    result.map_err(|cause| anyhow!("{flag} {}: {cause:#}", shell_word(&shorten(value, 200))))
}

/// Parses a flag's value if it has one, and names the flag in any error.
fn parse<T>(flag: &str, value: &Option<String>, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    value.as_deref().map(|value| in_flag(flag, value, parse(value.trim()))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_a_selector_that_looks_like_a_login() {
        let error = in_flag::<()>("--next", "a:nope@href", Err(anyhow!("bad"))).unwrap_err();
        assert_eq!(error.to_string(), "--next a:nope@href: bad");
    }
}
