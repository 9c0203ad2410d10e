//! Putting a job's dead letters back in its streams.

use anyhow::Result;
use jiff::Timestamp;

use super::push::{Addition, Origin, Push};
use super::server::Server;
use super::status::Status;
use crate::job::{Address, GroupBy};
use crate::policy::class::Class;
use crate::store::dead_letter::{DeadLetter, Filter};

/// What a replay did, and why the other dead letters stay.
#[derive(Default)]
pub struct Replayed {
    pub added: u64,
    pub unchosen: u64,
    pub invalid: u64,
    /// Those before their `not_before`.
    pub early: u64,
    pub last_not_before: Timestamp,
}

pub fn replay(server: &mut Server, filter: &Filter) -> Result<Replayed> {
    let status = Status::of(server)?;
    let group_by = status.description.grouping()?;
    let mut letters = status.letters();
    let mut replayed = Replayed::default();
    let pushed = Push::run(server, |push, server| {
        while let Some(page) = letters.next_page(server)? {
            let mut chosen = Vec::new();
            for (id, line) in page {
                let Some((letter, domain)) = fetchable(&line, group_by) else {
                    replayed.invalid += 1;
                    continue;
                };
                match filter.waits_until(&letter, Timestamp::now()) {
                    _ if !filter.matches(&letter) => replayed.unchosen += 1,
                    Some(at) => {
                        replayed.early += 1;
                        replayed.last_not_before = replayed.last_not_before.max(at);
                    }
                    None => {
                        let addition = Addition::job(Origin::Letter(id), (&letter).into(), domain);
                        let is_early = letter.not_before.is_some_and(|at| at > Timestamp::now());
                        chosen.push(if is_early { addition.ending_wait_of(letter.domain) } else { addition });
                    }
                }
            }
            push.add(server, &chosen)?;
        }
        Ok(())
    })?;
    Ok(Replayed { added: pushed.added, ..replayed })
}

/// The letter, and the domain of its URL. Its own `domain` is where it failed, which a redirect may have changed.
fn fetchable(line: &str, group_by: GroupBy) -> Option<(DeadLetter, String)> {
    let letter = DeadLetter::parse(line.as_bytes()).filter(|letter| letter.class != Class::InvalidUrl)?;
    let domain = group_by.name(Address::of(&letter.url).ok()?.host_and_port());
    Some((letter, domain))
}
