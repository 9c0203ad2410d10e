//! Workers that discover pages.

use super::harness::{Fleet, until};
use crate::steps::{STORE, all_reviews, joined, store};
use crate::support::shop::*;
use crate::support::*;

const SHOP: Shop = Shop { pages: 3, per_page: 4 };

#[test]
#[ignore = "needs redis-server"]
fn workers_share_catalogues_and_a_replay_goes_on_from_the_failed_pages() {
    let shop = |hit: &Hit| match hit.path.as_str() {
        "/?page=2" | "/product/1" if hit.earlier == 0 => Reply::status(400),
        _ => SHOP.answer(hit),
    };
    let (fleet, sites) = (Fleet::start(), [(); 6].map(|()| Site::new(shop)));
    fleet.push(&sites.each_ref().map(|site| site.url("/")));
    let work = |status| {
        let workers = ["a", "b"].map(|name| fleet.spawn(&format!("queue work {CATALOGUE} -o {name}.jsonl")));
        workers.into_iter().for_each(|worker| drop(worker.wait().exits(status)));
    };
    work(1);
    assert!(fleet.run("queue replay", 0).contains("put 12 failed URLs back"));
    work(0);
    assert_eq!(catalogue_rows(&fleet.records(&["a.jsonl", "b.jsonl"])), sorted(vec![SHOP.rows(); 6].concat()));
    assert!(sites.iter().all(|site| site.count("") == 3 + 12 + 2));
}

#[test]
#[ignore = "needs redis-server"]
fn workers_share_steps_and_their_ids_join_across_outputs() {
    let site = Site::new(|hit| if hit.path == "/c/c1" && !hit.mended { Reply::status(400) } else { store(hit, 2) });
    let fleet = Fleet::start();
    fleet.folder.write("job.toml", STORE);
    fleet.push(&site.urls("/"));
    fleet.run("queue work --config job.toml -o a.sqlite", 1);
    site.mend();
    fleet.run("queue replay", 0);
    fleet.run("queue work --config job.toml -o b.xlsx", 0);
    assert_eq!(joined(&[fleet.folder.records("a.sqlite"), fleet.folder.records("b.xlsx")].concat()), all_reviews(2));
}

#[test]
#[ignore = "needs redis-server"]
fn a_page_that_was_recorded_but_not_acknowledged_still_gives_its_discoveries() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/1" if !hit.mended => Reply::Stall(Vec::new()),
        "/1" => links("/2"),
        path => links(&format!("/0 /1 {path}")),
    });
    let mut fleet = Fleet::without_server();
    fleet.start_server("");
    fleet.push(&site.urls("/0"));
    fleet.ask::<()>(&["SAVE"]);
    let worker = fleet.spawn("queue work --crawl --timeout 1h");
    site.wait_for("/1", 1);
    worker.kill();
    // The server goes back to its snapshot, in which the first page is still waiting.
    fleet.kill_server();
    fleet.start_server("");
    site.mend();
    fleet.run("queue work --crawl", 0);
    assert_eq!((fleet.recorded(&["results.jsonl"]), site.count("/0")), (site.urls("/*3"), 2));
}

#[test]
#[ignore = "needs redis-server"]
fn a_killed_workers_crawl_is_finished_by_another() {
    let site = Site::new(|hit| match hit.path[1..].parse::<u32>() {
        Ok(20) if !hit.mended => Reply::Stall(Vec::new()),
        Ok(n @ ..31) => links(&format!("/{} /{}", 2 * n + 1, 2 * n + 2)),
        _ => links(&format!("/0 {}", hit.path)),
    });
    let fleet = Fleet::start();
    fleet.push(&site.urls("/0"));
    let first = fleet.spawn("queue work --crawl --timeout 1h -o a.jsonl");
    until("only the stalled page is left", || fleet.status()["succeeded"] == 60);
    first.kill();
    site.mend();
    fleet.run("queue work --crawl -o b.jsonl", 0);
    assert_eq!(fleet.recorded(&["a.jsonl", "b.jsonl"]), sorted(site.urls("/*63")));
}

#[test]
#[ignore = "needs redis-server"]
fn max_pages_holds_across_the_fleet_and_the_summary_says_so() {
    let site =
        Site::new(|hit| if hit.path == "/map" { Reply::html(urlset(hit, "/a /b /c /d /e")) } else { usual(hit) });
    let fleet = Fleet::start();
    fleet.push(&site.urls("/map"));
    assert!(fleet.run("queue work --sitemap --max-pages 2", 0).contains("--max-pages, which was reached: 3"));
    assert_eq!(fleet.recorded(&["results.jsonl"]), site.urls("/a /b"));
}

#[test]
#[ignore = "needs redis-server"]
fn placeholders_are_shared_between_the_push_and_the_workers() {
    let site = Site::new(|hit| as_json(json!(if hit.path.ends_with("/3") { vec![] } else { vec![&hit.path] })));
    let fleet = Fleet::start();
    fleet.folder.write("terms.csv", "term\ntea\n");
    let push = format!("queue push terms.csv --url '{}'", site.url("/{{term}}/{{n}}"));
    assert!(fleet.run(&push, 2).contains("--page-param"));
    assert!(fleet.run(&format!("{push} --page-param other"), 2).contains("no {{other}}"));
    fleet.run(&format!("{push} --page-param n"), 0);
    let work = "queue work --page-param n --each-json '$[*]' --select-json 'path=$'";
    assert!(fleet.run(&format!("{work} -d 'q={{{{typo}}}}'"), 2).contains("{{typo}}"));
    fleet.run(&format!("{work} -d 'q={{{{term}}}}'"), 0);
    assert_eq!(fields(&fleet.folder.results(), "path"), ["/tea/1", "/tea/2"]);
    assert!(site.hits("").iter().all(|hit| hit.body == "q=tea"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_in_format_2_is_finished() {
    let (fleet, proxy) = (Fleet::start(), Site::new(|hit| SHOP.answer(hit)));
    fleet.load("queue-v2");
    assert!(fleet.run("queue push http://shop.test/tea", 0).contains("it had 1 already"));
    assert!(fleet.run("queue replay", 0).contains("put 1 failed URL back"));
    let said = fleet.run(&format!("queue work {CATALOGUE} --max-pages 2 --proxy {}", proxy.url("")), 0);
    assert!(said.contains("--max-pages, which was reached: 1"), "{said}");
    // Products 0 and 3 were done when the job was saved.
    assert_eq!(catalogue_rows(&fleet.folder.results()), [1, 2, 4, 5, 6, 7].map(|n| format!("Tea {n} U{n}")));
}
