use std::io::Write;

use encoding_rs::{SHIFT_JIS, UTF_16LE, WINDOWS_1252};
use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;

use super::*;
use crate::job::MAX_LINE;

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn encoded(encoding: &'static encoding_rs::Encoding) -> Options {
    Options { encoding: Some(encoding), ..Options::default() }
}

/// The rows before the error that ends `list`, and that error.
fn until_failure(list: Rows<List>) -> (Vec<String>, String) {
    let mut rows: Vec<_> = list.collect();
    let failure = rows.pop().unwrap().err().expect("a failure");
    (rows.into_iter().map(brief).collect(), format!("{failure:#}"))
}

#[test]
fn a_sitemap_with_invalid_bytes_needs_the_flag() {
    let xml = b"<urlset>\n<url><loc>http://a.test/\xe9</loc></url></urlset>";
    let error = open("l", xml).find_map(Result::err).unwrap();
    assert!(format!("{error:#}").contains("line 2 has invalid bytes"), "{error:#}");
    let named = open_with("l", xml, &encoded(WINDOWS_1252)).unwrap();
    assert_eq!(Vec::from_iter(named.map(brief)), ["2 http://a.test/é"]);
}

#[test]
fn a_mark_or_the_flag_names_the_encoding() {
    let read =
        |bytes: &[u8], encoding| open_with("l", bytes, &encoded(encoding)).unwrap().map(brief).collect::<Vec<_>>();
    assert_eq!(rows("l", utf16("\u{feff}a.test/é\r\n")), ["1 a.test/é"]);
    assert_eq!(read(&utf16("a.test/é"), UTF_16LE), ["1 a.test/é"]);
    assert_eq!(read(b"a.test/\xe9", WINDOWS_1252), ["1 a.test/é"]);
    assert_eq!(read("\u{feff}a.test/é".as_bytes(), WINDOWS_1252), ["1 a.test/é"]);
    assert_eq!(rows("l", "\u{feff}a.test/\u{fffd}"), ["1 a.test/\u{fffd}"]);
}

#[test]
fn invalid_bytes_stop_the_list_after_the_rows_before_them() {
    let lone_surrogate = [utf16("\u{feff}a.test\n"), vec![0, 0xd8], utf16("\nc.test")].concat();
    for list in [
        open("l", b"a.test\nb.test/\xe9\nc.test"),
        open("l", lone_surrogate),
        open_with("l", b"a.test\nb.test/\xff\nc.test", &encoded(SHIFT_JIS)).unwrap(),
    ] {
        let (rows, failure) = until_failure(list);
        assert_eq!(rows, ["1 a.test"]);
        assert!(failure.contains("line 2") && failure.contains("--encoding"), "{failure}");
    }
}

#[test]
fn gzip_members_join_and_a_cut_one_yields_no_cut_url() {
    assert_eq!(rows("l", [gzip("a.test\nb.t"), gzip("est\n")].concat()), ["1 a.test", "2 b.test"]);
    assert_eq!(rows("l", zstd::encode_all(&b"a.test"[..], 1).unwrap()), ["1 a.test"]);
    let packed = gzip("a.test\nb.test/x");
    let (rows, failure) = until_failure(open("l", &packed[..packed.len() - 3]));
    assert_eq!(rows, ["1 a.test"]);
    assert!(failure.contains("cut short or damaged at line 2"), "{failure}");
}

#[test]
fn what_is_not_text_is_refused_with_advice() {
    let advice = |bytes: &[u8]| refusal("l", bytes, &Options::default());
    assert!(advice(b"PK\x03\x04\x14\0").contains("save the sheet as CSV"));
    assert!(advice(b"\xd0\xcf\x11\xe0").contains("save it as .xlsx"));
    assert!(advice(b"\x89PNG\r\n\x1a\n\0\0").contains("binary"));
    assert!(advice(&utf16("\r\na.test\r\n")).contains("--encoding utf-16le"));
    assert!(advice(b"<?xml version=\"1.0\"?>\n").contains("XML"));
}

#[test]
fn overlong_lines_stay_distinct_and_unfetchable() {
    let line = |length, last| format!("http://a.test/{}{last}\n", "x".repeat(length - 15));
    let text =
        [line(MAX_LINE + 1, 'a'), line(MAX_LINE + 1, 'b'), line(MAX_LINE * 5, 'a'), line(MAX_LINE, 'a')].concat();
    let rows: Vec<_> = open("l", text).map(Result::unwrap).collect();
    assert!(
        rows[..3].iter().all(|row| row.fault.is_some() && (MAX_LINE + 1..MAX_LINE + 60).contains(&row.job.url.len()))
    );
    assert_ne!(rows[0].job.url, rows[1].job.url);
    assert!(rows[2].job.url.contains("… (327680 bytes, xxh3 "));
    assert_eq!((&rows[3].fault, rows[3].job.url.len(), rows[3].job.source.as_str()), (&None, MAX_LINE, "l:4"));
}

fn arbitrary_list() -> impl Strategy<Value = Vec<u8>> {
    let pieces = "\n~\n~\r~,~,~;~\t~\"~ ~#~url~Link~sep=~a.test~http://a.test/?x~{\"url\":~}~[~]~](~- ~/~*~\\~\x1b[~é~\u{feff}~1";
    let piece = proptest::sample::select(pieces.split('~').collect::<Vec<_>>());
    prop_oneof![
        1 => prop::collection::vec(any::<u8>(), 0..80),
        5 => prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat().into_bytes()),
    ]
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_bytes_give_ordered_rows_or_an_error(bytes in arbitrary_list(), choice in 0..9usize, is_file: bool) {
        let flags =
            [format(Format::Text), format(Format::Csv), format(Format::Jsonl), column("link"), encoded(UTF_16LE), template("http://a.test/{{url}}")];
        let options = flags.get(choice).cloned().unwrap_or_default();
        let origin = if is_file { Origin::File } else { Origin::Pipe };
        let list = List::start("l.csv", Box::new(Cursor::new(bytes)), origin, &options);
        let rows = Rows::new(list.into_iter().flatten(), &options, |_| {}).filter(Result::is_ok).map(brief);
        let lines: Vec<u64> = rows.map(|row| row.split(' ').next().unwrap().parse().unwrap()).collect();
        prop_assert!(lines.is_sorted());
    }
}
