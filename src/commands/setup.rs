//! One run's settings and output.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Deserialize;

use super::output_name::{check_extension, check_not_folder, misleading_name};
use crate::cli::{Config, Layer, SavedConfig, command_line, resolve};
use crate::console::Console;
use crate::download::{Downloads, body_dir};
use crate::field_path::starts_at;
use crate::files;
use crate::job::{GroupBy, MetaKeys};
use crate::settings::Settings;
use crate::source::local::LocalOptions;
use crate::store::format::{Layout, Record};
use crate::store::{self, EarlierRun, OutputFormat};
use crate::text;

pub const DEFAULT_OUTPUT: &str = "results.jsonl";
pub const DEFAULT_DLQ: &str = "failed.jsonl";

/// One run, ready to start.
pub struct Setup {
    pub settings: Arc<Settings>,
    pub output: PathBuf,
    pub config: Config,
    pub saved: SavedConfig,
}

impl Setup {
    /// `typed` is the command line's part of `config`.
    pub fn new(typed: &Layer, config: Config, output: PathBuf) -> Result<Self> {
        check_not_folder(&output)?;
        if config.output.format.is_none() {
            check_extension(&output)?;
            if let Some(warning) = config.output.output.as_deref().and_then(misleading_name) {
                Console::default().warn(&warning);
            }
        }
        let settings = Arc::new(resolve::settings(&config)?);
        let body_hashes = settings.usual.recipe.steps().iter().filter_map(|step| step.request.body_hash);
        let body_hash = body_hashes.reduce(|all, hash| all.rotate_left(1) ^ hash);
        let saved = SavedConfig::new(typed, &config, body_hash, files::folder_of(&output))?;
        let setup = Self { settings, output, config, saved };
        setup.format().check_fits(&setup.output, &setup.settings.layout(MetaKeys::default()))?;
        Ok(setup)
    }

    /// Refuses to add to an earlier run's results with flags that would give its rows another meaning, or too few.
    pub fn check_same_job(&self, earlier: &EarlierRun<'_>) -> Result<()> {
        match SavedConfig::deserialize(&earlier.file.settings) {
            Ok(saved) if earlier.has_results() => saved.check_same_job(&self.saved, files::folder_of(&self.output)),
            _ => Ok(()),
        }
    }

    /// Changes what counts as one domain. It must be called before the run starts.
    pub fn set_group_by(&mut self, group_by: GroupBy) {
        Arc::get_mut(&mut self.settings).expect("no run shares the settings yet").group_by = group_by;
        self.saved.add("group-by", &group_by.to_string());
    }

    /// The command that was typed, changed so that it keeps what has been written.
    pub fn resume_command(&self, start: &str, inputs: &[PathBuf], typed: &Layer) -> String {
        let command = command_line::command(start, inputs, &typed.only(|flag| flag.name != "overwrite"));
        // The `overwrite` may be in the config file, and only `--append` cancels it there.
        if self.config.output.overwrite && typed.has("config") { command + " --append" } else { command }
    }

    pub fn local_options(&self) -> LocalOptions {
        LocalOptions { group_by: self.settings.group_by, ..LocalOptions::default() }
    }

    pub fn format(&self) -> OutputFormat {
        self.config.output.format.or_else(|| store::format_of(&self.output)).unwrap_or_default()
    }

    /// Prepares the folders for screenshots, bodies and downloads. No download may take the name of `dlq`.
    pub fn open_folders(&self, dlq: Option<&Path>) -> Result<Option<Downloads>> {
        let screenshots = self.settings.steps().filter_map(|step| step.rendering.as_ref()?.screenshots.as_ref());
        screenshots.chain(&self.settings.body_dir).try_for_each(|folder| body_dir::prepare(folder))?;
        let reserved = [dlq, self.config.watch.summary.as_deref(), self.config.watch.attempt_log.as_deref()];
        let reserved: Vec<&Path> = reserved.into_iter().flatten().collect();
        self.settings.download.as_ref().map(|folder| Downloads::open(folder, &self.output, &reserved)).transpose()
    }

    /// Refuses a name in `--key` or `--columns` that no record could have. `meta` is the list's columns.
    pub fn check_columns(&self, meta: &MetaKeys) -> Result<()> {
        let layout = self.settings.layout(meta.clone());
        for step in self.settings.steps() {
            let own = layout.steps.iter().find(|(table, _)| *table == step.table).map_or(&layout, |(_, own)| own);
            check_key(&step.key, own)?;
        }
        if layout.has_open_fields || meta.open {
            return Ok(());
        }
        let mut known: Vec<&str> = [&Record::USUAL_FIELDS[..], &Record::OPTIONAL_FIELDS].concat();
        known.extend(layout.body_path.then_some("body_path"));
        known.extend(layout.job_fields.iter().map(|field| -> &str { field.into() }));
        known.extend(layout.fields.iter().chain(&meta.known).map(String::as_str));
        let is_inside_data = |name: &str| layout.fields.iter().chain(&meta.known).any(|field| starts_at(name, field));
        if let Some(name) = layout.columns.iter().find(|name| !known.contains(&name.as_str()) && !is_inside_data(name))
        {
            let nearest = text::nearest(name, known).unwrap_or("url");
            bail!("--columns names {name}, which is not a field or a column of the list; did you mean {nearest}?");
        }
        Ok(())
    }
}

fn check_key(key: &[String], layout: &Layout) -> Result<()> {
    let known: Vec<&str> = layout.fields.iter().chain(&layout.meta.known).map(String::as_str).chain(["url"]).collect();
    let is_known = |name: &str| known.iter().any(|field| starts_at(name, field));
    if let Some(name) = key.iter().find(|name| !is_known(name)).filter(|_| !layout.has_open_fields && !layout.meta.open)
    {
        bail!("--key names {name}, which is not a field or a column of the list; use {}", known.join(", "));
    }
    Ok(())
}
