//! What a job of a child step knows about the row that it runs for.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parent {
    /// The `parent_id` of the job's records. `None` if no step above writes rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_id: Option<String>,
    /// The URL that the row led to. It is the start URL for the step's own pagination and crawl.
    pub url: String,
    /// The row's values for the placeholders in the step's request and file names.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub values: Map<String, Value>,
}

/// Jobs name a config file's step as the file does, so that no name is taken by the steps that flags give.
pub const STEP_PREFIX: &str = "step.";

/// Whether this step reads the main pages, as opposed to their sitemaps or detail pages.
pub fn is_main_step(name: &str) -> bool {
    name.is_empty() || name.strip_prefix(STEP_PREFIX).is_some_and(|name| !name.contains('.'))
}
