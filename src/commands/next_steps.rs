//! The commands that the closing summary suggests.

use std::path::PathBuf;

use crate::advice::{Failures, Replay};
use crate::cli::{Layer, command_line};
use crate::files;
use crate::text::shell_word;

pub struct NextSteps {
    /// How to continue a run that stopped early.
    pub resume: String,
    pub dead_letters: DeadLetters,
}

/// Where the failed URLs are, and so how to replay them.
pub enum DeadLetters {
    /// In a file. A replay needs `flags` again.
    File { path: PathBuf, flags: Layer },
    /// On a queue server. Each field is a whole `scrape queue` command.
    Queue { dlq: String, replay: String, work: String },
}

impl DeadLetters {
    /// What to do about `total` failed URLs, of which this command saw `failures`.
    pub fn advice(&self, failures: &Failures, total: u64) -> String {
        let report = match self {
            Self::File { path, .. } if files::is_stream(path) => {
                return format!("The failed URLs went to {}; a replay needs a file for --dlq.", path.display());
            }
            Self::File { path, .. } => format!("scrape report {}", shell_word(&path.to_string_lossy())),
            Self::Queue { dlq, .. } => format!("{dlq} | scrape report -"),
        };
        let advice = failures.advice(total, |replay| self.command(replay));
        [vec![format!("To see why they failed: {report}")], advice].concat().join("\n")
    }

    fn command(&self, Replay { filter, flags: added }: Replay) -> String {
        match self {
            Self::File { path, flags } => {
                let start = join(&format!("scrape --from-dlq {}", shell_word(&path.to_string_lossy())), &filter);
                let kept = flags.only(|flag| !Replay::replaces(&added, &flag.name));
                join(&command_line::command(&start, &[], &kept), &added)
            }
            Self::Queue { replay, work, .. } => format!("{}\n  {}", join(replay, &filter), join(work, &added)),
        }
    }
}

fn join(command: &str, flags: &str) -> String {
    if flags.is_empty() { command.into() } else { format!("{command} {flags}") }
}
