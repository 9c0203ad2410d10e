//! Limits, retries and the breaker, as sites see them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn each_class_has_its_own_number_of_attempts() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500 /501 /429 /408 /404 /410 /403 /401 /400 /304"));
    let flags = "--max-retries 2 --max-retries-5xx 3 --no-breaker --no-adaptive";
    folder.scrape(&format!("urls.txt {FAST} {flags}")).exits(1);
    for (path, class, attempts) in [
        ("/500", "server_error", 4),
        ("/501", "server_error", 1),
        ("/429", "rate_limited", 3),
        ("/408", "timeout", 3),
        ("/404", "not_found", 2),
        ("/410", "not_found", 1),
        ("/403", "forbidden", 1),
        ("/401", "client_error", 1),
        ("/400", "client_error", 1),
        ("/304", "redirect", 1),
    ] {
        assert_has(of(&folder.letters(), path), json!({"class": class, "attempts": attempts}));
        assert_eq!(site.count(path), attempts, "{path}");
    }
}

#[test]
fn history_keeps_the_last_twenty_attempts() {
    // Each attempt gets its own status, so the history shows which attempts it has kept.
    let (site, folder) = (Site::new(|hit| Reply::status(550 + hit.earlier as u16)), Folder::new());
    let flags = "--max-delay 1ms --max-retries 24 --no-breaker --no-adaptive";
    folder.scrape(&format!("{} {FAST} {flags}", site.url("/"))).exits(1);
    let letter = &folder.letters()[0];
    assert_has(letter, json!({"class": "server_error", "attempts": 25, "status": 574, "output": "-"}));
    let statuses = letter["history"].as_array().unwrap().iter().map(|attempt| attempt["status"].as_u64().unwrap());
    assert_eq!(statuses.collect::<Vec<_>>(), Vec::from_iter(555..=574));
}

#[test]
fn statuses_can_be_accepted_or_retried() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/404 /409 /430"));
    let flags = "--accept-status 404 --retry-status 409,430=rate_limited --max-retries 1 --no-adaptive";
    folder.scrape(&format!("urls.txt {FAST} {flags}")).exits(1);
    assert_eq!(column(&folder.results(), "status"), ["404"]);
    assert_has(of(&folder.letters(), "/409"), json!({"class": "server_error", "attempts": 2}));
    assert_has(of(&folder.letters(), "/430"), json!({"class": "rate_limited", "attempts": 2}));
}

#[test]
fn the_backoff_doubles_up_to_the_longest_delay() {
    let site = Site::new(|hit| if hit.earlier < 4 { Reply::status(500) } else { usual(hit) });
    let (folder, flags) = (Folder::new(), "--base-delay 20ms --max-delay 100ms --jitter none -v --attempt-log log");
    assert_eq!(
        folder.scrape(&format!("{} {flags}", site.url("/a"))).exits(0).says("server_error").records()[0]["attempts"],
        5
    );
    let waits: Vec<u64> = folder.records("log").iter().filter_map(|entry| entry["wait_ms"].as_u64()).collect();
    assert_eq!(waits, [20, 40, 80, 100]);
    for (pair, wait) in site.hits("").windows(2).zip(waits) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(wait));
    }
}

/// A site that serves two requests at a time, and refuses others with 503.
fn site_with_two_slots() -> Site {
    let in_progress = AtomicUsize::new(0);
    Site::new(move |hit| {
        if in_progress.fetch_update(SeqCst, SeqCst, |count| (count < 2).then_some(count + 1)).is_err() {
            return Reply::status(503);
        }
        // This is much longer than a busy machine delays a request.
        std::thread::sleep(Duration::from_millis(250));
        in_progress.fetch_sub(1, SeqCst);
        usual(hit)
    })
}

#[test]
fn a_learned_limit_is_told_in_plain_words_and_survives_a_kill() {
    let site = site_with_two_slots();
    let (folder, told) = (Folder::listing(&site.urls("/gone /a*5000")), format!("{} allows about", site.address));
    let running = folder.start("urls.txt -v --attempt-log log");
    wait_until("the limit is in the journal", || {
        running.stderr().contains(&told) && folder.text("results.jsonl.journal").contains(&site.address.to_string())
    });
    wait_until("it is in the log", || folder.text("log").contains("\"pace\"") && !folder.letters().is_empty());
    running.signal("KILL");
    running.wait();
    assert!(folder.scrape("report failed.jsonl --attempt-log log").exits(0).stdout.contains(&told));

    // The resumed run has the limit before its first reply, since the first line of its log says so.
    folder.scrape("urls.txt --deadline 1s --attempt-log resumed").exits(3).says(&told);
    assert_eq!(folder.records("resumed")[0]["event"], "pace");
}

#[test]
fn an_announced_wait_holds_the_whole_domain() {
    for (status, headers) in [
        (429, &[("Retry-After", "0.3")][..]),
        (403, &[("Retry-After", "0.3")]),
        (200, &[("RateLimit-Remaining", "0"), ("RateLimit-Reset", "0.3")]),
    ] {
        let site = Site::new(move |hit| match (&*hit.path, hit.earlier) {
            ("/a", 0) => headers.iter().fold(Reply::status(status), |reply, (name, value)| reply.header(name, value)),
            _ => usual(hit),
        });
        Folder::listing(&site.urls("/a /b")).scrape(&format!("urls.txt {FAST} --per-domain 1 --no-adaptive")).exits(0);
        let hits = site.hits("");
        assert!(hits[1].at - hits[0].at >= Duration::from_millis(300), "{status}");
    }
}

#[test]
fn a_wait_beyond_the_limit_fails_the_domain_without_more_requests() {
    let site = Site::new(|_| Reply::status(429).header("Retry-After", "86400"));
    let folder = Folder::listing(&site.urls("/a*5"));
    folder.scrape("urls.txt --per-domain 1").exits(1);
    assert!(folder.letters().iter().all(|it| it["class"] == "rate_limited" && it["not_before"].is_string()));
    assert_eq!((folder.letters().len(), site.count("")), (5, 1));
}

#[test]
fn a_rate_spaces_requests_and_per_domain_bounds_them() {
    let (now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let site = Site::new(move |hit| {
        seen.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(10));
        now.fetch_sub(1, SeqCst);
        usual(hit)
    });
    let folder = Folder::listing(&site.urls("/a*21"));
    folder.scrape("urls.txt -o - --per-domain 3").exits(0);
    assert!(most.load(SeqCst) <= 3);
    let began = Instant::now();
    folder.scrape("urls.txt -o - --rate 50/s").exits(0);
    assert!(site.hits("").last().unwrap().at - began >= Duration::from_millis(400));
}

#[test]
fn a_hanging_site_holds_two_workers_and_slows_no_other() {
    let (hanging, healthy) = (Site::usual(), Site::usual());
    let folder = Folder::listing(&[hanging.urls("/hang/*50"), healthy.urls("/a*50")].concat());
    let _running = folder.start("urls.txt -c 4 --timeout 1h");
    wait_until("the healthy site is done", || folder.text("results.jsonl").lines().count() == 50);
    assert!(hanging.count("") <= 2);
}

#[test]
fn a_dead_site_is_given_up_after_a_few_requests() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500/*200"));
    folder.scrape("urls.txt --max-wait 300ms --breaker-cooldown 100ms..1s --base-delay 1m --jitter none").exits(1);
    assert_eq!(column(&folder.letters(), "class"), ["circuit_open"; 200]);
    assert_eq!(column(&folder.letters(), "cause"), ["server_error"; 200]);
    assert!(site.count("") < 30, "{}", site.count(""));
}

#[test]
fn a_site_that_comes_back_loses_no_page() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500/*60"));
    let running = folder.start(&format!("urls.txt {FAST} --breaker-cooldown 50ms --max-retries 50 --attempt-log log"));
    wait_until("a probe has failed", || folder.text("log").contains("\"probe\""));
    site.mend();
    running.wait().exits(0);
    let states = column(&folder.records("log"), "state");
    assert!(states.contains(&"open".into()) && states.contains(&"closed".into()));
    assert_eq!(folder.results().len(), 60);
}

#[test]
fn a_refusal_is_retried_with_the_next_user_agent() {
    let site = Site::new(|hit| match hit.header("user-agent") {
        Some("one") => Reply::html("Are you a robot?"),
        Some("two") => Reply::status(200).header("cf-mitigated", "challenge"),
        _ => usual(hit),
    });
    let words = format!("{} {FAST} -A one -A two -A three --block-pattern 'a robot'", site.url("/a"));
    assert_has(&Folder::new().scrape(&words).exits(0).records()[0], json!({"attempts": 3, "body": "<h1>/a</h1>"}));
}

#[test]
fn hundreds_of_origins_fit_in_256_descriptors() {
    let sites: Vec<Site> = (0..400).map(|_| Site::usual()).collect();
    let folder = Folder::listing(&sites.iter().flat_map(|site| site.urls("/a /b")).collect::<Vec<_>>());
    folder.shell("ulimit -n 256; scrape urls.txt --summary s.json").exits(0);
    assert_has(&folder.json("s.json"), json!({"succeeded": 800, "requests": 800}));
    folder.shell("ulimit -n 256; scrape urls.txt -o - -c 1000").exits(2).says("ulimit -n");
}
