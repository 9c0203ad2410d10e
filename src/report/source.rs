//! An input that can be read more than once, so that its text need not stay in memory.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail};
use same_file::Handle;

use crate::text::printable;

pub struct Source {
    file: File,
    pub name: String,
    /// False for stdin and pipes, which no later command can read again.
    pub is_file: bool,
}

impl Source {
    /// `origin` says how the file is created. It is shown if the file does not exist.
    pub fn open(path: &Path, origin: &str) -> Result<Self> {
        if is_dash(path) {
            return Self::spool(io::stdin(), "stdin".into());
        }
        let name = name_of(path);
        let file = crate::files::open(path, origin).with_context(|| format!("cannot read {name}"))?;
        match file.metadata()?.file_type() {
            kind if kind.is_dir() => bail!("{name} is a folder; name a file in it"),
            kind if kind.is_file() => Ok(Self { file, name, is_file: true }),
            _ => Self::spool(file, name),
        }
    }

    fn spool(mut pipe: impl Read, name: String) -> Result<Self> {
        let copied = tempfile::tempfile().and_then(|mut file| io::copy(&mut pipe, &mut file).map(|_| file));
        let file = copied.with_context(|| format!("cannot copy {name} to a temporary file (TMPDIR says where)"))?;
        Ok(Self { file, name, is_file: false })
    }

    pub fn read_from<T>(&self, offset: u64, read: impl FnOnce(&mut BufReader<&File>) -> io::Result<T>) -> Result<T> {
        let mut reader = BufReader::new(&self.file);
        let result = reader.seek(SeekFrom::Start(offset)).and_then(|_| read(&mut reader));
        result.with_context(|| format!("cannot read {}", self.name))
    }
}

pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn name_of(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Whether `output` is the file `input` under any name. Only regular files are opened: a named pipe would block.
pub fn overwrites(output: &Path, input: &Path) -> bool {
    let handle = |path: &Path| if path.is_file() { Handle::from_path(path).ok() } else { None };
    let input = if is_dash(input) { Handle::stdin().ok() } else { handle(input) };
    !is_dash(output) && input.is_some() && input == handle(output)
}
