//! The layer for `--login`, `--login-command` and `--logged-out`. It recognises the statuses of an expired session.
//! The engine then holds the job, and may log in.

mod command;
mod form;

pub use self::command::run_command;
pub use self::form::{Fetch, FormLogin, LoginRequest};
use super::exchange::{AttemptError, Exchange, Reply, Request, Transport};
use super::http::FetchError;
use crate::policy::class::Class;

pub struct LoginCheck<T> {
    pub inner: T,
    pub has_jar: bool,
}

impl<T: Transport> Transport for LoginCheck<T> {
    async fn send(&self, request: &mut Request<'_>) -> Result<Exchange, AttemptError> {
        let exchange = self.inner.send(request).await?;
        let rules = &request.visit.step.checks.login;
        // Another origin than the listed one is sent no token, so a new login could not cure its 401. Cookies and the
        // headers in a domain's own config table are the exceptions.
        let has_credentials = || request.visit.target.is_home() || self.has_jar || request.has_own_config;
        let expects_login = rules.method.is_some() && has_credentials();
        let is_logged_out = |error: &FetchError| match error.failure.status {
            _ if matches!(error.failure.class, Class::Proxy | Class::RateLimited) => false,
            Some(401) if expects_login => true,
            Some(401 | 403) => error.excerpt.as_deref().is_some_and(|text| rules.matches(text)),
            _ => false,
        };
        match &exchange.reply {
            // `--accept-status` may have made this a success.
            Reply::Page(response) if response.status == 401 && expects_login => {
                let error = FetchError::new(Class::ClientError, Some(401), "HTTP 401 Unauthorized");
                Err(AttemptError::LoggedOut(Box::new(error)))
            }
            Reply::Failed(error) if is_logged_out(error) => Err(AttemptError::LoggedOut(error.clone())),
            _ => Ok(exchange),
        }
    }
}
