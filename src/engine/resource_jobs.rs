//! The dispatcher's part in rendering. Each request that a page makes in the browser is a job for the scheduler, which
//! limits and retries it like any other. Its end goes to the page, and not to the output.

use std::sync::Arc;

use anyhow::Result;

use super::dispatcher::Dispatcher;
use super::failure_reason::FailureReason;
use super::job_state::{JobState, NO_HOME, Purpose};
use super::messages::{Resource, ResourceEnd};
use super::pool::Stage;
use super::robots::Permission;
use crate::job::{JobKey, Target};
use crate::policy::Time;
use crate::policy::class::Class;
use crate::scheduler::Permit;
use crate::transport::http::FetchError;

impl Dispatcher<'_> {
    /// A page has arrived, and waits for a tab.
    pub fn on_rendering(&mut self, now: Time, slot: usize) {
        let request = self.pool.enter(now, slot, Stage::Rendering);
        if request.state.visit(&self.settings).is_plain_get() {
            self.queue.set_probe_target(request.permit.domain, request.state.target.clone());
        } else {
            request.permit.forbid_repeat();
        }
        self.queue.scheduler.release_early(now, &mut request.permit);
    }

    pub fn add_resource(&mut self, now: Time, target: Target, resource: Arc<Resource>, end: ResourceEnd) -> Result<()> {
        let mut state = JobState::internal(Purpose::Resource, String::new(), NO_HOME, target);
        state.key = JobKey(self.pool.resources.insert((resource, end)) as u128);
        let (domain, id) = self.queue.store_internal(now, &state)?;
        self.queue.scheduler.push_first(now, domain, id);
        Ok(())
    }

    pub fn send_resource(&mut self, now: Time, permit: Permit, state: JobState) -> Result<()> {
        let is_wanted = !self.pool.resources[state.key.0 as usize].1.is_closed();
        let permission = if self.settings.robots && is_wanted {
            self.robots.check(now, &state.target.url)
        } else {
            Permission::Allowed
        };
        let reason = match permission {
            Permission::Allowed if is_wanted => return self.pool.start(now, permit, state),
            Permission::Unknown(origin) => return self.fetch_robots_first(now, permit, &state, origin, NO_HOME),
            Permission::Unavailable(reason) => reason,
            _ => FailureReason::new(Class::Robots, None, "robots.txt disallows it"),
        };
        self.queue.scheduler.discard(now, permit);
        self.end_resource(&state, Err(reason));
        Ok(())
    }

    pub fn end_resource(&mut self, state: &JobState, result: Result<(), FailureReason>) {
        let (_, end) = self.pool.resources.remove(state.key.0 as usize);
        let _ = end.send(result.map_err(|reason| FetchError::new(reason.class, reason.status, reason.message)));
    }

    /// How many of the scheduler's jobs are there only for a page in the browser. Once that page has ended, nothing
    /// waits for them.
    pub fn resource_jobs(&self) -> u64 {
        self.pool.resources.len() as u64 + self.robots.requests_for_tasks
    }
}
