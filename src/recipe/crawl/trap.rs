//! Pages that make their own URL longer without end. The look of a link is not enough to drop it, so the first odd URL
//! is always fetched, and what is judged is whether its page leads on in the same way.

use url::Url;

const LONG_URL_BYTES: usize = 2000;
/// A page with no new words, whose path has one segment this often, is taken for a trap.
const REPEATS_WITHOUT_NEW_WORDS: usize = 3;
/// So is any page whose path has one this often, since a trap's pages may show a time or a counter.
const REPEATS: usize = 8;

/// The limits for the links of one page.
pub struct Trap {
    max_bytes: usize,
    max_repeats: Option<usize>,
}

impl Trap {
    /// `has_parents_words` says that the page has the same distinct words as the one that led to it.
    pub fn at(page: &Url, has_parents_words: bool) -> Self {
        let bytes = page.as_str().len();
        let limit = if has_parents_words { REPEATS_WITHOUT_NEW_WORDS } else { REPEATS };
        Self {
            max_bytes: if bytes > LONG_URL_BYTES { bytes } else { usize::MAX },
            max_repeats: (most_repeats(page) >= limit).then_some(limit),
        }
    }

    /// Whether the words of the page at this URL are needed, by it or by the pages that it leads to.
    pub fn needs_words(page: &Url) -> bool {
        most_repeats(page) + 1 >= REPEATS_WITHOUT_NEW_WORDS
    }

    pub fn goes_on_at(&self, link: &Url) -> bool {
        link.as_str().len() > self.max_bytes || self.max_repeats.is_some_and(|max| most_repeats(link) > max)
    }
}

/// How often the path has its commonest segment.
fn most_repeats(url: &Url) -> usize {
    let mut segments: Vec<&str> = url.path().split('/').skip(1).collect();
    segments.sort_unstable();
    segments.chunk_by(|one, other| one == other).map(<[_]>::len).max().unwrap_or(0)
}
