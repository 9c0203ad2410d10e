//! Each kind of finding, present and absent.

use strum::VariantArray;

use super::*;
use crate::page::PageHint;
use crate::policy::class::Class;

/// The findings, which must count every letter once and say what to do.
fn findings(letters: &[Value], log: Option<&[Value]>) -> Vec<Value> {
    let findings = Files::new(letters, log).json()["findings"].as_array().unwrap().clone();
    assert_eq!(findings.iter().map(|found| found["count"].as_u64().unwrap()).sum::<u64>(), letters.len() as u64);
    assert!(findings.iter().all(|found| found["command"].is_string() != found["no_replay"].is_string()));
    findings
}

/// `kind subject count` of each finding but the plain advice.
fn patterns(letters: &[Value], log: Option<&[Value]>) -> Vec<String> {
    let patterns = findings(letters, log).into_iter().filter(|found| found["kind"] != "class_advice");
    patterns
        .map(|found| format!("{} {} {}", found["kind"], found["subject"], found["count"]).replace('"', ""))
        .collect()
}

fn assert_no_pattern(letters: &[Value], log: Option<&[Value]>) {
    assert_eq!(patterns(letters, log), [""; 0]);
}

/// The first finding's command, from its filters on.
fn filters(letters: &[Value]) -> String {
    let command = &findings(letters, None)[0]["command"];
    command.as_str().unwrap().strip_prefix("scrape --from-dlq failed.jsonl ").unwrap().into()
}

fn through(proxy: &str, class: &str, number: i64) -> Vec<Value> {
    let history = json!({"history": [{"at": at(0), "class": class, "proxy": proxy}]});
    all_with(series("a.test/", class, number), history)
}

fn on_many_domains(number: i64, second: impl Fn(i64) -> i64) -> Vec<Value> {
    (0..number).map(|index| letter(&format!("d{index}.test/"), "network", second(index))).collect()
}

#[test]
fn a_domain_that_was_down_is_given_with_its_times() {
    let unsent = with(letter("a.test/z", "circuit_open", 200), json!({"cause": "timeout", "first_attempt_at": null}));
    let letters = [series("a.test/", "server_error", 3), vec![unsent, letter("a.test/y", "timeout", 9000)]].concat();
    let found = &findings(&letters, None)[0];
    assert_eq!(found["title"], "a.test was down from 02:00:00 to 02:03:20");
    assert_eq!((&found["count"], &found["also_selects"]), (&json!(4), &json!(1)));
    assert_eq!(found["sample"]["url"], "https://a.test/0");
    assert_eq!(filters(&letters), "--only-class server_error,timeout --only-domain a.test");
}

#[test]
fn few_or_scattered_errors_are_no_outage() {
    assert_no_pattern(&series("a.test/", "server_error", 4), None);
    for gap in [120, 600] {
        let letters: Vec<_> = (0..50).map(|index| letter("a.test/", "server_error", index * gap)).collect();
        assert_no_pattern(&letters, None);
    }
}

#[test]
fn a_domain_that_served_pages_meanwhile_was_not_down() {
    let letters = series("a.test/", "server_error", 5);
    let log = |second| log_of(&letters, vec![page("a.test/ok", second); 9]);
    assert_eq!(patterns(&letters, Some(&log(30))), ["domain_down a.test 5"]);
    assert_no_pattern(&letters, Some(&log(2)));
}

#[test]
fn a_proxy_that_fails_more_than_the_rest_is_named() {
    let others = through("http://good.test:1", "client_error", 6);
    for (class, expected) in [("forbidden", "proxy_banned"), ("proxy", "proxy_dead")] {
        let letters = [through("http://bad.test:1", class, 7), others.clone()].concat();
        assert_eq!(patterns(&letters, None), [format!("{expected} http://bad.test:1 7")]);
        assert_eq!(filters(&letters), format!("--only-class {class} --only-domain a.test --proxy-file PROXY_FILE"));
    }
}

#[test]
fn proxies_that_all_fail_equally_are_not_blamed() {
    for class in ["forbidden", "proxy"] {
        assert_no_pattern(&[through("http://p.test:1", class, 9), through("http://p.test:2", class, 6)].concat(), None);
        assert_no_pattern(&through("http://p.test:1", class, 4), None);
    }
}

#[test]
fn the_log_shows_a_banned_proxy_that_cost_no_url() {
    let refused = with(page("a.test/", 0), json!({"proxy": "http://bad.test:1", "class": "forbidden"}));
    let saved = with(page("a.test/", 1), json!({"proxy": "http://good.test:1"}));
    let log = [vec![refused; 5], vec![saved; 5]].concat();
    assert_eq!(patterns(&[], Some(&log)), ["proxy_banned http://bad.test:1 0"]);
}

#[test]
fn the_deepest_folder_that_holds_the_missing_pages_is_named() {
    let letters = [series("a.test/shop/old/", "not_found", 20), series("a.test/shop/", "not_found", 1)].concat();
    assert_eq!(patterns(&letters, None), ["prefix_not_found a.test/shop/old/ 20"]);
    let title = |log| findings(&letters, log)[0]["title"].clone();
    assert_eq!(title(None), "A group of pages under a.test/shop/old/ is missing");
    let log = log_of(&letters, vec![page("a.test/shop/new/1", 3); 9]);
    assert_eq!(title(Some(&log)), "Everything under a.test/shop/old/ is missing");
    // A log of another night proves nothing.
    assert_eq!(title(Some(&[page("a.test/shop/old/1", 90_000)])), title(None));
}

#[test]
fn missing_pages_among_good_ones_or_in_many_folders_are_no_prefix() {
    let letters = series("a.test/shop/", "not_found", 9);
    assert_no_pattern(&letters, Some(&log_of(&letters, [page("a.test/shop/ok", 3)])));
    let scattered: Vec<_> = (0..9).map(|index| letter(&format!("a.test/{index}/x"), "not_found", 0)).collect();
    assert_no_pattern(&scattered, None);
    assert_eq!(patterns(&scattered, Some(&log_of(&scattered, []))), ["prefix_not_found a.test/ 9"]);
}

#[test]
fn a_vanished_field_gets_a_new_selector_for_its_own_output() {
    let mut letters = all_with(series("a.test/", "content", 3), json!({"field": "price", "output": "-"}));
    assert_eq!(patterns(&letters, None), ["field_vanished price 3"]);
    assert_eq!(filters(&letters), "--only-class content --only-domain a.test --select price=CSS");
    letters.push(letter("b.test/", "tls", 0));
    assert!(filters(&letters).ends_with("--only-output - --select price=CSS"));
}

#[test]
fn a_field_that_most_pages_still_have_did_not_vanish() {
    let letters = all_with(series("a.test/", "content", 3), json!({"field": "price"}));
    assert_no_pattern(&letters[..2], None);
    assert_no_pattern(&letters, Some(&log_of(&letters, vec![page("a.test/ok", 1); 9])));
}

#[test]
fn many_domains_in_one_minute_are_one_event_without_a_domain_that_was_down_already() {
    let long_down =
        (0..100).map(|index| with(letter("z.test/", "circuit_open", index * 30), json!({"cause": "network"})));
    let letters: Vec<_> = long_down.chain(on_many_domains(12, |index| 1500 + index)).collect();
    assert_eq!(patterns(&letters, None), ["domain_down z.test 100", "everything_at_once null 12"]);
    assert_eq!(filters(&on_many_domains(5, |index| index)), "--only-class network");
}

#[test]
fn dead_domains_spread_over_a_run_or_among_good_pages_are_no_event() {
    assert_no_pattern(&on_many_domains(4, |index| index), None);
    assert_no_pattern(&on_many_domains(200, |index| index * 6), None);
    let letters = on_many_domains(6, |index| index);
    assert_no_pattern(&letters, Some(&log_of(&letters, vec![page("ok.test/", 2); 20])));
}

#[test]
fn an_announced_wait_gives_the_time_to_replay() {
    let plain = series("a.test/", "rate_limited", 2);
    assert_no_pattern(&plain, None);
    let letters = all_with(plain, json!({"not_before": "2026-01-15T09:00:00.2Z"}));
    assert_eq!(patterns(&letters, None), ["rate_limited_until a.test 2"]);
    assert_eq!(findings(&letters, None)[0]["title"], "a.test said to wait until 2026-01-15 09:00:01 UTC");
}

#[test]
fn a_login_is_sent_only_to_the_port_that_asked_for_it() {
    let answered = |address, status| with(letter(address, "client_error", 0), json!({"status": status}));
    let letters = [answered("a.test/", 401), answered("a.test:81/", 400)];
    assert_eq!(patterns(&letters, None), ["login_needed a.test 1"]);
    assert_eq!(filters(&letters), "--only-class client_error --only-domain a.test:443 --header @HEADER_FILE");
}

#[test]
fn a_replay_is_suggested_only_where_it_can_help() {
    let advice = |class, changes| {
        let found = &findings(&all_with(series("a.test/", class, 6), changes), None)[0];
        let command = found["command"].as_str().map(|command| command.split_once("a.test").unwrap().1.trim());
        (command.map(String::from), format!("{} {}", found["title"], found["detail"]))
    };
    let error = |text: &str| json!({"error": text, "field": "price"});
    for (class, changes, flags) in [
        ("tls", error("TLS failed: invalid peer certificate: UnknownIssuer"), Some("--cacert CA_FILE")),
        ("tls", error("TLS failed: invalid peer certificate: certificate expired"), None),
        ("too_large", error("the body is 476.8 MiB, over --max-body-size (32.0 MiB)"), Some("--max-body-size 512MiB")),
        ("too_large", error("the body is 9.0 GiB, over --max-body-size (32.0 MiB)"), None),
        ("too_large", error("cannot extract price: the page is nested too deeply"), None),
        ("timeout", error("no reply within --timeout (2m)"), Some("--timeout 8m")),
        ("redirect", error("still redirected after --max-redirects (2)"), Some("--max-redirects 10")),
        ("content", error(PageHint::Login.message()), Some("--cookies COOKIE_FILE")),
        ("content", error(PageHint::NeedsJavaScript.message()), Some("--render")),
        ("server_error", json!({"status": 501}), None),
        ("server_error", json!({"status": 500}), Some("")),
    ] {
        assert_eq!(advice(class, changes.clone()).0.as_deref(), flags, "{changes}");
    }
    let (command, text) = advice("tls", error("TLS failed: received fatal alert: HandshakeFailure"));
    assert!(command.is_none() && text.contains("cipher") && !text.contains("--insecure"), "{text}");
}

#[test]
fn every_class_has_plain_advice() {
    let letters: Vec<_> = Class::VARIANTS.iter().map(|class| letter("/", &class.to_string(), 0)).collect();
    let found = findings(&letters, None);
    assert_eq!(found.len(), letters.len());
    assert!(found.iter().all(|found| found["kind"] == "class_advice" && found["sample"].is_object()));
}

#[test]
fn beyond_five_findings_of_a_kind_the_smallest_go_to_their_class() {
    let letters: Vec<_> = (0..7).flat_map(|n| series(&format!("d{n}.test/x/"), "not_found", 5 + n)).collect();
    let counts: Vec<_> = findings(&letters, None).iter().map(|found| found["count"].as_u64().unwrap()).collect();
    assert_eq!(counts, [11, 5 + 6, 10, 9, 8, 7]);
}
