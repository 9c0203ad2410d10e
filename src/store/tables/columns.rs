//! The columns of a table: what each holds, and the name that it gets.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::store::format::{Layout, Record};
use crate::text::{printable, shorten};

/// A server decides the members of a JSON item, so the number and the names of those that get a column are bounded.
const MAX_COLUMNS: usize = 1000;
const MAX_KEY_BYTES: usize = 1000;
const MAX_NAME_CHARS: usize = 200;
const META_EXTRA: &str = "meta_extra";
const FIELDS_EXTRA: &str = "fields_extra";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// One of the record's own fields.
    Record,
    Meta,
    Field,
    /// A name in `--columns`.
    Chosen,
}

/// Where a column's values are in a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnKey(pub Source, pub String);

impl ColumnKey {
    /// The columns that are known before any row, in the order of CSV.
    pub fn all_of(layout: &Layout) -> Vec<Self> {
        let keys = |source, names: &[String]| Vec::from_iter(names.iter().map(|name| Self(source, name.clone())));
        if !layout.columns.is_empty() {
            return keys(Source::Chosen, &layout.columns);
        }
        let job_fields = Vec::from_iter(layout.job_fields.iter().map(ToString::to_string));
        [
            keys(Source::Record, &Record::USUAL_FIELDS.map(String::from)),
            keys(Source::Meta, &layout.meta.known[..layout.meta.known.len().min(MAX_COLUMNS)]),
            keys(Source::Record, &job_fields),
            keys(Source::Field, &layout.fields),
            keys(Source::Record, &layout.long_fields()),
        ]
        .concat()
    }

    /// The column that holds, as a JSON object, the values from this source that got no column of their own.
    pub fn extra(source: Source) -> Self {
        Self(Source::Record, if source == Source::Meta { META_EXTRA } else { FIELDS_EXTRA }.into())
    }

    /// Other columns have no declared type, so SQLite never turns the text `007` into a number.
    pub fn sql_type(&self) -> &'static str {
        match (self.0, self.1.as_str()) {
            (Source::Record, "status" | "attempts" | "elapsed_ms" | "bytes" | "item" | "depth") => " INTEGER",
            (Source::Record, _) => " TEXT",
            _ => "",
        }
    }
}

/// One table's columns. It is stored in the database, so that a later run finds each value's column again.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(ColumnKey, String)>", into = "Vec<(ColumnKey, String)>")]
pub struct Columns {
    pub in_order: Vec<(ColumnKey, String)>,
    names: HashMap<ColumnKey, String>,
    /// In lower case, since SQLite ignores case in names.
    taken: HashSet<String>,
}

impl From<Vec<(ColumnKey, String)>> for Columns {
    fn from(in_order: Vec<(ColumnKey, String)>) -> Self {
        let taken = in_order.iter().map(|(_, name)| name.to_ascii_lowercase()).collect();
        Self { names: in_order.iter().cloned().collect(), in_order, taken }
    }
}

impl From<Columns> for Vec<(ColumnKey, String)> {
    fn from(columns: Columns) -> Self {
        columns.in_order
    }
}

impl Columns {
    /// As in CSV, the record's own fields keep their names first, and then the extracted fields.
    pub fn new(keys: &[ColumnKey]) -> Self {
        let mut columns = Self::default();
        for source in [Source::Record, Source::Chosen, Source::Field, Source::Meta] {
            keys.iter().filter(|key| key.0 == source).for_each(|key| _ = columns.add(key));
        }
        columns.in_order = keys.iter().map(|key| (key.clone(), columns.names[key].clone())).collect();
        columns
    }

    pub fn name_of(&self, key: &ColumnKey) -> Option<&String> {
        self.names.get(key)
    }

    pub fn has_room_for(&self, key: &ColumnKey) -> bool {
        self.in_order.len() < MAX_COLUMNS && key.1.len() <= MAX_KEY_BYTES
    }

    /// Keeps new columns from taking this name, such as that of a column that the user added.
    pub fn reserve(&mut self, name: &str) {
        self.taken.insert(name.to_ascii_lowercase());
    }

    /// Adds a column, and returns its name: that of its key, with a prefix if that is taken.
    pub fn add(&mut self, key: &ColumnKey) -> String {
        let is_reserved = |name: &str| {
            matches!(key.0, Source::Meta | Source::Field)
                && ["", META_EXTRA, FIELDS_EXTRA, "headers", "body_path", "body", "body_base64"].contains(&name)
        };
        let mut name = printable(&shorten(&key.1, MAX_NAME_CHARS)).into_owned();
        while is_reserved(&name.to_ascii_lowercase()) || !self.taken.insert(name.to_ascii_lowercase()) {
            name.insert_str(0, if key.0 == Source::Meta { "meta_" } else { "field_" });
        }
        self.names.insert(key.clone(), name.clone());
        self.in_order.push((key.clone(), name.clone()));
        name
    }
}

/// A name as SQL, in which none of its characters has a meaning.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
