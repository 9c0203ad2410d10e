//! What a report says about each group of dead letters. It states only what its inputs show.

use serde::Serialize;

use super::index::{Detail, Row, folders, one_per_domain};
use super::patterns::{Candidate, Pages, Pattern};
use super::proxies::{Outlier, ProxyFault, Share};
use super::time::date_and_time;
use crate::advice::{Action, Problem, Remedy};
use crate::job::parse_url;
use crate::policy::class::Class;
use crate::store::dead_letter::DeadLetter;
use crate::text::{count, flag_with_value, plural, safe_excerpt};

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

pub struct FindingText {
    pub kind: Kind,
    /// The domain, proxy, path prefix, field or class that it is about.
    pub subject: Option<String>,
    pub title: String,
    pub detail: String,
    pub action: Action,
}

fn domain_count(rows: &[&Row]) -> String {
    plural(one_per_domain(rows).count() as u64, "domain")
}

/// `shared` is true if the file also holds the dead letters of other outputs, which may have other selectors.
pub fn for_candidate(candidate: &Candidate, sample: &DeadLetter, shared: bool) -> FindingText {
    let domain = safe_excerpt(&sample.domain);
    match candidate.pattern {
        Pattern::RateLimitedUntil => rate_limited_until(candidate, domain),
        Pattern::EverythingAtOnce => everything_at_once(candidate),
        Pattern::DomainDown => domain_down(candidate, domain),
        Pattern::FieldVanished => field_vanished(candidate, sample, shared),
        Pattern::PrefixNotFound { depth } => prefix_not_found(candidate, sample, depth),
        Pattern::LoginNeeded => {
            let Remedy { detail, action, .. } = Problem::Unauthorized.remedy();
            let title = format!("{domain} needs a login (401)");
            FindingText { kind: Kind::LoginNeeded, title, subject: Some(domain), detail: detail.into(), action }
        }
    }
}

fn rate_limited_until(candidate: &Candidate, domain: String) -> FindingText {
    let times =
        candidate.rows.iter().filter_map(|row| if let Detail::NotBefore(at) = row.detail { Some(at) } else { None });
    // Rounded up, so that whoever waits until then is not early.
    let until = date_and_time(times.max().unwrap_or(candidate.span.to) + 999);
    FindingText {
        kind: Kind::RateLimitedUntil,
        title: format!("{domain} said to wait until {until} UTC"),
        subject: Some(domain),
        detail: "Replay after that time; an earlier replay does not send these URLs.".into(),
        action: Action::Replay,
    }
}

fn everything_at_once(candidate: &Candidate) -> FindingText {
    let evidence = match candidate.pages {
        Some(pages) => format!("The whole run fetched {} meanwhile.", plural(pages.during, "page")),
        None => "They probably share a cause.".into(),
    };
    FindingText {
        kind: Kind::EverythingAtOnce,
        subject: None,
        title: format!("{} failed at once, {}", domain_count(&candidate.rows), candidate.span.in_words()),
        detail: format!("{evidence} Check this machine's network, DNS and proxies, then replay."),
        action: Action::Replay,
    }
}

fn domain_down(candidate: &Candidate, domain: String) -> FindingText {
    let evidence = match candidate.pages {
        Some(Pages { after: after @ 1.., .. }) => format!("It came back, and served {}.", plural(after, "page")),
        Some(pages) if pages.total() == 0 => "It never served a page: check the name, and replay once it is up.".into(),
        Some(pages) => {
            format!("It had served {}, and none since. Replay once it is up.", plural(pages.total(), "page"))
        }
        None if candidate.circuit_opened() => {
            "It stayed paused after repeated errors (circuit open), so the run gave up. Replay once it is up.".into()
        }
        None => "It may be that only these pages are broken; --attempt-log would show which.".into(),
    };
    let state = if candidate.rows.iter().all(|row| row.reason == Class::Dns) {
        "did not resolve"
    } else if candidate.circuit_opened() || candidate.pages.is_some() {
        "was down"
    } else {
        "seemed down"
    };
    FindingText {
        kind: Kind::DomainDown,
        title: format!("{domain} {state} {}", candidate.span.in_words()),
        subject: Some(domain),
        detail: evidence,
        action: Action::Replay,
    }
}

fn field_vanished(candidate: &Candidate, sample: &DeadLetter, shared: bool) -> FindingText {
    let field = safe_excerpt(sample.field.as_deref().unwrap_or_default());
    let evidence = match candidate.pages {
        Some(Pages { before: before @ 1.., .. }) => {
            format!("{} had the field before that, so the template has probably changed.", plural(before, "page"))
        }
        Some(_) => "No page had the field before that: the template is new, or the selector is wrong.".into(),
        None => "The template may have changed.".into(),
    };
    let output = if shared { flag_with_value("only-output", &sample.output) + " " } else { String::new() };
    FindingText {
        kind: Kind::FieldVanished,
        title: format!("Field \"{field}\" was empty on {} {}", safe_excerpt(&sample.domain), candidate.span.in_words()),
        detail: format!("{evidence} Open the sample, and put a selector that matches it in place of CSS."),
        action: Action::ReplayWith(output + &flag_with_value("select", &format!("{field}=CSS"))),
        subject: Some(field),
    }
}

fn prefix_not_found(candidate: &Candidate, sample: &DeadLetter, depth: usize) -> FindingText {
    let prefix =
        parse_url(&sample.url).ok().and_then(|url| folders(&url).nth(depth).map(safe_excerpt)).unwrap_or_default();
    let (extent, detail) = match candidate.pages.map(Pages::total) {
        Some(0) => ("Everything", "The attempt log shows no page fetched there: it has moved or gone.".into()),
        Some(pages) => ("Nearly everything", format!("The attempt log shows only {} there.", plural(pages, "page"))),
        None => ("A group of pages", "Others there may be fine: only --attempt-log shows successes.".into()),
    };
    FindingText {
        kind: Kind::PrefixNotFound,
        title: format!("{extent} under {prefix} is missing"),
        subject: Some(prefix),
        detail,
        action: Problem::General(Class::NotFound).remedy().action,
    }
}

/// `rows` are the dead letters whose last attempt used this proxy.
pub fn for_proxy(fault: ProxyFault, outlier: &Outlier, rows: &[&Row]) -> FindingText {
    let proxy = safe_excerpt(outlier.name);
    let (kind, state, verb) = match fault {
        ProxyFault::Banned => (Kind::ProxyBanned, "banned", "were refused"),
        ProxyFault::Dead => (Kind::ProxyDead, "dead", "failed"),
    };
    let share = |share: Share| format!("{} of {}", count(share.bad), count(share.attempts));
    let others = match outlier.others.attempts {
        0 => ", and there is no other proxy to compare it with".into(),
        _ => format!(", against {} through the others", share(outlier.others)),
    };
    let (next, action) = if rows.is_empty() {
        ("", Action::Skip("no URL was lost because of it. Remove it from the proxy list."))
    } else {
        (" List working proxies in PROXY_FILE.", Problem::General(Class::Proxy).remedy().action)
    };
    FindingText {
        kind,
        title: format!("Proxy {proxy} looks {state}"),
        subject: Some(proxy),
        detail: format!("{} attempts through it {verb}{others}.{next}", share(outlier.own)),
        action,
    }
}

/// For the dead letters with one problem that fit no pattern.
pub fn for_problem(rows: &[&Row], sample: &DeadLetter) -> FindingText {
    let Remedy { title, detail, action } = rows[0].problem.remedy();
    let title = if rows.iter().any(|row| row.domain_id != rows[0].domain_id) {
        format!("{title} on {}", domain_count(rows))
    } else if sample.domain.is_empty() {
        title.into()
    } else {
        format!("{title} on {}", safe_excerpt(&sample.domain))
    };
    let subject = Some(rows[0].reason.to_string());
    FindingText { kind: Kind::ClassAdvice, subject, title, detail: detail.into(), action }
}
