//! Reads databases and workbooks as JSON.

use std::path::Path;

use calamine::{Data, Reader, Xlsx};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Value, json};

/// Runs one statement, and returns its rows as objects.
pub fn query(path: &Path, sql: &str) -> Vec<Value> {
    let database = Connection::open(path).unwrap();
    let mut statement = database.prepare(sql).expect(sql);
    let names = Vec::from_iter(statement.column_names().map(String::from));
    let value = |value: ValueRef<'_>| match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => json!(number),
        ValueRef::Real(number) => json!(number),
        ValueRef::Text(text) | ValueRef::Blob(text) => json!(str::from_utf8(text).unwrap()),
    };
    let rows = statement
        .query_map([], |row| Ok(names.iter().map(|name| (name, value(row.get_ref_unwrap(&**name)))).collect()));
    rows.unwrap().map(Result::unwrap).collect()
}

/// The rows of all tables but `_scrape`.
pub fn database_rows(path: &Path) -> Vec<Value> {
    let tables = query(path, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> '_scrape'");
    tables.iter().flat_map(|table| query(path, &format!("SELECT * FROM {}", table["name"]))).collect()
}

/// The rows of all sheets. A date is `{"days": …}`.
pub fn workbook_rows(path: &Path) -> Vec<Value> {
    let value = |cell: &Data| match cell {
        Data::Empty => Value::Null,
        Data::Bool(value) => json!(value),
        Data::Float(number) if number.fract() == 0.0 => json!(*number as i64),
        Data::Float(number) => json!(number),
        Data::DateTime(date) => json!({"days": date.as_f64()}),
        other => json!(other.to_string()),
    };
    let mut workbook: Xlsx<_> = calamine::open_workbook(path).unwrap();
    let mut records = Vec::new();
    for (name, sheet) in workbook.worksheets() {
        assert!(workbook.worksheet_formula(&name).unwrap().is_empty(), "{name} has a formula");
        let header = sheet.headers().unwrap();
        records.extend(sheet.rows().skip(1).map(|row| Value::from_iter(header.iter().zip(row.iter().map(value)))));
    }
    records
}
