//! The layer for `--changes`. It looks up what the last finished run saw of a page, and asks for a 304 if it is the same.

use std::sync::Arc;

use anyhow::Result;
use http::Method;

use super::exchange::{AttemptError, Exchange, Request, Transport};
use crate::changes::{Baseline, ChangeFile, hash_rows};
use crate::clock;
use crate::recipe::Visit;

pub struct Validators<T> {
    inner: T,
    file: Option<Arc<ChangeFile>>,
}

impl<T> Validators<T> {
    pub fn new(inner: T, file: Option<Arc<ChangeFile>>) -> Self {
        Self { inner, file }
    }
}

impl<T: Transport> Transport for Validators<T> {
    async fn send(&self, request: &mut Request<'_>) -> Result<Exchange, AttemptError> {
        let visit = request.visit;
        let baseline = baseline_of(self.file.as_deref(), visit).map_err(AttemptError::Fatal)?;
        if let Some(baseline) = baseline.as_ref().filter(|_| request.payload.method == Method::GET) {
            let carried = hash_rows(visit.job.carried_rows());
            let conditions = baseline.conditional_headers(visit.url(), &carried, visit.step.leads_on());
            if !conditions.is_empty() {
                request.expected = &[304];
                request.headers.extend(conditions);
            }
        }
        let mut exchange = self.inner.send(request).await?;
        exchange.baseline = baseline;
        Ok(exchange)
    }
}

/// Looks a job's page up in `file`. Returns `None` for a job that gives no rows, such as a sitemap.
pub fn baseline_of(file: Option<&ChangeFile>, visit: Visit<'_>) -> Result<Option<Box<Baseline>>> {
    let Some(file) = file.filter(|_| visit.step.gives_rows()) else { return Ok(None) };
    let page = visit.page_key();
    Ok(Some(Box::new(Baseline {
        page,
        settings: visit.step.hashes,
        earlier: file.get(page)?,
        now: clock::now().as_millisecond(),
        shared_in_run: (!visit.job.carried_rows().is_empty()).then(|| file.runs()).transpose()?,
    })))
}
