//! Decides when a page is ready to be read.
//!
//! A page runs in *rounds*. Each lets some seconds of virtual time pass, in which timers fire without delay and which
//! stands still while a request is under way. Then it draws a few frames in real time, and its content is compared with
//! that after the round before.

use std::time::Duration;

use serde::Deserialize;

/// The virtual time for a load, a scroll or a click to take effect, and then for the content to stay the same.
pub const FIRST_ROUND: Duration = Duration::from_millis(500);
const QUIET_ROUND: Duration = Duration::from_secs(5);
/// Content that still changes after this many rounds, without growing, is a carousel or a ticker.
const MAX_RESTLESS_ROUNDS: u32 = 4;
/// A page without its data may be waiting for a worker, an animation or a server's progress. These take real time, so
/// its further rounds are this far apart, for this long.
pub const PAUSE: Duration = Duration::from_millis(100);
const PATIENCE_WITHOUT_DATA: Duration = Duration::from_millis(1500);

/// What `page.js` says about the page.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageState {
    pub is_loaded: bool,
    /// A hash of its text without digits, so that a clock does not count as a change.
    pub outline: u32,
    /// A hash of its whole text.
    pub text: u32,
    pub elements: u64,
    /// How many elements extraction would find, and some of their texts.
    pub matches: u64,
    pub samples: Vec<String>,
    pub has_every_field: bool,
    /// `--wait-for` matches, or was not given.
    pub has_awaited: bool,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Round(Duration),
    /// A round, after a [`PAUSE`].
    SlowRound(Duration),
    Read,
    /// `--wait-for` has not matched in time.
    GiveUp,
}

/// What the page is waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Its first content, and any match of `--wait-for`, for which it has this long.
    Load(Duration),
    /// Whatever a scroll or a click brings.
    Quiet,
}

pub struct Settling {
    goal: Goal,
    last: Option<PageState>,
    restless_rounds: u32,
}

impl Settling {
    pub fn new(goal: Goal) -> Self {
        Self { goal, last: None, restless_rounds: 0 }
    }

    /// `has_data` says whether the page has what extraction needs. `elapsed` is the real time that it has had so far,
    /// apart from its waits for replies.
    pub fn after_round(&mut self, state: &PageState, has_data: bool, elapsed: Duration) -> Next {
        let last = self.last.replace(state.clone());
        if !state.is_loaded {
            return Next::SlowRound(FIRST_ROUND);
        }
        let Some(last) = last.filter(|last| last.is_loaded) else { return Next::Round(QUIET_ROUND) };
        let has_changed = (state.outline, state.elements) != (last.outline, last.elements);
        self.restless_rounds += u32::from(has_changed && state.matches <= last.matches);
        match self.goal {
            Goal::Load(limit) if !state.has_awaited && elapsed >= limit => Next::GiveUp,
            _ if has_changed && self.restless_rounds < MAX_RESTLESS_ROUNDS => Next::Round(QUIET_ROUND),
            Goal::Load(_) if !state.has_awaited || !has_data && elapsed < PATIENCE_WITHOUT_DATA => {
                Next::SlowRound(FIRST_ROUND)
            }
            _ => Next::Read,
        }
    }
}
