//! The fields that the user asked for, and their values on a page.

use std::cell::OnceCell;

use anyhow::{anyhow, bail, ensure};
use serde_json::{Map, Value};
use url::Url;

use super::budget::TooComplex;
use super::css::{CssQuery, Reader};
use super::json::{Json, JsonQuery};
use super::text::Media;
use crate::text::{shell_word, shorten};

#[derive(Clone, Default)]
pub struct Extractor {
    fields: Vec<(String, Query)>,
    required: Vec<String>,
}

#[derive(Clone)]
enum Query {
    First(CssQuery),
    All(CssQuery),
    Json(JsonQuery),
}

type Parse = fn(&str) -> anyhow::Result<Query>;

impl Extractor {
    /// Takes the values of the four flags as they were typed.
    pub fn new(
        select: &[String],
        select_all: &[String],
        select_json: &[String],
        require: &[String],
    ) -> anyhow::Result<Self> {
        let mut extractor = Self::default();
        let blame = |flag, value, cause| anyhow!("{flag} {}: {cause}", shell_word(&shorten(value, 200)));
        let flags: [(_, _, _, Parse); 3] = [
            ("--select", select, "title=h1", |css| CssQuery::parse(css).map(Query::First)),
            ("--select-all", select_all, "links=a@href", |css| CssQuery::parse(css).map(Query::All)),
            ("--select-json", select_json, "price='$..price'", |path| JsonQuery::parse(path).map(Query::Json)),
        ];
        for (flag, values, example, parse) in flags {
            for value in values {
                extractor.add(value, example, parse).map_err(|cause| blame(flag, value, cause))?;
            }
        }
        for name in require {
            extractor.require(name.trim()).map_err(|cause| blame("--require", name, cause))?;
        }
        Ok(extractor)
    }

    fn add(&mut self, value: &str, example: &str, parse: Parse) -> anyhow::Result<()> {
        let (name, expression) = value.split_once('=').unwrap_or_default();
        let name = name.trim();
        // In `a[rel=next]` the `=` belongs to the selector.
        let is_name = !name.is_empty() && name.matches('[').count() == name.matches(']').count();
        ensure!(is_name, "the field has no name; put NAME= first, as in {example}");
        ensure!(!name.contains(char::is_control), "the name holds a control character; remove it");
        ensure!(self.names().all(|taken| taken != name), "another field has that name; rename one of them");
        self.fields.push((name.into(), parse(expression.trim())?));
        Ok(())
    }

    fn require(&mut self, name: &str) -> anyhow::Result<()> {
        match self.names().min_by_key(|known| strsim::damerau_levenshtein(known, name)) {
            None => bail!("there are no fields; define it with --select, --select-all or --select-json"),
            Some(nearest) => ensure!(nearest == name, "no field has that name; did you mean {}?", shell_word(nearest)),
        }
        self.required.push(name.into());
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| name.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Every field, in the order of `names`. `text` is `None` for a body that is not text.
    pub fn extract(
        &self,
        text: Option<&str>,
        content_type: Option<&str>,
        url: &Url,
    ) -> Result<Map<String, Value>, TooComplex> {
        let body = Body::new(text.unwrap_or_default(), content_type, url);
        let fields = self.fields.iter().map(|(name, query)| match body.value_of(query) {
            Ok(value) => Ok((name.clone(), value)),
            Err(TooComplex(cause)) => Err(TooComplex(format!("cannot extract {name}: {cause}"))),
        });
        fields.collect()
    }

    /// The first required field that is blank.
    pub fn first_missing(&self, fields: &Map<String, Value>) -> Option<&str> {
        self.required.iter().map(String::as_str).find(|&name| fields.get(name).is_none_or(is_blank))
    }
}

/// A reply's text, parsed as HTML or as JSON when a field first needs that.
struct Body<'a> {
    text: &'a str,
    url: &'a Url,
    declared_json: bool,
    page: OnceCell<Reader<'a>>,
    json: OnceCell<Result<Option<Json>, TooComplex>>,
}

impl<'a> Body<'a> {
    fn new(text: &'a str, content_type: Option<&str>, url: &'a Url) -> Self {
        let text = text.trim_start();
        // Servers label their HTML error pages as JSON.
        let declared_json = Media::of(content_type) == Media::Json && !text.starts_with('<');
        Self { text, url, declared_json, page: OnceCell::new(), json: OnceCell::new() }
    }

    fn value_of(&self, query: &Query) -> Result<Value, TooComplex> {
        match query {
            Query::First(css) => self.page().map_or(Ok(None), |page| page.first(css)).map(Value::from),
            Query::All(css) => self.page().map_or(Ok(Vec::new()), |page| page.all(css)).map(Value::from),
            Query::Json(path) => match self.json.get_or_init(|| self.read_json()) {
                Ok(Some(json)) => path.first(json),
                Ok(None) => Ok(Value::Null),
                Err(refusal) => Err(refusal.clone()),
            },
        }
    }

    fn page(&self) -> Option<&Reader<'a>> {
        if self.declared_json || self.text.is_empty() {
            return None;
        }
        Some(self.page.get_or_init(|| Reader::new(self.text, self.url)))
    }

    /// The reply itself, or else the page's JSON-LD.
    fn read_json(&self) -> Result<Option<Json>, TooComplex> {
        // Servers label JSON as HTML too.
        let may_be_json = self.declared_json || self.text.starts_with(['{', '[']);
        if may_be_json && let Some(reply) = Json::of_reply(self.text)? {
            return Ok(Some(reply));
        }
        self.page().map(|page| Json::linked_data(&page.document)).transpose()
    }
}

/// Null, `""` or `[]`. Zero and `false` are values.
pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn extractor(flags: [&[&str]; 4]) -> anyhow::Result<Extractor> {
        let [select, all, json, require] = flags.map(|values| values.iter().map(|&v| v.into()).collect::<Vec<_>>());
        Extractor::new(&select, &all, &json, &require)
    }

    fn shop_fields(text: Option<&str>, content_type: &str) -> String {
        let shop = extractor([&["title=h1"], &["tags=li"], &["price=$..offers.price"], &[]]).unwrap();
        json!(shop.extract(text, Some(content_type), &"https://shop.test".parse().unwrap()).unwrap()).to_string()
    }

    #[test]
    fn a_page_gives_its_fields_and_its_json_ld_less_broken_blocks() {
        let page = r#"<h1>Tea</h1><h1>Cake</h1><li>a<li>b<script>{"offers":{"price":1}}</script>
            <script type="application/ld+json">{"offers":{"price":2},}</script>
            <script type="Application/LD+JSON; charset=utf-8">[{"offers":{"price":4.50}}]</script>"#;
        for content_type in ["text/html", "application/json"] {
            assert_eq!(shop_fields(Some(page), content_type), r#"{"title":"Tea","tags":["a","b"],"price":4.50}"#);
        }
    }

    #[test]
    fn a_json_reply_is_read_whatever_its_label() {
        for content_type in ["application/json", "text/plain", "text/html"] {
            let fields = shop_fields(Some(r#" {"offers":{"price":12345678901234567890123}}"#), content_type);
            assert_eq!(fields, r#"{"title":null,"tags":[],"price":12345678901234567890123}"#);
        }
    }

    #[test]
    fn binary_and_broken_bodies_give_empty_fields() {
        for (text, content_type) in [(None, "image/png"), (Some(r#"{"a":"<h1>b"#), "application/json")] {
            assert_eq!(shop_fields(text, content_type), r#"{"title":null,"tags":[],"price":null}"#);
        }
    }

    #[test]
    fn a_sloppy_page_with_thousands_of_unclosed_tags_is_read_to_its_end() {
        let page = format!("{}{}<h1>Tea</h1>", "<p>a<p>b".repeat(1000), "<div>c".repeat(2000));
        assert!(shop_fields(Some(&page), "text/html").starts_with(r#"{"title":"Tea""#));
    }

    #[test]
    fn zero_and_false_satisfy_require_but_blanks_do_not() {
        let strict = extractor([&["a=p", "b=p"], &[], &[], &["b"]]).unwrap();
        let missing = |b| strict.first_missing(json!({"a": null, "b": b}).as_object().unwrap());
        assert_eq!([json!(null), json!(""), json!([])].map(missing), [Some("b"); 3]);
        assert_eq!([json!(0), json!(false), json!("x")].map(missing), [None; 3]);
    }

    #[test]
    fn a_bad_flag_is_named_with_its_value_and_a_fix() {
        let deep_css = format!("a={}p", ":is(".repeat(100));
        let deep_path = format!("a=${}", "[?@".repeat(100));
        let long = format!("a={}p", "p>".repeat(2000));
        let cases: [([&[&str]; 4], &str); 13] = [
            ([&["t=h1[["], &[], &[], &[]], "--select 't=h1[[': not a CSS selector"),
            ([&["h1"], &[], &[], &[]], "--select h1: the field has no name"),
            ([&[], &["a[rel=next]"], &[], &[]], "as in links=a@href"),
            ([&["t=h1::text"], &[], &[], &[]], "the text is taken by default"),
            ([&["t=//h1"], &[], &[], &[]], "XPath"),
            ([&["t=a@"], &[], &[], &[]], "as in a@href"),
            ([&["t=h1"], &["t=h2"], &[], &[]], "--select-all t=h2: another field has that name"),
            ([&[], &[], &["p=..price"], &[]], "--select-json p=..price: not a JSONPath"),
            (
                [&["title=h1", "price=b"], &[], &[], &["prise"]],
                "--require prise: no field has that name; did you mean price?",
            ),
            ([&[], &[], &[], &["price"]], "define it with --select"),
            ([&[&deep_css], &[], &[], &[]], "nest more than"),
            ([&[], &[], &[&deep_path], &[]], "nest more than"),
            ([&[&long], &[], &[], &[]], "longer than"),
        ];
        for (flags, expected) in cases {
            let message = extractor(flags).err().expect(expected).to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn workers_can_share_an_extractor() {
        let shared = extractor([&["b=p"], &[], &["a=$"], &[]]).unwrap();
        let names = std::thread::scope(|scope| scope.spawn(|| shared.names().collect::<Vec<_>>()).join().unwrap());
        assert_eq!(names, ["b", "a"]);
        assert!(!shared.is_empty() && Extractor::default().is_empty());
    }
}
