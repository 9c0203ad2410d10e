//! `--login-command` and `--logged-out`.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::support::*;

/// Writes a new token, and counts the logins in a file.
const LOGIN: &str =
    r#"--login-command 'echo >> logins; echo "Authorization: Bearer hush-$(wc -l < logins)" > token.txt'"#;

/// Each value of the header is good for `pages` pages. After that the site answers as `refuse` does.
pub fn expiring(header: &'static str, pages: usize, refuse: fn(&Hit) -> Reply) -> Site {
    let used = Mutex::new(HashMap::<String, usize>::new());
    Site::new(move |hit| {
        if hit.path.starts_with("/login") {
            return Reply::html("<h1>Please sign in</h1>");
        }
        let mut used = used.lock().unwrap();
        let count = used.entry(hit.header(header).unwrap_or_default().into()).or_default();
        *count += 1;
        if *count > pages || hit.path == "/forbidden" { refuse(hit) } else { usual(hit) }
    })
}

fn with_token(urls: &[String]) -> Folder {
    let folder = Folder::listing(urls);
    folder.write("token.txt", "Authorization: Bearer hush-0\n");
    folder
}

fn to_login(hit: &Hit) -> Reply {
    Reply::redirect(&format!("/login?next={}", hit.path))
}

#[test]
fn each_expiry_costs_one_login_and_no_retry() {
    let site = expiring("authorization", 40, |_| Reply::status(401));
    let folder = with_token(&site.urls("/a*100"));
    folder.scrape(&format!("urls.txt -H @token.txt {LOGIN} {ONCE}")).exits(0);
    assert_eq!(column(&folder.results(), "attempts"), ["1"; 100]);
    assert_eq!(folder.text("logins").len(), 2);
}

#[test]
fn a_forbidden_page_is_a_dead_letter_and_no_file_holds_a_token() {
    let site = expiring("authorization", 1000, |hit| Reply::status(401).body(hit.header("authorization").unwrap()));
    let urls = site.urls("/a*20 /forbidden /b*60");
    let folder = with_token(&urls);
    let outcome = folder.scrape(&format!("urls.txt -H @token.txt {LOGIN}")).exits(1);
    folder.assert_accounts_for("results.jsonl", &urls);
    assert_has(&folder.letters()[0], json!({"url": site.url("/forbidden"), "status": 401, "body_excerpt": "***"}));
    assert_eq!((folder.letters().len(), folder.text("logins").len()), (1, 1));
    let files = folder.files().into_iter().filter(|(name, _)| name != "token.txt").map(|(_, bytes)| bytes);
    assert!(!files.chain([outcome.stderr.into()]).any(|bytes| String::from_utf8_lossy(&bytes).contains("hush")));
}

#[test]
fn cookies_are_read_again_when_a_redirect_ends_on_the_login_page() {
    let site = expiring("cookie", 30, |hit| to_login(hit).header("Set-Cookie", "id=deleted; Path=/"));
    let folder = Folder::listing(&site.urls("/a*80"));
    folder
        .write("login.sh", "echo >> logins; printf '127.0.0.1\\tFALSE\\t/\\tFALSE\\t0\\tid\\t%s\\n' $(wc -l < logins)");
    folder.shell("sh login.sh > cookies.txt").exits(0);
    folder
        .scrape("urls.txt --cookies cookies.txt --logged-out 'sign in' --login-command 'sh login.sh > cookies.txt'")
        .exits(0);
    assert_eq!(column(&folder.results(), "final_url"), sorted(site.urls("/a*80")));
}

#[test]
fn a_login_that_fails_or_does_not_help_stops_the_run_and_loses_nothing() {
    for (command, says, logins) in
        [("echo >> logins; exit 7", "exit status: 7", 1), ("echo >> logins", "two logins", 2)]
    {
        let site = expiring("authorization", 20, |_| Reply::status(401));
        let folder = with_token(&site.urls("/a*50"));
        folder.scrape(&format!("urls.txt -H @token.txt --login-command '{command}'")).exits(3).says(says);
        assert_eq!((folder.results().len(), folder.letters().len(), folder.text("logins").len()), (20, 0, logins));
        folder.scrape(&format!("urls.txt -H @token.txt {LOGIN}")).exits(0);
        folder.assert_accounts_for("results.jsonl", &site.urls("/a*50"));
    }
}

#[test]
fn without_a_command_the_run_stops_and_without_a_flag_it_warns() {
    let site = expiring("authorization", 20, to_login);
    let folder = with_token(&site.urls("/a*40"));
    folder.scrape("urls.txt -H @token.txt --logged-out /login --per-domain 1").exits(3).says("has expired");
    assert_eq!((folder.results().len(), folder.letters().len(), site.count("/login")), (20, 0, 0));
    let warning = format!("20 different URLs ended on {};", site.url("/login"));
    folder.scrape("urls.txt -H @token.txt").exits(0).says(&warning);
}

#[test]
fn pagination_goes_on_after_a_login_and_stops_without_one() {
    let used = Mutex::new(HashMap::<String, usize>::new());
    let site = Site::new(move |hit| {
        let mut used = used.lock().unwrap();
        let count = used.entry(hit.header("authorization").unwrap().into()).or_default();
        *count += 1;
        match hit.path[1..].parse::<u32>().unwrap() {
            _ if *count > 3 => Reply::html("Please sign in"),
            page @ ..10 => Reply::html(format!("<a href=/{}>next</a>", page + 1)),
            _ => Reply::html("<a>the end</a>"),
        }
    });
    let folder = with_token(&site.urls("/1"));
    let words = "urls.txt -H @token.txt --next a --logged-out 'sign in'";
    folder.scrape(words).exits(3);
    folder.scrape(&format!("{words} {LOGIN}")).exits(0);
    assert_eq!((folder.results().len(), folder.letters().len()), (10, 0));
}

#[test]
fn a_replay_inherits_a_command_that_holds_no_secret() {
    let site = Site::new(|hit| match hit.header("authorization") {
        Some("Bearer hush-0") if hit.mended => Reply::status(401),
        _ => usual(hit),
    });
    let folder = with_token(&site.urls("/500/*3"));
    folder.write("login.sh", "echo 'Authorization: Bearer hush-1'");
    folder.scrape(&format!("urls.txt -H @token.txt --login-command 'sh login.sh > token.txt' {ONCE}")).exits(1);
    site.mend();
    folder.scrape("--from-dlq failed.jsonl").exits(0).says("running --login-command");
    assert_eq!(folder.results().len(), 3);
}

#[test]
fn the_recipes_log_in_again() {
    let token = ("A token that expires", "Authorization: Bearer $$", "token.txt");
    let cookie = ("A site that redirects to its login page", "127.0.0.1\tFALSE\t/\tFALSE\t0\tid\t$$", "cookies.txt");
    let sites = [expiring("authorization", 20, |_| Reply::status(401)), expiring("cookie", 20, to_login)];
    for ((heading, line, file), site) in [token, cookie].into_iter().zip(sites) {
        let folder = Folder::listing(&site.urls("/a*50"));
        folder.write("login.sh", format!("#!/bin/sh\necho \"{line}\""));
        let recipe = crate::docs::recipe_in("sessions.md", heading);
        // A copy is run, because another test's child process may still have the written file open.
        folder.shell(&format!("mv login.sh text; install text login.sh; ./login.sh > {file}; {recipe}")).exits(0);
        assert_eq!(column(&folder.results(), "final_url"), sorted(site.urls("/a*50")));
    }
}

#[test]
fn a_domain_that_the_login_is_not_for_does_not_stop_the_run() {
    let (site, other) = (Site::usual(), Site::new(|_| Reply::status(401)));
    let folder = with_token(&[]);
    let mut running = folder.start(&format!("- -H @token.txt {LOGIN}"));
    running.send_line(&site.url("/a"));
    wait_until("a page is recorded", || !folder.bytes("results.jsonl").is_empty());
    other.urls("/a*25").iter().for_each(|url| running.send_line(url));
    running.wait().exits(1);
    assert_eq!((folder.letters().len(), folder.text("logins").len()), (25, 2));
}

#[test]
fn an_empty_file_is_refused_unless_a_login_can_fill_it() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a*20"));
    folder.write("empty.txt", "# nothing\n");
    folder.assert_refuses("urls.txt -H @empty.txt", "empty.txt holds no header");
    folder.assert_refuses("urls.txt --cookies empty.txt", "empty.txt holds no cookie");
    folder.scrape("urls.txt -H @token.txt --login-command ': > token.txt'").exits(3).says("holds no header");
    folder.scrape(&format!("urls.txt -H @token.txt {LOGIN}")).exits(0);
    assert!(site.hits("").iter().all(|hit| hit.header("authorization") == Some("Bearer hush-1")));
    assert_eq!(folder.results().len(), 20);
}

#[test]
fn the_children_of_a_login_command_end_with_the_run() {
    for is_killed in [false, true] {
        let folder = Folder::listing(&Site::usual().urls("/a"));
        folder.shell("mkfifo pipe").exits(0);
        let reader = folder.spawn("exec cat pipe");
        let last = if is_killed { "wait" } else { "true" };
        let command = format!("exec > pipe; (sleep 60; echo survived) & echo A: b > token.txt; {last}");
        let running = folder.start(&format!("urls.txt -H @token.txt --login-command '{command}'"));
        wait_until("the command runs", || folder.path("token.txt").exists());
        let _ = if is_killed { running.kill() } else { running.wait().exits(0) };
        assert_eq!(reader.wait().stdout, "");
    }
}
