//! What a step does with its pages in the browser.

use std::path::PathBuf;

use regex::Regex;

use crate::page::DomQuery;

/// The default only loads a page.
#[derive(Clone, Default)]
pub struct Rendering {
    pub wait_for: Option<DomQuery>,
    pub scrolls: bool,
    pub click: Option<DomQuery>,
    /// Extraction reads the responses whose URL matches.
    pub capture: Option<Regex>,
    /// The folder for them.
    pub screenshots: Option<PathBuf>,
}

impl Rendering {
    /// Whether the page is a feed, which gives more items for each scroll or click.
    pub fn reads_feed(&self) -> bool {
        self.scrolls || self.click.is_some()
    }
}
