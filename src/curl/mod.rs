//! A request that a browser has copied as a curl command, for `--curl FILE` and `-H @FILE`.
//!
//! The command holds secrets, so no error quotes any of it but the name of an option.

mod words;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::files;
use crate::text::safe_excerpt;

/// These change nothing in the request. `--insecure` is among them because only the user may turn that check off.
const IGNORED: &str = "--compressed -g --globoff -L --location -k --insecure -s --silent -S -sS -v -i --include \
                       --http1.1 --http2 --path-as-is ; &";

#[derive(Debug, Default, PartialEq)]
pub struct CurlCommand {
    pub url: String,
    pub method: Option<String>,
    /// Each is `Name: value`. The cookies are one of them.
    pub headers: Vec<String>,
    pub body: Option<String>,
    /// The first option that is not understood, which may be one that changes the request.
    unknown_option: Option<String>,
}

impl CurlCommand {
    /// Reads the file of `--curl`.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let command = Self::parse(&files::read_argument(path)?);
            let command = command.context("it is not a curl command; paste a browser's \"Copy as cURL\" into it")??;
            if let Some(option) = &command.unknown_option {
                bail!("its option {} is not supported; remove it, or use a flag of scrape", safe_excerpt(option));
            }
            ensure!(!command.url.is_empty(), "it has no http or https URL");
            Ok(command)
        };
        read().with_context(|| format!("cannot use --curl {}", path.display()))
    }

    /// `None` if the text is not a curl command.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let lines = text.split_inclusive('\n').skip_while(|line| line.trim().is_empty() || line.starts_with('#'));
        let text: String = lines.collect();
        matches!(text.split_whitespace().next()?, "curl" | "curl.exe").then(|| Self::from_words(words::split(&text)?))
    }

    fn from_words(words: Vec<String>) -> Result<Self> {
        let mut command = Self::default();
        let has_globs = !words.iter().any(|word| word == "--globoff" || word == "-g");
        let mut words = words.into_iter().skip(1);
        while let Some(word) = words.next() {
            // A short option may be joined to its value, as in `-XPOST`.
            let is_short = word.starts_with('-') && !word.starts_with("--");
            let (option, joined) = word.split_at_checked(2).filter(|_| is_short).unwrap_or((&word, ""));
            let mut value = || {
                let value = if joined.is_empty() { words.next() } else { Some(joined.into()) };
                value.with_context(|| format!("its {option} has no value; copy the whole command again"))
            };
            match option {
                _ if IGNORED.split(' ').any(|ignored| ignored == word) => {}
                "-H" | "--header" => command.add_header(value()?),
                "-A" | "--user-agent" => command.headers.push(format!("User-Agent: {}", value()?)),
                "-e" | "--referer" => command.headers.push(format!("Referer: {}", value()?)),
                "-b" | "--cookie" => command.add_cookies(&value()?)?,
                "-u" | "--user" => {
                    command.headers.push(format!("Authorization: Basic {}", BASE64_STANDARD.encode(value()?)));
                }
                "-X" | "--request" => command.method = Some(value()?),
                "-I" | "--head" => command.method = Some("HEAD".into()),
                "--data-raw" => command.add_data(&value()?),
                "-d" | "--data" | "--data-ascii" | "--data-binary" => match value()? {
                    data if data.starts_with('@') => {
                        _ = command.unknown_option.get_or_insert(format!("{option} @FILE"))
                    }
                    data => command.add_data(&data),
                },
                "--url" => command.set_url(&value()?, has_globs)?,
                _ if option.starts_with('-') => {
                    command.unknown_option.get_or_insert(option.split('=').next().unwrap_or_default().into());
                }
                // This may be the value of the unknown option.
                _ if command.unknown_option.is_some() => {}
                _ => command.set_url(&word, has_globs)?,
            }
        }
        Ok(command)
    }

    /// `Name;` is how curl writes an empty header.
    fn add_header(&mut self, line: String) {
        let empty = line.strip_suffix(';').filter(|name| !name.contains(':')).map(|name| format!("{name}:"));
        self.headers.push(empty.unwrap_or(line));
    }

    fn add_cookies(&mut self, pairs: &str) -> Result<()> {
        ensure!(pairs.contains('=') || pairs.is_empty(), "its -b names a file; give that with --cookies instead");
        self.headers.push(format!("Cookie: {pairs}"));
        Ok(())
    }

    fn add_data(&mut self, data: &str) {
        self.body = Some(self.body.take().map_or_else(|| data.into(), |earlier| format!("{earlier}&{data}")));
    }

    fn set_url(&mut self, url: &str, has_globs: bool) -> Result<()> {
        ensure!(self.url.is_empty(), "it has more than one request, or other text after it; keep only one command");
        // Browsers escape the characters that curl would read as a pattern.
        let globs = ["[", "]", "{", "}"].into_iter().filter(|_| has_globs);
        self.url = globs.fold(url.into(), |url: String, glob| url.replace(&format!("\\{glob}"), glob));
        ensure!(url.starts_with("http://") || url.starts_with("https://"), "its URL does not start with http or https");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_browsers_copy_gives_the_same_request() {
        let want = CurlCommand {
            url: "https://a.test/f?q[0]=a%20b&n=1".into(),
            method: None,
            headers: vec!["X-None:".into(), "Cookie: id=1; b=2".into()],
            body: Some("{\"q\":\"it's é😀! \\\"$5\\\"\",\n\"n\":1}".into()),
            unknown_option: None,
        };
        let chrome = r#"curl 'https://a.test/f?q\[0\]=a%20b&n=1' \
  -H 'X-None;' \
  -b 'id=1; b=2' \
  --data-raw $'{"q":"it\'s é😀\u0021 \\"$5\\"",\n"n":1}'"#;
        let firefox = r#"curl 'https://a.test/f?q[0]=a%20b&n=1' --globoff --compressed -X POST -H 'X-None: ' -H 'Cookie: id=1; b=2' --data-raw $'{"q":"it\'s \xe9\ud83d\ude00\041 \\"$5\\"",\n"n":1}'"#;
        let safari = r#"curl 'https://a.test/f?q\[0\]=a%20b&n=1' \
-XPOST \
-H 'X-None;' \
-H 'Cookie: id=1; b=2' \
--data-binary $'{"q":"it\'s \xe9😀\x21 \\"$5\\"",\n"n":1}'"#;
        let cmd = r#"curl ^"https://a.test/f?q^\[0^\]=a^%^20b^&n=1^" ^
  -H ^"X-None;^" ^
  -b ^"id=1; b=2^" ^
  --data-raw ^"^{^\^"q^\^":^\^"it's ^é^😀^! ^\^\^\^"^$5^\^\^\^"^\^",^

^\^"n^\^":1^}^""#;
        let older_cmd = r#"curl.exe "https://a.test/f?q[0]=a"%"20b&n=1" -X POST -H "X-None;" -H "Cookie: id=1; b=2" --data-raw "{""q"":""it's é😀! \\""$5\\"""","^

"""n"":1}""#;
        let by_hand = r#"# search
curl --url "https://a.test/f?q[0]=a%20b&n=1" -H X-None\; -b "id=1; b=2" \
  -d '{"q":"it'\''s é😀! \"$5\"",
"n":1}'"#;
        for text in [chrome, firefox, safari, cmd, older_cmd, by_hand] {
            for text in [text.to_owned(), text.replace('\n', "\r\n") + "\r\n"] {
                let mut command = CurlCommand::parse(&text).unwrap().unwrap();
                assert!(command.method.take().is_none_or(|method| method == "POST"));
                command.headers[0] = command.headers[0].trim().into();
                assert_eq!(command, want, "{text}");
            }
        }
    }

    #[test]
    fn what_only_a_shell_could_do_is_refused_without_a_secret() {
        for (text, cause) in [
            ("curl 'http://a.test/' -H 'X-Key: hush", "not closed"),
            ("curl http://a.test/ -H \"X-Key: $HUSH\"", "no shell"),
            ("curl http://a.test/$(hush)", "no shell"),
            ("curl 'http://a.test/hush' ;\ncurl 'http://a.test/2'", "more than one"),
            ("curl http://a.test/ -b hush.txt", "--cookies"),
            ("curl file:///hush", "http or https"),
            ("curl http://a.test/ -H", "no value"),
        ] {
            let message = CurlCommand::parse(text).unwrap().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.to_lowercase().contains("hush"), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_body_survives_quoting_for_either_shell(body in "[ a\\n\"'\\\\^%$&é{`]{1,12}") {
            let for_bash = format!("curl 'http://a/' --data-raw {}", shlex::try_quote(&body).unwrap());
            let escaped = body.replace('\\', "\\\\").replace('"', "\\\"");
            let with_caret = |c| if c == '\n' { "^\n\n".into() } else { format!("^{c}") };
            let escaped: String = escaped.chars().map(with_caret).collect();
            for text in [for_bash, format!("curl ^\"http://a/^\" --data-raw ^\"{escaped}^\"")] {
                prop_assert_eq!(CurlCommand::parse(&text).unwrap().unwrap().body.unwrap(), body.as_str());
            }
        }
    }
}
