//! From a reply to its [`Verdict`]: for a page, the [`Plan`] of its rows and of the jobs that it leads to.
//!
//! Nothing here sends, writes or reads a clock, and it reads only the body and the baseline that it is given. So every
//! rule about what a reply means can be tested without a socket.

mod children;
mod comparison;
mod content;
mod extraction;
mod planner;
mod redirect;
mod sitemap;
#[cfg(test)]
mod tests;
mod verdict;

use self::comparison::Comparison;
pub use self::content::{Content, Loaded};
use self::planner::Planner;
pub use self::verdict::{Alias, Context, Plan, Rejection, Verdict};
use crate::changes::Baseline;
use crate::policy::class::Class;
use crate::recipe::{Reads, Skipped};
use crate::robots::Robots;
use crate::transport::http::FetchError;
use crate::transport::http::body::Response;
use crate::transport::{AttemptError, Exchange, Reply};

/// `content` is the body of a [`Reply::Page`].
pub fn process(context: &Context<'_>, exchange: &Exchange, content: &Content<'_>) -> Result<Verdict, AttemptError> {
    let began_at = context.visit.target.began_at.or(exchange.address_space);
    verdict_on(context, exchange, content).map(|verdict| verdict.begun_at(began_at, context.visit.url()))
}

fn verdict_on(context: &Context<'_>, exchange: &Exchange, content: &Content<'_>) -> Result<Verdict, AttemptError> {
    let baseline = exchange.baseline.as_deref();
    let plan = match &exchange.reply {
        Reply::Page(response) => return page(context, exchange, response, content),
        Reply::Redirect(status, location) => return redirect::follow(context, exchange, *status, location.as_bytes()),
        Reply::NotModified(headers) => {
            let baseline = baseline.expect("a conditional request has a baseline");
            Comparison::new(context, baseline).not_modified(headers).map_err(AttemptError::Fatal)?
        }
        Reply::Failed(error) => {
            // A page that an earlier run has reported as gone needs no retry.
            let was_gone = baseline.filter(|it| it.was_gone() && matches!(error.failure.status, Some(404 | 410)));
            let plan = gone(context, was_gone).map_err(AttemptError::Fatal)?;
            plan.or_else(|| expected_failure(context, error)).ok_or_else(|| AttemptError::Failed(error.clone()))?
        }
    };
    Ok(Verdict::Page(Box::new(plan)))
}

/// With `--changes`, the plan for a known page that has failed with 404 or 410 for good.
pub fn gone(context: &Context<'_>, baseline: Option<&Baseline>) -> anyhow::Result<Option<Plan>> {
    baseline.map_or(Ok(None), |baseline| Comparison::new(context, baseline).gone())
}

/// The plan for a discovered job whose page must not be requested. The rows that it carries go without their details.
pub fn skipped(context: &Context<'_>, reason: Skipped, baseline: Option<&Baseline>) -> anyhow::Result<Plan> {
    let mut plan = Plan { rows: extraction::blank_details(context.visit), ..Plan::skipped(reason) };
    // Rows that cannot lead on are still written.
    let _ = children::add_jobs(context.visit, &mut plan);
    if let Some(baseline) = baseline.filter(|_| !plan.rows.is_empty()) {
        Comparison::new(context, baseline).keep_changed_without_page(&mut plan)?;
    }
    Ok(plan)
}

fn page(
    context: &Context<'_>,
    exchange: &Exchange,
    response: &Response,
    content: &Content<'_>,
) -> Result<Verdict, AttemptError> {
    let step = context.visit.step;
    let is_success = (200..300).contains(&response.status);
    if is_success && content.text().is_some_and(|text| step.checks.is_block_page(text)) {
        let rejection = Rejection::new(Class::Forbidden, "the page matches --block-pattern".into());
        return Err(rejection.of(response, content.bytes).into());
    }
    if content.text().is_some_and(|text| step.checks.login.matches(text)) {
        return Err(verdict::logged_out(response, content.bytes));
    }
    let plan = match &step.reads {
        Reads::Nothing => return Ok(Verdict::SiteWorks),
        Reads::Robots => {
            let agents = &context.request_config().headers.current().agents;
            let agents = agents.iter().map(|agent| String::from_utf8_lossy(agent.as_bytes()));
            return Ok(Verdict::Robots(Robots::parse_for_all(content.bytes, agents)));
        }
        Reads::Sitemap { .. } => sitemap::plan(context.visit, response, content)?,
        Reads::Items | Reads::Details { .. } => {
            if let Some(location) = redirect::refresh_location(context.visit, response, content.bytes) {
                return redirect::follow(context, exchange, response.status, location.as_bytes());
            }
            let extracted = extraction::extract(context, response, content);
            let (mut plan, findings) = extracted.map_err(|rejection| rejection.of(response, content.bytes))?;
            if let Some(baseline) = &exchange.baseline {
                Comparison::new(context, baseline).keep_changed(&mut plan, findings, response, content.max_len)?;
            }
            plan
        }
    };
    Ok(Verdict::Page(Box::new(plan)))
}

/// The plan for a failure that only means there is nothing more to find, such as a 404 after the last page.
fn expected_failure(context: &Context<'_>, error: &FetchError) -> Option<Plan> {
    let visit = context.visit;
    let status = error.failure.status.filter(|_| error.failure.class != Class::RateLimited)?;
    if visit.step.sitemap_directory(visit.job).is_some() {
        let has_no_file = matches!(status, 400..=407 | 409..=428);
        return has_no_file.then(|| sitemap::read(Planner::new(visit), std::io::empty()).ok())?;
    }
    let is_past_the_end = status == 404 && visit.job.is_next_page() && visit.step.counts_pages();
    is_past_the_end.then(|| Plan::skipped(Skipped::NotFound))
}
