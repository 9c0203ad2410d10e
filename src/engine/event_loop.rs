//! The one async loop of a run. It waits for the source, the workers, the writer, timers and signals.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::dispatcher::Dispatcher;
use super::messages::WorkerEvent;
use super::missed_items;
use super::release::Release;
use super::shutdown::{self, End, GRACE};
use super::signals::Signals;
use super::source_reader::SourceReader;
use crate::policy::Time;
use crate::process;
use crate::recipe::Skipped;
use crate::scheduler::Action;
use crate::scheduler::notice::Notice;
use crate::settings::Settings;
use crate::source::{Source, SourceEvent};
use crate::store::journal::SavedDomain;
use crate::text::{plural, safe_excerpt};
use crate::watch::event::{Event, Snapshot};

const TICK: Duration = Duration::from_millis(250);
/// After this many of the scheduler's actions, the loop looks at new events again.
const ACTIONS_PER_TURN: usize = 256;
/// A pipe is not read while its waiting jobs take more disk space than this.
const MAX_READ_AHEAD: u64 = 1023 << 20;
/// How long a job that looks logged out waits for another page to show whether the session is alive: while the run is
/// busy, and while it only waits for more input.
const LOGOUT_PATIENCE: Duration = Duration::from_secs(60);
const IDLE_LOGOUT_PATIENCE: Duration = Duration::from_secs(3);

pub struct EventLoop<'a> {
    settings: Arc<Settings>,
    dispatcher: Dispatcher<'a>,
    signals: Signals,
    deadline: Option<Instant>,
    /// The scheduler's times count from this moment.
    began: Instant,
    input_ended: bool,
    /// Why the run is stopping, and how long it still waits for the requests in flight.
    stopping: Option<(End, Instant)>,
    /// `Some` in a fleet: nothing may be sent after this time, because another worker may have the jobs by then.
    send_until: Option<Instant>,
    release: Option<Release>,
    was_idle: bool,
}

impl<'a> EventLoop<'a> {
    pub fn new(dispatcher: Dispatcher<'a>, signals: Signals, deadline: Option<Instant>) -> Self {
        Self {
            settings: dispatcher.settings.clone(),
            dispatcher,
            signals,
            deadline,
            began: Instant::now(),
            input_ended: false,
            stopping: None,
            send_until: None,
            release: None,
            was_idle: true,
        }
    }

    /// Returns how the run ended, and the waits and limits that it learned.
    pub async fn run(
        mut self,
        source: &mut dyn Source,
        worker_events: mpsc::UnboundedReceiver<WorkerEvent>,
    ) -> (End, Vec<SavedDomain>) {
        let max_read_ahead = if source.may_be_endless() { MAX_READ_AHEAD } else { u64::MAX };
        self.turn_until_done(SourceReader::start(source), worker_events, max_read_ahead).await;
        let may_finish =
            self.settings.changes.is_none() || self.dispatcher.recorder.watch.empty_run.message().is_none();
        let Dispatcher { queue, mut recorder, pool, .. } = self.dispatcher;
        let end = match self.stopping.take() {
            Some((end, _)) => end,
            None if !may_finish => End::Finished,
            None => {
                missed_items::record(&mut recorder, &pool.pipeline).await.map_or_else(End::from, |()| End::Finished)
            }
        };
        // Closing the journal of a finished run reads its marks and keys again, so these are freed first.
        drop(recorder.items);
        if matches!(end, End::Finished) {
            recorder.filter.clear();
        }
        let end = shutdown::close(&mut recorder.writer, end, may_finish, &mut self.signals, self.deadline).await;
        recorder.watch.emit(&Event::Unwritten(recorder.writer.unwritten()));
        (end, queue.into_saved_domains(self.began.elapsed()))
    }

    async fn turn_until_done(
        &mut self,
        mut source: SourceReader,
        mut workers: mpsc::UnboundedReceiver<WorkerEvent>,
        max_read_ahead: u64,
    ) {
        let mut worker_events = Vec::new();
        let mut source_events = Vec::new();
        let mut next_tick = self.began;
        let mut timer = std::pin::pin!(sleep_until(self.began));
        loop {
            let instant = Instant::now();
            let now = instant - self.began;
            let had_input = !source_events.is_empty();
            worker_events.extend(std::iter::from_fn(|| workers.try_recv().ok()));
            let is_tick = instant >= next_tick;
            if is_tick {
                next_tick = instant + TICK;
            }
            let has_more = self.turn(now, &mut worker_events, &mut source_events, is_tick).unwrap_or_else(|error| {
                self.abort(error);
                false
            });
            if self.is_over(instant) {
                return;
            }
            if has_more || had_input {
                // On one core, the workers can run only while this loop does not.
                tokio::task::yield_now().await;
            }
            let wake = self.next_wake(now).map_or(next_tick, |wake| wake.min(next_tick));
            if timer.deadline() != wake {
                timer.as_mut().reset(wake);
            }
            let Dispatcher { queue, recorder, .. } = &mut self.dispatcher;
            let has_room = !recorder.writer.is_behind() && queue.disk_bytes() < max_read_ahead;
            tokio::select! {
                biased;
                () = source.receive(&mut source_events), if has_room && !self.input_ended && self.stopping.is_none() => {}
                _ = workers.recv_many(&mut worker_events, usize::MAX) => {}
                changed = recorder.writer.changed() => changed.unwrap_or_else(|error| self.abort(error)),
                () = self.signals.arrival(), if self.stopping.is_none() => {}
                () = std::future::ready(()), if has_more => {}
                () = &mut timer => {}
            }
        }
    }

    /// Handles the events that have arrived, then acts. Returns whether there is more to do at once.
    fn turn(
        &mut self,
        now: Time,
        worker_events: &mut Vec<WorkerEvent>,
        source_events: &mut Vec<SourceEvent>,
        is_tick: bool,
    ) -> Result<bool> {
        if let Some(status) = self.signals.received() {
            self.stop(End::Signal(status));
        }
        worker_events.drain(..).try_for_each(|event| self.dispatcher.on_worker_event(now, event))?;
        source_events.drain(..).try_for_each(|event| self.on_source_event(now, event))?;
        self.advance_logins(now)?;
        self.advance_release(now)?;
        if is_tick {
            self.tick(now)?;
        }
        let has_more = self.read_stored(now)? | self.act(now)?;
        self.commit_when_idle();
        if self.dispatcher.recorder.watch.wants_abort() {
            self.stop(End::Stopped(anyhow!("an alert fired, and --abort-on-alert is set")));
        }
        Ok(has_more)
    }

    fn on_source_event(&mut self, now: Time, event: SourceEvent) -> Result<()> {
        let Dispatcher { queue, recorder, .. } = &mut self.dispatcher;
        match event {
            SourceEvent::Job { job, .. } if !self.settings.has_step_for(&job.job) => {
                let reason = format!("it belongs to the step {}, which these flags lack", safe_excerpt(&job.job.step));
                recorder.reject(job, reason);
            }
            SourceEvent::Job { job, domain } => {
                if self.settings.crawl().is_some() {
                    process::note_scope(&job.job, &recorder.filter);
                }
                queue.add(now, &job, &domain)?;
            }
            SourceEvent::SavedPage { job, url } => self.dispatcher.add_saved_page(now, job, url)?,
            SourceEvent::Invalid { job, reason } => recorder.reject(job, reason),
            SourceEvent::Domain(saved) => queue.add_saved_domain(saved),
            // A new request includes the domains of any earlier one that are still leaving, so it replaces that one.
            SourceEvent::Release(selects, answer) => self.release = Some(Release::new(queue, selects, answer)),
            SourceEvent::SendUntil(until) => self.send_until = Some(until.into()),
            SourceEvent::BeyondPageLimit(count) => recorder.count_skipped(Skipped::MaxPages, count),
            SourceEvent::Note(note) => recorder.watch.emit(&Event::Note(&note)),
            SourceEvent::End(Ok(())) => self.input_ended = true,
            SourceEvent::End(Err(error)) => self.stop(End::BadInput(error)),
        }
        Ok(())
    }

    /// Starts on the jobs whose replies may be stored. Returns whether more of them could be started at once.
    fn read_stored(&mut self, now: Time) -> Result<bool> {
        for _ in 0..ACTIONS_PER_TURN {
            if !self.dispatcher.queue.has_stored() || !self.may_send() || !self.dispatcher.read_next_stored(now)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Does what the scheduler says. Returns whether it may have more to say.
    fn act(&mut self, now: Time) -> Result<bool> {
        for _ in 0..ACTIONS_PER_TURN {
            self.pass_on_notices(now);
            let may_send = self.may_send();
            let scheduler = &mut self.dispatcher.queue.scheduler;
            scheduler.set_untried_paused(self.dispatcher.pool.is_browser_behind());
            match if may_send { scheduler.poll(now) } else { scheduler.next_decided() } {
                Some(Action::Send(permit)) => self.dispatcher.send(now, permit)?,
                Some(Action::GiveUp { job, domain, reason, not_before }) => {
                    self.dispatcher.give_up(now, job, domain, reason, not_before)?;
                }
                Some(Action::Cancel(domain)) => self.dispatcher.pool.cancel_stalled(domain),
                Some(Action::Stop(halt)) => self.stop(End::halted(halt, self.settings.limits.max_offline)),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    fn may_send(&self) -> bool {
        self.stopping.is_none()
            && !self.dispatcher.recorder.writer.is_behind()
            && !self.dispatcher.pool.is_parser_behind()
            && self.send_until.is_none_or(|until| Instant::now() < until)
    }

    /// Tells the watchers, the journal and the source what has changed in the scheduler.
    fn pass_on_notices(&mut self, now: Time) {
        let Dispatcher { queue, recorder, .. } = &mut self.dispatcher;
        while let Some(notice) = queue.scheduler.pop_notice() {
            // The journal does not keep circuits, but the next worker of a fleet needs them.
            let is_saved = self.send_until.is_some() || !matches!(notice, Notice::Circuit { .. });
            if let Some(domain) = notice.domain().filter(|_| is_saved) {
                recorder.writer.save_domain(queue.save_domain(now, domain));
            }
            let domains = &queue.domains;
            let proxy_name = &mut String::new();
            let event = match notice {
                Notice::Hold { domain, until } => {
                    Event::Hold { domain: domains.name(domain), wait: until.saturating_sub(now) }
                }
                Notice::Limit { domain, limit } => Event::Limit { domain: domains.name(domain), limit },
                Notice::CrawlDelay { .. } => continue,
                Notice::Circuit { domain, circuit } => Event::Circuit { domain: domains.name(domain), circuit, now },
                Notice::Network { up } => Event::Network { up },
                Notice::ProxyPaused { proxy, length } => {
                    *proxy_name = self.settings.network.proxies.name(proxy);
                    Event::ProxyPaused { proxy: proxy_name, length }
                }
            };
            recorder.watch.emit(&event);
        }
    }

    fn advance_logins(&mut self, now: Time) -> Result<()> {
        let resource_jobs = self.dispatcher.resource_jobs();
        let Dispatcher { logins, queue, .. } = &mut self.dispatcher;
        if let Some(release) = &self.release {
            logins.release(|domain| release.has(domain));
        }
        if self.stopping.is_some() {
            return Ok(());
        }
        let idle_patience = if self.input_ended { Duration::ZERO } else { IDLE_LOGOUT_PATIENCE };
        logins.review(now, if queue.scheduler.is_idle(resource_jobs) { idle_patience } else { LOGOUT_PATIENCE });
        if let Some(error) = self.dispatcher.act_on_logins(now)? {
            self.stop(End::Stopped(error));
        }
        Ok(())
    }

    fn advance_release(&mut self, now: Time) -> Result<()> {
        let Some(mut release) = self.release.take() else { return Ok(()) };
        release.drop_waiting_jobs(now, &mut self.dispatcher.queue, &self.dispatcher.pool)?;
        // The source must have every dead letter and every learned limit before it gives a domain away.
        if !self.dispatcher.queue.scheduler.has_decided() {
            self.pass_on_notices(now);
            release.answer(&self.dispatcher.queue, &self.dispatcher.recorder.writer);
        }
        self.release = Some(release).filter(|release| !release.is_done());
        Ok(())
    }

    /// A worker of a fleet only gets more jobs, or learns that there are none, after its last ones are committed.
    fn commit_when_idle(&mut self) {
        let was_idle = std::mem::replace(&mut self.was_idle, self.dispatcher.is_idle());
        if self.was_idle && !was_idle && self.send_until.is_some() {
            drop(self.dispatcher.recorder.writer.commit_now());
        }
    }

    fn tick(&mut self, now: Time) -> Result<()> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.stop(End::at_deadline());
        }
        let resource_jobs = self.dispatcher.resource_jobs();
        let Dispatcher { queue, pool, recorder, logins, .. } = &mut self.dispatcher;
        pool.clients.close_unused(now, &self.settings.network);
        if self.settings.crawl().is_some_and(|crawl| crawl.max_depth.is_none()) {
            queue.release_stalled_levels(now)?;
        }
        let delay = || {
            let (domain, why, until) = queue.scheduler.delay(now)?;
            Some((domain.map(|id| queue.domains.name(id)), why, until.saturating_sub(now)))
        };
        let writer_is_behind = recorder.writer.is_behind();
        recorder.watch.emit(&Event::Tick(&Snapshot {
            unfinished: (queue.unfinished() + logins.held_jobs()).saturating_sub(resource_jobs),
            in_flight: pool.in_flight() as u64,
            open_circuits: queue.scheduler.open_circuits(),
            input_ended: self.input_ended,
            bottleneck: queue.scheduler.bottleneck(now).filter(|_| !writer_is_behind && !pool.is_parser_behind()),
            writer_is_behind,
            downloads: pool.pipeline.resources.downloads.as_ref().map(|downloads| downloads.progress()),
            now,
            delay: &delay,
        }));
        Ok(())
    }

    /// When there is something to do even if no event arrives.
    fn next_wake(&self, now: Time) -> Option<Instant> {
        match &self.stopping {
            Some((_, until)) => Some(*until),
            None if self.may_send() => self.dispatcher.queue.scheduler.next_wake(now).map(|at| self.began + at),
            None => None,
        }
    }

    fn is_over(&self, instant: Instant) -> bool {
        match &self.stopping {
            Some((_, until)) => self.dispatcher.pool.may_end_unaided() == 0 || instant >= *until,
            None => self.input_ended && self.dispatcher.is_idle() && self.dispatcher.logins.held_jobs() == 0,
        }
    }

    /// Stops sending, and gives the requests in flight time to end. The first reason is the one that is reported.
    fn stop(&mut self, end: End) {
        if self.stopping.is_some() {
            return;
        }
        let in_flight = self.dispatcher.pool.may_end_unaided() as u64;
        if matches!(end, End::Signal(_)) && in_flight > 0 {
            let note =
                format!("stopping after {} in flight; a second signal stops at once", plural(in_flight, "request"));
            self.dispatcher.recorder.watch.emit(&Event::Note(&note));
        }
        self.stopping = Some((end, Instant::now() + GRACE));
    }

    /// Stops at once. When the disk fails, the requests in flight are not worth waiting for.
    fn abort(&mut self, error: Error) {
        self.stopping = Some((error.into(), Instant::now()));
    }
}
