//! The headers and cookies that come from the user's files. They are read again after a login.

use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Instant;

use anyhow::Result;
use cookie_store::CookieStore;
use url::Url;

use super::cookies;
use super::headers::Headers;
use crate::secrets::Secrets;

/// One domain profile's headers, and the flags that they were made from.
pub struct ProfileHeaders {
    current: RwLock<Headers>,
    /// The values of `--header` in the domain's own table.
    own_values: Vec<String>,
    agents: Vec<String>,
}

impl ProfileHeaders {
    /// `shared` are the headers for every domain.
    pub fn read(
        shared: &Headers,
        own_values: &[String],
        agents: &[String],
        secrets: &mut Secrets,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let current = RwLock::new(shared.for_domain(Headers::read(own_values, secrets, warnings)?, agents)?);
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
}

impl CookieJar {
    pub fn read(path: &Path, secrets: &mut Secrets, warnings: &mut Vec<String>) -> Result<Self> {
        let store = cookies::read(path, secrets, warnings)?;
        Ok(Self { path: path.into(), current: RwLock::new(LoadedCookies { store, loaded_at: Instant::now() }) })
    }

    pub fn current(&self) -> RwLockReadGuard<'_, LoadedCookies> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores one `Set-Cookie` value. A late response from the session before a login must not undo that login.
    pub fn set(&self, value: &str, url: &Url, sent_at: Instant) {
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        if sent_at >= current.loaded_at {
            // A cookie that the store refuses is one that a browser would drop too.
            let _ = current.store.parse(value, url);
        }
    }

    pub fn reload(&self, known: &Secrets) -> Result<()> {
        let mut secrets = Secrets::default();
        let store = cookies::read(&self.path, &mut secrets, &mut Vec::new())?;
        known.merge(secrets);
        *self.current.write().unwrap_or_else(PoisonError::into_inner) =
            LoadedCookies { store, loaded_at: Instant::now() };
        Ok(())
    }
}
