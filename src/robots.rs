//! What a robots.txt asks of one crawler: the rules of RFC 9309, and `Crawl-delay`.

use std::cmp::Reverse;
use std::time::Duration;

use memchr::memmem;
use percent_encoding::{percent_decode, percent_encode_byte};
use url::{Position, Url};

const MAX_BYTES: usize = 500 << 10;
/// A year, which is longer than any run and still safe to add to an instant.
const MAX_DELAY_SECONDS: f64 = 365.0 * 86_400.0;

/// The default allows everything.
#[derive(Debug, Default, PartialEq)]
pub struct Robots {
    /// In order of precedence.
    rules: Vec<Rule>,
    crawl_delay: Option<Duration>,
}

/// Which crawlers the current group of `User-agent` lines applies to.
#[derive(Default)]
struct Group {
    us: bool,
    everyone: bool,
    /// The next `User-agent` line starts another group.
    complete: bool,
}

impl Group {
    fn add(&mut self, us: bool, everyone: bool) {
        if self.complete {
            *self = Self::default();
        }
        self.us |= us;
        self.everyone |= everyone;
    }

    /// Ends the `User-agent` lines, and returns the rule set that the group's lines go into, if any.
    fn target<'a>(&mut self, ours: &'a mut Robots, general: &'a mut Robots) -> Option<&'a mut Robots> {
        self.complete = true;
        self.us.then_some(ours).or(self.everyone.then_some(general))
    }
}

impl Robots {
    /// The rules for each agent. Most agents get the same ones, and those are kept once.
    pub fn parse_for_all(body: &[u8], user_agents: impl Iterator<Item = impl AsRef<str>>) -> Vec<Self> {
        let mut all = Vec::new();
        for robots in user_agents.map(|agent| Self::parse(body, agent.as_ref())) {
            if !all.contains(&robots) {
                all.push(robots);
            }
        }
        all
    }

    /// Merges the groups that name the product in `user_agent`, or else those for `*`.
    fn parse(body: &[u8], user_agent: &str) -> Self {
        let product = crawler_name(user_agent);
        let mut ours = Self::default();
        let mut general = Self::default();
        let mut named = false;
        // The RFC lets no other record end a group, but a delay is meant only for the agents just above it.
        let mut rule_group = Group::default();
        let mut delay_group = Group::default();
        for (key, value) in records(body) {
            match &key.to_ascii_lowercase()[..] {
                b"user-agent" => {
                    let us = !product.is_empty() && product_token(value).eq_ignore_ascii_case(product);
                    let everyone = value.split(u8::is_ascii_whitespace).next() == Some(b"*");
                    named |= us;
                    rule_group.add(us, everyone);
                    delay_group.add(us, everyone);
                }
                key @ (b"allow" | b"disallow") => {
                    delay_group.complete = true;
                    if let Some(robots) = rule_group.target(&mut ours, &mut general) {
                        robots.rules.extend(Rule::new(value, key == b"allow"));
                    }
                }
                b"crawl-delay" => {
                    if let Some(robots) = delay_group.target(&mut ours, &mut general) {
                        robots.crawl_delay = robots.crawl_delay.max(seconds(value));
                    }
                }
                _ => {}
            }
        }
        let mut robots = if named { ours } else { general };
        robots.rules.sort_by_key(|rule| Reverse((rule.pattern.len() + usize::from(rule.anchored), rule.allow)));
        robots
    }

    pub fn allows(&self, url: &Url) -> bool {
        let target = url[Position::BeforePath..Position::AfterQuery].as_bytes();
        let as_path = normalise(target);
        let with_query = normalise_with_query(target);
        let applies = |rule: &&Rule| rule.matches(if rule.pattern.contains(&b'?') { &with_query } else { &as_path });
        as_path == b"/robots.txt" || self.rules.iter().find(applies).is_none_or(|rule| rule.allow)
    }

    pub fn crawl_delay(&self) -> Option<Duration> {
        self.crawl_delay
    }
}

/// The values of the `Sitemap:` lines, which belong to no group. They should be absolute URLs, but some are relative.
pub fn sitemaps(body: &[u8]) -> Vec<String> {
    let lines = records(body).filter(|(key, value)| key.eq_ignore_ascii_case(b"sitemap") && !value.is_empty());
    lines.map(|(_, url)| String::from_utf8_lossy(url).into_owned()).collect()
}

/// The `key: value` lines, without comments.
fn records(body: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let ends_line = |byte: &u8| matches!(byte, b'\r' | b'\n');
    // A truncated rule would match too much, so a long file is cut between two lines.
    let body = body.get(..=MAX_BYTES).map_or(body, |start| &start[..start.iter().rposition(ends_line).unwrap_or(0)]);
    body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body).split(ends_line).filter_map(|line| {
        let line = line.split(|&byte| byte == b'#').next()?;
        let colon = memchr::memchr(b':', line)?;
        Some((line[..colon].trim_ascii(), line[colon + 1..].trim_ascii()))
    })
}

/// The name by which rules address a User-Agent. In `Mozilla/5.0 (compatible; ExampleBot/1.0)` it is ExampleBot.
pub fn crawler_name(user_agent: &str) -> &[u8] {
    let product = user_agent.split_once("compatible;").map_or(user_agent, |(_, crawler)| crawler);
    product_token(product.trim().as_bytes())
}

fn product_token(agent: &[u8]) -> &[u8] {
    agent.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte)).next().unwrap_or_default()
}

fn seconds(value: &[u8]) -> Option<Duration> {
    let seconds: f64 = str::from_utf8(value).ok()?.parse().ok()?;
    (seconds > 0.0 && value.iter().any(u8::is_ascii_digit))
        .then(|| Duration::from_secs_f64(seconds.min(MAX_DELAY_SECONDS)))
}

#[derive(Debug, PartialEq)]
struct Rule {
    allow: bool,
    /// Normalised, with `WILDCARD` for `*`.
    pattern: Vec<u8>,
    /// It ended in `$`.
    anchored: bool,
}

/// A byte that normalised text never holds, which leaves `*` free to stand for `%2A`.
const WILDCARD: u8 = 0;

impl Rule {
    /// `None` for the empty pattern, which matches nothing.
    fn new(written: &[u8], allow: bool) -> Option<Self> {
        let unanchored = written.strip_suffix(b"$");
        let mut literals = Vec::new();
        let mut in_query = false;
        for literal in unanchored.unwrap_or(written).split(|&byte| byte == b'*') {
            literals.push(if in_query { normalise_query(literal) } else { normalise_with_query(literal) });
            in_query |= literal.contains(&b'?');
        }
        (!written.is_empty()).then(|| Self { allow, pattern: literals.join(&WILDCARD), anchored: unanchored.is_some() })
    }

    /// Each literal is matched at its earliest position. That never needs backtracking, so the time is linear.
    fn matches(&self, target: &[u8]) -> bool {
        let mut literals = self.pattern.split(|&byte| byte == WILDCARD);
        let Some(rest) = literals.next().and_then(|first| target.strip_prefix(first)) else { return false };
        let rest = match self.anchored.then(|| literals.next_back()) {
            None => Some(rest),
            Some(None) => return rest.is_empty(),
            Some(Some(last)) => rest.strip_suffix(last),
        };
        literals.fold(rest, |rest, literal| Some(&rest?[memmem::find(rest?, literal)? + literal.len()..])).is_some()
    }
}

/// Makes percent-encoding uniform, so that equal paths compare equal. An escaped delimiter stays escaped.
fn normalise(text: &[u8]) -> Vec<u8> {
    normalise_escapes(text, b"/?&=")
}

/// The RFC has `?to=https://a` match `?to=https%3A%2F%2Fa`: in a query, `/` delimits nothing.
fn normalise_query(query: &[u8]) -> Vec<u8> {
    normalise_escapes(query, b"&=")
}

fn normalise_with_query(text: &[u8]) -> Vec<u8> {
    let (path, query) = text.split_at(memchr::memchr(b'?', text).unwrap_or(text.len()));
    [normalise(path), normalise_query(query)].concat()
}

fn normalise_escapes(text: &[u8], delimiters: &[u8]) -> Vec<u8> {
    let mut normalised = Vec::with_capacity(text.len());
    for part in text.split_inclusive(|byte| delimiters.contains(byte)) {
        let (data, delimiter) = part.split_at(part.len() - usize::from(delimiters.contains(&part[part.len() - 1])));
        for byte in percent_decode(data) {
            if byte.is_ascii_graphic() && byte != b'%' && !delimiters.contains(&byte) {
                normalised.push(byte);
            } else {
                normalised.extend(percent_encode_byte(byte).bytes());
            }
        }
        normalised.extend(delimiter);
    }
    normalised
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn url(path: &str) -> Url {
        format!("https://shop.test{path}").parse().unwrap()
    }

    fn for_everyone(lines: &str) -> Robots {
        Robots::parse(format!("User-agent: *\n{lines}").as_bytes(), "scrape/1.0")
    }

    fn allowed(robots: &Robots, paths: &str) -> String {
        paths.split(' ').filter(|path| robots.allows(&url(path))).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn groups_that_name_the_product_are_merged_and_replace_the_general_one() {
        let file = "\u{feff}USER-AGENT : Scrape/2 # us\r\n\r\nSitemap: /map\ruser-agent: other\rDisallow: /a\n\
                    User-agent: *\nDisallow: /b\nUser-agent: scraper\nDisallow: /c\n\
                    User-agent: scrape\nDisallow: /d # why\nUser-agent: friend\nDisallow:";
        let open_to = |agent| allowed(&Robots::parse(file.as_bytes(), agent), "/a /b /c /d");
        assert_eq!(open_to("scrape/1.0 (+https://example.com)"), "/b /c");
        assert_eq!(open_to("Mozilla/5.0 (compatible; Scraper/3)"), "/a /b /d");
        assert_eq!(open_to("friend"), "/a /b /c /d");
        assert_eq!(open_to("scrap"), "/a /c /d");
        assert_eq!(open_to(""), "/a /c /d");
    }

    #[test]
    fn sitemap_lines_count_wherever_they_stand() {
        let file =
            b"SITEMAP:https://a.test/1.xml # main\rUser-agent: other\nSitemap:\n# Sitemap: /old\nsitemap : /2.xml";
        assert_eq!(sitemaps(file), ["https://a.test/1.xml", "/2.xml"]);
    }

    #[test]
    fn without_a_group_everything_is_allowed() {
        for robots in [Robots::default(), Robots::parse(b"Disallow: /", "a"), Robots::parse(b"<h1>Oops</h1>", "a")] {
            assert!(robots.allows(&url("/")));
        }
    }

    #[test]
    fn the_longest_rule_wins_and_allow_wins_a_tie() {
        let robots = for_everyone("Disallow: /\nAllow: /$\nAllow: /a\nDisallow: /a/b\nDisallow: /t\nAllow: /t");
        assert_eq!(allowed(&robots, "/ /x /a /A /a/b /t /robots.txt"), "/ /a /t /robots.txt");
    }

    #[test]
    fn patterns_match_across_wildcards_and_spellings() {
        for (pattern, matching, other) in [
            ("/*.pdf$", "/a.pdf/b.pdf#top", "/a.pdf?x"),
            ("/a*ab$", "/aab", "/ab"),
            ("*/x*y", "/a/x/y/z", "/y/x"),
            ("/*?", "/a?", "/a%3F"),
            ("/a$b", "/a$bc", "/a"),
            ("/caf%c3%a9", "/café", "/cafe"),
            ("/café au", "/caf%c3%a9%20au", "/café"),
            ("/%7Ea", "/~%61", "/%257Ea"),
            ("/a%2Fb", "/a%2fb", "/a/b"),
            ("/a%2A%24", "/a*$", "/ab"),
            ("/*?*to=https://a", "/go?to=https%3A%2F%2Fa", "/go?to%3Dhttps://a"),
            ("/*%2F", "/go?to=%2F", "/go/"),
        ] {
            let robots = for_everyone(&format!("Disallow: {pattern}"));
            assert_eq!(allowed(&robots, &format!("{matching} {other}")), other, "{pattern}");
        }
    }

    #[test]
    fn a_thousand_wildcards_need_no_backtracking() {
        let robots = for_everyone(&format!("Disallow: /{}b", "*a".repeat(1000)));
        let path = format!("/{}", "a".repeat(5000));
        assert!(robots.allows(&url(&path)) && !robots.allows(&url(&format!("{path}b"))));
    }

    #[test]
    fn a_rule_that_crosses_the_size_limit_is_dropped_whole() {
        let robots = for_everyone(&format!("Disallow: /a\n{}\nDisallow: /bcdefghijk", "#".repeat(MAX_BYTES - 40)));
        assert_eq!(allowed(&robots, "/a /bcdefghijk"), "/bcdefghijk");
    }

    #[test]
    fn crawl_delay_reads_fractions_and_ignores_nonsense() {
        let delay = |value| for_everyone(&format!("Crawl-delay: {value}")).crawl_delay().map(|d| d.as_secs_f64());
        assert_eq!(["0.5", "10", "1e999"].map(delay), [0.5, 10.0, MAX_DELAY_SECONDS].map(Some));
        assert_eq!(["", "0", "-1", "soon", "NaN", "inf"].map(delay), [None; 6]);
    }

    #[test]
    fn another_crawlers_delay_is_not_ours() {
        let robots = for_everyone("Crawl-delay: 1\nUser-agent: slow\nCrawl-delay: 60\nDisallow: /a");
        assert_eq!(robots.crawl_delay(), Some(Duration::from_secs(1)));
        assert!(!robots.allows(&url("/a")));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn robots_txt_itself_is_always_allowed(key in "(Disallow: /?|Crawl-delay:)?", noise: Vec<u8>, agent: String) {
            let robots = Robots::parse(&[b"User-agent: *\n", key.as_bytes(), &noise].concat(), &agent);
            robots.allows(&url(&format!("/{agent}")));
            prop_assert!(robots.allows(&url("/robots.txt")));
        }

        #[test]
        fn wildcards_agree_with_a_regex(pattern in "/[ab*]{0,6}\\$?", path in "/[ab]{0,6}") {
            let regex = regex::Regex::new(&format!("^{}", pattern.replace('*', ".*"))).unwrap();
            prop_assert_eq!(for_everyone(&format!("Disallow: {pattern}")).allows(&url(&path)), !regex.is_match(&path));
        }
    }
}
