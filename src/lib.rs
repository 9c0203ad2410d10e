//! The `scrape` command. Its flags and file formats are the public interface; `docs/architecture.md` maps the code.

// The fuzzer leaves out `main`, so that only the parsers are compiled.
#![cfg_attr(fuzzing, allow(unused))]

mod advice;
mod browser;
mod cache;
mod changes;
mod cli;
mod clock;
mod column_names;
mod commands;
mod console;
mod curl;
mod data_log;
mod download;
mod engine;
mod field_path;
mod files;
mod fleet;
mod formula_guard;
#[cfg(fuzzing)]
#[path = "../tests/fuzz/checks.rs"]
pub mod fuzz;
mod input;
mod job;
mod key_set;
mod lenient_json;
mod page;
mod policy;
mod process;
mod recipe;
mod report;
mod robots;
mod scheduler;
mod secrets;
mod settings;
mod source;
mod store;
mod suggest;
mod system;
mod template;
mod text;
mod transport;
mod watch;

#[cfg(not(fuzzing))]
pub fn main() -> std::process::ExitCode {
    commands::main().into()
}

/// Property tests draw the same cases on every run. The variable `PROPTEST_CASES` asks for another number.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
