//! From a sitemap job's response to the sitemaps and pages that it lists.

use std::io::{BufRead, Read};

use anyhow::{Result, anyhow};
use url::Url;

use crate::fetch::robots;
use crate::input::sitemap::{self, Entry};
use crate::job::{Job, Purpose, parse_url};
use crate::page::http_url;

/// The protocol allows 50 MiB, which is more than the default `--max-body-size`.
pub const MAX_BYTES: u64 = 64 << 20;
const MAX_ROBOTS_BYTES: u64 = 512 << 10;

/// If a listed job names only a site, its sitemaps are looked up in the robots.txt that this returns.
pub fn robots_url(job: &Job) -> Option<Url> {
    let url =
        parse_url(&job.url).ok().filter(|url| job.lineage.is_none() && url.path() == "/" && url.query().is_none());
    url?.join("/robots.txt").ok()
}

/// Passes each listed URL to `found`, with the purpose of its job. `url` is where the body came from.
pub fn read(job: &Job, url: &Url, body: impl BufRead + Send, mut found: impl FnMut(Purpose, Url)) -> Result<()> {
    let mut add = |purpose, base: &Url, text: &str| {
        if let Some(url) = http_url(base, text) {
            found(purpose, url);
        }
    };
    if let Some(robots_url) = robots_url(job) {
        let mut text = Vec::new();
        body.take(MAX_ROBOTS_BYTES).read_to_end(&mut text)?;
        let listed = robots::sitemaps(&text);
        listed.iter().for_each(|sitemap| add(Purpose::Sitemap, url, sitemap));
        if listed.is_empty() {
            add(Purpose::Sitemap, &robots_url, "/sitemap.xml");
        }
        return Ok(());
    }
    let hint =
        if job.lineage.is_none() { "; give a sitemap or the site's root, or drop --sitemap for pages" } else { "" };
    for entry in sitemap::entries(body).map_err(|cause| anyhow!("{cause:#}{hint}"))? {
        match entry? {
            Entry::Page(page) => add(Purpose::Page, url, &page),
            Entry::Sitemap(sitemap) => add(Purpose::Sitemap, url, &sitemap),
        }
    }
    Ok(())
}
