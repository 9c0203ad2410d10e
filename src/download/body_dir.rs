//! `--body-dir` and `--screenshot`. A file is named by its job's hash, so nothing that a server sends can affect its path.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use super::SavedBody;
use super::extensions::extension_for;
use crate::files;
use crate::job::JobKey;
use crate::page::compression;

/// Stores the body that `write` gives, durably, and returns its path and length. Its record is written only after this.
pub fn save(
    folder: &Path,
    key: JobKey,
    content_type: Option<&str>,
    write: impl FnOnce(&mut dyn io::Write) -> Result<u64, compression::Error>,
) -> Result<(SavedBody, u64), compression::Error> {
    let path = folder.join(format!("{:032x}.{}", key.0, extension_for(content_type).unwrap_or("bin")));
    // An earlier record may name the same file, so the file is replaced only when the new body is complete.
    let partial = path.with_extension("part");
    let save = || {
        let mut file = File::create(&partial)?;
        let len = write(&mut file)?;
        file.sync_data()?;
        let is_new = !path.exists();
        fs::rename(&partial, &path)?;
        files::sync_folder(&path);
        Ok((SavedBody { path: path.to_string_lossy().into_owned(), is_new }, len))
    };
    save().map_err(|error| {
        let _ = fs::remove_file(&partial);
        let compression::Error::Write(cause) = error else { return error };
        compression::Error::Write(io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
    })
}

pub fn prepare(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))
}
