//! `scrape demo`: the ordinary commands, run as a user would run them, against sites on loopback.

mod sites;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::sites::Sites;
use super::DEAD_LETTERS;
use crate::text::shell_word;
use crate::watch::console::Console;

const DEFAULT_FOLDER: &str = "scrape-demo";

pub fn run(folder: Option<PathBuf>) -> Result<()> {
    let folder = folder.unwrap_or_else(unused_folder);
    let name = folder.display();
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {name}"))?;
    ensure!(folder.read_dir()?.next().is_none(), "{name} has files in it; name a new folder");

    let console = Console::default();
    let sites = Sites::start()?;
    fs::write(folder.join("urls.txt"), sites.urls().collect::<String>())?;
    console.note(&format!("{name}/urls.txt lists the pages of five sites on this machine:\n{}", sites.describe()));
    console.note(&format!("\n$ cd {}", shell_word(&folder.to_string_lossy())));
    scrape(&folder, "urls.txt --max-retries-5xx 4 --base-delay 200ms --attempt-log log.jsonl")?;
    scrape(&folder, "report failed.jsonl --attempt-log log.jsonl")?;
    sites.fix_broken_pages();
    console.note("\nThe broken pages have now been fixed. The missing ones will stay missing.");
    scrape(&folder, "--from-dlq failed.jsonl --only-class server_error --attempt-log log.jsonl")?;
    scrape(&folder, "report failed.jsonl --attempt-log log.jsonl --html report.html")?;
    console.note(&format!("See results.jsonl, failed.jsonl and report.html in {name}."));
    Ok(())
}

fn unused_folder() -> PathBuf {
    let mut folder = PathBuf::from(DEFAULT_FOLDER);
    let mut number = 1;
    while folder.exists() {
        number += 1;
        folder = format!("{DEFAULT_FOLDER}-{number}").into();
    }
    folder
}

fn scrape(folder: &Path, words: &str) -> Result<()> {
    Console::default().note(&format!("\n$ scrape {words}"));
    let mut command = Command::new(std::env::current_exe()?);
    let status = command.args(words.split(' ')).current_dir(folder).env("no_proxy", "127.0.0.1").status()?;
    ensure!(
        status.code().is_some_and(|code| code <= DEAD_LETTERS.into()),
        "the demo stopped: `scrape {words}` ended with {status}"
    );
    Ok(())
}
