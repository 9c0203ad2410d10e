//! The destinations that hold a table for each step: a SQLite database, and a workbook that is made from one.

mod cells;
mod columns;
mod database;
mod inserts;
mod lock;
mod sheets;
mod workbook;

pub use self::database::Database;
pub use self::workbook::{Workbook, working_file};
