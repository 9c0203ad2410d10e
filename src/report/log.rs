//! The attempt log, which knows what dead letters cannot: what succeeded.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;

use serde::Serialize;

use super::busiest::{Busiest, SkipCounts};
use super::ledger::{Site, folder_hashes};
use super::patterns::{Pages, Subject, Suspect};
use super::proxies::Proxies;
use super::source::Source;
use super::time::{MINUTE, Millis, Span};
use crate::job::parse_url;
use crate::store::letter::read_piece;
use crate::store::log_entry::{Entry, Kind};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Activity {
    pub requests: u64,
    pub pages: u64,
    pub failures: u64,
    /// Waits that held a whole domain.
    pub waits: u64,
    pub pace_changes: u64,
    /// Each opening, and each failed probe.
    pub circuit_pauses: u64,
}

impl Activity {
    pub fn add(&mut self, entry: &Entry) {
        match entry.event {
            Kind::Attempt => {
                self.requests += 1;
                self.pages += u64::from(is_page(entry));
                self.failures += u64::from(entry.class.is_some());
            }
            Kind::Wait => self.waits += u64::from(entry.url.is_none()),
            Kind::Pace => self.pace_changes += 1,
            Kind::Circuit => self.circuit_pauses += u64::from(entry.state.as_deref() == Some("open")),
            Kind::Network => {}
        }
    }
}

impl SkipCounts for Activity {
    /// How eventful a domain was: mere traffic does little more than break ties.
    fn weight(&self) -> u64 {
        self.requests + 1000 * (self.failures + 10 * (self.waits + self.pace_changes + self.circuit_pauses))
    }
}

fn is_page(entry: &Entry) -> bool {
    entry.class.is_none() && entry.purpose.as_deref() != Some("robots") && !matches!(entry.status, Some(300..400))
}

pub struct Log {
    pub source: Source,
    pub span: Option<Span>,
    pub unreadable: u64,
    pub all: Activity,
    pub domains: Busiest<Activity>,
    pub proxies: Proxies,
}

impl Log {
    /// Totals the log, and gives each suspect that it covers its `pages`.
    pub fn read(source: Source, suspects: &mut [Suspect]) -> anyhow::Result<Self> {
        let mut span: Option<Span> = None;
        let mut all = Activity::default();
        let mut proxies = Proxies::default();
        let mut domains = Busiest::<Activity>::default();
        let mut witness = Witness::new(suspects);
        let unreadable = each_entry(&source, |entry, at| {
            span = Some(span.map_or(Span::at(at), |span| span.join(Span::at(at))));
            all.add(entry);
            let Some(domain) = &entry.domain else { return };
            domains.tally(domain).add(entry);
            if entry.event == Kind::Attempt {
                witness.on_event(entry, Site::of(domain), at);
                if let Some(proxy) = &entry.proxy {
                    proxies.record(proxy, entry.class);
                }
            }
        })?;
        for (suspect, case) in suspects.iter_mut().zip(witness.cases) {
            suspect.pages = case.covered.then_some(case.pages);
        }
        Ok(Self { source, span, unreadable, all, domains, proxies })
    }

    /// Whether it was being written at about that time.
    pub fn covers(&self, time: Span) -> bool {
        self.span.is_some_and(|span| span.widened(MINUTE).overlaps(time))
    }
}

/// Hands each entry and its time to `visit`, and returns the number of unreadable lines.
pub fn each_entry(source: &Source, mut visit: impl FnMut(&Entry, Millis)) -> anyhow::Result<u64> {
    source.read_from(0, |reader| {
        let (mut line, mut unreadable) = (Vec::new(), 0);
        while read_piece(reader, &mut line)? {
            if !line.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
            }
            match serde_json::from_slice::<Entry>(&line) {
                Ok(entry) => visit(&entry, entry.at.as_millisecond()),
                Err(_) => unreadable += u64::from(!line.trim_ascii().is_empty()),
            }
        }
        Ok(unreadable)
    })
}

/// Counts, for each suspect, the pages fetched from its subject.
#[derive(Default)]
struct Witness {
    cases: Vec<Case>,
    by_subject: HashMap<Subject, Vec<usize>>,
    /// Only these domains' URLs are worth parsing.
    with_folders: HashSet<Site>,
}

struct Case {
    span: Span,
    pages: Pages,
    /// A log that missed the failures would miss the successes too.
    covered: bool,
}

impl Witness {
    fn new(suspects: &[Suspect]) -> Self {
        let mut witness = Self::default();
        for (index, suspect) in suspects.iter().enumerate() {
            witness.cases.push(Case { span: suspect.span, pages: Pages::default(), covered: false });
            witness.by_subject.entry(suspect.subject).or_default().push(index);
            if let Subject::Folder(site, _) = suspect.subject {
                witness.with_folders.insert(site);
            }
        }
        witness
    }

    fn on_event(&mut self, attempt: &Entry, site: Site, at: Millis) {
        let folders = match &attempt.url {
            Some(url) if self.with_folders.contains(&site) => parse_url(url).ok().map(|url| folder_hashes(&url)),
            _ => None,
        };
        let folders = folders.into_iter().flatten().map(|folder| Subject::Folder(site, folder));
        let subjects = folders.chain([Subject::Domain(site), Subject::Everything]);
        for &index in subjects.filter_map(|subject| self.by_subject.get(&subject)).flatten() {
            let Case { span, pages, covered } = &mut self.cases[index];
            *covered |= span.widened(MINUTE).contains(at);
            let count = if at < span.from {
                &mut pages.before
            } else if at > span.to {
                &mut pages.after
            } else {
                &mut pages.during
            };
            *count += u64::from(is_page(attempt));
        }
    }
}
