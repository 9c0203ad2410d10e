//! `scrape demo`: runs the ordinary commands, as a user would type them, against a shop on loopback.

mod server;
mod shop;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::exit_status::URLS_FAILED;
use crate::console::Console;
use crate::text::shell_word;

const DEFAULT_FOLDER: &str = "scrape-demo";
const SHOWN_COLUMNS: [&str; 4] = ["name", "price", "sale", "origin"];
const SHOWN_ROWS: usize = 6;

/// Runs the shop until the process is interrupted, for the tutorial.
pub fn serve(port: u16) -> Result<()> {
    let url = server::start(port)?;
    Console::default().note(&format!("The demo shop is at {url}/tea\n{}\nPress Ctrl-C to stop it.", shop::DESCRIPTION));
    loop {
        std::thread::park();
    }
}

pub fn run(folder: Option<PathBuf>) -> Result<()> {
    let folder = folder.unwrap_or_else(unused_folder);
    let name = shell_word(&folder.to_string_lossy());
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {name}"))?;
    ensure!(folder.read_dir()?.next().is_none(), "{name} has files in it; name a new folder");

    let console = Console::default();
    let url = server::start(0)?;
    console.note(&format!("A tea shop is running on this machine.\n{}\n\n$ cd {name}", shop::DESCRIPTION));
    let catalogue = [
        &format!("{url}/tea --each .product --next a.next"),
        "--select name=h3 --select price=.price --select sale=.sale",
        "--detail a --detail-select origin=.origin",
        "--max-retries-5xx 2 --attempt-log log.jsonl -o results.jsonl",
    ];
    show_and_run(&folder, &catalogue.join(" \\\n    "))?;
    show_and_run(&folder, "report failed.jsonl --attempt-log log.jsonl --html report.html")?;

    run_scrape(scrape(&folder, &format!("{url}/repair --quiet")).stdout(Stdio::null()))?;
    console.note("\nThe shop has now repaired its broken pages. The missing ones stay missing.");
    show_and_run(&folder, "--from-dlq failed.jsonl --only-class server_error")?;

    print_rows(&folder.join("results.jsonl"))?;
    console.note(&format!(
        "\nThe files are in {name}. An output named .xlsx opens in a spreadsheet, and .sqlite is a database.\n\
         To try your own commands on this shop, run: scrape demo --serve"
    ));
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

fn show_and_run(folder: &Path, arguments: &str) -> Result<()> {
    Console::default().note(&format!("\n$ scrape {arguments}"));
    run_scrape(&mut scrape(folder, arguments))
}

/// `arguments` may be continued over several lines with backslashes, as in a shell.
fn scrape(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap_or("scrape".into()));
    command.args(arguments.split_whitespace().filter(|&word| word != "\\")).current_dir(folder).env("no_proxy", "*");
    command
}

fn run_scrape(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    ensure!(status.code().is_some_and(|code| code <= URLS_FAILED.into()), "a step of the demo ended with {status}");
    Ok(())
}

/// Prints the fields of the first records as a table.
fn print_rows(output: &Path) -> Result<()> {
    let text = fs::read_to_string(output)?;
    let mut out = io::stdout().lock();
    writeln!(out, "\nresults.jsonl has {} rows. These are the first:\n", text.lines().count())?;
    let mut print = |[name, price, sale, origin]: [&str; 4]| writeln!(out, "  {name:<20}{price:<8}{sale:<7}{origin}");
    print(SHOWN_COLUMNS)?;
    for line in text.lines().take(SHOWN_ROWS) {
        let record: Value = serde_json::from_str(line)?;
        print(SHOWN_COLUMNS.map(|column| record["fields"][column].as_str().unwrap_or_default()))?;
    }
    Ok(())
}
