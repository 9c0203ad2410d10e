//! Assigns every dead letter to exactly one finding: the first pattern that it fits, or else its general problem.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;

use anyhow::Result;
use serde::Serialize;

use super::index::{Classes, DeadLetterIndex, Detail, Row, hash, span_of};
use super::patterns::Candidate;
use super::proxies::{Proxies, ProxyFault};
use super::replay::replay;
use super::time::Span;
use super::wording::{self, FindingText, Kind};
use crate::advice::{Action, Problem, RaisedLimits};
use crate::policy::class::Class;
use crate::store::dead_letter::DeadLetter;
use crate::text::safe_excerpt;

/// The most findings of one kind. The dead letters of any more get the general advice for their problem.
const PER_KIND: usize = 5;

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub subject: Option<String>,
    pub count: u64,
    pub by_class: Classes,
    pub span: Option<Span>,
    pub title: String,
    pub detail: String,
    pub sample: Option<Sample>,
    pub command: Option<String>,
    pub also_selects: u64,
    pub no_replay: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Sample {
    pub url: String,
    pub status: Option<u16>,
    pub error: String,
    pub source: String,
    pub body_excerpt: Option<String>,
}

impl From<DeadLetter> for Sample {
    fn from(letter: DeadLetter) -> Self {
        let one_line = |text: String| safe_excerpt(&text.split_whitespace().collect::<Vec<_>>().join(" "));
        Self {
            url: safe_excerpt(&letter.url),
            status: letter.status,
            error: safe_excerpt(&letter.error),
            source: safe_excerpt(&letter.source),
            body_excerpt: letter.body_excerpt.map(one_line).filter(|excerpt| !excerpt.is_empty()),
        }
    }
}

/// All findings, the largest first.
pub fn findings(index: &DeadLetterIndex, candidates: Vec<Candidate>, proxies: &Proxies) -> Result<Vec<Finding>> {
    let mut found = of_candidates(index, candidates)?;
    found.extend(of_proxies(index, proxies, ProxyFault::Banned)?);
    found.extend(of_proxies(index, proxies, ProxyFault::Dead)?);
    found.extend(of_remaining_problems(index)?);
    found.sort_by_key(|finding| Reverse(finding.count));
    Ok(found)
}

fn of_candidates(index: &DeadLetterIndex, candidates: Vec<Candidate>) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    let mut of_kind = HashMap::new();
    for mut candidate in candidates {
        candidate.rows.retain(|row| !row.explained.get());
        let so_far = of_kind.entry(discriminant(&candidate.pattern)).or_insert(0);
        if *so_far < PER_KIND
            && candidate.is_confirmed()
            && let Some(sample) = sample(index, &candidate.rows)?
        {
            *so_far += 1;
            let wording = wording::for_candidate(&candidate, &sample, index.outputs.len() > 1);
            found.push(finding(index, &candidate.rows, wording, Some(sample))?);
        }
    }
    Ok(found)
}

fn of_proxies(index: &DeadLetterIndex, proxies: &Proxies, fault: ProxyFault) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    for outlier in proxies.outliers(fault, PER_KIND) {
        let detail = Detail::Proxy(hash(outlier.name));
        let rows: Vec<&Row> =
            unexplained(index).filter(|row| row.detail == detail && row.reason == fault.class()).collect();
        let wording = wording::for_proxy(fault, &outlier, &rows);
        found.push(finding(index, &rows, wording, sample(index, &rows)?)?);
    }
    Ok(found)
}

fn of_remaining_problems(index: &DeadLetterIndex) -> Result<Vec<Finding>> {
    let mut groups: BTreeMap<(Class, Problem), Vec<&Row>> = BTreeMap::new();
    for row in unexplained(index) {
        groups.entry((row.reason, row.problem)).or_default().push(row);
    }
    let mut found = Vec::new();
    for rows in groups.into_values() {
        if let Some(sample) = sample(index, &rows)? {
            found.push(finding(index, &rows, wording::for_problem(&rows, &sample), Some(sample))?);
        }
    }
    Ok(found)
}

fn unexplained(index: &DeadLetterIndex) -> impl Iterator<Item = &Row> {
    index.rows.iter().filter(|row| !row.explained.get())
}

fn raised_limits(rows: &[&Row]) -> RaisedLimits {
    let mut limits = RaisedLimits::default();
    for row in rows {
        if let Detail::Limit(limit) = row.detail {
            limits.add(limit);
        }
    }
    limits
}

/// The earliest dead letter. One whose URL was requested is preferred, since it has the site's own answer.
fn sample(index: &DeadLetterIndex, rows: &[&Row]) -> Result<Option<DeadLetter>> {
    let row = rows.iter().min_by_key(|row| (row.class == Class::CircuitOpen, row.span.from));
    row.map(|row| index.letter(row)).transpose()
}

/// Marks `rows` as explained, so that no later finding counts them.
fn finding(
    index: &DeadLetterIndex,
    rows: &[&Row],
    wording: FindingText,
    sample: Option<DeadLetter>,
) -> Result<Finding> {
    for row in rows {
        row.explained.set(true);
    }
    let (replay, no_replay) = match wording.action {
        Action::Replay => (Some(replay(index, rows, &raised_limits(rows).flags())?), None),
        Action::ReplayWith(flags) => (Some(replay(index, rows, &flags)?), None),
        Action::Skip(reason) => (None, Some(reason)),
    };
    Ok(Finding {
        kind: wording.kind,
        subject: wording.subject,
        count: rows.len() as u64,
        by_class: Classes::of(rows.iter().copied()),
        span: span_of(rows),
        title: wording.title,
        detail: wording.detail,
        sample: sample.map(Sample::from),
        also_selects: replay.as_ref().map_or(0, |replay| replay.also_selects),
        command: replay.map(|replay| replay.command),
        no_replay,
    })
}
