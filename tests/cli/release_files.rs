//! Every later release must resume and replay the files of earlier ones, which the folders `fixtures/v*`
//! keep. Their URLs are fetched through a site given as the proxy, so they depend on no port.

use crate::steps::{all_reviews, joined, store};
use crate::support::shop::*;
use crate::support::*;

const FLAGS: &str = "--select title=h1 --keep-body --max-retries 0 -A fixture";

fn copy(version: &str) -> Folder {
    let folder = Folder::new();
    folder.shell(&format!("cp -R '{}/.' .", project_path("fixtures").join(version).display())).exits(0);
    folder
}

fn mended_proxy() -> Site {
    let proxy = Site::usual();
    proxy.mend();
    proxy
}

#[test]
fn each_unfinished_run_resumes() {
    let folder = copy("v1");
    let urls = column(&folder.records("list.csv"), "url");
    for output in OUTPUTS {
        let proxy = mended_proxy();
        folder.scrape(&format!("list.csv -o {output} {FLAGS} --proxy {}", proxy.url(""))).exits(1).says("resuming");
        folder.assert_accounts_for(output, &urls);
        assert_eq!((proxy.count("http://shop.test/hang"), proxy.count("")), (1, 1));
    }
}

#[test]
fn the_dead_letters_replay_on_their_runs_settings() {
    let (folder, proxy) = (copy("v1"), mended_proxy());
    folder.scrape(&format!("--from-dlq failed.jsonl --proxy {}", proxy.url(""))).exits(1);
    assert!(proxy.hits("").iter().all(|hit| hit.header("user-agent") == Some("fixture")));
    assert_eq!(column(&folder.letters(), "attempts"), ["2"; 6]);
    for output in OUTPUTS {
        let records = folder.records(output);
        let replayed = of(&records, "/503").to_string();
        assert!(records.len() == 3 && replayed.contains(r#""title":"/503""#) && replayed.contains(r#""sku":"003""#));
        assert_eq!(folder.json(&format!("{output}.run"))["state"], "running");
    }
}

#[test]
fn the_dead_letters_are_reported() {
    let report: Value = serde_json::from_str(&copy("v1").scrape("report --json").exits(0).stdout).unwrap();
    assert_has(&report, json!({"total": 12, "unreadable": 0}));
}

/// Each run of version 2 was killed with one dead letter written, and at least one request in flight.
#[test]
fn runs_with_journals_resume_and_replay_in_either_order() {
    let shop = Shop { pages: 3, per_page: 4 };
    for replays_first in [false, true] {
        let proxy = Site::new(move |hit| match hit.path.trim_start_matches("http://shop.test") {
            path @ ("/hang" | "/500") => links(&format!("/ /a /old {path}")),
            _ => shop.answer(hit),
        });
        let folder = copy("v2");
        let mut commands = [
            "list.csv -d 'sku={{sku}}' -o posts.jsonl".into(),
            format!("http://shop.test/tea {CATALOGUE} --max-pages 2 -o tea.csv"),
            "http://shop.test/ --crawl --no-body -o crawl.jsonl.zst".into(),
            "--from-dlq failed.jsonl".into(),
        ];
        commands.rotate_right(replays_first.into());
        for command in commands {
            let status = if replays_first || command.starts_with("--from-dlq") { 0 } else { 1 };
            folder.scrape(&format!("{command} --proxy {}", proxy.url(""))).exits(status);
        }
        let paths = |output| column(&folder.records(output), "final_url").join(" ").replace("http://shop.test", "");
        assert_eq!([paths("posts.jsonl"), paths("crawl.jsonl.zst")], ["/500 /a /hang", "/ /500 /a /hang"]);
        assert_eq!(catalogue_rows(&folder.records("tea.csv")), Shop { pages: 2, ..shop }.rows());
        assert_eq!(sorted(proxy.hits("").into_iter().map(|hit| hit.body).collect()).concat(), "sku=002sku=003");
        // Apart from robots.txt, only two POSTs, two crawled pages, one listing and six products were left.
        assert_eq!(proxy.count("") - proxy.count("http://shop.test/robots.txt"), 11);
    }
}

/// The second night of `--download` with `--changes`. It was killed after one changed file, and inside another.
#[test]
fn a_nightly_download_continues_with_its_names_and_its_changes() {
    let proxy = Site::new(|hit| {
        let path = hit.path.trim_start_matches("http://shop.test");
        let version = if path == "/b/x.txt" { 1 } else { 2 };
        let (tag, body) =
            (format!("\"{version}\""), format!("{path}{version}").repeat(if path == "/large.txt" { 3 } else { 1 }));
        let is_current = hit.header("if-none-match") == Some(&tag);
        if is_current { Reply::status(304) } else { crate::downloads::file(hit, body.as_bytes(), &tag, usize::MAX) }
    });
    let (folder, words) = (copy("v2-nightly"), format!("urls.txt --download dl --proxy {}", proxy.url("")));
    folder.scrape(&format!("{words} --changes seen.db")).exits(0);
    assert_eq!(column(&folder.results(), "change"), ["changed"; 2]);
    assert_eq!(
        (proxy.hits("")[0].header("range"), folder.text("dl/large.txt")),
        (Some("bytes=20-"), "/large.txt2".repeat(3))
    );
    folder.scrape(&format!("{words} --changes seen.db --overwrite")).exits(0).says("unchanged 3");
    folder.scrape(&format!("{words} --overwrite")).exits(0);
    assert_eq!(of(&folder.results(), "/a/x.txt")["body_path"], "dl/x-ea5a0592.txt");
    assert_eq!(crate::downloads::names_in(&folder, "dl").len(), 3);
}

/// The night after that of `changes-v1` and `changes-v2`, which had `b c` and `d e` at the price 1.
fn next_night(folder: &Folder, flags: &str) -> Vec<String> {
    let proxy = Site::new(|hit| {
        let item = |name: &str, price: u8| format!("<p><a href=/item/{name}>{name}</a><i>{price}</i></p>");
        Reply::html(match hit.path.strip_prefix("http://shop.test/").unwrap() {
            "1" => item("a", 1) + &item("b", 1) + "<link href=/2>",
            "2" => item("d", 2) + "<link href=/3>",
            "3" => item("c", 1),
            _ => "<b>x</b>".into(),
        })
    });
    let words = "http://shop.test/1 --each p --select sku=a --select price=i --next link --exclude /cart -o -";
    crate::keys::describe(&folder.scrape(&format!("{words} {flags} --proxy {}", proxy.url(""))).exits(0).records())
}

#[test]
fn a_changes_file_of_version_1_reports_only_what_has_changed() {
    for (flags, changes) in [
        ("--changes listing.db", ["changed a 1", "changed d 2"]),
        ("--changes details.db --detail a --detail-select upc=b", ["changed d 2", "new a 1"]),
    ] {
        let folder = copy("changes-v1");
        assert_eq!(next_night(&folder, flags), changes);
        assert!(next_night(&folder, flags).is_empty());
        assert!(next_night(&folder, &format!("{flags} --key sku")).is_empty());
        assert_eq!(next_night(&copy("changes-v1"), &format!("{flags} --key sku")), ["new a 1", "new d 2"]);
    }
}

#[test]
fn a_changes_file_of_version_2_knows_its_items() {
    let changes = next_night(&copy("changes-v2"), "--changes keyed.db --key sku");
    assert_eq!(changes, [r#"changed d 2 {"price":"1"}"#, "gone e 1", "new a 1"]);
}

/// Two runs of several steps, which stopped with one dead letter each and one page unanswered.
#[test]
fn a_database_and_a_workbook_resume_and_replay() {
    let proxy = Site::new(|hit| store(&Hit { path: hit.path.replace("http://shop.test", ""), ..hit.clone() }, 1));
    let folder = copy("v3-tables");
    for output in ["shop.sqlite", "shop.xlsx"] {
        let words = format!("http://shop.test/ --config job.toml -o {output} --proxy {}", proxy.url(""));
        folder.scrape(&words).exits(1).says("resuming");
    }
    folder.scrape(&format!("--from-dlq failed.jsonl --proxy {}", proxy.url(""))).exits(0);
    assert_eq!(
        ["shop.sqlite", "shop.xlsx"].map(|output| joined(&folder.records(output))),
        [all_reviews(1), all_reviews(1)]
    );
    assert_eq!(proxy.count("http://shop.test/c/"), 0);
}

/// A chain with `--key`, `--cache` and a cookie that the site had renewed. It was killed while it asked for page 3.
#[test]
fn a_run_with_a_cache_resumes_with_its_keys_and_its_renewed_cookie() {
    let proxy = Site::new(|_| Reply::html("<p>b</p><p>e</p>"));
    let folder = copy("v3");
    let words = "http://shop.test/1 --each p --select sku=:scope --key sku --next link --cache pages.warc.gz";
    folder.scrape(&format!("{words} --cookies cookies.txt -o results.jsonl --proxy {}", proxy.url(""))).exits(0);
    assert_eq!((proxy.paths().len(), proxy.hits("")[0].header("cookie")), (1, Some("session=renewed-value")));
    assert_eq!(fields(&folder.results(), "sku"), ["a", "b", "c", "d", "e"]);
    let again = folder.scrape(&format!("{words} --offline -o -")).exits(0);
    assert_eq!(fields(&again.records(), "sku"), ["a", "b", "c", "d", "e"]);
}
