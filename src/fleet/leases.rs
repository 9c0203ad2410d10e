//! Which streams a worker holds, and which it is giving up. It does no I/O.
//!
//! A stream goes from held, to leaving while the run loop drops its jobs, to given back. Only then can it be held
//! again, and it is then read from its start, so no job is ever in the loop twice.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{START, Stream};

/// The id of the newest entry of each stream, or `None` if it is empty.
pub type Tails = HashMap<Stream, Option<String>>;

struct Lease {
    /// The last entry that was read.
    cursor: String,
    tail: Option<String>,
}

#[derive(Default)]
pub struct Leases {
    held: HashMap<Stream, Lease>,
    /// Held streams with entries still to read. They take turns, so that every domain starts early.
    unread: VecDeque<Stream>,
    pub leaving: HashSet<Stream>,
    /// The run loop has no jobs of these left, and the server has not been told yet.
    pub to_return: Vec<Stream>,
}

impl Leases {
    /// Adopts the server's list of this worker's streams. Returns whether any stream began to leave.
    pub fn update(&mut self, mut ours: Tails, quota: usize) -> bool {
        ours.retain(|stream, _| !self.leaving.contains(stream));
        let mut going: Vec<Stream> = self.held.keys().copied().filter(|stream| !ours.contains_key(stream)).collect();
        let busy: Vec<Stream> = ours.iter().filter(|(_, tail)| tail.is_some()).map(|(&stream, _)| stream).collect();
        // A handover pauses a domain, so a small excess is not worth one.
        if busy.len() > quota + quota / 10 {
            going.extend(&busy[quota..]);
        }
        for (stream, tail) in ours {
            let lease = self.held.entry(stream).or_insert_with(|| Lease { cursor: START.into(), tail: None });
            if tail.is_some() && tail != lease.tail && !self.unread.contains(&stream) {
                self.unread.push_back(stream);
            }
            lease.tail = tail;
        }
        self.release(going)
    }

    /// Returns whether any stream was held.
    pub fn release_all(&mut self) -> bool {
        self.release(self.held.keys().copied().collect())
    }

    fn release(&mut self, streams: Vec<Stream>) -> bool {
        for stream in &streams {
            self.held.remove(stream);
        }
        self.unread.retain(|stream| self.held.contains_key(stream));
        self.leaving.extend(&streams);
        !streams.is_empty()
    }

    /// The run loop has dropped the leaving streams' jobs, and only `busy` still have requests in flight.
    pub fn released(&mut self, busy: &HashSet<Stream>) {
        self.to_return.extend(self.leaving.extract_if(|stream| !busy.contains(stream)));
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.leaving.is_empty()
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// The streams whose turn it is, and their cursors.
    pub fn next_to_read(&self, most: usize) -> HashMap<Stream, String> {
        self.unread.iter().take(most).map(|stream| (*stream, self.held[stream].cursor.clone())).collect()
    }

    /// Moves the cursor to `last`, if anything was read, and ends the stream's turn.
    pub fn mark_read(&mut self, stream: Stream, last: Option<&str>, has_more: bool) {
        self.unread.retain(|&other| other != stream);
        let (Some(lease), Some(last)) = (self.held.get_mut(&stream), last) else { return };
        lease.cursor = last.into();
        if has_more {
            self.unread.push_back(stream);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tails(streams: std::ops::Range<Stream>, tail: &str) -> Tails {
        streams.map(|stream| (stream, Some(tail.into()))).collect()
    }

    #[test]
    fn a_stream_is_read_again_only_when_it_grows() {
        let mut leases = Leases::default();
        leases.update(tails(1..2, "5-0"), 1);
        leases.mark_read(1, Some("5-0"), false);
        leases.update(tails(1..2, "5-0"), 1);
        assert!(!leases.has_unread());
        leases.update(tails(1..2, "6-0"), 1);
        assert_eq!(leases.next_to_read(9), [(1, "5-0".into())].into());
    }

    #[test]
    fn only_a_real_excess_is_given_up_and_a_slow_stream_holds_back_no_other() {
        let mut leases = Leases::default();
        assert!(!leases.update(tails(0..22, "1-0"), 20));
        assert!(leases.update(tails(0..22, "1-0"), 11));
        assert!(!leases.update(tails(0..22, "1-0"), 11));
        let slow = leases.leaving.iter().copied().take(1).collect();
        leases.released(&slow);
        assert_eq!((leases.held.len(), leases.to_return.len(), leases.leaving), (11, 10, slow));
    }

    #[test]
    fn a_stream_that_is_lost_and_won_again_is_read_afresh_once_its_jobs_are_dropped() {
        let mut leases = Leases::default();
        leases.update(tails(1..2, "5-0"), 1);
        leases.mark_read(1, Some("5-0"), false);
        assert!(leases.update(Tails::new(), 1));
        leases.update(tails(1..2, "5-0"), 1);
        assert!(!leases.has_unread());
        leases.released(&HashSet::new());
        leases.update(tails(1..2, "5-0"), 1);
        assert_eq!(leases.next_to_read(9), [(1, START.into())].into());
    }
}
