//! The lists and URLs on a command line, as one stream of rows.

use std::path::{Path, PathBuf};
use std::{io, iter};

use anyhow::{Context, Result, bail, ensure};

use super::list::{Columns, List, ListEntry, Options, Row, Rows};
use crate::console::Console;
use crate::files;
use crate::job::{self, MetaKeys};
use crate::text::safe_excerpt;

pub const STDIN: &str = "-";

enum Argument {
    Url(ListEntry),
    /// A list that is opened when its turn comes, so that a thousand lists do not hold a thousand descriptors.
    Unopened(PathBuf),
    Open(List),
}

pub struct Arguments {
    arguments: Vec<Argument>,
    options: Options,
    console: Console,
    pub meta_keys: MetaKeys,
}

pub fn is_url(argument: &Path) -> bool {
    argument
        .to_str()
        .is_some_and(|text| job::scheme(text).is_some_and(|scheme| text[scheme.len()..].starts_with("://")))
}

impl Arguments {
    /// Reads the start of each file, so that a bad one is found before anything is written. Reading a pipe means
    /// waiting for it, so that is done only if the caller needs `meta_keys` or a flag must be checked against it.
    pub fn open(inputs: &[PathBuf], options: Options, needs_keys: bool) -> Result<Self> {
        let names_columns = options.url_column.is_some() || !options.required_columns.is_empty();
        let opens_pipes = needs_keys || names_columns || options.url_template.is_some() || options.sheet.is_some();
        let mut arguments = Vec::new();
        let mut meta_keys = MetaKeys::default();
        let mut add_keys = |columns: &Columns| {
            let keys = columns.meta_keys();
            meta_keys.add(keys.known);
            meta_keys.open |= keys.open;
        };
        let mut lists = 0;
        let mut lists_of_bare_urls = 0;
        let mut workbooks = 0;
        for (input, number) in inputs.iter().zip(1..) {
            let is_pipe = input == Path::new(STDIN) || files::is_stream(input);
            arguments.push(if is_url(input) {
                let columns = Columns::of_bare_urls(&options);
                columns.check_placeholders(&options).context("cannot use a URL as the argument")?;
                add_keys(&columns);
                Argument::Url(ListEntry::argument(input.to_string_lossy().into_owned(), number))
            } else if is_pipe && !opens_pipes {
                Argument::Unopened(input.clone())
            } else {
                let list = open(input, &options)?;
                add_keys(&list.columns);
                lists += 1;
                lists_of_bare_urls += usize::from(list.columns.only_urls);
                workbooks += usize::from(list.is_workbook);
                // A workbook is read whole when it is opened, so the usual single one is not read twice.
                let stays_open = is_pipe || list.is_workbook && workbooks == 1;
                if stays_open { Argument::Open(list) } else { Argument::Unopened(input.clone()) }
            });
        }
        if let Some(name) = options.url_column.as_ref().filter(|_| lists > 0 && lists == lists_of_bare_urls) {
            bail!(
                "--url-column {} cannot apply, since the list has only URLs and no header; drop it",
                safe_excerpt(name)
            );
        }
        ensure!(
            options.sheet.is_none() || workbooks > 0,
            "--sheet is for an .xlsx or .ods workbook; name one, or drop it"
        );
        Ok(Self { arguments, options, console: Console::default(), meta_keys })
    }

    /// Prints the warnings about rows on this console, which keeps them above its progress bar.
    pub fn warn_on(self, console: Console) -> Self {
        Self { console, ..self }
    }

    pub fn rows(self) -> impl Iterator<Item = Result<Row>> + Send {
        let Self { arguments, options, console, .. } = self;
        let for_later_lists = options.clone();
        let entries = arguments.into_iter().flat_map(move |argument| argument.entries(&for_later_lists));
        Rows::new(entries.take(options.limit.unwrap_or(usize::MAX)), &options, move |text| console.warn(text))
    }
}

impl Argument {
    fn entries(self, options: &Options) -> Box<dyn Iterator<Item = Result<ListEntry>> + Send> {
        match self {
            Self::Url(entry) => Box::new(iter::once(Ok(entry))),
            Self::Open(list) => Box::new(list),
            Self::Unopened(path) => match open(&path, options) {
                Ok(list) => Box::new(list),
                Err(error) => Box::new(iter::once(Err(error))),
            },
        }
    }
}

fn open(input: &Path, options: &Options) -> Result<List> {
    if input == Path::new(STDIN) {
        return List::from_reader("stdin", Box::new(io::stdin()), options);
    }
    if !input.exists() && !files::is_stream(input) {
        let name = input.to_string_lossy();
        let advice = match job::parse_url(&name) {
            Ok(_) => "check the name, or put https:// in front if it is a URL",
            Err(_) => "name a list, or see scrape -h for the commands",
        };
        bail!("there is no file {}; {advice}", safe_excerpt(&name));
    }
    List::open(input, options)
}
