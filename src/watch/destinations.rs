//! Notices when many different URLs redirect to one page, which is how an expired session or a block often looks.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use url::{Position, Url};

/// The counts are exact for this many pages. Beyond that, the commonest still stand out (the Misra-Gries algorithm).
const MAX_PAGES: usize = 1000;
/// Fewer URLs than this may simply be old addresses of one page.
const MANY: u64 = 5;
const LOGIN_WORDS: [&str; 6] = ["login", "logon", "signin", "sign-in", "sign_in", "authorize"];

#[derive(Default)]
pub struct Destinations(HashMap<String, u64>);

impl Destinations {
    pub fn add(&mut self, from: &Url, to: &Url) {
        if from[Position::BeforePath..Position::AfterQuery] == to[Position::BeforePath..] && from.path() != "/" {
            return;
        }
        // A login page is usually told where to go afterwards, so its query differs each time.
        let path = to.path().to_ascii_lowercase();
        let query = percent_decode_str(to.query().unwrap_or_default());
        let has_varying_query = LOGIN_WORDS.iter().any(|word| path.contains(word))
            || (from.path() != "/" && query.decode_utf8_lossy().contains(from.path()));
        let page = &to[..if has_varying_query { Position::AfterPath } else { Position::AfterQuery }];
        if self.0.len() < MAX_PAGES || self.0.contains_key(page) {
            *self.0.entry(page.into()).or_default() += 1;
        } else {
            self.0.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }

    /// The page that the most URLs led to, and at least how many did, if they are many.
    pub fn commonest(&self) -> Option<(&str, u64)> {
        let (page, &count) = self.0.iter().max_by_key(|&(page, count)| (count, page))?;
        (count >= MANY).then_some((page, count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commonest(to: impl Fn(u32) -> String) -> Option<String> {
        let mut destinations = Destinations::default();
        for n in 0..5000 {
            let from = Url::parse(&format!("http://a.test/item/{n}")).unwrap();
            destinations.add(&from, &from.join(&to(n)).unwrap());
        }
        destinations.commonest().map(|(page, _)| page.into())
    }

    #[test]
    fn only_a_shared_page_stands_out() {
        assert_eq!(commonest(|n| format!("/enter?next=%2Fitem%2F{n}")).unwrap(), "http://a.test/enter");
        assert_eq!(commonest(|n| format!("/Login?state={n}")).unwrap(), "http://a.test/Login");
        assert_eq!(commonest(|n| if n > 4900 { "/".into() } else { format!("/{n}") }).unwrap(), "http://a.test/");
        assert_eq!(commonest(|n| format!("/product?id={n}")), None);
        assert_eq!(commonest(|n| format!("https://a.test/item/{n}")), None);
    }
}
