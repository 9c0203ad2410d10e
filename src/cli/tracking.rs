//! Compiles `--key`, and the hashes by which the file of `--changes` recognises a command.
//!
//! That file keeps the hashes for years, so they depend only on the names and values of the flags that are given.

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::config::Config;
use super::flag::Flag;
use crate::changes::{SettingsHashes, Tracking};
use crate::recipe::{Reads, RequestTemplate, Step};

/// These accept or refuse a page, and change no row.
const CHECKS: [&str; 4] = ["require", "block-pattern", "allow-empty", "key"];
/// With others of these, a page must be read again for what it leads to.
const FIND_LINKS: [&str; 13] = [
    "next",
    "next-json",
    "next-link",
    "cursor",
    "page-param",
    "while",
    "total",
    "crawl",
    "links",
    "include",
    "no-robots",
    "robots",
    "sitemap",
];
/// These only choose among the pages that were found.
const CHOOSE_PAGES: [&str; 4] = ["scope", "exclude", "depth", "keep-duplicates"];

/// Gives each step its key and its [`Tracking`]. `request` is that of the list.
pub fn compile(config: &Config, request: &RequestTemplate, steps: &mut [Step]) -> Result<()> {
    let key = key_names(&config.long_job.key)?;
    let is_in = |names: &[&str], flag: &Flag| names.contains(&flag.name.as_str());
    let made_rows_in_v1 = |flag: &Flag| {
        let extracts = flag.shapes_records && flag.per_domain && !is_in(&CHECKS, flag) && !is_in(&FIND_LINKS, flag);
        extracts || flag.name == "download"
    };
    // Without a key, a missing item is only forgotten, and that is right under any limit that stays the same.
    let is_limit = |flag: &Flag| key.is_empty() && flag.name == "max-pages";
    // Under version 1 the same flags saved HTML files, so those pages must all be fetched again.
    let saves_markdown = u32::from(config.extract.markdown && config.long_job.download.is_some());
    let tracking = Tracking {
        settings: SettingsHashes {
            extraction: hash_flags(config, |flag| made_rows_in_v1(flag) && !is_in(&CHOOSE_PAGES, flag))
                ^ saves_markdown,
            discovery: hash_flags(config, |flag| is_in(&FIND_LINKS, flag)),
            key: if key.is_empty() { 0 } else { hash(&key.join(",")).max(1) },
        },
        extraction_in_v1: hash_flags(config, made_rows_in_v1) ^ saves_markdown,
        selection: hash_flags(config, |flag| is_in(&FIND_LINKS, flag) || is_in(&CHOOSE_PAGES, flag) || is_limit(flag)),
        start_request: hash(request.method.as_str()) ^ request.body_hash.unwrap_or(0),
        has_shared_pages: steps.iter().any(|step| step.crawl.is_some() || step.reads_sitemaps()),
        ..Tracking::default()
    };
    for step in steps {
        let is_detail = matches!(step.reads, Reads::Details { .. });
        let has_items = !key.is_empty() || step.extractor.has_items() || step.details.is_some() || is_detail;
        let table = hash(&step.table);
        step.tracking = Tracking { table, has_items: has_items && step.gives_rows(), ..tracking };
        step.key.clone_from(&key);
    }
    Ok(())
}

/// Makes the rows of a child step items of the list's start URL. Whatever chooses its parent's rows chooses its pages too.
pub fn inherit(steps: &mut [Step], parent: &Tracking, route: &str) {
    for step in steps {
        let choices =
            format!("{} {} {} {route}", step.tracking.selection, parent.selection, parent.settings.extraction);
        step.tracking = Tracking {
            selection: hash(&choices),
            start_request: parent.start_request,
            has_items: step.gives_rows(),
            has_shared_pages: parent.has_shared_pages,
            ..step.tracking
        };
    }
}

/// They are sorted, since their order does not matter.
fn key_names(values: &[String]) -> Result<Vec<String>> {
    let mut names: Vec<String> = values.iter().flat_map(|it| it.split(',')).map(|name| name.trim().into()).collect();
    ensure!(!names.iter().any(String::is_empty), "--key has an empty name; write it as --key sku or --key shop,sku");
    names.sort();
    names.dedup();
    Ok(names)
}

fn hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

fn hash_flags(config: &Config, selects: impl Fn(&Flag) -> bool) -> u32 {
    let mut entries: Vec<_> = config.given().top.entries().filter(|(flag, _)| selects(flag)).collect();
    entries.sort_by_key(|(flag, value)| (&flag.name, *value));
    // A replay spells the folder of `--download` differently, so only its presence counts.
    let lines = entries.iter().map(|(flag, value)| format!("{}={}\n", flag.name, if flag.path { "" } else { value }));
    hash(&lines.collect::<String>())
}
