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

use super::flag::Flag;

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
