//! `--login-command` and `--logged-out`: recognising a logged-out response, and running the command.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use tokio::process::Command;

use crate::fetch::FetchError;
use crate::policy::class::Class;
use crate::system;
use crate::text::duration;

/// A run that nobody watches must not hang on a command that waits for input.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub struct LoginRules {
    pub command: Option<String>,
    pub logged_out: Option<Regex>,
}

impl LoginRules {
    pub fn is_active(&self) -> bool {
        self.command.is_some() || self.logged_out.is_some()
    }

    /// Whether a redirect's target or a page's text is that of the login page.
    pub fn matches(&self, text: &str) -> bool {
        self.logged_out.as_ref().is_some_and(|pattern| pattern.is_match(text))
    }

    /// `expects_login` says whether a 401 is enough by itself.
    pub fn is_logged_out(&self, error: &FetchError, expects_login: bool) -> bool {
        match error.failure.status.filter(|_| !matches!(error.failure.class, Class::Proxy | Class::RateLimited)) {
            Some(401) if expects_login => true,
            Some(401 | 403) => error.excerpt.as_deref().is_some_and(|text| self.matches(text)),
            _ => false,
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
