//! Turns a `Config` into the `Settings` of a run. Flags are checked against each other, and their files are read.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::config::Config;
use super::layer::{Layer, Layers};
use super::steps::{self, StepConfig};
use super::values::Cooldown;
use super::{recipe, statuses};
use crate::advice::MAX_BODY_SIZE;
use crate::browser::BrowserProgram;
use crate::console::Console;
use crate::curl::CurlCommand;
use crate::job::{domain_matches, parse_url, split_port};
use crate::policy::backoff::Backoff;
use crate::policy::breaker::BreakerRules;
use crate::policy::rules::{Limits, Rules};
use crate::recipe::RequestTemplate;
use crate::secrets::Secrets;
use crate::settings::{Profile, Settings, StepRequest};
use crate::transport::http::credentials::{CookieJar, ProfileHeaders, is_unfilled};
use crate::transport::http::headers::Headers;
use crate::transport::http::proxy::ProxyList;
use crate::transport::http::{self, Network, cookies, tls};
use crate::transport::login::FormLogin;

const DEFAULT_TABS: u32 = 4;
const MAX_WARNINGS: usize = 10;

pub fn settings(config: &Config) -> Result<Settings> {
    let layers = config.given();
    let request = &config.request;
    let mut files = Files { unfilled: files_for_login_command(config), ..Files::default() };
    ensure!(
        !layers.steps.iter().any(|step| step.flags.has("curl")),
        "curl gives the first request of the run; move it above the first [step] table"
    );
    let copied_origin = config.body.copied_request()?.map(|copied| copied_origin(&copied)).transpose()?;
    let copied_headers = config.body.curl.iter().map(|path| format!("@{}", path.display()));
    let header_values: Vec<String> = copied_headers.chain(request.header.iter().cloned()).collect();
    let login_forms = login_forms(layers, &mut files.secrets)?;
    let headers = files.headers(&header_values)?;
    let proxies =
        ProxyList::read(&request.proxy, request.proxy_file.as_deref(), &mut files.secrets, &mut files.warnings)?;
    ensure!(!request.rotating_proxy || !proxies.is_empty(), "--rotating-proxy needs the gateway's address in --proxy");
    let cookies = match request.cookies.as_deref() {
        Some(path) if files.unfilled.contains(&path) => Some(CookieJar::new(Some(path), Default::default())),
        Some(path) => Some(CookieJar::new(Some(path), cookies::read(path, &mut files.secrets, &mut files.warnings)?)),
        None => (!login_forms.is_empty() || copied_origin.is_some()).then(|| CookieJar::new(None, Default::default())),
    };
    ensure!(!config.cache.offline || config.cache.cache.is_some(), "--offline reads from a cache; add --cache FILE");
    let tls = tls::config(request.cacert.as_deref(), request.insecure)?;
    let steps = steps::configs(config)?;
    let configs: Vec<&Config> =
        if steps.is_empty() { vec![config] } else { steps.iter().map(|step| &step.config).collect() };
    let step_headers = steps.iter().map(|StepConfig { table, .. }| {
        let own = files.headers(table.flags.values("header"));
        Ok(headers.with(own.with_context(|| table.place())?))
    });
    let step_headers: Vec<Headers> = step_headers.collect::<Result<_>>()?;
    let content_type = |index| step_headers.get(index).unwrap_or(&headers).typed("content-type");
    let requests = configs.iter().enumerate().map(|(index, config)| config.body.template(content_type(index)));
    let requests = requests.collect::<Result<_>>()?;
    let tunnel_client = proxies.tunnel_client(&tls)?;
    let shared = Shared { headers, step_headers, copied_origin, tunnel_client, proxies, requests };
    let tables = tables(layers, &shared, &mut files)?;
    let usual = profile(config, &shared, &[], &mut files)?;
    show(files.warnings);
    let limits = Limits {
        concurrency: config.load.concurrency,
        retry_budget: config.retry.retry_budget,
        retry_floor: config.retry.retry_floor.per_second(),
        max_offline: config.breaker.max_offline,
        proxies: shared.proxies.len(),
        rotating_proxy: request.rotating_proxy,
    };
    let network = Network {
        tls,
        idle_sockets: http::clients::idle_socket_budget(limits.concurrency)?,
        proxies: shared.proxies,
        cookies,
        header_values,
        has_unfilled_files: !files.unfilled.is_empty(),
        resolver: Default::default(),
        http1_origins: Default::default(),
    };
    let mut settings = Settings {
        data_log: None,
        browser: None,
        group_by: config.list.group_by,
        robots: request.robots || configs.iter().any(|config| config.crawl.crawl && !config.crawl.no_robots),
        columns: columns(&config.output.columns)?,
        no_formula_guard: config.output.no_formula_guard,
        body_dir: config.output.body_dir.clone(),
        download: download_folder(&configs)?,
        changes: config.long_job.changes.clone(),
        include_headers: config.output.include_headers,
        keep_body: config.output.keep_body,
        no_body: config.output.no_body,
        limits,
        network: Arc::new(network),
        login_forms,
        secrets: files.secrets,
        usual,
        tables,
    };
    let renderings = || settings.steps().flat_map(|step| &step.rendering);
    let renders = renderings().next().is_some();
    ensure!(renders || !configs.iter().any(|config| config.render.is_given()), "{}", recipe::NOT_FOR_DOWNLOADS);
    for (flag, limits_browser) in [("max-pages", renderings().any(|it| it.reads_feed())), ("exclude", renders)] {
        ensure!(
            !configs.iter().any(|config| config.given().top.has(flag)) || settings.discovers() || limits_browser,
            "--{flag} limits discovered pages; add --crawl, --sitemap or --next, or drop it"
        );
    }
    check_json_from(layers)?;
    if renders {
        let program = BrowserProgram::find(config.render.browser.as_deref())?;
        settings.browser = Some((program, config.render.tabs.unwrap_or(DEFAULT_TABS)));
    }
    Ok(settings)
}

/// `--json-from` only changes what JSONPaths read. They may be in any of several flags, and each starts with `$`.
fn check_json_from(layers: &Layers) -> Result<()> {
    let links = layers.steps.iter().filter_map(|step| step.link.as_deref());
    let mut values = layers.all().flat_map(Layer::entries).map(|(_, value)| value).chain(links);
    ensure!(
        !layers.all().any(|layer| layer.has("json-from")) || values.any(|value| value.contains('$')),
        "--json-from says where JSONPaths read from; add --select-json or --each-json, or drop it"
    );
    Ok(())
}

/// A run has one registry of file names, so its steps share their folder.
fn download_folder(configs: &[&Config]) -> Result<Option<PathBuf>> {
    let mut folders = configs.iter().filter_map(|config| config.long_job.download.as_ref());
    let first = folders.next();
    ensure!(
        folders.all(|folder| Some(folder) == first),
        "the steps must download into one folder; give each a subfolder, as in name = \"pictures/{{{{basename}}}}\""
    );
    Ok(first.cloned())
}

/// What every domain's profile is built from. Its files are read only once.
struct Shared {
    headers: Headers,
    /// The same, with those of each step.
    step_headers: Vec<Headers>,
    proxies: ProxyList,
    copied_origin: Option<url::Origin>,
    tunnel_client: Option<reqwest::Client>,
    /// The request of each step, or the only one if there are no steps.
    requests: Vec<RequestTemplate>,
}

fn copied_origin(copied: &CurlCommand) -> Result<url::Origin> {
    let url = parse_url(&copied.url).ok().filter(|url| url.host_str().is_some_and(|host| !host.contains('{')));
    Ok(url.context("the URL of --curl must have a host, written without a placeholder")?.origin())
}

/// The form of each `--login`. Its fields come from the same place in the config file, so that they reach no other site.
fn login_forms(layers: &Layers, secrets: &mut Secrets) -> Result<Vec<Arc<FormLogin>>> {
    let mut forms: Vec<Arc<FormLogin>> = Vec::new();
    for layer in layers.all().filter(|layer| layer.has("login") || layer.has("login-field")) {
        let form = Config::of(layer.clone())?.login.form(secrets)?;
        ensure!(
            forms.iter().all(|other| other.url != form.url || other.fields == form.fields),
            "two tables log in at one URL with different values, but a site has one session; use a run for each"
        );
        forms.push(Arc::new(form));
    }
    Ok(forms)
}

/// The header and cookie files that `--login-command` has yet to fill.
fn files_for_login_command(config: &Config) -> Vec<&Path> {
    let layers = || config.given().all();
    if !layers().any(|layer| layer.has("login-command")) {
        return Vec::new();
    }
    let headers = layers().flat_map(|layer| layer.values("header")).filter_map(|value| value.strip_prefix('@'));
    headers.map(Path::new).chain(config.request.cookies.as_deref()).filter(|path| is_unfilled(path)).collect()
}

/// What the reading of header, cookie and proxy files has found.
#[derive(Default)]
struct Files<'a> {
    unfilled: Vec<&'a Path>,
    secrets: Secrets,
    warnings: Vec<String>,
}

impl Files<'_> {
    fn headers(&mut self, values: &[String]) -> Result<Headers> {
        let is_unfilled = |path: &str| self.unfilled.contains(&Path::new(path));
        let ready = values.iter().filter(|value| !value.strip_prefix('@').is_some_and(is_unfilled));
        Headers::read(&Vec::from_iter(ready.cloned()), &mut self.secrets, &mut self.warnings)
    }
}

fn columns(names: &[String]) -> Result<Vec<String>> {
    let mut columns: Vec<String> = Vec::new();
    for name in names.iter().map(|name| name.trim()) {
        ensure!(!name.is_empty(), "--columns has an empty name; write it as --columns name,price");
        ensure!(columns.iter().all(|other| other != name), "--columns names {name} twice; drop one");
        columns.push(name.into());
    }
    Ok(columns)
}

/// Prints the first few warnings about the files that were read. A file may have thousands of bad lines.
fn show(mut warnings: Vec<String>) {
    warnings.dedup();
    if warnings.len() > MAX_WARNINGS {
        let more = warnings.split_off(MAX_WARNINGS - 1).len();
        warnings.push(format!("and {more} more warnings like these"));
    }
    warnings.iter().for_each(|warning| Console::default().warn(warning));
}

/// A profile for each of the config file's tables, the most specific first. A table inherits from wider ones.
fn tables(layers: &Layers, shared: &Shared, files: &mut Files) -> Result<Vec<(String, Arc<Profile>)>> {
    let widest_first = widest_first(layers);
    let mut tables = Vec::new();
    for (place, pattern) in widest_first.iter().enumerate().rev() {
        let has_port = |pattern: &str| split_port(pattern).1.is_some();
        let covers = |wider: &&String| domain_matches(wider, pattern) && (has_port(pattern) || !has_port(wider));
        let covering = widest_first[..=place].iter().filter(covers).filter_map(|name| layers.domains.get(name));
        let own = covering.fold(Layer::default(), |under, table| table.over(&under));
        let in_table = || format!("in [domain.\"{pattern}\"]");
        let merged = Layers { top: own.over(&layers.top), steps: layers.steps.clone(), ..Layers::default() };
        let config = Config::try_from(merged).with_context(in_table)?;
        let profile = profile(&config, shared, own.values("header"), files).with_context(in_table)?;
        tables.push((pattern.clone(), profile));
    }
    Ok(tables)
}

/// The patterns that need a profile. Tables for `*.a.test:81` and `b.a.test` overlap only at `b.a.test:81`, so each
/// such overlap is a pattern too.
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

fn profile(config: &Config, shared: &Shared, own_headers: &[String], files: &mut Files) -> Result<Arc<Profile>> {
    let mut request_config = |headers: &Headers, agents: &[String]| {
        let own = files.headers(own_headers)?;
        request_config(config, shared, ProfileHeaders::new(headers, own, own_headers, agents)?)
    };
    let request = request_config(&shared.headers, &config.request.user_agent)?;
    let steps = steps::configs(config)?;
    let mut step_requests = Vec::new();
    for (StepConfig { table, config }, headers) in steps.iter().zip(&shared.step_headers) {
        if table.flags.has("header") || table.flags.has("user-agent") {
            step_requests.push(StepRequest {
                table: table.name.clone(),
                header_values: table.flags.values("header").into(),
                request: request_config(headers, &config.request.user_agent)?,
            });
        }
    }
    let requests = step_requests.iter().map(|own| &own.request).chain([&request]);
    let agents = requests.map(|request| request.headers.current().agents.len() as u32).max().unwrap_or(1);
    let recipe = recipe::compile(config, &steps, &shared.requests)?;
    Ok(Arc::new(Profile { rules: Arc::new(rules(config, agents)), request, recipe, step_requests }))
}

fn request_config(config: &Config, shared: &Shared, headers: ProfileHeaders) -> Result<http::RequestConfig> {
    let Config { load, retry, .. } = config;
    ensure!(
        load.max_body_size <= MAX_BODY_SIZE || config.given().all().any(|layer| layer.has("download")),
        "--max-body-size can be up to 4GiB, as pages are held in memory; add --download DIR for larger files"
    );
    let statuses = statuses::expand(&retry.accept_status, &retry.retry_status)?;
    Ok(http::RequestConfig {
        headers,
        copied_origin: shared.copied_origin.clone(),
        connect_timeout: load.connect_timeout,
        timeout: load.timeout,
        max_time: load.max_time,
        allows_overtime: !config.given().top.has("max-time"),
        max_body_size: load.max_body_size.min(MAX_BODY_SIZE),
        max_download_size: config.given().top.has("max-body-size").then_some(load.max_body_size),
        max_redirects: load.max_redirects,
        allows_private: config.request.allow_private,
        per_domain: load.per_domain,
        accept_status: statuses.accepted,
        retry_status: statuses.retried,
        tunnel_client: shared.tunnel_client.clone(),
    })
}

fn rules(config: &Config, agents: u32) -> Rules {
    let Config { load, retry, breaker, .. } = config;
    let Cooldown { first: first_pause, longest: longest_pause } = breaker.breaker_cooldown;
    let or_all = |own: Option<u32>, usual: u32| own.or(retry.max_retries).unwrap_or(usual);
    let is_given = |flags: &[&str]| flags.iter().any(|flag| config.given().top.has(flag));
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
        exact_retries: [
            is_given(&["max-retries-5xx", "max-retries"]),
            is_given(&["max-retries-429", "max-retries"]),
            is_given(&["max-retries-network", "max-retries"]),
            is_given(&["max-retries-dns"]),
            is_given(&["max-retries-404"]),
            is_given(&["max-retries-403"]),
        ],
        backoff: Backoff { base: retry.base_delay, max: retry.max_delay, jitter: retry.jitter },
        base_delay_429: retry.base_delay_429.unwrap_or(retry.base_delay * 5),
        max_retry_after: retry.max_retry_after,
        adaptive: !retry.no_adaptive,
        breaker: (!breaker.no_breaker).then(|| BreakerRules {
            threshold: breaker.breaker_threshold.unwrap_or(0.3),
            classic: is_given(&["breaker-threshold", "breaker-window", "breaker-min-requests"])
                || first_pause == longest_pause,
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

/// The policy of a command with no flags, which the scheduler's simulation runs on.
#[cfg(test)]
pub fn default_policy() -> (Rules, Limits) {
    let settings = settings(&Config::of(Layer::default()).unwrap()).unwrap();
    (Rules::clone(&settings.usual.rules), settings.limits)
}
