//! Spans of time, and how a report words them. Every time is UTC, as in the files.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::text;

/// Milliseconds since 1970.
pub type Millis = i64;
pub const MINUTE: Millis = 60_000;
pub const DAY: Millis = 24 * 60 * MINUTE;

pub fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at).unwrap_or(if at < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub fn format(at: Millis, pattern: &str) -> String {
    timestamp(at).strftime(pattern).to_string()
}

pub fn date_and_time(at: Millis) -> String {
    format(at, "%Y-%m-%d %H:%M:%S")
}

pub fn duration(length: Millis) -> String {
    text::duration(Duration::from_millis(length.unsigned_abs()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub from: Millis,
    pub to: Millis,
}

impl Span {
    pub fn at(instant: Millis) -> Self {
        Self { from: instant, to: instant }
    }

    pub fn join(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    pub fn widened(self, margin: Millis) -> Self {
        Self { from: self.from - margin, to: self.to + margin }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }

    pub fn contains(self, instant: Millis) -> bool {
        (self.from..=self.to).contains(&instant)
    }

    pub fn length(self) -> Millis {
        self.to - self.from
    }

    /// `at 02:10:00`, `from 02:10:00 to 02:40:00`; with dates if it lasts a day or more.
    pub fn in_words(self) -> String {
        let pattern = if self.length() < DAY { "%H:%M:%S" } else { "%b %-d %H:%M" };
        match (format(self.from, pattern), format(self.to, pattern)) {
            (from, to) if from == to => format!("at {from}"),
            (from, to) => format!("from {from} to {to}"),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = date_and_time(self.from);
        let to = date_and_time(self.to);
        if from == to {
            return write!(out, "{from} UTC");
        }
        let to = to.strip_prefix(&format(self.from, "%Y-%m-%d ")).unwrap_or(&to);
        write!(out, "{from} to {to} UTC ({})", duration(self.length()))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("from", timestamp(self.from)), ("to", timestamp(self.to))])
    }
}
