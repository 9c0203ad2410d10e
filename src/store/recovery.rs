//! Compares an existing output with its journal, and works out which jobs are done and how to repair the file's end.
//!
//! Nothing here changes a file, so an output that is refused stays as it was.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::format::{Format, Tail};
use super::journal::{Journal, JournalState};
use super::output::Output;
use super::run_file::{RunFile, State};
use super::scan::{self, NOT_OURS, Scan};
use crate::text::{count, plural};

pub struct Recovery {
    /// The format, adjusted to the file's own header.
    pub format: Arc<dyn Format>,
    /// Its checkpoint has the right rows. The caller updates the rest after the repair.
    pub journal: JournalState,
    pub repair: Repair,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Repair {
    None,
    /// Cut off an interrupted write.
    Truncate(u64),
    /// End the last line, which an editor saved without a line break.
    AddLineBreak,
}

/// `run` is the `.run` file of the run that wrote the output, if there is one.
pub fn recover(
    output: &Output,
    format: Arc<dyn Format>,
    run: Option<&RunFile>,
    needs_journal: bool,
) -> Result<Recovery> {
    let journal = JournalState::read(output.path())?;
    if output.len() == 0 && journal.as_ref().is_none_or(|journal| journal.is_damaged || journal.checkpoint.len > 0) {
        let journal = JournalState::with_domains_of(journal);
        return Ok(Recovery { format, journal, repair: Repair::None, warnings: Vec::new() });
    }
    let is_finished = run.is_none_or(|run| run.state == State::Finished);
    if !needs_journal {
        let journal = journal.filter(|journal| !journal.is_damaged);
        return recover_from_records(output, format, journal, run.is_some(), is_finished);
    }
    match journal {
        Some(journal) if !journal.is_damaged => recover_from_journal(output, format, journal, is_finished),
        Some(_) => bail!(lost_journal(output, "damaged")),
        None => bail!(lost_journal(output, "missing")),
    }
}

fn lost_journal(output: &Output, how: &str) -> String {
    let path = Journal::path(output.path());
    format!(
        "its journal {} is {how}, and the records alone do not say which pages are done; restore it",
        path.display()
    )
}

/// For outputs in which every record names its job. The journal only saves reading them all.
fn recover_from_records(
    output: &Output,
    format: Arc<dyn Format>,
    journal: Option<JournalState>,
    has_run_file: bool,
    is_finished: bool,
) -> Result<Recovery> {
    let committed_len = journal.as_ref().map(|journal| journal.checkpoint.len);
    let agrees = journal.as_ref().map_or(Ok(false), |journal| journal.checkpoint.matches(output))?;
    let mut journal = if agrees { journal.unwrap_or_default() } else { JournalState::with_domains_of(journal) };
    let offset = journal.checkpoint.len;
    let mut recorded = std::mem::take(&mut journal.recorded);
    let fitted = if offset > 0 { scan::read_header(output, format.clone())? } else { format.clone() };
    let scan = match Scan::read(output, offset, fitted, |key| recorded.add(key)) {
        // Only a scan from the start knows the line number for the message.
        Err(error) if offset > 0 => return Err(Scan::read(output, 0, format, drop).err().unwrap_or(error)),
        scan => scan?,
    };
    ensure!(scan.has_begun || has_run_file || output.len() == 0, NOT_OURS);
    // After a power cut, a file can be shorter than its journal says, but not longer.
    let was_interrupted = agrees || (!is_finished && committed_len.is_none_or(|len| output.len() < len));
    let repair = match scan.tail {
        None => Repair::None,
        Some(Tail::Unterminated) => Repair::AddLineBreak,
        Some(Tail::Uncertain) if !was_interrupted => bail!(incomplete_row(&scan)),
        Some(_) => Repair::Truncate(scan.complete_len),
    };
    journal.recorded = recorded;
    journal.checkpoint.rows += scan.rows;
    let mut warnings = damage_warning(output, &scan);
    if is_finished && matches!(repair, Repair::Truncate(_)) {
        let name = output.path().display();
        warnings.push(format!("{name} was cut short; its records from line {} on are dropped", scan.line));
    }
    Ok(Recovery { warnings, format: scan.format, journal, repair })
}

/// For outputs whose records do not say which jobs are done.
fn recover_from_journal(
    output: &Output,
    format: Arc<dyn Format>,
    mut journal: JournalState,
    is_finished: bool,
) -> Result<Recovery> {
    let announced = journal.unsynced.as_ref().map(|commit| commit.checkpoint);
    if announced.map_or(Ok(false), |checkpoint| checkpoint.matches(output))? {
        journal.accept_unsynced();
    }
    let committed = journal.checkpoint;
    let has_only_our_bytes = output.len() <= announced.unwrap_or(committed).len;
    if has_only_our_bytes && committed.matches(output)? {
        let format = if committed.len > 0 { scan::read_header(output, format)? } else { format };
        let repair = if output.len() > committed.len { Repair::Truncate(committed.len) } else { Repair::None };
        return Ok(Recovery { format, journal, repair, warnings: Vec::new() });
    }

    // The output was edited. Its rows cannot be matched with jobs, but they can be counted.
    let scan = Scan::read(output, 0, format, drop)?;
    let repair = match scan.tail {
        None => Repair::None,
        Some(Tail::Unterminated) => Repair::AddLineBreak,
        Some(_) => bail!(incomplete_row(&scan)),
    };
    let mut warnings = damage_warning(output, &scan);
    if announced.is_some_and(|checkpoint| checkpoint.rows == scan.rows) {
        journal.accept_unsynced();
    }
    ensure!(!journal.has_bad_line || scan.rows <= journal.checkpoint.rows, lost_journal(output, "damaged"));
    if journal.checkpoint.rows != scan.rows {
        let (found, written) = (plural(scan.rows, "row"), count(journal.checkpoint.rows));
        match state_of_older_copy(output, &scan)? {
            Some(earlier) => journal = earlier,
            None if is_finished => warnings.push(format!(
                "{} has {found}, but its run wrote {written}; the pages of deleted rows are not fetched again",
                output.path().display()
            )),
            None => bail!(
                "it ends at line {} with {found}, but its run wrote {written}, so it is unclear which pages are done; \
                 undo the edit",
                scan.line - 1
            ),
        }
    }
    (journal.checkpoint.rows, journal.checkpoint.last_row) = (scan.rows, scan.last_row);
    Ok(Recovery { format: scan.format, journal, repair, warnings })
}

/// An editor that saves the output during a run writes back an older copy. If the file ends as an earlier commit did,
/// this returns the journal's state at that commit, so that the later jobs are done again.
fn state_of_older_copy(output: &Output, scan: &Scan) -> Result<Option<JournalState>> {
    let state = JournalState::read_until(output.path(), |checkpoint| checkpoint.rows > scan.rows)?;
    Ok(state.filter(|state| {
        state.has_commits() && (state.checkpoint.rows, state.checkpoint.last_row) == (scan.rows, scan.last_row)
    }))
}

fn incomplete_row(scan: &Scan) -> String {
    format!("the row at line {} may be incomplete; end it with a line break, or delete it", scan.line)
}

fn damage_warning(output: &Output, scan: &Scan) -> Vec<String> {
    let warning = || {
        let lines = plural(scan.damaged, "unreadable record");
        format!("{} has {lines}, which will stay in it", output.path().display())
    };
    (scan.damaged > 0).then(warning).into_iter().collect()
}
