//! A crawl of any link graph gives each page once, by however many URLs it is reached.

use proptest::prelude::*;
use proptest::sample::select;
use url::Url;

use super::run::{Answer, Run, number};

/// How a link names its page.
#[derive(Clone, Copy, Debug)]
enum Form {
    Plain,
    Www,
    Https,
    Case,
    Escaped,
    Index,
    NoSlash,
    Session,
    /// The page has a `rel=canonical`.
    Canonical,
    Redirect,
}

const FORMS: [Form; 10] = {
    use Form::*;
    [Plain, Www, Https, Case, Escaped, Index, NoSlash, Session, Canonical, Redirect]
};

/// Each page's links.
type Graph = Vec<Vec<(usize, Form)>>;

fn link(page: usize, form: Form, request: usize) -> String {
    match form {
        Form::Plain => format!("/p/{page}/"),
        Form::Www => format!("http://www.a.test/p/{page}/"),
        Form::Https => format!("https://a.test/p/{page}/"),
        Form::Case => format!("/P/{page}/"),
        Form::Escaped => format!("/%70/{page}/"),
        Form::Index => format!("/p/{page}/index.html"),
        Form::NoSlash => format!("/p/{page}"),
        Form::Session => format!("/p/{page}/?PHPSESSID={request}"),
        Form::Canonical => format!("/offers?id={page}"),
        Form::Redirect => format!("/old/{page}"),
    }
}

/// Every body has a fresh token, so no two are identical.
fn answer(graph: &Graph, url: &Url, request: usize) -> Answer {
    let in_path = url.path().split('/').nth(2).and_then(|page| page.parse().ok());
    let page = in_path.or(number(url, "id").map(|id| id as usize)).unwrap();
    if url.path().starts_with("/old") {
        return (301, link(page, Form::Plain, 0));
    }
    let links =
        graph[page].iter().map(|&(to, form)| format!("<a href='{}'>on</a>", link(to % graph.len(), form, request)));
    let head = format!("<link rel=canonical href='http://a.test/p/{page}/'><script>token={request}</script>");
    (200, format!("{head}<h1>{page}</h1>{}", links.collect::<String>()))
}

fn reachable(graph: &Graph) -> Vec<u32> {
    let mut found = std::collections::BTreeSet::from([0]);
    for _ in graph {
        found.extend(found.clone().into_iter().flat_map(|page| &graph[page]).map(|(to, _)| to % graph.len()));
    }
    found.into_iter().map(|page| page as u32).collect()
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn a_crawl_with_one_fault_gives_each_page_once_after_a_replay(
        graph in prop::collection::vec(prop::collection::vec((0..12usize, select(FORMS.to_vec())), 0..5), 1..12),
        at_request in 1..20usize,
        times in 0..3usize,
    ) {
        let mut run = Run::new("--crawl --scope host --select id=h1", "http://a.test/p/0/");
        let mut requests = 0;
        let mut site = |url: &Url, _: &str| {
            requests += 1;
            let fails = (at_request..at_request + times).contains(&requests);
            if fails { (503, String::new()) } else { answer(&graph, url, requests) }
        };
        run.finish(&mut site);
        run.finish(&mut site);
        prop_assert_eq!((run.sorted_ids(), run.letters.len()), (reachable(&graph), 0));
    }
}

#[test]
fn a_copy_leads_on_if_its_links_lead_elsewhere() {
    for (flags, ids) in [("", &[0, 1, 2, 3][..]), ("--keep-duplicates", &[0, 1, 1, 2, 3])] {
        let mut run = Run::new(&format!("--crawl --select id=h1 {flags}"), "http://a.test/");
        run.finish(|url, _| match url.path() {
            "/" => (200, "<h1>0</h1><a href=a/></a><a href=b/></a>".into()),
            "/a/" | "/b/" => (200, "<h1>1</h1><a href=leaf></a>".into()),
            path => (200, format!("<h1>{}</h1>", if path == "/a/leaf" { 2 } else { 3 })),
        });
        assert_eq!(run.sorted_ids(), ids);
    }
}

#[test]
fn a_site_that_gives_one_page_for_every_path_ends_at_once() {
    let mut run = Run::new("--crawl --keep-duplicates --select id=h1", "http://a.test/");
    run.finish(|_, _| (200, "<h1>0</h1><a href=x/></a><a href=y/></a>".into()));
    assert_eq!(run.requests, 3);
}

#[test]
fn sitemaps_are_looked_for_until_one_is_found() {
    for (robots, found_at, letter) in [
        ("", "/wp-sitemap.xml", None),
        ("Sitemap: /old.xml", "/sitemap.xml", None),
        ("Sitemap: /sitemap.xml", "/sitemap_index.xml", None),
        ("", "/nowhere", Some("/sitemap.xml")),
        ("Sitemap: /old.xml", "/nowhere", Some("/old.xml")),
        ("Sitemap: /old.xml\nSitemap: /new.xml", "/new.xml", Some("/old.xml")),
    ] {
        for missing in [404, 200] {
            let mut run = Run::new("--sitemap --select id=h1", "http://a.test/");
            run.finish(|url, _| match url.path() {
                "/robots.txt" => (200, robots.into()),
                "/1" => (200, "<h1>1</h1>".into()),
                path if path == found_at => (200, "http://a.test/1".into()),
                _ => (missing, "<html><h1>Not found".into()),
            });
            let letters: Vec<_> = run.letters.iter().map(|(job, _)| job.url.replace("http://a.test", "")).collect();
            assert_eq!(letters, Vec::from_iter(letter), "{robots}");
            assert_eq!(run.ids.len(), usize::from(found_at != "/nowhere"), "{robots}");
        }
    }
}

#[test]
fn a_path_that_repeats_a_segment_is_followed_while_its_pages_are_new() {
    let mut run = Run::new("--crawl --select id=h1", "http://a.test/");
    run.finish(|url, _| {
        let depth = url.path().matches("/1").count();
        (200, format!("<h1>{depth}</h1>{}", if depth < 6 { "<a href=1/></a>" } else { "" }))
    });
    assert_eq!(run.sorted_ids(), [0, 1, 2, 3, 4, 5, 6]);

    let mut trap = Run::new("--crawl --select id=h1", "http://a.test/");
    trap.finish(|url, _| (200, format!("<h1>0</h1><p>Nothing at {}</p><a href=a/></a><a href=b/></a>", url.path())));
    assert!(trap.requests < 100, "{}", trap.requests);
}
