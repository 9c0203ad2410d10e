use proptest::prelude::*;
use serde_json::json;

use super::*;

#[test]
fn a_broken_json_line_costs_only_itself() {
    let nested = |depth| format!(r#"{{"url":"a.test","a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let lines = [
        r#"{"URL":"a.test","id":1}"#,
        "{\"url\":",
        r#"{"id":2}"#,
        r#"{"url":3}"#,
        "b.test",
        &nested(64),
        &nested(9000),
    ];
    assert_eq!(rows("l", lines.join("\n")), ["1 a.test {id:1}", "2 !", "3 !", "4 !", "5 !", "6 !", "7 !"]);
    assert!(rows("l", nested(63))[0].starts_with("1 a.test"));
    assert_eq!(meta_keys(lines[0], &Options::default()), MetaKeys { known: vec!["id".into()], open: true });
}

#[test]
fn json_lines_may_have_comments_and_trailing_commas() {
    let text = "//shops\n{\"url\":\"http://a.test\",\"price\":30.10,}, // first\n/* next */\n{'url': 'b.test'},\n\
                {\"url\":\"c.test\" \"id\":1}\n{\"url\":\"d.test\"},{\"url\":\"e.test\"}";
    assert_eq!(rows("l", text), ["2 http://a.test {price:30.10}", "4 b.test", "5 !", "6 !"]);
}

#[test]
fn a_json_array_is_a_list_however_it_is_laid_out() {
    assert_eq!(
        rows("l", r#"[{"url":"a.test","t":"]\"}"},"b.test",7,{"url":"c.test"}]"#),
        [r"1 a.test {t:]\}}", "1 b.test", "1 !", "1 c.test"]
    );
    let pasted = "```json\r\n// shops\r\n[\r\n  {\r\n    \"url\": \"a.test\", // it's [1\r\n  },\r\n  /* ] */ 'b.test',\r\n]\r\n```";
    assert_eq!(rows("l", pasted), ["4 a.test", "7 b.test"]);
    assert_eq!(rows("l", "[\"a.test\"]\n\u{feff}[\"b.test\"]\n"), ["1 a.test", "2 b.test"]);
    assert_eq!(rows("l", "{\n \"url\": \"a.test\"\n}\n{\n \"url\": \"b.test\"\n}\n"), ["1 a.test", "4 b.test"]);
    assert!(rows("l", " [ ] ").is_empty());
    let long_line = json!((0..9000).map(|n| json!({"url": format!("a.test/{n}")})).collect::<Vec<_>>()).to_string();
    assert_eq!(rows("l", long_line)[8999], "1 a.test/8999");
}

#[test]
fn a_list_inside_an_object_gets_advice_whatever_its_size() {
    for count in [1, 9000] {
        let text = format!("{:#}", json!({"items": vec![json!({"url": "a.test"}); count]}));
        assert!(open("l", text).next().unwrap().unwrap().fault.unwrap().contains("jq .items"));
    }
}

#[test]
fn without_a_url_key_the_only_key_named_for_links_is_used() {
    assert_eq!(rows("l", r#"[{"link":"http://a.test","n":1}]"#), ["1 http://a.test {n:1}"]);
    assert_eq!(rows("l", r#"{"urls":["http://a.test","b.test"]}"#), ["1 http://a.test", "1 b.test"]);
    assert_eq!(rows("l", r#"{"link":"http://a.test","photo":"http://b.test"}"#), ["1 !"]);
    assert_eq!(rows("l", "{\"link\":\"http://a.test\"}\n{\"url\":\"b.test\"}"), ["1 !", "2 b.test"]);
}

#[test]
fn half_a_surrogate_pair_does_not_cost_the_row() {
    assert_eq!(rows("l", r#"{"url":"a.test","t":"\ud83d"}"#), ["1 a.test {t:\u{fffd}}"]);
}

#[test]
fn a_cut_array_is_an_error_after_its_whole_elements() {
    let mut rows = open("l", "[\"a.test\",\n\"b.test/cu");
    assert_eq!(brief(rows.next().unwrap()), "1 a.test");
    assert!(format!("{:#}", rows.next().unwrap().err().unwrap()).ends_with("is not closed, from line 2"));
}

#[test]
fn url_column_names_a_json_key_and_a_literal_one_wins() {
    let line = r#"{"link":"a.test","id":1,"shop":{"home":"b.test","n":2}}"#;
    assert_eq!(rows_with(line, &column("link")), ["1 a.test {id:1,shop:{home:b.test,n:2}}"]);
    assert_eq!(rows_with(line, &column("shop.home")), ["1 b.test {link:a.test,id:1,shop:{n:2}}"]);
    assert!(refusal("l", line, &column("href")).ends_with(r#"which are "link", "id", "shop.home", "shop.n""#));
    let both = r#"{"fields.link":"a.test","fields":{"link":"b.test"}}"#;
    assert_eq!(rows_with(both, &column("fields.link")), ["1 a.test {fields:{link:b.test}}"]);
}

#[test]
fn an_output_passes_on_only_its_meta_and_other_fields() {
    let record = |links: Value| {
        let body = "x".repeat(300_000);
        json!({"url": "x.test", "meta": {"sku": 7}, "fields": {"links": links, "name": "Tea"}, "body": body})
            .to_string()
    };
    let text = [json!(["a.test", "b.test"]), json!([]), json!(null), json!("c.test")].map(record).join("\n");
    let want = ["1 a.test {sku:7,name:Tea}", "1 b.test {sku:7,name:Tea}", "3 !", "4 c.test {sku:7,name:Tea}"];
    assert_eq!(rows_with(&text, &column("fields.links")), want);
    assert_eq!(meta_keys(&text, &column("fields.links")).known, ["sku", "name"]);
    assert_eq!(rows_with(r#"{"name":"Tea","link":"a.test"}"#, &column("fields.link")), ["1 a.test {name:Tea}"]);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn an_array_gives_the_same_rows_as_json_lines(texts in prop::collection::vec(r#"[\[\]{}"'\\/*,#`\n é]{0,6}"#, 1..5), pretty: bool) {
        let objects: Vec<Value> = texts.iter().map(|text| json!({"url": "a.test", text.as_str(): [{"t": text}]})).collect();
        let array = if pretty { format!("{:#}", json!(objects)) } else { json!(objects).to_string() };
        let lines = objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
        let metas = |text: String| open("l", text).map(|row| row.unwrap().job.meta).collect::<Vec<_>>();
        prop_assert_eq!(metas(array), metas(lines));
    }
}
