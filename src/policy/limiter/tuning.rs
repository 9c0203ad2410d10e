//! Every number that the limiter runs on, with the reason for it.

pub struct Tuning {
    /// A share of failures this small is never worth slowing down for.
    pub noise_floor: f64,
    /// The highest background share. It is below 1, so that even a long block of broken pages is checked again.
    pub noise_cap: f64,
    /// The detector looks for failures at this many times their usual odds.
    pub odds: f64,
    /// The log likelihood ratio that settles a question. On a clean site, four failures in a row reach it.
    pub certainty: f64,
    /// How many replies are remembered. It is enough to measure a share as small as the noise floor.
    pub memory: usize,
    /// How many replies it takes to judge one speed.
    pub round: f64,
    /// The factor between "clearly more" and "about the same": a trial runs this much slower, a round lasts this many
    /// round trips, and a rate this far above what the concurrency allows is no limit.
    pub headroom: f64,
    /// A trial lasts until this many failures would have happened if slowing down did not help.
    pub trial_failures: f64,
    /// The lowest rate, in requests a second. A lower limit is still obeyed, by waiting out each refusal.
    pub lowest_rate: f64,
    /// The share of a measured limit to run at, which leaves room for uneven arrival at the server.
    pub margin: f64,
    /// The share to run at of a rate that lasted only a while, since it may have been using up a burst allowance.
    pub back_off: f64,
    /// The first rise after a rest. It is twice the margin, so that it just crosses a limit that has not changed.
    pub first_step: f64,
    /// Each refusal that confirms a limit makes the next rest this many times longer.
    pub rest_growth: u32,
    /// The longest rest, in rounds. A round lasts about as long as a refusal costs, so tests cost about 3%.
    pub longest_rest: u32,
    /// The pause between probes, as a share of how long the stall has lasted. That bounds the time overslept.
    pub pause_share: f64,
    /// Time that is too short to be worth requests, in seconds. Until a stall is this long, its pauses double.
    pub moment: f64,
    /// One probe in this many repeats a page that worked. The others can bring a new page, so they are preferred.
    pub control_every: u32,
}

pub const TUNING: Tuning = Tuning {
    noise_floor: 0.01,
    noise_cap: 0.98,
    odds: 4.0,
    certainty: 4.0,
    memory: 256,
    round: 8.0,
    headroom: 2.0,
    trial_failures: 6.0,
    lowest_rate: 1.0 / 300.0,
    margin: 0.97,
    back_off: 0.9,
    first_step: 1.0 / 16.0,
    rest_growth: 3,
    longest_rest: 32,
    pause_share: 0.5,
    moment: 1.0,
    control_every: 3,
};
