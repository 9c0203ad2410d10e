//! The report as one page. The template engine escapes every value, and the page has no script and no link.

use std::borrow::Borrow;

use askama::Template;

use super::chart::{Axis, Histogram, Percent};
use super::index::DeadLetterIndex;
use super::log::Log;
use super::summary::Summary;
use super::time::Span;
use super::timeline::Timeline;
use crate::text;

#[derive(Template)]
#[template(path = "page.html", config = "src/report/askama.toml")]
struct Page<'a> {
    summary: &'a Summary,
    histogram: Option<Histogram>,
    timeline: Option<Timeline>,
}

pub fn page(summary: &Summary, index: &DeadLetterIndex, log: Option<&Log>) -> anyhow::Result<String> {
    let logged = log.and_then(|log| log.span);
    let axis = |own: Span| match (summary.span, logged) {
        // The two charts of one run share an axis.
        (Some(failures), Some(logged)) if log.is_some_and(|log| log.covers(failures)) => {
            Axis::over(failures.join(logged))
        }
        _ => Axis::over(own),
    };
    let histogram = summary.span.map(|span| Histogram::new(&index.rows, axis(span)));
    let timeline = log.zip(logged).map(|(log, span)| Timeline::read(log, axis(span))).transpose()?;
    Ok(Page { summary, histogram, timeline }.render()?)
}

/// The template passes numbers sometimes by value and sometimes by reference.
impl Page<'_> {
    fn count(&self, number: impl Borrow<u64>) -> String {
        text::count(*number.borrow())
    }

    fn plural(&self, number: impl Borrow<u64>, noun: &str) -> String {
        text::plural(*number.borrow(), noun)
    }

    /// A bar's width, relative to that of the domain with the most failures.
    fn against_worst(&self, failed: impl Borrow<u64>) -> Percent {
        Percent::of(*failed.borrow(), self.summary.worst_domains.first().map_or(0, |worst| worst.count))
    }

    fn share(&self, failed: impl Borrow<u64>) -> String {
        match Percent::of(*failed.borrow(), self.summary.total).0 {
            share if share > 0.0 && share < 1.0 => "<1%".into(),
            share => format!("{share:.0}%"),
        }
    }

    fn worth_replaying(&self) -> u64 {
        let findings = self.summary.findings.iter();
        findings.filter(|finding| finding.command.is_some()).map(|finding| finding.count).sum()
    }
}
