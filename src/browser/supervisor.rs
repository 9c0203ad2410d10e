//! A run's browser. It is started when the first page needs it, and replaced if it dies.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::endpoints::Endpoints;
use super::needs::{Needs, Suspects};
use super::page::{Page, Rendered, Stop};
use super::program::{BrowserProcess, BrowserProgram, MAX_HEAP_MIB};
use super::protocol::Session;
use super::tab::Tab;
use super::visitor;
use crate::policy::class::Class;
use crate::system::lock;
use crate::text::safe_excerpt;
use crate::transport::AttemptError;
use crate::transport::http::FetchError;

/// A browser that takes longer than this to start, or to open or clean a tab, is replaced.
const PATIENCE: Duration = Duration::from_secs(60);
/// After this many crashes in a row, the page is their cause, or the browser cannot run here.
const MAX_CRASHES: u32 = 3;
/// The run stops if the whole browser ends this often while one page is read.
const MAX_DEATHS: u32 = 10;
const MAX_READINGS: u32 = 5;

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
        let mut suspects = Suspects::default();
        let mut crashes = 0;
        let mut deaths = 0;
        let mut readings = 0;
        let mut error = loop {
            let (class, message) = match self.read_once(page, &mut suspects).await.map_err(AttemptError::Fatal)? {
                Ok(rendered) => return Ok(rendered),
                Err(Stop::Redirect(location)) => {
                    return Ok(Rendered { redirect: Some(location), ..Rendered::default() });
                }
                Err(Stop::Failed(error)) => break *error,
                Err(Stop::Refused(cause)) => {
                    (Class::Content, format!("the page cannot be read in the browser: {cause}"))
                }
                Err(Stop::Crashed) if !is_used_up(&mut crashes, MAX_CRASHES) => continue,
                Err(Stop::Crashed) => (
                    Class::TooLarge,
                    format!("the page keeps crashing in the browser; its scripts may use {MAX_HEAP_MIB} MiB"),
                ),
                Err(Stop::ReadAgain) if !is_used_up(&mut readings, MAX_READINGS) => continue,
                Err(Stop::ReadAgain) => {
                    (Class::Content, "in the browser, the page keeps asking sites that do not answer".into())
                }
                Err(Stop::BrowserEnded) if !is_used_up(&mut deaths, MAX_DEATHS) => continue,
                Err(Stop::BrowserEnded) => {
                    return Err(AttemptError::Fatal(anyhow!(
                        "the browser keeps ending; if memory is short, lower --tabs"
                    )));
                }
            };
            break FetchError::new(class, None, message);
        };
        // Its requests have had their retries already, and a page that hangs would hang again.
        error.failure.retryable = false;
        Err(error.into())
    }

    /// The outer error means that the browser cannot be used at all.
    async fn read_once(&self, page: &Page<'_>, suspects: &mut Suspects) -> Result<Result<Rendered, Stop>> {
        let tab = self.tab_for(page).await.context("cannot start the browser; to use another, add --browser PATH")?;
        let Some(mut tab) = tab else { return Ok(Err(Stop::BrowserEnded)) };
        let result = visitor::read(&mut tab, page, Needs::new(page, &self.endpoints, suspects)).await;
        if result.is_ok() {
            let tab = timeout(PATIENCE, tab.clean()).await.ok().flatten();
            lock(&self.running).idle_tabs.extend(tab);
        }
        Ok(result)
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
        match timeout(PATIENCE, Tab::open(&self.session().await?, &page.url)).await {
            Ok(Ok(tab)) => return Ok(Some(tab)),
            Ok(Err(Stop::Refused(cause))) => bail!("it opens no tab: {}", safe_excerpt(&cause)),
            Ok(Err(_)) => {}
            Err(_) => lock(&self.running).process = None,
        }
        Ok(None)
    }

    async fn session(&self) -> Result<Session> {
        let _starting = self.starting.lock().await;
        let mut cause = String::new();
        for _ in 0..MAX_CRASHES {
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

/// Counts one more, and says whether that makes `most`.
fn is_used_up(count: &mut u32, most: u32) -> bool {
    *count += 1;
    *count >= most
}
