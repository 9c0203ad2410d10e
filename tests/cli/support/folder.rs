//! A temporary folder, the commands that run in it, and the files that they leave.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{column, sorted, tables, wait_until};

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        // Every run syncs its files, which is slow on a real disk.
        Self(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap())
    }

    /// A folder with these lines in `urls.txt`.
    pub fn listing(urls: &[String]) -> Self {
        let folder = Self::new();
        folder.write("urls.txt", urls.join("\n") + "\n");
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Empty if the file is missing.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_default()
    }

    /// Decompressed, if its name says so.
    pub fn text(&self, name: &str) -> String {
        let (bytes, mut text) = (self.bytes(name), String::new());
        match name.rsplit('.').next() {
            Some("gz") => flate2::read::MultiGzDecoder::new(&*bytes).read_to_string(&mut text),
            Some("zst") => zstd::Decoder::new(&*bytes).unwrap().read_to_string(&mut text),
            _ => bytes.as_slice().read_to_string(&mut text),
        }
        .expect(name);
        text
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).expect(name)
    }

    /// The lines of JSONL, or the rows of another format as objects.
    pub fn records(&self, name: &str) -> Vec<Value> {
        if name.ends_with(".sqlite") {
            return tables::database_rows(&self.path(name));
        } else if name.ends_with(".xlsx") {
            return tables::workbook_rows(&self.path(name));
        }
        let text = self.text(name);
        if !name.contains(".csv") {
            return json_lines(&text);
        }
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let header = reader.headers().unwrap().clone();
        reader.records().map(|row| header.iter().zip(&row.unwrap()).collect()).collect()
    }

    pub fn query(&self, database: &str, sql: &str) -> Vec<Value> {
        tables::query(&self.path(database), sql)
    }

    pub fn results(&self) -> Vec<Value> {
        self.records("results.jsonl")
    }

    pub fn letters(&self) -> Vec<Value> {
        self.records("failed.jsonl")
    }

    /// Asserts the main guarantee: each URL is either in `output` or among its dead letters, exactly once.
    #[track_caller]
    pub fn assert_accounts_for(&self, output: &str, urls: &[String]) {
        let letters = self.letters().into_iter().filter(|letter| letter["output"] == output);
        let all: Vec<Value> = self.records(output).into_iter().chain(letters).collect();
        assert_eq!(column(&all, "url"), sorted(urls.into()), "{output}");
    }

    /// The name and the bytes of each file directly in the folder.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let names = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        sorted(names.collect()).into_iter().map(|name| (name.clone(), self.bytes(&name))).collect()
    }

    /// Runs `scrape` with these words, as a shell splits them.
    pub fn scrape(&self, words: &str) -> Outcome {
        self.start(words).wait()
    }

    pub fn start(&self, words: &str) -> Running {
        self.spawn(&format!("exec scrape {words}"))
    }

    pub fn shell(&self, script: &str) -> Outcome {
        self.spawn(script).wait()
    }

    /// Starts a script that has the binary on its `PATH`, and no proxy in its environment.
    pub fn spawn(&self, script: &str) -> Running {
        let binaries = Path::new(env!("CARGO_BIN_EXE_scrape")).parent().unwrap();
        let path = format!("{}:{}:/usr/sbin", binaries.display(), std::env::var("PATH").unwrap());
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let appending = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let mut command = Command::new("bash");
        command.args(["--norc", "-o", "pipefail", "-c", script]).current_dir(&self.0).env_clear().env("PATH", path);
        // Reading the system's certificates would take a third of a short run.
        command.env("SSL_CERT_FILE", "/dev/null");
        let child = command.stdin(Stdio::piped()).stdout(appending(&stdout)).stderr(appending(&stderr)).spawn();
        Running { child: child.unwrap(), stdout, stderr }
    }

    /// Asserts that the command is refused with a message that has `why`, and that no file changes.
    #[track_caller]
    pub fn assert_refuses(&self, words: &str, why: &str) {
        let before = self.files();
        self.scrape(words).exits(2).says(why);
        assert!(self.files() == before, "`scrape {words}` changed the files");
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// Killed when it is dropped.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn kill(mut self) -> Outcome {
        self.child.kill().unwrap();
        self.wait()
    }

    /// Closes stdin first.
    pub fn wait(mut self) -> Outcome {
        drop(self.child.stdin.take());
        wait_until("the command ends", || self.has_ended());
        let status = self.child.wait().unwrap();
        let status = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        let outcome = Outcome { status, stdout: self.stdout(), stderr: self.stderr() };
        assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Outcome {
    /// The exit status, or the negated number of the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout:\n{}", self.stdout);
        self
    }

    pub fn records(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }

    /// The suggested command, which is the last line of stderr.
    pub fn suggestion(&self) -> &str {
        self.stderr.lines().last().unwrap().trim()
    }
}
