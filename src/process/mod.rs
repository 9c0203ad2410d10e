//! From a reply to its [`Verdict`]: for a page, the [`Plan`] of its rows and of the jobs that it leads to.
//!
//! Nothing here sends, writes or reads a clock, and it reads only the body and the baseline that it is given. So every
//! rule about what a reply means can be tested without a socket.

mod admission;
mod children;
mod comparison;
mod content;
mod copies;
mod crawling;
mod extraction;
mod fingerprint;
mod listing;
mod paging;
mod planner;
mod redirect;
mod signs;
mod sitemap;
#[cfg(test)]
mod tests;
mod verdict;

pub use self::admission::{Admission, KnownKeys, admit, note_scope};
use self::comparison::Comparison;
pub use self::content::{Captured, Content, Loaded};
pub use self::fingerprint::looks_like_block_page;
use self::listing::Listing;
pub use self::listing::NOT_THE_END;
use self::planner::{Findings, Planner};
pub use self::signs::{fingerprint_of, look_of_redirect, look_of_resource};
use self::verdict::Shortfall;
pub use self::verdict::{Context, Found, Plan, Rejection, Verdict};
use crate::changes::Baseline;
use crate::job::PageRole;
use crate::policy::class::Class;
use crate::policy::doubt::{Data, Look, Sign};
use crate::recipe::{Reads, Skipped};
use crate::robots::Robots;
use crate::transport::http::FetchError;
use crate::transport::http::body::Response;
use crate::transport::{AttemptError, Exchange, Reply};

/// `content` is the body of a [`Reply::Page`].
pub fn process(context: &Context<'_>, exchange: &Exchange, content: &Content<'_>) -> Result<Verdict, AttemptError> {
    let mut verdict = verdict_on(context, exchange, content)?;
    if let Verdict::Page(plan) = &mut verdict {
        pass_on_cookies(context, &exchange.cookies, plan);
    }
    let began_at = context.visit.target.began_at.or(exchange.address_space);
    Ok(verdict.begun_at(began_at, context.visit))
}

/// `values` are those of the response's `Set-Cookie` headers.
fn pass_on_cookies(context: &Context<'_>, values: &[String], plan: &mut Plan) {
    let step = context.visit.step;
    let ends_here = plan.jobs.is_empty() && plan.wider_scopes.is_empty() && plan.second_try.is_none();
    if step.reads_sitemaps() || (ends_here && plan.shortfall.is_none()) {
        return;
    }
    // A cookie that a waiting job has kept must not replace the one that a later login or `--curl` file brings.
    let headers = context.request_config().headers.current();
    let is_session = step.checks.login.method.is_some() || context.request_config().copied_origin.is_some();
    let of_login = headers.typed("cookie").filter(|_| is_session).unwrap_or_default();
    let is_of_login = |name: &str| of_login.split(';').any(|pair| pair.trim().split('=').next() == Some(name));
    plan.cookies = context.visit.target.cookies_to_pass_on(values, is_of_login);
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
            let was_gone = baseline.filter(|it| it.was_gone());
            let plan = gone(context, error.failure.status, was_gone).map_err(AttemptError::Fatal)?;
            plan.or_else(|| expected_failure(context, error, exchange.is_confirmed))
                .ok_or_else(|| AttemptError::Failed(error.clone()))?
        }
    };
    Ok(Verdict::Page(Box::new(plan)))
}

/// The plan for a page that has failed with `status` for good, if it gives no dead letter.
pub fn given_up(context: &Context<'_>, status: u16, baseline: Option<&Baseline>) -> anyhow::Result<Option<Plan>> {
    match expected_status(context, status, true) {
        None => gone(context, Some(status), baseline),
        plan => Ok(plan),
    }
}

/// With `--changes`, the plan for a known page that has failed with 404 or 410 for good.
fn gone(context: &Context<'_>, status: Option<u16>, baseline: Option<&Baseline>) -> anyhow::Result<Option<Plan>> {
    let baseline = baseline.filter(|_| matches!(status, Some(404 | 410)));
    baseline.map_or(Ok(None), |baseline| Comparison::new(context, baseline).gone())
}

/// With `--changes`, the plan for a known page of a crawl that robots.txt now disallows.
pub fn disallowed(context: &Context<'_>, baseline: Option<&Baseline>) -> Option<Plan> {
    let mut plan = Comparison::new(context, baseline.filter(|it| it.is_known())?).earlier_links();
    plan.skipped.add(Skipped::Robots);
    Some(plan)
}

/// The plan for a sitemap that may have another name, or for a failure that stands for a page without items.
/// `is_confirmed` says that a retry gave the same status, or that there will be none.
fn expected_status(context: &Context<'_>, status: u16, is_confirmed: bool) -> Option<Plan> {
    let visit = context.visit;
    if !paging::is_empty_page(visit, status, is_confirmed) {
        return sitemap::search_on(visit, status, is_confirmed);
    }
    let chain = visit.job.chain();
    let mut plan = if chain.is_some_and(|chain| chain.role == PageRole::MayNeedBody || chain.may_pass_over()) {
        let findings = Findings { next: true.into(), listing: Some(Listing::default()), ..Findings::default() };
        Planner::new(visit).page(findings)
    } else {
        let shortfall = chain.and_then(paging::missing_items).map(|message| Shortfall { message, again: None });
        Plan { shortfall: shortfall.map(Box::new), ..Plan::skipped(Skipped::NotFound) }
    };
    pass_on_cookies(context, &[], &mut plan);
    Some(plan)
}

/// The plan for a discovered job whose page must not be requested. The rows that it carries go without their details.
pub fn skipped(context: &Context<'_>, reason: Skipped, baseline: Option<&Baseline>) -> anyhow::Result<Plan> {
    let mut plan = Plan { rows: extraction::blank_details(context.visit), ..Plan::skipped(reason) };
    // Rows that cannot lead on are still written.
    if children::add_jobs(context.visit, &mut plan).is_err() {
        plan.skipped.add(Skipped::NoStepLink);
    }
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
    if (step.gives_rows() || step.reads == Reads::Nothing)
        && let Some(location) = redirect::refresh_location(context.visit, response, content.bytes)
    {
        return redirect::follow(context, exchange, response.status, location.as_bytes());
    }
    let plan = match &step.reads {
        Reads::Nothing => return Ok(Verdict::SiteWorks(signs::look_of(context.visit, response, content, None))),
        Reads::Robots => {
            let agents = &context.request_config().headers.current().agents;
            let agents = agents.iter().map(|agent| String::from_utf8_lossy(agent.as_bytes()));
            return Ok(Verdict::Robots(Robots::parse_for_all(content.bytes, agents)));
        }
        Reads::Sitemap { .. } => sitemap::plan(context.visit, response, content, exchange.is_confirmed)?,
        Reads::Items | Reads::Details { .. } => {
            if let Some(plan) = sitemap::listed_as_page(context, content.bytes) {
                return Ok(Verdict::Page(Box::new(plan)));
            }
            if crawling::is_file(context.visit, response) {
                return Ok(Verdict::Page(Box::new(Plan::skipped(Skipped::File))));
            }
            redirect::check_start(context.visit).map_err(|rejection| rejection.of(response, content.bytes))?;
            let extracted = extraction::extract(context, response, content);
            let (mut plan, findings) =
                extracted.map_err(|rejection| rejected(context, rejection, response, content))?;
            let is_cut_json = signs::is_blank(context.visit, &plan) && fingerprint::ends_inside_json(content.bytes);
            if is_cut_json || (step.parses_pages() && fingerprint::ends_inside_a_tag(content.bytes)) {
                let rejection = Rejection::new(Class::Content, "the reply is cut off inside a tag or a value".into());
                return Err(rejection.of(response, content.bytes).into());
            }
            let look = signs::look_of(context.visit, response, content, Some(&plan));
            plan.found = extraction::found(context, &plan, look.map(|look| look.data).unwrap_or_default());
            if let Some(baseline) = &exchange.baseline {
                Comparison::new(context, baseline).keep_changed(&mut plan, findings, response, content.max_len)?;
            }
            plan.look = look;
            if look.is_some_and(|look| look.sign.is_some() || look.data == Data::Blank) {
                plan.excerpt = response.excerpt(content.bytes);
            }
            plan
        }
    };
    Ok(Verdict::Page(Box::new(plan)))
}

/// The plan for a failure that only means there is nothing more to find, such as a 404 after the last page.
fn expected_failure(context: &Context<'_>, error: &FetchError, is_confirmed: bool) -> Option<Plan> {
    let visit = context.visit;
    let status = error.failure.status.filter(|_| error.failure.class != Class::RateLimited)?;
    if visit.step.sitemap_directory(visit.job).is_some() {
        let has_no_file = matches!(status, 400..=407 | 409..=428);
        return has_no_file.then(|| sitemap::read(visit, std::io::empty(), true).ok())?;
    }
    expected_status(context, status, is_confirmed || !error.failure.retryable)
}

/// A page without the content that it must have may be a refusal, so its failure comes with its look.
fn rejected(context: &Context<'_>, rejection: Rejection, response: &Response, content: &Content<'_>) -> FetchError {
    let look = signs::look_of(context.visit, response, content, None).filter(|_| rejection.class == Class::Content);
    let look = look.map(|look| Look { data: Data::Blank, sign: look.sign.or(Some(Sign::Rejected)), ..look });
    FetchError { look, ..rejection.of(response, content.bytes) }
}
