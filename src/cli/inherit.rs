//! What of a run's flags may be written down: in its `.run` file for a replay, and in the commands that we suggest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::layer::{Layer, Layers};
use crate::fetch::headers;
use crate::files;
use crate::store::format::Kind;
use crate::text::{shell_word, without_logins};

/// What decides the look of a record.
const SHAPE: [&str; 11] = [
    "format",
    "select",
    "select-all",
    "select-json",
    "require",
    "block-pattern",
    "page-encoding",
    "keep-body",
    "no-body",
    "body-dir",
    "include-headers",
];

/// Flags that concern one invocation: its list, its files, its deadline and who is watching.
const NOT_INHERITED: [&str; 25] = [
    "input-format",
    "url-column",
    "encoding",
    "shard",
    "dry-run",
    "output",
    "dlq",
    "overwrite",
    "append",
    "max-failed",
    "from-dlq",
    "only-class",
    "only-domain",
    "only-output",
    "no-inherit",
    "deadline",
    "quiet",
    "verbose",
    "summary",
    "attempt-log",
    "alert-rate",
    "alert-webhook",
    "alert-command",
    "abort-on-alert",
    "metrics-addr",
];

fn is_inherited(name: &str) -> bool {
    !NOT_INHERITED.contains(&name)
}

/// What stands for `value` if it is a secret.
fn placeholder(name: &str, value: &str) -> Option<String> {
    match name {
        "header" => header_placeholder(value),
        "proxy" if has_login(value) => Some("<PROXY>".into()),
        "alert-webhook" => Some("<URL>".into()),
        "alert-command" => Some("<COMMAND>".into()),
        _ => None,
    }
}

fn header_placeholder(value: &str) -> Option<String> {
    if let Some(path) = value.strip_prefix('@') {
        // A pipe, as from `@<(…)`, cannot be read again.
        return if Path::new(path).is_file() { None } else { Some("@<FILE>".into()) };
    }
    match value.split_once(':') {
        Some((name, _)) if headers::is_secret(name) => Some(format!("{name}: {}", headers::PLACEHOLDER)),
        Some(_) => None,
        None => Some("<HEADER>".into()),
    }
}

/// A login comes before an `@`, or after the port as in `host:port:user:password`, and may hold any character.
fn has_login(proxy: &str) -> bool {
    let address = match proxy.split_once("://") {
        Some((scheme, address)) if !scheme.contains(':') => address,
        _ => proxy,
    };
    let after_ipv6 = address.strip_prefix('[').and_then(|rest| rest.split_once(']')).map_or(address, |(_, rest)| rest);
    proxy.contains('@') || after_ipv6.matches(':').count() > 1
}

/// Whether `flags` give again the secret that `placeholder` stands for. A file of headers may hold any of them.
fn supplies(flags: &Layer, name: &str, placeholder: &str) -> bool {
    let header_name = |line: &str| line.split_once(':').map(|(name, _)| name.trim().to_ascii_lowercase());
    match (name, header_name(placeholder)) {
        ("header", wanted @ Some(_)) => {
            flags.values(name).iter().any(|value| value.starts_with('@') || header_name(value) == wanted)
        }
        ("proxy", _) => flags.has("proxy") || flags.has("proxy-file"),
        _ => flags.has(name),
    }
}

/// A run's settings as its `.run` file keeps them. Relative paths count from that file's folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heritage {
    /// What was typed, less secrets. A config file is kept as its path, and read again.
    flags: Layer,
    /// The flags that had secrets, and a placeholder for each.
    secrets: BTreeSet<(String, String)>,
    /// The format and extraction, wherever they were set.
    shape: Layers,
    /// `--body-dir` as the run's records spell it.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_dir: Option<PathBuf>,
}

impl Heritage {
    pub fn of(typed: &Layer, all: &Layers, folder: &Path) -> Self {
        let from_folder = |layer: Layer| layer.with_paths(|path| files::relative(path, folder));
        let mut flags = Layer::default();
        let mut secrets = BTreeSet::new();
        for (name, values) in typed.only(is_inherited).0 {
            for value in values {
                if let Some(placeholder) = placeholder(&name, &value) {
                    secrets.insert((name.clone(), placeholder));
                } else {
                    flags.0.entry(name.clone()).or_default().push(value);
                }
            }
        }
        let shape = all.map(|layer| from_folder(layer.only(|name| SHAPE.contains(&name))));
        Self { flags: from_folder(flags), secrets, shape, body_dir: all.top.path("body-dir") }
    }

    /// The flags of a replay: `own` over these, in the given format.
    pub fn under(&self, own: &Layers, folder: &Path, format: Option<Kind>) -> Result<Layers> {
        let from_here =
            |layer: &Layer| layer.clone().with_paths(|path| files::relative(&folder.join(path), Path::new(".")));
        let mut inherited = self.shape.map(from_here);
        if !own.top.has("no-inherit") {
            self.require_secrets(&own.top)?;
            let mut flags = from_here(&self.flags);
            if own.top.has("config") {
                flags.0.remove("config");
            }
            let earlier =
                Layers::load(&flags).context("cannot load the run's own settings (--no-inherit does without)")?;
            inherited = earlier.map(|layer| layer.only(is_inherited)).over(inherited);
        }
        for path in inherited.top.0.get_mut("body-dir").into_iter().flatten() {
            *path = self.spell_body_dir(Path::new(path)).display().to_string();
        }
        match format {
            Some(kind) => inherited.top.0.insert("format".into(), vec![format!("{kind:?}")]),
            None => inherited.top.0.remove("format"),
        };
        Ok(own.over(inherited))
    }

    /// The flags with secrets that the run had and `flags` lack.
    fn missing_secrets(&self, flags: &Layer) -> Vec<String> {
        let missing = self.secrets.iter().filter(|(name, placeholder)| !supplies(flags, name, placeholder));
        missing.map(|(name, placeholder)| format!("--{name} {}", shell_word(placeholder))).collect()
    }

    /// All the flags that the run had and `flags` lack.
    pub fn missing(&self, flags: &Layer) -> Vec<String> {
        let lost = self.flags.only(|name| !flags.has(name));
        lost.0.keys().map(|name| format!("--{name}")).chain(self.missing_secrets(flags)).collect()
    }

    fn require_secrets(&self, flags: &Layer) -> Result<()> {
        let missing = self.missing_secrets(flags);
        ensure!(
            missing.is_empty(),
            "the run had secrets on its command line, which are not stored: add {}, or --no-inherit",
            missing.join(" ")
        );
        Ok(())
    }

    /// A `body_path` must lead to its file from where the run's own do, wherever the replay is started.
    fn spell_body_dir(&self, from_here: &Path) -> PathBuf {
        let absolute = files::located(from_here);
        match &self.body_dir {
            Some(spelling) if files::located(spelling) == absolute => spelling.clone(),
            _ => absolute,
        }
    }
}

/// A command to type, with placeholders for secrets.
pub fn command(start: &str, inputs: &[PathBuf], flags: &Layer) -> String {
    let mut words = vec![start.to_owned()];
    words.extend(inputs.iter().map(|input| shell_word(&without_logins(&input.to_string_lossy()))));
    words.extend(flags.words().into_iter().map(|(name, value)| match value {
        Some(value) => {
            let joint = if value.starts_with('-') && value != "-" { '=' } else { ' ' };
            format!("--{name}{joint}{}", shell_word(placeholder(name, value).as_deref().unwrap_or(value)))
        }
        None => format!("--{name}"),
    }));
    words.join(" ")
}

/// The flags that a replay must be given again if no `.run` file keeps them.
pub fn all_for_replay(typed: &Layer) -> Layer {
    typed.only(is_inherited)
}

/// The flags that a replay must be given again although a `.run` file keeps the rest.
pub fn secrets_for_replay(typed: &Layer) -> Layer {
    let mut again = all_for_replay(typed);
    // A header adds to those inherited, but a proxy replaces them.
    if let Some(headers) = again.0.get_mut("header") {
        headers.retain(|value| header_placeholder(value).is_some());
    }
    again.0.retain(|name, values| values.iter().any(|value| placeholder(name, value).is_some()));
    again
}

#[cfg(test)]
mod tests {
    use super::super::layer::tests::typed;
    use super::*;

    const RUN: &str = "--rate 5/s --select t=h1 --deadline 1h -H 'X-Key: hush' -H 'Accept: a/b' --proxy h:1:me:hush";

    fn replay(words: &str) -> Result<Layer> {
        let heritage = Heritage::of(&typed(RUN), &Layers::load(&typed(RUN))?, Path::new("."));
        assert!(!serde_json::to_string(&heritage)?.contains("hush"));
        Ok(heritage.under(&Layers::load(&typed(words))?, Path::new("."), None)?.top)
    }

    #[test]
    fn a_replay_inherits_all_but_secrets_and_the_deadline() {
        let want = typed("--rate 5/s --select t=h1 -H 'Accept: a/b' -H 'X-Key: new' --proxy h:2");
        assert_eq!(replay("-H 'X-Key: new' --proxy h:2").unwrap(), want);
        assert_eq!(replay("--no-inherit").unwrap(), typed("--no-inherit --select t=h1"));
        assert!(replay("").unwrap_err().to_string().contains("--header 'X-Key: <SECRET>' --proxy '<PROXY>'"));
    }

    #[test]
    fn a_proxy_is_secret_whatever_its_password_holds() {
        for proxy in ["h:1:me:a[b", "h:1:me:a]b", "http://h:1:me:[", "h:1:me:a://b", "[::1]:1:me:a", "me:a@[::1]:1"] {
            assert!(has_login(proxy), "{proxy}");
        }
        for proxy in ["h:1", "socks5://h:1", "[::1]:1", "http://[::1]:1/"] {
            assert!(!has_login(proxy), "{proxy}");
        }
    }

    #[test]
    fn a_suggested_command_has_no_secret() {
        let command = command("scrape", &["http://me:hush@a.test".into()], &secrets_for_replay(&typed(RUN)));
        assert_eq!(command, "scrape 'http://***@a.test' --header 'X-Key: <SECRET>' --proxy '<PROXY>'");
    }
}
