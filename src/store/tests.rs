//! Crashes, played on the store alone: files cut at any byte, work stopped between any two steps, and junk.

use std::fs;
use std::io::Read;

use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::format::tests::{meta, record};
use super::letter::DeadLetter;
use super::*;
use crate::files::STEPS_LEFT;
use crate::job::{Job, MetaKeys};

const OUTPUTS: [&str; 6] = ["o.jsonl", "o.jsonl.gz", "o.jsonl.zst", "o.csv", "o.csv.gz", "o.csv.zst"];
const JOBS: [&str; 4] = ["a", "b", "c", "d"];

/// A folder with one output and its dead letters.
struct Disk {
    output: PathBuf,
    dlq: PathBuf,
    name: &'static str,
    _folder: TempDir,
}

/// A record or a dead letter, and the mark of the run that wrote it.
struct Entry {
    url: String,
    mark: String,
}

impl Disk {
    fn new(name: &'static str) -> Self {
        // Syncing a real disk thousands of times would take minutes.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self { output: folder.path().join(name), dlq: folder.path().join("failed.jsonl"), name, _folder: folder }
    }

    fn open(&self, mode: Mode) -> Result<(Store, Prior)> {
        let shape = Shape { meta: MetaKeys { known: vec!["n".into()], open: false }, body: true, ..Shape::default() };
        let kind = kind_of(&self.output).unwrap();
        let plan = Plan { output: self.output.clone(), kind, shape, mode, settings: json!({}) };
        Store::open(plan, Some(LetterFile::new(&self.dlq, self.name.into())))
    }

    /// What a run does with the store. The jobs in `failing` fail, and `mark` goes into all that is written.
    fn work(&self, mode: Mode, failing: &str, mark: &str) -> Result<Store> {
        let urls = match mode {
            Mode::Replay => self.letters().into_iter().map(|letter| letter.url).collect(),
            _ => all_jobs(),
        };
        let (mut store, prior) = self.open(mode)?;
        for url in urls {
            let job = job(url);
            let letter = self.letter(&job, mark);
            let key = letter.key();
            if prior.failed.contains(key) || prior.has(&*store.format, &letter) {
                continue;
            }
            let letters = store.letters.as_mut().unwrap();
            if failing.contains(&job.url) {
                letters.failed(key, &letter.to_line())?;
                letters.flush()?;
            } else {
                letters.succeeded(key);
                store
                    .write(&[store.format.encode(&record(&job, &Meta::new(), &format!("\"\r\n{mark}")), Vec::new())])?;
            }
            crash_point()?;
        }
        Ok(store)
    }

    fn run(&self, mode: Mode, failing: &str, mark: &str) -> Result<()> {
        self.work(mode, failing, mark)?.close(true)
    }

    fn letter(&self, job: &Job, mark: &str) -> DeadLetter {
        let letter = json!({"url": job.url, "v": 1, "domain": "", "class": "dns", "error": mark, "attempts": 1,
            "failed_at": Timestamp::UNIX_EPOCH, "source": "", "output": self.name, "meta": job.meta});
        DeadLetter::parse(letter.to_string().as_bytes()).unwrap()
    }

    /// Read without the store's own code.
    fn records(&self) -> Vec<Entry> {
        let file = File::open(&self.output).unwrap();
        let plain: Box<dyn Read> = match self.name.rsplit('.').next() {
            Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some("zst") => Box::new(zstd::Decoder::new(file).unwrap()),
            _ => Box::new(file),
        };
        let text = std::io::read_to_string(plain).unwrap();
        let entry =
            |url: &str, body: &str| Entry { url: url.into(), mark: body.strip_prefix("\"\r\n").unwrap().into() };
        if self.name.contains("csv") {
            let rows = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap);
            return rows.map(|row| entry(&row[0], &row[9])).collect();
        }
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.map(|line| entry(line["url"].as_str().unwrap(), line["body"].as_str().unwrap())).collect()
    }

    fn letters(&self) -> Vec<Entry> {
        let text = fs::read_to_string(&self.dlq).unwrap_or_default();
        let letters = text.lines().map(|line| DeadLetter::parse(line.as_bytes()).unwrap());
        letters.map(|letter| Entry { url: letter.url, mark: letter.error }).collect()
    }

    /// The URLs of the records, sorted, a bar, and those of the dead letters.
    fn contents(&self) -> String {
        let urls = |entries: Vec<Entry>| {
            let mut urls: Vec<String> = entries.into_iter().map(|entry| entry.url).collect();
            urls.sort();
            urls.concat()
        };
        format!("{}|{}", urls(self.records()), urls(self.letters()))
    }

    fn count_marked(&self, mark: &str) -> usize {
        self.records().iter().chain(&self.letters()).filter(|entry| entry.mark == mark).count()
    }

    fn state(&self) -> State {
        RunFile::read(&self.output).unwrap().unwrap().state
    }
}

fn job(url: String) -> Job {
    Job { url, meta: meta(r#"{"n":"é"}"#), ..Job::default() }
}

fn all_jobs() -> Vec<String> {
    JOBS.map(String::from).into()
}

/// Damages an unfinished run's two files in each way given, and resumes it. No job that survived is done again.
fn resume_after(name: &'static str, damages: impl Fn(&[u8], &[u8]) -> Vec<(Vec<u8>, Vec<u8>)>) {
    let disk = Disk::new(name);
    drop(disk.work(Mode::Resume, "bd", "old").unwrap());
    let run_file = RunFile::path(&disk.output);
    let [output, letters, run] = [&disk.output, &disk.dlq, &run_file].map(|path| fs::read(path).unwrap());
    let mut kept = 0;
    for (output, letters) in damages(&output, &letters) {
        let place = format!("{name} of {} bytes, with {} of letters", output.len(), letters.len());
        fs::write(&disk.output, output).unwrap();
        fs::write(&disk.dlq, letters).unwrap();
        fs::write(&run_file, &run).unwrap();
        disk.run(Mode::Resume, "bd", "new").expect(&place);
        assert_eq!(disk.contents(), "ac|bd", "{place}");
        let before = std::mem::replace(&mut kept, disk.count_marked("old"));
        assert!(kept >= before, "{place}: a longer file kept less");
    }
    assert_eq!(kept, JOBS.len(), "{name}");
}

/// Both files grow a byte at a time, so that each is cut at every byte.
fn cut_at_every_byte(name: &'static str) {
    resume_after(name, |output, letters| {
        let cut = |bytes: &[u8], len: usize| bytes[..len.min(bytes.len())].to_vec();
        (0..=output.len().max(letters.len())).map(|len| (cut(output, len), cut(letters, len))).collect()
    });
}

#[test]
fn jsonl_cut_at_every_byte_resumes() {
    OUTPUTS[..3].iter().copied().for_each(cut_at_every_byte);
}

#[test]
fn csv_cut_at_every_byte_resumes() {
    OUTPUTS[3..].iter().copied().for_each(cut_at_every_byte);
}

#[test]
fn files_that_a_power_cut_ended_in_zeros_resume() {
    for name in OUTPUTS {
        resume_after(name, |output, letters| {
            let cut = |bytes: &[u8], part: usize| [&bytes[..bytes.len() * part / 24], &[0; 512]].concat();
            (0..=24).map(|part| (cut(output, part), cut(letters, part))).collect()
        });
    }
}

/// Stops a run in `mode` over a finished one after each number of steps, and lets `check` restart it.
fn stop_at_every_step(mode: Mode, check: impl Fn(&Disk, &str)) {
    for name in OUTPUTS {
        for steps in 0.. {
            let disk = Disk::new(name);
            disk.run(Mode::Resume, "bcd", "old").unwrap();
            STEPS_LEFT.set(steps);
            let ended = disk.run(mode, "d", "new");
            STEPS_LEFT.set(u32::MAX);
            check(&disk, &format!("{name} after {steps} steps"));
            if ended.is_ok() {
                assert!(steps > 5, "{name} had only {steps} steps");
                break;
            }
        }
    }
}

#[test]
fn a_replay_stopped_at_any_step_loses_and_repeats_nothing() {
    stop_at_every_step(Mode::Replay, |disk, place| {
        disk.run(Mode::Replay, "d", "new").expect(place);
        assert_eq!(
            (&*disk.contents(), disk.count_marked("old"), disk.state()),
            ("abc|d", 1, State::Finished),
            "{place}"
        );
    });
}

#[test]
fn an_append_stopped_at_any_step_loses_and_repeats_nothing() {
    stop_at_every_step(Mode::Append, |disk, place| {
        disk.run(Mode::Append, "d", "new").expect(place);
        assert_eq!((&*disk.contents(), disk.count_marked("old")), ("abc|d", 1), "{place}");
    });
}

#[test]
fn an_overwrite_stopped_at_any_step_never_mixes_old_with_new() {
    stop_at_every_step(Mode::Overwrite, |disk, place| {
        if disk.state() != State::Finished {
            disk.run(Mode::Resume, "d", "new").expect(place);
        }
        let untouched = place.ends_with(" 0 steps");
        let want = if untouched { ("a|bcd", JOBS.len()) } else { ("abc|d", 0) };
        assert_eq!((&*disk.contents(), disk.count_marked("old")), want, "{place}");
    });
}

#[test]
fn a_replacement_keeps_what_another_run_added_meanwhile() {
    let one = Disk::new("one.jsonl");
    let other = Disk { dlq: one.dlq.clone(), ..Disk::new("other.jsonl") };
    one.run(Mode::Resume, "ab", "one").unwrap();
    let mut replay = one.work(Mode::Replay, "b", "replayed").unwrap();
    other.run(Mode::Resume, "a", "other").unwrap();
    replay.close(true).unwrap();
    let letters: Vec<String> = one.letters().iter().map(|Entry { url, mark }| format!("{url} {mark}")).collect();
    assert_eq!(letters, ["a other", "b replayed"]);
}

/// Puts `junk` into a file at a place, or instead of its contents.
fn spoil(path: &Path, place: Option<prop::sample::Index>, junk: Vec<u8>) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    let range = place.map(|place| place.index(bytes.len())).map_or(0..bytes.len(), |at| at..at);
    bytes.splice(range, junk);
    fs::write(path, &bytes).unwrap();
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..crate::seeded_cases() })]

    #[test]
    fn junk_in_an_output_is_read_past_or_left_alone(
        name in prop::sample::select(&OUTPUTS[..]),
        place: Option<prop::sample::Index>,
        junk: Vec<u8>,
    ) {
        let disk = Disk::new(name);
        drop(disk.work(Mode::Resume, "", "old").unwrap());
        let bytes = spoil(&disk.output, place, junk);
        if disk.run(Mode::Resume, "", "new").is_ok() {
            let (store, prior) = disk.open(Mode::Append).unwrap();
            for url in all_jobs() {
                let job = job(url);
                prop_assert!(prior.has(&*store.format, &disk.letter(&job, "")), "{} is lost", job.url);
            }
        } else {
            prop_assert_eq!(fs::read(&disk.output).unwrap(), bytes);
        }
    }

    #[test]
    fn junk_among_dead_letters_is_read_past_or_left_alone(place: Option<prop::sample::Index>, junk: Vec<u8>) {
        let disk = Disk::new("o.jsonl");
        drop(disk.work(Mode::Resume, "abcd", "old").unwrap());
        let bytes = spoil(&disk.dlq, place, junk);
        if disk.run(Mode::Resume, "abcd", "new").is_ok() {
            prop_assert_eq!(disk.open(Mode::Append).unwrap().0.letters.unwrap().load(|_| false).unwrap().len(), 4);
        } else {
            prop_assert_eq!(fs::read(&disk.dlq).unwrap(), bytes);
        }
    }
}
