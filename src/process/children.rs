//! The jobs that a page's rows lead to, in the steps that run for each of them.

use std::collections::HashSet;

use url::{Position, Url};

use super::verdict::{Plan, Rejection};
use crate::job::{Job, Lineage, MAX_LINE, Parent, Row, drop_login, is_same_site, parse_url};
use crate::page::{Document, Scope, TooComplex};
use crate::policy::class::Class;
use crate::recipe::child::{Child, Route, render_url};
use crate::recipe::{Skipped, Step, Visit};
use crate::text::safe_excerpt;

/// Gives each of a page's `rows`, which are in the order of its items, the links that the step's children follow.
pub fn find_links<'a>(
    step: &Step,
    document: &Document<'_>,
    rows: impl Iterator<Item = &'a mut Row>,
) -> Result<(), TooComplex> {
    let selectors: Vec<_> = step.children.iter().filter_map(|child| Some((&child.name, child.link()?))).collect();
    if selectors.is_empty() {
        return Ok(());
    }
    let in_item = |item: &Scope| {
        let mut links = Vec::new();
        for &(name, selector) in &selectors {
            links.extend(item.links(selector, usize::MAX)?.into_iter().map(|url| (name.clone(), url.into())));
        }
        Ok(links)
    };
    let page = step.extractor.page(document);
    let links = step.extractor.map_items(&page, selectors.iter().map(|&(_, selector)| selector), in_item)?;
    links.into_iter().zip(rows).for_each(|(links, row)| row.links = links);
    Ok(())
}

/// Adds the children's jobs for each of the plan's rows, and drops the rows of a step that only leads to others.
pub fn add_jobs(visit: Visit<'_>, plan: &mut Plan) -> Result<(), Rejection> {
    let mut bytes = 0;
    for child in &visit.step.children {
        check_fields(visit, child, &plan.rows)?;
        let jobs_before = plan.jobs.len();
        for row in &plan.rows {
            let jobs = jobs_for(visit, child, row);
            if jobs.is_empty() {
                plan.skipped.add(Skipped::NoStepLink);
            }
            bytes += jobs.iter().map(Job::memory).sum::<usize>();
            Rejection::check_size_of_rows(bytes)?;
            plan.jobs.extend(jobs.into_iter().map(|job| (job.key(), job)));
        }
        if !plan.rows.is_empty() && !visit.step.checks.allows_empty {
            plan.children.push((child.name.clone(), plan.jobs.len() > jobs_before));
        }
    }
    if visit.step.only_leads_on {
        plan.rows.clear();
    }
    Ok(())
}

/// The fields of JSON items are not known in advance, so a misspelt placeholder shows only here.
fn check_fields(visit: Visit<'_>, child: &Child, rows: &[Row]) -> Result<(), Rejection> {
    let missing: Option<Vec<&str>> = rows.iter().map(|row| child.values(&row.fields, &visit.job.meta).err()).collect();
    let Some(&name) = missing.as_ref().and_then(|names| names.first()) else { return Ok(()) };
    let fields = Vec::from_iter(rows[0].fields.keys().map(String::as_str)).join(", ");
    let message = format!(
        "[step.{}] needs {{{{{name}}}}}, which no row of this page has; its fields are {}",
        child.name,
        safe_excerpt(&fields)
    );
    Err(Rejection { field: Some(name.into()), ..Rejection::new(Class::Content, message) })
}

fn jobs_for(visit: Visit<'_>, child: &Child, row: &Row) -> Vec<Job> {
    let Visit { step, job, key, .. } = visit;
    let Ok(values) = child.values(&row.fields, &job.meta) else { return Vec::new() };
    let urls = match &child.route {
        Route::Url(template) => Vec::from_iter(render_url(template, &values, visit.url())),
        Route::Link(_) => {
            let links = row.links.iter().filter(|(name, _)| *name == child.name);
            links.filter_map(|(_, link)| without_extras(link)).collect()
        }
    };
    let row_id = if step.only_leads_on { job.parent_id().map(String::from) } else { Some(key.row_id(row.item)) };
    let mut seen = HashSet::new();
    let names_host = matches!(&child.route, Route::Url(template) if template.names_host());
    let new_job = |url: &String| Job {
        url: url.clone(),
        meta: job.meta.clone(),
        source: job.source.clone(),
        step: child.step.clone(),
        found_on: Some(visit.url().to_string()),
        lineage: Some(Box::new(Lineage {
            start: job.start_url().into(),
            parent: Some(Parent { row_id: row_id.clone(), url: url.clone(), values: values.clone() }),
            starts_step: true,
            // The step's body is not for another site that the page has chosen.
            repeats_start_request: names_host || is_on_site_of(visit.url(), url),
            ..Lineage::default()
        })),
    };
    urls.iter().filter(|url| url.len() <= MAX_LINE && seen.insert(*url)).map(new_job).collect()
}

/// `link` is in the normal form of a URL. Most have their page's origin, and need no parsing.
fn is_on_site_of(page: &Url, link: &str) -> bool {
    link.strip_prefix(&page[..Position::BeforePath]).is_some_and(|path| path.starts_with('/'))
        || parse_url(link).is_ok_and(|url| is_same_site(&url, page))
}

/// A link without its fragment, and without a login, which is added again when the request is made.
fn without_extras(link: &str) -> Option<String> {
    if !link.contains(['#', '@']) {
        return Some(link.into());
    }
    let mut url = parse_url(link).ok()?;
    drop_login(&mut url);
    Some(url.into())
}
