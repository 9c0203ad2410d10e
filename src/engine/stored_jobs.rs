//! The jobs whose replies are in the cache, and saved pages. They pass the scheduler by, because they ask no site.

use anyhow::Result;
use url::Url;

use super::dispatcher::Dispatcher;
use super::doubts::{self, Attempted};
use super::failure_reason::FailureReason;
use super::job_state::{JobState, Purpose};
use super::messages::Report;
use super::pipeline::{Effort, Processed};
use super::recorder::Ending;
use super::robots::Permission;
use crate::job::Target;
use crate::policy::Time;
use crate::policy::class::Class;
use crate::policy::doubt::Sign;
use crate::process::Verdict;
use crate::recipe::Skipped;
use crate::robots::Robots;
use crate::source::{QueuedJob, SAVED_PAGES};
use crate::transport::AttemptError;
use crate::watch::event::Event;

impl Dispatcher<'_> {
    /// `url` is what the page's links are resolved against.
    pub fn add_saved_page(&mut self, now: Time, mut queued: QueuedJob, url: Url) -> Result<()> {
        queued.job.step.clone_from(&self.settings.usual.recipe.first().name);
        let key = queued.job.key();
        let domain = self.queue.domain_id(now, SAVED_PAGES, || None);
        self.queue.add_stored(&JobState::new(queued, key, domain, Target::new(url)))
    }

    /// Starts to read the next job's stored reply, or passes the job on if it has none. Returns false if no job waits,
    /// or there is no room for one.
    pub fn read_next_stored(&mut self, now: Time) -> Result<bool> {
        let next = if self.pool.can_read() { self.queue.take_stored()? } else { None };
        let Some(mut state) = next else { return Ok(false) };
        let visit = state.visit(&self.settings);
        let ending = match visit.check_allowed().map(|()| self.pool.pipeline.resources.stored.find(visit)) {
            Err(reason) => Some(self.skipped(&state, reason)?),
            Ok(None) if self.is_offline() && self.is_disallowed_link(now, &state) => {
                Some(Ending::Skipped(Skipped::Robots))
            }
            Ok(None) => {
                self.unanswered(now, &mut state, FailureReason::new(Class::NotCached, None, "it is not in the cache"))?
            }
            Ok(Some(_)) if !self.is_within_page_limit(&mut state) => Some(Ending::BeyondLimit),
            Ok(Some(location)) => {
                self.pool.start_read(state, location);
                return Ok(true);
            }
        };
        self.end_stored(now, state, ending).map(|()| true)
    }

    pub fn on_stored_reply(&mut self, now: Time, slot: usize, report: Report) -> Result<()> {
        let (mut state, is_trusted) = self.pool.finish_read(slot);
        let ending = match unless_refusal(report.result, is_trusted) {
            Ok(Processed { verdict: Verdict::Page(plan), encoded }) => {
                if let Some(fetched_at) = report.fetched_at.filter(|_| state.job().saved_page().is_none()) {
                    self.recorder.watch.emit(&Event::Cached(fetched_at));
                }
                Some(Ending::Page(plan, encoded))
            }
            Ok(Processed { verdict: Verdict::Redirect(to), .. }) => {
                state.redirect(*to, Default::default());
                return self.queue.add_stored(&state);
            }
            Err(AttemptError::Failed(error) | AttemptError::LoggedOut(error)) => {
                let mut reason = FailureReason::from(*error);
                reason.clean_excerpt(&state.target, &self.settings.secrets);
                self.unanswered(now, &mut state, reason)?
            }
            Err(AttemptError::Fatal(error)) => return Err(error),
            Ok(_) | Err(AttemptError::Cancelled) => unreachable!("only jobs are read, and a read is never cancelled"),
        };
        self.end_stored(now, state, ending)
    }

    /// A job with no usable reply goes to its site. If it cannot, this returns how it ends.
    fn unanswered(&mut self, now: Time, state: &mut JobState, reason: FailureReason) -> Result<Option<Ending>> {
        if !self.is_offline() && state.job().saved_page().is_none() {
            return self.queue.send_to_site(now, state).map(|()| None);
        }
        Ok(Some(if self.is_within_page_limit(state) { Ending::Failed(reason) } else { Ending::BeyondLimit }))
    }

    fn end_stored(&mut self, now: Time, mut state: JobState, ending: Option<Ending>) -> Result<()> {
        let domain = state.home();
        ending.map_or(Ok(()), |ending| self.recorder.finish_job(now, &mut self.queue, &mut state, domain, ending))
    }

    fn is_offline(&self) -> bool {
        self.pool.pipeline.resources.stored.cache.as_ref().is_some_and(|cache| cache.is_read_only())
    }

    /// Whether the cached robots.txt explains why a crawl's link is not in the cache.
    fn is_disallowed_link(&mut self, now: Time, state: &JobState) -> bool {
        if !self.settings.robots || self.settings.crawl().is_none() || state.job().counts_for().is_none() {
            return false;
        }
        if let Permission::Unknown(origin) = self.robots.check(now, &state.target.url) {
            let robots = JobState::internal(Purpose::Robots, origin.clone(), state.home(), state.target.robots());
            self.robots.insert(now, origin, Ok(self.cached_robots(robots).unwrap_or_default()));
        }
        matches!(self.robots.check(now, &state.target.url), Permission::Disallowed)
    }

    /// This blocks, but only once for each origin, and in a run that has no requests in flight.
    fn cached_robots(&self, mut state: JobState) -> Option<Vec<Robots>> {
        let pipeline = &self.pool.pipeline;
        loop {
            let visit = state.visit(&self.settings);
            let received = pipeline.read_stored(visit, &pipeline.resources.stored.find(visit)?).ok()?;
            match pipeline.run(&state, &received, Effort::UpTo(received.rules.max_loaded)).ok()??.verdict {
                Verdict::Redirect(to) => state.target = *to,
                Verdict::Robots(rules) => return Some(rules),
                _ => return None,
            }
        }
    }
}

/// No control can be asked about a stored reply, so it fails if it looks like a refusal by itself. One that a run of ours
/// has stored was judged then, but perhaps for other fields.
fn unless_refusal(result: Attempted, is_trusted: bool) -> Attempted {
    let Ok(Processed { verdict: Verdict::Page(plan), .. }) = &result else { return result };
    match plan.look.and_then(|look| look.sign) {
        Some(Sign::BlockPage | Sign::ErrorMessage) if is_trusted => result,
        Some(sign) => Err(doubts::failure(sign, Some(200), &result).into()),
        None => result,
    }
}
