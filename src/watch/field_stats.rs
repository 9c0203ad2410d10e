//! Counts the values that a user should check: empty fields, undecodable text, cells too long for a spreadsheet, and
//! texts that could not be converted to their type.

use std::collections::{BTreeMap, HashMap};

use super::event::Success;
use crate::page::{FieldType, UnreadValues, date_formats_for};
use crate::text::{count, flag_with_value, plural, safe_excerpt, shorten};

const MAX_NULL_LINES: usize = 5;
/// Empty fields are counted separately for this many domains, and together for the rest.
const MAX_DOMAINS: usize = 10_000;
const OTHER_DOMAINS: &str = "other domains";

#[derive(Default)]
pub struct FieldStats {
    domains: HashMap<String, DomainCounts>,
    undecodable_pages: u64,
    /// The first field that could not be decoded, and its domain.
    undecodable_sample: Option<String>,
    long_cells: u64,
    /// By the name of the field.
    unread: BTreeMap<String, UnreadValues>,
}

#[derive(Default)]
struct DomainCounts {
    pages: u64,
    /// For each field, the number of pages on which it was empty.
    nulls: BTreeMap<String, u64>,
}

impl FieldStats {
    pub fn add_nulls(&mut self, page: &Success) {
        let has_room = self.domains.len() < MAX_DOMAINS || self.domains.contains_key(page.domain);
        let counts = self.domains.entry(if has_room { page.domain } else { OTHER_DOMAINS }.into()).or_default();
        counts.pages += 1;
        for field in page.null_fields {
            *counts.nulls.entry(field.clone()).or_default() += 1;
        }
    }

    pub fn add_warnings(&mut self, page: &Success) {
        self.long_cells += page.warnings.long_cells;
        for values in &page.warnings.unread_values {
            let first = || UnreadValues { count: 0, ..values.clone() };
            self.unread.entry(values.field.clone()).or_insert_with(first).count += values.count;
        }
        if let Some(field) = &page.warnings.undecodable_field {
            self.undecodable_pages += 1;
            self.undecodable_sample.get_or_insert_with(|| format!("{} on {}", safe_excerpt(field), page.domain));
        }
    }

    pub fn nulls_by_domain(&self) -> BTreeMap<&String, &BTreeMap<String, u64>> {
        let all = self.domains.iter().map(|(domain, counts)| (domain, &counts.nulls));
        all.filter(|(_, nulls)| !nulls.is_empty()).collect()
    }

    /// Lines for the closing summary.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.commonest_nulls().chain(self.warnings())
    }

    fn commonest_nulls(&self) -> impl Iterator<Item = String> {
        let mut rows = Vec::new();
        for (domain, counts) in &self.domains {
            rows.extend(counts.nulls.iter().map(|(field, &empty)| (empty, field, domain, counts.pages)));
        }
        rows.sort();
        rows.into_iter().rev().take(MAX_NULL_LINES).map(|(empty, field, domain, pages)| {
            format!("  {field} is null on {} of {} on {domain}", count(empty), plural(pages, "page"))
        })
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let undecodable = self.undecodable_sample.as_ref().map(|sample| {
            format!(
                "  warning: {} had fields with bytes that could not be decoded, such as {sample}; \
                 name the right charset, as in --page-encoding windows-1252",
                plural(self.undecodable_pages, "page")
            )
        });
        let long_cells = (self.long_cells > 0).then(|| {
            format!(
                "  warning: the CSV has {} longer than the 32,767 characters that Excel can hold; \
                 select a smaller part, or write to a .xlsx or .jsonl file",
                plural(self.long_cells, "cell")
            )
        });
        undecodable.into_iter().chain(long_cells).chain(self.unread.values().map(unread_warning))
    }
}

fn unread_warning(UnreadValues { field, field_type, count, sample }: &UnreadValues) -> String {
    let flag = |name: &str, value: &str| flag_with_value(name, &format!("{field}={value}"));
    let date_flag = |format: &str| flag("type", &format!("date:{format}"));
    let advice = match (field_type, date_formats_for(sample)) {
        (FieldType::Date(_), Some([day_first, month_first])) => {
            format!("if the day comes first, use {}, or else {}", date_flag(&day_first), date_flag(&month_first))
        }
        _ if !sample.contains(char::is_numeric) => "it has no digits".into(),
        (FieldType::Date(_), None) if sample.len() == 10 && sample.parse::<u64>().is_ok() => {
            format!("for a Unix time, use {}", date_flag("%s"))
        }
        (FieldType::Date(_), None) => format!("give its format, as in {}", date_flag("%d %b %y")),
        (FieldType::Number(_), _) => {
            format!(
                "select only the number, or take it with a pattern, as in {}",
                flag("select-regex", r"now ([\d.,]+)")
            )
        }
    };
    let sample = safe_excerpt(&shorten(sample, 60));
    format!(
        "  warning: {} of {} stayed text, such as \"{sample}\"; {advice}",
        plural(*count, "value"),
        safe_excerpt(field)
    )
}
