//! Counts the attributes of a tag that html5ever's tokenizer has not finished reading.
//!
//! That tokenizer compares each attribute with all the earlier ones, which is quadratic, and has no limit of its own.
//! It does not report where the tag began, so every `<` is tracked as a possible start. Candidates that reach the same
//! state are merged.

/// The states of the HTML standard's tokenizer within a tag.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    TagName,
    BeforeName,
    Name,
    AfterName,
    BeforeValue,
    Quoted(u8),
    Unquoted,
}

impl State {
    /// `None` when the tag ends, or the `<` did not start a tag.
    fn after(self, byte: u8) -> Option<Self> {
        let space = byte.is_ascii_whitespace();
        Some(match (self, byte) {
            (Self::Quoted(quote), _) if byte == quote => Self::BeforeName,
            (Self::Quoted(_), _) | (Self::Open, b'/') => self,
            (Self::Open, _) if byte.is_ascii_alphabetic() => Self::TagName,
            (Self::Open, _) | (_, b'>') => return None,
            (Self::BeforeValue, b'"' | b'\'') => Self::Quoted(byte),
            (Self::BeforeValue, _) if space => self,
            (Self::Name | Self::AfterName, _) if space => Self::AfterName,
            _ if space => Self::BeforeName,
            (Self::BeforeValue | Self::Unquoted, _) => Self::Unquoted,
            (_, b'/') => Self::BeforeName,
            (Self::TagName, _) => self,
            (Self::Name | Self::AfterName, b'=') => Self::BeforeValue,
            (Self::BeforeName | Self::Name | Self::AfterName, _) => Self::Name,
        })
    }
}

struct PendingTag {
    state: State,
    attributes: usize,
}

/// The tags that may be unfinished.
#[derive(Default)]
pub struct PendingTags(Vec<PendingTag>);

impl PendingTags {
    pub fn read(&mut self, markup: &str) {
        for byte in markup.bytes() {
            self.0.retain_mut(|tag| {
                let Some(next) = tag.state.after(byte) else { return false };
                if next == State::Name && tag.state != State::Name {
                    tag.attributes += 1;
                }
                tag.state = next;
                true
            });
            if byte == b'<' {
                self.merge();
                self.0.push(PendingTag { state: State::Open, attributes: 0 });
            }
        }
    }

    /// Keeps the list no longer than the number of states.
    fn merge(&mut self) {
        let tags = &mut self.0;
        for later in (1..tags.len()).rev() {
            if let Some(same) = tags[..later].iter().position(|tag| tag.state == tags[later].state) {
                let merged = tags.remove(later);
                tags[same].attributes = tags[same].attributes.max(merged.attributes);
            }
        }
    }

    pub fn most_attributes(&self) -> usize {
        self.0.iter().map(|tag| tag.attributes).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_counted_however_they_are_written() {
        for (markup, expected) in [
            ("<a b c = d e='f'g=\"h\"/i", 5),
            ("</a b='>' c", 2),
            ("<path d='M 1 2 3 4", 1),
            ("<!-- <a b=' --><p c d e", 3),
            ("<a <a <a <a", 3),
            ("<a b c> d < e f", 0),
        ] {
            let mut pending = PendingTags::default();
            pending.read(markup);
            assert_eq!(pending.most_attributes(), expected, "{markup}");
        }
    }
}
