//! Flags for fetching the URLs of a dead-letter file again.

use std::path::PathBuf;

use crate::cli::flag::{choices, flags};
use crate::cli::values;
use crate::policy::class::Class;

const USE_QUEUE_REPLAY: &str = "use scrape queue replay";

flags! {
    pub struct ReplayFlags under "Output" {
        /// Fetch a dead-letter file's URLs again
        #[flag(value = "FILE", common, path, not_inherited, not_for_workers = USE_QUEUE_REPLAY)]
        from_dlq: Option<PathBuf> = values::path,

        /// Replay only dead letters with one of these as class or cause
        #[flag(
            value = "CLASS",
            choices = choices::<Class>(),
            comma_separated,
            not_inherited,
            replay_only,
            not_for_workers = USE_QUEUE_REPLAY,
        )]
        only_class: Vec<Class> = values::choice::<Class>,

        /// Replay only these domains; *.example.com works too
        #[flag(value = "DOMAIN", comma_separated, not_inherited, replay_only, not_for_workers = USE_QUEUE_REPLAY)]
        only_domain: Vec<String> = values::domain_pattern,

        /// Replay only the dead letters of this output; repeatable
        #[flag(value = "FILE", path, not_inherited, replay_only, not_for_workers = USE_QUEUE_REPLAY)]
        only_output: Vec<PathBuf> = values::path,

        /// Replay with only the format and extraction of the run's own settings
        #[flag(not_inherited, replay_only, not_for_workers = USE_QUEUE_REPLAY)]
        no_inherit: bool = values::switch,
    }
}
