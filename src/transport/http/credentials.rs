//! The headers and cookies that come from the user's files. They are read again after a login.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Instant;

use anyhow::Result;
use cookie_store::CookieStore;
use url::Url;

use super::cookies;
use super::headers::Headers;
use crate::files;
use crate::job::set_cookie;
use crate::secrets::Secrets;

/// Whether a file of credentials is missing or blank, as it is before the first login. A pipe is not read here.
pub fn is_unfilled(path: &Path) -> bool {
    !path.exists() || (path.is_file() && files::read_text(path).is_ok_and(|text| text.trim().is_empty()))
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

/// With `--cookies`, the one jar that every request reads and every response updates.
pub struct CookieJar {
    path: PathBuf,
    current: RwLock<LoadedCookies>,
}

pub struct LoadedCookies {
    pub store: CookieStore,
    loaded_at: Instant,
    /// The names of the file's cookies. Their values are secrets, even after the site has renewed them.
    pub names: HashSet<String>,
}

impl LoadedCookies {
    fn new(store: CookieStore) -> Self {
        let names = store.iter_any().map(|cookie| cookie.name().into()).collect();
        Self { store, loaded_at: Instant::now(), names }
    }
}

impl CookieJar {
    /// `store` has what was read from `path`.
    pub fn new(path: &Path, store: CookieStore) -> Self {
        Self { path: path.into(), current: RwLock::new(LoadedCookies::new(store)) }
    }

    pub fn current(&self) -> RwLockReadGuard<'_, LoadedCookies> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores one `Set-Cookie` value. A late response from the session before a login must not undo that login.
    pub fn set(&self, value: &str, url: &Url, sent_at: Instant) {
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        if sent_at >= current.loaded_at {
            set_cookie(&mut current.store, value, url);
        }
    }

    pub fn reload(&self, known: &Secrets) -> Result<()> {
        let mut secrets = Secrets::default();
        let store = cookies::read(&self.path, &mut secrets, &mut Vec::new())?;
        known.merge(secrets);
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = LoadedCookies::new(store);
        Ok(())
    }
}
