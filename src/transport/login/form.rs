//! `--login`: fills in a page's password form as a person would, and follows the site to where that leads.

use std::sync::{PoisonError, RwLock};

use anyhow::{Context, Result, bail, ensure};
use http::header::{ACCEPT, CONTENT_TYPE, ORIGIN, REFERER};
use http::{HeaderMap, HeaderValue, Method};
use url::{Position, Url, form_urlencoded};

use crate::job::{Payload, Target, is_same_site};
use crate::page::{self, ControlRole, Document, Form};
use crate::recipe::LoginRules;
use crate::secrets::Secrets;
use crate::text::safe_excerpt;
use crate::transport::exchange::{Exchange, Reply};
use crate::transport::http::FetchError;

const FORM_TYPE: &str = "application/x-www-form-urlencoded";
const MAX_REDIRECTS: u16 = 20;
const MAX_PAGE: u64 = 16 << 20;
const USE_COOKIES: &str = "log in with a browser and use --cookies instead";

pub struct FormLogin {
    pub url: Url,
    /// The names and values of `--login-field`.
    pub fields: Vec<(String, String)>,
    /// Where the form was last found, which is where `url` redirects to.
    form_url: RwLock<Url>,
}

/// One request of a login.
#[derive(Clone)]
pub struct LoginRequest {
    pub target: Target,
    pub payload: Payload,
    pub headers: HeaderMap,
}

/// Makes the requests of one login, and keeps their cookies.
pub trait Fetch {
    /// A failure is returned only after its retries.
    fn fetch(&self, request: &LoginRequest) -> impl Future<Output = Result<Exchange>> + Send;
}

/// Where a request's redirects have ended.
struct Landing {
    target: Target,
    /// The page's text, which is empty if it is not text.
    page: Result<String, Box<FetchError>>,
}

impl FormLogin {
    pub fn new(url: Url, fields: Vec<(String, String)>) -> Self {
        Self { form_url: RwLock::new(Target::new(url.clone()).url), url, fields }
    }

    /// Whether a redirect to `url` means that the session has expired.
    pub fn is_login_page(&self, url: &Url) -> bool {
        is_same_page(&self.form_url.read().unwrap_or_else(PoisonError::into_inner), url)
    }

    /// Submits the credentials once. The password is added to `secrets`.
    pub async fn log_in(&self, site: &impl Fetch, rules: &LoginRules, secrets: &Secrets) -> Result<()> {
        let accept = HeaderValue::from_static("text/html,application/xhtml+xml,*/*;q=0.8");
        let headers = HeaderMap::from_iter([(ACCEPT, accept)]);
        let request = LoginRequest { target: Target::new(self.url.clone()), payload: Payload::default(), headers };
        let Landing { target, page } = follow(site, request.clone()).await?;
        let page = page.or_else(|error| bail!("its page could not be fetched: {}", error.error))?;
        let form = self.choose(password_forms(&page, &target.url)?)?;
        let submission = self.submission(&form, &target, request.headers)?;
        *self.form_url.write().unwrap_or_else(PoisonError::into_inner) = target.url;
        let mut passwords = Secrets::default();
        form.names_of(ControlRole::Password).filter_map(|name| self.value_of(name)).for_each(|it| passwords.add(it));
        secrets.merge(passwords);

        let Landing { target, page } = follow(site, submission).await?;
        let is_refused = match page {
            Ok(text) => {
                let is_same_form = |other: &Form| {
                    let paths = [other, &form].map(|form| form.action.as_ref().map(Url::path));
                    paths[0] == paths[1] && other.names_of(ControlRole::Password).any(|name| form.has(name))
                };
                rules.matches(&text) || password_forms(&text, &target.url)?.iter().any(is_same_form)
            }
            Err(error) if target.redirects().is_empty() => {
                bail!("the site refused the form with {}; check each --login-field", error.error)
            }
            // The page that a login leads to may be missing or broken, and the session is good all the same.
            Err(error) => error.failure.status == Some(401),
        };
        ensure!(
            !is_refused,
            "the site refused the credentials, which were tried once; check each --login-field, and any spaces at its end"
        );
        Ok(())
    }

    fn value_of(&self, name: &str) -> Option<&str> {
        self.fields.iter().rev().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// Prefers the form that has the given fields, and then the one that asks for least, as a sign-up form asks for more.
    fn choose(&self, forms: Vec<Form>) -> Result<Form> {
        let unknown = |form: &Form| self.fields.iter().filter(|(name, _)| !form.has(name)).count();
        let typed = |form: &Form| {
            Vec::from_iter(
                form.names_of(ControlRole::Text).chain(form.names_of(ControlRole::Password)).map(String::from),
            )
        };
        let form = forms.into_iter().min_by_key(|form| (unknown(form), typed(form).len()));
        let form =
            form.with_context(|| format!("its page has no password form; if a script makes one, {USE_COOKIES}"))?;
        let lacks = |role| form.names_of(role).any(|name| self.value_of(name).is_none());
        let lacks_password = form.names_of(ControlRole::Password).all(|name| self.value_of(name).is_none());
        // A name that the form lacks may be one that a script adds. Beside a field with no value, it is a mistake.
        ensure!(
            !lacks_password && (unknown(&form) == 0 || !lacks(ControlRole::Text)),
            "its form asks for {}; give --login-field those names",
            safe_excerpt(&typed(&form).join(", "))
        );
        Ok(form)
    }

    /// The request that submits `form`, which was found at `page`.
    fn submission(&self, form: &Form, page: &Target, mut headers: HeaderMap) -> Result<LoginRequest> {
        let action = form.action.as_ref().filter(|url| form.is_post && matches!(url.scheme(), "http" | "https"));
        let mut action = action.with_context(|| format!("its form needs a script to be sent; {USE_COOKIES}"))?.clone();
        action.set_fragment(None);
        check_recipient(&self.url, &action)?;
        let mut body = form_urlencoded::Serializer::new(String::new());
        for control in form.controls.iter().filter(|control| self.value_of(&control.name).is_none()) {
            body.extend_pairs(control.value.as_ref().map(|value| (&control.name, value)));
        }
        let body = body.extend_pairs(&self.fields).finish();
        // Checks against forged requests read these. Another origin is not told the page's path.
        let origin = page.url.origin().ascii_serialization();
        let referer = if page.url.origin() == action.origin() { page.url.to_string() } else { format!("{origin}/") };
        headers.insert(ORIGIN, origin.try_into()?);
        headers.insert(REFERER, referer.try_into()?);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(FORM_TYPE));
        let target = Target::discovered(action, Some(self.url.clone()), page.began_at);
        Ok(LoginRequest { target, payload: Payload { method: Method::POST, body: Some((FORM_TYPE, body)) }, headers })
    }
}

/// Makes a request, and follows its redirects.
async fn follow(site: &impl Fetch, mut request: LoginRequest) -> Result<Landing> {
    loop {
        let exchange = site.fetch(&request).await?;
        let target = &mut request.target;
        target.began_at = target.began_at.or(exchange.address_space);
        let (status, location) = match exchange.reply {
            Reply::Redirect(status, location) => (status, location.as_bytes().to_vec()),
            Reply::Page(response) => {
                let bytes = response.load(MAX_PAGE).ok().context("a page is damaged or too large")?;
                let refresh = page::refresh_target(&target.url, response.header("refresh"), &bytes);
                match refresh.filter(|url| url[..Position::AfterQuery] != *target.url.as_str()) {
                    Some(url) => (response.status, url.as_str().into()),
                    None => {
                        let text = page::text::decode(&bytes, response.content_type().as_deref(), None).text;
                        return Ok(Landing { target: request.target, page: Ok(text.unwrap_or_default().into()) });
                    }
                }
            }
            Reply::Failed(error) => return Ok(Landing { target: request.target, page: Err(error) }),
            Reply::NotModified(_) => bail!("the site answered with 304"),
        };
        let from = target.url.clone();
        target.follow(status, &location, &request.payload.method, MAX_REDIRECTS).map_err(anyhow::Error::msg)?;
        if target.is_get() {
            request.payload = Payload::default();
            for name in [CONTENT_TYPE, ORIGIN, REFERER] {
                request.headers.remove(name);
            }
        } else if request.payload.body.is_some() {
            check_recipient(&from, &target.url)?;
        }
    }
}

/// Credentials stay on the site that the user named, and on `https` once they are there.
fn check_recipient(trusted: &Url, url: &Url) -> Result<()> {
    ensure!(
        is_same_site(trusted, url) && (url.scheme() == "https" || trusted.scheme() == "http"),
        "the credentials would go to {}, so they were not sent; if you trust it, give --login a page there",
        url.origin().ascii_serialization()
    );
    Ok(())
}

fn password_forms(text: &str, url: &Url) -> Result<Vec<Form>> {
    let mut forms = Form::all(&Document::new(Some(text), Some("text/html"), url)).or_else(|cause| bail!(cause.0))?;
    forms.retain(|form| form.names_of(ControlRole::Password).next().is_some());
    Ok(forms)
}

/// Most parameters of a login page only say where to go next. Those of a site's one script say which page it is, as
/// in `/index.php?title=Login`.
fn is_same_page(login: &Url, url: &Url) -> bool {
    let place = |url: &Url| url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/').to_owned();
    let is_only_script = login.path() == "/" || login.path().contains("/index.");
    let page_name = login.query_pairs().next().filter(|_| is_only_script);
    place(login) == place(url) && page_name.is_none_or(|pair| url.query_pairs().any(|other| other == pair))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_page_is_known_whatever_it_returns_to() {
        for (login, path, is_same) in [
            ("/login/?next=/admin/", "/login?next=/other", true),
            ("/login", "/login/help", false),
            ("/w/index.php?title=Login&returnto=A", "/w/index.php?returnto=B&title=Login", true),
            ("/w/index.php?title=Login", "/w/index.php?title=Tea", false),
            ("/?page=login", "/", false),
        ] {
            let url = |path| Url::parse(&format!("http://a.test{path}")).unwrap();
            assert_eq!(is_same_page(&url(login), &url(path)), is_same, "{login} {path}");
        }
    }
}
