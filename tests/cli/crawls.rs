//! Crawls and sitemaps.

use std::time::Duration;

use crate::support::shop::*;
use crate::support::*;

/// Runs `scrape` from `start`. Returns the final URLs of its records without their origin, and the reasons in its summary.
fn run(site: &Site, start: &str, flags: &str) -> (String, Value) {
    let folder = Folder::new();
    let records = folder.scrape(&format!("{} {FAST} --summary s.json {flags}", site.url(start))).exits(0).records();
    (column(&records, "final_url").join(" ").replace(&site.url(""), ""), folder.json("s.json")["not_followed"].take())
}

#[test]
fn a_crawl_requests_each_page_in_its_scope_once_and_counts_the_rest() {
    let outside = Site::usual();
    let away = outside.url("/docs/");
    let site = Site::new(move |hit| match hit.path.as_str() {
        "/robots.txt" => Reply::page("text/plain", "User-agent: *\nDisallow: /docs/private"),
        "/old/" => Reply::redirect("/docs/"),
        "/docs/" => links(&format!("a a#top a?utm_source=x old older out private skip x.png /blog {away} mailto:a@b")),
        "/docs/a" => Reply::html("<base href=/docs/deep/><iframe src=c></iframe><a href=../>up</a>"),
        "/docs/old" | "/docs/older" => Reply::redirect("/docs/new"),
        "/docs/out" => Reply::redirect(&away),
        _ => usual(hit),
    });
    let (pages, skipped) = run(&site, "/old/", "--crawl --exclude skip");
    assert_eq!(pages, "/docs/ /docs/a /docs/deep/c /docs/new");
    assert_eq!(skipped, json!({"duplicate": 1, "excluded": 1, "file": 1, "out_of_scope": 3, "robots": 1}));
    assert_eq!((site.count("/docs/a"), site.count("/docs/private"), site.count("/docs/skip")), (1, 0, 0));
    assert_eq!(outside.count(""), 0);
}

#[test]
fn a_crawl_can_be_widened_and_narrowed() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/docs/" => Reply::html("<nav><a href=/blog>blog</a><a href=a>a</a></nav><a href=b>b</a>"),
        "/docs/a" => links("x.pdf"),
        _ => usual(hit),
    });
    for (flags, pages) in [
        ("--scope host", "/blog /docs/ /docs/a /docs/b"),
        ("--links 'nav a'", "/docs/ /docs/a"),
        ("--include pdf$", "/docs/x.pdf"),
        ("--depth 0", "/docs/"),
    ] {
        assert_eq!(run(&site, "/docs/", &format!("--crawl {flags}")).0, pages, "{flags}");
    }
    assert_eq!(run(&site, "/docs/", "--crawl --links .typo").1, json!({"no_links": 1}));
}

#[test]
fn robots_rules_hold_unless_they_are_turned_off() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/robots.txt" => Reply::page("text/plain", "User-agent: *\nDisallow: /1"),
        "/" => links("1 meta header"),
        "/meta" => Reply::html("<meta name=ROBOTS content='noindex, NOFOLLOW'><a href=2>2</a>"),
        "/header" => links("3").header("X-Robots-Tag", "none"),
        path => Reply::html(path),
    });
    assert_eq!(run(&site, "/", "--crawl"), ("/ /header /meta".into(), json!({"nofollow": 2, "robots": 1})));
    assert_eq!(run(&site, "/", "--crawl --no-robots").0, "/ /1 /2 /3 /header /meta");
}

#[test]
fn depth_is_the_shortest_path_even_if_that_is_slow_or_fails_at_first() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/" => links("slow fast"),
        "/slow" if hit.earlier == 0 => {
            std::thread::sleep(Duration::from_millis(200));
            Reply::status(500)
        }
        "/slow" => links("goal"),
        "/detour" => links("/goal"),
        "/fast" => links("detour"),
        "/goal" => links("last"),
        "/last" => links("/ goal beyond"),
        _ => usual(hit),
    });
    let expected = ("/ /detour /fast /goal /last /slow".into(), json!({"too_deep": 1}));
    assert_eq!(run(&site, "/", "--crawl --depth 3"), expected);
}

#[test]
fn a_tag_that_a_text_file_quotes_is_no_link() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/" => Reply::page("text/plain", "<a href=source.txt>A page with the wrong type</a>"),
        _ => Reply::page("text/plain", "Write <a href=example> to make a link."),
    });
    assert_eq!(run(&site, "/", "--crawl").0, "/ /source.txt");
}

#[test]
fn copies_are_counted_and_only_a_reply_tells_a_script_from_a_page() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/" | "/index.html" => links("index.html tea/ app.js node.js"),
        "/app.js" => Reply::page("text/javascript", "go()"),
        _ => Reply::html(hit.path.clone()),
    });
    assert_eq!(run(&site, "/", "--crawl"), ("/ /node.js /tea/".into(), json!({"copy": 1, "file": 1})));
    assert_eq!(run(&site, "/", "--crawl --keep-duplicates").0, "/ /index.html /node.js /tea/");
}

#[test]
fn only_a_crawl_with_credentials_avoids_logging_out() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/" => Reply::html("<a href=/sign_out></a><a href=/bye>Log out</a><a href=/leave></a><a href=/a></a>"),
        "/leave" => Reply::redirect("/logout"),
        _ => usual(hit),
    });
    assert_eq!(run(&site, "/", "--crawl -H 'Cookie: id=1'"), ("/ /a".into(), json!({"log_out": 3})));
    assert_eq!(run(&site, "/", "--crawl").0, "/ /a /bye /logout /sign_out");
}

#[test]
fn traps_end_by_themselves() {
    let nested = Site::new(|hit| Reply::html(format!("{}<a href=more/></a>", hit.path)));
    assert_eq!(run(&nested, "/", "--crawl"), ("/ /more/ /more/more/ /more/more/more/".into(), json!({"trap": 1})));
    let growing = Site::new(|hit| links(&format!("{}{}", hit.path, "x".repeat(500))));
    assert_eq!(run(&growing, "/", "--crawl").1, json!({"trap": 1}));
}

#[test]
fn sitemaps_of_every_kind_are_read_whatever_their_content_type() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/robots.txt" => Reply::status(404),
        "/sitemap.xml" => Reply::html(sitemap_index(hit, "/sitemap.xml /1.gz /2.txt /rss /atom")),
        "/1.gz" => Reply::page("image/png", gzip(urlset(hit, "/ /a?x=1&amp;y=2 /b /skip").as_bytes())),
        "/2.txt" => Reply::html(format!("{}\r\n{}\r\n", hit.url_of("/b"), hit.url_of("/c"))),
        "/rss" => Reply::html("<rss><channel><link>/no</link><item><link>/d</link></item></channel></rss>"),
        "/atom" => Reply::html("<feed><entry><link href='/e'/></entry></feed>"),
        _ => usual(hit),
    });
    assert_eq!(
        run(&site, "/", "--sitemap --exclude skip"),
        ("/ /a?x=1&y=2 /b /c /d /e".into(), json!({"excluded": 1}))
    );
    assert_eq!(site.count("/sitemap.xml"), 1);
}

#[test]
fn a_reply_that_is_no_whole_sitemap_is_a_dead_letter() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/cut" => Reply::page("text/xml", urlset(hit, "/a /b").replace("</url></urlset>", "")),
        _ => Reply::html("<html><h1>Welcome"),
    });
    let folder = Folder::listing(&site.urls("/cut /page"));
    folder.scrape(&format!("urls.txt --sitemap {FAST}")).exits(1);
    assert_eq!((column(&folder.letters(), "class"), folder.results().len()), (vec!["content".into(); 2], 0));
    assert!(of(&folder.letters(), "/page")["error"].as_str().unwrap().contains("drop --sitemap"));
}

#[test]
fn max_pages_leaves_the_later_sitemaps_of_an_index_unread() {
    // Up to 64 sitemaps may be fetched before the first one is parsed, so the index must be longer than that.
    let maps: String = (0..100).map(|n| format!("/map{n} ")).collect();
    let site = Site::new(move |hit| match hit.path.strip_prefix("/map") {
        Some("") => Reply::html(sitemap_index(hit, &maps)),
        Some(n) => Reply::html(urlset(hit, &format!("/{n}a /{n}b"))),
        None => usual(hit),
    });
    let folder = Folder::listing(&site.urls("/map"));
    folder.scrape("urls.txt --sitemap --max-pages 3 -c 1").exits(0).says("--max-pages");
    assert_eq!(folder.results().len(), 3);
    assert!(site.count("/map") < 100, "{:?}", site.paths());
    folder.scrape("urls.txt --sitemap --append").exits(0);
    assert_eq!((folder.results().len(), site.count("")), (200, 301));
}

#[test]
fn a_crawl_can_start_from_a_sitemap() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/sitemap.xml" => Reply::html(urlset(hit, "/a /b")),
        path => links(&format!("/ /b /unlisted {path}")),
    });
    assert_eq!(run(&site, "/", "--sitemap --crawl").0, "/ /a /b /unlisted");
}
