//! The layer for `--download`. It receives a body into a partial file, and asks for the rest of one that was cut short.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::Method;
use http::header::{CONTENT_DISPOSITION, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use tokio::task::spawn_blocking;

use super::exchange::{Arrival, AttemptError, Exchange, Reply, Request, Transport};
use super::http::FetchError;
use super::http::body::{self, Response};
use super::http::transfer::{BodySink, Interruption, MIN_RATE, Transfer};
use super::over_http::{Http, Opened};
use crate::download::{self, CompleteFile, Downloads, NameSource, PartialFile, RANGE_REPLIES, SavedBody, StartError};
use crate::job::{Row, parse_url};
use crate::policy::class::Class;
use crate::recipe::Visit;
use crate::template::{self, TemplateError};

const MISMATCH: &str = "the reply does not continue the partial file";

/// It wraps HTTP itself and not any transport, because it takes the body as it arrives.
pub struct Downloading {
    pub http: Http,
    pub downloads: Option<Arc<Downloads>>,
}

impl Transport for Downloading {
    async fn send(&self, request: &mut Request<'_>) -> Result<Exchange, AttemptError> {
        match self.downloads.as_ref().filter(|_| request.body.is_download) {
            // Boxing keeps downloads from enlarging the future of every request.
            Some(downloads) => Box::pin(download(downloads, &self.http, request)).await,
            None => self.http.send(request).await,
        }
    }
}

impl BodySink for PartialFile {
    fn push(&mut self, chunk: Bytes) -> impl Future<Output = io::Result<()>> + Send {
        self.append(chunk)
    }
}

async fn download(
    downloads: &Arc<Downloads>,
    http: &Http,
    request: &mut Request<'_>,
) -> Result<Exchange, AttemptError> {
    let visit = request.visit;
    let mut columns = visit.step.file_names.iter().flat_map(|names| &names.columns);
    if let Some(name) = columns.find(|name| template::column(&visit.job.meta, name).is_none()) {
        return Err(unnamed(TemplateError::Missing(name.clone())));
    }
    // Only GET has ranges.
    let stored = (visit.method() == Method::GET).then(|| downloads.stored(visit.key)).flatten();
    if stored.is_some() {
        // A partial file shows that the page has changed already.
        request.headers.remove(IF_NONE_MATCH);
        request.headers.remove(IF_MODIFIED_SINCE);
        request.expected = &RANGE_REPLIES;
    }
    request.headers.extend(download::request_headers(visit.url(), stored.as_ref()));
    let mut arrival = Arrival::default();
    let mut file = None;
    let reply = match http.open(request, &mut arrival).await? {
        Opened::Other(reply) => Ok(reply),
        Opened::Body(transfer) => receive(downloads, request, transfer).await.map(|(response, complete)| {
            file = Some(Box::new(complete));
            Reply::Page(response)
        }),
    };
    Ok(Exchange { file, ..Exchange::new(reply, arrival)? })
}

/// Returns the whole body as if it had come in one response.
async fn receive(
    downloads: &Arc<Downloads>,
    request: &mut Request<'_>,
    mut transfer: Transfer,
) -> Result<(Response, CompleteFile), AttemptError> {
    let max_len = request.body.max_len.unwrap_or(u64::MAX);
    let status = transfer.status;
    let began = Instant::now();
    let is_range = request.expected == RANGE_REPLIES && RANGE_REPLIES.contains(&status);
    let mut partial = open_partial_file(downloads, request.visit, &mut transfer, is_range).await?;
    if let Some(len) = partial.whole_len().filter(|&len| len > max_len) {
        return Err(FetchError::too_large(status, Some(len), max_len).into());
    }
    // A download may take any time, but must not be a drip.
    transfer.limits.needs_min_rate = true;
    let room = max_len.saturating_sub(partial.len);
    let mut error = match transfer.read_into(&mut partial, room, request.cancel.as_mut()).await {
        _ if partial.is_other_file => {
            partial.abandon().await.map_err(AttemptError::of_storage)?;
            return Err(from_first_byte(status, MISMATCH));
        }
        Ok(()) if !partial.has_announced_len() => {
            partial.abandon().await.map_err(AttemptError::of_storage)?;
            return Err(from_first_byte(status, "the body is not as long as its Content-Range says"));
        }
        Ok(()) if partial.whole_len().is_some_and(|len| partial.len < len) => {
            FetchError::new(Class::Network, Some(status), "the server sent only a part of the range")
        }
        Ok(()) => {
            let len = partial.len;
            let file = partial.finish().await.map_err(AttemptError::of_storage)?;
            let status = if is_range { 200 } else { status };
            let reader = file.handle().map_err(AttemptError::of_storage)?;
            return Ok((Response::in_file(status, transfer.headers, reader, len), file));
        }
        Err(Interruption::Failed(error)) => error,
        Err(Interruption::TooLarge) => return Err(FetchError::too_large(status, None, max_len).into()),
        Err(Interruption::Storage(error)) => return Err(AttemptError::of_storage(error)),
        Err(Interruption::Cancelled) => {
            return Err(partial.suspend().await.map_or_else(AttemptError::of_storage, |_| AttemptError::Cancelled));
        }
    };
    let seconds = began.elapsed().as_secs();
    let gained = partial.suspend().await.map_err(AttemptError::of_storage)?;
    // A drip gets a little further each time, and must still run out of retries.
    error.failure.made_progress = gained > MIN_RATE * seconds;
    Err(error.into())
}

async fn open_partial_file(
    downloads: &Arc<Downloads>,
    visit: Visit<'_>,
    transfer: &mut Transfer,
    is_range: bool,
) -> Result<PartialFile, AttemptError> {
    let status = transfer.status;
    let len = transfer.content_length();
    let mut headers = transfer.headers.clone();
    let downloads = downloads.clone();
    let job = visit.key;
    let url = (visit.method() == Method::GET && status == 200).then(|| visit.url().clone());
    let open = move || {
        let partial = if is_range {
            PartialFile::resume(downloads, job, status, &mut headers)
        } else {
            PartialFile::start(downloads, job, url.as_ref(), &headers, len)
        };
        partial.map(|partial| (partial, headers))
    };
    match spawn_blocking(open).await.map_err(|error| AttemptError::of_storage(error.into()))? {
        Ok((partial, headers)) => {
            transfer.headers = headers;
            Ok(partial)
        }
        Err(StartError::Mismatch) => Err(from_first_byte(status, MISMATCH)),
        Err(StartError::Locked) => {
            Err(FetchError::new(Class::Network, Some(status), "another run is downloading the same file").into())
        }
        Err(StartError::Storage(error)) => Err(AttemptError::of_storage(error)),
    }
}

/// The next attempt starts from the first byte. It is free, since the failure that left the partial file had its turn.
fn from_first_byte(status: u16, message: &str) -> AttemptError {
    let mut error = FetchError::new(Class::Network, Some(status), message);
    error.failure.made_progress = true;
    error.into()
}

fn unnamed(cause: TemplateError) -> AttemptError {
    let mut error = FetchError::new(Class::InvalidUrl, None, format!("cannot apply --name: {cause}"));
    error.failure.retryable = false;
    error.into()
}

/// Gives a complete download the name that its first `row` leads to. Returns its path and its length.
pub fn save(
    downloads: &Downloads,
    visit: Visit<'_>,
    response: &Response,
    file: &CompleteFile,
    row: &Row,
    max_len: u64,
) -> Result<(SavedBody, u64), AttemptError> {
    let listed_url = parse_url(&visit.job.url);
    let content_type = response.content_type();
    let is_markdown = visit.step.saves_markdown(content_type.as_deref());
    let source = NameSource {
        is_markdown,
        listed_url: listed_url.as_ref().unwrap_or(visit.url()),
        final_url: visit.url(),
        content_disposition: response.headers.get(CONTENT_DISPOSITION).map(|value| value.as_bytes()),
        content_type: content_type.as_deref(),
        rows: &[&row.fields, visit.job.parent().map_or(&visit.job.meta, |parent| &parent.values), &visit.job.meta],
    };
    let pattern = &visit.step.file_names.as_ref().expect("a step that downloads has file names").pattern;
    let name = pattern.render(&source).map_err(unnamed)?;
    let publish = |file: &CompleteFile| downloads.publish(file, visit.page_key(), &name);
    let save = || {
        if is_markdown {
            let text = row.fields.get("markdown").and_then(|text| text.as_str()).unwrap_or_default();
            let markdown = file.sibling()?;
            writeln!(markdown.handle()?, "{}", text.trim_end())?;
            return Ok((publish(&markdown)?, response.copy_to(&mut io::sink(), max_len)?));
        }
        // Some servers label a .gz file as gzip-encoded, although the user wants it as it is.
        if name.extension.to_ascii_lowercase().ends_with("gz") || !body::is_compressed(&response.headers) {
            return Ok((publish(file)?, response.wire_len()));
        }
        let decoded = file.sibling()?;
        let len = response.copy_to(&mut decoded.handle()?, max_len)?;
        Ok((publish(&decoded)?, len))
    };
    save().map_err(|error| AttemptError::of_body(error, response.status, max_len))
}
