//! What the names of outputs mean.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::dead_letter;
use super::output_format::OutputFormat;
use super::run_file::RunFile;
use super::text::Compression;
use crate::files;

/// The format that a file's extension names.
pub fn format_of(path: &Path) -> Option<OutputFormat> {
    extension_of(path)?.parse().ok()
}

/// A file's extension in lower case, ignoring a final `.gz` or `.zst`.
pub fn extension_of(path: &Path) -> Option<String> {
    let name = if Compression::of(path).is_some() { Path::new(path.file_stem()?) } else { path };
    Some(name.extension()?.to_str()?.to_lowercase())
}

/// Whether an output is there. A workbook that was moved away is made again from its working file.
pub fn is_present(output: &Path) -> bool {
    let working_file = || RunFile::read(output).ok()??.format.working_file(output);
    output.is_file() || working_file().is_some_and(|path| path.is_file())
}

/// Whether a file is an output, or looks like one or like dead letters. Such a file must not be used for anything else.
pub fn holds_records(path: &Path) -> bool {
    let mut start = [0; 7];
    let starts_with_url = |mut file: File| file.read_exact(&mut start).is_ok() && &start == b"{\"url\":";
    path.is_file()
        && !files::is_stream(path)
        && (RunFile::path(path).exists() || File::open(path).is_ok_and(starts_with_url))
}

/// The name that the dead letters in `dlq` give an output.
pub fn output_name(output: &Path, dlq: &Path) -> String {
    if files::is_stdout(output) || output.starts_with("/dev/fd") {
        dead_letter::STDOUT.into()
    } else if files::is_stream(output) && output.is_absolute() {
        output.to_string_lossy().into_owned()
    } else {
        files::relative(output, files::folder_of(dlq)).to_string_lossy().into_owned()
    }
}
