//! What a run does with its jobs, compiled from the flags. A [`Recipe`] is a list of [`Step`]s, and every job belongs to
//! one of them. The step says how to request the job's page, what to read from it, and what to follow.

pub mod child;
pub mod crawl;
pub mod pagination;
mod rendering;
mod request;
mod skipped;
mod step;
mod visit;

use url::Url;

pub use self::rendering::Rendering;
pub use self::request::RequestTemplate;
pub use self::skipped::{Skipped, SkippedCounts};
pub use self::step::{Checks, Details, FileNames, Login, LoginRules, Reads, Step, UrlFilter};
pub use self::visit::Visit;
use crate::job::{Job, Target, parse_url};
use crate::text::is_same;

/// The names of the steps that flags add to a main step, as jobs store them.
pub const DETAIL_STEP: &str = "detail";
pub const SITEMAP_STEP: &str = "sitemap";

pub struct Recipe {
    /// The first one reads the list, and each child comes after its parent.
    steps: Vec<Step>,
    /// The steps of the run's own requests, which give no rows.
    pub robots: Step,
    pub probe: Step,
}

impl Recipe {
    pub fn new(steps: Vec<Step>) -> Self {
        let first = steps.first().expect("a recipe has a step for the list");
        let block_patterns = first.checks.block_patterns.clone();
        let Checks { encoding, follows_refresh, .. } = first.checks;
        let checks = Checks { block_patterns, encoding, follows_refresh, ..Checks::default() };
        let probe = Step { reads: Reads::Nothing, checks, ..Step::default() };
        Self { steps, robots: Step { reads: Reads::Robots, ..Step::default() }, probe }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The step that reads the list.
    pub fn first(&self) -> &Step {
        &self.steps[0]
    }

    pub fn step(&self, name: &str) -> Option<&Step> {
        self.steps.iter().find(|step| is_same(&step.name, name))
    }

    /// Where a job's first request goes, given its parsed `url`. A listed job also gets its step here.
    pub fn start(&self, job: &mut Job, url: Url) -> Target {
        if let Some(lineage) = &job.lineage {
            let first_url = self.step(&job.step).filter(|_| job.is_start()).and_then(|step| step.first_url(job));
            let target = Target::discovered(first_url.unwrap_or(url), parse_url(&lineage.start).ok(), lineage.began_at);
            return target.inheriting(&lineage.cookies);
        }
        job.step.clone_from(&self.first().name);
        Target::new(self.first().first_url(job).unwrap_or(url))
    }
}
