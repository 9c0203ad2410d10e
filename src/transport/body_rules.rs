//! How much of a job's body is accepted, and whether it is held in memory, streamed or dropped.

use super::http::RequestConfig;
use super::http::body::Response;
use crate::page::text;
use crate::recipe::{Reads, Visit};

/// A larger download is saved without being read for fields or links.
const MAX_PARSED_DOWNLOAD: u64 = 32 << 20;
/// Deflate can shrink a body by at most about this factor. A download with no limit of its own may grow no more.
const MAX_COMPRESSION_RATIO: u64 = 1100;
/// The protocol allows 50 MiB, which is more than the default `--max-body-size`.
const MAX_SITEMAP: u64 = 64 << 20;
/// RFC 9309 asks a crawler to read at least 500 KiB of robots.txt. The second limit applies after decompression.
const MAX_ROBOTS_SENT: u64 = 512 << 10;
const MAX_ROBOTS: u64 = 16 << 20;

/// What a run does with its pages' bodies, apart from what their steps read.
#[derive(Clone, Copy)]
pub struct BodyUse {
    pub is_in_records: bool,
    /// They are saved in `--body-dir` or the cache, or hashed for `--changes`.
    pub is_copied: bool,
}

#[derive(Clone, Copy)]
pub struct BodyRules {
    /// The largest body that may be held in memory.
    pub max_loaded: u64,
    /// The largest body of all, after decompression. Only a download can have no limit.
    pub max_len: Option<u64>,
    /// What arrives beyond this length is left out, and is no failure.
    pub cut_at: Option<u64>,
    /// Something needs more of the body than its length.
    pub is_used: bool,
    /// Something needs the whole body in memory.
    pub is_loaded: bool,
    /// It is saved by `--download`.
    pub is_download: bool,
    /// It may be saved without being loaded, if it turns out to be large or not to be text.
    pub may_skip_loading: bool,
}

impl BodyRules {
    pub fn new(visit: Visit<'_>, config: &RequestConfig, body_use: BodyUse) -> Self {
        let step = visit.step;
        let (max_loaded, is_loaded) = match step.reads {
            Reads::Robots => (MAX_ROBOTS, true),
            Reads::Sitemap { .. } => (config.max_body_size.max(MAX_SITEMAP), false),
            // A control is compared with the replies in doubt, which may be long.
            Reads::Nothing => (config.max_body_size, true),
            Reads::Items | Reads::Details { .. } => (
                config.max_body_size,
                body_use.is_in_records || step.parses_pages() || step.checks.need_text() || step.rendering.is_some(),
            ),
        };
        let is_download = step.downloads(visit.url());
        let may_skip_loading = is_download && !body_use.is_in_records;
        Self {
            max_loaded,
            max_len: if may_skip_loading { config.max_download_size } else { Some(max_loaded) },
            cut_at: matches!(step.reads, Reads::Robots).then_some(MAX_ROBOTS_SENT),
            is_used: is_loaded || step.reads_sitemaps() || body_use.is_copied,
            is_loaded,
            is_download,
            may_skip_loading,
        }
    }

    /// Whether this response's body must be in memory.
    pub fn loads(&self, response: &Response) -> bool {
        let is_unreadable =
            || response.wire_len() > MAX_PARSED_DOWNLOAD || text::is_binary_type(response.content_type().as_deref());
        self.is_loaded && !(self.may_skip_loading && is_unreadable())
    }

    /// The most that this response's body may decompress to while it is streamed.
    pub fn max_streamed(&self, response: &Response) -> u64 {
        self.max_len.unwrap_or_else(|| self.max_loaded.max(response.wire_len().saturating_mul(MAX_COMPRESSION_RATIO)))
    }
}
