//! How a request gets its reply. A [`Transport`] turns a [`Request`] into an [`Exchange`], and never retries or follows
//! a redirect, so that every request passes through the scheduler.
//!
//! A layer is a transport that wraps another, and passes on the requests that do not concern it. A new transport or
//! layer is a file here, and its line in [`stack`].

mod body_rules;
mod download;
mod exchange;
pub mod http;
pub mod login;
mod over_http;
mod stored;
mod validators;

use std::sync::Arc;

pub use self::body_rules::{BodyRules, BodyUse};
use self::download::Downloading;
pub use self::download::save as save_download;
pub use self::exchange::{AttemptError, Exchange, Reply, Request, Route, Transport};
use self::http::Network;
use self::http::body::BodyStorage;
use self::login::LoginCheck;
pub use self::over_http::Http;
pub use self::stored::{Location, Stored};
use self::validators::Validators;
pub use self::validators::baseline_of;
use crate::changes::ChangeFile;
use crate::download::Downloads;

/// What the layers work with.
pub struct Resources {
    pub network: Arc<Network>,
    pub storage: Arc<BodyStorage>,
    pub stored: Stored,
    pub downloads: Option<Arc<Downloads>>,
    pub changes: Option<Arc<ChangeFile>>,
}

/// The transport of a run. A request passes through these from the last to the first.
pub fn stack(resources: &Resources) -> impl Transport + use<> {
    let Resources { network, storage, downloads, changes, .. } = resources;
    let http = Http::new(network.clone(), storage.clone());
    let inner = Downloading { http, downloads: downloads.clone() };
    let inner = Validators { inner, file: changes.clone(), downloads: downloads.clone(), network: network.clone() };
    LoginCheck { inner, has_jar: network.cookies.is_some() }
}
