//! One job shared by many workers, through Redis or Valkey. `lua/prelude.lua` lists what the server stores.
//!
//! Domains hash into a fixed set of streams, and a stream is leased to one worker at a time. That worker runs the
//! ordinary scheduler on it, so a domain's limits hold across the fleet with no shared limiter.

mod acks;
mod entry;
mod lease_manager;
mod leases;
pub mod push;
mod reader;
pub mod replay;
pub mod server;
pub mod source;
pub mod status;

use crate::job::Shard;

/// Part of the stored format.
const STREAMS: u32 = 1024;
/// The most jobs in one call, so that no client blocks the server for long.
const BATCH: usize = 1000;
/// The id before a stream's first entry.
const START: &str = "0-0";

type Stream = u32;

fn stream_of(domain: &str) -> Stream {
    Shard::of(domain, STREAMS).number
}

/// Names this process to the server, and to whoever reads `queue status`.
fn process_name() -> String {
    let host = dns_lookup::get_hostname().unwrap_or_default();
    format!("{host}-{}-{:08x}", std::process::id(), rand::random::<u32>())
}
