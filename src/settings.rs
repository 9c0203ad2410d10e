//! The settings that a run works with. They are already checked, and every file that they name has been read.

use std::path::PathBuf;
use std::sync::Arc;

use regex::bytes::RegexSet;
use url::Url;

use crate::fetch::{self, Network};
use crate::job::{GroupBy, MetaKeys, domain_matches};
use crate::page::extract::Extractor;
use crate::policy::rules::{Limits, Rules};
use crate::secrets::Secrets;
use crate::store::format::Shape;

/// The settings that may differ by domain.
pub struct Profile {
    pub rules: Arc<Rules>,
    pub request: fetch::RequestConfig,
    pub extractor: Extractor,
    pub block_patterns: RegexSet,
    pub page_encoding: Option<&'static encoding_rs::Encoding>,
}

pub struct Settings {
    pub group_by: GroupBy,
    pub robots: bool,
    pub body_dir: Option<PathBuf>,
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
    pub fn shape(&self, meta: MetaKeys) -> Shape {
        let mut fields = MetaKeys::default();
        fields.add(self.usual.extractor.names());
        fields.add(self.tables.iter().flat_map(|(_, profile)| profile.extractor.names()));
        let body = self.keep_body || (fields.known.is_empty() && !self.no_body && self.body_dir.is_none());
        Shape { meta, fields: fields.known, headers: self.include_headers, body_path: self.body_dir.is_some(), body }
    }
}
