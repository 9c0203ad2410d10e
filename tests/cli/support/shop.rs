//! Pages that lead to other pages: a catalogue, lists of links, JSON and sitemaps.

use super::{Hit, Reply, Value, sorted};

/// The flags that turn a [`Shop`] into rows of `name` and `upc`.
pub const CATALOGUE: &str = "--each .product --select name=h3 --next a.next --detail 'h3 a' --detail-select upc=.upc";

/// Any path is a listing, with `?page=N` for its later pages. `/product/…` is a detail page.
#[derive(Clone, Copy)]
pub struct Shop {
    pub pages: usize,
    pub per_page: usize,
}

impl Shop {
    pub fn answer(self, hit: &Hit) -> Reply {
        if let Some(number) = hit.path.split("/product/").nth(1) {
            return Reply::html(format!("<p class=upc>U{number}"));
        }
        let page = hit.number("page").unwrap_or(1);
        let product = |n| format!("<div class=product><h3><a href=/product/{n}>Tea {n}</a></h3></div>");
        let products: String = ((page - 1) * self.per_page..page * self.per_page).map(product).collect();
        let next = (page < self.pages).then(|| format!("<a class=next href='?page={}'>more</a>", page + 1));
        Reply::html(products + &next.unwrap_or_default())
    }

    /// What [`catalogue_rows`] gives for the whole shop.
    pub fn rows(self) -> Vec<String> {
        sorted((0..self.pages * self.per_page).map(|n| format!("Tea {n} U{n}")).collect())
    }
}

/// Each record's `name` and `upc`, sorted.
pub fn catalogue_rows(records: &[Value]) -> Vec<String> {
    sorted(records.iter().map(|record| format!("{} {}", field(record, "name"), field(record, "upc"))).collect())
}

/// An extracted field of each record, sorted.
pub fn fields(records: &[Value], name: &str) -> Vec<String> {
    sorted(records.iter().map(|record| field(record, name)).collect())
}

/// An extracted field as text, from JSONL or from CSV.
pub fn field(record: &Value, name: &str) -> String {
    let value = record["fields"].get(name).unwrap_or(&record[name]);
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A page with links to these targets, which are split by spaces.
pub fn links(targets: &str) -> Reply {
    Reply::html(targets.split_whitespace().map(|target| format!("<a href='{target}'>link</a>")).collect::<String>())
}

pub fn as_json(value: Value) -> Reply {
    Reply::page("application/json", value.to_string())
}

/// A sitemap of these paths on the host of `hit`.
pub fn urlset(hit: &Hit, paths: &str) -> String {
    sitemap_xml(hit, "urlset", "url", paths)
}

pub fn sitemap_index(hit: &Hit, paths: &str) -> String {
    sitemap_xml(hit, "sitemapindex", "sitemap", paths)
}

fn sitemap_xml(hit: &Hit, root: &str, item: &str, paths: &str) -> String {
    let entries = paths.split_whitespace().map(|path| format!("<{item}><loc>{}</loc></{item}>", hit.url_of(path)));
    format!("<?xml version='1.0'?><{root}>{}</{root}>", entries.collect::<String>())
}
