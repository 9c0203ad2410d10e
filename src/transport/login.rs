//! The layer for `--login-command` and `--logged-out`. It recognises the statuses of an expired session. The engine then
//! holds the job, and may run the command.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use super::exchange::{AttemptError, Exchange, Reply, Request, Transport};
use super::http::FetchError;
use crate::policy::class::Class;
use crate::system::{self, ProcessGroup};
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
pub async fn run_command(command: &str, group: &ProcessGroup) -> Result<()> {
    run_within(COMMAND_TIMEOUT, command, group).await
}

async fn run_within(timeout: Duration, command: &str, group: &ProcessGroup) -> Result<()> {
    let [shell, flag] = system::SHELL;
    let mut process = Command::new(shell);
    process.args([flag, command]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = group.spawn(&mut process).context("cannot start --login-command")?;
    let Ok(status) = tokio::time::timeout(timeout, child.wait()).await else {
        group.kill();
        bail!("--login-command did not end within {}", duration(timeout));
    };
    let status = status?;
    ensure!(status.success(), "--login-command failed ({status}); run it by hand to see why");
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_timeout_ends_the_children_of_the_command() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let command = format!("exec > '{}'; (sleep 30; echo survived) & wait", pipe.display());
        let output = std::thread::spawn(|| std::fs::read_to_string(pipe).unwrap());
        let group = ProcessGroup::default();
        let error = run_within(Duration::from_secs(2), &command, &group).await.unwrap_err();
        assert!(error.to_string().contains("did not end"));
        assert_eq!(output.join().unwrap(), "");
    }
}
