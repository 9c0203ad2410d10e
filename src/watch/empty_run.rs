//! Notices a run that extracts and finds nothing, which nearly always means that a selector is wrong.

use super::event::Success;
use crate::changes::Change;
use crate::policy::doubt::Data;
use crate::text::{plural, printable, shell_word};

/// The warning comes after this many pages, so that a long run can be stopped early.
const PAGES_BEFORE_WARNING: u64 = 20;

#[derive(Default)]
pub struct EmptyRun {
    /// The flags that select something, each with its value. `None` if the run only continues an earlier one, whose
    /// pages may have had data.
    selectors: Option<Vec<(String, String)>>,
    blank_pages: u64,
    has_answer: bool,
    /// Some page had items or values, but none that `--columns` names.
    has_wrong_columns: bool,
}

impl EmptyRun {
    /// `flags` has the name and the value of each flag of the run.
    pub fn watch<'a>(&mut self, flags: impl Iterator<Item = (&'a str, &'a str)>) {
        let selectors = flags.filter(|(name, _)| selects_items(name) || name.contains("select") || *name == "columns");
        self.selectors = Some(selectors.map(|(name, value)| (name.into(), value.into())).collect());
    }

    /// Returns the warning, if this page is the one that calls for it.
    pub fn add(&mut self, page: &Success<'_>) -> Option<String> {
        let is_known = matches!(page.change, Some(Change::Unchanged | Change::Gone));
        let has_data = page.has_items || matches!(page.data, Data::Fields | Data::Answer);
        let is_blank = page.data == Data::Blank || page.has_only_null_columns;
        self.has_answer |= is_known || (has_data && !page.has_only_null_columns);
        self.has_wrong_columns |= has_data && page.has_only_null_columns;
        self.blank_pages += u64::from(is_blank);
        (is_blank && self.blank_pages == PAGES_BEFORE_WARNING).then(|| self.message()).flatten()
    }

    /// What to tell the user, if no page has given any value or item.
    pub fn message(&self) -> Option<String> {
        let selectors = self.selectors.as_ref().filter(|_| self.blank_pages > 0 && !self.has_answer)?;
        // Without items, the selectors of their fields were never tried.
        let wants_items = selectors.iter().any(|(name, _)| selects_items(name));
        let failed = selectors.iter().filter(|(name, _)| match name.as_str() {
            "columns" => self.has_wrong_columns,
            _ => !self.has_wrong_columns && selects_items(name) == wants_items,
        });
        let flags: Vec<_> = failed.map(|(name, value)| format!("--{name} {}", shell_word(value))).collect();
        let culprits = if flags.is_empty() { "the selectors".into() } else { flags.join(", ") };
        Some(format!(
            "{} found nothing on {}; check that against a page's source, or add --allow-empty",
            printable(&culprits),
            plural(self.blank_pages, "page")
        ))
    }
}

fn selects_items(flag: &str) -> bool {
    matches!(flag, "each" | "each-json" | "table")
}
