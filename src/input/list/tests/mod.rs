mod bytes;
mod json;
mod tables;
mod templates;
mod workbooks;

use std::io::{self, Cursor};

use std::sync::mpsc;

use serde_json::Value;

use super::*;
use crate::job::{MetaKeys, parse_url};

fn list(name: &str, bytes: impl AsRef<[u8]>, options: &Options) -> Result<List> {
    List::start(name, Box::new(Cursor::new(bytes.as_ref().to_vec())), Origin::File, options)
}

fn open_with(name: &str, bytes: impl AsRef<[u8]>, options: &Options) -> Result<Rows<List>> {
    Ok(Rows::new(list(name, bytes, options)?, options, |_| {}))
}

fn open(name: &str, bytes: impl AsRef<[u8]>) -> Rows<List> {
    open_with(name, bytes, &Options::default()).unwrap()
}

fn meta_keys(text: &str, options: &Options) -> MetaKeys {
    list("l", text, options).unwrap().columns.meta_keys()
}

fn all_rows(list: Result<List>) -> impl Iterator<Item = String> {
    Rows::new(list.unwrap(), &Options::default(), |_| {}).map(brief)
}

fn warnings(text: &str, options: &Options) -> Vec<String> {
    let (sender, warnings) = mpsc::channel();
    Rows::new(list("l", text, options).unwrap(), options, move |text| sender.send(text.to_owned()).unwrap()).count();
    warnings.iter().collect()
}

/// `LINE URL META`, with `!` for a row that will be dead-lettered.
fn brief(row: Result<Row>) -> String {
    let Row { job, fault } = row.unwrap();
    let rejected = parse_url(&job.url).is_err();
    assert!(rejected || fault.is_none(), "a replay would fetch {}", job.url);
    let line = job.source.rsplit(':').next().unwrap();
    match (rejected, job.meta.is_empty()) {
        (true, _) => format!("{line} !"),
        (false, true) => format!("{line} {}", job.url),
        (false, false) => format!("{line} {} {}", job.url, Value::Object(job.meta).to_string().replace('"', "")),
    }
}

fn rows(name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    open(name, bytes).map(brief).collect()
}

fn rows_with(text: &str, options: &Options) -> Vec<String> {
    open_with("list", text, options).unwrap().map(brief).collect()
}

fn refusal(name: &str, bytes: impl AsRef<[u8]>, options: &Options) -> String {
    format!("{:#}", open_with(name, bytes, options).err().expect("a refusal"))
}

fn column(name: &str) -> Options {
    Options { url_column: Some(name.into()), ..Options::default() }
}

fn template(text: &str) -> Options {
    Options { url_template: Some(crate::template::Template::url(text).unwrap()), ..Options::default() }
}

fn format(format: Format) -> Options {
    Options { format: Some(format), ..Options::default() }
}

#[test]
fn the_sample_lists_give_their_values() {
    let read = |name: &str| -> Vec<String> {
        all_rows(List::open(&Path::new("fixtures/lists").join(name), &Options::default())).collect()
    };
    assert_eq!(read("plain.txt"), ["2 https://a.test/tea?size=1,2", "4 https://b.test/mug", "5 c.test/pot"]);
    let excel = [
        "5 https://a.test/tea?size=1,2 {Name:Café,Price:3,50}",
        "6 https://b.test/mug {Name:Mug; large,Price:12,00}",
        r"7 c.test/pot {Name:Pot\nwith \lid\,Price:30,00}",
    ];
    assert_eq!(read("excel.csv"), excel);
    let products = [
        "2 https://a.test/tea?size=1,2 {sku:001,contact:ann@a.test}",
        "3 https://b.test/mug {sku:002,contact:bob@b.test}",
        "4 c.test/pot {sku:003,contact:}",
    ];
    assert_eq!(read("products.csv"), products);
    let objects = [
        "1 https://a.test/tea?size=1,2 {sku:1,tags:[hot]}",
        "2 https://b.test/mug {sku:2}",
        "3 c.test/pot {sku:3,price:30.10}",
    ];
    assert_eq!(read("products.jsonl"), objects);
}

#[test]
fn a_missing_file_and_a_folder_are_named() {
    let error = |path| List::open(Path::new(path), &Options::default()).err().unwrap().to_string();
    assert_eq!(error("fixtures/none.txt"), "cannot open the list fixtures/none.txt");
    assert!(error("fixtures").starts_with("fixtures is a folder"));
}

#[test]
fn padding_quotes_and_comments_are_no_part_of_a_url() {
    let text = "\u{a0}a.test\u{200b}\r\u{feff}“b.test”\r\n<c.test/ d>\n # no\ne.test/f # slow\ng.test/?q=\"x\"\n\x1a";
    assert_eq!(rows("l", text), ["1 a.test", "2 b.test", "3 c.test/ d", "5 e.test/f", "6 g.test/?q=\"x\""]);
}

#[test]
fn separators_inside_urls_leave_a_text_list_whole() {
    let urls = ["http://a.test/?x=1,2", "http://a.test/@1,2,3z", "a.test/x;id=1", "http://a.test/?u=a|b,http://b.test"];
    for url in urls {
        assert_eq!(rows("l.txt", format!("{url}\n{url}\n")), [format!("1 {url}"), format!("2 {url}")]);
        assert_eq!(rows("l.csv", format!("Link\n{url}\n")), [format!("2 {url}")]);
        assert_eq!(rows("l.csv", format!("b.test\n{url}\n")), ["1 b.test".into(), format!("2 {url}")]);
    }
}

#[test]
fn a_comment_with_a_comma_is_no_header() {
    assert_eq!(rows("l", "#links,todo\na.test/x,2\n"), ["2 a.test/x,2"]);
}

#[test]
fn a_list_pasted_from_a_program_loses_its_commas() {
    assert_eq!(rows("l", "\"a.test/x\",\n\"b.test/y\"\n"), ["1 a.test/x", "2 b.test/y"]);
}

#[test]
fn a_heading_is_skipped_but_junk_is_kept() {
    assert_eq!(rows("l", "URL\na.test\nurl\nb.test"), ["2 a.test", "4 b.test"]);
    assert_eq!(rows("l", "My links:\na.test"), ["2 a.test"]);
    assert_eq!(rows("l", "htp:/b\nOther links:\na.test"), ["1 !", "2 !", "3 a.test"]);
    assert_eq!(rows("l", "Tea shops\na.test"), ["1 !", "2 a.test"]);
    assert_eq!(rows("l.csv", "May\n\nProduct URL\na.test"), ["4 a.test"]);
    assert_eq!(rows("l.csv", "not a url\na.test"), ["1 !", "2 a.test"]);
    assert_eq!(
        rows("l", "well, hello\na.test\nb.test/x\ty\nhttp://c.test/ http://d.test/"),
        ["1 !", "2 a.test", "3 !", "4 !"]
    );
    assert_eq!(rows("l", "only\njunk"), ["1 !", "2 !"]);
    assert!(["", "url\n", "id,url\n", "Name,Website\n"].iter().all(|text| rows("l.csv", text).is_empty()));
}

#[test]
fn a_list_pasted_from_markdown_or_a_terminal_is_read() {
    let text = "```text\n## Shops\n- http://a.test/1\n  * [Tea, green](http://a.test/2_(b) \"Tea\") - the best\n\
                3. **Cups**: <http://a.test/3> (cheap)\n[x](http://a.test/4)\n> - [ ] `a.test/5`\n---\n\
                \x1b[1;32mhttp://a.test/\x1b[0m\x1b[K6\n[1]: http://a.test/7\n- http://a.test/8 or http://b.test\n```";
    let want = [
        "3 http://a.test/1",
        "4 http://a.test/2_(b)",
        "5 http://a.test/3",
        "6 http://a.test/4",
        "7 a.test/5",
        "9 http://a.test/6",
        "10 http://a.test/7",
        "11 !",
    ];
    assert_eq!(rows("l", text), want);
    let table = "| Name | Link |\n|:--|---|\n| Tea | [see](http://a.test/1) |\n| Cup \\| mug | http://a.test/2 |\n";
    assert_eq!(rows("l.md", table), ["3 http://a.test/1 {Name:Tea}", "4 http://a.test/2 {Name:Cup | mug}"]);
    assert_eq!(rows("l", "dir|url\nC:\\|a.test\n"), [r"2 a.test {dir:C:\\}"]);
    assert_eq!(rows("l", "  [Tea](http://a.test/1)\n[::1]:81"), ["1 http://a.test/1", "2 [::1]:81"]);
}

#[test]
fn markdown_punctuation_and_escapes_are_not_part_of_a_url() {
    for item in [
        "1) See http://a.test/x_(y).",
        "- (http://a.test/x_(y)),",
        "- _http://a.test/x_(y)_",
        "- <http://a.test/x_(y)>.",
        r"* http://a.test/x\_\(y\)",
        "<http://a.test/x_(y)|Tea>",
    ] {
        assert_eq!(rows("l", item), ["1 http://a.test/x_(y)"], "{item}");
    }
    assert_eq!(rows("l", "- http://a.test/id_"), ["1 http://a.test/id_"]);
}

#[test]
fn text_after_a_url_gets_a_warning() {
    let text = "http://a.test/a b.pdf\nhttp://a.test/1 - the best\nhttp://a.test/2 [200]\nhttp://a.test/3,\n\
                http://a.test/4 Green tea\nhttp://a.test/?q=green tea\nnot a url\n";
    let lines: Vec<String> = warnings(text, &Options::default()).iter().map(|text| text[..3].into()).collect();
    assert_eq!(lines, ["l:2", "l:3", "l:4", "l:5"]);
}

#[test]
fn likely_mistakes_get_a_warning_that_names_the_line() {
    let text = "url\tMethod\na.test/?a&amp;b\tPOST\nhttp://a.test/,http://b.test/\tGET\n\
                http://a.test/ http://b.test/\tGET\nhttp://a.test/web/http://b.test/?x=1,2\tGET\n";
    let found = warnings(text, &Options::default());
    let want = [("l:2: ", "&amp;"), ("l:2: ", "\"Method\""), ("l:3: ", "fetched as one"), ("l:4: ", "not fetched")];
    assert_eq!(found.len(), want.len(), "{found:?}");
    assert!(found.iter().zip(want).all(|(text, (line, cause))| text.starts_with(line) && text.contains(cause)));
    assert_eq!(warnings(&"a.test/?a&amp;b\n".repeat(100), &Options::default()).len(), 5);
    let body_is_used = Options { required_columns: vec!["body".into()], ..Options::default() };
    assert!(warnings("url,body\na.test,x\n", &body_is_used).is_empty());
}

#[test]
fn the_default_scheme_goes_only_before_urls_that_have_none() {
    let options = Options { default_scheme: DefaultScheme::Http, ..Options::default() };
    let want = ["1 http://a.test:81/x", "2 http://b.test", "3 https://c.test", "4 !"];
    assert_eq!(rows_with("a.test:81/x\n//b.test\nhttps://c.test\nword", &options), want);
}

#[test]
fn a_sitemap_is_a_list() {
    let xml = "<?xml version='1.0'?>\n<urlset>\n<url><loc>http://a.test/?a&amp;b</loc></url>\n</urlset>";
    assert_eq!(rows("l", xml), ["3 http://a.test/?a&b"]);
    assert!(refusal("l", "<!DOCTYPE html><html>", &Options::default()).contains("only sitemaps and feeds"));
}

/// A pipe whose writer sends a byte at a time, and then nothing more.
struct OpenPipe(Cursor<&'static str>);

impl Read for OpenPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        assert_eq!(self.0.read(&mut buffer[..1])?, 1, "waited for more after {:?}", self.0.get_ref());
        Ok(1)
    }
}

#[test]
fn a_piped_row_comes_without_waiting_for_the_next() {
    for (text, want) in [
        ("a.test\n", &["1 a.test"][..]),
        ("http://a.test/?x=1,2\r", &["1 http://a.test/?x=1,2"]),
        ("not a url\na.test\n", &["1 !", "2 a.test"]),
        ("{\"url\":\"a.test\"}\n", &["1 a.test"]),
        ("id,url,note\r\n1,a.test,\r\n", &["2 a.test {id:1,note:}"]),
        ("[\n{\"url\":\"a.test\"}", &["2 a.test"]),
        ("id,url\n1,\n", &["2 !"]),
        ("url\nnothing\n", &["2 !"]),
        ("May\nid;link\n1;a.test\n", &["3 a.test {id:1}"]),
    ] {
        let list = List::from_reader("stdin", Box::new(OpenPipe(Cursor::new(text))), &Options::default());
        assert_eq!(all_rows(list).take(want.len()).collect::<Vec<_>>(), want);
    }
}
