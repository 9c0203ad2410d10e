//! Applies `--download` to a job: receives its body into a partial file, then names and saves it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use http::header::CONTENT_DISPOSITION;
use tokio::task::spawn_blocking;

use super::job_state::JobState;
use super::result::{FetchResult, storage_failure};
use crate::download::{CompleteFile, Downloads, FileName, NameSource, PartialFile, RANGE_REPLIES, StartError};
use crate::fetch::FetchError;
use crate::fetch::body::{self, Response};
use crate::fetch::transfer::{Interruption, MIN_RATE, Transfer};
use crate::job::{JobKey, Row, parse_url};
use crate::page::compression;
use crate::policy::class::Class;
use crate::settings::Profile;
use crate::store::format::Layout;
use crate::template::{self, TemplateError};

const MISMATCH: &str = "the reply does not continue the partial file";

/// One attempt at a download.
pub struct Download<'a> {
    pub downloads: &'a Arc<Downloads>,
    pub state: &'a JobState,
    pub max_len: u64,
    /// Only GET has ranges.
    pub is_get: bool,
    /// The request asked for the rest of a partial file.
    pub asked_for_range: bool,
}

impl Download<'_> {
    /// Returns the whole body as if it had come in one response.
    pub async fn receive(
        &self,
        mut transfer: Transfer,
        cancel: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(Response, CompleteFile), FetchResult> {
        let (status, began) = (transfer.status, Instant::now());
        let is_range = self.asked_for_range && RANGE_REPLIES.contains(&status);
        let mut partial = self.open_partial_file(&mut transfer, is_range).await?;
        if let Some(len) = partial.whole_len().filter(|&len| len > self.max_len) {
            return Err(FetchError::too_large(status, Some(len), self.max_len).into());
        }
        transfer.require_min_rate();
        let room = self.max_len.saturating_sub(partial.len());
        let mut error = match transfer.read_into(&mut partial, room, cancel).await {
            _ if partial.is_other_file() => {
                partial.abandon().await.map_err(storage_failure)?;
                return Err(from_first_byte(status, MISMATCH));
            }
            Ok(()) if !partial.has_announced_len() => {
                partial.abandon().await.map_err(storage_failure)?;
                return Err(from_first_byte(status, "the body is not as long as its Content-Range says"));
            }
            Ok(()) if partial.whole_len().is_some_and(|len| partial.len() < len) => {
                FetchError::new(Class::Network, Some(status), "the server sent only a part of the range")
            }
            Ok(()) => {
                let (len, file) = (partial.len(), partial.finish().await.map_err(storage_failure)?);
                let (status, reader) = (if is_range { 200 } else { status }, file.handle().map_err(storage_failure)?);
                return Ok((Response::in_file(status, transfer.headers, reader, len), file));
            }
            Err(Interruption::Failed(error)) => error,
            Err(Interruption::TooLarge) => return Err(FetchError::too_large(status, None, self.max_len).into()),
            Err(Interruption::Storage(error)) => return Err(storage_failure(error)),
            Err(Interruption::Cancelled) => {
                return Err(partial.suspend().await.map_or_else(storage_failure, |_| FetchResult::Cancelled));
            }
        };
        let seconds = began.elapsed().as_secs();
        let gained = partial.suspend().await.map_err(storage_failure)?;
        // A drip gets a little further each time, and must still run out of retries.
        error.failure.made_progress = gained > MIN_RATE * seconds;
        Err(error.into())
    }

    async fn open_partial_file(&self, transfer: &mut Transfer, is_range: bool) -> Result<PartialFile, FetchResult> {
        let (status, len, mut headers) = (transfer.status, transfer.content_length(), transfer.headers.clone());
        let (downloads, job) = (self.downloads.clone(), self.state.key);
        let url = (self.is_get && status == 200).then(|| self.state.target.url.clone());
        let open = move || {
            let partial = if is_range {
                PartialFile::resume(downloads, job, status, &mut headers)
            } else {
                PartialFile::start(downloads, job, url.as_ref(), &headers, len)
            };
            partial.map(|partial| (partial, headers))
        };
        match spawn_blocking(open).await.map_err(|error| storage_failure(error.into()))? {
            Ok((partial, headers)) => {
                transfer.headers = headers;
                Ok(partial)
            }
            Err(StartError::Mismatch) => Err(from_first_byte(status, MISMATCH)),
            Err(StartError::Locked) => {
                Err(FetchError::new(Class::Network, Some(status), "another run is downloading the same file").into())
            }
            Err(StartError::Storage(error)) => Err(storage_failure(error)),
        }
    }
}

/// The next attempt starts from the first byte. It is free, since the failure that left the partial file had its turn.
fn from_first_byte(status: u16, message: &str) -> FetchResult {
    let mut error = FetchError::new(Class::Network, Some(status), message);
    error.failure.made_progress = true;
    error.into()
}

/// Fails if `--name` has a placeholder that is neither a field of `layout` nor a column of the job's row.
pub fn check_columns(state: &JobState, profile: &Profile, layout: &Layout) -> Result<(), FetchResult> {
    let is_field = |name: &str| layout.has_open_fields || layout.fields.iter().any(|field| field == name);
    let mut names = profile.file_names.iter().flat_map(|pattern| pattern.columns());
    match names.find(|name| !is_field(name) && template::column(&state.job().meta, name).is_none()) {
        Some(name) => Err(unnamed(TemplateError::Missing(name.into()))),
        None => Ok(()),
    }
}

pub fn file_name(state: &JobState, profile: &Profile, response: &Response, row: &Row) -> Result<FileName, FetchResult> {
    let (listed_url, content_type) = (parse_url(&state.job().url), response.content_type());
    let source = NameSource {
        listed_url: listed_url.as_ref().unwrap_or(&state.target.url),
        final_url: &state.target.url,
        content_disposition: response.headers.get(CONTENT_DISPOSITION).map(|value| value.as_bytes()),
        content_type: content_type.as_deref(),
        rows: [&row.fields, &state.job().meta],
    };
    profile.file_names.as_ref().expect("a download's profile has a pattern").render(&source).map_err(unnamed)
}

fn unnamed(cause: TemplateError) -> FetchResult {
    let mut error = FetchError::new(Class::InvalidUrl, None, format!("cannot apply --name: {cause}"));
    error.failure.retryable = false;
    error.into()
}

/// Gives a complete download its name. Returns its path and its length.
pub fn save(
    downloads: &Downloads,
    file: &CompleteFile,
    response: &Response,
    (job, name): (JobKey, &FileName),
    max_len: u64,
) -> Result<(String, u64), compression::Error> {
    let publish = |file| downloads.publish(file, job, name).map(|path| path.to_string_lossy().into_owned());
    // Some servers label a .gz file as gzip-encoded, although the user wants it as it is.
    let is_archive = name.extension.to_ascii_lowercase().ends_with("gz");
    if is_archive || !body::is_compressed(&response.headers) {
        return Ok((publish(file).map_err(compression::Error::Write)?, response.wire_len()));
    }
    let decoded = file.sibling().map_err(compression::Error::Write)?;
    let len = response.copy_to(&mut decoded.handle().map_err(compression::Error::Write)?, max_len)?;
    Ok((publish(&decoded).map_err(compression::Error::Write)?, len))
}
