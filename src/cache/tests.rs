use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use proptest::prelude::*;

use super::*;

fn key(path: &str) -> RequestKey {
    RequestKey::new("GET", &format!("http://a.test/{path}"), b"")
}

fn add(cache: &Cache, path: &str, body: &str) {
    let url = format!("http://a.test/{path}");
    let body_len = body.len() as u64;
    let reply = StoredReply {
        status: 200,
        headers: Default::default(),
        fetched_at: crate::clock::now(),
        body_len,
        address_space: None,
    };
    cache
        .add(
            [&NewReply::new(vec![key(path)], &url, &reply, |out| out.write_all(body.as_bytes())).unwrap()].into_iter(),
            true,
        )
        .unwrap();
}

fn body(cache: &Cache, key: RequestKey) -> Option<String> {
    let mut body = Vec::new();
    cache.read(cache.find(key)?, 1000, &mut body).ok()?;
    String::from_utf8(body).ok()
}

fn new_path() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let path = folder.path().join("c.warc.gz");
    (folder, path)
}

fn refusal(path: &Path) -> String {
    let before = fs::read(path).unwrap();
    let error = Cache::open(path, false).err().expect("a refusal");
    assert_eq!(fs::read(path).unwrap(), before);
    format!("{error:#}")
}

/// A record as another crawler writes it.
fn foreign(kind: &str, path: &str, more: &str, block: &str) -> String {
    format!(
        "WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: <http://a.test/{path}>\r\nWARC-Date: 2020-01-02T03:04:05Z\r\n\
         {more}Content-Length: {}\r\n\r\n{block}\r\n\r\n",
        block.len()
    )
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn foreign_records() -> Vec<String> {
    let ok = |body: &str| format!("HTTP/2 200\r\n\r\n{body}");
    let post = |body: &str| format!("POST /find HTTP/1.1\r\n\r\n{body}");
    let chunked = |body: &str| format!("HTTP/1.1 200 OK\r\nTransfer-Encoding:\r\n chunked\r\n\r\n{body}");
    vec![
        foreign("request", "find", "WARC-Record-ID: <a>\r\n", &post("q=1")),
        foreign("response", "find", "WARC-Concurrent-To: <a>\r\n", &ok("one")),
        foreign("response", "find", "WARC-Record-ID: <b>\r\n", &ok("two")),
        foreign("request", "find", "WARC-Concurrent-To: <b>\r\n", &post("q=2")),
        foreign("response", "chunks", "", &chunked("2;x\r\nab\r\n1\r\nc\r\n0\r\n\r\n")),
        foreign("response", "chunks", "", "HTTP/1.1 503 Busy\r\n\r\n"),
        foreign("response", "joined", "", &chunked("<p>\r\nabc")),
        foreign("response", "truncated", "WARC-Truncated: length\r\n", &ok("par")),
        foreign("response", "short", "", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npar"),
        foreign("metadata", "chunks", "", "notes"),
    ]
}

#[test]
fn other_crawlers_files_are_read_compressed_or_not_and_with_or_without_an_index() {
    let records = foreign_records();
    for bytes in [records.concat().into_bytes(), records.iter().flat_map(|record| gzip(record)).collect()] {
        let (_folder, path) = new_path();
        fs::write(&path, &bytes).unwrap();
        for _ in 0..2 {
            let cache = Cache::open(&path, true).unwrap();
            let posts = ["q=1", "q=2"].map(|body| RequestKey::new("POST", "http://a.test/find", body.as_bytes()));
            let keys = posts.into_iter().chain(["chunks", "joined", "find", "truncated", "short"].map(key));
            let bodies: Vec<String> = keys.map(|key| body(&cache, key).unwrap_or("-".into())).collect();
            assert_eq!(bodies, ["one", "two", "abc", "<p>\r\nabc", "-", "-", "-"]);
        }
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn an_interrupted_write_is_cut_off_at_any_byte_and_any_other_cut_is_refused() {
    let (_folder, path) = new_path();
    let cache = Cache::open(&path, false).unwrap();
    assert!(refusal(&path).contains("another run"));
    add(&cache, "a", "first");
    let index = fs::read(index_path(&path)).unwrap();
    let kept = fs::read(&path).unwrap().len();
    add(&cache, "b", "second");
    cache.close().unwrap();
    drop(cache);
    let closed_index = fs::read(index_path(&path)).unwrap();
    let whole = fs::read(&path).unwrap();
    for len in kept + 1..whole.len() {
        let zeros = if len % 2 == 0 && len + 4 < whole.len() { whole.len() - len } else { 0 };
        fs::write(&path, [&whole[..len], &vec![0; zeros]].concat()).unwrap();
        fs::write(index_path(&path), &closed_index).unwrap();
        assert!(refusal(&path).contains(&format!("cut short in the record at byte {kept}")), "{len}");
        assert!(Cache::open(&path, true).unwrap().warning.is_some(), "{len}");

        fs::write(index_path(&path), &index).unwrap();
        let cache = Cache::open(&path, false).unwrap();
        add(&cache, "c", "third");
        assert_eq!(["a", "b", "c"].map(|path| body(&cache, key(path)).unwrap_or_default()), ["first", "", "third"]);
    }
}

#[test]
fn an_index_of_another_file_is_rebuilt_and_the_latest_reply_counts() {
    let [(_one, first), (_other, second)] = [new_path(), new_path()];
    add(&Cache::open(&first, false).unwrap(), "a", "elsewhere");
    let cache = Cache::open(&second, false).unwrap();
    add(&cache, "b", "old");
    add(&cache, "b", "new");
    fs::copy(&second, &first).unwrap();
    for _ in 0..2 {
        let cache = Cache::open(&first, true).unwrap();
        assert_eq!((cache.find(key("a")), body(&cache, key("b"))), (None, Some("new".into())));
    }
}

#[test]
fn files_that_cannot_be_used_are_refused_with_the_place() {
    let records = foreign_records();
    let first = gzip(&records[0]);
    for (bytes, why) in [
        (b"url\n".to_vec(), "not a WARC file".into()),
        (gzip("url\n"), "not a WARC file".into()),
        (gzip(&records.concat()), "warcio recompress".into()),
        (records.concat().into_bytes(), "add --offline".into()),
        ([&first[..], &gzip("text"), &first].concat(), format!("record at byte {} is damaged", first.len())),
    ] {
        let (_folder, path) = new_path();
        fs::write(&path, bytes).unwrap();
        assert!(refusal(&path).contains::<&String>(&why), "{why}: {}", refusal(&path));
        assert!(!index_path(&path).exists());
    }
}

#[test]
fn a_record_over_the_limit_is_refused_without_being_unpacked() {
    let (_folder, path) = new_path();
    let cache = Cache::open(&path, false).unwrap();
    add(&cache, "a", &" ".repeat(2 << 20));
    let mut body = Vec::new();
    let error = cache.read(cache.find(key("a")).unwrap(), 1000, &mut body).err().unwrap();
    assert_eq!((error.kind(), body.len()), (ErrorKind::FileTooLarge, 0));
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn an_edited_file_never_causes_a_panic(at: prop::sample::Index, removed in 0..9usize, junk in "[0-9f \r\n:<\0]{0,20}") {
        let mut bytes = foreign_records().concat().into_bytes();
        let at = at.index(bytes.len() - removed);
        bytes.splice(at..at + removed, junk.bytes());
        let (_folder, path) = new_path();
        fs::write(&path, &bytes).unwrap();
        if let Ok(cache) = Cache::open(&path, true) {
            prop_assert!(body(&cache, key("chunks")).is_none_or(|body| body.len() < bytes.len()));
        }
    }
}
