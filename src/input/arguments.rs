//! The lists and URLs on a command line, as one stream of rows.

use std::path::{Path, PathBuf};
use std::{io, iter};

use anyhow::{Result, bail};

use super::list::{List, Options, Row};
use crate::files;
use crate::job::{self, Job, MetaKeys};
use crate::text::safe_excerpt;

pub const STDIN: &str = "-";

enum Argument {
    Url(Job),
    /// Opened when its turn comes, so that a thousand lists do not hold a thousand descriptors.
    Later(PathBuf),
    Open(List),
}

pub struct Arguments {
    arguments: Vec<Argument>,
    options: Options,
    pub meta_keys: MetaKeys,
}

pub fn is_url(argument: &Path) -> bool {
    argument
        .to_str()
        .is_some_and(|text| job::scheme(text).is_some_and(|scheme| text[scheme.len()..].starts_with("://")))
}

impl Arguments {
    /// Looks into each file, so that a bad one is found before anything is written. A pipe has to be waited for, so
    /// it is looked into only if `meta_keys` must be known.
    pub fn open(inputs: &[PathBuf], options: Options, needs_keys: bool) -> Result<Self> {
        let mut arguments = Vec::new();
        let mut meta_keys = MetaKeys::default();
        for (input, number) in inputs.iter().zip(1..) {
            let text = input.to_string_lossy();
            let is_pipe = input == Path::new(STDIN) || files::is_stream(input);
            if is_url(input) {
                let job = Job { url: text.into_owned(), source: format!("argument:{number}"), ..Job::default() };
                arguments.push(Argument::Url(job));
            } else if is_pipe && !needs_keys {
                arguments.push(Argument::Later(input.clone()));
            } else if !is_pipe && !input.exists() && job::parse_url(&text).is_ok() {
                bail!(
                    "there is no file {}; check the name, or put https:// in front if it is a URL",
                    safe_excerpt(&text)
                );
            } else if !is_pipe && !input.exists() {
                bail!("there is no file {}; name a list, or see scrape -h for the commands", safe_excerpt(&text));
            } else {
                let list = open(input, &options)?;
                let keys = list.meta_keys();
                meta_keys.add(keys.known);
                meta_keys.open |= keys.open;
                arguments.push(if is_pipe { Argument::Open(list) } else { Argument::Later(input.clone()) });
            }
        }
        Ok(Self { arguments, options, meta_keys })
    }

    pub fn rows(self) -> impl Iterator<Item = Result<Row>> + Send {
        self.arguments.into_iter().flat_map(move |argument| argument.rows(&self.options))
    }
}

impl Argument {
    fn rows(self, options: &Options) -> Box<dyn Iterator<Item = Result<Row>> + Send> {
        match self {
            Self::Url(job) => Box::new(iter::once(Ok(Row { job, fault: None }))),
            Self::Open(list) => Box::new(list),
            Self::Later(path) => match open(&path, options) {
                Ok(list) => Box::new(list),
                Err(error) => Box::new(iter::once(Err(error))),
            },
        }
    }
}

fn open(input: &Path, options: &Options) -> Result<List> {
    if input == Path::new(STDIN) {
        List::from_reader("stdin", Box::new(io::stdin()), options)
    } else {
        List::open(input, options)
    }
}
