//! `--key`: repeated rows, and with `--changes` the items that are new, changed or gone.

use crate::changes::EditableSite;
use crate::support::*;

const LISTING: &str = "--each p --select sku=b --select price=i --next link --key sku";

/// `items` is like `a=1 b=2`, and `next` is a path or empty.
fn page(items: &str, next: &str) -> String {
    let item = |(sku, price)| format!("<p><b>{sku}</b><i>{price}</i><a href=/item/{sku}></a></p>");
    let items: String = items.split(' ').filter_map(|item| item.split_once('=')).map(item).collect();
    if next.is_empty() { items } else { format!("{items}<link href={next}>") }
}

/// Each record as `change sku price previous`, sorted.
pub fn describe(records: &[Value]) -> Vec<String> {
    let one = |record: &Value| {
        let parts = [&record["change"], &record["fields"]["sku"], &record["fields"]["price"], &record["previous"]];
        let parts = parts.into_iter().filter(|part| !part.is_null());
        parts.map(|part| part.as_str().map_or(part.to_string(), String::from)).collect::<Vec<_>>().join(" ")
    };
    sorted(records.iter().map(one).collect())
}

fn night(folder: &Folder, words: &str, status: i32) -> Vec<String> {
    folder.scrape(&format!("{words} --changes seen.db -o results.jsonl --overwrite {ONCE}")).exits(status);
    describe(&folder.results())
}

fn shop() -> (EditableSite, Folder, String) {
    let pages = EditableSite::new(&[("/1", &page("a=1 b=1", "/2")), ("/2", &page("c=1 d=1", ""))]);
    let folder = Folder::new();
    let words = format!("{} {LISTING}", pages.site.url("/1"));
    assert_eq!(night(&folder, &words, 0), ["new a 1", "new b 1", "new c 1", "new d 1"]);
    (pages, folder, words)
}

#[test]
fn items_are_new_changed_or_gone_once() {
    let (pages, folder, words) = shop();
    pages.set("/1", &page("x=1 c=2", "/2"));
    pages.set("/2", &page("b=1 d=1", ""));
    assert_eq!(night(&folder, &words, 0), [r#"changed c 2 {"price":"1"}"#, "gone a 1", "new x 1"]);
    assert!(night(&folder, &words, 0).is_empty() && pages.last_was_conditional("/2"));
    pages.set("/1", &page("c=1", ""));
    assert_eq!(night(&folder, &words, 0), [r#"changed c 1 {"price":"2"}"#, "gone b 1", "gone d 1", "gone x 1"]);
    // The second page would answer 304, although its items were reported as gone.
    pages.set("/1", &page("c=1", "/2"));
    let outcome = folder.scrape(&format!("{words} --changes seen.db -o -")).exits(0).says("items: new 2");
    assert_eq!(describe(&outcome.records()), ["new b 1", "new d 1"]);
}

#[test]
fn nothing_is_gone_until_every_page_was_read() {
    let (pages, folder, words) = shop();
    pages.set("/1", &page("b=1", "/2"));
    assert!(night(&folder, &format!("{words} --max-pages 1"), 0).is_empty());
    pages.set("/2", "500");
    assert!(night(&folder, &words, 1).is_empty());
    folder.scrape("--from-dlq failed.jsonl").exits(1).says("start URLs with unread pages");
    pages.set("/2", &page("c=1 d=1", ""));
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!(describe(&folder.results()), ["gone a 1"]);
    assert!(night(&folder, &words, 0).is_empty());
    assert!(night(&folder, &format!("{words} --exclude /2$"), 0).is_empty());
    assert!(night(&folder, &words, 0).is_empty());
}

#[test]
fn a_listing_that_has_lost_all_its_items_is_not_unchanged() {
    let (pages, folder, words) = shop();
    pages.set("/1", "<h1>Our new design</h1>");
    folder.scrape(&format!("{words} --changes seen.db -o - {ONCE}")).says("pages: changed 1");
}

#[test]
fn a_replay_after_a_later_night_reports_nothing_as_gone() {
    let (pages, folder, words) = shop();
    pages.set("/2", "500");
    night(&folder, &words, 1);
    pages.set("/1", &page("a=1 b=1 x=1", "/2"));
    pages.set("/2", &page("c=1 d=1", ""));
    folder.scrape(&format!("{words} --changes seen.db -o later.jsonl")).exits(0);
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!((describe(&folder.records("later.jsonl")), folder.results()), (vec!["new x 1".into()], Vec::new()));
}

#[test]
fn each_start_url_has_its_own_items() {
    let pages = EditableSite::new(&[("/a", &page("a=1", "")), ("/b", &page("b=1", "")), ("/c", &page("c=1", ""))]);
    let folder = Folder::listing(&pages.site.urls("/a /b /c"));
    let words = format!("urls.txt {LISTING}");
    night(&folder, &words, 0);
    pages.remove("/a");
    pages.set("/b", "500");
    folder.write("urls.txt", pages.site.urls("/a /b").join("\n"));
    assert_eq!(night(&folder, &words, 1), ["gone a 1"]);
    assert!(night(&folder, &words, 1).is_empty());
}

#[test]
fn a_key_may_be_on_the_detail_page() {
    let (pages, folder, _) = shop();
    ["a", "b", "c", "d"].iter().for_each(|sku| pages.set(&format!("/item/{sku}"), &format!("<b>{sku}</b>")));
    let flags = "--each p --select price=i --next link --detail a --detail-select sku=b --key sku";
    let words = format!("{} {flags}", pages.site.url("/1"));
    assert_eq!(night(&folder, &words, 0).len(), 4);
    pages.set("/1", &page("a=2 b=1", "/2"));
    pages.remove("/item/d");
    assert_eq!(night(&folder, &words, 0), [r#"changed a 2 {"price":"1"}"#, "gone d 1"]);
    assert!(night(&folder, &words, 0).is_empty() && pages.last_was_conditional("/item/a"));
}

#[test]
fn a_broken_link_does_not_keep_a_crawl_from_being_complete() {
    let pages = EditableSite::new(&[("/", &page("a=1 b=1", "")), ("/item/a", &page("a=1", ""))]);
    let folder = Folder::new();
    let words = format!("{} --crawl --each p --select sku=b --select price=i --key sku", pages.site.url("/"));
    assert_eq!(night(&folder, &words, 1), ["new a 1", "new b 1"]);
    pages.set("/", &page("b=1", ""));
    assert_eq!(night(&folder, &words, 1), ["gone a 1"]);
}

#[test]
fn repeated_rows_are_dropped_in_a_replay_too() {
    let pages = EditableSite::new(&[("/1", &page("a=1 b=1 a=1 b=2 =5 =5", "/2")), ("/2", "500")]);
    let folder = Folder::new();
    folder.scrape(&format!("{} {LISTING} -o out.csv --summary s.json {ONCE}", pages.site.url("/1"))).exits(1);
    assert_has(&folder.json("s.json")["items"], json!({"repeated_rows": 1, "repeated_keys": 1, "blank_keys": 2}));
    pages.set("/2", &page("b=2 c=1", ""));
    folder.scrape("--from-dlq failed.jsonl").exits(0).says("were dropped: 1");
    assert_eq!(column(&folder.records("out.csv"), "price"), ["1", "1", "1", "2", "5", "5"]);
}

#[test]
fn each_step_has_its_own_key_and_a_parent_row_may_move() {
    let pages = EditableSite::new(&[
        ("/1", &page("a=1 b=1 a=1", "")),
        ("/item/a", &page("a=5", "")),
        ("/item/b", &page("b=6", "")),
        ("/item/x", &page("x=6", "")),
    ]);
    let folder = Folder::new();
    let fields = "each = 'p'\nselect = { sku = 'b', price = 'i' }";
    let child = format!("from = 'products'\nlink = 'a'\n{fields}");
    let steps =
        format!("[step.products]\n{fields}\nkey = 'sku'\n[step.offers]\n{child}\nkey = 'sku'\n[step.plain]\n{child}");
    folder.write("job.toml", steps);
    let words = format!("{} --config job.toml", pages.site.url("/1"));
    assert_eq!(describe(&folder.scrape(&words).exits(0).records()), ["a 1", "a 5", "a 5", "b 1", "b 6", "b 6"]);

    pages.set("/1", &page("a=1 b=1", ""));
    assert_eq!(night(&folder, &words, 0).len(), 6);
    pages.set("/1", &page("x=1 a=1", ""));
    assert_eq!(night(&folder, &words, 0), ["gone b 1", "gone b 6", "new x 1", "new x 6", "new x 6"]);
    assert_eq!(column(&folder.results(), "step"), ["offers", "offers", "plain", "products", "products"]);
    assert!(pages.last_was_conditional("/item/a"));
}

#[test]
fn a_key_that_cannot_work_is_refused() {
    let folder = Folder::listing(&["http://a.test/".into()]);
    folder.assert_refuses("urls.txt --select sku=b --key skew", "--key names skew");
    folder.assert_refuses("urls.txt --select sku=b --key sku,", "an empty name");
    folder.assert_refuses("queue work --queue redis://a.test --select sku=b --key sku", "--key");
}

#[test]
fn nothing_is_gone_after_a_night_that_finds_nothing() {
    let (pages, folder, words) = shop();
    pages.set("/1", "<h1>Our new design</h1><div>a</div><div>b</div>");
    assert!(night(&folder, &words, 1).is_empty());
    pages.set("/1", &page("a=1 b=1", "/2"));
    assert!(night(&folder, &words, 0).is_empty());
}

#[test]
fn nothing_is_gone_while_the_sites_own_total_is_not_reached() {
    let (pages, folder, words) = shop();
    let words = format!("{words} --total u");
    pages.set("/1", &(page("a=1 b=1", "/2") + "<u>4</u>"));
    assert!(night(&folder, &words, 0).is_empty());
    pages.set("/2", &page("c=1", ""));
    assert!(night(&folder, &words, 1).is_empty());
    pages.set("/1", &(page("a=1 b=1", "/2") + "<u>3</u>"));
    assert_eq!(night(&folder, &words, 0), ["gone d 1"]);
}

#[test]
fn the_items_behind_a_block_page_are_not_gone() {
    let pages = EditableSite::new(&[("/1", &page("a=1", "")), ("/2", &page("b=1", ""))]);
    let (folder, words) =
        (Folder::new(), format!("{} {} {LISTING} {FAST}", pages.site.url("/1"), pages.site.url("/2")));
    assert_eq!(night(&folder, &words, 0).len(), 2);
    pages.set("/2", "<html><title>Just a moment</title><body>Please verify you are human</body></html>");
    assert!(night(&folder, &words, 0).is_empty());
}

#[test]
fn a_known_page_is_not_gone_when_its_copy_is_read_first() {
    let pages = EditableSite::new(&[("/", "<a href=a></a>"), ("/a", "<b>tea</b>"), ("/b", "<b>tea</b>")]);
    let (folder, words) = (Folder::new(), format!("{} --crawl -c 1 --select sku=b --key url", pages.site.url("/")));
    night(&folder, &words, 0);
    pages.set("/", "<a href=b></a><a href=a></a>");
    assert!(!night(&folder, &words, 0).contains(&"gone tea".to_owned()));
    pages.set("/", "<a href=a></a><a href=b></a>");
    assert!(night(&folder, &words, 0).is_empty());
}

#[test]
fn a_copy_is_not_new_for_being_read_first_but_is_once_its_original_has_gone() {
    let pages = EditableSite::new(&[("/", "<a href=a></a><a href=b></a>"), ("/a", "<b>tea</b>"), ("/b", "<b>tea</b>")]);
    let folder = Folder::new();
    let words = format!("{} --crawl -c 1 --select sku=b --key url", pages.site.url("/"));
    night(&folder, &words, 0);
    let is_a_first = column(&folder.results(), "url").contains(&pages.site.url("/a"));
    pages.set("/", "<a href=b></a><a href=a></a>");
    assert!(night(&folder, &words, 0).is_empty());
    pages.remove(if is_a_first { "/a" } else { "/b" });
    assert_eq!(night(&folder, &words, 0), ["gone tea", "new tea"]);
}
