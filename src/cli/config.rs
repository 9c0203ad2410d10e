//! The typed value of every flag, after the command line, the config file and a saved run have been merged.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::flags::*;
use super::layer::{Layer, Layers};

macro_rules! define_config {
    ($($group:ident: $Group:ty,)*) => {
        /// It is serialised as the text of the flags that were given, so defaults are never stored. That text may
        /// hold secrets: `SavedConfig` chooses what is safe to write to a file.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(try_from = "Layers", into = "Layers")]
        pub struct Config {
            $(pub $group: $Group,)*
            layers: Layers,
        }

        impl TryFrom<Layers> for Config {
            type Error = anyhow::Error;

            fn try_from(layers: Layers) -> Result<Self> {
                layers.top.check_conflicts()?;
                Ok(Self { $($group: <$Group>::read(|name| layers.top.values(name))?,)* layers })
            }
        }
    };
}

with_groups!(define_config);

impl Config {
    /// The flags of one layer alone.
    pub fn of(top: Layer) -> Result<Self> {
        Layers { top, ..Layers::default() }.try_into()
    }

    /// This config with other values for one flag.
    pub fn with(&self, name: &str, values: Vec<String>) -> Result<Self> {
        let mut layers = self.layers.clone();
        layers.top.set(name, values);
        layers.try_into()
    }

    /// The flags that were given, as text. It tells a flag that was set from one that has its default.
    pub fn given(&self) -> &Layers {
        &self.layers
    }
}

impl From<Config> for Layers {
    fn from(config: Config) -> Self {
        config.layers
    }
}

#[cfg(test)]
mod tests {
    use super::super::layer::tests::typed;
    use super::*;

    #[test]
    fn declarations_are_consistent() {
        Config::of(Layer::default()).expect("every default is valid");
        for flag in FLAGS.iter() {
            let name = &flag.name;
            assert_eq!(FLAGS.iter().filter(|other| other.name == *name).count(), 1, "{name}");
            assert!(flag.conflicts_with.iter().chain(&flag.overrides).all(|it| find_flag(it).is_some()), "{name}");
            // Flags that shape records are saved in full, and inherited by every replay.
            assert!(!flag.shapes_records || (flag.secret.is_none() && flag.is_inherited()), "{name}");
        }
    }

    #[test]
    fn a_config_survives_serialisation() {
        let json = serde_json::to_string(&Config::of(typed("-c 3 --robots")).unwrap()).unwrap();
        assert_eq!(json, r#"{"top":{"concurrency":["3"],"robots":["true"]}}"#);
        let config: Config = serde_json::from_str(&json).unwrap();
        assert_eq!((config.load.concurrency, config.load.per_domain, config.request.robots), (3, 8, true));
        assert!(serde_json::from_str::<Config>(r#"{"top":{"no-such-flag":["3"]}}"#).is_err());
    }

    #[test]
    fn errors_name_the_flag_and_the_fix() {
        let error = |words| Config::of(typed(words)).unwrap_err().to_string();
        assert!(error("--rate fast").starts_with("invalid value 'fast' for --rate: write a rate"));
        assert_eq!(error("-v -q"), "--quiet cannot be used with --verbose; drop one of them");
    }
}
