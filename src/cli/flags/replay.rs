//! Flags for fetching the URLs of a dead-letter file again.

use std::path::PathBuf;

use crate::cli::flag::{choices, flags};
use crate::cli::values;
use crate::policy::class::Class;

const USE_QUEUE_REPLAY: &str = "use scrape queue replay";

flags! {
    pub struct ReplayFlags under "Replay failed URLs" {
        /// Try the failed URLs in this file again (a dead-letter file, such as failed.jsonl)
        #[flag(value = "FILE", common, path, not_inherited, not_for_workers = USE_QUEUE_REPLAY)]
        from_dlq: Option<PathBuf> = values::path,

        /// Replay only failed URLs with one of these as class or cause
        #[flag(
            value = "CLASS",
            choices = choices::<Class>(),
            comma_separated,
            replay_only,
            not_for_workers = USE_QUEUE_REPLAY,
        )]
        only_class: Vec<Class> = values::choice::<Class>,

        /// Replay only these domains; *.example.com works too
        #[flag(value = "DOMAIN", comma_separated, replay_only, not_for_workers = USE_QUEUE_REPLAY)]
        only_domain: Vec<String> = values::domain_pattern,

        /// Replay only the failed URLs of this output; repeatable
        #[flag(value = "FILE", path, replay_only, not_for_workers = USE_QUEUE_REPLAY)]
        only_output: Vec<PathBuf> = values::path,

        /// Replay URLs even if the wait that their site asked for (not_before) is not over
        #[flag(replay_only, not_for_workers = USE_QUEUE_REPLAY)]
        ignore_not_before: bool = values::switch,

        /// Inherit only the output format and the fields from the original run
        #[flag(replay_only, not_for_workers = USE_QUEUE_REPLAY)]
        no_inherit: bool = values::switch,
    }
}
