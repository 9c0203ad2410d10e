//! `scrape suggest`: fetches one page with the ordinary engine, and prints the command that would extract its data.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::exit_status::{STOPPED, SUCCESS, URLS_FAILED};
use super::fetch::saved_pages;
use super::file_checks::check_paths;
use super::runner::Runner;
use super::setup::{DEFAULT_DLQ, DEFAULT_OUTPUT, Setup};
use crate::advice::Failures;
use crate::cli::{Config, Layer, command_line};
use crate::console::Console;
use crate::data_log::DataLog;
use crate::engine::End;
use crate::input::arguments::{Arguments, is_url};
use crate::job::MetaKeys;
use crate::source::local::{Candidate, Candidates, LocalSource};
use crate::store::dead_letter::DeadLetter;
use crate::store::{DeadLetterFile, Mode};
use crate::suggest::{self, Example, Page};
use crate::text::{safe_excerpt, without_logins};

pub fn run(page: Option<PathBuf>, like: &[String], typed: &Layer) -> Result<u8> {
    let examples = Example::parse_all(like)?;
    let config = Config::load(typed)?;
    check_flags(&config)?;
    let copied_url = config.body.copied_request()?.map(|copied| PathBuf::from(copied.url));
    let input = page.clone().or(copied_url).context("name a URL, as in: scrape suggest https://shop.example/tea")?;
    let console = Console::new(config.watch.quiet, false);
    let fetched = match fetch(&input, typed, &config)? {
        Ok(fetched) => fetched,
        Err(status) => return Ok(status),
    };
    let suggestion = match suggest::suggest(&fetched, &examples) {
        Ok(suggestion) => suggestion,
        Err(reason) => {
            console.warn(&reason.to_string());
            return Ok(URLS_FAILED);
        }
    };
    let repeated = typed.only(|flag| !["quiet", "verbose"].contains(&flag.name.as_str()));
    console.note(&suggestion.preview());
    let has_login = page.iter().map(|page| page.to_string_lossy()).any(|url| without_logins(&url) != url);
    if has_login || repeated.entries().any(|(flag, value)| flag.placeholder(value).is_some()) {
        console.warn("the command has placeholders for your secrets; fill them in, or pass them in an @FILE");
    }
    let start = command_line::command("scrape", page.map(as_argument).as_slice(), &repeated);
    writeln!(io::stdout(), "{start} {}", suggestion.flags())?;
    Ok(SUCCESS)
}

/// A file whose name starts with a dash would be taken for a flag.
fn as_argument(page: PathBuf) -> PathBuf {
    if page.to_string_lossy().starts_with('-') { Path::new(".").join(page) } else { page }
}

fn check_flags(config: &Config) -> Result<()> {
    ensure!(config.given().steps.is_empty(), "scrape suggest looks at one page; use a --config file without steps");
    if let Some(flag) = config.given().all().flat_map(Layer::flags).find(|flag| !flag.is_for_suggest()) {
        bail!("scrape suggest takes only flags that say how to get the page; add --{} to its command", flag.name);
    }
    Ok(())
}

/// The page, or else the exit status, after a message that says what went wrong.
fn fetch(input: &Path, typed: &Layer, config: &Config) -> Result<Result<Page, u8>> {
    let folder = private_folder().context("cannot create a temporary folder")?;
    let output = folder.path().join(DEFAULT_OUTPUT);
    let dlq = folder.path().join(DEFAULT_DLQ);
    let mut setup = Setup::new(typed, config.with("include-headers", vec!["true".into()])?, output.clone())?;
    Arc::get_mut(&mut setup.settings).expect("no run shares the settings yet").data_log = Some(DataLog::default());
    check_paths(&setup, None, &[input.into()])?;
    let candidates = candidates(input, config)?;

    let mut runner = Runner::start(&setup)?;
    let letters = DeadLetterFile::new(&dlq, DEFAULT_OUTPUT.into());
    let mut store = runner.open(&setup, Mode::Resume, MetaKeys::default(), Some(letters), &mut |_| Ok(()))?;
    let filter = runner.filter_for(&mut store);
    let mut source = LocalSource::new(candidates, filter.clone(), setup.local_options());
    let end = runner.run(&setup, DEFAULT_OUTPUT.into(), store, filter, &mut source);
    let console = runner.close().console;
    match end {
        End::BadInput(error) => return Err(error),
        End::Signal(status) => return Ok(Err(status)),
        End::Stopped(error) => {
            console.warn(&format!("{error:#}"));
            return Ok(Err(STOPPED));
        }
        End::Finished | End::StdoutClosed => {}
    }
    if let Some(letter) = records::<DeadLetter>(&dlq)?.pop() {
        let mut failures = Failures::default();
        failures.add(&letter);
        let again = command_line::command("scrape suggest", &[input.into()], typed);
        let advice = failures.advice(1, |replay| format!("{again} {}", replay.flags).trim_end().into());
        console.warn(&format!("cannot get the page: {}\n{}", letter.error, advice.join("\n")));
        return Ok(Err(URLS_FAILED));
    }
    let Some(mut page) = records::<Page>(&output)?.pop() else {
        console.warn("the page was skipped; -v says why");
        return Ok(Err(URLS_FAILED));
    };
    let replies = setup.settings.data_log.iter().flat_map(DataLog::take);
    page.fetched = config.render.is_given().then(|| replies.map(|(url, body)| Page::of_reply(url, &body)).collect());
    Ok(Ok(page))
}

/// The page may come from behind a login.
fn private_folder() -> io::Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("scrape-suggest").tempdir()
}

fn candidates(input: &Path, config: &Config) -> Result<Candidates> {
    if saved_pages::is_saved_page(input) {
        ensure!(!config.render.is_given(), "a saved page is read as it is; name its URL, or drop --render");
        return Ok(Box::new([saved_pages::candidate(input)].into_iter()));
    }
    let name = safe_excerpt(&input.to_string_lossy());
    ensure!(is_url(input), "{name} is not a URL or a saved .html file; a URL starts with https:// or http://");
    let arguments = Arguments::open(&[input.into()], config.list.options(), false)?;
    Ok(Box::new(arguments.rows().map(|row| row.map(Candidate::from))))
}

fn records<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let bytes = if path.exists() { fs::read(path)? } else { Vec::new() };
    Ok(serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>()?)
}
