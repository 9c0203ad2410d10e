//! Extraction: one row for each item, richer fields, and pages as servers really send them.

use std::collections::HashMap;

use crate::support::*;

const TEAS: &str = "<h1>Tea</h1><ul><li><h3>Assam</h3><li><h3>Bancha</h3><i>Sale</i></ul>";

/// The fields of each record that these flags give for one response.
fn fields(reply: impl Fn() -> Reply + Send + Sync + 'static, flags: &str) -> Value {
    let site = Site::new(move |_| reply());
    let records = Folder::new().scrape(&format!("{} {FAST} {flags}", site.url("/a"))).exits(0).records();
    records.into_iter().map(|mut record| record["fields"].take()).collect()
}

#[test]
fn the_examples_in_the_manual_give_the_output_shown() {
    let manual = std::fs::read_to_string(project_path("docs/extraction.md")).unwrap();
    let (mut pages, mut sessions) = (HashMap::new(), Vec::new());
    let parts: Vec<&str> = manual.split("\n```").collect();
    for pair in parts.chunks_exact(2) {
        let (language, content) = pair[1].split_once('\n').unwrap();
        if language == "console" {
            sessions.push(content.replace("\\\n", ""));
        } else {
            let url = pair[0].rsplit('`').nth(1).unwrap();
            pages.insert(url.to_owned(), (format!("text/{language}"), content.to_owned()));
        }
    }
    let proxy = Site::new(move |hit| Reply::page(&pages[&hit.path].0, pages[&hit.path].1.clone()));
    assert!(sessions.len() >= 8);
    for session in sessions {
        let (commands, output): (Vec<&str>, Vec<&str>) = session.lines().partition(|line| line.starts_with("$ "));
        let commands: Vec<&str> = commands.iter().map(|line| &line[2..]).collect();
        let script = format!("export http_proxy={}; {}", proxy.url(""), commands.join(" && "));
        assert_eq!(Folder::new().shell(&script).exits(0).stdout.lines().collect::<Vec<_>>(), output, "{script}");
    }
}

#[test]
fn items_become_csv_rows_and_a_page_without_any_is_done() {
    let site = Site::new(|hit| Reply::html(if hit.path == "/tea" { TEAS } else { "<h1>Nothing</h1>" }));
    let folder = Folder::listing(&site.urls("/tea /empty"));
    let command = "urls.txt --each li --select name=h3 --select badge=i --select-page kind=h1 -o tea.csv";
    folder.scrape(command).exits(0);
    let requests = site.count("");
    folder.scrape(&format!("{command} --append")).exits(0);
    let rows = folder.records("tea.csv");
    assert_eq!((rows.len(), site.count("")), (2, requests));
    assert_has(&rows[0], json!({"item": "1", "name": "Assam", "badge": "", "kind": "Tea"}));
    assert_has(&rows[1], json!({"item": "2", "name": "Bancha", "badge": "Sale", "kind": "Tea"}));
}

#[test]
fn require_fails_a_page_only_if_no_item_has_the_field() {
    let site = Site::new(|hit| Reply::html(if hit.path == "/some" { TEAS } else { "<li><h3>Assam</h3>" }));
    let folder = Folder::listing(&site.urls("/some /none"));
    folder.scrape(&format!("urls.txt {FAST} --each li --select badge=i --require badge")).exits(1);
    assert_eq!(column(&folder.results(), "url"), site.urls("/some /some"));
    assert_has(of(&folder.letters(), "/none"), json!({"class": "content", "field": "badge"}));
}

#[test]
fn a_replay_inherits_the_rows_and_fields_even_with_no_inherit() {
    let site = Site::new(|hit| if hit.earlier == 0 { Reply::status(400) } else { Reply::html(TEAS) });
    let folder = Folder::listing(&site.urls("/tea"));
    folder.scrape(r"urls.txt --each li --select-regex first='^\w' --select-page kind=h1").exits(1);
    folder.scrape("--from-dlq failed.jsonl --no-inherit").exits(0);
    let expected = [r#"{"first":"A","kind":"Tea"}"#, r#"{"first":"B","kind":"Tea"}"#];
    assert_eq!(column(&folder.results(), "fields"), expected);
}

#[test]
fn each_domain_can_have_its_own_items() {
    let (shop, api) = (Site::new(|_| Reply::html(TEAS)), Site::new(|_| Reply::page("application/json", r#"["Chai"]"#)));
    let folder = Folder::listing(&[shop.url("/"), api.url("/")]);
    let table = format!("[domain.'{}']\neach-json = '$[*]'\nselect-json = {{ name = '$' }}", &api.url("")[7..]);
    folder.write("job.toml", format!("each = 'li'\nselect = {{ name = 'h3' }}\n{table}"));
    folder.scrape("urls.txt --config job.toml").exits(0);
    assert_eq!(
        column(&folder.results(), "fields"),
        ["Assam", "Bancha", "Chai"].map(|n| json!({"name": n}).to_string())
    );
}

#[test]
fn combinations_that_cannot_work_are_refused_before_any_request() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a"));
    folder.assert_refuses("urls.txt --each li --each-json '$[*]'", "--each-json");
    folder.assert_refuses("urls.txt --each-json '$[*]' --select t=h1", "--select-page");
    folder.assert_refuses("urls.txt --select-regex 'n=(a'", "not a regular expression");
    folder.assert_refuses("urls.txt --json-from script --select t=h1", "add --select-json");
    folder.assert_refuses("urls.txt --json-from script@html --select-json 'a=$'", "do not give JSON");
    assert_eq!(site.count(""), 0);
}

#[test]
fn a_feed_may_be_a_gzip_file() {
    let feed = || gzip(b"<?xml version='1.0' encoding='latin1'?><rss><item><link>caf\xe9</link></item></rss>");
    for content_type in ["application/gzip", "application/octet-stream", "text/xml"] {
        let found = fields(move || Reply::page(content_type, feed()), "--each item --select link=link");
        assert_eq!(found, json!([{"link": "café"}]), "{content_type}");
    }
}

#[test]
fn gzip_that_lacks_only_its_trailer_is_read() {
    let mut body = gzip(TEAS.as_bytes());
    body.truncate(body.len() - 8);
    let reply = move || Reply::html(body.clone()).header("Content-Encoding", "gzip");
    assert_eq!(fields(reply, "--select last=i"), json!([{"last": "Sale"}]));
}

#[test]
fn a_prompt_refresh_is_a_redirect_unless_that_is_turned_off() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/meta" => Reply::html("<meta http-equiv=Refresh content='0; URL=/new'>"),
        "/header" => Reply::html("").header("Refresh", "1; url=/new"),
        "/slow" => Reply::html("<meta http-equiv=refresh content='30; url=/new'>"),
        "/itself" => Reply::html("<meta http-equiv=refresh content='0; url=/itself#top'>"),
        "/noscript" => Reply::html("<noscript><meta http-equiv=refresh content='0; url=/new'></noscript>"),
        _ => usual(hit),
    });
    let urls = site.urls("/header /itself /meta /noscript /slow");
    let folder = Folder::listing(&urls);
    for flags in ["", "--no-body", "--select t=h1"] {
        folder.scrape(&format!("urls.txt --overwrite {flags}")).exits(0);
        assert_eq!(column(&folder.results(), "final_url"), site.urls("/itself /new /new /noscript /slow"), "{flags}");
    }
    folder.scrape("urls.txt --overwrite --no-refresh").exits(0);
    assert_eq!(column(&folder.results(), "final_url"), urls);
}

#[test]
fn undecodable_fields_get_a_warning_that_names_the_fix() {
    let site = Site::new(|_| Reply::html(*b"<h1>\xd7\xe0\xe9</h1><p>ASCII"));
    let run = |flags| Folder::new().scrape(&format!("{} {flags}", site.url("/a"))).exits(0);
    run("--select title=h1").says("--page-encoding").says("title");
    for flags in ["--select p=p", "--select title=h1 --page-encoding windows-1251"] {
        assert!(!run(flags).stderr.contains("--page-encoding"), "{flags}");
    }
}

#[test]
fn a_cell_too_long_for_excel_is_written_whole_with_a_warning() {
    let site = Site::new(|_| Reply::html(format!("<p>{}<h1>{}", "é".repeat(32_768), "é".repeat(32_767))));
    let folder = Folder::listing(&site.urls("/a"));
    folder.scrape("urls.txt --select long=p -o a.csv").exits(0).says("32,767").says(".jsonl");
    assert_eq!(folder.records("a.csv")[0]["long"], "é".repeat(32_768));
    for flags in ["--select long=p -o b.jsonl", "--select fits=h1 -o c.csv"] {
        assert!(!folder.scrape(&format!("urls.txt {flags}")).exits(0).stderr.contains("32,767"), "{flags}");
    }
}

#[test]
fn a_missing_field_is_explained_if_the_page_needs_javascript_or_a_login() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/app" => Reply::html("<div id=root></div><script src=app.js></script>"),
        "/private" => Reply::html("<form>Sign in <input type=password></form>"),
        _ => Reply::html("<p>Sold out"),
    });
    let folder = Folder::listing(&site.urls("/app /private /plain"));
    folder.scrape(&format!("urls.txt {FAST} --select price=.price --require price")).exits(1);
    let error = |path| of(&folder.letters(), path)["error"].as_str().unwrap().to_owned();
    assert!(error("/app").contains("JavaScript") && error("/private").contains("login page"));
    assert_eq!(error("/plain"), "the required field price is empty");
    folder.scrape("report failed.jsonl").exits(0).prints("JavaScript").prints("login");
}

#[test]
fn typed_values_are_written_exactly_and_the_rest_are_counted() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/list" => {
            Reply::page("text/html", "<html lang=de><p><b>1.234 €</b><a href=/1></a><p><b>5 oder 6</b><a href=/2></a>")
        }
        "/1" => Reply::page("text/html", "<time>25/03/2026</time>"),
        _ => Reply::page("text/html", "<time>03/04/2026</time>"),
    });
    let flags =
        "--each p --select n=b --detail a --detail-select day=time --type n=number --type day=date --columns n,day";
    let run = Folder::new().scrape(&format!("{} {FAST} {flags}", site.url("/list"))).exits(0);
    let mut lines: Vec<&str> = run.stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, [r#"{"n":"5 oder 6","day":"03/04/2026"}"#, r#"{"n":1234,"day":"2026-03-25"}"#]);
    for part in ["1 value of n stayed text, such as \"5 oder 6\"", "--type day=date:%d/%m/%Y, or else"] {
        assert!(run.stderr.contains(part), "{}", run.stderr);
    }
}

#[test]
fn a_type_that_cannot_work_is_refused_before_any_request() {
    let site = Site::new(|_| Reply::page("text/html", TEAS));
    for (flags, expected) in [
        ("--select price=i --type prize=number", "did you mean price?"),
        ("--select price=i --type price=money", "the types are"),
        ("--select price=i --type price=number:xx", "number:de"),
        ("--select day=i --type day=date:%d/%m", "cannot read a whole date"),
        ("--select price:number=i", "--type price=number"),
    ] {
        let run = Folder::new().scrape(&format!("{} {flags}", site.url("/a"))).exits(2);
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
    assert!(site.paths().is_empty());
}

#[test]
fn columns_read_inside_fields_and_a_name_that_no_item_has_is_reported() {
    let site = Site::new(|_| Reply::page("application/json", r#"[{"kind":{"price":"4,50 €"},"tags":["hot"]}]"#));
    let flags = "--each '$[*]' --type kind.price=number --columns kind.price,tags.0,nmae,status";
    let run = Folder::new().scrape(&format!("{} {FAST} {flags}", site.url("/a"))).exits(0);
    assert_eq!(run.stdout.trim(), r#"{"kind.price":4.50,"tags.0":"hot","nmae":null,"status":200}"#);
    assert_eq!(run.stderr.matches(" is null on ").count(), 1, "{}", run.stderr);
    assert!(run.stderr.contains("nmae is null on 1 of 1"), "{}", run.stderr);
}

#[test]
fn a_feed_that_is_cut_short_is_a_dead_letter() {
    let site = Site::new(|_| Reply::page("text/xml", "<rss><item>a</item><item>b"));
    let folder = Folder::new();
    folder.scrape(&format!("{} {FAST} --each item -o a.jsonl", site.url("/a"))).exits(1);
    assert!(folder.text("failed.jsonl").contains(r#""class":"content""#));
    assert_eq!(folder.text("a.jsonl"), "");
}

#[test]
fn csv_without_the_formula_guard_has_exact_cells_and_can_be_continued() {
    let site = Site::new(|_| Reply::page("text/html", "<b>=1+1</b>"));
    let folder = Folder::new();
    folder.write("urls.csv", format!("url,=note\n{},@a\n", site.url("/a")));
    let command = format!("urls.csv {FAST} --select b=b --no-formula-guard -o a.csv");
    folder.scrape(&command).exits(0);
    std::fs::remove_file(folder.path("a.csv.journal")).unwrap();
    folder.scrape(&format!("{command} --append")).exits(0);
    let output = folder.text("a.csv");
    assert!(output.contains(",=note,b\r\n") && output.ends_with(",@a,=1+1\r\n"), "{output}");
    assert_eq!(site.count("/a"), 1);
}
