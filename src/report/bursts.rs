//! Finds the runs of minutes in which many more domains than usual had outages.
//!
//! A minute is busy if at least 2 domains had an outage in it, and 3 times as many as in the median minute. A burst is
//! a run of busy minutes whose average stands out from that of the other minutes.

use std::collections::BTreeMap;

use super::index::DeadLetterIndex;
use super::time::{MINUTE, Millis, Span};
use super::top::top_by;

const LONGEST_MINUTES: i64 = 30;
/// Each burst costs a pass over the rows.
const BURSTS: usize = 10;
/// A file that spans no more than this has no normal period to compare with.
const SHORT_FILE_MINUTES: i64 = 5;

/// A minute in which some domains had outages.
struct Minute {
    /// Counted from the file's first failure.
    number: i64,
    domains: i64,
}

/// The largest bursts, largest first.
pub fn windows(index: &DeadLetterIndex) -> Vec<Span> {
    let Some(whole) = index.span() else { return Vec::new() };
    let minutes = whole.length() / MINUTE + 1;
    let is_short = minutes <= SHORT_FILE_MINUTES;
    let failing = failing_minutes(index, whole.from);
    let total = size(&failing);
    let usual = if is_short { 0 } else { median(&failing, minutes) };
    let busy: Vec<Minute> = failing.into_iter().filter(|minute| minute.domains >= 2.max(3 * usual)).collect();

    let stands_out = |run: &[Minute]| {
        let inside = size(run);
        let length = run.len() as i64;
        let elsewhere = if is_short { 0.0 } else { (total - inside) as f64 / (minutes - length).max(1) as f64 };
        length <= LONGEST_MINUTES && inside as f64 / length as f64 >= (8.0 * elsewhere).max(2.5)
    };
    let runs = busy.chunk_by(|a, b| a.number + 1 == b.number).filter(|run| stands_out(run));
    let window = |run: &[Minute]| {
        let from = whole.from + run[0].number * MINUTE;
        Span { from, to: from + run.len() as i64 * MINUTE - 1 }
    };
    top_by(runs, BURSTS, |run| size(run)).into_iter().map(window).collect()
}

fn size(run: &[Minute]) -> i64 {
    run.iter().map(|minute| minute.domains).sum()
}

/// In order of time.
fn failing_minutes(index: &DeadLetterIndex, start: Millis) -> Vec<Minute> {
    let mut failing = BTreeMap::new();
    for domain in index.domains() {
        let outages = domain.iter().filter(|row| row.is_outage());
        let mut numbers: Vec<i64> = outages.map(|row| (row.span.to - start) / MINUTE).collect();
        numbers.sort_unstable();
        numbers.dedup();
        for number in numbers {
            *failing.entry(number).or_default() += 1;
        }
    }
    failing.into_iter().map(|(number, domains)| Minute { number, domains }).collect()
}

/// The median over all `minutes`, of which those missing from `failing` count as 0.
fn median(failing: &[Minute], minutes: i64) -> i64 {
    let mut counts: Vec<i64> = failing.iter().map(|minute| minute.domains).collect();
    counts.sort_unstable();
    counts.into_iter().nth_back((minutes / 2) as usize).unwrap_or(0)
}
