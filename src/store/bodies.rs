//! `--body-dir`. A file is named by its job's hash, so nothing that a server sends can affect its path.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use crate::files;
use crate::job::JobKey;
use crate::page::compression;

/// Media subtypes whose extension is safe to give and helps to open the file.
const EXTENSIONS: [(&str, &str); 18] = [
    ("html", "html"),
    ("xhtml+xml", "html"),
    ("plain", "txt"),
    ("json", "json"),
    ("xml", "xml"),
    ("csv", "csv"),
    ("css", "css"),
    ("pdf", "pdf"),
    ("zip", "zip"),
    ("gzip", "gz"),
    ("jpeg", "jpg"),
    ("png", "png"),
    ("gif", "gif"),
    ("webp", "webp"),
    ("avif", "avif"),
    ("svg+xml", "svg"),
    ("mp4", "mp4"),
    ("webm", "webm"),
];

/// Stores the body that `write` gives, durably, and returns its path and length. Its record is written only after this.
pub fn save(
    folder: &Path,
    key: JobKey,
    content_type: Option<&str>,
    write: impl FnOnce(&mut dyn io::Write) -> Result<u64, compression::Error>,
) -> Result<(String, u64), compression::Error> {
    let path = folder.join(format!("{:032x}.{}", key.0, extension_for(content_type).unwrap_or("bin")));
    // An earlier record may name the same file, so the file is replaced only when the new body is complete.
    let partial = path.with_extension("part");
    let save = || {
        let mut file = File::create(&partial).map_err(compression::Error::Write)?;
        let len = write(&mut file)?;
        file.sync_data().and_then(|()| fs::rename(&partial, &path)).map_err(compression::Error::Write)?;
        files::sync_folder(&path);
        Ok((path.to_string_lossy().into_owned(), len))
    };
    save().map_err(|error| {
        let _ = fs::remove_file(&partial);
        let compression::Error::Write(cause) = error else { return error };
        compression::Error::Write(io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
    })
}

/// The usual file extension for a Content-Type.
pub fn extension_for(content_type: Option<&str>) -> Option<&'static str> {
    let subtype = content_type?.split(['/', ';']).nth(1)?.trim();
    EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(subtype)).map(|(_, extension)| *extension)
}

pub fn prepare(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create --body-dir {}", folder.display()))
}
