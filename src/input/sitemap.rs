//! Streams the URLs out of a sitemap, a sitemap index, a text sitemap, or an RSS or Atom feed, gzipped or not.

#[cfg(test)]
mod tests;

use std::io::{self, BufRead, BufReader, Cursor, Read, Take};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::xml::{MAX_PIECE_BYTES, Parser, append_text, attribute};
use crate::job::MAX_LINE;
use crate::text::safe_excerpt;

/// Twice the protocol's 50 MiB, since real sitemaps overshoot it. This is what stops a gzip bomb.
const MAX_UNPACKED_BYTES: u64 = 100 << 20;
/// Enough for a byte-order mark, blank lines and an XML declaration.
const HEAD_BYTES: u64 = 1024;

type Bytes<'a> = Box<dyn BufRead + Send + 'a>;

/// A URL as the document gives it. It may be relative, or invalid.
#[derive(Clone, Debug, PartialEq)]
pub enum SitemapEntry {
    Page(String),
    /// Another sitemap, listed by an index.
    Sitemap(String),
}

pub type SitemapEntries<'a> = Box<dyn Iterator<Item = Result<SitemapEntry>> + Send + 'a>;

/// Reads a reply's body, whatever its content type. The error says that it is not a sitemap. An error from the iterator
/// says that the rest is cut short, damaged or too large, and is its last item.
pub fn entries<'a>(body: impl BufRead + Send + 'a) -> Result<SitemapEntries<'a>> {
    entries_within(body, MAX_UNPACKED_BYTES)
}

fn entries_within<'a>(body: impl BufRead + Send + 'a, max_bytes: u64) -> Result<SitemapEntries<'a>> {
    let (head, mut body) = peek(Box::new(body))?;
    if head.starts_with(b"\x1f\x8b") {
        body = Box::new(BufReader::new(MultiGzDecoder::new(body)));
    }
    let (head, text) = peek(decode(Box::new(BufReader::new(SizeLimit(body.take(max_bytes + 1)))), None)?)?;
    if head.trim_ascii_start().starts_with(b"<") {
        return Ok(Box::new(XmlSitemap::from_utf8(text)?));
    }
    let mut lines =
        text_lines(text).filter(|line| !matches!(line, Ok(line) if line.is_empty() || line.starts_with('#')));
    let first = lines.next().context("it is not a sitemap: it is empty")??;
    ensure!(is_absolute(&first), "it is not a sitemap: it is neither XML nor a list of URLs");
    let urls = std::iter::once(Ok(first)).chain(lines).filter(|line| line.as_ref().map_or(true, |it| is_absolute(it)));
    Ok(Box::new(urls.map(|url| url.map(SitemapEntry::Page))))
}

fn is_absolute(url: &str) -> bool {
    let starts_with = |start: &str| url.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
    starts_with("http://") || starts_with("https://")
}

/// The first bytes, and a reader that still has them.
fn peek(mut bytes: Bytes<'_>) -> Result<(Vec<u8>, Bytes<'_>)> {
    let mut head = Vec::new();
    bytes.by_ref().take(HEAD_BYTES).read_to_end(&mut head).context("cannot read the sitemap")?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// Converts to UTF-8 from the encoding that a byte-order mark, the user or the XML declaration names.
fn decode<'a>(bytes: Bytes<'a>, chosen: Option<&'static Encoding>) -> Result<Bytes<'a>> {
    let (head, bytes) = peek(bytes)?;
    let declared = match Reader::from_str(String::from_utf8_lossy(&head).trim_start()).read_event() {
        // A declaration that can be read as ASCII is wrong if it says UTF-16.
        Ok(Event::Decl(declaration)) => declaration.encoder().map(Encoding::output_encoding),
        _ => None,
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(chosen.or(declared).or(Some(UTF_8))).bom_override(true).strip_bom(true);
    Ok(Box::new(BufReader::new(decoder.build(bytes))))
}

/// Fails where `Take` would silently end.
struct SizeLimit<R>(Take<R>);

impl<R: Read> Read for SizeLimit<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if self.0.limit() == 0 {
            return Err(io::Error::other("it unpacks to more than 100 MiB, and the sitemap protocol allows 50"));
        }
        Ok(count)
    }
}

/// Trimmed lines, which end after an error.
fn text_lines(text: Bytes<'_>) -> impl Iterator<Item = Result<String>> + Send {
    let mut text = Some(text);
    std::iter::from_fn(move || {
        let mut line = String::new();
        let failure = match text.as_mut()?.take(MAX_PIECE_BYTES).read_line(&mut line) {
            Ok(0) => return None,
            Ok(length) if length as u64 == MAX_PIECE_BYTES => anyhow!("it has a line of more than 16 MiB"),
            Ok(_) => return Some(Ok(line.trim().to_owned())),
            Err(cause) => cause.into(),
        };
        text = None;
        Some(Err(failure.context("cannot read the sitemap")))
    })
}

/// The two kinds of XML that list URLs.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Sitemap,
    Feed,
}

impl Dialect {
    fn of_root(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "urlset" | "sitemapindex" => Some(Self::Sitemap),
            "rss" | "rdf" | "feed" => Some(Self::Feed),
            _ => None,
        }
    }

    /// How to read an element that stands for one URL. It counts at any depth, since generators nest whole sitemaps.
    fn item(self, name: &str) -> Option<fn(String) -> SitemapEntry> {
        match (self, name.to_ascii_lowercase().as_str()) {
            (Self::Sitemap, "url") => Some(entry_in_urlset),
            (Self::Sitemap, "sitemap") => Some(SitemapEntry::Sitemap),
            (Self::Feed, "item" | "entry") => Some(SitemapEntry::Page),
            _ => None,
        }
    }

    /// The item's child that holds the URL.
    fn link(self) -> &'static str {
        if self == Self::Sitemap { "loc" } else { "link" }
    }
}

/// Some sites write their index as a `urlset`.
fn entry_in_urlset(url: String) -> SitemapEntry {
    let after_scheme = url.split_once("//").map_or(url.as_str(), |(_, rest)| rest.trim_start_matches(|c| c != '/'));
    let path = after_scheme.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    let is_named_like_a_sitemap = path.trim_end_matches(".gz").ends_with(".xml") && path.contains("sitemap");
    if is_named_like_a_sitemap { SitemapEntry::Sitemap(url) } else { SitemapEntry::Page(url) }
}

/// The entries of an XML sitemap or feed.
pub struct XmlSitemap<'a> {
    parser: Parser<Bytes<'a>>,
    dialect: Dialect,
    has_ended: bool,
}

impl<'a> XmlSitemap<'a> {
    /// Reads an unpacked document of any size, as a local file may be.
    pub fn new(bytes: impl BufRead + Send + 'a, encoding: Option<&'static Encoding>) -> Result<Self> {
        Self::from_utf8(decode(Box::new(bytes), encoding)?)
    }

    fn from_utf8(text: Bytes<'a>) -> Result<Self> {
        let mut parser = Parser::new(text);
        let root = loop {
            match parser.next().context("it is not a sitemap")? {
                Event::Start(root) => break root.local_name().as_ref().to_owned(),
                Event::Eof => bail!("it is not a sitemap: it has no XML element"),
                _ => {}
            }
        };
        let dialect = Dialect::of_root(&root).with_context(|| {
            format!(
                "it is not a sitemap: it starts with <{}>, not <urlset>, <sitemapindex>, <rss> or <feed>",
                safe_excerpt(&root)
            )
        })?;
        Ok(Self { parser, dialect, has_ended: false })
    }

    /// The line on which the last entry ended.
    pub fn line(&self) -> u64 {
        self.parser.line()
    }

    fn next_entry(&mut self) -> Result<Option<SitemapEntry>> {
        while self.parser.depth() > 0 || self.starts_another_document() {
            if let Event::Start(tag) = self.parser.next()?
                && let Some(entry) = self.dialect.item(tag.local_name().as_ref())
            {
                let prefix = prefix(&tag).to_owned();
                if let Some(url) = self.read_item(&prefix)? {
                    return Ok(Some(entry(url)));
                }
            }
        }
        Ok(None)
    }

    /// Several sitemaps may be joined in one file. Anything else after the root element is ignored, since caches and
    /// hosts append comments and scripts there.
    fn starts_another_document(&mut self) -> bool {
        loop {
            match self.parser.next() {
                Ok(Event::Start(tag)) => return Dialect::of_root(tag.local_name().as_ref()) == Some(self.dialect),
                Ok(Event::Eof) | Err(_) => return false,
                Ok(_) => {}
            }
        }
    }

    /// Reads to the end of an item. Children with another prefix, such as `image:loc`, belong to extensions.
    fn read_item(&mut self, item_prefix: &str) -> Result<Option<String>> {
        let inside_item = self.parser.depth();
        let mut link = None;
        let mut permalink = None;
        while self.parser.depth() >= inside_item {
            let is_child = self.parser.depth() == inside_item;
            let Event::Start(tag) = self.parser.next()? else { continue };
            if !is_child || link.is_some() || prefix(&tag) != item_prefix {
                continue;
            }
            let is_named = |name| tag.local_name().as_ref().eq_ignore_ascii_case(name);
            if is_named(self.dialect.link()) && attribute(&tag, "rel").is_none_or(|rel| rel == "alternate") {
                let url = attribute(&tag, "href").map_or_else(|| read_text(&mut self.parser), Ok)?;
                link = Some(url).filter(|url| !url.is_empty());
            } else if is_named("guid") && attribute(&tag, "isPermaLink").is_none_or(|value| value != "false") {
                // In RSS, an item without a link may have its URL as its identifier.
                permalink = Some(read_text(&mut self.parser)?).filter(|url| is_absolute(url));
            }
        }
        Ok(link.or(permalink))
    }
}

impl Iterator for XmlSitemap<'_> {
    type Item = Result<SitemapEntry>;

    fn next(&mut self) -> Option<Result<SitemapEntry>> {
        if self.has_ended {
            return None;
        }
        let entry = self.next_entry().with_context(|| format!("cannot read the sitemap past line {}", self.line()));
        self.has_ended = !matches!(entry, Ok(Some(_)));
        entry.transpose()
    }
}

fn prefix<'t>(tag: &'t BytesStart) -> &'t str {
    tag.name().0.split_once(':').map_or("", |(prefix, _)| prefix)
}

/// The trimmed text up to the end of the element that has just started.
fn read_text(parser: &mut Parser<Bytes>) -> Result<String> {
    let inside = parser.depth();
    let mut text = String::new();
    while parser.depth() >= inside {
        append_text(&parser.next()?, &mut text);
        ensure!(text.len() <= MAX_LINE, "it has a URL of more than 64 KiB");
    }
    Ok(text.trim().to_owned())
}
