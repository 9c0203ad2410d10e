//! Reads the records of a WARC file that its index does not cover, and finds the request that each response answers.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::index::{Place, RequestKey, fingerprint_at};
use super::message::Head;
use super::warc::{self, REQUEST_KEY};
use crate::job::parse_url;

/// A longer request body is not one that this program would send.
const MAX_REQUEST_BODY: u64 = 64 << 20;

/// A record that could not be read.
pub struct Damage {
    pub offset: u64,
    /// The file ends inside it, or in the zeros that a power cut leaves.
    pub is_cut_short: bool,
    pub cause: io::Error,
}

/// A request or a response. Crawlers write the two side by side, in either order, and link them by their ids.
struct Half {
    id: String,
    concurrent_to: Vec<String>,
    url: String,
    /// A response's key is that of a GET, until its request is found.
    key: RequestKey,
    /// Where a response is.
    range: Option<(u64, u64)>,
    /// A response has its final key.
    is_matched: bool,
}

impl Half {
    fn belongs_with(&self, other: &Self) -> bool {
        let has_links = !self.concurrent_to.is_empty() || !other.concurrent_to.is_empty();
        let is_linked = self.concurrent_to.contains(&other.id) || other.concurrent_to.contains(&self.id);
        self.range.is_some() != other.range.is_some() && self.url == other.url && (is_linked || !has_links)
    }
}

/// Passes each usable response from `offset` on to `found`, up to the end of the file or the first damaged record.
pub fn scan(file: &File, offset: u64, is_gzip: bool, mut found: impl FnMut(Place)) -> io::Result<Option<Damage>> {
    let mut reader = BufReader::with_capacity(256 << 10, file);
    reader.seek(SeekFrom::Start(offset))?;
    let mut report = |half: Option<Half>| {
        let Some(Half { key, range: Some((start, end)), .. }) = half else { return Ok(()) };
        fingerprint_at(file, start, end).map(|fingerprint| found(Place { key, start, end, fingerprint }))
    };
    let mut previous: Option<Half> = None;
    let mut damage = None;
    while !reader.fill_buf()?.is_empty() {
        let start = reader.stream_position()?;
        let mut half = match warc::read_record(&mut reader, is_gzip, read_half) {
            Ok(Some(half)) => half,
            Ok(None) => continue,
            Err(cause) => {
                let has_ended = cause.kind() == io::ErrorKind::UnexpectedEof && reader.fill_buf()?.is_empty();
                damage = Some(Damage { offset: start, is_cut_short: has_ended || ends_in_zeros(file)?, cause });
                break;
            }
        };
        half.range = half.range.and(Some((start, reader.stream_position()?)));
        match previous.take() {
            Some(other) if !half.is_matched && !other.is_matched && other.belongs_with(&half) => {
                let (request, response) = if half.range.is_some() { (other, half) } else { (half, other) };
                report(Some(Half { key: request.key, ..response }))?;
            }
            other => {
                report(other)?;
                previous = Some(half);
            }
        }
    }
    report(previous)?;
    Ok(damage)
}

/// `None` for a record that is no HTTP request, and no response that a run could use.
fn read_half(record: &Head, block: &mut dyn BufRead) -> io::Result<Option<Half>> {
    let is_response = match record.text("warc-type") {
        Some("response") if record.text("warc-truncated").is_none() => true,
        Some("request") => false,
        _ => return Ok(None),
    };
    // WARC 1.0 put the URL in angle brackets.
    let url = record.text("warc-target-uri").and_then(|url| parse_url(url.trim_matches(['<', '>'])).ok());
    let (Some(mut url), Ok(message)) = (url, Head::read(block)) else { return Ok(None) };
    let _ = (url.set_username(""), url.set_password(None));
    let own_key = record.text(REQUEST_KEY).and_then(|key| u64::from_str_radix(key, 16).ok()).map(RequestKey);
    let key = match own_key {
        Some(key) => key,
        // A passing failure must not hide the page that an earlier record has.
        None if is_response && !matches!(message.status(), Some(200..=205 | 300..=303 | 307 | 308 | 404 | 410)) => {
            return Ok(None);
        }
        None if is_response => RequestKey::new("GET", url.as_str(), b""),
        None => {
            let mut body = Vec::new();
            let _ = message.copy_body(&mut block.take(MAX_REQUEST_BODY), &mut body);
            RequestKey::new(message.first_line.split(' ').next().unwrap_or_default(), url.as_str(), &body)
        }
    };
    let links = record.fields.get_all("warc-concurrent-to").iter().filter_map(|id| id.to_str().ok());
    Ok(Some(Half {
        id: record.text("warc-record-id").unwrap_or_default().into(),
        concurrent_to: links.map(String::from).collect(),
        url: url.into(),
        key,
        range: is_response.then_some((0, 0)),
        is_matched: own_key.is_some(),
    }))
}

/// A record ends in a line break, or in its length. That has at most three bytes of zeros.
fn ends_in_zeros(file: &File) -> io::Result<bool> {
    let mut tail = Vec::new();
    crate::system::read_from(file, file.metadata()?.len().saturating_sub(4)).read_to_end(&mut tail)?;
    Ok(tail == [0; 4])
}
