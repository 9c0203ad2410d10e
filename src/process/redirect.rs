//! Where a redirect leads, and whether the job may go there.

use super::crawling;
use super::verdict::{Context, Plan, Rejection, Verdict};
use crate::job::is_same_site;
use crate::page;
use crate::policy::class::Class;
use crate::recipe::{Reads, Skipped, Visit, crawl};
use crate::transport::http::FetchError;
use crate::transport::http::body::Response;
use crate::transport::{AttemptError, Exchange};

/// RFC 9309 asks a crawler to follow at least five redirects for robots.txt.
const MIN_ROBOTS_REDIRECTS: u16 = 5;

pub fn follow(
    context: &Context<'_>,
    exchange: &Exchange,
    status: u16,
    location: &[u8],
) -> Result<Verdict, AttemptError> {
    let visit = context.visit;
    let least = if visit.step.reads == Reads::Robots { MIN_ROBOTS_REDIRECTS } else { 0 };
    let max_redirects = context.request_config().max_redirects.max(least);
    let error = |class, message| Box::new(FetchError::new(class, Some(status), message));
    let refuse = |message| AttemptError::Failed(error(Class::Redirect, message));
    let logged_out = |message| AttemptError::LoggedOut(error(Class::Forbidden, message));
    let mut target = Box::new(visit.target.clone());
    target.add_cookies(exchange.cookies.clone());
    target.follow(status, location, &visit.method(), max_redirects).map_err(refuse)?;
    if visit.step.checks.login.matches(target.url.as_str()) {
        return Err(logged_out(format!("redirected to {}, which matches --logged-out", target.url)));
    }
    let form = visit.step.checks.login.method.as_ref().and_then(|login| context.settings.login_form(login));
    if form.is_some_and(|form| form.is_login_page(&target.url)) {
        return Err(logged_out(format!("redirected to {}, the page of --login", target.url)));
    }
    let keeps_body = !target.is_get() && visit.payload().is_ok_and(|payload| payload.body.is_some());
    if keeps_body && !is_same_site(&target.url, visit.url()) {
        let message = format!("the request body is not sent to another site; if you trust it, list {}", target.url);
        return Err(refuse(message));
    }
    // A discovered job is only skipped, which the engine does before it sends any. A listed one must be accounted for.
    if visit.job.lineage.is_none() && visit.step.filter.excludes(&target.url) {
        let message = format!("redirected to {}, which matches --exclude", target.url);
        return Err(refuse(message));
    }
    let is_link = visit.step.crawl.is_some() && visit.job.depth() > 0;
    if is_link && crawl::is_log_out_url(&target.url) && crawling::has_credentials(context) {
        return Ok(Verdict::Page(Box::new(Plan::skipped(Skipped::LogOut))));
    }
    Ok(Verdict::Redirect(target))
}

/// Refuses the page that a crawl's start URL has led to, if that is on a site which it must not crawl instead.
pub fn check_start(visit: Visit<'_>) -> Result<(), Rejection> {
    let crawl = visit.step.crawl.as_ref().filter(|_| visit.job.is_start());
    if crawl.is_none_or(|crawl| crawl.scope.base_after(visit.target.redirects(), visit.url()).is_some()) {
        return Ok(());
    }
    let message = "a temporary redirect led to another site; to crawl that site, start there";
    Err(Rejection::new(Class::Redirect, message.into()))
}

/// The other URL that a `Refresh` header or `<meta>` tag sends a browser to at once.
pub fn refresh_location(visit: Visit<'_>, response: &Response, content: &[u8]) -> Option<String> {
    if !visit.step.checks.follows_refresh || visit.job.saved_page().is_some() || !(200..300).contains(&response.status)
    {
        return None;
    }
    let may_be_html = response.content_type().is_none_or(|kind| kind.to_ascii_lowercase().contains("html"));
    let mut url =
        page::refresh_target(visit.url(), response.header("refresh"), if may_be_html { content } else { b"" })?;
    url.set_fragment(None);
    (url != *visit.url()).then(|| url.into())
}
