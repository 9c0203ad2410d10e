//! A resume, an append or a replay whose command is not that of the run which it continues.

use crate::support::shop::*;
use crate::support::*;

const SHOP: Shop = Shop { pages: 3, per_page: 2 };

/// A shop whose second listing and second product hang until it is mended.
fn slow_shop() -> Site {
    Site::new(|hit| match hit.path.as_str() {
        "/?page=2" | "/product/1" if !hit.mended => Reply::Stall(Vec::new()),
        _ => SHOP.answer(hit),
    })
}

/// Kills a run on a [`slow_shop`] once its first row is committed, and mends the shop.
fn interrupt(folder: &Folder, site: &Site, words: &str) {
    let running = folder.start(words);
    wait_until("a row is written", || folder.text("o.csv").contains("Tea 0"));
    site.wait_for("/?page=2", 1);
    site.wait_for("/product/1", 1);
    running.kill();
    site.mend();
}

fn keys(site: &Site) -> Vec<String> {
    let mut keys = sorted(site.hits("").iter().map(|hit| hit.header("x-key").unwrap_or("none").into()).collect());
    keys.dedup();
    keys
}

#[test]
fn a_resume_sends_its_key_only_to_the_sites_of_its_own_list() {
    let (a, b, folder) = (slow_shop(), Site::new(|hit| SHOP.answer(hit)), Folder::new());
    interrupt(&folder, &a, &format!("{} {CATALOGUE} -o o.csv -H 'X-Key: key-a'", a.url("/")));
    folder.write("key.txt", "X-Key: key-b");
    for header in ["'X-Key: key-b'", "@key.txt", "@<(cat key.txt)"] {
        let words = format!("{} {CATALOGUE} -o o.csv -H {header}", b.url("/"));
        folder.assert_refuses(&words, &format!("unfinished pages of {}", a.address));
    }
    let list = format!("printf '%s\\n' {} {}", b.url("/"), a.url("/"));
    folder.shell(&format!("{list} | scrape {CATALOGUE} -o o.csv -H 'X-Key: renewed'")).exits(0);
    assert_eq!([keys(&a), keys(&b)].concat(), ["key-a", "renewed", "renewed"]);
    assert_eq!(folder.records("o.csv").len(), 12);
}

#[test]
fn a_replay_sends_a_key_only_to_the_runs_that_had_one() {
    let ([a, b, open], folder) = ([(); 3].map(|()| Site::usual()), Folder::new());
    folder.scrape(&format!("{} -o a.jsonl -H 'X-Key: key-a' {ONCE}", a.url("/500"))).exits(1);
    folder.scrape(&format!("{} -o open.jsonl {ONCE}", open.url("/500"))).exits(1);
    folder.scrape("--from-dlq failed.jsonl -H 'X-Key: key-a'").exits(1);
    folder.assert_refuses("--from-dlq failed.jsonl -H 'X-Key: key-a' -H 'X-New: secret'", "--only-output a.jsonl");

    folder.write("key.txt", "X-Key: key-b");
    folder.scrape(&format!("{} -o b.jsonl -H @key.txt {ONCE}", b.url("/500"))).exits(1);
    folder.assert_refuses("--from-dlq failed.jsonl -H 'X-Key: key-a'", "--only-output a.jsonl");
    folder.scrape("--from-dlq failed.jsonl -H 'X-Key: key-a' --only-output a.jsonl").exits(1);
    assert_eq!([keys(&a), keys(&b), keys(&open)].concat(), ["key-a", "key-b", "none"]);
}

#[test]
fn a_resume_or_an_append_must_be_the_same_job_but_may_have_other_limits() {
    let (site, folder) = (slow_shop(), Folder::new());
    let words = format!("{} {CATALOGUE} -o o.csv", site.url("/"));
    interrupt(&folder, &site, &words);
    for (old, new, difference) in [
        ("name=h3", "name=.sale", "with --select name=h3, and this command has --select name=.sale"),
        ("--next a.next", "", "with --next a.next, which this command lacks"),
        ("--each .product", "--each div", "this command has --each div"),
        ("-o ", "-d a=1 -o ", "without --data a=1"),
    ] {
        folder.assert_refuses(&words.replace(old, new), difference);
        folder.assert_refuses(&format!("{} --append", words.replace(old, new)), difference);
    }
    folder.write("job.toml", "next = 'a.next'\nmax-retries = 1");
    folder.scrape(&format!("{} --max-pages 9 -c 2", words.replace("--next a.next", "--config job.toml"))).exits(0);
    assert_eq!(catalogue_rows(&folder.records("o.csv")), SHOP.rows());
}

#[test]
fn a_body_file_may_be_renamed_but_not_edited_and_the_changes_file_must_stay() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("q.json", "[1]");
    let words = format!("{} -o o.jsonl --append --json @q.json --changes a.db", site.url("/page"));
    folder.scrape(&words).exits(0);
    folder.scrape(&words.replace("a.db", "b.db")).exits(2).says("with --changes a.db, and this command has");
    folder.shell("mv q.json r.json && mv a.db c.db && echo [2] > q.json").exits(0);
    folder.scrape(&words.replace("a.db", "c.db")).exits(2).says("with another body");
    folder.scrape(&words.replace("a.db", "c.db").replace("q.json", "r.json")).exits(0);
}

#[test]
fn an_overwrite_after_a_stop_at_the_very_end_loses_no_change() {
    // A folder in the place of a temporary file stops the run, before and after the changes are stored.
    for blocked in ["o.jsonl.run.tmp~", "o.jsonl.journal.tmp~"] {
        let folder = Folder::new();
        let obstacle = folder.path(blocked);
        let site = Site::new(move |hit| {
            if hit.path == "/0" && hit.earlier == 1 {
                std::fs::create_dir(&obstacle).unwrap();
            }
            Reply::html(if hit.earlier == 0 || (hit.earlier == 1 && hit.path == "/2") { "old" } else { "new" })
        });
        let nightly = format!("{} --changes c.db -o o.jsonl --overwrite", site.urls("/0 /1 /2").join(" "));
        folder.scrape(&nightly).exits(0);
        folder.scrape(&nightly).exits(3);
        std::fs::remove_dir(folder.path(blocked)).unwrap();
        folder.scrape(&nightly).exits(0);
        assert_eq!(column(&folder.records("o.jsonl"), "body"), ["new"; 3], "{blocked}");
        folder.scrape(&nightly).exits(0);
        assert!(folder.records("o.jsonl").is_empty(), "{blocked}");
    }
}

#[test]
fn a_narrower_exclude_or_depth_stops_the_links_that_wait_in_a_resume_and_in_a_replay() {
    for narrower in ["--exclude /delete/", "--depth 0"] {
        let site = Site::new(|hit| match hit.path.as_str() {
            "/" => links("/delete/failed /delete/waiting"),
            "/delete/failed" => Reply::status(500),
            _ => Reply::status(404),
        });
        let folder = Folder::new();
        let words = format!("{} --crawl -o o.jsonl -c 1 {ONCE}", site.url("/"));
        folder.scrape(&format!("{words} --max-pages 2")).exits(1);
        folder.shell("mkdir copy && cp o.* failed.jsonl copy").exits(0);
        folder.scrape(&format!("--from-dlq copy/failed.jsonl {narrower} --max-pages 9")).exits(0);
        folder.scrape(&format!("{words} --append {narrower}")).exits(0);
        assert_eq!((site.count("/delete/"), folder.records("o.jsonl").len()), (1, 1), "{narrower}");
    }
}

#[test]
fn an_excluded_detail_page_is_never_requested_and_its_row_is_kept() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/product/0" => Reply::redirect("/delete/0"),
        "/product/1" => Reply::status(500),
        _ => Shop { pages: 1, per_page: 3 }.answer(hit),
    });
    let folder = Folder::new();
    folder.scrape(&format!("{} {CATALOGUE} -o o.jsonl --exclude /delete/ {ONCE}", site.url("/"))).exits(1);
    folder.scrape("--from-dlq failed.jsonl --exclude /product/").exits(0).says("--exclude");
    assert_eq!(catalogue_rows(&folder.records("o.jsonl")), ["Tea 0 null", "Tea 1 null", "Tea 2 U2"]);
    assert_eq!((site.count("/delete/"), site.count("/product/1")), (0, 1));
}

#[test]
fn a_renamed_output_takes_its_replay_and_no_letter_is_replayed_without_its_fields() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.scrape(&format!("{} --select title=h1 -o old.csv {ONCE}", site.urls("/a /500").join(" "))).exits(1);
    folder.shell("for end in '' .run .journal; do mv old.csv$end new.csv$end; done").exits(0);
    site.mend();
    folder.assert_refuses("--from-dlq failed.jsonl", "need the field title");
    folder.scrape("--from-dlq failed.jsonl -o new.csv").exits(0);
    assert_eq!(column(&folder.records("new.csv"), "title"), ["/500", "/a"]);
}

#[test]
fn the_files_that_may_hold_a_password_are_for_their_owner_alone() {
    let (site, folder) = (Site::usual(), Folder::new());
    let run = format!("scrape {} -o o.jsonl {ONCE}", site.url("/500"));
    let modes = "stat -c %a o.jsonl o.jsonl.run o.jsonl.journal failed.jsonl | xargs";
    folder.shell(&format!("umask 022; {run}; {modes}")).prints("644 600 600 600");
    folder.shell(&format!("chmod 640 failed.jsonl o.jsonl.*; {run} --append; {modes}")).prints("644 600 600 640");
}

#[test]
fn commands_with_different_keys_that_share_an_output_are_replayed_apart() {
    for output in ["-o -", "-o o.jsonl --append"] {
        let ([a, b], folder) = ([(); 2].map(|()| Site::usual()), Folder::new());
        folder.scrape(&format!("{} {output} -H 'X-Key: key-a' {ONCE}", a.url("/500"))).exits(1);
        folder.scrape(&format!("{} {output} -H 'X-Key: key-b' {ONCE}", b.url("/500"))).exits(1);
        let replay = format!("--from-dlq failed.jsonl -H 'X-Key: key-b' {ONCE}");
        folder.assert_refuses(&replay, "--only-domain");
        folder.scrape(&format!("{replay} --only-domain {}", b.address)).exits(1);
        assert_eq!(([keys(&a), keys(&b)].concat(), b.count("")), (vec!["key-a".to_owned(), "key-b".into()], 2));
    }
}
