//! Reads the attempt log. Unlike the dead letters, it also shows which requests succeeded.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::index::{DomainId, folder_hashes};
use super::patterns::{Candidate, Pages, Scope};
use super::proxies::Proxies;
use super::source::Source;
use super::time::{MINUTE, Millis, Span};
use super::top::{TopCounts, Weighted};
use crate::job::parse_url;
use crate::policy::snapshot::{LearnedLimit, ReportedLimit};
use crate::store::dead_letter::parse_lines;
use crate::store::log_entry::{LogEntry, LogEvent};
use crate::watch::limits::LearnedLimits;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Activity {
    pub requests: u64,
    pub pages: u64,
    pub failures: u64,
    /// Waits that applied to a whole domain.
    pub waits: u64,
    pub pace_changes: u64,
    /// How often a circuit opened, or stayed open after a failed probe.
    pub circuit_pauses: u64,
}

impl Activity {
    pub fn add(&mut self, entry: &LogEntry) {
        match entry.event {
            LogEvent::Attempt => {
                self.requests += 1;
                self.pages += u64::from(is_page(entry));
                self.failures += u64::from(entry.class.is_some());
            }
            LogEvent::Wait => self.waits += u64::from(entry.url.is_none()),
            LogEvent::Pace => self.pace_changes += 1,
            LogEvent::Circuit => self.circuit_pauses += u64::from(entry.state.as_deref() == Some("open")),
            LogEvent::Network => {}
        }
    }
}

impl Weighted for Activity {
    /// Ranks domains for the timeline. Failures and waits count far more than successful requests.
    fn weight(&self) -> u64 {
        self.requests + 1000 * (self.failures + 10 * (self.waits + self.pace_changes + self.circuit_pauses))
    }
}

fn is_page(entry: &LogEntry) -> bool {
    entry.class.is_none()
        && !matches!(entry.purpose.as_deref(), Some("robots" | "login" | "resource"))
        && !matches!(entry.status, Some(300..400))
}

pub struct Log {
    pub source: Source,
    pub span: Option<Span>,
    pub unreadable: u64,
    pub all: Activity,
    pub domains: TopCounts<Activity>,
    pub proxies: Proxies,
    pub limits: LearnedLimits,
}

impl Log {
    /// Totals the log, and fills in `pages` for each candidate whose time it covers.
    pub fn read(source: Source, candidates: &mut [Candidate]) -> anyhow::Result<Self> {
        let mut span: Option<Span> = None;
        let mut all = Activity::default();
        let mut proxies = Proxies::default();
        let mut limits = LearnedLimits::default();
        let mut domains = TopCounts::<Activity>::default();
        let mut counter = PageCounter::new(candidates);
        let unreadable = each_entry(&source, |entry, at| {
            span = Some(span.map_or(Span::at(at), |span| span.join(Span::at(at))));
            all.add(entry);
            let Some(domain) = &entry.domain else { return };
            domains.entry(domain).add(entry);
            if entry.event == LogEvent::Pace {
                let rate = entry.rate.filter(|rate| (1e-9..1e9).contains(rate));
                let limit = LearnedLimit { rate, concurrency: entry.concurrency };
                limits.set(domain, ReportedLimit { limit, refuses_with_200: entry.status == Some(200) });
            }
            if entry.event == LogEvent::Attempt {
                counter.on_event(entry, DomainId::of(domain), at);
                if let Some(proxy) = &entry.proxy {
                    proxies.record(proxy, entry.class);
                }
            }
        })?;
        for (candidate, count) in candidates.iter_mut().zip(counter.counts) {
            candidate.pages = count.covered.then_some(count.pages);
        }
        Ok(Self { source, span, unreadable, all, domains, proxies, limits })
    }

    /// Whether it was being written at about that time.
    pub fn covers(&self, time: Span) -> bool {
        self.span.is_some_and(|span| span.widened(MINUTE).overlaps(time))
    }
}

/// Passes each entry and its time to `visit`, and returns the number of unreadable lines.
pub fn each_entry(source: &Source, mut visit: impl FnMut(&LogEntry, Millis)) -> anyhow::Result<u64> {
    source.read_from(0, |reader| {
        let mut unreadable = 0;
        for entry in parse_lines(reader, |line| serde_json::from_slice::<LogEntry>(line)) {
            match entry? {
                Ok(entry) => visit(&entry, entry.at.as_millisecond()),
                Err(_) => unreadable += 1,
            }
        }
        Ok(unreadable)
    })
}

/// Counts, for each candidate, the pages fetched from its scope.
#[derive(Default)]
struct PageCounter {
    counts: Vec<Count>,
    by_scope: HashMap<Scope, Vec<usize>>,
    /// Only these domains' URLs are worth parsing.
    with_folders: HashSet<DomainId>,
}

struct Count {
    span: Span,
    pages: Pages,
    /// Whether the log has requests from the time of the failures. If not, its lack of successes proves nothing.
    covered: bool,
}

impl PageCounter {
    fn new(candidates: &[Candidate]) -> Self {
        let mut counter = Self::default();
        for (index, candidate) in candidates.iter().enumerate() {
            counter.counts.push(Count { span: candidate.span, pages: Pages::default(), covered: false });
            counter.by_scope.entry(candidate.scope).or_default().push(index);
            if let Scope::Folder(domain_id, _) = candidate.scope {
                counter.with_folders.insert(domain_id);
            }
        }
        counter
    }

    fn on_event(&mut self, attempt: &LogEntry, domain_id: DomainId, at: Millis) {
        let folders = match &attempt.url {
            Some(url) if self.with_folders.contains(&domain_id) => parse_url(url).ok().map(|url| folder_hashes(&url)),
            _ => None,
        };
        let folders = folders.into_iter().flatten().map(|folder| Scope::Folder(domain_id, folder));
        let scopes = folders.chain([Scope::Domain(domain_id), Scope::Everything]);
        for &index in scopes.filter_map(|scope| self.by_scope.get(&scope)).flatten() {
            let Count { span, pages, covered } = &mut self.counts[index];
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
