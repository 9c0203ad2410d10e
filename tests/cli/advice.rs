//! The commands that the summary and the report suggest can help, and the two agree.

use crate::support::*;

/// The replay commands in a summary or a report.
fn replays(text: &str) -> Vec<&str> {
    text.lines().map(str::trim).filter(|line| line.starts_with("scrape --from-dlq")).collect()
}

/// Runs a list that fails, and returns the summary and the report.
fn summary_and_report(folder: &Folder, flags: &str) -> [String; 2] {
    [folder.scrape(&format!("urls.txt {ONCE} {flags}")).exits(1).stderr, folder.scrape("report").exits(0).stdout]
}

#[test]
fn neither_suggests_a_replay_that_cannot_help() {
    let site = Site::usual();
    let folder = Folder::listing(&[site.urls("/gone /404 /400 /501"), vec!["http://[".into()]].concat());
    for text in summary_and_report(&folder, "") {
        assert!(replays(&text).is_empty() && text.contains("the site says they are gone"), "{text}");
    }
}

#[test]
fn the_summarys_replay_leaves_out_what_it_cannot_help() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/gone /500"));
    let [summary, _] = summary_and_report(&folder, "");
    assert_eq!(replays(&summary), ["scrape --from-dlq failed.jsonl --only-class server_error"]);
    site.mend();
    folder.shell(replays(&summary)[0]).exits(1);
    assert_eq!((folder.results().len(), site.count("/gone")), (1, 1));
}

#[test]
fn a_suggested_limit_lets_the_replay_succeed() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/large" => Reply::html(vec![b'x'; 3 << 20]),
        "/slow" if hit.earlier == 0 => Reply::Stall(Vec::new()),
        "/hop" => Reply::redirect("/a"),
        _ => usual(hit),
    });
    for (path, limit, raised) in [
        ("/large", "--max-body-size 1KiB", "--max-body-size 4MiB"),
        ("/slow", "--timeout 200ms --connect-timeout 200ms", "--timeout 1m"),
        ("/hop", "--max-redirects 0", "--max-redirects 10"),
    ] {
        let folder = Folder::listing(&site.urls(path));
        let texts = summary_and_report(&folder, &format!("--no-body {limit}"));
        for text in &texts {
            assert!(matches!(replays(text)[..], [command] if command.ends_with(raised)), "{text}");
        }
        folder.shell(replays(&texts[0])[0]).exits(0);
    }
}

#[test]
fn both_show_placeholders_for_the_secrets_that_a_replay_needs() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/500"));
    let texts = summary_and_report(&folder, "-H 'X-Key: hush-hush'");
    for text in &texts {
        assert!(replays(text)[0].ends_with("--header 'X-Key: <SECRET>'") && !text.contains("hush"), "{text}");
    }
    site.mend();
    folder.shell(&replays(&texts[1])[0].replace("<SECRET>", "hush-hush")).exits(0);
}

#[test]
fn cacert_is_suggested_only_for_an_unknown_issuer() {
    let identity = tls::Identity::of("other.test");
    let urls = Site::secure(&identity, usual).urls("/a");
    for text in summary_and_report(&Folder::listing(&urls), "") {
        assert!(replays(&text)[0].ends_with("--cacert CA_FILE"), "{text}");
    }
    let folder = Folder::listing(&urls);
    folder.write("ca.pem", identity.pem());
    for text in summary_and_report(&folder, "--cacert ca.pem") {
        assert!(replays(&text).is_empty() && text.contains("Invalid certificates"), "{text}");
    }
}
