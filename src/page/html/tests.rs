//! Checks that the two parsers agree, and that the standard parser keeps to its limits.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::agreement::assert_parsers_agree;
use super::meter::ParseBudget;
use super::parse_standard;
use crate::page::tree::ROOT;

const COMMON_NAMES: &str = "p p div div span li ul dd dt dl a b h1 h2 table tr td td form pre body";
const ALL_NAMES: &str = "html head body meta base title script style noscript template iframe noframes textarea img \
    input br hr P address section dialog search ol LI dt h3 pre listing form button select option optgroup a I font \
    nobr span ruby rt legend object table caption colgroup col tbody thead tr th svg math g desc mi foreignObject image \
    frameset xmp x-y";
const ATTRIBUTES: [&str; 11] = [
    "",
    "",
    "",
    "",
    "/",
    " id=a ID=b",
    " a='&amp;>'b=\"\r\n\"/",
    " href=?a&copy=1&lt/",
    " = a = \"b",
    " é/x",
    " shadowrootmode=open",
];
#[rustfmt::skip]
const TEXTS: [&str; 30] = [
    "x", "tea ", " ", " ", "\n", "\n", "\r\n", "\r", "é", "&amp;", "&notit", "&#10;", "&#x80;&#0;&#99999999999", "&#",
    "&am", "<", "<3", "</", ">", "<!-- c -->", "<!-->", "<!--", "-->", "--!>", "<?x>", "</ x>", "<![CDATA[a]]>",
    "<!doctype html>", "\0", "\"",
];

fn tags(names: &'static str) -> impl Strategy<Value = String> {
    let names: Vec<&str> = names.split_whitespace().collect();
    (select(&["<", "<", "</"][..]), select(names), select(&ATTRIBUTES[..]))
        .prop_map(|(opener, name, attributes)| format!("{opener}{name}{attributes}>"))
}

/// Random tags and text, drawn from `names`.
pub fn sloppy_html(names: &'static str) -> impl Strategy<Value = String> {
    let piece = prop_oneof![5 => tags(names), 1 => tags(ALL_NAMES), 2 => select(&TEXTS[..]).prop_map(String::from)];
    let start = select(&["", "<!doctype html>", "<!DOCTYPE html PUBLIC \"-//IETF//DTD HTML//\">", "<body>"][..]);
    (start, prop::collection::vec(piece, 0..18)).prop_map(|(start, pieces)| start.to_owned() + &pieces.concat())
}

#[test]
fn the_parsers_agree_on_generated_sloppy_html() {
    for (start, names) in [
        ("", COMMON_NAMES),
        ("", ALL_NAMES),
        ("", "html head body title meta noscript template script"),
        ("<table><td>", "table caption colgroup col tbody thead tr td td th p b object"),
        ("", "a b i p div span li object td"),
        ("", "form div p select option optgroup button template noscript"),
        ("<svg>", "svg g a title style desc p math mi"),
        ("<script><!--", "script script p"),
    ] {
        let supported = std::cell::Cell::new(0);
        let cases = std::env::var("PROPTEST_CASES").map_or(600, |cases| cases.parse().unwrap());
        let mut runner = TestRunner::new(ProptestConfig { cases, ..crate::seeded_cases() });
        let result = runner.run(&sloppy_html(names), |page| {
            supported.update(|count| count + u32::from(assert_parsers_agree(&format!("{start}{page}"), 0)));
            Ok(())
        });
        result.unwrap_or_else(|failure| panic!("{failure}"));
        assert!(supported.get() > cases / 10, "only {} pages of {names} were streamed", supported.get());
    }
}

#[test]
fn common_sloppiness_stays_on_the_streaming_path() {
    for page in [
        "<title>a</title><p>one<p>two<div>three</div></p>",
        "<ul><li><p>a<li>b<ol><li>c</ul><dl><dt>a<dd>b<dt>c</dl>",
        "<p><table><col><tr><th><b>a<td>b<tr><td><table><td>c</table></table>",
        "<head><noscript><img src=a></noscript></head><script>a<b</script><BODY><A NAME=x><a href=y><span>z</a></b>",
        "<form><select><option>a<optgroup><option>b</select></form><svg><title>t</title><path/></svg></html>more",
    ] {
        assert!(assert_parsers_agree(page, 0), "{page}");
    }
}

/// Compares the parsers on every page under `folder`, and returns how many there are and how many were streamed.
fn compare_folder(folder: &Path) -> (usize, usize) {
    let counts = folder.read_dir().expect("install python3.11-doc").map(|entry| match entry.unwrap().path() {
        path if path.is_dir() => compare_folder(&path),
        path if path.extension().is_some_and(|extension| extension == "html") => {
            let page = std::fs::read(&path).unwrap();
            (1, usize::from(assert_parsers_agree(&String::from_utf8_lossy(&page), page.len() / 2)))
        }
        _ => (0, 0),
    });
    counts.fold((0, 0), |total, more| (total.0 + more.0, total.1 + more.1))
}

#[test]
#[ignore = "needs Debian's python3.11-doc"]
fn the_parsers_agree_on_pythons_manual() {
    let (pages, streamed) = compare_folder(Path::new("/usr/share/doc/python3.11/html"));
    assert!(pages > 400 && streamed * 100 >= pages * 95, "{streamed} of {pages} pages were streamed");
}

#[test]
fn each_kind_of_excess_stops_the_standard_parser_and_is_named() {
    let numbered = |times: usize, text: &str| (0..times).map(|n| text.replace('#', &n.to_string())).collect::<String>();
    for (markup, cause) in [
        ("<div>".repeat(1000), "nested"),
        (numbered(300, "<b id=#>"), "nested"),
        (numbered(1000, "<body a#>"), "nested"),
        (format!("<a{}>", numbered(20_000, " a#='>'")), "5,000 attributes"),
        ("<br>".repeat(6000), "nodes"),
        ("<noscript><br><br></noscript>".repeat(1000), "nodes"),
        (format!("<p><b{}>{}", numbered(50, " a#"), "<p>x".repeat(200)), "nodes"),
        (numbered(200, "<p long-name-#>"), "distinct names"),
    ] {
        let tree =
            super::standard::parse_within(&format!("<h1>Tea</h1>{markup}"), &ParseBudget::new(200_000, 5000, 100));
        assert!(tree.limit_reached().is_some_and(|limit| limit.0.contains(cause)), "{}", &markup[..30]);
        let find = |name| tree.elements(tree.descendants(ROOT)).find(|&id| tree.is_named(id, name)).unwrap();
        assert!(!tree.node(find("h1")).is_unfinished && tree.node(find("body")).is_unfinished);
    }
}

#[test]
fn long_values_comments_and_scripts_are_within_the_limits() {
    let words = "a b ".repeat(10_000);
    let markup = format!("<path d='{words}'/><!-- {words} --><script>a<b {words}</script>{}", "<font>".repeat(300));
    assert!(parse_standard(&markup).limit_reached().is_none());
}
