//! The pace of a domain that has one: how it climbs, cruises, is cut, and is put on trial.

use std::collections::VecDeque;
use std::time::Duration;

use super::Refusal;
use super::marks::{FEW, Mark, Refusals, Stretch};
use crate::policy::Time;

/// The share of the limit at which to cruise.
const MARGIN: f64 = 0.98;
/// While no limit is known, the pace doubles in this many seconds, and grows by at most `STEP` a page.
const DOUBLING: f64 = 0.6;
const STEP: f64 = 1.3;
/// The least wait before a faster pace is tried.
const PATIENCE: Stretch = Stretch { seconds: 3.0, pages: 6.0 };
/// That wait grows threefold each time the limit turns out the same, up to this factor.
const MOST_PATIENT: f64 = 12.0;
/// This many refusals fail a trial, and more than this under the supposed limit show it to be mistaken.
const DOUBTS: u32 = 3;
/// A trial runs at this share of the rate that was measured.
const TRIAL_PACE: f64 = 0.7;
/// After a refusal the limit is taken to be at most this share of the pace that met it.
const CUT: f64 = 0.97;
/// One an hour.
const SLOWEST: f64 = 1.0 / 3600.0;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Climbing,
    /// At 1, `progress` has used up the patience.
    Cruising {
        limit: f64,
        progress: f64,
    },
    /// Holds the rate for this many more pages. `under` is the limit that it is well under, if one was measured.
    Trial {
        pages_left: f64,
        share: f64,
        under: Option<f64>,
    },
}

/// What a refusal shows.
pub enum Verdict {
    Limited,
    /// Refusals keep coming under each limit that was measured, so it is better to look afresh at full speed.
    Mistaken,
    /// This share is refused at any pace.
    Random(f64),
}

/// A run of refusals with no page after it.
#[derive(Clone, Copy)]
pub struct Stall {
    since: Time,
    pub rounds: u32,
}

pub struct Paced {
    pub rate: f64,
    phase: Phase,
    /// Requests sent before this say nothing about the present rate.
    pub cut_at: Time,
    /// The last cut, then each point since at which the rate had grown by a twentieth.
    steps: VecDeque<Mark>,
    step_rate: f64,
    climbed_from: f64,
    last_served: Mark,
    /// The first unpaced run, which shows how much the limiter saves up.
    pub burst: Option<Stretch>,
    pub stall: Option<Stall>,
    /// The first page after the last stall.
    renewed: Mark,
    /// Seconds that the last refusal cost.
    cost: f64,
    patience: f64,
    /// The refusals that came under the supposed limit, or during this trial.
    doubts: Option<Refusals>,
}

impl Paced {
    pub fn new(mark: Mark) -> Self {
        Self {
            rate: SLOWEST,
            phase: Phase::Climbing,
            cut_at: mark.at,
            steps: VecDeque::from([mark]),
            step_rate: SLOWEST,
            climbed_from: SLOWEST,
            last_served: mark,
            burst: None,
            stall: None,
            renewed: mark,
            cost: 0.0,
            patience: 1.0,
            doubts: None,
        }
    }

    pub fn is_on_trial(&self) -> bool {
        matches!(self.phase, Phase::Trial { .. })
    }

    pub fn is_first_trial(&self) -> bool {
        matches!(self.phase, Phase::Trial { under: None, .. })
    }

    pub fn pages_since_cut(&self, mark: Mark) -> f64 {
        self.steps[0].until(mark).pages
    }

    /// Starts from what was served since `spell`, spread over that time and a pause.
    pub fn climb_after(&mut self, spell: Mark, mark: Mark, pause: Duration) {
        let Stretch { pages, seconds } = spell.until(mark);
        self.set(Phase::Climbing, pages.max(1.0) / (seconds + pause.as_secs_f64()));
        self.stall = Some(Stall { since: mark.at, rounds: 0 });
        self.burst = Some(Stretch { pages: pages.max(1.0), seconds });
        self.renewed = spell;
        self.cost = pause.as_secs_f64();
    }

    pub fn cruise(&mut self, limit: f64) {
        self.set(Phase::Cruising { limit: limit.max(SLOWEST), progress: 0.0 }, limit * MARGIN);
    }

    /// The first trial of an unpaced domain. Its replies come in bunches, so only many of them measure a rate, and
    /// the rate `achieved` may include a limiter's burst.
    pub fn try_first(&mut self, refusals: Refusals, mark: Mark, achieved: f64) {
        self.try_under(refusals, mark, achieved);
        if let Phase::Trial { pages_left, share, .. } = self.phase
            && refusals.first.until(mark).pages < FEW * 5.0
        {
            self.set(Phase::Trial { pages_left, share, under: None }, achieved / 4.0);
        }
    }

    fn try_under(&mut self, refusals: Refusals, mark: Mark, at_most: f64) {
        let (share, limit) = (refusals.share(mark), refusals.sure_rate(mark).min(at_most));
        // Long enough for random refusals to fail it three times over.
        let pages_left = (f64::from(DOUBTS) * 3.0 * (1.0 - share) / share).clamp(FEW * 4.0, 500.0);
        self.set(Phase::Trial { pages_left, share, under: Some(limit) }, limit * TRIAL_PACE);
        self.doubts = None;
        self.stall = None;
    }

    fn set(&mut self, phase: Phase, rate: f64) {
        self.phase = phase;
        self.rate = rate.max(SLOWEST);
        self.climbed_from = rate;
        self.step_rate = rate;
    }

    pub fn served(&mut self, mark: Mark, backlog: u64) {
        self.last_served = mark;
        if let Some(stall) = self.stall.take() {
            self.end_stall(stall, Mark { served: mark.served - 1, ..mark });
        }
        let wanted = match &mut self.phase {
            Phase::Climbing => self.rate * (1.0 / (self.rate * DOUBLING)).exp2(),
            Phase::Cruising { limit, progress } => {
                let pages = (*limit * PATIENCE.seconds.max(self.cost * 3.0)).max(PATIENCE.pages);
                // Near the end of the list a refusal costs more than a faster pace could save.
                if backlog as f64 > (*limit * 5.0).max(3.0) {
                    *progress += 1.0 / if *progress < 1.0 { pages * self.patience } else { pages };
                }
                // Past its patience the pace rises, gently at first, until it meets a refusal.
                let beyond = (*progress - 0.9).max(0.0);
                *limit * MARGIN * (beyond / 4.0 + beyond.powi(3) / 8.0).exp2()
            }
            Phase::Trial { pages_left, under, .. } => {
                *pages_left -= 1.0;
                if *pages_left <= 0.0 {
                    match *under {
                        Some(limit) => self.cruise(limit),
                        None => self.phase = Phase::Climbing,
                    }
                    self.doubts = None;
                    self.patience = 1.0;
                    self.steps = VecDeque::from([mark]);
                }
                return;
            }
        };
        self.rate = wanted.min(self.rate * STEP).max(SLOWEST);
        if self.rate > self.step_rate * 1.05 {
            self.step_rate = self.rate;
            self.steps.push_back(mark);
        }
    }

    /// If no page has come since the last refusal, returns how long to pause.
    pub fn stalled_again(&mut self, now: Time, refusal: Refusal) -> Option<Duration> {
        let stall = self.stall.as_mut()?;
        stall.rounds += 1;
        self.cut_at = now;
        // The pause doubles, then grows by half once a late look would waste more than a refusal does.
        let so_far = now - stall.since;
        let pause = so_far.min(so_far / 2 + refusal.first_pause * 8);
        Some(if stall.rounds > 1 { pause.max(refusal.first_pause) } else { pause }.min(refusal.longest_pause))
    }

    /// A refusal after pages were served.
    pub fn refused(&mut self, mark: Mark, announced: Option<Duration>, noise: f64) -> Verdict {
        let limit = self.measure(mark) / (1.0 - noise);
        match self.phase {
            Phase::Trial { share, under, .. } => return self.refused_on_trial(mark, share, under.is_some()),
            Phase::Climbing => {
                // A limiter that has served a whole burst again was renewed in the time that the climb first assumed.
                let is_renewed = self
                    .burst
                    .is_some_and(|burst| burst.pages >= FEW / 2.0 && self.pages_since_cut(mark) >= burst.pages * 0.9);
                self.cruise(limit.max(if is_renewed { self.climbed_from } else { 0.0 }).min(self.rate * CUT));
            }
            Phase::Cruising { limit: old, .. } if self.rate <= old => {
                let doubts = Refusals::count(&mut self.doubts, mark);
                if doubts.count > DOUBTS {
                    return if doubts.share(mark) < 0.1 {
                        Verdict::Random(doubts.share(mark))
                    } else {
                        Verdict::Mistaken
                    };
                }
                // The first doubt is most often a guess that was a little high, and an average would overcorrect.
                let limit = if doubts.count == 1 { limit.max(self.rate * 0.88) } else { limit };
                if limit < self.rate / 2.0 {
                    self.patience = 1.0;
                }
                self.cruise(limit.min(self.rate * 0.95));
            }
            // The refusal ends a look for a higher limit.
            Phase::Cruising { limit: old, .. } => {
                self.patience = if limit < old * 1.05 { MOST_PATIENT.min(self.patience * 3.0) } else { 1.0 };
                if self.rate >= old * 1.1 {
                    self.doubts = None;
                }
                self.cruise(limit.max(old * CUT).min(self.rate * CUT));
            }
        }
        self.cost = announced.unwrap_or_default().as_secs_f64();
        self.cut_at = mark.at;
        self.stall = Some(Stall { since: mark.at, rounds: 0 });
        // A few pages are measured together with the next.
        self.steps = VecDeque::from([if self.pages_since_cut(mark) < FEW { self.steps[0] } else { mark }]);
        Verdict::Limited
    }

    fn refused_on_trial(&mut self, mark: Mark, share: f64, is_decisive: bool) -> Verdict {
        let refusals = Refusals::count(&mut self.doubts, mark);
        if refusals.count < if is_decisive { DOUBTS } else { DOUBTS + 2 } {
            return Verdict::Limited;
        }
        if refusals.first.served == mark.served {
            // Nothing but refusals is no noise.
            self.phase = Phase::Climbing;
            self.stall = Some(Stall { since: refusals.first.at, rounds: 1 });
            self.doubts = None;
        } else if is_decisive {
            return Verdict::Random(share.max(refusals.share(mark)));
        } else {
            self.try_under(refusals, mark, self.rate);
        }
        self.cut_at = mark.at;
        self.steps = VecDeque::from([mark]);
        Verdict::Limited
    }

    /// The limit is at least the average since the last refusal. While we were slower than the limit, the limiter
    /// saved up no more than its burst, so it is also at least the rate over any later stretch, less that burst.
    fn measure(&self, mark: Mark) -> f64 {
        let less_burst = |step: &Mark| {
            let (Stretch { pages, seconds }, burst) = (step.until(self.last_served), self.burst?);
            (seconds > burst.seconds * 2.0).then(|| (pages + 1.0 - burst.pages) / (seconds - burst.seconds))
        };
        let Stretch { pages, seconds } = self.steps[0].until(mark);
        self.steps
            .iter()
            .filter(|step| step.served < self.last_served.served)
            .filter_map(less_burst)
            .fold(pages.max(1.0) / seconds, f64::max)
    }

    /// A long stall is the rest of a window: from one renewal to the next is the limit's own period.
    fn end_stall(&mut self, stall: Stall, mark: Mark) {
        let is_climbing = self.phase == Phase::Climbing;
        if stall.rounds >= if is_climbing { 2 } else { 4 } {
            let (rate, seconds) = (self.renewed.rate_until(mark).min(self.rate), (mark.at - stall.since).as_secs_f64());
            // One page in the time that this stall took is a rate that holds, even if the limit has just fallen.
            let rate = if self.renewed.served == mark.served { self.rate.min(seconds.recip()) } else { rate };
            self.cost = self.cost.max(seconds);
            let was_outage = rate < self.rate / 4.0;
            if is_climbing || was_outage { self.set(Phase::Climbing, rate) } else { self.cruise(rate) }
        }
        self.renewed = mark;
        self.steps.push_back(self.last_served);
    }
}
