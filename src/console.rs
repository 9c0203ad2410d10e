//! Writes messages to stderr, above the progress bar. Write errors are ignored, so a closed stderr stops no run.

use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};

use crate::text::printable;

#[derive(Clone, Default)]
pub struct Console {
    quiet: bool,
    pub bar: Option<ProgressBar>,
}

impl Console {
    pub fn new(quiet: bool, may_draw: bool) -> Self {
        if quiet || !may_draw || !io::stderr().is_terminal() {
            return Self { quiet, bar: None };
        }
        let style = ProgressStyle::with_template("{bar:12.green/240} {wide_msg}").expect("a valid template");
        let bar = ProgressBar::new(1).with_style(style.progress_chars("━╸━"));
        Self { quiet, bar: if bar.is_hidden() { None } else { Some(bar) } }
    }

    /// Prints a line unless `-q` was given.
    pub fn note(&self, text: &str) {
        if !self.quiet {
            self.print(text);
        }
    }

    pub fn warn(&self, text: &str) {
        self.print(&format!("scrape: {text}"));
    }

    fn print(&self, text: &str) {
        let lines: String = text.split('\n').map(|line| format!("{}\n", printable(line))).collect();
        let write = || drop(io::stderr().write_all(lines.as_bytes()));
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn clear_bar(&self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
