use serde_json::{Value, json};

use crate::page::tests::{extractor, rows, rows_as, try_items};

const PAGE: &str = "<html lang=en-GB><h1 id=top>Tea</h1><ul class='a b'><li n=1>one <b>x</b> more<li n=2><!-- note -->two\
    <li n=3><a href=c>three</a></ul><template><li>no</template><ol><li n=4>four</ol>";

fn all(path: &str) -> Value {
    rows(&format!("--select-all v={path}"), PAGE)[0]["v"].take()
}

#[test]
fn axes_and_predicates_select_in_document_order() {
    for (path, expected) in [
        ("//li[1]/@n", "1 4"),
        ("(//li)[last()]/@n", "4"),
        ("//LI[position() > 1][1]/@n", "2"),
        ("//li[@n=3]/preceding-sibling::*[1]/@n", "2"),
        ("//li[@n=3]/preceding-sibling::li/@n", "1 2"),
        ("//li[@n=1]/following-sibling::li[last()]/@n", "3"),
        ("//li[@n=3]/following::li/@n", "4"),
        ("//ol/li/preceding::li[1]/@n", "3"),
        ("//b/ancestor::*[2]/@class | //h1/@id", "top a b"),
        ("//a/@href/../../@n", "3"),
        ("//li[. = 'two' or b]/@n", "1 2"),
        ("//li[@n != //ul/li/@n][@n >= 3]/@n", "3 4"),
        ("//li[@n mod 2 = 0 and lang('en')]/@n", "2 4"),
        ("id('none top')", "Tea"),
        ("//ul/li/text()", "one more two"),
        ("//li/comment()", "note"),
        ("//a/@href", "https://shop.test/tea/c"),
        ("//a[@href='c']@html", "<a href=\"c\">three</a>"),
    ] {
        let values = all(path);
        let texts: Vec<&str> = values.as_array().unwrap().iter().map(|value| value.as_str().unwrap()).collect();
        assert_eq!(texts.join(" "), expected, "{path}");
    }
}

#[test]
fn functions_give_texts_numbers_and_booleans() {
    for (path, expected) in [
        ("count(//li)", "[4]"),
        ("sum(//@n) div 4", "[2.5]"),
        ("number(//h1)", "[]"),
        ("round(-2.5)", "[-2]"),
        ("(-0)", "[0]"),
        ("not(//table)", "[true]"),
        ("(//none = false())", "[true]"),
        ("('2' > true())", "[true]"),
        ("normalize-space(//li)", r#"["one x more"]"#),
        ("concat(name(//ul), 1 div 0, true())", r#"["ulInfinitytrue"]"#),
        ("substring('téapot', 1.5, 2.6)", r#"["éap"]"#),
        ("substring-after('a=b=c', '=')", r#"["b=c"]"#),
        ("translate('tea-pot', 'ta-t', 'TA')", r#"["TeApoT"]"#),
    ] {
        assert_eq!(all(path).to_string(), expected, "{path}");
    }
}

#[test]
fn the_context_is_the_item() {
    let flags =
        "--each //ul/li --select own=./text() --select next=./following-sibling::*/@n --select page=//h1 --select b=b";
    let expected = json!([
        {"own": "one", "next": "2", "page": "Tea", "b": "x"},
        {"own": "two", "next": "3", "page": "Tea", "b": null},
        {"own": null, "next": null, "page": "Tea", "b": null},
    ]);
    assert_eq!(rows(flags, PAGE), expected);
    assert_eq!(rows("--each b --select v=../@n", PAGE), json!([{"v": "1"}]));
}

#[test]
fn xml_names_are_matched_as_they_are_written() {
    let feed = "<feed xmlns='urn:a' xmlns:g='urn:g'><g:price>4 &amp; 5</g:price><price>6</price></feed>";
    let flags = "--select-all a=/feed/g:price/text() --select-all b=//price --select c=namespace-uri(//g:*)";
    assert_eq!(rows_as(flags, "text/xml", feed), json!([{"a": ["4 & 5"], "b": ["6"], "c": "urn:g"}]));
}

#[test]
fn the_next_sibling_of_each_item_takes_linear_work() {
    let page = format!("<h1>Tea</h1><dl>{}", "<dt>a<dd>b".repeat(10_000));
    let flags = "--each //dt --select a=./following-sibling::dd[1] --select b=./preceding::dd[1] --select c=//h1";
    assert_eq!(try_items(flags, "text/html", &page).unwrap().len(), 10_000);
}

#[test]
fn mistakes_are_found_before_any_page() {
    for (path, expected) in [
        ("//a[", "not XPath"),
        ("//a[ends-with(., 'x')]", "no function ends-with()"),
        ("//a[contains(.)]", "give it 2"),
        ("//a[@id=$x]", "$x has no value"),
        ("count('a')", "count() needs a path"),
        ("//a | 1", "each side of |"),
        ("count(//a)@html", "must follow a selector for elements"),
        (&format!("({}1)", "1+".repeat(500)), "operators in a row"),
    ] {
        let message = extractor(&format!("--select v={path}")).err().expect(path).to_string();
        assert!(message.contains(expected), "{message}");
    }
}
