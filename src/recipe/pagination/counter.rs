//! Pagination by a number that rises in the same request.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::parameter::Parameter;
use super::style::{CurrentPage, NextRequest, NoRequest, ParsedPage, Style};
use crate::job::PageRole;
use crate::page::TooComplex;

/// Only this many pages are compared with the next, to see whether a counter without a step is an offset.
const PAGES_THAT_SHOW_AN_OFFSET: u32 = 3;

pub struct Counter {
    parameter: Parameter,
    step: i64,
}

impl Counter {
    /// Parses `NAME[=START][+STEP]`.
    pub fn parse(text: &str) -> Result<Self> {
        let advice =
            || anyhow!("write a parameter's name, with a start or a step if needed: page, page=0 or offset+20");
        let number = |text: &str| text.trim().parse::<i64>().map_err(|_| advice());
        let (rest, step) = text.rsplit_once('+').map_or((text, None), |(rest, step)| (rest, Some(step)));
        let (name, start) = rest.split_once('=').map_or((rest, None), |(name, start)| (name, Some(start)));
        let step = step.map(number).transpose()?;
        let start = start.map(number).transpose()?;
        ensure!(!name.trim().is_empty() && !name.contains('&') && step.is_none_or(|step| step > 0), advice());
        let first = start.unwrap_or(step.is_none().into());
        let parameter = Parameter { name: name.trim().into(), first: first.into(), is_first_sent: start.is_some() };
        Ok(Self { parameter, step: step.unwrap_or(1) })
    }

    /// The number after `current`, which is `None` for a request without one.
    fn after(
        &self,
        current: Option<i64>,
        role: PageRole,
        items: usize,
        has_new_items: bool,
    ) -> Option<(i64, PageRole)> {
        let first = self.parameter.first.as_i64()?;
        let full_step = current.unwrap_or(first).checked_add(self.step)?;
        let items = i64::try_from(items).ok()?;
        Some(match role {
            PageRole::AfterShortPage { full_step } if !has_new_items => (full_step, PageRole::Next),
            PageRole::Zero => (first, PageRole::MayBeFirst),
            _ if current.is_none() && first > 0 => (first, PageRole::MayBeFirst),
            // The site may have capped the page's size, and then a full step would skip items.
            _ if (1..self.step).contains(&items) => {
                (full_step - self.step + items, PageRole::AfterShortPage { full_step })
            }
            _ => (full_step, PageRole::Next),
        })
    }
}

/// A JSON number, or one in a query.
pub fn as_number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok())
}

impl Style for Counter {
    fn read(&self, _: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        Ok(true.into())
    }

    fn next(&self, _: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, NoRequest> {
        let current = page.series.current().unwrap_or_default();
        let request = || {
            let (number, role) = if page.counts_items {
                (as_number(&current)?.checked_add(page.items.max(1) as i64)?, PageRole::Next)
            } else {
                self.after(as_number(&current), page.chain.role, page.items, page.has_new_items)?
            };
            let may_overlap = if self.step > 1 {
                // After a first request without the offset, a site that counts from 1 gives one item again.
                current.is_null() || role.is_guess() || page.chain.role.is_guess() || page.items as i64 > self.step
            } else {
                page.chain.pages < PAGES_THAT_SHOW_AN_OFFSET
            };
            // A body that has its number as a string keeps it so.
            let value = if current.is_string() { number.to_string().into() } else { number.into() };
            Some(NextRequest { role, may_overlap, ..page.series.repeat_with(vec![value])? })
        };
        request().ok_or_else(|| NoRequest::Unusable(current.clone()))
    }

    fn parameters(&self) -> &[Parameter] {
        std::slice::from_ref(&self.parameter)
    }

    fn step(&self) -> Option<i64> {
        Some(self.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_number_leaves_no_gap() {
        use PageRole::{AfterShortPage, MayBeFirst, Next};
        for (flag, current, role, items, is_new, expected) in [
            ("page", None, Next, 9, true, (1, MayBeFirst)),
            ("page", Some(1), MayBeFirst, 9, false, (2, Next)),
            ("page", Some(0), Next, 9, true, (1, Next)),
            ("page", Some(0), PageRole::Zero, 9, true, (1, MayBeFirst)),
            ("page=0", None, Next, 9, true, (1, Next)),
            ("at+10", None, Next, 10, true, (10, Next)),
            ("at+10", Some(10), Next, 25, true, (20, Next)),
            ("at+10", Some(10), Next, 0, false, (20, Next)),
            ("at=1+10", Some(1), Next, 4, true, (5, AfterShortPage { full_step: 11 })),
            ("at+10", Some(4), AfterShortPage { full_step: 10 }, 4, true, (8, AfterShortPage { full_step: 14 })),
            ("at+10", Some(4), AfterShortPage { full_step: 10 }, 4, false, (10, Next)),
        ] {
            assert_eq!(Counter::parse(flag).unwrap().after(current, role, items, is_new), Some(expected), "{flag}");
        }
        assert!(["", "=1", "a=b", "a+0", "a+", "a&b"].iter().all(|flag| Counter::parse(flag).is_err()));
    }
}
