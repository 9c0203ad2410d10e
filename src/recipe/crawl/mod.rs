//! Which links a crawl follows.

mod links;
pub mod robots_tags;
mod scope;
mod trap;
pub mod url_form;

pub use self::links::{LinkTarget, has_log_out_word, is_log_out_text, is_log_out_url, link_target, normalise};
pub use self::scope::{Scope, has_same_path};
pub use self::trap::Trap;
use crate::page::Selector;

#[derive(Clone)]
pub struct Crawl {
    pub links: Selector,
    pub scope: Scope,
    pub max_depth: Option<u32>,
    pub keeps_duplicates: bool,
}
