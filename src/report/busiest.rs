//! The heaviest few of very many things, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::text::shorten;

/// Tallies are exact up to this many names.
const NAMES: usize = 20_000;
/// Longer than any host name with its scheme and port.
const NAME_LENGTH: usize = 300;

pub trait SkipCounts: Default {
    fn weight(&self) -> u64;
}

/// A tally for each name. When it is full the lighter half is forgotten, so a tally may be too low, never too high.
#[derive(Default)]
pub struct Busiest<T>(BTreeMap<String, T>);

impl<T: SkipCounts> Busiest<T> {
    pub fn tally(&mut self, name: &str) -> &mut T {
        let name = shorten(name, NAME_LENGTH).into_owned();
        if self.0.len() >= NAMES && !self.0.contains_key(&name) {
            let all = std::mem::take(&mut self.0);
            self.0 = heaviest(all, NAMES / 2, |(_, tally)| tally.weight()).into_iter().collect();
        }
        self.0.entry(name).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, tally)| (name.as_str(), tally))
    }

    pub fn top(&self, limit: usize) -> Vec<(&str, &T)> {
        heaviest(self.iter(), limit, |(_, tally)| tally.weight())
    }
}

/// The `limit` heaviest items, heaviest first; of equals, the earlier.
pub fn heaviest<T, W: Ord>(items: impl IntoIterator<Item = T>, limit: usize, weight: impl Fn(&T) -> W) -> Vec<T> {
    let trim = |kept: &mut Vec<T>| {
        kept.sort_by_key(|item| Reverse(weight(item)));
        kept.truncate(limit);
    };
    let mut kept = Vec::new();
    for item in items {
        kept.push(item);
        if kept.len() > 2 * limit {
            trim(&mut kept);
        }
    }
    trim(&mut kept);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    impl SkipCounts for u64 {
        fn weight(&self) -> u64 {
            *self
        }
    }

    #[test]
    fn a_heavy_name_that_comes_after_the_table_filled_is_still_found() {
        let mut table = Busiest::<u64>::default();
        for number in 0..NAMES * 2 {
            *table.tally(&number.to_string()) += 1;
            if number >= NAMES && number % 100 == 0 {
                *table.tally("late") += 1;
            }
        }
        assert_eq!(table.top(1), [("late", &200)]);
        assert!(table.iter().count() <= NAMES);
    }
}
