//! Alerts when URLs fail too fast. The webhook and the command run in the background, and never hold up the run.

use std::collections::{BTreeMap, VecDeque};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::event::{Event, Listener};
use super::webhook::{AlertFormat, Webhook};
use crate::console::Console;
use crate::policy::class::Class;
use crate::text::{duration, plural, safe_excerpt};

const HOOK_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the end of a run waits for hooks. A command that takes longer is left to finish.
const WAIT_AT_END: Duration = Duration::from_secs(2);

pub struct AlertOptions {
    /// An alert fires when this many URLs fail within `period`.
    pub count: usize,
    pub period: Duration,
    pub webhook: Option<String>,
    pub format: Option<AlertFormat>,
    pub command: Option<String>,
    /// Whether the first alert stops the run.
    pub abort: bool,
}

/// Detects when failures reach `count` in `period`. After that it stays quiet until a whole period has passed below
/// that rate, so that one incident gives one alert.
struct RateTrigger<T> {
    count: usize,
    period: Duration,
    recent: VecDeque<(Instant, T)>,
    /// When the rate was last reached.
    last_over: Option<Instant>,
}

impl<T> RateTrigger<T> {
    fn new(count: usize, period: Duration) -> Self {
        Self { count, period, recent: VecDeque::new(), last_over: None }
    }

    /// Records a failure, and returns whether an alert should fire.
    fn add(&mut self, now: Instant, what: T) -> bool {
        self.recent.push_back((now, what));
        if self.recent.len() > self.count {
            self.recent.pop_front();
        }
        let is_over = self.recent.len() == self.count
            && self.recent.front().is_some_and(|&(oldest, _)| now - oldest <= self.period);
        if !is_over {
            return false;
        }
        let before = self.last_over.replace(now);
        before.is_none_or(|before| now - before > self.period)
    }
}

pub struct Alerts {
    trigger: RateTrigger<(Class, String)>,
    webhook: Option<Webhook>,
    options: AlertOptions,
    failed: u64,
    hooks: JoinSet<()>,
    console: Console,
}

impl Alerts {
    pub fn new(options: AlertOptions, tls: &rustls::ClientConfig, console: Console) -> Result<Self> {
        let trigger = RateTrigger::new(options.count, options.period);
        let webhook = options.webhook.as_ref().map(|url| Webhook::new(url, options.format, tls, HOOK_TIMEOUT));
        Ok(Self { trigger, webhook: webhook.transpose()?, options, failed: 0, hooks: JoinSet::new(), console })
    }

    pub fn wants_abort(&self) -> bool {
        self.options.abort && self.trigger.last_over.is_some()
    }

    pub async fn finish(mut self) {
        let _ = timeout(WAIT_AT_END, async { while self.hooks.join_next().await.is_some() {} }).await;
    }

    /// The alert as JSON. The only text from a server in it is the name of a domain that a redirect may have led to.
    fn describe(&self, output: &str) -> Value {
        let mut classes = BTreeMap::<Class, u64>::new();
        let mut domains = BTreeMap::<&str, u64>::new();
        for (_, (class, domain)) in &self.trigger.recent {
            *classes.entry(*class).or_default() += 1;
            *domains.entry(domain).or_default() += 1;
        }
        let class = most_common(&classes).map(Class::to_string).unwrap_or_default();
        let domain = most_common(&domains).filter(|name| !name.is_empty());
        let place = domain.map(|domain| format!(" on {}", safe_excerpt(domain))).unwrap_or_default();
        let count = self.trigger.count as u64;
        let period = self.trigger.period;
        let urls = plural(count, "failed URL");
        json!({
            "text": format!("scrape: alert: {urls} within {}, mostly {class}{place}", duration(period)),
            "at": crate::clock::now(),
            "count": count,
            "window_ms": period.as_millis() as u64,
            "by_class": classes,
            "domain": domain,
            "failed": self.failed,
            "output": output,
        })
    }

    fn start_hook(&mut self, flag: &'static str, hook: impl Future<Output = Result<()>> + Send + 'static) {
        let console = self.console.clone();
        self.hooks.spawn(async move {
            if let Err(error) = hook.await {
                console.warn(&format!("{flag} failed: {error:#}"));
            }
        });
    }

    fn fire(&mut self, alert: &Value) {
        self.console.warn(alert["text"].as_str().unwrap_or_default().trim_start_matches("scrape: "));
        // The set keeps each hook that has ended until it is joined.
        while self.hooks.try_join_next().is_some() {}
        if let Some(webhook) = self.webhook.clone() {
            self.start_hook("--alert-webhook", webhook.post(alert.clone()));
        }
        if let Some(command) = self.options.command.clone() {
            self.start_hook("--alert-command", run(command, format!("{alert}\n")));
        }
    }
}

impl Listener for Alerts {
    fn on_event(&mut self, event: &Event<'_>) {
        let Event::Failed(letter) = event else { return };
        self.failed += 1;
        if self.trigger.add(Instant::now(), (letter.class, letter.domain.clone())) {
            self.fire(&self.describe(&letter.output));
        }
    }
}

fn most_common<K>(counts: &BTreeMap<K, u64>) -> Option<&K> {
    counts.iter().max_by_key(|&(_, count)| count).map(|(key, _)| key)
}

async fn run(command: String, input: String) -> Result<()> {
    let mut child = crate::system::shell(&command).stdin(Stdio::piped()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // The command need not read its input, so a broken pipe is not an error.
        let _ = stdin.write_all(input.as_bytes()).await;
    }
    let Ok(status) = timeout(HOOK_TIMEOUT, child.wait()).await else {
        child.kill().await?;
        bail!("it was stopped after {}", duration(HOOK_TIMEOUT));
    };
    let status = status?;
    ensure!(status.success(), "{status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_burst_of_failures_fires_once() {
        let mut trigger = RateTrigger::new(3, Duration::from_secs(10));
        let start = Instant::now();
        let times = [0, 6, 12, 13, 14, 20, 23, 29, 100, 101, 102];
        let fired: Vec<u64> =
            times.into_iter().filter(|&at| trigger.add(start + Duration::from_secs(at), ())).collect();
        assert_eq!(fired, [13, 102]);
    }
}
