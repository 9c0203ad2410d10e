//! Why a URL failed, in enough detail to choose a remedy. One class of failure may need different remedies.

use super::limit::{MAX_BODY_SIZE, body_size};
use crate::page::PageHint;
use crate::policy::class::Class;
use crate::store::dead_letter::DeadLetter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    /// A failure for which the general advice for its class is right.
    General(Class),
    /// The site announced a wait that was too long for the run.
    AnnouncedWait,
    /// A 401.
    Unauthorized,
    /// A 5xx that says that the server cannot handle this kind of request at all.
    Unsupported,
    /// A 304 to a conditional header that the user sent.
    NotModified,
    LoginPage,
    /// Pagination met an error page with status 200.
    NotAListing,
    /// The site wanted a token against forged requests.
    Csrf,
    /// The site sends a page to its login form even after a login.
    NotForThisAccount,
    NeedsJavaScript,
    /// `--wait-for` or `--capture` found nothing, or the page's data was an error.
    NotRendered,
    /// The page met one of the browser's limits, which no flag sets.
    BeyondBrowser,
    /// The certificate's issuer is unknown.
    UntrustedCertificate,
    /// The server sent only its own certificate, whose issuer is unknown.
    MissingIntermediate,
    UnsupportedKey,
    /// A redirect would have taken the request's body to another site.
    BodyRedirected,
    /// The certificate has expired, or is for another name.
    InvalidCertificate,
    /// A host that was listed without a scheme does not speak TLS.
    HttpOnly,
    /// A chain of redirects was longer than `--max-redirects`.
    TooManyRedirects,
    /// The body is larger than `--max-body-size` can be.
    HugeBody,
    /// The page exceeded the limits of extraction, which no flag sets.
    TooComplex,
}

impl Problem {
    pub fn of(letter: &DeadLetter) -> Self {
        let says = |words: &str| letter.error.contains(words);
        let hint = PageHint::in_error(&letter.error);
        let is_of_browser = ["--wait-for", "--capture", "in the browser", "the feed"]
            .into_iter()
            .any(|words| letter.error.split("://").next().is_some_and(|start| start.contains(words)));
        let never_sent = letter.class == Class::CircuitOpen;
        let class = letter.reason();
        match (class, letter.status) {
            _ if letter.not_before.is_some() => Self::AnnouncedWait,
            (Class::Tls, _) if says("--default-scheme") => Self::HttpOnly,
            (Class::Forbidden, _) if says("--logged-out") => Self::LoginPage,
            (Class::Forbidden, _) if says("the page of --login") => Self::NotForThisAccount,
            (Class::Forbidden | Class::ClientError, _) if says("CSRF check") => Self::Csrf,
            // A 401 is the only client error that opens a circuit.
            (Class::ClientError, status) if status == Some(401) || never_sent => Self::Unauthorized,
            (Class::ServerError, Some(501 | 505)) => Self::Unsupported,
            (_, Some(304)) => Self::NotModified,
            (Class::Content, _) if is_of_browser => Self::NotRendered,
            (Class::TooLarge, _) if is_of_browser => Self::BeyondBrowser,
            (Class::Content, _) if says("or login page") || says("HTML page instead") => Self::LoginPage,
            (Class::Content, _) if hint == Some(PageHint::Login) => Self::LoginPage,
            (Class::Content, _) if hint == Some(PageHint::NeedsJavaScript) => Self::NeedsJavaScript,
            (Class::Content, _) if says(crate::process::NOT_THE_END) => Self::NotAListing,
            (Class::Tls, _) if says("intermediate certificate") => Self::MissingIntermediate,
            (Class::Tls, _) if says("unsupported key type") => Self::UnsupportedKey,
            (Class::Redirect, _) if says("the request body") => Self::BodyRedirected,
            // The second is the error for a self-signed certificate that is marked as a CA.
            (Class::Tls, _) if says("UnknownIssuer") || says("CaUsedAsEndEntity") => Self::UntrustedCertificate,
            (Class::Tls, _) if says("invalid peer certificate") => Self::InvalidCertificate,
            (Class::Redirect, _) if says("--max-redirects") => Self::TooManyRedirects,
            (Class::TooLarge, _) if !says("--max-body-size") => Self::TooComplex,
            (Class::TooLarge, _) if body_size(&letter.error).is_some_and(|size| size > MAX_BODY_SIZE) => Self::HugeBody,
            _ => Self::General(class),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Job;

    #[test]
    fn only_a_feed_in_the_browser_gets_the_advice_for_rendering() {
        let problem = |error: &str| Problem::of(&DeadLetter::new(Job::default(), Class::Content, error, "-"));
        let not_a_sitemap = crate::input::sitemap::entries(&b"<html></html>"[..]).err().unwrap();
        assert_eq!(problem(&not_a_sitemap.to_string()), Problem::General(Class::Content));
        assert_eq!(problem("the required field feedback is empty"), Problem::General(Class::Content));
        assert_eq!(problem("3 of the feed's items no longer match"), Problem::NotRendered);
    }
}
