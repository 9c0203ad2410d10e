//! What holds a run back: the limits that were learned, and the bottleneck over time.

use std::collections::BTreeMap;
use std::mem::discriminant;

use serde_json::{Value, json};

use crate::policy::snapshot::{LearnedLimit, ReportedLimit};
use crate::scheduler::Delay;
use crate::text::{plural, safe_excerpt};

/// The summary names the limits of this many domains, and counts the rest.
const NAMED_DOMAINS: usize = 5;
/// A bottleneck is named only after this many ticks, which is two seconds.
const MIN_TICKS: u32 = 8;

/// The latest limit of each domain that has one.
#[derive(Default)]
pub struct LearnedLimits(BTreeMap<String, ReportedLimit>);

impl LearnedLimits {
    pub fn set(&mut self, domain: &str, limit: ReportedLimit) {
        if limit.limit == LearnedLimit::default() {
            self.0.remove(domain);
        } else {
            self.0.insert(domain.into(), limit);
        }
    }

    /// A sentence for each of the first few domains.
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        let named =
            self.0.iter().take(NAMED_DOMAINS).map(|(domain, limit)| format!("{} {limit}", safe_excerpt(domain)));
        let others = self.0.len().saturating_sub(NAMED_DOMAINS) as u64;
        named.chain((others > 0).then(|| format!("a limit was found on {} too", plural(others, "other domain"))))
    }

    pub fn json(&self) -> Value {
        let entry = |&ReportedLimit { limit, refuses_with_200 }: &ReportedLimit| json!({"rate": limit.rate, "concurrency": limit.concurrency, "refuses_with_200": refuses_with_200});
        Value::Object(self.0.iter().map(|(domain, limit)| (domain.clone(), entry(limit))).collect())
    }
}

/// Counts the ticks at which each kind of bottleneck held the run back.
#[derive(Default)]
pub struct Bottlenecks {
    ticks: u32,
    counts: Vec<(Delay, u32)>,
}

impl Bottlenecks {
    pub fn add(&mut self, bottleneck: Option<Delay>) {
        self.ticks += 1;
        let Some(delay) = bottleneck else { return };
        match self.counts.iter_mut().find(|(known, _)| discriminant(known) == discriminant(&delay)) {
            Some((_, count)) => *count += 1,
            None => self.counts.push((delay, 1)),
        }
    }

    pub fn has_enough_ticks(&self) -> bool {
        self.ticks >= MIN_TICKS
    }

    /// The bottleneck at most of the ticks, if there was one.
    pub fn usual(&self) -> Option<Delay> {
        self.counts.iter().find(|(_, count)| self.has_enough_ticks() && count * 2 > self.ticks).map(|(delay, _)| *delay)
    }
}

/// The words that follow "limited by".
pub fn name_of(bottleneck: Delay) -> &'static str {
    match bottleneck {
        Delay::Concurrency => "-c",
        Delay::PerDomain => "--per-domain",
        Delay::Rate => "--rate",
        Delay::Robots => "a Crawl-delay in robots.txt",
        Delay::Pace => "what the site allows",
        Delay::Announced => "waits that the site asked for",
        Delay::Circuit { .. } => "a pause after repeated errors (circuit open)",
        Delay::Backoff => "the backoff of retries (--base-delay, --max-delay)",
        Delay::Budget => "the retry budget (--retry-floor)",
        Delay::Proxies => "failing proxies",
        Delay::Offline => "the local network",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bottleneck_is_named_once_it_has_held_for_most_of_two_seconds() {
        let usual = |ticks: &[(Option<Delay>, usize)]| {
            let mut bottlenecks = Bottlenecks::default();
            ticks.iter().for_each(|&(delay, count)| (0..count).for_each(|_| bottlenecks.add(delay)));
            bottlenecks.usual()
        };
        assert_eq!(usual(&[(Some(Delay::Rate), 7)]), None);
        assert_eq!(usual(&[(Some(Delay::Rate), 5), (Some(Delay::Budget), 3)]), Some(Delay::Rate));
        assert_eq!(usual(&[(Some(Delay::Rate), 5), (None, 5)]), None);
    }

    #[test]
    fn only_the_first_few_limits_that_still_hold_are_named() {
        let mut limits = LearnedLimits::default();
        let limit = ReportedLimit { limit: LearnedLimit::of_concurrency(3), refuses_with_200: false };
        (0..8).for_each(|n| limits.set(&format!("{n}.test"), limit));
        limits.set("0.test", ReportedLimit::default());
        let sentences: Vec<_> = limits.sentences().collect();
        assert_eq!(sentences[0], "1.test allows about 3 requests at a time");
        assert_eq!(sentences[5..], ["a limit was found on 2 other domains too"]);
    }
}
