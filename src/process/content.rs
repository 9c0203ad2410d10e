//! A page's body, in the forms that `process` and the records need.

use std::fs::File;

use bytes::Bytes;
use encoding_rs::Encoding;
use http::header::{CONTENT_TYPE, HeaderMap};
use url::Url;

use crate::page::text::{self, Decoded};
use crate::policy::doubt::Fingerprint;

/// A body without its Content-Encoding.
pub enum Loaded {
    /// It is large, and nothing reads it.
    Nothing,
    Memory {
        bytes: Bytes,
        /// What is inside it, if it is itself a gzip file such as `feed.xml.gz`. Queries read this, and records do not.
        gunzipped: Option<Vec<u8>>,
    },
    /// It is read once, from this temporary file of this length.
    File(File, u64),
}

/// A response that `--capture` has matched.
pub struct Captured {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Captured {
    pub(super) fn content_type(&self) -> Option<&str> {
        self.headers.get(CONTENT_TYPE)?.to_str().ok()
    }
}

/// The default is that of a reply which has no page.
#[derive(Default)]
pub struct Content<'a> {
    /// Empty unless the body is in memory.
    pub bytes: &'a [u8],
    pub file: Option<&'a File>,
    /// The most that the body may decompress to.
    pub max_len: u64,
    /// The responses whose items are read in place of the page's.
    pub captured: Option<&'a [Captured]>,
    /// For a page that has been through the browser, the fingerprint of what the site sent.
    pub fingerprint_as_sent: Option<Fingerprint>,
    decoded: Option<Decoded<'a>>,
    gunzipped: Option<Decoded<'a>>,
}

impl<'a> Content<'a> {
    /// The body, for a job that does not need its text.
    pub fn undecoded(loaded: &'a Loaded, max_len: u64) -> Self {
        match loaded {
            Loaded::Nothing => Self { max_len, ..Self::default() },
            Loaded::Memory { bytes, .. } => Self { bytes, max_len, ..Self::default() },
            Loaded::File(file, _) => Self { file: Some(file), max_len, ..Self::default() },
        }
    }

    pub fn decode(
        loaded: &'a Loaded,
        max_len: u64,
        content_type: Option<&str>,
        encoding: Option<&'static Encoding>,
    ) -> Self {
        let decode = |bytes| text::decode(bytes, content_type, encoding);
        let mut content = Self::undecoded(loaded, max_len);
        content.decoded = Some(decode(content.bytes));
        if let Loaded::Memory { gunzipped: Some(inner), .. } = loaded {
            content.gunzipped = Some(decode(inner));
        }
        content
    }

    /// `None` if the body is not text, or was not decoded.
    pub fn text(&self) -> Option<&str> {
        self.decoded.as_ref()?.text.as_deref()
    }

    /// Whether [`Self::text`] reproduces the bytes.
    pub fn is_exact_text(&self) -> bool {
        self.decoded.as_ref().is_some_and(|decoded| decoded.text.is_some() && !decoded.lossy)
    }

    /// The text that queries read.
    pub(super) fn source(&self) -> Option<&Decoded<'a>> {
        self.gunzipped.as_ref().or(self.decoded.as_ref())
    }
}
