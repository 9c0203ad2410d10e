//! The requests of `--login`. Each waits for a permit and is retried like any other, but the login's own task sends it,
//! so that the credentials never enter the frontier and the cookies stay apart until the login has worked.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use tokio::sync::mpsc;

use super::messages::{Report, Task, WorkerEvent};
use super::pipeline::Processed;
use crate::job::Target;
use crate::policy::class::Class;
use crate::process::Verdict;
use crate::recipe::Visit;
use crate::settings::Settings;
use crate::transport::http::body::BodyStorage;
use crate::transport::login::{Fetch, FormLogin, LoginRequest};
use crate::transport::{AttemptError, BodyRules, BodyUse, Exchange, Http, Reply, Request, Route, Transport};

/// A site may answer a wrong password with a server error, and lock the account after many.
const MAX_SUBMISSIONS: u32 = 3;

struct ScheduledFetch<'a> {
    settings: &'a Settings,
    http: Http,
    events: &'a mpsc::UnboundedSender<WorkerEvent>,
}

/// Logs in with cookies of its own, which then replace those that the run has for that site.
pub async fn run(
    login: &FormLogin,
    settings: &Settings,
    storage: Arc<BodyStorage>,
    events: &mpsc::UnboundedSender<WorkerEvent>,
) -> Result<()> {
    let run_jar = settings.network.cookies.as_ref().expect("a run with --login has a jar");
    let jar = Arc::new(run_jar.as_at_start());
    let http = Http::new(settings.network.clone(), storage).with_jar(jar.clone());
    let rules = &settings.profile_for(&login.url).recipe.first().checks.login;
    let result = login.log_in(&ScheduledFetch { settings, http, events }, rules, &settings.secrets).await;
    let result = result.and_then(|()| {
        ensure!(run_jar.take_session(&jar, &login.url, &settings.secrets), "the site set no cookie");
        Ok(())
    });
    let target = Target::new(login.url.clone());
    result.map_err(|cause| {
        anyhow!(target.redact(&format!("--login {} failed: {cause:#}", target.url), &settings.secrets))
    })
}

impl Fetch for ScheduledFetch<'_> {
    async fn fetch(&self, request: &LoginRequest) -> Result<Exchange> {
        let (sender, mut permits) = mpsc::unbounded_channel();
        let _ = self.events.send(WorkerEvent::LoginRequest(Box::new(request.target.clone()), sender));
        let mut submissions = 0;
        let mut last_failure = None;
        while let Some(task) = permits.recv().await {
            let exchange = match self.send(&task, request).await {
                Ok(exchange) => exchange,
                Err(AttemptError::Fatal(error)) => return Err(error),
                Err(error) => Exchange::new(Err(error), Default::default()).ok().context("a request was cancelled")?,
            };
            let status = exchange.status();
            submissions += u32::from(request.payload.method == Method::POST && status.is_some_and(|it| it != 429));
            let result = match &exchange.reply {
                Reply::Failed(error) => {
                    let mut error = error.clone();
                    if submissions >= MAX_SUBMISSIONS {
                        error.failure.class = Class::ClientError;
                    }
                    Err(AttemptError::Failed(error))
                }
                _ => Ok(Processed { verdict: Verdict::SiteWorks(None), encoded: Default::default() }),
            };
            let is_done = result.is_ok();
            let report = Report { status, result, ..AttemptError::Cancelled.into() };
            let _ = self.events.send(WorkerEvent::Done(task.slot, report));
            if is_done {
                return Ok(exchange);
            }
            last_failure = Some(exchange);
        }
        last_failure.context("the site is down, or has asked for a wait beyond --max-retry-after")
    }
}

impl ScheduledFetch<'_> {
    async fn send(&self, task: &Task, login: &LoginRequest) -> Result<Exchange, AttemptError> {
        let visit = Visit { target: &login.target, ..task.state.visit(self.settings) };
        let config = &self.settings.profile_for(visit.url()).request;
        let rules = BodyRules::new(visit, config, BodyUse { is_in_records: false, is_copied: false });
        let mut request = Request {
            visit,
            payload: login.payload.clone(),
            raw_body: None,
            config,
            has_own_config: false,
            headers: login.headers.clone(),
            expected: &[],
            body: BodyRules { cut_at: None, ..rules },
            route: Route { client: &task.client, is_proxied: task.is_proxied, agent: task.agent },
            elapsed: Duration::ZERO,
            on_headers: &|announced| _ = self.events.send(WorkerEvent::Headers(task.domain, announced)),
            cancel: pin!(std::future::pending()),
        };
        self.http.send(&mut request).await
    }
}
