//! Flags, checked and turned into what the parts of a run work with. Every file that a flag names is read here.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use regex::bytes::{Regex, RegexSet};
use url::Url;

use super::flags::Flags;
use super::layer::{Layer, Layers};
use super::values::Cooldown;
use crate::fetch::headers::Headers;
use crate::fetch::proxy::ProxyList;
use crate::fetch::{self, Network, cookies, tls};
use crate::job::{GroupBy, MetaKeys, domain_matches, split_port};
use crate::page::extract::Extractor;
use crate::policy::backoff::Backoff;
use crate::policy::breaker::BreakerRules;
use crate::policy::rules::{Limits, Rules};
use crate::secrets::Secrets;
use crate::store::format::Shape;

/// The settings that may differ by domain.
pub struct Profile {
    pub rules: Arc<Rules>,
    pub request: fetch::RequestConfig,
    pub extractor: Extractor,
    pub block_patterns: RegexSet,
    pub page_encoding: Option<&'static encoding_rs::Encoding>,
}

pub struct Settings {
    pub flags: Flags,
    pub limits: Limits,
    pub network: Network,
    pub secrets: Secrets,
    pub usual: Arc<Profile>,
    /// The config file's tables, the most specific first.
    pub tables: Vec<(String, Arc<Profile>)>,
}

impl Settings {
    pub fn new(layers: &Layers) -> Result<Self> {
        let flags = layers.top.parse()?;
        let request = &flags.request;
        let mut secrets = Secrets::default();
        let headers = Headers::read(&request.header, &mut secrets)?;
        let proxies = ProxyList::read(&request.proxy, request.proxy_file.as_deref(), &mut secrets)?;
        ensure!(
            !request.rotating_proxy || !proxies.is_empty(),
            "--rotating-proxy needs the gateway's address in --proxy"
        );
        let cookies = request.cookies.as_deref().map(|path| cookies::read(path, &mut secrets)).transpose()?;
        let tables = tables(layers, &headers, &proxies, &mut secrets)?;
        let limits = Limits {
            concurrency: flags.load.concurrency,
            retry_budget: flags.retry.retry_budget,
            retry_floor: flags.retry.retry_floor.per_second(),
            max_offline: flags.breaker.max_offline,
            proxies: proxies.len(),
            rotating_proxy: request.rotating_proxy,
        };
        let usual = profile(&flags, &headers, Headers::default(), &proxies)?;
        let network = Network {
            tls: tls::config(request.cacert.as_deref(), request.insecure)?,
            idle_sockets: fetch::clients::idle_socket_budget(limits.concurrency)?,
            proxies,
            cookies,
        };
        Ok(Self { usual, flags, limits, network, secrets, tables })
    }

    /// The table for a URL's host, if there is one.
    pub fn table_for(&self, url: &Url) -> Option<&Arc<Profile>> {
        if self.tables.is_empty() {
            return None;
        }
        let host = GroupBy::Host.domain(url);
        self.first_table(|pattern| domain_matches(pattern, &host))
    }

    /// A site's hosts share one set of limits, so a table for any of them sets those of the site.
    pub fn rules_for(&self, domain: &str) -> Arc<Rules> {
        let mut table = self.first_table(|pattern| domain_matches(pattern, domain));
        if table.is_none() && self.flags.list.group_by == GroupBy::Site {
            table = self.first_table(|pattern| domain_matches(&format!("*.{domain}"), pattern));
        }
        table.unwrap_or(&self.usual).rules.clone()
    }

    fn first_table(&self, fits: impl Fn(&str) -> bool) -> Option<&Arc<Profile>> {
        self.tables.iter().find(|(pattern, _)| fits(pattern)).map(|(_, profile)| profile)
    }

    pub fn shape(&self, meta: MetaKeys) -> Shape {
        let mut fields = MetaKeys::default();
        fields.add(self.usual.extractor.names());
        fields.add(self.tables.iter().flat_map(|(_, profile)| profile.extractor.names()));
        let output = &self.flags.output;
        let body = output.keep_body || (fields.known.is_empty() && !output.no_body && output.body_dir.is_none());
        Shape {
            meta,
            fields: fields.known,
            headers: output.include_headers,
            body_path: output.body_dir.is_some(),
            body,
        }
    }
}

/// A profile for each of the config file's tables, the most specific first. A table lies over those that cover it.
fn tables(
    layers: &Layers,
    shared_headers: &Headers,
    proxies: &ProxyList,
    secrets: &mut Secrets,
) -> Result<Vec<(String, Arc<Profile>)>> {
    let widest_first = widest_first(layers);
    let mut tables = Vec::new();
    for (place, pattern) in widest_first.iter().enumerate().rev() {
        let has_port = |pattern: &str| split_port(pattern).1.is_some();
        let covers = |wider: &&String| domain_matches(wider, pattern) && (has_port(pattern) || !has_port(wider));
        let covering = widest_first[..=place].iter().filter(covers).filter_map(|name| layers.domains.get(name));
        let own = covering.fold(Layer::default(), |under, table| table.over(&under));
        let in_table = || format!("in [domain.\"{pattern}\"]");
        let own_headers = Headers::read(own.values("header"), secrets).with_context(in_table)?;
        let flags = own.over(&layers.top).parse().with_context(in_table)?;
        tables.push((pattern.clone(), profile(&flags, shared_headers, own_headers, proxies).with_context(in_table)?));
    }
    Ok(tables)
}

/// The patterns that need a profile. A table for one port covers a table for all ports only there, so that port is one.
fn widest_first(layers: &Layers) -> Vec<String> {
    let mut patterns: Vec<String> = layers.domains.keys().cloned().collect();
    for wider in layers.domains.keys().filter(|wider| wider.starts_with('*')) {
        let Some(port) = split_port(wider).1 else { continue };
        let all_ports = layers.domains.keys().filter(|pattern| split_port(pattern).1.is_none());
        patterns
            .extend(all_ports.map(|host| format!("{host}:{port}")).filter(|one_port| domain_matches(wider, one_port)));
    }
    patterns.sort();
    patterns.dedup();
    patterns.sort_by_key(|pattern| (!pattern.starts_with('*'), split_port(pattern).0.len(), pattern.len()));
    patterns
}

fn profile(flags: &Flags, shared_headers: &Headers, own_headers: Headers, proxies: &ProxyList) -> Result<Arc<Profile>> {
    let Flags { load, retry, extract, .. } = flags;
    if let Some((status, _)) = retry.retry_status.iter().find(|(status, _)| retry.accept_status.contains(status)) {
        bail!("{status} is in both --accept-status and --retry-status; keep it in one");
    }
    for pattern in &extract.block_pattern {
        let regex =
            Regex::new(pattern).with_context(|| format!("--block-pattern {pattern} is no regular expression"))?;
        ensure!(
            !regex.is_match(b""),
            "--block-pattern '{pattern}' matches every page; give text that only a block page has"
        );
    }
    let request = fetch::RequestConfig {
        headers: shared_headers.for_domain(own_headers, &flags.request.user_agent)?,
        connect_timeout: load.connect_timeout,
        timeout: load.timeout,
        max_time: load.max_time,
        max_body_size: load.max_body_size,
        max_redirects: load.max_redirects,
        per_domain: load.per_domain,
        accept_status: retry.accept_status.clone(),
        retry_status: retry.retry_status.clone(),
        rechecks_tunnels: proxies.may_hide_refused_login(),
    };
    Ok(Arc::new(Profile {
        rules: Arc::new(rules(flags, request.headers.agents.len() as u32)),
        request,
        extractor: Extractor::new(&extract.select, &extract.select_all, &extract.select_json, &extract.require)?,
        block_patterns: RegexSet::new(&extract.block_pattern)?,
        page_encoding: extract.page_encoding,
    }))
}

fn rules(flags: &Flags, agents: u32) -> Rules {
    let Flags { load, retry, breaker, .. } = flags;
    let Cooldown { first: first_pause, longest: longest_pause } = breaker.breaker_cooldown;
    let or_all = |own: Option<u32>, usual: u32| own.or(retry.max_retries).unwrap_or(usual);
    Rules {
        per_domain: load.per_domain,
        rate: load.rate.map(|rate| rate.per_second()),
        retries: [
            or_all(retry.max_retries_5xx, 6),
            or_all(retry.max_retries_429, 8),
            or_all(retry.max_retries_network, 6),
            retry.max_retries_dns,
            retry.max_retries_404,
            retry.max_retries_403,
        ],
        backoff: Backoff { base: retry.base_delay, max: retry.max_delay, jitter: retry.jitter },
        base_delay_429: retry.base_delay_429.unwrap_or(retry.base_delay * 5),
        max_retry_after: retry.max_retry_after,
        adaptive: !retry.no_adaptive,
        breaker: (!breaker.no_breaker).then(|| BreakerRules {
            threshold: breaker.breaker_threshold.unwrap_or(0.3),
            excuses_random: breaker.breaker_threshold.is_none() && first_pause != longest_pause,
            window: breaker.breaker_window,
            min_requests: breaker.breaker_min_requests,
            first_pause,
            longest_pause,
            max_wait: breaker.max_wait.unwrap_or(Duration::from_secs(15 * 60)),
            max_wait_unproven: breaker.max_wait.unwrap_or(Duration::from_secs(60)),
        }),
        agents,
    }
}
