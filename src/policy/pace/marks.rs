//! Counts of pages over time, from which rates are measured.

use crate::policy::Time;

/// Fewer pages than this are too few to measure a rate by.
pub const FEW: f64 = 6.0;

/// How many pages had been served by some moment.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mark {
    pub at: Time,
    pub served: u64,
}

/// What lies between two marks.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub pages: f64,
    pub seconds: f64,
}

impl Mark {
    pub fn until(self, later: Self) -> Stretch {
        let seconds = later.at.saturating_sub(self.at).as_secs_f64().max(1e-3);
        Stretch { pages: (later.served - self.served) as f64, seconds }
    }

    pub fn rate_until(self, later: Self) -> f64 {
        let Stretch { pages, seconds } = self.until(later);
        pages / seconds
    }
}

/// Some refusals, and where the first of them came.
#[derive(Clone, Copy, PartialEq)]
pub struct Refusals {
    pub first: Mark,
    pub count: u32,
}

impl Refusals {
    pub fn first(mark: Mark) -> Self {
        Self { first: mark, count: 1 }
    }

    /// Adds one, or begins with it.
    pub fn count(refusals: &mut Option<Self>, mark: Mark) -> Self {
        let refusals = refusals.get_or_insert(Self { first: mark, count: 0 });
        refusals.count += 1;
        *refusals
    }

    /// Their share of the replies since the first.
    pub fn share(self, mark: Mark) -> f64 {
        let later = f64::from(self.count - 1).max(1.0);
        later / (later + self.first.until(mark).pages)
    }

    /// What was served among them, if that is enough to go by.
    pub fn proven_rate(self, mark: Mark) -> Option<f64> {
        (self.first.until(mark).pages >= FEW).then(|| self.sure_rate(mark))
    }

    /// A rate that a limiter, if they are a limiter's, is sure to allow.
    pub fn sure_rate(self, mark: Mark) -> f64 {
        let Stretch { pages, seconds } = self.first.until(mark);
        (pages - 0.5).max(0.5) / seconds
    }
}
