//! Keeps the secret headers of one command from reaching the sites of another command's unfinished jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, BufWriter, Seek};

use anyhow::{Result, bail};

use super::setup::Setup;
use crate::cli::Config;
use crate::files;
use crate::source::local::Candidates;
use crate::store::EarlierRun;
use crate::text::safe_excerpt;
use crate::transport::http::headers::{has_secret, secret_names};

/// Refuses a resume that has secret headers, if jobs wait for a site that its own list lacks. It reads as many `rows`
/// as that takes, and puts them back.
pub fn check_resume(setup: &Setup, earlier: &EarlierRun<'_>, rows: &mut Candidates) -> Result<()> {
    if !setup.config.request.header.iter().any(|value| has_secret(value)) {
        return Ok(());
    }
    let mut unlisted = BTreeSet::new();
    for job in earlier.waiting_jobs() {
        unlisted.extend(job?.home_site());
    }
    // The list may be a pipe, and too long for memory.
    let mut read_ahead = BufWriter::new(tempfile::tempfile_in(files::folder_of(&setup.output))?);
    while let Some(site) = unlisted.first() {
        let Some(row) = rows.next().transpose()? else {
            let site = safe_excerpt(site);
            bail!(
                "it has unfinished pages of {site}, which this command does not list, and they would be sent its \
                 secret headers; finish the earlier command first"
            );
        };
        row.job.job.home_site().map(|site| unlisted.remove(&site));
        serde_json::to_writer(&mut read_ahead, &row)?;
    }
    let mut file = read_ahead.into_inner()?;
    file.rewind()?;
    let read_ahead = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter().map(|row| Ok(row?));
    *rows = Box::new(read_ahead.chain(std::mem::replace(rows, Box::new(std::iter::empty()))));
    Ok(())
}

/// The sites of dead letters, for each value of their `credentials`.
pub type SitesByCredentials = BTreeMap<Option<u16>, BTreeSet<String>>;

/// One of the runs whose dead letters a replay sends.
pub struct ReplayedRun<'a> {
    pub output: &'a str,
    /// The values of `--header` that the run had, with placeholders for their secrets.
    pub headers: Vec<String>,
    /// The sites of its dead letters.
    pub sites: BTreeSet<&'a String>,
}

/// For each run, those of a replay's own `--header` values that it gets. A secret goes to the runs that had one of its
/// name, or to all if none had, and those runs must be on the same sites.
pub fn share_among(runs: &[ReplayedRun<'_>], values: &[String]) -> Result<Vec<Vec<String>>> {
    let mut shares = vec![Vec::new(); runs.len()];
    for value in values {
        let had_it = |run: &ReplayedRun<'_>| run.headers.iter().any(|own| may_be_same_secret(own, value));
        let is_for_all = !runs.iter().any(had_it);
        let mut first = None;
        for (run, share) in runs.iter().zip(&mut shares).filter(|(run, _)| is_for_all || had_it(run)) {
            let first = *first.get_or_insert(run);
            if let Some(site) = first.sites.symmetric_difference(&run.sites).next().filter(|_| has_secret(value)) {
                let [one, other, site] = [first.output, run.output, site].map(safe_excerpt);
                bail!(
                    "a secret header would go to the failed URLs of both {one} and {other}, and only one of them is \
                     on {site}; replay one at a time, with --only-output {one}"
                );
            }
            share.push(value.clone());
        }
    }
    Ok(shares)
}

/// Refuses a replay whose `own` `--login-field` values would go to the login forms of different runs.
pub fn check_login_fields<'a>(own: &Config, mut runs: impl Iterator<Item = (&'a str, &'a Setup)>) -> Result<()> {
    let Some((one, first)) = runs.next().filter(|_| !own.login.login_field.is_empty()) else { return Ok(()) };
    if let Some((other, _)) = runs.find(|(_, setup)| setup.config.login.login != first.config.login.login) {
        let [one, other] = [one, other].map(safe_excerpt);
        bail!(
            "{one} and {other} log in at different URLs, and --login-field would go to both; add --only-output {one}"
        );
    }
    Ok(())
}

/// Refuses to replay one output's letters with secret headers, if commands with different ones wrote them for
/// different sites. That happens after `--append`, and with runs to stdout.
pub fn check_replay(setup: &Setup, sites: &SitesByCredentials) -> Result<()> {
    let mut others = sites.values();
    let first = others.next().filter(|_| setup.config.request.header.iter().any(|value| has_secret(value)));
    match first.and_then(|first| others.find_map(|other| first.symmetric_difference(other).next())) {
        Some(site) => bail!(
            "the failed URLs come from commands with different secret headers, and this one's would go to all their \
             sites; replay one site at a time, as with --only-domain {}",
            safe_excerpt(site)
        ),
        None => Ok(()),
    }
}

fn may_be_same_secret(one: &str, other: &str) -> bool {
    match (secret_names(one), secret_names(other)) {
        (Some(names), Some(others)) => names.iter().any(|name| others.contains(name)),
        _ => has_secret(one) && has_secret(other),
    }
}
