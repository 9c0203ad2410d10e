//! Sites that could make a run end with status 0 although rows are missing or doubled.

use crate::changes::EditableSite;
use crate::keys::describe;
use crate::support::shop::*;
use crate::support::*;

#[test]
fn a_count_in_the_headers_is_checked_if_it_counts_the_same_items() {
    let site = Site::new(|hit| {
        let page = hit.number("page").unwrap_or(1);
        let count = if hit.path.starts_with("/capped") { "9" } else { "4" };
        let items: Vec<_> = (page * 2 - 2..page * 2).filter(|_| page <= 2).map(|id| json!({"id": id})).collect();
        as_json(json!({"items": items, "count": 4})).header("X-Total-Count", count)
    });
    for (path, flags, status, rows) in [
        ("/capped", "--each '$.items[*]'", 1, 4),
        ("/capped", "--each '$.items[*]' --total '$.count'", 0, 4),
        ("/all", "--each '$.items[*]'", 0, 4),
        ("/all?page=2", "--each '$.items[*]'", 0, 2),
        ("/all", "--each '$.items[?@.id != 2]'", 0, 3),
    ] {
        let outcome = Folder::new().scrape(&format!("'{}' --page-param page {flags} {FAST}", site.url(path)));
        assert_eq!((outcome.status, outcome.records().len()), (status, rows), "{path} {flags}");
        assert_eq!(outcome.stderr.contains("4 of the 9 items"), status == 1);
    }
}

#[test]
fn a_page_that_went_back_once_is_whole_in_the_cache_too() {
    let site = Site::new(|hit| match hit.number("page").unwrap_or(1) {
        3 if hit.earlier == 0 => Reply::redirect("/"),
        n => as_json(json!({"items": [{"id": n}], "next": (n < 4).then(|| format!("?page={}", n + 1))})),
    });
    let folder = Folder::new();
    for offline in ["", "--offline"] {
        let words = format!("{} --each '$.items[*]' --next '$.next' --cache c.warc.gz {offline}", site.url("/"));
        assert_eq!(fields(&folder.scrape(&words).exits(0).records(), "id").concat(), "1234");
    }
}

#[test]
fn a_page_without_the_end_tags_of_its_template_is_retried_and_then_fails() {
    let site = Site::new(|hit| {
        let page =
            format!("<html><head><title>{0}</title></head><body><ul><li>{0}</li><li>2</li></ul></body>", hit.path);
        let is_cut = hit.path == "/always" || (hit.path == "/once" && hit.earlier == 0);
        Reply::html(if is_cut { page.split("<li>2").next().unwrap() } else { &page })
    });
    let folder = Folder::listing(&site.urls("/*9 /once /always"));
    folder.scrape(&format!("urls.txt --each li -c 1 {FAST}")).exits(1).says("cut off");
    assert_eq!((folder.results().len(), column(&folder.letters(), "url")), (20, site.urls("/always")));
}

#[test]
fn a_page_that_two_start_urls_share_leads_on_for_both() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/docs/a" => Reply::redirect("/docs/a/"),
        "/docs/a/" => links("shared"),
        // The narrower crawl reaches the shared page while this start URL waits for its retry.
        "/docs/" | "/docs/start.html" if hit.earlier == 0 => Reply::status(500),
        "/docs/" | "/docs/start.html" => links("1"),
        "/docs/1" => links("2"),
        "/docs/2" => links("a/shared"),
        "/docs/a/shared" => links("/docs/b/only /blog"),
        _ => usual(hit),
    });
    for (starts, is_reached) in
        [("/docs/a/ /docs/", true), ("/docs/a/ /docs/start.html", true), ("/docs/a/", false), ("/docs/a", false)]
    {
        let folder = Folder::listing(&site.urls(starts));
        folder.scrape("urls.txt --crawl -c 1 --base-delay 100ms --jitter none").exits(0);
        assert_eq!(column(&folder.results(), "url").contains(&site.url("/docs/b/only")), is_reached, "{starts}");
    }
    assert_eq!(site.count("/blog"), 0);
}

#[test]
fn depth_is_counted_from_the_nearest_start_url() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/near" if hit.earlier == 0 => Reply::status(500),
        "/near" | "/step" => links(&format!("shared {}", hit.path)),
        "/far" => links("step"),
        "/shared" => links("goal"),
        _ => usual(hit),
    });
    Folder::listing(&site.urls("/far /near")).scrape("urls.txt --crawl --depth 2 --base-delay 100ms").exits(0);
    assert_eq!(site.count("/goal"), 1);
}

#[test]
fn the_pages_behind_a_missing_or_disallowed_page_are_gone_only_by_their_own_reply() {
    for is_disallowed in [false, true] {
        let pages = EditableSite::new(&[
            ("/", "<b>home</b><a href=hub></a>"),
            ("/hub", "<b>hub</b><a href=a></a><a href=b></a>"),
            ("/a", "<b>a</b>"),
            ("/b", "<b>b</b>"),
        ]);
        let folder = Folder::new();
        let words = format!("{} --crawl --select sku=b --key sku --changes seen.db {ONCE}", pages.site.url("/"));
        let night = || describe(&folder.scrape(&words).exits(0).records());
        assert_eq!(night().len(), 4);
        if is_disallowed {
            pages.set("/robots.txt", "User-agent: *\nDisallow: /hub");
        } else {
            pages.remove("/hub");
        }
        assert_eq!(night(), if is_disallowed { &[][..] } else { &["gone hub"] });
        pages.remove("/b");
        assert_eq!(night(), ["gone b"]);
    }
}

#[test]
fn a_step_that_finds_nothing_anywhere_fails_the_run() {
    let site = Site::new(|hit| Reply::html(if hit.path == "/" { "<li><a href=/1>tea</a>" } else { "<p>good" }));
    let folder = Folder::new();
    for (link, each, message) in [
        ("a", ".typo", "the selectors of [step.reviews] found nothing on 1 page"),
        (".typo", "p", "the link or url of [step.reviews] led nowhere"),
    ] {
        let child = format!("[step.reviews]\nfrom = 'teas'\nlink = '{link}'\neach = '{each}'");
        folder.write("job.toml", format!("[step.teas]\neach = 'li'\n{child}"));
        let words = format!("{} --config job.toml {FAST}", site.url("/"));
        assert_eq!(folder.scrape(&words).exits(1).says(message).records().len(), 1);
        folder.scrape(&format!("{words} --allow-empty")).exits(0);
    }
}

#[test]
fn columns_that_neither_an_item_nor_its_detail_page_fills_fail_the_run() {
    let site = Site::new(|_| as_json(json!({"items": [{"link": "/1"}], "upc": 7})));
    let words = format!("{} --each '$.items[*]' --detail '$.link' --detail-select 'upc=$.upc'", site.url("/"));
    Folder::new().scrape(&format!("{words} --columns nmae")).exits(1).says("nmae found nothing");
    Folder::new().scrape(&format!("{words} --columns nmae,upc")).exits(0);
}

#[test]
fn a_renewed_cookie_outlasts_its_run_in_secret_unless_the_user_brings_another() {
    for flags in ["urls.txt --cookies given.txt", "--curl given.txt"] {
        let site = Site::new(|hit| {
            let page = hit.number("page").unwrap_or(1);
            let reply = as_json(json!({"items": [{"id": page}], "next": format!("?page={}", page + 1)}));
            reply.header("Set-Cookie", &format!("id=hush-{page}; Path=/"))
        });
        let folder = Folder::listing(&site.urls("/"));
        for (pages, value) in [(2, "hush-old"), (3, "hush-old"), (4, "hush-new")] {
            let in_jar = format!("127.0.0.1\tFALSE\t/\tFALSE\t0\tid\t{value}\n");
            let in_command = format!("curl '{}' -b 'id={value}'", site.url("/"));
            folder.write("given.txt", if flags.contains("curl") { in_command } else { in_jar });
            let words =
                format!("{flags} --each '$.items[*]' --next '$.next' -o out.jsonl --append --max-pages {pages}");
            let outcome = folder.scrape(&words).exits(0);
            assert!(pages == 2 || outcome.stderr.contains(&format!("skipping {} that succeeded", pages - 1)));
        }
        let sent: Vec<_> = site.hits("").iter().filter_map(|hit| hit.header("cookie").map(String::from)).collect();
        assert_eq!(sent, ["id=hush-old", "id=hush-1", "id=hush-2", "id=hush-new"], "{flags}");
        let mut files = folder.files().into_iter().filter(|(name, _)| name != "given.txt");
        assert!(!files.any(|(_, bytes)| String::from_utf8_lossy(&bytes).contains("hush")));
    }
}

#[test]
fn a_run_that_finds_nothing_fails_even_if_it_was_resumed() {
    let site = Site::new(|hit| if hit.path == "/hang/" { usual(hit) } else { Reply::html("<h1>Tea</h1>") });
    let folder = Folder::listing(&site.urls("/a /hang/"));
    let words = format!("urls.txt --select price=.typo {FAST}");
    let running = folder.start(&words);
    wait_until("the first page is recorded", || folder.text("results.jsonl").ends_with('\n'));
    running.kill();
    site.mend();
    folder.scrape(&words).exits(1).says("found nothing");
}

#[test]
fn the_retry_of_a_cursor_that_never_changes_is_reported() {
    let site = Site::new(|hit| match (hit.path.contains("scroll"), hit.earlier) {
        (true, 1) => Reply::status(502),
        (true, 3..) => as_json(json!({"items": []})),
        (is_later, earlier) => as_json(json!({"items": [{"id": format!("{is_later}{earlier}")}], "at": "same"})),
    });
    let words = format!("{} --each '$.items[*]' --cursor 'scroll=$.at' {FAST}", site.url("/"));
    Folder::new().scrape(&words).exits(0).says("the site may have moved on (--total checks that): 1");
}
