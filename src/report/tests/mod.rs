//! Tests of whole reports, made from generated dead-letter files.

mod findings;
mod output;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::time::timestamp;
use super::{Options, run};

/// Seconds after 02:00 on 15 January 2026.
fn at(second: i64) -> String {
    timestamp((1_768_442_400 + second) * 1000).to_string()
}

fn with(mut line: Value, changes: Value) -> Value {
    line.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    line
}

fn all_with(letters: Vec<Value>, changes: Value) -> Vec<Value> {
    letters.into_iter().map(|letter| with(letter, changes.clone())).collect()
}

fn domain_of(address: &str) -> &str {
    address.split('/').next().unwrap()
}

fn letter(address: &str, class: &str, second: i64) -> Value {
    json!({
        "url": format!("https://{address}"), "v": 1, "domain": domain_of(address), "class": class, "status": null,
        "error": "it failed", "attempts": 1, "first_attempt_at": at(second), "failed_at": at(second),
        "source": "urls.txt:1", "output": "results.jsonl",
    })
}

/// `number` letters, a second apart, with a number at the end of each address.
fn series(address: &str, class: &str, number: i64) -> Vec<Value> {
    (0..number).map(|index| letter(&format!("{address}{index}"), class, index)).collect()
}

/// An attempt-log line for a page that was fetched.
fn page(address: &str, second: i64) -> Value {
    json!({
        "at": at(second), "event": "attempt", "domain": domain_of(address), "url": format!("https://{address}"),
        "purpose": "page", "status": 200,
    })
}

/// The attempt log of a run that had these letters and these other lines.
fn log_of(letters: &[Value], others: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let failures = letters.iter().map(|letter| {
        json!({
            "at": letter["failed_at"], "event": "attempt", "domain": letter["domain"], "url": letter["url"],
            "class": letter["class"],
        })
    });
    failures.chain(others).collect()
}

struct Files {
    folder: TempDir,
    options: Options,
}

impl Files {
    fn new(letters: &[Value], log: Option<&[Value]>) -> Self {
        let folder = TempDir::new().unwrap();
        let write = |name, lines: &[Value]| {
            let path = folder.path().join(name);
            fs::write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
            path
        };
        let file = write("failed.jsonl", letters);
        let attempt_log = log.map(|log| write("attempts.jsonl", log));
        Self { folder, options: Options { file, json: false, html: None, attempt_log } }
    }

    /// What is printed, without the folder's name.
    fn text(&self) -> String {
        let mut out = Vec::new();
        run(&self.options, |_| Vec::new(), &mut out).unwrap();
        String::from_utf8(out).unwrap().replace(&format!("{}/", self.folder.path().display()), "")
    }

    fn json(mut self) -> Value {
        self.options.json = true;
        serde_json::from_str(&self.text()).unwrap()
    }

    fn html(&mut self) -> String {
        let path = self.folder.path().join("report.html");
        self.options.html = Some(path.clone());
        self.text();
        fs::read_to_string(path).unwrap()
    }
}
