//! The limiter in situations that the random families do not draw.

use std::sync::Arc;

use super::sites::*;
use super::world::*;
use crate::policy::breaker::BreakerRules;
use crate::policy::doubt::Data;
use crate::policy::rules::Rules;
use crate::policy::{DomainId, Time};
use crate::scheduler::{Outcome, Scheduler};

const DOMAIN: DomainId = DomainId(0);

fn bucket(pages: u64, rate: f64, status: u16) -> Site {
    Site::new(pages, 0.02, Limit::Bucket { rate, burst: 10.0 }, Refusal::Status(status))
}

fn run_on(world: World, site: &Site) -> World {
    let mut answer = site.start();
    world.run(|hit, rng| answer(hit, rng).0)
}

fn median(of_seed: impl Fn(u64) -> f64) -> f64 {
    let mut values = [0, 1, 2, 3, 4].map(of_seed);
    values.sort_by(f64::total_cmp);
    values[2]
}

#[test]
fn a_limit_that_rises_or_falls_is_followed() {
    for (before, after) in [(10.0, 100.0), (100.0, 10.0)] {
        let sites = [bucket(0, before, 429), bucket(0, after, 429)];
        let pages = (before * 20.0 + after * 60.0) as u64;
        let wasted = median(|seed| {
            let mut answers = sites.each_ref().map(Site::start);
            let world = World::new(limits(), seed).site(rules(), pages);
            let world = world.run(|hit, rng| answers[usize::from(hit.at > 20.0)](hit, rng).0);
            assert!(world.fetched() as u64 == pages && world.seconds() < 80.0 * 1.4, "{}", world.seconds());
            world.wasted() as f64
        });
        assert!(wasted < 150.0, "{wasted}");
    }
}

#[test]
fn a_limit_on_the_rate_and_one_on_concurrency_are_both_kept() {
    let slots = Site { spread: 0.8, ..Site::new(0, 0.1, Limit::Concurrency(3), Refusal::Status(503)) };
    let tokens = bucket(0, 20.0, 503);
    let wasted = median(|seed| {
        let mut take_slot = slots.start();
        let mut take_token = tokens.start();
        let world = World::new(limits(), seed).site(rules(), 1200).run(|hit, rng| match take_token(hit, rng) {
            (refusal, true) => refusal,
            _ => take_slot(hit, rng).0,
        });
        assert!(world.fetched() == 1200 && world.seconds() < 60.0 * 1.4, "{}", world.seconds());
        world.wasted() as f64
    });
    assert!(wasted < 100.0, "{wasted}");
}

#[test]
fn a_limit_on_concurrency_is_recognised_although_requests_are_delayed_on_their_way() {
    let site = Site { lag: 0.4, ..Site::new(300, 0.05, Limit::Concurrency(3), Refusal::Status(503)) };
    for seed in 0..30 {
        let world = run_on(World::new(limits(), seed).site(rules(), site.pages), &site);
        assert_eq!(world.scheduler.snapshot(world.now, DOMAIN).concurrency, Some(3), "seed {seed}");
    }
}

#[test]
fn an_overload_is_recognised_again_although_requests_are_delayed_on_their_way() {
    let limit = Limit::Overload { workers: 1, patience: 5.0 };
    let site = Site { lag: 0.3, ..Site::new(600, 0.03, limit, Refusal::Status(504)) };
    let wasted = median(|seed| run_on(World::new(limits(), seed).site(rules(), site.pages), &site).wasted() as f64);
    assert!(wasted < 45.0, "{wasted}");
}

#[test]
fn a_chain_learns_its_limit() {
    for refusal in [Refusal::Status(429), Refusal::Status(503), Refusal::BlockPage] {
        let site = Site { is_chain: true, refusal, ..bucket(150, 4.0, 0) };
        let (world, score) = super::families::run(&site, 1);
        assert!(world.fetched() == 150 && score.time < 1.4 && score.waste < 0.25, "{refusal:?}: {}", score.time);
        assert!(score.reported.is_some_and(|share| (0.7..1.1).contains(&share)), "{refusal:?}: {:?}", score.reported);
    }
}

/// A job that gives its page after a block page shows that retries work, so the next block page raises the alarm.
#[test]
fn block_pages_in_a_chain_are_not_learned_as_noise() {
    for rate in [3.0, 4.0, 6.0] {
        let site = Site { is_chain: true, refusal: Refusal::BlockPage, ..bucket(120, rate, 0) };
        let scores = Vec::from_iter((0..20).map(|seed| super::families::run(&site, seed).1));
        let mean_time = scores.iter().map(|score| score.time).sum::<f64>() / 20.0;
        let most_waste = scores.iter().map(|score| score.waste).fold(0.0, f64::max);
        assert!(mean_time < 1.15 && most_waste < 0.3, "{rate}: {mean_time}, {most_waste}");
    }
}

#[test]
fn refusals_are_not_learned_as_noise_where_random_failures_have_the_same_status() {
    let site = Site { flaw: Flaw::Random { share: 0.25, status: 503 }, ..bucket(400, 25.0, 503) };
    let scores = Vec::from_iter((0..60).map(|seed| super::families::run(&site, seed).1));
    let mean_waste = scores.iter().map(|score| score.waste).sum::<f64>() / 60.0;
    let slow_runs = scores.iter().filter(|score| score.time > 2.0).count();
    assert!(scores.iter().all(|score| score.lost == 0));
    assert!(mean_waste < 0.18 && slow_runs <= 1, "{mean_waste} {slow_runs}");
}

#[test]
fn a_limit_is_noticed_in_the_middle_of_a_long_block_of_broken_pages() {
    let limit = Limit::FixedWindow { requests: 150.0, seconds: 10.0 };
    let flaw = Flaw::BrokenBlock { pages: 15..400, status: 403 };
    let site = Site { flaw, ..Site::new(1500, 0.03, limit, Refusal::Status(403)) };
    assert_eq!(run_on(World::of(&[site.pages]), &site).fetched(), site.good_pages());
}

#[test]
fn hosts_behind_one_limit_share_it() {
    let seconds = median(|seed| {
        let hosts = (0..6).fold(World::new(limits(), seed), |world, _| world.site(rules(), 200));
        let world = run_on(hosts, &bucket(0, 30.0, 429));
        assert_eq!(world.fetched(), 1200);
        world.seconds()
    });
    assert!(seconds < 40.0 * 1.4, "{seconds}");
}

#[test]
fn a_list_that_is_mostly_broken_keeps_its_speed() {
    let site = Site { flaw: Flaw::Broken { share: 0.75, status: 500 }, limit: Limit::None, ..bucket(2000, 0.0, 0) };
    let world = run_on(World::of(&[site.pages]), &site);
    assert_eq!(world.fetched(), site.good_pages());
    assert!(world.seconds() < 2.0 * site.best_seconds(), "{}", world.seconds());
}

#[test]
fn a_run_with_many_broken_pages_ends_soon_after_its_last_good_page() {
    let site = Site { flaw: Flaw::Broken { share: 0.1, status: 500 }, limit: Limit::None, ..bucket(10_000, 0.0, 0) };
    let world = run_on(World::of(&[site.pages]), &site);
    assert!(world.now.as_secs_f64() < world.seconds() + 130.0, "{:?} {}", world.now, world.seconds());
}

#[test]
fn pages_that_hang_at_random_cost_only_their_own_slots() {
    let answer = |_, rng: &mut _| if chance(rng, 0.05) { Reply::hang() } else { Reply::status(200).after(0.2) };
    let seconds = median(|seed| World::new(limits(), seed).site(rules(), 2000).run(answer).seconds());
    assert!(seconds < 1.4 * 2000.0 * (0.2 + 0.05 * 15.0) / 8.0, "{seconds}");
}

#[test]
fn a_retry_count_that_the_user_gave_is_exact_under_a_limit() {
    let exact = Rules { retries: [1; 6], exact_retries: [true; 6], ..rules() };
    let site = Site { flaw: Flaw::Broken { share: 0.1, status: 503 }, ..bucket(300, 20.0, 503) };
    let world = run_on(World::new(limits(), 1).site(exact, site.pages), &site);
    for page in (0..site.pages).filter(|&page| site.broken_status(page).is_some()) {
        assert_eq!(world.hits.iter().filter(|hit| hit.page == Some(page)).count(), 2, "{page}");
    }
}

#[test]
fn without_a_breaker_the_urls_of_a_dead_site_use_up_their_retries() {
    let world = World::new(limits(), 1).site(Rules { breaker: None, ..rules() }, 300).run(|_, _| Reply::status(503));
    assert_eq!(world.hits.len(), 300 * 7);
    assert!(world.now < secs(1000.0), "{:?}", world.now);
}

#[test]
fn the_classic_rule_opens_above_the_threshold_and_pauses_for_exactly_the_cooldown() {
    let first_pause = secs(600.0);
    let longest_pause = secs(600.0);
    let breaker = rules().breaker.map(|usual| BreakerRules { classic: true, first_pause, longest_pause, ..usual });
    for (failures_in_ten, opens) in [(2, false), (4, true)] {
        let world = World::new(limits(), 1).site(Rules { breaker: breaker.clone(), per_domain: 1, ..rules() }, 200);
        let fails = |hit: Hit| hit.at < 100.0 && hit.page.is_some_and(|page| page * 7 % 10 < failures_in_ten);
        let world = world.run(|hit, _| Reply::status(if fails(hit) { 500 } else { 200 }));
        let pause = world.hits.windows(2).find(|pair| pair[1].at - pair[0].at > 100.0);
        // The circuit opens at the reply to the twentieth first attempt, which takes 20 ms.
        let pause = pause.map(|pair| (pair[0].page, ((pair[1].at - pair[0].at - 0.02) * 100.0).round() / 100.0));
        assert_eq!(pause, opens.then_some((Some(19), 600.0)));
    }
}

#[test]
fn the_next_scheduler_starts_from_what_was_learned() {
    let ban = Limit::Ban { requests: 50.0, seconds: 5.0, ban: 20.0 };
    for (limit, most_wasted) in [(Limit::Bucket { rate: 20.0, burst: 10.0 }, 16), (Limit::Concurrency(3), 10), (ban, 0)]
    {
        let site = Site::new(1000, 0.05, limit, Refusal::Status(429));
        let first = run_on(World::of(&[site.pages]), &site);
        let mut next = World::of(&[200]);
        next.scheduler.restore(Time::ZERO, DOMAIN, first.scheduler.snapshot(first.now, DOMAIN));
        let learned = next.scheduler.snapshot(Time::ZERO, DOMAIN);
        assert!(learned.pace.is_some() || learned.concurrency == Some(3), "{learned:?}");
        let next = run_on(next, &site);
        let best = site.best_seconds() / 5.0;
        assert!(next.wasted() <= most_wasted && next.seconds() < best * 1.5, "{limit:?} {}", next.wasted());
    }
}

#[test]
fn a_crawl_delay_is_handed_over() {
    let mut first = Scheduler::new(limits(), 1);
    first.add_domain(Arc::new(rules()), 0..0);
    first.set_crawl_delay(Time::ZERO, DOMAIN, secs(3.0));
    let mut next = World::of(&[3]);
    next.scheduler.restore(Time::ZERO, DOMAIN, first.snapshot(secs(50.0), DOMAIN));
    let times: Vec<f64> = next.run(|_, _| Reply::status(200)).hits.iter().map(|hit| hit.at.round()).collect();
    assert_eq!(times, [3.0, 6.0, 9.0]);
}

#[test]
fn redirects_run_only_a_little_ahead_of_a_slower_host() {
    let world = World::of(&[3000, 0]).run(|hit, _| match hit.site {
        0 => Reply::of(Outcome::Redirect(DomainId(1))).after(0.001),
        _ => Reply::status(200).after(0.1),
    });
    let leads = world.hits.iter().scan(0, |lead, hit| {
        *lead += if hit.site == 0 { 1 } else { -1 };
        Some(*lead)
    });
    assert!(leads.max() < Some(300) && world.fetched() == 3000 && world.seconds() < 38.0);
}

#[test]
fn a_ban_that_looks_like_an_outage_is_recognised_the_second_time() {
    let site = Site::new(8000, 0.02, Limit::Ban { requests: 400.0, seconds: 2.0, ban: 6.0 }, Refusal::Status(503));
    let world = run_on(World::of(&[site.pages]), &site);
    assert!(world.fetched() == 8000 && world.wasted() < 80, "{}", world.wasted());
}

#[test]
fn an_outage_that_begins_during_a_slowdown_is_not_taken_for_noise() {
    let world = World::of(&[3000]).run(|hit, _| {
        let is_down = (0.5..0.53).contains(&hit.at) || (0.8..200.0).contains(&hit.at);
        Reply::status(if is_down { 503 } else { 200 })
    });
    assert!(world.fetched() == 3000 && world.wasted() < 70, "{} {}", world.fetched(), world.wasted());
}

#[test]
fn half_a_second_of_failures_costs_only_seconds() {
    let site = Site { flaw: Flaw::Outage(1.0..1.5), ..Site::new(200, 0.1, Limit::None, Refusal::Timeout) };
    let world = run_on(World::of(&[site.pages]), &site);
    assert!(world.seconds() < 7.0 && world.wasted() < 20, "{} {}", world.seconds(), world.wasted());
}

#[test]
fn the_few_good_pages_of_a_list_are_found() {
    for salt in 0..10 {
        let flaw = Flaw::Broken { share: 0.95, status: 500 };
        let site = Site { flaw, salt: salt << 20, ..Site::new(600, 0.1, Limit::None, Refusal::Timeout) };
        let world = run_on(World::of(&[site.pages]), &site);
        assert!(world.fetched() == site.good_pages() && world.seconds() < 35.0, "{salt}: {}", world.seconds());
    }
}

#[test]
fn the_rate_that_is_told_and_stored_counts_neither_an_announced_wait_nor_a_burst() {
    for (pages, rate, burst) in [(150, 5.0, 2.0), (66, 15.0, 10.0), (5000, 200.0, 50.0)] {
        let site = Site::new(pages, 0.02, Limit::Bucket { rate, burst }, Refusal::RetryAfter);
        let world = run_on(World::of(&[site.pages]), &site);
        let learned = world.scheduler.snapshot(world.now, DOMAIN).pace.unwrap();
        assert!((0.8..=1.02).contains(&(learned / rate)), "{learned} for {rate}");
    }
}

#[test]
fn a_wordless_block_page_before_the_first_page_is_not_recorded() {
    let site = Site::new(200, 0.02, Limit::None, Refusal::BlockPage);
    for (seconds, most_wasted) in [(0.001, 4), (0.5, 20), (3.0, 20)] {
        let mut answer = site.start();
        let world =
            World::of(&[200]).run(|hit, rng| if hit.at < seconds { site.refuse(0.0) } else { answer(hit, rng).0 });
        assert!(world.recorded.values().all(|look| look.data == Data::Fields), "{seconds}");
        assert!(world.fetched() == 200 && world.wasted() <= most_wasted, "{seconds}: {}", world.wasted());
    }
    let blank = World::of(&[200]).run(|_, _| site.refuse(0.0));
    assert!(blank.fetched() == 200 && blank.wasted() <= 20 && blank.seconds() < 6.0, "{}", blank.wasted());
}

#[test]
fn a_block_page_that_never_lifts_ends_at_max_wait_with_few_requests() {
    let site = Site::new(3000, 0.02, Limit::Ban { requests: 50.0, seconds: 1e6, ban: 1e6 }, Refusal::BlockPage);
    let world = run_on(World::of(&[site.pages]), &site);
    assert!(world.fetched() == 50 && world.wasted() < 70, "{} {}", world.fetched(), world.wasted());
    assert!((900.0..1000.0).contains(&world.now.as_secs_f64()), "{:?}", world.now);
}
