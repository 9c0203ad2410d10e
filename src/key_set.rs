//! A set of job keys that takes about nine bytes for each.

use crate::job::JobKey;

/// How many low bytes of a key the set distinguishes. With 80 bits, the chance of any collision among a hundred
/// million jobs is under 1 in 200 million.
pub const KEY_BYTES: usize = 10;

/// Sixteen bits of a key choose its bucket, and the bucket stores the other 64 in sorted order.
#[derive(Default)]
pub struct KeySet {
    /// 256 groups of 256 buckets. A group is allocated when it is first needed, so that a small set costs little.
    groups: Vec<Vec<Vec<u64>>>,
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
        self.find(key).map_err(|index| self.put(key, index)).is_err()
    }

    /// Adds the key even if it is there.
    pub fn add(&mut self, key: JobKey) {
        self.put(key, self.find(key).unwrap_or_else(|index| index));
    }

    /// Removes the key once, and says whether it was there.
    pub fn take(&mut self, key: JobKey) -> bool {
        let Ok(index) = self.find(key) else { return false };
        self.bucket(key).remove(index);
        self.len -= 1;
        true
    }

    /// The keys, with only their low [`KEY_BYTES`] set.
    pub fn iter(&self) -> impl Iterator<Item = JobKey> {
        self.groups.iter().zip(0u128..).flat_map(|(buckets, group)| {
            buckets
                .iter()
                .zip(group << 8..)
                .flat_map(|(bucket, prefix)| bucket.iter().map(move |&rest| JobKey(prefix << 64 | u128::from(rest))))
        })
    }

    fn find(&self, key: JobKey) -> Result<usize, usize> {
        let (group, bucket, rest) = split(key);
        let bucket = self.groups.get(group).and_then(|group| group.get(bucket)).ok_or(0usize)?;
        // Hashes are spread evenly, so interpolation finds the index with fewer cache misses than a binary search.
        let mut index = ((u128::from(rest) * bucket.len() as u128) >> 64) as usize;
        index -= bucket[..index].iter().rev().take_while(|&&other| other >= rest).count();
        index += bucket[index..].iter().take_while(|&&other| other < rest).count();
        if bucket.get(index) == Some(&rest) { Ok(index) } else { Err(index) }
    }

    fn bucket(&mut self, key: JobKey) -> &mut Vec<u64> {
        let (group, bucket, _) = split(key);
        self.groups.resize_with(256, Vec::new);
        self.groups[group].resize_with(256, Vec::new);
        &mut self.groups[group][bucket]
    }

    fn put(&mut self, key: JobKey, index: usize) {
        let bucket = self.bucket(key);
        if bucket.len() == bucket.capacity() {
            bucket.reserve_exact((bucket.len() / 8).max(2));
        }
        bucket.insert(index, split(key).2);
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
        let mut keys = KeySet::default();
        let mut plain = std::collections::HashSet::new();
        // All in one bucket, so that it is a long one.
        let key = |n: u64| JobKey(u128::from((n * n % 1009).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        for n in 0..3000 {
            match n % 3 {
                0 => assert_eq!(keys.take(key(n)), plain.remove(&key(n))),
                _ => assert_eq!(keys.insert(key(n)), plain.insert(key(n))),
            }
        }
        assert_eq!(keys.len(), plain.len() as u64);
        assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>(), plain);
    }

    #[test]
    fn a_key_that_was_added_twice_can_be_taken_twice() {
        let mut keys = KeySet::default();
        (0..2).for_each(|_| keys.add(JobKey(7)));
        assert_eq!([(); 3].map(|()| keys.take(JobKey(7))), [true, true, false]);
    }
}
