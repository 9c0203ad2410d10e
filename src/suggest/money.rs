//! Amounts of money in text.

use super::words::pattern;

/// The signs, codes and abbreviations of currencies. Those made of letters count only as whole words.
const SIGNS: &str = r"\p{Sc}|円|元|원|บาท|ر\.س|د\.إ|ريال|درهم|جنيه|تومان";
const ABBREVIATIONS: &str = "USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|RMB|INR|RUB|UAH|PLN|CZK|HUF|RON|BGN|SEK|NOK|DKK|ISK|TRY|\
    BRL|MXN|ARS|CLP|COP|ZAR|AED|SAR|EGP|ILS|SGD|HKD|TWD|MYR|IDR|THB|VND|PHP|KRW|PKR|NGN|KES|RSD|HRK|BYN|KZT|\
    [Ee]uros?|[Kk]r|zł|Kč|Ft|[Ll]ei|LEI|TL|Rs|Rp|RM|KSh|Fr|kn|din|Lt|Dhs?|[Рр]уб[а-я]*|р|грн|лв|тг|đ|S/";

/// Whether a currency stands next to a number.
pub fn has_currency(text: &str) -> bool {
    let currency = pattern!(
        format!(r"({SIGNS}) ?[0-9]|[0-9][,.–-]* ?({SIGNS})|"),
        format!(r"(^|[^A-Za-z])({ABBREVIATIONS})\.? ?[0-9]|[0-9][,.–-]* ?({ABBREVIATIONS})([^A-Za-zа-я]|$)|"),
        r"[0-9][,.:][–-]( |$)|^R ?[0-9][0-9 ,]*\.[0-9]{2}$",
    );
    currency.is_match(text)
}

/// The numbers in a text, apart from percentages. Only a mark that has one or two digits after it is a decimal mark.
pub fn amounts(text: &str) -> Vec<f64> {
    let numbers = pattern!(
        r"([0-9]{1,3}(?:[.,'’ ][0-9]{3}\b|,[0-9]{2},[0-9]{3}\b)+|[0-9]+)(?:[.,]([0-9]+)| ?[.,€ ] ?([0-9]{2})\b)?( ?%)?"
    );
    let read = |found: regex::Captures| {
        let whole = found[1].replace(|c: char| !c.is_ascii_digit(), "");
        let fraction = found.get(2).or(found.get(3)).map_or("0", |digits| digits.as_str());
        format!("{whole}.{fraction}").parse().ok().filter(|_| found.get(4).is_none())
    };
    numbers.captures_iter(text).filter_map(read).collect()
}

/// The amount in structured data, where a point is always the decimal mark.
pub fn stated_amount(text: &str) -> Option<f64> {
    let amount = text.trim().parse().ok().or_else(|| amounts(text).first().copied());
    amount.filter(|amount: &f64| *amount > 0.0 && amount.is_finite())
}

pub fn is_same(one: f64, other: f64) -> bool {
    (one - other).abs() < 0.011
}
