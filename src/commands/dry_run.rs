//! `--dry-run`: what a run would fetch, and by which rules.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;

use super::exit_status::SUCCESS;
use crate::job::{Job, parse_url};
use crate::policy::rules::Rules;
use crate::recipe::Step;
use crate::settings::Settings;
use crate::source::filter::{JobFilter, Skip};
use crate::source::local::{self, Candidates, LocalOptions};
use crate::source::{SAVED_PAGES, SourceEvent};
use crate::text::{count, duration, plural, printable, shorten};
use crate::transport::http::headers;

/// How many domains and invalid lines are listed, and how many requests are shown.
const SHOWN: usize = 10;
const SHOWN_REQUESTS: usize = 3;
const SHOWN_BODY_CHARS: usize = 2000;

pub fn run(settings: &Settings, candidates: Candidates, options: LocalOptions) -> Result<u8> {
    let mut first_jobs = Vec::new();
    let mut sections = vec![describe_list(candidates, options, &mut first_jobs)?];
    if !settings.usual.recipe.first().table.is_empty() {
        sections.push(describe_steps(settings));
    }
    for job in first_jobs {
        sections.push(describe_request(job, settings)?);
    }
    sections.push(describe_policy(settings));
    let text: String = sections.join(&String::new()).iter().map(|line| format!("{}\n", printable(line))).collect();
    io::stdout().write_all(text.as_bytes())?;
    Ok(SUCCESS)
}

fn describe_list(candidates: Candidates, options: LocalOptions, first_jobs: &mut Vec<Job>) -> Result<Vec<String>> {
    let filter = JobFilter::default();
    let is_sharded = options.shard.is_some();
    let mut urls_by_domain = HashMap::<String, u64>::new();
    let mut invalid = 0;
    let mut first_invalid = Vec::new();
    for event in local::events(candidates, filter.clone(), options) {
        match event {
            SourceEvent::Job { job: queued, domain } => {
                *urls_by_domain.entry(domain).or_default() += 1;
                first_jobs.extend((first_jobs.len() < SHOWN_REQUESTS).then_some(queued.job));
            }
            SourceEvent::Invalid { job: queued, reason } => {
                invalid += 1;
                if first_invalid.len() < SHOWN {
                    first_invalid.push(format!("  {}: {reason}", queued.job.source));
                }
            }
            SourceEvent::SavedPage { .. } => *urls_by_domain.entry(SAVED_PAGES.into()).or_default() += 1,
            SourceEvent::End(result) => result?,
            _ => {}
        }
    }
    let mut domains = Vec::from_iter(&urls_by_domain);
    domains.sort_by_key(|&(domain, urls)| (Reverse(urls), domain));
    let urls = plural(urls_by_domain.values().sum(), "URL");
    let mut lines = vec![format!("{urls} on {}", plural(domains.len() as u64, "domain"))];
    lines.extend(domains.into_iter().take(SHOWN).map(|(domain, &urls)| format!("  {:>11}  {domain}", count(urls))));
    lines.push(plural(filter.counts().get(Skip::Duplicate), "duplicate"));
    if is_sharded {
        lines.push(format!("{} of other shards", count(filter.counts().get(Skip::OtherShard))));
    }
    lines.push(plural(invalid, "invalid line"));
    lines.extend(first_invalid);
    Ok(lines)
}

/// Draws the config file's steps as a tree.
fn describe_steps(settings: &Settings) -> Vec<String> {
    let recipe = &settings.usual.recipe;
    let mut lines = vec!["Steps:".to_owned()];
    // Each step waits with its route, the start of its own line, and the start of its children's lines.
    let mut waiting = vec![(&recipe.first().table, "the list".to_owned(), "  ".to_owned(), "  ".to_owned())];
    while let Some((table, route, start, indent)) = waiting.pop() {
        let steps: Vec<&Step> = recipe.steps().iter().filter(|step| step.table == *table).collect();
        lines.push(format!("{start}{table} (from {route}): {}", describe_step(&steps)));
        let children = &steps[steps.len() - 1].children;
        for (index, child) in children.iter().rev().enumerate() {
            let [branch, below] = if index == 0 { ["└─ ", "   "] } else { ["├─ ", "│  "] };
            let route = settings.secrets.redact(&child.route_text);
            waiting.push((&child.name, route, format!("{indent}{branch}"), format!("{indent}{below}")));
        }
    }
    lines
}

/// What the steps of one `[step]` table write and follow.
fn describe_step(steps: &[&Step]) -> String {
    let any = |test: fn(&Step) -> bool| steps.iter().any(|step| test(step));
    let mut fields = Vec::from_iter(steps.iter().flat_map(|step| step.extractor.names()));
    fields.extend(any(|step| step.extractor.has_open_fields()).then_some("the item's own fields"));
    fields.extend(any(|step| step.file_names.is_some()).then_some("a file"));
    let unit = if any(|step| step.extractor.has_items()) { "item" } else { "page" };
    let rows = if steps[0].only_leads_on { "no rows".into() } else { format!("{} for each {unit}", fields.join(", ")) };
    let follows = [
        (any(Step::reads_sitemaps), "; reads sitemaps"),
        (any(|step| step.pagination.is_some()), "; follows next pages"),
        (any(|step| step.details.is_some()), "; follows detail links"),
        (any(|step| step.crawl.is_some()), "; crawls"),
    ];
    follows.into_iter().filter(|(applies, _)| *applies).fold(rows, |line, (_, text)| line + text)
}

/// A job's first request as it would be sent, with its secrets hidden.
fn describe_request(mut job: Job, settings: &Settings) -> Result<Vec<String>> {
    let url = parse_url(&job.url).map_err(anyhow::Error::msg)?;
    let profile = settings.profile_for(&url);
    let target = profile.recipe.start(&mut job, url);
    let step = settings.step(profile, &job.step).unwrap_or(profile.recipe.first());
    let payload = step.payload(&job)?;
    let hide = |text: &str| target.redact(text, &settings.secrets);
    let mut lines = vec![format!("{} {}", payload.method, hide(target.url.as_str()))];
    let mut sent = profile.request_for(step).headers_for(&target, &payload, settings.network.cookies.as_ref(), 0);
    if step.downloads(&target.url) {
        sent.extend(crate::download::request_headers(&target.url, None));
    }
    for (name, value) in &sent {
        let value = String::from_utf8_lossy(value.as_bytes());
        let is_secret = headers::is_secret(name.as_str(), &value) && name != "user-agent";
        lines.push(format!("  {name}: {}", if is_secret { "***" } else { &value }));
    }
    let body = payload.body.map(|(_, body)| shorten(&hide(&body), SHOWN_BODY_CHARS).into_owned());
    lines.extend(body.iter().flat_map(|body| body.lines()).map(|line| format!("  > {line}")));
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
