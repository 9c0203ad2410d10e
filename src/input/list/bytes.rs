//! From a list's bytes to UTF-8: unpacks gzip, refuses what is not text, and decodes.

use std::io::{self, Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

type Bytes = Box<dyn Read + Send>;

const WORKBOOK: &str = "it is a workbook or a zip archive: save the sheet as CSV UTF-8, or unpack the archive";
const PACKED: &str = "of compressed files only gzip is read: unpack it first";
const DOCUMENT: &str = "it is a document, not a list: save its URLs as plain text, one a line";
const UTF_32: &str = "it is in UTF-32: save it as UTF-8";
const SIGNATURES: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", WORKBOOK),
    (b"\xd0\xcf\x11\xe0", WORKBOOK),
    (b"\x28\xb5\x2f\xfd", PACKED),
    (b"\xfd7zX", PACKED),
    (b"BZh9", PACKED),
    (b"%PDF", DOCUMENT),
    (b"{\\rt", DOCUMENT),
    (b"\xff\xfe\0\0", UTF_32),
];

pub struct Decoded {
    /// A list in UTF-8 passes unchecked. In any other encoding, invalid bytes have become U+FFFD.
    pub utf8: Bytes,
    pub from: &'static Encoding,
}

pub fn decode(bytes: Bytes, named: Option<&'static Encoding>) -> Result<Decoded> {
    let (mut head, mut bytes) = peek(bytes)?;
    if head.starts_with(b"\x1f\x8b") {
        (head, bytes) = peek(Box::new(MultiGzDecoder::new(bytes))).context("its gzip data is cut short or damaged")?;
    }
    let from = Encoding::for_bom(&head).map(|(marked, _)| marked).or(named).unwrap_or(UTF_8);
    refuse_binary(&head, from)?;
    let other = if from == UTF_8 { None } else { Some(from) };
    let utf8 = DecodeReaderBytesBuilder::new().encoding(other).utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(Decoded { utf8: Box::new(utf8), from })
}

/// The first bytes, and a reader that still has them. It waits for four, which no line with a URL is short of.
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
    if let Some((_, advice)) = SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)) {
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
