//! One run's settings and output, and the checks on its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::changes::ChangeFile;
use crate::cli::{Config, Layer, SavedConfig, resolve, suggest};
use crate::download::Downloads;
use crate::files;
use crate::input::arguments::STDIN;
use crate::job::{GroupBy, MetaKeys};
use crate::settings::Settings;
use crate::source::local::LocalOptions;
use crate::store::format::{Kind, Record};
use crate::store::journal::Journal;
use crate::store::run_file::RunFile;
use crate::store::{self, DeadLetterFile, Mode, OutputPlan, SharedFiles, Store, bodies};
use crate::watch::console::Console;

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
        if config.output.format.is_none() {
            check_extension(&output)?;
            if let Some(warning) = config.output.output.as_deref().and_then(misleading_name) {
                Console::default().warn(&warning);
            }
        }
        let saved = SavedConfig::new(typed, &config, files::folder_of(&output))?;
        Ok(Self { settings: Arc::new(resolve::settings(&config)?), output, config, saved })
    }

    /// Changes what counts as one domain. It must be called before the run starts.
    pub fn set_group_by(&mut self, group_by: GroupBy) {
        Arc::get_mut(&mut self.settings).expect("no run shares the settings yet").group_by = group_by;
        self.saved.add("group-by", &group_by.to_string());
    }

    /// The command that was typed, changed so that it keeps what has been written.
    pub fn command_to_go_on(&self, start: &str, inputs: &[PathBuf], typed: &Layer) -> String {
        let command = suggest::command(start, inputs, &typed.only(|flag| flag.name != "overwrite"));
        // The `overwrite` may be in the config file, where only this flag puts it aside.
        if self.config.output.overwrite && typed.has("config") { command + " --append" } else { command }
    }

    pub fn local_options(&self) -> LocalOptions {
        LocalOptions { group_by: self.settings.group_by, ..LocalOptions::default() }
    }

    pub fn kind(&self) -> Kind {
        self.config.output.format.or_else(|| store::kind_of(&self.output)).unwrap_or_default()
    }

    pub(super) fn open(
        &self,
        mode: Mode,
        meta: MetaKeys,
        letters: Option<DeadLetterFile>,
        changes: Option<Arc<ChangeFile>>,
    ) -> Result<Store> {
        let (layout, settings) = (self.settings.layout(meta), serde_json::to_value(&self.saved)?);
        if let Some(folder) = &self.config.output.body_dir {
            bodies::prepare(folder)?;
        }
        let downloads =
            self.settings.download.as_ref().map(|folder| Downloads::open(folder, &self.output)).transpose()?;
        let shared = SharedFiles { downloads: downloads.map(Arc::new), changes };
        store::open(
            &OutputPlan { path: self.output.clone(), kind: self.kind(), layout, mode, settings, shared },
            letters,
        )
    }

    /// Refuses a name in `--columns` that no record could have. `meta` is the list's columns.
    pub fn check_columns(&self, meta: &MetaKeys) -> Result<()> {
        let layout = self.settings.layout(meta.clone());
        if layout.has_open_fields || meta.open {
            return Ok(());
        }
        let mut known: Vec<&str> = [&Record::USUAL_FIELDS[..], &Record::OPTIONAL_FIELDS].concat();
        known.extend(layout.body_path.then_some("body_path"));
        known.extend(layout.job_fields.iter().map(|field| -> &str { field.into() }));
        known.extend(layout.fields.iter().chain(&meta.known).map(String::as_str));
        if let Some(name) = layout.columns.iter().find(|name| !known.contains(&name.as_str())) {
            let nearest = known.iter().min_by_key(|other| strsim::damerau_levenshtein(other, name)).unwrap_or(&"url");
            bail!("--columns names {name}, which is not a field or a column of the list; did you mean {nearest}?");
        }
        Ok(())
    }

    /// Refuses to write one file for two purposes, or over one that is read.
    pub fn check_files(&self, dlq: Option<&Path>, inputs: &[PathBuf]) -> Result<()> {
        let watch = &self.config.watch;
        let (run_file, journal) = (RunFile::path(&self.output), Journal::path(&self.output));
        let has_run_file = !files::is_stream(&self.output);
        let written = [
            (Some(self.output.as_path()), "the output"),
            (has_run_file.then_some(run_file.as_path()), "the output's .run file"),
            (has_run_file.then_some(journal.as_path()), "the output's journal"),
            (dlq, "--dlq"),
            (self.settings.changes.as_deref(), "--changes"),
            (watch.summary.as_deref(), "--summary"),
            (watch.attempt_log.as_deref(), "--attempt-log"),
        ];
        let written: Vec<(&Path, &str)> = written.into_iter().filter_map(|(path, role)| Some((path?, role))).collect();
        let read: Vec<(&Path, &str)> = self.files_read(inputs).map(|path| (path, "an input")).collect();
        for (place, (path, role)) in written.iter().enumerate() {
            let name = path.display();
            for (other, other_role) in written[..place].iter().chain(&read) {
                if files::is_same(path, other) {
                    bail!("{name} is both {role} and {other_role}; name another file for {role}");
                }
            }
            ensure!(!path.is_dir(), "{name} is a folder; name a file for {role}");
            ensure!(
                files::folder_of(path).is_dir(),
                "the folder of {name} does not exist; create it, or name another file for {role}"
            );
        }
        for (path, flag) in [(&watch.summary, "--summary"), (&watch.attempt_log, "--attempt-log")] {
            let Some(path) = path else { continue };
            ensure!(path != Path::new("-"), "{flag} needs a file, not -; /dev/stderr works too");
            let name = path.display();
            ensure!(
                !store::holds_records(path),
                "{name} holds pages or URLs, and is left alone; name another for {flag}"
            );
        }
        Ok(())
    }

    fn files_read<'a>(&'a self, inputs: &'a [PathBuf]) -> impl Iterator<Item = &'a Path> {
        let lists = inputs.iter().map(|input| if input == Path::new(STDIN) { Path::new("/dev/stdin") } else { input });
        lists.chain(self.config.given().top.input_files())
    }
}

/// Refuses a name that promises something that the file would not be.
fn check_extension(output: &Path) -> Result<()> {
    match store::extension_of(output).as_deref() {
        _ if store::kind_of(output).is_some() => Ok(()),
        Some(other @ ("xlsx" | "xls" | "ods" | "tsv" | "parquet" | "db" | "sqlite")) => bail!(
            "the output can be JSONL or CSV, not .{other}; name it .csv, which spreadsheets open, or add --format"
        ),
        Some(other @ ("bz2" | "xz" | "zip" | "7z" | "lz4" | "br" | "zstd" | "tgz")) => {
            bail!("the output can be compressed as .gz or .zst, not .{other}; rename it")
        }
        _ => Ok(()),
    }
}

/// A warning for a name that suggests that the user expects the page itself, as from `curl -o`.
fn misleading_name(output: &Path) -> Option<String> {
    let fix = match store::extension_of(output)?.as_str() {
        "md" | "markdown" => "For pages as Markdown, use --markdown with a .jsonl or .csv output",
        "jpg" | "jpeg" | "png" | "gif" | "webp" | "avif" | "svg" | "bmp" | "ico" | "tif" | "tiff" | "heic" | "pdf"
        | "html" | "htm" | "xhtml" | "xml" | "mp3" | "mp4" | "webm" | "wav" | "doc" | "docx" | "pptx" | "epub" => {
            "To save what is fetched as files, use --download DIR"
        }
        _ => return None,
    };
    Some(format!("{} will hold JSON records, one a line, and not the page itself. {fix}", output.display()))
}
