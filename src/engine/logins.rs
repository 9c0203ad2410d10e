//! Holds the jobs that look logged out, and carries out what [`Sessions`] decides about them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};

use super::dispatcher::Dispatcher;
use super::job_state::JobState;
use super::queue::JobQueue;
use super::recorder::Ending;
use crate::policy::session::{Decision, LoggedOut, Sessions};
use crate::policy::{DomainId, Time};
use crate::recipe::Login;
use crate::scheduler::JobId;
use crate::settings::Settings;
use crate::watch::event::Event;

pub struct Logins {
    settings: Arc<Settings>,
    /// Domains that share a login also share each run of it.
    sessions: HashMap<Option<Login>, Sessions<JobId>>,
    /// A login that failed.
    error: Option<Error>,
}

impl Logins {
    pub fn new(settings: Arc<Settings>) -> Self {
        let rules = settings.steps().map(|step| &step.checks.login).filter(|rules| rules.is_active());
        let sessions_for = |login: &Option<Login>| match login {
            Some(Login::Form(_)) => Sessions::for_password(),
            Some(_) if settings.network.has_unfilled_files => Sessions::without_credentials(),
            _ => Sessions::new(login.is_some()),
        };
        let sessions = rules.map(|rules| (rules.method.clone(), sessions_for(&rules.method))).collect();
        Self { settings, sessions, error: None }
    }

    pub fn held_jobs(&self) -> u64 {
        self.sessions.values().map(|sessions| sessions.held_jobs() as u64).sum()
    }

    fn sessions_of(&mut self, state: &JobState) -> Option<&mut Sessions<JobId>> {
        let rules = &state.step(&self.settings).checks.login;
        if rules.is_active() { self.sessions.get_mut(&rules.method) } else { None }
    }

    /// Whether the job must be held until the first login, instead of being sent without credentials.
    pub fn must_wait(&mut self, state: &JobState) -> bool {
        !self.sessions.is_empty() && self.sessions_of(state).is_some_and(|sessions| sessions.needs_login())
    }

    pub fn on_success(&mut self, state: &JobState, sent_at: Time) {
        if let Some(sessions) = self.sessions_of(state) {
            sessions.on_success(state.home(), sent_at);
        }
    }

    pub fn hold(&mut self, now: Time, state: &JobState, sent_at: Time, queue: &mut JobQueue) -> Result<()> {
        let job = queue.put_back(state)?;
        let history = state.login_history;
        let blocks_others = state.job().lineage.as_ref().is_some_and(|lineage| lineage.is_next_page);
        if let Some(sessions) = self.sessions_of(state) {
            sessions.on_logged_out(state.home(), LoggedOut { job, history, sent_at, answered_at: now, blocks_others });
        }
        Ok(())
    }

    pub fn on_login(&mut self, now: Time, login: Login, result: Result<()>) {
        match result {
            Ok(()) => self.sessions.get_mut(&Some(login)).into_iter().for_each(|sessions| sessions.on_login(now)),
            Err(error) => self.error = Some(error),
        }
    }

    /// Decides about the jobs that have been held for `patience`.
    pub fn review(&mut self, now: Time, patience: Duration) {
        self.sessions.values_mut().for_each(|sessions| sessions.review(now, patience));
    }

    /// Returns the held jobs of some domains to the queue, so that they can be handed to another worker.
    pub fn release(&mut self, selects: impl Fn(DomainId) -> bool) {
        self.sessions.values_mut().for_each(|sessions| sessions.release(&selects));
    }
}

impl Dispatcher<'_> {
    /// Carries out the decisions about jobs that look logged out. Returns the reason if the run must stop.
    pub fn act_on_logins(&mut self, now: Time) -> Result<Option<Error>> {
        let Self { logins, queue, pool, recorder, .. } = self;
        if let Some(error) = logins.error.take() {
            return Ok(Some(error));
        }
        for (login, sessions) in &mut logins.sessions {
            while let Some(decision) = sessions.next_decision() {
                match decision {
                    Decision::SetPaused(domain, is_paused) => queue.scheduler.set_paused(now, domain, is_paused),
                    Decision::Repeat(domain, job, history) => {
                        let mut state = queue.take(job, domain)?;
                        state.login_history = history;
                        queue.restart(now, &mut state)?;
                    }
                    Decision::LogIn(domain) => {
                        let Some(login) = login else { continue };
                        pool.log_in(login.clone());
                        let domain = queue.domains.name(domain);
                        recorder.watch.emit(&Event::Note(&match login {
                            Login::Command(_) => format!("logged out of {domain}; running --login-command"),
                            Login::Form(_) => format!("logging in to {domain}"),
                        }));
                    }
                    // The job's page is forbidden while others work.
                    Decision::DeadLetter(domain, job) => {
                        let mut state = queue.take(job, domain)?;
                        let home = state.home();
                        let reason = state.last_failure.take().context("a held job has no failure")?;
                        recorder.finish_job(now, queue, &mut state, home, Ending::Failed(*reason))?;
                    }
                    Decision::Stop(domain) => return Ok(Some(expired(queue.domains.name(domain), login.as_ref()))),
                }
            }
        }
        Ok(None)
    }
}

fn expired(domain: &str, login: Option<&Login>) -> Error {
    const IF_FORBIDDEN: &str = "If the remaining pages are simply forbidden, resume without it";
    match login {
        Some(Login::Command(_)) => anyhow!(
            "two logins in a row brought no page from {domain}. Check that --login-command writes the file of -H @FILE \
             or --cookies. {IF_FORBIDDEN}"
        ),
        Some(Login::Form(_)) => {
            anyhow!("--login brought no page from {domain}. Check each --login-field. {IF_FORBIDDEN}")
        }
        None => anyhow!(
            "the session on {domain} has expired (--logged-out); log in again, or add --login or --login-command"
        ),
    }
}
