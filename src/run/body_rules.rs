//! How much of a job's body is accepted, and whether it is held in memory, streamed or dropped.

use super::job_state::JobState;
use crate::discover::sitemap;
use crate::fetch::body::Response;
use crate::job::Purpose;
use crate::page::text;
use crate::settings::Settings;
use crate::store::format::Layout;

/// A larger download is saved without being read for fields or links.
const MAX_PARSED_DOWNLOAD: u64 = 32 << 20;
/// Deflate can shrink a body by at most about this factor. A download with no limit of its own may grow no more.
const MAX_COMPRESSION_RATIO: u64 = 1100;

#[derive(Clone, Copy)]
pub struct BodyRules {
    /// The largest body that may be held in memory.
    pub max_loaded: u64,
    /// The largest body of all, after decompression. Only a download can have no limit.
    pub max_len: Option<u64>,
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
    pub fn of(state: &JobState, settings: &Settings, layout: &Layout) -> Self {
        let (job, profile, request) =
            (state.job(), state.profile(settings), &settings.profile_for(&state.target.url).request);
        let is_sitemap = job.purpose == Purpose::Sitemap;
        let max_loaded = request.max_body_size.max(if is_sitemap { sitemap::MAX_BYTES } else { 0 });
        let is_loaded = match job.purpose {
            Purpose::Page | Purpose::Detail => layout.body || profile.parses_pages() || profile.checks_text(),
            Purpose::Probe => profile.checks_text(),
            Purpose::Robots => true,
            Purpose::Sitemap => false,
        };
        let is_download = profile.downloads(job, &state.target.url);
        let may_skip_loading = is_download && !layout.body;
        Self {
            max_loaded,
            max_len: if may_skip_loading { request.max_download_size } else { Some(max_loaded) },
            is_used: is_loaded || is_sitemap || settings.body_dir.is_some() || settings.changes.is_some(),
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
