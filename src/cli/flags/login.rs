//! Flags for logins.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use url::Url;

use crate::cli::flag::{Placeholder, flags};
use crate::files;
use crate::job::{self, basic_login};
use crate::recipe::{Login, LoginRules};
use crate::secrets::Secrets;
use crate::transport::http::headers::PLACEHOLDER;
use crate::transport::login::FormLogin;

flags! {
    pub struct LoginFlags under "Log in" {
        /// Fill in the password form on this page, and do so again when the session has expired
        #[flag(
            value = "URL",
            per_domain,
            conflicts_with = ["login-command"],
            overrides = ["login-field"],
            secret = url_placeholder as Placeholder,
        )]
        login: Option<Url> = job::parse_url,

        /// A field of that form, as NAME=VALUE or NAME=@FILE; repeatable
        #[flag(value = "NAME=VALUE", per_domain, named_file, secret = field_placeholder as Placeholder)]
        login_field: Vec<(String, String)> = field,

        /// Run this shell command when the session has expired, then read -H @FILE and --cookies again
        #[flag(value = "COMMAND", per_domain, secret = command_placeholder as Placeholder)]
        login_command: Option<String> = command,

        /// The session has expired if a redirect's target or a page's text matches this
        #[flag(value = "REGEX", per_domain)]
        logged_out: Option<Regex> = logged_out_pattern,
    }
}

impl LoginFlags {
    pub fn rules(&self) -> LoginRules {
        let method = self.login.clone().map(Login::Form).or(self.login_command.clone().map(Login::Command));
        LoginRules { method, logged_out: self.logged_out.clone() }
    }

    /// Reads the files of `--login-field`.
    pub fn form(&self, secrets: &mut Secrets) -> Result<FormLogin> {
        let url =
            self.login.as_ref().context("--login-field fills in a form; add --login beside it, with the page's URL")?;
        ensure!(
            !self.login_field.is_empty(),
            "--login needs the form's values beside it, as in --login-field username=ann --login-field password=@FILE"
        );
        let mut fields = self.login_field.clone();
        for (name, value) in &mut fields {
            let Some(path) = value.strip_prefix('@') else { continue };
            // The error leaves the path out, because it may be a password that starts with `@`.
            let text = files::read_argument(Path::new(path));
            let text = text.with_context(|| format!("cannot read the file of --login-field {name}"))?;
            // Blank lines at the end are an editor's, but spaces on the value's own line may be part of a password.
            let end = text.trim_end().len();
            *value = text[..end + text[end..].find(['\r', '\n']).unwrap_or(text.len() - end)].into();
            ensure!(!value.is_empty(), "the file of --login-field {name} is empty; write the value in it");
            secrets.add(value);
        }
        Ok(FormLogin::new(url.clone(), fields))
    }
}

fn field(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE or NAME=@FILE")?;
    Ok((name.into(), value.into()))
}

fn field_placeholder(text: &str) -> Option<String> {
    match text.split_once('=') {
        Some((_, value)) if value.strip_prefix('@').is_some_and(|path| Path::new(path).is_file()) => None,
        Some((name, _)) => Some(format!("{name}={PLACEHOLDER}")),
        None => Some("<FIELD>".into()),
    }
}

fn url_placeholder(text: &str) -> Option<String> {
    job::parse_url(text).map_or(text.contains('@'), |url| basic_login(&url).is_some()).then(|| "<URL>".into())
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
