use proptest::prelude::*;
use serde_json::json;
use url::Url;

use super::*;

fn render(template: Result<Template>, row: &Value) -> Result<String, TemplateError> {
    template.unwrap().render(|name| column(row.as_object().unwrap(), name))
}

fn url(template: &str, value: impl Into<Value>) -> Result<String, TemplateError> {
    render(Template::url(template), &json!({"v": value.into()}))
}

#[test]
fn a_value_is_escaped_for_its_place_in_a_url() {
    for (template, value, want) in [
        ("https://a.test/{{v}}/x", "a b/é?", "https://a.test/a%20b%2F%C3%A9%3F/x"),
        ("https://a.test/?q={{ v }}&n=1", "a&b=c#+", "https://a.test/?q=a%26b%3Dc%23%2B&n=1"),
        ("https://a.test/?q={{v}}", "..", "https://a.test/?q=.."),
        ("https://a.test/{{v}}.html", "..", "https://a.test/...html"),
        ("https://{{v}}.a.test/", "bücher", "https://bücher.a.test/"),
        ("http://{{v}}/x", "a.test:81", "http://a.test:81/x"),
        ("http://a.test:{{v}}", "81", "http://a.test:81"),
        ("https://me:{{v}}@a.test/", "p@ss/", "https://me:p%40ss%2F@a.test/"),
        ("{{v}}", "http://a.test/a?b=c%20d", "http://a.test/a?b=c%20d"),
        ("{{v}}/contact", "http://a.test/en/", "http://a.test/en/contact"),
        ("https://a.test{{v}}", "/a/b?c", "https://a.test/a/b?c"),
        ("a.test/{{v}}", "a/b", "a.test/a%2Fb"),
    ] {
        assert_eq!(url(template, value).unwrap(), want);
    }
}

#[test]
fn a_value_that_would_lead_elsewhere_is_refused() {
    for (template, value) in [
        ("https://a.test/x/{{v}}/y", ".."),
        ("https://a.test/x/{{v}}?q", "."),
        ("https://a.test/x/{{v}}{{v}}", "."),
        ("https://a.test/x/%2E{{v}}", "."),
        ("https://{{v}}.a.test/", "b.test/"),
        ("https://{{v}}/x", "me@b.test"),
        ("https://{{v}}/x", ""),
        ("https://a.test/item/{{v}}", ""),
        ("https://a.test{{v}}", ".b.test"),
        ("{{v}}/x", "http://a.test/?q="),
    ] {
        assert!(matches!(url(template, value), Err(TemplateError::Unusable { .. })), "{template} {value}");
    }
}

#[test]
fn a_json_string_that_is_only_a_placeholder_takes_the_values_type() {
    let template = r#"{"n": "{{n}}", "in": "<{{n}}{{s}}>", "{{n}}" : ["{{none}}","{{caf\u00e9}}"], "q": "\"{{n}}"}"#;
    let row = json!({"n": 7, "s": "\"\\\n", "none": null, "café": {"a": [true]}});
    let want = r#"{"n": 7, "in": "<7\"\\\n>", "7" : [null,{"a":[true]}], "q": "\"7"}"#;
    assert_eq!(render(Template::json(template), &row).unwrap(), want);
}

#[test]
fn null_is_empty_text_and_a_missing_name_is_an_error() {
    let row = json!({"after": null, "q": "a b&c"});
    assert_eq!(render(Template::form("q={{q}}&after={{after}}"), &row).unwrap(), "q=a+b%26c&after=");
    assert_eq!(render(Template::plain("{{{q}}}"), &row).unwrap(), "{a b&c}");
    let error = render(Template::plain("{{term}}"), &row).unwrap_err();
    assert_eq!(error.to_string(), r#"the row has no column "term" for {{term}}"#);
}

#[test]
fn a_kept_placeholder_is_left_for_later() {
    let template = Template::url("https://a.test/{{ page }}/{{q}}?p={{page}}").map(|it| it.keeping("page"));
    assert_eq!(
        render(template, &json!({"q": "{{page}}"})).unwrap(),
        "https://a.test/{{page}}/%7B%7Bpage%7D%7D?p={{page}}"
    );
}

#[test]
fn a_literal_key_wins_over_a_nested_one_and_one_in_another_case() {
    let row = json!({"A.B": 0, "N": 4, "a.b": 1, "a": {"b": 2, "c.d": 3}});
    assert_eq!(render(Template::plain("{{a.b}} {{a.c.d}} {{n}}"), &row).unwrap(), "1 3 4");
}

#[test]
fn a_broken_template_is_refused_without_being_quoted() {
    for template in [
        Template::json(r#"{"key": "hush", "n": {{n}}}"#),
        Template::json("hush"),
        Template::form("key=hush&q={{q}"),
        Template::url("https://a.test/hush/{{}}"),
    ] {
        assert!(!format!("{:#}", template.unwrap_err()).contains("hush"));
    }
    let graphql = Template::json(r#"{"query":"{a{b{c}}}","variables":{"x":{"y":"{{Shop name}}"}}}"#).unwrap();
    assert_eq!(graphql.names().collect::<Vec<_>>(), ["Shop name"]);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_value_comes_back_unchanged(value in r#"([./\\"%?#&=@+ \n]|%2e|\{\{v\}\}|\PC){0,6}"#) {
        let row = json!({"v": value});
        let body = render(Template::json(r#"["{{v}}", "<{{v}}>"]"#), &row).unwrap();
        prop_assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), json!([value, format!("<{value}>")]));
        match url("https://a.test/x/{{v}}/y?q={{v}}", value.as_str()) {
            Ok(text) => {
                let url = Url::parse(&text).unwrap();
                let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
                prop_assert_eq!(url.path_segments().unwrap().map(decode).collect::<Vec<_>>(), ["x", &value, "y"]);
                prop_assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("q".into(), value.as_str().into())]);
            }
            Err(_) => prop_assert!(["", ".", ".."].contains(&value.as_str())),
        }
    }

    #[test]
    fn a_json_template_always_renders_json(text in r#"\["(\{\{v\}\}|\\"|\\\\|","|[{}:a ]){0,6}"\]"#) {
        if let Ok(template) = Template::json(&text) {
            let value = json!({"a": "\"\\"});
            let body = template.render(|_| Some(&value)).unwrap();
            prop_assert!(serde_json::from_str::<Value>(&body).is_ok(), "{}", body);
        }
    }
}

#[test]
fn a_name_reads_inside_a_list_as_it_does_for_columns() {
    let row = serde_json::json!({"tags": ["green", "loose"]});
    assert_eq!(column(row.as_object().unwrap(), "tags.1"), Some(&"loose".into()));
}
