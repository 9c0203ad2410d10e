//! One domain's state, and the gates that a request to it must pass.

use std::sync::Arc;
use std::time::Duration;

use super::permit::{Blame, Delay, Failure};
use super::queue::{Line, Queue};
use super::turns::{Health, Seat};
use crate::policy::Time;
use crate::policy::breaker::{Breaker, Circuit};
use crate::policy::class::Class;
use crate::policy::pace::Pace;
use crate::policy::proxies::{Choice, Proxies};
use crate::policy::rules::Rules;
use crate::policy::spacing::Spacing;

/// Until its first reply a domain may be a tarpit, so it gets few workers.
const UNTIL_FIRST_REPLY: u32 = 2;
/// A domain is overdue after five times its usual latency, and no sooner than these.
const OVERDUE_AFTER: Duration = Duration::from_secs(1);
const OVERDUE_AT_FIRST_CONTACT: Duration = Duration::from_millis(2500);

/// What a domain can do now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Send(Line),
    /// Test the circuit, with a job from this line or else with a page already served.
    Probe(Option<Line>),
    /// Dead-letter its jobs unsent.
    Shed,
    At(Time, Delay),
    /// Only a retry is due, and it has no credit. Something else may fall due at the time given.
    NeedsCredit(Option<Time>),
    /// Nothing, until a job arrives or a request ends.
    Blocked,
}

/// Whether the domain's server errors are read as a limiter's refusals.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Errors {
    #[default]
    Faults,
    Refusals,
    /// Slowing down brought no page. It is not tried again until the domain has served this many.
    PacedInVain(u64),
}

/// How things stood when the circuit last closed.
#[derive(Clone, Copy)]
pub struct Recovery {
    pub served: u64,
    pub open_for: Duration,
}

/// 429s in a row, and when they began, announced waits aside.
#[derive(Clone, Copy, Default)]
pub struct Streak {
    pub count: u32,
    pub since: Time,
}

pub struct Domain {
    pub rules: Arc<Rules>,
    pub proxies: Choice,
    pub queue: Queue,
    pub breaker: Breaker,
    pub pace: Pace,
    pub spacing: Spacing,
    pub seat: Seat,
    pub in_flight: u32,
    /// Pages that are not probes of a page already served.
    pub served: u64,
    pub has_page_to_probe: bool,
    pub last_succeeded: bool,
    pub last_class: Class,
    /// Signs of an outage, retries included.
    pub failures_in_a_row: u32,
    /// Its requests are failing or overdue.
    pub ailing: bool,
    /// Since when it has had requests in flight and no reply, until that counts as overdue.
    pub quiet_since: Option<Time>,
    /// Zero until a reply has ended.
    pub latency: Duration,
    pub held_until: Time,
    /// Nothing has been sent since the last hold began.
    pub was_held: bool,
    /// The hold is beyond `--max-retry-after`, so its jobs are shed rather than kept.
    pub barred: bool,
    pub quota_left: u32,
    pub crawl_delay: Duration,
    pub paused_since: Option<Time>,
    pub probing: bool,
    pub probe_with_served_page: bool,
    pub recovery: Option<Recovery>,
    pub errors: Errors,
    pub refusals: Streak,
    /// Errands that its pages wait for.
    pub errands_out: u32,
    pub has_credit: bool,
    pub agent: u32,
    /// The pace that was last announced.
    pub told_pace: Option<f64>,
}

impl Domain {
    pub fn new(rules: Arc<Rules>, proxies: Choice) -> Self {
        Self {
            rules,
            proxies,
            queue: Queue::default(),
            breaker: Breaker::default(),
            pace: Pace::default(),
            spacing: Spacing::default(),
            seat: Seat::default(),
            in_flight: 0,
            served: 0,
            has_page_to_probe: false,
            last_succeeded: false,
            last_class: Class::Network,
            ailing: false,
            quiet_since: None,
            latency: Duration::ZERO,
            held_until: Time::ZERO,
            was_held: false,
            failures_in_a_row: 0,
            barred: false,
            quota_left: u32::MAX,
            crawl_delay: Duration::ZERO,
            paused_since: None,
            probing: false,
            probe_with_served_page: false,
            recovery: None,
            errors: Errors::Faults,
            refusals: Streak::default(),
            errands_out: 0,
            has_credit: false,
            agent: 0,
            told_pace: None,
        }
    }

    pub fn note_outcome(&mut self, failure: Option<Failure>) {
        self.ailing = failure.is_some_and(|failure| failure.class.traits().outage);
        self.failures_in_a_row = if self.ailing { self.failures_in_a_row.saturating_add(1) } else { 0 };
        self.last_succeeded = !self.ailing && failure.is_none_or(|failure| failure.blame == Blame::Site);
        if let Some(failure) = failure {
            self.last_class = failure.class;
        }
    }

    /// `usual_latency`, that of all domains, serves until it has replied.
    pub fn overdue_at(&self, usual_latency: Duration) -> Option<Time> {
        let patience = if self.latency.is_zero() {
            OVERDUE_AT_FIRST_CONTACT.max(usual_latency * 5)
        } else {
            OVERDUE_AFTER.max(self.latency * 5)
        };
        Some(self.quiet_since? + patience)
    }

    pub fn health(&self) -> Health {
        // Headers alone prove little: the body may never come.
        match (self.ailing || !self.breaker.is_closed(), !self.latency.is_zero()) {
            (true, _) => Health::Ailing,
            (false, true) => Health::Well,
            (false, false) => Health::Unknown,
        }
    }

    /// The least time between two requests, and the rule that sets it.
    pub fn gap(&self) -> (Duration, Delay) {
        let gap = |rate: Option<f64>| rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip()));
        latest([
            (gap(self.rules.rate), Delay::Rate),
            (gap(self.pace.rate()), Delay::Pace),
            (self.crawl_delay, Delay::Robots),
        ])
    }

    fn most_in_flight(&self) -> u32 {
        let untested = if self.breaker.replied { u32::MAX } else { UNTIL_FIRST_REPLY };
        let stalled = if self.pace.stalled_rounds().is_some() { 1 } else { u32::MAX };
        self.rules.per_domain.min(untested).min(stalled).min(self.breaker.room()).min(self.quota_left.max(1))
    }

    /// The gates that every request passes, whatever it is for. `None` if they are all open.
    pub fn limits(&self, now: Time, proxies: &Proxies) -> Option<Gate> {
        if self.in_flight >= self.most_in_flight() || self.paused_since.is_some() {
            return Some(Gate::Blocked);
        }
        let (gap, spaced_by) = self.gap();
        let (at, delay) = latest([
            (self.spacing.next(gap), spaced_by),
            (self.pace.quiet_until, Delay::Pace),
            (proxies.ready_at(now, &self.proxies), Delay::Proxies),
            (self.held_until, Delay::Announced),
        ]);
        (at > now).then_some(Gate::At(at, delay))
    }

    pub fn gate(&self, now: Time, proxies: &Proxies) -> Gate {
        if self.queue.len() == 0 || self.probing || self.paused_since.is_some() {
            return Gate::Blocked;
        }
        if self.barred && now < self.held_until {
            return Gate::Shed;
        }
        match self.breaker.circuit {
            Circuit::Closed => self.limits(now, proxies).unwrap_or_else(|| self.next_line(now, self.has_credit)),
            Circuit::GivenUp { probe_at } if now < probe_at => Gate::Shed,
            Circuit::GivenUp { .. } => self.probe(now, proxies),
            // A fixed pause outlasts `--max-wait`.
            Circuit::Open(pause) if now < pause.probe_at && pause.give_up_at <= now => Gate::Shed,
            Circuit::Open(pause) if now < pause.probe_at => {
                Gate::At(pause.probe_at.min(pause.give_up_at), Delay::Circuit { give_up_at: pause.give_up_at })
            }
            Circuit::Open(_) => self.probe(now, proxies),
        }
    }

    fn probe(&self, now: Time, proxies: &Proxies) -> Gate {
        self.limits(now, proxies).unwrap_or_else(|| match self.next_line(now, true) {
            Gate::Send(_) if self.has_page_to_probe && self.probe_with_served_page => Gate::Probe(None),
            Gate::Send(line) if line == Line::Errands || self.queue.untried.len() == 0 => Gate::Probe(Some(line)),
            Gate::Send(_) => Gate::Probe(Some(Line::Untried)),
            _ if self.has_page_to_probe => Gate::Probe(None),
            // A long backoff must not put off the last probe.
            Gate::At(at, delay) => match self.breaker.circuit {
                Circuit::Open(pause) if now < pause.give_up_at => Gate::At(at.min(pause.give_up_at), delay),
                _ => Gate::Shed,
            },
            blocked => blocked,
        })
    }

    /// Retries go before untried jobs, so that few are in memory. While everything fails they go after, so that no
    /// one URL spends its retries on finding out when that ends.
    fn next_line(&self, now: Time, has_credit: bool) -> Gate {
        let Queue { errands, free, budgeted, untried } = &self.queue;
        let all_fail = self.pace.stalled_rounds().is_some() || self.failures_in_a_row >= 2;
        let retry_due = budgeted.is_due(now) && !(all_fail && untried.len() > 0);
        let at = |due: Option<Time>| due.map_or(Gate::Blocked, |due| Gate::At(due, Delay::Backoff));
        if errands.is_due(now) {
            Gate::Send(Line::Errands)
        } else if self.errands_out > 0 {
            at(errands.next_due())
        } else if free.is_due(now) {
            Gate::Send(Line::Free)
        } else if retry_due && has_credit {
            Gate::Send(Line::Budgeted)
        } else if untried.len() > 0 {
            Gate::Send(Line::Untried)
        } else if retry_due {
            Gate::NeedsCredit([errands, free].iter().filter_map(|line| line.next_due()).min())
        } else {
            at([errands, free, budgeted].iter().filter_map(|line| line.next_due()).min())
        }
    }
}

fn latest<const N: usize>(times: [(Time, Delay); N]) -> (Time, Delay) {
    times.into_iter().max_by_key(|(time, _)| *time).expect("there is at least one")
}
