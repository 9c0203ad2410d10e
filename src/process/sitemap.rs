//! From a sitemap job's response to the sitemaps and pages that it lists.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, anyhow};
use regex::bytes::regex;
use url::{Position, Url};

use super::content::Content;
use super::planner::Planner;
use super::verdict::{self, Context, Plan, Rejection};
use crate::input::sitemap::{self, SitemapEntry};
use crate::job::{SitemapSearch, parse_url};
use crate::page::http_url;
use crate::policy::class::Class;
use crate::recipe::{Reads, Skipped, Step, Visit, crawl};
use crate::robots;
use crate::transport::AttemptError;
use crate::transport::http::body::{Response, SMALL_BODY};

/// A sitemap's root element begins within this many bytes.
const ROOT_BYTES: usize = 1024;
const MAX_ROBOTS_BYTES: u64 = 512 << 10;
/// Where sites keep a sitemap that their robots.txt does not name, the commonest first.
const USUAL_NAMES: [&str; 8] = [
    "/sitemap.xml",
    "/sitemap_index.xml",
    "/sitemap-index.xml",
    "/wp-sitemap.xml",
    "/sitemap.xml.gz",
    "/sitemapindex.xml",
    "/sitemap/sitemap.xml",
    "/sitemap.txt",
];

pub fn plan(
    visit: Visit<'_>,
    response: &Response,
    content: &Content<'_>,
    is_confirmed: bool,
) -> Result<Plan, AttemptError> {
    let plan = match content.file {
        Some(file) => read(visit, BufReader::new(file), is_confirmed),
        None => read(visit, content.bytes, is_confirmed),
    };
    plan.map_err(|error| {
        let bytes = response.load(SMALL_BODY as u64).unwrap_or_default();
        if visit.step.checks.login.matches(&String::from_utf8_lossy(&bytes)) {
            return verdict::logged_out(response, &bytes);
        }
        Rejection::new(Class::Content, format!("{error:#}")).of(response, &bytes).into()
    })
}

pub fn read(visit: Visit<'_>, body: impl BufRead + Send, is_confirmed: bool) -> Result<Plan> {
    let mut planner = Planner::new(visit);
    if let Some(robots_url) = visit.step.sitemap_directory(visit.job) {
        let mut text = Vec::new();
        body.take(MAX_ROBOTS_BYTES).read_to_end(&mut text)?;
        let listed = robots::sitemaps(&text);
        if listed.len() > 1 {
            listed.iter().for_each(|sitemap| add_sitemap(&mut planner, visit.url(), sitemap));
        } else if let Some(url) =
            listed.first().and_then(|it| normal_url(visit.url(), it)).or(normal_url(&robots_url, USUAL_NAMES[0]))
        {
            let search = SitemapSearch { first: url.to_string(), tried: 0 };
            planner.add_sitemap_guess(url, Some(search), "");
        }
        return Ok(planner.plan);
    }
    let hint =
        if visit.job.is_start() { "; give a sitemap or the site's root, or drop --sitemap for pages" } else { "" };
    let entries = match sitemap::entries(body) {
        Ok(entries) => entries,
        // Many sites answer every unknown path with a page.
        Err(cause) => return search_on(visit, 404, is_confirmed).ok_or_else(|| anyhow!("{cause:#}{hint}")),
    };
    for entry in entries {
        match entry? {
            SitemapEntry::Page(page) => add_page(&mut planner, &page),
            SitemapEntry::Sitemap(sitemap) => add_sitemap(&mut planner, visit.url(), &sitemap),
        }
    }
    Ok(planner.plan)
}

/// If a sitemap's entry has proved to be another sitemap, the plan that asks for it again as one.
pub fn listed_as_page(context: &Context<'_>, body: &[u8]) -> Option<Plan> {
    let visit = context.visit;
    let start = body.get(..ROOT_BYTES).unwrap_or(body);
    if !visit.step.has_parent || !regex!(r"(?-u)^[^<]*(<[?!][^>]*>\s*)*<(urlset|sitemapindex)[\s>]").is_match(start) {
        return None;
    }
    let lists_it = |step: &&Step| matches!(&step.reads, Reads::Sitemap { page_step } if *page_step == visit.step.name);
    let sitemap_step = context.settings.steps().find(lists_it).filter(|_| visit.job.depth() == 0)?;
    let mut planner = Planner::new(visit);
    planner.add_again(&sitemap_step.name, "as a sitemap");
    Some(planner.plan)
}

/// The plan that tries the next usual name, if a site's sitemap is missing from this one.
pub fn search_on(visit: Visit<'_>, status: u16, is_confirmed: bool) -> Option<Plan> {
    let lineage = visit.job.lineage.as_ref()?;
    let SitemapSearch { first, tried } = lineage.sitemap_search.as_deref()?.clone();
    // Storage services answer 403 for a file that they lack. Only the likeliest name is worth a retry.
    if !matches!(status, 403 | 404 | 410) || (tried == 0 && !is_confirmed) {
        return None;
    }
    let root = parse_url(lineage.step_start()).ok()?;
    let mut urls =
        USUAL_NAMES.iter().zip(1..).skip(tried).filter_map(|(name, tried)| Some((normal_url(&root, name)?, tried)));
    let mut planner = Planner::new(visit);
    match urls.find(|(url, _)| url[Position::BeforeHost..] != *first.split_once("://").unwrap_or_default().1) {
        Some((url, tried)) => planner.add_sitemap_guess(url, Some(SitemapSearch { first, tried }), ""),
        // The first one is asked for again, so that the dead letter names it.
        None => planner.add_sitemap_guess(parse_url(&first).ok()?, None, "after the usual names"),
    }
    Some(planner.plan)
}

fn add_sitemap(planner: &mut Planner<'_>, base: &Url, link: &str) {
    match normal_url(base, link) {
        Some(url) => planner.add_url(url, &planner.visit.step.name),
        None => planner.plan.skipped.add(Skipped::EntryIsNoUrl),
    }
}

fn add_page(planner: &mut Planner<'_>, link: &str) {
    let step = planner.visit.step;
    let (Some(url), Reads::Sitemap { page_step }) = (normal_url(planner.visit.url(), link), &step.reads) else {
        return planner.plan.skipped.add(Skipped::EntryIsNoUrl);
    };
    if step.filter.excludes(&url) {
        planner.plan.skipped.add(Skipped::Excluded);
    } else if step.crawl.is_none() && !step.filter.includes(&url) {
        planner.plan.skipped.add(Skipped::NotIncluded);
    } else {
        planner.add_url(url, page_step);
    }
}

fn normal_url(base: &Url, link: &str) -> Option<Url> {
    let mut url = http_url(base, link)?;
    crawl::normalise(&mut url);
    Some(url)
}
