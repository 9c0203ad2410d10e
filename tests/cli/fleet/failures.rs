//! Workers and servers that come and go. No job may be lost, and no limit broken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::harness::{Fleet, until};
use super::sites::{Hit, Sites, reply, retry_after};
use crate::support::*;

/// The kinds of site, three of each. `--per-domain` limits a slow one, and `--rate` a fast one.
const SLOW: usize = 0;
const FAST: usize = 1;
const ASKS_FOR_A_WAIT: usize = 2;
const DOWN: usize = 3;
/// The Retry-After and the circuit's pause. It is longer than a lease, so the next worker must be told of it.
const WAIT: u64 = 22;

/// A job that one worker began alone. A second worker joined after the failing sites were paused.
struct Scenario {
    fleet: Fleet,
    sites: Sites,
    urls: Vec<String>,
    paused_at: Instant,
}

impl Scenario {
    fn start() -> (Self, Running, Running) {
        let is_healthy = Arc::new(AtomicBool::new(false));
        let recovery = is_healthy.clone();
        let sites = Sites::start(12, move |hit| match (hit.site % 4, is_healthy.load(SeqCst)) {
            (SLOW, _) => reply(200, 400),
            (FAST, _) if hit.path.ends_with('7') => reply(400, 0),
            (ASKS_FOR_A_WAIT, false) => retry_after(WAIT),
            (DOWN, false) => reply(500, 0),
            _ => reply(200, 0),
        });
        let (fleet, urls) = (Fleet::start(), sites.urls(|site| [60, 120, 2, 12][site % 4]));
        fleet.push(&urls);
        let flags = format!("--per-domain 2 --rate 10/s --no-adaptive --breaker-cooldown {WAIT} --max-failed 36");
        let first = fleet.spawn(&format!("queue work {flags} -o a.jsonl"));
        until("the waits are stored", || {
            let keys: Vec<String> = fleet.ask(&["KEYS", "*:domains:*"]);
            keys.iter().map(|key| fleet.ask::<usize>(&["HLEN", key])).sum::<usize>() == 6
        });
        let paused_at = Instant::now();
        recovery.store(true, SeqCst);
        let second = fleet.spawn(&format!("queue work {flags} -o b.jsonl"));
        until("the streams are shared", || {
            let status = fleet.status();
            let workers = status["workers"].as_array().unwrap();
            workers.iter().filter(|worker| worker["streams"].as_u64() >= Some(4)).count() == 2
        });
        (Self { fleet, sites, urls, paused_at }, first, second)
    }

    /// Returns how many pages were recorded twice.
    fn check(&self) -> usize {
        let letters = self.fleet.letters().into_iter().map(|letter| letter["url"].as_str().unwrap().to_owned());
        let mut ended = self.fleet.recorded(&["a.jsonl", "b.jsonl"]);
        let records = ended.len();
        ended.dedup();
        let twice = records - ended.len();
        ended.extend(letters);
        assert_eq!(sorted(ended), sorted(self.urls.clone()));
        let status = self.fleet.status();
        assert_eq!([&status["waiting"], &status["failed"], &status["succeeded"]], [0, 36, self.urls.len() - 36]);

        let hits = self.sites.hits();
        assert_eq!(hits.iter().map(|hit| hit.open).max(), Some(2), "--per-domain");
        for site in 0..12 {
            let hits: Vec<&Hit> = hits.iter().filter(|hit| hit.site == site).collect();
            let within = |from: Instant, to: Instant| hits.iter().filter(|hit| (from..to).contains(&hit.at)).count();
            let busiest = hits.iter().map(|hit| within(hit.at, hit.at + Duration::from_secs(2))).max();
            assert!(busiest <= Some(23), "--rate on site {site}: {busiest:?}");
            if [ASKS_FOR_A_WAIT, DOWN].contains(&(site % 4)) {
                assert_eq!(within(self.paused_at, hits[0].at + Duration::from_secs(WAIT)), 0, "site {site} is paused");
            }
        }
        twice
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_late_worker_takes_its_share_and_nothing_is_recorded_twice() {
    let (scenario, first, second) = Scenario::start();
    first.wait().exits(0);
    second.wait().exits(0);
    assert_eq!(scenario.check(), 0);
    assert!(!scenario.fleet.recorded(&["b.jsonl"]).is_empty());
}

#[test]
#[ignore = "needs redis-server"]
fn a_killed_workers_jobs_are_taken_over() {
    let (scenario, first, second) = Scenario::start();
    drop(first);
    second.wait().exits(0);
    assert!(scenario.check() < 100);
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_that_wakes_after_its_lease_sends_nothing_that_it_lost() {
    let (scenario, first, second) = Scenario::start();
    first.signal("STOP");
    until("its lease ends", || scenario.fleet.status()["workers"].as_array().unwrap().len() == 1);
    std::thread::sleep(Duration::from_secs(1));
    first.signal("CONT");
    first.wait().exits(0).says("silent for too long");
    second.wait().exits(0);
    assert!(scenario.check() < 100);
}

fn restart_the_server_after(outage: Duration) {
    let (mut scenario, first, second) = Scenario::start();
    scenario.fleet.kill_server();
    std::thread::sleep(outage);
    scenario.fleet.start_server("--appendonly yes");
    first.wait().exits(0).says("the queue server is back");
    second.wait().exits(0);
    assert_eq!(scenario.check(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_restarts_at_once_loses_nothing() {
    restart_the_server_after(Duration::ZERO);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_is_down_for_longer_than_a_lease_loses_nothing() {
    restart_the_server_after(Duration::from_secs(11));
}

#[test]
#[ignore = "needs redis-server"]
fn acks_that_the_server_forgets_are_made_again_and_a_forgotten_job_stops_the_worker() {
    let (mut fleet, sites) = (Fleet::without_server(), Sites::start(2, |_| reply(200, 50)));
    let urls = sites.urls(|_| 60);
    fleet.start_server("");
    fleet.push(&urls);
    fleet.ask::<()>(&["SAVE"]);
    let worker = fleet.spawn("queue work --per-domain 1 --follow");
    until("some are acked", || fleet.status()["succeeded"] != 0);
    fleet.kill_server();
    // A slow start, during which every command is answered with LOADING.
    fleet.start_server("--key-load-delay 600000 --loading-process-events-interval-bytes 1024");
    until("the job is done", || fleet.status()["done"] == true);
    assert_eq!(fleet.recorded(&["results.jsonl"]), sorted(urls));
    assert!(fleet.ask::<String>(&["INFO", "errorstats"]).contains("LOADING"));
    fleet.ask::<()>(&["FLUSHALL"]);
    worker.wait().exits(3).says("push it again");
}

/// Redis 6.2 reports READONLY differently inside a script, so run this against it too.
#[test]
#[ignore = "needs redis-server"]
fn a_worker_waits_while_the_server_is_a_read_only_replica() {
    let (fleet, sites) = (Fleet::start(), Sites::start(1, |_| reply(200, 50)));
    let urls = sites.urls(|_| 20);
    fleet.push(&urls);
    let worker = fleet.spawn("queue work --per-domain 1");
    until("it has started", || !sites.hits().is_empty());
    // The server's new primary is a port of ours that never answers.
    let primary = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    fleet.ask::<()>(&["REPLICAOF", "127.0.0.1", &primary.local_addr().unwrap().port().to_string()]);
    until("it waits", || worker.stderr().contains("waiting for the queue server"));
    fleet.ask::<()>(&["REPLICAOF", "NO", "ONE"]);
    worker.wait().exits(0);
    assert_eq!(fleet.recorded(&["results.jsonl"]), sorted(urls));
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_that_is_told_to_stop_hands_over_at_once_and_the_rate_limit_holds() {
    let (fleet, sites) = (Fleet::start(), Sites::start(1, |_| reply(200, 0)));
    fleet.push(&sites.urls(|_| 2));
    let first = fleet.spawn("queue work --rate 20/m -o a.jsonl");
    until("a page is fetched", || sites.hits().len() == 1);
    first.signal("TERM");
    first.wait().exits(143);
    let status = fleet.status();
    assert_eq!((&status["succeeded"], &status["workers"]), (&1.into(), &json!([])));
    fleet.run("queue work --rate 20/m -o b.jsonl", 0);
    let hits = sites.hits();
    assert_eq!((hits.len(), hits.iter().filter(|hit| hit.at < hits[0].at + Duration::from_secs(2)).count()), (2, 1));
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_waits_for_a_push_that_waits_for_the_server() {
    let (mut fleet, sites) = (Fleet::start(), Sites::start(1, |_| reply(200, 0)));
    let mut worker = fleet.spawn("queue work");
    until("it waits", || worker.stderr().contains("waiting for the first push"));
    let mut push = fleet.spawn("queue push");
    push.send_line(&sites.url(0, 0));
    until("a page is fetched", || sites.hits().len() == 1);
    until("it is acked", || fleet.status()["succeeded"] == 1);
    fleet.kill_server();
    push.send_line(&sites.url(0, 1));
    until("the push waits", || push.stderr().contains("waiting for the queue server"));
    fleet.start_server("--appendonly yes");
    until("the second is acked", || fleet.status()["succeeded"] == 2);
    assert!(!worker.has_ended());
    push.wait().exits(0).says("added 2 URLs");
    worker.wait().exits(0);
    assert_eq!(fleet.recorded(&["results.jsonl"]), sites.urls(|_| 2));
}

#[test]
#[ignore = "needs redis-server"]
fn a_push_that_dies_is_not_waited_for_for_ever() {
    let (fleet, sites) = (Fleet::start(), Sites::start(1, |_| reply(200, 0)));
    let (worker, mut push) = (fleet.spawn("queue work"), fleet.spawn("queue push"));
    push.send_line(&sites.url(0, 0));
    until("a page is fetched", || sites.hits().len() == 1);
    drop(push);
    worker.wait().exits(0).says("is done: 1 succeeded");
}

#[test]
#[ignore = "needs redis-server"]
fn a_push_says_so_when_the_server_has_lost_its_start() {
    let fleet = Fleet::start();
    let mut push = fleet.spawn("queue push");
    push.send_line("http://a.test/");
    until("it is added", || fleet.ask(&["EXISTS", "scrape:{default}:seen"]));
    fleet.ask::<()>(&["FLUSHALL"]);
    push.wait().exits(2).says("push again");
}

#[test]
#[ignore = "needs redis-server"]
fn a_site_whose_robots_txt_is_down_is_requested_only_by_its_new_owner() {
    let sites = Sites::start(6, |_| reply(500, 0));
    let fleet = Fleet::start();
    fleet.push(&sites.urls(|_| 1));
    let flags = "--robots --no-breaker --base-delay 1ms --max-delay 1ms --retry-floor 100/s --rate 2/s";
    let _first = fleet.spawn(&format!("queue work {flags} -o a.jsonl"));
    until("it asks", || sites.hits().len() >= 6);
    let _second = fleet.spawn(&format!("queue work {flags} -o b.jsonl"));
    until("both have had time to ask", || sites.hits().len() >= 60);
    let hits = sites.hits();
    let soon_after = |hit: &Hit| {
        let span = hit.at..hit.at + Duration::from_secs(2);
        hits.iter().filter(|other| other.site == hit.site && span.contains(&other.at)).count()
    };
    assert!(hits.iter().map(soon_after).max() <= Some(5));
}
