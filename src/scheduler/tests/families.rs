//! The limiter against random families of sites, from 1 request a minute to 1,000 a second and from 10 ms to 2 s of
//! latency. `cargo test every_family -- --ignored --nocapture` prints the table in `docs/benchmarks.md`.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::sites::*;
use super::world::*;

const REFUSALS: [Refusal; 6] = [
    Refusal::RetryAfter,
    Refusal::Status(429),
    Refusal::Status(503),
    Refusal::Status(500),
    Refusal::Status(403),
    Refusal::Disconnect,
];

fn any<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

/// Every order of magnitude in the range is equally likely.
fn any_size(rng: &mut SmallRng, range: Range<f64>) -> f64 {
    rng.random_range(range.start.ln()..=range.end.max(range.start).ln()).exp()
}

/// A site with a list that takes 30 to 120 s at `rate`, and has at least `least` pages.
fn site(rng: &mut SmallRng, rate: f64, least: f64, latency: f64, limit: Limit, refusal: Refusal) -> Site {
    let pages = (rate * any_size(rng, 30.0..120.0)).min(30_000.0).max(least * any_size(rng, 1.0..3.0));
    Site { spread: any(rng, &[0.05, 0.3, 0.8]), ..Site::new(pages as u64, latency, limit, refusal) }
}

/// A rate, and a latency at which the default concurrency can exceed it. Near 1,000 a second that is below 10 ms.
fn rate_and_latency(rng: &mut SmallRng) -> (f64, f64) {
    let rate = any_size(rng, 1.0 / 60.0..1000.0);
    let longest = (0.8 * per_domain() / rate).min(2.0);
    (rate, any_size(rng, longest.min(0.01)..longest))
}

fn bucket(rng: &mut SmallRng) -> Site {
    let (rate, latency) = rate_and_latency(rng);
    let burst =
        if chance(rng, 0.25) { 1.0 } else { (rate * any_size(rng, 0.2..5.0)).max(any_size(rng, 2.0..10.0)).round() };
    let refusal = any(rng, &REFUSALS);
    site(rng, rate, 100.0 + burst, latency, Limit::Bucket { rate, burst }, refusal)
}

/// `limit` makes the limit from a number of requests and the length of their window.
fn window(rng: &mut SmallRng, limit: impl FnOnce(f64, f64) -> Limit) -> Site {
    let (rate, latency) = rate_and_latency(rng);
    let requests =
        (rate * any_size(rng, 1.0..(2000.0 / rate).min(60.0))).max(any_size(rng, 3.0..20.0)).min(rate * 300.0).round();
    let refusal = any(rng, &REFUSALS);
    site(rng, rate, (12.0 * requests).max(100.0), latency, limit(requests, requests / rate), refusal)
}

fn fixed_window(rng: &mut SmallRng) -> Site {
    window(rng, |requests, seconds| Limit::FixedWindow { requests, seconds })
}

fn sliding_window(rng: &mut SmallRng) -> Site {
    window(rng, |requests, seconds| Limit::SlidingWindow { requests, seconds })
}

fn ban(rng: &mut SmallRng) -> Site {
    let windows = any_size(rng, 1.0..4.0);
    // A ban beyond `--max-wait` ends the run for that domain, by design.
    let site = window(rng, |requests, seconds| Limit::Ban { requests, seconds, ban: (seconds * windows).min(600.0) });
    // Finding the limit takes two or three bans, so the list is worth at least ten.
    Site { pages: (site.pages as f64 * windows) as u64, ..site }
}

fn concurrency(rng: &mut SmallRng) -> Site {
    let most = rng.random_range(1..8);
    let latency = any_size(rng, 0.01..2.0);
    let refusal = any(rng, &REFUSALS[1..]);
    site(rng, most as f64 / latency, 300.0, latency, Limit::Concurrency(most), refusal)
}

fn overload(rng: &mut SmallRng) -> Site {
    let workers = rng.random_range(1..4);
    let latency = any_size(rng, 0.01..2.0);
    let patience = rng.random_range(2.2..per_domain() / workers as f64);
    let refusal = any(rng, &[Refusal::Timeout, Refusal::Status(504), Refusal::Status(503)]);
    site(rng, workers as f64 / latency, 300.0, latency, Limit::Overload { workers, patience }, refusal)
}

fn slow_link(rng: &mut SmallRng) -> Site {
    let latency = any_size(rng, 0.1..2.0);
    let patience = rng.random_range(2.2..per_domain());
    site(rng, 1.0 / latency, 200.0, latency, Limit::SlowLink { patience }, Refusal::Timeout)
}

fn unlimited(rng: &mut SmallRng) -> Site {
    let latency = any_size(rng, 0.01..2.0);
    site(rng, per_domain() / latency, 600.0, latency, Limit::None, Refusal::Timeout)
}

fn random_flaw(rng: &mut SmallRng) -> Flaw {
    Flaw::Random { share: any_size(rng, 0.003..0.45), status: any(rng, &[429, 500, 502, 503]) }
}

fn broken_flaw(rng: &mut SmallRng, pages: u64) -> Flaw {
    let share = any_size(rng, 0.02..0.5);
    let status = any(rng, &[403, 500, 503]);
    let length = (pages as f64 * share) as u64;
    let start = rng.random_range(0..pages - length);
    if chance(rng, 0.5) {
        Flaw::Broken { share, status }
    } else {
        Flaw::BrokenBlock { pages: start..start + length, status }
    }
}

fn random_failure(rng: &mut SmallRng) -> Site {
    Site { flaw: random_flaw(rng), ..unlimited(rng) }
}

fn broken_pages(rng: &mut SmallRng) -> Site {
    let site = unlimited(rng);
    Site { flaw: broken_flaw(rng, site.pages), ..site }
}

fn cold_cache(rng: &mut SmallRng) -> Site {
    Site { flaw: Flaw::ColdCache, ..unlimited(rng) }
}

/// A limit and a flaw, which often show with the same status.
fn pair(rng: &mut SmallRng) -> Site {
    let mut site = any(rng, &[bucket, bucket, fixed_window, sliding_window, concurrency, overload])(rng);
    site.flaw = match rng.random_range(0..7) {
        0..3 => random_flaw(rng),
        3..6 => broken_flaw(rng, site.pages),
        _ => Flaw::ColdCache,
    };
    if let Flaw::Random { status, .. } | Flaw::Broken { status, .. } | Flaw::BrokenBlock { status, .. } = site.flaw
        && chance(rng, 0.4)
        && !matches!(site.limit, Limit::Overload { .. })
    {
        site.refusal = Refusal::Status(status);
    }
    site
}

pub type Family = fn(&mut SmallRng) -> Site;

/// Each family, with the most that its median time may be, as a multiple of the best possible.
pub const FAMILIES: [(&str, Family, f64); 11] = [
    ("token buckets", bucket, 1.2),
    ("fixed windows", fixed_window, 1.2),
    ("sliding windows", sliding_window, 1.2),
    ("bans", ban, 1.6),
    ("concurrency limits", concurrency, 1.2),
    ("overload", overload, 1.2),
    ("slow links", slow_link, 1.2),
    ("random failure", random_failure, 1.2),
    ("broken pages", broken_pages, 1.2),
    ("cold caches", cold_cache, 1.2),
    ("pairs", pair, 1.6),
];

pub struct Score {
    /// The time of the last good page, as a multiple of the best possible.
    pub time: f64,
    /// Requests that the limit refused and pages that were fetched again, as a share of the list.
    pub waste: f64,
    pub lost: usize,
}

pub fn run(site: &Site, seed: u64) -> (World, Score) {
    let mut answer = site.start();
    let mut wasted = 0;
    let world = World::new(limits(), seed).site(rules(), site.pages).run(|hit, rng| {
        let (reply, was_refused) = answer(hit, rng);
        wasted += u32::from(was_refused || hit.page.is_none());
        reply
    });
    let time = world.seconds() / site.best_seconds();
    let waste = f64::from(wasted) / site.pages as f64;
    let lost = site.good_pages() - world.fetched();
    (world, Score { time, waste, lost })
}

/// Runs `count` sites of each family that have fewer than `most_pages`, and prints the table in `docs/benchmarks.md`.
/// Returns the families whose median time is more than `tolerance` times their bound.
fn slow_families(count: usize, most_pages: u64, tolerance: f64) -> Vec<&'static str> {
    let mut slow = Vec::new();
    for (name, family, bound) in FAMILIES {
        let mut times = Vec::new();
        let mut wastes = Vec::new();
        let sites = (0..).map(|seed| (seed, family(&mut SmallRng::seed_from_u64(seed))));
        for (seed, site) in sites.filter(|(_, site)| site.pages < most_pages).take(count) {
            // The world itself checks that no request is sent inside an announced wait.
            let (_, score) = run(&site, seed);
            assert_eq!(score.lost, 0, "seed {seed}: {site:?}");
            times.push(score.time);
            wastes.push(score.waste * 100.0);
        }
        times.sort_by(f64::total_cmp);
        wastes.sort_by(f64::total_cmp);
        let [median, ninth_decile, worst] = [count / 2, count * 9 / 10, count - 1].map(|place| times[place]);
        println!("| {name} | {median:.2} | {ninth_decile:.2} | {worst:.2} | {:.1}% |", wastes[count / 2]);
        slow.extend((median > bound * tolerance).then_some(name));
    }
    slow
}

/// The median of a few short lists is less exact, so it gets a tenth more.
#[test]
fn a_sample_of_each_family_is_fetched_whole_and_nearly_as_fast_as_possible() {
    assert_eq!(slow_families(7, 1500, 1.1), [""; 0]);
}

#[test]
#[ignore = "takes minutes without --release"]
fn every_family_is_fetched_whole_and_nearly_as_fast_as_possible() {
    let count = std::env::var("SEEDS").map_or(50, |count| count.parse().unwrap());
    assert_eq!(slow_families(count, u64::MAX, 1.0), [""; 0]);
}
