//! File extensions for media types.

/// Media subtypes whose extension is safe to give and helps to open the file.
const EXTENSIONS: [(&str, &str); 25] = [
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
    ("epub+zip", "epub"),
    ("msword", "doc"),
    ("vnd.ms-excel", "xls"),
    ("vnd.oasis.opendocument.spreadsheet", "ods"),
    ("vnd.openxmlformats-officedocument.presentationml.presentation", "pptx"),
    ("vnd.openxmlformats-officedocument.spreadsheetml.sheet", "xlsx"),
    ("vnd.openxmlformats-officedocument.wordprocessingml.document", "docx"),
];

/// The usual file extension for a Content-Type.
pub fn extension_for(content_type: Option<&str>) -> Option<&'static str> {
    let subtype = content_type?.split(['/', ';']).nth(1)?.trim();
    EXTENSIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(subtype)).map(|(_, extension)| *extension)
}

pub fn is_html(content_type: Option<&str>) -> bool {
    extension_for(content_type) == Some("html")
}
