//! `--cache`, `--offline` and saved pages.

use crate::support::shop::*;
use crate::support::*;

const CACHE: &str = "--cache c.warc.gz -o o.jsonl --overwrite";

#[test]
fn a_selector_is_corrected_and_a_step_added_without_fetching_a_page_twice() {
    let shop = Shop { pages: 3, per_page: 2 };
    let (site, folder) = (Site::new(move |hit| shop.answer(hit)), Folder::new());
    let listing = format!("{} {CACHE} --each .product --next a.next", site.url("/"));
    folder.scrape(&format!("{listing} --select name=b")).exits(0);
    let first = folder.records("o.jsonl");
    folder.scrape(&format!("{listing} --select name=h3 --rate 1/h")).exits(0).says("3 pages from the cache");
    assert_eq!(column(&folder.records("o.jsonl"), "fetched_at"), column(&first, "fetched_at"));

    let cache = folder.bytes("c.warc.gz");
    folder.scrape(&format!("{} {CACHE} {CATALOGUE} --offline", site.url("/"))).exits(1);
    assert_eq!((column(&folder.letters(), "class"), site.count("")), (vec!["not_cached".to_owned(); 6], 3));
    assert!(folder.bytes("c.warc.gz") == cache);
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!((catalogue_rows(&folder.records("o.jsonl")), site.count("")), (shop.rows(), 9));
    folder.shell("rm c.warc.gz.index").exits(0);
    folder.scrape(&format!("{} {CACHE} {CATALOGUE} --offline", site.url("/"))).exits(0);
    assert_eq!((catalogue_rows(&folder.records("o.jsonl")), site.count("")), (shop.rows(), 9));
}

#[test]
fn a_crawl_a_sitemap_and_numbered_pages_end_offline_as_they_did_online() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/robots.txt" => Reply::page("text/plain", "User-agent: *\nDisallow: /private"),
        "/" => links("/old /private /away /packed"),
        "/old" => Reply::redirect("/new"),
        "/away" => Reply::redirect("http://127.0.0.2:1/"),
        "/packed" => Reply::html(gzip(b"<b>packed</b>")).header("Content-Encoding", "gzip"),
        "/sitemap.xml" => Reply::html(urlset(hit, "/new /packed")),
        "/new" | "/list" | "/list?page=1" | "/list?page=2" => {
            Reply::html(format!("<b>{}</b>", hit.number("page").unwrap_or(1)))
        }
        _ => Reply::status(404),
    });
    for (path, flags, rows) in [("/", "--crawl", 3), ("/", "--sitemap", 2), ("/list", "--each b --page-param page", 2)]
    {
        let folder = Folder::new();
        let words = format!("{} {CACHE} {flags} {FAST} --keep-body --columns url,final_url,body", site.url(path));
        folder.scrape(&words).exits(0);
        let lines = || sorted(folder.text("o.jsonl").lines().map(String::from).collect());
        let (online, hits) = (lines(), site.count(""));
        folder.scrape(&format!("{words} --offline")).exits(0);
        assert_eq!((lines(), online.len(), site.count("")), (online.clone(), rows, hits), "{flags}");
    }
}

#[test]
fn failures_and_rejected_replies_are_fetched_again_and_no_secret_is_stored() {
    let site = Site::new(|hit| match (hit.path.as_str(), hit.earlier) {
        ("/bad", 0) => Reply::status(400),
        ("/blank", 0) => Reply::html("<p>soon</p>"),
        ("/signed", _) => Reply::redirect("/page?key=sesame-1"),
        _ => Reply::html("<h1>Tea</h1>").header("Set-Cookie", "sid=sesame-2").header("X-Echo", "sesame-1"),
    });
    let folder = Folder::listing(&site.urls("/bad /blank /good"));
    let words = format!("urls.txt {CACHE} -H 'X-Key: sesame-1'");
    folder.scrape(&words).exits(1);
    folder.scrape(&format!("{words} --select t=h1 --require t --offline")).exits(1);
    assert_eq!(column(&folder.letters(), "class"), ["content", "not_cached"]);
    for _ in 0..2 {
        folder.scrape(&format!("{words} --select t=h1 --require t")).exits(0);
        assert_eq!(site.paths(), ["/bad", "/bad", "/blank", "/blank", "/good"]);
    }
    folder.scrape(&format!("{} {CACHE} -H 'X-Key: sesame-1' -d password=sesame-3", site.url("/signed"))).exits(0);
    let cache = folder.text("c.warc.gz");
    assert!(cache.contains("<h1>Tea</h1>") && !cache.contains("sesame"), "{cache}");
    folder.shell("stat -c %a c.warc.gz").prints("600");
}

#[test]
fn requests_that_differ_only_in_their_bodies_have_their_own_replies() {
    let (site, folder) = (Site::new(|hit| Reply::html(hit.body.clone())), Folder::new());
    folder.write("terms.txt", "tea\ncake\n");
    for more in ["", "--offline"] {
        folder.scrape(&format!("terms.txt --url {} -d 'q={{{{value}}}}' {CACHE} {more}", site.url("/find"))).exits(0);
        assert_eq!((column(&folder.records("o.jsonl"), "body").join(" "), site.count("")), ("q=cake q=tea".into(), 2));
    }
}

#[test]
fn searches_that_end_on_one_url_keep_their_own_results() {
    let site = Site::new(|hit| match hit.header("cookie") {
        Some(cookie) => Reply::html(cookie),
        None => Reply::redirect("/results").header("Set-Cookie", &hit.body),
    });
    let folder = Folder::new();
    folder.write("terms.txt", "tea\ncake\n");
    for more in ["", "--offline", "--offline"] {
        folder.scrape(&format!("terms.txt --url {} -d 'q={{{{value}}}}' {CACHE} {more}", site.url("/find"))).exits(0);
        assert_eq!(column(&folder.records("o.jsonl"), "body"), ["q=cake", "q=tea"]);
        folder.shell(if more.is_empty() { "true" } else { "rm c.warc.gz.index" }).exits(0);
    }
}

#[test]
fn a_cache_that_cannot_be_used_is_refused_before_any_request() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("notes.warc.gz", "notes");
    for (flags, why) in [
        ("--offline", "add --cache"),
        ("--cache c.warc.gz --offline", "does not exist"),
        ("--cache c.db", "end its name in .warc.gz"),
        ("--cache notes.warc.gz", "not a WARC file"),
        ("--cache c.warc.gz --changes c.db", "cannot be used with"),
        ("--cache c.warc.gz --download files", "cannot be used with"),
    ] {
        folder.assert_refuses(&format!("{} {flags}", site.url("/a")), why);
    }
    assert_eq!(site.count(""), 0);
}

#[test]
fn a_saved_page_is_read_and_its_links_lead_to_its_site_and_never_to_a_file() {
    let (site, folder) = (Site::new(|hit| Shop { pages: 1, per_page: 1 }.answer(hit)), Folder::new());
    folder.write("secret.html", "<p class=upc>secret");
    let secret = format!("file://{}", folder.path("secret.html").display());
    let item = |link: &str| format!("<div class=product><h3><a href='{link}'>Tea</a></h3></div>");
    folder.write("a b.HTM", format!("<link rel=canonical href={}>{}", site.url("/tea"), item("product/1")));
    folder.write("base.html", format!("<base href={}>{}", site.url("/product/"), item("2")));
    folder.write("bare.html", item("secret.html") + &item(&secret));
    folder.write("urls.txt", &secret);
    folder.write("odd.txt", format!("file:80/..{}", folder.path("secret.html").display()));
    folder.write("empty.warc.gz", "");
    assert_eq!(folder.scrape("odd.txt --cache empty.warc.gz --offline -o - --dlq odd.jsonl").exits(1).stdout, "");
    folder.shell("mkdir inner").exits(0);
    let twice = folder.scrape("bare.html inner/../bare.html --select t=h3 --next a -o -");
    assert_eq!(twice.exits(0).says("a saved page needs a <base>").records().len(), 1);
    let words =
        "'a b.HTM' base.html bare.html urls.txt --each .product --select name=h3 --detail a --detail-select upc=.upc";
    folder.scrape(words).exits(1);
    assert_eq!(catalogue_rows(&folder.results()), ["Tea U1", "Tea U2", "Tea null", "Tea null"]);
    assert_eq!(column(&folder.letters(), "class"), ["invalid_url"]);
    folder.scrape(&format!("{words} --append")).exits(1);
    folder.scrape("--from-dlq failed.jsonl").exits(1);
    assert_eq!(folder.results().len(), 4);
}

#[test]
#[ignore = "needs wget and warcio"]
fn warcio_accepts_our_file_and_we_read_that_of_wget() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/" => links("/old /packed /chunked"),
        "/old" => Reply::redirect("/new"),
        "/new" => Reply::html("<h1>new</h1>"),
        "/packed" => Reply::html(gzip(b"<h1>packed</h1>")).header("Content-Encoding", "gzip"),
        "/chunked" => Reply::raw(
            "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n\
             4\r\n<h1>\r\n7\r\nchunked\r\n0\r\n\r\n",
        ),
        _ => Reply::status(404),
    });
    let folder = Folder::new();
    let words = format!("{} --crawl --select t=h1 {CACHE}", site.url("/"));
    folder.shell(&format!("wget -q -r --warc-file=c --compression=gzip {}", site.url("/"))).exits(0);
    let hits = site.count("");
    folder.scrape(&format!("{words} --offline")).exits(0);
    assert_eq!(
        (fields(&folder.records("o.jsonl"), "t").join(" "), site.count("")),
        ("chunked new null packed".into(), hits)
    );

    folder.shell(&format!("rm c.warc.gz && scrape {words}")).exits(0);
    folder
        .shell("warcio check c.warc.gz && warcio index -f warc-target-uri c.warc.gz")
        .exits(0)
        .prints(&site.url("/chunked"));
    let offset = "warcio index -f offset,warc-target-uri c.warc.gz | grep /packed | cut -d '\"' -f 4";
    folder.shell(&format!("warcio extract --payload c.warc.gz $({offset})")).exits(0).prints("<h1>packed</h1>");
}

#[test]
fn a_block_page_in_another_crawlers_file_is_fetched_again_or_fails_offline() {
    let (site, folder) = (Site::new(|_| Reply::html("<h1>Tea</h1>")), Folder::new());
    let reply = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n\
                 <html><title>Access denied</title><h1>Please verify you are human</h1></html>";
    let head = format!("WARC-Type: response\r\nWARC-Target-URI: {}\r\nWARC-Date: 2026-01-01T00:00:00Z", site.url("/a"));
    let record = format!("WARC/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{reply}\r\n\r\n", reply.len());
    folder.write("c.warc.gz", gzip(record.as_bytes()));
    let words = format!("{} {CACHE} --select t=h1", site.url("/a"));
    folder.scrape(&format!("{words} --offline")).exits(1);
    assert_eq!(column(&folder.letters(), "class"), ["content"]);
    folder.scrape(&words).exits(0);
    assert_eq!(fields(&folder.records("o.jsonl"), "t"), ["Tea"]);
}
