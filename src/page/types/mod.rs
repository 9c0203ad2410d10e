//! Converts a field's text to a number or a date. A text that has no reading, or more than one, stays as it is.

mod date;
mod number;

use anyhow::{Result, bail};
use serde_json::Value;

pub use self::date::formats_for as date_formats_for;
pub use self::number::{DecimalMark, plain_form};

#[derive(Clone, Debug, PartialEq)]
pub enum FieldType {
    /// Without a decimal mark, the page's language decides what `1,234` means.
    Number(Option<DecimalMark>),
    /// With a strptime format, or else in any of the usual ones.
    Date(Option<String>),
}

impl FieldType {
    /// Parses `number`, `number:LANGUAGE`, `date` or `date:FORMAT`.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, option) = text.split_once(':').map_or((text, None), |(name, option)| (name, Some(option)));
        match (name.trim(), option) {
            ("number", None) => Ok(Self::Number(None)),
            ("number", Some(language)) => match DecimalMark::of_language(language) {
                Some(mark) => Ok(Self::Number(Some(mark))),
                None => bail!("that language is not known; write number:en for 1,234.5 or number:de for 1.234,5"),
            },
            ("date", format) => {
                format.map(date::check_format).transpose()?;
                Ok(Self::Date(format.map(String::from)))
            }
            _ => bail!("the types are number, number:LANGUAGE, date and date:FORMAT"),
        }
    }

    /// Converts a value, or each value of a list. `page_mark` is the decimal mark of the page's language.
    pub fn convert(&self, value: &mut Value, page_mark: DecimalMark) {
        let converted = match (self, &mut *value) {
            (_, Value::Array(values)) => return values.iter_mut().for_each(|value| self.convert(value, page_mark)),
            (Self::Number(mark), Value::String(text)) => {
                number::read(text, mark.unwrap_or(page_mark)).map(Value::Number)
            }
            (Self::Date(format), Value::String(text)) => date::read(text, format.as_deref()).map(Value::String),
            (Self::Date(format), Value::Number(number)) => {
                date::read(number.as_str(), format.as_deref()).map(Value::String)
            }
            _ => None,
        };
        if let Some(converted) = converted {
            *value = converted;
        }
    }

    /// The parts of a converted value that could not be read as this type. Blank ones do not count.
    pub fn unread(&self, value: &Value) -> Vec<String> {
        match (self, value) {
            (_, Value::Array(values)) => values.iter().flat_map(|value| self.unread(value)).collect(),
            (_, Value::String(text)) if text.trim().is_empty() => Vec::new(),
            (Self::Date(_), Value::String(text)) if date::is_iso(text) => Vec::new(),
            (_, Value::String(text)) => vec![text.clone()],
            (Self::Number(_), Value::Number(_)) | (_, Value::Null) => Vec::new(),
            _ => vec![value.to_string()],
        }
    }
}
