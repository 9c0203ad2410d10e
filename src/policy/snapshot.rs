//! What is known about a domain's limits, in the form that is stored for a resumed run or another worker.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::breaker::Pause;
use super::class::Class;

/// No scheduler stores a longer time, and a far longer one would overflow a clock.
const LONGEST_TIME: Duration = Duration::from_secs(1 << 40);

/// What the next scheduler to fetch from a domain must respect. Its times count from the moment it was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DomainSnapshot {
    /// What is left of a wait that the domain announced.
    pub hold: Duration,
    /// The learned rate, in requests a second.
    pub pace: Option<f64>,
    /// An open circuit, and the class of the last failure.
    pub circuit: Option<(Pause, Class)>,
    /// The learned number of requests at a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u32>,
    /// How long the domain refuses everything once its limit is crossed.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub penalty: Duration,
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub crawl_delay: Duration,
}

impl DomainSnapshot {
    /// The same snapshot, as it would read `span` later.
    pub fn aged(self, span: Duration) -> Self {
        let circuit = self.circuit.map(|(pause, class)| (pause.shifted(|at| at.saturating_sub(span)), class));
        Self { hold: self.hold.saturating_sub(span), circuit, ..self }
    }

    /// Whether a scheduler could have written this. A stored snapshot must pass before it is restored.
    pub fn is_valid(&self) -> bool {
        let pause = self.circuit.iter().flat_map(|(pause, _)| [pause.length, pause.probe_at, pause.give_up_at]);
        pause.chain([self.hold, self.penalty, self.crawl_delay]).all(|span| span < LONGEST_TIME)
            && self.pace.is_none_or(|rate| rate.is_finite() && rate * LONGEST_TIME.as_secs_f64() > 1.0)
            && self.concurrency != Some(0)
    }
}

/// The limits that were learned from a domain's replies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LearnedLimit {
    /// Requests a second.
    pub rate: Option<f64>,
    /// Requests at a time.
    pub concurrency: Option<u32>,
}

impl LearnedLimit {
    pub fn of_concurrency(count: u32) -> Self {
        Self { rate: None, concurrency: Some(count) }
    }

    pub fn with_rate_times(self, factor: f64) -> Self {
        Self { rate: self.rate.map(|rate| rate * factor), ..self }
    }
}

/// A limit as the user is told it. It displays as the rest of a sentence about the domain.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReportedLimit {
    pub limit: LearnedLimit,
    pub refuses_with_200: bool,
}

impl fmt::Display for ReportedLimit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at_a_time = |count: u32| format!("{} at a time", requests(count.into()));
        let per_period = |rate: f64| match rate {
            0.95.. => format!("{} a second", requests(rate)),
            0.0158.. => format!("{} a minute", requests(rate * 60.0)),
            _ => format!("{} an hour", requests(rate * 3600.0)),
        };
        let verb = if self.refuses_with_200 { "refuses with status 200 above" } else { "allows" };
        match (self.limit.rate, self.limit.concurrency) {
            (None, None) => write!(out, "shows no limit"),
            (Some(rate), None) => write!(out, "{verb} about {}", per_period(rate)),
            (None, Some(count)) => write!(out, "{verb} about {}", at_a_time(count)),
            (Some(rate), Some(count)) => write!(out, "{verb} about {}, and {}", per_period(rate), at_a_time(count)),
        }
    }
}

fn requests(count: f64) -> String {
    let rounded = if count < 10.0 { (count * 10.0).round() / 10.0 } else { count.round() };
    format!("{rounded} request{}", if rounded == 1.0 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_of_version_1_is_read_and_written_unchanged() {
        let text = r#"{"hold":{"secs":5,"nanos":0},"pace":2.5,"circuit":null}"#;
        let snapshot: DomainSnapshot = serde_json::from_str(text).unwrap();
        assert_eq!(snapshot, DomainSnapshot { hold: Duration::from_secs(5), pace: Some(2.5), ..Default::default() });
        assert_eq!(serde_json::to_string(&snapshot).unwrap(), text);
        assert_eq!(snapshot.aged(Duration::from_secs(2)).hold, Duration::from_secs(3));
    }

    #[test]
    fn values_that_would_stop_a_domain_or_overflow_are_invalid() {
        let valid = DomainSnapshot::default();
        assert!(valid.is_valid());
        for invalid in [
            DomainSnapshot { pace: Some(0.0), ..valid },
            DomainSnapshot { pace: Some(f64::NAN), ..valid },
            DomainSnapshot { concurrency: Some(0), ..valid },
            DomainSnapshot { hold: Duration::MAX, ..valid },
            DomainSnapshot { crawl_delay: Duration::MAX, ..valid },
        ] {
            assert!(!invalid.is_valid(), "{invalid:?}");
        }
    }

    #[test]
    fn a_limit_reads_as_plain_words() {
        for (rate, concurrency, want) in [
            (None, Some(3), "allows about 3 requests at a time"),
            (Some(38.6), None, "allows about 39 requests a second"),
            (Some(0.5), Some(1), "allows about 30 requests a minute, and 1 request at a time"),
            (Some(0.005), None, "allows about 18 requests an hour"),
            (None, None, "shows no limit"),
        ] {
            let limit = LearnedLimit { rate, concurrency };
            assert_eq!(ReportedLimit { limit, refuses_with_200: false }.to_string(), want);
        }
    }
}
