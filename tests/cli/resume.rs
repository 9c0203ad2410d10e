//! What happens to an output that is already there.

use crate::support::*;

/// A run that was killed with two pages and one dead letter written and one request in flight. The site is mended.
fn unfinished(flags: &str) -> (Site, Folder, Vec<String>) {
    let site = Site::usual();
    let urls = site.urls("/a /b /500 /hang");
    let folder = Folder::listing(&urls);
    let running = folder.start(&format!("urls.txt {ONCE} --timeout 1h {flags}"));
    let lines = |name: &str| folder.bytes(name).iter().filter(|&&byte| byte == b'\n').count();
    wait_until("three jobs have ended", || lines("results.jsonl") >= 2 && lines("failed.jsonl") == 1);
    site.wait_for("/hang", 1);
    running.kill();
    site.mend();
    (site, folder, urls)
}

fn finished() -> (Site, Folder) {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a /500"));
    folder.scrape(&format!("urls.txt {ONCE}")).exits(1);
    site.mend();
    (site, folder)
}

#[test]
fn an_unfinished_run_skips_what_either_file_has() {
    let (site, folder, urls) = unfinished("");
    folder.scrape("urls.txt --summary s.json").exits(1).says("skipping 2 that succeeded and 1 that failed");
    folder.assert_accounts_for("results.jsonl", &urls);
    assert_has(&folder.json("s.json"), json!({"succeeded": 1, "skipped": 3}));
    assert_eq!(site.count(""), 5);
}

#[test]
fn torn_last_records_are_repaired_and_fetched_again() {
    let (site, folder, urls) = unfinished("");
    for name in ["results.jsonl", "failed.jsonl"] {
        let bytes = folder.bytes(name);
        folder.write(name, &bytes[..bytes.len() - 9]);
    }
    folder.scrape("urls.txt").exits(0);
    folder.assert_accounts_for("results.jsonl", &urls);
    assert_eq!(site.count(""), 7);
}

#[test]
fn a_finished_output_that_was_cut_short_is_repaired_with_a_warning() {
    let urls = Site::usual().urls("/a*5");
    for output in OUTPUTS {
        let folder = Folder::listing(&urls);
        folder.scrape(&format!("urls.txt -o {output}")).exits(0);
        folder
            .shell(&format!("truncate -s -25 {output}; scrape urls.txt -o {output} --append"))
            .exits(0)
            .says("cut short");
        folder.assert_accounts_for(output, &urls);
    }
}

#[test]
fn a_finished_run_is_never_passed_off_as_new() {
    let (_, folder) = finished();
    folder.assert_refuses("urls.txt", "--overwrite");
    folder.assert_refuses("urls.txt", "--append");
}

#[test]
fn a_missing_or_empty_output_starts_afresh() {
    for damage in ["rm results.jsonl", "rm results.jsonl.run; : > results.jsonl"] {
        let (site, folder) = finished();
        folder.shell(&format!("{damage}; scrape urls.txt")).exits(0);
        assert_eq!((folder.results().len(), folder.letters().len(), site.count("")), (2, 0, 4));
    }
}

#[test]
fn overwrite_drops_its_own_dead_letters_and_no_others() {
    let (site, folder) = finished();
    folder.scrape(&format!("{} -o other.csv", site.url("/gone"))).exits(1);
    folder.scrape("urls.txt --overwrite").exits(0);
    assert_eq!((folder.results().len(), site.count("/a")), (2, 2));
    assert_eq!(column(&folder.letters(), "output"), ["other.csv"]);
}

#[test]
fn append_keeps_the_pages_and_retries_the_dead_letters() {
    let (site, folder) = finished();
    folder.scrape(&format!("urls.txt {} --append", site.url("/new"))).exits(0);
    assert_eq!(column(&folder.results(), "url"), site.urls("/500 /a /new"));
    assert_eq!((folder.letters().len(), site.count("/a")), (0, 1));
}

#[test]
fn other_fields_or_columns_are_refused_until_overwrite() {
    let (site, folder, _) = unfinished("--select t=h1");
    folder.assert_refuses("urls.txt --select other=h1", "fields");
    folder.assert_refuses("urls.txt --select t=h1 --format csv", "format");
    folder.scrape("urls.txt --select other=h1 --overwrite").exits(0);
    folder.scrape("urls.txt -o out.csv").exits(0);
    folder.write("list.csv", format!("url,sku\n{},1\n", site.url("/a")));
    folder.assert_refuses("list.csv -o out.csv --append", "columns");
}

#[test]
fn files_that_scrape_did_not_write_are_left_alone() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    for output in OUTPUTS {
        folder.write(output, "{\"url\":\"my own notes\"}\n");
        folder.assert_refuses(&format!("urls.txt -o {output}"), "--overwrite");
        folder.assert_refuses(&format!("urls.txt -o {output} --append"), "--overwrite");
        folder.assert_refuses(&format!("urls.txt --dlq {output}"), "--dlq");
        folder.scrape(&format!("urls.txt -o {output} --overwrite")).exits(0);
    }
}

#[test]
fn an_input_is_never_the_output() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    folder.shell("ln -s urls.txt link.txt").exits(0);
    for words in ["urls.txt -o ./urls.txt", "urls.txt -o link.txt", "-o urls.txt < urls.txt", "urls.txt --dlq urls.txt"]
    {
        folder.assert_refuses(&format!("--overwrite {words}"), "an input");
    }
    folder.assert_refuses("urls.txt -o failed.jsonl", "--dlq");
}

#[test]
fn an_output_that_another_run_is_writing_is_refused() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/hang"));
    let _first = folder.start("urls.txt --timeout 1h");
    site.wait_for("/hang", 1);
    folder.assert_refuses("urls.txt", "another scrape");
    folder.assert_refuses("urls.txt --overwrite", "another scrape");
}

#[test]
fn of_runs_that_start_together_one_gets_the_output() {
    for _ in 0..3 {
        let site = Site::usual();
        let folder = Folder::listing(&site.urls("/hang"));
        let mut runs = [(); 6].map(|()| folder.start("urls.txt --timeout 1h"));
        wait_until("all but one are refused", || runs.iter_mut().map(Running::has_ended).filter(|&it| it).count() >= 5);
        site.wait_for("/hang", 1);
        assert_eq!(runs.iter().filter(|run| run.stderr().contains("another scrape")).count(), 5);
        assert_eq!(folder.json("results.jsonl.run")["state"], "running");
    }
}

#[test]
fn stderr_is_a_stream_even_when_it_goes_to_a_file() {
    let folder = Folder::listing(&Site::usual().urls("/gone"));
    folder.write("log", "an earlier line\n");
    folder.shell("scrape urls.txt --dlq /dev/stderr 2>> log").exits(1);
    assert!(folder.text("log").starts_with("an earlier line\n{\"url\":"));
}

#[test]
fn streams_skip_nothing_and_keep_one_letter_for_a_job() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a /gone"));
    for _ in 0..2 {
        assert_eq!(folder.scrape("urls.txt -o -").exits(1).records().len(), 1);
        folder.scrape("urls.txt -o /dev/null").exits(1);
    }
    assert_eq!((site.count("/a"), site.count("/gone")), (4, 4));
    assert_eq!(column(&folder.letters(), "output"), ["-", "/dev/null"]);
}

#[test]
fn runs_at_the_same_time_share_the_dead_letter_file() {
    let site = Site::usual();
    let urls = site.urls("/a*20 /gone/*150");
    let folder = Folder::listing(&urls);
    for _ in 0..2 {
        let runs = OUTPUTS.map(|output| folder.start(&format!("urls.txt -o {output} --overwrite")));
        runs.into_iter().for_each(|run| drop(run.wait().exits(1)));
    }
    OUTPUTS.iter().for_each(|output| folder.assert_accounts_for(output, &urls));
}

#[test]
fn a_resume_obeys_a_wait_that_the_stopped_run_was_told() {
    let site = Site::new(|hit| if hit.mended { usual(hit) } else { Reply::status(429).header("Retry-After", "3") });
    let folder = Folder::listing(&site.urls("/a"));
    folder.scrape("urls.txt --deadline 300ms").exits(3);
    site.mend();
    folder.scrape("urls.txt").exits(0);
    let hits = site.hits("/a");
    assert!(hits.len() == 2 && (hits[1].at - hits[0].at).as_secs() >= 3);
}

#[test]
fn a_resume_says_which_of_the_runs_flags_it_lacks() {
    let folder = Folder::listing(&Site::usual().urls("/a*3"));
    folder.scrape("urls.txt --rate 1/h --deadline 200ms -H 'X-Key: hush-hush'").exits(3);
    folder.scrape("urls.txt").exits(0).says("began with --rate, --header 'X-Key: <SECRET>'");
}

#[test]
fn pages_and_dead_letters_are_never_taken_for_another_purpose() {
    let folder = Folder::listing(&Site::usual().urls("/a /gone"));
    folder.scrape("urls.txt -o first.csv").exits(1);
    for file in ["first.csv", "failed.jsonl"] {
        for flag in ["--summary", "--attempt-log"] {
            folder.assert_refuses(&format!("urls.txt --dlq other.jsonl {flag} {file}"), "was not changed");
        }
    }
    for file in ["first.csv", "urls.txt"] {
        folder.assert_refuses(&format!("report --html {file}"), "would overwrite");
    }
    folder.assert_refuses("failed.jsonl", "--from-dlq failed.jsonl");
    folder.assert_refuses("urls.txt -o out.csv.xz", ".gz or .zst");
    folder.assert_refuses("urls.txt -o out.tsv.gz", "not .tsv");
}

#[test]
fn a_stray_quote_in_a_table_is_refused_with_its_line() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a*6 /gone"));
    folder.scrape("urls.txt -o out.csv --select t=h1").exits(1);
    let table = folder.text("out.csv");
    for line in [3, 7] {
        let mut rows: Vec<String> = table.split_inclusive('\n').map(String::from).collect();
        rows[line - 1] = rows[line - 1].replace(",/a", ",\"/a");
        folder.write("out.csv", rows.concat());
        folder.assert_refuses("urls.txt -o out.csv --select t=h1 --append", &format!("line {line}"));
        folder.assert_refuses("--from-dlq failed.jsonl", &format!("line {line}"));
    }
}

#[test]
fn an_output_that_is_saved_again_during_the_run_stops_it() {
    let site = Site::usual();
    let urls = site.urls("/a /b");
    let folder = Folder::listing(&urls);
    let mut running = folder.start("-o results.jsonl");
    running.send_line(&urls[0]);
    wait_until("a record is written", || folder.bytes("results.jsonl").ends_with(b"\n"));
    folder.shell("sed -i s/h1/h2/g results.jsonl").exits(0);
    running.send_line(&urls[1]);
    running.wait().exits(3).says("during the run");
    folder.scrape("urls.txt").exits(0);
    folder.assert_accounts_for("results.jsonl", &urls);
}
