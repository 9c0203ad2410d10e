//! Flags as text, from one source: the command line, the config file or a saved run. Layers are merged before their
//! values are parsed into a `Config`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde::{Deserialize, Serialize};

use super::flag::{Flag, Merge};
use super::flags::{FLAGS, find_flag};
use crate::text::safe_excerpt;

/// The values of flags, under their long names. A switch's value is `true` or `false`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Vec<String>>")]
pub struct Layer(BTreeMap<String, Vec<String>>);

impl TryFrom<BTreeMap<String, Vec<String>>> for Layer {
    type Error = anyhow::Error;

    fn try_from(values: BTreeMap<String, Vec<String>>) -> Result<Self> {
        for name in values.keys() {
            find_flag(name).with_context(|| format!("this release has no flag --{}", safe_excerpt(name)))?;
        }
        Ok(Self(values))
    }
}

fn declared(name: &str) -> &'static Flag {
    find_flag(name).unwrap_or_else(|| panic!("--{name} is not declared"))
}

impl Layer {
    pub fn values(&self, name: &str) -> &[String] {
        self.0.get(&declared(name).name).map_or(&[], Vec::as_slice)
    }

    pub fn set(&mut self, name: &str, values: Vec<String>) {
        self.0.insert(declared(name).name.clone(), values);
    }

    /// Whether the flag has a value, or is a switch that is on.
    pub fn has(&self, name: &str) -> bool {
        self.values(name).first().is_some_and(|value| value != "false" || !declared(name).is_switch())
    }

    /// The flags that have a value or are switched on.
    pub fn flags(&self) -> impl Iterator<Item = &'static Flag> {
        self.0.keys().filter(|name| self.has(name)).map(|name| declared(name))
    }

    /// Each value of each of [`Layer::flags`].
    pub fn entries(&self) -> impl Iterator<Item = (&'static Flag, &str)> {
        self.flags().flat_map(|flag| self.values(&flag.name).iter().map(move |value| (flag, value.as_str())))
    }

    /// The files that these flags make the run read.
    pub fn input_files(&self) -> impl Iterator<Item = &Path> {
        let entries = self.entries().filter(|(flag, _)| flag.reads_file());
        entries.filter_map(|(flag, value)| flag.path_in(value)).map(Path::new)
    }

    pub fn only(&self, keep: impl Fn(&Flag) -> bool) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|name, _| keep(declared(name)));
        kept
    }

    pub fn only_values(&self, keep: impl Fn(&Flag, &str) -> bool) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|name, values| {
            values.retain(|value| keep(declared(name), value));
            !values.is_empty()
        });
        kept
    }

    /// Merges this layer with one of lower priority.
    pub fn over(&self, lower: &Self) -> Self {
        let mut merged = lower.only(|flag| !self.flags().any(|own| own.cancels(flag)));
        for (name, values) in &mut merged.0 {
            match declared(name).merge {
                Merge::Fields => self.merge_fields(name, values),
                Merge::Headers => values.extend_from_slice(self.values(name)),
                Merge::Replace if self.0.contains_key(name) => *values = self.values(name).to_vec(),
                Merge::Replace => {}
            }
        }
        for (name, values) in &self.0 {
            merged.0.entry(name.clone()).or_insert_with(|| values.clone());
        }
        merged
    }

    /// Merges this layer's fields into `lower`, the values that the flag `name` has in the layer below.
    fn merge_fields(&self, name: &str, lower: &mut Vec<String>) {
        let mut own = self.values(name).to_vec();
        // A redefined field keeps its position, so that the columns keep their order.
        for field in lower.iter_mut() {
            if let Some(index) = own.iter().position(|new| is_same_field(new, field)) {
                *field = own.remove(index);
            }
        }
        for (_, new) in self.entries().filter(|(flag, _)| flag.merge == Merge::Fields && flag.name != name) {
            lower.retain(|field| !is_same_field(new, field));
        }
        lower.extend(own);
    }

    /// The same flags, with each relative path passed through `rebase`.
    pub(super) fn with_paths(mut self, rebase: impl Fn(&Path) -> PathBuf) -> Self {
        for (name, values) in &mut self.0 {
            for value in values {
                if let Some(path) = declared(name).path_in(value).filter(|path| Path::new(path).is_relative()) {
                    let prefix = &value[..value.len() - path.len()];
                    *value = format!("{prefix}{}", rebase(Path::new(path)).display());
                }
            }
        }
        self
    }

    pub(super) fn check_conflicts(&self) -> Result<()> {
        for flag in self.flags() {
            if let Some(other) = self.flags().find(|other| flag.conflicts(other)) {
                bail!("--{} cannot be used with --{}; drop one of them", flag.name, other.name);
            }
        }
        Ok(())
    }
}

/// Whether two values of the form `NAME=…` define the same field.
fn is_same_field(one: &str, other: &str) -> bool {
    one.split('=').next().map(str::trim) == other.split('=').next().map(str::trim)
}

/// A command that flattens a `Layer` into its arguments takes every flag of a run.
impl Args for Layer {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(Flag::to_arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Layer {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut layer = Self::default();
        for name in matches.ids().map(clap::Id::as_str) {
            if find_flag(name).is_some() && matches.value_source(name) == Some(ValueSource::CommandLine) {
                let values: Option<Vec<String>> =
                    matches.get_raw(name).into_iter().flatten().map(|value| value.to_str().map(String::from)).collect();
                let message = format!("the value of --{name} is not UTF-8; rename it");
                layer.set(name, values.ok_or_else(|| clap::Error::raw(ErrorKind::InvalidUtf8, message))?);
            }
        }
        Ok(layer)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?.over(self);
        Ok(())
    }
}

/// A `[step.NAME]` table of the config file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepTable {
    pub name: String,
    /// The step for whose rows it runs. `None` if it reads the list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub flags: Layer,
}

impl StepTable {
    /// Its keys that are not flags, and their values.
    pub fn own_keys(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let keys = [("from", &self.from), ("link", &self.link), ("url", &self.url)];
        keys.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// Says in an error where it is.
    pub fn place(&self) -> String {
        format!("in [step.{}]", safe_excerpt(&self.name))
    }
}

/// The flags for the whole run, and those for single domains and steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layers {
    pub top: Layer,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub domains: BTreeMap<String, Layer>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepTable>,
}

impl Layers {
    /// Merges these layers with ones of lower priority.
    pub fn over(&self, mut lower: Self) -> Self {
        lower.top = self.top.over(&lower.top);
        for (pattern, layer) in &self.domains {
            let table = lower.domains.entry(pattern.clone()).or_default();
            *table = layer.over(table);
        }
        for step in &self.steps {
            match lower.steps.iter_mut().find(|other| other.name == step.name) {
                Some(other) => *other = StepTable { flags: step.flags.over(&other.flags), ..step.clone() },
                None => lower.steps.push(step.clone()),
            }
        }
        lower
    }

    pub fn all(&self) -> impl Iterator<Item = &Layer> {
        [&self.top].into_iter().chain(self.domains.values()).chain(self.steps.iter().map(|step| &step.flags))
    }

    pub(super) fn map(&self, change: impl Fn(&Layer) -> Layer) -> Self {
        let domains = self.domains.iter().map(|(pattern, layer)| (pattern.clone(), change(layer)));
        let steps = self.steps.iter().map(|step| StepTable { flags: change(&step.flags), ..step.clone() });
        Self { top: change(&self.top), domains: domains.collect(), steps: steps.collect() }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::super::Config;
    use super::*;

    /// The layer of a command line.
    pub fn typed(words: &str) -> Layer {
        let command = Layer::augment_args(Command::new("scrape").no_binary_name(true));
        Layer::from_arg_matches(&command.get_matches_from(shlex::split(words).unwrap())).unwrap()
    }

    #[test]
    fn a_higher_layer_wins_even_over_a_narrower_flag() {
        let config = Config::of(typed("--max-retries 1 -q").over(&typed("--max-retries-5xx 8 -c 3 -v"))).unwrap();
        assert_eq!((config.retry.max_retries_5xx, config.load.concurrency, config.watch.verbose), (None, 3, false));
    }

    #[test]
    fn only_a_switch_is_turned_off_by_false() {
        let layer: Layer = serde_json::from_str(r#"{"from-dlq": ["false"], "robots": ["false"]}"#).unwrap();
        assert!(layer.has("from-dlq") && !layer.has("robots"));
    }

    #[test]
    fn fields_are_replaced_by_name_and_headers_add_up() {
        let lower = typed("--select a=h1 --select b=h2 --select c=h3 -H 'A: 1'");
        let config = Config::of(typed("--select a=p --select-all c=li -H 'B: 2'").over(&lower)).unwrap();
        assert_eq!([config.extract.select, config.request.header], [["a=p", "b=h2"], ["A: 1", "B: 2"]]);
        assert_eq!(config.extract.select_all, ["c=li"]);
    }
}
