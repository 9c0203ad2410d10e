//! Flags that turn a page into fields.

use anyhow::{Context, Error, Result, anyhow, ensure};
use encoding_rs::Encoding;
use regex::Regex;

use crate::cli::flag::{Merge, flags};
use crate::cli::flag_errors::{in_flag, parse};
use crate::cli::values;
use crate::field_path::starts_at;
use crate::page::{Extractor, Field, FieldSource, FieldType, Finds, Selector};
use crate::text::{nearest, printable, shell_word};

flags! {
    pub struct ExtractFlags under "Extract data" {
        /// Record the first match's text, or CSS@attr, CSS@html or CSS@markdown
        ///
        /// Wherever a flag takes a selector, it may be CSS, XPath (//h1), a JSONPath ($.name) or %header{NAME}.
        #[flag(value = "NAME=SELECTOR", common, per_domain, shapes_records, merge = Merge::Fields)]
        select: Vec<String> = values::text,

        /// Record every match, as a list
        #[flag(value = "NAME=SELECTOR", per_domain, shapes_records, merge = Merge::Fields)]
        select_all: Vec<String> = values::text,

        /// Record the first match in a JSON reply, or in a page's JSON-LD
        #[flag(value = "NAME=PATH", per_domain, shapes_records, merge = Merge::Fields)]
        select_json: Vec<String> = values::text,

        /// Record every match of a JSONPath, as a list
        #[flag(value = "NAME=PATH", per_domain, shapes_records, merge = Merge::Fields)]
        select_json_all: Vec<String> = values::text,

        /// Record the first group, or the whole match, in the item's text or else the page's source
        #[flag(value = "NAME=REGEX", per_domain, shapes_records, merge = Merge::Fields)]
        select_regex: Vec<String> = values::text,

        /// Write one record for each element or JSON value that matches; selectors then apply inside it
        #[flag(value = "SELECTOR", common, per_domain, shapes_records, conflicts_with = ["each-json", "table"])]
        each: Option<String> = values::text,

        /// Write one record for each JSON value that matches; paths then start at it
        #[flag(value = "PATH", per_domain, shapes_records)]
        each_json: Option<String> = values::text,

        /// Write one record for each row of the matching tables, with fields named by their headers
        #[flag(value = "SELECTOR", common, per_domain, shapes_records, conflicts_with = ["each-json"])]
        table: Option<String> = values::text,

        /// Record a value from the whole page in each of its records
        #[flag(value = "NAME=SELECTOR", per_domain, shapes_records, merge = Merge::Fields)]
        select_page: Vec<String> = values::text,

        /// Apply JSONPaths to this element's content, or CSS@attr, instead of JSON-LD
        #[flag(value = "SELECTOR", per_domain, shapes_records)]
        json_from: Option<String> = values::text,

        /// Record the page's main content as Markdown, in the field `markdown`
        #[flag(common, per_domain, shapes_records)]
        markdown: bool = values::switch,

        /// Convert a field to a number or an ISO date: price=number, day=date or day=date:%d/%m/%Y
        ///
        /// number:de names the language that decides what 1,234 means. A text with no reading, or several, stays text.
        #[flag(value = "NAME=TYPE", common, per_domain, shapes_records)]
        r#type: Vec<String> = values::text,

        /// Fail a page whose field NAME is empty
        #[flag(value = "NAME", per_domain, shapes_records, may_change)]
        require: Vec<String> = values::text,

        /// Record pages without data as they come, and succeed even if no page has any
        #[flag(per_domain, shapes_records, may_change, every_step)]
        allow_empty: bool = values::switch,

        /// Treat a page that matches this pattern as a 403; repeatable
        #[flag(value = "REGEX", per_domain, shapes_records, may_change, every_step)]
        block_pattern: Vec<String> = values::text,

        /// Decode pages in this encoding, whatever they declare
        #[flag(value = "NAME", per_domain, shapes_records, every_step)]
        page_encoding: Option<&'static Encoding> = values::encoding,
    }
}

/// A flag that defines fields.
#[derive(Clone, Copy)]
struct FieldFlag {
    name: &'static str,
    example: &'static str,
    /// Parses the part after `NAME=`.
    parse: fn(&str) -> Result<FieldSource>,
}

const SELECT: FieldFlag =
    FieldFlag { name: "--select", example: "title=h1", parse: |text| Selector::parse(text).map(FieldSource::First) };
const SELECT_ALL: FieldFlag = FieldFlag {
    name: "--select-all",
    example: "links=a@href",
    parse: |text| Selector::parse(text).map(FieldSource::All),
};
const SELECT_JSON: FieldFlag = FieldFlag {
    name: "--select-json",
    example: "price='$..price'",
    parse: |text| Selector::parse_json_path(text).map(FieldSource::First),
};
const SELECT_JSON_ALL: FieldFlag = FieldFlag {
    name: "--select-json-all",
    example: "tags='$.tags[*]'",
    parse: |text| Selector::parse_json_path(text).map(FieldSource::All),
};
const SELECT_REGEX: FieldFlag =
    FieldFlag { name: "--select-regex", example: r"stock='(\d+) in stock'", parse: parse_regex };
const SELECT_PAGE: FieldFlag = FieldFlag { name: "--select-page", example: "category=h1", ..SELECT };

impl Extractor {
    /// `detail` is the value of `--detail`.
    pub fn from_flags(flags: &ExtractFlags, detail: &Option<String>) -> Result<Self> {
        ensure!(
            [&flags.each, &flags.each_json, &flags.table].into_iter().flatten().count() <= 1,
            "--each, --each-json and --table each define the rows; use only one of them"
        );
        let each = parse("--each", &flags.each, parse_items)?;
        let each_json = parse("--each-json", &flags.each_json, Selector::parse_json_path)?;
        let table = parse("--table", &flags.table, |text| {
            let selector = Selector::parse(text)?;
            ensure!(selector.finds() == Finds::Elements, "that selects no element; write one such as table.prices");
            Ok(selector)
        })?;
        let json_source = parse("--json-from", &flags.json_from, Selector::parse_json_source)?;
        let mut extractor =
            Self { reads_tables: table.is_some(), each: each.or(each_json).or(table), json_source, ..Self::default() };
        extractor.detail = parse("--detail", detail, |text| {
            let link = Selector::parse_link(text)?;
            let is_usable = !(extractor.has_json_items() && link.reads_markup());
            ensure!(is_usable, "the items are JSON; give a JSONPath, such as '$.url'");
            Ok(link)
        })?;

        add_fields(&mut extractor, SELECT, &flags.select)?;
        add_fields(&mut extractor, SELECT_ALL, &flags.select_all)?;
        add_fields(&mut extractor, SELECT_JSON, &flags.select_json)?;
        add_fields(&mut extractor, SELECT_JSON_ALL, &flags.select_json_all)?;
        add_fields(&mut extractor, SELECT_REGEX, &flags.select_regex)?;
        let names_nothing = extractor.fields.is_empty() && detail.is_none() && flags.select_page.is_empty();
        if names_nothing && extractor.has_items() && !extractor.has_open_fields() {
            add_field(&mut extractor, SELECT, "text=.")?;
        }
        add_fields(&mut extractor, SELECT_PAGE, &flags.select_page)?;
        if flags.markdown {
            let is_free = extractor.names().all(|name| name != "markdown");
            ensure!(is_free, "--markdown adds a field named markdown, and another field has that name; rename it");
            extractor.fields.push(Field {
                name: "markdown".into(),
                source: FieldSource::MainContent,
                is_page_level: true,
            });
        }
        for name in &flags.require {
            in_flag("--require", name, check_field_exists(&extractor, name.trim()))?;
            extractor.required.push(name.trim().into());
        }
        Ok(extractor)
    }

    /// Gives each value of `--type` to the extractor that has its field: this one, or that of detail pages.
    pub fn add_types(&mut self, detail: Option<&mut Self>, types: &[String]) -> Result<()> {
        let mut extractors: Vec<&mut Self> = detail.into_iter().chain([self]).collect();
        types.iter().try_for_each(|value| in_flag("--type", value, add_type(&mut extractors, value)))
    }

    /// The extractor for `--detail-select` and `--detail-select-json`.
    pub fn for_detail_page(select: &[String], select_json: &[String]) -> Result<Self> {
        let mut extractor = Self::default();
        add_fields(&mut extractor, FieldFlag { name: "--detail-select", ..SELECT }, select)?;
        add_fields(&mut extractor, FieldFlag { name: "--detail-select-json", ..SELECT_JSON }, select_json)?;
        Ok(extractor)
    }
}

fn parse_items(text: &str) -> Result<Selector> {
    let selector = Selector::parse(text)?;
    ensure!(
        selector.finds() != Finds::Values,
        "that gives values, and an item is an element or part of the JSON; select the element, \
         and take the value with --select, as in --each a --select link=@href"
    );
    Ok(selector)
}

fn parse_regex(pattern: &str) -> Result<FieldSource> {
    Regex::new(pattern).map(FieldSource::Regex).map_err(|error| {
        // The lines before the last repeat the pattern and point into it.
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        anyhow!(r"not a regular expression ({}); write one such as '(\d+) in stock'", printable(cause))
    })
}

fn add_fields(extractor: &mut Extractor, flag: FieldFlag, values: &[String]) -> Result<()> {
    values.iter().try_for_each(|value| in_flag(flag.name, value, add_field(extractor, flag, value)))
}

fn add_field(extractor: &mut Extractor, flag: FieldFlag, value: &str) -> Result<()> {
    let (name, expression) = value.split_once('=').unwrap_or_default();
    let name = name.trim();
    // In `a[rel=next]` the `=` belongs to the selector.
    let is_name = !name.is_empty() && name.matches('[').count() == name.matches(']').count();
    ensure!(is_name, "the field has no name; put NAME= first, as in {}", flag.example);
    if let Some((field, suffix)) = name.split_once(':') {
        let field_type = if ["int", "integer", "float"].contains(&suffix) { "number" } else { suffix };
        let conversion = shell_word(&format!("{field}={field_type}"));
        ensure!(
            FieldType::parse(field_type).is_err(),
            "a type is not part of the name; drop :{suffix}, and add --type {conversion}"
        );
    }
    ensure!(!name.contains(char::is_control), "the name holds a control character; remove it");
    ensure!(extractor.names().all(|taken| taken != name), "another field has that name; rename one of them");
    let source = (flag.parse)(expression)?;
    let is_page_level = flag.name == SELECT_PAGE.name;
    ensure!(
        is_page_level || !extractor.has_json_items() || !source.selector().is_some_and(Selector::reads_markup),
        "the items are JSON; give a JSONPath, such as '$.name', or use --select-page for a value from the page"
    );
    extractor.fields.push(Field { name: name.into(), source, is_page_level });
    Ok(())
}

fn add_type(extractors: &mut [&mut Extractor], value: &str) -> Result<()> {
    let (name, field_type) = value.split_once('=').context("write NAME=TYPE, as in price=number")?;
    let name = name.trim();
    let field_type = FieldType::parse(field_type)?;
    let has_field = |it: &&mut &mut Extractor| it.has_open_fields() || it.names().any(|field| starts_at(name, field));
    let Some(extractor) = extractors.iter_mut().find(has_field) else {
        return Err(no_such_field(name, extractors.iter().flat_map(|extractor| extractor.names())));
    };
    ensure!(extractor.type_of(name).is_none(), "that field has a type already; drop one of them");
    extractor.types.push((name.into(), field_type));
    Ok(())
}

fn check_field_exists(extractor: &Extractor, name: &str) -> Result<()> {
    ensure!(
        extractor.has_open_fields() || extractor.names().any(|field| field == name),
        no_such_field(name, extractor.names())
    );
    Ok(())
}

fn no_such_field<'a>(name: &str, fields: impl Iterator<Item = &'a str>) -> Error {
    match nearest(name, fields) {
        None => anyhow!("there are no fields; define it with --select, --select-all or --select-json"),
        Some(nearest) => anyhow!("no field has that name; did you mean {}?", shell_word(nearest)),
    }
}
