//! The summary, the attempt log, alerts and metrics.

use crate::support::*;

#[test]
fn the_summary_and_the_attempt_log_count_what_the_site_saw() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a /b /500"));
    let flags = "--max-retries 2 --no-breaker --summary s.json --attempt-log log";
    folder.scrape(&format!("urls.txt {FAST} {flags}")).exits(1).says("2 succeeded, 1 failed").says(&site.url("/500"));
    let want =
        json!({"succeeded": 2, "failed": 1, "requests": 5, "retries": 2, "failed_by_class": {"server_error": 1}});
    assert_has(&folder.json("s.json"), want);
    let log = folder.records("log");
    let of_failure = log.iter().filter(|entry| entry["url"] == site.url("/500")).map(|entry| &entry["event"]);
    assert_eq!(of_failure.collect::<Vec<_>>(), ["attempt", "wait", "attempt", "wait", "attempt"]);
    assert_eq!((log.len(), site.count("")), (7, 5));
}

#[test]
fn a_summary_on_stderr_keeps_the_log_that_stderr_goes_to() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    folder.write("log", "an earlier line\n");
    folder.shell("scrape urls.txt -q --summary /dev/stderr 2>> log").exits(0);
    assert!(folder.text("log").starts_with("an earlier line\n{"));
}

#[test]
fn quiet_keeps_only_errors() {
    let site = Site::usual();
    assert_eq!(Folder::listing(&site.urls("/a")).scrape("urls.txt -q").exits(0).stderr, "");
    Folder::listing(&site.urls("/gone")).scrape("urls.txt -q").exits(1).says("1 failed");
}

#[test]
fn a_run_that_only_waits_says_for_what() {
    let (site, folder) = (Site::new(|_| Reply::status(429).header("Retry-After", "3000")), Folder::new());
    let running = folder.start(&site.url("/a"));
    wait_until("it names the flag", || running.stderr().contains("--max-retry-after"));
    running.signal("TERM");
    running.wait().exits(143).says(&site.address.to_string());
}

#[test]
fn a_burst_of_failures_fires_one_alert_to_every_hook() {
    let (site, hook, folder) = (Site::usual(), Site::usual(), Folder::new());
    let hooks = format!("--alert-webhook {} --alert-command 'cat >> alerts'", hook.url("/hook"));
    let mut running = folder.start(&format!("--alert-rate 5/1h {hooks}"));
    site.urls("/gone/*20").iter().for_each(|url| running.send_line(url));
    wait_until("both hooks have run", || hook.count("") > 0 && folder.text("alerts").ends_with('\n'));
    assert_eq!(running.wait().exits(1).stderr.matches("alert:").count(), 1);
    let posted: Vec<Value> = hook.hits("").iter().map(|hit| serde_json::from_str(&hit.body).unwrap()).collect();
    assert_eq!(posted, folder.records("alerts"));
    assert!(posted.len() == 1 && posted[0]["text"].as_str().unwrap().contains("5 failed URLs"));
}

#[test]
fn each_chat_service_gets_the_body_that_it_accepts() {
    let (site, hook) = (Site::usual(), Site::usual());
    let posted = |format: &str| {
        let folder = Folder::new();
        let webhook = hook.url(&format!("/{format}"));
        let mut running = folder.start(&format!("--alert-rate 1/h --alert-webhook {webhook} --alert-format {format}"));
        running.send_line(&site.url("/gone"));
        hook.wait_for(&format!("/{format}"), 1);
        serde_json::from_str::<Value>(&hook.hits(&format!("/{format}"))[0].body).unwrap()
    };
    let text = format!("scrape: alert: 1 failed URL within 1h, mostly not_found on {}", site.address);
    assert_eq!(posted("slack"), json!({"text": text}));
    assert_eq!(posted("discord"), json!({"content": text, "allowed_mentions": {"parse": []}}));
    let teams = posted("teams");
    let card = &teams["attachments"][0];
    assert_eq!([&teams["type"], &card["contentType"]], ["message", "application/vnd.microsoft.card.adaptive"]);
    assert_eq!(card["content"]["type"], "AdaptiveCard");
    assert_eq!(card["content"]["body"][0]["inlines"][0]["text"], text);
    Folder::new().assert_refuses(&format!("{} --alert-format teams", site.url("/a")), "needs --alert-webhook");
}

#[test]
fn a_broken_hook_does_not_stop_the_run() {
    let (site, closed) = (Site::usual(), Port::new());
    let folder = Folder::listing(&site.urls("/gone/*3 /a*20"));
    let hooks = format!("--alert-webhook {} --alert-command false", closed.url("/hush"));
    let outcome = folder.scrape(&format!("urls.txt --alert-rate 2/1h {hooks}")).exits(1).says("alert:");
    assert!(folder.results().len() == 20 && !outcome.stderr.contains("hush"));
}

#[test]
fn abort_on_alert_stops_resumably() {
    let urls = Site::usual().urls("/gone/*50");
    let folder = Folder::listing(&urls);
    folder.scrape("urls.txt -c 1 --alert-rate 3/1h --abort-on-alert").exits(3);
    assert!(folder.letters().len() < 50);
    folder.scrape("urls.txt").exits(1);
    folder.assert_accounts_for("results.jsonl", &urls);
}

/// The metrics of a run that has had two pages and a dead letter, and waits for more input.
pub fn metrics() -> String {
    let (site, port, folder) = (Site::usual(), Port::new(), Folder::new());
    let mut running = folder.start(&format!("--metrics-addr {}", port.address));
    site.urls("/a /b /gone").iter().for_each(|url| running.send_line(url));
    wait_until("all have ended", || {
        folder.text("results.jsonl").lines().count() == 2 && folder.path("failed.jsonl").exists()
    });
    let page = Folder::new().scrape(&port.url("/metrics")).exits(0).records().remove(0);
    page["body"].as_str().unwrap().into()
}

#[test]
fn metrics_count_the_run_and_name_no_domain() {
    let text = metrics();
    for line in ["scrape_requests_total 3", "scrape_pages_total 2", "scrape_dead_letters_total{class=\"not_found\"} 1"]
    {
        assert!(text.lines().any(|it| it == line), "no {line} in {text}");
    }
    assert!(!text.contains("127.0.0.1"));
}

#[test]
fn a_metrics_port_that_is_taken_is_refused() {
    let site = Site::usual();
    Folder::listing(&site.urls("/a"))
        .assert_refuses(&format!("urls.txt --metrics-addr {}", site.address), "another port");
}
