//! The settings that a run saves in its `.run` file, so that a replay can start from them. Secrets are never saved.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::flag::{Flag, Merge};
use super::flags::crawl::CrawlFlags;
use super::flags::find_flag;
use super::layer::Layer;
use crate::files;
use crate::store::OutputFormat;
use crate::store::run_file::RunFile;
use crate::text::{flag_with_value, printable, shell_word};

/// Relative paths in it count from the folder of the `.run` file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedConfig {
    /// The command line's flags, without secrets. A config file is saved as its path, and read again by a replay.
    flags: Layer,
    /// The name of each flag that had a secret, and a placeholder for the secret.
    secrets: BTreeSet<(String, String)>,
    /// The flags that decide what the records hold, wherever they were set.
    shape: Config,
    /// `--body-dir` or `--download` as it is written in the run's records.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_dir: Option<PathBuf>,
    /// A hash of the request body's template, which shows whether its file was edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_hash: Option<u32>,
    /// In a fleet, the name of the queue's job and when it was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_job: Option<String>,
}

impl SavedConfig {
    /// `typed` is the command line's part of `config`, and `folder` is where the `.run` file will be.
    pub fn new(typed: &Layer, config: &Config, body_hash: Option<u32>, folder: &Path) -> Result<Self> {
        let rebase = |layer: Layer| layer.with_paths(|path| files::relative(path, folder));
        let inherited = typed.only(Flag::is_inherited);
        let secrets =
            inherited.entries().filter_map(|(flag, value)| Some((flag.name.clone(), flag.placeholder(value)?)));
        let mut downloads = config.given().all().flat_map(|layer| layer.values("download"));
        Ok(Self {
            flags: rebase(inherited.only_values(|flag, value| flag.placeholder(value).is_none())),
            secrets: secrets.collect(),
            shape: config.given().map(|layer| rebase(layer.only(|flag| flag.shapes_records))).try_into()?,
            body_dir: config.output.body_dir.clone().or(downloads.next().map(PathBuf::from)),
            body_hash,
            queue_job: None,
        })
    }

    /// The secrets that a replay into `output` must be given again, as flag names and placeholders. If the `.run` file
    /// cannot be read there are none, and the replay itself will say why.
    pub fn secrets_of(output: &Path) -> Vec<(String, String)> {
        let run = if files::is_stream(output) { None } else { RunFile::read(output).ok().flatten() };
        let saved = run.and_then(|run| serde_json::from_value::<Self>(run.settings).ok());
        saved.into_iter().flat_map(|saved| saved.secrets).filter(|(name, _)| find_flag(name).is_some()).collect()
    }

    /// Saves a flag as if it had been typed.
    pub fn add(&mut self, name: &str, value: &str) {
        self.flags.set(name, vec![value.into()]);
    }

    /// The config of a replay: its own flags over the saved ones. `folder` is where the `.run` file is.
    pub fn for_replay(&self, own: &Config, folder: &Path, format: Option<OutputFormat>) -> Result<Config> {
        let rebase = |layer: &Layer| from_folder(layer, folder);
        let mut inherited = self.shape.given().map(rebase);
        if !own.replay.no_inherit {
            self.require_secrets(&own.given().top)?;
            let flags = rebase(&self.flags).only(|flag| flag.name != "config" || own.input.config.is_none());
            let earlier = Config::load(&flags).context("cannot load the run's settings (--no-inherit skips them)")?;
            inherited = earlier.given().map(|layer| layer.only(Flag::is_inherited)).over(inherited);
        }
        for layer in inherited.steps.iter_mut().map(|step| &mut step.flags).chain([&mut inherited.top]) {
            for flag in ["body-dir", "download"] {
                if let [folder] = layer.values(flag) {
                    let folder = self.body_dir_for_records(Path::new(folder));
                    layer.set(flag, vec![folder.display().to_string()]);
                }
            }
        }
        inherited.top = inherited.top.only(|flag| flag.name != "format");
        if let Some(kind) = format {
            inherited.top.set("format", vec![kind.to_string()]);
        }
        own.given().over(inherited).try_into()
    }

    /// The run's values of `--header`, with placeholders for those that were not saved.
    pub fn headers(&self, folder: &Path) -> Vec<String> {
        let flags = from_folder(&self.flags, folder);
        let saved = Config::load(&flags).map_or_else(|_| flags.values("header").into(), |it| it.request.header);
        let secret = self.secrets.iter().filter(|(name, _)| name == "header");
        secret.map(|(_, placeholder)| placeholder.clone()).chain(saved).collect()
    }

    /// The flags that the run had and `given` lacks.
    pub fn missing(&self, given: &Layer) -> Vec<String> {
        let missing = self.flags.flags().filter(|flag| !given.has(&flag.name));
        missing.map(|flag| format!("--{}", flag.name)).chain(self.missing_secrets(given)).collect()
    }

    /// Fails, showing the difference, unless the run `next` is the same job. Both were saved in `folder`.
    pub fn check_same_job(&self, next: &Self, folder: &Path) -> Result<()> {
        let knows_bodies = self.body_hash.is_some() && next.body_hash.is_some();
        let mut old = self.job_flags(folder, knows_bodies);
        let mut new = next.job_flags(folder, knows_bodies);
        let same: Vec<JobFlag> = old.iter().filter(|it| new.iter().any(|other| it.is_same(other))).cloned().collect();
        old.retain(|flag| !same.iter().any(|it| it.is_same(flag)));
        new.retain(|flag| !same.iter().any(|it| it.is_same(flag)));
        let list = |flags: &[JobFlag]| Vec::from_iter(flags.iter().map(|flag| flag.text.as_str())).join(" ");
        let difference = match (list(&old), list(&new)) {
            (old, new) if !old.is_empty() && !new.is_empty() => format!("with {old}, and this command has {new}"),
            (old, _) if !old.is_empty() => format!("with {old}, which this command lacks"),
            (_, new) if !new.is_empty() => format!("without {new}"),
            _ if knows_bodies && self.body_hash != next.body_hash => "with another body in --data or --json".into(),
            _ => return Ok(()),
        };
        bail!("its run began {difference}; repeat that run's flags")
    }

    /// The flags that make the job what it is. A body's text says more than its file's name, if it is known.
    fn job_flags(&self, folder: &Path, knows_body: bool) -> Vec<JobFlag> {
        let layers = self.shape.given().map(|layer| from_folder(layer, folder));
        let tables = layers.domains.iter().map(|(pattern, layer)| (format!(" for {pattern}"), layer));
        let steps = layers.steps.iter().map(|step| (format!(" {}", step.place()), &step.flags));
        let mut flags = Vec::new();
        for step in &layers.steps {
            let keys = step.own_keys().map(|(key, value)| format!("{key} = {value:?} {}", step.place()));
            let texts = [format!("[step.{}]", step.name)].into_iter().chain(keys);
            flags.extend(texts.map(|text| JobFlag { name: "step", text, path: None }));
        }
        for (place, layer) in tables.chain(steps).chain([(String::new(), &layers.top)]) {
            for (flag, value) in layer.entries() {
                let path = flag.path_in(value);
                if flag.may_change || (knows_body && flag.at_file) {
                    continue;
                }
                let value = if flag.is_switch() { String::new() } else { format!(" {}", shell_word(value)) };
                let text = printable(&format!("--{}{value}{place}", flag.name)).into_owned();
                flags.push(JobFlag { name: &flag.name, text, path: path.map(PathBuf::from) });
            }
        }
        flags
    }

    /// The flags that choose a crawl's pages, and whose values differ in `other`.
    pub fn changed_selection(&self, other: &Self) -> Vec<String> {
        let values = |saved: &Self, name: &str| {
            Vec::from_iter(saved.shape.given().all().flat_map(|layer| layer.values(name)).cloned())
        };
        let names = CrawlFlags::declarations().into_iter().map(|flag| flag.name);
        names.filter(|name| values(self, name) != values(other, name)).map(|name| format!("--{name}")).collect()
    }

    fn missing_secrets(&self, given: &Layer) -> Vec<String> {
        let missing = self.secrets.iter().filter(|(name, placeholder)| !gives_secret(given, name, placeholder));
        missing.map(|(name, placeholder)| flag_with_value(name, placeholder)).collect()
    }

    fn require_secrets(&self, given: &Layer) -> Result<()> {
        let missing = self.missing_secrets(given);
        ensure!(
            missing.is_empty(),
            "the run had secrets on its command line, which are not stored: add {}, or --no-inherit",
            missing.join(" ")
        );
        Ok(())
    }

    /// A replay may be started from another folder. Its `body_path` values must still work from where the run's do,
    /// so it uses the run's relative path only if that leads to the same place.
    fn body_dir_for_records(&self, folder: &Path) -> PathBuf {
        let absolute = files::located(folder);
        match &self.body_dir {
            Some(as_written) if files::located(as_written) == absolute => as_written.clone(),
            _ => absolute,
        }
    }
}

/// One value of a flag that a resume must repeat.
#[derive(Clone)]
struct JobFlag {
    name: &'static str,
    /// As it would be typed.
    text: String,
    path: Option<PathBuf>,
}

impl JobFlag {
    /// A file has several names, and one that is not where it was may have been moved.
    fn is_same(&self, other: &Self) -> bool {
        match (&self.path, &other.path) {
            (Some(one), Some(another)) if self.name == other.name => {
                !one.exists() || !another.exists() || files::is_same(one, another)
            }
            _ => self.text == other.text,
        }
    }
}

/// Saved flags, with their paths changed to count from the working directory. `folder` is where they were saved.
fn from_folder(layer: &Layer, folder: &Path) -> Layer {
    layer.clone().with_paths(|path| files::relative(&folder.join(path), Path::new(".")))
}

/// Whether `given` supplies the secret that the flag `name` had, for which `placeholder` stands.
fn gives_secret(given: &Layer, name: &str, placeholder: &str) -> bool {
    let Some(flag) = find_flag(name) else { return false };
    let header_name = |line: &str| line.split_once(':').map(|(name, _)| name.trim().to_ascii_lowercase());
    match (flag.merge, header_name(placeholder)) {
        // A file of headers may hold any header.
        (Merge::Headers, wanted @ Some(_)) => {
            given.values(name).iter().any(|value| value.starts_with('@') || header_name(value) == wanted)
        }
        _ => given.flags().any(|own| own.name == name || own.cancels(flag)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::layer::tests::typed;
    use super::*;

    const RUN: &str = "--rate 5/s --select t=h1 --deadline 1h -H 'X-Key: hush' -H 'Accept: a/b' --proxy h:1:me:hush";

    fn replay(words: &str) -> Result<Layer> {
        let saved = SavedConfig::new(&typed(RUN), &Config::load(&typed(RUN))?, None, Path::new("."))?;
        assert!(!serde_json::to_string(&saved)?.contains("hush"));
        Ok(saved.for_replay(&Config::load(&typed(words))?, Path::new("."), None)?.given().top.clone())
    }

    #[test]
    fn a_replay_inherits_all_but_secrets_and_the_deadline() {
        let want = typed("--rate 5/s --select t=h1 -H 'Accept: a/b' -H 'X-Key: new' --proxy h:2");
        assert_eq!(replay("-H 'X-Key: new' --proxy h:2").unwrap(), want);
        assert_eq!(replay("--no-inherit").unwrap(), typed("--no-inherit --select t=h1"));
        assert!(replay("").unwrap_err().to_string().contains("--header 'X-Key: <SECRET>' --proxy '<PROXY>'"));
    }
}
