//! A run that goes on after its output, its dead letters or its flags for them have changed.

use crate::support::shop::*;
use crate::support::*;

/// A run into `old.jsonl` that stopped with one page and one dead letter written, and `/hang` still to do.
fn unfinished(flags: &str) -> (Site, Folder, Vec<String>) {
    let site = Site::usual();
    let urls = site.urls("/a /gone /hang");
    let folder = Folder::listing(&urls);
    let running = folder.start(&format!("urls.txt -o old.jsonl --timeout 1h {flags}"));
    wait_until("two jobs have ended", || {
        ["old.jsonl", "failed.jsonl"].iter().all(|it| folder.bytes(it).ends_with(b"\n"))
    });
    site.wait_for("/hang", 1);
    running.kill();
    site.mend();
    (site, folder, urls)
}

/// With `--each`, only the journal says which jobs are done.
const WITH_AND_WITHOUT_JOURNAL: [&str; 2] = ["", "--each h1"];

#[test]
fn another_dlq_is_refused_while_the_first_has_the_runs_letters() {
    for flags in WITH_AND_WITHOUT_JOURNAL {
        let (site, folder, _) = unfinished(flags);
        let command = format!("urls.txt -o old.jsonl {flags} --dlq other.jsonl");
        folder.assert_refuses(&command, "add --dlq failed.jsonl");
        folder.assert_refuses(&format!("{command} --append"), "add --dlq failed.jsonl");
        folder.shell(&format!("mv failed.jsonl other.jsonl; scrape {command}")).exits(1);
        assert_eq!((folder.records("other.jsonl").len(), site.count("/gone")), (1, 1));
    }
}

#[test]
fn overwriting_with_another_dlq_removes_the_old_letters() {
    let (_, folder, _) = unfinished("");
    folder.scrape("urls.txt -o old.jsonl --overwrite --dlq other.jsonl").exits(1);
    assert_eq!((folder.letters().len(), folder.records("other.jsonl").len()), (0, 1));
}

#[test]
fn a_renamed_output_needs_its_other_files_and_takes_its_letters_along() {
    for flags in WITH_AND_WITHOUT_JOURNAL {
        let (site, folder, urls) = unfinished(flags);
        let command = format!("urls.txt -o new.jsonl {flags}");
        folder.shell("mv old.jsonl new.jsonl").exits(0);
        folder.assert_refuses(&command, "journal");
        folder
            .shell(&format!("for x in run journal; do mv old.jsonl.$x new.jsonl.$x; done; scrape {command}"))
            .exits(1);
        folder.assert_accounts_for("new.jsonl", &urls);
        assert_eq!((folder.letters().len(), site.count("/gone"), site.count("/a")), (1, 1, 1));
    }
}

#[test]
fn a_new_run_under_the_old_name_leaves_a_renamed_output_its_letters() {
    for flags in WITH_AND_WITHOUT_JOURNAL {
        let (site, folder, urls) = unfinished(flags);
        folder.scrape(&format!("urls.txt -o old.jsonl {flags}")).exits(1);
        folder.shell("for x in '' .run .journal; do mv old.jsonl$x new.jsonl$x; done").exits(0);
        folder.scrape(&format!("{} -o old.jsonl", site.url("/a"))).exits(0);
        folder.assert_accounts_for("new.jsonl", &urls);
        folder.shell("for x in '' .run .journal; do mv new.jsonl$x last.jsonl$x; done").exits(0);
        folder.scrape(&format!("{} -o new.jsonl", site.url("/a"))).exits(0);
        folder.assert_accounts_for("last.jsonl", &urls);

        let missing = Site::new(|_| Reply::status(404));
        folder.scrape(&format!("{} -o old.jsonl --overwrite", missing.url("/"))).exits(1);
        folder.shell("rm old.jsonl*").exits(0);
        folder.scrape(&format!("{} -o old.jsonl", site.url("/a"))).exits(0);
        assert!(folder.letters().len() == 1 && folder.letters()[0]["output"] == "last.jsonl");
    }
}

#[test]
fn a_copied_output_leaves_the_letters_to_its_original() {
    let (_, folder, urls) = unfinished("");
    folder.shell("for x in '' .run .journal; do cp old.jsonl$x new.jsonl$x; done").exits(0);
    for output in ["new.jsonl", "old.jsonl"] {
        folder.scrape(&format!("urls.txt -o {output}")).exits(1);
        folder.assert_accounts_for(output, &urls);
    }
}

#[test]
fn append_sends_nothing_to_a_site_before_the_time_in_its_letters() {
    let site = Site::new(|_| Reply::status(429).header("Retry-After", "86400"));
    let folder = Folder::listing(&site.urls("/a"));
    folder.scrape("urls.txt").exits(1);
    folder.scrape(&format!("urls.txt {} --append", site.url("/new"))).exits(1);
    folder.assert_accounts_for("results.jsonl", &site.urls("/a /new"));
    assert!(site.count("") == 1 && folder.letters().iter().all(|letter| letter["not_before"].is_string()));
}

#[test]
fn a_catalogue_that_is_saved_again_during_the_run_stops_it_and_resumes() {
    const SHOP: Shop = Shop { pages: 2, per_page: 3 };
    let (site, folder) = (Site::new(|hit| SHOP.answer(hit)), Folder::new());
    let command = format!("{CATALOGUE} -o tea.csv");
    let mut running = folder.start(&command);
    running.send_line(&site.url("/green"));
    wait_until("the first listing is done", || folder.bytes("tea.csv").split(|&byte| byte == b'\n').count() == 8);
    folder.shell("sed -i s,text/html,html, tea.csv").exits(0);
    running.send_line(&site.url("/black"));
    running.wait().exits(3).says("during the run");
    folder.scrape(&format!("{} {command}", site.urls("/green /black").join(" "))).exits(0);
    assert_eq!(catalogue_rows(&folder.records("tea.csv")), sorted([SHOP.rows(), SHOP.rows()].concat()));
}
