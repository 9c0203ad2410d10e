//! The fields that the user asked for, and the rows that they give on a page.

use anyhow::{anyhow, bail, ensure};
use serde_json::{Map, Value};
use url::Url;

use super::budget::TooComplex;
use super::css::{CssQuery, LinkQuery, Selector};
use super::document::{Document, Parse};
use super::field::{Query, Scope, Target};
use super::json::{JsonQuery, copy_value};
use super::links::{http_url, without_login};
use crate::text::{count, shell_word, shorten};

/// The most fields, over all of a page's items, that are held in memory.
const MAX_CELLS: usize = 4_000_000;

/// The values of the extraction flags, as they were typed.
#[derive(Clone, Debug, Default)]
pub struct ExtractOptions {
    pub select: Vec<String>,
    pub select_all: Vec<String>,
    pub select_json: Vec<String>,
    pub select_json_all: Vec<String>,
    pub select_regex: Vec<String>,
    pub select_page: Vec<String>,
    pub require: Vec<String>,
    pub each: Option<String>,
    pub each_json: Option<String>,
    pub json_from: Option<String>,
    pub markdown: bool,
    pub detail: Option<String>,
}

/// One row.
#[derive(Debug, Default)]
pub struct Item {
    pub fields: Map<String, Value>,
    /// The link that `--detail` found in the item.
    pub detail_url: Option<Url>,
}

#[derive(Clone, Default)]
pub struct Extractor {
    fields: Vec<Field>,
    required: Vec<String>,
    each: Option<Each>,
    json_from: Option<CssQuery>,
    detail: Option<DetailLink>,
}

#[derive(Clone)]
struct Field {
    name: String,
    query: Query,
    /// The field is read once from the whole page, and repeated in each row.
    is_page_level: bool,
}

#[derive(Clone)]
enum Each {
    Element(Selector),
    Json(JsonQuery),
}

#[derive(Clone)]
enum DetailLink {
    Css(LinkQuery),
    Json(JsonQuery),
}

/// A flag that defines a field: its name, an example value, and the parser for the part after `NAME=`.
type FieldFlag = (&'static str, &'static str, fn(&str) -> anyhow::Result<Query>);

const SELECT: FieldFlag = ("--select", "title=h1", |css| CssQuery::parse(css).map(Query::Css));
const SELECT_ALL: FieldFlag = ("--select-all", "links=a@href", |css| CssQuery::parse(css).map(Query::CssAll));
const SELECT_JSON: FieldFlag =
    ("--select-json", "price='$..price'", |path| JsonQuery::parse(path.trim()).map(Query::Json));
const SELECT_JSON_ALL: FieldFlag =
    ("--select-json-all", "tags='$.tags[*]'", |path| JsonQuery::parse(path.trim()).map(Query::JsonAll));
const SELECT_REGEX: FieldFlag = ("--select-regex", r"stock='(\d+) in stock'", Query::parse_regex);
const SELECT_PAGE: FieldFlag = ("--select-page", "category=h1", |expression| {
    if is_json_path(expression) { SELECT_JSON.2(expression) } else { SELECT.2(expression) }
});

fn is_json_path(expression: &str) -> bool {
    expression.trim_start().starts_with('$')
}

/// Puts the flag and its value in front of an error.
fn in_flag<T>(flag: &str, value: &str, result: anyhow::Result<T>) -> anyhow::Result<T> {
    result.map_err(|cause| anyhow!("{flag} {}: {cause}", shell_word(&shorten(value, 200))))
}

fn parse_flag<T>(
    flag: &str,
    value: &Option<String>,
    parse: impl Fn(&str) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    value.as_deref().map(|value| in_flag(flag, value, parse(value.trim()))).transpose()
}

impl Extractor {
    pub fn from_options(options: &ExtractOptions) -> anyhow::Result<Self> {
        ensure!(
            options.each.is_none() || options.each_json.is_none(),
            "--each and --each-json both define the rows; use only one of them"
        );
        let each_element = parse_flag("--each", &options.each, |css| {
            ensure!(!is_json_path(css), "that is a JSONPath; use --each-json");
            Selector::parse(css).map(Each::Element)
        })?;
        let each_json = parse_flag("--each-json", &options.each_json, |path| JsonQuery::parse(path).map(Each::Json))?;
        let json_from = parse_flag("--json-from", &options.json_from, CssQuery::parse_json_source)?;
        let detail = parse_flag("--detail", &options.detail, |link| {
            if is_json_path(link) {
                return JsonQuery::parse(link).map(DetailLink::Json);
            }
            ensure!(each_json.is_none(), "the items of --each-json are JSON; give a JSONPath, such as '$.url'");
            LinkQuery::parse(link).map(DetailLink::Css)
        })?;
        let mut extractor = Self { each: each_element.or(each_json), json_from, detail, ..Self::default() };

        extractor.add_fields(SELECT, &options.select)?;
        extractor.add_fields(SELECT_ALL, &options.select_all)?;
        extractor.add_fields(SELECT_JSON, &options.select_json)?;
        extractor.add_fields(SELECT_JSON_ALL, &options.select_json_all)?;
        extractor.add_fields(SELECT_REGEX, &options.select_regex)?;
        if options.each.is_some()
            && options.detail.is_none()
            && options.select_page.is_empty()
            && extractor.fields.is_empty()
        {
            extractor.add_field(SELECT, "text=:scope")?;
        }
        extractor.add_fields(SELECT_PAGE, &options.select_page)?;
        if options.markdown {
            let is_free = extractor.names().all(|name| name != "markdown");
            ensure!(is_free, "--markdown adds a field named markdown, and another field has that name; rename it");
            extractor.fields.push(Field { name: "markdown".into(), query: Query::MainContent, is_page_level: true });
        }
        for name in &options.require {
            in_flag("--require", name, extractor.require(name.trim()))?;
        }
        Ok(extractor)
    }

    /// The extractor for `--detail-select` and `--detail-select-json`.
    pub fn for_detail_page(select: &[String], select_json: &[String]) -> anyhow::Result<Self> {
        let mut extractor = Self::default();
        extractor.add_fields(("--detail-select", SELECT.1, SELECT.2), select)?;
        extractor.add_fields(("--detail-select-json", SELECT_JSON.1, SELECT_JSON.2), select_json)?;
        Ok(extractor)
    }

    fn add_fields(&mut self, flag: FieldFlag, values: &[String]) -> anyhow::Result<()> {
        values.iter().try_for_each(|value| in_flag(flag.0, value, self.add_field(flag, value)))
    }

    fn add_field(&mut self, (flag, example, parse): FieldFlag, value: &str) -> anyhow::Result<()> {
        let (name, expression) = value.split_once('=').unwrap_or_default();
        let name = name.trim();
        // In `a[rel=next]` the `=` belongs to the selector.
        let is_name = !name.is_empty() && name.matches('[').count() == name.matches(']').count();
        ensure!(is_name, "the field has no name; put NAME= first, as in {example}");
        ensure!(!name.contains(char::is_control), "the name holds a control character; remove it");
        ensure!(self.names().all(|taken| taken != name), "another field has that name; rename one of them");
        let (query, is_page_level) = (parse(expression)?, flag == SELECT_PAGE.0);
        ensure!(
            is_page_level || !query.is_css() || !matches!(self.each, Some(Each::Json(_))),
            "the items of --each-json are JSON; use --select-json, or --select-page for a value from the page"
        );
        self.fields.push(Field { name: name.into(), query, is_page_level });
        Ok(())
    }

    fn require(&mut self, name: &str) -> anyhow::Result<()> {
        match crate::text::nearest(name, self.names()) {
            _ if self.has_open_fields() => {}
            None => bail!("there are no fields; define it with --select, --select-all or --select-json"),
            Some(nearest) => ensure!(nearest == name, "no field has that name; did you mean {}?", shell_word(nearest)),
        }
        self.required.push(name.into());
        Ok(())
    }

    /// The names of the fields that the flags define.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    /// Whether there is nothing to extract.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.each.is_none() && self.detail.is_none()
    }

    /// Whether a page gives one row for each match of `--each` or `--each-json`.
    pub fn has_items(&self) -> bool {
        self.each.is_some()
    }

    /// Whether the members of each JSON item become fields, so that their names are not known in advance.
    pub fn has_open_fields(&self) -> bool {
        matches!(self.each, Some(Each::Json(_))) && self.fields.iter().all(|field| field.is_page_level)
    }

    /// The page's rows. Without `--each` or `--each-json` there is exactly one.
    pub fn items(&self, document: &Document) -> Result<Vec<Item>, TooComplex> {
        let page = self.scope(document, Target::Page);
        let Some(each) = &self.each else {
            let fields = self.fields.iter().map(|field| Ok((field.name.clone(), field.value(&page)?)));
            let fields = fields.collect::<Result<_, _>>()?;
            return Ok(vec![Item { fields, detail_url: self.detail_url(document, &page)? }]);
        };
        let page_values = self.fields.iter().map(|field| field.is_page_level.then(|| field.value(&page)).transpose());
        let page_values = page_values.collect::<Result<Vec<_>, _>>()?;
        let rows = |targets: Vec<Target>| {
            if targets.len() * (self.fields.len() + 3) > MAX_CELLS {
                let items = count(targets.len() as u64);
                return Err(TooComplex(format!("the page has {items} items, too many to hold; select fewer")));
            }
            targets.into_iter().map(|target| self.item(document, target, &page_values)).collect()
        };
        match each {
            Each::Json(path) => rows(path.matches(page.json()?)?.into_iter().map(Target::Json).collect()),
            Each::Element(selector) => {
                let needs_standard = self.fields.iter().any(|field| field.query.parse_mode() == Parse::Standard);
                document.read(if needs_standard { Parse::Standard } else { Parse::WholePage }, |reader| {
                    rows(reader.elements(selector).into_iter().map(|id| Target::Element(reader, id)).collect())
                })
            }
        }
    }

    /// The first match, or null, in the JSON that the fields are read from.
    pub fn json_value(&self, document: &Document, query: &JsonQuery) -> Result<Value, TooComplex> {
        query.first(self.scope(document, Target::Page).json()?, document.budget())
    }

    fn scope<'a, 'text>(&'a self, document: &'a Document<'text>, target: Target<'a>) -> Scope<'a, 'text> {
        Scope::new(document, target, self.json_from.as_ref())
    }

    /// `page_values` has an entry for each field, which is `Some` for those that come from the whole page.
    fn item(&self, document: &Document, target: Target, page_values: &[Option<Value>]) -> Result<Item, TooComplex> {
        let scope = self.scope(document, target);
        let mut fields = Map::with_capacity(self.fields.len());
        if self.has_open_fields() {
            fields = match copy_value(scope.json()?, document.budget())? {
                Value::Object(members) => members,
                other => Map::from_iter([("value".into(), other)]),
            };
        }
        for (field, page_value) in self.fields.iter().zip(page_values) {
            let value = match page_value {
                Some(value) => copy_value(value, document.budget())?,
                None => field.value(&scope)?,
            };
            fields.insert(field.name.clone(), value);
        }
        Ok(Item { fields, detail_url: self.detail_url(document, &scope)? })
    }

    fn detail_url(&self, document: &Document, scope: &Scope) -> Result<Option<Url>, TooComplex> {
        match &self.detail {
            None => Ok(None),
            Some(DetailLink::Css(query)) => {
                scope.read(Parse::UntilAnswered, |reader, id| Ok(reader.links(query, id, 1)?.pop()))
            }
            Some(DetailLink::Json(path)) => {
                let link = path.first(scope.json()?, document.budget())?;
                let url = link.as_str().and_then(|link| http_url(&without_login(document.url()), link));
                document.budget().output.spend(url.as_ref().map_or(0, |url| url.as_str().len()));
                Ok(url)
            }
        }
    }

    /// The first required field that is blank in every item. If there are no items, every field is missing.
    pub fn missing_field(&self, items: &[Item]) -> Option<&str> {
        let is_missing = |name: &&str| items.iter().all(|item| item.fields.get(*name).is_none_or(is_blank));
        self.required.iter().map(String::as_str).find(is_missing)
    }
}

impl Field {
    fn value(&self, scope: &Scope) -> Result<Value, TooComplex> {
        scope
            .value(&self.query)
            .map_err(|TooComplex(cause)| TooComplex(format!("cannot extract {}: {cause}", self.name)))
    }
}

/// Null, `""` or `[]`. Zero and `false` are not blank.
pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}
