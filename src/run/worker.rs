//! A worker makes one request and never retries. It also digests the page, so that this work is parallel.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use super::digest::{Digester, ROBOTS_BYTES};
use super::order::{Order, Purpose, Report, Yield};
use crate::fetch::{FetchError, Page, Reply, Request};
use crate::policy::class::Class;
use crate::policy::retry_after::Announced;
use crate::settings::Settings;

/// Larger bodies are handled off the threads that serve the sockets.
const LIGHT_BODY: usize = 256 << 10;

pub struct Shared {
    pub settings: Arc<Settings>,
    digester: Digester,
    reports: mpsc::UnboundedSender<Report>,
    /// Bounds how many pages are parsed or stored at once, and so their memory.
    heavy_work: Semaphore,
}

impl Shared {
    pub fn new(settings: Arc<Settings>, digester: Digester, reports: mpsc::UnboundedSender<Report>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Storing a body mostly waits for the disk.
        let at_once = if settings.body_dir.is_some() { cores * 8 } else { cores + 1 };
        Self { settings, digester, reports, heavy_work: Semaphore::new(at_once) }
    }

    fn is_heavy(&self, order: &Order, page: &Page) -> bool {
        let extracts = matches!(&order.purpose, Purpose::Page { extraction, .. } if !extraction.extractor.is_empty());
        extracts || page.body.len() > LIGHT_BODY || self.settings.body_dir.is_some()
    }
}

/// Reports when it is dropped, so that a permit is settled even if a dependency panics on some reply.
struct Reporter<'a> {
    shared: &'a Shared,
    slot: usize,
    got: Option<Yield>,
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        let unhandled = || Yield::Failed(FetchError::new(Class::Content, None, "the reply could not be handled"));
        let got = self.got.take().unwrap_or_else(unhandled);
        let _ = self.shared.reports.send(Report::Done { slot: self.slot, got });
    }
}

/// Dropping the sender of `withdrawn` calls the request back, unless its page is flowing.
pub async fn work(shared: Arc<Shared>, order: Order, withdrawn: oneshot::Receiver<()>) {
    let mut reporter = Reporter { shared: &shared, slot: order.slot, got: None };
    let request = Request {
        client: &order.client,
        target: &order.target,
        config: &order.profile.request,
        cookies: shared.settings.network.cookies.as_ref(),
        agent: order.agent,
        proxied: order.proxied,
        spent: if let Purpose::Page { elapsed, .. } = order.purpose { elapsed } else { Duration::ZERO },
        first_bytes: matches!(order.purpose, Purpose::Robots).then_some(ROBOTS_BYTES),
    };
    let heard = |announced: Announced| {
        if order.wants_headers || announced != Announced::default() {
            let _ = shared.reports.send(Report::Heard(order.domain, announced));
        }
    };
    let began = Instant::now();
    reporter.got = match request.send(async { drop(withdrawn.await) }, heard).await {
        Reply::Redirect(status, target) => Some(Yield::Redirect(status, target)),
        Reply::Failed(fault) => Some(Yield::Failed(fault)),
        Reply::Cancelled => Some(Yield::Cancelled),
        Reply::Page(page) if shared.is_heavy(&order, &page) => {
            let (took, theirs) = (began.elapsed(), shared.clone());
            let _turn = shared.heavy_work.acquire().await;
            tokio::task::spawn_blocking(move || theirs.digester.digest(&order, page, took)).await.ok()
        }
        Reply::Page(page) => Some(shared.digester.digest(&order, page, began.elapsed())),
    };
}
