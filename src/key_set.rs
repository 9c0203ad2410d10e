//! A compact collection of job keys: about nine bytes each.

use crate::job::JobKey;

/// Sixteen bits of a key choose its bucket and 64 more are kept, sorted. With 80 bits, the chance that any two of a
/// hundred million jobs are taken for one is under 1 in 200 million.
#[derive(Default)]
pub struct KeySet {
    /// 256 shelves of 256 buckets, each made when it is first needed, so that a few keys cost little.
    shelves: Vec<Vec<Vec<u64>>>,
    len: u64,
}

impl KeySet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, key: JobKey) -> bool {
        self.find(key).is_ok()
    }

    /// Adds the key unless it is there, and says whether it was new.
    pub fn insert(&mut self, key: JobKey) -> bool {
        self.find(key).map_err(|place| self.put(key, place)).is_err()
    }

    /// Adds the key even if it is there.
    pub fn add(&mut self, key: JobKey) {
        self.put(key, self.find(key).unwrap_or_else(|place| place));
    }

    /// Removes the key once, and says whether it was there.
    pub fn take(&mut self, key: JobKey) -> bool {
        let Ok(place) = self.find(key) else { return false };
        self.bucket(key).remove(place);
        self.len -= 1;
        true
    }

    fn find(&self, key: JobKey) -> Result<usize, usize> {
        let (shelf, bucket, rest) = split(key);
        let bucket = self.shelves.get(shelf).and_then(|shelf| shelf.get(bucket)).ok_or(0usize)?;
        // Hashes are spread evenly, so the key's own value says nearly where it is: one cache miss, not several.
        let mut place = ((u128::from(rest) * bucket.len() as u128) >> 64) as usize;
        place -= bucket[..place].iter().rev().take_while(|&&other| other >= rest).count();
        place += bucket[place..].iter().take_while(|&&other| other < rest).count();
        if bucket.get(place) == Some(&rest) { Ok(place) } else { Err(place) }
    }

    fn bucket(&mut self, key: JobKey) -> &mut Vec<u64> {
        let (shelf, bucket, _) = split(key);
        self.shelves.resize_with(256, Vec::new);
        self.shelves[shelf].resize_with(256, Vec::new);
        &mut self.shelves[shelf][bucket]
    }

    fn put(&mut self, key: JobKey, place: usize) {
        let bucket = self.bucket(key);
        if bucket.len() == bucket.capacity() {
            bucket.reserve_exact((bucket.len() / 8).max(2));
        }
        bucket.insert(place, split(key).2);
        self.len += 1;
    }
}

fn split(key: JobKey) -> (usize, usize, u64) {
    (usize::from((key.0 >> 72) as u8), usize::from((key.0 >> 64) as u8), key.0 as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let (mut keys, mut plain) = (KeySet::default(), std::collections::HashSet::new());
        // All in one bucket, so that it is a long one.
        let key = |n: u64| JobKey(u128::from((n * n % 1009).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        for n in 0..3000 {
            match n % 3 {
                0 => assert_eq!(keys.take(key(n)), plain.remove(&key(n))),
                _ => assert_eq!(keys.insert(key(n)), plain.insert(key(n))),
            }
        }
        assert_eq!(keys.len(), plain.len() as u64);
    }

    #[test]
    fn a_key_that_was_added_twice_can_be_taken_twice() {
        let mut keys = KeySet::default();
        (0..2).for_each(|_| keys.add(JobKey(7)));
        assert_eq!([(); 3].map(|()| keys.take(JobKey(7))), [true, true, false]);
    }
}
