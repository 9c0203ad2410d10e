//! The advice at the end of a run, from the failures that the run has seen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::limit::{RaisedLimit, RaisedLimits};
use super::problem::Problem;
use super::remedy::{Action, Remedy};
use crate::policy::class::Class;
use crate::store::dead_letter::DeadLetter;
use crate::text::{count, plural};

/// How many problems get a line of their own. `scrape report` shows all of them.
const MAX_PROBLEMS: usize = 4;

/// A replay to suggest. The caller makes it a command, which differs between a single run and a fleet.
pub struct Replay {
    /// `--only-class …`, or empty to replay everything.
    pub filter: String,
    /// Flags to add to those of the run.
    pub flags: String,
}

impl Replay {
    /// Whether the flags that advice adds take the place of the run's own flag `name`.
    pub fn replaces(added: &str, name: &str) -> bool {
        name == "proxy" && added.starts_with("--proxy-file ")
    }
}

#[derive(Default)]
pub struct Failures {
    counts: BTreeMap<(Class, Problem), u64>,
    limits: RaisedLimits,
}

impl Failures {
    pub fn add(&mut self, letter: &DeadLetter) {
        let problem = Problem::of(letter);
        *self.counts.entry((letter.reason(), problem)).or_default() += 1;
        if let Some(limit) = RaisedLimit::for_error(&letter.error)
            && problem.remedy().action == Action::Replay
        {
            self.limits.add(limit);
        }
    }

    /// Lines of advice, ending with one command for all the failures that need nothing from the user. `total` also
    /// counts the failures of earlier runs and other workers, whose causes are not known here.
    pub fn advice(&self, total: u64, command: impl Fn(Replay) -> String) -> Vec<String> {
        let replay = |classes: &BTreeSet<Class>, failed: u64, flags: String| {
            let names: Vec<String> = classes.iter().map(Class::to_string).collect();
            let filter = if failed >= total { String::new() } else { format!("--only-class {}", names.join(",")) };
            format!("  {}", command(Replay { filter, flags }))
        };
        let mut groups = Vec::from_iter(&self.counts);
        groups.sort_by_key(|&(_, failed)| Reverse(failed));
        let (ready, others): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|((_, problem), _)| problem.remedy().action == Action::Replay);

        let mut lines = Vec::new();
        for &(&(class, problem), &failed) in others.iter().take(MAX_PROBLEMS) {
            let Remedy { title, detail, action } = problem.remedy();
            let heading = format!("{title} ({}).", count(failed));
            match action {
                Action::ReplayWith(flags) => {
                    lines.extend([format!("{heading} {detail}"), replay(&[class].into(), failed, flags)])
                }
                Action::Skip(reason) => lines.push(format!("{heading} A replay cannot help: {reason}")),
                Action::Replay => {}
            }
        }
        if !ready.is_empty() {
            let failed = ready.iter().map(|&(_, failed)| failed).sum();
            let must_wait = ready.iter().any(|((_, problem), _)| *problem == Problem::AnnouncedWait);
            let when = if must_wait { ", after the wait that the site asked for" } else { "" };
            lines.push(format!("To try {} again{when}:", plural(failed, "failed URL")));
            lines.push(replay(&ready.iter().map(|((class, _), _)| *class).collect(), failed, self.limits.flags()));
        }
        lines
    }
}
