//! Output names that suggest something which the run would not write.

use std::path::Path;

use anyhow::{Result, bail};

use crate::store;
use crate::text::shell_word;

/// Refuses a folder, which people name when they expect a file for each URL.
pub fn check_not_folder(output: &Path) -> Result<()> {
    let name = output.to_string_lossy();
    if output.is_dir() || name.ends_with(std::path::is_separator) {
        let name = shell_word(&name);
        bail!("{name} is a folder, and --output names one file of records; to save files there, use --download {name}");
    }
    Ok(())
}

/// Refuses an extension for a format or a compression that cannot be written.
pub fn check_extension(output: &Path) -> Result<()> {
    match store::extension_of(output).as_deref() {
        _ if store::format_of(output).is_some() => Ok(()),
        Some(other @ ("xls" | "ods" | "tsv" | "parquet")) => {
            bail!("the output can be .jsonl, .csv, .xlsx or .sqlite, not .{other}; rename it, or add --format")
        }
        Some(other @ ("bz2" | "xz" | "zip" | "7z" | "lz4" | "br" | "zstd" | "tgz")) => {
            bail!("the output can be compressed as .gz or .zst, not .{other}; rename it")
        }
        _ => Ok(()),
    }
}

/// A warning for a name that suggests that the user expects the page itself, as from `curl -o`.
pub fn misleading_name(output: &Path) -> Option<String> {
    let fix = match store::extension_of(output)?.as_str() {
        "md" | "markdown" => {
            "With --markdown, each page's text is a field of its record, so name the output .jsonl or .csv"
        }
        "jpg" | "jpeg" | "png" | "gif" | "webp" | "avif" | "svg" | "bmp" | "ico" | "tif" | "tiff" | "heic" | "pdf"
        | "html" | "htm" | "xhtml" | "xml" | "mp3" | "mp4" | "webm" | "wav" | "doc" | "docx" | "pptx" | "epub" => {
            "To save what is fetched as files, use --download DIR"
        }
        _ => return None,
    };
    Some(format!("{} will hold JSON records, one a line, and not the page itself. {fix}", output.display()))
}
