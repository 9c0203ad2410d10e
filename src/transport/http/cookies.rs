//! `--cookies`: a Netscape cookies.txt file as curl, Python, yt-dlp and browser extensions write it, or the JSON that
//! other extensions and Playwright export.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cookie_store::{CookieStore, RawCookie};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::job::insert_cookie;
use crate::secrets::Secrets;

const HTTP_ONLY: &str = "#HttpOnly_";
const NOT_NETSCAPE: &str = "it is not a cookie in the Netscape format, which has seven fields separated by tabs";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cookie {
    domain: String,
    /// Whether it is withheld from subdomains. If this is absent, a leading dot in `domain` includes them.
    host_only: Option<bool>,
    path: Option<String>,
    #[serde(default)]
    secure: bool,
    /// A page's scripts may not read it.
    #[serde(default)]
    http_only: bool,
    /// A Unix time. Programs mark a session cookie with none, 0 or -1.
    #[serde(alias = "expirationDate", alias = "expiry")]
    expires: Option<f64>,
    name: String,
    value: String,
}

/// A bad cookie is skipped with a warning, but a file with nothing else is the wrong file. No message quotes a line.
pub fn read(path: &Path, secrets: &mut Secrets, warnings: &mut Vec<String>) -> Result<CookieStore> {
    let name = path.display().to_string();
    let text = crate::files::read_text(path).with_context(|| format!("cannot read --cookies {name}"))?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    parse(&text, &name, now, secrets, warnings)
}

fn parse(text: &str, name: &str, now: f64, secrets: &mut Secrets, warnings: &mut Vec<String>) -> Result<CookieStore> {
    let is_json = text.trim_start().starts_with(['[', '{']);
    let entries = if is_json { json_entries(text, name)? } else { netscape_entries(text, name) };
    let mut store = CookieStore::default();
    let mut problems = Vec::new();
    let total = entries.len();
    let mut expired = 0;
    for (place, cookie) in entries {
        let added = cookie.and_then(|cookie| {
            secrets.add(&cookie.value);
            if cookie.expires.is_some_and(|expires| expires > 0.0 && expires < now) {
                expired += 1;
                return Ok(());
            }
            cookie.add_to(&mut store)
        });
        problems.extend(added.err().map(|cause| format!("{place}: {cause}")));
    }
    ensure!(total > 0, "--cookies {name} holds no cookie; export them again, or drop the flag");
    if problems.len() == total {
        bail!("cannot read --cookies {}", problems[0]);
    }
    if expired > 0 && expired + problems.len() == total {
        warnings.push(format!("every cookie in {name} has expired, so none is sent; export them again"));
    }
    warnings.extend(problems.into_iter().map(|problem| format!("skipped {problem}")));
    Ok(store)
}

/// Each cookie, after its place in the file as a message names it.
type Entries = Vec<(String, Result<Cookie>)>;

fn netscape_entries(text: &str, name: &str) -> Entries {
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start()).zip(1..);
    lines
        .filter(|(line, _)| !line.is_empty() && (!line.starts_with('#') || line.starts_with(HTTP_ONLY)))
        .map(|(line, number)| (format!("{name}:{number}"), Cookie::from_line(line).context(NOT_NETSCAPE)))
        .collect()
}

fn json_entries(text: &str, name: &str) -> Result<Entries> {
    let json: Value = serde_json::from_str(text).with_context(|| format!("cannot read --cookies {name} as JSON"))?;
    let cookies = json.get("cookies").unwrap_or(&json).as_array().with_context(|| {
        format!("--cookies {name} holds no list of cookies; export them as a JSON array, or in the Netscape format")
    })?;
    let read = |cookie| Cookie::deserialize(cookie).map_err(|_| anyhow!("it needs a domain, a name and a value"));
    Ok(cookies.iter().zip(1..).map(|(cookie, number)| (format!("{name}, cookie {number}"), read(cookie))).collect())
}

impl Cookie {
    fn from_line(line: &str) -> Option<Self> {
        let mut fields: Vec<&str> = line.splitn(7, '\t').map(str::trim).collect();
        if fields.len() == 1 {
            // Copying the file through a terminal or a web page turns its tabs into spaces.
            fields = Some(line.split_whitespace().collect::<Vec<_>>()).filter(|fields| fields.len() == 7)?;
        }
        // Editors trim the tab before an empty value.
        let [domain, subdomains, path, secure, expires, name, ref value @ ..] = fields[..] else { return None };
        let flag = |text: &str| text.to_ascii_lowercase().parse::<bool>().ok();
        Some(Self {
            domain: domain.trim_start_matches(HTTP_ONLY).into(),
            http_only: domain.starts_with(HTTP_ONLY),
            host_only: Some(!flag(subdomains)?),
            path: Some(path.into()),
            secure: flag(secure)?,
            expires: if expires.is_empty() { None } else { Some(expires.parse().ok()?) },
            name: name.into(),
            value: value.concat(),
        })
    }

    fn add_to(self, store: &mut CookieStore) -> Result<()> {
        let name = self.name;
        let value = self.value;
        ensure!(!name.is_empty(), "it has no name");
        let breaks_the_header = |c: char| c == ';' || c.is_control();
        ensure!(
            !name.contains(breaks_the_header) && !value.contains(breaks_the_header),
            "its name or value holds a semicolon or a control character"
        );
        let host = match self.domain.trim_start_matches('.') {
            // Python adds `.local` to a host name that has no dot.
            "localhost.local" => "localhost".into(),
            host if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]"),
            host => host.into(),
        };
        let origin = Url::parse(&format!("https://{host}/")).ok().filter(|url| url.path() == "/");
        let origin = origin.context("its domain is not a host name")?;
        let mut cookie = RawCookie::build((name, value))
            .path(self.path.unwrap_or_default())
            .secure(self.secure)
            .http_only(self.http_only);
        if !self.host_only.unwrap_or(!self.domain.starts_with('.')) {
            cookie = cookie.domain(origin.host_str().unwrap_or_default().to_owned());
        }
        ensure!(insert_cookie(store, cookie.build(), &origin), "its domain is not a host name");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The cookies that go to `url`, sorted, and the warnings.
    fn sent(text: &str, url: &str) -> Result<(String, Vec<String>)> {
        let mut warnings = Vec::new();
        let store = parse(text, "c.txt", 1e9, &mut Secrets::default(), &mut warnings)?;
        let url = url.parse().unwrap();
        let mut pairs: Vec<_> = store.get_request_values(&url).map(|(name, value)| format!("{name}={value}")).collect();
        pairs.sort();
        Ok((pairs.join("; "), warnings))
    }

    #[test]
    fn every_programs_expiry_is_read() {
        let expiries = ["0", "", "-1", "4102444800.123456", "13400000000000000", "999999999.5"];
        let line = |(expiry, n)| format!("a.test\tFALSE\t/\tFALSE\t{expiry}\tc{n}\t1\r\n");
        let text: String = expiries.into_iter().zip(0..).map(line).collect();
        assert_eq!(sent(&text, "http://a.test/").unwrap(), ("c0=1; c1=1; c2=1; c3=1; c4=1".into(), vec![]));
    }

    #[test]
    fn lines_are_read_as_programs_and_editors_leave_them() {
        let text = "# Netscape HTTP Cookie File\n\n#HttpOnly_.a.test\tTRUE\t/\tTRUE\t0\ta\tx y\n\
                    .a.test\ttrue\t/\tfalse\t0\tb\n.a.test  TRUE  /  FALSE  0  c  3\n\
                    a.test\tFALSE\t/\tFALSE\t0\tnot-for-subdomains\t1\nlocalhost.local\tFALSE\t/\tFALSE\t\td\t4";
        assert_eq!(sent(text, "https://www.a.test/").unwrap(), ("a=x y; b=; c=3".into(), vec![]));
        assert_eq!(sent(text, "http://localhost:81/").unwrap().0, "d=4");
    }

    #[test]
    fn json_exports_are_read() {
        let list = r#"[{"domain":".a.test","name":"a","value":"1","expirationDate":4102444800.5,"sameSite":null},
            {"domain":"www.a.test","hostOnly":true,"path":"/","name":"b","value":"2","expires":-1},
            {"domain":"a.test","name":"c","value":"3"}]"#;
        for text in [list.to_owned(), format!(r#"{{"cookies":{list},"origins":[]}}"#)] {
            assert_eq!(sent(&text, "http://www.a.test/x").unwrap(), ("a=1; b=2".into(), vec![]));
        }
    }

    #[test]
    fn a_bad_line_is_skipped_with_a_warning_that_does_not_quote_it() {
        let text = "hush\na.test\tFALSE\t/\tFALSE\t0\ta\t1\na.test\tFALSE\t/\tFALSE\t0\tb\thush\x07\n";
        let (cookies, warnings) = sent(text, "http://a.test/").unwrap();
        assert_eq!(cookies, "a=1");
        assert!(warnings[0].starts_with("skipped c.txt:1: ") && warnings[1].starts_with("skipped c.txt:3: "));
        assert!(!warnings.concat().contains("hush"));
    }

    #[test]
    fn a_file_that_gives_no_cookie_says_why() {
        assert!(sent("id=hush; a=1", "http://a.test/").unwrap_err().to_string().contains("Netscape"));
        assert!(sent("a.test\tFALSE\t/\tFALSE\t1\ta\t1", "http://a.test/").unwrap().1[0].contains("expired"));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_line_gives_a_valid_header(line in "[.a:/]{0,3}\tTRUE\t[/a]?\tFALSE\t[-0.e9]{0,3}(\t.{0,3}){0,3}") {
            let (cookies, _) = sent(&format!("a\tFALSE\t/\tFALSE\t0\tkept\t1\n{line}"), "http://a/").unwrap();
            prop_assert!(reqwest::header::HeaderValue::from_bytes(cookies.as_bytes()).is_ok());
            prop_assert!(cookies.contains("kept=1"));
        }
    }
}
