//! The SQL that creates tables and adds rows. Names are quoted and values are bound, so a page's text stays text.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, Statement};
use serde_json::{Map, Value};

use super::cells::{Cell, CellEncoder, Reader, TableLayout};
use super::columns::{ColumnKey, Columns, Source, quoted};

/// SQLite keeps this comment with a table's definition, so it tells our tables from those of the same name.
pub const MARK: &str = "/* created by scrape */";
/// JSON items may each have other members, so only this many statements are kept.
const MAX_STATEMENTS: usize = 64;

/// The columns of each of our tables, by its name.
pub type Tables = BTreeMap<String, Columns>;

/// Creates the table, or adds the columns that it lacks.
pub fn prepare_table(
    connection: &Connection,
    tables: &mut Tables,
    table: &TableLayout,
    is_indexed: bool,
) -> Result<()> {
    let keys = ColumnKey::all_of(&table.layout);
    if let Some(columns) = tables.get_mut(&table.name) {
        return keys.iter().try_for_each(|key| column_for(connection, &table.name, columns, key).map(drop));
    }
    let columns = Columns::new(&keys);
    let definitions = Vec::from_iter(columns.in_order.iter().map(|(key, name)| quoted(name) + key.sql_type()));
    let name = quoted(&table.name);
    connection.execute(&format!("CREATE TABLE {name} ({MARK} {})", definitions.join(", ")), [])?;
    let parent_id = |source| columns.name_of(&ColumnKey(source, "parent_id".into()));
    if let Some(column) = parent_id(Source::Record).or(parent_id(Source::Chosen)).filter(|_| is_indexed) {
        // A table that the user has renamed keeps its index, and the name of that.
        let mut index = format!("_scrape_{}_parent_id", table.name);
        let is_taken = "SELECT count(*) FROM sqlite_schema WHERE name = ? COLLATE NOCASE";
        while connection.query_row(is_taken, [&index], |row| row.get(0))? {
            index.push('_');
        }
        connection.execute(&format!("CREATE INDEX {} ON {name} ({})", quoted(&index), quoted(column)), [])?;
    }
    tables.insert(table.name.clone(), columns);
    Ok(())
}

/// The name of the column for `key`, which is added if it is new.
fn column_for(connection: &Connection, table: &str, columns: &mut Columns, key: &ColumnKey) -> Result<String> {
    if let Some(name) = columns.name_of(key) {
        return Ok(name.clone());
    }
    // SQLite adds no column under a name that it has for the row's number.
    ["rowid", "oid", "_rowid_"].into_iter().for_each(|name| columns.reserve(name));
    let name = columns.add(key);
    connection.execute(&format!("ALTER TABLE {} ADD {}{}", quoted(table), quoted(&name), key.sql_type()), [])?;
    Ok(name)
}

/// Adds the rows of one transaction. SQLite has no booleans, so they are 1 and 0, or with `has_boolean_blobs` the blobs
/// `true` and `false`.
pub fn insert(
    connection: &Connection,
    encoder: &CellEncoder,
    tables: &mut Tables,
    pieces: &[Cow<'_, [u8]>],
    has_boolean_blobs: bool,
) -> Result<()> {
    let mut inserts: HashMap<&[u8], Insert<'_>> = HashMap::new();
    for mut reader in pieces.iter().map(|piece| Reader(piece)) {
        while !reader.is_empty() {
            let shape = reader.bytes();
            if !inserts.contains_key(shape) {
                if inserts.len() == MAX_STATEMENTS {
                    inserts.clear();
                }
                inserts.insert(shape, Insert::prepare(connection, encoder, tables, shape)?);
            }
            inserts.get_mut(shape).expect("it was just added").execute(&mut reader, has_boolean_blobs)?;
        }
    }
    Ok(())
}

/// The statement for the rows of one shape.
struct Insert<'a> {
    statement: Statement<'a>,
    /// For each cell, its key if it has no column, and so goes into the extra column for its source.
    without_column: Vec<Option<ColumnKey>>,
    /// The sources of the extra columns, which are the statement's last parameters.
    extras: Vec<Source>,
}

impl<'a> Insert<'a> {
    fn prepare(connection: &'a Connection, encoder: &CellEncoder, tables: &mut Tables, shape: &[u8]) -> Result<Self> {
        let (table, keys) = encoder.read_shape(shape);
        let columns = tables.get_mut(&table.name).expect("each table is created before its first row");
        let mut names = Vec::new();
        let mut without_column = Vec::new();
        for key in table.fixed.iter().chain(&keys) {
            let has_column = columns.name_of(key).is_some() || columns.has_room_for(key);
            if has_column {
                names.push(quoted(&column_for(connection, &table.name, columns, key)?));
            }
            without_column.push((!has_column).then(|| key.clone()));
        }
        let mut extras = Vec::from_iter(without_column.iter().flatten().map(|key| key.0));
        extras.dedup();
        for &source in &extras {
            names.push(quoted(&column_for(connection, &table.name, columns, &ColumnKey::extra(source))?));
        }
        let parameters = vec!["?"; names.len()].join(", ");
        let sql = format!("INSERT INTO {} ({}) VALUES ({parameters})", quoted(&table.name), names.join(", "));
        Ok(Self { statement: connection.prepare(&sql)?, without_column, extras })
    }

    fn execute(&mut self, reader: &mut Reader<'_>, has_boolean_blobs: bool) -> Result<()> {
        let mut others = Vec::new();
        let mut parameter = 0;
        let mut bind = |value: ValueRef<'_>| {
            parameter += 1;
            self.statement.raw_bind_parameter(parameter, value)
        };
        for key in &self.without_column {
            let cell = reader.cell();
            match (key, cell) {
                (Some(key), _) => others.push((key, cell)),
                (None, Cell::Null) => bind(ValueRef::Null)?,
                (None, Cell::Boolean(value)) if has_boolean_blobs => {
                    bind(ValueRef::Blob(value.to_string().as_bytes()))?
                }
                (None, Cell::Boolean(value)) => bind(ValueRef::Integer(value.into()))?,
                (None, Cell::Integer(value)) => bind(ValueRef::Integer(value))?,
                (None, Cell::Real(value)) => bind(ValueRef::Real(value))?,
                (None, Cell::Text(text) | Cell::Json(text)) => bind(ValueRef::Text(text))?,
            }
        }
        for &source in &self.extras {
            let own = others.iter().filter(|(key, _)| key.0 == source);
            let members = Map::from_iter(own.map(|(key, cell)| (key.1.clone(), cell.to_json())));
            bind(ValueRef::Text(Value::Object(members).to_string().as_bytes()))?;
        }
        self.statement.raw_execute().map(drop)
    }
}
