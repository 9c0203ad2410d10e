//! Everything that a report says, as `--json` prints it. All its text is already safe to show.

use serde::Serialize;

use super::busiest::heaviest;
use super::findings::{Finding, findings};
use super::ledger::{Classes, Ledger};
use super::log::{Activity, Log};
use super::patterns::Suspect;
use super::proxies::Usage;
use super::time::Span;
use crate::text::{plural, safe_excerpt};

/// How many domains, and how many proxies, are listed.
const WORST: usize = 10;

#[derive(Serialize)]
pub struct Summary {
    pub file: String,
    pub total: u64,
    pub unreadable: u64,
    pub span: Option<Span>,
    pub by_class: Classes,
    pub domains: u64,
    pub worst_domains: Vec<Domain>,
    pub worst_proxies: Vec<Proxy>,
    pub attempt_log: Option<LogTotals>,
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Domain {
    pub domain: String,
    pub count: u64,
    pub by_class: Classes,
}

#[derive(Serialize)]
pub struct Proxy {
    pub proxy: String,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize)]
pub struct LogTotals {
    pub file: String,
    pub unreadable: u64,
    pub span: Option<Span>,
    #[serde(flatten)]
    pub activity: Activity,
}

impl Summary {
    pub fn new(ledger: &Ledger, log: Option<&Log>, suspects: Vec<Suspect>) -> anyhow::Result<Self> {
        let span = ledger.span();
        // The log also has the attempts of URLs that another proxy saved.
        let witness = log.filter(|log| log.proxies.all.attempts > 0 && span.is_none_or(|span| log.covers(span)));
        let proxies = witness.map_or(&ledger.proxies, |log| &log.proxies);
        let worst_domains = heaviest(ledger.domains(), WORST, |rows| rows.len()).into_iter().map(|rows| {
            let domain = safe_excerpt(&ledger.letter(&rows[0])?.domain);
            Ok(Domain { domain, count: rows.len() as u64, by_class: Classes::of(rows) })
        });
        let worst_proxies = proxies.each.top(WORST).into_iter();
        let mut notes = notes_on_letters(ledger);
        notes.extend(log.and_then(|log| note_on_log(log, span)));
        Ok(Self {
            file: ledger.source.name.clone(),
            total: ledger.rows.len() as u64,
            unreadable: ledger.unreadable,
            span,
            by_class: Classes::of(&ledger.rows),
            domains: ledger.domains().count() as u64,
            worst_domains: worst_domains.collect::<anyhow::Result<_>>()?,
            worst_proxies: worst_proxies.map(|(name, &usage)| Proxy { proxy: safe_excerpt(name), usage }).collect(),
            attempt_log: log.map(|log| LogTotals {
                file: log.source.name.clone(),
                unreadable: log.unreadable,
                span: log.span,
                activity: log.all,
            }),
            notes,
            findings: findings(ledger, suspects, proxies)?,
        })
    }

    pub fn headline(&self) -> String {
        match (self.total, self.domains) {
            (0, _) => "No dead letters".into(),
            (total, 0) => plural(total, "dead letter"),
            (total, domains) => format!("{} on {}", plural(total, "dead letter"), plural(domains, "domain")),
        }
    }
}

fn notes_on_letters(ledger: &Ledger) -> Vec<String> {
    let (name, lines) = (&ledger.source.name, plural(ledger.unreadable, "unreadable line"));
    let mut notes = Vec::new();
    if ledger.unreadable > 0 && ledger.rows.is_empty() {
        notes.push(format!(
            "{name} is not a dead-letter file that this version can read: it has {lines} and nothing else. \
             Name the file that the run's --dlq wrote, failed.jsonl by default."
        ));
    } else if ledger.unreadable > 0 {
        notes.push(format!("Skipped {lines} in {name}."));
    }
    if !ledger.source.lasting && !ledger.rows.is_empty() {
        notes.push("A replay needs a file: put its name in place of FILE.".into());
    }
    notes
}

fn note_on_log(log: &Log, failures: Option<Span>) -> Option<String> {
    let (name, lines) = (&log.source.name, plural(log.unreadable, "unreadable line"));
    match log.span {
        None if log.unreadable == 0 => Some(format!("The attempt log {name} is empty, so it adds nothing.")),
        None => Some(format!(
            "{name} is not an attempt log: it has {lines} and nothing else. Name the file that the run's \
             --attempt-log wrote."
        )),
        Some(span) if failures.is_some_and(|failures| !log.covers(failures)) => {
            Some(format!("The attempt log {name} is from another time, {span}, so no finding uses it."))
        }
        Some(_) if log.unreadable > 0 => Some(format!("Skipped {lines} in {name}.")),
        Some(_) => None,
    }
}
