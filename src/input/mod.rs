//! Reading lists of URLs from files, pipes and the command line.

pub mod arguments;
pub mod list;
