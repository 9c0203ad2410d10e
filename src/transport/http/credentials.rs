//! The headers and cookies that come from the user's files. They are read again after a login.

use std::collections::HashSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Instant;

use anyhow::Result;
use cookie_store::{Cookie, CookieStore, RawCookie};
use url::Url;

use super::body::MIN_SECRET_COOKIE;
use super::cookies;
use super::headers::Headers;
use super::renewals::Renewals;
use crate::files;
use crate::job::{GroupBy, set_cookie};
use crate::secrets::Secrets;

/// Whether a file of credentials is missing or blank, as it is before the first login. A pipe is not read here.
pub fn is_unfilled(path: &Path) -> bool {
    (!path.exists() && path != Path::new("-"))
        || (path.is_file() && files::read_text(path).is_ok_and(|text| text.trim().is_empty()))
}

/// One domain profile's headers, and the flags that they were made from.
pub struct ProfileHeaders {
    current: RwLock<Headers>,
    /// The values of `--header` in the domain's own table.
    own_values: Vec<String>,
    agents: Vec<String>,
}

impl ProfileHeaders {
    /// `shared` are the headers for every domain, and `own` were read from `own_values`.
    pub fn new(shared: &Headers, own: Headers, own_values: &[String], agents: &[String]) -> Result<Self> {
        let current = RwLock::new(shared.for_domain(own, agents)?);
        Ok(Self { current, own_values: own_values.into(), agents: agents.into() })
    }

    pub fn current(&self) -> RwLockReadGuard<'_, Headers> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn reload(&self, shared: &Headers, known: &Secrets) -> Result<()> {
        let mut secrets = Secrets::default();
        let headers =
            shared.for_domain(Headers::read(&self.own_values, &mut secrets, &mut Vec::new())?, &self.agents)?;
        known.merge(secrets);
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = headers;
        Ok(())
    }
}

/// With `--cookies`, `--login` or `--curl`, the one jar that every request reads and every response updates.
pub struct CookieJar {
    path: Option<PathBuf>,
    /// The cookies that the run began with.
    initial: CookieStore,
    current: RwLock<LoadedCookies>,
}

pub struct LoadedCookies {
    pub store: CookieStore,
    loaded_at: Instant,
    /// The names of the file's cookies. Their values are secrets, even after the site has renewed them.
    pub names: HashSet<String>,
    renewals: Option<Renewals>,
    /// The `Cookie` header of `--curl`, whose renewals are kept too.
    copied: String,
}

impl LoadedCookies {
    fn new(store: CookieStore) -> Self {
        let names = store.iter_any().map(|cookie| cookie.name().into()).collect();
        Self { store, loaded_at: Instant::now(), names, renewals: None, copied: String::new() }
    }

    /// The user's cookies, in a form that does not depend on their order.
    fn as_text(&self) -> String {
        let mut pairs: Vec<_> = self.store.iter_any().map(|cookie| cookie.name_value()).collect();
        pairs.sort_unstable();
        pairs.iter().fold(self.copied.clone(), |text, (name, value)| format!("{text}; {name}={value}"))
    }

    /// Whether a `Set-Cookie` value from `url` changes one of the user's cookies.
    fn is_renewal(&self, value: &str, url: &Url) -> bool {
        let Ok(cookie) = RawCookie::parse(value) else { return false };
        let is_copied = || self.copied.split(';').any(|pair| pair.trim().split('=').next() == Some(cookie.name()));
        (self.names.contains(cookie.name()) || is_copied())
            && self.store.get_request_values(url).all(|pair| pair != cookie.name_value())
    }
}

impl CookieJar {
    /// `store` has what was read from `path`.
    pub fn new(path: Option<&Path>, store: CookieStore) -> Self {
        Self { path: path.map(PathBuf::from), initial: store.clone(), current: RwLock::new(LoadedCookies::new(store)) }
    }

    pub fn current(&self) -> RwLockReadGuard<'_, LoadedCookies> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps renewals beside `output` from now on, and takes over those of the run that is continued.
    pub fn keep_renewals(&self, output: &Path, copied: &str, is_continued: bool) {
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        current.copied = copied.into();
        let renewals = Renewals::open(output, &current.as_text(), is_continued);
        for (url, value) in renewals.iter().flat_map(|renewals| &renewals.latest) {
            Url::parse(url).iter().for_each(|url| set_cookie(&mut current.store, value, url));
        }
        current.renewals = renewals;
    }

    /// A jar without the cookies that sites have set. A site may show its login form only to someone with no session.
    pub fn as_at_start(&self) -> Self {
        Self::new(None, self.initial.clone())
    }

    /// Replaces the cookies of the site of `url` with those that `login` has collected, which become secrets. Returns
    /// whether it has any new one.
    pub fn take_session(&self, login: &Self, url: &Url, known: &Secrets) -> bool {
        let site = GroupBy::Site.domain(url);
        let is_of_site =
            |cookie: &Cookie| cookie.domain.as_cow().is_some_and(|it| GroupBy::Site.name((&it, 0)) == site);
        let is_new = |cookie: &&Cookie| self.initial.iter_any().all(|old| old.name_value() != cookie.name_value());
        let login = login.current();
        let mut secrets = Secrets::default();
        let new: Vec<_> = login.store.iter_unexpired().filter(is_new).collect();
        let values = new.iter().map(|cookie| cookie.value_trimmed());
        values.filter(|value| value.len() >= MIN_SECRET_COOKIE).for_each(|value| secrets.add(value));
        known.merge(secrets);
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        let of_others = current.store.iter_unexpired().filter(|cookie| !is_of_site(cookie));
        let of_login = login.store.iter_unexpired().filter(|cookie| is_of_site(cookie) || is_new(cookie));
        let Ok(store) = CookieStore::from_cookies(of_others.chain(of_login).cloned().map(Ok::<_, Infallible>), false);
        *current = LoadedCookies::new(store);
        !new.is_empty()
    }

    /// Stores one `Set-Cookie` value. A late response from the session before a login must not undo that login.
    pub fn set(&self, value: &str, url: &Url, sent_at: Instant) {
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        if sent_at >= current.loaded_at {
            if current.renewals.is_some() && current.is_renewal(value, url) {
                // The run has the cookie in any case, and a full disk is reported by the output.
                current.renewals.iter_mut().for_each(|renewals| _ = renewals.add(url, value));
            }
            set_cookie(&mut current.store, value, url);
        }
    }

    pub fn reload(&self, known: &Secrets) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut secrets = Secrets::default();
        let store = cookies::read(path, &mut secrets, &mut Vec::new())?;
        known.merge(secrets);
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        let mut loaded = LoadedCookies { copied: current.copied.clone(), ..LoadedCookies::new(store) };
        let text = loaded.as_text();
        loaded.renewals = current.renewals.take();
        loaded.renewals.iter_mut().for_each(|renewals| renewals.restart(&text));
        *current = loaded;
        Ok(())
    }
}
