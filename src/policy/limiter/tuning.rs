//! Every number that the limiter runs on, with the reason for it.

pub struct Tuning {
    /// A share of failures this small is never worth slowing down for.
    pub noise_floor: f64,
    /// The detector looks for failures at this many times their usual odds.
    pub odds: f64,
    /// The log likelihood ratio that raises an alarm. On a clean site, six failures close together reach it.
    pub certainty: f64,
    /// The log likelihood ratio that ends a trial. The wrong verdict then comes less than once in a hundred trials.
    pub trial_certainty: f64,
    /// Random failure almost never reaches this share of a run of requests, and a limit usually does.
    pub dense: f64,
    /// Below this share of a run of requests, failures are more likely to be random than to come from a limit.
    pub sparse: f64,
    /// How many replies are remembered. It is enough to measure a share as small as the noise floor.
    pub memory: usize,
    /// The fewest requests by which one speed can be judged.
    pub round: f64,
    /// The factor between "about the same" and "clearly more". A search raises the rate by it, for example.
    pub headroom: f64,
    /// This many probes in a row seldom fail by chance. The next one is a control, which costs an extra request.
    pub probes_per_control: u32,
    /// The pause between probes, as a share of how long the stall has lasted. That bounds the time overslept.
    pub pause_share: f64,
    /// A time in seconds that is too short to be worth many requests. Until a stall is this long, its pauses double.
    pub moment: f64,
    /// The share of a measured limit to run at, which leaves room for uneven arrival at the server.
    pub margin: f64,
    /// The share to run at of a rate that is only a rough estimate.
    pub back_off: f64,
    /// Each refusal that confirms a limit makes the next rest this many times longer.
    pub rest_growth: u32,
    /// The longest rest, in rounds. A round lasts about as long as a refusal costs, so tests cost about 3%.
    pub longest_rest: u32,
    /// The lowest rate, in requests a second. A lower limit is still obeyed, by waiting out each refusal.
    pub lowest_rate: f64,
}

pub const TUNING: Tuning = Tuning {
    noise_floor: 0.01,
    odds: 4.0,
    certainty: 8.0,
    trial_certainty: 5.0,
    dense: 0.8,
    sparse: 0.4,
    memory: 256,
    round: 8.0,
    headroom: 2.0,
    probes_per_control: 3,
    pause_share: 0.5,
    moment: 1.0,
    margin: 0.97,
    back_off: 0.9,
    rest_growth: 3,
    longest_rest: 32,
    lowest_rate: 1.0 / 300.0,
};
