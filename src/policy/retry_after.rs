//! The former name of [`super::announced`], kept until its callers have moved.

pub use super::announced::Announced;

pub fn announced(status: u16, headers: &http::HeaderMap, clock: impl Fn() -> std::time::SystemTime) -> Announced {
    Announced::parse(status, headers, clock)
}
