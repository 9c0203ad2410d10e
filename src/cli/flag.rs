//! How a flag is declared. One declaration gives the flag's typed field, its help, its key in the config file, and
//! its treatment in replays and workers. The declarations themselves are in `flags/`.

use std::ffi::OsString;

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, ArgAction, ValueHint, value_parser};
use strum::{EnumMessage, VariantArray};

use crate::text::safe_excerpt;

/// Declares a group of flags as a struct with one field for each flag:
///
/// ```text
/// flags! {
///     pub struct LoadFlags under "Limit load" {
///         /// Requests in flight to one domain
///         #[flag(value = "N", default = "8", per_domain)]
///         per_domain: u32 = values::workers,
///     }
/// }
/// ```
///
/// The field's name is the flag's name, and its doc comment is the help. `#[flag(…)]` sets fields of [`Flag`].
/// The function after `=` parses one value. An `Option` field is optional, and a `Vec` field is repeatable.
macro_rules! flags {
    (
        $(#[$attribute:meta])*
        pub struct $Group:ident under $heading:literal {
            $(
                $(#[doc = $help:literal])*
                #[flag($($property:ident $(= $setting:expr)?),* $(,)?)]
                $field:ident: $Type:ty = $parse:expr,
            )*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        pub struct $Group { $(pub $field: $Type,)* }

        impl $Group {
            pub(in crate::cli) fn declarations() -> Vec<$crate::cli::flag::Flag> {
                use $crate::cli::flag::Flag;
                vec![$(Flag {
                    $($property: $crate::cli::flag::property!($($setting)?),)*
                    ..Flag::new::<$Type, _>(stringify!($field), $heading, &[$($help),*], $parse)
                }),*]
            }

            /// `given` returns the values of the flag with a name.
            pub(in crate::cli) fn read<'a>(given: impl Fn(&str) -> &'a [String]) -> anyhow::Result<Self> {
                let mut flags = Self::declarations().into_iter();
                Ok(Self {
                    $($field: {
                        let flag = flags.next().expect("each field has a declaration");
                        flag.read(given(&flag.name), $parse)?
                    },)*
                })
            }
        }
    };
}

/// The value of one property in `#[flag(…)]`. A bare name means `true`.
macro_rules! property {
    () => {
        true
    };
    ($setting:expr) => {
        $setting.into()
    };
}
pub(super) use {flags, property};

/// Parses one value. The error says how to write it; the caller adds the flag's name and the value.
pub type Parse<T> = fn(&str) -> Result<T, String>;

/// Returns the text to show in place of a value that is a secret, or `None` if this value is not a secret.
pub type Placeholder = fn(&str) -> Option<String>;

#[derive(Default)]
pub struct Flag {
    /// The long name, without dashes in front. It is also the key in the config file and the `.run` file.
    pub name: String,
    pub heading: &'static str,
    /// The lines of the doc comment.
    pub help: &'static [&'static str],
    /// Whether it takes several values.
    pub repeatable: bool,

    // How it is typed.
    pub short: Option<char>,
    /// What the help calls the value. A flag without one is a switch.
    pub value: Option<&'static str>,
    pub default: Option<&'static str>,
    /// The values that it accepts, from [`choices`].
    pub choices: Vec<PossibleValue>,
    /// Several values may be written as one, separated by commas.
    pub comma_separated: bool,
    /// A second value is refused with this advice. For other flags that take one value, the last counts.
    pub if_repeated: Option<&'static str>,
    /// Most people need it, so the `-h` of a subcommand, such as `queue work`, shows it.
    pub common: bool,

    // What its value is.
    /// A path. A relative one is rebased when it comes from a config file or a saved run.
    pub path: bool,
    /// The path of a file that the run reads, and so must not write to.
    pub input_file: bool,
    /// Text, or `@FILE` for a file that the run reads.
    pub at_file: bool,
    /// `NAME=VALUE`, or `NAME=@FILE` for a file that the run reads.
    pub named_file: bool,
    /// It may be a secret, which is never saved or shown. Write `secret = function as Placeholder`.
    pub secret: Option<Placeholder>,

    // How the command line, the config file and a saved run combine.
    pub merge: Merge,
    /// Flags that cannot be used with this one. Between layers, the one in the higher layer wins.
    pub conflicts_with: Vec<&'static str>,
    /// Flags that this one cancels when they are in a lower layer.
    pub overrides: Vec<&'static str>,
    /// It may be set in a `[domain]` table of the config file.
    pub per_domain: bool,
    /// It may be set in a `[step]` table, and outside one it applies to every step. Other flags that shape records may be
    /// set there too, and outside one they belong to the step that reads the list.
    pub every_step: bool,
    /// Although it shapes records, it cannot be set in a `[step]` table.
    pub whole_run: bool,
    /// It applies to one command only. A replay inherits every other flag from the run.
    pub not_inherited: bool,
    /// It decides what the records hold, so a replay inherits it even with `--no-inherit`.
    pub shapes_records: bool,
    /// Although it shapes records, a resume may give it another value. Every other such flag is fixed at the start.
    pub may_change: bool,

    // Which commands refuse it. Either of the first two implies `not_inherited`.
    pub replay_only: bool,
    pub not_for_replays: bool,
    /// `queue work` refuses it, with this advice.
    pub not_for_workers: Option<&'static str>,
}

/// What happens when two layers both set a flag.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Merge {
    /// The higher layer's values replace the lower layer's.
    #[default]
    Replace,
    /// The values are `Name: value`, and those of both layers are kept.
    Headers,
    /// The values are `NAME=…`. Each replaces the field of that name, whichever flag defined it.
    Fields,
}

impl Flag {
    /// The parser is passed only so that the compiler can tell the type of one value.
    pub fn new<F: Field<T>, T>(field: &str, heading: &'static str, help: &'static [&'static str], _: Parse<T>) -> Self {
        // A field named by a keyword is written as `r#while`.
        let name = field.trim_start_matches("r#").replace('_', "-");
        Self { name, heading, help, repeatable: F::REPEATABLE, ..Self::default() }
    }

    pub fn is_switch(&self) -> bool {
        self.value.is_none()
    }

    /// Whether a replay takes it from the run.
    pub fn is_inherited(&self) -> bool {
        !(self.not_inherited || self.replay_only || self.not_for_replays)
    }

    /// Whether it may be set in a `[step]` table.
    pub fn is_per_step(&self) -> bool {
        self.every_step || (self.shapes_records && !self.whole_run)
    }

    /// Whether it says how to get a page, and not what to read from it or where to write. `scrape suggest` takes those.
    pub fn is_for_suggest(&self) -> bool {
        let groups = ["Customise", "Log in", "Limit", "Retry", "Pause", "Fetch once"];
        let others =
            ["config", "page-encoding", "block-pattern", "render", "wait-for", "browser", "tabs", "quiet", "verbose"];
        groups.iter().any(|group| self.heading.starts_with(group)) || others.contains(&self.name.as_str())
    }

    /// The text to show in place of `value`, if that is a secret.
    pub fn placeholder(&self, value: &str) -> Option<String> {
        self.secret.and_then(|placeholder| placeholder(value))
    }

    /// The end of `value` that is a path, if any.
    pub fn path_in<'a>(&self, value: &'a str) -> Option<&'a str> {
        if self.at_file {
            return value.strip_prefix('@').filter(|path| *path != "-");
        } else if self.named_file {
            return value.split_once('=')?.1.strip_prefix('@').filter(|path| *path != "-");
        }
        ((self.path || self.input_file) && value != "-").then_some(value)
    }

    pub fn reads_file(&self) -> bool {
        self.input_file || self.at_file || self.named_file
    }

    pub fn reads_stdin(&self, value: &str) -> bool {
        (self.at_file && value == "@-")
            || (self.named_file && value.ends_with("=@-"))
            || (self.input_file && value == "-")
    }

    pub fn conflicts(&self, other: &Self) -> bool {
        self.conflicts_with.contains(&other.name.as_str()) || other.conflicts_with.contains(&self.name.as_str())
    }

    /// Whether setting this flag cancels `lower` in the layers below.
    pub fn cancels(&self, lower: &Self) -> bool {
        self.conflicts(lower) || self.overrides.contains(&lower.name.as_str())
    }

    /// The flag's typed value, from the text that was given for it or else its default.
    pub fn read<F: Field<T>, T>(&self, given: &[String], parse: Parse<T>) -> Result<F> {
        let values = self.texts(given)?.into_iter().map(|text| parse(text).map_err(|fix| self.invalid(text, &fix)));
        Ok(F::from_values(values.collect::<Result<_>>()?))
    }

    fn texts<'a>(&self, given: &'a [String]) -> Result<Vec<&'a str>> {
        if let Some(advice) = self.if_repeated {
            ensure!(given.len() <= 1, "--{} can be given only once; {advice}", self.name);
        }
        ensure!(self.repeatable || given.len() <= 1, "--{} takes one value, not a list", self.name);
        if given.is_empty() {
            return Ok(self.default.or(self.is_switch().then_some("false")).into_iter().collect());
        }
        Ok(given.iter().flat_map(|text| text.split(|c| self.comma_separated && c == ',')).collect())
    }

    fn invalid(&self, text: &str, fix: &str) -> anyhow::Error {
        let shown = safe_excerpt(self.placeholder(text).as_deref().unwrap_or(text));
        anyhow!("invalid value '{shown}' for --{}: {fix}", self.name)
    }

    /// The flag as clap needs it. Clap only collects the text, and [`Flag::read`] parses it.
    pub fn to_arg(&'static self) -> Arg {
        let paragraphs: Vec<String> =
            self.help.split(|line| line.is_empty()).map(|lines| lines.concat().trim().to_owned()).collect();
        let mut arg = Arg::new(self.name.as_str())
            .long(self.name.as_str())
            .short(self.short)
            .help(paragraphs[0].clone())
            .help_heading(self.heading)
            .hide_short_help(!self.common);
        if paragraphs.len() > 1 {
            arg = arg.long_help(paragraphs.join("\n\n"));
        }
        let Some(value) = self.value else { return arg.action(ArgAction::SetTrue) };
        arg = arg
            .action(if self.repeatable || self.if_repeated.is_some() { ArgAction::Append } else { ArgAction::Set })
            .value_name(value)
            .default_value(self.default)
            .value_delimiter(self.comma_separated.then_some(','));
        if self.path || self.input_file {
            arg = arg.value_hint(ValueHint::AnyPath);
        }
        if self.choices.is_empty() {
            arg.value_parser(value_parser!(OsString))
        } else {
            arg.value_parser(PossibleValuesParser::new(self.choices.clone())).ignore_case(true)
        }
    }
}

/// The variants of an enum, for a flag's `choices`. Their doc comments are their help.
pub fn choices<T: Copy + VariantArray + EnumMessage + Into<&'static str>>() -> Vec<PossibleValue> {
    let describe = |&variant: &T| {
        let value = PossibleValue::new(Into::<&str>::into(variant));
        variant.get_documentation().into_iter().fold(value, PossibleValue::help)
    };
    T::VARIANTS.iter().map(describe).collect()
}

/// The type of a field that holds a flag's values of type `T`: `T`, `Option<T>` or `Vec<T>`.
pub trait Field<T> {
    const REPEATABLE: bool = false;

    fn from_values(values: Vec<T>) -> Self;
}

impl<T> Field<T> for T {
    fn from_values(mut values: Vec<T>) -> Self {
        values.pop().expect("a flag whose field is not an Option or a Vec is declared with a default")
    }
}

impl<T> Field<T> for Option<T> {
    fn from_values(mut values: Vec<T>) -> Self {
        values.pop()
    }
}

impl<T> Field<T> for Vec<T> {
    const REPEATABLE: bool = true;

    fn from_values(values: Vec<T>) -> Self {
        values
    }
}
