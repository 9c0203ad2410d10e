//! Continuing an earlier run: its unfinished work, the messages about it, and the command that resumes this run.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::Deserialize;

use crate::cli::{Layer, SavedConfig};
use crate::commands::runner::Runner;
use crate::commands::setup::Setup;
use crate::files;
use crate::job::Job;
use crate::source::QueuedJob;
use crate::source::local::Candidates;
use crate::store::{EarlierWork, Mode};
use crate::text::{count, moment};

/// If the output has an earlier run, says what is skipped, and warns about flags that differ from that run's.
pub fn announce(runner: &Runner, setup: &Setup, mode: Mode, earlier: &EarlierWork) {
    let Some(run) = &earlier.run else { return };
    let name = setup.output.display();
    let since = moment(run.started_at);
    let doing = if mode == Mode::Append { "adding to" } else { "resuming" };
    let succeeded = count(earlier.succeeded());
    let failed = count(earlier.failed.len());
    runner
        .note(&format!("{doing} {name}, begun {since}: skipping {succeeded} that succeeded and {failed} that failed"));

    let Ok(saved) = SavedConfig::deserialize(&run.settings) else { return };
    // A resume takes its flags from its own command line. A missing one, such as a login header, is hard to notice.
    let missing = saved.missing(&setup.config.given().top);
    if mode == Mode::Resume && !missing.is_empty() {
        runner.warn(&format!("the run began with {}, and goes on without", missing.join(", ")));
    }
    // Finished jobs are not requested again, so a wider crawl would silently give too few rows.
    let changed = saved.changed_selection(&setup.saved);
    if !changed.is_empty() {
        runner.warn(&format!(
            "{} changed since the run began, but pages that are done are not requested again; to apply the change to \
             them, add --overwrite or name another output",
            changed.join(", ")
        ));
    }
}

/// The jobs that earlier runs discovered and did not finish. Those that failed already count toward `--max-pages`.
pub fn unfinished_discoveries(earlier: &mut EarlierWork) -> Candidates {
    let failed = std::mem::take(&mut earlier.ever_failed);
    let candidate = move |job: Job| QueuedJob { is_counted: failed.contains(job.key()), ..job.into() }.into();
    Box::new(earlier.unfinished.take().into_iter().flatten().map(move |job| job.map(&candidate)))
}

/// The rows, or an error if a half-done run is given none. A script that died before its first line must
/// not make an unfinished run look finished.
pub fn require_rows<T, I>(mut rows: I, mode: Mode, earlier: &EarlierWork) -> impl Iterator<Item = Result<T>> + use<T, I>
where
    I: Iterator<Item = Result<T>>,
{
    let mut needs_a_row = mode == Mode::Resume && !(earlier.succeeded() == 0 && earlier.failed.is_empty());
    std::iter::from_fn(move || {
        let row = match rows.next() {
            None if needs_a_row => Some(Err(anyhow!("the input is empty, so there is nothing to resume with"))),
            row => row,
        };
        needs_a_row = false;
        row
    })
}

/// How to continue this run if it stops early.
pub fn advice(setup: &Setup, typed_inputs: &[PathBuf], typed: &Layer) -> String {
    // The name that `<(…)` gave means nothing to the next command.
    let inputs = match typed_inputs {
        [only] if only.starts_with("/dev/fd") => &[],
        inputs => inputs,
    };
    let again = setup.resume_command("scrape", inputs, typed);
    if files::is_stream(&setup.output) {
        return format!("Output to a stream cannot be resumed; use -o FILE for that. To start again:\n  {again}");
    }
    let is_piped = typed_inputs.is_empty() || typed_inputs.iter().any(|input| files::is_stream(input));
    let how = if is_piped { "To resume, send the same input to" } else { "To resume" };
    format!("{how}:\n  {again}")
}
