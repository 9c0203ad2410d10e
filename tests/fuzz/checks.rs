//! What must hold for any input of each parser. This is the library's module `fuzz`, since the parsers are private.

use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use crate::cache::{Cache, RequestKey, index_path};
use crate::curl::CurlCommand;
use crate::input::list::{Format, List, Options, Rows};
use crate::page::{DecimalMark, FieldType, assert_parsers_agree, date_formats_for};
use crate::store::journal::{self, JournalState};
use crate::suggest::{Example, Page};

pub fn check(parser: &str) -> fn(&[u8]) {
    match parser {
        "curl" => curl,
        "date" => date,
        "html" => html,
        "journal" => journal,
        "list" => list,
        "number" => number,
        "suggest" => suggest,
        "warc" => warc,
        _ => panic!("no parser is called {parser:?}"),
    }
}

/// `run` makes a new temporary folder for each process.
fn write_file(name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = Path::new(&std::env::var("PARSER_FOLDER").unwrap()).join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn assert_printable(message: &str) {
    assert!(!message.contains(|c: char| c.is_control() && c != '\n'), "{message:?}");
}

/// Each byte that is not UTF-8 stands for a whole tag, so that small mutations change the tree.
fn markup(input: &[u8]) -> String {
    const NAMES: &str = "html head body meta title script style noscript template iframe noframes textarea img input \
        br hr p div address section dialog search ul li dl dd dt h1 h2 pre form button select option optgroup a b i \
        font nobr span ruby rt rtc legend object table caption colgroup col tbody thead tr th td svg math g desc mi \
        foreignObject image keygen del";
    static TAGS: LazyLock<Vec<String>> =
        LazyLock::new(|| NAMES.split(' ').flat_map(|name| [format!("<{name}>"), format!("</{name}>")]).collect());
    let mut page = String::new();
    for chunk in input.utf8_chunks() {
        page += chunk.valid();
        page.extend(chunk.invalid().iter().map(|&byte| TAGS[usize::from(byte) % TAGS.len()].as_str()));
    }
    page
}

fn html(input: &[u8]) {
    let page = markup(input);
    assert_parsers_agree(&page, page.len() / 3);
}

fn suggest(input: &[u8]) {
    let final_url = "http://shop.test/tea?page=1".parse().unwrap();
    let page = Page::of_reply(final_url, markup(input).as_bytes());
    let examples = Example::parse_all(&["price=1.50".into(), "name=tea".into()][..input.len() % 3]).unwrap();
    match crate::suggest::suggest(&page, &examples) {
        Ok(suggestion) => {
            assert!(shlex::split(&suggestion.flags()).is_some());
            assert_printable(&(suggestion.flags() + &suggestion.preview()));
        }
        Err(error) => assert_printable(&error.to_string()),
    }
}

/// `None` if the text stays as it is.
fn convert(field_type: &FieldType, text: &str) -> Option<Value> {
    let mut value = Value::from(text);
    field_type.convert(&mut value, DecimalMark::Point);
    (value != text).then_some(value)
}

fn number(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "").trim_matches('0').to_owned();
    for mark in [DecimalMark::Point, DecimalMark::Comma] {
        let Some(number) = convert(&FieldType::Number(Some(mark)), &text) else { continue };
        let written = number.to_string();
        assert!(!text.is_ascii() || digits(&written) == digits(&text), "{text:?} gave {written}");
        assert_eq!(convert(&FieldType::Number(None), &written), Some(number), "{text:?}");
    }
}

fn date(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some((format, text)) = text.split_once('|')
        && let Ok(field_type) = FieldType::parse(&format!("date:{format}"))
    {
        convert(&field_type, text);
    }
    for format in date_formats_for(&text).into_iter().flatten() {
        FieldType::parse(&format!("date:{format}")).unwrap();
    }
    let Some(date) = convert(&FieldType::Date(None), &text) else { return };
    assert!(FieldType::Date(None).unread(&date).is_empty(), "{text:?} gave {date}");
    if let Ok(instant) = text.parse::<jiff::Timestamp>() {
        assert_eq!(date.as_str().unwrap().parse().ok(), Some(instant), "{text:?} gave {date}");
    }
}

/// The input is read as a command, and then as a body that a browser has quoted for bash and for cmd.
fn curl(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(Err(error)) = CurlCommand::parse(&text) {
        assert_printable(&error.to_string());
    }
    let body = text.replace('\r', "");
    let for_bash = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", c as u32),
        _ => c.into(),
    };
    let for_cmd = |c: char| match c {
        '\n' => "^\n\n".into(),
        '\\' | '"' => format!("^\\^{c}"),
        _ if c.is_ascii_alphanumeric() || c.is_whitespace() || "_-:=+~'/.,?;()*`".contains(c) => c.into(),
        _ => format!("^{c}"),
    };
    for command in [
        format!("curl 'http://a/' --data-raw $'{}'", String::from_iter(body.chars().map(for_bash))),
        format!("curl ^\"http://a/^\" --data-raw ^\"{}^\"", String::from_iter(body.chars().map(for_cmd))),
    ] {
        assert_eq!(CurlCommand::parse(&command).unwrap().unwrap().body.unwrap(), body, "{command:?}");
    }
}

/// The first byte chooses the file's name and the flags. Windows' way of saving a list must not change its rows.
fn list(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let name = ["list", "list.csv", "list.tsv", "list.json"][usize::from(choice % 4)];
    let mut options = Options::default();
    match choice / 4 % 8 {
        1 => options.url_column = Some("link".into()),
        2 => options.url_column = Some("fields.link".into()),
        3 => options.url_template = crate::template::Template::url("http://a.test/{{value}}").ok(),
        4 => options.url_template = crate::template::Template::url("http://a.test/?q={{id}}").ok(),
        5 => options.format = Some(Format::Text),
        6 => options.format = Some(Format::Csv),
        _ => {}
    }
    let rows = |list: anyhow::Result<List>| {
        let jobs = Rows::new(list?, &options, assert_printable).map(|row| {
            let row = row?;
            let is_valid = crate::job::parse_url(&row.job.url).is_ok();
            assert!(!is_valid || row.fault.is_none(), "a replay would fetch {:?}", row.job.url);
            Ok(is_valid.then_some(row.job))
        });
        jobs.collect::<anyhow::Result<Vec<_>>>()
    };
    let read = |list| rows(list).map_err(|error| assert_printable(&format!("{error:#}")));
    let _ = read(List::from_reader(name, Box::new(Cursor::new(bytes.to_vec())), &options));
    let plain = read(List::open(&write_file(name, bytes), &options));
    if let (Ok(_), Ok(text)) = (&plain, str::from_utf8(bytes))
        && !text.contains(['\r', '\0', '\u{feff}'])
    {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(List::open(&write_file(name, from_windows), &options)), plain, "{text:?}");
    }
}

/// Each line gets its right checksum, which the fuzzer could not guess. Compaction must not change the state.
fn journal(input: &[u8]) {
    let mut file = Vec::new();
    for json in input.split(|&byte| byte == b'\n') {
        let checksum = xxhash_rust::xxh3::xxh3_64_with_seed(json, file.len() as u64) as u32;
        file.extend([json, format!(" {checksum:08x}\n").as_bytes()].concat());
    }
    let output = write_file("out.journal", file).with_extension("");
    let Ok(Some(before)) = JournalState::read(&output) else { return };
    let jobs = journal::compact(&output, &before).unwrap();
    let after = JournalState::read(&output).unwrap().unwrap();
    assert!(!after.is_damaged && !after.has_bad_line);
    let describe = |state: &JournalState| {
        let keys = [&state.done, &state.failed, &state.recorded, &state.marks].map(|keys| Vec::from_iter(keys.iter()));
        let domains = Vec::from_iter(state.domains.values().map(|domain| (domain.name.clone(), domain.current().pace)));
        (state.checkpoint, state.aliases, state.pages.clone(), keys, domains)
    };
    assert_eq!(describe(&before), describe(&after));
    assert_eq!(journal::compact(&output, &after).unwrap(), jobs);
}

/// Form feeds divide the records, and one that lacks its length gets it. Compression and the index must change no
/// reply, and opening a file must not change it.
fn warc(input: &[u8]) {
    let with_length = |record: &[u8]| match memchr::memmem::find(record, b"\r\n\r\n") {
        Some(at) => {
            let length = format!("\r\nContent-Length: {}", record.len() - at - 4);
            [&record[..at], length.as_bytes(), &record[at..], b"\r\n\r\n"].concat()
        }
        None => record.to_vec(),
    };
    let gzip = |record: &Vec<u8>| {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        member.write_all(record).and_then(|()| member.finish()).unwrap()
    };
    let replies = |path: &Path, is_read_only| {
        let cache = Cache::open(path, is_read_only).map_err(|error| assert_printable(&format!("{error:#}"))).ok()?;
        let keys =
            [("GET", ""), ("POST", "q=1")].map(|(verb, body)| RequestKey::new(verb, "http://a/", body.as_bytes()));
        let reply = |key| {
            let mut body = Vec::new();
            Some((cache.read(cache.find(key)?, 1000, &mut body).ok()?.status, body))
        };
        Some([keys[0], keys[1], RequestKey(1)].map(reply))
    };
    let records = Vec::from_iter(input.split(|&byte| byte == 0x0c).take(8).map(with_length));
    let [plain, packed] = [records.concat(), records.iter().flat_map(gzip).collect()].map(|bytes| {
        let path = write_file("cache.warc.gz", &bytes);
        let _ = fs::remove_file(index_path(&path));
        let first = replies(&path, true);
        assert_eq!(replies(&path, true), first);
        assert!(replies(&path, false).is_none_or(|again| Some(again) == first));
        assert!(fs::read(&path).unwrap().starts_with(&bytes));
        first
    });
    assert!(plain.is_none() || packed.is_none() || plain == packed || records.iter().any(|it| !it.ends_with(b"\n")));
}
