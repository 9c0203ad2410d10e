//! Patterns, and the words in class names and keys.

use regex::Regex;

/// A regular expression that is compiled on first use. Its parts are joined, and `\b` is the edge of an ASCII word.
macro_rules! pattern {
    ($($part:expr),+ $(,)?) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| $crate::suggest::words::compile(&[$(&*$part),+].concat()));
        &*PATTERN
    }};
}
pub(super) use pattern;

pub fn compile(source: &str) -> Regex {
    Regex::new(&source.replace(r"\b", r"(?-u:\b)")).expect("a valid pattern")
}

/// Appends the words of `text` in lower case, each followed by a space: `productCard__price2` is `product card price 2 `.
pub fn push_words(words: &mut String, text: &str) {
    let mut previous = ' ';
    for character in text.chars().chain([' ']) {
        let starts_word = (character.is_uppercase() && previous.is_lowercase())
            || character.is_ascii_digit() != previous.is_ascii_digit();
        if previous.is_alphanumeric() && (starts_word || !character.is_alphanumeric()) {
            words.push(' ');
        }
        if character.is_alphanumeric() {
            words.extend(character.to_lowercase());
        }
        previous = character;
    }
}

pub fn words(text: &str) -> String {
    let mut words = String::new();
    push_words(&mut words, text);
    words.truncate(words.trim_end().len());
    words
}

/// Whether `list`, whose words are separated by spaces, has `word`.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// The item with the highest score. Of equals, the first wins.
pub fn best<T>(items: impl IntoIterator<Item = T>, score: impl Fn(&T) -> f32) -> Option<T> {
    let scored = items.into_iter().map(|item| (score(&item), item));
    scored.min_by(|one, other| other.0.total_cmp(&one.0)).map(|(_, item)| item)
}

/// The sum of the points whose conditions hold.
pub fn points<const N: usize>(rules: [(bool, f32); N]) -> f32 {
    rules.iter().filter(|(holds, _)| *holds).map(|(_, points)| points).sum()
}

/// The product of the factors whose conditions hold.
pub fn factors<const N: usize>(rules: [(bool, f32); N]) -> f32 {
    rules.iter().filter(|(holds, _)| *holds).map(|(_, factor)| factor).product()
}
