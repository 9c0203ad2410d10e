//! The dead letter: one JSON line that says why a job failed, and holds what a replay needs to try it again.

use std::io::{self, BufRead, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::{Job, JobKey, Lineage, Meta, domain_matches};
use crate::policy::class::Class;
use crate::text::{printable, shorten};

/// Version 2 adds `lineage` and `method`. A letter that has neither is still written as version 1.
pub const VERSION: u32 = 2;
/// How many attempts `history` keeps.
const MAX_HISTORY: usize = 20;
/// How many characters `error` and `body_excerpt` keep.
pub const MAX_TEXT: usize = 300;
/// The `output` of a run whose records went to stdout.
pub const STDOUT: &str = "-";
/// A longer line counts as unreadable, and is never held in memory whole. The longest letters are those of detail
/// pages, which hold the fields of their items.
pub(super) const MAX_LINE: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub url: String,
    pub v: u32,
    /// Empty for an `invalid_url`.
    pub domain: String,
    pub class: Class,
    pub status: Option<u16>,
    pub error: String,
    pub attempts: u32,
    pub first_attempt_at: Option<Timestamp>,
    pub failed_at: Timestamp,
    #[serde(default)]
    pub history: Vec<Attempt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_excerpt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// The class of the last real failure, if `class` only says why the job was given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Class>,
    /// The `--require` field that was empty, for class `content`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub source: String,
    /// Relative to the dead-letter file's folder.
    pub output: String,
    #[serde(default, skip_serializing_if = "Meta::is_empty")]
    pub meta: Meta,
    /// Tells apart the letters of commands that had different secret headers. It is too short to reveal them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<u16>,
    /// The fields that its run extracted. A replay must extract them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    #[serde(default, rename = "purpose", skip_serializing_if = "String::is_empty")]
    pub step: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_on: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Box<Lineage>>,
    /// Set unless the request was a plain GET. The body is not stored; a replay builds it from the run's flags.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
}

/// The attempts that a job has had, in this run and in earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptHistory {
    pub attempts: u32,
    pub first_attempt_at: Option<Timestamp>,
    pub history: Vec<Attempt>,
}

impl AttemptHistory {
    pub fn push(&mut self, attempt: Attempt) {
        self.first_attempt_at.get_or_insert(attempt.at);
        self.history.push(attempt);
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Timestamp,
    pub class: Class,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Scheme, host and port; never the login.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
}

impl DeadLetter {
    /// A letter for a job that failed just now. The caller fills in its attempts.
    pub fn new(job: Job, class: Class, error: &str, output: &str) -> Self {
        Self {
            url: job.url,
            v: if job.lineage.is_some() { VERSION } else { 1 },
            domain: String::new(),
            class,
            status: None,
            error: printable(&shorten(error, MAX_TEXT)).into_owned(),
            attempts: 0,
            first_attempt_at: None,
            failed_at: crate::clock::now(),
            history: Vec::new(),
            body_excerpt: None,
            not_before: None,
            cause: None,
            field: None,
            source: job.source,
            output: output.into(),
            meta: job.meta,
            credentials: None,
            fields: Vec::new(),
            step: job.step,
            found_on: job.found_on,
            lineage: job.lineage,
            method: None,
        }
    }

    pub fn with_method(self, method: Option<String>) -> Self {
        Self { v: if method.is_some() { VERSION } else { self.v }, method, ..self }
    }

    /// Returns `None` if the line is not a dead letter, or has a version that this release does not know.
    pub fn parse(line: &[u8]) -> Option<Self> {
        // An editor may have saved the file with a byte order mark.
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
        serde_json::from_slice(line).ok().filter(|letter: &Self| (1..=VERSION).contains(&letter.v))
    }

    /// The class of the failure. For a job that an open circuit stopped, it is the class that opened the circuit.
    pub fn reason(&self) -> Class {
        self.cause.filter(|_| self.class == Class::CircuitOpen).unwrap_or(self.class)
    }

    pub fn key(&self) -> JobKey {
        self.job().key()
    }

    /// The job that failed.
    pub fn job(&self) -> Job {
        Job {
            url: self.url.clone(),
            meta: self.meta.clone(),
            source: self.source.clone(),
            step: self.step.clone(),
            found_on: self.found_on.clone(),
            lineage: self.lineage.clone(),
        }
    }

    pub fn attempt_history(&self) -> AttemptHistory {
        AttemptHistory {
            attempts: self.attempts,
            first_attempt_at: self.first_attempt_at,
            history: self.history.clone(),
        }
    }

    pub fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("a letter has only string keys");
        line.push(b'\n');
        line
    }
}

/// Selects letters by `--only-class` and `--only-domain`. An empty list matches every letter.
#[derive(Clone)]
pub struct Filter {
    pub classes: Vec<Class>,
    pub domains: Vec<String>,
    pub ignores_not_before: bool,
}

impl Filter {
    /// The time before which the letter must not be sent, if that is after `now`.
    pub fn waits_until(&self, letter: &DeadLetter, now: Timestamp) -> Option<Timestamp> {
        letter.not_before.filter(|&at| at > now && !self.ignores_not_before)
    }

    pub fn matches(&self, letter: &DeadLetter) -> bool {
        let by_class = self.classes.iter().any(|&class| class == letter.class || Some(class) == letter.cause);
        let by_domain = self.domains.iter().any(|pattern| domain_matches(pattern, &letter.domain));
        (by_class || self.classes.is_empty()) && (by_domain || self.domains.is_empty())
    }
}

/// Reads the next line into `line`, or the next piece of one that is too long to be a letter. False at the end.
pub(super) fn read_bounded_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(file.take(MAX_LINE).read_until(b'\n', line)? > 0)
}

/// Each line of a dead-letter file that is not blank: the letter, or `None` if it is unreadable.
pub fn read_all(file: impl BufRead) -> impl Iterator<Item = io::Result<Option<DeadLetter>>> {
    parse_lines(file, DeadLetter::parse)
}

/// What `parse` makes of each line that is not blank. It gets only the start of a line that is too long.
pub fn parse_lines<T>(mut file: impl BufRead, parse: fn(&[u8]) -> T) -> impl Iterator<Item = io::Result<T>> {
    let mut line = Vec::new();
    let mut next = move || {
        while read_bounded_line(&mut file, &mut line)? {
            if !line.ends_with(b"\n") {
                file.skip_until(b'\n')?;
            }
            if !line.trim_ascii().is_empty() {
                return Ok(Some(parse(&line)));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}
