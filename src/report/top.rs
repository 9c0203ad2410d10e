//! Finds the top few of very many items, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::text::shorten;

/// Counts are exact up to this many names.
const MAX_NAMES: usize = 20_000;
/// Longer than any host name with its scheme and port.
const NAME_LENGTH: usize = 300;

pub trait Weighted: Default {
    fn weight(&self) -> u64;
}

/// Counts for each name. When it is full, the half with the lowest weights is dropped, so a count may be too low
/// but never too high.
#[derive(Default)]
pub struct TopCounts<T>(BTreeMap<String, T>);

impl<T: Weighted> TopCounts<T> {
    pub fn entry(&mut self, name: &str) -> &mut T {
        let name = shorten(name, NAME_LENGTH).into_owned();
        if self.0.len() >= MAX_NAMES && !self.0.contains_key(&name) {
            let all = std::mem::take(&mut self.0);
            self.0 = top_by(all, MAX_NAMES / 2, |(_, counts)| counts.weight()).into_iter().collect();
        }
        self.0.entry(name).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, counts)| (name.as_str(), counts))
    }

    pub fn top(&self, limit: usize) -> Vec<(&str, &T)> {
        top_by(self.iter(), limit, |(_, counts)| counts.weight())
    }
}

/// The `limit` items with the highest weights, the highest first. Ties keep their order.
pub fn top_by<T, W: Ord>(items: impl IntoIterator<Item = T>, limit: usize, weight: impl Fn(&T) -> W) -> Vec<T> {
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

    impl Weighted for u64 {
        fn weight(&self) -> u64 {
            *self
        }
    }

    #[test]
    fn a_frequent_name_that_comes_after_the_table_filled_is_still_found() {
        let mut table = TopCounts::<u64>::default();
        for number in 0..MAX_NAMES * 2 {
            *table.entry(&number.to_string()) += 1;
            if number >= MAX_NAMES && number % 100 == 0 {
                *table.entry("late") += 1;
            }
        }
        assert_eq!(table.top(1), [("late", &200)]);
        assert!(table.iter().count() <= MAX_NAMES);
    }
}
