//! Pagination by a URL in the page.

use serde_json::Value;

use super::style::{ParsedPage, Style};
use crate::page::{JsonQuery, LinkQuery, TooComplex};

pub struct Link(pub LinkQuery);

impl Style for Link {
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        Ok(page.document.first_link(&self.0)?.map(String::from).into())
    }
}

pub struct JsonLink(pub JsonQuery);

impl Style for JsonLink {
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        page.json_value(&self.0)
    }
}
