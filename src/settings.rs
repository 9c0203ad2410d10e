//! The settings that a run works with. They are already checked, and every file that they name has been read.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use url::Url;

use crate::browser::BrowserProgram;
use crate::data_log::DataLog;
use crate::job::{GroupBy, Job, MetaKeys, domain_matches};
use crate::page::FieldType;
use crate::policy::rules::{Limits, Rules};
use crate::recipe::child::META_PREFIX;
use crate::recipe::crawl::Crawl;
use crate::recipe::{Login, Recipe, Step};
use crate::secrets::Secrets;
use crate::store::format::{JobField, Layout, Record};
use crate::transport::http::headers::Headers;
use crate::transport::http::{Network, RequestConfig};
use crate::transport::login::FormLogin;

/// The settings that may differ by domain.
pub struct Profile {
    pub rules: Arc<Rules>,
    pub request: RequestConfig,
    pub recipe: Recipe,
    pub step_requests: Vec<StepRequest>,
}

/// The request settings of a `[step]` table that has headers of its own.
pub struct StepRequest {
    pub table: String,
    /// The table's values of `--header`, whose files are read again after a login.
    pub header_values: Vec<String>,
    pub request: RequestConfig,
}

impl Profile {
    pub fn request_for(&self, step: &Step) -> &RequestConfig {
        self.step_requests.iter().find(|own| own.table == step.table).map_or(&self.request, |own| &own.request)
    }
}

pub struct Settings {
    pub group_by: GroupBy,
    pub robots: bool,
    pub columns: Vec<String>,
    pub no_formula_guard: bool,
    pub body_dir: Option<PathBuf>,
    pub download: Option<PathBuf>,
    pub changes: Option<PathBuf>,
    pub include_headers: bool,
    pub keep_body: bool,
    pub no_body: bool,
    pub limits: Limits,
    /// The browser and its number of tabs, if a step uses one.
    pub browser: Option<(BrowserProgram, u32)>,
    /// Where the replies to a page's own requests for data are kept, if anything reads them.
    pub data_log: Option<DataLog>,
    pub network: Arc<Network>,
    pub login_forms: Vec<Arc<FormLogin>>,
    pub secrets: Secrets,
    /// The profile of every domain that has no table in the config file.
    pub usual: Arc<Profile>,
    /// The config file's domain patterns and their profiles, the most specific first.
    pub tables: Vec<(String, Arc<Profile>)>,
}

impl Settings {
    /// The profile from the config file's table for a URL's host, if there is one.
    pub fn table_for(&self, url: &Url) -> Option<&Arc<Profile>> {
        if self.tables.is_empty() {
            return None;
        }
        let host = GroupBy::Host.domain(url);
        self.first_table(|pattern| domain_matches(pattern, &host))
    }

    pub fn profile_for(&self, url: &Url) -> &Profile {
        self.table_for(url).unwrap_or(&self.usual)
    }

    /// The steps of every domain.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.profiles().flat_map(|profile| profile.recipe.steps())
    }

    /// The step with this name in `profile`. A job may have come from a domain whose table alone has its step.
    pub fn step<'a>(&'a self, profile: &'a Profile, name: &str) -> Option<&'a Step> {
        profile.recipe.step(name).or_else(|| self.steps().find(|step| step.name == name))
    }

    /// A listed job gets its step when it starts, and a discovered one may have been stored under other flags.
    pub fn has_step_for(&self, job: &Job) -> bool {
        job.lineage.is_none() || self.step(&self.usual, &job.step).is_some()
    }

    /// Whether a page on any domain can lead to other jobs.
    pub fn discovers(&self) -> bool {
        self.steps().any(Step::leads_on)
    }

    pub fn has_key(&self) -> bool {
        self.steps().any(|step| !step.key.is_empty())
    }

    pub fn crawl(&self) -> Option<&Crawl> {
        self.usual.recipe.steps().iter().find_map(|step| step.crawl.as_ref())
    }

    /// The placeholders that pagination fills in, on any domain.
    pub fn cursor_names(&self) -> impl Iterator<Item = &str> {
        self.steps().flat_map(|step| &step.pagination).flat_map(|pagination| pagination.parameters())
    }

    /// The columns of the list that the request's body and `--name` use.
    pub fn required_columns(&self) -> impl Iterator<Item = &str> {
        let Layout { fields, has_open_fields, .. } = self.layout(MetaKeys::default());
        let recipe = &self.usual.recipe;
        let in_file_names = recipe.steps().iter().flat_map(|step| &step.file_names).flat_map(|names| &names.columns);
        let in_file_names = in_file_names.filter(move |name| !has_open_fields && !fields.contains(name));
        let in_body = recipe.first().request.names().filter(|&name| self.cursor_names().all(|cursor| cursor != name));
        let in_children = recipe.steps().iter().flat_map(|step| &step.children).flat_map(|child| &child.placeholders);
        in_body
            .chain(in_file_names.map(String::as_str))
            .chain(in_children.filter_map(|it| it.strip_prefix(META_PREFIX)))
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        [&self.usual].into_iter().chain(self.tables.iter().map(|(_, profile)| profile)).map(|profile| &**profile)
    }

    pub fn login_form(&self, login: &Login) -> Option<&Arc<FormLogin>> {
        self.login_forms.iter().find(|form| matches!(login, Login::Form(url) if *url == form.url))
    }

    /// Reads the files of `--header` and `--cookies` again, after `command` has rewritten them.
    pub fn reload_credentials(&self, command: &str) -> Result<()> {
        let mut secrets = Secrets::default();
        let shared = Headers::read(&self.network.header_values, &mut secrets, &mut Vec::new())?;
        for own in self.profiles().flat_map(|profile| &profile.step_requests) {
            let headers = shared.with(Headers::read(&own.header_values, &mut secrets, &mut Vec::new())?);
            own.request.headers.reload(&headers, &self.secrets)?;
        }
        self.secrets.merge(secrets);
        for profile in self.profiles() {
            let result = profile.request.headers.reload(&shared, &self.secrets);
            // The file of a domain that has another command may not exist yet.
            if profile.recipe.first().checks.login.method == Some(Login::Command(command.into())) {
                result?;
            }
        }
        self.network.cookies.iter().try_for_each(|jar| jar.reload(&self.secrets))
    }

    /// With `--group-by site`, a site's hosts share one set of limits, so a table for any of them applies to the site.
    pub fn rules_for(&self, domain: &str) -> Arc<Rules> {
        let mut table = self.first_table(|pattern| domain_matches(pattern, domain));
        if table.is_none() && self.group_by == GroupBy::Site {
            table = self.first_table(|pattern| domain_matches(&format!("*.{domain}"), pattern));
        }
        table.unwrap_or(&self.usual).rules.clone()
    }

    fn first_table(&self, matches: impl Fn(&str) -> bool) -> Option<&Arc<Profile>> {
        self.tables.iter().find(|(pattern, _)| matches(pattern)).map(|(_, profile)| profile)
    }

    /// The names in `--columns` that are not a record's own fields.
    pub fn data_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(String::as_str).filter(|name| !Record::has_own_field(name))
    }

    /// What the records hold, given the list's `meta` keys.
    pub fn layout(&self, meta: MetaKeys) -> Layout {
        let writing: Vec<&Step> = self.steps().filter(|step| !step.only_leads_on).collect();
        let mut whole = self.layout_of(&writing, meta.clone());
        let mut names = MetaKeys::default();
        names.add(writing.iter().map(|step| &step.table).filter(|name| !name.is_empty()));
        for name in names.known {
            let steps: Vec<&Step> = writing.iter().copied().filter(|step| step.table == name).collect();
            let mut own = self.layout_of(&steps, meta.clone());
            // A table leaves out the `--columns` that are fields of other steps, unless that would leave it none.
            let is_own =
                |name: &String| own.has_open_fields || own.fields.contains(name) || !whole.fields.contains(name);
            if own.columns.iter().any(is_own) {
                own.columns = own.columns.iter().filter(|name| is_own(name)).cloned().collect();
            }
            whole.steps.push((name, own));
        }
        whole
    }

    fn layout_of(&self, steps: &[&Step], meta: MetaKeys) -> Layout {
        let mut fields = MetaKeys::default();
        fields.add(steps.iter().flat_map(|step| step.extractor.names()));
        let types = steps.iter().flat_map(|step| &step.extractor.types);
        let dates = types.filter(|(_, field_type)| matches!(field_type, FieldType::Date(_)));
        let has_tables = steps.iter().any(|step| !step.table.is_empty());
        let job_fields = [
            (JobField::Step, has_tables),
            (JobField::RowId, has_tables),
            (JobField::ParentId, has_tables),
            (JobField::Item, steps.iter().any(|step| step.extractor.has_items())),
            (JobField::FoundOn, self.discovers()),
            (JobField::Depth, steps.iter().any(|step| step.crawl.is_some())),
            (JobField::Change, self.changes.is_some()),
            (JobField::Previous, self.changes.is_some() && steps.iter().any(|step| !step.key.is_empty())),
            (
                JobField::ScreenshotPath,
                steps.iter().flat_map(|step| &step.rendering).any(|it| it.screenshots.is_some()),
            ),
        ];
        let has_fields = steps.iter().any(|step| step.extracts());
        // With `--columns`, a long value is only kept if a column asks for it.
        let wants = |name: &str, is_usual: bool| match self.columns.as_slice() {
            [] => is_usual,
            columns => {
                [&fields.known, &meta.known].iter().all(|names| !names.iter().any(|it| it == name))
                    && columns.iter().any(|it| it == name)
            }
        };
        let body_path = self.body_dir.is_some() || steps.iter().any(|step| step.file_names.is_some());
        let usually_has_body = self.keep_body || !(has_fields || self.no_body || body_path);
        Layout {
            headers: wants("headers", self.include_headers),
            body: wants("body", usually_has_body) || wants("body_base64", false),
            body_path,
            has_key: self.has_key(),
            date_fields: dates.map(|(name, _)| name.clone()).collect(),
            has_open_fields: steps.iter().any(|step| step.extractor.has_open_fields()),
            job_fields: job_fields.into_iter().filter_map(|(field, is_used)| is_used.then_some(field)).collect(),
            columns: self.columns.clone(),
            no_formula_guard: self.no_formula_guard,
            fields: fields.known,
            meta,
            steps: Vec::new(),
        }
    }
}
