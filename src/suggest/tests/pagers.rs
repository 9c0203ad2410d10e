use super::*;
use crate::page::Selector;

/// The suggested selector, and the path and query of the first link that it finds.
fn next(path: &str, pager: &str) -> Option<(String, String)> {
    let page = page(path, &format!("{MENU}{}{pager}", cards(6)));
    let selector = suggest(&page, &[]).unwrap().value_of("next")?.to_owned();
    let link = page.document().links(&Selector::parse(&selector).unwrap()).unwrap().remove(0);
    Some((selector, link[url::Position::BeforePath..].into()))
}

#[test]
fn the_selector_names_what_makes_a_link_the_next_one() {
    for (pager, selector) in [
        ("<link rel=next href=?page=2>", "link[rel~=next]"),
        ("<a href=?page=2 aria-label='Next page'><svg></svg></a>", r#"a[aria-label*="Next page"]:not(.card *)"#),
        (
            "<a href=?page=2 title='Next Page - Results 7 to 12'>&gt;</a>",
            r#"a[title*="Next Page - Results"]:not(.card *)"#,
        ),
        ("<a href=?page=2><img src=/i/b.gif alt=Weiter></a>", r#"a:has([alt*="Weiter"]):not(.card *)"#),
        ("<a href=?page=2><i class='fa fa-chevron-right'></i></a>", "a:has(.fa-chevron-right)"),
        ("<ul><li class=pager-next><a href=?page=2>›</a></ul>", ".pager-next a"),
        (
            "<div class=nav-previous><a href=?page=2>« Older posts</a></div>",
            r#"a:contains("Older posts"):not(.card *)"#,
        ),
        ("<a href=?page=2>下一页</a> <a href=?page=9>尾页</a>", r#"a:contains("下一页"):not(.card *)"#),
        ("<a href=?page=2>Следующая страница</a>", r#"a:contains("Следующая страница"):not(.card *)"#),
        (
            "<p><b>1</b> <a href=?page=2>2</a> <a href=?page=2>›</a> <a href=?page=9>»</a>",
            r#"a:contains("›"):not(.card *)"#,
        ),
        ("<p class=pages>Page: <b>1</b>, <a href=?page=2>2</a>, <a href=?page=3>3</a>", ".pages b + a"),
        ("<p class=pages>1 | <a href=?page=2>2</a> | <a href=?page=3>3</a>", ".pages a"),
        (
            "<ul class=pagination><li class=active><a href=?page=1>1</a><li><a href=?page=2>2</a><li><a href=?page=9>»</a></ul>",
            ".pagination .active + li a",
        ),
    ] {
        assert_eq!(next("/tea", pager), Some((selector.into(), "/tea?page=2".into())), "{pager}");
    }
}

#[test]
fn an_item_on_a_later_page_is_not_taken_for_the_next_link() {
    for (item, pager) in [
        ("<div class=card><h3><a href=/p/#>NAME #</a></h3><b>$#.50</b></div>", "<p><a href=?page=2>Next</a>"),
        ("<a class=card href=/p/#><h3>NAME #</h3><b>$#.50</b></a>", "<p><a href=?page=2>Next&nbsp;6</a>"),
        ("<li><a href=/p/# title='NAME'>Tea #</a> <b>$#.50</b></li>", "<p><a href=?page=2 title=Next><i></i></a>"),
    ] {
        let body = |name| format!("<div>{}</div>{pager}", repeat(6, &item.replace("NAME", name)));
        let selector = Selector::parse(of(&body("Green tea")).value_of("next").unwrap()).unwrap();
        let links = page("/tea", &body("Next Level Tea")).document().links(&selector).unwrap();
        assert_eq!(Vec::from_iter(links.iter().map(|link| link.query())), [Some("page=2")], "{item}");
    }
}

#[test]
fn a_later_page_leads_on_and_not_back() {
    let pager =
        "<div class=pager><a href=/b/2>«</a> <a href=/b/2>2</a> <span class=current>3</span> <a href=/b/4>4</a></div>";
    assert_eq!(next("/b/3", pager).unwrap().1, "/b/4");
    assert_eq!(
        next("/tea?from=20", "<p class=ranges><a href=?from=0>1-20</a> <b>21-40</b> <a href=?from=40>41-60</a>")
            .unwrap()
            .1,
        "/tea?from=40"
    );
    assert_eq!(next("/tea", "<a href=?after=k7>Suivant</a>").unwrap().1, "/tea?after=k7");
}

#[test]
fn other_links_that_lead_on_are_not_pagination() {
    for other in [
        "<div class=carousel><a class=next href=#slides>Next</a></div>",
        "<a rel=next href=/brewing-tea title='How to brew green tea'>How to brew green tea</a>",
        "<a href=/topic?view=next>Next topic</a> <a href=/delivery>Next day delivery</a>",
        "<table class=calendar><tr><td>1<td><a href=/day/2>2</a><td>3<td>4<td><a href=/2026/02>»</a></table>",
        "<p>Show <b>10</b> <a href=?size=20>20</a> <a href=?size=50>50</a>",
        "<div class=pager><a href=?page=1>1</a> <b>2</b> <a class='next disabled' href=#>Next</a> <a href=?page=2>»</a></div>",
        "<p>A long topic <span class=pages><a href=/t/7?page=1>1</a> <a href=/t/7?page=2>2</a></span>",
    ] {
        assert_eq!(next(if other.contains("disabled") { "/tea?page=2" } else { "/tea" }, other), None, "{other}");
    }
}

#[test]
fn a_total_is_checked_only_from_the_first_page() {
    let body =
        format!("<p class=result-count>Showing 1–6 of 1,234 results</p>{}<a rel=next href=?page=9>Next</a>", cards(6));
    assert_eq!(
        suggest(&page("/tea", &body.replace("=9", "=2")), &[]).unwrap().value_of("total"),
        Some(".result-count")
    );
    assert_eq!(suggest(&page("/tea?page=8", &body), &[]).unwrap().value_of("total"), None);
}
