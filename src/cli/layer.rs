//! Flags as data, so that those of the command line, a config file and an earlier run can be laid over each other.
//! The sum goes back through clap, which is the one place where values are checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, Parser};
use serde::{Deserialize, Serialize};

use super::flags::Flags;
use crate::text;

/// The values of flags, under their long names. A switch is `true` or `false`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layer(pub(super) BTreeMap<String, Vec<String>>);

const SELECTS: [&str; 3] = ["select", "select-all", "select-json"];
const PATHS: [&str; 11] = [
    "output",
    "dlq",
    "from-dlq",
    "only-output",
    "body-dir",
    "cookies",
    "cacert",
    "proxy-file",
    "config",
    "summary",
    "attempt-log",
];

/// A flag in a higher layer also puts these aside in the layers under it.
fn rivals(name: &str) -> &'static [&'static str] {
    match name {
        "max-retries" => &["max-retries-5xx", "max-retries-429", "max-retries-network"],
        "proxy" => &["proxy-file"],
        "proxy-file" => &["proxy"],
        "overwrite" => &["append"],
        "append" => &["overwrite"],
        "quiet" => &["verbose"],
        "verbose" => &["quiet"],
        "no-body" => &["keep-body", "body-dir"],
        "keep-body" | "body-dir" => &["no-body"],
        _ => &[],
    }
}

fn is_switch(name: &str) -> bool {
    static SWITCHES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let command = Flags::command();
        let switches = command.get_arguments().filter(|arg| !arg.get_action().takes_values());
        switches.filter_map(Arg::get_long).map(String::from).collect()
    });
    SWITCHES.iter().any(|switch| switch == name)
}

/// Whether two values of the form `NAME=…` define the same field.
fn same_field(one: &str, other: &str) -> bool {
    one.split('=').next().map(str::trim) == other.split('=').next().map(str::trim)
}

impl Layer {
    /// The run flags that were typed.
    pub fn typed(matches: &ArgMatches) -> Result<Self> {
        let mut layer = Self::default();
        for arg in Flags::command().get_arguments() {
            let Some(name) = arg.get_long() else { continue };
            let id = arg.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values: Option<Vec<String>> =
                    matches.get_raw(id).into_iter().flatten().map(|value| value.to_str().map(String::from)).collect();
                let values = values.with_context(|| format!("the value of --{name} is not UTF-8; rename it"))?;
                layer.0.insert(name.into(), values);
            }
        }
        Ok(layer)
    }

    pub fn values(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// The value of a flag that takes one path.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.values(name).last().map(PathBuf::from)
    }

    /// Whether the flag has a value, or is a switch that is on.
    pub fn has(&self, name: &str) -> bool {
        self.values(name).first().is_some_and(|value| value != "false" || !is_switch(name))
    }

    pub fn only(&self, keeps: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|name, _| keeps(name));
        kept
    }

    /// This layer laid over another. Headers and fields add up, a field replacing the one of its name.
    pub fn over(&self, under: &Self) -> Self {
        let mut sum = under.only(|name| !self.0.keys().any(|upper| self.has(upper) && rivals(upper).contains(&name)));
        for (name, lower) in &mut sum.0 {
            if SELECTS.contains(&name.as_str()) {
                self.lay_fields_over(name, lower);
            } else if name == "header" {
                lower.extend_from_slice(self.values(name));
            } else if let Some(upper) = self.0.get(name) {
                lower.clone_from(upper);
            }
        }
        for (name, values) in &self.0 {
            sum.0.entry(name.clone()).or_insert_with(|| values.clone());
        }
        sum
    }

    /// `lower` is the values of `select`, one of [`SELECTS`], in the layer under this one.
    fn lay_fields_over(&self, select: &str, lower: &mut Vec<String>) {
        let mut upper = self.values(select).to_vec();
        // A field keeps its place, so that the columns keep their order.
        for field in lower.iter_mut() {
            if let Some(place) = upper.iter().position(|new| same_field(new, field)) {
                *field = upper.remove(place);
            }
        }
        for other in SELECTS.into_iter().filter(|&other| other != select) {
            lower.retain(|field| !self.values(other).iter().any(|new| same_field(new, field)));
        }
        lower.extend(upper);
    }

    /// The same flags with each relative path passed through `rebase`.
    pub(super) fn with_paths(mut self, rebase: impl Fn(&Path) -> PathBuf) -> Self {
        for (name, values) in &mut self.0 {
            for value in values {
                let (mark, path) = match value.strip_prefix('@') {
                    Some(path) if name == "header" => ("@", path),
                    _ if PATHS.contains(&name.as_str()) && value != "-" => ("", value.as_str()),
                    _ => continue,
                };
                if Path::new(path).is_relative() {
                    *value = format!("{mark}{}", rebase(Path::new(path)).display());
                }
            }
        }
        self
    }

    /// Each flag, with its value unless it is a switch.
    pub(super) fn words(&self) -> Vec<(&str, Option<&str>)> {
        let mut words = Vec::new();
        for (name, values) in &self.0 {
            if !is_switch(name) {
                words.extend(values.iter().map(|value| (name.as_str(), Some(value.as_str()))));
            } else if self.has(name) {
                words.push((name.as_str(), None));
            }
        }
        words
    }

    pub fn parse(&self) -> Result<Flags> {
        let words = self.words().into_iter().map(|(name, value)| match value {
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        });
        Flags::try_parse_from(["scrape".to_owned()].into_iter().chain(words)).map_err(|error| {
            let message = error.to_string();
            let cause = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            anyhow!("{}", text::printable(&cause.split_whitespace().collect::<Vec<_>>().join(" ")))
        })
    }
}

/// The flags for the whole run, and those for single domains.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layers {
    pub top: Layer,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub domains: BTreeMap<String, Layer>,
}

impl Layers {
    pub fn over(&self, mut under: Self) -> Self {
        under.top = self.top.over(&under.top);
        for (pattern, layer) in &self.domains {
            let lower = under.domains.entry(pattern.clone()).or_default();
            *lower = layer.over(lower);
        }
        under
    }

    pub(super) fn map(&self, change: impl Fn(&Layer) -> Layer) -> Self {
        let domains = self.domains.iter().map(|(pattern, layer)| (pattern.clone(), change(layer)));
        Self { top: change(&self.top), domains: domains.collect() }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn typed(words: &str) -> Layer {
        Layer::typed(&Flags::command().no_binary_name(true).get_matches_from(shlex::split(words).unwrap())).unwrap()
    }

    #[test]
    fn a_higher_layer_wins_even_over_a_narrower_flag() {
        let flags = typed("--max-retries 1 -q").over(&typed("--max-retries-5xx 8 -c 3 -v")).parse().unwrap();
        assert_eq!((flags.retry.max_retries_5xx, flags.load.concurrency, flags.watch.verbose), (None, 3, false));
    }

    #[test]
    fn only_a_switch_is_turned_off_by_false() {
        let layer: Layer = serde_json::from_str(r#"{"from-dlq": ["false"], "robots": ["false"]}"#).unwrap();
        assert!(layer.has("from-dlq") && !layer.has("robots"));
    }

    #[test]
    fn fields_are_replaced_by_name_and_headers_add_up() {
        let under = typed("--select a=h1 --select b=h2 --select c=h3 -H 'A: 1'");
        let flags = typed("--select a=p --select-all c=li -H 'B: 2'").over(&under).parse().unwrap();
        assert_eq!([flags.extract.select, flags.request.header], [["a=p", "b=h2"], ["A: 1", "B: 2"]]);
        assert_eq!(flags.extract.select_all, ["c=li"]);
    }
}
