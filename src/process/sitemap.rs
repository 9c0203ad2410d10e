//! From a sitemap job's response to the sitemaps and pages that it lists.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, anyhow};
use url::Url;

use super::content::Content;
use super::planner::Planner;
use super::verdict::{self, Plan, Rejection};
use crate::input::sitemap::{self, SitemapEntry};
use crate::page::http_url;
use crate::policy::class::Class;
use crate::recipe::{Reads, Skipped, Visit, crawl};
use crate::robots;
use crate::transport::AttemptError;
use crate::transport::http::body::{Response, SMALL_BODY};

const MAX_ROBOTS_BYTES: u64 = 512 << 10;

pub fn plan(visit: Visit<'_>, response: &Response, content: &Content<'_>) -> Result<Plan, AttemptError> {
    let planner = Planner::new(visit);
    let plan = match content.file {
        Some(file) => read(planner, BufReader::new(file)),
        None => read(planner, content.bytes),
    };
    plan.map_err(|error| {
        let bytes = response.load(SMALL_BODY as u64).unwrap_or_default();
        if visit.step.checks.login.matches(&String::from_utf8_lossy(&bytes)) {
            return verdict::logged_out(response, &bytes);
        }
        Rejection::new(Class::Content, format!("{error:#}")).of(response, &bytes).into()
    })
}

pub fn read(mut planner: Planner<'_>, body: impl BufRead + Send) -> Result<Plan> {
    let visit = planner.visit;
    if let Some(robots_url) = visit.step.sitemap_directory(visit.job) {
        let mut text = Vec::new();
        body.take(MAX_ROBOTS_BYTES).read_to_end(&mut text)?;
        let listed = robots::sitemaps(&text);
        listed.iter().for_each(|sitemap| add_sitemap(&mut planner, visit.url(), sitemap));
        if listed.is_empty() {
            add_sitemap(&mut planner, &robots_url, "/sitemap.xml");
        }
        return Ok(planner.plan);
    }
    let hint =
        if visit.job.is_start() { "; give a sitemap or the site's root, or drop --sitemap for pages" } else { "" };
    for entry in sitemap::entries(body).map_err(|cause| anyhow!("{cause:#}{hint}"))? {
        match entry? {
            SitemapEntry::Page(page) => add_page(&mut planner, &page),
            SitemapEntry::Sitemap(sitemap) => add_sitemap(&mut planner, visit.url(), &sitemap),
        }
    }
    Ok(planner.plan)
}

fn add_sitemap(planner: &mut Planner<'_>, base: &Url, link: &str) {
    if let Some(url) = normal_url(base, link) {
        planner.add_url(url, &planner.visit.step.name);
    }
}

fn add_page(planner: &mut Planner<'_>, link: &str) {
    let step = planner.visit.step;
    let (Some(url), Reads::Sitemap { page_step }) = (normal_url(planner.visit.url(), link), &step.reads) else {
        return;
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
