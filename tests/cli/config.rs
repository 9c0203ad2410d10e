//! The config file, and the values of flags.

use crate::support::*;

#[test]
fn a_domains_table_beats_flags_which_beat_the_top_level() {
    let (plain, special) = (Site::usual(), Site::usual());
    let folder = Folder::listing(&[plain.urls("/a /500"), special.urls("/b /500")].concat());
    let config = format!(
        r#"output = "out.csv"
        max-retries = 5
        no-breaker = true
        select = ["t=h1"]
        [domain."{}"]
        max-retries = 0
        header = ["X-Key: hush-hush"]
        select = ["t=h1@html"]"#,
        special.address
    );
    folder.write("job/job.toml", config);
    folder.scrape(&format!("urls.txt --config job/job.toml {FAST} --max-retries 2")).exits(1);
    assert_eq!((plain.count("/500"), special.count("/500")), (3, 1));
    assert_eq!([&plain, &special].map(|site| site.hits("")[0].header("x-key").is_some()), [false, true]);
    let records = folder.records("job/out.csv");
    assert_eq!([&of(&records, "/a")["t"], &of(&records, "/b")["t"]], ["/a", "<h1>/b</h1>"]);
    assert!(!folder.text("job/out.csv.run").contains("hush"));
}

#[test]
fn a_table_for_one_port_does_not_reach_another() {
    let (named, other) = (Site::usual(), Site::usual());
    let folder = Folder::listing(&[named.urls("/a"), other.urls("/b")].concat());
    let (host, port) = (named.address.ip(), named.address.port());
    let tables =
        format!("[domain.'*.{host}:{port}']\nheader = ['X-Port: 1']\n[domain.'{host}']\nheader = ['X-Host: 1']\n");
    folder.write("job.toml", tables);
    folder.scrape("urls.txt --config job.toml").exits(0);
    let sent = |site: &Site| ["x-port", "x-host"].map(|name| site.hits("")[0].header(name).is_some());
    assert_eq!([sent(&named), sent(&other)], [[true, true], [false, true]]);
}

#[test]
fn a_replay_can_be_given_the_runs_own_config() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a /500"));
    folder.write("job.toml", "output = 'out.csv'\noverwrite = true\nmax-retries = 0\nselect = ['t=h1']\n");
    folder.scrape("urls.txt --config job.toml").exits(1);
    site.mend();
    folder.scrape("--from-dlq failed.jsonl --config job.toml").exits(0);
    assert_eq!(column(&folder.records("out.csv"), "t"), ["/500", "/a"]);
}

#[test]
fn the_command_to_resume_cancels_an_overwrite_in_the_file() {
    for words in ["urls.txt", "urls.txt --overwrite", "< urls.txt"] {
        let folder = Folder::listing(&Site::usual().urls("/a*3"));
        folder.write("job.toml", "overwrite = true\n");
        let outcome = folder.scrape(&format!("{words} --config job.toml --rate 1/h --deadline 200ms")).exits(3);
        assert!(outcome.suggestion().ends_with(" --append"), "{}", outcome.stderr);
    }
}

#[test]
fn flags_typed_from_habit_name_the_right_flag() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    for (habit, fix) in [
        ("--delay 2", "--rate 1/2s"),
        ("--retry=3", "--max-retries"),
        ("--resume", "the same command resumes"),
        ("--follow", "--crawl"),
        ("--headless", "use --render"),
        ("-qL", "there is no -L flag: redirects are always followed"),
        ("--max-retires 3", "--max-retries"),
    ] {
        folder.assert_refuses(&format!("urls.txt {habit}"), fix);
    }
    folder.assert_refuses("queue work --threads 4", "--concurrency");
    folder.write("job.toml", "delay = 2\n");
    folder.assert_refuses("urls.txt --config job.toml", "there is no key delay: use --rate");
}

#[test]
fn an_output_named_like_a_page_or_an_image_gets_a_warning() {
    let (url, folder) = (Site::usual().url("/a"), Folder::new());
    for (name, fix) in
        [("a.JPG", "--download"), ("a.pdf", "--download"), ("a.html.gz", "--download"), ("a.md", "--markdown")]
    {
        folder.scrape(&format!("{url} -o {name}")).exits(0).says(&format!("{name} will hold JSON records")).says(fix);
    }
    for flags in ["-o b.html --format jsonl", "-o html.jsonl"] {
        assert_eq!(folder.scrape(&format!("{url} -q {flags}")).exits(0).stderr, "");
    }
}

#[test]
fn statuses_can_be_given_as_ranges() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/400 /404 /409 /500 /522"));
    let flags = "--accept-status 4xx,500-504 --retry-status 409 --max-retries 1 --no-breaker";
    folder.scrape(&format!("urls.txt {FAST} {flags}")).exits(1);
    assert_eq!(column(&folder.results(), "status"), ["400", "404", "500"]);
    assert_eq!([site.count("/409"), site.count("/522"), site.count("/500")], [2, 2, 1]);
}

#[test]
fn a_mistake_in_the_file_names_its_fix() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    for (text, fix) in [("max-retires = 1", "did you mean max-retries"), ("[domain.'a.test']\nrate = 'x'", "5/s")] {
        folder.write("job.toml", text);
        folder.assert_refuses("urls.txt --config job.toml", fix);
    }
}
