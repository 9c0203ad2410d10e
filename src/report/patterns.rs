//! Groups of dead letters that may share one cause. Groups may overlap; `findings` settles who gets each letter.

use super::bursts;
use super::busiest::heaviest;
use super::ledger::{Clue, DEPTH, Ledger, Row, Site, one_per_domain, span_of};
use super::time::{MINUTE, Millis, Span};
use crate::policy::class::Class;

/// How many suspects of each pattern are put to the attempt log.
const SUSPECTS: usize = 200;
const MIN_DOWN: usize = 5;
const MIN_MISSING: usize = 5;
const MIN_EMPTY_FIELDS: usize = 3;
const MIN_DOMAINS_AT_ONCE: usize = 5;
/// A quiet spell of this length ends a domain's outage.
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

/// The requests in the attempt log that bear on a suspect.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Everything,
    Domain(Site),
    Folder(Site, u32),
}

/// Pages that the attempt log shows were fetched, around a suspect's span.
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

pub struct Suspect<'a> {
    pub pattern: Pattern,
    pub rows: Vec<&'a Row>,
    pub subject: Subject,
    pub span: Span,
    /// `None` unless an attempt log has requests for the subject from that time.
    pub pages: Option<Pages>,
}

impl<'a> Suspect<'a> {
    fn on_domain(pattern: Pattern, rows: Vec<&'a Row>) -> Option<Self> {
        let span = span_of(&rows)?;
        Some(Self { pattern, subject: Subject::Domain(rows[0].site), rows, span, pages: None })
    }

    pub fn circuit_opened(&self) -> bool {
        self.rows.iter().any(|row| row.class == Class::CircuitOpen)
    }

    fn is_large_enough(&self) -> bool {
        let letters = self.rows.len();
        match self.pattern {
            Pattern::RateLimitedUntil | Pattern::LoginNeeded => letters > 0,
            Pattern::EverythingAtOnce => one_per_domain(&self.rows).count() >= MIN_DOMAINS_AT_ONCE,
            Pattern::DomainDown => letters >= MIN_DOWN || self.circuit_opened(),
            Pattern::FieldVanished => letters >= MIN_EMPTY_FIELDS,
            Pattern::PrefixNotFound { .. } => letters >= MIN_MISSING,
        }
    }

    /// Whether it is large enough, and the pages that were fetched meanwhile do not contradict it.
    pub fn stands(&self) -> bool {
        let count = self.rows.len() as u64;
        self.is_large_enough()
            && match (self.pattern, self.pages) {
                (Pattern::RateLimitedUntil | Pattern::LoginNeeded, _) => true,
                (Pattern::DomainDown, _) if self.circuit_opened() => true,
                // A real outage of over an hour would have opened the circuit.
                (Pattern::DomainDown, None) => self.span.length() <= 60 * MINUTE,
                // Every missing page is under `/`: only a log can make that a pattern.
                (Pattern::PrefixNotFound { depth }, None) => depth > 0,
                (Pattern::PrefixNotFound { .. }, Some(pages)) => pages.total() * 20 <= count,
                (_, pages) => pages.is_none_or(|pages| pages.during < count),
            }
    }

    /// A folder outranks its parent if it holds about nine tenths of the parent's letters.
    fn weight(&self) -> usize {
        let depth = if let Pattern::PrefixNotFound { depth } = self.pattern { depth } else { 0 };
        self.rows.len() * (10 + depth)
    }
}

/// Every suspect, in the order in which they may claim letters.
pub fn suspects(ledger: &Ledger) -> Vec<Suspect<'_>> {
    let on_each_domain = |find: fn(&[Row]) -> Vec<Suspect<'_>>| {
        heaviest(ledger.domains().flat_map(find).filter(Suspect::is_large_enough), SUSPECTS, Suspect::weight)
    };
    let groups = [
        on_each_domain(|rows| with_clue(rows, Pattern::RateLimitedUntil, |clue| matches!(clue, Clue::NotBefore(_)))),
        bursts::windows(ledger).into_iter().filter_map(|window| burst(ledger, window)).collect(),
        on_each_domain(outages),
        on_each_domain(|rows| with_clue(rows, Pattern::LoginNeeded, |clue| clue == Clue::Unauthorized)),
        on_each_domain(empty_fields),
        on_each_domain(missing_folders),
    ];
    groups.into_iter().flatten().collect()
}

fn with_clue(domain: &[Row], pattern: Pattern, wanted: fn(Clue) -> bool) -> Vec<Suspect<'_>> {
    Suspect::on_domain(pattern, domain.iter().filter(|row| wanted(row.clue)).collect()).into_iter().collect()
}

fn outages(domain: &[Row]) -> Vec<Suspect<'_>> {
    let mut rows = domain.iter().filter(|row| row.is_outage()).peekable();
    let episodes = std::iter::from_fn(|| {
        let mut episode = vec![rows.next()?];
        let mut end = episode[0].span.to;
        while let Some(row) = rows.next_if(|row| row.span.from <= end + OUTAGE_GAP) {
            end = end.max(row.span.to);
            episode.push(row);
        }
        Suspect::on_domain(Pattern::DomainDown, episode)
    });
    heaviest(episodes, SUSPECTS, Suspect::weight)
}

fn empty_fields(domain: &[Row]) -> Vec<Suspect<'_>> {
    let mut rows: Vec<&Row> = domain.iter().filter(|row| matches!(row.clue, Clue::Field { .. })).collect();
    rows.sort_by_key(|row| row.clue);
    let fields = rows.chunk_by(|a, b| a.clue == b.clue);
    let suspects = fields.filter_map(|rows| Suspect::on_domain(Pattern::FieldVanished, rows.to_vec()));
    heaviest(suspects, SUSPECTS, Suspect::weight)
}

fn missing_folders(domain: &[Row]) -> Vec<Suspect<'_>> {
    let folders = |row: &Row| if let Clue::Folders(folders) = row.clue { Some(folders) } else { None };
    let mut rows: Vec<&Row> = domain.iter().filter(|row| folders(row).is_some()).collect();
    rows.sort_by_key(|row| row.clue);
    let below_root = (0..DEPTH).flat_map(|level| {
        let folder = move |row: &Row| folders(row).map(|folders| folders[level]).filter(|&hash| hash != 0);
        rows.chunk_by(move |a, b| folder(a) == folder(b)).filter_map(move |rows| {
            let subject = Subject::Folder(rows[0].site, folder(rows[0])?);
            let suspect = Suspect::on_domain(Pattern::PrefixNotFound { depth: level + 1 }, rows.to_vec())?;
            Some(Suspect { subject, ..suspect })
        })
    });
    let root = Suspect::on_domain(Pattern::PrefixNotFound { depth: 0 }, rows.clone());
    heaviest(below_root.chain(root), SUSPECTS, Suspect::weight)
}

/// The outages within `window`, less those of domains that failed much the same just before or after it.
fn burst(ledger: &Ledger, window: Span) -> Option<Suspect<'_>> {
    let within = |span: Span| move |row: &&Row| row.is_outage() && span.contains(row.span.to);
    let count = |domain: &[Row], span| domain.iter().filter(within(span)).count();
    let around = window.widened(window.length());
    let sudden = ledger.domains().filter(|domain| 3 * count(domain, window) > 2 * count(domain, around));
    let rows: Vec<&Row> = sudden.flatten().filter(within(window)).collect();
    let span = rows.iter().map(|row| Span::at(row.span.to)).reduce(Span::join)?;
    Some(Suspect { pattern: Pattern::EverythingAtOnce, rows, subject: Subject::Everything, span, pages: None })
}
