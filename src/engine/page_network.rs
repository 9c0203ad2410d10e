//! Answers the requests that a page makes in the browser: from `--cache`, from the scripts and styles that earlier
//! pages have fetched, or else through the scheduler.

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::header::{CACHE_CONTROL, EXPIRES, IF_MODIFIED_SINCE, IF_NONE_MATCH, ORIGIN, PRAGMA, SET_COOKIE, VARY};
use http::{HeaderValue, Method};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use url::Url;

use super::job_state::JobState;
use super::messages::{Fetched, Report, Resource, Task, WorkerEvent};
use super::pipeline::{Pipeline, Processed};
use crate::browser::{Network, NoReply, PageReply, PageRequest, ResourceType};
use crate::cache::{NewReply, RequestKey};
use crate::job::{AddressSpace, Payload, Target};
use crate::policy::class::Class;
use crate::policy::doubt::{Format, Look};
use crate::process::{self, Verdict};
use crate::settings::Settings;
use crate::system::lock;
use crate::transport::http::FetchError;
use crate::transport::{AttemptError, BodyRules, BodyUse, Exchange, Http, Reply, Request, Route, Transport};

/// The memory for scripts and styles, and the longest time for which one is used again.
const ASSET_BYTES: u64 = 64 << 20;
const ASSET_LIFETIME: Duration = Duration::from_secs(3600);
/// The statuses that a page gets to see, apart from 2xx. The others are retried.
const ANSWERS: [u16; 27] = [
    206, 300, 301, 302, 303, 307, 308, 400, 401, 402, 403, 404, 405, 406, 409, 410, 411, 412, 413, 414, 415, 416, 417,
    418, 422, 423, 451,
];

/// What all pages of a run share.
pub struct SharedNetwork {
    pub settings: Arc<Settings>,
    pub pipeline: Arc<Pipeline>,
    events: mpsc::UnboundedSender<WorkerEvent>,
    http: Http,
    /// The value is `None` for one that must not be used again.
    assets: moka::future::Cache<AssetKey, Option<Asset>>,
}

/// A URL, whether it gets the user's secrets, whether it may be private, and the `Origin` that it is asked for with.
type AssetKey = (Url, bool, bool, Option<HeaderValue>);

#[derive(Clone)]
struct Asset {
    fetched: Fetched,
    expires: Instant,
}

pub struct PageNetwork {
    shared: Arc<SharedNetwork>,
    page: Arc<JobState>,
    began_at: Option<AddressSpace>,
    /// The page came from `--cache`. Otherwise its data is fetched afresh, since the run may have rejected the cached data.
    is_stored: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// How often the page has made each request.
    counts: HashMap<RequestKey, u32>,
    /// What `--cache` gets if the page succeeds.
    records: Vec<NewReply>,
}

impl Network for PageNetwork {
    fn fetch(
        self: Arc<Self>,
        request: PageRequest,
    ) -> Pin<Box<dyn Future<Output = Result<PageReply, NoReply>> + Send>> {
        let resource =
            Resource { keys: self.keys_of(&request), request, page: self.page.clone(), fetched: None.into() };
        let asked_at = Instant::now().into_std();
        Box::pin(async move {
            if self.page.step(&self.shared.settings).filter.excludes(&resource.request.url) {
                return Err(NoReply::Excluded);
            }
            let log =
                self.shared.settings.data_log.as_ref().filter(|_| resource.request.resource_type == ResourceType::Data);
            let log = log.map(|log| (log, resource.request.url.clone()));
            let reply = self.answer(resource).await.map_err(|error| NoReply::Failed(Box::new(error)))?;
            if let Some((log, url)) = log.filter(|_| (200..300).contains(&reply.status) && !reply.looks_like_refusal) {
                log.add(asked_at, url, reply.body.clone());
            }
            Ok(reply)
        })
    }
}

impl PageNetwork {
    pub fn new(
        shared: Arc<SharedNetwork>,
        page: Arc<JobState>,
        began_at: Option<AddressSpace>,
        is_stored: bool,
    ) -> Self {
        // What an earlier attempt has fetched is not this page's.
        shared.settings.data_log.iter().for_each(|log| drop(log.take()));
        Self { shared, page, began_at, is_stored, progress: Mutex::default() }
    }

    pub fn take_replies(&self) -> Vec<NewReply> {
        std::mem::take(&mut lock(&self.progress).records)
    }

    /// A site may answer one request for data differently for each page, or each time.
    fn keys_of(&self, request: &PageRequest) -> Vec<RequestKey> {
        let key =
            RequestKey::new(request.method.as_str(), request.url.as_str(), request.body.as_deref().unwrap_or_default());
        let mut progress = lock(&self.progress);
        let count = progress.counts.entry(key).and_modify(|count| *count += 1).or_default();
        let own = key.with(&self.page.key.0.to_le_bytes()).with(&count.to_le_bytes());
        if request.resource_type.is_asset() { vec![key] } else { vec![own, key] }
    }

    async fn answer(&self, resource: Resource) -> Result<PageReply, FetchError> {
        let request = &resource.request;
        let is_asset = request.resource_type.is_asset() && request.method == Method::GET;
        if (self.is_stored || is_asset)
            && let Some(reply) = self.shared.stored_reply(&resource, self.began_at).await?
        {
            return Ok(reply);
        }
        let mut target = self.page.target.of_resource(request.url.clone(), self.began_at, request.is_third_party);
        target.add_cookies(request.cookies.clone());
        let fetched = if is_asset {
            self.shared.asset(resource, target).await?
        } else {
            self.shared.schedule(resource, target).await?
        };
        let mut progress = lock(&self.progress);
        progress.records.extend(fetched.record.map(Arc::unwrap_or_clone));
        Ok(fetched.reply)
    }
}

impl SharedNetwork {
    pub fn new(pipeline: Arc<Pipeline>, events: mpsc::UnboundedSender<WorkerEvent>) -> Self {
        let settings = pipeline.settings.clone();
        let http = Http::new(settings.network.clone(), pipeline.resources.storage.clone());
        let weight = |(url, ..): &AssetKey, asset: &Option<Asset>| {
            let body_len = asset.as_ref().map_or(0, |asset| asset.fetched.reply.body.len());
            u32::try_from(url.as_str().len() + body_len + 1024).unwrap_or(u32::MAX)
        };
        let assets = moka::future::Cache::builder().max_capacity(ASSET_BYTES).weigher(weight).build();
        Self { settings, pipeline, events, http, assets }
    }

    /// With `--offline`, a reply that the cache lacks is an error.
    async fn stored_reply(
        &self,
        resource: &Resource,
        began_at: Option<AddressSpace>,
    ) -> Result<Option<PageReply>, FetchError> {
        let Some(cache) = self.pipeline.resources.stored.cache.clone() else { return Ok(None) };
        let is_offline = cache.is_read_only();
        let mut reply = None;
        if let Some(offset) = resource.keys.iter().find_map(|&key| cache.find(key)) {
            let config = &self.settings.profile_for(&resource.request.url).request;
            let max_len = config.max_body_size;
            let may_be_private = config.allows_private || began_at == Some(AddressSpace::Private);
            let pipeline = self.pipeline.clone();
            let read = move || {
                let (response, came_from) = pipeline.resources.stored.read_any(offset, max_len).ok()?;
                let is_allowed = may_be_private || came_from != Some(AddressSpace::Private);
                let body = response.load_to_keep(max_len).ok().filter(|_| is_allowed)?;
                let looks_like_refusal =
                    process::look_of_resource(&response, &body).is_some_and(|look| look.sign.is_some());
                Some(PageReply { status: response.status, headers: response.headers, body, looks_like_refusal })
            };
            reply = tokio::task::spawn_blocking(read).await.ok().flatten();
        }
        match reply.filter(|reply| reply.status < 300 || ANSWERS.contains(&reply.status)) {
            None if is_offline => Err(FetchError::new(Class::NotCached, None, "it is not in the cache")),
            reply => Ok(reply),
        }
    }

    /// Pages that ask for one asset at the same time share one request.
    async fn asset(&self, resource: Resource, target: Target) -> Result<Fetched, FetchError> {
        let key = (
            target.url.clone(),
            target.is_home(),
            target.began_at == Some(AddressSpace::Private),
            resource.request.headers.get(ORIGIN).cloned(),
        );
        if self.assets.get(&key).await.flatten().is_some_and(|asset| asset.expires <= Instant::now()) {
            self.assets.invalidate(&key).await;
        }
        let mut unsent = Some((resource, target));
        let mut own = None;
        let fetch = async {
            let (resource, target) = unsent.take().expect("this runs once");
            let fetched = own.insert(self.schedule(resource, target).await?);
            Ok(lifetime(&fetched.reply)
                .map(|lifetime| Asset { fetched: fetched.clone(), expires: Instant::now() + lifetime }))
        };
        let asset = self.assets.try_get_with(key, fetch).await.map_err(Arc::<FetchError>::unwrap_or_clone)?;
        match (own.or(asset.map(|asset| asset.fetched)), unsent) {
            (Some(fetched), _) => Ok(fetched),
            (None, unsent) => {
                let (resource, target) = unsent.expect("a request that was sent has its own reply");
                self.schedule(resource, target).await
            }
        }
    }

    async fn schedule(&self, resource: Resource, target: Target) -> Result<Fetched, FetchError> {
        let resource = Arc::new(resource);
        let (end, ended) = oneshot::channel();
        let _ = self.events.send(WorkerEvent::Resource(Box::new(target), resource.clone(), end));
        let has_stopped = || FetchError::new(Class::Network, None, "the run has stopped");
        ended.await.map_err(|_| has_stopped())??;
        lock(&resource.fetched).take().ok_or_else(has_stopped)
    }

    /// Uses a permit for `resource`. Dropping the sender of `cancelled` cancels the request.
    pub async fn send(
        &self,
        task: &Task,
        resource: &Resource,
        cancelled: oneshot::Receiver<()>,
    ) -> Result<Report, AttemptError> {
        let visit = task.state.visit(&self.settings);
        let config = self.settings.profile_for(visit.url()).request_for(resource.page.step(&self.settings));
        let mut headers = resource.request.headers.clone();
        // The browser keeps no copy that a 304 could refer to.
        let _ = [IF_NONE_MATCH, IF_MODIFIED_SINCE].map(|name| headers.remove(name));
        let mut request = Request {
            visit,
            payload: Payload { method: resource.request.method.clone(), body: None },
            raw_body: resource.request.body.clone(),
            config,
            has_own_config: false,
            headers,
            expected: &ANSWERS,
            body: BodyRules::new(visit, config, BodyUse { is_in_records: false, is_copied: true }),
            route: Route { client: &task.client, is_proxied: task.is_proxied, agent: task.agent },
            elapsed: Duration::ZERO,
            on_headers: &|announced| _ = self.events.send(WorkerEvent::Headers(task.domain, announced)),
            cancel: pin!(async { drop(cancelled.await) }),
        };
        let exchange = self.http.send(&mut request).await?;
        let pipeline = self.pipeline.clone();
        let state = task.state.clone();
        let keys = resource.keys.clone();
        let max_len = config.max_body_size;
        let load = move || load(exchange, max_len, keys, &state.target, &pipeline);
        let (fetched, look) =
            tokio::task::spawn_blocking(load).await.map_err(anyhow::Error::from).map_err(AttemptError::Fatal)??;

        // Only a reply that may be a refusal is judged, and the one after it. The site's pages set the standard.
        let may_be_refusal = |format: Format| match resource.request.resource_type {
            ResourceType::Script => format == Format::Html,
            resource_type => resource_type == ResourceType::Data,
        };
        let look = look.filter(|look| look.sign.is_some() && may_be_refusal(look.format) || task.state.was_doubted());
        let look = look.map(|look| Look { job: resource.keys[resource.keys.len() - 1].0 as u32, ..look });
        let status = Some(fetched.reply.status);
        *lock(&resource.fetched) = Some(fetched);
        let result = Ok(Processed { verdict: Verdict::SiteWorks(look), encoded: Default::default() });
        Ok(Report { status, fetched_at: None, cookies: Vec::new(), result })
    }
}

/// Decompresses a reply, and makes its record. This blocks.
fn load(
    exchange: Exchange,
    max_len: u64,
    keys: Vec<RequestKey>,
    target: &Target,
    pipeline: &Pipeline,
) -> Result<(Fetched, Option<Look>), AttemptError> {
    let response = match &exchange.reply {
        Reply::Page(response) => response,
        Reply::Failed(error) => return Err(AttemptError::Failed(error.clone())),
        Reply::Redirect(..) | Reply::NotModified(_) => {
            return Err(FetchError::new(Class::Redirect, exchange.status(), "the redirect cannot be followed").into());
        }
    };
    let body =
        response.load_to_keep(max_len).map_err(|error| AttemptError::of_body(error, response.status, max_len))?;
    let look = process::look_of_resource(response, &body);
    let secrets = &pipeline.settings.secrets;
    let record = pipeline.resources.stored.record_as(keys, target, &exchange, body.len() as u64, secrets)?;
    let looks_like_refusal = look.is_some_and(|look| look.sign.is_some());
    let reply = PageReply { status: response.status, headers: response.headers.clone(), body, looks_like_refusal };
    Ok((Fetched { reply, record: record.map(Arc::new) }, look))
}

/// How long a reply may be used again, if at all (RFC 9111).
fn lifetime(reply: &PageReply) -> Option<Duration> {
    let list = |name| {
        let values = reply.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        Vec::from_iter(values.flat_map(|value| value.split(',')).map(|it| it.trim().to_ascii_lowercase()))
    };
    let directives = [list(CACHE_CONTROL), list(PRAGMA)].concat();
    let max_age = directives.iter().find_map(|it| it.strip_prefix("max-age=")?.parse().ok()).map(Duration::from_secs);
    let until_expiry = reply.headers.get(EXPIRES).map(|value| {
        let date = value.to_str().ok().and_then(|text| httpdate::parse_http_date(text).ok());
        date.and_then(|date| date.duration_since(SystemTime::now()).ok()).unwrap_or_default()
    });
    let is_forbidden = directives.iter().any(|it| it == "no-store" || it == "no-cache")
        || list(VARY).iter().any(|name| ["*", "cookie", "referer"].contains(&name.as_str()))
        || reply.headers.contains_key(SET_COOKIE);
    let lifetime = max_age.or(until_expiry).unwrap_or(ASSET_LIFETIME).min(ASSET_LIFETIME);
    (matches!(reply.status, 200 | 301 | 308) && !reply.looks_like_refusal && !is_forbidden && !lifetime.is_zero())
        .then_some(lifetime)
}
