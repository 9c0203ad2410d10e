//! The settings that a run works with. They are already checked, and every file that they name has been read.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use regex::bytes::RegexSet;
use url::Url;

use crate::changes::SettingsHashes;
use crate::discover::Discovery;
use crate::download::NamePattern;
use crate::fetch::headers::Headers;
use crate::fetch::{self, Network};
use crate::job::{GroupBy, Job, MetaKeys, Purpose, domain_matches};
use crate::login::LoginRules;
use crate::page::Extractor;
use crate::policy::rules::{Limits, Rules};
use crate::secrets::Secrets;
use crate::store::format::{JobField, Layout};

/// The settings that may differ by domain.
pub struct Profile {
    pub rules: Arc<Rules>,
    pub request: fetch::RequestConfig,
    pub extractor: Extractor,
    pub discovery: Discovery,
    pub follows_refresh: bool,
    pub block_patterns: RegexSet,
    pub page_encoding: Option<&'static encoding_rs::Encoding>,
    /// `None` without `--download`.
    pub file_names: Option<NamePattern>,
    pub hashes: SettingsHashes,
    /// With `--next-link`, the next page can change while the body does not.
    pub next_is_in_header: bool,
    pub login: LoginRules,
}

impl Profile {
    /// Whether pages are parsed, for their fields or their links.
    pub fn parses_pages(&self) -> bool {
        self.extracts() || self.discovery.reads_pages()
    }

    /// Whether a page's text decides if it counts as a success.
    pub fn checks_text(&self) -> bool {
        !self.block_patterns.is_empty() || self.login.logged_out.is_some()
    }

    pub fn is_block_page(&self, text: &str) -> bool {
        !self.block_patterns.is_empty() && self.block_patterns.is_match(text.as_bytes())
    }

    /// Whether the body at `url` is to be saved by `--download`. A page that only leads to other pages is not.
    pub fn downloads(&self, job: &Job, url: &Url) -> bool {
        self.file_names.is_some()
            && match job.purpose {
                Purpose::Page => self.discovery.detail.is_none() && self.discovery.records(url),
                Purpose::Detail => true,
                Purpose::Sitemap | Purpose::Robots | Purpose::Probe => false,
            }
    }

    pub fn extracts(&self) -> bool {
        !self.extractor.is_empty() || self.extractor.has_items()
    }
}

pub struct Settings {
    pub group_by: GroupBy,
    pub robots: bool,
    /// How many pages one start URL may lead to, apart from itself.
    pub max_discovered_pages: Option<u64>,
    pub columns: Vec<String>,
    pub body_dir: Option<PathBuf>,
    pub download: Option<PathBuf>,
    pub changes: Option<PathBuf>,
    pub include_headers: bool,
    pub keep_body: bool,
    pub no_body: bool,
    pub limits: Limits,
    pub network: Network,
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

    /// Whether a page on any domain can lead to other jobs.
    pub fn discovers(&self) -> bool {
        self.profiles().any(|profile| profile.discovery.is_active())
    }

    /// The placeholder that pagination fills in, on any domain.
    pub fn cursor_name(&self) -> Option<&str> {
        self.profiles().find_map(|profile| profile.discovery.cursor_name())
    }

    /// The columns of the list that the request's body and `--name` use.
    pub fn required_columns(&self) -> impl Iterator<Item = &str> {
        let is_cursor = |name| self.profiles().any(|profile| profile.discovery.cursor_name() == Some(name));
        let Layout { fields, has_open_fields, .. } = self.layout(MetaKeys::default());
        let in_file_names = self.usual.file_names.iter().flat_map(NamePattern::columns);
        let in_file_names = in_file_names.filter(move |name| !has_open_fields && !fields.iter().any(|it| it == name));
        self.usual.discovery.request.names().filter(move |&name| !is_cursor(name)).chain(in_file_names)
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        [&self.usual].into_iter().chain(self.tables.iter().map(|(_, profile)| profile)).map(|profile| &**profile)
    }

    /// Reads the files of `--header` and `--cookies` again, after a login has rewritten them.
    pub fn reload_credentials(&self) -> Result<()> {
        let mut secrets = Secrets::default();
        let shared = Headers::read(&self.network.header_values, &mut secrets, &mut Vec::new())?;
        self.secrets.merge(secrets);
        self.profiles().try_for_each(|profile| profile.request.headers.reload(&shared, &self.secrets))?;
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

    /// What the records hold, given the list's `meta` keys.
    pub fn layout(&self, meta: MetaKeys) -> Layout {
        let mut fields = MetaKeys::default();
        fields
            .add(self.profiles().flat_map(|profile| profile.extractor.names().chain(profile.discovery.detail_names())));
        let job_fields = [
            (JobField::Item, self.profiles().any(|profile| profile.extractor.has_items())),
            (JobField::FoundOn, self.discovers()),
            (JobField::Depth, self.usual.discovery.crawl.is_some()),
            (JobField::Change, self.changes.is_some()),
        ];
        let has_fields = !fields.known.is_empty() || self.profiles().any(Profile::extracts);
        // With `--columns`, a long value is only kept if a column asks for it.
        let wants = |name: &str, is_usual: bool| match self.columns.as_slice() {
            [] => is_usual,
            columns => {
                [&fields.known, &meta.known].iter().all(|names| !names.iter().any(|it| it == name))
                    && columns.iter().any(|it| it == name)
            }
        };
        let body_path = self.body_dir.is_some() || self.download.is_some();
        let usually_has_body = self.keep_body || !(has_fields || self.no_body || body_path);
        Layout {
            headers: wants("headers", self.include_headers),
            body: wants("body", usually_has_body) || wants("body_base64", false),
            body_path,
            has_open_fields: self.profiles().any(|profile| profile.extractor.has_open_fields()),
            job_fields: job_fields.into_iter().filter_map(|(field, is_used)| is_used.then_some(field)).collect(),
            columns: self.columns.clone(),
            fields: fields.known,
            meta,
        }
    }
}
