//! `--changes`: only what differs from the last finished run is written.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::support::*;

/// A site whose pages a test can edit. It answers conditional requests, unless the path starts with `/plain`.
pub struct EditableSite {
    pub site: Site,
    pages: Arc<Mutex<HashMap<String, String>>>,
}

impl EditableSite {
    pub fn new(pages: &[(&str, &str)]) -> Self {
        let shared: Arc<Mutex<HashMap<String, String>>> = Arc::default();
        let site = Site::new({
            let pages = shared.clone();
            move |hit| {
                let Some(page) = pages.lock().unwrap().get(&hit.path).cloned() else { return Reply::status(404) };
                let tag = format!("\"{:x}\"", xxhash_rust::xxh3::xxh3_64(page.as_bytes()));
                match &*page {
                    "hang" => Reply::Stall(Vec::new()),
                    "500" => Reply::status(500),
                    _ if hit.path.starts_with("/plain") => Reply::html(page),
                    _ if hit.header("if-none-match") == Some(&tag) => Reply::status(304),
                    _ => Reply::html(page).header("ETag", &tag),
                }
            }
        });
        let site = Self { site, pages: shared };
        pages.iter().for_each(|(path, page)| site.set(path, page));
        site
    }

    pub fn set(&self, path: &str, page: &str) {
        self.pages.lock().unwrap().insert(path.into(), page.into());
    }

    pub fn remove(&self, path: &str) {
        self.pages.lock().unwrap().remove(path);
    }

    pub fn last_was_conditional(&self, path: &str) -> bool {
        self.site.hits("").iter().rfind(|hit| hit.path == path).unwrap().header("if-none-match").is_some()
    }
}

/// Each record as `change path fields`, sorted.
fn describe(records: &[Value]) -> Vec<String> {
    let one = |record: &Value| {
        let path = record["url"].as_str().unwrap().rsplit('/').next().unwrap();
        let fields = record["fields"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(_, value)| format!(" {}", value.as_str().unwrap_or("-")));
        format!("{} /{path}{}", record["change"].as_str().unwrap(), fields.collect::<String>())
    };
    sorted(records.iter().map(one).collect())
}

fn night(folder: &Folder, words: &str) -> Vec<String> {
    folder.scrape(&format!("{words} --changes seen.db -o results.jsonl --overwrite {FAST}")).exits(0);
    describe(&folder.results())
}

#[test]
fn pages_are_new_then_changed_or_gone_then_silent() {
    let pages = EditableSite::new(&[
        ("/same", "<b>1</b>"),
        ("/plain", "<b>1</b>"),
        ("/rises", "<b>1</b>"),
        ("/goes", "<b>1</b>"),
    ]);
    let (folder, words) = (Folder::listing(&pages.site.urls("/same /plain /rises /goes")), "urls.txt --select price=b");
    assert_eq!(night(&folder, words), ["new /goes 1", "new /plain 1", "new /rises 1", "new /same 1"]);
    pages.set("/plain", "<b>1</b> with another advert");
    pages.set("/rises", "<b>2</b>");
    pages.remove("/goes");
    assert_eq!(night(&folder, words), ["changed /rises 2", "gone /goes -"]);
    assert!(pages.last_was_conditional("/same"));
    assert!(night(&folder, words).is_empty() && folder.letters().is_empty());
    pages.set("/goes", "<b>1</b>");
    pages.set("/rises", "<b>1</b>");
    assert_eq!(night(&folder, words), ["changed /rises 1", "new /goes 1"]);
    assert_eq!(night(&folder, "urls.txt --select cost=b").len(), 4);
}

#[test]
fn without_fields_the_body_is_compared_and_a_page_that_was_never_there_is_a_dead_letter() {
    let large = "x".repeat(200_000);
    let pages = EditableSite::new(&[("/plain1", &large), ("/plain2", &large)]);
    let folder = Folder::listing(&pages.site.urls("/plain1 /plain2 /never"));
    let run =
        || describe(&folder.scrape(&format!("urls.txt --no-body --changes seen.db -o - {ONCE}")).exits(1).records());
    assert_eq!(run().len(), 2);
    pages.set("/plain2", &format!("{}y", &large[1..]));
    assert_eq!(run(), ["changed /plain2"]);
    assert_eq!(column(&folder.letters(), "status"), ["404"]);
}

#[test]
fn pagination_and_details_get_past_unchanged_pages() {
    let item = |name: &str| format!(r#"<p><a href="/{name}">{name}</a></p>"#);
    let next = r#"<link rel=next href="/2">"#;
    let pages = EditableSite::new(&[
        ("/1", &[&item("a"), &item("b"), next].concat()),
        ("/2", &[item("c"), r#"<p><a href="/a">also a</a></p>"#.into()].concat()),
    ]);
    ["/a", "/b", "/c", "/d"].iter().for_each(|path| pages.set(path, "<b>1</b>"));
    let words =
        format!("{} --each p --select name=a --next link --detail a --detail-select price=b", pages.site.url("/1"));
    let folder = Folder::new();
    assert_eq!(night(&folder, &words).len(), 4);
    assert!(night(&folder, &words).is_empty());
    pages.set("/c", "<b>2</b>");
    assert_eq!(night(&folder, &words), ["changed /c c 2"]);
    assert!(["/1", "/2", "/a"].iter().all(|path| pages.last_was_conditional(path)));
    // A new item pushes an old one on to the next page, and another is renamed.
    pages.set("/1", &[&item("d"), &item("a"), next].concat());
    pages.set("/2", &[item("b"), r#"<p><a href="/c">renamed</a></p>"#.into()].concat());
    assert_eq!(night(&folder, &words), ["changed /c renamed 2", "new /d d 1"]);
}

#[test]
fn only_the_new_items_of_a_page_are_written() {
    let pages = EditableSite::new(&[("/?page=1", "<p>a<p>b"), ("/?page=2", "<p>c")]);
    let (folder, words) =
        (Folder::new(), format!("'{}' --each p --select name=:scope --page-param page", pages.site.url("/?page=1")));
    assert_eq!(night(&folder, &words).len(), 3);
    pages.set("/?page=2", "<p>d<p>c");
    pages.set("/?page=3", "<p>e");
    assert_eq!(night(&folder, &words), ["changed /?page=2 d", "new /?page=3 e"]);
}

#[test]
fn an_item_may_move_between_pages_but_one_more_copy_is_a_change() {
    let page = |names: &str| format!("{}<link rel=next href=/2>", names.replace(' ', "<p>"));
    let pages = EditableSite::new(&[("/1", &page(" a b")), ("/2", "<p>c<p>d")]);
    let folder = Folder::new();
    let words = format!("{} --each p --select name=:scope --next link", pages.site.url("/1"));
    assert_eq!(night(&folder, &words).len(), 4);
    pages.set("/1", &page(" x a"));
    pages.set("/2", "<p>b<p>c<p>d");
    assert_eq!(night(&folder, &words), ["changed /1 x"]);
    pages.set("/1", &page(" d a"));
    assert_eq!(night(&folder, &words), ["changed /2 d"]);
    assert!(night(&folder, &format!("{words} --max-pages 1")).is_empty());
    pages.set("/1", &page(" x a"));
    assert_eq!(night(&folder, &words), ["changed /1 x"]);

    pages.remove("/2");
    folder.scrape(&format!("{words} --changes seen.db -o results.jsonl --overwrite {ONCE}")).exits(1);
    assert_eq!((folder.results().len(), column(&folder.letters(), "status")), (0, vec!["404".into()]));
}

#[test]
fn flags_that_only_choose_pages_leave_known_pages_known() {
    let pages = EditableSite::new(&[("/", "<a href=a></a><a href=b></a>"), ("/a", "1"), ("/b", "1")]);
    let folder = Folder::new();
    let words = format!("{} --crawl", pages.site.url("/"));
    assert_eq!(night(&folder, &format!("{words} --exclude /a$")), ["new /", "new /b"]);
    assert_eq!(night(&folder, &format!("{words} --include /a$ --scope host --depth 3")), ["new /a"]);
    assert!(night(&folder, &words).is_empty());
}

#[test]
fn validators_are_not_sent_for_another_variant() {
    let site = Site::new(|hit| match hit.header("if-none-match") {
        Some(_) => Reply::status(304),
        None => Reply::html(hit.header("accept-language").unwrap())
            .header("ETag", "\"1\"")
            .header("Vary", "Accept-Language"),
    });
    let folder = Folder::new();
    let rows =
        ["de", "de", "fr"].map(|it| night(&folder, &format!("{} -H 'Accept-Language: {it}'", site.url("/"))).len());
    assert_eq!((rows, site.hits("")[1].header("if-none-match")), ([1, 0, 1], Some("\"1\"")));
}

#[test]
fn a_crawl_gets_past_unchanged_pages_and_reads_them_again_for_other_links() {
    let pages = EditableSite::new(&[
        ("/", "<a href=a></a><i><a href=c></a></i>"),
        ("/a", "<i><a href=b></a></i>"),
        ("/b", "1"),
        ("/c", "3"),
    ]);
    let (folder, words) = (Folder::new(), format!("{} --crawl", pages.site.url("/")));
    assert_eq!(night(&folder, &format!("{words} --links 'i a'")), ["new /", "new /c"]);
    assert_eq!(night(&folder, &words), ["new /a", "new /b"]);
    pages.set("/b", "2");
    assert_eq!(night(&folder, &words), ["changed /b"]);
    assert!(pages.last_was_conditional("/") && pages.last_was_conditional("/a"));
}

#[test]
fn only_a_finished_run_is_remembered_and_only_one_run_has_the_file() {
    let pages = EditableSite::new(&[("/a", "1"), ("/b", "hang")]);
    let folder = Folder::listing(&pages.site.urls("/a /b"));
    let running = folder.start("urls.txt --changes seen.db --timeout 1m");
    wait_until("a page is recorded", || !folder.bytes("results.jsonl").is_empty());
    folder.scrape("urls.txt --changes seen.db -o other.jsonl").exits(2).says("another run is using it");
    running.kill();
    pages.set("/b", "1");
    assert_eq!(night(&folder, "urls.txt"), ["new /a", "new /b"]);
}

#[test]
fn append_checks_every_job_again_and_a_replay_is_remembered() {
    let pages = EditableSite::new(&[("/a", "1"), ("/b", "1"), ("/c", "500")]);
    let (folder, words) =
        (Folder::listing(&pages.site.urls("/a /b /c")), format!("urls.txt --changes seen.db --append {ONCE}"));
    folder.scrape(&words).exits(1);
    pages.set("/c", "1");
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    pages.set("/a", "2");
    folder.scrape(&words).exits(0).says("changed 1, unchanged 2");
    assert_eq!(describe(&folder.results()), ["changed /a", "new /a", "new /b", "new /c"]);
}

#[test]
fn each_request_body_is_a_page_of_its_own_and_gets_no_validators() {
    let pages = EditableSite::new(&[("/search", "1")]);
    let (folder, url) = (Folder::new(), pages.site.url("/search"));
    let counts = ["q=a", "q=b", "q=a"].map(|form| night(&folder, &format!("{url} -d {form}")).len());
    assert_eq!((counts, pages.last_was_conditional("/search")), ([1, 1, 0], false));
}

#[test]
fn an_unchanged_download_is_not_fetched_again() {
    let pages = EditableSite::new(&[("/a.txt", "1"), ("/b.txt", "1"), ("/plain.txt", "1")]);
    let folder = Folder::listing(&pages.site.urls("/a.txt /b.txt /plain.txt"));
    assert_eq!(night(&folder, "urls.txt --download dl").len(), 3);
    pages.set("/b.txt", "2");
    assert_eq!(night(&folder, "urls.txt --download dl"), ["changed /b.txt"]);
    assert!(pages.last_was_conditional("/a.txt"));
    assert_eq!((crate::downloads::names_in(&folder, "dl").len(), folder.text("dl/b.txt")), (3, "2".into()));
    std::fs::remove_file(folder.path("dl/a.txt")).unwrap();
    assert!(night(&folder, "urls.txt --download dl").is_empty());
    assert_eq!((folder.text("dl/a.txt"), pages.last_was_conditional("/b.txt")), ("1".into(), true));
    assert!(night(&folder, "urls.txt --download other").is_empty());
    assert_eq!(crate::downloads::names_in(&folder, "other"), ["a.txt", "b.txt", "plain.txt"]);
}

#[test]
fn a_damaged_file_is_refused() {
    let pages = EditableSite::new(&[("/a", "1")]);
    let folder = Folder::listing(&pages.site.urls("/a"));
    night(&folder, "urls.txt");
    let good = folder.bytes("seen.db");
    let mut one_letter = good.clone();
    for start in memchr::memmem::find_iter(&good, b"seen_at") {
        one_letter[start] = b'x';
    }
    let overwritten = [&good[..4096], &vec![0xff; good.len() - 4096]].concat();
    for damaged in [&one_letter, &overwritten, &good[..good.len() / 2], &good[..100]] {
        folder.write("seen.db", damaged);
        folder.scrape("urls.txt --changes seen.db --overwrite").exits(2).says("it is damaged");
        assert_eq!(folder.results().len(), 1);
    }
}

#[test]
fn another_file_is_never_taken_for_the_changes() {
    let folder = Folder::listing(&["http://a.test/".into()]);
    folder.write("notes.txt", "my notes");
    folder.assert_refuses("urls.txt --changes notes.txt", "scrape did not write it");
    folder.assert_refuses("urls.txt --changes results.jsonl", "is both");
    folder.assert_refuses("queue work --queue redis://a.test --changes seen.db", "--changes");
}

#[test]
fn the_recipe_writes_each_nights_new_prices() {
    let product = |price: &str| format!("<div class=product><h3>Tea {price}</h3><b class=price>{price}</b></div>");
    let pages = EditableSite::new(&[("/tea", &(product("1") + "<a class=next href=2></a>")), ("/2", &product("2"))]);
    let recipe = crate::docs::recipe_on("A nightly diff", &pages.site);
    let folder = Folder::new();
    let prices = |day: &str| {
        folder.shell(&format!("date() {{ echo {day}; }}; {recipe}")).exits(0);
        column(&folder.records(&format!("tea-{day}.csv")), "price")
    };
    assert_eq!(prices("monday"), ["1", "2"]);
    pages.set("/2", &product("2").replace(">2<", ">3<"));
    assert_eq!(prices("tuesday"), ["3"]);
    assert!(prices("wednesday").is_empty());
    pages.set("/2", &product("4"));
    assert_eq!(prices("thursday"), ["3", "4"]);
    let changes = |day: &str| column(&folder.records(&format!("tea-{day}.csv")), "change");
    assert_eq!(changes("tuesday"), ["changed"]);
    assert_eq!(changes("thursday"), ["gone", "new"]);
}

#[test]
fn a_page_that_gains_a_link_header_leads_on() {
    let site = Site::new(|hit| match (&*hit.path, hit.header("if-none-match")) {
        (_, Some(_)) => Reply::status(304),
        ("/1", _) if hit.mended => Reply::html("1").header("ETag", "\"a\"").header("Link", "</2>; rel=next"),
        _ => Reply::html("1").header("ETag", "\"a\""),
    });
    let (folder, words) = (Folder::new(), format!("{} --next-link", site.url("/1")));
    assert_eq!(night(&folder, &words), ["new /1"]);
    site.mend();
    assert_eq!(night(&folder, &words), ["new /2"]);
}

#[test]
fn an_item_whose_detail_page_is_gone_is_still_compared() {
    let pages = EditableSite::new(&[("/", "<p><a href=/a>1</a>"), ("/a", "<b>x</b>")]);
    let (folder, words) =
        (Folder::new(), format!("{} --each p --select price=a --detail a --detail-select upc=b", pages.site.url("/")));
    night(&folder, &words);
    pages.remove("/a");
    assert_eq!(night(&folder, &words), ["gone /a 1 -"]);
    assert!(night(&folder, &words).is_empty());
    pages.set("/", "<p><a href=/a>2</a>");
    assert_eq!(night(&folder, &words), ["gone /a 2 -"]);
}

#[test]
fn a_run_that_finishes_late_does_not_undo_a_later_one() {
    let pages = EditableSite::new(&[("/a", "old"), ("/b", "hang")]);
    let (folder, late) =
        (Folder::listing(&pages.site.urls("/a /b")), "urls.txt --changes seen.db --timeout 1m -o late.jsonl");
    let running = folder.start(late);
    wait_until("a page is recorded", || folder.text("late.jsonl").ends_with('\n'));
    running.kill();
    pages.set("/a", "new");
    pages.set("/b", "1");
    night(&folder, "urls.txt");
    folder.scrape(late).exits(0);
    pages.set("/a", "old");
    assert_eq!(night(&folder, "urls.txt"), ["changed /a"]);
}
