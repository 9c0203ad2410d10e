//! Input, and the command line as a whole.

use crate::support::*;

#[test]
fn a_text_list_gives_one_record_for_each_job() {
    let (site, folder) = (Site::usual(), Folder::new());
    let [a, b] = [site.url("/a"), site.url("/é b")];
    folder.write("urls.txt", format!("# pages\r\n  \"{a}\" \r\n\r\n{a}#top\r\n{b}\r\nno url\r\nftp://a.test/\r\n"));
    folder.scrape("urls.txt --summary s.json").exits(1);
    assert_eq!(column(&folder.results(), "url"), [a, b]);
    assert_eq!(column(&folder.letters(), "source"), ["urls.txt:6", "urls.txt:7"]);
    assert_eq!(column(&folder.letters(), "class"), ["invalid_url"; 2]);
    assert_has(&folder.json("s.json"), json!({"succeeded": 2, "failed": 2, "duplicates": 1, "requests": 2}));
    assert_eq!(site.count("/%C3%A9%20b"), 1);
}

#[test]
fn rows_that_differ_in_meta_each_get_a_record() {
    let (site, folder) = (Site::usual(), Folder::new());
    let url = site.url("/a");
    folder.write("list.csv.gz", gzip(format!("Prices\nsku;URL\n007;{url}\n008;{url}\n008;{url}\n").as_bytes()));
    folder.write("list.jsonl", format!("{{\"url\":\"{url}\",\"sku\":7}}\n"));
    folder.scrape("list.csv.gz list.jsonl").exits(0);
    assert_eq!(column(&folder.results(), "meta"), [r#"{"sku":"007"}"#, r#"{"sku":"008"}"#, r#"{"sku":7}"#]);
}

#[test]
fn a_template_builds_the_urls_and_the_limit_needs_no_end_of_input() {
    let (site, folder) = (Site::usual(), Folder::new());
    let mut running = folder.start(&format!("--limit 3 --url '{}'", site.url("/a{{value}}")));
    running.send_line("1\n2\n3");
    wait_until("it ends with the pipe still open", || running.has_ended());
    running.wait().exits(0);
    assert_eq!(column(&folder.results(), "url"), site.urls("/a1 /a2 /a3"));
    assert_eq!(of(&folder.results(), "/a2")["meta"], json!({"value": "2"}));
    let folder = Folder::new();
    folder.shell(&format!("seq 3 | scrape --url '{}'", site.url("/{{id}}"))).exits(2).says("{{id}}");
    assert!(folder.files().is_empty());
}

#[test]
fn one_runs_output_is_the_next_runs_list() {
    let links = "<h1>Tea</h1><a href=/a></a><a href=/b></a>";
    let site = Site::new(move |hit| if hit.path == "/list" { Reply::html(links) } else { usual(hit) });
    for output in ["links.jsonl.zst", "links.csv"] {
        let folder = Folder::listing(&site.urls("/list"));
        folder.scrape(&format!("urls.txt --select shop=h1 --select-all links=a@href -o {output}")).exits(0);
        folder.scrape(&format!("{output} --url-column fields.links --limit 1")).exits(0);
        assert_eq!(column(&folder.results(), "url"), site.urls("/a /b"));
        assert_eq!(column(&folder.results(), "meta"), [r#"{"shop":"Tea"}"#; 2]);
    }
}

#[test]
fn a_warning_names_the_line_and_the_run_goes_on() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a /b?x=1&amp;y=2"));
    folder.scrape("urls.txt").exits(0).says("urls.txt:2: the URL holds &amp;");
}

#[test]
fn url_arguments_go_to_stdout_and_leave_no_file() {
    let (site, folder) = (Site::usual(), Folder::new());
    let records = folder.scrape(&site.urls("/a /b").join(" ")).exits(0).records();
    assert_eq!(column(&records, "body"), ["<h1>/a</h1>", "<h1>/b</h1>"]);
    assert!(folder.files().is_empty());
}

#[test]
fn stdin_is_fetched_while_the_pipe_is_open() {
    let (site, folder) = (Site::usual(), Folder::new());
    let mut running = folder.start("-o -");
    for path in ["/first", "/second"] {
        running.send_line(&site.url(path));
        wait_until("the record is out", || running.stdout().contains(&format!("{path}</h1>")));
    }
    assert_eq!(running.wait().exits(0).records().len(), 2);
}

#[test]
fn a_pipe_that_gets_no_records_is_pointed_out() {
    let site = Site::usual();
    Folder::listing(&site.urls("/a")).shell("scrape urls.txt | cat").exits(0).says("-o -");
}

#[test]
fn bytes_that_are_not_utf8_stop_the_run_until_an_encoding_is_named() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("urls.txt", [site.urls("/a /caf").join("\n").as_bytes(), b"\xe9\n"].concat());
    folder.scrape("urls.txt").exits(2).says("--encoding");
    folder.scrape("urls.txt --encoding windows-1252").exits(0);
    folder.assert_accounts_for("results.jsonl", &site.urls("/a /café"));
}

#[test]
fn a_mistake_is_refused_before_anything_is_sent_or_written() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a"));
    folder.write("two.csv", format!("page,image\n{0},{0}\n", site.url("/a")));
    folder.write("book.xlsx", b"PK\x03\x04\0\0\0\0");
    for (words, why) in [
        ("missing.txt", "missing.txt"),
        ("two.csv", "--url-column"),
        ("book.xlsx", "CSV"),
        ("urls.txt --url-column link", "only URLs"),
        ("urls.txt --sheet May", "workbook"),
        ("urls.txt --url 'http://a.test/{{id}'", "{{name}}"),
        ("two.csv --url '{{page}}' --url-column page", "--url-column"),
        ("urls.txt --rate fast", "5/s"),
        ("urls.txt -c 0", "--concurrency"),
        ("urls.txt --shard 9/8", "9/8"),
        ("urls.txt --select 't=h1['", "h1["),
        ("urls.txt --select-json 't=$['", "$["),
        ("urls.txt --require price", "price"),
        ("urls.txt --block-pattern '('", "--block-pattern"),
        ("urls.txt -H nocolon", "Name: value"),
        ("urls.txt --proxy htp://proxy.test:1", "htp"),
        ("urls.txt --cookies urls.txt", "Netscape"),
        ("urls.txt --cacert urls.txt", "urls.txt"),
        ("urls.txt --config absent", "--config absent: it does not exist; check its name"),
        ("urls.txt -H @absent", "absent: it does not exist; check its name"),
        ("urls.txt -o nowhere/out.jsonl", "does not exist"),
        ("urls.txt --only-class dns", "--from-dlq"),
        ("urls.txt --abort-on-alert", "--alert-rate"),
    ] {
        folder.assert_refuses(words, why);
    }
    assert_eq!(site.count(""), 0);
}

#[test]
fn a_dry_run_describes_the_list_and_sends_and_writes_nothing() {
    let site = Site::usual();
    let folder = Folder::listing(&[site.urls("/a /b /a"), vec!["junk".into()]].concat());
    let outcome = folder.scrape("urls.txt --dry-run --max-retries 2 --max-retries-429 5 --summary s.json").exits(0);
    outcome.prints("2 URLs on 1 domain").prints("1 duplicate").prints("urls.txt:4").prints("5xx 2, 429 5, network 2");
    assert_eq!((site.count(""), folder.files().len()), (0, 1));
}

#[test]
fn hosts_of_one_site_can_be_one_domain() {
    let folder = Folder::listing(&["a.example.com/".into(), "b.example.com/".into()]);
    folder.scrape("urls.txt --dry-run").prints("on 2 domains");
    folder.scrape("urls.txt --dry-run --group-by site").prints("on 1 domain");
}

#[test]
fn shards_split_a_list_by_domain() {
    let sites: Vec<Site> = (0..24).map(|_| Site::usual()).collect();
    let urls: Vec<String> = sites.iter().flat_map(|site| site.urls("/a /b")).collect();
    let folder = Folder::listing(&urls);
    let shards = [1, 2, 3].map(|shard| folder.scrape(&format!("urls.txt --shard {shard}/3 -o -")).exits(0).records());
    assert_eq!(column(&shards.concat(), "url"), sorted(urls));
    for shard in shards.map(|records| column(&records, "url")) {
        assert!(shard.len() < 48 && shard.chunks(2).all(|pair| pair[0].replace("/a", "/b") == pair[1]));
    }
}

#[test]
fn completions_and_the_man_page_know_the_flags() {
    Folder::new().scrape("completions bash").exits(0).prints("--from-dlq");
    let page =
        Folder::new().scrape("man").exits(0).prints(r"from\-dlq").prints("SCRAPE QUEUE WORK").prints(r"\-\-html");
    let page = page.prints("EXIT STATUS").stdout;
    let is_bare = |entry: &&str| entry.contains(r"\-\-") && entry.lines().nth(1).is_none_or(str::is_empty);
    assert_eq!(page.split(".TP\n").skip(1).find(is_bare), None);
}
