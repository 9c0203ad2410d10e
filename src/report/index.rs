//! An index of a dead-letter file, with one small fixed-size row for each dead letter, so that a million fit in
//! about 100 MiB. The few whose text is shown are read again from the file.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Seek;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use url::{Position, Url};
use xxhash_rust::xxh3::xxh3_64;

use super::proxies::Proxies;
use super::source::Source;
use super::time::{Millis, Span};
use crate::advice::{Problem, RaisedLimit};
use crate::job::{parse_url, split_port};
use crate::policy::class::Class;
use crate::store::dead_letter::{DeadLetter, read_all};

/// How many folders deep a path prefix can be.
pub const MAX_FOLDER_DEPTH: usize = 3;

/// A domain: 48 bits of its host's hash, then its port, so that the ports of one host sort together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainId(u64);

impl DomainId {
    pub fn of(domain: &str) -> Self {
        let (host, port) = split_port(domain);
        Self(xxh3_64(host.as_bytes()) << 16 | u64::from(port.unwrap_or(443)))
    }

    pub fn same_host(self, other: Self) -> bool {
        self.0 >> 16 == other.0 >> 16
    }
}

/// The detail by which dead letters with the same problem are grouped further. Text is stored as its [`hash`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    None,
    /// The folders that hold a missing page, outermost first; 0 where the path has no more.
    Folders([u32; MAX_FOLDER_DEPTH]),
    Field {
        name: u32,
        output: u32,
    },
    Proxy(u32),
    NotBefore(Millis),
    /// The higher limit that a replay should use.
    Limit(RaisedLimit),
}

pub struct Row {
    offset: u64,
    pub domain_id: DomainId,
    /// From the first attempt until the job was given up.
    pub span: Span,
    pub class: Class,
    pub cause: Option<Class>,
    /// See [`DeadLetter::reason`].
    pub reason: Class,
    pub problem: Problem,
    /// Its position in [`DeadLetterIndex::outputs`].
    pub output: u8,
    pub detail: Detail,
    /// Whether a finding has counted it.
    pub explained: Cell<bool>,
}

impl Row {
    fn new(letter: &DeadLetter, offset: u64, output: u8) -> Self {
        let to = letter.failed_at.as_millisecond();
        let from = letter.first_attempt_at.map_or(to, |first| first.as_millisecond().min(to));
        let problem = Problem::of(letter);
        Self {
            offset,
            domain_id: DomainId::of(&letter.domain),
            span: Span { from, to },
            class: letter.class,
            cause: letter.cause,
            reason: letter.reason(),
            problem,
            output,
            detail: detail(letter, problem).unwrap_or(Detail::None),
            explained: Cell::new(false),
        }
    }

    pub fn is_outage(&self) -> bool {
        matches!(self.problem, Problem::General(class) if class.traits().outage || class == Class::CircuitOpen)
    }
}

fn detail(letter: &DeadLetter, problem: Problem) -> Option<Detail> {
    match problem {
        Problem::AnnouncedWait => Some(Detail::NotBefore(letter.not_before?.as_millisecond())),
        Problem::General(Class::NotFound) => Some(Detail::Folders(folder_hashes(&parse_url(&letter.url).ok()?))),
        Problem::General(Class::Content) => {
            Some(Detail::Field { name: hash(letter.field.as_ref()?), output: hash(&letter.output) })
        }
        Problem::General(Class::Forbidden | Class::Proxy) => {
            Some(Detail::Proxy(hash(letter.history.last()?.proxy.as_ref()?)))
        }
        _ => RaisedLimit::for_error(&letter.error).map(Detail::Limit),
    }
}

pub fn hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

/// `a.test/`, `a.test/x/` and `a.test/x/y/` for `https://a.test/x/y/z`.
pub fn folders(url: &Url) -> impl Iterator<Item = &str> {
    let address = &url[Position::BeforeHost..Position::AfterPath];
    address.match_indices('/').map(|(slash, _)| &address[..=slash])
}

pub fn folder_hashes(url: &Url) -> [u32; MAX_FOLDER_DEPTH] {
    let mut below_root = folders(url).skip(1);
    std::array::from_fn(|_| below_root.next().map_or(0, hash))
}

pub fn span_of(rows: &[&Row]) -> Option<Span> {
    rows.iter().map(|row| row.span).reduce(Span::join)
}

/// One row for each domain among `rows`.
pub fn one_per_domain<'a>(rows: &[&'a Row]) -> impl Iterator<Item = &'a Row> {
    rows.chunk_by(|a, b| a.domain_id == b.domain_id).map(|rows| rows[0])
}

/// The number of dead letters in each class, the most common first.
pub struct Classes(pub Vec<(Class, u64)>);

impl Classes {
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let mut counts = BTreeMap::new();
        for row in rows {
            *counts.entry(row.class).or_insert(0) += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| Reverse(count));
        Self(counts)
    }
}

impl Serialize for Classes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

pub struct Output {
    name: String,
    /// The secrets that a replay into it needs, as flag names and placeholders.
    pub secrets: Vec<(String, String)>,
}

pub struct DeadLetterIndex {
    pub source: Source,
    /// Sorted by domain, then by time. Code that filters them relies on a domain's rows being adjacent.
    pub rows: Vec<Row>,
    pub unreadable: u64,
    pub proxies: Proxies,
    /// The outputs of the runs that share the file, up to the first 255.
    pub outputs: Vec<Output>,
}

impl DeadLetterIndex {
    pub fn read(source: Source, secrets_of: impl Fn(&str) -> Vec<(String, String)>) -> Result<Self> {
        let mut rows = Vec::new();
        let mut unreadable = 0;
        let mut proxies = Proxies::default();
        let mut outputs: Vec<Output> = Vec::new();
        source.read_from(0, |reader| {
            loop {
                let offset = reader.stream_position()?;
                let Some(line) = read_all(&mut *reader).next() else { return Ok(()) };
                let Some(letter) = line? else {
                    unreadable += 1;
                    continue;
                };
                for attempt in &letter.history {
                    if let Some(proxy) = &attempt.proxy {
                        proxies.record(proxy, Some(attempt.class));
                    }
                }
                let output = outputs.iter().position(|output| output.name == letter.output).unwrap_or(outputs.len());
                rows.push(Row::new(&letter, offset, output as u8));
                if output == outputs.len() && output < u8::MAX.into() {
                    outputs.push(Output { secrets: secrets_of(&letter.output), name: letter.output });
                }
            }
        })?;
        rows.sort_unstable_by_key(|row| (row.domain_id, row.span.from, row.offset));
        Ok(Self { source, rows, unreadable, proxies, outputs })
    }

    pub fn letter(&self, row: &Row) -> Result<DeadLetter> {
        let letter = self.source.read_from(row.offset, |reader| read_all(reader).next().transpose())?;
        letter.flatten().with_context(|| format!("{} changed while it was read; run this again", self.source.name))
    }

    /// The rows of each domain. Invalid URLs have no domain, and are left out.
    pub fn domains(&self) -> impl Iterator<Item = &[Row]> {
        let no_domain = DomainId::of("");
        self.rows.chunk_by(|a, b| a.domain_id == b.domain_id).filter(move |rows| rows[0].domain_id != no_domain)
    }

    /// From the first failure to the last.
    pub fn span(&self) -> Option<Span> {
        self.rows.iter().map(|row| Span::at(row.span.to)).reduce(Span::join)
    }
}
