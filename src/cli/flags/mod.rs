//! The flags of a run, one file for each group. `flag.rs` explains a declaration, and `config.rs` lists the groups.

pub mod body;
pub mod breaker;
pub mod discovery;
pub mod extraction;
pub mod input;
pub mod load;
pub mod output;
pub mod replay;
pub mod requests;
pub mod retries;
pub mod watching;
