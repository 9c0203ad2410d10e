//! Headers and bodies as HTTP/1.1 writes them. The header of a WARC record has the same syntax.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use http::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};

pub const MAX_HEAD: u64 = 1 << 20;

/// A first line, and the fields after it.
pub struct Head {
    pub first_line: String,
    pub fields: HeaderMap,
}

pub fn invalid(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

impl Head {
    /// Reads up to the empty line. A line that is no field is left out, as it is in a reply from a server.
    pub fn read(input: &mut dyn BufRead) -> io::Result<Self> {
        let mut input = input.take(MAX_HEAD);
        let mut unfolded = Vec::with_capacity(512);
        let mut line = Vec::with_capacity(128);
        loop {
            line.clear();
            input.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                return Err(if input.limit() == 0 {
                    invalid("a header is over 1 MiB")
                } else {
                    ErrorKind::UnexpectedEof.into()
                });
            }
            if line.trim_ascii().is_empty() {
                break;
            } else if !unfolded.is_empty() {
                unfolded.push(if matches!(line[0], b' ' | b'\t') { b' ' } else { b'\n' });
            }
            unfolded.extend_from_slice(line.trim_ascii());
        }
        let mut lines = unfolded.split(|&byte| byte == b'\n');
        let first_line = String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned();
        let mut fields = HeaderMap::with_capacity(12);
        for (name, value) in lines.filter_map(field) {
            fields.try_append(name, value).map_err(|_| invalid("a header has too many fields"))?;
        }
        Ok(Self { first_line, fields })
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.fields.get(name)?.as_bytes()).ok()
    }

    pub fn content_length(&self) -> Option<u64> {
        self.text(CONTENT_LENGTH.as_str())?.parse().ok()
    }

    /// The status, if this is the head of a response.
    pub fn status(&self) -> Option<u16> {
        self.first_line.strip_prefix("HTTP/")?.split_whitespace().nth(1)?.parse().ok()
    }

    /// Copies the body that follows this head to `out`, without its chunked encoding. Returns its length.
    pub fn copy_body(&self, input: &mut dyn BufRead, out: &mut dyn Write) -> io::Result<u64> {
        let is_chunked = self.text(TRANSFER_ENCODING.as_str()).is_some_and(|it| it.to_lowercase().contains("chunked"));
        if !is_chunked {
            return copy_buffers(input, out);
        }
        let mut len = 0;
        loop {
            let mut line = Vec::new();
            input.take(1024).read_until(b'\n', &mut line)?;
            match chunk_size(&line) {
                Some(0) => return Ok(len),
                Some(size) if io::copy(&mut input.take(size), out)? == size => len += size,
                // Some crawlers store the body without its chunks, and keep the header.
                None if len == 0 => return io::copy(&mut line.chain(input), out),
                _ => return Err(invalid("its chunked body is incomplete")),
            }
            input.skip_until(b'\n')?;
        }
    }
}

/// `io::copy` would pass the bytes through a small buffer of its own, and so split up a body that is there in one piece.
fn copy_buffers(input: &mut dyn BufRead, out: &mut dyn Write) -> io::Result<u64> {
    let mut len = 0;
    while let buffer @ [_, ..] = input.fill_buf()? {
        let buffer_len = buffer.len();
        out.write_all(buffer)?;
        input.consume(buffer_len);
        len += buffer_len as u64;
    }
    Ok(len)
}

fn field(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(memchr::memchr(b':', line)?);
    Some((name.trim_ascii().try_into().ok()?, value[1..].trim_ascii().try_into().ok()?))
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let size = str::from_utf8(line.strip_suffix(b"\r\n")?).ok()?.split(';').next()?;
    u64::from_str_radix(size.trim(), 16).ok()
}

/// The head of a response, with the empty line after it.
pub fn response_head(status: u16, fields: &HeaderMap, body_len: u64) -> Vec<u8> {
    let reason = http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    let mut head = format!("HTTP/1.1 {status} {}\r\n", reason.unwrap_or("Unknown")).into_bytes();
    for (name, value) in fields {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(format!("content-length: {body_len}\r\n\r\n").bytes());
    head
}
