//! Names for the columns of a table, whether it is in a list or on a page.

use std::collections::HashMap;

/// Gives each column a name of its own.
#[derive(Default)]
pub struct ColumnNames {
    /// How often each name was asked for.
    uses: HashMap<String, usize>,
}

impl ColumnNames {
    /// The name of the column at `index`: its heading, or `column_N` without one. A repeated name gets `_2`, `_3`, ….
    pub fn next(&mut self, index: usize, heading: &str) -> String {
        let mut name = if heading.is_empty() { format!("column_{}", index + 1) } else { heading.to_owned() };
        while let Some(count) = self.uses.get_mut(&name) {
            *count += 1;
            name = format!("{name}_{count}");
        }
        self.uses.insert(name.clone(), 1);
        name
    }
}
