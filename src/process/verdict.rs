//! What `process` is given, and what it makes of a reply.

use url::Url;

use super::copies::CopyKeys;
use crate::changes::{Change, Label, Sighting, Update};
use crate::job::{AddressSpace, Job, JobKey, Row, SetCookie, Target};
use crate::page::{TooComplex, UnreadValues};
use crate::policy::class::Class;
use crate::policy::doubt::{Look, Sign};
use crate::recipe::crawl::url_form;
use crate::recipe::{Skipped, SkippedCounts, Visit};
use crate::robots::Robots;
use crate::settings::Settings;
use crate::transport::AttemptError;
use crate::transport::http::body::Response;
use crate::transport::http::{FetchError, RequestConfig};

/// The request that a reply answers.
pub struct Context<'a> {
    pub visit: Visit<'a>,
    pub settings: &'a Settings,
}

impl Context<'_> {
    pub fn request_config(&self) -> &RequestConfig {
        self.settings.profile_for(self.visit.url()).request_for(self.visit.step)
    }
}

/// What a reply means, unless it is a failure.
pub enum Verdict {
    /// The job is done.
    Page(Box<Plan>),
    /// The job goes on at this target.
    Redirect(Box<Target>),
    /// The rules for each of our User-Agents.
    Robots(Vec<Robots>),
    /// A probe has succeeded.
    SiteWorks(Option<Look>),
}

impl Verdict {
    /// Passes on where the job began to every request that this verdict leads to. For a stored reply that is
    /// unknown, and is presumed from its URL.
    pub(super) fn begun_at(mut self, began_at: Option<AddressSpace>, visit: Visit<'_>) -> Self {
        let url = visit.url();
        let is_saved = visit.job.saved_page().is_some();
        let began_at = began_at.or_else(|| AddressSpace::of_host(url));
        if let Self::Redirect(target) = &mut self {
            target.began_at = began_at.or_else(|| AddressSpace::presumed(Some(url), &target.url));
        } else if let Self::Page(plan) = &mut self {
            let again = plan.shortfall.iter_mut().flat_map(|shortfall| &mut shortfall.again);
            let wider = plan.wider_scopes.iter_mut().flat_map(|scope| &mut scope.jobs);
            for (_, job) in plan.jobs.iter_mut().chain(again).chain(wider) {
                let began_at = if is_saved { Some(space_from_saved_page(url, job)) } else { began_at };
                job.lineage.iter_mut().for_each(|lineage| lineage.began_at = began_at);
            }
        }
        self
    }
}

/// A saved page names its own site, so that name must not open the user's network to it. Only a page from a server on
/// this machine may lead back to that one server.
fn space_from_saved_page(own_url: &Url, job: &Job) -> AddressSpace {
    let is_local = matches!(own_url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let leads_back = is_local && Url::parse(&job.url).is_ok_and(|url| url.origin() == own_url.origin());
    if leads_back { AddressSpace::Private } else { AddressSpace::Public }
}

/// What a job adds to the run. All of it is committed together.
#[derive(Default)]
pub struct Plan {
    pub rows: Vec<Row>,
    /// Each job comes with its key. They have not been checked against the jobs that the run already has.
    pub jobs: Vec<(JobKey, Job)>,
    /// The jobs for links that are outside this crawl's scope, but may be inside that of another start URL.
    pub wider_scopes: Vec<WiderScope>,
    pub aliases: Vec<Alias>,
    /// When the page is requested again, and this reply counts for nothing.
    pub second_try: Option<SecondTry>,
    /// The cookies for those of the jobs that are new.
    pub cookies: Vec<SetCookie>,
    pub shortfall: Option<Box<Shortfall>>,
    /// In a crawl, what tells whether the page is a copy.
    pub copy_keys: Option<CopyKeys>,
    pub skipped: SkippedCounts,
    /// The keys of the links beyond `--depth`. Only those that the run does not have count as skipped.
    pub too_deep: Vec<JobKey>,
    /// With `--changes`: how the page differs from the last run, and what to remember of it. A page that is `Changed`
    /// counts as unchanged if none of its rows is written, unless it has lost all its items.
    pub change: Option<Change>,
    pub update: Update,
    pub sightings: Vec<Sighting>,
    /// One for each row, or none.
    pub labels: Vec<Label>,
    /// The row that names a download which is missing from its folder, and is saved even if no row is written.
    pub row_for_file: Option<Row>,

    /// What the scheduler judges a successful reply by, and the start of one that may become a dead letter.
    pub look: Option<Look>,
    /// Some of its items have no rows, because an earlier page of its chain had them.
    pub has_known_items: bool,
    pub excerpt: Option<String>,
    /// How many items extraction found.
    pub item_count: Option<usize>,
    /// The fields that are empty in every item of the page.
    pub null_fields: Vec<String>,
    pub found: Found,
    /// For each child step, its name and whether any row led to it. It is empty if there are no rows.
    pub children: Vec<(String, bool)>,
    /// `--each` or `--each-json` matched nothing.
    pub has_no_items: bool,
    /// A field with bytes that are invalid in the page's charset.
    pub undecodable_field: Option<String>,
    pub unread_values: Vec<UnreadValues>,
}

/// What a page has for the output.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Found {
    /// Nothing is extracted, blank pages are accepted, or detail pages will decide.
    #[default]
    Unknown,
    Nothing,
    /// Items or values, but none that `--columns` names.
    OtherColumns,
    Data,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SecondTry {
    /// A next page that brings an earlier one is the end only if it does so twice.
    IfKnown,
    /// A page that was a copy in the last run lets its original go first, so that the two do not swap their roles.
    UnlessCopy,
}

/// A folder above the one that a crawl stays in.
pub struct WiderScope {
    pub keys: ScopeKeys,
    /// The links that are in this folder, and in no folder between it and the crawl's own.
    pub jobs: Vec<(JobKey, Job)>,
}

/// The run has one of these keys if a folder is the scope of a start URL.
pub struct ScopeKeys {
    /// Known from when the URL is listed. It is not stored, since a resume lists an unfinished URL again.
    pub listed: JobKey,
    /// An alias of the URL's page, for the scope that its redirects led to.
    pub reached: JobKey,
}

impl ScopeKeys {
    pub fn of(job: &Job, folder: &Url) -> Self {
        let name = format!("scope {}{}", url_form::site(folder), folder.path());
        let reached = job.in_context(JobKey::of_url(&name));
        Self { listed: reached.with(b"listed"), reached }
    }
}

/// Another identity of a page: the URL that it was redirected to, or the items that it holds.
pub struct Alias {
    pub key: JobKey,
    /// If set, and another job has this identity already, the page is a duplicate and its plan is dropped.
    pub if_taken: Option<Skipped>,
}

/// Rows are missing if pagination ends at this page. It may do so because the run has the next page already.
pub struct Shortfall {
    pub message: String,
    /// The job that reads this page again, and fails unless it then leads on. Without one, this page fails.
    pub again: Option<(JobKey, Job)>,
}

impl Plan {
    /// Whether it ends its chain as a repeat of an earlier page.
    pub fn is_repeat(&self) -> bool {
        self.skipped.has(Skipped::RepeatedItems)
    }

    pub fn has_next_page(&self) -> bool {
        self.jobs.iter().any(|(_, job)| job.is_next_page())
    }

    /// Whether the reply is of a type that is never recorded, so that its body must not be saved either.
    pub fn has_wrong_type(&self) -> bool {
        self.look.is_some_and(|look| look.sign == Some(Sign::WrongType))
    }

    /// A plan that adds nothing, for this reason.
    pub fn skipped(reason: Skipped) -> Self {
        Self { skipped: SkippedCounts::of(reason, 1), ..Self::default() }
    }
}

/// Why a page that arrived is a failure all the same.
pub struct Rejection {
    pub class: Class,
    pub message: String,
    /// The `--require` field that was empty.
    pub field: Option<String>,
}

impl Rejection {
    pub fn new(class: Class, message: String) -> Self {
        Self { class, message, field: None }
    }

    /// Items may repeat a long field or the body, so a page's rows can be far larger than the page.
    pub fn check_size_of_rows(bytes: usize) -> Result<(), Self> {
        let message = "the page's records would take more than 512 MiB; select less for each item";
        if bytes > 512 << 20 { Err(Self::new(Class::TooLarge, message.into())) } else { Ok(()) }
    }

    /// The failure of `response`, whose decompressed body is `bytes`.
    pub fn of(self, response: &Response, bytes: &[u8]) -> FetchError {
        let excerpt = response.excerpt(bytes);
        FetchError { excerpt, field: self.field, ..FetchError::new(self.class, Some(response.status), self.message) }
    }
}

impl From<TooComplex> for Rejection {
    fn from(TooComplex(message): TooComplex) -> Self {
        Self::new(Class::TooLarge, message)
    }
}

pub(super) fn logged_out(response: &Response, bytes: &[u8]) -> AttemptError {
    let rejection = Rejection::new(Class::Forbidden, "the page matches --logged-out".into());
    AttemptError::LoggedOut(Box::new(rejection.of(response, bytes)))
}
