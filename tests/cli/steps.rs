//! Jobs of several steps, from a config file.

use crate::support::shop::*;
use crate::support::*;

pub const STORE: &str = r#"
[step.categories]
each = "nav a"
select = { title = ":scope" }

[step.products]
from = "categories"
link = "@href"
each = ".product"
select = { name = "h3" }
next = "a.next"

[step.reviews]
from = "products"
link = "a"
each = "p"
select = { text = ":scope" }
page-param = "page"
"#;

/// Each category has two pages of two products, and each product has two pages of one review. The product `all` is in
/// every category.
pub fn store(hit: &Hit, categories: usize) -> Reply {
    let path = hit.path.split('?').next().unwrap();
    let product = |name: &str| {
        format!("<div class=product><a href=/p/{name}#top></a><h3><a href=/p/{name}>{name}</a></h3></div>")
    };
    Reply::html(match (path.rsplit_once('/').unwrap(), hit.number("page").unwrap_or(1).max(1)) {
        (("/c", name), 1) => product(&format!("{name}a")) + &product("all") + "<a class=next href=?page=2></a>",
        (("/c", name), _) => product(&format!("{name}b")) + &product(&format!("{name}c")),
        (("/p", name), page @ (1 | 2)) => format!("<p>{name}-{page}</p>"),
        (("/p", _), _) => String::new(),
        _ => (0..categories).fold("<nav>".into(), |page, n| format!("{page}<a href=/c/c{n}>c{n}</a>")),
    })
}

/// Each review after its product and its category, as the ids join them.
pub fn joined(records: &[Value]) -> Vec<String> {
    let parent = |record: &Value| {
        let parents = Vec::from_iter(records.iter().filter(|other| other["row_id"] == record["parent_id"]));
        assert_eq!(parents.len(), 1, "{record}");
        parents[0]
    };
    let line = |review: &Value| {
        let product = parent(review);
        format!("{} {} {}", field(parent(product), "title"), field(product, "name"), field(review, "text"))
    };
    sorted(records.iter().filter(|record| record["step"] == "reviews").map(line).collect())
}

pub fn all_reviews(categories: usize) -> Vec<String> {
    let of_category = |n| {
        let products = [format!("c{n}a"), format!("c{n}b"), format!("c{n}c"), "all".into()];
        products.into_iter().flat_map(move |name| [1, 2].map(|page| format!("c{n} {name} {name}-{page}")))
    };
    sorted((0..categories).flat_map(of_category).collect())
}

fn with_config(site: &Site, config: &str) -> Folder {
    let folder = Folder::listing(&site.urls("/"));
    folder.write("job.toml", config);
    folder
}

#[test]
fn rows_are_related_by_ids_that_a_replay_keeps() {
    let site = Site::new(|hit| match &*hit.path {
        "/c/c1?page=2" | "/p/c0a" if !hit.mended => Reply::status(400),
        _ => store(hit, 2),
    });
    let folder = with_config(&site, STORE);
    folder.scrape("urls.txt --config job.toml").exits(1).says("categories: 2 rows\n    products: 6 rows\n");
    assert_eq!(column(&folder.letters(), "purpose"), ["step.products", "step.reviews"]);
    site.mend();
    std::fs::rename(folder.path("job.toml"), folder.path("moved.toml")).unwrap();
    folder.scrape("--from-dlq failed.jsonl --no-inherit").exits(0);
    assert_eq!(joined(&folder.results()), all_reviews(2));

    folder.scrape("urls.txt --config moved.toml -o again.jsonl --summary summary.json").exits(0);
    assert_eq!(column(&folder.records("again.jsonl"), "row_id"), column(&folder.results(), "row_id"));
    assert_eq!(folder.json("summary.json")["rows_by_step"], json!({"categories": 2, "products": 8, "reviews": 16}));
}

#[test]
fn other_steps_are_another_job_and_csv_holds_one_table() {
    let site = Site::new(|hit| store(hit, 1));
    let folder = with_config(&site, STORE);
    folder.assert_refuses(
        "urls.txt --config job.toml -o out.csv",
        "categories, products, reviews; name the output .sqlite",
    );
    folder.scrape("urls.txt --config job.toml").exits(0);
    folder.write("job.toml", STORE.replace("link = \"a\"", "link = \"h3 a\""));
    folder.assert_refuses("urls.txt --config job.toml --append", "with link = \"a\" in [step.reviews], and this");
    folder.write("job.toml", STORE.replace("each = \"p\"", "each = \"li\""));
    folder.assert_refuses("urls.txt --config job.toml --append", "with --each p in [step.reviews], and this");
}

#[test]
fn a_step_without_fields_writes_nothing_and_each_step_has_its_own_page_limit() {
    let site = Site::new(|hit| store(hit, 2));
    let config = "[step.home]\n[step.lists]\nfrom = 'home'\nlink = 'nav a'\nnext = 'a.next'\nmax-pages = 1\n\
                  [step.pages]\nfrom = 'lists'\nlink = 'h3 a'\neach = 'p'\npage-param = 'page'";
    let folder = with_config(&site, config);
    folder.scrape("urls.txt --config job.toml -o out.csv").exits(0);
    let records = folder.records("out.csv");
    assert_eq!(column(&records, "text"), ["all-1", "all-2", "c0a-1", "c0a-2", "c1a-1", "c1a-2"]);
    assert_has(&records[0], json!({"step": "pages", "parent_id": ""}));
}

#[test]
fn a_request_is_built_from_the_parents_fields_and_the_lists_columns() {
    let site = Site::new(|hit| match &*hit.path {
        "/" => as_json(json!([{"id": 1, "name": "a/b&c"}, {"id": 2, "name": null}])),
        path if path.starts_with("/stock") => as_json(json!({"left": hit.body})),
        path => as_json(json!({"of": [path], "next": path.ends_with('/').then_some("z")})),
    });
    let config = r#"
        [step.items]
        each = "$[*]"
        [step.stock]
        from = "items"
        url = "stock?shop={{meta.shop}}"
        json = '{"id": "{{id}}"}'
        header = ["X-Key: hush"]
        select = { left = "$.left" }
        [step.notes]
        from = "items"
        url = "/notes/{{name}}/{{after}}"
        cursor = "after=$.next"
        each = "$.of[*]""#;
    let folder = with_config(&site, config);
    folder.write("list.csv", format!("url,shop\n{},7\n", site.url("/")));
    folder.assert_refuses("urls.txt --config job.toml", "{{shop}} names no column");
    folder.scrape("list.csv --config job.toml").exits(0).says("rows that led a step nowhere");
    let of_step = |step: &str| Vec::from_iter(folder.results().into_iter().filter(|record| record["step"] == step));
    assert_eq!(fields(&of_step("stock"), "left"), [r#"{"id": 1}"#, r#"{"id": 2}"#]);
    assert_eq!(fields(&of_step("notes"), "value"), ["/notes/a%2Fb%26c/", "/notes/a%2Fb%26c/z"]);
    for hit in site.hits("") {
        assert_eq!(hit.header("x-key").is_some(), hit.path == "/stock?shop=7", "{}", hit.path);
    }
    assert!(!folder.text("results.jsonl.run").contains("hush"));

    let drawing = "  items (from the list): the item's own fields for each item\n  \
                   ├─ stock (from url stock?shop={{meta.shop}}): left for each page\n  └─ notes (from url";
    folder.scrape("list.csv --config job.toml --dry-run").exits(0).prints(drawing);
    folder.write("job.toml", config.replace("{{id}}", "{{sku}}"));
    folder
        .scrape(&format!("list.csv --config job.toml --overwrite {ONCE} {FAST}"))
        .exits(1)
        .says("[step.stock] needs {{sku}}");
}

#[test]
fn a_step_may_have_details_downloads_and_a_crawl() {
    let site = Site::new(|hit| match &*hit.path {
        "/" => Reply::html("<li><a href=/tea>Tea</a><img src=/1.png></li>"),
        "/tea" => Reply::html("<h1>T7</h1>"),
        "/docs/T7/" => Reply::html("<h1>start</h1><a href=more></a><a href=/tea></a>"),
        "/docs/T7/more" => Reply::html("<h1>more</h1><a href=./></a>"),
        "/1.png" => Reply::page("image/png", "picture"),
        _ => Reply::status(404),
    });
    let config = "[step.teas]\neach = 'li'\nselect = { name = 'a' }\ndetail = 'a'\ndetail-select = { sku = 'h1' }\n\
                  [step.pictures]\nfrom = 'teas'\nlink = 'img@src'\ndownload = 'files'\nname = '{{name}}.{{ext}}'\n\
                  [step.docs]\nfrom = 'teas'\nurl = '/docs/{{sku}}/'\ncrawl = true\nselect = { title = 'h1' }";
    let folder = with_config(&site, config);
    folder.scrape("urls.txt --config job.toml").exits(0);
    let records = folder.results();
    assert_eq!(column(&records, "step"), ["docs", "docs", "pictures", "teas"]);
    assert!(records[1..].iter().all(|record| record["parent_id"] == records[0]["row_id"]));
    assert_eq!(folder.text("files/Tea.png"), "picture");
}

#[test]
fn a_steps_body_does_not_go_to_another_site_that_a_page_links_to() {
    let other = Site::new(|_| Reply::html("<h1>advert</h1>"));
    let advert = other.url("/ad").replace("127.0.0.1", "localhost");
    let site = Site::new(move |_| Reply::html(format!("<h1>own</h1><a href=/own></a><a href={advert}></a>")));
    let config = "[step.list]\nselect = { t = 'h1' }\n\
                  [step.more]\nfrom = 'list'\nlink = 'a'\ndata = 'token=hush'\nselect = { t = 'h1' }";
    with_config(&site, config).scrape("urls.txt --config job.toml").exits(0);
    assert_eq!([&site.hits("/own")[0].method, &other.hits("/ad")[0].method], ["POST", "GET"]);
}

#[test]
fn a_new_row_on_two_pages_has_its_children_once() {
    let site = Site::new(|hit| match &*hit.path {
        "/" => Reply::html("<li><a href=/tea>Tea</a></li><a class=next href=/2></a>"),
        "/2" => Reply::html("<li><a href=/tea>Tea</a></li><li><b>Mate</b></li>"),
        _ => Reply::html("<p>good</p>"),
    });
    let config = "[step.teas]\neach = 'li'\nselect = { name = 'a, b' }\nkey = 'name'\nnext = 'a.next'\n\
                  [step.reviews]\nfrom = 'teas'\nlink = 'a'\neach = 'p'";
    let folder = with_config(&site, config);
    folder.scrape("urls.txt --config job.toml --changes seen.db").exits(0);
    assert_eq!(column(&folder.results(), "step"), ["reviews", "teas", "teas"]);
}
