//! Tells an expired session from pages that are forbidden to us, and decides when to log in again.
//!
//! A job whose response looks logged out is held. If a request sent after that response succeeds, the session is alive,
//! and the page itself is forbidden. It becomes a dead letter, but only after it has been tried once with a fresh login,
//! because the pages that work may be public.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use super::{DomainId, Time};

/// This many jobs that look logged out, with no success after them, mean that the session has expired.
const STREAK: usize = 10;
const MAX_LOGINS_WITHOUT_PAGE: u32 = 2;

/// What a job has been through. It travels with the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct LoginHistory {
    /// It has been sent again after a login.
    was_repeated: bool,
    /// It has looked logged out while other pages worked.
    others_worked: bool,
}

/// A job whose response looked logged out.
#[derive(Clone, Copy, Debug)]
pub struct LoggedOut<J> {
    pub job: J,
    pub history: LoginHistory,
    pub sent_at: Time,
    pub answered_at: Time,
    /// No later page can be sent until this one works, as in pagination, so none can show that the session is alive.
    pub blocks_others: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision<J> {
    /// Log in, then call [`Sessions::on_login`].
    LogIn(DomainId),
    SetPaused(DomainId, bool),
    Repeat(DomainId, J, LoginHistory),
    DeadLetter(DomainId, J),
    /// The session has expired, and there is no login or it does not help.
    Stop(DomainId),
}

#[derive(Default)]
struct Session<J> {
    /// The held jobs that no success has followed, in the order of their responses.
    unexplained: Vec<LoggedOut<J>>,
    /// The held jobs that look forbidden, and wait for a login to confirm it.
    awaiting_login: Vec<LoggedOut<J>>,
    is_paused: bool,
    logins_without_page: u32,
    /// A login has been wasted on a forbidden page, so one such page no longer causes a login at once.
    has_forbidden_pages: bool,
    /// A held job has become a dead letter with no success after it, so a second one is not a single page any more.
    has_lost_last_page: bool,
}

/// The sessions of all domains that share one login, or that have none. `J` identifies a held job.
#[derive(Default)]
pub struct Sessions<J> {
    can_log_in: bool,
    /// There are no credentials until the first login.
    needs_login: bool,
    /// A login that brings no page is not repeated unless an earlier one has worked, since it may lock the account.
    tries_once: bool,
    is_logging_in: bool,
    logged_in_at: Option<Time>,
    domains: BTreeMap<DomainId, Session<J>>,
    /// When each domain's latest successful request was sent. A domain that has had none is missing.
    last_successes: HashMap<DomainId, Time>,
    decisions: VecDeque<Decision<J>>,
}

impl<J: Copy + Default> Sessions<J> {
    pub fn new(can_log_in: bool) -> Self {
        Self { can_log_in, ..Self::default() }
    }

    /// Sessions in which the first job that is held causes a login.
    pub fn without_credentials() -> Self {
        Self { needs_login: true, ..Self::new(true) }
    }

    /// The same, for a login whose password may be wrong.
    pub fn for_password() -> Self {
        Self { tries_once: true, ..Self::without_credentials() }
    }

    /// Whether every job must be held instead of sent.
    pub fn needs_login(&self) -> bool {
        self.needs_login
    }

    pub fn next_decision(&mut self) -> Option<Decision<J>> {
        self.decisions.pop_front()
    }

    pub fn held_jobs(&self) -> usize {
        self.domains.values().map(|session| session.unexplained.len() + session.awaiting_login.len()).sum()
    }

    pub fn on_success(&mut self, domain: DomainId, sent_at: Time) {
        self.last_successes.entry(domain).and_modify(|at| *at = sent_at.max(*at)).or_insert(sent_at);
        let Some(session) = self.domains.get_mut(&domain) else { return };
        session.has_lost_last_page = false;
        if self.is_logging_in || Some(sent_at) < self.logged_in_at {
            return;
        }
        session.logins_without_page = 0;
        let explained = session.unexplained.partition_point(|held| held.answered_at <= sent_at);
        for mut held in session.unexplained.drain(..explained) {
            held.history.others_worked = true;
            if held.history.was_repeated || !self.can_log_in {
                session.has_forbidden_pages = true;
                self.decisions.push_back(Decision::DeadLetter(domain, held.job));
            } else {
                session.awaiting_login.push(held);
            }
        }
    }

    pub fn on_logged_out(&mut self, domain: DomainId, held: LoggedOut<J>) {
        let session = self.domains.entry(domain).or_default();
        let LoginHistory { was_repeated, others_worked } = held.history;
        if self.is_logging_in {
            session.unexplained.push(held);
            self.pause(domain);
        } else if Some(held.sent_at) < self.logged_in_at {
            let history = LoginHistory { was_repeated: true, others_worked };
            self.decisions.push_back(Decision::Repeat(domain, held.job, history));
        } else if was_repeated && others_worked {
            self.decisions.push_back(Decision::DeadLetter(domain, held.job));
        } else {
            session.unexplained.push(held);
            let is_first_sign = !was_repeated
                && session.unexplained.len() == 1
                && !session.has_forbidden_pages
                && session.logins_without_page == 0;
            if session.unexplained.len() >= STREAK || (self.can_log_in && is_first_sign) || self.needs_login {
                self.on_expired(domain);
            }
        }
    }

    /// Decides about the jobs that have been held for `patience`, for which no more evidence is to be expected.
    pub fn review(&mut self, now: Time, patience: Duration) {
        let is_due = |held: &LoggedOut<J>| held.answered_at + patience <= now;
        let due = self
            .domains
            .iter()
            .filter(|(_, it)| it.unexplained.first().into_iter().chain(it.awaiting_login.first()).any(is_due));
        for domain in due.map(|(&domain, _)| domain).collect::<Vec<_>>() {
            let Some(session) = self.domains.get_mut(&domain).filter(|_| !self.is_logging_in) else { return };
            let last_success = self.last_successes.get(&domain).copied().filter(|_| !session.has_lost_last_page);
            let held = &session.unexplained;
            let all_had_login = session.awaiting_login.is_empty() && held.iter().all(|it| it.history.was_repeated);
            let is_single = matches!(held[..], [only] if !only.blocks_others) && last_success.is_some();
            let others_work = is_single || held.iter().all(|held| Some(held.sent_at) < last_success);
            if others_work && (all_had_login || !self.can_log_in) {
                session.has_lost_last_page = true;
                self.decisions.extend(session.unexplained.drain(..).map(|held| Decision::DeadLetter(domain, held.job)));
            } else {
                self.on_expired(domain);
            }
        }
    }

    /// The login has succeeded, and its credentials are in use.
    pub fn on_login(&mut self, now: Time) {
        self.is_logging_in = false;
        // The jobs that waited for the first login have not been sent yet.
        let was_repeated = !std::mem::take(&mut self.needs_login);
        self.logged_in_at = Some(now);
        for (&domain, session) in &mut self.domains {
            let held = session.unexplained.drain(..).chain(session.awaiting_login.drain(..));
            let history = |held: LoggedOut<J>| LoginHistory { was_repeated, ..held.history };
            self.decisions.extend(held.map(|held| Decision::Repeat(domain, held.job, history(held))));
            if std::mem::take(&mut session.is_paused) {
                session.logins_without_page += 1;
                self.decisions.push_back(Decision::SetPaused(domain, false));
            }
        }
    }

    /// Gives back the held jobs of the domains that `selects` chooses.
    pub fn release(&mut self, selects: impl Fn(DomainId) -> bool) {
        for (&domain, session) in self.domains.iter_mut().filter(|(domain, _)| selects(**domain)) {
            let held = session.unexplained.drain(..).chain(session.awaiting_login.drain(..));
            self.decisions.extend(held.map(|held| Decision::Repeat(domain, held.job, held.history)));
        }
    }

    fn on_expired(&mut self, domain: DomainId) {
        let Some(session) = self.domains.get_mut(&domain) else { return };
        let most = if self.tries_once && self.last_successes.is_empty() { 1 } else { MAX_LOGINS_WITHOUT_PAGE };
        let is_hopeless = session.logins_without_page >= most;
        // If other domains work and this one never has, the login is not for this one.
        if is_hopeless && !self.last_successes.is_empty() && !self.last_successes.contains_key(&domain) {
            let letters = session.unexplained.drain(..).map(|held| Decision::DeadLetter(domain, held.job));
            return self.decisions.extend(letters);
        }
        if is_hopeless || !self.can_log_in {
            return self.decisions.push_back(Decision::Stop(domain));
        }
        self.pause(domain);
        self.is_logging_in = true;
        self.decisions.push_back(Decision::LogIn(domain));
    }

    fn pause(&mut self, domain: DomainId) {
        if self.domains.get_mut(&domain).is_some_and(|session| !std::mem::replace(&mut session.is_paused, true)) {
            self.decisions.push_back(Decision::SetPaused(domain, true));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq)]
    struct Outcome {
        pages: usize,
        dead: Vec<usize>,
        logins: u32,
        stopped: bool,
    }

    /// Fetches 100 pages, `width` at a time. `works` is given a page, the logins so far, and the requests since the last.
    fn run(can_log_in: bool, width: usize, works: impl Fn(usize, u32, u32) -> bool) -> Outcome {
        let mut sessions = Sessions::new(can_log_in);
        let mut outcome = Outcome::default();
        let domain = DomainId(0);
        let mut queue: VecDeque<_> = (0..100).map(|page| (page, LoginHistory::default())).collect();
        let mut now = Time::ZERO;
        let mut used = 0;
        while !outcome.stopped && (!queue.is_empty() || sessions.held_jobs() > 0) {
            let batch: Vec<_> = queue.drain(..width.min(queue.len())).collect();
            let began = now;
            let answered_at = now + Duration::from_secs(1);
            for ((job, history), order) in batch.into_iter().zip(1..) {
                let sent_at = began + Duration::from_millis(order);
                used += 1;
                if works(job, outcome.logins, used) {
                    outcome.pages += 1;
                    sessions.on_success(domain, sent_at);
                } else {
                    sessions
                        .on_logged_out(domain, LoggedOut { job, history, sent_at, answered_at, blocks_others: false });
                }
            }
            now = answered_at;
            sessions.review(now, Duration::from_secs(if queue.is_empty() { 0 } else { 60 }));
            while let Some(decision) = sessions.next_decision() {
                match decision {
                    Decision::LogIn(_) => {
                        outcome.logins += 1;
                        used = 0;
                        sessions.on_login(now);
                    }
                    Decision::Repeat(_, job, history) => queue.push_front((job, history)),
                    Decision::DeadLetter(_, job) => outcome.dead.push(job),
                    Decision::Stop(_) => outcome.stopped = true,
                    Decision::SetPaused(..) => {}
                }
            }
        }
        outcome.dead.sort();
        outcome
    }

    #[test]
    fn each_expiry_costs_one_login_and_no_page() {
        for (width, life) in [(1, 25), (8, 25), (8, 5), (50, 10), (1, 1)] {
            let want = Outcome { pages: 100, logins: 100 / life - 1, ..Outcome::default() };
            assert_eq!(run(true, width, |_, _, used| used <= life), want, "{width} at a time");
        }
    }

    #[test]
    fn forbidden_pages_are_dead_letters_and_cost_few_logins() {
        let scattered: Vec<usize> = (3..90).step_by(7).collect();
        for forbidden in [vec![0], vec![99], vec![40, 41, 42, 43], scattered] {
            for (can_log_in, width) in [(true, 1), (true, 8), (false, 1), (false, 8)] {
                let outcome = run(can_log_in, width, |page, _, _| !forbidden.contains(&page));
                assert_eq!((&outcome.dead, outcome.stopped), (&forbidden, false), "{can_log_in} {width}");
                assert!(outcome.logins <= 3, "{outcome:?}");
            }
        }
    }

    #[test]
    fn public_pages_do_not_hide_an_expiry() {
        let outcome = run(true, 8, |page, logins, _| page % 2 == 0 || page < 50 || logins > 0);
        assert_eq!(outcome, Outcome { pages: 100, logins: 1, ..Outcome::default() });
    }

    #[test]
    fn an_expiry_that_no_login_mends_stops_the_run() {
        for (width, pages) in [(1, 30), (8, 30), (8, 0), (8, 97)] {
            for (can_log_in, logins) in [(true, 2), (false, 0)] {
                let want = Outcome { pages, logins, stopped: true, dead: Vec::new() };
                assert_eq!(run(can_log_in, width, |page, _, _| page < pages), want);
            }
        }
    }
}
