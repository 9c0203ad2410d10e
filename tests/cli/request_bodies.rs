//! `-X`, `--data` and `--json`.

use crate::support::*;

/// Each hit as its method, path and body, sorted.
fn requests(site: &Site) -> Vec<String> {
    sorted(site.hits("").iter().map(|hit| format!("{} {} {}", hit.method, hit.path, hit.body).trim().into()).collect())
}

#[test]
fn a_rows_values_are_escaped_for_their_place() {
    let folder = Folder::new();
    folder.write("rows.jsonl", r#"{"q": "a&b \"c\"/é", "n": 7}"#);
    let path = "/a%26b%20%22c%22%2F%C3%A9";
    for (flags, method, content_type, body) in [
        ("-d 'q={{q}}' -d 'n={{n}}'", "POST", "application/x-www-form-urlencoded", "q=a%26b+%22c%22%2F%C3%A9&n=7"),
        (r#"--json '["{{n}}","<{{q}}>"]' -X put"#, "PUT", "application/json", r#"[7,"<a&b \"c\"/é>"]"#),
        ("-d '<a/>' -H 'Content-Type: text/xml'", "POST", "text/xml", "<a/>"),
    ] {
        let site = Site::usual();
        folder.scrape(&format!("rows.jsonl --url '{}' {flags} -o -", site.url("/{{q}}"))).exits(0);
        assert_eq!(requests(&site), [format!("{method} {path} {body}")]);
        assert_eq!(site.hits("")[0].header("content-type"), Some(content_type));
    }
}

#[test]
fn a_column_is_needed_in_the_first_row_and_a_later_row_without_it_is_a_dead_letter() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("rows.jsonl", "{\"q\": 1}\n{\"other\": 2}\n");
    let command = |name: &str| format!("rows.jsonl --url {} -d 'q={{{{{name}}}}}'", site.url("/"));
    folder.assert_refuses(&command("typo"), "{{typo}}");
    folder.scrape(&command("q")).exits(1);
    assert_eq!((requests(&site), folder.letters().len()), (vec!["POST / q=1".into()], 1));
}

#[test]
fn only_307_and_308_keep_the_body() {
    for (status, then) in [(301, "GET /b"), (302, "GET /b"), (303, "GET /b"), (307, "POST /b x"), (308, "POST /b x")] {
        let site = Site::new(move |hit| match hit.path.as_str() {
            "/a" => Reply::status(status).header("Location", "/b"),
            _ => usual(hit),
        });
        Folder::new().scrape(&format!("{} -d x", site.url("/a"))).exits(0);
        assert_eq!(requests(&site), sorted(vec!["POST /a x".into(), then.into()]));
    }
}

#[test]
fn links_from_a_post_are_plain_gets_even_to_the_same_url() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/moved" if hit.method == "POST" => Reply::status(303).header("Location", "/results"),
        path => Reply::html(format!("{} {path} <a href=/search></a><a href=/results></a>", hit.method)),
    });
    let pages = |start| Folder::new().scrape(&format!("{} -d x --crawl", site.url(start))).exits(0).records().len();
    assert_eq!(pages("/search"), 3);
    assert_eq!(requests(&site), ["GET /results", "GET /robots.txt", "GET /search", "POST /search x"]);
    assert_eq!(pages("/moved"), 2);
}

#[test]
fn a_failed_post_is_retried_and_one_that_succeeded_is_never_a_probe() {
    let site = Site::new(|hit| if hit.body == "0" { usual(hit) } else { Reply::status(503) });
    let folder = Folder::new();
    let flags = "-d '{{value}}' -c 1 --max-retries 2 --breaker-cooldown 10ms..20ms --max-wait 300ms";
    folder.shell(&format!("seq 0 30 | scrape --url {} {flags} {FAST}", site.url("/"))).exits(1);
    let sent = |body: &str| site.hits("").iter().filter(|hit| hit.body == body).count();
    assert!(sent("0") == 1 && site.hits("").iter().all(|hit| hit.method == "POST"), "{:?}", requests(&site));

    let flaky = Site::new(|hit| if hit.earlier == 0 { Reply::status(500) } else { usual(hit) });
    Folder::new().scrape(&format!("{} -d x {FAST}", flaky.url("/"))).exits(0);
    assert_eq!(requests(&flaky), ["POST / x"; 2]);
}

#[test]
fn a_replay_sends_the_same_request_and_a_files_content_is_copied_nowhere() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("run/body.json", r#"{"token": "hush", "q": "{{value}}"}"#);
    folder.shell(&format!("cd run; echo tea | scrape --url {} -X PATCH --json @body.json", site.url("/400"))).exits(1);
    assert_eq!(folder.shell("grep -rl hush run").stdout, "run/body.json\n");
    site.mend();
    folder.scrape("--from-dlq run/failed.jsonl").exits(0);
    assert_eq!(requests(&site), [r#"PATCH /400 {"token": "hush", "q": "tea"}"#; 2]);
}

#[test]
fn a_post_to_stdout_is_never_replayed_as_a_get() {
    let (site, folder) = (Site::usual(), Folder::new());
    let outcome = folder.scrape(&format!("{} -d q=tea {ONCE}", site.url("/500"))).exits(1);
    site.mend();
    folder.assert_refuses("--from-dlq failed.jsonl", "used POST");
    folder.shell(outcome.suggestion()).exits(0);
    assert_eq!(requests(&site), ["POST /500 q=tea"; 2]);
}

#[test]
fn a_dry_run_prints_the_first_requests_without_their_secrets() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("terms.txt", "green tea\n");
    let flags = r#"--json '{"q":"{{value}}","after":"{{c}}"}' --cursor 'c=$.c' -H 'Authorization: Bearer hush'"#;
    let outcome = folder.scrape(&format!("terms.txt --url {} {flags} --dry-run", site.url("/search"))).exits(0);
    assert!(!outcome.stdout.contains("hush"));
    outcome
        .prints(&format!("POST {}\n", site.url("/search")))
        .prints("authorization: ***")
        .prints(r#"{"q":"green tea","after":null}"#);
    folder
        .scrape(&format!("{} --sitemap --dry-run", site.url("/")))
        .prints(&format!("GET {}", site.url("/robots.txt")));
    assert_eq!((site.count(""), folder.files().len()), (0, 1));
}
