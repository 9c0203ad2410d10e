//! The shared queue, with real worker processes and a real server: `cargo test fleet -- --ignored`.
//!
//! The server is `redis-server`, or the program that `SCRAPE_TEST_SERVER` names.

mod commands;
mod discovery;
mod failures;
mod harness;
mod sites;
