//! Scriptable sites on loopback, and a folder to run the binary in.

mod folder;
pub mod shop;
mod site;
pub mod tables;
pub mod tls;

use std::time::{Duration, Instant};

pub use self::folder::{Folder, Running};
pub use self::site::{Hit, Port, Reply, Site, usual};
pub use serde_json::{Value, json};

/// Flags that make retries almost immediate.
pub const FAST: &str = "--base-delay 1ms --retry-floor 1000/s";
/// Flags that allow one attempt for each URL.
pub const ONCE: &str = "--max-retries 0 --max-retries-404 0 --no-breaker";

/// Polls until the condition is true. The time limit only keeps a broken build from hanging the suite.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// One field of each record, as text, sorted.
pub fn column(records: &[Value], name: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    sorted(records.iter().map(|record| text(&record[name])).collect())
}

pub fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

/// The record whose URL ends in `path`.
#[track_caller]
pub fn of<'a>(records: &'a [Value], path: &str) -> &'a Value {
    let found = records.iter().find(|record| record["url"].as_str().is_some_and(|url| url.ends_with(path)));
    found.unwrap_or_else(|| panic!("no {path} among {records:?}"))
}

/// Asserts that `record` has at least the fields of `want`.
#[track_caller]
pub fn assert_has(record: &Value, want: Value) {
    for (name, value) in want.as_object().unwrap() {
        assert_eq!(&record[name], value, "{name} of {record}");
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn project_path(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// An output in each format.
pub const OUTPUTS: [&str; 6] = ["out.jsonl", "out.jsonl.gz", "out.jsonl.zst", "out.csv", "out.csv.gz", "out.csv.zst"];
