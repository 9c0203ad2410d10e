//! Reuses the buffers of written records, because memory that was just used is still in the processor's cache.

use std::sync::{Arc, Mutex};

use crate::system::lock;

const MAX_BUFFERS: usize = 256;
const MAX_BUFFER_SIZE: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

impl BufferPool {
    /// Returns an empty buffer.
    pub fn take(&self) -> Vec<u8> {
        let mut buffer = lock(&self.0).pop().unwrap_or_default();
        buffer.clear();
        buffer
    }

    pub(super) fn recycle(&self, buffers: impl Iterator<Item = Vec<u8>>) {
        let mut pool = lock(&self.0);
        for buffer in buffers {
            if pool.len() < MAX_BUFFERS && buffer.capacity() <= MAX_BUFFER_SIZE {
                pool.push(buffer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_keeps_a_bounded_number_of_small_buffers() {
        let pool = BufferPool::default();
        pool.recycle([vec![vec![1; MAX_BUFFER_SIZE + 1]], vec![vec![1; 10]; MAX_BUFFERS + 5]].concat().into_iter());
        let taken: Vec<_> =
            (0..=MAX_BUFFERS).map(|_| pool.take()).map(|buffer| (buffer.len(), buffer.capacity())).collect();
        assert_eq!(taken, [vec![(0, 10); MAX_BUFFERS], vec![(0, 0)]].concat());
    }
}
