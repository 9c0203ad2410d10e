//! Records, and how each format writes them.

mod csv;
mod csv_cells;
mod encoder;
mod escape;
mod jsonl;
mod record;

pub use self::csv::Csv;
pub use self::encoder::{Encoder, Reading, Tail, TextFormat, starts_like, without_final_zeros};
pub use self::jsonl::Jsonl;
pub use self::record::{JobField, Layout, Record};

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::job::{Job, Meta};

    pub fn record<'a>(job: &'a Job, fields: &'a Meta, text: &'a str) -> Record<'a> {
        let record =
            Record { final_url: "http://a.test/", status: 200, attempts: 1, elapsed_ms: 31, ..Record::of(job) };
        Record { content_type: Some("text/html"), bytes: text.len() as u64, fields, text: Some(text), ..record }
    }

    pub fn encode(format: &dyn TextFormat, record: &Record<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        format.encode(record, &mut bytes);
        bytes
    }

    pub fn meta(json: &str) -> Meta {
        serde_json::from_str(json).unwrap()
    }
}
