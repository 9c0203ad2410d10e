//! Reads the records of a WARC file that its index does not cover, and finds the request that each response answers.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use url::Url;

use super::index::{Place, RequestKey, fingerprint_at};
use super::message::Head;
use super::warc::{self, REQUEST_KEY};
use crate::job::{Target, parse_url};

/// A longer request body is not one that this program would send.
const MAX_REQUEST_BODY: u64 = 64 << 20;

/// A record that could not be read.
pub struct Damage {
    pub offset: u64,
    /// The file ends inside it, or in the zeros that a power cut leaves.
    pub is_cut_short: bool,
    pub cause: io::Error,
}

/// A request or a response. Other crawlers write the two side by side, in either order, and link them by their ids.
struct Message {
    is_response: bool,
    id: String,
    concurrent_to: Vec<String>,
    /// `None` for a response of ours, which has its keys and needs no request.
    url: Option<Url>,
    /// Another crawler's response has the key of a GET, until its request is found.
    keys: Vec<RequestKey>,
    bytes: Range<u64>,
}

impl Message {
    fn belongs_with(&self, other: &Self) -> bool {
        let has_links = !self.concurrent_to.is_empty() || !other.concurrent_to.is_empty();
        let is_linked = self.concurrent_to.contains(&other.id) || other.concurrent_to.contains(&self.id);
        self.is_response != other.is_response && self.url == other.url && (is_linked || !has_links)
    }
}

/// Passes each usable response from `offset` on to `found`, up to the end of the file or the first damaged record.
pub fn scan(file: &File, offset: u64, is_gzip: bool, mut found: impl FnMut(Place)) -> io::Result<Option<Damage>> {
    let mut reader = BufReader::with_capacity(256 << 10, file);
    reader.seek(SeekFrom::Start(offset))?;
    let mut report = |message: Option<Message>| {
        let Some(Message { is_response: true, keys, bytes: Range { start, end }, .. }) = message else { return Ok(()) };
        let fingerprint = fingerprint_at(file, start, end)?;
        keys.into_iter().for_each(|key| found(Place { key, start, end, fingerprint }));
        io::Result::Ok(())
    };
    let mut previous: Option<Message> = None;
    let mut damage = None;
    while !reader.fill_buf()?.is_empty() {
        let start = reader.stream_position()?;
        let message = match warc::read_record(&mut reader, is_gzip, read_message) {
            Ok(Some(message)) => Message { bytes: start..reader.stream_position()?, ..message },
            Ok(None) => continue,
            Err(cause) => {
                let has_ended = cause.kind() == io::ErrorKind::UnexpectedEof && reader.fill_buf()?.is_empty();
                damage = Some(Damage { offset: start, is_cut_short: has_ended || ends_in_zeros(file)?, cause });
                break;
            }
        };
        match previous.take() {
            Some(other) if other.belongs_with(&message) => {
                let (request, response) = if message.is_response { (other, message) } else { (message, other) };
                report(Some(Message { keys: request.keys, ..response }))?;
            }
            other => {
                report(other)?;
                previous = Some(message);
            }
        }
    }
    report(previous)?;
    Ok(damage)
}

/// `None` for a record that is no HTTP request, and no response that a run could use.
fn read_message(record: &Head, block: &mut dyn BufRead) -> io::Result<Option<Message>> {
    let is_response = match record.text("warc-type") {
        Some("response") if record.text("warc-truncated").is_none() => true,
        Some("request") => false,
        _ => return Ok(None),
    };
    let links = record.fields.get_all("warc-concurrent-to").iter().filter_map(|id| id.to_str().ok());
    let message = |url, keys| Message {
        is_response,
        id: record.text("warc-record-id").unwrap_or_default().into(),
        concurrent_to: links.map(String::from).collect(),
        url,
        keys,
        bytes: 0..0,
    };
    if let Some(keys) = record.text(REQUEST_KEY) {
        let keys = keys.split(' ').filter_map(|key| u64::from_str_radix(key, 16).ok());
        return Ok(Some(message(None, keys.map(RequestKey).collect())));
    }
    // WARC 1.0 put the URL in angle brackets.
    let url = record.text("warc-target-uri").and_then(|url| parse_url(url.trim_matches(['<', '>'])).ok());
    let (Some(url), Ok(head)) = (url.map(|url| Target::new(url).url), Head::read(block)) else { return Ok(None) };
    let key = if !is_response {
        let mut body = Vec::new();
        let _ = head.copy_body(&mut block.take(MAX_REQUEST_BODY), &mut body);
        RequestKey::new(head.first_line.split(' ').next().unwrap_or_default(), url.as_str(), &body)
    } else if matches!(head.status(), Some(200..=205 | 300..=303 | 307 | 308 | 404 | 410)) {
        RequestKey::new("GET", url.as_str(), b"")
    } else {
        // A passing failure must not hide the page that an earlier record has.
        return Ok(None);
    };
    Ok(Some(message(Some(url), vec![key])))
}

/// A record ends in a line break, or in its length. That has at most three bytes of zeros.
fn ends_in_zeros(file: &File) -> io::Result<bool> {
    let mut tail = Vec::new();
    crate::system::read_from(file, file.metadata()?.len().saturating_sub(4)).read_to_end(&mut tail)?;
    Ok(tail == [0; 4])
}
