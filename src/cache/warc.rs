//! One WARC record: a header, a block of known length and two line breaks. In a `.gz` file, each is its own gzip member.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;

use super::message::{Head, invalid};

pub const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
pub const SIGNATURE: &str = "WARC/";
/// Our own field in a response record, with its request's keys. A request's body may be secret, so it is not stored.
pub const REQUEST_KEY: &str = "Scrape-Request-Key";
/// Our own field, so that the links of a cached public page reach no private address either.
pub const ADDRESS_SPACE: &str = "Scrape-Address-Space";

/// Reads the record at the start of `file`, and no further. `read` gets its header and its block.
pub fn read_record<T>(
    file: &mut impl BufRead,
    is_gzip: bool,
    read: impl FnOnce(&Head, &mut dyn BufRead) -> io::Result<T>,
) -> io::Result<T> {
    if !is_gzip {
        return read_plain(file, read);
    }
    let mut member = BufReader::with_capacity(32 << 10, GzDecoder::new(file));
    let value = read_plain(&mut member, read)?;
    // Reaching the member's end also verifies its checksum.
    if member.fill_buf()?.is_empty() {
        return Ok(value);
    }
    Err(invalid(
        "one gzip member holds more than a record; if the file was compressed as a whole, run warcio recompress",
    ))
}

fn read_plain<T>(
    file: &mut impl BufRead,
    read: impl FnOnce(&Head, &mut dyn BufRead) -> io::Result<T>,
) -> io::Result<T> {
    let start = file.fill_buf()?;
    if !start.starts_with(SIGNATURE.as_bytes()) && !SIGNATURE.as_bytes().starts_with(start) {
        return Err(invalid("it does not begin with WARC/"));
    }
    let head = Head::read(file)?;
    let mut block = file.take(head.content_length().ok_or_else(|| invalid("it has no Content-Length"))?);
    let value = read(&head, &mut block)?;
    io::copy(&mut block, &mut io::sink())?;
    if block.limit() > 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    while let [b'\r' | b'\n', ..] = file.fill_buf()? {
        file.consume(1);
    }
    Ok(value)
}

/// A record of this type as one gzip member. `fields` are further lines of its header, and `fill` writes its block.
pub fn write_record<E: From<io::Error>>(
    kind: &str,
    date: Timestamp,
    fields: &[(&str, &str)],
    block_len: u64,
    fill: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<Vec<u8>, E> {
    let fields: String = fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let id = random_uuid();
    let head = format!(
        "WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Record-ID: <urn:uuid:{id}>\r\nWARC-Date: {date:.3}\r\n{fields}\
         Content-Length: {block_len}\r\n\r\n"
    );
    let mut member = GzEncoder::new(Vec::new(), Compression::new(3));
    member.write_all(head.as_bytes())?;
    fill(&mut member)?;
    member.write_all(b"\r\n\r\n")?;
    Ok(member.finish()?)
}

/// RFC 9562, version 4.
fn random_uuid() -> String {
    let bits = rand::random::<u128>() & !(0xf << 76 | 0b11 << 62) | 4 << 76 | 0b10 << 62;
    let digits = format!("{bits:032x}");
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}
