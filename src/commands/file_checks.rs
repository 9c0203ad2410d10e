//! Checks on the names of a run's files, made before anything is written.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::setup::Setup;
use crate::cli::Layer;
use crate::files;
use crate::input::arguments::STDIN;
use crate::store;
use crate::store::journal;
use crate::store::run_file::RunFile;

/// Refuses to write one file for two purposes, or over one that is read.
pub fn check_paths(setup: &Setup, dlq: Option<&Path>, inputs: &[PathBuf]) -> Result<()> {
    let watch = &setup.config.watch;
    let run_file = RunFile::path(&setup.output);
    let journal = journal::path_of(&setup.output);
    let has_run_file = !files::is_stream(&setup.output);
    let cache = setup.config.cache.cache.as_deref();
    let cache_index = cache.map(crate::cache::index_path);
    let working_file = setup.format().working_file(&setup.output);
    let written = [
        (Some(setup.output.as_path()), "the output"),
        (has_run_file.then_some(run_file.as_path()), "the output's .run file"),
        (has_run_file.then_some(journal.as_path()), "the output's journal"),
        (working_file.as_deref(), "the output's working file"),
        (dlq, "--dlq"),
        (setup.settings.changes.as_deref(), "--changes"),
        (cache, "--cache"),
        (cache_index.as_deref(), "the cache's index"),
        (watch.summary.as_deref(), "--summary"),
        (watch.attempt_log.as_deref(), "--attempt-log"),
    ];
    let written: Vec<(&Path, &str)> = written.into_iter().filter_map(|(path, role)| Some((path?, role))).collect();
    let read: Vec<(&Path, &str)> = files_read(setup, inputs).map(|path| (path, "an input")).collect();
    for (place, (path, role)) in written.iter().enumerate() {
        let name = path.display();
        for (other, other_role) in written[..place].iter().chain(&read) {
            if files::is_same(path, other) {
                bail!("{name} is both {role} and {other_role}; name another file for {role}");
            }
        }
        ensure!(!path.is_dir(), "{name} is a folder; name a file for {role}");
        ensure!(
            files::folder_of(path).is_dir(),
            "the folder of {name} does not exist; create it, or name another file for {role}"
        );
    }
    for (path, flag) in [(&watch.summary, "--summary"), (&watch.attempt_log, "--attempt-log")] {
        let Some(path) = path else { continue };
        ensure!(path != Path::new("-"), "{flag} needs a file, not -; /dev/stderr works too");
        let name = path.display();
        ensure!(
            !store::holds_records(path),
            "{name} holds records or URLs, so it was not changed; name another file for {flag}"
        );
    }
    Ok(())
}

fn files_read<'a>(setup: &'a Setup, inputs: &'a [PathBuf]) -> impl Iterator<Item = &'a Path> {
    let lists = inputs.iter().map(|input| if input == Path::new(STDIN) { Path::new("/dev/stdin") } else { input });
    lists.chain(setup.config.given().all().flat_map(Layer::input_files))
}
