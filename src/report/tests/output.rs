//! The three forms of a report, and bad input.

use std::io;

use super::*;

fn event(kind: &str, second: i64, details: Value) -> Value {
    with(json!({"at": at(second), "event": kind, "domain": "a.test"}), details)
}

fn error(files: &Files) -> String {
    format!("{:#}", run(&files.options, |_| Vec::new(), &mut io::sink()).unwrap_err())
}

#[test]
fn totals_are_by_class_and_by_domain() {
    let letters = [series("a.test/", "tls", 2), series("b.test/", "dns", 3), vec![json!("torn")]].concat();
    let report = Files::new(&letters, None).json();
    assert_eq!([&report["total"], &report["unreadable"], &report["domains"]], [5, 1, 2]);
    assert_eq!(report["by_class"].to_string(), r#"{"dns":3,"tls":2}"#);
    assert_eq!(report["worst_domains"][0], json!({"domain": "b.test", "count": 3, "by_class": {"dns": 3}}));
    assert_eq!(report["span"], json!({"from": at(0), "to": at(2)}));
}

#[test]
fn text_from_servers_is_escaped_and_logins_are_hidden() {
    let nasty = "<script>alert(1)</script>\"'\x1b[2J\u{9b}\u{202e}$(x)";
    let attempt = json!({"at": at(0), "class": "forbidden", "proxy": format!("http://me:hush@p.test/{nasty}")});
    let changes = json!({
        "url": format!("https://me:hush@a.test/{nasty}/x"), "domain": nasty, "field": nasty, "source": nasty,
        "error": format!("{nasty} at http://me:hush@a.test"), "body_excerpt": nasty, "history": [attempt],
    });
    let classes = ["content", "not_found", "forbidden", "timeout"];
    let letters: Vec<_> =
        classes.iter().flat_map(|class| all_with(series("a.test/", class, 5), changes.clone())).collect();
    let mut files = Files::new(&letters, Some(&log_of(&letters, [])));
    let text = files.text();
    let page = files.html();
    assert!(page.contains("&#60;script&#62;alert(1)") && text.contains("https://***@a.test"));
    for markup in ["<script", "href", "src=", "url(", "@import"] {
        assert!(!page.contains(markup), "{markup}");
    }
    let report = files.json();
    for shown in [&text, &page, &report.to_string()] {
        assert!(!shown.contains("hush") && !shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{shown}");
    }
    let field = report["findings"].as_array().unwrap().iter().find(|found| found["kind"] == "field_vanished").unwrap();
    let words = shlex::split(field["command"].as_str().unwrap()).unwrap();
    assert_eq!(words.last().unwrap(), &format!("{}=CSS", crate::text::printable(nasty)));
}

#[test]
fn only_commands_run_past_eighty_columns() {
    let address = format!("{0}.test/{0}/", "long".repeat(15));
    let letters = ["timeout", "not_found", "forbidden"].map(|class| series(&address, class, 6)).concat();
    let text = Files::new(&all_with(letters, json!({"error": "why ".repeat(99)})), None).text();
    let long: Vec<_> = text.lines().filter(|line| line.chars().count() > 80).collect();
    assert!(long.len() == 2 && long.iter().all(|line| line.starts_with("   scrape --from-dlq")), "{text}");
}

#[test]
fn an_empty_file_and_a_file_of_something_else_are_told_apart() {
    let mut empty = Files::new(&[], None);
    assert_eq!(empty.text(), "No failed URLs in failed.jsonl\n");
    assert!(empty.html().contains("<h1>No failed URLs</h1>"));
    let other = Files::new(&[json!({"url": "https://a.test/", "status": 200})], None).json();
    assert!(other["notes"][0].as_str().unwrap().starts_with("failed.jsonl is not a file of failed URLs"));
}

#[test]
fn a_log_that_cannot_be_used_is_always_mentioned() {
    let letters = series("a.test/", "tls", 1);
    let note = |log: &[Value]| Files::new(&letters, Some(log)).json()["notes"][0].to_string();
    assert!(note(&[]).contains("is empty"));
    assert!(note(&letters).contains("is not an attempt log"));
    assert!(note(&[page("a.test/", 9000)]).contains("from another time"));
    let mut files = Files::new(&letters, None);
    files.options.attempt_log = Some(files.folder.path().join("absent.jsonl"));
    assert!(error(&files).contains("absent.jsonl: it does not exist; a run writes it"));
}

#[test]
fn the_page_never_replaces_an_input_under_any_name() {
    let mut files = Files::new(&series("a.test/", "tls", 1), Some(&[page("a.test/", 0)]));
    for (name, alias) in [("failed.jsonl", "one.html"), ("attempts.jsonl", "two.html")] {
        let input = files.folder.path().join(name);
        let alias = files.folder.path().join(alias);
        let before = fs::read(&input).unwrap();
        fs::hard_link(&input, &alias).unwrap();
        files.options.html = Some(alias);
        assert!(error(&files).contains("would overwrite an input"));
        assert_eq!(fs::read(&input).unwrap(), before);
    }
}

#[test]
fn the_timeline_draws_waits_circuits_and_pace_of_the_twelve_domains_with_most_trouble() {
    let events = [
        event("wait", 0, json!({"wait_ms": 10_000})),
        event("circuit", 20, json!({"state": "open", "wait_ms": 1000})),
        event("circuit", 21, json!({"state": "open", "wait_ms": 1500})),
        event("circuit", 30, json!({"state": "closed"})),
        event("pace", 30, json!({"rate": 2.0})),
        event("pace", 40, json!({"rate": 4.0})),
        event("pace", 45, json!({})),
    ];
    let log: Vec<_> = events.into_iter().chain((0..50).map(|n| page(&format!("{n}.test/"), n))).collect();
    let page = Files::new(&[], Some(&log)).html();
    assert_eq!(page.matches("class=\"lane\"").count(), 12);
    let held = r#""held" x="0" width="20.2""#;
    let open = r#""open" x="40" width="20.2""#;
    for drawn in [held, open, "M60 56H80L80 12H90.2", "2.0–4.0/s"] {
        assert!(page.contains(drawn), "{drawn}");
    }
}

#[test]
fn a_circuit_left_open_by_an_interrupted_run_ends_at_the_first_page_after_its_pause() {
    let opened = event("circuit", 0, json!({"state": "open", "wait_ms": 5000}));
    let log = [opened, page("a.test/", 1), page("a.test/", 10), page("a.test/", 49)];
    assert!(Files::new(&[], Some(&log)).html().contains(r#""open" x="0" width="20.2""#));
}

#[test]
fn extreme_timestamps_break_no_chart() {
    let first = jiff::Timestamp::MIN.to_string();
    let last = jiff::Timestamp::MAX.to_string();
    let letters = [&first, &last]
        .map(|at| with(letter("a.test/", "network", 0), json!({"failed_at": at, "not_before": at, "cause": "tls"})));
    let log = [event("wait", 0, json!({"at": last, "wait_ms": u64::MAX})), event("pace", 0, json!({"rate": 1e308}))];
    let page = Files::new(&letters, Some(&log)).html();
    assert!(page.contains("<rect class=\"network\"") && !page.contains("NaN"));
}

#[test]
fn a_closed_stdout_can_be_told_from_other_errors() {
    let mut files = Files::new(&[], None);
    for json in [false, true] {
        let (_, mut closed) = io::pipe().unwrap();
        files.options.json = json;
        let error = run(&files.options, |_| Vec::new(), &mut closed).unwrap_err();
        assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::BrokenPipe);
    }
}
