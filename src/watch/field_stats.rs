//! Counts the values that a user should check: empty fields, undecodable text, and cells too long for a spreadsheet.

use std::collections::{BTreeMap, HashMap};

use super::event::Success;
use crate::text::{count, plural, safe_excerpt};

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
                 select a smaller part, or write to a .jsonl file",
                plural(self.long_cells, "cell")
            )
        });
        undecodable.into_iter().chain(long_cells)
    }
}
