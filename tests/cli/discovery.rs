//! What all kinds of discovery share: the manual's recipes, combinations, resume, replay, limits and secrets.

use crate::docs::{code_in, on_site, recipe_on};
use crate::support::shop::*;
use crate::support::*;

const SHOP: Shop = Shop { pages: 4, per_page: 3 };

#[test]
fn the_recipe_for_a_catalogue() {
    let (site, folder) = (Site::new(|hit| SHOP.answer(hit)), Folder::new());
    folder.shell(&recipe_on("A catalogue with detail pages", &site)).exits(0).says("12 rows, 15 URLs discovered");
    let rows = folder.records("tea.csv");
    assert_eq!((catalogue_rows(&rows), site.count("")), (SHOP.rows(), 16));
    assert_has(of(&rows, "/product/4"), json!({"item": "2", "found_on": site.url("/tea?page=2")}));
}

#[test]
fn the_recipe_for_a_documentation_site() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/guide/" => links("a b c d /blog /about logo.png"),
        path => Reply::html(format!("<main><h1>Chapter</h1><h2>{path}</h2><p>Some <em>text</em>.</main>")),
    });
    let folder = Folder::new();
    let outcome = folder.shell(&on_site(&code_in("crawls.md", "Crawls and sitemaps", "sh"), &site)).exits(0);
    let records = folder.records("guide.jsonl");
    assert_eq!(column(&records, "url"), site.urls("/guide/ /guide/a /guide/b /guide/c /guide/d"));
    assert!(field(of(&records, "/a"), "markdown").contains("## /guide/a"), "{records:?}");
    let sample = code_in("pagination.md", "Too few rows, or too many", "text");
    outcome.says(sample.split_once(" (6 requests").unwrap().1);
}

#[test]
fn the_recipe_for_a_sitemap() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/robots.txt" => Reply::page("text/plain", format!("Sitemap: {}", hit.url_of("/news.xml"))),
        "/news.xml" => Reply::page("text/xml", urlset(hit, "/2025/old /2026/a /2026/b")),
        path => Reply::html(format!("<h1>{path}</h1>")),
    });
    let folder = Folder::new();
    folder.shell(&recipe_on("The pages of a sitemap", &site)).exits(0).says("do not match --include: 1");
    assert_eq!(column(&folder.records("titles.csv"), "title"), ["/2026/a", "/2026/b"]);
    assert_eq!(site.count(""), 4);
}

#[test]
fn the_recipe_for_a_graphql_api() {
    let site = Site::new(|hit| {
        let after = &serde_json::from_str::<Value>(&hit.body).unwrap()["variables"]["after"];
        let n = after.as_str().map_or(0, str::len);
        let page_info = json!({"endCursor": "\"".repeat(n + 1), "hasNextPage": n < 2});
        as_json(json!({"data": {"items": {"nodes": [{"id": 2 * n}, {"id": 2 * n + 1}], "pageInfo": page_info}}}))
    });
    let folder = Folder::new();
    folder.write("query.json", code_in("recipes.md", "A GraphQL API", "json"));
    folder.shell(&recipe_on("A GraphQL API", &site)).exits(0).says("--while was false");
    assert_eq!(fields(&folder.records("items.jsonl"), "id"), ["0", "1", "2", "3", "4", "5"]);
    assert!(site.hits("")[0].body.contains(r#""after": null"#) && site.count("") == 3);
}

#[test]
fn the_recipe_for_searches() {
    let site = Site::new(|hit| {
        let term = serde_json::from_str::<Value>(&hit.body).unwrap()["q"].take();
        as_json(json!({"hits": [{"title": term, "rank": 1}, {"title": term, "rank": 2}]}))
    });
    let folder = Folder::new();
    folder.write("terms.csv", "term\noolong\n\"say \"\"tea\"\"\"\n");
    folder.shell(&recipe_on("One search for each row of a table", &site)).exits(0);
    let rows = folder.records("hits.csv");
    assert_eq!(column(&rows, "term"), ["oolong", "oolong", "say \"tea\"", "say \"tea\""]);
    assert!(rows.iter().all(|row| row["term"] == row["title"]));
}

#[test]
fn an_entry_that_proves_to_be_a_sitemap_is_read_as_one() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/map" => Reply::page("text/xml", urlset(hit, "/a /more /map")),
        "/more" => Reply::page("text/xml", urlset(hit, "/b /more")),
        path => Reply::html(format!("<h1>{path}</h1>")),
    });
    let folder = Folder::new();
    folder.scrape(&format!("{} --sitemap --select title=h1 -o out.csv", site.url("/map"))).exits(0);
    assert_eq!(sorted(column(&folder.records("out.csv"), "title")), ["/a", "/b"]);
}

#[test]
fn a_sitemap_of_paginated_listings_with_detail_pages_is_completed_by_replays() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/map" | "/green?page=3" | "/black" if hit.earlier == 0 => Reply::status(400),
        "/map" => Reply::page("text/xml", urlset(hit, "/green /black")),
        _ => SHOP.answer(hit),
    });
    let folder = Folder::new();
    folder.write("list.csv", format!("url,shop\n{},north\n", site.url("/map")));
    folder.scrape(&format!("list.csv --sitemap {CATALOGUE} -o out.csv")).exits(1);
    folder.scrape("--from-dlq failed.jsonl").exits(1);
    assert_eq!(column(&folder.letters(), "found_on"), site.urls("/green?page=2 /map"));
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    let rows = folder.records("out.csv");
    assert_eq!(catalogue_rows(&rows), sorted([SHOP.rows(), SHOP.rows()].concat()));
    assert!(rows.iter().all(|row| row["shop"] == "north"));
    assert_eq!(site.count(""), 1 + 2 * 16 + 3);
}

#[test]
fn a_killed_run_goes_on_from_its_unfinished_pages_and_needs_its_journal_for_that() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/?page=3" if !hit.mended => Reply::Stall(Vec::new()),
        _ => SHOP.answer(hit),
    });
    let (folder, command) = (Folder::new(), format!("{} {CATALOGUE} --timeout 1h -o out.jsonl", site.url("/")));
    let running = folder.start(&command);
    wait_until("two pages are done", || folder.text("out.jsonl").matches('\n').count() == 6);
    site.wait_for("/?page=3", 1);
    running.kill();
    site.mend();
    folder.shell("mv out.jsonl.journal moved").exits(0);
    folder.assert_refuses(&command, "out.jsonl.journal is missing");
    folder.shell("mv moved out.jsonl.journal").exits(0);
    folder.scrape(&command).exits(0).says("resuming");
    assert_eq!((catalogue_rows(&folder.records("out.jsonl")), site.count("")), (SHOP.rows(), 17));
}

/// Every page links to all five, and `/2` fails until the site is mended. Only `/2` links to `/5`.
fn site_with_a_failing_page() -> Site {
    Site::new(|hit| match hit.path.as_str() {
        "/2" if !hit.mended => Reply::status(500),
        "/2" => links("/0 /1 /4 /5 /private"),
        "/4" => Reply::status(410),
        path => links(&format!("/0 /1 /2 /3 /4 {path}")),
    })
}

#[test]
fn a_replay_fetches_nothing_that_is_done_or_has_another_letter() {
    for (flags, output) in [("", "out.jsonl"), ("--no-inherit", "out.jsonl"), ("-o more.jsonl", "more.jsonl")] {
        let (site, folder) = (site_with_a_failing_page(), Folder::new());
        folder
            .scrape(&format!("{} --crawl --no-robots --exclude private {ONCE} -o out.jsonl", site.url("/0")))
            .exits(1);
        site.mend();
        folder.scrape(&format!("--from-dlq failed.jsonl --only-class server_error {flags}")).exits(1);
        assert_eq!(site.paths(), ["/0", "/1", "/2", "/2", "/3", "/4", "/5"], "{flags}");
        assert_has(of(&folder.records(output), "/5"), json!({"depth": 2, "found_on": site.url("/2")}));
        assert_eq!(column(&folder.letters(), "url"), site.urls("/4"));
    }
}

#[test]
fn append_retries_the_discovered_pages_that_failed() {
    let (site, folder) = (site_with_a_failing_page(), Folder::new());
    let command = format!("{} --crawl --no-robots {ONCE} -o out.jsonl", site.url("/0"));
    folder.scrape(&command).exits(1);
    site.mend();
    folder.scrape(&format!("{command} --append")).exits(1);
    folder.assert_accounts_for("out.jsonl", &site.urls("/*6 /private"));
    assert_eq!(site.count("/0"), 1);
}

#[test]
fn a_replay_without_the_flags_of_its_discovery_is_refused() {
    let (site, folder) = (site_with_a_failing_page(), Folder::new());
    let outcome = folder.scrape(&format!("{} --crawl {ONCE}", site.url("/0"))).exits(1);
    site.mend();
    folder.assert_refuses("--from-dlq failed.jsonl", "add its flags");
    assert!(folder.shell(outcome.suggestion()).exits(1).stdout.contains(&site.url("/5")));
}

#[test]
fn max_pages_counts_failed_pages_for_each_start_url_and_can_be_raised() {
    let site = Site::new(|hit| match hit.path.rsplit('/').next().unwrap() {
        "" => links("gone 1 2 3 4 5"),
        "gone" => Reply::status(410),
        _ => usual(hit),
    });
    let folder = Folder::listing(&site.urls("/a/ /b/"));
    let run = |flags: &str| folder.scrape(&format!("urls.txt --crawl --no-robots -c 1 {ONCE} {flags}")).exits(1);
    run("--max-pages 3").says("--max-pages, which was reached: 8").says("the crawl ended at --max-pages");
    folder.assert_accounts_for("results.jsonl", &site.urls("/a/ /a/gone /a/1 /b/ /b/gone /b/1"));
    folder.scrape("--from-dlq failed.jsonl").exits(1);
    assert_eq!(folder.results().len(), 4);
    assert!(!run("--max-pages 5 --append").stderr.contains("changed"));
    assert_eq!(folder.results().len(), 8);
    run("--append").says("no new links");
    assert_eq!((folder.results().len(), site.count("/a/1")), (12, 1));
}

#[test]
fn a_change_that_cannot_reach_the_finished_pages_gets_a_warning() {
    let (site, folder) = (Site::new(|hit| links(&format!("{}a/", hit.path))), Folder::new());
    let command = format!("{} --crawl -o out.jsonl", site.url("/"));
    folder.scrape(&format!("{command} --depth 1")).exits(0).says("the crawl ended at --depth");
    folder.scrape(&format!("{command} --depth 2 --append")).exits(0).says("--depth changed").says("--overwrite");
}

#[test]
fn only_the_start_urls_origin_is_sent_its_secrets() {
    let elsewhere = Site::new(|_| Reply::html("<a class=next href=/3>next</a>"));
    let away = elsewhere.url("/2");
    let home = Site::new(move |hit| {
        Reply::html(format!("<a class=next href='{}'>next</a>", if hit.path == "/0" { "/1" } else { &away }))
    });
    let (folder, start) = (Folder::new(), home.url("/0").replace("//", "//me:hush-login@"));
    let records = folder.scrape(&format!("{start} --next a -H 'X-Key: hush-header'")).exits(0).records();
    let secrets = |site: &Site| -> Vec<usize> {
        let count = |hit: &Hit| ["x-key", "authorization"].iter().filter_map(|name| hit.header(name)).count();
        site.hits("").iter().map(count).collect()
    };
    assert_eq!((secrets(&home), secrets(&elsewhere)), (vec![2, 2], vec![0, 0]));
    assert!(!json!(records[1..]).to_string().contains("hush"));
}

#[test]
fn discoveries_stay_with_the_shard_that_found_them_even_after_a_stop() {
    let proxy = Site::new(|hit| {
        let number: usize = hit.path.trim_start_matches("http://").split('.').next().unwrap()[1..].parse().unwrap();
        Reply::html(if number < 8 { format!("<a href=http://h{}.test/>next</a>", number + 1) } else { String::new() })
    });
    let folder = Folder::new();
    let pages = [1, 2].map(|shard| {
        let command = format!("http://h0.test/ --next a --shard {shard}/2 --proxy {} -o {shard}.jsonl", proxy.url(""));
        (2..=9).for_each(|max| drop(folder.scrape(&format!("{command} --append --max-pages {max}")).exits(0)));
        folder.records(&format!("{shard}.jsonl")).len()
    });
    assert!(pages == [9, 0] || pages == [0, 9], "{pages:?}");
}

#[test]
fn each_domain_can_have_its_own_pagination() {
    let shop = Site::new(|hit| SHOP.answer(hit));
    let api = Site::new(|hit| as_json(json!(if hit.number("p") < Some(3) { vec![&hit.path] } else { Vec::new() })));
    let folder = Folder::listing(&[shop.url("/"), api.url("/")]);
    let table =
        format!("[domain.'{}']\neach-json = '$[*]'\nselect-json = {{ name = '$' }}\npage-param = 'p=1'", api.address);
    folder.write("job.toml", format!("each = '.product'\nselect = {{ name = 'h3' }}\nnext = 'a.next'\n{table}"));
    folder.scrape("urls.txt --config job.toml").exits(0);
    assert_eq!((folder.results().len(), shop.count(""), api.count("")), (14, 4, 3));
}

#[test]
fn combinations_that_cannot_work_are_refused_before_any_request() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a"));
    for (flags, advice) in [
        ("--next a --next-link", "drop one"),
        ("--page-param page", "--each"),
        ("--each li --page-param page+0", "offset+20"),
        ("--each li --page-param page=a", "page=0"),
        ("--cursor '$.next'", "NAME=SELECTOR"),
        ("--next a --total b", "--each"),
        ("--each li --total b", "--cursor"),
        ("--while '$.more'", "--cursor"),
        ("--detail-select a=b", "--detail CSS"),
        ("--each li --select a=b --detail a --detail-select a=b", "rename"),
        ("--depth 2", "--crawl"),
        ("--include x", "--crawl or --sitemap"),
        ("--max-pages 2", "--next"),
        ("--crawl --max-pages 0", "from 1"),
        ("--crawl --exclude '*.pdf'", "regular expression"),
        ("--crawl --robots --no-robots", "drop one"),
        ("--sitemap -d a=b", "drop one"),
        ("--json '{\"after\":\"{{after}}\"}'", "--cursor"),
    ] {
        folder.assert_refuses(&format!("urls.txt {flags}"), advice);
    }
    assert_eq!(site.count(""), 0);
}

#[test]
fn a_full_disk_stops_a_catalogue_resumably() {
    const SHOP: Shop = Shop { pages: 10, per_page: 10 };
    let site = Site::new(|hit| SHOP.answer(hit));
    // The journal fills first, unless the records are made long.
    for flags in ["", "--select-page page=body@html"] {
        let (folder, command) = (Folder::new(), format!("scrape {} {CATALOGUE} {flags} -o out.csv", site.url("/")));
        folder.shell(&format!("ulimit -f 16; {command}")).exits(3);
        folder.shell(&command).exits(0);
        assert_eq!(catalogue_rows(&folder.records("out.csv")), SHOP.rows());
    }
}
