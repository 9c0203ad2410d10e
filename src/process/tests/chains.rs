//! Paginated sites of every style give each item once, or a dead letter whose replay does.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use url::Url;

use super::run::{Answer, Run, number};
use crate::policy::class::Class;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Link,
    Cursor,
    CursorInBody,
    Page,
    /// The step that the user gives, which need not be the size of the site's pages.
    Offset(u32),
}

/// What a site answers past its last page.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    /// The last page says that it is the last.
    Announced,
    Empty,
    NotFound,
    LastAgain,
    FirstAgain,
    RedirectToFirst,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Status(u16),
    ErrorPage,
    ErrorInJson,
    Login,
    /// The page has no items and no next value, which only `--total` can tell from the end.
    Empty,
    /// The page has its items, and says that it is the last.
    FalseEnd,
}

#[derive(Clone, Debug)]
struct Site {
    style: Style,
    is_json: bool,
    items: u32,
    size: u32,
    first_number: u32,
    end: End,
}

impl Site {
    fn flags(&self, has_total: bool) -> String {
        let read = |name: &str| if self.is_json { format!("$.{name}") } else { format!(".{name}") };
        let style = match self.style {
            Style::Link => format!("--next {}", read("next")),
            Style::Cursor => format!("--cursor at={}", read("at")),
            Style::CursorInBody => format!("--cursor at={} --json {{}}", read("at")),
            Style::Page => "--page-param page".into(),
            Style::Offset(step) => format!("--page-param at+{step}"),
        };
        let mut flags =
            format!("{style} {}", if self.is_json { "--each $.items[*]" } else { "--each li --select id=b" });
        if self.end == End::Announced {
            flags += &format!(" --while {}", read("more"));
        }
        if has_total {
            flags += &format!(" --total {}", read("total"));
        }
        flags
    }

    /// The first item that a request asks for.
    fn offset(&self, url: &Url, body: &str) -> u32 {
        let in_body = serde_json::from_str::<Value>(body)
            .ok()
            .and_then(|body| body["at"].to_string().trim_matches('"').parse().ok());
        let by_page = number(url, "page").map(|page| (page - self.first_number) * self.size);
        in_body.or(by_page).or(number(url, "at")).unwrap_or(0)
    }

    fn page(&self, offset: u32, size: u32, has_next: bool) -> Answer {
        let ids = offset..self.items.min(offset + size);
        let at = has_next.then_some(offset + self.size);
        let next = at.map(|at| format!("?page={}", at / self.size + self.first_number));
        let total = self.items;
        if self.is_json {
            let items: Vec<_> = ids.map(|id| json!({"id": id})).collect();
            return (
                200,
                json!({"items": items, "at": at, "next": next, "more": has_next, "total": total}).to_string(),
            );
        }
        let items: String = ids.map(|id| format!("<li><b>{id}</b>")).collect();
        let pager = next.zip(at).map(|(next, at)| format!("<a class='next more' href={next}></a><i class=at>{at}</i>"));
        (200, format!("<p class=total>{total} teas<ul>{items}</ul>{}", pager.unwrap_or_default()))
    }

    fn answer(&self, offset: u32) -> Answer {
        let is_counted = matches!(self.style, Style::Page | Style::Offset(_));
        match self.end {
            _ if offset < self.items => {
                self.page(offset, self.size, self.end != End::Announced || offset + self.size < self.items)
            }
            End::NotFound if is_counted => (404, String::new()),
            // A cursor that brings the only page again looks like one that the site ignores.
            End::LastAgain if self.items > self.size && !matches!(self.style, Style::Offset(_)) => {
                self.answer((self.items - 1) / self.size * self.size)
            }
            End::FirstAgain if self.items > self.size => self.answer(0),
            End::RedirectToFirst if self.items > self.size && self.style != Style::CursorInBody => {
                (302, "/list".into())
            }
            _ => self.page(offset, 0, false),
        }
    }

    fn fail(&self, fault: Fault, offset: u32) -> Answer {
        match fault {
            Fault::Status(status) => (status, String::new()),
            Fault::ErrorPage => (200, "<h1>Service unavailable</h1>".into()),
            Fault::ErrorInJson => (200, r#"{"errors": [{"message": "busy"}]}"#.into()),
            Fault::Login => (302, "/login".into()),
            Fault::Empty => self.page(offset, 0, false),
            Fault::FalseEnd => self.page(offset, self.size, false),
        }
    }
}

fn sites() -> impl Strategy<Value = Site> {
    let styles = [Style::Link, Style::Cursor, Style::CursorInBody, Style::Page, Style::Offset(2), Style::Offset(4)];
    let ends = [End::Announced, End::Empty, End::NotFound, End::LastAgain, End::FirstAgain, End::RedirectToFirst];
    (select(styles.to_vec()), any::<bool>(), 1..20u32, 2..6u32, 0..2u32, select(ends.to_vec())).prop_map(
        |(style, is_json, items, size, first_number, end)| Site { style, is_json, items, size, first_number, end },
    )
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn a_chain_with_one_fault_is_whole_or_loud_and_whole_after_a_replay(
        site in sites(),
        fault in select(vec![
            Fault::Status(404), Fault::Status(400), Fault::Status(503), Fault::ErrorPage, Fault::ErrorInJson,
            Fault::Login, Fault::Empty, Fault::FalseEnd,
        ]),
        at_request in 1..8usize,
        times in 1..4usize,
        has_total in any::<bool>(),
    ) {
        // A site that keeps to its story of an early end can only be caught by its own count.
        let looks_like_end = matches!(fault, Fault::Empty | Fault::FalseEnd | Fault::Status(404 | 400));
        let mut run = Run::new(&site.flags(has_total || looks_like_end), "http://a.test/list");
        let mut requests = 0;
        let mut failing = None;
        let mut failures = 0;
        run.finish(|url, body| {
            if url.path() == "/login" {
                return (200, "<form><input type=password></form>".into());
            }
            let offset = site.offset(url, body);
            if requests == at_request && offset < site.items {
                failing = Some(offset);
            }
            requests += 1;
            failures += usize::from(failing == Some(offset));
            if failing == Some(offset) && failures <= times { site.fail(fault, offset) } else { site.answer(offset) }
        });
        let all: Vec<u32> = (0..site.items).collect();
        prop_assert!(run.letters.len() <= usize::from(failing.is_some()), "{:?}", run.letters);
        if !run.letters.is_empty() {
            run.finish(|url, body| site.answer(site.offset(url, body)));
        }
        prop_assert_eq!((run.sorted_ids(), run.letters.len()), (all, 0));
    }
}

fn items(ids: impl IntoIterator<Item = u32>, mut more: Value) -> Answer {
    more["items"] = ids.into_iter().map(|id| json!({"id": id})).collect();
    (200, more.to_string())
}

fn classes(run: &Run) -> Vec<Class> {
    run.letters.iter().map(|(_, class)| *class).collect()
}

#[test]
fn a_cursor_that_the_site_ignores_or_that_cannot_be_used_is_incomplete() {
    for flags in ["--cursor typo=$.at", "--next $.at", "--page-param typo --while $.at"] {
        let mut run = Run::new(&format!("--each $.items[*] {flags}"), "http://a.test/");
        run.finish(|_, _| items([0, 1], json!({"at": 2})));
        assert_eq!((run.sorted_ids(), classes(&run)), (vec![0, 1], vec![Class::Incomplete]), "{flags}");
    }
}

#[test]
fn a_constant_cursor_is_followed_up_to_an_empty_page_even_with_require() {
    let mut run = Run::new("--each $.items[*] --cursor s=$.s --require id", "http://a.test/");
    let mut pages = 0..4;
    run.finish(|_, _| items(pages.next(), json!({"s": "same"})));
    assert_eq!((run.sorted_ids(), run.requests, run.letters.len()), (vec![0, 1, 2, 3], 5, 0));
}

#[test]
fn empty_pages_are_passed_over_but_not_for_ever() {
    let mut run = Run::new("--each $.items[*] --cursor at=$.at --require id", "http://a.test/");
    run.finish(|url, _| {
        let at = number(url, "at").unwrap_or(0);
        items((at == 3).then_some(at), json!({"at": at + 1}))
    });
    assert_eq!((run.sorted_ids(), run.requests, classes(&run)), (vec![3], 1005, vec![Class::Incomplete]));
}

#[test]
fn a_site_that_rounds_its_offsets_is_not_ended_by_a_short_page() {
    let mut run = Run::new("--each $.items[*] --page-param at+3", "http://a.test/");
    run.finish(|url, _| {
        let first = number(url, "at").unwrap_or(0) / 3 * 3;
        items((first..9.min(first + 3)).filter(|&id| id != 1), json!({}))
    });
    assert_eq!(run.sorted_ids(), [0, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_number_in_the_body_is_raised_there() {
    for (body, second) in [("-d q=a&page=0", "q=a&page=1"), (r#"--json '{"page":0}'"#, r#"{"page":1}"#)] {
        let mut run = Run::new(&format!("--each $.items[*] --page-param page {body}"), "http://a.test/");
        run.finish(|_, body| items((!body.contains('2')).then_some((body == second).into()), json!({})));
        assert_eq!(run.sorted_ids(), [0, 1], "{body}");
    }
}

#[test]
fn a_link_from_a_search_that_was_posted_is_posted_if_it_needs_to_be() {
    for (without_body, requests) in [(None, 3), (Some(200), 4), (Some(405), 4)] {
        let mut run = Run::new("--each $.items[*] --next $.next -d q=tea", "http://a.test/");
        run.finish(|url, body| {
            let page = number(url, "page").unwrap_or(0);
            match without_body.filter(|_| body.is_empty()) {
                Some(status) => (status, "<p>Enter a search".into()),
                None => items([page], json!({"next": (page < 2).then(|| format!("?page={}", page + 1))})),
            }
        });
        assert_eq!((run.sorted_ids(), run.requests), (vec![0, 1, 2], requests));
    }
}

#[test]
fn a_page_that_asks_to_wait_is_not_the_end_whatever_its_status() {
    for status in [200, 202, 203] {
        let mut run = Run::new("--each $.items[*] --page-param page", "http://a.test/");
        run.finish(|url, _| match number(url, "page") {
            None | Some(1) => items([0], json!({})),
            _ => (status, r#"{"error": "please wait"}"#.into()),
        });
        assert_eq!(classes(&run), [Class::Content], "{status}");
    }
}

#[test]
fn a_next_page_that_leads_back_to_the_first_ends_the_chain_only_if_it_does_so_twice() {
    for flags in ["--next $.next", "--page-param page=1", "--next $.next --while $.next"] {
        for (is_redirect, times) in [(true, 1), (false, 1), (true, 9), (false, 9)] {
            let mut run = Run::new(&format!("--each $.items[*] {flags}"), "http://a.test/?page=1");
            let mut faults = 0..times;
            run.finish(|url, _| {
                let mut page = number(url, "page").unwrap();
                if page == 3 && faults.next().is_some() {
                    if is_redirect {
                        return (302, "/?page=1".into());
                    }
                    page = 1;
                }
                items((page < 5).then_some(page), json!({"next": (page < 4).then(|| format!("?page={}", page + 1))}))
            });
            let ids = if times == 1 { vec![1, 2, 3, 4] } else { vec![1, 2] };
            let letters = Vec::from_iter((times > 1 && flags.contains("--while")).then_some(Class::Incomplete));
            assert_eq!((run.sorted_ids(), classes(&run)), (ids, letters), "{flags} {is_redirect} {times}");
        }
    }
}

#[test]
fn an_offset_without_a_step_doubles_no_row_and_asks_once_for_most_pages() {
    for (start, first) in [("", 0), ("?at=0", 0), ("", 1)] {
        for (count, size) in [(1, 5), (2, 5), (4, 5), (7, 2), (40, 5)] {
            let url = format!("http://a.test/{start}");
            let mut run = Run::new("--each $.items[*] --page-param at --total $.total", &url);
            run.finish(|url, _| {
                let at = number(url, "at").unwrap_or(first) - first;
                items(at..count.min(at + size), json!({"total": count}))
            });
            assert_eq!((run.sorted_ids(), classes(&run)), ((0..count).collect(), vec![]), "{url} {first} {count}");
            assert!(run.requests <= 5 + count.div_ceil(size) as usize, "{} for {count}", run.requests);
        }
    }
    let mut run = Run::new("--each $.items[*] --page-param n", "http://a.test/?at={{n}}");
    run.finish(|url, _| items((number(url, "at").unwrap()..9).take(3), json!({})));
    assert_eq!((run.sorted_ids(), classes(&run)), (vec![1, 2, 3], vec![Class::Incomplete]));
}

#[test]
fn an_item_that_is_deleted_between_two_requests_makes_no_page_number_an_offset() {
    let mut run = Run::new("--each $.items[*] --page-param page", "http://a.test/");
    run.finish(|url, _| match number(url, "page") {
        None => items(0..3, json!({})),
        Some(page) => items((page * 3 - 2..13).take(3), json!({})),
    });
    assert_eq!(run.sorted_ids(), Vec::from_iter(0..13));
}

#[test]
fn a_placeholder_goes_back_to_0_if_page_1_is_not_the_first() {
    for (flags, url) in [("", "http://a.test/?page={{n}}"), ("-d page={{n}} --while $.more", "http://a.test/")] {
        for (first, before_first) in [(0, 0), (1, 200), (1, 400), (1, 404), (1, 302)] {
            for pages in 0..4 {
                let mut run = Run::new(&format!("--each $.items[*] --page-param n {flags}"), url);
                run.finish(|url, body| {
                    let page = number(url, "page").or(body.strip_prefix("page=").and_then(|n| n.parse().ok()));
                    let index = match (page.unwrap().checked_sub(first), before_first) {
                        (Some(index), _) => index,
                        (None, 200) => 0,
                        (None, 302) => return (302, "/?page=1".into()),
                        (None, status) => return (status, String::new()),
                    };
                    let more = json!({"previous": "?page=0", "more": index + 1 < pages});
                    items((index < pages).then_some(index), more)
                });
                let outcome = (run.sorted_ids(), classes(&run));
                assert_eq!(outcome, ((0..pages).collect(), vec![]), "{flags} {first} {before_first} {pages}");
            }
        }
    }
}

#[test]
fn a_page_that_is_cut_off_is_not_the_end() {
    for (cut_page, cut_at) in [(2, "<a"), (1, "ref=")] {
        let mut run = Run::new("--each li --select id=b --next a", "http://a.test/?page=1");
        let page = |n: u32| {
            format!(
                "<html><li><b>{n}</b>{}</html>",
                if n < 3 { format!("<a href=?page={}>", n + 1) } else { "".into() }
            )
        };
        run.finish(|url, _| match number(url, "page").unwrap() {
            n if n == cut_page => (200, page(n).split(cut_at).next().unwrap().into()),
            n => (200, page(n)),
        });
        assert_eq!(classes(&run), [Class::Content]);
        run.finish(|url, _| (200, page(number(url, "page").unwrap())));
        assert_eq!(run.sorted_ids(), [1, 2, 3]);
    }
}

#[test]
fn a_page_that_promises_more_without_naming_it_is_incomplete() {
    for (flags, letters) in [
        ("--cursor at=$.at --while $.more", 1),
        ("--next $.at --while $.more", 1),
        ("--next $.at --while $.items[0]", 0),
    ] {
        let mut run = Run::new(&format!("--each $.items[*] {flags}"), "http://a.test/");
        run.finish(|_, _| items([0], json!({"at": null, "more": true})));
        assert_eq!((run.sorted_ids(), classes(&run)), (vec![0], vec![Class::Incomplete; letters]), "{flags}");
    }
}

#[test]
fn an_empty_object_is_no_end_where_the_site_promised_a_page() {
    for (flags, letters) in [("--next $.next", 1), ("--page-param page=1 --while $.next", 1), ("--cursor page=$.at", 0)]
    {
        let mut run = Run::new(&format!("--each $.items[*] {flags}"), "http://a.test/");
        run.finish(|url, _| match number(url, "page") {
            Some(2) => (200, "{}".into()),
            _ => items([0], json!({"next": "?page=2", "at": 2})),
        });
        assert_eq!((run.sorted_ids(), classes(&run)), (vec![0], vec![Class::Content; letters]), "{flags}");
    }
}

#[test]
fn a_next_button_that_only_a_script_can_follow_is_no_end_unless_it_is_disabled() {
    for (button, letters) in [
        ("<a class=next href=# onclick=go(2)>", 1),
        ("<button class=next data-url=/2>", 1),
        ("<button class=next data-url=/2 disabled>", 0),
        ("<p class='item disabled'><a class=next href=# data-page=2>", 0),
        ("<a class=next href=# onclick='return false;'>", 0),
        ("<a class=next href=# onclick='event.preventDefault();'>", 0),
        ("<span class='next inactive' data-page=6>", 0),
        ("<span class=next>", 0),
    ] {
        let mut run = Run::new("--each li --select id=b --next .next", "http://a.test/");
        run.finish(|_, _| (200, format!("<ul><li><b>1</b></ul>{button}")));
        assert_eq!((run.sorted_ids(), classes(&run)), (vec![1], vec![Class::Incomplete; letters]), "{button}");
    }
}

#[test]
fn an_offset_that_counts_from_1_doubles_no_item() {
    let mut run = Run::new("--each $.items[*] --page-param start+3", "http://a.test/");
    run.finish(|url, _| items((number(url, "start").unwrap_or(1)..11).take(3), json!({})));
    assert_eq!(run.sorted_ids(), Vec::from_iter(1..11));
}

#[test]
fn a_last_page_is_a_repeat_although_its_links_name_the_url_to_return_to() {
    let mut run = Run::new("--each li --select id=b --page-param p", "http://a.test/teas?p=1");
    run.finish(|url, _| {
        let page = number(url, "p").unwrap();
        (200, format!("<li><b>{}</b><a href='/cart?back=%2Fteas%3Fp%3D{page}&add=1'>", page.min(2)))
    });
    assert_eq!((run.sorted_ids(), classes(&run)), (vec![1, 2], vec![]));
}
