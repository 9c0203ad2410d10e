//! `--download`: names, continued transfers, and what is left in the folder.

use crate::support::*;

pub fn content(seed: u8, len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8 ^ seed).collect()
}

fn range_start(hit: &Hit) -> Option<usize> {
    hit.header("range")?.strip_prefix("bytes=")?.trim_end_matches('-').parse().ok()
}

/// The head of a reply for `content` from `start` on, followed by at most `most` bytes of it.
fn reply_bytes(content: &[u8], start: Option<usize>, headers: &str, most: usize) -> Vec<u8> {
    let (len, rest) = (content.len(), &content[start.unwrap_or(0)..]);
    let status =
        start.map_or("200 OK".into(), |start| format!("206 X\r\nContent-Range: bytes {start}-{}/{len}", len - 1));
    let head = format!("HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n", rest.len());
    [head.as_bytes(), &rest[..most.min(rest.len())]].concat()
}

/// Honours `Range` and `If-Range`, and hangs up after `most` bytes.
pub fn file(hit: &Hit, content: &[u8], tag: &str, most: usize) -> Reply {
    let start = range_start(hit).filter(|_| hit.header("if-range") == Some(tag));
    Reply::Raw(reply_bytes(content, start, &format!("ETag: {tag}\r\n"), most))
}

pub fn names_in(folder: &Folder, name: &str) -> Vec<String> {
    sorted(
        folder.path(name).read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect(),
    )
}

#[test]
fn a_transfer_that_gets_further_uses_no_retry() {
    let site = Site::new(|hit| file(hit, &content(1, 1_000_000), "\"a\"", 100_000));
    let folder = Folder::new();
    let records = folder.scrape(&format!("{} --download dl {ONCE}", site.url("/a.tar.gz"))).exits(0).records();
    assert_has(&records[0], json!({"status": 200, "bytes": 1_000_000, "body_path": "dl/a.tar.gz", "body": null}));
    assert!(folder.bytes("dl/a.tar.gz") == content(1, 1_000_000));
    assert_eq!((names_in(&folder, "dl"), site.count("")), (vec!["a.tar.gz".into()], 10));
    assert!(site.hits("").iter().all(|hit| hit.header("accept-encoding") == Some("identity")));
}

#[test]
fn no_server_gets_a_spliced_file() {
    const LEN: usize = 50_000;
    const DATE: &str = "Last-Modified: Mon, 05 Jan 2026 10:00:00 GMT\r\nDate: Mon, 05 Jan 2026 10:00:00 GMT\r\n";
    let site = Site::new(|hit| {
        let (new, start) = (content(2, LEN), range_start(hit));
        let first_headers = match &*hit.path {
            "/weak" => "ETag: W/\"a\"\r\n",
            "/no-validator" => "",
            "/same-second" => DATE,
            _ => "ETag: \"a\"\r\n",
        };
        Reply::Raw(match (&*hit.path, start) {
            _ if hit.earlier == 0 => reply_bytes(&content(1, LEN), None, first_headers, 20_000),
            ("/ignores-if-range", _) => reply_bytes(&new, start, "ETag: \"b\"\r\n", LEN),
            ("/drops-etag", _) => reply_bytes(&new, start, "", LEN),
            ("/ignores-range", _) => reply_bytes(&new, None, first_headers, LEN),
            ("/gap", Some(start)) => reply_bytes(&new, Some(start + 1), first_headers, LEN),
            ("/longer", Some(_)) => reply_bytes(&content(2, LEN + 1), start, first_headers, LEN),
            ("/416", Some(_)) => return Reply::status(416),
            ("/whole-body-as-range", Some(start)) => {
                let range = format!("bytes {start}-{}/{LEN}", LEN - 1);
                return Reply::status(206).header("ETag", "\"a\"").header("Content-Range", &range).body(new);
            }
            _ => reply_bytes(&new, start, first_headers, LEN),
        })
    });
    let paths = "/weak /no-validator /same-second /ignores-if-range /drops-etag /ignores-range /gap /longer /416 /whole-body-as-range";
    let folder = Folder::listing(&site.urls(paths));
    folder.scrape(&format!("urls.txt --download dl {FAST}")).exits(0);
    assert_eq!(names_in(&folder, "dl").len(), 10);
    for path in paths.split(' ') {
        assert!(folder.bytes(&format!("dl{path}")) == content(2, LEN), "{path}");
    }
}

#[test]
fn a_killed_download_continues_even_without_an_output_file() {
    let site = Site::new(|hit| match hit.mended {
        false => Reply::Stall(reply_bytes(&content(1, 10 << 20), None, "ETag: \"a\"\r\n", 9 << 20)),
        true => file(hit, &content(1, 10 << 20), "\"a\"", usize::MAX),
    });
    let (folder, words) = (Folder::new(), format!("{} --download dl --timeout 1m", site.url("/a.iso")));
    let running = folder.start(&words);
    let has_state = || folder.path("dl").exists() && names_in(&folder, "dl").iter().any(|name| name.ends_with(".json"));
    wait_until("the download can be continued", has_state);
    running.kill();
    assert!(!folder.path("dl/a.iso").exists());
    site.mend();
    folder.scrape(&words).exits(0);
    assert!(range_start(&site.hits("")[1]).unwrap() >= 8 << 20);
    assert!(folder.bytes("dl/a.iso") == content(1, 10 << 20));
    assert_eq!(names_in(&folder, "dl"), ["a.iso"]);
}

#[test]
fn a_failed_download_leaves_nothing_and_replays_from_another_folder() {
    let site = Site::new(|hit| match (hit.mended, hit.earlier) {
        (true, _) => file(hit, &content(1, 9000), "\"a\"", usize::MAX),
        (false, 0) => file(hit, &content(1, 9000), "\"a\"", 5000),
        (false, _) => Reply::status(500),
    });
    let folder = Folder::listing(&site.urls("/a.bin"));
    folder.scrape(&format!("urls.txt --download dl {ONCE}")).exits(1);
    assert!(names_in(&folder, "dl").is_empty());
    site.mend();
    folder.shell("mkdir away && cd away && scrape --from-dlq ../failed.jsonl").exits(0);
    assert!(folder.bytes(folder.results()[0]["body_path"].as_str().unwrap()) == content(1, 9000));
}

#[test]
fn jobs_keep_their_own_names_and_the_users_files_stay() {
    let site = Site::new(|hit| Reply::page("application/pdf", format!("{} {}", hit.path, hit.mended)));
    let folder = Folder::listing(&site.urls("/a/x.pdf /b/x.pdf /c/X.PDF /mine.pdf /edited.pdf"));
    folder.write("dl/mine.pdf", "mine");
    let paths = || -> Vec<String> {
        folder.scrape("urls.txt --download dl --overwrite").exits(0);
        let path_of = |url: &String| of(&folder.results(), url)["body_path"].as_str().unwrap().to_owned();
        site.urls("/a/x.pdf /b/x.pdf /c/X.PDF /mine.pdf /edited.pdf").iter().map(path_of).collect()
    };
    let first = paths();
    assert_eq!(first.iter().map(|path| path.to_lowercase()).collect::<std::collections::HashSet<_>>().len(), 5);
    folder.write("dl/edited.pdf", "my notes");
    site.mend();
    let second = paths();
    assert_eq!(first[..4], second[..4]);
    assert_eq!([&second[1], &second[4]].map(|path| folder.text(path)), ["/b/x.pdf true", "/edited.pdf true"]);
    assert_eq!(["dl/mine.pdf", "dl/edited.pdf"].map(|path| folder.text(path)), ["mine", "my notes"]);
    // Copying the folder changes every file's time.
    folder.shell("touch dl/*").exits(0);
    assert_eq!((paths(), names_in(&folder, "dl").len()), (second, 7));
}

#[test]
fn no_value_leads_outside_the_folder() {
    let (site, folder) = (Site::usual(), Folder::new());
    let rows = ["/link/a", "/b", "/b/c", "/%2E%2E%2Fd"].map(|path| format!("../..,{}\n", site.url(path)));
    folder.write("files.csv", format!("sku,url\n{}", rows.concat()));
    folder.shell("mkdir -p in/dl outside && ln -s ../../outside in/dl/link").exits(0);
    for pattern in ["{{path}}", "{{sku}}/{{basename}}"] {
        folder.scrape(&format!("files.csv --download in/dl --name '{pattern}' --overwrite")).exits(0);
        for path in column(&folder.results(), "body_path") {
            assert!(folder.path(&path).canonicalize().unwrap().starts_with(folder.path("in/dl")), "{path}");
        }
    }
    assert!(names_in(&folder, "outside").is_empty());
}

#[test]
fn a_name_that_cannot_work_is_refused() {
    let folder = Folder::listing(&["http://a.test/".into()]);
    folder.write("files.csv", "sku,url\n1,http://a.test/\n");
    folder.assert_refuses("urls.txt --name a", "add --download");
    folder.assert_refuses("urls.txt --download dl --name ../a", "outside the folder");
    folder.assert_refuses("urls.txt --download dl --name '{{sku}}'", "sku");
    folder.assert_refuses("files.csv --download dl --name '{{skew}}'", "skew");
    folder.assert_refuses("urls.txt --max-body-size 5GiB", "--download");
}

#[test]
fn limits_apply_only_if_given() {
    let site = Site::new(|hit| match &*hit.path {
        "/drip" => Reply::Endless(1, std::time::Duration::from_millis(20)),
        _ => Reply::page("application/zip", vec![7; 33 << 20]),
    });
    let folder = Folder::new();
    let scrape = |path: &str, flags: &str| folder.scrape(&format!("{} --download dl {ONCE} {flags}", site.url(path)));
    scrape("/large", "").exits(0);
    scrape("/large", "--max-body-size 1MiB").exits(1).says("too_large");
    scrape("/drip", "--timeout 1s").exits(1).says("timeout");
    assert_eq!(names_in(&folder, "dl"), ["large.zip"]);
}

#[test]
fn an_encoding_that_was_not_asked_for_is_undone_except_in_an_archive() {
    let site = Site::new(|_| Reply::page("text/csv", gzip(b"a,b")).header("Content-Encoding", "gzip"));
    let folder = Folder::listing(&site.urls("/a.csv /a.tar.gz"));
    folder.scrape("urls.txt --download dl").exits(0);
    assert_eq!((folder.bytes("dl/a.csv"), folder.bytes("dl/a.tar.gz")), (b"a,b".into(), gzip(b"a,b")));
    assert_eq!(names_in(&folder, "dl").len(), 2);
}

#[test]
fn only_recorded_pages_of_a_crawl_or_a_listing_are_saved() {
    let site = Site::new(|hit| match &*hit.path {
        "/" => Reply::html(r#"<p><a href="1.pdf">One</a></p> <a rel=next href="more">next</a>"#),
        "/more" => Reply::html(r#"<p><a href="2.pdf">Two</a></p>"#),
        "/robots.txt" => Reply::status(404),
        path => Reply::page("application/pdf", path),
    });
    let (folder, start) = (Folder::new(), site.url("/"));
    folder.scrape(&format!(r"{start} --crawl --include '\.pdf$' --download crawl")).exits(0);
    assert_eq!(names_in(&folder, "crawl"), ["1.pdf", "2.pdf"]);
    let listing = "--each p --select title=a --detail a --next '[rel=next]' --name '{{title}}.{{ext}}'";
    folder.scrape(&format!("{start} {listing} --download listing")).exits(0);
    assert_eq!(
        (names_in(&folder, "listing"), folder.text("listing/Two.pdf")),
        (vec!["One.pdf".into(), "Two.pdf".into()], "/2.pdf".into())
    );
    folder.scrape(&format!("{start} --crawl --download all")).exits(0);
    assert_eq!(names_in(&folder, "all"), ["index.html", "more.html"]);
}

#[test]
fn the_recipe_names_files_from_a_list() {
    let site = Site::new(|_| Reply::page("application/pdf", "%PDF-1.7"));
    let folder = Folder::new();
    folder.write("files.csv", format!("sku,link\nA7,{}\n", site.url("/manual.pdf")));
    folder.shell(&crate::docs::recipe_in("downloads.md", "Files from a list")).exits(0);
    assert_eq!(column(&folder.results(), "body_path"), ["pdfs/A7-manual.pdf"]);
    assert_eq!(folder.text("pdfs/A7-manual.pdf"), "%PDF-1.7");
}

#[test]
fn a_signed_url_that_expires_is_renewed_and_must_lead_to_the_same_bytes() {
    let site = Site::new(|hit| match hit.path.split_once("?sig=") {
        None => Reply::redirect(&format!("/blob{}?sig={}", hit.path, hit.earlier)),
        Some((_, "0")) if hit.earlier > 0 => Reply::status(403),
        Some((_, "0")) => file(hit, &content(1, 50_000), "\"a\"", 40_000),
        Some((path, _)) => file(hit, &content(if path == "/blob/same" { 1 } else { 2 }, 50_000), "\"a\"", usize::MAX),
    });
    let folder = Folder::listing(&site.urls("/same /other"));
    folder.scrape(&format!("urls.txt --download dl {ONCE}")).exits(0);
    assert!(folder.bytes("dl/same") == content(1, 50_000) && folder.bytes("dl/other") == content(2, 50_000));
    assert_eq!(site.hits("/blob/same?sig=1").iter().map(range_start).collect::<Vec<_>>(), [Some(40_000 - 4096)]);
}

#[test]
fn a_signature_in_the_path_may_change_too() {
    let site = Site::new(|hit| match &*hit.path {
        "/a.bin" => Reply::redirect(&format!("/signed/{}", hit.earlier)),
        "/signed/0" if hit.earlier > 0 => Reply::status(403),
        _ => file(hit, &content(1, 50_000), "\"a\"", 40_000),
    });
    let folder = Folder::new();
    folder.scrape(&format!("{} --download dl {ONCE}", site.url("/a.bin"))).exits(0);
    assert!(folder.bytes("dl/a.bin") == content(1, 50_000));
    assert_eq!(site.hits("/signed/1").iter().map(range_start).collect::<Vec<_>>(), [Some(40_000 - 4096)]);
}

#[test]
fn a_torn_line_in_the_registry_doubles_no_file_and_claims_none() {
    let site = Site::new(|hit| Reply::page("text/plain", if hit.mended { "new" } else { "old" }));
    let folder = Folder::listing(&site.urls("/a.txt"));
    let run = || {
        folder.scrape("urls.txt --download dl --overwrite").exits(0);
        names_in(&folder, "dl")
    };
    run();
    let registry = folder.bytes(".dl.scrape-names");
    for len in [3, 20, registry.len() - 1, registry.len() - 9] {
        folder.write(".dl.scrape-names", &registry[..len]);
        assert_eq!([run(), run()], [["a.txt"]; 2], "{len}");
    }
    // Nothing shows any more that the file is not the user's.
    site.mend();
    assert_eq!((run().len(), folder.text("dl/a.txt")), (2, "old".into()));
}

#[test]
fn runs_that_share_a_folder_and_its_files_all_succeed() {
    let site = Site::new(|hit| Reply::page("text/plain", hit.path.clone()));
    let folder = Folder::listing(&site.urls("/file/*60"));
    let start = |n| folder.start(&format!("urls.txt --download dl -o {n}.jsonl {FAST}"));
    [1, 2, 3].map(start).into_iter().for_each(|running| _ = running.wait().exits(0));
    assert_eq!(names_in(&folder, "dl").len(), 60);
    for record in folder.records("1.jsonl") {
        assert_eq!(site.url(&folder.text(record["body_path"].as_str().unwrap())), record["url"]);
    }
}

#[test]
fn pages_are_saved_as_markdown_and_other_files_as_they_are() {
    let site = Site::new(|hit| match &*hit.path {
        "/a.pdf" => Reply::page("application/pdf", "%PDF"),
        path => Reply::html(format!("<!-- {} --><main><p>On <b>{path}</b></p></main>", hit.earlier)),
    });
    let folder = Folder::listing(&site.urls("/a.pdf /brewing.html /cups"));
    let words = "urls.txt --markdown --download md --changes seen.db --overwrite";
    folder.scrape(words).exits(0);
    assert_eq!(names_in(&folder, "md"), ["a.pdf", "brewing.md", "cups.md"]);
    assert_eq!([folder.text("md/cups.md"), folder.text("md/a.pdf")], ["On **/cups**\n", "%PDF"]);
    folder.scrape(words).exits(0).says("unchanged 3");
}

#[test]
fn another_request_an_error_page_or_a_login_page_replaces_no_file() {
    let site = Site::new(|hit| match (&*hit.path, hit.mended) {
        ("/login", _) => Reply::html("sign in"),
        ("/private.pdf", true) => Reply::redirect("/login"),
        ("/missing.pdf", true) => Reply::status(404),
        (path, _) => Reply::page("application/pdf", format!("{path}{}", hit.body)),
    });
    let folder = Folder::listing(&site.urls("/private.pdf /missing.pdf /failed.jsonl"));
    for form in ["jan", "feb"] {
        folder.scrape(&format!("{} -d {form} --download forms", site.url("/export"))).exits(0);
    }
    assert_eq!((folder.text("forms/export.pdf"), names_in(&folder, "forms").len()), ("/exportjan".into(), 2));
    for _ in 0..2 {
        folder.scrape("urls.txt --download . --accept-status 404 --overwrite").exits(0);
        site.mend();
    }
    let texts = ["private.pdf", "missing.pdf", "login.html", "failed.jsonl"].map(|name| folder.text(name));
    assert_eq!(texts, ["/private.pdf", "/missing.pdf", "sign in", ""]);
}
