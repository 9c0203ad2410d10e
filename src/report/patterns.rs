//! Groups of dead letters that may share one cause. Groups may overlap; `findings` assigns each dead letter to one.

use super::bursts;
use super::index::{DeadLetterIndex, Detail, DomainId, MAX_FOLDER_DEPTH, Row, one_per_domain, span_of};
use super::time::{MINUTE, Millis, Span};
use super::top::top_by;
use crate::advice::Problem;
use crate::policy::class::Class;

/// How many candidates of each pattern are checked against the attempt log.
const MAX_CANDIDATES: usize = 200;
const MIN_DOWN: usize = 5;
const MIN_MISSING: usize = 5;
const MIN_EMPTY_FIELDS: usize = 3;
const MIN_DOMAINS_AT_ONCE: usize = 5;
/// This long without a failure ends a domain's outage.
const OUTAGE_GAP: Millis = 5 * MINUTE;

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    RateLimitedUntil,
    EverythingAtOnce,
    DomainDown,
    LoginNeeded,
    FieldVanished,
    PrefixNotFound { depth: usize },
}

/// The requests in the attempt log that are relevant to a candidate.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    Everything,
    Domain(DomainId),
    Folder(DomainId, u32),
}

/// Pages that the attempt log shows were fetched, around a candidate's span.
#[derive(Clone, Copy, Default)]
pub struct Pages {
    pub before: u64,
    pub during: u64,
    pub after: u64,
}

impl Pages {
    pub fn total(self) -> u64 {
        self.before + self.during + self.after
    }
}

pub struct Candidate<'a> {
    pub pattern: Pattern,
    pub rows: Vec<&'a Row>,
    pub scope: Scope,
    pub span: Span,
    /// `None` unless an attempt log has requests for the scope from that time.
    pub pages: Option<Pages>,
}

impl<'a> Candidate<'a> {
    fn on_domain(pattern: Pattern, rows: Vec<&'a Row>) -> Option<Self> {
        let span = span_of(&rows)?;
        Some(Self { pattern, scope: Scope::Domain(rows[0].domain_id), rows, span, pages: None })
    }

    pub fn circuit_opened(&self) -> bool {
        self.rows.iter().any(|row| row.class == Class::CircuitOpen)
    }

    fn is_large_enough(&self) -> bool {
        let failed = self.rows.len();
        match self.pattern {
            Pattern::RateLimitedUntil | Pattern::LoginNeeded => failed > 0,
            Pattern::EverythingAtOnce => one_per_domain(&self.rows).count() >= MIN_DOMAINS_AT_ONCE,
            Pattern::DomainDown => failed >= MIN_DOWN || self.circuit_opened(),
            Pattern::FieldVanished => failed >= MIN_EMPTY_FIELDS,
            Pattern::PrefixNotFound { .. } => failed >= MIN_MISSING,
        }
    }

    /// Whether it is large enough, and the pages that were fetched meanwhile do not contradict it.
    pub fn is_confirmed(&self) -> bool {
        let count = self.rows.len() as u64;
        self.is_large_enough()
            && match (self.pattern, self.pages) {
                (Pattern::RateLimitedUntil | Pattern::LoginNeeded, _) => true,
                (Pattern::DomainDown, _) if self.circuit_opened() => true,
                // A real outage of over an hour would have opened the circuit.
                (Pattern::DomainDown, None) => self.span.length() <= 60 * MINUTE,
                // Every missing page is under `/`, so that is a finding only if the log shows no successes there.
                (Pattern::PrefixNotFound { depth }, None) => depth > 0,
                (Pattern::PrefixNotFound { .. }, Some(pages)) => pages.total() * 20 <= count,
                (_, pages) => pages.is_none_or(|pages| pages.during < count),
            }
    }

    /// A folder is preferred to its parent if it holds about nine tenths of the parent's dead letters.
    fn weight(&self) -> usize {
        let depth = if let Pattern::PrefixNotFound { depth } = self.pattern { depth } else { 0 };
        self.rows.len() * (10 + depth)
    }
}

/// Every candidate, in the order in which dead letters are assigned to them.
pub fn candidates(index: &DeadLetterIndex) -> Vec<Candidate<'_>> {
    let on_each_domain = |find: fn(&[Row]) -> Vec<Candidate<'_>>| {
        top_by(index.domains().flat_map(find).filter(Candidate::is_large_enough), MAX_CANDIDATES, Candidate::weight)
    };
    let groups = [
        on_each_domain(|rows| with_problem(rows, Pattern::RateLimitedUntil, Problem::AnnouncedWait)),
        bursts::windows(index).into_iter().filter_map(|window| burst(index, window)).collect(),
        on_each_domain(outages),
        on_each_domain(|rows| with_problem(rows, Pattern::LoginNeeded, Problem::Unauthorized)),
        on_each_domain(empty_fields),
        on_each_domain(missing_folders),
    ];
    groups.into_iter().flatten().collect()
}

fn with_problem(domain: &[Row], pattern: Pattern, problem: Problem) -> Vec<Candidate<'_>> {
    Candidate::on_domain(pattern, domain.iter().filter(|row| row.problem == problem).collect()).into_iter().collect()
}

fn outages(domain: &[Row]) -> Vec<Candidate<'_>> {
    let mut rows = domain.iter().filter(|row| row.is_outage()).peekable();
    let outages = std::iter::from_fn(|| {
        let mut outage = vec![rows.next()?];
        let mut end = outage[0].span.to;
        while let Some(row) = rows.next_if(|row| row.span.from <= end + OUTAGE_GAP) {
            end = end.max(row.span.to);
            outage.push(row);
        }
        Candidate::on_domain(Pattern::DomainDown, outage)
    });
    top_by(outages, MAX_CANDIDATES, Candidate::weight)
}

fn empty_fields(domain: &[Row]) -> Vec<Candidate<'_>> {
    let mut rows: Vec<&Row> = domain.iter().filter(|row| matches!(row.detail, Detail::Field { .. })).collect();
    rows.sort_by_key(|row| row.detail);
    let fields = rows.chunk_by(|a, b| a.detail == b.detail);
    let candidates = fields.filter_map(|rows| Candidate::on_domain(Pattern::FieldVanished, rows.to_vec()));
    top_by(candidates, MAX_CANDIDATES, Candidate::weight)
}

fn missing_folders(domain: &[Row]) -> Vec<Candidate<'_>> {
    let folders = |row: &Row| if let Detail::Folders(folders) = row.detail { Some(folders) } else { None };
    let mut rows: Vec<&Row> = domain.iter().filter(|row| folders(row).is_some()).collect();
    rows.sort_by_key(|row| row.detail);
    let below_root = (0..MAX_FOLDER_DEPTH).flat_map(|level| {
        let folder = move |row: &Row| folders(row).map(|folders| folders[level]).filter(|&hash| hash != 0);
        rows.chunk_by(move |a, b| folder(a) == folder(b)).filter_map(move |rows| {
            let scope = Scope::Folder(rows[0].domain_id, folder(rows[0])?);
            let candidate = Candidate::on_domain(Pattern::PrefixNotFound { depth: level + 1 }, rows.to_vec())?;
            Some(Candidate { scope, ..candidate })
        })
    });
    let root = Candidate::on_domain(Pattern::PrefixNotFound { depth: 0 }, rows.clone());
    top_by(below_root.chain(root), MAX_CANDIDATES, Candidate::weight)
}

/// The outages within `window`, except those of domains that failed about as often just before or after it.
fn burst(index: &DeadLetterIndex, window: Span) -> Option<Candidate<'_>> {
    let within = |span: Span| move |row: &&Row| row.is_outage() && span.contains(row.span.to);
    let count = |domain: &[Row], span| domain.iter().filter(within(span)).count();
    let around = window.widened(window.length());
    let sudden = index.domains().filter(|domain| 3 * count(domain, window) > 2 * count(domain, around));
    let rows: Vec<&Row> = sudden.flatten().filter(within(window)).collect();
    let span = rows.iter().map(|row| Span::at(row.span.to)).reduce(Span::join)?;
    Some(Candidate { pattern: Pattern::EverythingAtOnce, rows, scope: Scope::Everything, span, pages: None })
}
