//! Compares an existing output with its journal, and works out which jobs are done and how to repair the file's end.
//!
//! Nothing here changes a file, so an output that is refused stays as it was.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::output::Output;
use super::scan::{self, NOT_OURS, Scan};
use crate::store::format::{Tail, TextFormat};
use crate::store::journal::{self, JournalState};
use crate::store::run_file::State;
use crate::text::{count, plural};

pub struct Findings {
    /// The format, adjusted to the file's own header.
    pub format: Arc<dyn TextFormat>,
    /// Its checkpoint has the right rows. The rest of it is updated after the repair.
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

/// `needs_journal` says that the records do not name their jobs.
pub fn recover(
    output: &Output,
    format: Arc<dyn TextFormat>,
    mut journal: Option<JournalState>,
    earlier: Option<State>,
    needs_journal: bool,
) -> Result<Findings> {
    if output.len == 0 && journal.as_ref().is_none_or(|journal| journal.is_damaged || journal.checkpoint.len > 0) {
        let journal = JournalState::with_domains_of(journal);
        return Ok(Findings { format, journal, repair: Repair::None, warnings: Vec::new() });
    }
    if let Some(journal) = &mut journal
        && journal.unsynced.as_ref().map_or(Ok(false), |commit| output.matches(&commit.checkpoint))?
    {
        journal.accept_unsynced();
    }
    let is_damaged = journal.as_ref().is_some_and(|journal| journal.is_damaged);
    match journal.filter(|_| !is_damaged) {
        // The complete records of an interrupted write are worth keeping if they can be read and name their jobs.
        Some(journal) if (needs_journal || output.compression.is_some()) && is_unedited(output, &journal)? => {
            let committed = journal.checkpoint.len;
            let format = if committed > 0 { scan::read_header(output, format)? } else { format };
            let repair = if output.len > committed { Repair::Truncate(committed) } else { Repair::None };
            Ok(Findings { format, journal, repair, warnings: Vec::new() })
        }
        journal if !needs_journal => import_records(output, format, journal, earlier),
        Some(journal) => count_edited_rows(output, format, journal, earlier != Some(State::Running)),
        None => bail!(lost_journal(output, if is_damaged { "damaged" } else { "missing" })),
    }
}

/// Whether the output has what was committed, and after that at most the batch that the journal announced.
fn is_unedited(output: &Output, journal: &JournalState) -> Result<bool> {
    let announced = journal.unsynced.as_ref().map_or(journal.checkpoint, |commit| commit.checkpoint);
    Ok(output.len <= announced.len && output.matches(&journal.checkpoint)?)
}

fn lost_journal(output: &Output, how: &str) -> String {
    let path = journal::path_of(&output.path);
    format!(
        "its journal {} is {how}, and the records alone do not say which pages are done; restore it",
        path.display()
    )
}

/// For outputs in which every record names its job. It reads the records that the journal does not cover: all of them
/// if the journal is lost or the file was edited, and otherwise at most those of an interrupted write.
fn import_records(
    output: &Output,
    format: Arc<dyn TextFormat>,
    journal: Option<JournalState>,
    earlier: Option<State>,
) -> Result<Findings> {
    let is_finished = earlier != Some(State::Running);
    let committed_len = journal.as_ref().map(|journal| journal.checkpoint.len);
    let agrees = journal.as_ref().map_or(Ok(false), |journal| output.matches(&journal.checkpoint))?;
    let mut journal = if agrees { journal.unwrap_or_default() } else { JournalState::with_domains_of(journal) };
    let offset = journal.checkpoint.len;
    let mut recorded = std::mem::take(&mut journal.recorded);
    let fitted = if offset > 0 { scan::read_header(output, format.clone())? } else { format.clone() };
    let scan = match Scan::read(output, offset, fitted, |key| recorded.add(key)) {
        // Only a scan from the start knows the line number for the message.
        Err(error) if offset > 0 => return Err(Scan::read(output, 0, format, drop).err().unwrap_or(error)),
        scan => scan?,
    };
    ensure!(scan.has_begun || earlier.is_some() || output.len == 0, NOT_OURS);
    // After a power cut, a file can be shorter than its journal says, but not longer.
    let was_interrupted = agrees || (!is_finished && committed_len.is_none_or(|len| output.len < len));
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
        let name = output.path.display();
        warnings.push(format!("{name} was cut short; its records from line {} on are dropped", scan.line));
    }
    Ok(Findings { warnings, format: scan.format, journal, repair })
}

/// For an edited output whose rows cannot be matched with jobs, but can be counted.
fn count_edited_rows(
    output: &Output,
    format: Arc<dyn TextFormat>,
    mut journal: JournalState,
    is_finished: bool,
) -> Result<Findings> {
    let announced = journal.unsynced.as_ref().map(|commit| commit.checkpoint);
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
        let found = plural(scan.rows, "row");
        let written = count(journal.checkpoint.rows);
        match state_of_older_copy(output, &scan)? {
            Some(earlier) => journal = earlier,
            None if is_finished => warnings.push(format!(
                "{} has {found}, but its run wrote {written}; the pages of deleted rows are not fetched again",
                output.path.display()
            )),
            None => bail!(
                "it ends at line {} with {found}, but its run wrote {written}, so it is unclear which pages are done; \
                 undo the edit",
                scan.line - 1
            ),
        }
    }
    journal.checkpoint.rows = scan.rows;
    journal.checkpoint.last_row = scan.last_row;
    Ok(Findings { format: scan.format, journal, repair, warnings })
}

/// An editor that saves the output during a run writes back an older copy. If the file ends as an earlier commit did,
/// this returns the journal's state at that commit, so that the later jobs are done again.
fn state_of_older_copy(output: &Output, scan: &Scan) -> Result<Option<JournalState>> {
    let state = JournalState::read_until(&output.path, |checkpoint| checkpoint.rows > scan.rows)?;
    Ok(state.filter(|state| {
        state.commits > 0 && (state.checkpoint.rows, state.checkpoint.last_row) == (scan.rows, scan.last_row)
    }))
}

fn incomplete_row(scan: &Scan) -> String {
    format!("the row at line {} may be incomplete; end it with a line break, or delete it", scan.line)
}

fn damage_warning(output: &Output, scan: &Scan) -> Vec<String> {
    let warning = || {
        let lines = plural(scan.damaged, "unreadable record");
        format!("{} has {lines}, which will stay in it", output.path.display())
    };
    (scan.damaged > 0).then(warning).into_iter().collect()
}
