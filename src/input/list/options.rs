//! The settings that say how lists are read.

use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};

use crate::job::MAX_LINE;
use crate::template::Template;

/// The longest record of an earlier run. It is far above any body that a record can hold.
const MAX_RECORD: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumMessage, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Format {
    /// One URL a line
    Text,
    /// A table whose separator is a comma, a semicolon, a tab or a bar
    Csv,
    /// A table whose separator is a tab
    Tsv,
    /// One JSON object a line
    Jsonl,
    /// A JSON array of objects or URLs
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Display, EnumMessage, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum DefaultScheme {
    #[default]
    Https,
    Http,
}

#[derive(Clone, Default)]
pub struct Options {
    pub format: Option<Format>,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// The column of a table, or the key of a JSON object, that holds the URL.
    pub url_column: Option<String>,
    /// A workbook's sheet, by name or by number.
    pub sheet: Option<String>,
    /// Builds each row's URL, in place of a URL column.
    pub url_template: Option<Template>,
    /// The placeholders of the request body, which every row must have as columns.
    pub required_columns: Vec<String>,
    /// The placeholder that pagination fills in. It is not a column, and stays in the job's URL as `{{NAME}}`.
    pub cursor_names: Vec<String>,
    /// How many rows to take, over all the lists.
    pub limit: Option<usize>,
    pub default_scheme: DefaultScheme,
    /// The list has a `.run` file beside it, so it is the output of an earlier run.
    pub has_run_file: bool,
}

impl Options {
    /// The columns that the URL and body templates use.
    pub(super) fn placeholders(&self) -> impl Iterator<Item = &str> {
        let in_url = self.url_template.iter().flat_map(Template::names);
        let in_body = self.required_columns.iter().map(String::as_str);
        in_url.chain(in_body).filter(|&name| self.cursor_names.iter().all(|cursor| cursor != name))
    }

    /// `("fields", "link")` for `--url-column fields.link`, which reads the output of an earlier run.
    pub(super) fn record_field(&self) -> Option<(&str, &str)> {
        self.url_column.as_ref()?.split_once('.').filter(|(section, _)| ["fields", "meta"].contains(section))
    }

    /// The names under which the URL column is looked for, best first.
    pub(super) fn url_column_names(&self) -> Vec<String> {
        let mut names = vec![self.url_column.as_deref().unwrap_or("url").to_owned()];
        // CSV outputs and `--columns` flatten a record, and CSV puts a prefix on names that collide.
        if let Some((section, name)) = self.record_field() {
            names.extend([format!("{}_{name}", section.trim_end_matches('s')), name.to_owned()]);
        }
        names
    }

    pub(super) fn max_line(&self) -> usize {
        if self.record_field().is_some() { MAX_RECORD } else { MAX_LINE }
    }
}
