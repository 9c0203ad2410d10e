//! Reads the one number in a text. The digits are moved as text, never through a float, so all of them are kept.

use regex::regex;
use serde_json::Number;

/// What separates a number's whole part from its fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DecimalMark {
    #[default]
    Point,
    Comma,
}

const COMMA_LANGUAGES: &str = "af az be bg bs ca cs da de el es et eu fi fo fr gl hr hu hy id is it ka kk ky lb lt lv mk nb \
    nl nn no pl pt ro ru sk sl sq sr sv tr uk uz vi";
/// These include the regions that differ from the rest of their language.
const POINT_LANGUAGES: &str = "am ar bn cy en fa fil ga gu he hi ja kn ko ml mr ms mt ne pa si sw ta te th tl ur zh \
    de-ch de-li it-ch es-419 es-do es-gt es-hn es-mx es-ni es-pa es-pe es-pr es-sv es-us";
/// The zeros of the Arabic, Persian, Devanagari, Bengali, Thai and full-width digits.
const ZEROS: [char; 6] = ['\u{660}', '\u{6f0}', '\u{966}', '\u{9e6}', '\u{e50}', '\u{ff10}'];

impl DecimalMark {
    /// For a language tag such as `de` or `de-CH`.
    pub fn of_language(tag: &str) -> Option<Self> {
        let tag = tag.trim().to_ascii_lowercase().replace('_', "-");
        let language = tag.split(['-', ',']).next().unwrap_or_default();
        let has = |list: &str, name: &str| list.split(' ').any(|known| known == name);
        if has(POINT_LANGUAGES, &tag) || has(POINT_LANGUAGES, language) {
            Some(Self::Point)
        } else {
            has(COMMA_LANGUAGES, language).then_some(Self::Comma)
        }
    }
}

/// `usual_mark` decides only where a number has two readings, as `1,234` has.
pub fn read(text: &str, usual_mark: DecimalMark) -> Option<Number> {
    let text: String = text.trim().chars().map(plain_form).collect();
    if text.contains(['e', 'E'])
        && let Ok(scientific) = text.parse()
    {
        return Some(scientific);
    }
    let found = regex!(r"[0-9]+(?:[.,' ][0-9]+)*").find(&text)?;
    let mut before = &text[..found.start()];
    let after = &text[found.end()..];
    let mut digits = found.as_str().to_owned();
    // In `$.99` the point belongs to the number, and in `No.5` to the word.
    if let Some(rest) =
        before.strip_suffix(['.', ',']).filter(|rest| !rest.ends_with(|c: char| c.is_alphabetic() || c == '.'))
    {
        digits.insert_str(0, "0.");
        before = rest;
    }
    if is_doubtful(before, &digits, after) {
        return None;
    }
    // In a price such as `1.299,-` the dash stands for the fraction, so any separator before it is between groups.
    let whole_price = ungroup(&digits).filter(|_| after.starts_with(",-") || after.starts_with(".-"));
    let (whole, fraction) = whole_price.map(|whole| (whole, "")).or_else(|| split(&digits, usual_mark))?;
    let shift = match lone_letter(after) {
        Some('K' | 'k') => 3,
        Some('M') => 6,
        _ => 0,
    };
    let fraction = format!("{fraction:0<shift$}");
    let (moved, fraction) = fraction.split_at(shift);
    let whole = format!("{whole}{moved}");
    let sign = if ends_in_minus(before) { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')).parse().ok()
}

/// The first character, unless it begins a longer word.
fn lone_letter(text: &str) -> Option<char> {
    let mut characters = text.chars();
    characters.next().filter(|_| !characters.next().is_some_and(char::is_alphanumeric))
}

/// A minus sign that is not a hyphen, perhaps with a currency between it and the digits.
fn ends_in_minus(before: &str) -> bool {
    regex!(r"(?:^|\W|\b[A-Z]{3} )(?:-|− ?)(?:(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3}) ?)?$").is_match(before)
}

/// The ASCII form of a digit, a separator or a dash.
pub fn plain_form(character: char) -> char {
    let digit = ZEROS.iter().find_map(|&zero| char::from_digit((character as u32).checked_sub(zero as u32)?, 10));
    match character {
        '’' | '\u{66c}' => '\'',
        '．' | '\u{66b}' => '.',
        '，' => ',',
        '–' | '‒' | '‑' | '－' => '-',
        _ if character.is_whitespace() => ' ',
        _ => digit.unwrap_or(character),
    }
}

/// Whether the text has a second number, or something around the digits that may change their value.
fn is_doubtful(before: &str, digits: &str, after: &str) -> bool {
    // A power after a letter is a unit, as in m².
    let is_number = |c: char| c.is_numeric() && !"²³".contains(c);
    let has_other_number = before.contains(is_number) || after.contains(is_number) || after.starts_with(['²', '³']);
    let is_money = [before, after].iter().any(|side| regex!(r"\p{Sc}").is_match(side));
    // Accounts write a loss as ($5.00) or 5.00-, but (12) is usually a count.
    let is_amount = is_money || digits.contains(['.', ',']);
    let may_be_loss = after == "-" || (is_amount && before.rfind('(') > before.rfind(')') && after.contains(')'));
    let may_be_millions = is_money && lone_letter(after) == Some('m');
    // A dash before a short word is a minus sign only if the word is a currency, as in `-Rs. 500`.
    let dash_and_word = regex!(r"(?:^|\W)[-−]\p{L}{1,3}[./]? ?$");
    let may_be_negative = before.starts_with("- ") || (dash_and_word.is_match(before) && !ends_in_minus(before));
    // These multiply a number in a way that is not read here, so the digits alone would be wrong.
    let magnitude = regex!(
        r"^(?:[BT]\b| [kKMB]\b| ?(?i:bn|mn|mio|mrd|mln|mld|mil|tsd|thousand|[a-z]+illi[oóa]\w+|lakh?s?|crores?|cr|млн|млрд|тыс)\b| ?[千万萬亿億만억])"
    );
    has_other_number || may_be_loss || may_be_millions || may_be_negative || magnitude.is_match(after)
}

/// The digits of the whole part and of the fraction, if the separators are in places that some language has them.
fn split(digits: &str, usual_mark: DecimalMark) -> Option<(String, &str)> {
    let Some(at) = digits.rfind(['.', ',']) else { return Some((ungroup(digits)?, "")) };
    let (whole, rest) = digits.split_at(at);
    let mark = if rest.starts_with('.') { DecimalMark::Point } else { DecimalMark::Comma };
    let fraction = &rest[1..];
    let is_fraction = !whole.contains(&rest[..1]) && fraction.bytes().all(|byte| byte.is_ascii_digit());
    let as_decimal = ungroup(whole).filter(|_| is_fraction).map(|whole| (whole, fraction));
    let as_groups = ungroup(digits).map(|whole| (whole, ""));
    if mark == usual_mark { as_decimal.or(as_groups) } else { as_groups.or(as_decimal) }
}

/// Removes one kind of separator from between groups of three digits, or of two as in India.
fn ungroup(digits: &str) -> Option<String> {
    let Some(separator) = digits.chars().find(|c| !c.is_ascii_digit()) else { return Some(digits.into()) };
    let groups: Vec<&str> = digits.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return None };
    let is_even =
        |length| middle.iter().all(|group| group.len() == length) && (middle.is_empty() || first.len() <= length);
    let is_grouped = first.len() <= 3
        && !first.starts_with('0')
        && last.len() == 3
        && (is_even(3) || (separator == ',' && is_even(2)));
    Some(groups.concat()).filter(|whole| is_grouped && whole.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn number(text: &str, language: &str) -> Option<String> {
        read(text, DecimalMark::of_language(language).unwrap()).map(|number| number.to_string())
    }

    #[test]
    #[rustfmt::skip]
    fn a_number_with_one_reading_is_the_same_in_every_language() {
        for (text, expected) in [
            ("$1,234.50", "1234.50"), ("1.234,50 €", "1234.50"), ("CHF 1’234.50", "1234.50"), ("1\u{202f}234,5", "1234.5"),
            ("Rs. 1,23,456", "123456"), ("1.234.567", "1234567"), ("0,125 l", "0.125"), ("1234.567", "1234.567"),
            ("12,- €", "12"), ("22 in stock.", "22"), ("Reviews (12)", "12"), ("007", "7"), ("$.99", "0.99"), ("No.5", "5"),
            ("−3.5 °C", "-3.5"), ("-$5", "-5"), ("$-5", "-5"), ("-EUR 5", "-5"), ("+5%", "5"), ("Tea - $5", "5"), ("SKU-12", "12"),
            ("1.2K", "1200"), ("1,2345k views", "1234.5"), ("3M", "3000000"), ("5km", "5"), ("5MB", "5"), ("5m", "5"),
            ("50 m²", "50"), ("١٢٣٫٥", "123.5"), ("1 200km", "1200"), ("0", "0"), ("€ 1.299,–", "1299"), ("1,299.-", "1299"),
            ("12,345,678,901,234,567,890.10", "12345678901234567890.10"),
        ] {
            for language in ["en", "de"] {
                assert_eq!(number(text, language).as_deref(), Some(expected), "{text} in {language}");
            }
        }
        assert_eq!(read("1.5e-3", DecimalMark::Comma).unwrap().as_f64(), Some(0.0015));
    }

    #[test]
    fn the_language_decides_between_two_readings() {
        for (language, comma, point) in
            [("en", "1234", "1.234"), ("de-DE", "1.234", "1234"), ("de_CH", "1234", "1.234")]
        {
            assert_eq!([number("1,234", language).unwrap(), number("1.234 kg", language).unwrap()], [comma, point]);
        }
    }

    #[test]
    #[rustfmt::skip]
    fn nothing_is_guessed() {
        for text in [
            "", "Sold out", "was 5.00, now 4.00", "$19 99", "5-10", "1.2.3", "1,23,45", "12 3456", "1½", "10³", "($5.00)", "5.00-",
            "$(1,234.50)", "$ (5.00)", "(5.0)%", "5-", "-Rs. 500", "−kr 5", "Total: -Rp5.000",
            "- 5", "1.2 million", "2bn", "$5m", "3 K", "1,5 Mio. €", "3万", "2026-03-04", "10.20.300",
        ] {
            assert_eq!(number(text, "en"), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_result_has_the_digits_of_its_text(text in "[-$a .,']{0,2}[0-9][0-9]{0,3}([., '][0-9]{0,4}){0,3}") {
            let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "").trim_start_matches('0').to_owned();
            prop_assert!(number(&text, "en").is_none_or(|number| digits(&number) == digits(&text)));
        }
    }
}
