//! `--body-dir`. A file is named by its job's hash, so nothing that a server sends has a say in the path.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::job::JobKey;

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

/// Stores a body durably, before its record is written, and returns its path.
pub fn save(folder: &Path, key: JobKey, content_type: Option<&str>, body: &[u8]) -> Result<String> {
    let subtype = content_type.and_then(|value| value.split(['/', ';']).nth(1)).unwrap_or_default().trim();
    let known = EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(subtype));
    let extension = known.map_or("bin", |(_, extension)| extension);
    let path = folder.join(format!("{:032x}.{extension}", key.0));
    let write = || {
        let mut file = File::create(&path)?;
        file.write_all(body)?;
        file.sync_data()
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path.to_string_lossy().into_owned())
}

pub fn prepare(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create --body-dir {}", folder.display()))
}
