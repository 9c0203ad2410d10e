//! Notices a run or a step that extracts and finds nothing, which nearly always means that a selector is wrong.

use std::collections::BTreeMap;

use super::event::Success;
use crate::changes::Change;
use crate::process::Found;
use crate::text::{flag_with_value, plural, printable};

/// The warning comes after this many pages, so that a long run can be stopped early.
const PAGES_BEFORE_WARNING: u64 = 20;
const ADVICE: &str = "check that against a page's source, or add --allow-empty";

#[derive(Default)]
pub struct EmptyRun {
    /// The flags that select something, each with its value. `None` if the run continues an earlier one, whose
    /// pages have had data.
    selectors: Option<Vec<(String, String)>>,
    /// By the name of the step: what its own pages gave, and whether its parent's pages led to it.
    data: BTreeMap<String, Search>,
    routes: BTreeMap<String, Search>,
    /// The run continues one whose pages were all blank.
    was_empty: bool,
    /// Some page had items or values, but none that `--columns` names.
    has_wrong_columns: bool,
}

#[derive(Default)]
struct Search {
    blank_pages: u64,
    has_answer: bool,
}

/// Notes one page of `step`. Returns whether it is the one that calls for the warning.
fn note(searches: &mut BTreeMap<String, Search>, step: &str, has_answer: bool) -> bool {
    if searches.get(step).is_some_and(|search| search.has_answer) {
        return false;
    }
    let search = searches.entry(step.into()).or_default();
    search.has_answer = has_answer;
    search.blank_pages += 1;
    !has_answer && search.blank_pages == PAGES_BEFORE_WARNING
}

fn first_failed(searches: &BTreeMap<String, Search>) -> Option<(&str, String)> {
    let (step, search) = searches.iter().find(|(_, search)| !search.has_answer)?;
    Some((step, plural(search.blank_pages, "page")))
}

impl EmptyRun {
    /// `flags` has the name and the value of each flag of the run.
    pub fn watch<'a>(&mut self, flags: impl Iterator<Item = (&'a str, &'a str)>, was_empty: bool) {
        self.was_empty |= was_empty;
        let selectors = flags.filter(|(name, _)| selects_items(name) || name.contains("select") || *name == "columns");
        self.selectors = Some(selectors.map(|(name, value)| (name.into(), value.into())).collect());
    }

    /// Returns the warning, if this page is the one that calls for it.
    pub fn add(&mut self, page: &Success<'_>) -> Option<String> {
        let has_answer = page.found == Found::Data || matches!(page.change, Some(Change::Unchanged | Change::Gone));
        self.has_wrong_columns |= page.found == Found::OtherColumns;
        let mut is_due = (has_answer || page.found != Found::Unknown) && note(&mut self.data, page.step, has_answer);
        for (child, has_led_on) in page.children {
            is_due |= note(&mut self.routes, child, *has_led_on);
        }
        is_due.then(|| self.message()).flatten()
    }

    /// What to tell the user, if no page of some step has given any value or item.
    pub fn message(&self) -> Option<String> {
        let selectors = self.selectors.as_ref()?;
        if self.was_empty && self.data.is_empty() {
            return Some(format!("the selectors found nothing on any page of the earlier run; {ADVICE}"));
        }
        let Some((step, pages)) = first_failed(&self.data) else {
            let (step, pages) = first_failed(&self.routes)?;
            return Some(format!("the link or url of [step.{step}] led nowhere from {pages}; {ADVICE}"));
        };
        // Without items, the selectors of their fields were never tried.
        let wants_items = selectors.iter().any(|(name, _)| selects_items(name));
        let failed = selectors.iter().filter(|(name, _)| match name.as_str() {
            "columns" => self.has_wrong_columns,
            _ => step.is_empty() && !self.has_wrong_columns && selects_items(name) == wants_items,
        });
        let flags: Vec<_> = failed.map(|(name, value)| flag_with_value(name, value)).collect();
        let culprits = if flags.is_empty() { "the selectors".into() } else { flags.join(", ") };
        let place = if step.is_empty() { String::new() } else { format!(" of [step.{step}]") };
        Some(format!("{}{place} found nothing on {pages}; {ADVICE}", printable(&culprits)))
    }
}

fn selects_items(flag: &str) -> bool {
    matches!(flag, "each" | "each-json" | "table")
}
