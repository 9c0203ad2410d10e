//! `scrape suggest`, and the commands that it prints.

use crate::support::*;

fn listing(page: usize, class: &str) -> String {
    let item = |id| format!("<div class=\"{class}\"><h3><a href=/p/{id}>Tea {id}</a></h3><b>${id}.50</b></div>");
    let next = if page < 2 { "<a href=?page=2>Next</a>" } else { "" };
    (page * 4..page * 4 + 4).map(item).collect::<String>() + next
}

fn fields(folder: &Folder, command: &str) -> Vec<Value> {
    let records = folder.shell(&format!("{} -q -o -", command.trim())).exits(0).records();
    records.into_iter().map(|record| record["fields"].clone()).collect()
}

#[test]
fn one_page_is_fetched_with_retries_and_the_command_repeats_the_request_flags() {
    let site = Site::new(|hit| match (hit.header("x-key"), hit.earlier) {
        (None, _) => Reply::status(401),
        (_, 0) => Reply::status(503),
        _ => Reply::html(listing(hit.number("page").unwrap_or(1), "product")),
    });
    let folder = Folder::new();
    folder.write("key.txt", "X-Key: hush");
    let outcome = folder.scrape(&format!("suggest {} -H @key.txt {FAST}", site.url("/tea"))).exits(0);
    let outcome = outcome.says("Tea 4  4.50").says("This page gives 4 rows, and the command goes on");
    assert_eq!((site.hits("").len(), folder.files().len()), (2, 1));
    let rows = fields(&folder, &outcome.stdout);
    assert_eq!(column(&rows, "price"), sorted((4..12).map(|id| format!("{id}.50")).collect()));

    let outcome = folder.scrape(&format!("suggest {} -H 'X-Key: hush' -q", site.url("/tea"))).exits(0);
    let outcome = outcome.prints("--header 'X-Key: <SECRET>' --each .product ").says("placeholders for your secrets");
    assert!(!outcome.stdout.contains("hush") && !outcome.stderr.contains("Tea"));
}

#[test]
fn a_saved_page_cannot_make_the_command_do_anything_else() {
    let folder = Folder::new();
    folder.write("my page.html", listing(2, "a'$(touch${IFS}made)`touch${IFS}made` --output=made"));
    let command = folder.scrape("suggest 'my page.html' --like \"it's=Tea 9\"").exits(0).stdout;
    assert_eq!(column(&fields(&folder, &command), "it's"), ["Tea 10", "Tea 11", "Tea 8", "Tea 9"]);
    assert!(!folder.path("made").exists());
}

#[test]
fn a_copied_request_and_a_cache_apply() {
    let site =
        Site::new(|hit| Reply::page("application/json", json!([{"id": 1, "asked": hit.body}, {"id": 2}]).to_string()));
    let folder = Folder::new();
    folder.write("request.txt", format!("curl {} --data-raw q=tea", site.url("/search")));
    let command = folder.scrape("suggest --curl request.txt --cache pages.warc.gz").exits(0).stdout;
    assert_eq!(command, "scrape --cache pages.warc.gz --curl request.txt --each '$[*]'\n");
    assert_eq!((&fields(&folder, &command)[0]["asked"], site.hits("").len()), (&json!("q=tea"), 1));
}

#[test]
fn with_nothing_to_suggest_stdout_is_empty_and_the_status_is_1() {
    let site = Site::new(|hit| if hit.path == "/pdf" { Reply::page("application/pdf", "%PDF-1") } else { usual(hit) });
    let folder = Folder::new();
    for (path, flags, why) in
        [("/gone", "", "cannot get the page"), ("/pdf", "", "application/pdf"), ("/a", "--like a=Oolong", "Oolong")]
    {
        assert_eq!(folder.scrape(&format!("suggest {} {flags}", site.url(path))).exits(1).says(why).stdout, "");
    }
    folder.assert_refuses(&format!("suggest {} -o a.csv", site.url("/a")), "add --output to its command");
    folder.assert_refuses(&format!("suggest {} --like price", site.url("/a")), "write NAME=TEXT");
    folder.assert_refuses("suggest urls.txt", "urls.txt is not a URL or a saved .html file");
}

#[test]
fn the_demo_shop_gets_a_plain_command() {
    let folder = Folder::new();
    let shop = folder.start("demo --serve --port 0");
    wait_until("the shop is up", || shop.stderr().contains("/tea"));
    let url = format!("http://{}/tea", shop.stderr().split('/').nth(2).unwrap());
    let command = folder.scrape(&format!("suggest {url}")).exits(0).stdout;
    let fields = "--select name=h3 --select price=.price --select link=a@href --select reviews_link=.reviews@href --select sale=.sale";
    assert_eq!(command, format!("scrape {url} --each .product {fields} --next a.next --type price=number\n"));
}
