//! The request for the next page.

use serde_json::Value;
use url::Url;

use crate::job::PageRole;

pub struct NextRequest {
    pub url: Url,
    /// It has the same method and body template as this page's request.
    pub is_same_request: bool,
    /// The parameters' values, unless they are all in the query.
    pub cursor: Option<Value>,
    /// Its body differs from this page's.
    pub is_in_body: bool,
    pub role: PageRole,
    /// It may begin with the last items of this page.
    pub may_overlap: bool,
}

impl NextRequest {
    pub fn link(url: Url) -> Self {
        Self { url, is_same_request: false, cursor: None, is_in_body: false, role: PageRole::Next, may_overlap: false }
    }
}
