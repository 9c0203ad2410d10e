//! `--from-dlq`.

use crate::support::*;

const REPLAY: &str = "--from-dlq failed.jsonl";

/// A finished run with one page and three dead letters, of which two would now succeed.
fn failed_run(flags: &str) -> (Site, Folder) {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a /404 /500 /gone"));
    folder.scrape(&format!("urls.txt {ONCE} {flags}")).exits(1);
    site.mend();
    (site, folder)
}

#[test]
fn successes_join_their_output_and_attempts_add_up() {
    for output in OUTPUTS {
        let (site, folder) = failed_run(&format!("-o {output} --select t=h1"));
        folder.scrape(REPLAY).exits(1);
        folder.assert_accounts_for(output, &site.urls("/a /404 /500 /gone"));
        assert_eq!(column(&folder.letters(), "attempts"), ["2"]);
        assert!(of(&folder.records(output), "/500").to_string().contains(r#""t":"/500""#));
        assert_eq!(folder.json(&format!("{output}.run"))["state"], "finished");
    }
}

#[test]
fn the_suggested_command_replays_everything() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500"));
    let outcome = folder.scrape(&format!("urls.txt {ONCE} --dlq \"it's dead.jsonl\"")).exits(1);
    site.mend();
    for _ in 0..2 {
        folder.shell(outcome.suggestion()).exits(0);
        assert_eq!((folder.results().len(), folder.text("it's dead.jsonl")), (1, String::new()));
    }
}

#[test]
fn settings_and_their_files_are_inherited_from_another_folder() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("job/key.txt", "X-Key: hush-hush\n");
    folder.write("job/job.toml", "user-agent = 'mine'\n");
    folder.write("job/out/.keep", "");
    let flags = "-o out/pages.csv --dlq ../failed.jsonl -H @key.txt --config job.toml --select t=h1 --body-dir bodies";
    folder.shell(&format!("cd job; scrape {} {ONCE} {flags} --deadline 1h", site.url("/500"))).exits(1);
    site.mend();
    folder.shell("mkdir away; cd away; scrape --from-dlq ../failed.jsonl").exits(0);
    let hit = &site.hits("")[1];
    assert_eq!((hit.header("x-key"), hit.header("user-agent")), (Some("hush-hush"), Some("mine")));
    assert_eq!(column(&folder.records("job/out/pages.csv"), "t"), ["/500"]);
    let files_in = |name: &str| folder.path(name).read_dir().unwrap().count();
    assert_eq!((files_in("job/bodies"), files_in("away")), (1, 0));
}

#[test]
fn body_paths_lead_to_their_files_wherever_the_replay_ran() {
    let (_, folder) = failed_run("--body-dir bodies");
    folder.scrape(&format!("{REPLAY} --only-class server_error")).exits(1);
    folder.shell("mkdir away; cd away; scrape --from-dlq ../failed.jsonl").exits(1);
    let paths = column(&folder.results(), "body_path");
    assert!(paths.len() == 3 && paths.iter().all(|path| folder.path(path).is_file()), "{paths:?}");
    assert_eq!(paths.iter().filter(|path| path.starts_with("bodies/")).count(), 2);
}

#[test]
fn a_line_that_was_too_long_is_not_replayed_as_its_start() {
    let site = Site::usual();
    let folder = Folder::listing(&[site.url(&format!("/{}", "x".repeat(70_000)))]);
    folder.scrape("urls.txt").exits(1);
    folder.scrape(REPLAY).exits(1);
    assert_eq!((site.count(""), folder.letters().len()), (0, 1));
}

#[test]
fn flags_override_what_is_inherited_and_no_inherit_keeps_only_the_shape() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500"));
    folder.scrape(&format!("urls.txt {FAST} --max-retries-5xx 1 --no-breaker -A mine --select t=h1")).exits(1);
    folder.scrape(REPLAY).exits(1);
    folder.scrape(&format!("{REPLAY} --max-retries 0")).exits(1);
    assert_eq!(site.count(""), 5);
    site.mend();
    folder.scrape(&format!("{REPLAY} --no-inherit")).exits(0);
    assert_has(&folder.results()[0], json!({"fields": {"t": "/500"}, "attempts": 6}));
    assert_ne!(site.hits("")[5].header("user-agent"), Some("mine"));
}

#[test]
fn each_secret_must_be_given_again() {
    let (site, folder) = failed_run("-H 'X-Key: hush-hush' -H 'X-User: hush-user'");
    folder.assert_refuses(REPLAY, "--header 'X-Key: <SECRET>'");
    folder.assert_refuses(&format!("{REPLAY} -H 'Accept: text/html'"), "X-Key");
    folder.assert_refuses(&format!("{REPLAY} -H 'X-Key: new'"), "X-User");
    folder.scrape(&format!("{REPLAY} -H 'x-key: new' -H 'X-User: me'")).exits(1);
    assert_eq!(site.hits("/500")[1].header("x-key"), Some("new"));
    folder.write("keys.txt", "X-Key: new\nX-User: me\n");
    folder.scrape(&format!("{REPLAY} -H @keys.txt")).exits(1);
}

#[test]
fn letters_that_are_not_chosen_or_unreadable_stay_and_count() {
    let (site, folder) = failed_run("");
    folder.write("failed.jsonl", folder.text("failed.jsonl") + "a note of mine\n");
    folder.scrape(&format!("{REPLAY} --only-domain other.test")).exits(1).says("nothing to replay");
    folder.scrape(&format!("{REPLAY} --only-class server_error --only-domain 127.0.0.1 --max-failed 2")).exits(1);
    assert_eq!((folder.results().len(), site.count("")), (2, 5));
    folder.scrape(&format!("{REPLAY} --max-failed 2")).exits(0);
    assert!(folder.text("failed.jsonl").starts_with("a note of mine\n{"));
}

#[test]
fn only_class_matches_the_cause_too() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500/*40"));
    folder.scrape("urls.txt --max-wait 0").exits(1).says("circuit_open");
    site.mend();
    folder.scrape(&format!("{REPLAY} --only-class server_error")).exits(0);
    assert_eq!(folder.results().len(), 40);
}

#[test]
fn with_another_dlq_the_source_is_left_alone() {
    let (site, folder) = failed_run("");
    folder.write("later/.keep", "");
    let source = folder.text("failed.jsonl");
    for _ in 0..2 {
        folder.scrape(&format!("{REPLAY} --dlq later/still.jsonl")).exits(1);
        assert_eq!((folder.text("failed.jsonl"), folder.results().len()), (source.clone(), 3));
        assert_eq!(column(&folder.records("later/still.jsonl"), "output"), ["../results.jsonl"]);
    }
    assert_eq!(site.count("/500"), 2);
}

#[test]
fn successes_can_go_elsewhere() {
    let (site, folder) = failed_run("--select t=h1");
    folder.scrape(&format!("{REPLAY} --only-class server_error -o late.csv")).exits(1);
    assert_eq!(column(&folder.records("late.csv"), "t"), ["/500"]);
    assert_eq!(column(&folder.scrape(&format!("{REPLAY} -o -")).exits(1).records(), "url"), site.urls("/404"));
    assert_eq!((folder.results().len(), folder.letters().len()), (1, 1));
}

#[test]
fn results_jsonl_serves_for_an_output_that_is_gone() {
    for gone in ["out.csv", "out.csv out.csv.run"] {
        let (site, folder) = failed_run("-o out.csv");
        folder.shell(&format!("rm {gone}; scrape {REPLAY}")).exits(1);
        assert_eq!(column(&folder.results(), "url"), site.urls("/404 /500"));
        assert_eq!(folder.letters().len(), 1);
    }
}

#[test]
fn a_letter_is_not_sent_before_its_time() {
    let site = Site::new(|hit| if hit.mended { usual(hit) } else { Reply::status(429).header("Retry-After", "9999") });
    let folder = Folder::listing(&site.urls("/a"));
    folder.scrape("urls.txt").exits(1);
    site.mend();
    folder.scrape(REPLAY).exits(1).says("must wait");
    assert_eq!(site.count(""), 1);
    let mut letter = folder.letters().remove(0);
    letter["not_before"] = json!("2001-01-01T00:00:00Z");
    folder.write("failed.jsonl", format!("{letter}\n"));
    folder.scrape(REPLAY).exits(0);
}

#[test]
fn ignore_not_before_sends_a_letter_at_once() {
    let site = Site::new(|hit| if hit.mended { usual(hit) } else { Reply::status(429).header("Retry-After", "9999") });
    let folder = Folder::listing(&site.urls("/a /b"));
    folder.scrape("urls.txt").exits(1);
    site.mend();
    folder.scrape(REPLAY).exits(1).says("--ignore-not-before");
    folder.scrape(&format!("{REPLAY} --ignore-not-before")).exits(0);
    assert_eq!((folder.results().len(), folder.letters().len()), (2, 0));
}

#[test]
fn each_output_is_replayed_on_its_own_settings() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500"));
    for flags in ["-o one.csv --select t=h1", "-o two.jsonl.gz", "-o - "] {
        folder.scrape(&format!("urls.txt {ONCE} {flags}")).exits(1);
    }
    site.mend();
    folder.scrape(&format!("{REPLAY} --only-output ./one.csv")).exits(1);
    assert_eq!(column(&folder.letters(), "output"), ["-", "two.jsonl.gz"]);
    assert_eq!(folder.scrape(REPLAY).exits(0).records().len(), 1);
    assert_eq!(column(&folder.records("one.csv"), "t"), ["/500"]);
    assert_eq!(column(&folder.records("two.jsonl.gz"), "body"), ["<h1>/500</h1>"]);
}

#[test]
fn a_job_in_both_files_has_succeeded() {
    let (site, folder) = failed_run("");
    folder.shell(&format!("cp failed.jsonl old; scrape {REPLAY}; mv old failed.jsonl; scrape {REPLAY}")).exits(1);
    folder.assert_accounts_for("results.jsonl", &site.urls("/a /404 /500 /gone"));
    assert_eq!(site.count("/500"), 2);
}

#[test]
fn meta_survives_a_replay_into_csv() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("list.csv", format!("url,sku,note\n{0},1,\n{0},2,=x\n{1},3,y\n", site.url("/500"), site.url("/a")));
    folder.scrape(&format!("list.csv -o out.csv {ONCE}")).exits(1);
    site.mend();
    folder.scrape(REPLAY).exits(0);
    folder.scrape("list.csv -o out.csv --append").exits(0);
    assert_eq!((column(&folder.records("out.csv"), "sku").concat(), site.count("")), ("123".into(), 5));
}

#[test]
fn a_replay_refuses_what_it_cannot_mean() {
    let (site, folder) = failed_run("");
    folder.assert_refuses(&format!("{REPLAY} --overwrite"), "--overwrite");
    folder.assert_refuses(&format!("{REPLAY} urls.txt"), "drop the list");
    folder.assert_refuses("--from-dlq missing.jsonl", "missing.jsonl: it does not exist; check the name");
    folder.assert_refuses("--from-dlq results.jsonl", "not a dead-letter file");
    folder.scrape(&format!("{REPLAY} --dry-run")).exits(0).prints("3 URLs");
    assert_eq!(site.count(""), 4);
}

#[test]
fn runs_with_other_fields_are_not_replayed_into_one_file() {
    let folder = Folder::listing(&Site::usual().urls("/gone"));
    folder.scrape("urls.txt -o one.csv --select t=h1").exits(1);
    folder.scrape("urls.txt -o other.csv").exits(1);
    folder.assert_refuses("--from-dlq failed.jsonl -o all.csv", "--only-output");
}
