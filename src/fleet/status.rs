//! The state of a job on the server: its description, its counts and its dead letters.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::server::{Server, Unavailable};
use super::{BATCH, START};
use crate::job::GroupBy;
use crate::text::safe_excerpt;

/// What workers need to know about the lists that were pushed.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub group_by: String,
    /// When the first push came, by the server's clock. It tells the job from an earlier one of the same name.
    pub created: Option<String>,
    /// The lists' `meta` keys, for a CSV output's header.
    #[serde(default)]
    pub columns: Vec<String>,
}

impl Description {
    pub fn grouping(&self) -> Result<GroupBy> {
        self.group_by.parse().map_err(|_| {
            anyhow!("the job has --group-by {}; use the release that pushed it", safe_excerpt(&self.group_by))
        })
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Counts {
    pub pushed: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// Pushes and replays under way.
    pub pushes: u64,
}

impl Counts {
    pub fn waiting(&self) -> u64 {
        self.pushed.saturating_sub(self.succeeded).saturating_sub(self.failed)
    }

    pub fn is_done(&self) -> bool {
        self.waiting() == 0 && self.pushes == 0
    }
}

#[derive(Deserialize)]
pub struct Status {
    pub description: Description,
    pub counts: Counts,
    /// The live workers, and how many streams with work each holds.
    pub workers: BTreeMap<String, u64>,
    last_letter: Option<String>,
}

impl Status {
    pub fn of(server: &mut Server) -> Result<Self> {
        server.call::<Option<Self>>(include_str!("lua/status.lua"), &json!({}))?.with_context(|| {
            format!("{} has no job {}; check --job, or add it with scrape queue push", server.address, server.job)
        })
    }

    /// `None` before the first push, and while the server is unavailable.
    pub fn peek(server: &mut Server) -> Result<Option<Self>> {
        match server.try_call(include_str!("lua/status.lua"), &json!({})) {
            Err(error) => Unavailable::sleep_until_retry(error).map(|()| None),
            answer => answer,
        }
    }

    /// The dead letters up to this moment. Later ones are left out, because a replay might otherwise never end.
    pub fn letters(&self) -> LetterPages {
        LetterPages { after: START.into(), last: self.last_letter.clone() }
    }
}

pub struct LetterPages {
    after: String,
    last: Option<String>,
}

impl LetterPages {
    /// Each letter's id and its line of JSON, or `None` at the end.
    pub fn next_page(&mut self, server: &mut Server) -> Result<Option<Vec<(String, String)>>> {
        let Some(last) = &self.last else { return Ok(None) };
        let page: Option<Vec<(String, String)>> = server
            .call(include_str!("lua/letters.lua"), &json!({"after": self.after, "last": last, "count": BATCH}))?;
        if let Some((id, _)) = page.iter().flatten().next_back() {
            self.after.clone_from(id);
        }
        Ok(page)
    }
}
