//! The layer for `--changes`. It looks up what the last finished run saw of a page, and asks for a 304 if it is the same.

use std::sync::Arc;

use anyhow::Result;
use http::{HeaderMap, Method};

use super::exchange::{AttemptError, Exchange, Request, Transport};
use super::http::Network;
use crate::changes::{Baseline, ChangeFile};
use crate::download::Downloads;
use crate::job::{Job, Target, parse_url};
use crate::recipe::Visit;

pub struct Validators<T> {
    pub inner: T,
    pub file: Option<Arc<ChangeFile>>,
    pub downloads: Option<Arc<Downloads>>,
    pub network: Arc<Network>,
}

impl<T> Validators<T> {
    /// Looks the page up, and makes the request conditional if a 304 would be enough.
    fn prepare(&self, request: &mut Request<'_>) -> Result<Option<Box<Baseline>>> {
        let visit = request.visit;
        let Some(mut baseline) = baseline_of(self.file.as_ref(), visit)? else { return Ok(None) };
        if let Some(downloads) = self.downloads.as_ref().filter(|_| request.body.is_download) {
            baseline.lacks_file = !downloads.has_file(visit.page_key())?;
        }
        // A page that is unchanged may still fetch other data in the browser.
        if request.payload.method == Method::GET && visit.step.rendering.is_none() {
            let jar = self.network.cookies.as_ref();
            baseline.sent = request.config.headers_for(visit.target, &request.payload, jar, request.route.agent);
            let conditions = conditions(&baseline, visit)?;
            if !conditions.is_empty() {
                request.expected = &[304];
                request.headers.extend(conditions);
            }
        }
        Ok(Some(baseline))
    }
}

impl<T: Transport> Transport for Validators<T> {
    async fn send(&self, request: &mut Request<'_>) -> Result<Exchange, AttemptError> {
        let baseline = self.prepare(request).map_err(AttemptError::Fatal)?;
        let mut exchange = self.inner.send(request).await?;
        exchange.baseline = baseline;
        Ok(exchange)
    }
}

/// A 304 is no use if the file lacks one of the page's items, as it does after the item was reported as gone.
fn conditions(baseline: &Baseline, visit: Visit<'_>) -> Result<HeaderMap> {
    let conditions = baseline.conditions(visit.url(), visit.step.leads_on());
    let has_items = visit.step.tracking.has_items && !conditions.is_empty();
    let Some(earlier) = baseline.comparable().filter(|_| has_items) else { return Ok(conditions) };
    let items = baseline.look_up(&visit.unchanged_items(earlier), earlier.common)?;
    Ok(if items.iter().all(|item| item.is_stored) { conditions } else { HeaderMap::new() })
}

/// Looks a job's page up in `file`. Returns `None` for a job that gives no rows, such as a sitemap.
pub fn baseline_of(file: Option<&Arc<ChangeFile>>, visit: Visit<'_>) -> Result<Option<Box<Baseline>>> {
    let Some(file) = file.filter(|_| visit.step.gives_rows()) else { return Ok(None) };
    let tracking = visit.step.tracking;
    let mut baseline = Baseline::new(file.clone(), visit.job, visit.page_key(), tracking)?;
    // A page that is new may hold items that have moved there from the earlier pages of its start URL.
    if tracking.has_items
        && !baseline.is_known()
        && visit.job.lineage.is_some()
        && let Ok(url) = parse_url(visit.job.start_url())
    {
        let job = Job { url: visit.job.start_url().into(), meta: visit.job.meta.clone(), ..Job::default() };
        let start = Visit { job: &job, key: job.key(), target: &Target::new(url), ..visit };
        baseline.has_imported_items = file.has_imported_items(start.page_key())?;
    }
    Ok(Some(Box::new(baseline)))
}
