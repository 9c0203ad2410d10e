//! Gives every dead letter to exactly one finding: the first pattern that fits it, or else its class.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;

use serde::Serialize;

use super::advice::{self, Action, Advice, Kind};
use super::ledger::{Classes, Clue, Ledger, Row, hash, span_of};
use super::patterns::Suspect;
use super::proxies::{Proxies, Trouble};
use super::replay::replay;
use super::time::Span;
use crate::policy::class::Class;
use crate::store::letter::DeadLetter;
use crate::text::safe_excerpt;

/// The letters of any further findings of a kind go to their class.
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

/// Largest first.
pub fn findings(ledger: &Ledger, suspects: Vec<Suspect>, proxies: &Proxies) -> anyhow::Result<Vec<Finding>> {
    let mut found = of_suspects(ledger, suspects)?;
    found.extend(of_proxies(ledger, proxies, Trouble::Banned)?);
    found.extend(of_proxies(ledger, proxies, Trouble::Dead)?);
    found.extend(of_the_rest(ledger)?);
    found.sort_by_key(|finding| Reverse(finding.count));
    Ok(found)
}

fn of_suspects(ledger: &Ledger, suspects: Vec<Suspect>) -> anyhow::Result<Vec<Finding>> {
    let mut found = Vec::new();
    let mut of_kind = HashMap::new();
    for mut suspect in suspects {
        suspect.rows.retain(|row| !row.explained.get());
        let so_far = of_kind.entry(discriminant(&suspect.pattern)).or_insert(0);
        if *so_far < PER_KIND
            && suspect.stands()
            && let Some(sample) = sample(ledger, &suspect.rows)?
        {
            *so_far += 1;
            let advice = advice::on_suspect(&suspect, &sample, ledger.shared);
            found.push(claim(ledger, &suspect.rows, advice, Some(sample))?);
        }
    }
    Ok(found)
}

fn of_proxies(ledger: &Ledger, proxies: &Proxies, trouble: Trouble) -> anyhow::Result<Vec<Finding>> {
    let mut found = Vec::new();
    for outlier in proxies.outliers(trouble, PER_KIND) {
        let clue = Clue::Proxy(hash(outlier.name));
        let rows: Vec<&Row> =
            unexplained(ledger).filter(|row| row.clue == clue && row.reason() == trouble.class()).collect();
        let advice = advice::on_proxy(trouble, &outlier, &rows);
        found.push(claim(ledger, &rows, advice, sample(ledger, &rows)?)?);
    }
    Ok(found)
}

fn of_the_rest(ledger: &Ledger) -> anyhow::Result<Vec<Finding>> {
    let mut classes: BTreeMap<Class, Vec<&Row>> = BTreeMap::new();
    for row in unexplained(ledger) {
        classes.entry(row.reason()).or_default().push(row);
    }
    let mut found = Vec::new();
    for (class, rows) in classes {
        if let Some(sample) = sample(ledger, &rows)? {
            found.push(claim(ledger, &rows, advice::on_class(class, &rows, &sample), Some(sample))?);
        }
    }
    Ok(found)
}

fn unexplained(ledger: &Ledger) -> impl Iterator<Item = &Row> {
    ledger.rows.iter().filter(|row| !row.explained.get())
}

/// The earliest letter; one that was sent, if any was, since it has the site's own answer.
fn sample(ledger: &Ledger, rows: &[&Row]) -> anyhow::Result<Option<DeadLetter>> {
    let row = rows.iter().min_by_key(|row| (row.class == Class::CircuitOpen, row.span.from));
    row.map(|row| ledger.letter(row)).transpose()
}

fn claim(ledger: &Ledger, rows: &[&Row], advice: Advice, sample: Option<DeadLetter>) -> anyhow::Result<Finding> {
    for row in rows {
        row.explained.set(true);
    }
    let (replay, no_replay) = match advice.action {
        Action::Replay(flags) => (Some(replay(ledger, rows, &flags)?), None),
        Action::Leave(reason) => (None, Some(reason)),
    };
    Ok(Finding {
        kind: advice.kind,
        subject: advice.subject,
        count: rows.len() as u64,
        by_class: Classes::of(rows.iter().copied()),
        span: span_of(rows),
        title: advice.title,
        detail: advice.detail,
        sample: sample.map(Sample::from),
        also_selects: replay.as_ref().map_or(0, |replay| replay.also_selects),
        command: replay.map(|replay| replay.command),
        no_replay,
    })
}
