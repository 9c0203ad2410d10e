//! What a next page knows of the pages before it. It travels with the job, so a resume, a replay and another worker
//! judge the page as the first run would have.

use serde::{Deserialize, Serialize};

use super::is_default;

/// The pages that pagination has read so far, from one first page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chain {
    /// A hash of the first page's job. It is 0 if 2.0 read that page, and so knew the pages only by their fields.
    pub id: u64,
    /// How many pages have been read, apart from repeats.
    pub pages: u32,
    pub items: u64,
    /// The lowest count that `--total` has found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    /// Without `--total`, the lowest count in a header, if it is known to count this chain's items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_in_headers: Option<u64>,
    /// How many pages in a row began one item after the page before them.
    #[serde(skip_serializing_if = "is_default")]
    pub shifts: u8,
    /// How many of the latest pages in a row seemed to bring nothing new.
    #[serde(skip_serializing_if = "is_default")]
    pub stale_pages: u32,
    /// Hashes of the whole items on the first page that had any, and on the latest one.
    pub first: u64,
    pub latest: u64,
    /// A hash of the selected fields on the latest page that had items.
    pub latest_rows: u64,
    /// A hash of each item on that page, if the next one may overlap it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub latest_items: Vec<u64>,
    /// What a page with items looks like.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outline: Option<Outline>,
    /// Whether the site has said that this page exists, by `--while` or in its headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_announced: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub role: PageRole,
    /// It does not count against `--max-pages`, because it stands in for a request that gave nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub is_uncounted: bool,
    /// The site's next links need the first request's method and body.
    #[serde(skip_serializing_if = "is_default")]
    pub posts_links: bool,
}

impl Chain {
    /// Whether the chain goes on if this page has no items. With a total, that could skip items which a replay needs.
    pub fn may_pass_over(&self) -> bool {
        let skips_nothing = self.total.is_none() || self.role == PageRole::Zero;
        self.role.is_guess() && skips_nothing && self.is_announced != Some(false)
    }

    /// Whether a counter without a step has turned out to be an offset. One shift may only be an item that was deleted.
    pub fn counts_items(&self) -> bool {
        self.shifts >= 2
    }
}

/// Why a next page is requested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PageRole {
    #[default]
    Next,
    /// It is page 1, after a first page that had no number. It is that page again, unless the site counts from 0.
    MayBeFirst,
    /// It is page 0, because a placeholder's page 1 did not look like the first. The site may have no such page.
    Zero,
    /// It is the offset right after a short page. If it brings nothing new, the chain goes on at `full_step`.
    AfterShortPage { full_step: i64 },
    /// It is a link from a page that was POSTed, and is POSTed too if a GET brings no items.
    MayNeedBody,
    /// It is the last page again, because the chain ended too early. Its first `items` have their rows.
    LastAgain { items: usize },
}

impl PageRole {
    /// Whether the request is a guess, whose repeating the page before it ends nothing.
    pub fn is_guess(self) -> bool {
        matches!(self, Self::MayBeFirst | Self::Zero | Self::AfterShortPage { .. })
    }
}

/// The coarse features that tell a listing without items from an error page in its place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    #[serde(skip_serializing_if = "is_default")]
    pub is_json: bool,
    /// Hashes of a JSON object's member names, with the values of those that report success.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<u32>,
    /// How many kinds of page furniture it has, such as a menu and a footer.
    #[serde(skip_serializing_if = "is_default")]
    pub landmarks: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub has_title: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub asks_for_password: bool,
    /// It has the end tag of its body or its document.
    #[serde(skip_serializing_if = "is_default")]
    pub is_closed: bool,
    /// It has the words of an error page, or a JSON member that reports an error.
    #[serde(skip_serializing_if = "is_default")]
    pub reports_error: bool,
}
