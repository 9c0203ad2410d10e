//! Buffers whose records have been written, kept for the next records: memory that was just used is in the cache.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const MOST_BUFFERS: usize = 256;
const LARGEST_BUFFER: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct Spares(Arc<Mutex<Vec<Vec<u8>>>>);

impl Spares {
    /// An empty buffer.
    pub fn take(&self) -> Vec<u8> {
        let mut buffer = self.lock().pop().unwrap_or_default();
        buffer.clear();
        buffer
    }

    /// Empties `written`.
    pub(super) fn keep(&self, written: &mut Vec<Vec<u8>>) {
        let mut spares = self.lock();
        let room = MOST_BUFFERS - spares.len();
        spares.extend(written.drain(..).filter(|buffer| buffer.capacity() <= LARGEST_BUFFER).take(room));
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_are_kept_and_none_that_is_large() {
        let spares = Spares::default();
        let mut written = [vec![vec![1; LARGEST_BUFFER + 1]], vec![vec![1; 10]; MOST_BUFFERS + 5]].concat();
        spares.keep(&mut written);
        let taken: Vec<_> =
            (0..=MOST_BUFFERS).map(|_| spares.take()).map(|buffer| (buffer.len(), buffer.capacity())).collect();
        assert_eq!(taken, [vec![(0, 10); MOST_BUFFERS], vec![(0, 0)]].concat());
        assert!(written.is_empty());
    }
}
