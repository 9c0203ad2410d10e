//! Small simulated runs, each of which shows one rule of the scheduler.

use super::world::*;
use crate::policy::DomainId;
use crate::policy::class::Class;
use crate::policy::failure::Blame;
use crate::policy::rules::{Limits, Rules};
use crate::scheduler::{Halt, Outcome, Reason};

fn ok_or(fails: bool, status: u16) -> Reply {
    Reply::status(if fails { status } else { 200 })
}

fn refused() -> Reply {
    Reply::silence(Class::Network, Blame::Site)
}

fn with_proxies(proxies: usize) -> World {
    World::new(Limits { proxies, ..limits() }, 1)
}

#[test]
fn each_class_has_its_own_count() {
    for (status, attempts) in [(500, 7), (501, 1), (429, 9), (408, 7), (404, 2), (410, 1), (403, 1), (400, 1)] {
        assert_eq!(World::of(&[1]).run(|_, _| Reply::status(status)).hits.len(), attempts, "{status}");
    }
}

#[test]
fn the_largest_count_of_retries_does_not_wrap() {
    let endless = Rules { retries: [u32::MAX; 6], exact_retries: [true; 6], ..rules() };
    let world = World::new(limits(), 1).site(endless, 1).run(|hit, _| ok_or(hit.at < 500.0, 500));
    assert_eq!(world.fetched(), 1);
}

#[test]
fn ready_domains_take_turns() {
    let world = World::new(Limits { concurrency: 1, ..limits() }, 1).site(rules(), 3).site(rules(), 3).site(rules(), 3);
    let order: Vec<usize> = world.run(|_, _| Reply::status(200)).hits.iter().map(|hit| hit.site).collect();
    assert_eq!(order, [0, 1, 2, 0, 1, 2, 0, 1, 2]);
}

#[test]
fn with_many_domains_a_turn_is_extended_but_not_for_ever() {
    let one_worker = World::new(Limits { concurrency: 1, ..limits() }, 1);
    let world =
        (0..1100).fold(one_worker, |world, _| world.site(rules(), 40)).run(|_, _| Reply::status(200).after(0.01));
    let turns: Vec<_> = world.hits.chunk_by(|a, b| a.site == b.site).map(|turn| (turn[0].site, turn.len())).collect();
    assert_eq!(turns[..1100], (0..1100).map(|site| (site, 32)).collect::<Vec<_>>());
    // Once few domains are left, a turn is one request again.
    assert_eq!((turns[1100], turns[turns.len() - 1]), ((0, 8), (1099, 1)));
}

#[test]
fn with_many_domains_slow_ones_do_not_keep_fast_ones_waiting() {
    let world = World::of(&[20; 1500]).run(|hit, _| Reply::status(200).after(if hit.site < 640 { 0.8 } else { 0.01 }));
    let first_fast = world.hits.iter().find(|hit| hit.site == 640).unwrap().at;
    assert!(first_fast < 2.0 * (640.0 / 64.0 * 0.8), "{first_fast}");
}

#[test]
fn with_many_domains_a_redirect_is_followed_at_once() {
    let world = World::of(&[vec![1; 3000], vec![0; 3000]].concat()).run(|hit, _| match hit.site {
        0..3000 => Reply::of(Outcome::Redirect(DomainId(hit.site as u32 + 3000))),
        _ => Reply::status(200),
    });
    assert_eq!(world.fetched(), 3000);
    assert!(world.ends[&(0, 0)].1 < 0.1 && world.ends[&(1500, 0)].1 < world.seconds() * 0.6);
}

#[test]
fn an_outage_costs_few_requests_and_no_page() {
    let world = World::of(&[2000]).run(|hit, _| ok_or((1.0..300.0).contains(&hit.at), 503));
    assert_eq!(world.fetched(), 2000);
    assert!(world.wasted() < 35 && world.seconds() < 460.0, "{} {}", world.wasted(), world.seconds());
}

#[test]
fn a_dead_domain_is_given_up_at_max_wait() {
    for (reply, class, wait) in [
        (refused(), Class::Network, 60.0),
        (Reply::status(403), Class::Forbidden, 60.0),
        (Reply::status(503), Class::ServerError, 900.0),
        (Reply::status(429), Class::RateLimited, 900.0),
    ] {
        let world = World::of(&[5000]).run(|_, _| reply);
        assert_eq!(world.ends[&(0, 4999)].0, End::Lost(Reason::CircuitOpen(class)));
        assert!((wait..wait + 6.0).contains(&world.now.as_secs_f64()), "{class} {:?}", world.now);
        // A site that replies may only have many broken pages, so a sample of those is tried.
        let most = if matches!(class, Class::Forbidden | Class::ServerError) { 140 } else { 60 };
        assert!(world.hits.len() < most, "{class} {}", world.hits.len());
    }
}

#[test]
fn a_block_of_broken_pages_cannot_keep_a_circuit_open() {
    for status in [500, 503] {
        let world =
            World::of(&[1000]).run(|hit, _| ok_or(hit.page.is_some_and(|page| (100..400).contains(&page)), status));
        assert_eq!(world.fetched(), 700);
        assert!(world.seconds() < 40.0, "{}", world.seconds());
    }
}

#[test]
fn pages_that_are_always_refused_take_only_their_own_backoff() {
    let world = World::of(&[500]).run(|hit, _| ok_or(hit.page.is_some_and(|page| page % 50 == 20), 429));
    assert_eq!((world.fetched(), world.wasted()), (490, 90));
    assert!(world.seconds() < 8.0 && world.now < secs(320.0), "{} {:?}", world.seconds(), world.now);
}

#[test]
fn one_announced_wait_leaves_no_limit_behind() {
    let world =
        World::of(&[2000]).run(|hit, _| if hit.at < 1.0 { Reply::status(429).wait(2.0) } else { Reply::status(200) });
    assert!(world.seconds() < 8.0, "{}", world.seconds());
}

#[test]
fn an_hourly_quota_is_waited_out_and_a_longer_one_is_not() {
    for (wait, fetched) in [(3600.0, 50), (86_400.0, 0)] {
        let answer =
            |hit: Hit, _: &mut _| if hit.at < 1.0 { Reply::status(429).wait(wait) } else { Reply::status(200) };
        let world = World::of(&[50]).run(answer);
        assert_eq!(world.fetched(), fetched);
        assert!(fetched > 0 || world.ends.values().all(|end| *end == (End::Lost(Reason::WaitTooLong), 0.02)));
    }
}

#[test]
fn the_budget_spreads_a_storm_of_retries_fairly() {
    let world = World::of(&[3; 100]).run(|hit, _| ok_or(hit.at < 20.0, 503));
    let in_storm = |site| world.hits.iter().filter(|hit| hit.site == site && hit.at < 20.0).count() - 3;
    assert!((0..100).map(in_storm).sum::<usize>() <= 210 && (0..100).all(|site| (1..=4).contains(&in_storm(site))));
    assert_eq!(world.fetched(), 300);
}

#[test]
fn a_hundred_hanging_domains_cannot_take_over_the_pool() {
    for healthy in [0..8, 50..58, 100..108] {
        let world = World::of(&[250; 108])
            .run(|hit, _| if healthy.contains(&hit.site) { Reply::status(200) } else { Reply::hang() });
        let first = world.hits.iter().find(|hit| healthy.contains(&hit.site)).unwrap().at;
        assert!(world.fetched() == 2000 && first < 2.6 && world.seconds() < 10.0, "{healthy:?} {}", world.seconds());
    }
}

#[test]
fn slow_sites_fill_the_pool_and_keep_their_requests() {
    let world = World::of(&[4; 200]).run(|_, _| Reply::status(200).after(2.0));
    assert_eq!((world.most_in_flight, world.wasted()), (64, 0));
}

#[test]
fn a_stale_connection_is_nobodys_fault_but_only_once() {
    let no_retries = Rules { retries: [0; 6], exact_retries: [true; 6], per_domain: 1, ..rules() };
    let world = World::new(limits(), 1).site(no_retries, 4).run(|hit, _| match (hit.page, hit.fresh) {
        (Some(1), false) | (Some(2), _) => Reply::silence(Class::Network, Blame::Dropped),
        _ => Reply::status(200),
    });
    assert_eq!(world.hits.iter().map(|hit| hit.page.unwrap()).collect::<Vec<_>>(), [0, 1, 1, 2, 2, 3]);
    assert_eq!(world.fetched(), 3);
}

#[test]
fn a_local_outage_uses_up_no_retries() {
    for (reply, pages, sites) in [(refused(), 300, 20), (Reply::hang(), 300, 20), (refused(), 1, 5000)] {
        let mut impatient = Rules { retries: [0; 6], exact_retries: [true; 6], ..rules() };
        impatient.breaker.as_mut().unwrap().max_wait = secs(30.0);
        let world = (0..sites).fold(World::new(limits(), 1), |world, _| world.site(impatient.clone(), pages));
        let world = world.run(|hit, _| if (0.5..600.0).contains(&hit.at) { reply } else { Reply::status(200) });
        assert_eq!(world.fetched() as u64, pages * sites);
    }
}

#[test]
fn an_outage_that_does_not_end_stops_the_run_and_blames_no_one() {
    let world = World::of(&[300; 20]).run(|hit, _| if hit.at > 0.5 { refused() } else { Reply::status(200) });
    assert_eq!((world.halt, world.ends.len()), (Some(Halt::Offline), world.fetched()));
}

#[test]
fn the_run_goes_on_while_no_domain_may_be_probed() {
    let world = (0..5).fold(World::new(limits(), 1), |world, _| world.site(Rules { rate: Some(0.001), ..rules() }, 1));
    let world = (0..60).fold(world, |world, _| world.site_from(1.0, rules(), 1, false));
    let world = world.site_from(2.0, rules(), 10, false);
    let world = world.run(|hit, _| if (5..65).contains(&hit.site) { refused() } else { Reply::status(200) });
    assert!(world.fetched() == 15 && world.seconds() < 2.2, "{}", world.seconds());
}

#[test]
fn a_local_outage_uses_up_no_retries_at_a_slow_rate() {
    let slow = Rules { rate: Some(0.1), retries: [0; 6], exact_retries: [true; 6], ..rules() };
    let world = (0..8).fold(World::new(limits(), 1), |world, _| world.site(slow.clone(), 10));
    let world = world.run(|hit, _| if (15.0..300.0).contains(&hit.at) { refused() } else { Reply::status(200) });
    assert_eq!(world.fetched(), 80);
}

#[test]
fn a_hanging_page_on_every_site_is_no_local_outage() {
    let world = World::of(&[10; 8]).run(|hit, _| if hit.page == Some(9) { Reply::hang() } else { Reply::status(200) });
    assert_eq!((world.halt, world.fetched()), (None, 72));
    assert_eq!(world.hits.iter().filter(|hit| hit.page == Some(9)).count(), 8 * 7);
}

#[test]
fn a_redirect_obeys_the_domain_that_it_goes_to() {
    let world = World::new(limits(), 1).site(Rules { rate: Some(10.0), ..rules() }, 0).site(rules(), 101);
    let world =
        world.run(|hit, _| if hit.site == 1 { Reply::of(Outcome::Redirect(DomainId(0))) } else { Reply::status(200) });
    assert!(world.fetched() == 101 && (10.0..10.2).contains(&world.seconds()));
}

#[test]
fn pages_wait_for_a_prerequisite_until_it_is_answered() {
    let world = World::new(limits(), 1).site_from(0.0, rules(), 20, true).run(|hit, _| ok_or(hit.at < 400.0, 503));
    assert!(world.fetched() == 20 && world.hits.iter().all(|hit| hit.page.is_none() || hit.at > 400.0));
}

#[test]
fn a_prerequisite_that_is_not_found_is_asked_for_once() {
    let world = World::new(limits(), 1).site_from(0.0, rules(), 20, true).run(|hit, _| ok_or(hit.page.is_none(), 404));
    assert_eq!((world.fetched(), world.wasted()), (20, 1));
}

#[test]
fn a_403_tries_each_other_agent_and_the_domain_keeps_the_one_that_works() {
    let rotating = Rules { agents: 3, per_domain: 1, ..rules() };
    let world = World::new(limits(), 1).site(rotating.clone(), 1).run(|_, _| Reply::status(403));
    assert_eq!(world.hits.iter().map(|hit| hit.agent).collect::<Vec<_>>(), [0, 1, 2]);
    let world = World::new(limits(), 1).site(rotating, 500).run(|hit, _| ok_or(hit.agent != 2, 403));
    assert!(world.fetched() == 500 && world.wasted() < 40, "{} {}", world.fetched(), world.wasted());
}

#[test]
fn bad_proxies_take_their_own_blame() {
    let world = with_proxies(4)
        .site(Rules { retries: [0, 0, 0, 0, 0, 3], exact_retries: [true; 6], ..rules() }, 2000)
        .run(|hit, _| match hit.proxy {
            Some(0) => Reply::status(403),
            Some(1) => Reply::silence(Class::Proxy, Blame::Proxy),
            Some(2) => Reply::hang(),
            _ => Reply::status(200),
        });
    assert!(world.fetched() == 2000 && world.wasted() < 30, "{} {}", world.fetched(), world.wasted());
}

#[test]
fn a_proxy_that_answers_everything_itself_loses_its_share() {
    for status in [429, 500, 503] {
        let world = with_proxies(4).site(rules(), 2000).run(|hit, _| ok_or(hit.proxy == Some(2), status));
        assert!(world.fetched() == 2000 && world.wasted() < 6, "{status} {}", world.wasted());
    }
}

#[test]
fn dead_sites_cannot_get_every_proxy_paused() {
    let world = (0..8).fold(with_proxies(3), |world, _| world.site(rules(), 500));
    let world = world.run(|hit, _| if hit.site < 6 { refused() } else { Reply::status(200) });
    assert!(world.halt.is_none() && world.fetched() == 1000 && world.seconds() < 2.0, "{}", world.seconds());
}

#[test]
fn proxies_that_all_fail_stop_the_run_and_blame_no_url() {
    for (blame, halt) in [(Blame::ProxyLogin, Halt::ProxyLogin), (Blame::Proxy, Halt::ProxiesDead)] {
        let world = with_proxies(3).site(rules(), 50).run(|_, _| Reply::silence(Class::Proxy, blame));
        assert_eq!((world.halt, world.ends.len()), (Some(halt), 0));
    }
}

#[test]
fn a_proxy_that_only_hangs_stops_the_run_on_time() {
    let world = (0..5).fold(with_proxies(1), |world, _| world.site(rules(), 50)).run(|_, _| Reply::hang());
    assert_eq!((world.halt, world.ends.len()), (Some(Halt::ProxiesDead), 0));
    assert!(world.now <= secs(15.0 + 900.0 + 15.1), "{:?}", world.now);
}

#[test]
fn a_block_of_refused_urls_does_not_hold_up_the_rest() {
    for block in [0..25, 50..80, 270..300] {
        let world = World::of(&[300]).run(|hit, _| ok_or(hit.page.is_some_and(|page| block.contains(&page)), 429));
        assert!(
            world.fetched() == 300 - block.clone().count() && world.seconds() < 40.0,
            "{block:?} {} {}",
            world.fetched(),
            world.seconds()
        );
    }
}

#[test]
fn stray_announced_waits_cost_little_more_than_themselves() {
    let answer = |_, rng: &mut _| if chance(rng, 0.02) { Reply::status(429).wait(1.0) } else { Reply::status(200) };
    let worlds: Vec<World> = (0..10).map(|seed| World::new(limits(), seed).site(rules(), 600).run(answer)).collect();
    let seconds = worlds.iter().map(World::seconds).sum::<f64>();
    let waits = worlds.iter().map(World::wasted).sum::<usize>();
    assert!(seconds < waits as f64 * 1.75, "{seconds} {waits}");
}

#[test]
fn a_limit_with_announced_waits_is_learned_one_request_at_a_time() {
    let mut full_at = 0.0f64;
    let world = World::new(limits(), 1).site(Rules { per_domain: 1, ..rules() }, 900).run(|hit, _| {
        if full_at - hit.at > 0.4 {
            return Reply::status(429).wait(1.0);
        }
        full_at = full_at.max(hit.at) + 0.05;
        Reply::status(200)
    });
    assert!(world.wasted() < 12 && world.seconds() < 45.0 * 1.4, "{} {}", world.wasted(), world.seconds());
}

#[test]
fn a_gateway_gives_each_retry_a_new_exit() {
    let world = World::new(Limits { proxies: 1, rotating_proxy: true, ..limits() }, 1).site(rules(), 1);
    let world = world.run(|_, _| Reply::status(403));
    assert_eq!(world.hits.iter().map(|hit| hit.fresh).collect::<Vec<_>>(), [false, true, true, true]);
}
