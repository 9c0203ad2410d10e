//! Progress on stderr: a bar or a periodic line, the reason for any long wait, and with `-v` each retry.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::event::{Event, Listener, Snapshot, Waiting};
use super::limits::{self, Bottlenecks};
use crate::console::Console;
use crate::download::DownloadProgress;
use crate::policy::Time;
use crate::policy::breaker::Circuit;
use crate::scheduler::Delay;
use crate::text::{count, duration, plural, safe_excerpt};

/// How often progress is printed when stderr is not a terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// The rate is averaged over this long.
const RATE_WINDOW: Duration = Duration::from_secs(10);
/// Shorter waits are not explained.
const MIN_EXPLAINED_WAIT: Duration = Duration::from_millis(1500);
/// A wait like the last one is not explained again sooner than this.
const EXPLAIN_AGAIN_AFTER: Duration = Duration::from_secs(30);

pub struct Progress {
    console: Console,
    verbose: bool,
    done: u64,
    discovered: u64,
    failed: u64,
    /// Recent times, and how many jobs had ended and how many bytes had been downloaded by each.
    recent: VecDeque<(Instant, [u64; 2])>,
    last_line: Instant,
    /// When to check next why no request is in flight.
    next_wait_check: Instant,
    explained: Option<Explained>,
    /// The ticks that are being counted, and the bottleneck of those before them.
    bottlenecks: Bottlenecks,
    bottleneck: Option<Delay>,
}

/// The last wait that was explained.
struct Explained {
    kind: Discriminant<Delay>,
    wait: Duration,
    at: Instant,
}

impl Progress {
    pub fn new(console: Console, verbose: bool) -> Self {
        let now = Instant::now();
        Self {
            console,
            verbose,
            done: 0,
            discovered: 0,
            failed: 0,
            recent: VecDeque::new(),
            last_line: now,
            next_wait_check: now,
            explained: None,
            bottlenecks: Bottlenecks::default(),
            bottleneck: None,
        }
    }

    fn ended(&self) -> u64 {
        self.done + self.failed
    }

    /// During a long wait, the recent rate cannot predict the time left.
    fn is_waiting_long(&self) -> bool {
        self.explained.as_ref().is_some_and(|last| last.at.elapsed() < last.wait)
    }

    fn tick(&mut self, state: &Snapshot<'_>) {
        let now = Instant::now();
        let rates = self.measure_rates(now, state.downloads.map_or(0, |downloads| downloads.received));
        self.bottlenecks.add(state.bottleneck);
        if self.bottlenecks.has_enough_ticks() {
            self.bottleneck = std::mem::take(&mut self.bottlenecks).usual();
        }
        let status_line = self.status_line(state, rates);
        if let Some(bar) = &self.console.bar {
            bar.update(|bar| {
                bar.set_len((self.ended() + state.unfinished).max(1));
                bar.set_pos(self.ended());
            });
            bar.set_message(status_line);
        } else if now - self.last_line >= LINE_INTERVAL {
            self.last_line = now;
            self.console.note(&status_line);
        }
        if state.in_flight == 0 && state.unfinished > 0 && now >= self.next_wait_check {
            self.next_wait_check = now + Duration::from_secs(1);
            if let Some(waiting) = (state.delay)() {
                self.explain(now, state, waiting);
            }
        }
    }

    /// The jobs finished and the bytes downloaded per second, over the last [`RATE_WINDOW`].
    fn measure_rates(&mut self, now: Instant, downloaded: u64) -> [f64; 2] {
        let totals = [self.ended(), downloaded];
        self.recent.push_back((now, totals));
        self.recent.retain(|&(then, _)| now - then <= RATE_WINDOW);
        let (then, earlier) = self.recent[0];
        [0, 1].map(|index| totals[index].saturating_sub(earlier[index]) as f64 / (now - then).as_secs_f64().max(0.25))
    }

    fn status_line(&self, state: &Snapshot<'_>, [rate, byte_rate]: [f64; 2]) -> String {
        let mut parts = vec![
            format!("{} done", count(self.done)),
            format!("{} failed", count(self.failed)),
            format!("{} waiting", count(state.waiting())),
        ];
        if self.discovered > 0 {
            parts.push(format!("{} discovered", count(self.discovered)));
        }
        if state.open_circuits > 0 {
            parts.push(format!("{} paused", plural(state.open_circuits.into(), "domain")));
        }
        if let Some(DownloadProgress { received, outstanding }) = state.downloads {
            let total =
                if outstanding > 0 { format!(" of {}", ByteSize(received + outstanding)) } else { String::new() };
            parts.push(format!("{}{total}, {}/s", ByteSize(received), ByteSize(byte_rate as u64)));
            if state.waiting() == 0 && outstanding > 0 && byte_rate > 0.0 {
                parts.push(format!("{} left", roughly(outstanding as f64 / byte_rate)));
            }
            if byte_rate > 0.0 && (state.waiting() == 0 || rate == 0.0) {
                return parts.join(", ");
            }
        }
        parts.push(if rate < 10.0 { format!("{rate:.1}/s") } else { format!("{}/s", count(rate as u64)) });
        if state.writer_is_behind {
            parts.push("the output is slow".into());
        } else if state.input_ended && rate > 0.0 && !self.is_waiting_long() {
            parts.push(format!("{} left", roughly(state.unfinished as f64 / rate)));
        } else if rate == 0.0 && state.in_flight > 0 {
            parts.push(format!("{} unanswered (--timeout)", count(state.in_flight)));
        } else if state.unfinished == 0 {
            parts.push("waiting for input".into());
        }
        parts.extend(self.bottleneck.map(|bottleneck| format!("limited by {}", limits::name_of(bottleneck))));
        parts.join(", ")
    }

    fn explain(&mut self, now: Instant, state: &Snapshot<'_>, (domain, delay, wait): Waiting<'_>) {
        let kind = discriminant(&delay);
        let is_repeat =
            |last: &Explained| last.kind == kind && wait < last.wait * 2 && now - last.at < EXPLAIN_AGAIN_AFTER;
        if wait < MIN_EXPLAINED_WAIT || self.explained.as_ref().is_some_and(is_repeat) {
            return;
        }
        self.explained = Some(Explained { kind, wait, at: now });
        self.next_wait_check = now + wait.min(LINE_INTERVAL);
        let domain = domain.unwrap_or("the network");
        let until = crate::clock::now().checked_add(wait).unwrap_or_default().strftime("%H:%M:%S");
        let why = reason(delay, state.now);
        self.console.note(&format!("waiting {} for {domain}, until {until} UTC: {why}", duration(wait)));
    }
}

impl Listener for Progress {
    fn on_event(&mut self, event: &Event<'_>) {
        match *event {
            Event::Succeeded(success) => {
                self.done += 1;
                self.discovered += success.discovered;
            }
            Event::Failed(_) => self.failed += 1,
            Event::Tick(state) => self.tick(state),
            Event::Note(note) => self.console.note(note),
            Event::Network { up: true } => self.console.note("the network is back"),
            Event::Network { up: false } => {
                self.console.note("no site answers, so the local network seems to be down: paused until it is back");
            }
            _ => {}
        }
        if self.verbose
            && let Some(line) = verbose_line(event)
        {
            self.console.note(&line);
        }
    }
}

fn verbose_line(event: &Event<'_>) -> Option<String> {
    Some(match *event {
        Event::Failed(letter) if letter.attempts > 0 => {
            format!("failed   {}: {}", safe_excerpt(&letter.url), letter.error)
        }
        Event::Retry { attempt, class, wait } => {
            let status = attempt.status.map(|status| format!(" {status}")).unwrap_or_default();
            format!("retry    {} in {}: {class}{status}", safe_excerpt(attempt.url.as_str()), duration(wait))
        }
        Event::Doubt { url, reason } => format!("doubt    {}: {}", safe_excerpt(url), safe_excerpt(reason)),
        Event::Attempt(attempt) if attempt.purpose == "probe" => {
            let result = attempt.class.map_or("it works".into(), |class| class.to_string());
            format!("probe    {}: {result}", safe_excerpt(attempt.url.as_str()))
        }
        Event::Hold { domain, wait } => format!("wait     {domain} asked for {}", duration(wait)),
        Event::Limit { domain, limit } => format!("limit    {domain} {limit}"),
        Event::Circuit { domain, circuit, now } => match circuit {
            Circuit::Closed => format!("resumed  {domain} works again (circuit closed)"),
            Circuit::Open(pause) => {
                format!(
                    "paused   {domain} after repeated errors (circuit open); next try in {}",
                    duration(pause.probe_at.saturating_sub(now))
                )
            }
            Circuit::GivenUp { .. } => format!("gave up  {domain} did not recover (--max-wait)"),
        },
        Event::ProxyPaused { proxy, length } => format!("proxy    {proxy} paused for {}", duration(length)),
        _ => return None,
    })
}

/// Why the run waits, with the flag that shortens it.
fn reason(delay: Delay, now: Time) -> String {
    match delay {
        Delay::Announced => "the site asked for this wait (a lower --max-retry-after gives up instead)".into(),
        Delay::Circuit { give_up_at } => format!(
            "paused after repeated errors (circuit open, --breaker-cooldown); giving up in {} (--max-wait)",
            duration(give_up_at.saturating_sub(now))
        ),
        Delay::Concurrency | Delay::PerDomain | Delay::Rate => format!("limited by {}", limits::name_of(delay)),
        Delay::Robots => "limited by the Crawl-delay in its robots.txt (--robots)".into(),
        Delay::Pace => "the site refuses a higher rate (--no-adaptive turns this off)".into(),
        Delay::Backoff => "waiting to retry (--base-delay, --max-delay)".into(),
        Delay::Budget => "the retry budget is used up (--retry-floor)".into(),
        Delay::Proxies => "every proxy is failing (--max-offline)".into(),
        Delay::Offline => "no site answers, and the run will stop at that time (--max-offline)".into(),
    }
}

/// An estimate in one unit.
fn roughly(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.0}s"),
        ..6000.0 => format!("{:.0}m", seconds / 60.0),
        _ => format!("{:.0}h", seconds / 3600.0),
    }
}
