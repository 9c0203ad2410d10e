//! The sink for stdout, a pipe or a device. Such an output cannot be read back, so it has no journal and no resume.

use anyhow::Result;

use super::DeadLetterFile;
use super::journal::SavedDomain;
use super::output::{Output, Packer};
use super::sink::{Batching, Completion, Sink};

pub struct StreamSink {
    output: Output,
    packer: Packer,
    letters: Option<DeadLetterFile>,
}

impl StreamSink {
    pub fn new(output: Output, packer: Packer, letters: Option<DeadLetterFile>) -> Self {
        Self { output, packer, letters }
    }

    pub fn write_header(&mut self) -> Result<()> {
        self.output.append(&self.packer.pack_header()?)
    }
}

impl Sink for StreamSink {
    fn batching(&self) -> Batching {
        Batching { may_block: !self.output.is_seekable(), ..self.packer.batching() }
    }

    fn write(&mut self, batch: &[Completion]) -> Result<()> {
        self.output.append(&self.packer.pack(batch)?)?;
        self.letters.as_mut().map_or(Ok(()), |letters| letters.write(batch))
    }

    fn commit(&mut self) -> Result<()> {
        self.output.sync()?;
        self.letters.as_mut().map_or(Ok(()), DeadLetterFile::sync)
    }

    fn save_domain(&mut self, _: &SavedDomain) -> Result<()> {
        Ok(())
    }

    fn close(&mut self, _finished: bool) -> Result<()> {
        self.write_header()?;
        self.letters.as_mut().map_or(Ok(()), DeadLetterFile::remove_outdated)
    }
}
