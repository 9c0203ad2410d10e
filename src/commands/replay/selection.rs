//! Chooses the dead letters that a replay sends.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use crate::cli::flags::replay::ReplayFlags;
use crate::commands::credentials::SitesByCredentials;
use crate::files;
use crate::job::{MetaKeys, is_main_step};
use crate::settings::Settings;
use crate::source::QueuedJob;
use crate::source::local::Candidate;
use crate::store::DeadLetterFile;
use crate::store::dead_letter::{self, DeadLetter, Filter};
use crate::text::{count, moment, plural, safe_excerpt};

/// A new CSV output has columns for this many `meta` keys, and the rest go to `meta_extra`.
const META_COLUMNS: usize = 1000;

/// The result of a first pass over the dead-letter file.
pub struct Selection {
    /// This handle keeps reading the file as it was, even once it has been replaced.
    file: File,
    pub filter: Filter,
    began: Timestamp,
    /// The outputs that have dead letters to send.
    pub outputs: BTreeMap<String, Letters>,
    pub skipped: Skipped,
}

/// What is known about the dead letters to send for one output.
#[derive(Default)]
pub struct Letters {
    pub meta_keys: MetaKeys,
    pub sites: SitesByCredentials,
    /// The method of a request that was not a plain GET.
    method: Option<String>,
    discovery: bool,
    fields: BTreeSet<String>,
}

impl Letters {
    fn add(&mut self, letter: DeadLetter) {
        self.sites.entry(letter.credentials).or_default().extend(letter.job().home_site());
        self.discovery |= letter.lineage.is_some() || !is_main_step(&letter.step);
        self.method = self.method.take().or(letter.method);
        self.fields.extend(letter.fields);
        if self.meta_keys.known.len() < META_COLUMNS {
            self.meta_keys.add(letter.meta.keys());
        } else {
            self.meta_keys.open = true;
        }
    }
}

/// The lines that are not replayed.
#[derive(Default)]
pub struct Skipped {
    unselected: u64,
    unreadable: u64,
    /// Dead letters that are before their `not_before`, and the last of those times.
    early: u64,
    early_until: Timestamp,
}

impl Selection {
    pub fn read(source: &Path, flags: &ReplayFlags) -> Result<Self> {
        ensure!(
            !files::is_stream(source),
            "--from-dlq must be a file, since it is replaced by what still fails; save it first"
        );
        let file = files::open(source, "check the name, though a run without failures writes none")
            .with_context(|| format!("cannot read --from-dlq {}", source.display()))?;
        DeadLetterFile::check(source, "--from-dlq")?;
        let filter = Filter {
            classes: flags.only_class.clone(),
            domains: flags.only_domain.clone(),
            ignores_not_before: flags.ignore_not_before,
        };
        let began = crate::clock::now();
        let mut outputs = BTreeMap::<String, Letters>::new();
        let mut skipped = Skipped::default();
        // Comparing paths asks the file system, so it is done once for each output.
        let mut selected_outputs = HashMap::new();
        for letter in dead_letter::read_all(BufReader::new(&file)) {
            let Some(letter) = letter? else {
                skipped.unreadable += 1;
                continue;
            };
            let output_is_selected = *selected_outputs
                .entry(letter.output.clone())
                .or_insert_with(|| is_selected(&letter.output, files::folder_of(source), &flags.only_output));
            if !output_is_selected || !filter.matches(&letter) {
                skipped.unselected += 1;
            } else if let Some(until) = filter.waits_until(&letter, began) {
                skipped.early += 1;
                skipped.early_until = skipped.early_until.max(until);
            } else {
                outputs.entry(letter.output.clone()).or_default().add(letter);
            }
        }
        Ok(Self { file, filter, began, outputs, skipped })
    }

    /// Refuses settings with which the dead letters of `output` would be sent as other requests, lead nowhere or
    /// lose their fields. That happens if their run saved none.
    pub fn check_settings(&self, output: &str, settings: &Settings) -> Result<()> {
        let Letters { method, discovery, fields, .. } = &self.outputs[output];
        let cause = "and their run's settings were not saved or cannot be found";
        let renamed = "or -o with the output's new name if it was renamed with its .run and .journal files";
        if let Some(method) = method.as_deref().filter(|_| settings.steps().all(|step| step.request.is_default())) {
            let method = safe_excerpt(method);
            bail!("the failed requests used {method}, {cause}; add the run's -X, --data or --json, {renamed}");
        }
        ensure!(
            !discovery || settings.discovers(),
            "the failed URLs are from a run that discovers pages, {cause}; add its flags, such as --next or \
             --crawl, {renamed}"
        );
        let extracted = settings.layout(MetaKeys::default()).extracted_names();
        if let Some(field) = fields.iter().find(|field| !extracted.contains(field)) {
            bail!(
                "the failed URLs of {} need the field {}, {cause}; add that run's flags, {renamed}",
                safe_excerpt(output),
                safe_excerpt(field)
            );
        }
        Ok(())
    }

    /// Reads the file again, for the dead letters to send that name one of `outputs`.
    pub fn candidates(&self, outputs: Vec<String>) -> Result<impl Iterator<Item = Result<Candidate>> + Send + use<>> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        let filter = self.filter.clone();
        let began = self.began;
        let is_sent = move |letter: &DeadLetter| {
            outputs.contains(&letter.output) && filter.matches(letter) && filter.waits_until(letter, began).is_none()
        };
        Ok(dead_letter::read_all(BufReader::new(file)).filter_map(move |line| match line {
            Ok(Some(letter)) if is_sent(&letter) => Some(Ok(QueuedJob::from(&letter).into())),
            Ok(_) => None,
            Err(error) => Some(Err(error.into())),
        }))
    }

    /// What the user should know about the lines that stay.
    pub fn notes(&self, source: &Path) -> Vec<String> {
        let Skipped { unselected, unreadable, early, early_until } = self.skipped;
        let name = source.display();
        let mut notes = Vec::new();
        if unreadable > 0 {
            notes.push(format!("{name} has {}, which will stay", plural(unreadable, "unreadable line")));
        }
        if early > 0 {
            let until = moment(early_until);
            notes.push(format!(
                "{} must wait, as their sites asked: the last until {until} (--ignore-not-before sends them now)",
                count(early)
            ));
        }
        if self.outputs.is_empty() {
            let why = if unselected > 0 { "the --only-… flags choose none" } else { "it has none" };
            notes.push(format!("nothing to replay from {name}: {why} that may be sent"));
        }
        notes
    }
}

impl Skipped {
    pub fn total(&self) -> u64 {
        self.unselected + self.unreadable + self.early
    }
}

/// Whether `--only-output` takes the output that dead letters in `folder` call `name`.
fn is_selected(name: &str, folder: &Path, only: &[PathBuf]) -> bool {
    only.is_empty() || only.iter().any(|path| path == Path::new(name) || files::is_same(path, &folder.join(name)))
}
