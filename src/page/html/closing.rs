//! The streaming parser's rules for which open elements a tag closes.

use super::open_elements::{OpenElements, Outcome, Unsupported, require};
use crate::page::tag::Tag;

/// Links do not nest.
pub fn close_previous_link(open: &mut OpenElements) -> Outcome {
    open.pop_if(Tag::A);
    require(open.find(|element| element.tag == Tag::A, Tag::isolates_formatting).is_none())
}

/// Closes and implies elements until the current one is the right parent for `part`.
pub fn prepare_table_for(open: &mut OpenElements, part: Tag) -> Outcome {
    loop {
        let is_context = |tag: Tag| tag == Tag::Table || tag.is_table_part();
        let is_boundary = |tag| matches!(tag, Tag::Template | Tag::Noscript);
        let index = open.find(|element| is_context(element.tag), is_boundary).ok_or(Unsupported)?;
        match (open.at(index).tag, part) {
            (Tag::Table, Tag::Caption | Tag::Colgroup | Tag::TableSection)
            | (Tag::Colgroup, Tag::Col)
            | (Tag::TableSection, Tag::Row)
            | (Tag::Row, Tag::Cell) => return Ok(()),
            (Tag::Table, Tag::Col) => open.push_implied(Tag::Colgroup),
            (Tag::Table, _) => open.push_implied(Tag::TableSection),
            (Tag::TableSection, Tag::Cell) => open.push_implied(Tag::Row),
            _ => open.close(index)?,
        }
    }
}

/// Handles an end tag inside SVG or MathML.
pub fn close_foreign(open: &mut OpenElements, name: &[u8]) -> Outcome {
    let index = open.find(|element| !element.is_foreign || element.is_named(name), |_| false);
    open.truncate(index.filter(|&index| open.at(index).is_foreign).ok_or(Unsupported)?);
    Ok(())
}

/// Closes the element that an end tag refers to, with those inside it. The tag is ignored if there is none in reach.
pub fn close_for_end_tag(open: &mut OpenElements, tag: Tag, name: &[u8]) -> Outcome {
    let current = open.current().tag;
    let mut find_named = |is_boundary: fn(Tag) -> bool| open.find(|element| element.is_named(name), is_boundary);
    let to_close = match tag {
        // Whatever follows these still goes into the body.
        Tag::Html | Tag::Head | Tag::Body => None,
        _ if tag == Tag::Table || tag.is_table_part() => {
            let index = find_named(|tag| matches!(tag, Tag::Table | Tag::Template | Tag::Noscript));
            require(index.is_some() || current != Tag::Colgroup)?;
            index
        }
        Tag::Template => find_named(|tag| tag == Tag::Noscript),
        Tag::ListItem => find_named(|tag| tag.limits_scope() || tag == Tag::List),
        Tag::Div | Tag::Block | Tag::PlainBlock | Tag::List | Tag::Definition => find_named(Tag::limits_scope),
        Tag::Pre | Tag::Button | Tag::Select | Tag::Object => find_named(Tag::limits_scope),
        Tag::A | Tag::Formatting => {
            let index = find_named(Tag::isolates_formatting);
            require(index.is_none() || (tag == Tag::A && index == find_named(Tag::is_special)))?;
            index
        }
        Tag::Heading => open.find(|element| element.tag == tag, Tag::limits_scope),
        Tag::P => open.find_paragraph().or_else(|| {
            open.push_implied(Tag::P);
            Some(open.depth() - 1)
        }),
        _ => find_named(Tag::is_special),
    };
    open.close_if_found(to_close)
}
