//! The calls that logins, downloads, the parser and the progress line rely on, made directly.

use std::sync::Arc;

use super::world::{Reply, World, limits, rules, secs};
use crate::policy::class::Class;
use crate::policy::failure::Failure;
use crate::policy::rules::{Limits, Rules};
use crate::policy::{DomainId, Time};
use crate::scheduler::*;

const DOMAIN: DomainId = DomainId(0);
const START: Time = Time::ZERO;

/// One domain with these jobs, one request at a time and no retries.
fn scheduler_with(jobs: &[u64]) -> Scheduler {
    let mut scheduler = Scheduler::new(limits(), 1);
    scheduler.add_domain(Arc::new(Rules { per_domain: 1, retries: [0; 6], exact_retries: [true; 6], ..rules() }), 0..0);
    jobs.iter().for_each(|&job| scheduler.push(START, DOMAIN, JobId(job)));
    scheduler
}

fn next_permit(scheduler: &mut Scheduler, now: Time) -> Permit {
    match scheduler.poll(now) {
        Some(Action::Send(permit)) => permit,
        _ => panic!("nothing is sent"),
    }
}

#[test]
fn a_paused_domain_sends_nothing_until_it_is_resumed() {
    let mut scheduler = scheduler_with(&[1]);
    scheduler.set_paused(START, DOMAIN, true);
    assert!(scheduler.poll(secs(5000.0)).is_none());
    scheduler.set_paused(secs(5000.0), DOMAIN, false);
    assert_eq!(next_permit(&mut scheduler, secs(5000.0)).job(), Some(JobId(1)));
}

#[test]
fn a_cancelled_job_and_one_that_is_pushed_first_go_before_untried_jobs() {
    let mut scheduler = scheduler_with(&[1, 2]);
    let permit = next_permit(&mut scheduler, START);
    scheduler.settle(START, permit, Outcome::Cancelled);
    scheduler.push_first(START, DOMAIN, JobId(9));
    for job in [1, 9, 2] {
        let permit = next_permit(&mut scheduler, START);
        assert_eq!(permit.job(), Some(JobId(job)));
        scheduler.settle(START, permit, Outcome::Page);
    }
    assert!(scheduler.is_idle(0));
}

#[test]
fn an_attempt_that_made_progress_uses_up_no_retry() {
    let mut scheduler = scheduler_with(&[1]);
    for made_progress in [true, true, false] {
        let permit = next_permit(&mut scheduler, START);
        let failure = Failure { made_progress, ..Failure::new(Class::Network, Some(200)) };
        scheduler.settle(START, permit, Outcome::Failed(failure));
    }
    assert!(matches!(scheduler.poll(START), Some(Action::GiveUp { reason: Reason::Exhausted, .. })));
}

#[test]
fn a_wait_goes_into_the_dead_letter_of_the_job_that_was_given_it_and_no_other() {
    for status in [400, 404, 500] {
        let mut scheduler = Scheduler::new(limits(), 1);
        scheduler.add_domain(Arc::new(Rules { retries: [0; 6], exact_retries: [true; 6], ..rules() }), 0..0);
        (1..=2).for_each(|job| scheduler.push(START, DOMAIN, JobId(job)));
        let permits = [(); 2].map(|()| next_permit(&mut scheduler, START));
        for (permit, reply) in permits.into_iter().zip([Reply::status(429).wait(30.0), Reply::status(status)]) {
            scheduler.on_headers(START, DOMAIN, reply.announced);
            scheduler.settle(START, permit, reply.outcome);
        }
        let waits = [(); 2].map(|()| match scheduler.poll(START) {
            Some(Action::GiveUp { not_before, .. }) => not_before,
            _ => panic!("nothing is given up"),
        });
        assert_eq!(waits, [Some(secs(30.0)), None], "{status}");
    }
}

#[test]
fn the_slot_is_free_once_the_body_has_arrived() {
    let mut scheduler = scheduler_with(&[1, 2, 3, 4, 5, 6]);
    // The first pages are judged one after another.
    for _ in 0..4 {
        let mut permit = next_permit(&mut scheduler, START);
        scheduler.on_body(START, &mut permit);
        assert!(scheduler.poll(START).is_none());
        scheduler.settle(START, permit, Outcome::Page);
    }
    let mut permit = next_permit(&mut scheduler, START);
    assert!(scheduler.poll(START).is_none());
    scheduler.on_body(secs(0.1), &mut permit);
    assert_eq!(next_permit(&mut scheduler, secs(0.1)).job(), Some(JobId(6)));
}

#[test]
fn the_bottleneck_is_whatever_holds_back_the_longest_queue() {
    let bottleneck = |concurrency, rate, latency| {
        let mut scheduler = Scheduler::new(Limits { concurrency, ..limits() }, 1);
        scheduler.add_domain(Arc::new(Rules { rate, ..rules() }), 0..0);
        (0..100).for_each(|job| scheduler.push(START, DOMAIN, JobId(job)));
        let first = next_permit(&mut scheduler, START);
        let now = secs(latency);
        scheduler.settle(now, first, Outcome::Page);
        while scheduler.poll(now).is_some() {}
        scheduler.bottleneck(now)
    };
    assert_eq!(bottleneck(4, None, 0.2), Some(Delay::Concurrency));
    assert_eq!(bottleneck(64, None, 0.2), Some(Delay::PerDomain));
    assert_eq!(bottleneck(64, Some(1.0), 0.2), Some(Delay::Rate));
    assert_eq!(bottleneck(64, None, 0.001), None);
}

#[test]
fn a_page_is_kept_for_probes_while_its_domain_has_work_or_may_test_the_network() {
    let mut world = World::of(&[1; 30]).run(|hit, _| Reply::status(200).after(0.01 * hit.site as f64));
    world.scheduler.push(world.now, DomainId(1), JobId(1 << 40));
    assert_eq!([0, 1, 29].map(|id| world.scheduler.release_repeatable_page(DomainId(id))), [true, false, false]);
}

#[test]
fn a_domain_whose_untried_jobs_are_paused_still_sends_its_retries() {
    let mut scheduler = Scheduler::new(limits(), 1);
    scheduler.add_domain(Arc::new(rules()), 0..0);
    (0..60).for_each(|job| scheduler.push(START, DOMAIN, JobId(job)));
    for turn in 0..20_000 {
        let now = secs(f64::from(turn) / 10.0);
        scheduler.set_untried_paused(turn % 7 != 0);
        if let Some(Action::Send(permit)) = scheduler.poll(now) {
            let is_broken = permit.job().is_some_and(|job| job.0 % 2 == 1);
            let failure = Failure::new(Class::ServerError, Some(500));
            scheduler.settle(now, permit, if is_broken { Outcome::Failed(failure) } else { Outcome::Page });
        }
    }
    assert_eq!(scheduler.unfinished(), 0);
}
