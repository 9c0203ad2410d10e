//! The one stream of events that everything watching a run listens to.

use std::time::Duration;

use url::Url;

use crate::changes::{Change, ItemCounts};
use crate::download::DownloadProgress;
use crate::page::UnreadValues;
use crate::policy::Time;
use crate::policy::breaker::Circuit;
use crate::policy::class::Class;
use crate::policy::snapshot::ReportedLimit;
use crate::process::Found;
use crate::recipe::SkippedCounts;
use crate::scheduler::Delay;
use crate::store::dead_letter::DeadLetter;

pub enum Event<'a> {
    Attempt(&'a Attempt<'a>),
    Retry {
        attempt: &'a Attempt<'a>,
        class: Class,
        wait: Duration,
    },
    /// A reply that claims to be a success may be a refusal, so its URL is requested again.
    Doubt {
        url: &'a str,
        reason: &'a str,
    },
    Succeeded(&'a Success<'a>),
    /// What `--key` has found on a page, or at the end of the run.
    Items(&'a ItemCounts),
    /// A row of this step reports an item as gone.
    Gone {
        step: &'a str,
    },
    /// Discovered pages that were dropped before or after their request.
    Skipped(&'a SkippedCounts),
    /// A job's redirects ended at `to`.
    Redirected {
        from: &'a Url,
        to: &'a Url,
    },
    /// A page came from the cache, and was fetched at this time.
    Cached(jiff::Timestamp),
    Failed(&'a DeadLetter),
    /// This many of the successes never reached the output.
    Unwritten(u64),
    /// The site asked for a wait, which applies to the whole domain.
    Hold {
        domain: &'a str,
        wait: Duration,
    },
    /// The learned limit changed, or was restored from an earlier run.
    Limit {
        domain: &'a str,
        limit: ReportedLimit,
    },
    Circuit {
        domain: &'a str,
        circuit: Circuit,
        now: Time,
    },
    Network {
        up: bool,
    },
    ProxyPaused {
        proxy: &'a str,
        length: Duration,
    },
    Note(&'a str),
    /// The state of the run, sent a few times a second.
    Tick(&'a Snapshot<'a>),
}

/// A job that has succeeded.
pub struct Success<'a> {
    pub domain: &'a str,
    /// The name of its step in the config file, or else empty.
    pub step: &'a str,
    pub bytes: u64,
    pub rows: u64,
    /// `None` without `--changes`.
    pub change: Option<Change>,
    pub found: Found,
    /// For each child step, its name and whether any of the page's rows led to it.
    pub children: &'a [(String, bool)],
    /// The fields that are empty in every item of the page.
    pub null_fields: &'a [String],
    /// `--each` or `--each-json` matched nothing.
    pub has_no_items: bool,
    pub warnings: &'a ValueWarnings,
    /// How many new jobs the page led to, and the links that it did not follow.
    pub discovered: u64,
    pub skipped: &'a SkippedCounts,
}

/// Values in a page's records that are written, but that the user may not be able to use.
#[derive(Default)]
pub struct ValueWarnings {
    /// A field with bytes that are invalid in the page's charset.
    pub undecodable_field: Option<String>,
    /// How many CSV cells are longer than Excel allows.
    pub long_cells: u64,
    pub unread_values: Vec<UnreadValues>,
}

/// A request that has ended.
pub struct Attempt<'a> {
    pub domain: &'a str,
    /// Without credentials.
    pub url: &'a Url,
    pub purpose: &'static str,
    pub status: Option<u16>,
    /// `None` for a page or a redirect.
    pub class: Option<Class>,
    pub proxy: Option<&'a str>,
    pub took: Duration,
    pub is_retry: bool,
}

/// Which domain is next, why it waits, and for how long.
pub type Waiting<'a> = (Option<&'a str>, Delay, Duration);

pub struct Snapshot<'a> {
    /// Jobs that are waiting or in flight.
    pub unfinished: u64,
    pub in_flight: u64,
    pub open_circuits: u32,
    pub input_ended: bool,
    /// What holds the requests back, unless that is this machine.
    pub bottleneck: Option<Delay>,
    pub writer_is_behind: bool,
    pub downloads: Option<DownloadProgress>,
    pub now: Time,
    /// Says why no request can be sent now, if that is so. It looks at every domain, so call it rarely.
    pub delay: &'a dyn Fn() -> Option<Waiting<'a>>,
}

impl Snapshot<'_> {
    pub(super) fn waiting(&self) -> u64 {
        self.unfinished.saturating_sub(self.in_flight)
    }
}

pub(super) trait Listener {
    fn on_event(&mut self, event: &Event<'_>);
}
