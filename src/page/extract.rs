//! The fields that the user asked for, and the rows that they give on a page.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ptr;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};
use url::Url;

use super::budget::{QueryBudget, TooComplex};
use super::document::{Document, Parse};
use super::json::copy_value;
use super::selector::{Finds, Match, Scope, Selector};
use super::table;
use super::types::{DecimalMark, FieldType};
use crate::field_path::{value_at, value_at_mut};
use crate::text::count;

/// The most fields, over all of a page's items, that are held in memory.
const MAX_CELLS: usize = 4_000_000;

/// One row.
#[derive(Debug, Default)]
pub struct Item {
    pub fields: Map<String, Value>,
    /// The first link that [`Extractor::detail`] found in the item.
    pub detail_url: Option<Url>,
}

#[derive(Clone, Default)]
pub struct Extractor {
    pub fields: Vec<Field>,
    /// The fields without which a page fails.
    pub required: Vec<String>,
    /// Each match is an item. Without it, the page is the only item.
    pub each: Option<Selector>,
    /// The matches of `each` are tables, and their rows are the items.
    pub reads_tables: bool,
    /// It is applied to each captured response of a page, so even without `each` a page has any number of rows.
    pub reads_responses: bool,
    /// Where a page's JSON is, if it is not the response itself or its JSON-LD.
    pub json_source: Option<Selector>,
    /// The link to each item's own page.
    pub detail: Option<Selector>,
    /// The fields whose text is converted, by their names or paths.
    pub types: Vec<(String, FieldType)>,
}

/// The values of one field that could not be read as its type, and so stayed as they were.
#[derive(Clone, Debug)]
pub struct UnreadValues {
    pub field: String,
    pub field_type: FieldType,
    pub count: u64,
    pub sample: String,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub source: FieldSource,
    /// The field is read from the whole page, and repeated in each row.
    pub is_page_level: bool,
}

#[derive(Clone)]
pub enum FieldSource {
    First(Selector),
    All(Selector),
    Regex(Regex),
    MainContent,
}

impl Extractor {
    /// The names of the fields that are known before any page is read.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    /// Whether there is nothing to extract.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.each.is_none() && self.detail.is_none()
    }

    /// Whether a page can give any number of rows, instead of exactly one.
    pub fn has_items(&self) -> bool {
        self.each.is_some() || self.reads_responses
    }

    pub fn has_json_items(&self) -> bool {
        self.each.as_ref().is_some_and(|each| each.finds() == Finds::Json)
    }

    /// Whether the page names some of the fields, so that they are not known in advance.
    pub fn has_open_fields(&self) -> bool {
        self.reads_tables || self.copies_members()
    }

    /// Whether the members of each JSON item become fields.
    fn copies_members(&self) -> bool {
        self.has_json_items() && self.fields.iter().all(|field| field.is_page_level)
    }

    /// The whole page, to apply any selector to.
    pub fn page<'a, 'text>(&'a self, document: &'a Document<'text>) -> Scope<'a, 'text> {
        Scope::page(document, self.json_source.as_ref())
    }

    /// The page's rows.
    pub fn items(&self, document: &Document) -> Result<Vec<Item>, TooComplex> {
        let mut lists = self.fields.iter().filter_map(|field| field.source.list_selector()).chain(&self.each);
        if lists.any(Selector::reads_markup) {
            document.expect_whole_page();
        }
        let page = self.page(document);
        let is_shared = |field: &Field| self.has_items() && !field.depends_on_item();
        let shared = self.fields.iter().map(|field| is_shared(field).then(|| field.value(&page)).transpose());
        let shared = shared.collect::<Result<Vec<_>, _>>()?;
        let in_items = self.fields.iter().filter(|field| !is_shared(field)).filter_map(|it| it.source.selector());
        let mut items =
            self.map_rows(&page, in_items.chain(&self.detail), |scope, cells| self.item(scope, cells, &shared))?;
        self.convert_types(document, &mut items);
        Ok(items)
    }

    /// The last step of [`Extractor::items`].
    pub fn convert_types(&self, document: &Document, items: &mut [Item]) {
        for (name, field_type) in &self.types {
            let page_mark = if *field_type == FieldType::Number(None) {
                decimal_mark(&self.page(document))
            } else {
                DecimalMark::Point
            };
            let values = items.iter_mut().filter_map(|item| value_at_mut(&mut item.fields, name));
            values.for_each(|value| field_type.convert(value, page_mark));
        }
    }

    pub fn type_of(&self, name: &str) -> Option<&FieldType> {
        self.types.iter().find(|(typed, _)| typed == name).map(|(_, field_type)| field_type)
    }

    /// For each field with a type, what the items have that could not be converted.
    pub fn unread_values(&self, items: &[Item]) -> Vec<UnreadValues> {
        let of_field = |(name, field_type): &(String, FieldType)| {
            let values = items.iter().filter_map(|item| value_at(&item.fields, name));
            let mut unread = values.flat_map(|value| field_type.unread(value));
            let sample = unread.next()?;
            Some(UnreadValues {
                field: name.clone(),
                field_type: field_type.clone(),
                count: 1 + unread.count() as u64,
                sample,
            })
        };
        self.types.iter().filter_map(of_field).collect()
    }

    /// Calls `read` for each of the page's items. `selectors` are those that it will apply to them.
    pub fn map_items<'a, T>(
        &'a self,
        page: &Scope,
        selectors: impl IntoIterator<Item = &'a Selector>,
        read: impl Fn(&Scope) -> Result<T, TooComplex>,
    ) -> Result<Vec<T>, TooComplex> {
        self.map_rows(page, selectors, |scope, _| read(scope))
    }

    /// Like [`Extractor::map_items`], and `read` also gets the cells of an item that is a table's row.
    fn map_rows<'a, T>(
        &'a self,
        page: &Scope,
        selectors: impl IntoIterator<Item = &'a Selector>,
        read: impl Fn(&Scope, Map<String, Value>) -> Result<T, TooComplex>,
    ) -> Result<Vec<T>, TooComplex> {
        let Some(each) = &self.each else { return Ok(vec![read(page, Map::new())?]) };
        let parse = selectors
            .into_iter()
            .chain(&self.json_source)
            .filter_map(Selector::parse_mode)
            .fold(Parse::WholePage, Ord::max);
        let most_items = MAX_CELLS / (self.fields.len() + 3);
        let seen = Cell::new(0);
        let read_item = |found: Match, cells| {
            if seen.replace(seen.get() + 1) == most_items {
                let most_items = count(most_items as u64);
                return Err(TooComplex(format!(
                    "the page has over {most_items} items, too many to hold; select fewer"
                )));
            }
            read(&page.inside(found), cells)
        };
        if !self.reads_tables {
            return page.collect(each, parse, usize::MAX, |found| read_item(found, Map::new()).map(Some));
        }
        // Several matches can be around the same table.
        let read_tables = RefCell::new(HashSet::new());
        let matches = page.collect(each, parse, usize::MAX, |found| {
            let Match::Node(reader, id) = found else { return Ok(None) };
            let mut items = Vec::new();
            for table in table::tables_in(reader, id).into_iter().filter(|&id| read_tables.borrow_mut().insert(id)) {
                for (row, cells) in table::body_rows(reader, table, self.names())? {
                    items.push(read_item(Match::Node(reader, row), cells)?);
                }
            }
            Ok(Some(items))
        })?;
        Ok(matches.into_iter().flatten().collect())
    }

    /// The first match in the whole page, or null. A path such as `$..hasNextPage` can also match inside JSON items,
    /// and those matches count only if there is no other.
    pub fn json_value(&self, document: &Document, selector: &Selector) -> Result<Value, TooComplex> {
        let page = self.page(document);
        let is_ambiguous = self.has_json_items()
            && selector.finds() == Finds::Json
            && page.collect(selector, Parse::WholePage, 2, |_| Ok(Some(())))?.len() > 1;
        if !is_ambiguous {
            return page.first(selector);
        }
        let in_items = self.map_items(&page, [], |item| Ok(addresses_inside(item.json()?, document.budget())))?;
        let in_items: HashSet<*const Value> = in_items.into_iter().flatten().collect();
        let mut outside = page.collect(selector, Parse::WholePage, 1, |found| {
            let is_inside = matches!(found, Match::Json(value) if in_items.contains(&ptr::from_ref(value)));
            if is_inside { Ok(None) } else { page.value_of(found, selector) }
        })?;
        outside.pop().map_or_else(|| page.first(selector), Ok)
    }

    /// `shared` has an entry for each field, which is `Some` for those that are the same in every item.
    fn item(
        &self,
        scope: &Scope,
        mut fields: Map<String, Value>,
        shared: &[Option<Value>],
    ) -> Result<Item, TooComplex> {
        let budget = scope.document.budget();
        if self.copies_members() {
            fields = match copy_value(scope.json()?, budget)? {
                Value::Object(members) => members,
                other => Map::from_iter([("value".into(), other)]),
            };
        }
        for (field, shared) in self.fields.iter().zip(shared) {
            let value = shared.as_ref().map_or_else(|| field.value(scope), |value| copy_value(value, budget))?;
            fields.insert(field.name.clone(), value);
        }
        let links = self.detail.as_ref().map(|link| scope.links(link, 1)).transpose()?;
        Ok(Item { fields, detail_url: links.and_then(|mut links| links.pop()) })
    }

    /// The first required field that is blank in every item. If there are no items, every field is missing.
    pub fn missing_field(&self, items: &[Item]) -> Option<&str> {
        let is_missing = |name: &&str| items.iter().all(|item| value_at(&item.fields, name).is_none_or(is_blank));
        self.required.iter().map(String::as_str).find(is_missing)
    }
}

/// The decimal mark of the first language that the page declares, or else that of English.
pub fn decimal_mark(page: &Scope) -> DecimalMark {
    static LANGUAGES: LazyLock<[Selector; 5]> = LazyLock::new(|| {
        [
            "html@lang",
            r":root@xml\:lang",
            "meta[http-equiv=content-language i]@content",
            "rss > channel > language",
            "%header{Content-Language}",
        ]
        .map(|selector| Selector::parse(selector).expect("a valid selector"))
    });
    let declared = |selector| DecimalMark::of_language(page.first(selector).ok()?.as_str()?);
    LANGUAGES.iter().find_map(declared).unwrap_or_default()
}

/// Where `value` and everything in it are in the parsed page. Equal values can occur in several places.
fn addresses_inside(value: &Value, budget: &QueryBudget) -> Vec<*const Value> {
    let mut addresses = Vec::new();
    let mut waiting = vec![value];
    while let Some(value) = waiting.pop().filter(|_| budget.steps.spend(8)) {
        addresses.push(ptr::from_ref(value));
        waiting.extend(value.as_array().into_iter().flatten());
        waiting.extend(value.as_object().into_iter().flat_map(Map::values));
    }
    addresses
}

impl Field {
    fn depends_on_item(&self) -> bool {
        !self.is_page_level && self.source.selector().is_none_or(Selector::depends_on_item)
    }

    fn value(&self, scope: &Scope) -> Result<Value, TooComplex> {
        let value = match &self.source {
            FieldSource::First(selector) => scope.first(selector),
            FieldSource::All(selector) => scope.values(selector, usize::MAX).map(Value::Array),
            FieldSource::Regex(regex) => search(regex, scope),
            FieldSource::MainContent => {
                scope.read(Parse::WholePage, |reader, _| reader.main_content().map(Value::from))
            }
        };
        value.map_err(|TooComplex(cause)| TooComplex(format!("cannot extract {}: {cause}", self.name)))
    }
}

impl FieldSource {
    fn list_selector(&self) -> Option<&Selector> {
        if let Self::All(selector) = self { Some(selector) } else { None }
    }

    pub fn selector(&self) -> Option<&Selector> {
        match self {
            Self::First(selector) | Self::All(selector) => Some(selector),
            Self::Regex(_) | Self::MainContent => None,
        }
    }
}

/// Searches an item's text, or else the page's source.
fn search(regex: &Regex, scope: &Scope) -> Result<Value, TooComplex> {
    let budget = scope.document.budget();
    let found = match scope.item {
        Some(Match::Node(reader, id)) => first_capture(regex, &reader.text(id)),
        Some(Match::Json(Value::String(text))) => first_capture(regex, text),
        Some(Match::Json(value)) => {
            let text = value.to_string();
            budget.steps.spend(text.len() / 8);
            first_capture(regex, &text)
        }
        _ => first_capture(regex, scope.document.source()),
    };
    budget.output.spend(found.as_ref().map_or(0, String::len));
    budget.check().map(|()| found.into())
}

/// The first group that took part in the first match, or the whole match if the pattern has no groups.
fn first_capture(regex: &Regex, text: &str) -> Option<String> {
    let captures = regex.captures(text)?;
    let skip_whole_match = usize::from(captures.len() > 1);
    captures.iter().skip(skip_whole_match).flatten().next().map(|found| found.as_str().into())
}

/// Null, `""` or `[]`. Zero and `false` are not blank.
pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

impl Document<'_> {
    /// The HTTP and HTTPS URLs that the matches link to, in page order. Text that only quotes markup has none.
    pub fn links(&self, selector: &Selector) -> Result<Vec<Url>, TooComplex> {
        if self.is_plain_text() && selector.reads_markup() {
            return Ok(Vec::new());
        }
        Scope::page(self, None).links(selector, usize::MAX)
    }
}
