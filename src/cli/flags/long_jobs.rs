//! Flags for downloads, for runs that repeat, and for logins that expire.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::cli::flag::{Placeholder, flags};
use crate::cli::values;
use crate::download::NamePattern;

flags! {
    pub struct LongJobFlags under "Download files, track changes and stay logged in" {
        /// Save each body as a file in this folder, and continue interrupted transfers
        ///
        /// --max-body-size and --max-time then apply only if they are given.
        #[flag(value = "DIR", common, path, shapes_records, conflicts_with = ["body-dir", "no-body"])]
        download: Option<PathBuf> = values::path,

        /// Name each download from the row's columns and {{basename}}, {{ext}}, {{host}} and {{path}}
        #[flag(value = "TEMPLATE", per_domain, shapes_records, may_change)]
        name: Option<NamePattern> = name_pattern,

        /// Write only what has changed since the last run that used this file
        #[flag(
            value = "FILE",
            path,
            shapes_records,
            whole_run,
            not_for_workers = "the file serves one run at a time, so give each --shard its own instead",
        )]
        changes: Option<PathBuf> = values::path,

        /// The fields that identify an item: drop repeated rows, and let --changes report changed and gone items
        #[flag(
            value = "NAME[,NAME]",
            per_domain,
            shapes_records,
            not_for_workers = "no worker sees every row, so remove repeats from the joined outputs instead",
        )]
        key: Vec<String> = values::text,

        /// Run this shell command when the session has expired, then read -H @FILE and --cookies again
        #[flag(value = "COMMAND", per_domain, secret = command_placeholder as Placeholder)]
        login_command: Option<String> = command,

        /// The session has expired if a redirect's target or a page's text matches this
        #[flag(value = "REGEX", per_domain)]
        logged_out: Option<Regex> = logged_out_pattern,
    }
}

fn name_pattern(text: &str) -> Result<NamePattern, String> {
    NamePattern::new(text).map_err(|cause| cause.to_string())
}

fn command(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        Err("write a command, such as './login.sh > token.txt'".into())
    } else {
        Ok(text.into())
    }
}

fn logged_out_pattern(text: &str) -> Result<Regex, String> {
    let pattern = Regex::new(text).map_err(|cause| format!("it is not a regular expression: {cause}"))?;
    if pattern.is_match("") {
        Err("it matches every page; give text that only the login page has".into())
    } else {
        Ok(pattern)
    }
}

/// A command may hold a password, unless it is only a program, files that exist, and redirections.
fn command_placeholder(command: &str) -> Option<String> {
    let mut words = command.split(|c: char| c.is_whitespace() || c == '>').filter(|word| !word.is_empty());
    let is_program = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c));
    let is_plain = words.next().is_some_and(is_program) && words.all(|word| Path::new(word).exists());
    (!is_plain).then(|| "<COMMAND>".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_with_arguments_is_secret() {
        for command in ["./login.sh", "python3 Cargo.toml >> README.md"] {
            assert_eq!(command_placeholder(command), None, "{command}");
        }
        for command in ["./login.sh hush > README.md", "PASSWORD=hush README.md", "curl -u me:hush a.test"] {
            assert!(command_placeholder(command).is_some(), "{command}");
        }
    }
}
