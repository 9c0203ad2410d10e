//! `--robots`.

use std::time::Duration;

use crate::support::*;

fn site_with(robots: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Site {
    Site::new(move |hit| if hit.path == "/robots.txt" { robots(hit) } else { usual(hit) })
}

fn rules(text: &str) -> Reply {
    Reply::page("text/plain", text)
}

#[test]
fn it_is_fetched_once_and_first_and_obeyed_under_our_name() {
    let site = site_with(|_| rules("User-agent: *\nDisallow: /\n\nUser-agent: Mine\nDisallow: /no\nAllow: /no/yes\n"));
    let folder = Folder::listing(&site.urls("/a*20 /no/page /no/yes"));
    folder.scrape("urls.txt --robots -A mine/2.0").exits(1);
    assert_has(&folder.letters()[0], json!({"url": site.url("/no/page"), "class": "robots", "attempts": 0}));
    assert_eq!((&*site.hits("")[0].path, site.count("/robots.txt"), site.count("")), ("/robots.txt", 1, 22));
    folder.scrape("urls.txt -o -").exits(0);
    assert_eq!(site.count("/robots.txt"), 1);
}

#[test]
fn a_4xx_allows_everything() {
    for status in [401, 403, 404] {
        let site = site_with(move |_| Reply::status(status));
        Folder::listing(&site.urls("/a /b")).scrape(&format!("urls.txt --robots {FAST}")).exits(0);
        assert_eq!(site.count("/robots.txt"), 1, "{status}");
    }
}

#[test]
fn a_5xx_disallows_until_it_answers() {
    let site = site_with(|hit| if hit.mended { rules("") } else { Reply::status(503) });
    let folder = Folder::listing(&site.urls("/a*3"));
    folder.scrape(&format!("urls.txt --robots {FAST} --max-wait 100ms --breaker-cooldown 20ms")).exits(1);
    assert_eq!((column(&folder.letters(), "cause"), site.count("/a")), (vec!["server_error".into(); 3], 0));
    let replay = folder.start("--from-dlq failed.jsonl --max-wait 1h");
    site.wait_for("/robots.txt", site.count("") + 2);
    assert_eq!(site.count("/a"), 0);
    site.mend();
    replay.wait().exits(0);
}

#[test]
fn its_own_redirect_is_followed() {
    let elsewhere = Site::new(|_| rules("User-agent: *\nDisallow: /no")).url("/rules");
    let site = site_with(move |_| Reply::redirect(&elsewhere));
    Folder::listing(&site.urls("/a /no")).scrape("urls.txt --robots --max-redirects 0").exits(1);
    assert_eq!((site.count("/a"), site.count("/no")), (1, 0));
}

#[test]
fn a_redirects_target_is_checked_too() {
    let other = site_with(|_| rules("User-agent: *\nDisallow: /no"));
    let to = other.url("/no");
    let site = Site::new(move |hit| if hit.path == "/a" { Reply::redirect(&to) } else { Reply::status(404) });
    let folder = Folder::listing(&site.urls("/a"));
    folder.scrape(&format!("urls.txt --robots {FAST}")).exits(1);
    assert_eq!((column(&folder.letters(), "class"), other.count("/no")), (vec!["robots".into()], 0));
}

#[test]
fn a_crawl_delay_spaces_the_pages() {
    let site = site_with(|_| rules("User-agent: *\nCrawl-delay: 0.1"));
    Folder::listing(&site.urls("/a*5")).scrape("urls.txt --robots").exits(0);
    let hits = site.hits("");
    assert!(hits[5].at - hits[0].at >= Duration::from_millis(400));
}

#[test]
fn every_user_agent_is_held_to_its_rules() {
    let site = site_with(|_| rules("User-agent: two\nDisallow: /no\n"));
    Folder::listing(&site.urls("/a /no")).scrape("urls.txt --robots -A one/1 -A two/1").exits(1);
    assert_eq!((site.count("/a"), site.count("/no")), (1, 0));
}

#[test]
fn a_challenge_does_not_turn_a_5xx_into_leave() {
    let site = site_with(|_| Reply::status(503).header("cf-mitigated", "challenge"));
    Folder::listing(&site.urls("/a")).scrape(&format!("urls.txt --robots {FAST} --max-wait 100ms")).exits(1);
    assert_eq!(site.count("/a"), 0);
}
