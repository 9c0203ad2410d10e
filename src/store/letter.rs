//! One dead letter, and the reading of a file of them.

use std::io::{self, BufRead, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::{Job, JobKey, Meta, domain_matches};
use crate::policy::class::Class;
use crate::text::{printable, shorten};

pub const VERSION: u32 = 1;
/// How many attempts `history` keeps.
pub const HISTORY: usize = 20;
/// How many characters `error` and `body_excerpt` keep.
pub const LONGEST_TEXT: usize = 300;
/// The `output` of a run whose records went to stdout.
pub const STDOUT: &str = "-";
/// Far above any letter that we write. A longer line is unreadable, and is never held in memory.
pub(super) const MAX_LETTER: u64 = 4 << 20;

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
    /// The last real class, where `class` says only why the job was given up.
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
    /// For a job that failed just now, with nothing known of its attempts.
    pub fn new(job: Job, class: Class, error: &str, output: &str) -> Self {
        Self {
            url: job.url,
            v: VERSION,
            domain: String::new(),
            class,
            status: None,
            error: printable(&shorten(error, LONGEST_TEXT)).into_owned(),
            attempts: 0,
            first_attempt_at: None,
            failed_at: super::now(),
            history: Vec::new(),
            body_excerpt: None,
            not_before: None,
            cause: None,
            field: None,
            source: job.source,
            output: output.into(),
            meta: job.meta,
        }
    }

    /// `None` for a line that is no dead letter of a version that this release knows.
    pub fn parse(line: &[u8]) -> Option<Self> {
        // An editor may have saved the file with a byte order mark.
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
        serde_json::from_slice(line).ok().filter(|letter: &Self| letter.v == VERSION)
    }

    pub fn key(&self) -> JobKey {
        JobKey::of(&self.url, &self.meta)
    }

    pub fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("a letter has only string keys");
        line.push(b'\n');
        line
    }
}

/// Chooses letters by `--only-class` and `--only-domain`. An empty list takes all.
#[derive(Clone)]
pub struct Filter {
    pub classes: Vec<Class>,
    pub domains: Vec<String>,
}

impl Filter {
    pub fn takes(&self, letter: &DeadLetter) -> bool {
        let by_class = self.classes.iter().any(|&class| class == letter.class || Some(class) == letter.cause);
        let by_domain = self.domains.iter().any(|pattern| domain_matches(pattern, &letter.domain));
        (by_class || self.classes.is_empty()) && (by_domain || self.domains.is_empty())
    }
}

/// Reads the next line into `line`, or the next piece of one that is too long to be a letter. False at the end.
pub fn read_piece(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(file.take(MAX_LETTER).read_until(b'\n', line)? > 0)
}

/// Each line of a dead-letter file that is not blank: the letter, or `None` if it is unreadable.
pub fn letters(mut file: impl BufRead) -> impl Iterator<Item = io::Result<Option<DeadLetter>>> {
    let mut line = Vec::new();
    let mut next = move || {
        while read_piece(&mut file, &mut line)? {
            if !line.ends_with(b"\n") {
                file.skip_until(b'\n')?;
            }
            if !line.trim_ascii().is_empty() {
                return Ok(Some(DeadLetter::parse(&line)));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}
