//! Checks a page's plan against the jobs and pages that the run already has.

use regex::regex;
use url::Url;

use super::copies::CopyKeys;
use super::paging;
use super::verdict::{Plan, ScopeKeys, SecondTry, Shortfall};
use crate::job::{Job, JobKey, parse_url};
use crate::recipe::crawl::Scope;
use crate::recipe::{Skipped, SkippedCounts};

/// The keys that a run has met.
pub trait KnownKeys {
    /// Notes the key, and says whether it is new.
    fn is_new(&self, key: JobKey) -> bool;
    fn is_known(&self, key: JobKey) -> bool;
}

pub enum Admission {
    /// The plan stands, with only its new jobs. The page now has these aliases. The rows of a copy must be dropped.
    Page { aliases: Vec<JobKey>, is_copy: bool },
    /// Another job has had this page.
    Dropped(Skipped),
    /// The page fails, because its chain ends too early.
    Incomplete(String),
}

/// `is_repeat` says that the page is fetched again for its discoveries. It has claimed its aliases and met its links before.
pub fn admit(plan: &mut Plan, job: &Job, is_repeat: bool, known: &impl KnownKeys) -> Admission {
    let taken = plan.aliases.iter().find_map(|alias| alias.if_taken.filter(|_| known.is_known(alias.key)));
    let taken = taken.filter(|_| !is_repeat);
    let is_known_page = taken.is_some() || plan.is_repeat();
    let needs_second_try = plan.second_try.is_some_and(|when| match when {
        SecondTry::IfKnown => is_known_page,
        SecondTry::UnlessCopy => plan.copy_keys.as_ref().is_some_and(|keys| !is_repeat && !has_original(keys, known)),
    });
    if let Some(again) = needs_second_try.then(|| job.second_try()).flatten() {
        let cookies = std::mem::take(&mut plan.cookies);
        *plan = Plan { jobs: vec![(again.key(), again)], cookies, ..Plan::default() };
        keep_new_jobs(plan, is_repeat, known);
        return Admission::Page { aliases: Vec::new(), is_copy: true };
    }
    // None of a known page's items count, so the chain ends as it was before this page.
    if let Some(message) = is_known_page.then(|| paging::missing_after_repeat(job)).flatten() {
        return Admission::Incomplete(message);
    }
    if let Some(reason) = taken {
        return Admission::Dropped(reason);
    }
    add_wider_scopes(plan, known);
    let leads_on = plan.jobs.iter().any(|(key, job)| job.is_next_page() && (is_repeat || !known.is_known(*key)));
    if plan.has_next_page() && !leads_on {
        plan.skipped.add(Skipped::NextIsKnown);
    }
    match plan.shortfall.take().filter(|_| !leads_on).map(|shortfall| *shortfall) {
        Some(Shortfall { again: Some(job), .. }) => plan.jobs.push(job),
        Some(Shortfall { message, .. }) => return Admission::Incomplete(message),
        None => {}
    }
    let copy_keys = plan.copy_keys.take().filter(|_| !is_repeat);
    let is_copy = copy_keys.as_ref().is_some_and(|keys| reduce_copy(plan, job, keys, known));
    let mut keys: Vec<JobKey> = plan.aliases.iter().map(|alias| alias.key).filter(|&key| known.is_new(key)).collect();
    keep_new_jobs(plan, is_repeat, known);
    if let Some(CopyKeys { page, links, .. }) = copy_keys {
        // Most pages lead to nothing new, and save the memory of this key. Their first copy that does takes it.
        let links = links.filter(|_| !plan.jobs.is_empty());
        keys.extend(page.into_iter().chain(links).filter(|&key| known.is_new(key)));
    }
    let unseen = plan.too_deep.iter().filter(|&&key| !known.is_known(key));
    plan.skipped.add_all(&SkippedCounts::of(Skipped::TooDeep, unseen.count() as u64));
    Admission::Page { aliases: keys, is_copy }
}

fn keep_new_jobs(plan: &mut Plan, is_repeat: bool, known: &impl KnownKeys) {
    plan.jobs.retain(|(key, _)| known.is_new(*key) || is_repeat);
    for lineage in plan.jobs.iter_mut().flat_map(|(_, job)| &mut job.lineage) {
        lineage.cookies.clone_from(&plan.cookies);
    }
}

/// Makes a start URL's scope known before its page is read, since another crawl may reach a page in that scope first.
pub fn note_scope(job: &Job, known: &impl KnownKeys) {
    // A path such as `/docs` may prove to be a folder, whose scope is narrower than the path suggests.
    let is_certain = |start: &Url| regex!(r"(?i)(/|\.(html?|php|aspx?|jsp))$").is_match(start.path());
    let start = job.is_start().then(|| parse_url(&job.url).ok()).flatten().filter(is_certain);
    if let Some(folder) = start.and_then(|start| Scope::Prefix.folders_around(&start).next()) {
        known.is_new(ScopeKeys::of(job, &folder).listed);
    }
}

/// Adds the links that the widest scope around this crawl's own allows, and counts the rest.
fn add_wider_scopes(plan: &mut Plan, known: &impl KnownKeys) {
    let mut is_in_a_scope = false;
    for scope in std::mem::take(&mut plan.wider_scopes).into_iter().rev() {
        is_in_a_scope = is_in_a_scope || known.is_known(scope.keys.listed) || known.is_known(scope.keys.reached);
        if is_in_a_scope {
            plan.jobs.extend(scope.jobs);
        } else {
            plan.skipped.add_all(&SkippedCounts::of(Skipped::OutOfScope, scope.jobs.len() as u64));
        }
    }
}

fn has_original(keys: &CopyKeys, known: &impl KnownKeys) -> bool {
    keys.page.iter().any(|&key| known.is_known(key))
}

/// If the page is a copy, this drops the jobs that would only lead to more copies. Returns true if it gives no rows.
fn reduce_copy(plan: &mut Plan, job: &Job, keys: &CopyKeys, known: &impl KnownKeys) -> bool {
    if !has_original(keys, known) {
        return false;
    }
    let is_link = |other: &Job| other.step == job.step && other.depth() > job.depth();
    if keys.resembles_parent || keys.links.is_some_and(|key| known.is_known(key)) {
        plan.jobs.retain(|(_, other)| !is_link(other));
        plan.too_deep.clear();
    }
    if keys.is_always_recorded {
        return false;
    }
    // Detail pages and child steps come from the page's rows.
    plan.jobs.retain(|(_, other)| is_link(other) || other.is_next_page());
    plan.skipped.add(Skipped::Copy);
    plan.change = None;
    true
}
