//! Holding a body between its arrival and its processing.
//!
//! Small bodies stay in memory. A large one, or any that finds the shared memory budget used up, goes to a temporary
//! file. So a transfer never waits for memory, and memory does not depend on how many large bodies are in flight.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, SET_COOKIE, TRANSFER_ENCODING};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::transfer::BodySink;
use crate::page::{self, compression};
use crate::secrets::Secrets;

/// A body of up to this size is always kept in memory, without asking the budget.
pub const SMALL_BODY: usize = 64 << 10;
const MAX_IN_MEMORY: u64 = 4 << 20;
const MEMORY_BUDGET: usize = 32 << 20;
/// A chunk shares the client's read buffer, which has at least this size. A smaller chunk is copied, to free that buffer.
const MIN_KEPT_CHUNK: usize = 8 << 10;
/// The size of the buffer that a thread keeps for its next body.
const MAX_SPARE: usize = 2 << 20;
const FILE_BUFFER: usize = 128 << 10;
/// How many characters of a failed response's text are kept until secrets have been redacted from it.
const EXCERPT_CHARS: usize = 2000;
/// A shorter cookie is a setting, such as `false` or `en-US`.
pub(super) const MIN_SECRET_COOKIE: usize = 6;

/// What all bodies of a run share.
pub struct BodyStorage {
    budget: Arc<Semaphore>,
    /// Where the temporary files go.
    folder: PathBuf,
}

impl BodyStorage {
    pub fn new(folder: PathBuf) -> Self {
        Self { budget: Arc::new(Semaphore::new(MEMORY_BUDGET)), folder }
    }

    pub fn temporary_file(&self) -> io::Result<std::fs::File> {
        tempfile::tempfile_in(&self.folder)
    }
}

/// Collects a body as it arrives.
pub struct BodyBuffer<'a> {
    storage: &'a BodyStorage,
    /// If false, only the length of a large body matters, and its bytes are dropped.
    keeps_large: bool,
    /// The length that the response declares, or 0.
    declared_len: u64,
    len: u64,
    /// They are joined only when the body is processed. The few threads which do that can reuse the memory for it.
    chunks: Vec<Bytes>,
    /// The small chunks that came after those.
    tail: Vec<u8>,
    reserved: Option<OwnedSemaphorePermit>,
    file: Option<std::fs::File>,
}

impl<'a> BodyBuffer<'a> {
    pub fn new(storage: &'a BodyStorage, declared_len: Option<u64>, keeps_large: bool) -> Self {
        Self {
            storage,
            keeps_large,
            declared_len: declared_len.unwrap_or_default(),
            len: 0,
            chunks: Vec::new(),
            tail: Vec::new(),
            reserved: None,
            file: None,
        }
    }

    fn is_dropping(&self) -> bool {
        !self.keeps_large && self.len > SMALL_BODY as u64
    }

    /// The memory to reserve: the declared length, or else an amount that doubles as the body grows.
    fn capacity(&self) -> u64 {
        let is_declared = self.len <= self.declared_len && (self.keeps_large || self.declared_len <= SMALL_BODY as u64);
        if is_declared { self.declared_len } else { self.len.next_power_of_two() }
    }

    /// Makes sure that the budget covers the buffer, and says whether it does.
    fn reserve(&mut self) -> bool {
        let capacity = self.capacity();
        let reserved = self.reserved.as_ref().map_or(0, OwnedSemaphorePermit::num_permits) as u64;
        if capacity <= reserved.max(SMALL_BODY as u64) {
            return true;
        }
        let more = (capacity - reserved) as u32;
        let permit = (capacity <= MAX_IN_MEMORY).then(|| self.storage.budget.clone().try_acquire_many_owned(more).ok());
        match (permit.flatten(), &mut self.reserved) {
            (Some(permit), Some(reserved)) => reserved.merge(permit),
            (Some(permit), none) => *none = Some(permit),
            (None, _) => return false,
        }
        true
    }

    fn end_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push(std::mem::take(&mut self.tail).into());
        }
    }

    fn take_memory(&mut self) -> Vec<Bytes> {
        self.end_tail();
        std::mem::take(&mut self.chunks)
    }

    /// This blocks, briefly, because the write only reaches the page cache. Waiting for another thread would keep each
    /// connection's buffers alive meanwhile, which takes far more memory.
    fn write_to_file(&mut self, chunk: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let mut file = self.storage.temporary_file()?;
                self.take_memory().iter().try_for_each(|chunk| file.write_all(chunk))?;
                self.reserved = None;
                self.file.insert(file)
            }
        };
        file.write_all(chunk)
    }

    pub fn finish(mut self) -> Body {
        let content = match self.file.take() {
            Some(file) => Content::File(file),
            None if self.is_dropping() => Content::Dropped,
            None => Content::Memory(self.take_memory()),
        };
        Body { len: self.len, content, _reserved: self.reserved }
    }
}

impl BodySink for BodyBuffer<'_> {
    async fn push(&mut self, chunk: Bytes) -> io::Result<()> {
        self.add(chunk)
    }
}

impl Write for BodyBuffer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(Bytes::copy_from_slice(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl BodyBuffer<'_> {
    fn add(&mut self, chunk: Bytes) -> io::Result<()> {
        self.len += chunk.len() as u64;
        if self.is_dropping() {
            self.take_memory();
        } else if self.file.is_some() || !self.reserve() {
            self.write_to_file(&chunk)?;
        } else if chunk.len() >= MIN_KEPT_CHUNK || self.len == chunk.len() as u64 {
            self.end_tail();
            self.chunks.push(chunk);
        } else {
            self.tail.extend_from_slice(&chunk);
        }
        Ok(())
    }
}

/// A body as it was sent, before decompression.
pub struct Body {
    len: u64,
    content: Content,
    _reserved: Option<OwnedSemaphorePermit>,
}

enum Content {
    Memory(Vec<Bytes>),
    File(std::fs::File),
    Dropped,
}

/// A response that has arrived.
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Body,
    /// The `Cookie` header of its request.
    pub sent_cookies: Option<HeaderValue>,
}

impl Response {
    pub fn in_memory(status: u16, headers: HeaderMap, bytes: Bytes) -> Self {
        Self {
            status,
            headers,
            body: Body { len: bytes.len() as u64, content: Content::Memory(vec![bytes]), _reserved: None },
            sent_cookies: None,
        }
    }

    /// A response whose body of `len` bytes is in `file`.
    pub fn in_file(status: u16, headers: HeaderMap, file: std::fs::File, len: u64) -> Self {
        Self { status, headers, body: Body { len, content: Content::File(file), _reserved: None }, sent_cookies: None }
    }

    pub fn content_type(&self) -> Option<Cow<'_, str>> {
        let value = self.headers.get_all(CONTENT_TYPE).iter().next_back()?.as_bytes();
        // The lossy conversion is much the slower, even of valid text.
        Some(str::from_utf8(value).map_or_else(|_| String::from_utf8_lossy(value), Cow::from))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The start of `body`'s text, on one line. It lacks the cookies that went with the request or came with the
    /// response, since the site may have renewed those that the user gave.
    pub fn excerpt(&self, body: &[u8]) -> Option<String> {
        let text = page::text::decode(&body[..body.len().min(SMALL_BODY)], self.content_type().as_deref(), None).text?;
        let words = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
        let start: String = words.take(EXCERPT_CHARS).collect();
        (!start.is_empty())
            .then(|| secret_values(self.cookies_sent().chain(self.cookies_set())).redact(start.trim_end()))
    }

    /// The new values that the response gives to the cookies of its request.
    pub fn renewed_cookies(&self) -> Secrets {
        let sent: HashSet<&[u8]> = self.cookies_sent().map(|(name, _)| name).collect();
        secret_values(self.cookies_set().filter(|(name, _)| sent.contains(name)))
    }

    fn cookies_sent(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.sent_cookies.iter().flat_map(cookie_pairs)
    }

    fn cookies_set(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.headers.get_all(SET_COOKIE).iter().filter_map(|header| cookie_pairs(header).next())
    }

    /// The body's size as it was sent.
    pub fn wire_len(&self) -> u64 {
        self.body.len
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.body.content, Content::File(_))
    }

    /// Writes the decompressed body to `out`, and returns its length. A body that was dropped only has a length.
    pub fn copy_to(&self, out: &mut impl Write, max_len: u64) -> Result<u64, compression::Error> {
        let mut copy =
            |input: &mut dyn BufRead| compression::decompress_into(input, &encodings(&self.headers), max_len, out);
        match &self.body.content {
            Content::Memory(chunks) => copy(&mut &join(chunks)[..]),
            Content::File(file) => {
                let mut input = BufReader::with_capacity(FILE_BUFFER, file);
                input.rewind().map_err(compression::Error::Write)?;
                copy(&mut input)
            }
            Content::Dropped => Ok(self.body.len),
        }
    }

    /// Like [`Response::load`], but it does not hold on to a buffer that may be much larger than the body.
    pub fn load_to_keep(&self, max_len: u64) -> Result<Bytes, compression::Error> {
        self.load(max_len).map(|body| Bytes::copy_from_slice(&body))
    }

    /// The decompressed body. One that was dropped counts as too large.
    pub fn load(&self, max_len: u64) -> Result<Bytes, compression::Error> {
        let is_plain = !is_compressed(&self.headers);
        match &self.body.content {
            _ if is_plain && self.body.len > max_len => Err(compression::Error::TooLarge),
            Content::Dropped => Err(compression::Error::TooLarge),
            Content::Memory(chunks) if is_plain => Ok(join(chunks)),
            _ => {
                let mut buffer = ReusedBuffer::new(self.body.len as usize);
                self.copy_to(&mut buffer.0, max_len).map(|_| Bytes::from_owner(buffer))
            }
        }
    }
}

/// The names and values in a `Cookie` or `Set-Cookie` header.
fn cookie_pairs(header: &HeaderValue) -> impl Iterator<Item = (&[u8], &[u8])> {
    header.as_bytes().split(|&byte| byte == b';').map(|pair| {
        let mut parts = pair.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    })
}

fn secret_values<'a>(cookies: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Secrets {
    let mut secrets = Secrets::default();
    for (_, value) in cookies {
        let value = String::from_utf8_lossy(value);
        let value = value.trim_matches('"');
        if value.len() >= MIN_SECRET_COOKIE {
            secrets.add(value);
        }
    }
    secrets
}

/// Many bodies arrive as one chunk, which is then never copied.
fn join(chunks: &[Bytes]) -> Bytes {
    if let [only] = chunks {
        return only.clone();
    }
    let mut joined = ReusedBuffer::new(chunks.iter().map(Bytes::len).sum());
    chunks.iter().for_each(|chunk| joined.0.extend_from_slice(chunk));
    Bytes::from_owner(joined)
}

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A whole body. Its thread keeps the memory for the next one, because fresh memory costs more than the copy that fills it.
struct ReusedBuffer(Vec<u8>);

impl ReusedBuffer {
    fn new(len: usize) -> Self {
        let spare = SPARE.take();
        Self(if len <= spare.capacity() { spare } else { Vec::with_capacity(len.max(MAX_SPARE)) })
    }
}

impl AsRef<[u8]> for ReusedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for ReusedBuffer {
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_SPARE {
            self.0.clear();
            SPARE.set(std::mem::take(&mut self.0));
        }
    }
}

/// Whether the body's length on the wire may differ from its real length.
pub fn is_compressed(headers: &HeaderMap) -> bool {
    headers.contains_key(CONTENT_ENCODING) || headers.get_all(TRANSFER_ENCODING).iter().any(|value| value != "chunked")
}

/// The body's encodings in the order in which they were applied. The client only undoes `chunked`.
pub fn encodings(headers: &HeaderMap) -> String {
    let values = headers.get_all(CONTENT_ENCODING).iter().chain(headers.get_all(TRANSFER_ENCODING));
    values.filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_reuses_a_buffer_has_nothing_of_the_earlier_one() {
        let joined = |text: &'static str| join(&[Bytes::from(text), Bytes::from(text)]);
        let held = joined("held");
        assert_eq!(joined("earlier"), "earlierearlier");
        assert_eq!([joined("new"), held], ["newnew", "heldheld"]);
    }

    #[test]
    fn chunks_of_any_size_keep_their_order_in_memory_and_on_disk() {
        let folder = tempfile::tempdir().unwrap();
        let storage = BodyStorage::new(folder.path().into());
        for (last, is_on_disk) in [(7, false), (MAX_IN_MEMORY as usize, true)] {
            let lengths = [3, 1, 2, MIN_KEPT_CHUNK, 5, 3 * SMALL_BODY, MIN_KEPT_CHUNK - 1, last];
            let chunks: Vec<Vec<u8>> = lengths.into_iter().zip(0..).map(|(len, byte)| vec![byte; len]).collect();
            let mut buffer = BodyBuffer::new(&storage, None, true);
            chunks.iter().for_each(|chunk| buffer.write_all(chunk).unwrap());
            let response =
                Response { status: 200, headers: HeaderMap::new(), body: buffer.finish(), sent_cookies: None };
            assert_eq!(response.is_on_disk(), is_on_disk);
            assert!(response.load(u64::MAX).is_ok_and(|bytes| bytes == chunks.concat()));
        }
    }
}
