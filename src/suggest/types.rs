//! Chooses `--type` for the fields whose values are prices, numbers or dates.

use serde_json::Value;

use super::money;
use super::words::{pattern, words};
use crate::page::{DecimalMark, FieldType, Item};
use crate::text::printable;

const SAMPLED_ROWS: usize = 200;
/// Some values may stay text, as "Sold out" does among prices.
const READABLE_SHARE: f32 = 0.75;

/// The values of `--type`. `page_mark` is the decimal mark of the page's language.
pub fn of(items: &[Item], page_mark: DecimalMark) -> Vec<String> {
    let is_plain =
        |name: &&String| pattern!(r"^[^=.\[\s]([^=.]*[^=.\s])?$").is_match(name) && printable(name) == **name;
    let typed = |name: &String| {
        let values = items.iter().take(SAMPLED_ROWS).filter_map(|item| item.fields.get(name)?.as_str());
        let texts = Vec::from_iter(values.filter(|text| !text.is_empty()));
        Some(format!("{name}={}", type_of(&words(name), &texts, page_mark)?))
    };
    items[0].fields.keys().filter(is_plain).take(100).filter_map(typed).collect()
}

fn type_of(name: &str, texts: &[&str], page_mark: DecimalMark) -> Option<&'static str> {
    let mostly = |holds: &dyn Fn(&str) -> bool| {
        let count = texts.iter().filter(|text| text.len() < 80 && holds(text)).count();
        count > 0 && count as f32 >= texts.len() as f32 * READABLE_SHARE
    };
    let reads = |field_type: &FieldType, text: &str| {
        let mut value = Value::from(text);
        field_type.convert(&mut value, page_mark);
        field_type.unread(&value).is_empty()
    };
    let is_label = pattern!(
        r"\b(name|title|text|description|url|link|image|id|sku|upc|ean|isbn|gtin|mpn|code|zip|postal|phone|tel|",
        r"version|model|ref|size|address|cursor|slug|key|author|user|availability)\b"
    );
    if is_label.is_match(name) && !name.contains("price") {
        return None;
    } else if mostly(&|text| reads(&FieldType::Date(None), text) && !pattern!(r"^[0-9]+$").is_match(text)) {
        return Some("date");
    }
    // Digits with a leading zero are a code. A word after a number is its unit, as in "12 replies", unless it is a time ago.
    let is_amount = |text: &str| {
        let is_counted = pattern!(r"^[(+−-]?[0-9]([0-9.,' ]*[0-9])?[kKM]?\)?( ?%| [^0-9 ]{1,12}( stock)?)?$");
        !pattern!(r"^0[0-9]|^[0-9]{8,}$").is_match(text)
            && (is_counted.is_match(text) || money::has_currency(text) || name.contains("price"))
    };
    let units = Vec::from_iter(texts.iter().filter_map(|text| pattern!(r"[0-9] ([^0-9 ])[^0-9]*$").captures(text)));
    let has_one_unit = name.contains("price") || units.iter().all(|unit| unit[1] == units[0][1]);
    let is_number = has_one_unit && mostly(&|text| is_amount(text) && reads(&FieldType::Number(None), text));
    is_number.then(|| number_type(texts, page_mark))
}

/// Names a language if the values show another decimal mark than the page declares.
fn number_type(texts: &[&str], page_mark: DecimalMark) -> &'static str {
    let any = |pattern: &regex::Regex| texts.iter().any(|text| pattern.is_match(text));
    let has_point = any(pattern!(r"[0-9]\.[0-9]{1,2}([^0-9]|$)|,[0-9]{3}[,.][0-9]"));
    let has_comma = any(pattern!(r"[0-9],[0-9]{1,2}([^0-9,]|$)|\.[0-9]{3}[,.][0-9]"));
    // No price has three decimals, so what comes before three digits there separates thousands.
    let is_price = texts.iter().any(|text| money::has_currency(text));
    let has_point = has_point || (is_price && !has_comma && any(pattern!(r"[1-9][0-9]*,[0-9]{3}")));
    let has_comma = has_comma || (is_price && !has_point && any(pattern!(r"[1-9][0-9]*\.[0-9]{3}([^0-9]|$)")));
    match page_mark {
        DecimalMark::Comma if has_point && !has_comma => "number:en",
        DecimalMark::Point if has_comma && !has_point => "number:de",
        _ => "number",
    }
}
