//! Flags for pages that need JavaScript.

use std::path::PathBuf;

use anyhow::{Context, Result};
use regex::Regex;

use crate::cli::flag::flags;
use crate::cli::flag_errors::parse;
use crate::cli::values;
use crate::page::{DomQuery, Selector};
use crate::recipe::Rendering;

flags! {
    pub struct RenderFlags under "Run JavaScript" {
        /// Read each page in a browser, after its scripts have run. The other flags here imply it
        #[flag(common, per_domain, shapes_records, every_step)]
        render: bool = values::switch,

        /// Also wait until this matches, or fail the page
        #[flag(value = "SELECTOR", per_domain, shapes_records, may_change)]
        wait_for: Option<String> = values::text,

        /// Scroll until nothing new comes, and collect the items as they appear
        #[flag(per_domain, shapes_records)]
        scroll: bool = values::switch,

        /// Click this until it is gone, is disabled or brings nothing new, and collect the items
        #[flag(value = "SELECTOR", per_domain, shapes_records)]
        click: Option<String> = values::text,

        /// Extract from the responses whose URL matches, instead of from the page
        #[flag(value = "REGEX", per_domain, shapes_records)]
        capture: Option<String> = values::text,

        /// Save a PNG of each whole page in this folder, named by screenshot_path
        #[flag(value = "DIR", path, shapes_records)]
        screenshot: Option<PathBuf> = values::path,

        /// The Chrome, Chromium or Edge to use [default: the one that is installed]
        #[flag(value = "PATH")]
        browser: Option<PathBuf> = values::path,

        /// The most pages in the browser at a time [default: 4]
        #[flag(value = "N")]
        tabs: Option<u32> = values::workers,
    }
}

impl RenderFlags {
    /// Whether one of the flags asks for a browser.
    pub fn is_given(&self) -> bool {
        self.render || self.has_actions() || self.screenshot.is_some() || self.browser.is_some() || self.tabs.is_some()
    }

    /// Whether one of them does more with a page than load it.
    pub fn has_actions(&self) -> bool {
        self.wait_for.is_some() || self.scroll || self.click.is_some() || self.capture.is_some()
    }

    /// What is done with each page of the main step.
    pub fn actions(&self) -> Result<Rendering> {
        let capture = self.capture.as_deref().map(Regex::new).transpose();
        Ok(Rendering {
            wait_for: parse("--wait-for", &self.wait_for, dom_query)?,
            scrolls: self.scroll,
            click: parse("--click", &self.click, dom_query)?,
            capture: capture.context("the value of --capture is not a regular expression")?,
            screenshots: None,
        })
    }
}

fn dom_query(text: &str) -> Result<DomQuery> {
    Selector::parse(text)?.dom_query().context("it must find an element; write CSS or XPath, such as button.more")
}
