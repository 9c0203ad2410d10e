//! The binary, run as a user runs it, against sites on loopback. Tests assert counts, orders and least times only, so
//! that a busy machine cannot fail them. Those marked `#[ignore]` need other programs, or minutes.
#![cfg(unix)]

mod advice;
mod cache;
mod changed_commands;
mod changes;
mod completeness;
mod config;
mod copied_requests;
mod crawls;
mod databases;
mod demo;
mod discovery;
mod docs;
mod downloads;
mod fleet;
mod form_logins;
mod keys;
mod kills;
mod lists;
mod moved_files;
mod output;
mod pagination;
mod private_addresses;
mod proxies;
mod refusals;
mod release_files;
mod replay;
mod replies;
mod report;
mod request_bodies;
mod requests;
mod resume;
mod retries;
mod robots;
mod rows;
mod secrets;
mod servers;
mod sessions;
mod steps;
mod stopping;
mod suggest;
mod support;
mod tls;
mod watching;
mod workbooks;
