//! Everything that a report says, as `--json` prints it. All its text is already safe to show.

use serde::Serialize;

use super::findings::{Finding, findings};
use super::index::{Classes, DeadLetterIndex};
use super::log::{Activity, Log};
use super::patterns::Candidate;
use super::proxies::Usage;
use super::time::Span;
use super::top::top_by;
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
    pub fn new(index: &DeadLetterIndex, log: Option<&Log>, candidates: Vec<Candidate>) -> anyhow::Result<Self> {
        let span = index.span();
        // The log is the better source: it also has the failed attempts of URLs that succeeded through another proxy.
        let usable_log = log.filter(|log| log.proxies.all.attempts > 0 && span.is_none_or(|span| log.covers(span)));
        let proxies = usable_log.map_or(&index.proxies, |log| &log.proxies);
        let worst_domains = top_by(index.domains(), WORST, |rows| rows.len()).into_iter().map(|rows| {
            let domain = safe_excerpt(&index.letter(&rows[0])?.domain);
            Ok(Domain { domain, count: rows.len() as u64, by_class: Classes::of(rows) })
        });
        let worst_proxies = proxies.each.top(WORST).into_iter();
        let mut notes = notes_on_dead_letters(index);
        notes.extend(log.and_then(|log| note_on_log(log, span)));
        notes.extend(log.iter().flat_map(|log| log.limits.sentences()).map(|sentence| format!("Learned: {sentence}.")));
        Ok(Self {
            file: index.source.name.clone(),
            total: index.rows.len() as u64,
            unreadable: index.unreadable,
            span,
            by_class: Classes::of(&index.rows),
            domains: index.domains().count() as u64,
            worst_domains: worst_domains.collect::<anyhow::Result<_>>()?,
            worst_proxies: worst_proxies.map(|(name, &usage)| Proxy { proxy: safe_excerpt(name), usage }).collect(),
            attempt_log: log.map(|log| LogTotals {
                file: log.source.name.clone(),
                unreadable: log.unreadable,
                span: log.span,
                activity: log.all,
            }),
            notes,
            findings: findings(index, candidates, proxies)?,
        })
    }

    pub fn headline(&self) -> String {
        match (self.total, self.domains) {
            (0, _) => "No failed URLs".into(),
            (total, 0) => plural(total, "failed URL"),
            (total, domains) => format!("{} on {}", plural(total, "failed URL"), plural(domains, "domain")),
        }
    }
}

fn notes_on_dead_letters(index: &DeadLetterIndex) -> Vec<String> {
    let name = &index.source.name;
    let lines = plural(index.unreadable, "unreadable line");
    let mut notes = Vec::new();
    if index.unreadable > 0 && index.rows.is_empty() {
        notes.push(format!(
            "{name} is not a file of failed URLs (dead letters): it has {lines} and nothing else. \
             Name the file that the run's --dlq wrote, failed.jsonl by default."
        ));
    } else if index.unreadable > 0 {
        notes.push(format!("Skipped {lines} in {name}."));
    }
    if !index.source.is_file && !index.rows.is_empty() {
        notes.push("A replay needs a file: put its name in place of FILE.".into());
    }
    notes
}

fn note_on_log(log: &Log, failures: Option<Span>) -> Option<String> {
    let name = &log.source.name;
    let lines = plural(log.unreadable, "unreadable line");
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
