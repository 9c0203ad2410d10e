//! Stdout, a pipe or a device. Such an output cannot be read back, so it has no journal and no resume.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::output::Output;
use super::packer::Packer;
use crate::store::completion::Rows;
use crate::store::destination::{Batching, Destination, Staged};
use crate::store::format::{Encoder, Layout, TextFormat};
use crate::store::journal::Checkpoint;
use crate::text::printable;

pub struct Stream {
    output: Output,
    packer: Packer,
    is_terminal: bool,
}

impl Stream {
    pub fn open(path: &Path, format: Arc<dyn TextFormat>, layout: &Layout) -> Result<Self> {
        let output = Output::open_stream(path)?;
        Ok(Self { packer: Packer::new(format, path, layout), is_terminal: output.file().is_terminal(), output })
    }
}

impl Destination for Stream {
    fn encoder(&self) -> Arc<dyn Encoder> {
        self.packer.format.clone()
    }

    fn batching(&self) -> Batching {
        Batching { may_block: !self.output.is_seekable(), ..self.packer.batching() }
    }

    fn stage<'a>(&mut self, rows: &[&'a Rows], is_last: bool) -> Result<Staged<'a>> {
        let mut pieces = self.packer.pack(rows, self.output.len() == 0, is_last)?;
        if self.is_terminal {
            pieces.iter_mut().for_each(|piece| *piece = for_terminal(piece).into_bytes().into());
        }
        Ok(Staged { checkpoint: Checkpoint::default(), pieces })
    }

    fn apply(&mut self, staged: Staged<'_>) -> Result<()> {
        self.output.append(&staged.pieces)
    }

    fn sync(&mut self) -> Result<()> {
        self.output.sync()
    }
}

/// A terminal would obey a page's control characters, so all but the line breaks are shown as escapes.
fn for_terminal(records: &[u8]) -> String {
    let text = String::from_utf8_lossy(records);
    text.trim_start_matches('\u{feff}').lines().map(|line| format!("{}\n", printable(line))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_no_control_character_but_line_breaks() {
        let shown = for_terminal("a,\"\x1b[2J\rb\u{9b}\u{202e}\"\r\nc\r\n".as_bytes());
        assert_eq!(shown.matches(|c: char| c.is_control() || c == '\u{202e}').collect::<String>(), "\n\n", "{shown}");
    }
}
