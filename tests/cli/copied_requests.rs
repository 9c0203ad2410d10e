//! `--curl`, and bodies from stdin.

use crate::support::*;

fn with_command(url: &str, body: &str) -> Folder {
    let folder = Folder::new();
    let headers = "-H 'content-type: application/json' -H 'x-key: hush-key' -H 'if-none-match: 1' -b 'id=hush-cookie'";
    folder.write("request.txt", format!("curl '{url}' \\\r\n  {headers} \\\r\n  --data-raw '{body}'\r\n"));
    folder
}

#[test]
fn a_copied_request_is_paginated_and_replayed_and_its_secrets_reach_no_file() {
    let site = Site::new(|hit| match hit.number("page").unwrap() {
        2 if !hit.mended => Reply::status(400).body(format!("{:?}", hit.headers)),
        page @ ..=3 => {
            Reply::page("application/json", json!([{"page": page}]).to_string()).header("Set-Cookie", "id=hush-cookie")
        }
        _ => Reply::page("application/json", "[]"),
    });
    let folder = with_command(&site.url("/find?page=1"), r#"{"key":"hush-body"}"#);
    folder.scrape("--curl request.txt --each-json '$[*]' --page-param page -o results.jsonl").exits(1);
    let files = folder.files().into_iter().filter(|(name, _)| name != "request.txt");
    assert!(!files.into_iter().any(|(_, bytes)| String::from_utf8_lossy(&bytes).contains("hush")));
    site.mend();
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!(folder.results().len(), 3);
    for hit in site.hits("") {
        assert_eq!((hit.method.as_str(), hit.body.as_str()), ("POST", r#"{"key":"hush-body"}"#));
        let headers = ["x-key", "cookie", "content-type", "if-none-match"].map(|name| hit.header(name));
        assert_eq!(headers, [Some("hush-key"), Some("id=hush-cookie"), Some("application/json"), None]);
    }
}

#[test]
fn a_list_fills_the_placeholders_or_replaces_the_url() {
    let site = Site::usual();
    let folder = with_command(&site.url("/find"), r#"{"q":"{{word}}"}"#);
    folder.write("words.csv", "word,n\n\"a\"\"b\",1\n");
    folder.scrape("words.csv --curl request.txt -H 'X-Key: mine'").exits(0);
    let hit = &site.hits("/find")[0];
    assert_eq!((hit.body.as_str(), hit.header("x-key")), (r#"{"q":"a\"b"}"#, Some("mine")));

    let other = Site::usual();
    let words = format!("cat request.txt | scrape {} {} --curl -", site.url("/same"), other.url("/"));
    with_command(&site.url("/find"), "{}").shell(&words).exits(0).says("only to");
    assert_eq!(site.hits("/same")[0].header("cookie"), Some("id=hush-cookie"));
    assert_eq!(other.hits("")[0].header("cookie"), None);
}

#[test]
fn a_file_that_is_no_usable_command_is_refused() {
    let folder = Folder::new();
    let url = Port::new().url("/");
    for (text, cause) in [("fetch('/')".into(), "Copy as cURL"), (format!("curl {url} -F a=1"), "option -F")] {
        folder.write("request.txt", text);
        folder.assert_refuses("--curl request.txt", cause);
    }
}

#[test]
fn a_body_comes_from_stdin_in_a_run_and_in_its_replay() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/400/"));
    folder.shell("echo a=1 | scrape urls.txt -d @-").exits(1);
    site.mend();
    folder.scrape("--from-dlq failed.jsonl").exits(2).says("stdin");
    folder.shell("echo a=1 | scrape --from-dlq failed.jsonl").exits(0);
    assert_eq!(Vec::from_iter(site.hits("").into_iter().map(|hit| hit.body)), ["a=1"; 2]);
    folder.shell("echo a=1 | scrape -d @-").exits(2).says("stdin cannot");
}

#[test]
fn a_mistaken_flag_names_the_right_one() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    folder.assert_refuses("urls.txt --each p --detail a --detail b --detail-select t=h1", "[step.NAME]");
    folder.assert_refuses("urls.txt -o out/", "--download out/");
    folder.assert_refuses("urls.txt --select price:number=b", "--type price=number");
}

#[test]
fn without_a_list_the_braces_in_a_copied_body_are_its_own_text() {
    for body in [r#"{"template":"{{ x }}","greeting":"Hi {{name}}"}"#, r#"{"code":"a {{"}"#] {
        let site = Site::usual();
        with_command(&site.url("/find"), body).scrape("--curl request.txt").exits(0);
        assert_eq!(site.hits("/find")[0].body, body);
    }
}
