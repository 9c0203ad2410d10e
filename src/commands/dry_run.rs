//! `--dry-run`: what a run would fetch, and by which rules.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;

use super::SUCCESS;
use crate::input::Feed;
use crate::input::intake::{Candidate, Intake};
use crate::policy::rules::Rules;
use crate::settings::Settings;
use crate::text::{count, duration, plural, printable};

const SHOWN: usize = 10;

pub fn run(settings: &Settings, intake: Intake, candidates: impl Iterator<Item = Result<Candidate>>) -> Result<u8> {
    let lines = [describe_list(intake, candidates)?, vec![String::new()], describe_policy(settings)].concat();
    let text: String = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    io::stdout().write_all(text.as_bytes())?;
    Ok(SUCCESS)
}

fn describe_list(mut intake: Intake, candidates: impl Iterator<Item = Result<Candidate>>) -> Result<Vec<String>> {
    let mut urls_by_domain = HashMap::<String, u64>::new();
    let mut invalid = 0;
    let mut first_invalid = Vec::new();
    for candidate in candidates {
        match intake.admit(candidate?) {
            Some(Feed::Job { domain, .. }) => *urls_by_domain.entry(domain).or_default() += 1,
            Some(Feed::Invalid { item, why }) => {
                invalid += 1;
                if first_invalid.len() < SHOWN {
                    first_invalid.push(format!("  {}: {why}", item.job.source));
                }
            }
            _ => {}
        }
    }
    let mut domains = Vec::from_iter(&urls_by_domain);
    domains.sort_by_key(|&(domain, urls)| (Reverse(urls), domain));
    let urls = plural(urls_by_domain.values().sum(), "URL");
    let mut lines = vec![format!("{urls} on {}", plural(domains.len() as u64, "domain"))];
    lines.extend(domains.into_iter().take(SHOWN).map(|(domain, &urls)| format!("  {:>11}  {domain}", count(urls))));
    lines.push(plural(intake.tally.duplicates.get(), "duplicate"));
    if intake.shard.is_some() {
        lines.push(format!("{} of other shards", count(intake.tally.other_shards.get())));
    }
    lines.push(plural(invalid, "invalid line"));
    lines.extend(first_invalid);
    Ok(lines)
}

fn describe_policy(settings: &Settings) -> Vec<String> {
    let limits = &settings.limits;
    let mut lines = vec![
        format!("Policy: {} requests in flight", limits.concurrency),
        format!("  budget   {} retries a success, on top of {}/s", limits.retry_budget, limits.retry_floor),
    ];
    lines.extend(describe_rules(&settings.usual.rules));
    for (pattern, profile) in &settings.tables {
        lines.push(format!("For {pattern}:"));
        lines.extend(describe_rules(&profile.rules));
    }
    lines
}

fn describe_rules(rules: &Rules) -> [String; 4] {
    let rate = rules.rate.map(|rate| format!(", at most {}/s", (rate * 1e4).round() / 1e4)).unwrap_or_default();
    let pace = if rules.adaptive { ", pace learned" } else { "" };
    let [server, limited, network, dns, missing, forbidden] = rules.retries;
    let [base, base_429, max] = [rules.backoff.base, rules.base_delay_429, rules.backoff.max].map(duration);
    let jitter = format!("{:?}", rules.backoff.jitter).to_lowercase();
    let breaker = rules.breaker.as_ref().map_or("off".into(), |breaker| {
        let percent = breaker.threshold * 100.0;
        let [window, first, longest, wait] =
            [breaker.window, breaker.first_pause, breaker.longest_pause, breaker.max_wait].map(duration);
        format!("over {percent:.0}% failing in {window}; pauses {first}..{longest}; gives up after {wait}")
    });
    [
        format!("  domain   {} in flight{rate}{pace}", rules.per_domain),
        format!("  retries  5xx {server}, 429 {limited}, network {network}, dns {dns}, 404 {missing}, 403 {forbidden}"),
        format!("  backoff  from {base} ({base_429} for 429) to {max}, jitter {jitter}"),
        format!("  breaker  {breaker}"),
    ]
}
