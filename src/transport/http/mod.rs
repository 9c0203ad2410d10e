//! The parts of an HTTP client: connections, proxies, headers, cookies, bodies, and the meaning of replies and errors.

pub mod body;
pub mod client;
pub mod clients;
mod config;
pub mod cookies;
pub mod credentials;
mod dns;
pub(super) mod error;
pub(super) mod head;
pub mod headers;
pub mod proxy;
mod renewals;
pub mod tls;
pub mod transfer;

pub use self::config::{Network, RequestConfig};
pub use self::error::FetchError;
