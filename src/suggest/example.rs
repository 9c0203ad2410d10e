//! A field that the user asks for by one of its values, with `--like`.

use anyhow::{Result, ensure};

use super::money;
use super::words::pattern;
use crate::text::{safe_excerpt, shell_word};

pub struct Example {
    pub name: String,
    pub text: String,
    lower_case: String,
    /// Its value, if it is one number.
    number: Option<f64>,
}

/// How well a value shows an example. The first is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Same,
    SameNumber,
    WholeWords,
    Part,
}

impl Example {
    pub fn parse_all(values: &[String]) -> Result<Vec<Self>> {
        let mut examples: Vec<Self> = Vec::new();
        for value in values {
            let (name, text) = value.split_once('=').unwrap_or_default();
            let name = name.trim().to_owned();
            let text = Vec::from_iter(text.split_whitespace()).join(" ");
            let flag = format!("--like {}", shell_word(&safe_excerpt(value)));
            ensure!(!name.is_empty() && !text.is_empty(), "{flag}: write NAME=TEXT, as in --like price=4.50");
            ensure!(!name.contains(|c: char| c.is_control() || ":[]".contains(c)), "{flag}: choose a plain name");
            ensure!(examples.iter().all(|other| other.name != name), "{flag}: an earlier --like has that name");
            let is_number = pattern!(r"^[0-9][0-9., ]*$").is_match(&text) || money::has_currency(&text);
            let number = only_number(&text).filter(|_| is_number);
            examples.push(Self { name, lower_case: text.to_lowercase(), text, number });
        }
        Ok(examples)
    }

    /// Case does not count, because style sheets often change it.
    pub fn likeness(&self, value: &str) -> Option<Likeness> {
        let value = value.to_lowercase();
        let is_whole = |(start, found): (usize, &str)| {
            !value[..start].ends_with(char::is_alphanumeric)
                && !value[start + found.len()..].starts_with(char::is_alphanumeric)
        };
        let may_be_number = self.number.is_some() && value.len() < 24;
        let is_number = || money::has_currency(&value) || !value.contains(char::is_alphabetic);
        if value.trim() == self.lower_case {
            Some(Likeness::Same)
        } else if may_be_number && only_number(&value) == self.number && is_number() {
            Some(Likeness::SameNumber)
        } else if value.match_indices(&self.lower_case).any(is_whole) {
            Some(Likeness::WholeWords)
        } else {
            (self.number.is_none() && value.contains(&self.lower_case)).then_some(Likeness::Part)
        }
    }
}

fn only_number(text: &str) -> Option<f64> {
    <[f64; 1]>::try_from(money::amounts(text)).ok().map(|[number]| number)
}
