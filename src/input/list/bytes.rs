//! Unpacks a list, and tells text from workbooks, XML and binary files by their first bytes.

use std::io::{self, Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::options::{Format, Options};

pub type Bytes = Box<dyn Read + Send>;

const OLD_WORKBOOK: &str = "it is an .xls workbook, or has a password: save it as .xlsx or CSV UTF-8, without one";
const ARCHIVE: &str = "of compressed files only gzip and zstd are read: unpack it first";
const DOCUMENT: &str = "it is a document, not a list: save its URLs as plain text, one a line";
const UTF_32: &str = "it is in UTF-32: save it as UTF-8";
/// The first bytes of files that cannot be read, and the advice for each.
const REFUSED: [(&[u8], &str); 6] = [
    (b"\xd0\xcf\x11\xe0", OLD_WORKBOOK),
    (b"\xfd7zX", ARCHIVE),
    (b"BZh9", ARCHIVE),
    (b"%PDF", DOCUMENT),
    (b"{\\rt", DOCUMENT),
    (b"\xff\xfe\0\0", UTF_32),
];
/// A list may start with `<https://…>`, so `<` alone does not mean markup.
const MARKUP: [&str; 8] = ["<?xml", "<!", "<html", "<urlset", "<sitemapindex", "<rss", "<feed ", "<feed>"];

pub enum Content {
    Text(Decoded),
    Zip(Bytes),
    /// HTML or XML, not yet decoded.
    Markup(Bytes),
}

pub struct Decoded {
    /// A list in UTF-8 passes unchecked. In any other encoding, invalid bytes have become U+FFFD.
    pub utf8: Bytes,
    pub from: &'static Encoding,
}

pub fn identify(bytes: Bytes, options: &Options) -> Result<Content> {
    let (mut head, mut bytes) = peek(bytes)?;
    if head.starts_with(b"\x1f\x8b") {
        (head, bytes) = peek(Box::new(MultiGzDecoder::new(bytes))).context("its gzip data is cut short or damaged")?;
    } else if head.starts_with(b"\x28\xb5\x2f\xfd") {
        (head, bytes) = peek(Box::new(zstd::Decoder::new(bytes)?)).context("its zstd data is cut short or damaged")?;
    }
    if head.starts_with(b"PK\x03\x04") {
        return Ok(Content::Zip(bytes));
    }
    let from = Encoding::for_bom(&head).map(|(marked, _)| marked).or(options.encoding).unwrap_or(UTF_8);
    refuse_binary(&head, from)?;
    let start = from.decode_with_bom_removal(&head[..head.len().min(256)]).0.trim_start().to_lowercase();
    if MARKUP.iter().any(|tag| start.starts_with(tag)) && options.format != Some(Format::Text) {
        return Ok(Content::Markup(bytes));
    }
    let other = if from == UTF_8 { None } else { Some(from) };
    let utf8 = DecodeReaderBytesBuilder::new().encoding(other).utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(Content::Text(Decoded { utf8: Box::new(utf8), from }))
}

/// The first bytes, and a reader that still has them. It waits for four, the length of the longest signature.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = vec![0; 64 * 1024];
    let mut filled = 0;
    while filled < 4 {
        match bytes.read(&mut head[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    head.truncate(filled);
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

fn refuse_binary(head: &[u8], encoding: &'static Encoding) -> Result<()> {
    if let Some((_, advice)) = REFUSED.iter().find(|(signature, _)| head.starts_with(signature)) {
        bail!(*advice);
    }
    // One stray NUL, or some further down a text, is at most a bad line.
    let early_nuls = head.iter().take(32).filter(|&&byte| byte == 0).count();
    let not_utf8 = str::from_utf8(head).is_err_and(|cause| cause.error_len().is_some());
    let binary = early_nuls > 1 || (not_utf8 && head.contains(&0));
    ensure!(
        !binary || [UTF_16LE, UTF_16BE].contains(&encoding),
        "it is binary, not text: save the list as plain text or CSV UTF-8, or if it is UTF-16 without a byte-order \
         mark, pass --encoding utf-16le or --encoding utf-16be"
    );
    Ok(())
}
