//! SIGKILL at seeded moments, in runs and in replays, in every format. `scenarios.rs` has the jobs that are killed.

mod scenarios;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::prelude::*;

use self::scenarios::{NewScenario, Scenario, Stage};
use crate::support::*;

const KILLED: i32 = -9;

/// Starts the command and kills it at a random moment. Returns false if it came to its end first.
fn kill_once(scenario: &Scenario, output: &str, words: &str, rng: &mut StdRng) -> bool {
    let Scenario { site, folder, max_hits_between_kills, .. } = scenario;
    // With no hits and a long pause, the kill falls in the start, where files are repaired.
    let (hits, pause) =
        if rng.random_bool(0.3) { (0, 40_000) } else { (rng.random_range(1..*max_hits_between_kills), 4_000) };
    let (until, pause) = (site.count("") + hits, Duration::from_micros(rng.random_range(0..pause)));
    let aims_at_a_commit = hits > 0 && rng.random_bool(0.5);

    let mut running = folder.start(words);
    wait_until("the site has its hits", || site.count("") >= until || running.has_ended());
    let journal_len = || folder.path(&format!("{output}.journal")).metadata().map(|file| file.len()).ok();
    let len_before = journal_len();
    wait_until("a commit begins", || !aims_at_a_commit || journal_len() != len_before || running.has_ended());
    std::thread::sleep(pause);
    let outcome = running.kill();
    let was_killed = outcome.status == KILLED;
    if !was_killed {
        outcome.exits(1);
    }
    was_killed
}

/// Kills the command while the site keeps its second request waiting, so that the kill is sure to land.
fn kill_at_a_request(Scenario { site, folder, .. }: &Scenario, words: &str) {
    let hit = site.count("") + 2;
    site.hold_from(Some(hit));
    let running = folder.start(words);
    site.wait_for("", hit);
    running.kill().exits(KILLED);
    site.hold_from(None);
}

/// Kills a run until it finishes, and then its replay. Returns how many kills found each of them running.
fn kill_until_done(scenario: &Scenario, output: &str, rng: &mut StdRng) -> [u32; 2] {
    let words = format!("{} -o {output} {ONCE}", scenario.words);
    kill_at_a_request(scenario, &words);
    let mut kills = [1, 1];
    let is_finished = || scenario.folder.text(&format!("{output}.run")).contains("\"finished\"");
    while !is_finished() && kill_once(scenario, output, &words, rng) {
        kills[0] += 1;
    }
    (scenario.check)(scenario, output, Stage::Run);
    scenario.site.mend();
    kill_at_a_request(scenario, "--from-dlq failed.jsonl");
    while kill_once(scenario, output, "--from-dlq failed.jsonl", rng) {
        kills[1] += 1;
    }
    (scenario.check)(scenario, output, Stage::Replay);
    kills
}

/// A workbook commits to a database, so one job is enough for it. CSV cannot hold several steps.
fn outputs_of(scenario: &str) -> Vec<&'static str> {
    if scenario == "steps" {
        vec!["out.jsonl", "out.sqlite", "out.xlsx"]
    } else {
        [&OUTPUTS[..], &["out.sqlite"]].concat()
    }
}

fn kill_in_formats(new_scenario: NewScenario, outputs: Vec<&str>) {
    let mut rng = StdRng::seed_from_u64(1);
    let kill = |output| kill_until_done(&new_scenario(&mut rng), output, &mut rng);
    let kills = Vec::from_iter(outputs.into_iter().map(kill));
    assert!(kills.len() == 1 || kills.iter().flatten().any(|&count| count > 1), "no kill at a random moment landed");
}

/// Each scenario is given with the output of its quick test. Together these cover every format.
macro_rules! scenarios {
    ($($name:ident: $output:literal),*) => {
        const SCENARIOS: &[(&str, NewScenario)] = &[$((stringify!($name), scenarios::$name)),*];

        mod lose_and_double_nothing {
            $(
                #[test]
                fn $name() {
                    super::kill_in_formats(super::scenarios::$name, vec![$output]);
                }
            )*
        }

        mod lose_and_double_nothing_in_any_format {
            $(
                #[test]
                #[ignore = "takes a minute"]
                fn $name() {
                    super::kill_in_formats(super::scenarios::$name, super::outputs_of(stringify!($name)));
                }
            )*
        }
    };
}

scenarios!(
    list: "out.csv.zst",
    crawl: "out.jsonl.gz",
    catalogue: "out.csv",
    large_pages: "out.jsonl.zst",
    downloads: "out.csv.gz",
    steps: "out.xlsx",
    changes: "out.jsonl",
    keyed_changes: "out.sqlite",
    cache: "out.jsonl"
);

#[test]
#[ignore = "takes minutes"]
fn kills_at_a_thousand_seeded_moments() {
    let (mut rng, mut kills) = (StdRng::seed_from_u64(1), BTreeMap::<&str, [u32; 2]>::new());
    while kills.values().flatten().sum::<u32>() < 1000 {
        for ((name, new_scenario), output) in
            SCENARIOS.iter().flat_map(|it| outputs_of(it.0).into_iter().map(move |output| (it, output)))
        {
            let more = kill_until_done(&new_scenario(&mut rng), output, &mut rng);
            kills.entry(name).or_default().iter_mut().zip(more).for_each(|(total, more)| *total += more);
        }
    }
    println!("nothing was lost or doubled by these kills, in runs and in replays: {kills:?}");
    assert!(kills.values().flatten().all(|&count| count >= 20), "{kills:?}");
}
