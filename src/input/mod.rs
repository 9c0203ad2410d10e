//! Reading lists of URLs from files, pipes and the command line, and reading sitemaps.

pub mod arguments;
pub mod list;
pub mod sitemap;
mod xml;
