//! Refusals that arrive with status 200, and pages that only look like them.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::shop::{as_json, fields};
use crate::support::*;

/// It has no word that marks it as a block page.
const WALL: &str = "<center><p>Bitte warten Sie einen Augenblick</p></center>";

fn product(hit: &Hit) -> Reply {
    let next = hit.number("page").filter(|&page| page < 20).map(|page| format!("<a href=/p?page={}></a>", page + 1));
    Reply::html(format!("<title>Shop</title><h1>{}</h1><p>A fine tea.</p>{}", hit.path, next.unwrap_or_default()))
}

/// A site that gives `refusal` to the requests with these numbers, whatever they ask for.
fn refusing(numbers: Range<usize>, refusal: fn() -> Reply, page: fn(&Hit) -> Reply) -> Site {
    let requests = AtomicUsize::new(0);
    Site::new(move |hit| match &*hit.path {
        "/wait" => Reply::html(WALL),
        _ if numbers.contains(&requests.fetch_add(1, SeqCst)) => refusal(),
        _ => page(hit),
    })
}

fn wall() -> Reply {
    Reply::html(WALL)
}

fn assert_has_titles(folder: &Folder, count: usize) {
    let mut titles = sorted(fields(&folder.results(), "title"));
    titles.dedup();
    assert!(titles.len() == count && titles.iter().all(|title| title.starts_with('/')), "{titles:?}");
    assert_eq!(folder.results().len(), count);
}

#[test]
fn a_list_gets_every_page_whether_the_site_refuses_with_a_page_or_a_redirect() {
    let refusals: [fn() -> Reply; 4] = [
        wall,
        || Reply::redirect("/wait"),
        || Reply::html("").header("Refresh", "0; url=/wait"),
        || Reply::html(format!("<style>{}</style><h1>Un momento</h1>", "a { color: red }".repeat(5000))),
    ];
    for refusal in refusals {
        for flags in ["", "--select title=h1", "--select title=h1 --require title"] {
            let site = refusing(12..18, refusal, product);
            let folder = Folder::listing(&site.urls("/a*30"));
            folder.scrape(&format!("urls.txt {FAST} --per-domain 2 {flags}")).exits(0);
            if flags.is_empty() {
                assert_eq!(column(&folder.results(), "body").iter().filter(|it| it.contains("fine tea")).count(), 30);
            } else {
                assert_has_titles(&folder, 30);
            }
        }
    }
}

#[test]
fn a_refusal_ends_neither_a_chain_nor_a_crawl() {
    for flags in ["--next a", "--crawl --no-robots"] {
        let site = refusing(6..9, wall, product);
        let folder = Folder::new();
        folder.scrape(&format!("{} {FAST} {flags} --select title=h1 -o results.jsonl", site.url("/p?page=1"))).exits(0);
        assert_has_titles(&folder, 20);
    }
}

#[test]
fn an_error_in_a_chain_of_posts_is_retried_and_no_other_post_is_repeated() {
    let throttled = || as_json(json!({"errors": [{"message": "Throttled"}]}));
    let site = refusing(3..5, throttled, |hit| {
        let after = serde_json::from_str::<Value>(&hit.body).unwrap()["after"].as_u64().unwrap_or(0);
        as_json(json!({"items": [{"id": after}], "next": (after < 7).then_some(after + 1)}))
    });
    let folder = Folder::new();
    folder.write("query.json", r#"{"after": "{{after}}"}"#);
    let flags = "--json @query.json --cursor 'after=$.next' --each-json '$.items[*]' --select-json 'id=$.id'";
    let run = folder.scrape(&format!("{} {FAST} {flags}", site.url("/graphql"))).exits(0);
    assert_eq!((run.records().len(), site.count("")), (8, 10));
}

#[test]
fn a_refusal_leaves_no_file_among_the_downloads() {
    let site =
        refusing(12..18, wall, |hit| Reply::page("application/pdf", format!("%PDF-1.4 {}", hit.path).repeat(99)));
    let folder = Folder::listing(&site.urls("/a*30"));
    folder.scrape(&format!("urls.txt {FAST} --per-domain 2 --download files")).exits(0);
    let names = std::fs::read_dir(folder.path("files")).unwrap().map(|entry| entry.unwrap().file_name());
    let names = Vec::from_iter(names.map(|name| name.into_string().unwrap()).filter(|name| !name.starts_with('.')));
    assert!(names.len() == 30 && names.iter().all(|name| name.ends_with(".pdf")), "{names:?}");
}

#[test]
fn a_block_page_stands_in_for_another_however_long_ago_the_last_url_gave_it() {
    let denied = || Reply::html("<h1>Zugriff verweigert</h1>");
    let site = Site::new(move |hit| if hit.path.starts_with("/no") { denied() } else { product(hit) });
    let folder = Folder::listing(&site.urls("/a*9 /no1 /b*20 /no2"));
    folder.scrape(&format!("urls.txt {FAST} -c 1 --select title=h1")).exits(1);
    assert!(column(&folder.letters(), "url").contains(&site.url("/no2")));
}

#[test]
fn a_page_in_place_of_a_picture_is_never_saved() {
    let picture = |hit: &Hit| if hit.path == "/9.png" { wall() } else { Reply::page("image/png", hit.path.clone()) };
    let site = refusing(3..5, wall, picture);
    let folder = Folder::listing(&Vec::from_iter((0..10).map(|number| site.url(&format!("/{number}.png")))));
    folder.scrape(&format!("urls.txt {FAST} --per-domain 1 --download files")).exits(1);
    assert_has(of(&folder.letters(), "/9.png"), json!({"class": "content", "status": 200}));
    (0..9).for_each(|number| assert_eq!(folder.text(&format!("files/{number}.png")), format!("/{number}.png")));
    assert!(!folder.path("files/9.png").exists() && !folder.path("files/9.png.html").exists());
}

#[test]
fn a_reply_in_doubt_is_not_committed_by_a_kill() {
    let requests = AtomicUsize::new(0);
    let site =
        Site::new(move |hit| if hit.mended || requests.fetch_add(1, SeqCst) < 8 { product(hit) } else { wall() });
    let folder = Folder::listing(&site.urls("/a*30"));
    let command = format!("urls.txt {FAST} --per-domain 1 --select title=h1");
    let running = folder.start(&command);
    site.wait_for("", 16);
    running.kill();
    site.mend();
    folder.scrape(&command).exits(0);
    assert_has_titles(&folder, 30);
}

#[test]
fn a_block_that_never_lifts_ends_at_max_wait() {
    let site = refusing(8..usize::MAX, wall, product);
    let folder = Folder::listing(&site.urls("/a*200"));
    folder.scrape(&format!("urls.txt {FAST} --per-domain 1 --max-wait 1s --select title=h1")).exits(1);
    assert_has_titles(&folder, 8);
    assert!(folder.letters().len() == 192 && site.count("") < 60, "{}", site.count(""));
}

#[test]
fn pages_that_really_are_blank_are_recorded_at_little_cost() {
    let site = Site::new(|hit| if hit.path.ends_with(['3', '7']) { wall() } else { product(hit) });
    let folder = Folder::listing(&site.urls("/a*200"));
    folder.scrape(&format!("urls.txt {FAST} --per-domain 2 --select title=h1")).exits(0);
    assert!(folder.results().len() == 200 && site.count("") <= 220, "{}", site.count(""));
}

#[test]
fn a_login_page_is_a_page_at_its_own_url_and_a_dead_letter_in_place_of_another() {
    let site = Site::new(|hit| match &*hit.path {
        "/private" => Reply::redirect("/login"),
        "/login" => Reply::html("<form>Anmelden <input type=password></form>"),
        _ => product(hit),
    });
    let folder = Folder::listing(&site.urls("/a*5 /login"));
    folder.scrape(&format!("urls.txt {FAST} --per-domain 1")).exits(0);
    let folder = Folder::listing(&site.urls("/a*5 /private"));
    folder.scrape(&format!("urls.txt {FAST} --per-domain 1")).exits(1).says("login page");
    assert_has(of(&folder.letters(), "/private"), json!({"class": "content"}));
}

#[test]
fn a_run_that_finds_nothing_fails_and_names_the_selector() {
    let site = Site::new(product);
    let folder = Folder::listing(&site.urls("/a*25"));
    let run = folder.scrape("urls.txt --select price=.cost").exits(1);
    run.says("price=.cost found nothing on 20 pages").says("found nothing on 25 pages");
    folder.scrape("urls.txt --overwrite --each li --select price=b").exits(1).says("--each li found nothing");
    folder.scrape("urls.txt --overwrite --select price=.cost --allow-empty").exits(0);
    assert!(site.count("") <= 82, "{}", site.count(""));
}

#[test]
fn a_run_that_finds_nothing_leaves_the_changes_as_they_were() {
    let site = Site::new(|hit| if hit.earlier == 1 { wall() } else { product(hit) });
    let folder = Folder::listing(&site.urls("/a*3"));
    let command = "urls.txt --overwrite --select title=h1 --changes seen.db";
    for (status, rows) in [(0, 3), (1, 3), (0, 0)] {
        folder.scrape(command).exits(status);
        assert_eq!(folder.results().len(), rows);
    }
}

#[test]
fn a_run_whose_columns_no_item_has_finds_nothing() {
    let site = Site::new(|_| Reply::page("application/json", r#"[{"name": "Tea"}]"#));
    let (folder, words) = (Folder::new(), format!("{} --each '$[*]' --columns url,nmae", site.url("/")));
    folder.scrape(&words).exits(1).says("nmae found nothing");
    folder.scrape(&format!("{words} --allow-empty")).exits(0);
    folder.scrape(&format!("{words},name")).exits(0);
}

#[test]
fn a_resumed_run_with_no_job_left_has_still_found_nothing() {
    let site = Site::new(product);
    let folder = Folder::listing(&site.urls("/a*3"));
    let command = "urls.txt --select price=.cost --changes seen.db";
    folder.scrape(command).exits(1);
    folder.scrape(command).exits(1).says("found nothing on any page");
    folder.scrape(&format!("{command} --allow-empty")).exits(0);
}

#[test]
fn a_block_page_before_the_first_page_is_not_recorded_and_the_doubt_is_shown() {
    let site = Site::new(|hit| {
        if !hit.path.starts_with("/first") || hit.earlier > 0 {
            return product(hit);
        }
        // The whole list is read in this time.
        std::thread::sleep(std::time::Duration::from_millis(400));
        wall()
    });
    let folder = Folder::listing(&site.urls("/first*2 /a*28"));
    let run = folder.scrape(&format!("urls.txt {FAST} --per-domain 1 -v --select title=h1")).exits(0);
    run.says("doubt ").says("the page has no data");
    assert_has_titles(&folder, 30);
}

#[test]
fn steps_that_read_json_and_html_from_one_site_raise_no_doubt() {
    let site = Site::new(|hit| match hit.path.strip_prefix("/api") {
        Some(_) => as_json(json!([{"url": format!("/shop{}", hit.path)}])),
        None => product(hit),
    });
    let folder = Folder::listing(&site.urls("/api*10"));
    let steps = r#"step.api = { each = "$[*]", select = { link = "$.url" } }
        step.page = { from = "api", link = "$.url", select = { title = "h1" } }"#;
    folder.write("job.toml", steps);
    folder.scrape("urls.txt --config job.toml --per-domain 1").exits(0);
    assert_eq!((folder.results().len(), site.count("")), (20, 20));
}
