//! The one run loop. It owns the scheduler, and carries jobs from a source to workers and from them to the writer.

mod digest;
mod domains;
mod give_up;
mod inlet;
mod intake;
mod land;
mod order;
mod release;
mod robots;
mod send;
pub mod signals;
mod stop;
mod tell;
mod trail;
mod worker;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use slab::Slab;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::digest::Digester;
use self::domains::Domains;
use self::inlet::Inlet;
use self::order::Report;
use self::release::Release;
use self::robots::RobotsCache;
use self::send::Flight;
use self::signals::Signals;
pub use self::stop::End;
use self::stop::Stopping;
use self::trail::Trail;
use self::worker::Shared;
use crate::fetch::clients::Clients;
use crate::input::Feed;
use crate::input::spool::Spool;
use crate::policy::Time;
use crate::scheduler::{Action, DomainSnapshot, JobId, Scheduler};
use crate::settings::Settings;
use crate::store::Store;
use crate::store::spares::Spares;
use crate::store::writer::{OnSynced, Writer};
use crate::watch::Watch;

const TICK: Duration = Duration::from_millis(250);
/// The loop looks at outcomes again after this many actions.
const ACTIONS_AT_ONCE: usize = 256;

/// Told when a domain's hold, pace or circuit changes.
pub type OnChange = Box<dyn FnMut(&str, DomainSnapshot)>;

pub struct Source {
    pub feed: mpsc::Receiver<Feed>,
    pub on_synced: Option<OnSynced>,
    pub on_change: Option<OnChange>,
}

/// What the runs of one command share.
pub struct Surroundings {
    pub watch: Watch,
    pub signals: Signals,
    pub deadline: Option<Instant>,
}

impl Surroundings {
    pub fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

struct Run<'a> {
    around: &'a mut Surroundings,
    shared: Arc<Shared>,
    began: Instant,
    scheduler: Scheduler,
    domains: Domains,
    spool: Spool,
    clients: Clients,
    robots: Option<RobotsCache>,
    writer: Writer,
    /// How dead letters name the output.
    output: String,
    on_change: Option<OnChange>,
    flights: Slab<Flight>,
    /// Jobs that have been tried and are waiting.
    trails: HashMap<JobId, Box<Trail>>,
    /// What earlier keepers said of domains, and when, until a job for one arrives.
    handovers: HashMap<String, (Time, DomainSnapshot)>,
    release: Option<Release>,
    /// In a fleet, nothing is sent after this.
    licensed_until: Option<Instant>,
    was_idle: bool,
    input_ended: bool,
    stopping: Option<Stopping>,
}

/// `output` is the output's name in dead letters, and `spool` the folder for waiting jobs.
pub async fn run(
    settings: Arc<Settings>,
    store: Store,
    source: Source,
    output: String,
    spool: PathBuf,
    around: &mut Surroundings,
) -> End {
    let Source { feed, on_synced, on_change } = source;
    let (reports, inbox) = mpsc::unbounded_channel();
    let spares = Spares::default();
    let digester = Digester::new(settings.clone(), store.format.clone(), spares.clone());
    let mut run = Run {
        around,
        began: Instant::now(),
        scheduler: Scheduler::new(settings.limits.clone(), rand::random()),
        domains: Domains::default(),
        spool: Spool::new(spool),
        clients: Clients::new(),
        robots: settings.robots.then(RobotsCache::default),
        shared: Arc::new(Shared::new(settings, digester, reports)),
        writer: Writer::start(store, spares, on_synced),
        output,
        on_change,
        flights: Slab::new(),
        trails: HashMap::new(),
        handovers: HashMap::new(),
        release: None,
        licensed_until: None,
        was_idle: true,
        input_ended: false,
        stopping: None,
    };
    run.turn_until_done(Inlet::new(feed), inbox).await;
    run.close().await
}

impl Run<'_> {
    async fn turn_until_done(&mut self, mut inlet: Inlet, mut inbox: mpsc::UnboundedReceiver<Report>) {
        let (mut reports, mut fed) = (Vec::new(), Vec::new());
        let mut next_tick = self.began;
        let mut alarm = std::pin::pin!(sleep_until(self.began));
        loop {
            let instant = Instant::now();
            let (now, took_input) = (instant - self.began, !fed.is_empty());
            reports.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            let has_more = self.turn(now, &mut reports, &mut fed).unwrap_or_else(|error| {
                self.stop(error.into());
                true
            });
            if instant >= next_tick {
                next_tick = instant + TICK;
                self.tick(now);
            }
            if self.is_over(instant) {
                return;
            }
            if has_more || took_input {
                // On one core the workers run only while the loop does not.
                tokio::task::yield_now().await;
            }
            let wake = self.next_wake(now).map_or(next_tick, |wake| wake.min(next_tick));
            if alarm.deadline() != wake {
                alarm.as_mut().reset(wake);
            }
            let takes_input = !self.input_ended && self.stopping.is_none() && !self.writer.is_behind();
            tokio::select! {
                biased;
                () = inlet.take(&mut fed), if takes_input => {}
                _ = inbox.recv_many(&mut reports, usize::MAX) => {}
                changed = self.writer.changed() => changed.unwrap_or_else(|error| self.abandon(error)),
                () = self.around.signals.arrival(), if self.stopping.is_none() => {}
                () = std::future::ready(()), if has_more => {}
                () = &mut alarm => {}
            }
        }
    }

    /// Takes in what has happened, then acts. Returns whether there is more to do at once.
    fn turn(&mut self, now: Time, reports: &mut Vec<Report>, fed: &mut Vec<Feed>) -> Result<bool> {
        if let Some(status) = self.around.signals.received() {
            self.stop(End::Signal(status));
        }
        for report in reports.drain(..) {
            self.take_report(now, report);
        }
        for feed in fed.drain(..) {
            self.take_feed(now, feed)?;
        }
        self.advance_release(now);
        let has_more = self.act(now)?;
        self.sync_on_running_dry();
        if self.around.watch.wants_abort() {
            self.stop(End::Stopped(anyhow!("an alert fired, and --abort-on-alert is set")));
        }
        Ok(has_more)
    }

    /// Does what the scheduler says. Returns whether it may have more to say.
    fn act(&mut self, now: Time) -> Result<bool> {
        for _ in 0..ACTIONS_AT_ONCE {
            self.pass_on_notices(now);
            let action = if self.may_send() { self.scheduler.poll(now) } else { self.scheduler.next_decided() };
            match action {
                Some(Action::Send(permit)) => self.send(now, permit)?,
                Some(Action::GiveUp { job, domain, reason, not_before }) => {
                    self.give_up(now, job, domain, reason, not_before)?
                }
                Some(Action::Cancel(domain)) => self.withdraw(domain),
                Some(Action::Stop(halt)) => self.halt(halt),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    fn may_send(&self) -> bool {
        self.stopping.is_none()
            && !self.writer.is_behind()
            && self.licensed_until.is_none_or(|until| Instant::now() < until)
    }

    /// When there is something to do even if nothing arrives.
    fn next_wake(&self, now: Time) -> Option<Instant> {
        match &self.stopping {
            Some(stopping) => Some(stopping.until),
            None if self.may_send() => self.scheduler.next_wake(now).map(|at| self.began + at),
            None => None,
        }
    }

    fn tick(&mut self, now: Time) {
        if self.around.is_past_deadline() {
            self.stop(End::at_deadline());
        }
        self.clients.close_unused(now, &self.shared.settings.network);
        self.show_progress(now);
    }
}
