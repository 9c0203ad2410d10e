//! Each kind of finding, present in the report of one real run and absent from that of a similar run.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

fn report(folder: &Folder) -> Vec<Value> {
    let outcome = folder.scrape("report --json --attempt-log log").exits(0);
    serde_json::from_str::<Value>(&outcome.stdout).unwrap()["findings"].as_array().unwrap().clone()
}

fn run(urls: &[String], flags: &str) -> Folder {
    let folder = Folder::listing(urls);
    let outcome = folder.scrape(&format!("urls.txt {FAST} {flags} --attempt-log log"));
    assert!(outcome.status <= 1, "{}", outcome.stderr);
    folder
}

/// The finding of this kind in a run of these URLs, or null.
fn finding(kind: &str, urls: &[String], flags: &str) -> Value {
    report(&run(urls, flags)).into_iter().find(|finding| finding["kind"] == kind).unwrap_or_default()
}

#[test]
fn domain_down() {
    let (failing, healthy) = (Site::usual(), Site::usual());
    let found = finding("domain_down", &[failing.urls("/503/*30"), healthy.urls("/a*5")].concat(), "--max-wait 0");
    assert_has(&found, json!({"subject": failing.address.to_string(), "count": 30}));
    assert!(finding("domain_down", &failing.urls("/503/*4 /a*5"), ONCE).is_null());
}

#[test]
fn everything_at_once() {
    let urls: Vec<String> = (0..6).flat_map(|_| Site::usual().urls("/502/*2")).collect();
    assert_has(&finding("everything_at_once", &urls, ONCE), json!({"count": 12, "subject": null}));
    assert!(finding("everything_at_once", &urls[..8], ONCE).is_null());
}

#[test]
fn rate_limited_until() {
    let urls = |wait: &'static str| Site::new(move |_| Reply::status(429).header("Retry-After", wait)).urls("/a*2");
    assert_eq!(finding("rate_limited_until", &urls("86400"), "")["count"], 2);
    assert!(finding("rate_limited_until", &urls("0"), &format!("{ONCE} --no-adaptive")).is_null());
}

#[test]
fn login_needed() {
    let site = Site::usual();
    assert!(finding("login_needed", &site.urls("/401"), "")["command"].as_str().unwrap().contains("--header"));
    assert!(finding("login_needed", &site.urls("/400"), "").is_null());
}

#[test]
fn field_vanished() {
    let (site, flags) = (Site::usual(), format!("{ONCE} --select price=.price --require price"));
    assert_has(&finding("field_vanished", &site.urls("/a*4"), &flags), json!({"subject": "price", "count": 4}));
    assert!(finding("field_vanished", &site.urls("/a*2"), &flags).is_null());
}

#[test]
fn prefix_not_found() {
    let site = Site::new(|hit| if hit.path.contains("missing") { Reply::status(404) } else { usual(hit) });
    let found = finding("prefix_not_found", &site.urls("/old/missing*8 /new/*8"), ONCE);
    assert!(found["subject"].as_str().unwrap().ends_with("/old/") && found["no_replay"].is_string(), "{found}");
    assert!(finding("prefix_not_found", &site.urls("/old/missing*8 /old/*8"), ONCE).is_null());
}

/// One page on each of many domains, since a proxy that is refused is paused for that domain only.
fn many_domains() -> Vec<String> {
    (0..60).map(|n| format!("http://site{n}.test/a")).collect()
}

#[test]
fn proxy_banned() {
    let refusing = || Site::new(|_| Reply::status(403)).url("");
    let (banned, urls) = (refusing(), many_domains());
    let flags = |other: String| format!("--proxy {banned} --proxy {other} --max-retries-403 0");
    assert_eq!(finding("proxy_banned", &urls, &flags(Site::usual().url("")))["subject"], banned);
    assert!(finding("proxy_banned", &urls, &flags(refusing())).is_null());
}

#[test]
fn proxy_dead() {
    // It fails only once it has five requests, since its first failure pauses it.
    let arrived = AtomicUsize::new(0);
    let dead = Site::new(move |_| {
        arrived.fetch_add(1, SeqCst);
        wait_until("five have arrived", || arrived.load(SeqCst) >= 5);
        Reply::status(407)
    });
    let (good, urls) = (Site::usual(), [many_domains(), vec!["http://a.test/gone".into()]].concat());
    let flags = |other: String| format!("--proxy {} --proxy {other}", good.url(""));
    assert_has(&finding("proxy_dead", &urls, &flags(dead.url(""))), json!({"subject": dead.url(""), "count": 0}));
    assert!(finding("proxy_dead", &urls, &flags(Site::usual().url(""))).is_null());
}

#[test]
fn class_advice() {
    let site = Site::usual();
    assert_has(&finding("class_advice", &site.urls("/400 /a"), ""), json!({"subject": "client_error", "count": 1}));
    assert!(finding("class_advice", &site.urls("/401 /a"), "").is_null());
}

#[test]
fn a_findings_command_replays_its_letters_and_no_others() {
    let (down, other) = (Site::usual(), Site::usual());
    let folder = run(&[down.urls("/503/*8"), other.urls("/503 /gone")].concat(), ONCE);
    let command = report(&folder)[0]["command"].as_str().unwrap().to_owned();
    folder.scrape("report").exits(0).prints(&command);
    down.mend();
    folder.shell(&command).exits(1);
    assert_eq!((folder.results().len(), folder.letters().len(), other.count("")), (8, 2, 2));
}

#[test]
fn the_page_keeps_a_servers_text_as_text() {
    let site = Site::new(|_| Reply::status(500).body("<script src=x></script>"));
    let page = run(&site.urls("/a"), ONCE).scrape("report --attempt-log log --html -").exits(0).prints("script src=x");
    assert!(!page.stdout.contains("<script"));
}
