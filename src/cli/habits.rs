//! Flags that people type from habit, because curl, wget, Scrapy or another scraper has them, and what to use instead.

use clap::error::{ContextKind, ErrorKind};

/// Each entry is the flags, separated by spaces, and the advice.
const HABITS: &[(&str, &str)] = &[
    (
        "--delay --wait -w --sleep --download-delay --random-wait --throttle --rate-limit --rps --crawl-delay",
        "use --rate, such as --rate 1/2s for one request every two seconds to each domain",
    ),
    ("--limit-rate", "bandwidth cannot be limited; --rate limits requests, such as --rate 2/s"),
    ("--retry --retries --tries -t --retry-times --attempts --max-attempts", "use --max-retries N"),
    ("--no-retry --no-retries", "use --max-retries 0"),
    ("--retry-delay --waitretry --retry-wait --backoff", "use --base-delay TIME, which doubles up to --max-delay"),
    ("--retry-max-time", "use --max-wait TIME for one domain, or --deadline TIME for the whole run"),
    ("--retry-all-errors --retry-on-http-error --retry-http-codes", "use --retry-status, such as --retry-status 4xx"),
    ("--retry-connrefused", "refused connections are always retried; --max-retries-network sets how often"),
    ("--retry-failed --replay", "use --from-dlq failed.jsonl"),
    (
        "--resume --continue --continue-at -C --jobdir --no-clobber --skip-existing",
        "the same command resumes an interrupted run by itself. --append adds to a finished run",
    ),
    ("--force --clobber", "use --overwrite"),
    (
        "--follow",
        "redirects are always followed (--max-redirects). To follow links use --crawl, and for pagination --next CSS",
    ),
    ("--location -L --location-trusted --follow-redirects", "redirects are always followed, up to --max-redirects"),
    ("--max-redirs --max-redirect --no-redirect --no-redirects --no-follow", "use --max-redirects N"),
    ("--recursive -r --mirror --follow-links --spider", "use --crawl to follow links"),
    ("--level -l --max-depth --depth-limit", "use --crawl --depth N"),
    (
        "--no-parent --span-hosts --domains --allowed-domains",
        "--crawl stays under the start URL, and --scope widens it",
    ),
    ("--accept-regex --reject-regex --accept --reject", "use --include REGEX or --exclude REGEX"),
    ("--paginate --pagination --next-page", "use --next CSS, --next-json PATH or --page-param NAME"),
    (
        "--render-js --js --javascript --headless --playwright --selenium",
        "use --render to read each page in a browser, after its scripts have run",
    ),
    ("--parallel -Z --parallel-max --threads --workers --jobs -j --concurrent-requests", "use --concurrency N"),
    ("--concurrent-requests-per-domain --per-host", "use --per-domain N"),
    ("--input --input-file --urls --list --file", "name the list without a flag, as in: scrape urls.txt"),
    ("-i", "name a list without a flag, as in: scrape urls.txt. For the response headers, use --include-headers"),
    ("--dump-header -D --server-response --save-headers --show-headers", "use --include-headers"),
    ("--head -I", "use --no-body --include-headers to record only the status and headers"),
    ("--output-document --out --output-file", "use --output FILE for the records, or --download DIR to save files"),
    (
        "-O --remote-name --remote-name-all --directory-prefix -P --output-dir",
        "use --download DIR to save files, or --output FILE --overwrite to replace the records",
    ),
    ("--csv --jsonl --output-format", "name the output .csv or .jsonl, or use --format"),
    ("--css --selector --field --extract", "use --select NAME=CSS"),
    ("--xpath", "--select takes XPath too, as in --select 'title=//h1'"),
    ("--jq --jsonpath", "use --select-json NAME=PATH"),
    ("-k --no-check-certificate --no-verify --ignore-ssl", "use --insecure, or --cacert FILE to trust one certificate"),
    ("--ca-certificate --capath", "use --cacert FILE"),
    ("--cert -E --certificate", "client certificates are not supported"),
    ("-s --silent --no-progress-meter --no-verbose --nolog", "use --quiet"),
    ("--debug --log-level --loglevel --trace --logfile --log-file", "use --verbose, or --attempt-log FILE"),
    ("--cookie -b --load-cookies", "use --cookies FILE, or --header 'Cookie: name=value'"),
    ("--cookie-jar --save-cookies", "cookies are not saved to a file; --cookies FILE reads one"),
    (
        "--user -u --password --http-user --http-password --auth --oauth2-bearer --token",
        "use --header 'Authorization: …', or put user:password@ in the URL. For a form, use --login URL",
    ),
    ("--referer -e", "use --header 'Referer: URL'"),
    ("--headers", "use --header 'Name: value' to send one, or --include-headers to record those of the response"),
    ("-U --ua --useragent", "use --user-agent TEXT"),
    ("--request", "use --method"),
    ("--post-data --post-file --data-raw --data-binary --data-urlencode --body", "use --data TEXT or --json TEXT"),
    ("-x --socks5 --socks5-hostname --proxy-user", "use --proxy URL, such as socks5h://user:password@host:1080"),
    ("--proxies --proxy-list", "use --proxy-file FILE"),
    ("--noproxy --no-proxy", "set the environment variable no_proxy"),
    ("-m", "use --max-time TIME"),
    ("-T --read-timeout --download-timeout", "use --timeout TIME"),
    ("--max-filesize --max-size", "use --max-body-size SIZE"),
    ("--compressed --compression", "compressed responses are always accepted and decoded; drop it"),
    ("--http2 --http1.1", "HTTP/2 is used whenever the server offers it; drop it"),
    ("--fail -f --fail-with-body", "error statuses always count as failures, unless --accept-status names them"),
    ("--content-on-error", "use --accept-status 4xx,5xx"),
    ("--obey-robots --respect-robots --robotstxt-obey", "use --robots"),
    ("--autothrottle", "each site's limit is always learned, unless you give --no-adaptive"),
    ("--set -K", "use --config FILE"),
];

/// The advice for a flag that does not exist, written with its dashes.
pub fn advice(flag: &str) -> Option<&'static str> {
    HABITS.iter().find(|(flags, _)| flags.split(' ').any(|habit| habit == flag)).map(|&(_, advice)| advice)
}

/// A better message than clap's, if `error` is about a flag that is typed from habit.
pub fn explain(error: &clap::Error) -> Option<String> {
    let typed = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument)?.to_string();
    Some(format!("there is no {typed} flag: {}", advice(&typed)?))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::super::flags::{FLAGS, find_flag};
    use super::*;

    #[test]
    fn no_habit_is_a_real_flag_or_listed_twice() {
        let real =
            FLAGS.iter().flat_map(|flag| [Some(format!("--{}", flag.name)), flag.short.map(|c| format!("-{c}"))]);
        let mut seen: HashSet<String> = real.flatten().collect();
        for habit in HABITS.iter().flat_map(|(flags, _)| flags.split(' ')) {
            assert!(seen.insert(habit.into()), "{habit}");
        }
    }

    #[test]
    fn advice_names_only_real_flags() {
        let words = HABITS.iter().flat_map(|(_, advice)| advice.split([' ', ',', '.', '(', ')', ';']));
        for name in words.filter_map(|word| word.strip_prefix("--")) {
            assert!(find_flag(name).is_some(), "--{name}");
        }
    }
}
