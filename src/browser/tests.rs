//! The rules, and whole pages against a scripted peer in place of the browser.

use std::io::{BufRead, BufReader, Write, pipe};
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::endpoints::Endpoints;
use super::feed::{Action, Feed, Shown};
use super::messages::Paused;
use super::needs::{Needs, Suspects, Ticket};
use super::page::Stop;
use super::protocol::Session;
use super::settling::{Goal, Next, PageState, Settling};
use super::tab::Tab;
use super::traffic::{Admission, Traffic};
use super::*;
use crate::page::Extractor;
use crate::policy::class::Class;
use crate::recipe::Rendering;
use crate::transport::http::FetchError;

fn reply(status: u16, body: &str) -> PageReply {
    PageReply { status, headers: Default::default(), body: body.to_owned().into(), looks_like_refusal: false }
}

fn failure(class: Class) -> Result<PageReply, NoReply> {
    Err(NoReply::Failed(Box::new(FetchError::new(class, None, "it failed"))))
}

/// `/slow` takes 300 ms, and `/broken` fails.
struct Site;

impl Network for Site {
    fn fetch(
        self: Arc<Self>,
        request: PageRequest,
    ) -> Pin<Box<dyn Future<Output = Result<PageReply, NoReply>> + Send>> {
        Box::pin(async move {
            tokio::time::sleep(Duration::from_millis(if request.url.path() == "/slow" { 300 } else { 0 })).await;
            if request.url.path() == "/broken" { failure(Class::ServerError) } else { Ok(reply(200, "data")) }
        })
    }
}

fn page(rendering: &Rendering) -> Page<'_> {
    static EXTRACTOR: LazyLock<Extractor> = LazyLock::new(Extractor::default);
    Page {
        url: "http://shop.test/".parse().unwrap(),
        document: reply(200, "<p>"),
        cookies: Vec::new(),
        network: Arc::new(Site),
        rendering,
        extractor: &EXTRACTOR,
        max_batches: None,
        has_next_pages: false,
        max_bytes: 1000,
        timeout: Duration::from_secs(30),
        max_time: Duration::from_secs(60),
    }
}

fn paused(id: &str, url: &str, resource_type: &str, headers: Value) -> Value {
    json!({"requestId": id, "frameId": "F", "resourceType": resource_type,
           "request": {"url": url, "method": "GET", "headers": headers}})
}

fn request(url: &str, resource_type: &str) -> PageRequest {
    let paused: Paused = serde_json::from_value(paused("1", url, resource_type, json!({}))).unwrap();
    paused.to_request(&"http://shop.test/".parse().unwrap()).unwrap()
}

/// A browser whose page asks for `path`, and whose virtual time passes once that is answered. At the command
/// `stops_at`, it hangs, or with `exits` ends.
fn scripted_browser(path: &'static str, stops_at: &'static str, exits: bool) -> Session {
    let (commands, our_commands) = pipe().unwrap();
    let (our_answers, mut answers) = pipe().unwrap();
    std::thread::spawn(move || {
        let mut write = |message: String| answers.write_all(format!("{message}\0").as_bytes()).ok();
        let event =
            |method: &str, params: Value| json!({"sessionId": "S", "method": method, "params": params}).to_string();
        let mut is_answered = false;
        for message in BufReader::new(commands).split(0) {
            let command: Value = serde_json::from_slice(&message.ok()?).unwrap();
            let params = &command["params"];
            let expression = params["expression"].as_str().unwrap_or_default();
            let mut result = json!({"targetId": "F", "sessionId": "S", "cookies": []});
            match command["method"].as_str().unwrap() {
                method if method == stops_at && exits => break,
                method if method == stops_at => continue,
                "Page.navigate" => {
                    write(r#"{"sessionId": "S", "method": "Page.javascriptDialogOpening", "params": {"message": "\ud800"}}"#.into())?;
                    write(event("Fetch.requestPaused", paused("old", "http://shop.test/broken", "XHR", json!({}))))?;
                    write(event("Fetch.requestPaused", paused("page", "http://shop.test/", "Document", json!({}))))?;
                    write(event(
                        "Fetch.requestPaused",
                        paused("data", &format!("http://shop.test{path}"), "XHR", json!({})),
                    ))?;
                }
                "Fetch.fulfillRequest" if params["requestId"] == "data" => {
                    is_answered = true;
                    write(event("Emulation.virtualTimeBudgetExpired", json!({})))?;
                }
                "Emulation.setVirtualTimePolicy" if is_answered => {
                    write(event("Emulation.virtualTimeBudgetExpired", json!({})))?
                }
                _ if expression.ends_with("state()") => {
                    result["result"]["value"] = json!({"isLoaded": true, "outline": 1, "text": 1, "elements": 1,
                                                       "matches": 1, "samples": [], "hasEveryField": true, "hasAwaited": true});
                }
                _ if expression.contains("scrape.html(") => {
                    result["result"]["value"] = json!({"html": format!("answered: {is_answered}"), "lost": 0});
                }
                _ => {}
            }
            write(json!({"id": command["id"], "result": result}).to_string())?;
        }
        Some(())
    });
    Session::connect(our_answers, our_commands)
}

async fn outcome(browser: Session, timeout: Duration) -> String {
    let rendering = Rendering::default();
    let page = Page { timeout, ..page(&rendering) };
    let mut tab = Tab::open(&browser, &page.url).await.unwrap();
    match visitor::read(&mut tab, &page, Needs::new(&page, &Mutex::default(), &mut Suspects::default())).await {
        Ok(rendered) => rendered.html,
        Err(Stop::Failed(error)) => error.failure.class.to_string(),
        Err(Stop::BrowserEnded) => "ended".into(),
        Err(Stop::Crashed | Stop::ReadAgain) => unreachable!(),
        Err(Stop::Refused(text) | Stop::Redirect(text)) => panic!("{text}"),
    }
}

#[tokio::test]
async fn a_page_ends_as_its_browser_and_its_requests_do() {
    let long = Duration::from_secs(30);
    assert_eq!(outcome(scripted_browser("/slow", "", false), long).await, "answered: true");
    assert_eq!(outcome(scripted_browser("/broken", "", false), long).await, "server_error");
    assert_eq!(outcome(scripted_browser("/", "Runtime.evaluate", true), long).await, "ended");
    assert_eq!(outcome(scripted_browser("/", "Runtime.evaluate", false), Duration::from_millis(50)).await, "timeout");
}

#[test]
fn only_the_pages_own_site_is_first_party_and_the_browsers_identity_is_dropped() {
    let of = |url, headers| {
        let paused: Paused = serde_json::from_value(paused("1", url, "Fetch", headers)).unwrap();
        paused.to_request(&"https://www.shop.test/".parse().unwrap())
    };
    let own =
        of("https://api.shop.test/", json!({"Cookie": "a=1; b=2", "User-Agent": "x", "sec-ch-ua": "y", "X-Csrf": "z"}))
            .unwrap();
    let mut names = Vec::from_iter(own.headers.keys().map(|name| name.as_str()));
    names.sort();
    assert_eq!(names, ["sec-fetch-dest", "sec-fetch-mode", "sec-fetch-site", "x-csrf"]);
    assert_eq!((own.is_third_party, own.cookies), (false, vec!["a=1".into(), "b=2".into()]));
    assert!(of("https://ads.test/", json!({})).unwrap().is_third_party);
    for origin in ["https://ads.test", "null"] {
        assert!(of("https://www.shop.test/", json!({"Origin": origin})).unwrap().is_third_party);
    }
    assert!(of("file:///etc/passwd", json!({})).is_none());
}

fn admitted(traffic: &mut Traffic<'_>, url: &str, resource_type: &str) -> Option<Ticket> {
    match traffic.admit(&request(url, resource_type), resource_type == "Document", Instant::now()) {
        Ok(Admission::Fetch(ticket)) => Some(ticket),
        _ => None,
    }
}

fn showing(text: &str, has_every_field: bool) -> PageState {
    PageState { samples: vec![text.into()], has_every_field, ..PageState::default() }
}

#[test]
fn a_failure_fails_the_page_only_if_it_needs_the_request() {
    let rendering = Rendering { capture: regex::Regex::new("/wanted").ok(), ..Rendering::default() };
    let (page, endpoints, mut suspects) = (page(&rendering), Mutex::default(), Suspects::default());
    let mut traffic = Traffic::new(&page, Needs::new(&page, &endpoints, &mut suspects));
    for (url, body) in [("http://api.test/items/1", r#"["\u0447\u0430\u0439"]"#), ("http://ads.test/log", "{}")] {
        let request = admitted(&mut traffic, url, "XHR").unwrap();
        assert!(traffic.on_result(request, Ok(reply(200, body))).is_ok());
    }
    traffic.needs.on_data(&showing("чай", true), Instant::now());
    for (url, resource_type, result, fails) in [
        ("http://cdn.shop.test/app.js", "Script", failure(Class::Network), true),
        ("http://shop.test/a.css", "Stylesheet", failure(Class::Network), false),
        ("http://shop.test/me", "XHR", Ok(reply(401, "")), false),
        ("http://shop.test/", "Document", Ok(reply(403, "")), true),
        ("http://shop.test/counter", "XHR", failure(Class::Robots), false),
        ("http://other.test/wanted", "XHR", failure(Class::RateLimited), true),
        ("http://api.test/items/cursor", "XHR", failure(Class::ServerError), true),
        ("http://api.test/items/2", "XHR", failure(Class::Robots), true),
        ("http://api.test/items/3", "XHR", Ok(reply(403, "")), true),
        ("http://api.test/items/4", "XHR", Ok(PageReply { looks_like_refusal: true, ..reply(200, "{}") }), true),
        ("http://api.test/items/6", "XHR", Ok(reply(200, r#"["cut"#)), true),
        ("http://api.test/items/5", "XHR", Ok(reply(404, "")), false),
        ("http://ads.test/log", "XHR", failure(Class::ServerError), false),
        ("http://10.0.0.1/", "XHR", failure(Class::PrivateAddress), true),
    ] {
        let request = admitted(&mut traffic, url, resource_type).unwrap();
        assert_eq!(traffic.on_result(request, result).is_err(), fails, "{url}");
    }
    let mut review = |has_ended| traffic.needs.review(true, has_ended, Instant::now());
    assert!(matches!(review(true), Err(Stop::Failed(error)) if error.error.contains("/me failed: HTTP 401")));
}

#[test]
fn a_page_that_lacks_data_without_a_silent_site_is_read_again_and_waits() {
    use super::needs::Need::{Essential, Optional};
    let rendering = Rendering::default();
    let page = page(&rendering);
    for (state, needs) in [
        (None, vec![Optional(Duration::from_secs(6)), Essential]),
        (Some(showing("", false)), vec![Optional(Duration::from_secs(6)), Optional(page.timeout)]),
        (Some(showing("", true)), vec![Optional(Duration::from_secs(6))]),
    ] {
        let (endpoints, mut suspects) = (Mutex::<Endpoints>::default(), Suspects::default());
        for (reading, need) in needs.iter().enumerate() {
            let mut traffic = Traffic::new(&page, Needs::new(&page, &endpoints, &mut suspects));
            let ticket = admitted(&mut traffic, "http://other.test/1", "XHR").unwrap();
            assert_eq!(ticket.need, *need);
            traffic.needs.on_missed(ticket);
            state.iter().for_each(|state| traffic.needs.on_data(state, Instant::now()));
            assert_eq!(
                traffic.needs.review(state.is_some(), false, Instant::now()).is_ok(),
                reading + 1 == needs.len()
            );
        }
        let url = "http://other.test/2".parse().unwrap();
        let next =
            Needs::new(&page, &endpoints, &mut Suspects::default()).need_of(&url, ResourceType::Data, Instant::now());
        assert_eq!(next == Optional(Duration::from_millis(50)), state.is_some());
    }
}

#[test]
fn a_feed_that_ends_while_its_api_says_that_there_is_more_fails() {
    let rendering = Rendering { scrolls: true, ..Rendering::default() };
    let page = page(&rendering);
    let more = r#"{"items": [{"name": "Oolong", "more": false}], "pageInfo": {"hasNextPage": true}}"#;
    for (last, is_whole) in [(reply(404, ""), false), (reply(200, r#"{"items": []}"#), true)] {
        let (endpoints, mut suspects) = (Mutex::default(), Suspects::default());
        let mut traffic = Traffic::new(&page, Needs::new(&page, &endpoints, &mut suspects));
        let first = admitted(&mut traffic, "http://shop.test/api?page=1", "XHR").unwrap();
        assert!(traffic.on_result(first, Ok(reply(200, more))).is_ok());
        traffic.needs.on_data(&showing("Oolong", true), Instant::now());
        let second = admitted(&mut traffic, "http://shop.test/api?page=2", "XHR").unwrap();
        assert!(traffic.on_result(second, Ok(last)).is_ok());
        assert_eq!(traffic.needs.review(true, true, Instant::now()).is_ok(), is_whole);
    }
}

#[test]
fn a_missing_batch_fails_a_feed_that_goes_on_after_it() {
    let rendering = Rendering { scrolls: true, ..Rendering::default() };
    let page = page(&rendering);
    for (requests, is_whole) in [
        (&[("?p=2", 404), ("?p=3", 200)][..], false),
        (&[("?p=2", 400), ("?p=3", 200), ("?p=4", 404)], false),
        (&[("?p=2", 200), ("?p=3", 404)], true),
        (&[("?p=2", 404), ("?p=2", 200), ("?p=3", 200)], true),
        (&[("?ads=1", 400), ("?p=2", 200)], true),
        (&[("?id=2", 404), ("?id=3", 200)], true),
        (&[("2", 404), ("3", 200)], true),
    ] {
        let (endpoints, mut suspects) = (Mutex::default(), Suspects::default());
        let mut traffic = Traffic::new(&page, Needs::new(&page, &endpoints, &mut suspects));
        for (ending, status) in [("?p=1", 200)].iter().chain(requests) {
            let ticket = admitted(&mut traffic, &format!("http://shop.test/api{ending}"), "XHR").unwrap();
            assert!(traffic.on_result(ticket, Ok(reply(*status, r#"["Oolong"]"#))).is_ok());
            traffic.needs.on_data(&showing("Oolong", true), Instant::now());
        }
        assert_eq!(traffic.needs.review(true, true, Instant::now()).is_ok(), is_whole, "{requests:?}");
    }
}

#[test]
fn polls_wait_for_the_next_round_and_a_flood_fails_the_page() {
    let rendering = Rendering::default();
    let (page, endpoints, mut suspects) = (page(&rendering), Mutex::default(), Suspects::default());
    let mut traffic = Traffic::new(&page, Needs::new(&page, &endpoints, &mut suspects));
    let polls = [0, 1, 2].map(|n| {
        let request = admitted(&mut traffic, &format!("http://shop.test/ping?_=170000000000{n}"), "XHR");
        request.is_some_and(|request| traffic.on_result(request, Ok(reply(200, ""))).is_ok())
    });
    assert_eq!(polls, [true, true, false]);
    assert_eq!((0..2000).map_while(|_| admitted(&mut traffic, "http://shop.test/rates", "XHR")).count(), 997);
}

/// The number of rounds until a decision, given the outline and the number of matches after each. A round takes 0.5 s.
fn rounds(has_awaited: bool, state_after: impl Fn(u64) -> (u64, u64)) -> (u64, Next) {
    let mut settling = Settling::new(Goal::Load(Duration::from_secs(15)));
    let mut after = |round| {
        let (outline, matches) = state_after(round);
        let state =
            PageState { is_loaded: true, outline: outline as u32, matches, has_awaited, ..PageState::default() };
        settling.after_round(&state, matches > 0, Duration::from_millis(round * 500))
    };
    (1..100).map(|round| (round, after(round))).find(|(_, next)| matches!(next, Next::Read | Next::GiveUp)).unwrap()
}

#[test]
fn a_page_is_read_when_its_content_stands_still() {
    assert_eq!(rounds(true, |_| (1, 20)), (2, Next::Read));
    assert_eq!(rounds(true, |round| (round.min(2), round.min(2) - 1)), (3, Next::Read), "a timer brings the items");
    assert_eq!(rounds(true, |round| (round, 20)), (5, Next::Read), "a carousel");
    assert_eq!(
        rounds(true, |round| (round.min(30), round.min(30))),
        (31, Next::Read),
        "batches that come by themselves"
    );
    assert_eq!(rounds(true, |_| (1, 0)), (3, Next::Read), "a blank page gets real time too");
    assert_eq!(rounds(false, |_| (1, 20)), (30, Next::GiveUp));
}

/// Each look is a list of `element:content@row`, and a second character of the content is its link.
/// With a third, the second is its selected fields instead.
/// Returns the contents that were collected, and whether the page lacks any.
fn collected(action: Action, looks: &[&str]) -> (String, bool) {
    let mut feed = Feed::default();
    let mut last = String::new();
    for look in looks {
        let shown = look.split_whitespace().map(|item| {
            let [element, content, row] = Vec::from_iter(item.split([':', '@']))[..] else { panic!("{item}") };
            let top = row.parse::<f64>().unwrap() * 10.0;
            Shown {
                element: element.parse().unwrap(),
                content: content.as_bytes()[0].into(),
                top,
                links: content.chars().nth(1).filter(|_| content.len() == 2).map_or(0, u64::from),
                fields: content.chars().nth(1).filter(|_| content.len() == 3).map_or(0, u64::from),
                is_blank: content == "_",
                height: 10.0,
                html: Some(content.into()),
            }
        });
        let shown = Vec::from_iter(shown);
        last = shown.iter().flat_map(|item| item.html.clone()).collect();
        feed.add(shown, action);
    }
    feed.items_to_restore().map_or((last, false), |items| (items.concat(), true))
}

#[test]
fn each_item_of_a_feed_is_collected_once_and_in_order() {
    use Action::{Click, Scroll};
    for (case, action, looks, want, is_restored) in [
        ("grows, with a twin", Scroll, &["1:a@0 2:b@1", "1:a@0 2:b@1 3:a@2 4:c@3"][..], "abac", false),
        ("drawn anew", Scroll, &["1:a@0 2:b@1", "3:b@1 4:c@2", "5:c@2 6:d@3"], "abcd", true),
        ("contents shift", Scroll, &["1:a@0 2:b@1", "1:b@1 2:c@2 3:d@3"], "abcd", true),
        ("elements move", Scroll, &["1:a@0 2:b@1 3:c@2", "1:e@4 2:d@3 3:c@2"], "abcde", true),
        ("a count ticks", Scroll, &["1:a@0 2:b@1", "1:x@0 2:b@1 3:c@2"], "xbc", false),
        ("last batch again", Scroll, &["1:a@0 2:b@1", "1:a@0 2:b@1 3:a@2 4:b@3"], "ab", true),
        ("rebuilt with new times", Scroll, &["1:a1@0 2:b2@1", "3:x1@0 4:y2@1 5:c3@2"], "x1y2c3", false),
        ("other links in place", Scroll, &["1:a1@0 2:b2@1", "1:c3@0 2:d4@1"], "a1b2c3d4", true),
        ("links stay with their elements", Scroll, &["1:a1@0 2:b2@1", "1:c1@2 2:b2@1"], "a1b2c1", true),
        ("placeholders", Scroll, &["1:a@0 2:w@1 3:w@2 4:_@3", "1:a@0 5:b@1"], "ab", false),
        ("replaced in place", Click, &["1:a@0 2:b@1", "1:c@0 2:d@1", "1:e@0"], "abcde", true),
        ("redrawn with new counts", Click, &["1:a1.@0 2:b2.@1", "3:x1.@0 4:y2.@1 5:c3.@2"], "x1.y2.c3.", false),
        (
            "a longer page with like fields",
            Click,
            &["1:a1.@0 2:b1.@1", "3:c1.@0 4:d1.@1 5:e1.@2"],
            "a1.b1.c1.d1.e1.",
            true,
        ),
        ("an equal row on the next page", Click, &["1:a@0 2:b@1", "3:c@0 4:b@1", "3:d@0 4:b@1"], "abcbdb", true),
        ("a pinned link", Click, &["1:a1@0 2:b2@1", "3:c3@0 4:b2@1"], "a1b2c3", true),
        ("pages overlap", Click, &["1:a@0 2:b@1", "3:b@0 4:c@1"], "abc", true),
        ("older ones come above", Click, &["1:a@0 2:b@1", "3:c@0 4:a@1"], "abc", true),
        ("starts over", Click, &["1:a@0", "2:b@0", "3:a@0"], "ab", true),
        ("ends empty", Click, &["1:a@0", ""], "a", true),
    ] {
        assert_eq!(collected(action, looks), (want.into(), is_restored), "{case}");
    }
}
