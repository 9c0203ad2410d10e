//! The totals of a run, for the closing lines and for `--summary`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::destinations::Destinations;
use super::event::{Event, Listener};
use super::field_stats::FieldStats;
use super::limits::{self, Bottlenecks, LearnedLimits};
use crate::advice::Failures;
use crate::changes::{Change, ItemCounts};
use crate::policy::class::Class;
use crate::recipe::SkippedCounts;
use crate::scheduler::Delay;
use crate::source::filter::{Skip, SkipCounts};
use crate::store::dead_letter::DeadLetter;
use crate::text::{count, duration, is_same, plural, safe_excerpt, shorten};

const SAMPLES: usize = 3;

#[derive(Default)]
pub struct Summary {
    pub succeeded: u64,
    pub failed: u64,
    pub failures: Failures,
    requests: u64,
    retries: u64,
    bytes: u64,
    rows: u64,
    /// The rows of each of the config file's steps that writes any.
    step_rows: Vec<(String, u64)>,
    pages_without_items: u64,
    discovered: u64,
    /// How many pages came from the cache, and when the oldest was fetched.
    cached: u64,
    oldest_cached: Option<Timestamp>,
    pub not_followed: SkippedCounts,
    changes: BTreeMap<Change, u64>,
    items: ItemCounts,
    destinations: Destinations,
    by_class: BTreeMap<Class, u64>,
    /// The first failure of each class.
    samples: Vec<String>,
    fields: FieldStats,
    /// Whether fields are extracted. If so, each domain's pages are counted, to compare with its empty fields.
    pub has_fields: bool,
    limits: LearnedLimits,
    bottlenecks: Bottlenecks,
}

impl Summary {
    /// Makes the summary count this step's rows, even if there are none.
    pub fn add_step(&mut self, name: &str) {
        if self.step_rows.iter().all(|(known, _)| known != name) {
            self.step_rows.push((name.into(), 0));
        }
    }

    fn add_rows(&mut self, step: &str, count: u64) {
        self.rows += count;
        if let Some((_, rows)) = self.step_rows.iter_mut().find(|(name, _)| is_same(name, step)) {
            *rows += count;
        }
    }

    pub fn json(&self, skipped: &SkipCounts, elapsed: Duration, status: u8) -> Value {
        json!({
            "succeeded": self.succeeded,
            "failed": self.failed,
            "skipped": skipped.get(Skip::Succeeded) + skipped.get(Skip::Failed),
            "skipped_failed": skipped.get(Skip::Failed),
            "duplicates": skipped.get(Skip::Duplicate),
            "other_shards": skipped.get(Skip::OtherShard),
            "requests": self.requests,
            "retries": self.retries,
            "bytes": self.bytes,
            "elapsed_ms": elapsed.as_millis() as u64,
            "failed_by_class": self.by_class,
            "null_fields": self.fields.nulls_by_domain(),
            "rows": self.rows,
            "rows_by_step": Value::from_iter(self.step_rows.iter().cloned()),
            "pages_without_items": self.pages_without_items,
            "discovered": self.discovered,
            "cached": self.cached,
            "oldest_cached_at": self.oldest_cached,
            "not_followed": BTreeMap::from_iter(self.not_followed.iter().map(|(reason, count)| (<&str>::from(reason), count))),
            "changes": self.changes,
            "items": self.items,
            "learned_limits": self.limits.json(),
            "exit_status": status,
        })
    }

    pub fn lines(&self, skipped: &SkipCounts, elapsed: Duration, concurrency: u32) -> Vec<String> {
        let succeeded = count(self.succeeded);
        let failed = count(self.failed);
        let elapsed = duration(elapsed);
        let requests = plural(self.requests, "request");
        let retries = plural(self.retries, "retry");
        let mut lines = vec![format!("{succeeded} succeeded, {failed} failed in {elapsed} ({requests}, {retries})")];
        lines.extend(self.discovery_lines());
        if let Some(oldest) = self.oldest_cached {
            let age = duration(crate::clock::now().duration_since(oldest).try_into().unwrap_or_default());
            lines.push(format!("  {} from the cache, the oldest fetched {age} ago", plural(self.cached, "page")));
        }
        lines.extend(counts_line("pages", self.changes.iter().map(|(change, &pages)| (change, pages))));
        lines.extend(self.item_lines());
        lines.extend(counts_line(
            "skipped",
            [
                ("duplicates", skipped.get(Skip::Duplicate)),
                ("already in the output", skipped.get(Skip::Succeeded)),
                ("failed earlier", skipped.get(Skip::Failed)),
                ("in other shards", skipped.get(Skip::OtherShard)),
            ],
        ));
        lines.extend(counts_line("failed", self.by_class.iter().map(|(class, &failed)| (class, failed))));
        lines.extend(self.samples.iter().map(|sample| format!("    {sample}")));
        lines.extend(self.fields.lines());
        lines.extend(self.same_page_warning());
        lines.extend(self.limits.sentences().map(|sentence| format!("  {sentence}")));
        lines.extend(self.bottlenecks.usual().map(|bottleneck| match bottleneck {
            Delay::Concurrency => format!(
                "  the limit of {concurrency} requests at once was reached most of the time: a higher -c would be faster"
            ),
            other => format!("  most of the time, the run was limited by {}", limits::name_of(other)),
        }));
        lines
    }

    /// The rows, unless there is one for each page, and what discovery found and left out.
    fn discovery_lines(&self) -> Vec<String> {
        let mut parts = Vec::new();
        if self.rows != self.succeeded && (self.has_fields || self.discovered > 0) {
            parts.push(plural(self.rows, "row"));
        }
        if self.discovered > 0 {
            parts.push(format!("{} discovered", plural(self.discovered, "URL")));
        }
        if self.pages_without_items > 0 {
            parts.push(format!(
                "{} with no items (--require NAME makes that a failure)",
                plural(self.pages_without_items, "page")
            ));
        }
        let totals = (!parts.is_empty()).then(|| format!("  {}", parts.join(", ")));
        let skipped =
            self.not_followed.iter().map(|(reason, number)| format!("  {}: {}", reason.explanation(), count(number)));
        let steps = self.step_rows.iter().map(|(name, rows)| format!("    {name}: {}", plural(*rows, "row")));
        let unmatched = self.not_followed.unmatched_next().map(|warning| format!("  warning: {warning}"));
        totals.into_iter().chain(steps).chain(skipped).chain(unmatched).collect()
    }

    fn item_lines(&self) -> impl Iterator<Item = String> {
        let ItemCounts { new, changed, gone, repeated_rows, repeated_keys, blank_keys, incomplete_starts } = self.items;
        let notes = [
            ("rows that repeat an earlier row, and were dropped", repeated_rows),
            ("rows that repeat only the --key of an earlier row, and were kept", repeated_keys),
            ("rows with a blank --key", blank_keys),
            ("start URLs with unread pages, of which no item is reported as gone", incomplete_starts),
        ];
        let notes = notes.into_iter().filter(|&(_, number)| number > 0);
        let changes = counts_line("items", [("new", new), ("changed", changed), ("gone", gone)]);
        changes.into_iter().chain(notes.map(|(what, number)| format!("  {what}: {}", count(number))))
    }

    fn same_page_warning(&self) -> Option<String> {
        self.destinations.commonest().map(|(page, urls)| {
            format!(
                "  warning: {} different URLs ended on {}; if that is a login page, add --logged-out with its path",
                count(urls),
                safe_excerpt(page)
            )
        })
    }
}

fn sample(letter: &DeadLetter) -> String {
    let what = if letter.class == Class::InvalidUrl { &letter.source } else { &letter.url };
    // An API says in its response what is wrong with the request.
    let reason = letter.body_excerpt.as_ref().filter(|it| letter.class == Class::ClientError && !it.starts_with('<'));
    let reason = reason.map(|reason| format!(": {}", shorten(&safe_excerpt(reason), 150))).unwrap_or_default();
    format!("{}: {}{reason}", shorten(&safe_excerpt(what), 90), shorten(&letter.error, 150))
}

/// `  failed: dns 2, tls 1`, or `None` if every count is 0.
fn counts_line(label: &str, counts: impl IntoIterator<Item = (impl Display, u64)>) -> Option<String> {
    let counts = counts.into_iter().filter(|&(_, number)| number > 0);
    let parts: Vec<_> = counts.map(|(what, number)| format!("{what} {}", count(number))).collect();
    (!parts.is_empty()).then(|| format!("  {label}: {}", parts.join(", ")))
}

impl Listener for Summary {
    fn on_event(&mut self, event: &Event<'_>) {
        match *event {
            Event::Attempt(attempt) => {
                self.requests += 1;
                self.retries += u64::from(attempt.is_retry);
            }
            Event::Succeeded(success) => {
                self.succeeded += 1;
                self.bytes += success.bytes;
                self.add_rows(success.step, success.rows);
                self.pages_without_items += u64::from(success.has_no_items);
                if let Some(change) = success.change {
                    *self.changes.entry(change).or_default() += 1;
                }
                self.discovered += success.discovered;
                self.not_followed.add_all(success.skipped);
                self.fields.add_warnings(success);
                if self.has_fields {
                    self.fields.add_nulls(success);
                }
            }
            Event::Cached(fetched_at) => {
                self.cached += 1;
                self.oldest_cached = Some(self.oldest_cached.map_or(fetched_at, |oldest| oldest.min(fetched_at)));
            }
            Event::Items(counts) => self.items.add(counts),
            Event::Gone { step } => {
                self.items.gone += 1;
                self.add_rows(step, 1);
            }
            Event::Skipped(skipped) => self.not_followed.add_all(skipped),
            Event::Redirected { from, to } => self.destinations.add(from, to),
            Event::Failed(letter) => {
                self.failed += 1;
                self.failures.add(letter);
                let of_class = self.by_class.entry(letter.class).or_default();
                *of_class += 1;
                if *of_class == 1 && self.samples.len() < SAMPLES {
                    self.samples.push(sample(letter));
                }
            }
            Event::Unwritten(count) => self.succeeded = self.succeeded.saturating_sub(count),
            Event::Limit { domain, limit } => self.limits.set(domain, limit),
            Event::Tick(state) => self.bottlenecks.add(state.bottleneck),
            _ => {}
        }
    }
}
