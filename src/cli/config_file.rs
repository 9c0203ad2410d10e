//! The config file: any flag under its long name, and tables for single domains and steps.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

use super::config::Config;
use super::flag::{Flag, Merge};
use super::flags::{FLAGS, find_flag};
use super::habits;
use super::layer::{Layer, Layers, StepTable};
use super::{steps, values};
use crate::files;
use crate::text::{self, safe_excerpt};

/// Whether a key is at the top level, or in the table of a domain or a step.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    WholeRun,
    Domain,
    Step,
}

impl Config {
    /// The flags of a command line, merged with the config file that they name.
    pub fn load(typed: &Layer) -> Result<Self> {
        let config = Self::of(typed.clone())?;
        match &config.input.config {
            Some(path) => config.given().over(read(path)?).try_into(),
            None => Ok(config),
        }
    }
}

fn read(path: &Path) -> Result<Layers> {
    let text = files::read_text(path).with_context(|| format!("cannot read --config {}", path.display()))?;
    let layers = parse(&text).with_context(|| format!("in {}", path.display()))?;
    let folder = path.parent().unwrap_or(Path::new(""));
    Ok(layers.map(|layer| layer.clone().with_paths(|path| folder.join(path))))
}

pub(super) fn parse(text: &str) -> Result<Layers> {
    // The parser's own message quotes the line, which may hold a secret.
    let mut top: Table = text.parse().map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        let line = text.bytes().take(start).filter(|&byte| byte == b'\n').count() + 1;
        anyhow!("line {line} is not TOML: {}", error.message())
    })?;
    let mut layers = Layers::default();
    let tables = top.remove("domain").unwrap_or(Table::new().into());
    for (name, table) in tables.as_table().context("write settings for a domain under [domain.\"example.com\"]")? {
        let place = || format!("[domain.\"{}\"]", safe_excerpt(name));
        let pattern = values::domain_pattern(name).map_err(|cause| anyhow!(cause)).with_context(place)?;
        let table = table.as_table().context("it must be a table").with_context(place)?;
        layers.domains.insert(pattern, layer(table, Scope::Domain).with_context(place)?);
    }
    let tables = top.remove("step").unwrap_or(Table::new().into());
    for (name, table) in tables.as_table().context("write a step's keys under its name, as in [step.products]")? {
        layers.steps.push(step(name, table).with_context(|| format!("in [step.{}]", safe_excerpt(name)))?);
    }
    layers.top = layer(&top, Scope::WholeRun)?;
    Ok(layers)
}

fn step(name: &str, table: &Value) -> Result<StepTable> {
    steps::check_name(name)?;
    let mut table = table.as_table().context("write a step's keys under its name, as in [step.products]")?.clone();
    let mut take = |key: &str| {
        let text = |value: Value| value.as_str().map(String::from).with_context(|| format!("{key} takes one text"));
        table.remove(key).map(text).transpose()
    };
    Ok(StepTable {
        name: name.into(),
        from: take("from")?,
        link: take("link")?,
        url: take("url")?,
        flags: layer(&table, Scope::Step)?,
    })
}

fn layer(table: &Table, scope: Scope) -> Result<Layer> {
    let mut layer = Layer::default();
    for (key, value) in table {
        let Some(flag) = find_flag(key) else {
            if scope == Scope::Domain && value.is_table() {
                bail!("put the whole name in quotes, as in [domain.\"example.com\"]");
            }
            if let Some(advice) = habits::advice(&format!("--{key}")).filter(|_| !value.is_table()) {
                bail!("there is no key {key}: {advice}");
            }
            let other_keys = if scope == Scope::Step { ["from", "link"] } else { ["domain", "step"] };
            let names = FLAGS.iter().map(|flag| flag.name.as_str()).chain(other_keys);
            let nearest = text::nearest(key, names).unwrap_or_default();
            bail!("there is no key {}; did you mean {nearest}?", safe_excerpt(key));
        };
        ensure!(key != "config", "one config file cannot name another");
        if scope == Scope::Domain && !flag.per_domain {
            bail!("{key} applies to the whole run; move it above the first [domain] table");
        }
        if scope == Scope::Step && !flag.is_per_step() {
            let or_domain = if flag.per_domain { ", or into a [domain] table" } else { "" };
            bail!("{key} applies to the whole run; move it above the first [step] table{or_domain}");
        }
        if flag.is_switch() {
            ensure!(value.is_bool(), "{key} takes true or false");
        } else {
            ensure!(!value.is_bool(), "{key} takes a value, not true or false");
        }
        layer.set(key, texts(flag, value).with_context(|| format!("{key} takes text, a number or a list of them"))?);
    }
    // Values are checked now, so that an error can name the file and the table.
    Config::of(layer.clone())?;
    Ok(layer)
}

/// A TOML value as a flag's values. A table stands for a list of `NAME=VALUE`, or of `Name: value` for headers.
fn texts(flag: &Flag, value: &Value) -> Option<Vec<String>> {
    let word = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string()),
    };
    let separator = if flag.merge == Merge::Headers { ": " } else { "=" };
    match value {
        Value::Array(values) => values.iter().map(word).collect(),
        Value::Table(pairs) => {
            pairs.iter().map(|(name, value)| Some(format!("{name}{separator}{}", word(value)?))).collect()
        }
        single => Some(vec![word(single)?]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_flags() {
        let text =
            "concurrency = 3\nrobots = true\naccept-status = [404, 410]\n[domain.\"A.test\"]\nselect = { t = 'h1' }";
        let layers = parse(text).unwrap();
        let flags = Config::of(layers.top).unwrap();
        assert_eq!(
            (flags.load.concurrency, flags.request.robots, flags.retry.accept_status),
            (3, true, vec![404..=404, 410..=410])
        );
        assert_eq!(layers.domains["a.test"].values("select"), ["t=h1"]);
    }

    #[test]
    fn each_mistake_names_its_fix() {
        for (text, fix) in [
            ("max-retires = 1", "did you mean max-retries?"),
            ("[domains.\"a.test\"]\nrate = \"1/s\"", "did you mean domain?"),
            ("rate = 'fast'", "such as 5/s"),
            ("robots = 'yes'", "true or false"),
            ("[domain.\"a.test\"]\nconcurrency = 1", "move it above"),
            ("[domain.a.test]\nrate = 1", "in quotes"),
            ("\nheader = X-Key: hush", "line 2 is not TOML"),
        ] {
            let message = format!("{:#}", parse(text).unwrap_err());
            assert!(message.contains(fix) && !message.contains("hush"), "{message}");
        }
    }
}
