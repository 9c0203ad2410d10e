//! The transport for replies that are on this machine: those in the cache, and saved pages. It asks no site, so it
//! needs no permit.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use http::HeaderMap;
use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, LINK, LOCATION, REFRESH, SET_COOKIE, TRANSFER_ENCODING,
};
use url::Position;

use super::body_rules::BodyRules;
use super::exchange::{AttemptError, Exchange, Reply};
use super::http::body::{BodyBuffer, BodyStorage, Response};
use super::http::head::Head;
use super::http::{FetchError, RequestConfig};
use crate::cache::{Cache, NewReply, RequestKey, StoredReply};
use crate::job::{AddressSpace, Target};
use crate::page::compression;
use crate::policy::announced::Announced;
use crate::policy::class::Class;
use crate::recipe::Visit;
use crate::secrets::Secrets;

pub struct Stored {
    pub cache: Option<Arc<Cache>>,
    pub storage: Arc<BodyStorage>,
}

/// Where a stored reply is.
pub enum Location {
    Cache { offset: u64, is_ours: bool },
    SavedPage(PathBuf),
}

impl Location {
    /// Whether the reply is one that a run of ours has judged to be the site's real answer, or one that the user saved.
    pub fn is_trusted(&self) -> bool {
        !matches!(self, Self::Cache { is_ours: false, .. })
    }
}

impl Stored {
    pub fn find(&self, visit: Visit<'_>) -> Option<Location> {
        if let Some(path) = visit.job.saved_page() {
            return Some(Location::SavedPage(path));
        }
        let cache = self.cache.as_ref()?;
        let request = request_key(visit)?;
        let own = own_keys(visit, request).into_iter().find_map(|key| cache.find(key));
        Some(Location::Cache { offset: own.or_else(|| cache.find(request))?, is_ours: own.is_some() })
    }

    /// This blocks.
    pub fn read(
        &self,
        location: &Location,
        config: &RequestConfig,
        rules: BodyRules,
    ) -> Result<Exchange, AttemptError> {
        let mut body = BodyBuffer::new(&self.storage, None, true);
        let max_len = rules.max_loaded;
        let reply = match (location, &self.cache) {
            (Location::Cache { offset, .. }, Some(cache)) => cache.read(*offset, max_len, &mut body).map_err(|cause| {
                let message = format!("cannot read the record at byte {offset} of {}: {cause}", cache.path().display());
                unreadable(cause.kind(), Class::NotCached, message, max_len)
            }),
            (Location::SavedPage(path), _) => read_saved_page(path, max_len, &mut body).map_err(|cause| {
                unreadable(cause.kind(), Class::InvalidUrl, format!("cannot read {}: {cause}", path.display()), max_len)
            }),
            (Location::Cache { .. }, None) => unreachable!("only the cache gives an offset"),
        };
        let StoredReply { status, headers, fetched_at, address_space, .. } = reply?;
        let head = Head { status, headers: &headers, config: Some(config), expected: &[] };
        let reply = match (head.error(Announced::default()), headers.get(LOCATION)) {
            (Some(_), Some(location)) if head.is_redirect() => Reply::Redirect(status, location.clone()),
            (Some(error), _) => Reply::Failed(Box::new(error)),
            (None, _) => Reply::Page(Response { status, headers, body: body.finish(), sent_cookies: None }),
        };
        Ok(Exchange { fetched_at, address_space, is_confirmed: true, ..Exchange::new(Ok(reply), Default::default())? })
    }

    /// The response at `offset` in the cache, whatever its status is, and where it came from. This blocks.
    pub fn read_any(&self, offset: u64, max_len: u64) -> io::Result<(Response, Option<AddressSpace>)> {
        let mut body = BodyBuffer::new(&self.storage, None, true);
        let StoredReply { status, headers, address_space, .. } =
            self.cache.as_ref().ok_or(ErrorKind::NotFound)?.read(offset, max_len, &mut body)?;
        Ok((Response { status, headers, body: body.finish(), sent_cookies: None }, address_space))
    }

    /// The record that adds a site's reply to the cache, if the run does that. `body_len` is that of a page after
    /// decompression, which is how it is stored.
    pub fn record(
        &self,
        visit: Visit<'_>,
        exchange: &Exchange,
        body_len: u64,
        secrets: &Secrets,
    ) -> Result<Option<NewReply>, AttemptError> {
        let Some(key) = self.cache.as_ref().and_then(|_| request_key(visit)) else { return Ok(None) };
        self.record_as(own_keys(visit, key), visit.target, exchange, body_len, secrets)
    }

    /// The same, for a request to `target` that has these keys.
    pub fn record_as(
        &self,
        keys: Vec<RequestKey>,
        target: &Target,
        exchange: &Exchange,
        body_len: u64,
        secrets: &Secrets,
    ) -> Result<Option<NewReply>, AttemptError> {
        let is_added = self.cache.as_ref().is_some_and(|cache| !cache.is_read_only());
        let Some(status) = exchange.status().filter(|_| is_added) else { return Ok(None) };
        let redact = |value: &HeaderValue| {
            let redacted = value.to_str().ok().and_then(|text| target.redact(text, secrets).try_into().ok());
            redacted.unwrap_or_else(|| value.clone())
        };
        let (mut headers, page) = match &exchange.reply {
            Reply::Page(response) => (response.headers.clone(), Some(response)),
            Reply::Redirect(_, location) => (HeaderMap::from_iter([(LOCATION, location.clone())]), None),
            // The run went on without this reply, and the site may well give it next time.
            Reply::Failed(_) if matches!(status, 401 | 403) => return Ok(None),
            Reply::NotModified(_) | Reply::Failed(_) => (HeaderMap::new(), None),
        };
        for name in [SET_COOKIE, CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING] {
            headers.remove(name);
        }
        for (name, value) in &mut headers {
            let redacted = redact(value);
            // Without its secret, such a header would lead somewhere else.
            if redacted != *value && [LOCATION, LINK, REFRESH, CONTENT_TYPE].contains(name) {
                return Ok(None);
            }
            *value = redacted;
        }
        let url = target.redact(&target.url[..Position::AfterQuery], secrets);
        let reply = StoredReply {
            status,
            headers,
            fetched_at: exchange.fetched_at,
            body_len: page.map_or(0, |_| body_len),
            address_space: exchange.address_space,
        };
        let record = NewReply::new(keys, &url, &reply, |mut out| {
            page.map_or(Ok(()), |page| page.copy_to(&mut out, body_len).map(drop))
        });
        record.map(Some).map_err(|error: compression::Error| AttemptError::of_body(error, status, body_len))
    }
}

fn request_key(visit: Visit<'_>) -> Option<RequestKey> {
    let payload = visit.payload().ok()?;
    let body = payload.body.as_ref().map_or("", |(_, body)| body);
    Some(RequestKey::new(payload.method.as_str(), &visit.url()[..Position::AfterQuery], body.as_bytes()))
}

/// The keys under which we store a reply, the most exact first. Other crawlers' replies have only the `request`'s key.
///
/// A site that keeps a session may answer one request differently for each job, as it does after a search form's
/// redirect, or for each page of a series whose cursor stays the same. Such a reply is also, or only, its own job's.
fn own_keys(visit: Visit<'_>, request: RequestKey) -> Vec<RequestKey> {
    let may_repeat = visit.job.lineage.as_ref().is_some_and(|it| it.is_next_page && !it.variant.is_empty());
    let of_job = (may_repeat || !visit.target.redirects().is_empty()).then(|| {
        let body = visit.step.payload(visit.job).ok().and_then(|payload| payload.body).unwrap_or_default().1;
        request.with(&visit.key.with(body.as_bytes()).0.to_le_bytes())
    });
    of_job.into_iter().chain((!may_repeat).then(|| request.with(b"any job"))).collect()
}

fn read_saved_page(path: &PathBuf, max_len: u64, body: &mut BodyBuffer<'_>) -> io::Result<StoredReply> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.len() > max_len {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(StoredReply {
        status: 200,
        headers: HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/html"))]),
        fetched_at: metadata.modified()?.try_into().map_err(io::Error::other)?,
        body_len: io::copy(&mut file, body)?,
        address_space: None,
    })
}

fn unreadable(kind: ErrorKind, class: Class, message: String, max_len: u64) -> FetchError {
    if kind == ErrorKind::FileTooLarge {
        FetchError::too_large(200, None, max_len)
    } else {
        FetchError::new(class, None, message)
    }
}
