//! `scrape man`: one page for the main job and every command.

use std::io::{self, Write};

use clap::{Arg, Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::cli::{Cli, EXAMPLES, STATUSES};

pub fn print(out: &mut dyn Write) -> io::Result<()> {
    // The generator would leave out the text of a flag that `-h` hides.
    let main = Cli::command().mut_args(|arg| arg.hide_short_help(false));
    let page = Man::new(main.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    print_commands(&main, &main, "scrape", out)?;
    let mut roff = Roff::new();
    for (heading, text) in [EXAMPLES, STATUSES].iter().filter_map(|section| section.split_once(":\n")) {
        roff.control("SH", [heading.to_uppercase().as_str()]).control("nf", []).text([roman(text)]).control("fi", []);
    }
    roff.to_writer(out)
}

/// A section for each command under `parent`, with the flags that the main job lacks.
fn print_commands(main: &Command, parent: &Command, path: &str, out: &mut dyn Write) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let name = format!("{path} {}", command.get_name());
        if command.has_subcommands() {
            print_commands(main, command, &name, out)?;
            continue;
        }
        let about = command.get_about().unwrap_or_default().to_string();
        Roff::new().control("SH", [name.to_uppercase().as_str()]).text([roman(about)]).to_writer(out)?;
        let is_own =
            |arg: &&Arg| arg.is_positional() || !main.get_arguments().any(|shared| shared.get_help() == arg.get_help());
        let own =
            command.get_arguments().filter(is_own).map(|arg| arg.clone().hide_short_help(false).help_heading(None));
        let own = Command::new("").disable_help_flag(true).args(own);
        let mut options = Vec::new();
        Man::new(own).render_options_section(&mut options)?;
        out.write_all(String::from_utf8_lossy(&options).replace(".SH OPTIONS\n", "").as_bytes())?;
    }
    Ok(())
}
