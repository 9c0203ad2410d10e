//! The apostrophe that keeps a spreadsheet from running a CSV cell as a formula, and how it is taken off again.

use std::borrow::Cow;

/// Puts an apostrophe before text that a spreadsheet would run. Text that already looks guarded gets one more, so
/// that [`unguard`] gives every value back exactly.
pub fn guard(cell: &str) -> Cow<'_, str> {
    if needs_guard(cell) { format!("'{cell}").into() } else { cell.into() }
}

pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|value| needs_guard(value)).unwrap_or(cell)
}

/// A signed number is not a formula.
fn needs_guard(cell: &str) -> bool {
    let start = cell.trim_start_matches('\'').trim_start_matches([' ', '\0']);
    let digits = start.trim_start_matches(['-', '+']);
    let is_number = start.len() - digits.len() == 1
        && digits.contains(|c: char| c.is_ascii_digit())
        && (digits.chars().all(|c| c.is_ascii_digit() || ".,".contains(c)) || start.parse::<f64>().is_ok());
    start.starts_with(['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠']) && !is_number
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        for formula in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =1", "-inf", "--1", "'=1"] {
            assert_eq!(guard(formula), format!("'{formula}"));
        }
        for plain in ["-3.5", "+1e-3", "-1.234,50", "007", "a=b", "", "'tis", "'+1"] {
            assert_eq!(guard(plain), plain);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_value_reads_back_exactly(value in "['=+ 1a\t-]{0,5}") {
            prop_assert_eq!(unguard(&guard(&value)).to_owned(), value);
        }
    }
}
