//! The jobs that the kill tests run. In each, some pages fail until the site is mended, and one fails for good.

use std::collections::BTreeSet;

use rand::prelude::*;

use crate::downloads::{content, file, names_in};
use crate::steps::{STORE, all_reviews, joined, store};
use crate::support::shop::*;
use crate::support::*;

pub struct Scenario {
    pub site: Site,
    pub folder: Folder,
    /// The command, without its `-o`.
    pub words: String,
    pub max_hits_between_kills: usize,
    /// Asserts that the output with this name and the dead letters hold every row exactly once.
    pub check: fn(&Scenario, &str, Stage),
}

/// What has just finished.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Run,
    Replay,
}

pub type NewScenario = fn(&mut StdRng) -> Scenario;

pub fn list(rng: &mut StdRng) -> Scenario {
    const PATHS: &str = "/page/*60 /500/*60 /gone/*10";
    // Pages this large fill a compressed member several times in a run.
    let site = Site::new(|hit| usual(hit).body("a \"page\",\n".repeat(3000)));
    let mut urls = site.urls(PATHS);
    urls.shuffle(rng);
    let check = |Scenario { site, folder, .. }: &Scenario, output: &str, stage| {
        folder.assert_accounts_for(output, &site.urls(PATHS));
        assert_eq!(folder.letters().len(), if stage == Stage::Run { 70 } else { 10 }, "{output}");
    };
    Scenario { folder: Folder::listing(&urls), site, words: "urls.txt".into(), max_hits_between_kills: 100, check }
}

/// A binary tree of pages that also link back up, and to each child through a redirect. Half of it is behind `/2`.
pub fn crawl(_: &mut StdRng) -> Scenario {
    const PAGES: usize = 127;
    let children = |n: usize| [2 * n + 1, 2 * n + 2].into_iter().filter(|&child| child < PAGES);
    let site = Site::new(move |hit| match hit.path[1..].parse() {
        Ok(2) if !hit.mended => Reply::status(500),
        Ok(n) => {
            let down: String = children(n).map(|child| format!("/old/{child} /{child} ")).collect();
            links(&format!("{down} /{} /0 /gone /{n}", n.saturating_sub(1) / 2))
        }
        Err(_) => hit.path.strip_prefix("/old").map_or(Reply::status(410), Reply::redirect),
    });
    let check = |Scenario { site, folder, .. }: &Scenario, output: &str, stage| {
        let is_behind_2 = |n: &usize| std::iter::successors(Some(*n), |&n| Some(n.checked_sub(1)? / 2)).any(|n| n == 2);
        let pages = (0..PAGES).filter(|n| stage == Stage::Replay || !is_behind_2(n));
        let urls = sorted(pages.map(|n| site.url(&format!("/{n}"))).collect());
        assert_eq!(column(&folder.records(output), "final_url"), urls, "{output}");
        let failed = if stage == Stage::Run { "/2 /gone /old/2" } else { "/gone" };
        assert_eq!(column(&folder.letters(), "url"), site.urls(failed), "{output}");
    };
    let words = format!("{} --crawl", site.url("/0"));
    Scenario { site, folder: Folder::new(), words, max_hits_between_kills: 40, check }
}

/// A sitemap leads to a paginated listing with detail pages. Its fourth page fails, and so does every seventh product.
pub fn catalogue(_: &mut StdRng) -> Scenario {
    const SHOP: Shop = Shop { pages: 6, per_page: 20 };
    let site = Site::new(|hit| match hit.path.strip_prefix("/product/").map(|n| n.parse::<u32>().unwrap()) {
        Some(0) => Reply::status(410),
        Some(n) if n % 7 == 0 && !hit.mended => Reply::status(500),
        None if hit.path == "/map" => Reply::html(urlset(hit, "/tea")),
        None if hit.number("page") == Some(4) && !hit.mended => Reply::status(500),
        _ => SHOP.answer(hit),
    });
    let check = |Scenario { folder, .. }: &Scenario, output: &str, stage| {
        let is_failed = |n: &usize| if stage == Stage::Run { n.is_multiple_of(7) } else { *n == 0 };
        let (failed, done): (Vec<_>, Vec<_>) = (0..if stage == Stage::Run { 60 } else { 120 }).partition(is_failed);
        let rows = sorted(done.iter().map(|n| format!("Tea {n} U{n}")).collect());
        assert_eq!(catalogue_rows(&folder.records(output)), rows, "{output}");
        let letters = folder.letters();
        let kept: Vec<_> = letters.iter().filter_map(|it| it["lineage"]["rows"].get(0).cloned()).collect();
        assert_eq!(fields(&kept, "name"), sorted(failed.iter().map(|n| format!("Tea {n}")).collect()), "{output}");
        assert_eq!(letters.len(), failed.len() + usize::from(stage == Stage::Run), "{output}");
    };
    let words = format!("{} --sitemap {CATALOGUE}", site.url("/map"));
    Scenario { site, folder: Folder::new(), words, max_hits_between_kills: 30, check }
}

/// Categories, their products and their reviews. The second category fails, and so does the last page of one product.
pub fn steps(_: &mut StdRng) -> Scenario {
    let site = Site::new(|hit| match &*hit.path {
        "/p/c0a?page=3" => Reply::status(410),
        "/c/c1" if !hit.mended => Reply::status(500),
        _ => store(hit, 4),
    });
    let check = |Scenario { folder, .. }: &Scenario, output: &str, stage| {
        let mut reviews = all_reviews(4);
        reviews.retain(|review| stage == Stage::Replay || !review.starts_with("c1 "));
        let records = folder.records(output);
        assert_eq!(records.len(), 4 + reviews.len() / 2 + reviews.len(), "{output}");
        assert_eq!(joined(&records), reviews, "{output}");
        assert_eq!(folder.letters().len(), if stage == Stage::Run { 2 } else { 1 }, "{output}");
    };
    let folder = Folder::listing(&site.urls("/"));
    folder.write("job.toml", STORE);
    Scenario { site, folder, words: "urls.txt --config job.toml".into(), max_hits_between_kills: 30, check }
}

/// Pages of 3,000 items, with a cursor in a POST body. A kill can fall in the middle of one page's records.
pub fn large_pages(_: &mut StdRng) -> Scenario {
    const ITEMS: usize = 3_000;
    let site = Site::new(|hit| match hit.body["at=".len()..].parse().unwrap_or(0) {
        1 if !hit.mended => Reply::status(500),
        2 => Reply::status(410),
        page => as_json(json!({"items": Vec::from_iter(page * ITEMS..(page + 1) * ITEMS), "next": page + 1})),
    });
    let check = |Scenario { folder, .. }: &Scenario, output: &str, stage| {
        let (ids, expected) =
            (fields(&folder.records(output), "id"), if stage == Stage::Run { ITEMS } else { 2 * ITEMS });
        assert_eq!(
            (ids.len(), BTreeSet::from_iter(&ids).len(), folder.letters().len()),
            (expected, expected, 1),
            "{output}"
        );
    };
    let flags = "-d 'at={{at}}' --cursor 'at=$.next' --each-json '$.items[*]' --select-json 'id=$' --columns id";
    Scenario {
        words: format!("{} {flags}", site.url("/")),
        site,
        folder: Folder::new(),
        max_hits_between_kills: 2,
        check,
    }
}

/// Files that all want the same name, and whose transfers are cut twice.
pub fn downloads(_: &mut StdRng) -> Scenario {
    const FILES: u8 = 24;
    let site = Site::new(|hit| match hit.path.split('/').nth(1).unwrap().parse().unwrap() {
        0 => Reply::status(410),
        n if n % 2 == 1 && !hit.mended => Reply::status(500),
        n => file(hit, &content(n, 25_000), "\"a\"", 10_000),
    });
    let urls = |site: &Site| Vec::from_iter((0..FILES).map(|n| site.url(&format!("/{n}/file.bin"))));
    let check = |Scenario { site, folder, .. }: &Scenario, output: &str, stage| {
        let records = folder.records(output);
        let letters = folder.letters().len();
        assert_eq!((names_in(folder, "dl").len(), records.len() + letters), (records.len(), FILES.into()), "{output}");
        assert_eq!(letters, if stage == Stage::Run { 13 } else { 1 }, "{output}: {:?}", folder.letters());
        for n in (1..FILES).filter(|n| stage == Stage::Replay || n % 2 == 0) {
            let path = of(&records, &site.url(&format!("/{n}/file.bin")))["body_path"].as_str().unwrap();
            assert!(folder.bytes(path) == content(n, 25_000), "{output}: {path}");
        }
    };
    let folder = Folder::listing(&urls(&site));
    Scenario { folder, site, words: "urls.txt --download dl".into(), max_hits_between_kills: 20, check }
}

/// The second night of a crawl. A third of its pages have changed, some have gone, and some fail.
pub fn changes(_: &mut StdRng) -> Scenario {
    const PAGES: usize = 60;
    const WORDS: &str = "urls.txt --crawl --no-robots --changes seen.db";
    // A page may be requested twice in one night, as a check.
    let first_night = std::sync::Arc::new(std::sync::Mutex::new(true));
    let night = first_night.clone();
    let site = Site::new(move |hit| {
        let n = hit.path[1..].parse::<usize>().unwrap();
        let is_first_night = *night.lock().unwrap();
        let tag = if n % 3 == 0 && !is_first_night { "\"new\"" } else { "\"old\"" };
        let children = [2 * n + 1, 2 * n + 2].into_iter().filter(|&child| child <= PAGES);
        match n {
            PAGES => Reply::status(403),
            50..55 if !is_first_night => Reply::status(410),
            30..50 if !is_first_night && !hit.mended => Reply::status(500),
            _ if hit.header("if-none-match") == Some(tag) => Reply::status(304),
            _ => Reply::html(children.fold(format!("{n} {tag}"), |page, child| format!("{page}<a href=/{child}></a>")))
                .header("ETag", tag),
        }
    });
    let folder = Folder::listing(&site.urls("/0"));
    folder.scrape(&format!("{WORDS} -o first.jsonl --dlq first-failed.jsonl {ONCE}")).exits(1);
    *first_night.lock().unwrap() = false;
    let check = |Scenario { site, folder, .. }: &Scenario, output: &str, stage| {
        let differs = |n: &usize| {
            (50..55).contains(n) || (n.is_multiple_of(3) && (stage == Stage::Replay || !(30..50).contains(n)))
        };
        let urls = sorted((0..PAGES).filter(differs).map(|n| site.url(&format!("/{n}"))).collect());
        assert_eq!(column(&folder.records(output), "url"), urls, "{output}");
        let next_night = folder.scrape(&format!("{WORDS} -o - --dlq next-failed.jsonl {ONCE}")).exits(1);
        assert_eq!(next_night.stdout, "", "{output}");
    };
    Scenario { folder, site, words: WORDS.into(), max_hits_between_kills: 30, check }
}

/// Pages behind redirects go into a cache, which must then give every record again without the site.
pub fn cache(_: &mut StdRng) -> Scenario {
    const PATHS: &str = "/old/*16 /500/*8 /gone";
    let site = Site::new(|hit| match hit.path.strip_prefix("/old") {
        Some(rest) => Reply::redirect(&format!("/page{rest}")),
        None => usual(hit),
    });
    let check = |Scenario { site, folder, .. }: &Scenario, output: &str, _| {
        folder.assert_accounts_for(output, &site.urls(PATHS));
        let offline = folder.scrape("urls.txt --cache c.warc.gz --offline -o - --dlq offline.jsonl").exits(1);
        assert_eq!(column(&offline.records(), "url"), column(&folder.records(output), "url"), "{output}");
    };
    let folder = Folder::listing(&site.urls(PATHS));
    Scenario { folder, site, words: "urls.txt --cache c.warc.gz".into(), max_hits_between_kills: 30, check }
}

/// The second night of a listing with `--key`. Its items have shifted, and its last page fails, so the replay finds
/// which are gone. Another start URL fails for good.
pub fn keyed_changes(_: &mut StdRng) -> Scenario {
    const PAGES: usize = 12;
    const PER_PAGE: usize = 20;
    const WORDS: &str = "urls.txt --each p --select sku=b --select price=i --next a --key sku --changes seen.db";
    let site = Site::new(|hit| {
        let is_first_night = hit.earlier == 0;
        let page = match hit.path[1..].parse::<usize>() {
            Err(_) => return Reply::status(403),
            Ok(PAGES) if !is_first_night && !hit.mended => return Reply::status(500),
            Ok(page) => page,
        };
        // Each page also repeats the first item of the next.
        let first = (page - 1) * PER_PAGE + if is_first_night { 0 } else { 30 };
        let item = |n: usize| format!("<p><b>{n}</b><i>{}</i>", u8::from(!is_first_night && n.is_multiple_of(10)));
        let next = if page < PAGES { format!("<a href=/{}></a>", page + 1) } else { String::new() };
        Reply::html((first..=first + PER_PAGE).map(item).collect::<String>() + &next)
    });
    let folder = Folder::listing(&site.urls("/1 /refused"));
    folder.scrape(&format!("{WORDS} -o first.jsonl --dlq first-failed.jsonl {ONCE}")).exits(1);
    let check = |Scenario { folder, .. }: &Scenario, output: &str, stage| {
        let last = 30 + (PAGES - usize::from(stage == Stage::Run)) * PER_PAGE;
        let change = |n: usize| match n {
            ..30 => (stage == Stage::Replay).then_some("gone"),
            _ if n > PAGES * PER_PAGE => Some("new"),
            _ => n.is_multiple_of(10).then_some("changed"),
        };
        let wanted = sorted((0..=last).filter_map(|n| Some(format!("{} {n}", change(n)?))).collect());
        let describe = |record: &Value| {
            let record = std::slice::from_ref(record);
            format!("{} {}", column(record, "change")[0], fields(record, "sku")[0])
        };
        assert_eq!(sorted(folder.records(output).iter().map(describe).collect()), wanted, "{output}");
        if stage == Stage::Replay {
            let next_night = folder.scrape(&format!("{WORDS} -o - --dlq next-failed.jsonl {ONCE}")).exits(1);
            assert_eq!(next_night.stdout, "", "{output}");
        }
    };
    Scenario { folder, site, words: WORDS.into(), max_hits_between_kills: 6, check }
}
