//! Finds where the elements of a JSON array, or of a series of JSON values, start and end. It does not parse them.
//!
//! serde_json cannot yield an array's elements one at a time. Splitting first also bounds each element's size, and
//! lets a broken one fail alone.

use std::ops::Range;

#[derive(Default)]
pub struct JsonSplitter {
    /// The outer array is open.
    in_array: bool,
    in_element: bool,
    /// How many brackets are open inside the element.
    depth: usize,
    context: Context,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Context {
    #[default]
    Code,
    /// These two hold the quote that ends the string.
    String(u8),
    AfterBackslash(u8),
    AfterSlash,
    LineComment,
    BlockComment,
    AfterStar,
}

/// What one byte does to the element.
#[derive(PartialEq)]
enum Step {
    Continue,
    EndsWithIt,
    EndsBeforeIt,
}

pub struct Scanned {
    /// How many bytes were used.
    pub length: usize,
    /// Those of them that belong to the element.
    pub element: Range<usize>,
    pub is_complete: bool,
}

impl JsonSplitter {
    /// Scans up to the end of the next element, or of `bytes`.
    pub fn scan(&mut self, bytes: &[u8]) -> Scanned {
        let mut start = 0;
        for (index, &byte) in bytes.iter().enumerate() {
            let step = self.step(byte);
            if !self.in_element {
                start = index + 1;
            } else if step != Step::Continue {
                self.in_element = false;
                let end = index + usize::from(step == Step::EndsWithIt);
                return Scanned { length: index + 1, element: start..end, is_complete: true };
            }
        }
        Scanned { length: bytes.len(), element: start..bytes.len(), is_complete: false }
    }

    /// Whether the input may end here.
    pub fn is_balanced(&self) -> bool {
        !self.in_array && self.depth == 0
    }

    fn step(&mut self, byte: u8) -> Step {
        self.context = match (self.context, byte) {
            // A string cannot span lines, so one that lacks its closing quote ends there.
            (Context::String(quote), _) if byte == quote || byte == b'\n' => {
                self.context = Context::Code;
                return if self.depth == 0 { Step::EndsWithIt } else { Step::Continue };
            }
            (Context::String(quote), b'\\') => Context::AfterBackslash(quote),
            (Context::String(quote) | Context::AfterBackslash(quote), _) => Context::String(quote),
            (Context::AfterSlash, b'/') => Context::LineComment,
            (Context::LineComment, b'\n' | b'\r') | (Context::AfterStar, b'/') => Context::Code,
            (Context::LineComment, _) => Context::LineComment,
            (Context::AfterSlash, b'*') => Context::BlockComment,
            (Context::BlockComment | Context::AfterStar, b'*') => Context::AfterStar,
            (Context::BlockComment | Context::AfterStar, _) => Context::BlockComment,
            (Context::Code, b'/') if self.depth > 0 || !self.in_element => Context::AfterSlash,
            // A `#` comment, or the fence that ends a Markdown code block.
            (Context::Code, b'#' | b'`') if !self.in_element => Context::LineComment,
            (Context::Code | Context::AfterSlash, _) => return self.step_in_code(byte),
        };
        Step::Continue
    }

    fn step_in_code(&mut self, byte: u8) -> Step {
        self.context = Context::Code;
        match byte {
            b'[' if !self.in_array && !self.in_element => self.in_array = true,
            b'[' | b'{' => {
                self.depth += 1;
                self.in_element = true;
            }
            b']' | b'}' if self.depth > 0 => {
                self.depth -= 1;
                return if self.depth == 0 { Step::EndsWithIt } else { Step::Continue };
            }
            b']' => {
                self.in_array = false;
                return Step::EndsBeforeIt;
            }
            b',' | b';' | ..=b' ' if self.depth == 0 => return Step::EndsBeforeIt,
            b'"' | b'\'' => {
                self.context = Context::String(byte);
                self.in_element = true;
            }
            // Between elements, other bytes than ASCII are no-break spaces and the byte-order marks of joined files.
            _ => self.in_element |= byte.is_ascii(),
        }
        Step::Continue
    }
}
