//! The limiter against random families of sites, from 1 request a minute to 1,000 a second and from 10 ms to 2 s of
//! latency. `cargo test every_family -- --ignored --nocapture` prints the table in `docs/benchmarks.md`.

use std::collections::HashSet;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::sites::*;
use super::world::*;
use crate::policy::DomainId;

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

fn lagging_concurrency(rng: &mut SmallRng) -> Site {
    Site { lag: any_size(rng, 0.1..1.0), ..concurrency(rng) }
}

/// Pagination under a limit that one request at a time can exceed.
fn chain(rng: &mut SmallRng) -> Site {
    let rate = any_size(rng, 0.2..20.0);
    let requests = (rate * any_size(rng, 1.0..5.0)).max(any_size(rng, 1.0..10.0)).round();
    let seconds = requests / rate;
    let bucket = Limit::Bucket { rate, burst: requests };
    let windows = [Limit::FixedWindow { requests, seconds }, Limit::SlidingWindow { requests, seconds }];
    let limit = any(rng, &[bucket, bucket, windows[0], windows[1]]);
    let refusal = any(rng, &[Refusal::RetryAfter, Refusal::Status(429), Refusal::Status(503), Refusal::BlockPage]);
    let pages = (requests * 8.0).max(any_size(rng, 60.0..400.0));
    Site { is_chain: true, ..Site::new(pages as u64, any_size(rng, 0.02..0.7) / rate, limit, refusal) }
}

/// Pagination on a site with no limit.
fn flawed_chain(rng: &mut SmallRng) -> Site {
    let flaw = Flaw::Random { share: any_size(rng, 0.01..0.3), status: any(rng, &[429, 500, 503]) };
    Site { is_chain: true, flaw, ..Site::new(200, any_size(rng, 0.1..2.0), Limit::None, Refusal::Timeout) }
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

/// A limit that asks for a longer wait than its bucket takes to fill.
fn long_waits(rng: &mut SmallRng) -> Site {
    let rate = any_size(rng, 1.0..200.0);
    let latency = any_size(rng, 0.01..0.8 * per_domain() / rate);
    let burst = (rate * any_size(rng, 0.2..2.0)).max(2.0).round();
    let wait = any(rng, &[1.0, 2.0, 5.0]);
    site(rng, rate, 60.0 * wait * rate.min(20.0), latency, Limit::Bucket { rate, burst }, Refusal::LongRetryAfter(wait))
}

/// Each request beyond the limit costs a timeout, so the list is worth at least twenty.
fn silent_drops(rng: &mut SmallRng) -> Site {
    let rate = any_size(rng, 0.3..20.0);
    let latency = any_size(rng, 0.01..(0.8 * per_domain() / rate).min(1.0));
    let burst = (rate * any_size(rng, 0.2..5.0)).max(2.0).round();
    site(rng, rate, 300.0 * rate, latency, Limit::Bucket { rate, burst }, Refusal::Timeout)
}

fn short_list(rng: &mut SmallRng) -> Site {
    let limit = Limit::Bucket { rate: any_size(rng, 0.1..3.0), burst: any_size(rng, 1.0..8.0).round() };
    Site::new(rng.random_range(20..50), any_size(rng, 0.01..0.3), limit, any(rng, &REFUSALS[..3]))
}

fn noisy_limit(rng: &mut SmallRng) -> Site {
    let mut site = any(rng, &[bucket, bucket, fixed_window, sliding_window])(rng);
    site.flaw = Flaw::Random { share: rng.random_range(0.1..0.4), status: 503 };
    site.refusal = Refusal::Status(any(rng, &[429, 503]));
    site
}

/// A list that takes 30 to 100 latencies, and an outage of 1 to 10.
fn brief_outage(rng: &mut SmallRng) -> Site {
    let latency = any_size(rng, 0.01..0.5);
    let start = latency * rng.random_range(2.0..20.0);
    let flaw = Flaw::Outage(start..start + latency * any_size(rng, 1.0..10.0));
    let pages = per_domain() * any_size(rng, 30.0..100.0);
    Site { flaw, ..Site::new(pages as u64, latency, Limit::None, Refusal::Timeout) }
}

fn mostly_broken(rng: &mut SmallRng) -> Site {
    let flaw = Flaw::Broken { share: rng.random_range(0.6..0.96), status: any(rng, &[403, 500, 503]) };
    Site { flaw, salt: rng.random(), ..unlimited(rng) }
}

fn block_pages(rng: &mut SmallRng) -> Site {
    let site = any(rng, &[bucket, bucket, fixed_window, sliding_window, concurrency, ban])(rng);
    Site { refusal: Refusal::BlockPage, ..site }
}

/// The first page has data. Until one has, a blank page shows no sign.
fn with_blank_pages(rng: &mut SmallRng, site: Site) -> Site {
    let flaw = Flaw::Blank { share: any_size(rng, 0.01..0.7), alike: chance(rng, 0.5) };
    let mut sites = std::iter::repeat_with(|| Site { flaw: flaw.clone(), salt: rng.random(), ..site.clone() });
    sites.find(|site| site.has_data(0)).unwrap()
}

fn blank_pages(rng: &mut SmallRng) -> Site {
    let site = unlimited(rng);
    with_blank_pages(rng, site)
}

fn block_and_blank_pages(rng: &mut SmallRng) -> Site {
    let site = block_pages(rng);
    with_blank_pages(rng, site)
}

pub struct Family {
    pub name: &'static str,
    pub draw: fn(&mut SmallRng) -> Site,
    /// The most that the median, the ninth decile and the worst time may be, as multiples of the best possible.
    most_time: [f64; 3],
    /// The most that the ninth decile of the waste may be.
    most_waste: f64,
}

const fn family(name: &'static str, draw: fn(&mut SmallRng) -> Site, most_time: [f64; 3], most_waste: f64) -> Family {
    Family { name, draw, most_time, most_waste }
}

pub const FAMILIES: &[Family] = &[
    family("token buckets", bucket, [1.15, 1.5, 2.8], 0.3),
    family("fixed windows", fixed_window, [1.2, 1.4, 2.2], 0.35),
    family("sliding windows", sliding_window, [1.2, 1.45, 2.2], 0.3),
    family("bans", ban, [1.45, 1.7, 2.3], 0.3),
    family("long announced waits", long_waits, [1.25, 1.45, 2.0], 0.08),
    family("silent drops", silent_drops, [1.55, 2.0, 3.5], 0.25),
    family("short lists", short_list, [1.3, 1.9, 2.5], 1.0),
    family("concurrency limits", concurrency, [1.15, 1.25, 1.6], 0.06),
    family("concurrency limits with lag", lagging_concurrency, [1.1, 1.3, 1.7], 0.08),
    family("chains", chain, [1.2, 1.5, 2.8], 0.4),
    family("chains with random failure", flawed_chain, [1.15, 1.7, 3.3], 0.02),
    family("overload", overload, [1.15, 1.25, 1.7], 0.1),
    family("slow links", slow_link, [1.1, 1.15, 1.3], 0.12),
    family("brief outages", brief_outage, [1.55, 1.9, 3.3], 0.05),
    family("random failure", random_failure, [1.15, 1.45, 3.0], 0.01),
    family("broken pages", broken_pages, [1.3, 1.45, 2.3], 0.03),
    family("mostly broken pages", mostly_broken, [1.35, 1.7, 2.8], 0.04),
    family("cold caches", cold_cache, [1.25, 1.4, 1.7], 0.01),
    family("noisy limits", noisy_limit, [1.35, 1.8, 3.0], 0.65),
    family("pairs", pair, [1.3, 2.0, 3.1], 0.65),
    family("block pages", block_pages, [1.25, 1.7, 2.5], 0.4),
    family("blank pages", blank_pages, [1.1, 1.25, 1.5], 0.04),
    family("block and blank pages", block_and_blank_pages, [1.3, 1.8, 2.5], 0.45),
];

pub struct Score {
    /// The time of the last good page, as a multiple of the best possible.
    pub time: f64,
    /// Requests that were refused and pages that were fetched again, as a share of the list.
    pub waste: f64,
    /// The rate that the user was last told, as a multiple of the real limit.
    pub reported: Option<f64>,
    pub lost: usize,
    /// Refusals that were recorded as pages.
    pub wrong: usize,
}

pub fn run(site: &Site, seed: u64) -> (World, Score) {
    let mut answer = site.start();
    let mut wasted = 0;
    let mut served = HashSet::new();
    let mut world = World::new(limits(), seed).site(rules(), site.pages);
    world.is_chain = site.is_chain;
    let world = world.run(|hit, rng| {
        let (reply, was_refused) = answer(hit, rng);
        let is_repeat = reply.look.is_some() && !was_refused && hit.page.is_some_and(|page| !served.insert(page));
        wasted += u32::from(was_refused || hit.page.is_none() || is_repeat);
        reply
    });
    let learned = world.scheduler.snapshot(world.now, DomainId(0)).pace;
    let score = Score {
        time: world.seconds() / site.best_seconds(),
        waste: f64::from(wasted) / site.pages as f64,
        reported: learned.zip(site.limit.rate()).map(|(learned, real)| learned / real),
        lost: site.good_pages() - world.fetched(),
        wrong: world.recorded.values().filter(|look| look.fingerprint.shape >> 4 == BLOCK_PAGE).count(),
    };
    (world, score)
}

/// The median, the ninth decile and the greatest.
fn quantiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [5, 9, 10].map(|tenths| values[(values.len() - 1) * tenths / 10])
}

/// The limiter's constants are chosen on lower seeds than this, so that the tests show how it does on new sites.
const FIRST_SEED: u64 = 3_000_000;

/// Runs `count` sites of each family that have fewer than `most_pages`, and prints the table in `docs/benchmarks.md`.
/// Returns the families that exceed one of their bounds by more than the factor `tolerance`.
fn failing_families(count: usize, most_pages: u64, tolerance: f64) -> Vec<&'static str> {
    let fails = |family: &&Family| {
        let sites = (FIRST_SEED..).map(|seed| (seed, (family.draw)(&mut SmallRng::seed_from_u64(seed))));
        let mut scores = Vec::new();
        let mut has_plain_loss = false;
        for (seed, site) in sites.filter(|(_, site)| site.pages < most_pages).take(count) {
            // The world itself checks that no request is sent inside an announced wait.
            let (_, score) = run(&site, seed);
            // Refusals that look like the site's other failures can use up a page's retries, though rarely.
            let is_mixed = !matches!(site.limit, Limit::None) && !matches!(site.flaw, Flaw::None);
            assert_eq!(score.wrong, 0, "seed {seed}: {site:?}");
            has_plain_loss |= score.lost > 0 && !is_mixed;
            scores.push(score);
        }
        let times @ [median, ninth_decile, worst] = quantiles(scores.iter().map(|score| score.time));
        let wastes = quantiles(scores.iter().map(|score| score.waste));
        println!("| {} | {median:.2} | {ninth_decile:.2} | {worst:.2} | {:.1}% |", family.name, wastes[0] * 100.0);
        let is_slow = times.into_iter().zip(family.most_time).any(|(time, most)| time > most * tolerance);
        let slow_sites = scores.iter().filter(|score| score.time > 2.0).count();
        let sites_with_losses = scores.iter().filter(|score| score.lost > 0).count();
        eprintln!(
            "{slow_sites} took over twice the best time, and {sites_with_losses} left good pages as dead letters"
        );
        let loses_pages = has_plain_loss || sites_with_losses > count.div_ceil(25);
        let overstates = quantiles(scores.iter().map(|score| score.reported.unwrap_or(0.0)))[1] > 1.1 * tolerance;
        is_slow || loses_pages || overstates || wastes[1] > family.most_waste * tolerance
    };
    FAMILIES.iter().filter(fails).map(|family| family.name).collect()
}

/// The quantiles of a few short lists are less exact, so they get a fifth more.
#[test]
fn a_sample_of_each_family_is_fetched_whole_and_nearly_as_fast_as_possible() {
    assert_eq!(failing_families(10, 1000, 1.2), [""; 0]);
}

#[test]
#[ignore = "takes a minute without --release"]
fn every_family_is_fetched_whole_and_nearly_as_fast_as_possible() {
    let count = std::env::var("SEEDS").map_or(50, |count| count.parse().unwrap());
    assert_eq!(failing_families(count, 5000, 1.0), [""; 0]);
}
