//! Reads one page as a visitor would: loads it, waits, scrolls and clicks, and takes what it then shows.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cookies::{self, TabCookies};
use super::feed::{Action, Feed, Shown};
use super::loading::Loading;
use super::needs::Needs;
use super::page::{Page, Rendered, Stop};
use super::settling::{FIRST_ROUND, Goal, Next, PAUSE, PageState, Settling};
use super::tab::{Tab, WIDTH};
use super::traffic::Traffic;
use crate::page::Selector;
use crate::policy::class::Class;
use crate::recipe::Skipped;
use crate::text;

const SCRIPT: &str = include_str!("page.js");
/// A feed that takes more scrolls and clicks than this is endless.
const MAX_ACTIONS: u32 = 20_000;
/// The browser cannot draw a taller picture.
const MAX_SCREENSHOT_HEIGHT: f64 = 32_000.0;
/// A script of ours is tried again this often if the page is replaced under it.
const MAX_INTERRUPTIONS: u32 = 5;

pub async fn read<'a>(tab: &'a mut Tab, page: &'a Page<'a>, needs: Needs<'a>) -> Result<Rendered, Stop> {
    let mut visitor = Visitor::new(Loading::new(tab, page, Traffic::new(page, needs)));
    let result = visitor.read_all().await;
    // A request that the page has had to do without may also be why `--wait-for` has not matched.
    let lacks_content = matches!(&result, Err(Stop::Failed(error)) if error.failure.class == Class::Content);
    if result.is_ok() || lacks_content {
        let has_data = visitor.has_data() && !lacks_content;
        let has_ended = page.rendering.reads_feed() && !visitor.is_at_limit();
        match visitor.loading.traffic.needs.review(has_data, has_ended, Instant::now()) {
            Err(Stop::Failed(_)) if lacks_content => {}
            reviewed => reviewed?,
        }
    }
    visitor.finish(result).await
}

struct Visitor<'a> {
    loading: Loading<'a>,
    page: &'a Page<'a>,
    /// The id of our JavaScript world, and the number of the document that it belongs to.
    world: Option<(Value, u32)>,
    state: PageState,
    feed: Feed,
    /// What shows progress in a page without items: the texts that it has had, and the responses that were captured.
    texts: HashSet<u32>,
    captured: usize,
    actions: u32,
    clicks: u32,
    batches: u64,
}

impl<'a> Visitor<'a> {
    fn new(loading: Loading<'a>) -> Self {
        Self {
            page: loading.page,
            loading,
            world: None,
            state: PageState::default(),
            feed: Feed::default(),
            texts: HashSet::new(),
            captured: 0,
            actions: 0,
            clicks: 0,
            batches: 0,
        }
    }

    async fn read_all(&mut self) -> Result<(), Stop> {
        // One at a time, since the browser refuses all of them if it dislikes one.
        for cookie in self.page.cookies.iter().filter_map(cookies::to_params) {
            let set = self.loading.tab.session.call::<Value>("Network.setCookie", cookie);
            let _ = self.loading.wait_for(set).await?;
        }
        // Going to another fragment of the URL that the tab shows would keep its old document.
        if self.page.url.fragment().is_some() {
            let blank = self.loading.tab.session.call::<Value>("Page.navigate", json!({"url": "about:blank"}));
            self.loading.wait_for(blank).await??;
        }
        let navigation: Value = self.loading.call("Page.navigate", json!({"url": self.page.url})).await?;
        if let Some(error) = navigation["errorText"].as_str() {
            return Err(Stop::Refused(error.into()));
        }
        self.settle(Goal::Load(self.page.timeout)).await?;
        if self.has_data() {
            self.loading.traffic.needs.on_data(&self.state, Instant::now());
        }
        if !self.page.rendering.reads_feed() {
            return Ok(());
        }
        self.collect(Action::Scroll).await?;
        while !self.is_at_limit() && (self.scroll().await? || self.click().await?) {}
        Ok(())
    }

    fn has_data(&self) -> bool {
        match self.page.rendering.capture {
            Some(_) => self.loading.traffic.captured_count() > 0,
            None => self.state.matches > 0 || self.feed.bytes() > 0,
        }
    }

    fn is_at_limit(&self) -> bool {
        self.page.max_batches.is_some_and(|most| self.batches >= most)
    }

    async fn settle(&mut self, goal: Goal) -> Result<(), Stop> {
        let mut settling = Settling::new(goal);
        let mut length = FIRST_ROUND;
        loop {
            self.run_round(length).await?;
            self.state = self.evaluate("state()").await?;
            length = match settling.after_round(&self.state, self.has_data(), self.loading.since_action) {
                Next::Round(length) => length,
                Next::SlowRound(length) => self.loading.wait_for(tokio::time::sleep(PAUSE)).await.map(|()| length)?,
                Next::Read => return Ok(()),
                Next::GiveUp => {
                    let limit = text::duration(self.page.timeout);
                    let message = format!("--wait-for matched nothing within --timeout ({limit})");
                    return Err(Stop::failed(Class::Content, message));
                }
            };
        }
    }

    async fn run_round(&mut self, length: Duration) -> Result<(), Stop> {
        self.loading.run_round(length).await?;
        self.draw().await?;
        // Those frames may have begun requests, whose replies belong to this round.
        if !self.loading.is_still() {
            self.loading.run_round(FIRST_ROUND).await?;
            self.draw().await?;
        }
        self.loading.spend_budget().await
    }

    /// Lets the page do what it does at once after a scroll. It hears of that only when it draws.
    async fn glance(&mut self) -> Result<(), Stop> {
        self.draw().await?;
        self.run_round(FIRST_ROUND).await
    }

    async fn draw(&mut self) -> Result<(), Stop> {
        self.loading.is_drawing = true;
        let drawn = self.evaluate("frames()").await;
        self.loading.is_drawing = false;
        drawn
    }

    /// Scrolls on. Returns false at the end of the feed.
    async fn scroll(&mut self) -> Result<bool, Stop> {
        if !self.page.rendering.scrolls {
            return Ok(false);
        }
        if self.scroll_one_step().await? {
            return Ok(true);
        }
        self.settle(Goal::Quiet).await?;
        if self.collect(Action::Scroll).await? || self.scroll_one_step().await? {
            return Ok(true);
        }
        // A page that was busy when the end came into view asks for more only if that happens again.
        for step in ["scroll(-1)", "scroll(1)"] {
            self.evaluate::<bool>(step).await?;
            self.glance().await?;
        }
        self.settle(Goal::Quiet).await?;
        self.collect(Action::Scroll).await
    }

    /// Returns false if nothing could move.
    async fn scroll_one_step(&mut self) -> Result<bool, Stop> {
        if !self.act("scroll(1)").await? {
            return Ok(false);
        }
        self.glance().await?;
        // A list may be slow to draw the rows that have come into view, and the next step would pass them over.
        if self.evaluate("isPastItems()").await? {
            self.settle(Goal::Quiet).await?;
        }
        self.collect(Action::Scroll).await.map(|_| true)
    }

    /// Clicks once. Returns whether that brought something new.
    async fn click(&mut self) -> Result<bool, Stop> {
        // A navigation may be reported before the click that caused it.
        self.loading.is_clicking = self.page.rendering.click.is_some();
        if !self.loading.is_clicking || !self.act("click()").await? {
            return Ok(false);
        }
        self.clicks += 1;
        self.settle(Goal::Quiet).await?;
        self.collect(Action::Click).await
    }

    async fn act(&mut self, call: &str) -> Result<bool, Stop> {
        self.actions += 1;
        if self.actions > MAX_ACTIONS {
            let most = text::count(MAX_ACTIONS.into());
            let message =
                format!("the feed has not ended after {most} scrolls and clicks; read less of it with --max-pages");
            return Err(Stop::failed(Class::TooLarge, message));
        }
        self.loading.begin_action();
        self.evaluate(call).await
    }

    /// Takes what the page shows now, and returns whether any of it is new.
    async fn collect(&mut self, action: Action) -> Result<bool, Stop> {
        let Some(shown) = self.evaluate::<Option<Vec<Shown>>>("items()").await? else { return Ok(false) };
        let has_items = !shown.is_empty() || self.feed.bytes() > 0;
        let new_items = self.feed.add(shown, action);
        self.page.check_size(self.feed.bytes(), "the feed's items are")?;
        if has_items && new_items == 0 {
            return Ok(false);
        }
        self.state = self.evaluate("state()").await?;
        let captured = std::mem::replace(&mut self.captured, self.loading.traffic.captured_count());
        let is_new = match self.page.rendering.capture {
            Some(_) => self.captured > captured,
            None if has_items => true,
            // A clock changes the text at any time, but only a click puts other numbers in place of the old ones.
            None if action == Action::Click => self.texts.insert(self.state.text),
            None => {
                let has_new_outline = self.texts.insert(self.state.outline ^ self.state.elements as u32);
                self.texts.insert(self.state.text) && has_new_outline
            }
        };
        if is_new && self.actions > 0 {
            self.batches += 1;
            self.loading.traffic.needs.on_data(&self.state, Instant::now());
        }
        Ok(is_new)
    }

    async fn finish(mut self, result: Result<(), Stop>) -> Result<Rendered, Stop> {
        let mut rendered = match result {
            Ok(()) => self.take_content().await?,
            Err(Stop::Redirect(location)) => {
                // Virtual time may have been granted that would now pass in the tab's next page.
                self.loading.tab.retire();
                Rendered { redirect: Some(location), ..Rendered::default() }
            }
            Err(stop) => return Err(stop),
        };
        let cookies: TabCookies = self.loading.call("Network.getCookies", json!({"urls": [self.page.url]})).await?;
        rendered.cookies = cookies.new_ones(&self.page.cookies);
        match self.evaluate::<()>("leave()").await {
            Ok(()) | Err(Stop::Redirect(_)) => Ok(rendered),
            Err(stop) => Err(stop),
        }
    }

    async fn take_content(&mut self) -> Result<Rendered, Stop> {
        #[derive(Deserialize)]
        struct Markup {
            html: Option<String>,
            lost: u64,
        }
        self.loading.begin_action();
        let screenshot = if self.page.rendering.screenshots.is_some() { Some(self.screenshot().await?) } else { None };
        let call = format!("html({}, {})", json!(self.feed.items_to_restore()), self.page.max_bytes);
        let Markup { html, lost } = self.evaluate(&call).await?;
        self.page.check_size(html.as_ref().map_or(u64::MAX, |html| html.len() as u64), "the rendered page is")?;
        if lost > 0 {
            let message = format!(
                "{lost} of the feed's items no longer match once they are side by side; choose them by class, not by position"
            );
            return Err(Stop::failed(Class::Content, message));
        }
        let captured = self.loading.traffic.take_captured();
        let has_never_clicked = self.page.rendering.click.is_some() && self.clicks == 0;
        let skipped = self.is_at_limit().then_some(Skipped::MaxPages).or(has_never_clicked.then_some(Skipped::NoClick));
        Ok(Rendered { html: html.unwrap_or_default(), captured, screenshot, skipped, ..Rendered::default() })
    }

    async fn screenshot(&mut self) -> Result<Vec<u8>, Stop> {
        let metrics: Value = self.loading.call("Page.getLayoutMetrics", json!({})).await?;
        let size = |side: &str| metrics["cssContentSize"][side].as_f64().unwrap_or(1.0).max(1.0);
        let width = size("width").min(f64::from(2 * WIDTH));
        // A taller page is drawn smaller, so that it is still whole.
        let scale = (MAX_SCREENSHOT_HEIGHT / size("height")).min(1.0);
        let clip = json!({"x": 0, "y": 0, "width": width, "height": size("height"), "scale": scale});
        let params = json!({"clip": clip, "captureBeyondViewport": true, "optimizeForSpeed": true});
        let picture: Value = self.loading.call("Page.captureScreenshot", params).await?;
        BASE64_STANDARD.decode(picture["data"].as_str().unwrap_or_default()).map_err(Stop::refused)
    }

    /// Calls one of the functions of `page.js`, in whichever document the tab shows.
    async fn evaluate<T: DeserializeOwned>(&mut self, call: &str) -> Result<T, Stop> {
        let mut interruptions = 0;
        loop {
            match self.try_evaluate(call).await {
                Err(Stop::Refused(_)) if interruptions < MAX_INTERRUPTIONS => self.world = None,
                result => return result,
            }
            interruptions += 1;
        }
    }

    async fn try_evaluate<T: DeserializeOwned>(&mut self, call: &str) -> Result<T, Stop> {
        let document = self.loading.documents;
        let (world, setup) = match self.world.take().filter(|(_, own)| *own == document) {
            Some((world, _)) => (world, String::new()),
            None => {
                let params = json!({"frameId": self.loading.tab.frame, "worldName": "scrape"});
                let mut world: Value = self.loading.call("Page.createIsolatedWorld", params).await?;
                (world["executionContextId"].take(), format!("globalThis.scrape ??= ({SCRIPT})({});", self.options()))
            }
        };
        let expression = format!("{setup}scrape.{call}");
        let params = json!({"expression": expression, "contextId": world, "returnByValue": true, "awaitPromise": true});
        self.world = Some((world, document));
        let mut answer: Value = self.loading.call("Runtime.evaluate", params).await?;
        if let Some(error) = answer["exceptionDetails"]["exception"]["description"].as_str() {
            return Err(Stop::Refused(error.lines().next().unwrap_or_default().into()));
        }
        serde_json::from_value(answer["result"]["value"].take()).map_err(Stop::refused)
    }

    fn options(&self) -> Value {
        let Page { rendering, extractor, .. } = self.page;
        let reads_page = rendering.capture.is_none();
        let fields = extractor.fields.iter().filter_map(|field| field.source.selector()?.dom_query());
        json!({
            "items": extractor.each.as_ref().and_then(Selector::dom_query).filter(|_| reads_page),
            "readsTables": extractor.reads_tables,
            "fields": Vec::from_iter(fields.filter(|_| reads_page)),
            "waitFor": rendering.wait_for,
            "click": rendering.click,
            // The elements of one document must not be taken for those of another.
            "firstId": u64::from(self.loading.documents) << 32,
        })
    }
}
