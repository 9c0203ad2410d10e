//! Reads the links of a crawl's page, apart from those that it must not follow.

use std::collections::HashSet;

use http::HeaderMap;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::copies::PageIdentity;
use super::verdict::{Context, Rejection};
use crate::page::{Document, Overview, Scope, Selector};
use crate::recipe::crawl::{self, Crawl, LinkTarget, Trap, robots_tags};
use crate::recipe::{Skipped, SkippedCounts, Visit};
use crate::robots;
use crate::transport::http::body::Response;

#[derive(Default)]
pub struct CrawledPage {
    pub links: Vec<Url>,
    pub identity: Option<PageIdentity>,
    pub skipped: SkippedCounts,
}

/// `body` is that of `response`, decompressed.
pub fn read(
    context: &Context<'_>,
    crawl: &Crawl,
    document: &Document<'_>,
    response: &Response,
    body: &[u8],
) -> Result<CrawledPage, Rejection> {
    let overview = document.overview()?;
    let words = Trap::needs_words(context.visit.url()).then(|| hash_of_words(document));
    // The error pages of `--accept-status` are all alike, and each is wanted for its URL.
    let identity = PageIdentity::new(body, &overview, words).filter(|_| (200..300).contains(&response.status));
    let mut page = CrawledPage { identity, ..CrawledPage::default() };
    if context.settings.robots && is_nofollow(context, &response.headers, &overview) {
        page.skipped.add(Skipped::Nofollow);
        return Ok(page);
    }
    page.links = document.links(&crawl.links)?;
    if page.links.is_empty() && context.visit.job.is_start() {
        page.skipped.add(Skipped::NoLinks);
    }
    if has_credentials(context) {
        let mut named = document.labelled_links(&crawl.links, usize::MAX)?;
        named.retain(|link| {
            crawl::is_log_out_text(&link.text) || (link.text.is_empty() && crawl::has_log_out_word(&link.hints))
        });
        let named: HashSet<String> = named.into_iter().map(|link| link.href).collect();
        let logs_out = |url: &mut Url| crawl::is_log_out_url(url) || named.contains(url.as_str());
        page.skipped.add_all(&SkippedCounts::of(Skipped::LogOut, page.links.extract_if(.., logs_out).count() as u64));
    }
    Ok(page)
}

/// A page that shows its own path has the same distinct words however often that path repeats itself.
fn hash_of_words(document: &Document<'_>) -> u32 {
    let root = Selector::parse(":root").expect("a valid selector");
    let texts = Scope::page(document, None).values(&root, 1).unwrap_or_default();
    let text = texts.first().and_then(|text| text.as_str()).unwrap_or_default();
    let words: HashSet<&str> = text.split(|c: char| !c.is_alphanumeric()).collect();
    words.into_iter().map(|word| xxh3_64(word.as_bytes()) as u32).fold(0, u32::wrapping_add)
}

fn is_nofollow(context: &Context<'_>, headers: &HeaderMap, overview: &Overview) -> bool {
    let is_us = |name: &str| {
        let headers = context.request_config().headers.current();
        let mut agents = headers.agents.iter().filter_map(|agent| agent.to_str().ok());
        name == "scrape" || agents.any(|agent| robots::crawler_name(agent).eq_ignore_ascii_case(name.as_bytes()))
    };
    let in_headers = headers.get_all("x-robots-tag").iter().filter_map(|value| value.to_str().ok());
    let tags = overview.robots_tags.iter().filter(|(name, _)| name == "robots" || is_us(name));
    in_headers.chain(tags.map(|(_, content)| content.as_str())).any(|rules| robots_tags::forbids_links(rules, is_us))
}

/// Whether the run may have a session that a log-out link would end.
pub fn has_credentials(context: &Context<'_>) -> bool {
    context.settings.network.cookies.is_some()
        || context.visit.step.checks.login.is_active()
        || context.request_config().headers.current().has_secrets()
}

/// Whether a link that might have been a page has led to a file.
pub fn is_file(Visit { step, job, target, .. }: Visit<'_>, response: &Response) -> bool {
    step.crawl.is_some()
        && job.depth() > 0
        && !job.is_next_page()
        && crawl::link_target(&target.url) == LinkTarget::Either
        && response.content_type().is_some_and(|kind| !kind.to_ascii_lowercase().contains("html"))
        && !step.filter.include.is_match(target.url.as_str())
}
