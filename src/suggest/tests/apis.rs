use super::*;

/// The flags for a reply in which `ITEMS` stands for three objects.
fn flags(query: &str, header: Option<(&'static str, &str)>, reply: &str) -> String {
    let items = format!("[{}]", repeat(3, r#"{"id": #, "name": "Tea #", "next": "/x"},"#).trim_end_matches(','));
    let mut page = page(&format!("/api{query}"), &reply.replace("ITEMS", &items));
    page.headers.extend(header.map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap())));
    suggest(&page, &[]).unwrap().flags().replace('\'', "")
}

#[test]
fn each_kind_of_pagination_gets_its_flags() {
    for (query, reply, expected) in [
        ("", r#"{"count": 9, "next": "/api?p=2", "results": ITEMS}"#, "$.results[*] --next $.next --total $.count"),
        ("", r#"{"count": 3, "next": null, "results": ITEMS}"#, "$.results[*]"),
        ("", r#"{"a b": ITEMS, "_links": {"next": {"href": "/2"}}}"#, r#"$["a b"][*] --next $._links.next"#),
        (
            "",
            r#"{"items": ITEMS, "links": [{"rel": "next", "href": "/2"}]}"#,
            r#"$.items[*] --next $.links[?@.rel=="next"]"#,
        ),
        ("", r#"{"items": ITEMS, "nextPageToken": "k"}"#, "$.items[*] --cursor pageToken=$.nextPageToken"),
        (
            "?start_cursor=",
            r#"{"data": ITEMS, "next_cursor": "k", "has_more": true}"#,
            "$.data[*] --cursor start_cursor=$.next_cursor --while $.has_more",
        ),
        (
            "",
            r#"{"continue": {"from": "k", "continue": "-"}, "pages": ITEMS}"#,
            "$.pages[*] --cursor from=$.continue.from --cursor continue=$.continue.continue",
        ),
        ("", r#"{"data": ITEMS, "meta": {"current_page": 1, "last_page": 3}}"#, "$.data[*] --page-param page"),
        ("", r#"{"products": ITEMS, "total": 9, "skip": 0}"#, "$.products[*] --page-param skip+3 --total $.total"),
        ("?offset=3", r#"{"products": ITEMS, "total": 9}"#, "$.products[*] --page-param offset+3"),
        ("?page=1", "ITEMS", "$[*] --page-param page"),
        ("", r#"{"content": ITEMS, "pageable": {"pageNumber": 0}, "totalPages": 3}"#, "$.content[*] --page-param page"),
        (
            "",
            r#"{"content": ITEMS, "number": 0, "totalElements": 9}"#,
            "$.content[*] --page-param page --total $.totalElements",
        ),
        (
            "",
            r#"{"categories": [{"products": ITEMS}, {"products": []}, {"products": [{"id": 4, "name": "Mug", "next": ""}]}]}"#,
            "$.categories[*].products[*]",
        ),
        ("", r#"{"queries": [{"data": ITEMS}, {"data": [{"id": 1, "code": "de"}]}]}"#, "$.queries[0].data[*]"),
        ("", r#"{"blocks": [{"data": ITEMS}, {"data": [{"id": 1, "name": "Green"}]}]}"#, "$.blocks[0].data[*]"),
        ("", r#"{"queries": [{"data": ITEMS}, {"data": ITEMS}]}"#, "$.queries[0].data[*]"),
        ("", r#"{"id": 1, "name": "Sencha", "variants": ITEMS}"#, "$"),
    ] {
        assert_eq!(flags(query, None, reply), format!("--each {expected}"));
    }
    assert_eq!(flags("", Some(("link", "</api?p=2>; rel=\"next\"")), "ITEMS"), "--each $[*] --next-link");
    assert_eq!(flags("", Some(("x-wp-totalpages", "3")), "ITEMS"), "--each $[*] --page-param page");
    assert!(flags("?page=1", Some(("x-wp-total", "9")), "ITEMS").ends_with("--total %header{x-wp-total}"));
}

#[test]
fn items_that_are_announced_but_not_reached_get_a_remark() {
    let items = format!("[{}]", repeat(6, r#"{"id": #, "name": "Tea #"},"#).trim_end_matches(','));
    for (body, total_count, has_remark) in [
        ("ITEMS", "21", true),
        ("ITEMS", "6", false),
        (r#"{"data": ITEMS, "has_more": true}"#, "", true),
        (r#"{"data": ITEMS, "has_more": false}"#, "", false),
        (r#"{"data": ITEMS, "total": 21, "next": "/2"}"#, "", false),
        (r#"<script id=data>{"props": {"products": ITEMS, "page": 1, "totalPages": 3}}</script>"#, "", true),
        (r#"<script id=data>{"props": {"products": ITEMS, "page": 1, "totalPages": 1}}</script>"#, "", false),
        ("<p>Showing 1-6 of 21 results</p>CARDS<form><button>Next</button></form>", "", true),
        ("<p>Showing 1-6 of 6 results</p>CARDS", "", false),
    ] {
        let mut page = page("/tea", &body.replace("ITEMS", &items).replace("CARDS", &cards(6)));
        if !total_count.is_empty() {
            page.headers.insert("x-total-count", total_count.parse().unwrap());
        }
        assert_eq!(suggest(&page, &[]).unwrap().preview().contains("announce more items"), has_remark, "{body}");
    }
}

#[test]
fn a_graphql_connection_gives_its_nodes() {
    let edges = repeat(3, r#"{"cursor": "c#", "node": {"id": "7#", "price": "1#.50"}},"#);
    let reply =
        format!(r#"{{"teas": {{"edges": [{edges}], "pageInfo": {{"endCursor": "c3", "hasNextPage": true}}}}}}"#);
    let expected =
        "--each $.teas.edges[*].node --cursor after=$.teas.pageInfo.endCursor --while $.teas.pageInfo.hasNextPage";
    assert_eq!(flags("", None, &reply), format!("{expected} --type price=number"));
}

#[test]
fn the_reply_that_a_page_is_drawn_from_is_captured() {
    let reply = |path: &str, item| page(path, &format!(r#"{{"items": [{}], "more": true}}"#, repeat(9, item)));
    let mut app = page("/tea", &cards(9));
    let countries = || reply("/countries", r#"{"code": "C#", "name": "Land #", "dial": #, "tax": #},"#);
    app.fetched =
        Some(vec![countries(), reply("/shops/7/teas?from=0", r#"{"id": #, "name": "Green tea #", "stock": #},"#)]);
    let suggestion = suggest(&app, &[]).unwrap();
    assert_eq!(
        shlex::split(&suggestion.flags()).unwrap(),
        ["--capture", r"/shops/[0-9]+/teas(\?|$)", "--each", "$.items[*]"]
    );
    assert!(suggestion.preview().contains("Add --scroll"));
    app.fetched = Some(vec![countries()]);
    assert_eq!(suggest(&app, &[]).unwrap().value_of("each"), Some(".card"));
}
