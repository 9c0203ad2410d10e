//! Tells a site's real pages from refusals that arrive with status 200.
//!
//! A cheap [`Sign`] raises a doubt, and evidence from the site decides it. In a *check*, the doubtful job is requested
//! again on its own, and then a page that worked before, the *control*. The reply was a refusal if the job now gives a
//! page, or the control gives the doubtful reply too. Verdicts are remembered by the reply's shape.

mod look;
mod usual;

#[cfg(test)]
mod tests;

pub use self::look::{Data, Fingerprint, Format, Look, Sign};
pub use self::usual::FEWEST_PAGES;
use self::usual::UsualReplies;

/// A limit can refuse one request and accept the next, but not the next two.
const CONTROLS: u8 = 2;
/// A shape is trusted while it has been a real answer more than this many times as often as a refusal.
const ANSWERS_PER_REFUSAL: u32 = 4;
/// A job whose reply looks like the site's refusal gets a check of its own after this many such replies.
const REPLIES_PER_CHECK: u8 = 3;
/// A job waits for the verdict on a new shape at most this often.
const MAX_WAITS: u8 = 4;
/// With no control, a reply is the real answer after this many retries. An error in place of a site's usual pages
/// gets more, because a limit may last for a minute.
const RETRIES_WITHOUT_CONTROL: u8 = 1;
const RETRIES_OF_ERROR_WITHOUT_CONTROL: u8 = 6;
/// A blank reply that several jobs get before the site's first page waits as long as the retry with this number.
const SHARED_START_RETRY: u8 = 2;
/// A check costs about four requests. Beyond the first few, a weak sign gets one for each this many pages.
const PAGES_PER_CHECK: u32 = 50;
const FREE_CHECKS: u32 = 3;
/// The control is replaced this seldom, so that an unrecognised refusal is unlikely to become it.
const PAGES_PER_CONTROL: u32 = 61;
const MAX_SUSPECTS: usize = 32;

/// What to do with a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judgement {
    /// It is what it claims to be.
    Accept {
        /// It is the site's control from now on.
        is_control: bool,
    },
    /// It is the site's real answer, but not the page that was asked for.
    Reject(Sign),
    /// It must not be recorded, and its job is requested again.
    Doubt(Sign, Remedy),
}

/// How a doubt is to be decided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// The job waits for a check.
    Check,
    /// There is no control, so the job is retried after a backoff. This is the retry's number, counted from 0.
    Retry(u8),
    /// Such replies have been refusals, so this one is treated like a 429.
    Refusal,
}

/// What a job remembers of its doubtful replies.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobDoubt {
    last: Fingerprint,
    replies: u8,
    /// A check is under way for it, or has shown its last reply to be the real answer.
    is_checked: bool,
    is_cleared: bool,
}

impl JobDoubt {
    pub fn checked(self) -> Self {
        Self { is_checked: true, ..self }
    }

    pub fn after_check(self, is_answer: bool) -> Self {
        Self { is_checked: false, is_cleared: self.is_checked && is_answer, ..self }
    }
}

/// A shape that has been in doubt.
struct Suspect {
    last: Fingerprint,
    /// The first job that had the body of `last`.
    first_job: u32,
    refusals: u32,
    answers: u32,
}

impl Suspect {
    fn is_trusted(&self) -> bool {
        self.answers > self.refusals.saturating_mul(ANSWERS_PER_REFUSAL)
    }

    /// Whether a control that once gave `own` has given this suspect's reply instead.
    fn has_replaced(&self, own: Fingerprint, now: Fingerprint) -> bool {
        let is_nearer = now.shape != own.shape || now.len.abs_diff(self.last.len) < now.len.abs_diff(own.len);
        now.body != own.body && (now.body == self.last.body || now.shape == self.last.shape && is_nearer)
    }
}

/// The step that a check has reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// The job is being requested again.
    Job,
    /// It gave a reply of this shape again, and this many controls are left to ask for.
    Controls { shape: u32, left: u8 },
    /// The check is over, and has or has not shown the reply to be the real answer.
    Ended { is_answer: bool },
}

/// What the short blank replies before a site's first page have shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Start {
    #[default]
    NoReply,
    /// Each has had a body of its own.
    Single,
    Shared,
    /// A shared one came again after the pause, so they are taken as they come.
    Blank,
}

/// What one site's replies have shown.
#[derive(Default)]
pub struct SiteReplies {
    usual: UsualReplies,
    /// What the control gave when it worked.
    control: Option<Fingerprint>,
    suspects: Vec<Suspect>,
    checks: u32,
    start: Start,
    pub check: Option<Check>,
}

impl SiteReplies {
    pub fn has_control(&self) -> bool {
        self.control.is_some()
    }

    pub fn has_given_page(&self) -> bool {
        self.usual.pages() > 0
    }

    /// Judges the reply to a job. `doubt` is what the job remembers, and `is_probe` says that the limiter sent it to a
    /// site that may be closed.
    pub fn judge(&mut self, look: &Look, doubt: &mut Option<JobDoubt>, is_probe: bool) -> Judgement {
        if self.usual.is_cut_off(look) {
            return Judgement::Reject(Sign::CutOff);
        }
        let sign = self.sign_of(look, *doubt);
        let is_of_other =
            |suspect: &Suspect| suspect.last.body == look.fingerprint.body && suspect.first_job != look.job;
        let is_shared = self.usual.others_with(look) > 0 || self.suspects.iter().any(is_of_other);
        self.usual.add_recent(look);
        let Some(sign) = sign else { return self.accept_page(look, doubt) };
        let reply = look.fingerprint;
        let earlier = doubt.filter(|doubt| doubt.last.shape == reply.shape).unwrap_or_default();
        let has_control = self.control.is_some();
        let retries = match sign {
            Sign::Rejected if !look.is_indirect => RETRIES_WITHOUT_CONTROL,
            _ if self.has_given_page() => RETRIES_OF_ERROR_WITHOUT_CONTROL,
            _ => RETRIES_WITHOUT_CONTROL,
        };
        let suspect = self.suspect(reply, look.job);
        let is_retried_out = !has_control && suspect.refusals == 0 && earlier.replies >= retries;
        suspect.answers += u32::from(is_retried_out);
        // Just above a limit, a check can pass by chance. So it takes two to clear what has been a refusal.
        let is_cleared = earlier.is_cleared && (suspect.refusals == 0 || earlier.replies > 2 * REPLIES_PER_CHECK);
        if is_cleared || suspect.is_trusted() {
            let stands_in = look.is_indirect || is_shared;
            return match sign {
                Sign::Rejected | Sign::WrongType => Judgement::Reject(sign),
                Sign::BlockPage | Sign::ErrorMessage if stands_in => Judgement::Reject(sign),
                _ => Judgement::Accept { is_control: false },
            };
        }
        let is_known = suspect.refusals > 0;
        let is_checked = doubt.is_some_and(|doubt| doubt.is_checked) && self.check == Some(Check::Job) && has_control;
        let replies =
            doubt.map_or(0, |doubt| doubt.replies).saturating_add(u8::from(is_checked || !is_probe || !is_known));
        *doubt = Some(JobDoubt { last: reply, replies, is_checked, is_cleared: false });
        if is_checked {
            self.check = Some(Check::Controls { shape: reply.shape, left: CONTROLS });
        }
        let is_due = if is_known || replies > MAX_WAITS { !is_probe && replies % REPLIES_PER_CHECK == 0 } else { true };
        let remedy = match has_control {
            true if is_checked || is_due && replies < u8::MAX => Remedy::Check,
            false if !is_known && replies <= retries => Remedy::Retry(replies - 1),
            _ => Remedy::Refusal,
        };
        Judgement::Doubt(sign, remedy)
    }

    /// Goes on with the check of a job whose page had to make requests of its own first, which ended that check.
    pub fn resume_check(&mut self, doubt: Option<JobDoubt>) {
        self.check = self.check.or(doubt.is_some_and(|doubt| doubt.is_checked).then_some(Check::Job));
    }

    /// Whether a short blank reply that came before the site's first page has been given to several jobs, and they have
    /// not been retried yet. The other jobs then wait, as they would only get it too.
    pub fn may_be_blocked_from_start(&self) -> bool {
        self.start == Start::Shared && !self.has_given_page()
    }

    /// Judges a short blank reply before the site's first page, when there is no control and nothing to compare it with.
    /// It is retried once if it `is_early` among the site's replies, and after a longer pause if other jobs have had it.
    pub fn judge_at_start(&mut self, look: &Look, doubt: &mut Option<JobDoubt>, is_early: bool) -> Option<Judgement> {
        let is_shared = self.usual.others_with(look) > 0;
        let had = doubt.map_or(0, |doubt| doubt.replies);
        let wanted = if is_shared { 2 } else { u8::from(is_early || self.start == Start::NoReply) };
        if had == 2 {
            self.start = Start::Blank;
        }
        if self.start == Start::Blank || had >= wanted {
            return None;
        }
        self.start = if is_shared { Start::Shared } else { self.start.max(Start::Single) };
        self.usual.add_recent(look);
        *doubt = Some(JobDoubt { last: look.fingerprint, replies: wanted, ..JobDoubt::default() });
        Some(Judgement::Doubt(Sign::Blank, Remedy::Retry(if is_shared { SHARED_START_RETRY } else { 0 })))
    }

    /// Limits the current check to one control if the site has given only one page, since a second would be a large
    /// share of its requests. Call it only when no other job of the site waits.
    pub fn shorten_check(&mut self) {
        if let (Some(Check::Controls { left, .. }), 1) = (&mut self.check, self.usual.pages()) {
            *left = 1;
        }
    }

    fn sign_of(&self, look: &Look, doubt: Option<JobDoubt>) -> Option<Sign> {
        let Fingerprint { shape, body, .. } = look.fingerprint;
        let was_doubted = doubt.is_some_and(|doubt| doubt.last.body == body)
            || look.data != Data::Answer && self.suspects.iter().any(|suspect| suspect.last.body == body);
        let sign = self.usual.sign_of(look).or(was_doubted.then_some(Sign::Repeated))?;
        let has_control = self.control.is_some_and(|control| control.body != body);
        let is_affordable = self.checks < FREE_CHECKS + self.usual.pages() / PAGES_PER_CHECK
            || self.suspects.iter().any(|suspect| suspect.last.shape == shape || suspect.refusals > 0);
        (!sign.needs_control() || has_control && is_affordable).then_some(sign)
    }

    fn accept_page(&mut self, look: &Look, doubt: &mut Option<JobDoubt>) -> Judgement {
        if look.format == Format::Redirect {
            return Judgement::Accept { is_control: false };
        }
        if let Some(doubt) = doubt.take().filter(|doubt| doubt.last.body != look.fingerprint.body) {
            self.add_verdict(doubt.last.shape, false);
        }
        // A blank page before the first with data may be a refusal, so it must not set the standard.
        if look.data == Data::Blank {
            return Judgement::Accept { is_control: false };
        }
        self.usual.add_page(look);
        let is_due = self.control.is_none() || self.usual.pages().is_multiple_of(PAGES_PER_CONTROL);
        let is_control = is_due && look.is_repeatable;
        if is_control {
            self.control = Some(look.fingerprint);
        }
        Judgement::Accept { is_control }
    }

    /// The suspect of this reply's shape, which is added if there is none.
    fn suspect(&mut self, reply: Fingerprint, job: u32) -> &mut Suspect {
        let place = self.suspects.iter().position(|suspect| suspect.last.shape == reply.shape);
        let suspect = match place.map(|place| self.suspects.remove(place)) {
            Some(known) if known.last.body == reply.body => Suspect { last: reply, ..known },
            Some(known) => Suspect { last: reply, first_job: job, ..known },
            None => {
                self.checks = self.checks.saturating_add(1);
                Suspect { last: reply, first_job: job, refusals: 0, answers: 0 }
            }
        };
        if self.suspects.len() == MAX_SUSPECTS {
            self.suspects.remove(0);
        }
        self.suspects.push(suspect);
        self.suspects.last_mut().expect("one was just added")
    }

    fn add_verdict(&mut self, shape: u32, is_answer: bool) {
        if let Some(suspect) = self.suspects.iter_mut().find(|suspect| suspect.last.shape == shape) {
            let count = if is_answer { &mut suspect.answers } else { &mut suspect.refusals };
            *count = count.saturating_add(1);
        }
    }

    /// Judges the reply to a control, whoever asked for it.
    pub fn judge_control(&mut self, look: &Look) -> Judgement {
        let has_replaced = |suspect: &&Suspect| {
            let is_answer = suspect.is_trusted() && look.format == Format::Redirect;
            !is_answer && self.control.is_some_and(|own| suspect.has_replaced(own, look.fingerprint))
        };
        let refusal = self.suspects.iter().rev().find(has_replaced).map(|suspect| suspect.last.shape);
        // The control is the end of its job's redirects, so a redirect in its place leads to the doubtful page too.
        let checked = if let Some(Check::Controls { shape, .. }) = self.check { Some(shape) } else { None };
        let is_changed = self.control.is_some_and(|own| own.shape != look.fingerprint.shape)
            && (look.format == Format::Redirect || look.sign.is_some());
        if let Some(shape) = checked.filter(|_| is_changed).or(refusal) {
            self.add_verdict(shape, false);
            self.on_control_failed(false);
            return Judgement::Doubt(Sign::Repeated, Remedy::Refusal);
        }
        if let Some(Check::Controls { shape, left }) = self.check {
            self.check = Some(Check::Controls { shape, left: left - 1 });
            if left == 1 {
                self.add_verdict(shape, true);
                self.check = Some(Check::Ended { is_answer: true });
            }
        }
        Judgement::Accept { is_control: false }
    }

    /// Ends a check without a verdict. A control that `is_gone`, such as an expired link, is not used again.
    pub fn on_control_failed(&mut self, is_gone: bool) {
        self.control.take_if(|_| is_gone);
        if let Some(Check::Controls { .. }) = self.check {
            self.check = Some(Check::Ended { is_answer: false });
        }
    }
}
