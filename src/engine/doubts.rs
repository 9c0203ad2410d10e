//! Has the scheduler judge each successful reply before it is recorded, and deals with those that may be refusals.

use anyhow::Result;

use super::dispatcher::{Dispatcher, Ended};
use super::job_state::Purpose;
use super::pipeline::Processed;
use crate::policy::Time;
use crate::policy::class::Class;
use crate::policy::doubt::{Judgement, Look, Remedy, Sign};
use crate::process::{self, Verdict};
use crate::scheduler::Outcome;
use crate::transport::AttemptError;
use crate::transport::http::FetchError;
use crate::watch::event::Event;

pub type Attempted = Result<Processed, AttemptError>;

impl Dispatcher<'_> {
    /// Returns the request if its result stands. Otherwise the permit has been settled, and the job waits again.
    pub fn judge(&mut self, now: Time, mut ended: Ended, result: &Attempted) -> Result<Option<Ended>> {
        let Some(look) = self.look_of(&mut ended, result) else {
            if matches!(result, Err(AttemptError::Failed(error)) if is_block_pattern(error))
                && ended.permit.domain == ended.state.home()
            {
                self.go_back(&mut ended)?;
            }
            return Ok(Some(ended));
        };
        match self.queue.scheduler.judge(&mut ended.permit, &look) {
            Judgement::Accept { is_control } => {
                if is_control {
                    self.queue.set_control(ended.permit.domain, ended.state.target.clone());
                }
                return Ok(Some(ended));
            }
            // The page decides what to make of the site's real answer.
            Judgement::Reject(_) if ended.state.purpose == Purpose::Resource => return Ok(Some(ended)),
            Judgement::Reject(sign) => {
                let error = failure(sign, ended.status, result);
                let outcome = Outcome::Failed(error.failure);
                self.fail_attempt(now, Ended { class: Some(Class::Content), ..ended }, error, outcome)?;
            }
            Judgement::Doubt(sign, remedy) => {
                let error = failure(sign, ended.status, result);
                self.on_doubt(now, ended, error, remedy)?;
            }
        }
        if let Some(path) = result.as_ref().ok().and_then(|processed| processed.encoded.new_file.as_ref()) {
            // No record names the file, so a failure to delete it loses nothing.
            let _ = std::fs::remove_file(path);
        }
        Ok(None)
    }

    fn look_of(&self, ended: &mut Ended, result: &Attempted) -> Option<Look> {
        match result {
            Ok(Processed { verdict: Verdict::Page(plan), encoded }) => {
                Some(Look { is_repeatable: self.check_repeatable(ended, encoded.body_len), ..plan.look? })
            }
            Ok(Processed { verdict: Verdict::Redirect(to), .. }) => {
                let visit = ended.state.visit(&self.settings);
                let is_judged = visit.step.gives_rows() || ended.state.purpose == Purpose::Probe;
                is_judged.then(|| process::look_of_redirect(visit, &to.url))
            }
            Ok(Processed { verdict: Verdict::SiteWorks(look), .. }) => *look,
            Err(AttemptError::Failed(error)) => error.look,
            _ => None,
        }
    }

    fn on_doubt(&mut self, now: Time, mut ended: Ended, mut error: FetchError, remedy: Remedy) -> Result<()> {
        // It was not the page of `--logged-out`, so the last login has worked.
        if ended.state.purpose == Purpose::Job {
            self.logins.on_success(&ended.state, ended.permit.sent_at);
        }
        if remedy != Remedy::Refusal {
            let secrets = &self.settings.secrets;
            let url = secrets.redact(ended.state.target.url.as_str());
            let reason = ended.state.target.redact(&error.error, secrets);
            self.recorder.watch.emit(&Event::Doubt { url: &url, reason: &reason });
        }
        let domain = ended.permit.domain;
        // Another domain that gives real pages is where the job's page has moved to. One that gives none is a challenge.
        let has_moved =
            domain != ended.state.home() && (ended.state.is_for_task() || self.queue.scheduler.has_control(domain));
        let from = if has_moved { domain } else { ended.state.home() };
        if !has_moved {
            self.go_back(&mut ended)?;
        }
        if remedy == Remedy::Refusal {
            error.failure.class = Class::RateLimited;
        }
        ended.class = Some(error.failure.class);
        self.fail_attempt(now, ended, error, Outcome::Doubt { remedy, from })
    }

    /// Makes a job's next attempt start from its own URL, and not from where it was sent.
    fn go_back(&self, ended: &mut Ended) -> Result<()> {
        let was_redirected = ended.state.purpose == Purpose::Job && !ended.state.target.redirects().is_empty();
        if was_redirected { ended.state.restart(&self.settings) } else { Ok(()) }
    }
}

fn is_block_pattern(error: &FetchError) -> bool {
    error.failure.class == Class::Forbidden && matches!(error.failure.status, Some(200..300))
}

/// The failure that a reply with this sign is, if it is not recorded.
pub fn failure(sign: Sign, status: Option<u16>, result: &Attempted) -> FetchError {
    let message = match sign {
        Sign::Blank => "the page has no data, unlike the site's others",
        Sign::Repeated => "the site gave the same reply as for other URLs",
        Sign::Unusual => "the reply is unlike the site's other pages",
        Sign::Rejected => "the page lacks its content",
        Sign::BlockPage => "the site gave a block, challenge or login page instead",
        Sign::ErrorMessage => "the reply is an error message",
        Sign::CutOff => "the page is cut off: it lacks the end tags of the site's other pages",
        Sign::WrongType => "the site gave an HTML page instead of the file or JSON that was expected",
    };
    let error = FetchError::new(Class::Content, status, message);
    match result {
        Err(AttemptError::Failed(own)) => FetchError::clone(own),
        Ok(Processed { verdict: Verdict::Page(plan), .. }) => FetchError { excerpt: plan.excerpt.clone(), ..error },
        _ => error,
    }
}
