//! Random settings, sites and outcomes. [`World`] asserts that each run ends, that every job ends exactly once, that
//! no limit is exceeded, and that nothing is sent early or to an open circuit. `SEEDS=100000` runs more of them.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use super::sites::look;
use super::world::*;
use crate::policy::DomainId;
use crate::policy::backoff::Jitter;
use crate::policy::class::Class;
use crate::policy::doubt::{Data, Look, Sign};
use crate::policy::failure::Blame;
use crate::policy::rules::{Limits, Rules};
use crate::scheduler::Outcome;

fn any<T: Clone>(rng: &mut SmallRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

fn random_rules(rng: &mut SmallRng) -> Rules {
    let mut rules = rules();
    rules.per_domain = any(rng, &[1, 2, 8, 30]);
    rules.rate = any(rng, &[None, None, Some(0.5), Some(40.0), Some(3000.0)]);
    rules.retries = rules.retries.map(|usual| any(rng, &[0, 1, usual, usual]));
    rules.exact_retries = [chance(rng, 0.3); 6];
    rules.backoff.base = secs(any(rng, &[0.0, 0.02, 1.0, 100.0]));
    rules.backoff.jitter = any(rng, Jitter::VARIANTS);
    rules.max_retry_after = secs(any(rng, &[10.0, 7200.0]));
    rules.adaptive = chance(rng, 0.8);
    rules.agents = any(rng, &[1, 3]);
    rules.breaker = rules.breaker.filter(|_| chance(rng, 0.85)).map(|mut breaker| {
        let (first, longest) = any(rng, &[(1.0, 600.0), (1.0, 600.0), (0.05, 2.0), (30.0, 30.0)]);
        breaker.first_pause = secs(first);
        breaker.longest_pause = secs(longest);
        breaker.classic = first == longest || chance(rng, 0.1);
        breaker.max_wait = secs(any(rng, &[0.0, 5.0, 900.0]));
        breaker.max_wait_unproven = breaker.max_wait.min(secs(60.0));
        breaker
    });
    rules
}

fn random_trouble(rng: &mut SmallRng, sites: usize) -> Reply {
    match rng.random_range(0..20) {
        0..6 => Reply::status(any(rng, &[400, 401, 403, 404, 408, 410, 429, 429, 500, 501, 502, 503, 503])),
        6..8 => Reply::status(any(rng, &[200, 429, 503])).wait(any(rng, &[0.3, 3.0, 60.0, 1e6])),
        8 | 9 => Reply::hang(),
        10 => Reply::silence(any(rng, &[Class::Dns, Class::Tls]), Blame::Site),
        11..14 => Reply::silence(Class::Network, any(rng, &[Blame::Site, Blame::Dropped, Blame::Unprocessed])),
        14..18 => {
            let sign = any(rng, &[None, None, Some(Sign::Rejected), Some(Sign::BlockPage)]);
            Reply::looking(Look { data: Data::Blank, sign, ..look(rng.random_range(2..50), rng.random(), 300) })
        }
        _ => Reply::of(Outcome::Redirect(DomainId(rng.random_range(0..sites as u32)))),
    }
}

fn simulate(seed: u64) {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let limits = Limits {
        concurrency: any(rng, &[1, 4, 64]),
        retry_budget: any(rng, &[0.0, 0.5]),
        retry_floor: any(rng, &[0.05, 10.0, 1000.0]),
        max_offline: secs(any(rng, &[20.0, 900.0])),
        proxies: any(rng, &[0, 0, 1, 4]),
        rotating_proxy: chance(rng, 0.2),
    };
    let sites = rng.random_range(1..14);
    let mut world = World::new(limits, seed);
    world.forbids_repeats = chance(rng, 0.2);
    for _ in 0..sites {
        let at = any(rng, &[0.0, 0.0, 1.0, 2000.0]);
        let pages = any(rng, &[1, 5, 40, 90]);
        world = world.site_from(at, random_rules(rng), pages, chance(rng, 0.2));
    }
    // Each site has one usual trouble, some share of the time, and all of the time during a bad period.
    let period = |rng: &mut SmallRng| any(rng, &[0.0..0.0, 0.0..0.0, 0.1..3.0, 0.0..40.0, 0.3..f64::MAX]);
    let troubles: Vec<_> =
        (0..sites).map(|_| (random_trouble(rng, sites), any(rng, &[0.0, 0.1, 0.5]), period(rng))).collect();
    let offline = period(rng);
    let dead_proxy = period(rng);
    let proxy_fault = any(rng, &[Blame::Proxy, Blame::ProxyLogin]);
    world.run(|hit, rng| {
        let (trouble, share, period) = &troubles[hit.site];
        // The fetcher cuts redirect loops; here chance does.
        let endless = matches!(trouble.outcome, Outcome::Redirect(_)) && chance(rng, 0.3);
        if seed.is_multiple_of(3) && offline.contains(&hit.at) {
            Reply::silence(Class::Network, Blame::Site)
        } else if hit.proxy == Some(0) && dead_proxy.contains(&hit.at) {
            Reply::silence(Class::Proxy, proxy_fault)
        } else if chance(rng, 0.003) {
            Reply::silence(Class::Network, Blame::Local)
        } else if chance(rng, 0.03) {
            random_trouble(rng, sites)
        } else if !endless && (period.contains(&hit.at) || chance(rng, *share)) {
            *trouble
        } else {
            Reply::looking(look(1, rng.random(), 5000)).after(any(rng, &[0.001, 0.02, 0.02, 0.3, 4.0]))
        }
    });
}

#[test]
fn the_invariants_hold_in_random_runs() {
    let seeds: u64 = std::env::var("SEEDS").map_or(400, |count| count.parse().unwrap());
    for seed in 0..seeds {
        assert!(std::panic::catch_unwind(|| simulate(seed)).is_ok(), "seed {seed}");
    }
}
