//! A page in its tab. Whatever the caller waits for, the page's requests and dialogs are answered meanwhile.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use url::{Position, Url};

use super::messages::{NoReply, PageReply, Paused, ResourceType};
use super::needs::Ticket;
use super::page::{Page, Stop};
use super::protocol::Event;
use super::tab::Tab;
use super::traffic::{Admission, Traffic};
use crate::policy::class::Class;
use crate::text;

const MAX_FRAMES: u32 = 200;
/// A page that polls faster than rounds pass has the rest of its polls fail.
const MAX_POSTPONED: usize = 64;
/// A postponed request would stop virtual time for good, so time then has to pass regardless of requests. It is granted
/// in steps that are too short for a page's own timeouts.
const STEP: Duration = Duration::from_secs(1);
/// A page that is always busy still has its timers run after this many other tasks.
const TASKS_PER_TIMER: u32 = 1000;
const ADVANCE: &str = "advance";
const PAUSE_FOR_REQUESTS: &str = "pauseIfNetworkFetchesPending";
/// The browser draws no frame while virtual time is behind real time. After this long without one, it catches up.
const FRAME_PATIENCE: Duration = Duration::from_millis(100);

pub struct Loading<'a> {
    pub tab: &'a mut Tab,
    pub page: &'a Page<'a>,
    pub traffic: Traffic<'a>,
    /// The requests that are under way, by the browser's id for each.
    waiting: HashMap<String, Ticket>,
    fetches: JoinSet<(String, Url, Result<PageReply, NoReply>)>,
    postponed: Vec<Paused>,
    /// The tab has been given the page's document.
    has_document: bool,
    /// The page is being clicked through, so another document continues the feed and is no redirect.
    pub is_clicking: bool,
    /// How many documents the tab has shown for this page.
    pub documents: u32,
    frames: u32,
    /// The caller waits for the page to draw.
    pub is_drawing: bool,
    /// The virtual time that was granted has passed.
    is_budget_spent: bool,
    /// The real time since the last command and since the last action, without the waits for replies.
    since_command: Duration,
    pub since_action: Duration,
}

impl<'a> Loading<'a> {
    pub fn new(tab: &'a mut Tab, page: &'a Page<'a>, traffic: Traffic<'a>) -> Self {
        Self {
            tab,
            page,
            traffic,
            waiting: HashMap::new(),
            fetches: JoinSet::new(),
            postponed: Vec::new(),
            has_document: false,
            is_clicking: false,
            documents: 0,
            frames: 0,
            is_drawing: false,
            is_budget_spent: true,
            since_command: Duration::ZERO,
            since_action: Duration::ZERO,
        }
    }

    /// The page is about to be scrolled or clicked, which restarts its limits.
    pub fn begin_action(&mut self) {
        self.traffic.begin_action();
        self.frames = 0;
        self.since_action = Duration::ZERO;
    }

    fn has_requests(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether the page stands still: it has no request under way, and no virtual time left.
    pub fn is_still(&self) -> bool {
        !self.has_requests() && self.is_budget_spent
    }

    pub async fn call<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<T, Stop> {
        let result = self.tab.session.call(method, params);
        self.wait_for(result).await?
    }

    pub async fn wait_for<T>(&mut self, future: impl Future<Output = T>) -> Result<T, Stop> {
        let mut future = pin!(future);
        self.since_command = Duration::ZERO;
        loop {
            if let Some(result) = self.serve_one(&mut future).await? {
                return Ok(result);
            }
        }
    }

    async fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Stop> {
        self.since_command = Duration::ZERO;
        while !is_done(self) {
            self.serve_one(std::future::pending::<()>()).await?;
        }
        Ok(())
    }

    /// Lets `length` of virtual time pass, and waits for the requests that the page makes in it.
    pub async fn run_round(&mut self, length: Duration) -> Result<(), Stop> {
        self.traffic.begin_round();
        std::mem::take(&mut self.postponed).into_iter().try_for_each(|paused| self.on_request(paused))?;
        for _ in 0..length.div_duration_f32(STEP).ceil() as u32 {
            self.spend_budget().await?;
            self.grant_time(PAUSE_FOR_REQUESTS, STEP.min(length));
        }
        self.spend_budget().await
    }

    /// Waits until the virtual time that was granted has passed, and no request is under way.
    pub async fn spend_budget(&mut self) -> Result<(), Stop> {
        self.wait_until(|this| !this.has_requests() && (this.is_budget_spent || !this.postponed.is_empty())).await?;
        if !self.is_budget_spent {
            self.tab.session.send("Emulation.setVirtualTimePolicy", policy(ADVANCE));
        }
        self.wait_until(|this| !this.has_requests() && this.is_budget_spent).await
    }

    fn grant_time(&mut self, name: &str, length: Duration) {
        let mut params = policy(name);
        params["budget"] = (length.as_millis() as u64).into();
        self.tab.session.send("Emulation.setVirtualTimePolicy", params);
        self.tab.add_virtual_time(length);
        self.is_budget_spent = false;
    }

    fn catch_up(&mut self) {
        let name = if self.postponed.is_empty() { PAUSE_FOR_REQUESTS } else { ADVANCE };
        self.grant_time(name, self.tab.lag() + STEP / 2);
    }

    /// Deals with the next thing that happens. Returns the result of `future` if that is the thing.
    async fn serve_one<T>(&mut self, future: impl Future<Output = T>) -> Result<Option<T>, Stop> {
        let began = Instant::now();
        let is_clock_running = !self.has_requests();
        let time_left = self.time_left()?;
        let give_up_at = self.waiting.values().filter_map(|request| request.give_up_at).min();
        let wake = if is_clock_running { Some(began + time_left) } else { give_up_at };
        let may_be_stuck = self.is_drawing && self.is_budget_spent;
        let mut result = None;
        tokio::select! {
            biased;
            event = self.tab.events.recv() => self.on_event(event.ok_or(Stop::BrowserEnded)?)?,
            Some(fetched) = self.fetches.join_next() => {
                let (id, url, result) = fetched.map_err(Stop::refused)?;
                self.on_result(&id, &url, result)?;
            }
            value = future => result = Some(value),
            () = tokio::time::sleep(FRAME_PATIENCE), if may_be_stuck => self.catch_up(),
            () = tokio::time::sleep_until(wake.unwrap_or(began).into()), if wake.is_some() => self.give_up_overdue(),
        }
        if is_clock_running {
            self.since_command += began.elapsed();
            self.since_action += began.elapsed();
        }
        Ok(result)
    }

    fn time_left(&self) -> Result<Duration, Stop> {
        let Page { timeout, max_time, .. } = *self.page;
        let message = match (timeout.checked_sub(self.since_command), max_time.checked_sub(self.since_action)) {
            (Some(one), Some(other)) => return Ok(one.min(other)),
            (None, _) => format!("the page's scripts did not stop within --timeout ({})", text::duration(timeout)),
            (_, None) => format!("the page did not settle within --max-time ({})", text::duration(max_time)),
        };
        Err(Stop::failed(Class::Timeout, message))
    }

    fn on_event(&mut self, Event { method, params }: Event) -> Result<(), Stop> {
        #[derive(Deserialize)]
        struct Dialog {
            r#type: String,
        }
        #[derive(Deserialize)]
        struct Navigated {
            frame: Frame,
        }
        #[derive(Deserialize)]
        struct Frame {
            id: String,
        }
        let params = params.get();
        match method.as_str() {
            "Fetch.requestPaused" => self.on_request(serde_json::from_str(params).map_err(Stop::refused)?)?,
            "Emulation.virtualTimeBudgetExpired" => self.is_budget_spent = true,
            "Page.javascriptDialogOpening" => {
                // Dismissing the question whether to leave would keep the page from doing so.
                let accepts = serde_json::from_str(params).is_ok_and(|dialog: Dialog| dialog.r#type == "beforeunload");
                self.tab.session.send("Page.handleJavaScriptDialog", json!({"accept": accepts}));
            }
            "Page.frameNavigated"
                if serde_json::from_str(params).is_ok_and(|it: Navigated| it.frame.id == self.tab.frame) =>
            {
                self.documents += 1;
            }
            "Page.frameAttached" if self.frames == MAX_FRAMES => {
                let message = format!("the page opens over {MAX_FRAMES} frames in the browser");
                return Err(Stop::failed(Class::TooLarge, message));
            }
            "Page.frameAttached" => self.frames += 1,
            "Inspector.targetCrashed" | "Inspector.detached" => return Err(Stop::Crashed),
            _ => {}
        }
        Ok(())
    }

    fn on_request(&mut self, paused: Paused) -> Result<(), Stop> {
        let id = paused.request_id.clone();
        let is_navigation = paused.resource_type == ResourceType::Document && paused.frame_id == self.tab.frame;
        // Until the page's document is asked for, requests come from the tab's previous page.
        if !self.has_document {
            self.has_document = is_navigation;
            self.answer(&id, is_navigation.then_some(&self.page.document));
            return Ok(());
        }
        let Some(request) = paused.to_request(&self.page.url) else {
            self.answer(&id, None);
            return Ok(());
        };
        let leaves = request.method == Method::GET && request.url.as_str() != &self.page.url[..Position::AfterQuery];
        if is_navigation && leaves && !self.is_clicking {
            self.answer(&id, None);
            return Err(Stop::Redirect(paused.location()));
        }
        match self.traffic.admit(&request, is_navigation, Instant::now())? {
            Admission::Fetch(ticket) => {
                let url = request.url.clone();
                let reply = self.page.network.clone().fetch(request);
                self.waiting.insert(id.clone(), ticket);
                self.fetches.spawn(async move { (id, url, reply.await) });
            }
            Admission::Stub => self.answer(&id, Some(&PageReply::blank_image())),
            Admission::Postpone if self.postponed.len() < MAX_POSTPONED => self.postponed.push(paused),
            Admission::Block | Admission::Postpone => self.answer(&id, None),
        }
        Ok(())
    }

    fn on_result(&mut self, id: &str, url: &Url, result: Result<PageReply, NoReply>) -> Result<(), Stop> {
        if let Some(request) = self.waiting.remove(id) {
            let reply = self.traffic.on_result(request, result)?;
            self.answer(id, reply.as_ref());
        } else if result.is_ok() {
            self.traffic.needs.on_late_answer(url);
        }
        Ok(())
    }

    fn give_up_overdue(&mut self) {
        let now = Instant::now();
        let overdue = self.waiting.extract_if(|_, request| request.give_up_at.is_some_and(|at| at <= now));
        for (id, request) in Vec::from_iter(overdue) {
            self.traffic.needs.on_missed(request);
            self.answer(&id, None);
        }
    }

    /// Without a reply, the page sees a network error. A navigation that fails in this way leaves the page as it is.
    fn answer(&self, id: &str, reply: Option<&PageReply>) {
        match reply {
            Some(reply) => self.tab.session.send("Fetch.fulfillRequest", reply.to_params(id)),
            None => self.tab.session.send("Fetch.failRequest", json!({"requestId": id, "errorReason": "Aborted"})),
        }
    }
}

fn policy(name: &str) -> Value {
    json!({"policy": name, "maxVirtualTimeTaskStarvationCount": TASKS_PER_TIMER})
}
