//! One tab. It has a browser context of its own, and so its own process, cookies and storage.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::{Origin, Url};

use super::page::Stop;
use super::protocol::{Event, Session};

pub const WIDTH: u32 = 1280;
const HEIGHT: u32 = 1024;
/// A tab's process grows with the pages that it has shown, so it is replaced after this many.
const PAGES_PER_TAB: u32 = 100;

pub struct Tab {
    pub session: Session,
    pub events: mpsc::UnboundedReceiver<Event>,
    /// The id of its main frame.
    pub frame: String,
    origin: Origin,
    pages: u32,
    /// The time that the pages' clock shows, at most.
    virtual_time: Instant,
    context: Context,
}

/// Dropping it closes the tab, even one that hangs.
struct Context {
    browser: Session,
    id: Value,
}

impl Drop for Context {
    fn drop(&mut self) {
        self.browser.send("Target.disposeBrowserContext", json!({"browserContextId": self.id}));
    }
}

impl Tab {
    /// Opens a tab for pages of the origin of `url`.
    pub async fn open(browser: &Session, url: &Url) -> Result<Self, Stop> {
        let mut created: Value = browser.call("Target.createBrowserContext", json!({})).await?;
        let context = Context { browser: browser.clone(), id: created["browserContextId"].take() };
        browser.send("Browser.setDownloadBehavior", json!({"behavior": "deny", "browserContextId": context.id}));
        let params = json!({"url": "about:blank", "browserContextId": context.id, "width": WIDTH, "height": HEIGHT});
        let target: Value = browser.call("Target.createTarget", params).await?;
        let frame = target["targetId"].as_str().unwrap_or_default().to_owned();
        let attached: Value =
            browser.call("Target.attachToTarget", json!({"targetId": frame, "flatten": true})).await?;
        let (session, events) = browser.attach(attached["sessionId"].as_str().unwrap_or_default().into());
        session.send("Inspector.enable", json!({}));
        session.send("Page.enable", json!({}));
        session.call::<Value>("Fetch.enable", json!({})).await?;
        Ok(Self { session, events, frame, origin: url.origin(), pages: 0, virtual_time: Instant::now(), context })
    }

    pub fn is_for(&self, url: &Url) -> bool {
        self.origin == url.origin() && !self.session.is_closed()
    }

    /// Keeps the tab from being used for another page.
    pub fn retire(&mut self) {
        self.pages = PAGES_PER_TAB;
    }

    pub fn add_virtual_time(&mut self, length: Duration) {
        self.virtual_time += length;
    }

    /// How far virtual time is behind real time.
    pub fn lag(&self) -> Duration {
        self.virtual_time.elapsed()
    }

    /// Removes what a page has stored, so that the next one does not depend on it. Returns `None` if the tab is used up.
    pub async fn clean(mut self) -> Option<Self> {
        self.pages += 1;
        if self.pages >= PAGES_PER_TAB {
            return None;
        }
        let cookies =
            self.context.browser.call::<Value>("Storage.clearCookies", json!({"browserContextId": self.context.id}));
        let params = json!({"origin": self.origin.ascii_serialization(), "storageTypes": "local_storage,indexeddb"});
        self.session.call::<Value>("Storage.clearDataForOrigin", params).await.ok()?;
        cookies.await.ok().map(|_| self)
    }
}
