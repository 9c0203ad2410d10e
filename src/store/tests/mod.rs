//! Tests of the store alone: crashes at any byte or step, and edits by hand.

mod crashes;
mod edits;
mod power_cuts;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::committer::Committer;
use super::dead_letter::DeadLetter;
use super::format::tests::{meta, record};
use super::format::{Encoder, JobField, Layout, Record};
use super::run_file::{RunFile, State};
use super::text::Compression;
use super::*;
use crate::engine::SharedFiles;
use crate::job::{Job, JobKey, Lineage, Meta, MetaKeys};
use crate::policy::class::Class;
use crate::process::KnownKeys;
use crate::source::filter::JobFilter;

const OUTPUTS: [&str; 6] = ["o.jsonl", "o.jsonl.gz", "o.jsonl.zst", "o.csv", "o.csv.gz", "o.csv.zst"];
const TABLE_OUTPUTS: [&str; 2] = ["o.sqlite", "o.xlsx"];
const JOBS: [&str; 4] = ["a", "b", "c", "d"];

/// Whether the records of a run name their jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RunKind {
    /// Every job is listed, and gives one record.
    List,
    /// Only `a` is listed. It discovers the others, and each job gives two records.
    Discovery,
}

/// A folder with one output and its dead letters.
struct Disk {
    output: PathBuf,
    dlq: PathBuf,
    name: &'static str,
    kind: RunKind,
    /// How many jobs have been reported as committed.
    committed: Arc<AtomicUsize>,
    folder: TempDir,
}

/// A record or a dead letter, with a label that says which run wrote it.
struct Labelled {
    url: String,
    label: String,
}

impl Disk {
    fn new(name: &'static str, kind: RunKind) -> Self {
        // Syncing a real disk thousands of times would take minutes.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self {
            output: folder.path().join(name),
            dlq: folder.path().join("failed.jsonl"),
            name,
            kind,
            committed: Arc::default(),
            folder,
        }
    }

    /// One for each format and each kind of run. A database relies on its journal in both kinds.
    fn all() -> impl Iterator<Item = Self> {
        let texts =
            OUTPUTS.into_iter().flat_map(|name| [RunKind::List, RunKind::Discovery].map(|kind| Self::new(name, kind)));
        texts.chain(TABLE_OUTPUTS.map(|name| Self::new(name, RunKind::Discovery)))
    }

    fn rows_per_job(&self) -> usize {
        if self.kind == RunKind::List { 1 } else { 2 }
    }

    fn open(&self, mode: Mode) -> Result<Store> {
        let layout = Layout {
            meta: MetaKeys { known: vec!["n".into()], open: false },
            job_fields: if self.kind == RunKind::List { Vec::new() } else { vec![JobField::Item] },
            body: true,
            ..Layout::default()
        };
        let format = format_of(&self.output).unwrap();
        let finisher = Arc::new(SharedFiles::default());
        let plan = OutputPlan { path: self.output.clone(), format, layout, mode, settings: json!({}), finisher };
        open(&plan, Some(DeadLetterFile::new(&self.dlq, self.name.into())), &mut |_| Ok(()))
    }

    /// Does what a run does with the store, short of closing it. The jobs in `failing` fail.
    fn work(&self, mode: Mode, failing: &str, label: &str) -> Result<Committer> {
        let mut waiting: Vec<Job> = match (mode, self.kind) {
            (Mode::Replay, _) => self.dead_letters().iter().map(DeadLetter::job).collect(),
            (_, RunKind::List) => JOBS.map(job).into(),
            (_, RunKind::Discovery) => vec![job("a")],
        };
        let Store { mut committer, encoder: format, mut earlier } = self.open(mode)?;
        waiting.extend(earlier.unfinished.take().into_iter().flatten().map(Result::unwrap));
        let filter = JobFilter::new(&mut earlier, format.clone(), Default::default());
        waiting.retain(|job| filter.check(job, JobKey::of(&job.url, &Meta::new())).is_ok());
        while !waiting.is_empty() {
            let job = waiting.remove(0);
            let outcome = match failing.contains(&job.url) {
                true => JobOutcome::Failed(DeadLetter::new(job.clone(), Class::Dns, label, self.name).to_line()),
                false => JobOutcome::Succeeded(self.rows(&*format, &job, label)),
            };
            let mut completion = Completion::new(job.key(), outcome);
            if self.kind == RunKind::Discovery && job.url == "a" {
                let discovered =
                    JOBS[1..].iter().map(|url| Job { lineage: Some(Box::<Lineage>::default()), ..self::job(url) });
                completion.discovered = discovered.filter(|job| filter.is_new(job.key())).collect();
                waiting.extend(completion.discovered.clone());
            }
            committer.commit(&[completion])?;
            self.committed.fetch_add(1, Ordering::Relaxed);
        }
        Ok(committer)
    }

    fn rows(&self, format: &dyn Encoder, job: &Job, label: &str) -> Rows {
        let mut bytes = Vec::new();
        let text = format!("\"\r\n{label}");
        let fields = Meta::new();
        for item in 1..=self.rows_per_job() as u32 {
            format.encode(&Record { item: Some(item), ..record(job, &fields, &text) }, &mut bytes);
        }
        Rows { bytes, count: self.rows_per_job() as u64, memory: None }
    }

    fn run(&self, mode: Mode, failing: &str, label: &str) -> Result<()> {
        self.work(mode, failing, label)?.close(true)
    }

    /// The output's text, read without the store's own code.
    fn text(&self) -> String {
        let file = File::open(&self.output).unwrap();
        let plain: Box<dyn Read> = match self.name.rsplit('.').next() {
            Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some("zst") => Box::new(zstd::Decoder::new(file).unwrap()),
            _ => Box::new(file),
        };
        std::io::read_to_string(plain).unwrap()
    }

    fn records(&self) -> Vec<Labelled> {
        let entry =
            |url: &str, body: &str| Labelled { url: url.into(), label: body.strip_prefix("\"\r\n").unwrap().into() };
        if self.name.ends_with("sqlite") {
            let database = rusqlite::Connection::open(&self.output).unwrap();
            let mut select = database.prepare("SELECT url, body FROM results").unwrap();
            let rows = select.query_map([], |row| Ok(entry(&row.get::<_, String>(0)?, &row.get::<_, String>(1)?)));
            return rows.unwrap().map(Result::unwrap).collect();
        }
        if self.name.ends_with("xlsx") {
            let mut workbook: calamine::Xlsx<_> = calamine::open_workbook(&self.output).unwrap();
            let sheet = calamine::Reader::worksheet_range(&mut workbook, "results").unwrap();
            return sheet
                .rows()
                .skip(1)
                .map(|row| entry(&row[0].to_string(), &row[row.len() - 2].to_string()))
                .collect();
        }
        let text = self.text();
        if self.name.contains("csv") {
            let rows = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap);
            return rows.map(|row| entry(&row[0], &row[row.len() - 2])).collect();
        }
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.map(|line| entry(line["url"].as_str().unwrap(), line["body"].as_str().unwrap())).collect()
    }

    fn dead_letters(&self) -> Vec<DeadLetter> {
        let text = fs::read_to_string(&self.dlq).unwrap_or_default();
        text.lines().map(|line| DeadLetter::parse(line.as_bytes()).unwrap()).collect()
    }

    fn letters(&self) -> Vec<Labelled> {
        self.dead_letters().into_iter().map(|letter| Labelled { url: letter.url, label: letter.error }).collect()
    }

    /// The jobs that have exactly their records, a bar, and the jobs with dead letters, such as `abc|d`.
    fn contents(&self) -> String {
        let urls = |entries: Vec<Labelled>, per_job: usize| {
            let mut urls: Vec<String> = entries.into_iter().map(|entry| entry.url).collect();
            urls.sort();
            let name = |same: &[String]| format!("{}{}", same[0], if same.len() == per_job { "" } else { "!" });
            urls.chunk_by(|one, other| one == other).map(name).collect::<String>()
        };
        format!("{}|{}", urls(self.records(), self.rows_per_job()), urls(self.letters(), 1))
    }

    /// How many jobs have the results of the run with this label.
    fn count_labelled(&self, label: &str) -> usize {
        let count = |entries: Vec<Labelled>| entries.iter().filter(|entry| entry.label == label).count();
        count(self.records()) / self.rows_per_job() + count(self.letters())
    }

    fn state(&self) -> State {
        RunFile::read(&self.output).unwrap().unwrap().state
    }

    /// The output, the dead letters, the journal and the `.run` file.
    fn paths(&self) -> [PathBuf; 4] {
        [self.output.clone(), self.dlq.clone(), journal::path_of(&self.output), RunFile::path(&self.output)]
    }

    fn save(&self) -> [Vec<u8>; 4] {
        self.paths().map(|path| fs::read(path).unwrap_or_default())
    }

    fn restore(&self, files: [&[u8]; 4]) {
        self.paths().into_iter().zip(files).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
}

fn job(url: &str) -> Job {
    Job { url: url.into(), meta: meta(r#"{"n":"é"}"#), ..Job::default() }
}
