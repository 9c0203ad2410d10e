//! Draws `docs/herd.svg` from the real backoff: clients that all want to update one record at the same moment.
//! `UPDATE=1 cargo test herd` rewrites it.
//!
//! Each client reads the record's version and writes it back. A write fails if another came first, and the client then
//! backs off, from 10 ms to 2 s. Each trip takes about 10 ms. The totals are means of 20 runs, and the bars are one run.
//! The model follows Marc Brooker's "Exponential Backoff And Jitter".

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use super::backoff::{Backoff, Jitter};

const CLIENTS: usize = 100;
const RUNS: u64 = 20;
/// The chart shows this many slices of 20 ms.
const SLICES: usize = 150;

/// A client reads the record's version, and its write succeeds only if that is still the version. Returns the time
/// of every write, in order.
fn writes(jitter: Jitter, seed: u64) -> Vec<Duration> {
    let backoff = Backoff { base: Duration::from_millis(10), max: Duration::from_secs(2), jitter };
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let round_trip =
        |rng: &mut Xoshiro256PlusPlus| Duration::from_micros((0..2).map(|_| rng.random_range(6500..13_500)).sum());
    // When a message reaches the server, from whom, and for a write the version that was read.
    let mut messages: BinaryHeap<_> =
        (0..CLIENTS).map(|client| Reverse((round_trip(&mut rng) / 2, client, None))).collect();
    let mut version = 0;
    let mut clients = [(0, None); CLIENTS];
    let mut writes = Vec::new();
    while let Some(Reverse((now, client, read))) = messages.pop() {
        writes.extend(read.map(|_| now));
        let (retry, previous) = &mut clients[client];
        match read {
            None => messages.push(Reverse((now + round_trip(&mut rng), client, Some(version)))),
            Some(read) if read == version => version += 1,
            Some(_) => {
                let wait = *previous.insert(backoff.wait(*retry, *previous, &mut rng));
                *retry += 1;
                messages.push(Reverse((now + round_trip(&mut rng) + wait, client, None)));
            }
        }
    }
    writes
}

/// The mean number of writes, and the mean time until the last.
fn totals(jitter: Jitter) -> (u64, Duration) {
    let runs: Vec<_> = (0..RUNS).map(|seed| writes(jitter, seed)).collect();
    let time: Duration = runs.iter().filter_map(|run| run.last()).sum();
    (runs.iter().map(|run| run.len() as u64).sum::<u64>() / RUNS, time / RUNS as u32)
}

fn chart() -> String {
    let mut svg = String::from(concat!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 780 500' font-family='sans-serif' font-size='14' fill='#222'>\n",
        "<rect width='780' height='500' fill='#fff'/>\n",
        "<text x='16' y='26' font-size='16' font-weight='bold'>100 clients, one record: writes in each 20 ms of the first 3 s</text>\n",
    ));
    for (row, &jitter) in Jitter::VARIANTS.iter().enumerate() {
        let (floor, (count, time), mut slices) = (145 + row * 108, totals(jitter), [0; SLICES]);
        for at in writes(jitter, 0) {
            slices.get_mut(at.as_millis() as usize / 20).into_iter().for_each(|slice| *slice += 1);
        }
        let name = format!("{jitter:?}").to_lowercase();
        let seconds = time.as_secs_f64();
        writeln!(svg, "<text x='16' y='{}' font-weight='bold'>{name}</text>", floor - 44).unwrap();
        writeln!(svg, "<text x='16' y='{}'>{} writes</text>", floor - 24, crate::text::count(count)).unwrap();
        writeln!(svg, "<text x='16' y='{}'>done in {seconds:.1} s</text>", floor - 4).unwrap();
        let bars = slices.iter().enumerate().filter(|(_, count)| **count > 0);
        let bars: String = bars.map(|(slice, count)| format!("M{} {floor}v-{count}", 152 + slice * 4)).collect();
        writeln!(
            svg,
            "<path d='{bars}' stroke='#2b6cb0' stroke-width='3'/><path d='M150 {floor}.5h600' stroke='#999'/>"
        )
        .unwrap();
    }
    (0..=3).for_each(|second| {
        writeln!(svg, "<text x='{}' y='489' text-anchor='middle'>{second} s</text>", 150 + second * 200).unwrap()
    });
    svg + "</svg>\n"
}

#[test]
fn jitter_halves_the_work_of_a_herd() {
    let (unjittered, _) = totals(Jitter::None);
    assert!(
        [Jitter::Full, Jitter::Equal, Jitter::Decorrelated]
            .into_iter()
            .all(|jitter| totals(jitter).0 * 10 < unjittered * 6)
    );
}

#[test]
fn the_chart_in_the_docs_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/herd.svg");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, chart()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == chart(), "run: UPDATE=1 cargo test herd");
}
