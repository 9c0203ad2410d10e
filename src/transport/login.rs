//! The layer for `--login-command` and `--logged-out`. It recognises the statuses of an expired session. The engine then
//! holds the job, and may run the command.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::exchange::{AttemptError, Exchange, Reply, Request, Transport};
use super::http::FetchError;
use crate::policy::class::Class;
use crate::system;
use crate::text::duration;

/// A run that nobody watches must not hang on a command that waits for input.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub struct LoginCheck<T> {
    inner: T,
    has_cookie_file: bool,
}

impl<T> LoginCheck<T> {
    pub fn new(inner: T, has_cookie_file: bool) -> Self {
        Self { inner, has_cookie_file }
    }
}

impl<T: Transport> Transport for LoginCheck<T> {
    async fn send(&self, request: &mut Request<'_>) -> Result<Exchange, AttemptError> {
        let exchange = self.inner.send(request).await?;
        let rules = &request.visit.step.checks.login;
        // Another origin than the listed one is sent no token, so a new login could not cure its 401. Cookies and the
        // headers in a domain's own config table are the exceptions.
        let has_credentials = || request.visit.target.is_home() || self.has_cookie_file || request.has_own_config;
        let expects_login = rules.command.is_some() && has_credentials();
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

/// The command gets nothing from any response. Its output is dropped, because it may hold a secret, and no error quotes
/// the command for the same reason.
pub async fn run_command(command: &str) -> Result<()> {
    let [shell, flag] = system::SHELL;
    let mut process = Command::new(shell);
    process.args([flag, command]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let status = tokio::time::timeout(COMMAND_TIMEOUT, process.status()).await.ok();
    let status = status.with_context(|| format!("--login-command did not end within {}", duration(COMMAND_TIMEOUT)))?;
    let status = status.context("cannot start --login-command")?;
    ensure!(status.success(), "--login-command failed ({status}); run it by hand to see why");
    Ok(())
}
