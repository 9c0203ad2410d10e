//! `--login-command`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::system::{self, ProcessGroup};
use crate::text::duration;

/// A run that nobody watches must not hang on a command that waits for input.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The command gets nothing from any response. No error quotes it, because it may hold a secret.
pub async fn run_command(command: &str, group: &ProcessGroup) -> Result<()> {
    run_within(COMMAND_TIMEOUT, command, group).await
}

async fn run_within(timeout: Duration, command: &str, group: &ProcessGroup) -> Result<()> {
    let mut process = system::shell(command);
    process.stdin(Stdio::null()).kill_on_drop(true);
    let mut child = group.spawn(&mut process).context("cannot start --login-command")?;
    let Ok(status) = tokio::time::timeout(timeout, child.wait()).await else {
        group.kill();
        bail!("--login-command did not end within {}", duration(timeout));
    };
    let status = status?;
    ensure!(status.success(), "--login-command failed ({status}); run it by hand to see why");
    Ok(())
}

#[cfg(unix)]
#[cfg(test)]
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
