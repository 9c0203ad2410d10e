//! Robots `<meta>` tags and `X-Robots-Tag` headers, as Google describes them.

/// The rules that have a value after a colon. Any other word before a colon is the name of an agent.
const RULES_WITH_VALUES: [&str; 4] = ["max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"];

/// Whether one tag's `content`, or one header's value, forbids following links. `is_us` recognises an agent's name.
pub fn forbids_links(rules: &str, is_us: impl Fn(&str) -> bool) -> bool {
    let mut applies = true;
    rules.to_ascii_lowercase().split([',', ';']).any(|rule| {
        let mut words = rule.split(':').flat_map(|part| part.split_whitespace());
        let first = rule.split_once(':').map(|(name, _)| name.trim());
        // The rest of a date, such as `25 Jun 2030 15:00:00 GMT`, has a colon too.
        if let Some(agent) = first.filter(|name| !RULES_WITH_VALUES.contains(name) && !name.contains(' ')) {
            applies = agent == "robots" || agent == "*" || is_us(agent);
            words.next();
        }
        let mut is_value = false;
        applies
            && words.any(|word| {
                !std::mem::replace(&mut is_value, RULES_WITH_VALUES.contains(&word))
                    && ["nofollow", "none"].contains(&word)
            })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_rule_for_us_or_for_everyone_counts() {
        for (rules, expected) in [
            ("noindex, NOFOLLOW", true),
            ("noindex nofollow", true),
            ("none", true),
            ("index, max-image-preview: none", false),
            ("max-image-preview:none nofollow", true),
            ("max-snippet: 20, nofollow", true),
            ("unavailable_after: Wed, 25 Jun 2030 15:00:00 GMT, nofollow", true),
            ("otherbot: noindex, nofollow", false),
            ("otherbot: noindex, Scrape: nofollow", true),
            ("scrape: max-image-preview: none", false),
        ] {
            assert_eq!(super::forbids_links(rules, |agent| agent == "scrape"), expected, "{rules}");
        }
    }
}
