//! Every number that the limiter runs on, with the reason for it.

pub struct Tuning {
    /// A share of failures this small is never worth slowing down for.
    pub noise_floor: f64,
    /// The detector looks for failures at this many times their usual odds.
    pub odds: f64,
    /// The log likelihood ratio that raises an alarm. On a clean site, six failures close together reach it.
    pub certainty: f64,
    /// The same where a limit is known, though the speed should be under it. Three failures reach it.
    pub certainty_at_limit: f64,
    /// The same on a noisy site, at a speed that may be over its known limit.
    pub certainty_in_noisy_climb: f64,
    /// Load caused an alarm if a slowdown divides the odds of failure by this much. Noise alone seldom varies as much.
    pub fallen_odds: f64,
    /// Random failure almost never reaches this share of a run of requests, and a limit usually does.
    pub dense: f64,
    /// Noise almost never gives this many failures at that density.
    pub overwhelming: f64,
    /// Below this share of a run of requests, failures are more likely to be random than to come from a limit.
    pub sparse: f64,
    /// Announced waits for less than this share of the requests may have nothing to do with load.
    pub rare: f64,
    /// How many replies are remembered. It is enough to measure a share as small as the noise floor.
    pub memory: usize,
    /// The fewest requests by which one speed can be judged.
    pub round: f64,
    /// The requests by which a speed is judged during the first search for a limit, when a mistake is cheap.
    pub search_round: f64,
    /// A round lasts for at least this many latencies, so that its refusals arrive before it ends.
    pub round_latencies: f64,
    /// A round need not last for more than this many penalties, or it would cost more than the refusal that it avoids.
    pub round_penalties: f64,
    /// Each rise of the rate is this many times the one before, until the rate doubles in each round.
    pub step_growth: f64,
    /// The largest rise where a refusal is costly and the limit is roughly known.
    pub careful_step: f64,
    /// A rate this many times what the concurrency lets through holds nothing back.
    pub spare_rate: f64,
    /// A slowdown runs at this share of the accepted rate, which may be an overestimate.
    pub slowdown_share: f64,
    /// A speedup runs at this many times the rate, and this many failures end it. Under noise it takes one more.
    pub speedup: f64,
    pub speedup_failures: f64,
    /// After this many failures in a row a control is asked for, even if such failures are usual. It doubles if that works.
    pub failures_per_control: u32,
    /// This many failures in a row during a slowdown are seldom random.
    pub refusals_in_a_row: f64,
    /// The share of the noise that counts as accepted. It is below 1, so that overestimated noise cannot justify itself.
    pub noise_credit: f64,
    /// After the first probe that succeeds, this many successes rule out a low limit, and as many failures in a row show one.
    pub test_length: u32,
    /// Without a control, this many untried pages must fail for a site to look down. It finds one good page in twenty.
    pub sample_size: u32,
    /// The pause between them in seconds, and as a share of how long the probing has lasted, whichever is longer.
    pub sample_pause: f64,
    pub sample_pause_share: f64,
    /// How busy a site was while it accepted requests is averaged over this many.
    pub concurrency_run: usize,
    /// A search for a rate starts at this share of what a mistaken limit on concurrency let through.
    pub restart_share: f64,
    /// Before the first probe, requests in flight get this many times as long as a slow request takes.
    pub drain_factor: f64,
    /// A failure may be a timeout if it took this many times as long as a success.
    pub timeout_slowness: f64,
    /// A timeout that took this many times as long as every success was dropped, and not just delayed in a queue.
    pub hang_slowness: f64,
    /// What is left of the usual share of failures after a run of successes that is too long for it.
    pub noise_decay: f64,
    /// Domains that fail in the same way within this many seconds may be behind one limit.
    pub shared_limit_seconds: f64,
    /// This many probes in a row seldom fail by chance. The next one is a control, which costs an extra request.
    pub probes_per_control: u32,
    /// The pause between probes, as a share of how long the probing has lasted. That bounds the time overslept.
    pub pause_share: f64,
    /// A time in seconds that is too short to be worth many requests. The pauses between probes double up to it.
    pub moment: f64,
    /// The share of a measured limit to run at, which leaves room for uneven arrival at the server.
    pub margin: f64,
    /// The share to run at of a rate that is only a rough estimate.
    pub back_off: f64,
    /// Each refusal that confirms a limit makes the next rest this many times longer.
    pub rest_growth: u32,
    /// Two measurements are of the same limit if the lower reaches this share of the higher.
    pub same_limit: f64,
    /// Alarms in a row during rests cast doubt on a limit after this many, where other domains may have caused them.
    pub shared_surprises: u32,
    /// The same where the site announces waits, which are seldom random.
    pub announced_surprises: u32,
    /// The longest rest, in rounds. A round lasts about as long as a refusal costs, so tests cost about 3%.
    pub longest_rest: u32,
    /// The lowest rate, in requests a second. A lower limit is still obeyed, by waiting out each refusal.
    pub lowest_rate: f64,
}

pub const TUNING: Tuning = Tuning {
    noise_floor: 0.01,
    odds: 4.0,
    certainty: 8.0,
    certainty_at_limit: 4.0,
    certainty_in_noisy_climb: 5.0,
    fallen_odds: 2.5,
    dense: 0.8,
    overwhelming: 11.0,
    sparse: 0.4,
    rare: 0.15,
    memory: 256,
    round: 8.0,
    search_round: 4.0,
    round_latencies: 2.0,
    round_penalties: 2.0,
    step_growth: 2.0,
    careful_step: 0.25,
    spare_rate: 2.0,
    slowdown_share: 0.8,
    speedup: 4.0,
    speedup_failures: 2.0,
    failures_per_control: 32,
    refusals_in_a_row: 5.0,
    noise_credit: 0.5,
    test_length: 3,
    sample_size: 100,
    sample_pause: 0.125,
    sample_pause_share: 0.03,
    concurrency_run: 12,
    restart_share: 0.6,
    drain_factor: 2.0,
    timeout_slowness: 1.4,
    hang_slowness: 12.0,
    noise_decay: 0.5,
    shared_limit_seconds: 2.0,
    probes_per_control: 3,
    pause_share: 0.5,
    moment: 1.0,
    margin: 0.97,
    back_off: 0.9,
    rest_growth: 3,
    same_limit: 0.75,
    shared_surprises: 4,
    announced_surprises: 2,
    longest_rest: 32,
    lowest_rate: 1.0 / 300.0,
};
