//! The flags of a run, one file for each group. `flag.rs` explains a declaration, and `config.rs` lists the groups.

pub mod body;
pub mod breaker;
pub mod crawl;
pub mod extraction;
pub mod input;
pub mod load;
pub mod long_jobs;
pub mod output;
pub mod pagination;
pub mod replay;
pub mod requests;
pub mod retries;
pub mod watching;
