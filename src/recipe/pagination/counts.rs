//! What a site says about the number of its items and pages.

use http::HeaderMap;
use regex::regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::page::plain_form;

const PAGE_COUNT_HEADERS: [&str; 5] =
    ["x-wp-totalpages", "x-total-pages", "total-pages", "x-pagination-page-count", "x-pagination-total-pages"];
const ITEM_COUNT_HEADERS: [&str; 5] =
    ["x-wp-total", "x-total-count", "x-total", "total-count", "x-pagination-total-count"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// What `--total` found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    announced_pages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub announced_items: Option<u64>,
}

impl Counts {
    pub fn new(total: &Value, headers: &HeaderMap) -> Self {
        let header = |names: [&str; 5]| names.iter().find_map(|name| headers.get(*name)?.to_str().ok()?.parse().ok());
        Self {
            total: count_in(total),
            announced_pages: header(PAGE_COUNT_HEADERS),
            announced_items: header(ITEM_COUNT_HEADERS),
        }
    }

    /// Whether the headers say that another page follows, after this many pages and items. `number` is the page's own
    /// number, which is ahead of `pages` if the chain began in the middle.
    pub fn has_more(&self, pages: u64, items: u64, number: u64) -> Option<bool> {
        let by_pages = self.announced_pages.map(|last| pages.max(number) < last);
        by_pages.or(self.announced_items.is_some_and(|count| items >= count).then_some(false))
    }
}

/// The largest number in a value, so that `1–20 of 1,234 results` is 1234.
fn count_in(value: &Value) -> Option<u64> {
    let number_pattern = regex!(r"[0-9]{1,3}(?:,[0-9]{2})*(?:[,.'’\s][0-9]{3})+(?-u:\b)|[0-9]+");
    let digits = |number: regex::Match| number.as_str().replace(|c: char| !c.is_ascii_digit(), "").parse().ok();
    match value {
        Value::Number(number) => number.as_f64().filter(|count| *count >= 0.0).map(|count| count as u64),
        Value::String(text) => {
            let text: String = text.chars().map(plain_form).collect();
            number_pattern.find_iter(&text).filter_map(digits).chain(least_of_rounded(&text)).max()
        }
        _ => None,
    }
}

/// The lowest count that a text such as `1.2K` may have been rounded from. Beside another count, it is a name, as in
/// `24 results for 4K TV`.
fn least_of_rounded(text: &str) -> Option<u64> {
    let found = regex!(r"^[^0-9]*(?:[0-9]+ ?- ?[0-9]+[^0-9]+)?([0-9]+)(?:[.,]([0-9]{1,2}))?([kKM])(?-u:\b)[^0-9]*$")
        .captures(text)?;
    let fraction = found.get(2).map_or("", |digits| digits.as_str());
    let unit = if &found[3] == "M" { 1_000_000 } else { 1000 } / 10u64.pow(fraction.len() as u32);
    format!("{}{fraction}", &found[1]).parse::<u64>().ok()?.checked_mul(unit)?.checked_sub(unit / 2)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_count_is_read_as_sites_write_it() {
        for (value, expected) in [
            (json!(1234), Some(1234)),
            (json!(12.0), Some(12)),
            (json!("Showing 1–20 of 1,234 results"), Some(1234)),
            (json!("1.234.567 Treffer"), Some(1_234_567)),
            (json!("1\u{202f}234 résultats, page 2"), Some(1234)),
            (json!("12,34,567"), Some(1_234_567)),
            (json!("items 0-24/3190"), Some(3190)),
            (json!("全１，２３４件"), Some(1234)),
            (json!("٤٥٠ نتيجة"), Some(450)),
            (json!("1–20 of 1.2K results"), Some(1150)),
            (json!("3M songs"), Some(2_500_000)),
            (json!("12 within 5km"), Some(12)),
            (json!("24 results for 4K TV"), Some(24)),
            (json!("3M tape (12)"), Some(12)),
            (json!("many"), None),
            (json!(-1), None),
        ] {
            assert_eq!(count_in(&value), expected, "{value}");
        }
    }
}
