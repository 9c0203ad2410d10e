//! How long a failed URL waits. Jitter is drawn after the cap, so clients stay spread out when they reach it.

use std::time::Duration;

use rand::{Rng, RngExt};
use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumMessage, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Jitter {
    /// Wait v = min(max, base × 2^n)
    None,
    /// Wait between 0 and v
    Full,
    /// Wait between v/2 and v
    Equal,
    /// Wait between base and three times the previous wait
    Decorrelated,
}

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub base: Duration,
    pub max: Duration,
    pub jitter: Jitter,
}

impl Backoff {
    /// min(max, base × 2^retry), where the first retry is 0.
    pub fn ceiling(&self, retry: u32) -> Duration {
        (0..retry.min(128)).fold(self.base, |wait, _| wait.saturating_mul(2)).min(self.max)
    }

    /// `previous` is the wait before the last retry, if there was one.
    pub fn wait(&self, retry: u32, previous: Option<Duration>, rng: &mut impl Rng) -> Duration {
        let ceiling = self.ceiling(retry);
        match self.jitter {
            Jitter::None => ceiling,
            Jitter::Full => rng.random_range(Duration::ZERO..=ceiling),
            Jitter::Equal => rng.random_range(ceiling / 2..=ceiling),
            Jitter::Decorrelated => {
                let longest = previous.unwrap_or(self.base).saturating_mul(3).max(self.base);
                rng.random_range(self.base..=longest).min(self.max)
            }
        }
    }

    /// The wait for a URL that was told how long to stay away: never shorter, and not capped.
    pub fn after(&self, announced: Duration, rng: &mut impl Rng) -> Duration {
        let spread = if self.jitter == Jitter::None { Duration::ZERO } else { self.base.min(announced / 4) };
        announced + rng.random_range(Duration::ZERO..=spread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use rand::{SeedableRng, rngs::SmallRng};

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_jitter_stays_within_its_bounds(
            base in 0..100_000u64,
            max in 0..100_000_000u64,
            previous in proptest::option::of(0..100_000_000u64),
            retry in prop_oneof![0..40u32, any::<u32>()],
            seed: u64,
        ) {
            let ms = Duration::from_millis;
            let mut rng = SmallRng::seed_from_u64(seed);
            let v = ms((base as f64 * 2f64.powi(retry.min(900) as i32)).min(max as f64) as u64);
            for &jitter in Jitter::VARIANTS {
                let backoff = Backoff { base: ms(base), max: ms(max), jitter };
                let bounds = match jitter {
                    Jitter::None => v..=v,
                    Jitter::Full => ms(0)..=v,
                    Jitter::Equal => v / 2..=v,
                    Jitter::Decorrelated => ms(base.min(max))..=ms((previous.unwrap_or(base) * 3).max(base).min(max)),
                };
                prop_assert!(bounds.contains(&backoff.wait(retry, previous.map(ms), &mut rng)), "{jitter:?}");
                prop_assert!((ms(max * 2)..=ms(max * 2 + base)).contains(&backoff.after(ms(max * 2), &mut rng)));
            }
        }
    }

    #[test]
    fn jitter_does_not_vanish_at_the_cap() {
        let backoff = Backoff { base: Duration::from_secs(1), max: Duration::from_secs(60), jitter: Jitter::Full };
        let mut rng = SmallRng::seed_from_u64(1);
        let short = (0..1000).filter(|_| backoff.wait(50, None, &mut rng).as_secs() < 30).count();
        assert!((430..570).contains(&short), "{short}");
    }
}
