//! One line of the attempt log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::class::Class;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    /// For an attempt, when it ended.
    pub at: Timestamp,
    pub event: LogEvent,
    /// Absent on `network`, which concerns the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// On `attempt`, and on a `wait` of one URL. A `wait` without it holds the whole domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// On `attempt`: `page`, `probe`, `robots`, `login` or `resource`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Absent on an attempt that brought a page or a redirect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elapsed_ms: Option<u64>,
    /// On `wait`, and on a `circuit` that is `open`: how long until the next request may go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    /// On `pace`: the learned requests a second, and requests at a time. Each is absent if there is no such limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u32>,
    /// On `circuit`: `open` (again after each failed probe), `closed` or `given_up`. On `network`: `down` or `up`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogEvent {
    #[default]
    Attempt,
    Wait,
    Pace,
    Circuit,
    Network,
}
