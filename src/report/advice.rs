//! What a report says about each group of dead letters. It claims no more than its inputs show.

use serde::Serialize;

use super::ledger::{Clue, Row, folders, one_per_domain};
use super::patterns::{Pages, Pattern, Suspect};
use super::proxies::{Outlier, Share, Trouble};
use super::replay::flag;
use super::time::date_and_time;
use crate::job::parse_url;
use crate::policy::class::Class;
use crate::store::letter::DeadLetter;
use crate::text::{count, plural, safe_excerpt};

/// The names are public: scripts read them in `--json`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    RateLimitedUntil,
    EverythingAtOnce,
    DomainDown,
    LoginNeeded,
    FieldVanished,
    PrefixNotFound,
    ProxyBanned,
    ProxyDead,
    ClassAdvice,
}

pub enum Action {
    /// Replay, with these run flags added.
    Replay(String),
    /// Do not, for this reason.
    Leave(&'static str),
}

pub struct Advice {
    pub kind: Kind,
    /// The domain, proxy, path prefix, field or class that it is about.
    pub subject: Option<String>,
    pub title: String,
    pub detail: String,
    pub action: Action,
}

fn replay(flags: &str) -> Action {
    Action::Replay(flags.into())
}

fn domain_count(rows: &[&Row]) -> String {
    plural(one_per_domain(rows).count() as u64, "domain")
}

/// `shared` says that runs with other outputs, and so other selectors, use the same file.
pub fn on_suspect(suspect: &Suspect, sample: &DeadLetter, shared: bool) -> Advice {
    let domain = safe_excerpt(&sample.domain);
    match suspect.pattern {
        Pattern::RateLimitedUntil => rate_limited_until(suspect, domain),
        Pattern::EverythingAtOnce => everything_at_once(suspect),
        Pattern::DomainDown => domain_down(suspect, domain),
        Pattern::FieldVanished => field_vanished(suspect, sample, shared),
        Pattern::PrefixNotFound { depth } => prefix_not_found(suspect, sample, depth),
        Pattern::LoginNeeded => Advice {
            kind: Kind::LoginNeeded,
            title: format!("{domain} wants a login (401)"),
            subject: Some(domain),
            detail: "Put a valid Authorization header in HEADER_FILE, or use --cookies.".into(),
            action: replay("--header @HEADER_FILE"),
        },
    }
}

fn rate_limited_until(suspect: &Suspect, domain: String) -> Advice {
    let times = suspect.rows.iter().filter_map(|row| if let Clue::NotBefore(at) = row.clue { Some(at) } else { None });
    // Rounded up, so that whoever waits until then is not early.
    let until = date_and_time(times.max().unwrap_or(suspect.span.to) + 999);
    Advice {
        kind: Kind::RateLimitedUntil,
        title: format!("{domain} said to wait until {until} UTC"),
        subject: Some(domain),
        detail: "Replay after that time; an earlier replay leaves these unsent.".into(),
        action: replay(""),
    }
}

fn everything_at_once(suspect: &Suspect) -> Advice {
    let evidence = match suspect.pages {
        Some(pages) => format!("The whole run fetched {} meanwhile.", plural(pages.during, "page")),
        None => "Unless they are all simply dead, they share a cause.".into(),
    };
    Advice {
        kind: Kind::EverythingAtOnce,
        subject: None,
        title: format!("{} failed at once, {}", domain_count(&suspect.rows), suspect.span.in_words()),
        detail: format!("{evidence} Check this machine's network, DNS and proxies, then replay."),
        action: replay(""),
    }
}

fn domain_down(suspect: &Suspect, domain: String) -> Advice {
    let evidence = match suspect.pages {
        Some(Pages { after: after @ 1.., .. }) => format!("It came back, and served {}.", plural(after, "page")),
        Some(pages) if pages.total() == 0 => "It never served a page: check the name, and replay once it is up.".into(),
        Some(pages) => {
            format!("It had served {}, and none since. Replay once it is up.", plural(pages.total(), "page"))
        }
        None if suspect.circuit_opened() => "Its circuit stayed open, so the run gave up. Replay once it is up.".into(),
        None => "Or only these pages are broken: --attempt-log would tell.".into(),
    };
    let state = if suspect.rows.iter().all(|row| row.reason() == Class::Dns) {
        "did not resolve"
    } else if suspect.circuit_opened() || suspect.pages.is_some() {
        "was down"
    } else {
        "seemed down"
    };
    Advice {
        kind: Kind::DomainDown,
        title: format!("{domain} {state} {}", suspect.span.in_words()),
        subject: Some(domain),
        detail: evidence,
        action: replay(""),
    }
}

fn field_vanished(suspect: &Suspect, sample: &DeadLetter, shared: bool) -> Advice {
    let field = safe_excerpt(sample.field.as_deref().unwrap_or_default());
    let evidence = match suspect.pages {
        Some(Pages { before: before @ 1.., .. }) => {
            format!("{} passed before that, so the template has probably changed.", plural(before, "page"))
        }
        Some(_) => "No page passed before that: the template is new, or the selector is wrong.".into(),
        None => "The template may have changed.".into(),
    };
    let output = if shared { flag("only-output", &sample.output) + " " } else { String::new() };
    Advice {
        kind: Kind::FieldVanished,
        title: format!("Field \"{field}\" was empty on {} {}", safe_excerpt(&sample.domain), suspect.span.in_words()),
        detail: format!("{evidence} Open the sample, and put a selector that fits it in place of CSS."),
        action: Action::Replay(output + &flag("select", &format!("{field}=CSS"))),
        subject: Some(field),
    }
}

fn prefix_not_found(suspect: &Suspect, sample: &DeadLetter, depth: usize) -> Advice {
    let prefix =
        parse_url(&sample.url).ok().and_then(|url| folders(&url).nth(depth).map(safe_excerpt)).unwrap_or_default();
    let (extent, detail) = match suspect.pages.map(Pages::total) {
        Some(0) => ("Everything", "The attempt log shows no page fetched there: it has moved or gone.".into()),
        Some(pages) => ("Nearly everything", format!("The attempt log shows only {} there.", plural(pages, "page"))),
        None => ("A group of pages", "Others there may be fine: only --attempt-log shows successes.".into()),
    };
    Advice {
        kind: Kind::PrefixNotFound,
        title: format!("{extent} under {prefix} is missing"),
        subject: Some(prefix),
        detail,
        action: Action::Leave("the site says they are gone. Fix or drop them in the list."),
    }
}

/// `rows` are the dead letters that ended on this proxy.
pub fn on_proxy(trouble: Trouble, outlier: &Outlier, rows: &[&Row]) -> Advice {
    let proxy = safe_excerpt(outlier.name);
    let (kind, state, verb) = match trouble {
        Trouble::Banned => (Kind::ProxyBanned, "banned", "were refused"),
        Trouble::Dead => (Kind::ProxyDead, "dead", "failed"),
    };
    let share = |share: Share| format!("{} of {}", count(share.bad), count(share.attempts));
    let others = match outlier.others.attempts {
        0 => ", and no other proxy shows to compare it with".into(),
        _ => format!(", against {} through the others", share(outlier.others)),
    };
    let (next, action) = if rows.is_empty() {
        ("", Action::Leave("no dead letter ended on it. Drop it from the pool."))
    } else {
        (" List working proxies in PROXY_FILE.", replay("--proxy-file PROXY_FILE"))
    };
    Advice {
        kind,
        title: format!("Proxy {proxy} looks {state}"),
        subject: Some(proxy),
        detail: format!("{} attempts through it {verb}{others}.{next}", share(outlier.own)),
        action,
    }
}

/// For the letters of a class that fit no pattern.
pub fn on_class(class: Class, rows: &[&Row], sample: &DeadLetter) -> Advice {
    let (what, detail, action) = plain_advice(class);
    let title = if rows.iter().any(|row| row.site != rows[0].site) {
        format!("{what} on {}", domain_count(rows))
    } else if sample.domain.is_empty() {
        what
    } else {
        format!("{what} on {}", safe_excerpt(&sample.domain))
    };
    Advice { kind: Kind::ClassAdvice, subject: Some(class.to_string()), title, detail: detail.into(), action }
}

/// What to call the letters, what to know about them, and what to do.
fn plain_advice(class: Class) -> (String, &'static str, Action) {
    use Action::Leave;
    let (what, detail, action) = match class {
        Class::ServerError => ("Server errors", "These often pass. What fails again is a broken page.", replay("")),
        Class::RateLimited => ("Rate limits", "The retries ran out. Go more slowly.", replay("--rate 1/s")),
        Class::Timeout => (
            "Timeouts",
            "Allow more time, and ask for less at once.",
            replay("--timeout 1m --max-time 10m --per-domain 2"),
        ),
        Class::Network => ("Failed connections", "They were refused or cut short, which often passes.", replay("")),
        Class::Dns => ("Unknown host names", "Look for typos. Replay if the resolver was at fault.", replay("")),
        Class::NotFound => (
            "Missing pages",
            "To record them as results instead, use --accept-status 404,410.",
            Leave("the site says they are gone. Fix or drop them in the list."),
        ),
        Class::Forbidden => (
            "Refused requests",
            "The same request would be refused again. If you may fetch these pages, go slowly and name yourself in \
             USER_AGENT, or add --cookies or --proxy-file.",
            replay("--rate 1/s --user-agent USER_AGENT"),
        ),
        Class::Proxy => (
            "Proxy failures",
            "The sites were never reached. List working proxies in PROXY_FILE.",
            replay("--proxy-file PROXY_FILE"),
        ),
        Class::Content => (
            "Empty required fields",
            "Open the sample. If it has the value, add --select NAME=CSS with a selector that fits.",
            replay(""),
        ),
        Class::ClientError => (
            "Rejected requests",
            "Check the URLs and headers. If the status is a passing one, use --retry-status.",
            Leave("the same request would get the same answer."),
        ),
        Class::Tls => (
            "TLS failures",
            "For a private authority, put its certificate in CA_FILE. --insecure skips the check, and its protection.",
            replay("--cacert CA_FILE"),
        ),
        Class::Redirect => (
            "Redirects that lead nowhere",
            "A loop may want --cookies; a long chain, a higher --max-redirects.",
            Leave("unchanged, it would go the same way."),
        ),
        Class::TooLarge => {
            ("Pages over the size limit", "Raise the limit if you want them.", replay("--max-body-size 256MiB"))
        }
        Class::InvalidUrl => (
            "Lines that are not URLs",
            "Each letter's source names its line.",
            Leave("nothing can be sent. Fix them in the list."),
        ),
        Class::Robots => (
            "Pages barred by robots.txt",
            "Drop them from the list, or ask the site's owner.",
            Leave("the site asks crawlers to keep out."),
        ),
        Class::CircuitOpen => ("Open circuits", "The run gave up waiting. Replay once they are up.", replay("")),
        #[allow(unreachable_patterns, reason = "a new class needs no advice of its own")]
        _ => return general_advice(class),
    };
    (what.into(), detail, action)
}

/// What follows from the way that a run treats the class.
fn general_advice(class: Class) -> (String, &'static str, Action) {
    let traits = class.traits();
    let (detail, action) = if traits.outage {
        ("The site may have been down. Replay once it is up.", replay(""))
    } else if traits.allowance.is_some() {
        ("The retries ran out, but such a failure can pass.", replay(""))
    } else {
        ("The sample's error says what is wrong.", Action::Leave("unchanged, it would go the same way."))
    };
    (format!("Failures of class {class}"), detail, action)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn general_advice_is_to_replay_what_a_run_would_retry() {
        let replays = |class| matches!(general_advice(class), (_, _, Action::Replay(_)));
        assert_eq!([Class::Timeout, Class::RateLimited, Class::Tls].map(replays), [true, true, false]);
    }
}
