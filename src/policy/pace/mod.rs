//! Learns how fast a domain may be asked.
//!
//! A limiter has nothing left to give at each refusal, so the pages that it served between two refusals, over the
//! time between them, are its rate. The pace cruises just under that, and now and then speeds up to see whether the
//! limit has risen. Refusals that go on however slowly we ask are not a limit: a trial at a much lower pace tells
//! them apart, and their share is ignored from then on.

mod marks;
mod paced;

use std::time::Duration;

use self::marks::{Mark, Refusals};
use self::paced::{Paced, Verdict};
use super::Time;

/// Refusals below this share are not worth slowing down for.
const NEGLIGIBLE: f64 = 0.025;
/// No larger share is put down to chance.
const MOST_NOISE: f64 = 0.6;
/// Proof of a higher rate is not kept: only a crawl is worth the refusals that looking afresh costs.
const PROVEN_AT_MOST: f64 = 16.0;

/// A refused request, and the pauses that suit it.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub sent_at: Time,
    pub announced: Option<Duration>,
    /// The pause when refusals begin.
    pub first_pause: Duration,
    /// The most that the pause grows to while they go on.
    pub longest_pause: Duration,
}

#[derive(Default)]
pub struct Pace {
    paced: Option<Box<Paced>>,
    pub quiet_until: Time,
    served: u64,
    /// The last outcomes, newest in the lowest bit; 1 is a refusal.
    history: u16,
    /// The first reply since the domain was last left alone.
    spell: Option<Mark>,
    /// Two recent marks, between which lies the rate that is being achieved.
    recent: [Mark; 2],
    /// The share of refusals that has proved to be random.
    noise: f64,
    /// How many refusals there have been beyond what that share explains, and all those since the first of them.
    excess: f64,
    lately: Option<Refusals>,
    last_wait: Mark,
    /// The pages served before each of the last two announced waits.
    runs_before_waits: [u64; 2],
    /// A rate that was served between refusals. A pace far below it has been misled by random failures.
    proven: f64,
}

impl Pace {
    /// Requests a second, if the domain is paced.
    pub fn rate(&self) -> Option<f64> {
        self.paced.as_ref().map(|paced| paced.rate)
    }

    /// If the last word of a paced domain was a refusal: how many requests sent since have been refused too.
    pub fn stalled_rounds(&self) -> Option<u32> {
        Some(self.paced.as_ref()?.stall?.rounds)
    }

    pub fn is_noisy(&self) -> bool {
        self.noise > 0.0
    }

    pub fn stop(&mut self) {
        self.paced = None;
        self.spell = None;
        self.forget_refusals();
    }

    fn forget_refusals(&mut self) {
        self.excess = 0.0;
        self.lately = None;
    }

    /// Carries on at a rate that was learned elsewhere.
    pub fn adopt(&mut self, now: Time, rate: f64) {
        self.start(now).cruise(rate);
    }

    /// The domain was left alone for a while, so a limiter has had time to save up.
    pub fn rested(&mut self) {
        self.spell = None;
    }

    /// An answer that is no refusal. `backlog` is how many URLs are waiting.
    pub fn served(&mut self, now: Time, sent_at: Time, backlog: u64) {
        self.note(now, false);
        let (mark, achieved) = (self.mark(now), self.achieved(now));
        let Some(paced) = self.paced.as_deref_mut().filter(|paced| sent_at >= paced.cut_at) else { return };
        // A domain that refused from the start has said nothing about its rate.
        let is_blind = self.served == 1;
        paced.served(mark, backlog);
        let brakes_nothing = paced.rate > achieved * 4.0 && paced.pages_since_cut(mark) > 64.0;
        let is_misled = paced.rate < self.proven / 4.0;
        if is_misled {
            // The limit may truly have fallen, so the proof fades each time it is used.
            self.proven /= 2.0;
        }
        if is_blind || brakes_nothing || is_misled {
            self.stop();
        }
    }

    /// A failure that is not, or not yet, taken for a refusal.
    pub fn failed(&mut self, now: Time) {
        self.note(now, true);
    }

    /// The circuit has opened again after a rest of this length: the failures may be a limiter's.
    pub fn relapsed(&mut self, now: Time, rest: Duration) {
        if self.paced.is_none() {
            if self.is_dense() { self.begin(now, rest) } else { self.try_slower(now) }
        }
    }

    pub fn refused(&mut self, now: Time, refusal: Refusal) {
        self.note(now, true);
        let (mark, dense) = (self.mark(now), self.is_dense());
        let Some(paced) = self.paced.as_deref_mut() else { return self.refused_unpaced(now, refusal, dense) };
        if refusal.sent_at < paced.cut_at {
            // A trial begins at the third refusal, so the rest of a limiter's first run of them arrives during it.
            if dense && paced.is_first_trial() {
                self.pause_and_begin(now, refusal);
            }
        } else if let Some(pause) = paced.stalled_again(now, refusal) {
            self.quiet_until = now + pause;
        } else if paced.is_on_trial() || self.noise == 0.0 || self.excess > 1.5 + 8.0 * self.noise {
            self.excess = 0.0;
            match paced.refused(mark, refusal.announced, self.noise) {
                Verdict::Limited => return,
                Verdict::Mistaken => {}
                Verdict::Random(share) => self.noise = share.max(self.noise * 1.2).min(MOST_NOISE),
            }
            self.stop();
        }
    }

    fn refused_unpaced(&mut self, now: Time, refusal: Refusal, dense: bool) {
        if refusal.announced.is_none() {
            if dense {
                self.pause_and_begin(now, refusal);
            } else if self.excess > 2.5 + 16.0 * self.noise {
                self.try_slower(now);
            }
        } else if self.refusals_among_last(8) >= 3 || self.is_regular(now, refusal) {
            self.pause_and_begin(now, refusal);
        }
    }

    /// An announced wait cuts a run of refusals short, so they may never look dense. But a limiter serves about as
    /// many pages after each wait, which chance does not.
    fn is_regular(&mut self, now: Time, refusal: Refusal) -> bool {
        if refusal.sent_at < self.last_wait.at {
            return false;
        }
        let (run, runs) = (self.served - self.last_wait.served, self.runs_before_waits);
        let is_regular = runs.iter().all(|&earlier| earlier > 0 && earlier.abs_diff(run) <= 1 + run / 7);
        self.last_wait = self.mark(now);
        self.runs_before_waits = [runs[1], run];
        is_regular
    }

    fn pause_and_begin(&mut self, now: Time, refusal: Refusal) {
        let pause = refusal.announced.unwrap_or(refusal.first_pause);
        self.begin(now, pause);
        self.quiet_until = now + pause;
    }

    /// Starts pacing a domain that plainly has a limit.
    fn begin(&mut self, now: Time, pause: Duration) {
        let (mark, spell) = (self.mark(now), self.spell);
        self.start(now).climb_after(spell.unwrap_or(mark), mark, pause);
    }

    fn try_slower(&mut self, now: Time) {
        let (mark, achieved) = (self.mark(now), self.achieved(now));
        let (lately, burst) = (self.lately.unwrap_or(Refusals::first(mark)), self.spell.map(|spell| spell.until(mark)));
        let paced = self.start(now);
        paced.burst = burst;
        paced.try_first(lately, mark, achieved);
    }

    fn start(&mut self, now: Time) -> &mut Paced {
        if let Some(rate) = self.lately.and_then(|lately| lately.proven_rate(self.mark(now))) {
            self.proven = rate.min(PROVEN_AT_MOST);
        }
        self.forget_refusals();
        self.paced.insert(Box::new(Paced::new(self.mark(now))))
    }

    fn note(&mut self, now: Time, refused: bool) {
        let mark = self.mark(now);
        if self.spell.is_none() && !(refused && self.served > 0) {
            self.spell = Some(mark);
            self.recent = [mark; 2];
        }
        if self.served - self.recent[1].served >= 16 {
            self.recent = [self.recent[1], mark];
        }
        self.history = self.history << 1 | u16::from(refused);
        self.served += u64::from(!refused);
        self.excess = (self.excess + f64::from(refused) - (self.noise * 1.3 + NEGLIGIBLE)).max(0.0);
        if refused {
            Refusals::count(&mut self.lately, mark);
        } else if self.excess == 0.0 {
            self.lately = None;
        }
    }

    fn mark(&self, now: Time) -> Mark {
        Mark { at: now, served: self.served }
    }

    fn achieved(&self, now: Time) -> f64 {
        self.recent[0].rate_until(self.mark(now))
    }

    /// Whether the last refusals are too many to be chance.
    fn is_dense(&self) -> bool {
        if self.noise > 0.15 {
            return self.refusals_among_last(16) >= 14;
        }
        self.refusals_among_last(5) == 5 || self.refusals_among_last(8) >= 7
    }

    fn refusals_among_last(&self, replies: u32) -> u32 {
        (self.history << (u16::BITS - replies)).count_ones()
    }
}
