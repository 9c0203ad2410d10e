//! The advice for each problem.

use super::problem::Problem;
use crate::policy::class::Class;

pub struct Remedy {
    /// What to call the failed URLs.
    pub title: &'static str,
    pub detail: &'static str,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A replay may succeed as it is, with a higher value for any limit that was reached.
    Replay,
    /// A replay needs these flags. The user must fill in their words in capitals.
    ReplayWith(String),
    /// A replay cannot help, for this reason.
    Skip(&'static str),
}

impl Problem {
    pub fn remedy(self) -> Remedy {
        use Action::{Replay, ReplayWith, Skip};
        let (title, detail, action) = match self {
            Self::General(class) => general_remedy(class),
            Self::AnnouncedWait => (
                "Waits that the site asked for",
                "Replay after the time in not_before. If that wait is implausible, add --ignore-not-before.",
                Replay,
            ),
            Self::Unauthorized => (
                "Pages that need a login (401)",
                "Put a valid Authorization header in HEADER_FILE, or use --cookies.",
                ReplayWith("--header @HEADER_FILE".into()),
            ),
            Self::Unsupported => (
                "Requests that the server does not support",
                "Check the URLs, and the method if you set one.",
                Skip("the same request would get the same answer."),
            ),
            Self::NotModified => (
                "Pages that have not changed (304)",
                "Remove the If-None-Match or If-Modified-Since header to get the pages.",
                Skip("the same header would get the same answer."),
            ),
            Self::LoginPage => (
                "Login pages in place of the content",
                "Log in with a browser, and export its cookies to COOKIE_FILE. For a plain form, --login does that.",
                ReplayWith("--cookies COOKIE_FILE".into()),
            ),
            Self::NotAListing => (
                "Other pages in place of a listing",
                "See what the site sent in body_excerpt. A replay goes on from each of these pages.",
                Replay,
            ),
            Self::Csrf => (
                "Requests that failed a CSRF check",
                "The site wants a token from its own page, and the cookie that goes with it.",
                Skip("to send a login form, use --login URL. For another request, copy it from a browser for --curl."),
            ),
            Self::NotForThisAccount => (
                "Pages that the account may not see",
                "The site led to its login page even after a login, while other pages worked.",
                Skip("the same account would get the same answer."),
            ),
            Self::NeedsJavaScript => (
                "Pages that need JavaScript",
                "Their content is not in their HTML. A browser can run their scripts; the API that they call is faster.",
                ReplayWith("--render".into()),
            ),
            Self::NotRendered => (
                "Pages that did not show their data in the browser",
                "See one with --screenshot DIR, and the requests that it makes with --attempt-log FILE. A slow one needs a \
                 higher --timeout.",
                Replay,
            ),
            Self::BeyondBrowser => (
                "Pages beyond the browser's limits",
                "Read less of a feed with --max-pages N, or leave requests out with --exclude REGEX, in a replay too.",
                Skip("as it is, the same page would reach the same limit."),
            ),
            Self::UntrustedCertificate => (
                "Untrusted certificates",
                "For a private certificate authority, put its certificate in CA_FILE. --insecure skips the check, \
                 and loses its protection.",
                ReplayWith("--cacert CA_FILE".into()),
            ),
            Self::MissingIntermediate => (
                "Certificates sent without their issuer's",
                "Browsers fetch a missing intermediate certificate, and scrape does not. Put it, or a private \
                 authority's own, in CA_FILE.",
                ReplayWith("--cacert CA_FILE".into()),
            ),
            Self::UnsupportedKey => (
                "Certificates with an unsupported key type",
                "scrape checks RSA keys of 2048 to 8192 bits, P-256, P-384 and Ed25519. --insecure skips the check, \
                 and loses its protection.",
                Skip("no flag adds a key type."),
            ),
            Self::BodyRedirected => (
                "Request bodies redirected to another site",
                "A body may hold a secret, so it stays on the site that you named.",
                Skip("list the URL that the error names, if you trust that site."),
            ),
            Self::InvalidCertificate => (
                "Invalid certificates",
                "Check the host name and this machine's clock. --insecure skips the check, and loses its protection.",
                Skip("the site must fix its certificate first."),
            ),
            Self::HttpOnly => (
                "Hosts that speak only HTTP",
                "A host that is listed without a scheme is fetched with https.",
                Skip("write http:// in the list, or run it again with --default-scheme http --append."),
            ),
            Self::TooManyRedirects => {
                ("Long chains of redirects", "If a higher limit fails too, it is a loop: try --cookies.", Replay)
            }
            Self::HugeBody => (
                "Files over 4 GiB",
                "That is the most that --max-body-size allows.",
                Skip("fetch them in a separate run, with --download DIR."),
            ),
            Self::TooComplex => (
                "Pages too complex to extract from",
                "Use a simpler selector, or save these pages with --body-dir in a run without fields.",
                Skip("the same page would reach the same limit."),
            ),
        };
        Remedy { title, detail, action }
    }
}

fn general_remedy(class: Class) -> (&'static str, &'static str, Action) {
    use Action::{Replay, ReplayWith, Skip};
    match class {
        Class::ServerError => {
            ("Server errors", "These are often temporary. A page that fails again is broken.", Replay)
        }
        Class::RateLimited => {
            ("Rate limits", "The retries ran out. If that happens again, set a lower --rate.", Replay)
        }
        Class::Timeout => ("Timeouts", "Allow more time. If the site is overloaded, lower --per-domain too.", Replay),
        Class::Network => ("Failed connections", "They were refused or cut off, which is often temporary.", Replay),
        Class::Dns => ("Unknown host names", "Look for typos. Replay if the DNS resolver was at fault.", Replay),
        Class::NotFound => (
            "Missing pages",
            "To record them as results instead, use --accept-status 404,410.",
            Skip("the site says they are gone. Fix the list or the links."),
        ),
        Class::Forbidden => (
            "Refused requests",
            "The same request would be refused again. If you may fetch these pages, identify yourself in USER_AGENT, \
             or add --cookies or --proxy-file.",
            ReplayWith("--user-agent USER_AGENT".into()),
        ),
        Class::Proxy => (
            "Proxy failures",
            "The sites were never reached. List working proxies in PROXY_FILE.",
            ReplayWith("--proxy-file PROXY_FILE".into()),
        ),
        Class::Content => (
            "Replies without the expected content",
            "Open one of the pages. If it has the value of a required field, put the field's name and a selector that matches it in place \
             of NAME=CSS. For JSON, use --select-json.",
            ReplayWith("--select NAME=CSS".into()),
        ),
        Class::ClientError => (
            "Rejected requests",
            "Check the URLs, headers and body. If this site uses the status for temporary errors, add --retry-status.",
            Skip("the same request would get the same answer."),
        ),
        Class::Tls => (
            "Failed TLS handshakes",
            "The server must offer TLS 1.2 or 1.3, with a modern cipher and a usual key type. If the port serves plain \
             HTTP, use http://.",
            Skip("no flag changes the TLS versions, ciphers or key types."),
        ),
        Class::Redirect => (
            "Redirects that lead nowhere",
            "A loop often means that the site needs --cookies.",
            Skip("the same request would be redirected in the same way."),
        ),
        Class::TooLarge => (
            "Pages over the size limit",
            "Raise the limit, or save large files with --download DIR, which has none.",
            Replay,
        ),
        Class::NotCached => ("Pages that the cache lacks", "A replay without --offline fetches them.", Replay),
        Class::InvalidUrl => (
            "Lines that are not URLs",
            "The source field of each failed URL names its line.",
            Skip("there is nothing to send. Fix them in the list, then run it again with --append."),
        ),
        Class::Robots => (
            "Pages that robots.txt disallows",
            "Remove them from the list, or ask the site's owner.",
            Skip("the site asks crawlers not to fetch them."),
        ),
        Class::PrivateAddress => (
            "Private addresses that a public site led to",
            "A site could use such a link to read your own network. Allow it only if you trust the site.",
            ReplayWith("--allow-private".into()),
        ),
        Class::Incomplete => (
            "Pagination that ended too early",
            "The rows so far are kept, and a replay doubles none. If the site caps its results, split the search into \
             narrower ones.",
            Replay,
        ),
        Class::CircuitOpen => (
            "URLs on paused sites",
            "The site was paused after repeated errors (circuit open), and the run gave up. Replay when it is back.",
            Replay,
        ),
    }
}
