//! `scrape report`: explains a dead-letter file, and suggests what to run next.
//!
//! `index` reduces each dead letter to a small row, and `patterns` groups the rows into candidate findings. The attempt
//! `log` confirms or contradicts each candidate, and `findings` keeps those that are confirmed. The result is one
//! `summary`, which is printed as text, HTML or JSON.

mod bursts;
mod chart;
mod findings;
mod html;
mod index;
mod log;
mod patterns;
mod proxies;
mod replay;
mod source;
mod summary;
mod terminal;
#[cfg(test)]
mod tests;
mod time;
mod timeline;
mod top;
mod wording;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files;
use index::DeadLetterIndex;
use log::Log;
use source::{Source, is_dash, name_of, overwrites};
use summary::Summary;

#[derive(clap::Args, Debug)]
pub struct Options {
    /// The file of failed URLs (dead letters), or - for stdin
    #[arg(default_value = "failed.jsonl")]
    file: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page with charts; - prints only the page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The run's attempt log: it makes the findings more reliable, and adds a timeline to the page
    #[arg(long, value_name = "FILE")]
    attempt_log: Option<PathBuf>,
}

/// `secrets_of` gives the secrets that a replay into an output needs, as flag names and placeholders.
pub fn run(options: &Options, secrets_of: fn(&Path) -> Vec<(String, String)>, out: &mut dyn Write) -> Result<()> {
    check(options)?;
    let log_source =
        options.attempt_log.as_deref().map(|path| Source::open(path, "a run writes it with --attempt-log"));
    let log_source = log_source.transpose()?;
    let source = Source::open(&options.file, "a run creates it at its first failure, where --dlq says")?;
    let index = DeadLetterIndex::read(source, |output| secrets_of(&files::folder_of(&options.file).join(output)))?;
    let mut candidates = patterns::candidates(&index);
    let log = log_source.map(|source| Log::read(source, &mut candidates)).transpose()?;
    let summary = Summary::new(&index, log.as_ref(), candidates)?;

    if let Some(path) = &options.html {
        let page = html::page(&summary, &index, log.as_ref())?;
        if is_dash(path) {
            out.write_all(page.as_bytes())?;
            return Ok(out.flush()?);
        }
        fs::write(path, page).with_context(|| format!("cannot write the page to {}", name_of(path)))?;
    }
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
    } else {
        terminal::print(&summary, out)?;
        if let Some(path) = &options.html {
            writeln!(out, "\nWrote {}", name_of(path))?;
        }
    }
    Ok(out.flush()?)
}

fn check(options: &Options) -> Result<()> {
    let log = options.attempt_log.as_deref();
    ensure!(
        !(is_dash(&options.file) && log.is_some_and(is_dash)),
        "the failed URLs and --attempt-log cannot both be stdin; name a file for one of them"
    );
    let Some(page) = &options.html else { return Ok(()) };
    ensure!(!(options.json && is_dash(page)), "--json and --html - cannot share stdout; give --html a file name");
    ensure!(
        !overwrites(page, &options.file) && !log.is_some_and(|log| overwrites(page, log)),
        "--html {} would overwrite an input of this report; choose another name, such as report.html",
        name_of(page)
    );
    let is_named_as_page = page.extension().is_some_and(|end| end.to_string_lossy().to_lowercase().contains("htm"));
    let has_content = !files::is_stream(page) && page.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    ensure!(
        is_named_as_page || !has_content,
        "--html {} would overwrite a file that is not an HTML page; choose another name, such as report.html",
        name_of(page)
    );
    Ok(())
}
