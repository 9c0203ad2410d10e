//! The sink for stdout, a pipe or a device. Such an output cannot be read back, so it has no journal and no resume.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};

use anyhow::{Context, Result};

use super::journal::SavedDomain;
use super::output::Output;
use super::packer::Packer;
use super::sink::{Batching, Completion, Sink};
use super::{DeadLetterFile, SharedFiles};
use crate::files;

pub struct StreamSink {
    output: Output,
    packer: Packer,
    letters: Option<DeadLetterFile>,
    shared: SharedFiles,
    /// A temporary file with the updates for `--changes`, which wait there until the run finishes.
    updates: Option<BufWriter<File>>,
}

impl StreamSink {
    pub fn new(output: Output, packer: Packer, letters: Option<DeadLetterFile>, shared: SharedFiles) -> Result<Self> {
        let updates = shared.changes.as_ref().map(|changes| tempfile::tempfile_in(files::folder_of(changes.path())));
        let updates = updates.transpose().context("cannot write in the folder of --changes")?.map(BufWriter::new);
        Ok(Self { output, packer, letters, shared, updates })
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
        if let Some(file) = &mut self.updates {
            let mut updates = batch.iter().filter_map(|completion| completion.update.as_ref());
            updates
                .try_for_each(|update| serde_json::to_writer(&mut *file, update))
                .context("cannot store the changes")?;
        }
        self.letters.as_mut().map_or(Ok(()), |letters| letters.write(batch))
    }

    fn commit(&mut self) -> Result<()> {
        self.output.sync()?;
        self.letters.as_mut().map_or(Ok(()), DeadLetterFile::sync)
    }

    fn save_domain(&mut self, _: &SavedDomain) -> Result<()> {
        Ok(())
    }

    fn close(&mut self, finished: bool) -> Result<()> {
        self.write_header()?;
        if finished {
            self.shared.finish(|| {
                let mut file = self.updates.take().context("the output is closed already")?.into_inner()?;
                file.rewind()?;
                Ok(serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter().map(|update| Ok(update?)))
            })?;
        }
        self.letters.as_mut().map_or(Ok(()), DeadLetterFile::remove_outdated)
    }
}
