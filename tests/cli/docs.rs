//! Checks that the recipes, the flag reference and the schemas match what the binary does.

use std::fs;
use std::time::Duration;

use crate::support::shop::links;
use crate::support::*;

fn page(name: &str) -> String {
    fs::read_to_string(project_path("docs").join(name)).expect(name)
}

/// The command under a heading of the recipes.
pub fn recipe(heading: &str) -> String {
    recipe_in("recipes.md", heading)
}

pub fn recipe_on(heading: &str, site: &Site) -> String {
    on_site(&recipe(heading), site)
}

pub fn recipe_in(name: &str, heading: &str) -> String {
    code_in(name, heading, "sh")
}

/// The first code block in `language` under a heading of a page.
pub fn code_in(name: &str, heading: &str, language: &str) -> String {
    let code = |page: &str| {
        let (_, section) = page.split_once(&format!("# {heading}\n"))?;
        Some(section.split_once(&format!("```{language}\n"))?.1.split_once("```")?.0.to_owned())
    };
    code(&page(name)).expect(heading)
}

/// The command with `site` in place of the manual's hosts.
pub fn on_site(command: &str, site: &Site) -> String {
    regex::Regex::new(r"https://\w+\.example").unwrap().replace_all(command, site.url("")).into()
}

#[test]
fn a_markdown_file_for_each_page() {
    let site = Site::new(|hit| match hit.path.as_str() {
        "/guide/" => links("brewing cups/ /blog"),
        path => {
            Reply::html(format!("<nav><a href=/guide/>Home</a></nav><main><h1>{path}</h1><p>Use <b>hot</b> water."))
        }
    });
    let folder = Folder::new();
    folder.shell(&recipe_on("A Markdown file for each page", &site)).exits(0);
    let files = column(&folder.records("pages.csv"), "body_path");
    assert_eq!(files, ["pages/guide/brewing.md", "pages/guide/cups/index.md", "pages/guide/index.md"]);
    assert_eq!(folder.text(&files[0]), "# /guide/brewing\n\nUse **hot** water.\n");
}

#[test]
#[ignore = "needs jq"]
fn a_link_audit() {
    let other = Site::usual();
    let outside = other.urls("/a /404").join(" ");
    let site = Site::new(move |hit| {
        let page = |targets: &str| {
            let anchors = String::from_iter(targets.split(' ').map(|target| format!("<a href={target}>Link</a>")));
            Reply::html(format!("<title>{}</title>{anchors}", hit.path))
        };
        match hit.path.as_str() {
            "/guide/" => page("tea gone mailto:ann@shop.test #top"),
            "/guide/tea" => page(&format!("./ gone /price-list.pdf {outside}")),
            "/guide/gone" if hit.mended => page("./"),
            _ => Reply::status(404),
        }
    });
    let folder = Folder::new();
    folder.write("audit.toml", code_in("recipes.md", "A link audit", "toml"));
    let audit = || {
        let printed = folder.shell(&recipe_on("A link audit", &site)).exits(0).stdout;
        sorted(Vec::from_iter(printed.lines().map(String::from)))
    };
    let broken = |page: &str, link: String| format!("{}\t{link}\tnot_found", site.url(page));
    let never_mended = [broken("/guide/tea", site.url("/price-list.pdf")), broken("/guide/tea", other.url("/404"))];
    let gone = ["/guide/", "/guide/tea"].map(|page| broken(page, site.url("/guide/gone")));
    assert_eq!(audit(), sorted([never_mended.clone(), gone].concat()));
    assert_eq!(column(&folder.records("pages.csv"), "title"), ["/guide/", "/guide/tea"]);
    site.mend();
    assert_eq!(audit(), sorted(never_mended.to_vec()));
    assert_eq!(other.count("/a"), 2, "each audit asks again");
}

#[test]
fn pages_behind_a_login() {
    let form = "<form method=post action=/session><input name=username><input type=password name=password></form>";
    let site = Site::new(move |hit| match (hit.path.as_str(), hit.header("cookie")) {
        ("/login", _) => Reply::html(form),
        ("/session", _) if hit.body == "username=ann&password=hush" => {
            Reply::redirect("/account").header("Set-Cookie", &format!("session=number-{}", hit.earlier))
        }
        ("/account", Some(_)) => Reply::html("Welcome"),
        ("/orders", Some(_)) => Reply::html("<table><tr><th>Tea<tr><td>Assam</table><a class=next href=/older></a>"),
        // The first session has expired by the second page.
        ("/older", Some("session=number-1")) => Reply::html("<table><tr><th>Tea<tr><td>Uva</table>"),
        _ => Reply::redirect("/login"),
    });
    let folder = Folder::new();
    folder.write("password.txt", "hush\n");
    folder.shell(&recipe_on("Pages behind a login", &site)).exits(0);
    assert_eq!(column(&folder.records("orders.csv"), "Tea"), ["Assam", "Uva"]);
    assert_eq!(site.count("/session"), 2);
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

#[test]
fn the_short_help_fits_one_screen() {
    let help = Folder::new().scrape("-h").exits(0).prints("scrape suggest URL").prints("--help").stdout;
    assert!(help.lines().count() <= 24 && help.lines().all(|line| line.chars().count() <= 80), "{help}");
}

#[test]
fn each_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor_of = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let link = regex::Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let docs = fs::read_dir(project_path("docs")).unwrap().map(|entry| entry.unwrap().path());
    for path in docs.filter(|path| path.extension() == Some("md".as_ref())).chain([project_path("README.md")]) {
        for found in link.captures_iter(&fs::read_to_string(&path).unwrap()) {
            let target = if found[1].is_empty() { path.clone() } else { path.parent().unwrap().join(&found[1]) };
            let has_heading = |anchor: regex::Match| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor.as_str())
            };
            assert!(target.exists() && found.get(2).is_none_or(has_heading), "{}: {}", path.display(), &found[0]);
        }
    }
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
    let report = folder.scrape("report --json --attempt-log log").exits(0).stdout;
    assert_valid("report", &[serde_json::from_str(&report).unwrap()]);
    assert_valid("summary", &[folder.json("s.json")]);
    assert_valid("run", &[folder.json("results.jsonl.run"), folder.json("fields.jsonl.run")]);
}
