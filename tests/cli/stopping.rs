//! Exit statuses, and runs that end early.

use std::sync::{Arc, Barrier};

use crate::support::*;

fn large_pages() -> Site {
    Site::new(|hit| usual(hit).body((0..400).map(|_| rand::random::<u64>().to_string()).collect::<String>()))
}

#[test]
fn max_failed_decides_between_0_and_1() {
    let folder = Folder::listing(&Site::usual().urls("/a*18 /gone/*2"));
    for (allowed, status) in [("1", 1), ("2", 0), ("9%", 1), ("10%", 0)] {
        folder.scrape(&format!("urls.txt --overwrite --max-failed {allowed}")).exits(status);
    }
}

#[test]
fn a_signal_lets_requests_in_flight_finish_and_the_suggested_command_resumes() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let gate = Arc::new(Barrier::new(2));
        let theirs = gate.clone();
        let site = Site::new(move |hit| {
            if hit.path == "/slow" {
                theirs.wait();
            }
            usual(hit)
        });
        let urls = site.urls("/a /slow /b");
        let folder = Folder::listing(&urls);
        let running = folder.start("urls.txt -c 1 --overwrite");
        site.wait_for("/slow", 1);
        running.signal(signal);
        wait_until("it is stopping", || running.stderr().contains("second signal"));
        gate.wait();
        let outcome = running.wait().exits(status);
        assert_eq!((folder.results().len(), site.count("/b")), (2, 0));
        folder.shell(outcome.suggestion()).exits(0);
        folder.assert_accounts_for("results.jsonl", &urls);
        assert_eq!(site.count(""), 3);
    }
}

#[test]
fn a_second_signal_stops_at_once() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/hang"));
    let running = folder.start("urls.txt");
    site.wait_for("/hang", 1);
    running.signal("INT");
    wait_until("it is stopping", || running.stderr().contains("second signal"));
    running.signal("TERM");
    running.wait().exits(143);
    site.mend();
    folder.scrape("urls.txt").exits(0);
}

#[test]
fn a_deadline_stops_resumably() {
    let site = Site::usual();
    let urls = site.urls("/a*3");
    let folder = Folder::listing(&urls);
    folder.scrape("urls.txt --rate 1/h --deadline 200ms").exits(3).says("--deadline");
    folder.scrape("urls.txt").exits(0);
    folder.assert_accounts_for("results.jsonl", &urls);
}

#[test]
fn a_full_disk_stops_resumably_in_every_format() {
    let urls = large_pages().urls("/a*30");
    for output in OUTPUTS {
        let folder = Folder::listing(&urls);
        folder.shell(&format!("ulimit -f 40; scrape urls.txt -o {output}")).exits(3).says(output);
        folder.scrape(&format!("urls.txt -o {output}")).exits(0);
        folder.assert_accounts_for(output, &urls);
    }
}

#[test]
fn a_full_disk_under_dead_letters_or_bodies_loses_nothing() {
    let site = large_pages();
    for (paths, flags, status) in [("/gone/*30", "", 1), ("/a*3", "--body-dir bodies", 0)] {
        let urls = site.urls(paths);
        let folder = Folder::listing(&urls);
        folder.shell(&format!("ulimit -f 4; scrape urls.txt {flags}")).exits(3).says("cannot write");
        folder.scrape(&format!("urls.txt {flags}")).exits(status);
        folder.assert_accounts_for("results.jsonl", &urls);
    }
}

#[test]
fn a_full_disk_in_a_replay_leaves_the_dead_letters_whole() {
    let urls = large_pages().urls("/gone/*30");
    let folder = Folder::listing(&urls);
    folder.scrape("urls.txt").exits(1);
    folder.shell("ulimit -f 4; scrape --from-dlq failed.jsonl").exits(3);
    folder.assert_accounts_for("results.jsonl", &urls);
}

#[test]
fn a_closed_stdout_ends_the_run_quietly() {
    let site = large_pages();
    let outcome = Folder::listing(&site.urls("/a*5000")).shell("scrape urls.txt -o - | head -n 1").exits(141);
    assert_eq!((outcome.records().len(), &*outcome.stderr), (1, ""));
    assert!(site.count("") < 5000);
}

#[test]
fn a_reader_that_never_reads_cannot_outlast_the_deadline() {
    let folder = Folder::listing(&large_pages().urls("/a*60"));
    folder.shell("mkfifo pipe; exec 3<>pipe; scrape urls.txt -o pipe --deadline 1s").exits(3).says("--deadline");
}

#[test]
fn a_stop_leaves_a_slow_reader_whole_records_and_counts_them() {
    let folder = Folder::listing(&large_pages().urls("/a*3000"));
    let reader = r#"while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; sleep 0.02; done"#;
    let outcome = folder.shell(&format!("scrape urls.txt -o - --deadline 500ms --summary s.json | {reader}")).exits(3);
    assert_eq!(folder.json("s.json")["succeeded"], outcome.records().len());
}
