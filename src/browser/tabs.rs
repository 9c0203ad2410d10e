//! A run's browser. It is started when the first page needs it, and replaced if it dies.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::endpoints::Endpoints;
use super::page::{Page, Rendered, Stop};
use super::program::{BrowserProcess, BrowserProgram, MAX_HEAP_MIB};
use super::protocol::{Session, lock};
use super::tab::Tab;
use super::visitor;
use crate::policy::class::Class;
use crate::transport::AttemptError;
use crate::transport::http::FetchError;

/// A browser that takes longer than this to start, or to open or clean a tab, is replaced.
const PATIENCE: Duration = Duration::from_secs(60);
/// After this many crashes in a row, the page is their cause, or the browser cannot run here.
const MOST_CRASHES: u32 = 3;

pub struct Browser {
    program: BrowserProgram,
    slots: Semaphore,
    running: Mutex<Running>,
    /// Only one task at a time starts a browser.
    starting: tokio::sync::Mutex<()>,
    endpoints: Mutex<Endpoints>,
}

#[derive(Default)]
struct Running {
    process: Option<(Session, BrowserProcess)>,
    idle_tabs: Vec<Tab>,
    is_stopped: bool,
}

impl Browser {
    pub fn new(program: BrowserProgram, tabs: u32) -> Self {
        let slots = Semaphore::new(tabs as usize);
        Self { program, slots, running: Mutex::default(), starting: Default::default(), endpoints: Mutex::default() }
    }

    /// Waits for a free tab, and reads the page in it.
    pub async fn render(&self, page: &Page<'_>) -> Result<Rendered, AttemptError> {
        let _slot = self.slots.acquire().await;
        for _ in 0..MOST_CRASHES {
            let Some(mut tab) = self.tab_for(page).await.map_err(AttemptError::Fatal)? else { continue };
            match visitor::read(&mut tab, page, &self.endpoints).await {
                Ok(rendered) => {
                    let tab = timeout(PATIENCE, tab.clean()).await.ok().flatten();
                    lock(&self.running).idle_tabs.extend(tab);
                    return Ok(rendered);
                }
                Err(Stop::Failed(error)) => return Err(AttemptError::Failed(error)),
                Err(Stop::Redirect(location)) => {
                    return Ok(Rendered { redirect: Some(location), ..Rendered::default() });
                }
                Err(Stop::Refused(cause)) => {
                    let message = format!("the page cannot be read in the browser: {cause}");
                    return Err(FetchError::new(Class::Content, Some(page.document.status), message).into());
                }
                Err(Stop::Crashed) => {}
            }
        }
        let message =
            format!("the page crashed {MOST_CRASHES} times in the browser; its scripts may use {MAX_HEAP_MIB} MiB");
        Err(FetchError::new(Class::TooLarge, Some(page.document.status), message).into())
    }

    /// Ends the browser for good. Pages that are still being read hold this value, so dropping it is not enough.
    pub fn stop(&self) {
        *lock(&self.running) = Running { is_stopped: true, ..Running::default() };
    }

    /// Returns `None` if the browser has died meanwhile.
    async fn tab_for(&self, page: &Page<'_>) -> Result<Option<Tab>> {
        {
            let tabs = &mut lock(&self.running).idle_tabs;
            if let Some(place) = tabs.iter().position(|tab| tab.is_for(&page.url)) {
                return Ok(Some(tabs.swap_remove(place)));
            }
            // Another origin's tab makes room for the new one.
            tabs.pop();
        }
        let session = self.session().await.context("cannot start the browser; to use another, add --browser PATH")?;
        let opened = timeout(PATIENCE, Tab::open(&session, &page.url)).await;
        if opened.is_err() {
            lock(&self.running).process = None;
        }
        Ok(opened.ok().and_then(Result::ok))
    }

    async fn session(&self) -> Result<Session> {
        let _starting = self.starting.lock().await;
        let mut cause = String::new();
        for _ in 0..MOST_CRASHES {
            let session = {
                let mut running = lock(&self.running);
                match &running.process {
                    Some((session, _)) if !session.is_closed() => return Ok(session.clone()),
                    _ if running.is_stopped => break,
                    _ => *running = Running::default(),
                }
                let (process, answers, commands) = self.program.start()?;
                running.process.insert((Session::connect(answers, commands), process)).0.clone()
            };
            if let Ok(Ok(_)) = timeout(PATIENCE, session.call::<Value>("Browser.getVersion", json!({}))).await {
                return Ok(session);
            }
            cause = lock(&self.running).process.take().map(|(_, process)| process.last_error()).unwrap_or_default();
        }
        Err(anyhow!(cause))
    }
}
