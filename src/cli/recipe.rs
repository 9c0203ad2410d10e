//! Compiles the flags for requests, extraction and discovery into a recipe. The command, or else each `[step]` table,
//! gives a main step. `--sitemap` and `--detail` each add a step, before and after it.

use anyhow::{Context, Result, bail, ensure};
use regex::bytes::{Regex, RegexSet};

use super::config::Config;
use super::steps::{self, StepConfig};
use super::tracking;
use crate::download::NamePattern;
use crate::job::STEP_PREFIX;
use crate::page::Extractor;
use crate::recipe::{
    Checks, DETAIL_STEP, Details, FileNames, Reads, Recipe, Rendering, RequestTemplate, SITEMAP_STEP, Step,
};

/// `requests` has the request of each of `tables`, or the only one if there are none.
pub fn compile(config: &Config, tables: &[StepConfig<'_>], requests: &[RequestTemplate]) -> Result<Recipe> {
    if tables.is_empty() {
        return Ok(Recipe::new(steps_of(config, "", &requests[0])?));
    }
    let mut groups: Vec<Vec<Step>> = Vec::new();
    for (StepConfig { table, config }, request) in tables.iter().zip(requests) {
        let mut own = steps_of(config, &table.name, request).with_context(|| table.place())?;
        if let Some(parent) = groups.iter_mut().find(|group| Some(&group[0].table) == table.from.as_ref()) {
            let child = steps::child(table, &mut own, parent).with_context(|| table.place())?;
            tracking::inherit(&mut own, &parent[0].tracking, &child.route_text);
            parent.iter_mut().filter(|step| step.gives_rows()).for_each(|step| step.children.push(child.clone()));
        }
        let only_leads_on = !own.iter().any(|step| step.extracts() || step.file_names.is_some());
        own.iter_mut().for_each(|step| step.only_leads_on = only_leads_on);
        groups.push(own);
    }
    let steps = groups.concat();
    ensure!(
        steps.iter().any(|step| !step.only_leads_on),
        "no step has fields, items or downloads, so nothing would be written; add `select` or `each` to one"
    );
    Ok(Recipe::new(steps))
}

/// The steps that one set of flags gives. `table` is the name of their `[step]` table, or else empty.
fn steps_of(config: &Config, table: &str, request: &RequestTemplate) -> Result<Vec<Step>> {
    let main_name = if table.is_empty() { String::new() } else { format!("{STEP_PREFIX}{table}") };
    let name_of = |role: &str| if table.is_empty() { role.into() } else { format!("{main_name}.{role}") };
    let common = Step {
        table: table.into(),
        // The start URL is one of the pages that the limit counts, unless it is a sitemap.
        max_discovered_pages: config.pagination.max_pages.map(|max| u64::from(max) - u64::from(!config.crawl.sitemap)),
        checks: checks(config)?,
        filter: config.crawl.filter()?,
        ..Step::default()
    };
    let mut extract = config.extract.clone();
    let mut detail = config.pagination.detail()?.map(|extractor| {
        let required = extract.require.extract_if(.., |name| extractor.names().any(|field| field == name.trim()));
        let reads = Reads::Details { required: required.map(|name| name.trim().into()).collect() };
        Step { name: name_of(DETAIL_STEP), has_parent: true, reads, extractor, ..common.clone() }
    });
    let page_fields = extract.select_page.iter().filter_map(|field| Some(field.split_once('=')?.0.trim().into()));
    let mut main = Step {
        name: main_name.clone(),
        has_parent: config.crawl.sitemap,
        request: request.clone(),
        extractor: Extractor::from_flags(&extract, &config.pagination.detail)?,
        page_fields: page_fields.collect(),
        pagination: config.pagination.pagination()?,
        details: detail.as_ref().map(|step| Details {
            step: step.name.clone(),
            fields: step.extractor.names().map(String::from).collect(),
        }),
        crawl: config.crawl.crawl()?,
        ..common.clone()
    };
    main.extractor.add_types(detail.as_mut().map(|step| &mut step.extractor), &config.extract.r#type)?;
    check_step(&main)?;
    let sitemap = config.crawl.sitemap.then(|| Step {
        name: name_of(SITEMAP_STEP),
        reads: Reads::Sitemap { page_step: main.name.clone() },
        crawl: main.crawl.clone(),
        ..common
    });
    let mut steps: Vec<Step> = [sitemap, Some(main), detail].into_iter().flatten().collect();
    // A page that only leads to other pages is not downloaded.
    let file_names = file_names(config, &steps)?;
    steps.last_mut().expect("there is a main step").file_names = file_names;
    add_rendering(config, &mut steps)?;
    tracking::compile(config, request, &mut steps)?;
    Ok(steps)
}

/// Every page that is read goes through the browser. Only the main step's are waited on, scrolled and clicked.
fn add_rendering(config: &Config, steps: &mut [Step]) -> Result<()> {
    let flags = &config.render;
    let is_read =
        |step: &&mut Step| step.gives_rows() && step.file_names.as_ref().is_none_or(|names| names.is_markdown);
    for step in steps.iter_mut().filter(|_| flags.is_given()).filter(is_read) {
        let mut rendering = if step.reads == Reads::Items { flags.actions()? } else { Rendering::default() };
        // The rows of a listing are written by its detail pages.
        rendering.screenshots = flags.screenshot.clone().filter(|_| step.details.is_none());
        ensure!(
            rendering.capture.is_none() || step.extracts(),
            "--capture says what to extract from; add --each-json or --select-json. --each-json '$' keeps each response"
        );
        step.extractor.reads_responses = rendering.capture.is_some();
        step.rendering = Some(rendering);
    }
    let renders = |wanted: fn(&Rendering) -> bool| steps.iter().flat_map(|step| &step.rendering).any(wanted);
    ensure!(
        (!flags.has_actions() || renders(|_| true))
            && (flags.screenshot.is_none() || renders(|it| it.screenshots.is_some())),
        "{NOT_FOR_DOWNLOADS}"
    );
    Ok(())
}

pub const NOT_FOR_DOWNLOADS: &str = "--download saves files as the site sends them, without a browser; to save rendered pages, use --body-dir or --markdown";

fn check_step(step: &Step) -> Result<()> {
    ensure!(
        !step.counts_pages() || step.extractor.has_items(),
        "--page-param ends at a page with no items, so it needs --each or --each-json"
    );
    ensure!(
        step.pagination.as_ref().is_none_or(|it| it.total.is_none()) || step.extractor.has_items(),
        "--total is compared with the number of items, so it needs --each or --each-json"
    );
    if let Some(name) = step.detail_fields().find(|name| step.extractor.names().any(|own| own == *name)) {
        bail!("the item and its detail page both have a field named {name}; rename one of them");
    }
    Ok(())
}

fn checks(config: &Config) -> Result<Checks> {
    let extract = &config.extract;
    for pattern in &extract.block_pattern {
        let regex =
            Regex::new(pattern).with_context(|| format!("--block-pattern {pattern} is not a regular expression"))?;
        ensure!(
            !regex.is_match(b""),
            "--block-pattern '{pattern}' matches every page; give text that only a block page has"
        );
    }
    Ok(Checks {
        block_patterns: RegexSet::new(&extract.block_pattern)?,
        login: config.login.rules(),
        allows_empty: extract.allow_empty,
        follows_refresh: !config.request.no_refresh,
        encoding: extract.page_encoding,
    })
}

fn file_names(config: &Config, steps: &[Step]) -> Result<Option<FileNames>> {
    let pattern = match (&config.long_job.download, &config.long_job.name) {
        (None, None) => return Ok(None),
        (None, Some(_)) => bail!("--name names the files of --download; add --download DIR, or drop it"),
        (Some(_), _) if config.body.method == Some(http::Method::HEAD) => {
            bail!("a HEAD request brings no body for --download to save; drop one of them")
        }
        (Some(_), None) => NamePattern::new("{{basename}}")?,
        (Some(_), Some(pattern)) => pattern.clone(),
    };
    let may_be_field = |name: &&str| {
        steps.iter().any(|step| step.extractor.has_open_fields() || step.extractor.names().any(|field| field == *name))
    };
    let columns = pattern.columns().filter(|name| !may_be_field(name)).map(String::from).collect();
    Ok(Some(FileNames { pattern, columns, is_markdown: config.extract.markdown && config.pagination.detail.is_none() }))
}
