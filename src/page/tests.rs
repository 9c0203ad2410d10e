//! Tests of extraction as a whole, from flags and a page to rows and links.

use serde_json::{Value, json};
use url::Url;

use super::*;
use crate::cli::{Config, Layer};

/// `flags` are written as `--flag value`, and separated by ` --`.
pub(super) fn extractor(flags: &str) -> anyhow::Result<Extractor> {
    let mut options = Config::of(Layer::default())?.extract;
    let mut detail = None;
    for flag in format!(" {flags}").split(" --").skip(1) {
        let (name, value) = flag.split_once(' ').unwrap_or((flag, ""));
        let value = value.to_owned();
        match name {
            "select" => options.select.push(value),
            "select-all" => options.select_all.push(value),
            "select-json" => options.select_json.push(value),
            "select-json-all" => options.select_json_all.push(value),
            "select-regex" => options.select_regex.push(value),
            "select-page" => options.select_page.push(value),
            "require" => options.require.push(value),
            "each" => options.each = Some(value),
            "each-json" => options.each_json = Some(value),
            "table" => options.table = Some(value),
            "json-from" => options.json_from = Some(value),
            "detail" => detail = Some(value),
            "markdown" => options.markdown = true,
            _ => panic!("unknown flag {name}"),
        }
    }
    Extractor::from_flags(&options, &detail)
}

fn url() -> Url {
    "https://me:secret@shop.test/tea/1".parse().unwrap()
}

pub(super) fn try_items(flags: &str, content_type: &str, page: &str) -> Result<Vec<Item>, TooComplex> {
    extractor(flags).unwrap().items(&Document::new(Some(page), Some(content_type), &url()))
}

pub(super) fn rows_as(flags: &str, content_type: &str, page: &str) -> Value {
    try_items(flags, content_type, page).unwrap().into_iter().map(|item| Value::Object(item.fields)).collect()
}

/// The rows of an HTML page, which must be the same from both parsers.
pub(super) fn rows(flags: &str, page: &str) -> Value {
    let rows = rows_as(flags, "text/html", page);
    // Only the standard parser accepts a NUL, and it ignores this one.
    assert_eq!(rows_as(flags, "text/html", &format!("<!--\0-->{page}")), rows);
    rows
}

fn all(css: &str, page: &str) -> Value {
    rows(&format!("--select-all v={css}"), page)[0]["v"].take()
}

#[test]
fn text_reads_as_it_is_shown() {
    let page = "<main> Tea&nbsp;&amp;\n <b>ca</b>ke<br>now<script>go()</script><style>p{}</style><p>4<p>5</main>";
    assert_eq!(all("main", page), json!(["Tea & cake now 4 5"]));
    assert_eq!(all("script", page), json!(["go()"]));
}

#[test]
fn digits_are_not_joined_across_a_power_or_a_correction() {
    let page = "<p>$19<sup>99</sup><p>$19<sup>.99</sup><p><s><b>20</b></s><ins>15</ins>0<p>H<sub>2</sub>O<p><b>1</b>2";
    assert_eq!(all("p", page), json!(["$19 99", "$19.99", "20 15 0", "H2O", "12"]));
}

#[test]
fn rows_and_cells_without_a_table_are_a_tables() {
    assert_eq!(all("tr", "<!-- more --><script></script><TR><td>a<td>b</tr><tr><th>c"), json!(["a b", "c"]));
    assert_eq!(all("td, a", "<td>a</td><td>b</td><a>next</a>"), json!(["next", "a", "b"]));
    assert_eq!(all("td", "<!doctype html><td>a"), json!([]));
}

#[test]
fn an_xml_mistake_loses_no_item_and_a_cut_is_an_error() {
    let flaws =
        ["a & b", "a < 5", "a <b c", "a <!new> b", "a <!-- b", "a <![CDATA[ b", "a <i x=\"> b", "a <? b", "a </ b"];
    for flaw in flaws {
        let last = "<item><title><![CDATA[<b>]]></title><!-- end --><link rel=\"a\"/></item>";
        let feed = format!("<rss><item><title>{flaw}</title></item><item><title>c</title></item>{last}</rss>");
        assert_eq!(rows_as("--select-all v=item", "text/xml", &feed), json!([{"v": [flaw, "c", "<b>"]}]));
    }
    let unclosed = format!("<rss><item>a{}</item><item>b</item></rss>", "<br>".repeat(100));
    assert_eq!(rows_as("--select-all v=item", "text/xml", &unclosed), json!([{"v": ["a", "b"]}]));
    assert_eq!(rows_as("--select-all v=item", "text/xml", "<rss><item>a</item></rss><br>"), json!([{"v": ["a"]}]));
    let cut = try_items("--each item", "text/xml", "<rss><item>a</item><item>b</item><it").unwrap_err();
    assert!(cut.0.contains("cut short, before </rss>"), "{}", cut.0);
}

#[test]
fn html_is_the_normalised_markup() {
    let page = "<P CLASS='a\"'>1 &lt; 2&nbsp;<br><!--c--><script>a<b</script><noscript><img></noscript></p>";
    let expected = r#"<p class="a&quot;">1 &lt; 2&nbsp;<br><!--c--><script>a<b</script><noscript><img></noscript></p>"#;
    assert_eq!(all("p@html", page), json!([expected]));
}

#[test]
fn matches_come_in_document_order_and_not_from_templates() {
    assert_eq!(all("p", "<template><p>0</template><table><td><p>2</td><p>1</table><p>3"), json!(["1", "2", "3"]));
    let list = "<ul><li>a<li class='x y'>b<li><i>c</i><li><!-- --></ul>";
    assert_eq!(all("li:nth-child(1), .y + li:has(i), li:empty:last-child", list), json!(["a", "c", ""]));
}

#[test]
fn noscript_can_be_selected_but_adds_no_text_and_does_not_end_the_head() {
    let page =
        "<head><noscript><img alt=pixel></noscript><title>T</title></head><p>a<noscript><p>b<img alt=c></noscript>d";
    assert_eq!(all("noscript img@alt", page), json!(["pixel", "c"]));
    assert_eq!(all("head > title, body > p, noscript p", page), json!(["T", "ad", "b"]));
}

#[test]
fn contains_matches_the_visible_text() {
    let page = "<table><tr><th>Tax<script>UPC</script><td>0<tr><th><b>U</b>PC\n code<td>a1</table>";
    for css in [r#"th:contains("UPC") + td"#, "th:contains('UPC  code')+td", "tr:has(th:contains(UPC code)) td"] {
        assert_eq!(all(css, page), json!(["a1"]), "{css}");
    }
    assert_eq!(all("th:contains(upc)", page), json!([]));
}

#[test]
fn urls_are_absolute_and_lack_the_pages_login() {
    let links = "<a href=' b '></a><a></a><a href=/c></a><a href='http://['></a><a href></a>";
    assert_eq!(all("a@HREF", links), json!(["https://shop.test/tea/b", "https://shop.test/c", "http://[", ""]));
    let based = "<img src=a.png alt=b.png><base target=x><base href=/img/>";
    assert_eq!(
        [all("img@src", based), all("img@alt", based)],
        [json!(["https://shop.test/img/a.png"]), json!(["b.png"])]
    );
}

#[test]
fn a_quoted_or_escaped_at_sign_is_part_of_the_selector() {
    let page = "<a class=@lg href='mailto:a]@b.test'>write</a><svg viewBox='0 1'></svg>";
    assert_eq!(all("a[href$=']@b.test']", page), json!(["write"]));
    assert_eq!(all(r".\@lg@href", page), json!(["mailto:a]@b.test"]));
    assert_eq!(all("svg@viewBox", page), json!(["0 1"]));
}

const SHOP: &str = "<h1>Tea</h1><div><ul><li id=a><h3><a href=a>Assam</a></h3>3 left<li id=b><div><h3>Bancha</h3></div>\
    <i>Sale</i></ul></div>";

#[test]
fn each_item_gets_its_own_values_and_the_pages() {
    let flags = "--each li --select name=h3 --select sale=i --select id=:scope@id --select-page page=h1";
    let flags = &format!(r"{flags} --select-regex left=(\d+) left");
    let expected = json!([
        {"name": "Assam", "sale": null, "id": "a", "left": "3", "page": "Tea"},
        {"name": "Bancha", "sale": "Sale", "id": "b", "left": null, "page": "Tea"},
    ]);
    assert_eq!(rows(flags, SHOP), expected);
    assert_eq!(rows("--each h3", SHOP), json!([{"text": "Assam"}, {"text": "Bancha"}]));
    assert_eq!(rows("--each .none --select a=b", SHOP), json!([]));
}

#[test]
fn a_selector_sees_only_its_item_unless_it_starts_from_scope() {
    let values = |css| rows(&format!("--each li --select v={css}"), SHOP).to_string();
    assert_eq!(values("div h3"), r#"[{"v":null},{"v":"Bancha"}]"#);
    for css in ["li > h3", ":scope > h3", "> h3"] {
        assert_eq!(values(css), r#"[{"v":"Assam"},{"v":null}]"#, "{css}");
    }
    for css in [":scope + li h3", "~ li h3"] {
        assert_eq!(values(css), r#"[{"v":"Bancha"},{"v":null}]"#, "{css}");
    }
    assert_eq!(values("@id"), r#"[{"v":"a"},{"v":"b"}]"#);
}

#[test]
fn detail_links_come_from_the_item() {
    let links = |flags, page| {
        let items = try_items(flags, "text/html", page).unwrap();
        json!(items.into_iter().map(|item| item.detail_url.map(String::from)).collect::<Vec<_>>())
    };
    let expected = json!(["https://shop.test/tea/a", null]);
    assert_eq!(links("--each li --detail h3 a", SHOP), expected);
    assert_eq!(links("--each-json $[*] --detail $.link", r#"[{"link":"a"},{"link":"tel:1"}]"#), expected);
}

#[test]
fn json_items_give_their_members_or_the_named_fields() {
    let rows = |flags| rows_as(flags, "application/json", r#"{"page":2,"all":[{"id":1,"tags":["x","y"]},7]}"#);
    assert_eq!(rows("--each-json $.all[*]"), json!([{"id": 1, "tags": ["x", "y"]}, {"value": 7}]));
    assert_eq!(rows("--each-json $.all[1] --select-page p=$.page"), json!([{"value": 7, "p": 2}]));
    assert_eq!(rows("--each-json $.all[*] --select-json-all t=$.tags[*]"), json!([{"t": ["x", "y"]}, {"t": []}]));
}

#[test]
fn a_jsonpath_or_a_header_goes_wherever_css_does() {
    let url = url();
    let headers = [("x-tag", "a"), ("x-tag", "b"), ("x-next", "?p=2"), ("x-page", r#"{"of":9}"#)];
    let headers = headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let page = r#"{"all":[{"id":1}],"next":{"href":"2"}}"#;
    let document = Document::new(Some(page), None, &url).with_headers(&headers);
    let row = |flags| Value::Object(extractor(flags).unwrap().items(&document).unwrap().remove(0).fields);
    let flags = "--each $.all[*] --select id=$.id --select none=%header{ETag} --select-all tags=%header{X-Tag}";
    assert_eq!(row(flags), json!({"id": 1, "none": null, "tags": ["a", "b"]}));
    assert_eq!(row("--json-from %header{X-Page} --select of=$.of"), json!({"of": 9}));
    for (link, expected) in [("$.next", "https://shop.test/tea/2"), ("%header{X-Next}", "https://shop.test/tea/1?p=2")]
    {
        assert_eq!(document.links(&Selector::parse(link).unwrap()).unwrap()[0].as_str(), expected);
    }
}

#[test]
fn a_match_outside_the_items_comes_before_those_inside() {
    let url = url();
    let page = r#"{"all":[{"id":1,"tags":{"more":false}},{"id":2}],"more":{"more":true}}"#;
    let document = Document::new(Some(page), None, &url);
    let extractor = extractor("--each $.all[*]").unwrap();
    let value = |path| extractor.json_value(&document, &Selector::parse(path).unwrap()).unwrap();
    assert_eq!(["$.*..more", "$..id"].map(value), [json!(true), json!(1)]);
}

#[test]
fn json_from_reads_an_element_or_an_attribute() {
    let page = r#"<script id=s>self.state = {"all":[{"a":"x  y"}]};</script><p data-j='{"a":1}'><p data-j=oops>"#;
    assert_eq!(rows("--json-from #s --each-json $.all[*]", page), json!([{"a": "x  y"}]));
    assert_eq!(rows("--each p --json-from @data-j --select-json a=$.a", page), json!([{"a": 1}, {"a": null}]));
}

#[test]
fn a_regex_without_each_searches_the_source() {
    let flags = r"--select-regex a=id=(b) --select-regex b=\d l --select-regex c=(none)|(Sale) --select-regex d=none";
    assert_eq!(rows(flags, SHOP), json!([{"a": "b", "b": "3 l", "c": "Sale", "d": null}]));
}

const PRODUCT: &str = "--select title=h1 --select-all tags=li --select-json price=$..offers.price";

#[test]
fn json_ld_is_read_without_its_broken_blocks() {
    let page = r#"<h1>Tea</h1><h1>Cake</h1><li>a<li>b<script>{"offers":{"price":1}}</script>
        <script type="application/ld+json">{"offers":{"price":2}</script>
        <script type="Application/LD+JSON; charset=utf-8">[{"offers":{"price":4.50,}}]</script>"#;
    for content_type in ["text/html", "application/json"] {
        let expected = r#"[{"title":"Tea","tags":["a","b"],"price":4.50}]"#;
        assert_eq!(rows_as(PRODUCT, content_type, page).to_string(), expected);
    }
}

#[test]
fn a_json_response_is_read_whatever_its_content_type() {
    for content_type in ["application/json", "text/plain", "text/html"] {
        let rows = rows_as(PRODUCT, content_type, r#" {"offers":{"price":12345678901234567890123}}"#);
        assert_eq!(rows.to_string(), r#"[{"title":null,"tags":[],"price":12345678901234567890123}]"#);
    }
}

#[test]
fn empty_and_broken_bodies_give_blank_fields() {
    for text in ["", r#"{"a":"<h1>b"#] {
        assert_eq!(rows_as(PRODUCT, "application/json", text), json!([{"title": null, "tags": [], "price": null}]));
    }
}

#[test]
fn xml_keeps_cdata_case_prefixes_and_self_closing_tags() {
    let feed = r#"<rss><item><title><![CDATA[Tea & <cake>]]></title><Title>no</Title><enclosure fileSize="1&amp;"/>
        <link>/a?b&c&#233;&eacute;</link><g:price>4<br></g:price></stray></item><item><title>Two</title></item></rss>"#;
    let flags = r"--each item --select-all t=title --select s=enclosure@fileSize --select l=>link --select p=>g\:price";
    let expected = json!([
        {"t": ["Tea & <cake>"], "s": "1&", "l": "/a?b&céé", "p": "4"}, {"t": ["Two"], "s": null, "l": null, "p": null},
    ]);
    for content_type in ["application/rss+xml", "text/html", "application/octet-stream"] {
        assert_eq!(rows_as(flags, content_type, feed), expected, "{content_type}");
    }
}

#[test]
fn html_is_html_even_with_an_xml_declaration_or_content_type() {
    for (content_type, start) in
        [("text/xml", "<!DOCTYPE html>"), ("text/html", "<?xml version='1.0'?>"), ("", "<?xml?><!-- - --><html>")]
    {
        assert_eq!(rows_as("--select-all p=p", content_type, &format!("{start}<P>a<P>b")), json!([{"p": ["a", "b"]}]));
    }
}

#[test]
fn stopping_early_never_changes_a_value() {
    let filler = "<hr>".repeat(3000);
    for (css, start, end, expected) in [
        ("h1", "<h1>a</h1>", "<h1>b</h1>", "a"),
        ("div", "<div>a", "b</div>", "a b"),
        ("p:last-of-type", "<p>a</p>", "<p>b", "b"),
        ("div:contains(b), #c@id", "<div id=a><p id=c>", "b", "a"),
        ("div:has(i), p@id", "<div id=a><p id=c>", "<i>", "a"),
        (".late p, h1", "<p>a</p><h1>b</h1>", "<body class=late>", "a"),
        ("a@href", "<a href=a></a>", "<base href=/b/>", "https://shop.test/b/a"),
        ("p", "<table><td><p>a</p>", "</td><p>b", "b"),
        ("b > div > p, h1", "<b><div><p>a</p><h1>b</h1>", "</b>", "b"),
    ] {
        assert_eq!(rows(&format!("--select v={css}"), &format!("{start}{filler}{end}"))[0]["v"], expected, "{css}");
    }
}

#[test]
fn a_page_past_a_limit_gives_only_what_the_rest_could_not_change() {
    let page = format!("<h1>Tea</h1><div id=a>more<p{}>", " b".repeat(10_000));
    let value = |flag| try_items(flag, "text/html", &page).ok().map(|items| items[0].fields["v"].clone());
    assert_eq!(["--select v=h1", "--select v=div@id"].map(value), [Some(json!("Tea")), Some(json!("a"))]);
    for flag in ["--select v=div", "--select v=h2", "--select v=h1:last-of-type", "--select-all v=h1", "--each h1"] {
        assert_eq!(value(flag), None, "{flag}");
    }
}

#[test]
fn thousands_of_unclosed_tags_are_within_the_limits() {
    let page = format!("{}{}<h1>Tea</h1>", "<p>a<p>b".repeat(1000), "<div>c".repeat(2000));
    assert_eq!(all("h1", &page), json!(["Tea"]));
}

#[test]
fn quadratic_matching_and_output_exceed_the_budget() {
    let url = url();
    for (flags, page, cause) in [
        ("--select-all v=h1 ~ p", "<p>".repeat(500), "steps"),
        ("--select-all v=body:has(h1)", "<span>".repeat(1100), "steps"),
        ("--select-all v=div:contains(x)", "<div>".repeat(500), "steps"),
        ("--each p --select v=~ h1", "<p>".repeat(500), "steps"),
        ("--select-all v=//p[count(//p[count(//p) > 1]) > 1]", "<p>".repeat(30), "steps"),
        ("--select v=(//p < //p)", "<p>".repeat(500), "steps"),
        ("--select-all v=div", "<div>some words".repeat(100), "MiB"),
        ("--select-all v=div@html", "<div>".repeat(100), "MiB"),
        ("--each p --select-page v=body", "<p>some words".repeat(100), "MiB"),
        ("--each-json $..*", format!("{}1{}", "[".repeat(100), "]".repeat(100)), "MiB"),
    ] {
        let document = Document::new(Some(&page), None, &url);
        let small = budget::QueryBudget { steps: budget::Budget::new(50_000), output: budget::Budget::new(5000) };
        document.budget().restore(&small);
        let error = extractor(flags).unwrap().items(&document).expect_err(flags);
        assert!(error.0.contains(cause), "{flags}: {}", error.0);
    }
}

#[test]
fn require_needs_one_item_with_a_value_that_is_not_blank() {
    let extractor = extractor("--each-json $[*] --require b").unwrap();
    let missing = |page| extractor.missing_field(&try_items("--each-json $[*]", "", page).unwrap());
    assert_eq!([r#"[{"b":null},{"b":""},{"b":[]},{"a":1}]"#, "[]"].map(missing), [Some("b"); 2]);
    assert_eq!([r#"[{},{"b":0}]"#, r#"[{"b":false}]"#].map(missing), [None; 2]);
}

#[test]
fn links_are_absolute_http_urls() {
    let page = "<base href=/b/><meta name=ROBOTS content='noindex,NOFOLLOW'><a href=mailto:a></a><a href></a>\
        <a href=1#x></a><area href=2><iframe src=3></iframe><p data-next=4>";
    let url = url();
    let document = Document::new(Some(page), Some("text/html"), &url);
    let links = document.links(&Selector::anchors()).unwrap();
    assert_eq!(
        links.iter().map(Url::as_str).collect::<Vec<_>>(),
        ["1#x", "2", "3"].map(|to| format!("https://shop.test/b/{to}"))
    );
    let first = |css| document.links(&Selector::parse(css).unwrap()).unwrap().first().map(|url| url.path().to_owned());
    assert_eq!(["a", "p@data-next", "p"].map(first), [Some("/b/1".into()), Some("/b/4".into()), None]);
    let computed = "concat('page/', //p/@data-next)";
    assert_eq!(first(computed).unwrap(), "/b/page/4");
    let next = document.labelled_links(&Selector::parse(computed).unwrap(), 1).unwrap();
    assert_eq!(next[0].href, "https://shop.test/b/page/4");
    assert_eq!(document.overview().unwrap().robots_tags[0].0, "robots");
}

#[test]
fn login_pages_and_empty_script_shells_are_recognised() {
    let url = url();
    let article = "Tea is a drink. ".repeat(200);
    let hint = |page: &str| PageHint::of(&Document::new(Some(page), None, &url));
    assert_eq!(hint("<form>Sign in <input type=PASSWORD></form>"), Some(PageHint::Login));
    for page in
        ["<div id=root></div><script src=a></script>", "<noscript>Enable JavaScript</noscript><script></script>"]
    {
        assert_eq!(hint(page), Some(PageHint::NeedsJavaScript), "{page}");
    }
    assert_eq!(hint("<p>Sold out<script src=analytics.js></script>"), None);
    assert_eq!(hint(&format!("<input type=password><div id=app></div><script></script>{article}")), None);
}

#[test]
fn a_bad_flag_is_named_with_its_value_and_a_fix() {
    for (flags, expected) in [
        ("--select t=h1[[", "--select 't=h1[[': not a CSS selector"),
        ("--select h1", "--select h1: the field has no name"),
        ("--select-all a[rel=next]", "as in links=a@href"),
        ("--select t=h1::text", "the text is taken by default"),
        ("--select t=li/a", "XPath starts with / or ./"),
        ("--select t=%header(ETag)", "%header{NAME}"),
        ("--each //a/@href", "select the element"),
        ("--select t=a@", "as in a@href"),
        ("--select t=h1 --select-all t=h2", "--select-all t=h2: another field has that name"),
        ("--select markdown=h1 --markdown", "rename it"),
        ("--select-json p=..price", "--select-json p=..price: not a JSONPath"),
        ("--select-regex p=(a", "not a regular expression (unclosed group)"),
        ("--select price=b --require prise", "--require prise: no field has that name; did you mean price?"),
        ("--require price", "define it with --select"),
        ("--each a --each-json $", "only one"),
        ("--each-json $ --select t=h1", "or use --select-page"),
        ("--each-json $ --detail a", "give a JSONPath"),
        ("--detail a@html", "do not give a URL"),
        (&format!("--select a={}p", ":is(".repeat(100)), "nest more than"),
        (&format!("--select-json a=${}", "[?@".repeat(100)), "nest more than"),
        (&format!("--select a={}p", "p>".repeat(2000)), "longer than"),
    ] {
        let message = extractor(flags).err().expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn no_markup_in_one_item_hides_the_next(noise in r"(<|>|</|<!|<!--|<!\[CDATA\[|<\?|<b|&|;|[ '=é\u{feff}]){0,8}") {
        let feed = format!("<rss><item><title>{noise}</title></item><item><id>2</id></item></rss>");
        if let Ok(items) = try_items("--select-all v=rss > item > id", "text/xml", &feed) {
            proptest::prop_assert_eq!(&items[0].fields["v"], &json!(["2"]));
        }
    }
}
