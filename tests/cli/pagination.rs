//! Each kind of pagination, where it ends, and detail pages.

use crate::support::shop::*;
use crate::support::*;

/// Three pages of two items. The page's number may be in the query, the path or a form.
fn api(hit: &Hit) -> Reply {
    let in_path = hit.path.strip_prefix("/page/").and_then(|rest| rest.parse().ok());
    let in_form = hit.body.strip_prefix("page=").and_then(|rest| rest.parse().ok());
    let page = hit.number("page").or(hit.number("offset").map(|n| n / 2 + 1)).or(in_path).or(in_form).unwrap_or(1);
    let items: Vec<_> = (page * 2 - 2..page * 2).filter(|_| page <= 3).map(|id| json!({"id": id})).collect();
    let next = (page < 3).then(|| format!("?page={}", page + 1));
    let link = next.as_ref().map(|next| format!("</>; rel=first, <{next}>; rel=\"next\""));
    as_json(json!({"items": items, "next": next, "following": page + 1, "more": page < 3}))
        .header("Link", &link.unwrap_or("</>; rel=first".into()))
}

#[test]
fn each_kind_gets_every_item_once_and_says_where_it_ended() {
    for (start, flags, requests, ending) in [
        ("/", "--next-json '$.next'", 3, "no next link"),
        ("/", "--next-link", 3, "no next link"),
        ("/", "--cursor 'page=$.following' --while '$.more'", 3, "--while was false"),
        ("/page/{{n}}", "--cursor 'n=$.following' --while '$.more'", 3, "--while was false"),
        ("/", "--page-param page", 5, "no items"),
        ("/", "--page-param page=1 --while '$.more'", 3, "--while was false"),
        ("/?offset=0", "--page-param offset+2", 4, "no items"),
        ("/page/{{n}}", "--page-param n", 4, "no items"),
        ("/", "--page-param n -d 'page={{n}}'", 4, "no items"),
    ] {
        let site = Site::new(api);
        let command = format!("'{}' --each-json '$.items[*]' --require id {flags}", site.url(start));
        let records = Folder::new().scrape(&command).exits(0).says(ending).records();
        assert_eq!(fields(&records, "id"), ["0", "1", "2", "3", "4", "5"], "{flags}");
        // With `--require`, an empty page that leads nowhere is checked against a page that can be asked for again.
        let check = if ending == "no items" && !flags.contains("-d") { 4 } else { 0 };
        assert_eq!(site.count(""), requests + check, "{flags}");
    }
}

#[test]
fn a_url_template_may_have_both_columns_and_the_counter() {
    let (site, folder) = (Site::new(api), Folder::new());
    folder.write("terms.txt", "green tea\nmate\n");
    let url = site.url("/?q={{value}}&page={{n}}");
    folder.scrape(&format!("terms.txt --url '{url}' --page-param n --each-json '$.items[*]'")).exits(0);
    assert_eq!((folder.results().len(), site.count("/?q=green%20tea&page=")), (12, 4));
}

#[test]
fn a_mistaken_flag_is_named_in_the_summary() {
    let site = Site::new(api);
    for (flags, advice) in [
        ("--next-json '$.typo'", "never matched"),
        ("--next-json '$.next' --max-pages 1", "--max-pages"),
        ("--cursor 'page=$.following' --while '$.typo'", "matched nothing"),
        ("--page-param typo", "check --page-param"),
        ("--detail '$.typo'", "--detail found no link: 2"),
    ] {
        let command = format!("{} --each-json '$.items[*]' {flags}", site.url("/"));
        assert_eq!(Folder::new().scrape(&command).exits(0).says(advice).records().len(), 2, "{flags}");
    }
}

#[test]
fn a_next_link_or_cursor_that_leads_back_ends_the_series() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/api" => as_json(json!({"after": hit.body, "cursor": if hit.body == "c=b" { "a" } else { "b" }})),
        "/1" => Reply::html("<button data-to=/2>"),
        _ => Reply::html("<button data-to=/1#top>"),
    });
    for (path, flags, pages) in [("/1", "--next button@data-to", 2), ("/api", "--cursor 'c=$.cursor' -d 'c={{c}}'", 3)]
    {
        let outcome = Folder::new().scrape(&format!("{} {flags}", site.url(path))).exits(0);
        assert_eq!(outcome.says("already has").records().len(), pages);
    }
}

#[test]
fn a_counter_ends_quietly_however_the_site_answers_beyond_its_last_page() {
    let page = |n: usize| Reply::html(format!("<h1>{n}</h1><li>{}", n.min(3)));
    let site = Site::new(move |hit| match (hit.number("page").unwrap_or(1), &hit.path[..2]) {
        (n @ ..=3, _) | (n, "/r") => page(n),
        (_, "/w") => page(1),
        (_, "/m") => Reply::redirect("/m"),
        _ => Reply::status(404),
    });
    for path in ["/r", "/w", "/m", "/n"] {
        let command = format!("{} --each li --select id=:scope --select-page n=h1 --page-param page", site.url(path));
        assert_eq!(fields(&Folder::new().scrape(&command).exits(0).records(), "id"), ["1", "2", "3"], "{path}");
    }
    assert_eq!(site.count("/n"), 6);
    Folder::new().scrape(&format!("'{}' --each li --page-param page {ONCE}", site.url("/n?page=4"))).exits(1);
}

#[test]
fn pages_that_end_short_of_the_total_keep_their_rows_and_a_replay_doubles_none() {
    let site = Site::new(|hit| match hit.number("page") {
        Some(2) if !hit.mended => as_json(json!({"items": [{"id": 2}]})),
        _ => api(hit).header("X-Count", "6"),
    });
    let folder = Folder::listing(&site.urls("/"));
    let flags = "--each-json '$.items[*]' --next '$.next' --total '%header{X-Count}'";
    folder.scrape(&format!("urls.txt {flags} {FAST}")).exits(1).says("after 3 of the 6 items");
    folder.scrape("--from-dlq failed.jsonl").exits(1);
    assert_eq!((column(&folder.letters(), "class").concat(), folder.results().len()), ("incomplete".into(), 3));
    site.mend();
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!(fields(&folder.results(), "id").concat(), "012345");
}

#[test]
fn headers_that_count_the_pages_decide_whether_a_failure_is_the_end() {
    for (pages, status, exit) in [("3", 400, 0), ("5", 404, 1)] {
        let site = Site::new(move |hit| match hit.number("page") {
            Some(4) => Reply::status(status),
            _ => api(hit).header("X-WP-TotalPages", pages),
        });
        let command = format!("{} --each-json '$.items[*]' --page-param page {FAST}", site.url("/"));
        assert_eq!(Folder::new().scrape(&command).exits(exit).records().len(), 6);
    }
}

#[test]
fn the_request_for_page_1_uses_up_no_page_of_the_limit() {
    let site = Site::new(api);
    let command = format!("{} --each-json '$.items[*]' --page-param page --max-pages 2", site.url("/"));
    assert_eq!(fields(&Folder::new().scrape(&command).exits(0).records(), "id").concat(), "0123");
}

#[test]
fn next_pages_get_the_first_ones_cookie_and_a_referer_even_in_a_later_run() {
    for jar in ["", "--cookies jar.txt"] {
        let site = Site::new(|hit| match hit.number("page") {
            None => api(hit).header("Set-Cookie", "search=s1; Path=/"),
            Some(_) if hit.header("cookie") == Some("search=s1") && hit.header("referer").is_some() => api(hit),
            Some(_) => Reply::status(400),
        });
        let folder = Folder::listing(&site.urls("/"));
        folder.write("jar.txt", "other.test\tFALSE\t/\tFALSE\t0\ta\t1\n");
        let command = format!("urls.txt --each-json '$.items[*]' --next-link {jar}");
        folder.scrape(&format!("{command} --max-pages 2")).exits(0);
        folder.scrape(&format!("{command} --append")).exits(0);
        assert_eq!(fields(&folder.results(), "id").concat(), "012345", "{jar}");
    }
}

#[test]
fn data_with_a_json_content_type_is_escaped_as_json() {
    let site = Site::new(|hit| as_json(json!({"at": hit.body.contains("null").then_some("a\"b"), "sent": hit.body})));
    let flags = r#"-H 'Content-Type: application/json' -d '{"at":"{{at}}"}' --cursor 'at=$.at' --select 'sent=$.sent'"#;
    let records = Folder::new().scrape(&format!("{} {flags}", site.url("/"))).exits(0).records();
    assert_eq!(fields(&records, "sent"), [r#"{"at":"a\"b"}"#, r#"{"at":null}"#]);
}

#[test]
fn a_replay_goes_on_from_a_failed_cursor() {
    let site = Site::new(|hit| if hit.body == "page=2" && !hit.mended { Reply::status(400) } else { api(hit) });
    let folder = Folder::listing(&site.urls("/"));
    let flags = "-d 'page={{at}}' --cursor 'at=$.following' --while '$.more' --each-json '$.items[*]'";
    folder.scrape(&format!("urls.txt {flags}")).exits(1).says("the pages after it are missing");
    site.mend();
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!((fields(&folder.results(), "id").concat(), site.count("")), ("012345".into(), 4));
}

#[test]
fn every_item_gets_its_row_whatever_its_detail_link() {
    let item = |name: &str, link: &str| format!("<div class=product><h3><a {link}>{name}</a></h3></div>");
    let first = [("a", "href=/1"), ("b", "href=/1#x"), ("c", ""), ("d", "href=/logout"), ("e", "href=/old")];
    let first = first.map(|(name, link)| item(name, link)).concat() + "<a class=next href=/more>";
    let site = Site::new(move |hit| match hit.path.as_str() {
        "/" => Reply::html(first.clone()),
        "/more" => Reply::html(item("f", "href=/1")),
        "/old" => Reply::redirect("/1"),
        _ => Reply::html("<p class=upc>U"),
    });
    let command = format!("{} {CATALOGUE} --exclude logout --max-pages 2", site.url("/"));
    let records = Folder::new().scrape(&command).exits(0).records();
    assert_eq!(catalogue_rows(&records), ["a U", "b U", "c null", "d null", "e U", "f U"]);
    assert_eq!(site.count("/logout"), 0);
}

#[test]
fn a_failed_detail_page_keeps_its_items_until_a_replay_completes_them() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/" => as_json(json!([{"name": "a", "link": "/1"}, {"name": "b", "link": "/2"}, {"name": "c", "link": "/2"}])),
        "/2" if !hit.mended => as_json(json!({})),
        path => as_json(json!({"upc": path})),
    });
    let folder = Folder::listing(&site.urls("/"));
    let flags = "--each-json '$[*]' --detail '$.link' --detail-select-json 'upc=$.upc' --require upc";
    folder.scrape(&format!("urls.txt {flags} {FAST} -o out.csv")).exits(1);
    assert_has(&folder.letters()[0], json!({"url": site.url("/2"), "field": "upc", "found_on": site.url("/")}));
    site.mend();
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!((catalogue_rows(&folder.records("out.csv")).join(","), site.count("/1")), ("a /1,b /2,c /2".into(), 1));
}

#[test]
fn an_announced_page_that_is_empty_or_leaves_the_scope_is_no_end() {
    let site = Site::new(|hit| match &*hit.path {
        "/api" | "/api?page=1" => Reply::page("application/json", "[1]").header("X-WP-TotalPages", "3"),
        "/api?page=2" => Reply::page("application/json", "[2]").header("X-WP-TotalPages", "3"),
        "/api?page=3" => Reply::page("application/json", "[]"),
        "/shop/" => Reply::html("<li>tea</li><a class=next href=2></a>"),
        "/shop/2" => Reply::redirect("/welcome"),
        _ => Reply::status(404),
    });
    for (path, flags, class) in [
        ("/api", "--each '$[*]' --page-param page", "incomplete"),
        ("/shop/", "--each li --next a.next --crawl", "redirect"),
    ] {
        let folder = Folder::new();
        folder.scrape(&format!("{} {flags} {FAST}", site.url(path))).exits(1);
        assert_eq!(column(&folder.letters(), "class"), [class]);
    }
}
