//! The limiter as a whole, one request at a time. The scheduler's simulation tests it against families of sites.

use super::*;

pub const KIND: FailureKind = FailureKind { class: Class::ServerError, status: Some(503) };
const LATENCY: f64 = 0.01;

pub const CONTEXT: Context = Context {
    latency: LATENCY,
    has_control: true,
    waiting: 1000,
    has_untried: true,
    is_chain: false,
    retries_succeed: false,
    is_contended: false,
    longest_pause: 60.0,
};

pub fn reply(sent: f64, ended: f64, succeeded: bool) -> Reply {
    let failure = (!succeeded).then_some(KIND);
    Reply {
        sent,
        ended,
        failure,
        probe: None,
        is_retry: false,
        in_flight: 1,
        announced_wait: false,
        pages_meanwhile: 0,
    }
}

/// Sends 2,000 requests as the limiter directs. `accepts` is told each one's number, time and role as a probe.
fn limit_after(mut accepts: impl FnMut(u32, f64, Option<Probe>) -> bool) -> LearnedLimit {
    let mut limiter = Limiter::new(1, 0.0, 0.0, 0);
    let mut now = 0.0;
    for number in 0..2000 {
        let (probe, at) = limiter.next_probe(true).unzip();
        now = (now + limiter.speed().rate.map_or(0.0, f64::recip).max(LATENCY)).max(at.unwrap_or(0.0));
        limiter.on_reply(Reply { probe, ..reply(now, now + LATENCY, accepts(number, now, probe)) }, &CONTEXT);
    }
    limiter.limit()
}

#[test]
fn a_token_bucket_is_measured_to_within_a_tenth() {
    for rate in [0.05, 3.0, 40.0] {
        let mut full_at = 0.0f64;
        let limit = limit_after(|_, now, _| {
            let has_token = full_at - now <= 10.0 / rate;
            full_at = full_at.max(now) + f64::from(has_token) / rate;
            has_token
        });
        assert!((0.9..=1.0).contains(&(limit.rate.unwrap() / rate)), "{rate}: {limit:?}");
    }
}

#[test]
fn noise_a_block_of_broken_pages_and_an_outage_leave_no_limit() {
    assert_eq!(limit_after(|number, _, _| number % 5 != 0), LearnedLimit::default());
    assert_eq!(limit_after(|number, _, probe| number < 50 || probe == Some(Probe::Control)), LearnedLimit::default());
    assert_eq!(limit_after(|_, now, _| !(1.0..100.0).contains(&now)), LearnedLimit::default());
}
