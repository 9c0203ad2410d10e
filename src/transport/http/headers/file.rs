//! The file of `-H @FILE`: one header a line, or a request as a browser's developer tools copy it.

use anyhow::Result;
use regex::regex;

use crate::curl::CurlCommand;
use crate::files;

/// These describe the one request that was copied. Sent with others, they would name the wrong site, or get a 304, a
/// part of a page, or an encoding that only the browser knows.
const OF_THE_COPIED_REQUEST: [&str; 6] =
    ["host", "if-none-match", "if-modified-since", "if-range", "range", "accept-encoding"];

/// The file's headers as `Name: value`, with their line numbers. A line that is not a header is returned as it is.
pub fn header_lines(text: &str) -> Result<Vec<(usize, String)>> {
    let request_line = regex!(r"^[A-Z]+ \S+ (HTTP/[\d.]+|undefined)$");
    if let Some(command) = CurlCommand::parse(text) {
        let headers = command?.headers.into_iter().filter(|line| !describes_copied_request(line));
        return Ok(headers.map(|line| (1, line)).collect());
    }
    let (request_lines, lines): (Vec<_>, Vec<_>) =
        files::entries(text).partition(|(_, line)| request_line.is_match(line));
    let mut lines = join_names_and_values(&lines)
        .unwrap_or_else(|| lines.iter().map(|&(number, line)| (number, line.to_owned())).collect());
    if !request_lines.is_empty() || lines.iter().any(|(_, line)| is_pseudo_header(line)) {
        lines.retain(|(_, line)| !describes_copied_request(line));
    }
    Ok(lines)
}

fn describes_copied_request(line: &str) -> bool {
    let name = line.split(':').next().unwrap_or_default().trim().to_ascii_lowercase();
    is_pseudo_header(line) || OF_THE_COPIED_REQUEST.contains(&name.as_str())
}

/// HTTP/2 carries the request line as headers such as `:authority`. The client writes its own.
pub fn is_pseudo_header(line: &str) -> bool {
    line.strip_prefix(':').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_lowercase()))
}

/// Text selected in Chrome's header table has each name on one line and its value on the next. `None` for other text.
fn join_names_and_values(lines: &[(usize, &str)]) -> Option<Vec<(usize, String)>> {
    let header_name = regex!(r"^:?[A-Za-z][\w-]*:?$");
    let (pairs, odd_line) = lines.as_chunks::<2>();
    let is_pair = |[(_, name), (_, value)]: &[(usize, &str); 2]| header_name.is_match(name) && !value.ends_with(':');
    // Two lines could as well be a header with an empty value, and another header.
    (pairs.len() > 1 && odd_line.is_empty() && pairs.iter().all(is_pair)).then(|| {
        let join = |[(number, name), (_, value)]: &[(usize, &str); 2]| {
            (*number, format!("{}: {value}", name.trim_end_matches(':')))
        };
        pairs.iter().map(join).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Vec<String> {
        header_lines(text).unwrap().into_iter().map(|(_, line)| line).collect()
    }

    #[test]
    fn every_browsers_copy_gives_the_same_headers() {
        for text in [
            "GET /a?b=c:d HTTP/2\r\nHost: a.test\r\nreferer: https://a.test/\r\nIf-None-Match: \"1\"\r\ndnt: 1\r\n",
            ":authority: a.test\n:method: GET\n:path: /\nreferer: https://a.test/\ndnt: 1",
            ":authority:\na.test\n:method:\nGET\nreferer:\nhttps://a.test/\ndnt:\n1\n",
            "curl 'https://a.test/' \\\r\n  -H 'referer: https://a.test/' -H 'If-None-Match: \"1\"' -H 'dnt: 1' --compressed",
            "curl ^\"https://a.test/^\" ^\r\n  -H ^\"referer: https://a.test/^\" ^\r\n  -H ^\"dnt: 1^\"",
            ":authority\na.test\nreferer\nhttps://a.test/\ndnt\n1\n",
        ] {
            assert_eq!(lines(text), ["referer: https://a.test/", "dnt: 1"], "{text}");
        }
    }

    #[test]
    fn a_handwritten_file_is_kept_whole() {
        assert_eq!(lines("# staging\nX-Empty:\nHost: a.test\n"), ["X-Empty:", "Host: a.test"]);
    }
}
