//! Checks that the recipes, the flag reference and the schemas match what the binary does.

use std::fs;
use std::time::Duration;

use crate::support::*;

fn page(name: &str) -> String {
    fs::read_to_string(project_path("docs").join(name)).expect(name)
}

/// The command under a heading of the recipes.
fn recipe(heading: &str) -> String {
    recipe_in("recipes.md", heading)
}

pub fn recipe_in(name: &str, heading: &str) -> String {
    let command = |page: &str| {
        let (_, section) = page.split_once(&format!("## {heading}\n"))?;
        Some(section.split_once("```sh\n")?.1.split_once("```")?.0.to_owned())
    };
    command(&page(name)).expect(heading)
}

#[test]
fn a_price_table() {
    let product = r#"<h1>Tea</h1><script type="application/ld+json">{"offers": {"price": "4.50"}}</script>"#;
    let (site, folder) = (Site::new(move |_| Reply::html(product)), Folder::new());
    folder.write("products.csv", format!("sku,link\n007,{}\n", site.url("/tea")));
    folder.shell(&recipe("A price table")).exits(0);
    assert_has(&folder.records("prices.csv")[0], json!({"sku": "007", "title": "Tea", "price": "4.50"}));
}

#[test]
fn a_nightly_job() {
    let folder = Folder::listing(&Site::usual().urls("/a*99 /gone"));
    let command = format!("date() {{ echo today; }}; {}", recipe("A nightly job"));
    assert_eq!(folder.shell(&command).exits(0).stderr, "");
    assert_eq!(
        (folder.records("pages-today.jsonl.zst").len(), &folder.json("summary.json")["failed"]),
        (99, &json!(1))
    );
    folder.shell(&command).exits(2);
}

#[test]
fn a_json_api_with_a_token_and_a_quota() {
    let site = Site::new(|hit| match hit.header("authorization") {
        Some("Bearer hush") => Reply::page("application/json", json!({"name": hit.path}).to_string())
            .header("X-RateLimit-Remaining", "0")
            .header("X-RateLimit-Reset", "0.3"),
        _ => Reply::status(401),
    });
    let folder = Folder::new();
    folder.write("token.txt", "Authorization: Bearer hush\n");
    let mut running =
        folder.spawn(&format!("ln -s /dev/stdin endpoints.txt; {}", recipe("A JSON API with a token and a quota")));
    running.send_line(&site.url("/ann"));
    wait_until("the quota is used", || folder.text("users.jsonl").contains("/ann"));
    running.send_line(&site.url("/bob"));
    running.wait().exits(0);
    assert_eq!(column(&folder.records("users.jsonl"), "fields"), [r#"{"name":"/ann"}"#, r#"{"name":"/bob"}"#]);
    assert!(site.hits("")[1].at - site.hits("")[0].at >= Duration::from_millis(300));
}

#[test]
fn images_into_a_folder() {
    let (site, folder) = (Site::new(|_| Reply::page("image/png", *b"\x89PNG\0")), Folder::new());
    folder.write("images.txt", site.url("/cat"));
    folder.shell(&recipe("Images into a folder")).exits(0);
    let path = column(&folder.records("images.csv"), "body_path").remove(0);
    assert!(path.starts_with("images/") && path.ends_with(".png") && folder.bytes(&path) == b"\x89PNG\0");
}

#[test]
#[ignore = "needs jq"]
fn a_pipe_into_jq() {
    let site = Site::usual();
    let outcome = Folder::listing(&site.urls("/a")).shell(&recipe("A pipe into jq")).exits(0);
    assert_eq!(outcome.stdout, format!("{}\t/a\n", site.url("/a")));
}

/// Each section of `--help` as a table.
fn reference(help: &str) -> String {
    let mut sections: Vec<(&str, Vec<(&str, String)>)> = Vec::new();
    let lines = help.lines().skip(1).zip(help.lines().map(|before| before.trim().is_empty()));
    for (line, follows_blank) in lines.skip_while(|it| it.0 != "Commands:").filter(|it| !it.0.trim().is_empty()) {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        match sections.last_mut() {
            Some((_, rows)) if indent > 6 => {
                let meaning = &mut rows.last_mut().unwrap().1;
                let is_new_line = follows_blank || text.starts_with("- ");
                meaning.extend([if is_new_line && !meaning.is_empty() { "<br>" } else { " " }, text]);
            }
            Some((_, rows)) if indent > 0 => {
                let (name, meaning) = text.split_once("  ").unwrap_or((text, ""));
                rows.push((name, meaning.into()));
            }
            _ => sections.push((text.trim_end_matches(':'), Vec::new())),
        }
    }
    let mut page = "# Flags\n\nThis is `scrape --help`. `UPDATE=1 cargo test flag_reference` writes it.\n".to_owned();
    for (heading, rows) in sections.iter().filter(|(heading, _)| *heading != "Examples") {
        page += &match rows.is_empty() {
            true => format!("\n{heading}\n"),
            false => format!("\n## {heading}\n\n| | Meaning |\n|---|---|\n"),
        };
        for (name, meaning) in rows {
            let meaning = meaning.split_whitespace().collect::<Vec<_>>().join(" ").replace('*', "\\*");
            page += &format!("| `{}` | {meaning} |\n", name.replace('|', "\\|"));
        }
    }
    page
}

#[test]
fn the_flag_reference_is_the_help() {
    let want = reference(&Folder::new().scrape("--help").exits(0).stdout);
    assert!(want.contains("| `--max-retries-5xx <N>` | Retries"), "{want}");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(project_path("docs/flags.md"), &want).unwrap();
    }
    assert!(page("flags.md") == want, "docs/flags.md is out of date: run `UPDATE=1 cargo test flag_reference`");
}

/// The schemas allow fields that later releases add. Here they do not, so that each field must be described.
#[track_caller]
fn assert_valid(name: &str, values: &[Value]) {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    let address = |name: &str| format!("https://example.com/{name}.json");
    compiler.enable_format_assertions();
    for name in std::collections::BTreeSet::from([name, "dead-letter"]) {
        let mut schema: Value = serde_json::from_str(&page(&format!("schemas/{name}.json"))).unwrap();
        schema["additionalProperties"] = json!(false);
        compiler.add_resource(&address(name), schema).unwrap();
    }
    let schema = compiler.compile(&address(name), &mut schemas).unwrap();
    assert!(!values.is_empty() && schemas.validate(&json!({}), schema).is_err());
    for value in values {
        schemas.validate(value, schema).unwrap_or_else(|error| panic!("{value}\n{error:#}"));
    }
}

#[test]
fn real_files_fit_their_schemas() {
    let proxy = Site::new(|hit| match hit.path.trim_start_matches("http://") {
        "a.test/image" => Reply::page("image/png", *b"\x89PNG\0"),
        "a.test/untyped" => Reply::status(200).body("<h1>é</h1>"),
        "a.test/error" => Reply::status(400).body("sorry"),
        "away.test/" => Reply::status(429).header("Retry-After", "86400"),
        "busy.test/" if hit.earlier == 0 => Reply::status(429).header("Retry-After", "0.05"),
        _ => usual(hit),
    });
    let mut urls = ["a.test/a", "a.test/image", "a.test/untyped", "a.test/error", "away.test/", "busy.test/", "["]
        .map(String::from)
        .to_vec();
    urls.extend((0..20).map(|n| format!("down.test/500/{n}")));
    let folder = Folder::new();
    folder.write("list.csv", urls.iter().fold("url,sku\n".to_owned(), |list, url| format!("{list}http://{url},1\n")));
    folder.write("job.toml", "[domain.'a.test']\nselect = ['none=h2']\n");
    let usual =
        format!("list.csv --proxy {} {FAST} --max-wait 0 --base-delay-429 1ms --attempt-log log", proxy.url(""));
    folder.scrape(&format!("{usual} --include-headers --keep-body --body-dir b -H 'X-Key: hush'")).exits(1);
    let fields = "--select t=h1 --require t --config job.toml";
    folder.scrape(&format!("{usual} -o fields.jsonl {fields} --summary s.json")).exits(1);

    assert_valid("record", &[folder.results(), folder.records("fields.jsonl")].concat());
    assert_valid("dead-letter", &folder.letters());
    assert_valid("attempt-log", &folder.records("log"));
    assert_valid("summary", &[folder.json("s.json")]);
    assert_valid("run", &[folder.json("results.jsonl.run"), folder.json("fields.jsonl.run")]);
}
