//! What a crawl needs to know of every page, read in one pass.

use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::budget::TooComplex;
use super::document::{Document, Parse};
use super::reader::Reader;
use super::tag::Tag;
use super::tree::{NodeId, ROOT};

#[derive(Default)]
pub struct Overview {
    /// A hash of the title and the text, without white space. `None` if there is no text.
    pub text: Option<u64>,
    pub canonical: Option<Url>,
    /// The `name` and `content` of each `<meta>` tag that may forbid following links.
    pub robots_tags: Vec<(String, String)>,
}

impl Document<'_> {
    pub fn overview(&self) -> Result<Overview, TooComplex> {
        if self.is_plain_text() || self.as_json().is_some() {
            return Ok(Overview::default());
        }
        self.read(Parse::WholePage, |reader| {
            let tree = reader.tree;
            let mut overview = Overview::default();
            let mut text = Vec::new();
            for id in tree.descendants(ROOT) {
                let node = tree.node(id);
                if node.is_text() && !matches!(tree.node(tree.parent(id)).tag, Tag::Script | Tag::Style) {
                    text.extend_from_slice(tree.content(id).as_bytes());
                } else if node.is_element() && node.tag == Tag::Metadata {
                    self.read_metadata(reader, id, &mut overview);
                }
            }
            remove_white_space(&mut text);
            overview.text = (!text.is_empty()).then(|| xxh3_64(&text));
            Ok(overview)
        })
    }

    fn read_metadata(&self, reader: &Reader, id: NodeId, overview: &mut Overview) {
        let attribute = |name| reader.attribute(id, name);
        if attribute("rel").is_some_and(|rel| rel.trim().eq_ignore_ascii_case("canonical")) {
            let url = || self.link_url(reader.base_url(), &attribute("href")?);
            overview.canonical = overview.canonical.take().or_else(url);
        } else if let Some((name, content)) = attribute("name").zip(attribute("content"))
            && content.as_bytes().windows(2).any(|pair| pair.eq_ignore_ascii_case(b"no"))
        {
            overview.robots_tags.push((name.trim().to_ascii_lowercase(), content.into()));
        }
    }
}

/// This is several times as fast as `retain`, which mispredicts a branch for each word.
fn remove_white_space(text: &mut Vec<u8>) {
    let mut kept = 0;
    for index in 0..text.len() {
        let byte = text[index];
        text[kept] = byte;
        kept += usize::from(!byte.is_ascii_whitespace());
    }
    text.truncate(kept);
}
