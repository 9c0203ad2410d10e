//! The demo, and the commands that the README, the tutorial and the recipes run against its shop.

use crate::support::*;

/// The shop's address in the manual. The tests use a free port instead.
const ADDRESS: &str = "127.0.0.1:8321";

#[test]
fn the_demo_prints_rows_and_leaves_its_files() {
    let folder = Folder::new();
    folder.scrape("demo").exits(0).says("$ scrape --from-dlq failed.jsonl").prints("58 rows").prints("  Classic ");
    let (rows, failed) = (folder.records("scrape-demo/results.jsonl"), folder.records("scrape-demo/failed.jsonl"));
    assert_has(&of(&rows, "/tea/17")["fields"], json!({"name": "Spring Keemun", "origin": "China"}));
    assert_eq!(column(&failed, "class"), ["not_found"; 2]);
    assert!(folder.text("scrape-demo/report.html").contains("<svg"));
    folder.scrape("demo scrape-demo").exits(2).says("new folder");
}

#[test]
fn the_readmes_first_result_is_real() {
    assert_eq!(run_examples("README.md").records("tea.csv").len(), 60);
}

#[test]
fn the_tutorial_works_as_written() {
    let folder = run_examples("docs/tutorial.md");
    let mut names = column(&folder.records("details.csv"), "name");
    assert_eq!(names.len(), 58);
    names.dedup();
    assert_eq!((names.len(), column(&folder.letters(), "class")), (58, vec!["not_found".into(); 2]));
}

#[test]
#[ignore = "needs chromium"]
fn the_recipe_for_an_endless_feed_gets_every_tea() {
    assert_reads_the_feed("An endless feed");
}

#[test]
fn the_recipe_for_the_api_behind_a_feed_gets_every_tea() {
    assert_reads_the_feed("The API behind a feed");
}

fn assert_reads_the_feed(heading: &str) {
    let folder = Folder::new();
    let (_shop, address) = open_shop(&folder);
    folder.shell(&crate::docs::recipe(heading).replace(ADDRESS, &address)).exits(0);
    let rows = folder.records("feed.csv");
    assert_has(&rows[0], json!({"name": "Classic Sencha", "price": "4.30"}));
    let mut names = column(&rows, "name");
    names.dedup();
    assert_eq!((rows.len(), names.len()), (60, 60));
}

/// The running shop, and its address.
fn open_shop(folder: &Folder) -> (Running, String) {
    let shop = folder.start("demo --serve --port 0");
    wait_until("the shop is up", || shop.stderr().contains("/tea"));
    let address = shop.stderr().split('/').nth(2).unwrap().to_owned();
    (shop, address)
}

/// Runs each command in the page's `console` blocks, and checks that it prints the lines that are shown under it.
fn run_examples(page: &str) -> Folder {
    let folder = Folder::new();
    let (_shop, address) = open_shop(&folder);
    let text = std::fs::read_to_string(project_path(page)).unwrap().replace(ADDRESS, &address).replace("\\\n", "");
    let blocks = text.split("```console").skip(1).map(|rest| rest.split("\n```").next().unwrap());
    for example in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
        let has_here_document = example.contains("<<");
        let (command, shown) = example.split_once('\n').filter(|_| !has_here_document).unwrap_or((example, ""));
        if shown == "Killed" {
            kill_after_first_rows(&folder, command);
        } else if let Some(words) = command.strip_prefix("sqlite3 ") {
            assert_eq!(run_query(&folder, words), shown);
        } else if !command.starts_with("scrape demo") {
            let outcome = folder.shell(command);
            assert!(outcome.status <= 1, "{command}\n{}", outcome.stderr);
            assert_shows(&(outcome.stdout + &outcome.stderr), shown);
        }
    }
    folder
}

/// What `sqlite3 DATABASE SQL` prints. The tests need no such program.
fn run_query(folder: &Folder, words: &str) -> String {
    let words = shlex::split(words).unwrap();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let line = |row: &Value| Vec::from_iter(row.as_object().unwrap().values().map(text)).join("|");
    Vec::from_iter(folder.query(&words[0], &words[1]).iter().map(line)).join("\n")
}

fn kill_after_first_rows(folder: &Folder, command: &str) {
    let running = folder.spawn(&format!("exec {command}"));
    let output = command.rsplit(' ').next().unwrap();
    wait_until("some rows are written", || folder.bytes(output).split(|&byte| byte == b'\n').count() > 5);
    running.kill().exits(-9);
}

/// `…` in a shown line stands for any text. In the first line of a summary, so does each number.
fn assert_shows(printed: &str, shown: &str) {
    let variable = regex::Regex::new(r"[0-9][0-9.,]*(m?s\b)?( retr(y|ies))?").unwrap();
    for line in shown.lines().filter(|line| !line.is_empty()) {
        let line = if line.contains(" failed in ") { variable.replace_all(line, "…") } else { line.into() };
        let pattern = line.split('…').map(regex::escape).collect::<Vec<_>>().join(".*");
        assert!(regex::Regex::new(&pattern).unwrap().is_match(printed), "no {line:?} in:\n{printed}");
    }
}
