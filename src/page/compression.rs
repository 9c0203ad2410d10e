//! Undoes a Content-Encoding. A stream that is cut short, or that expands past the size cap, is an error.

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use brotli_decompressor::{BrotliDecoderParameter, Decompressor};
use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};

/// The value of `Accept-Encoding`.
pub const ACCEPTED: &str = "gzip, deflate, br, zstd";

const MAX_LAYERS: usize = 4;
const BUFFER_BYTES: usize = 32 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A window of 128 MiB, which the highest compression level needs. Only as much of it is used as the cap allows.
const ZSTD_WINDOW_LOG: u32 = 27;

#[derive(Debug)]
pub enum Error {
    TooLarge,
    /// The message names the encoding and the cause.
    Corrupt(String),
    Write(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooLarge => formatter.write_str("the body is too large"),
            Self::Corrupt(message) => formatter.write_str(message),
            Self::Write(error) => error.fmt(formatter),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Write(error)
    }
}

type Input<'a> = Box<dyn BufRead + 'a>;
type NewDecoder = for<'a> fn(Input<'a>) -> io::Result<Box<dyn Read + 'a>>;

const DECODERS: [(&str, NewDecoder); 5] =
    [("gzip", gzip), ("x-gzip", gzip), ("deflate", deflate), ("br", brotli), ("zstd", zstd)];

fn decompress(body: &[u8], content_encoding: &str, cap: u64) -> Result<Vec<u8>, Error> {
    let mut plain = Vec::new();
    decompress_into(body, content_encoding, cap, &mut plain).map(|_| plain)
}

/// Decompresses a body that is itself a gzip file of XML, HTML or JSON, such as `feed.xml.gz`. Returns `None` for any
/// other body, including other gzip files.
pub fn gunzip_document(body: &[u8], cap: u64) -> Result<Option<Vec<u8>>, Error> {
    let is_document = body.starts_with(&GZIP_MAGIC) && {
        let mut start = Vec::new();
        // If the file is corrupt, either the start is missing or the error occurs again below.
        let _ = GzDecoder::new(body).take(1024).read_to_end(&mut start);
        let (start, ..) = encoding_rs::UTF_8.decode(&start);
        start.trim_start().starts_with(['<', '{', '['])
    };
    is_document.then(|| decompress(body, "gzip", cap)).transpose()
}

/// Undoes the listed encodings, last first, and returns the number of bytes written. Labels that name no compression,
/// such as `none`, are ignored. `input` must be the body of a complete HTTP message.
pub fn decompress_into(
    input: impl BufRead,
    content_encoding: &str,
    cap: u64,
    out: &mut impl Write,
) -> Result<u64, Error> {
    let labels = content_encoding.rsplit(',').map(str::trim);
    let layers = labels.filter_map(|label| DECODERS.iter().find(|(name, _)| label.eq_ignore_ascii_case(name)));
    let mut input: Input = Box::new(input);
    for (index, &(name, new_decoder)) in layers.enumerate() {
        if input.fill_buf().map_err(|error| read_error(name, error))?.is_empty() {
            break;
        } else if index == MAX_LAYERS {
            return Err(Error::Corrupt(format!("the body is compressed more than {MAX_LAYERS} times")));
        }
        let decoder = new_decoder(input).map_err(|error| read_error(name, error))?;
        input = Box::new(BufReader::with_capacity(BUFFER_BYTES, Layer { name, decoder, bytes_left: cap }));
    }
    let mut written = 0;
    loop {
        let chunk = input.fill_buf().map_err(|error| read_error("stored", error))?;
        let length = chunk.len();
        written += length as u64;
        if written > cap {
            return Err(Error::TooLarge);
        } else if length == 0 {
            return Ok(written);
        }
        out.write_all(chunk).map_err(Error::Write)?;
        input.consume(length);
    }
}

/// Returns the [`Error`] that an inner layer put into `error`, or else blames the encoding `name`.
fn read_error(name: &str, error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::Corrupt(format!("the {name} body is cut short or corrupt: {error}")))
}

/// One decoder. The cap applies to each, because an inner layer can be huge although the final result is small.
struct Layer<'a> {
    name: &'static str,
    decoder: Box<dyn Read + 'a>,
    bytes_left: u64,
}

impl Read for Layer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer).map_err(|error| io::Error::other(read_error(self.name, error)))?;
        self.bytes_left =
            self.bytes_left.checked_sub(length as u64).ok_or_else(|| io::Error::other(Error::TooLarge))?;
        Ok(length)
    }
}

fn gzip(input: Input<'_>) -> io::Result<Box<dyn Read + '_>> {
    Ok(Box::new(GzipMembers(Some(GzDecoder::new(input)))))
}

/// Reads gzip members one after another, and ignores what follows the last, such as a script's stray newline.
struct GzipMembers<'a>(Option<GzDecoder<Input<'a>>>);

impl Read for GzipMembers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            match member.read(buffer) {
                Ok(0) if !buffer.is_empty() => {}
                // Only the trailer is missing, which browsers accept. If the compressed data is cut short, flate2's
                // error has a message.
                Err(error)
                    if error.kind() == ErrorKind::UnexpectedEof
                        && error.get_ref().is_none()
                        && member.header().is_some() => {}
                result => return result,
            }
            let rest = member.get_mut().fill_buf()?;
            let has_another = rest.starts_with(&GZIP_MAGIC) || rest == &GZIP_MAGIC[..1];
            self.0 = self.0.take().filter(|_| has_another).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// The standard asks for a zlib header, which many servers leave out.
fn deflate(mut input: Input<'_>) -> io::Result<Box<dyn Read + '_>> {
    let mut header = [0; 2];
    input.read_exact(&mut header)?;
    let is_zlib = header[0] & 0x8f == 8 && u16::from_be_bytes(header).is_multiple_of(31);
    let input = io::Cursor::new(header).chain(input);
    Ok(if is_zlib { Box::new(ZlibDecoder::new(input)) } else { Box::new(DeflateDecoder::new(input)) })
}

fn brotli(input: Input<'_>) -> io::Result<Box<dyn Read + '_>> {
    let mut decoder = Decompressor::new(input, 8 << 10);
    // The large-window extension is not part of `br`, and would let a few bytes allocate 1 GiB.
    decoder.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
    Ok(Box::new(decoder))
}

fn zstd(input: Input<'_>) -> io::Result<Box<dyn Read + '_>> {
    let mut decoder = zstd::Decoder::with_buffer(input)?;
    decoder.window_log_max(ZSTD_WINDOW_LOG)?;
    Ok(Box::new(decoder))
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
    use proptest::prelude::*;

    use super::*;

    fn is_too_large(result: Result<Vec<u8>, Error>) -> bool {
        matches!(result, Err(Error::TooLarge))
    }

    const PAGE: &[u8] = b"<h1>Tea and cake</h1><p>Tea and cake, and then more tea.</p>";

    fn drain(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn gzipped(plain: &[u8]) -> Vec<u8> {
        drain(GzEncoder::new(plain, Compression::fast()))
    }

    fn in_every_coding(plain: &[u8]) -> [(&'static str, Vec<u8>); 6] {
        [
            ("gzip", gzipped(plain)),
            ("X-GZip", gzipped(plain)),
            ("deflate", drain(ZlibEncoder::new(plain, Compression::fast()))),
            ("deflate", drain(DeflateEncoder::new(plain, Compression::fast()))),
            ("br", drain(brotli::CompressorReader::new(plain, 4096, 2, 18))),
            (" zstd ", zstd::encode_all(plain, 1).unwrap()),
        ]
    }

    #[test]
    fn every_coding_unpacks_up_to_the_cap_and_no_further() {
        let plain = PAGE.repeat(2000);
        for (label, packed) in in_every_coding(&plain).into_iter().chain([("identity", plain.clone())]) {
            assert_eq!(decompress(&packed, label, plain.len() as u64).unwrap(), plain, "{label}");
            assert!(is_too_large(decompress(&packed, label, plain.len() as u64 - 1)), "{label}");
        }
    }

    #[test]
    fn a_stream_cut_at_any_byte_is_an_error() {
        for (label, packed) in in_every_coding(PAGE) {
            let trailer = if label.to_lowercase().ends_with("gzip") { 8 } else { 0 };
            for cut in 1..packed.len() - trailer {
                let outcome = decompress(&packed[..cut], label, 1000);
                assert!(matches!(outcome, Err(Error::Corrupt(_))), "{label} cut at {cut}: {outcome:?}");
            }
        }
    }

    #[test]
    fn gzip_may_lack_its_trailer_but_not_have_a_wrong_one() {
        let mut packed = gzipped(PAGE);
        for missing in 1..=8 {
            assert_eq!(decompress(&packed[..packed.len() - missing], "gzip", 1000).unwrap(), PAGE);
        }
        *packed.last_mut().unwrap() ^= 1;
        assert!(matches!(decompress(&packed, "gzip", 1000), Err(Error::Corrupt(_))));
    }

    #[test]
    fn input_can_arrive_a_byte_at_a_time_and_write_errors_are_kept_apart() {
        for (label, packed) in in_every_coding(PAGE) {
            let mut out = Vec::new();
            let length = decompress_into(BufReader::with_capacity(1, &packed[..]), label, 1000, &mut out).unwrap();
            assert_eq!((length, &out[..]), (PAGE.len() as u64, PAGE), "{label}");
            assert!(matches!(decompress_into(&packed[..], label, 1000, &mut &mut [0; 5][..]), Err(Error::Write(_))));
        }
    }

    #[test]
    fn only_gzip_files_that_hold_a_document_are_opened() {
        assert_eq!(gunzip_document(&gzipped(PAGE), 1000).unwrap().unwrap(), PAGE);
        assert!(matches!(gunzip_document(&gzipped(PAGE), 10), Err(Error::TooLarge)));
        for other in [PAGE.to_vec(), gzipped(b"archive/\0\0\0"), GZIP_MAGIC.to_vec()] {
            assert!(gunzip_document(&other, 1).unwrap().is_none());
        }
    }

    #[test]
    fn gzip_members_are_joined_and_junk_after_them_is_ignored() {
        let first = gzipped(&PAGE[..9]);
        let second = gzipped(&PAGE[9..]);
        let whole = [&first[..], &second, b"\r\n<!-- cached -->"].concat();
        assert_eq!(decompress(&whole, "gzip", u64::MAX).unwrap(), PAGE);
        assert!(is_too_large(decompress(&whole, "gzip", 20)));
        for cut in 1..second.len() - 8 {
            assert!(decompress(&whole[..first.len() + cut], "gzip", 1000).is_err(), "cut at {cut}");
        }
    }

    #[test]
    fn stacked_codings_are_undone_last_first_up_to_a_limit() {
        let packed = zstd::encode_all(&gzipped(PAGE)[..], 1).unwrap();
        assert_eq!(decompress(&packed, "gzip, identity,zstd", 1000).unwrap(), PAGE);
        let five_layers = (0..5).fold(PAGE.to_vec(), |body, _| gzipped(&body));
        assert!(matches!(decompress(&five_layers, &"gzip,".repeat(5), 1000), Err(Error::Corrupt(_))));
    }

    #[test]
    fn odd_labels_and_empty_bodies_pass_through() {
        for label in ["", "none", "UTF-8"] {
            assert_eq!(decompress(PAGE, label, 1000).unwrap(), PAGE);
        }
        assert_eq!(decompress(&[], ACCEPTED, 0).unwrap(), b"");
    }

    #[test]
    fn a_brotli_window_beyond_the_standard_is_refused() {
        let params = brotli::enc::BrotliEncoderParams { large_window: true, lgwin: 25, quality: 3, ..<_>::default() };
        let packed = drain(brotli::CompressorReader::with_params(PAGE, 4096, &params));
        assert!(matches!(decompress(&packed, "br", 1000), Err(Error::Corrupt(_))));
    }

    #[test]
    fn arbitrary_bytes_stay_within_the_cap() {
        let samples = in_every_coding(PAGE);
        proptest!(crate::seeded_cases(), |(noise: Vec<u8>, kept in 0..30usize)| {
            for (label, packed) in &samples {
                let body = decompress(&[&packed[..kept], &noise].concat(), label, 50);
                prop_assert!(body.unwrap_or_default().len() <= 50);
            }
        });
    }
}
