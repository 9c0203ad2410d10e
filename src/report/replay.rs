//! The command that fetches a group of dead letters again.

use std::collections::BTreeSet;

use super::index::{DeadLetterIndex, Row, one_per_domain};
use crate::advice;
use crate::job::split_port;
use crate::policy::class::Class;
use crate::text::flag_with_value;

/// A command names at most this many domains; beyond that it selects by class alone.
const DOMAINS: usize = 3;

pub struct Replay {
    pub command: String,
    /// How many other dead letters the command's filters also select.
    pub also_selects: u64,
}

/// `extra` holds run flags, already quoted.
pub fn replay(index: &DeadLetterIndex, rows: &[&Row], extra: &str) -> anyhow::Result<Replay> {
    let classes: BTreeSet<Class> = rows.iter().map(|row| row.reason).collect();
    let class_names: Vec<String> = classes.iter().map(Class::to_string).collect();
    let file = if index.source.is_file { &index.source.name } else { "FILE" };
    let mut words =
        vec!["scrape".into(), flag_with_value("from-dlq", file), flag_with_value("only-class", &class_names.join(","))];

    let domains: Vec<&Row> = one_per_domain(rows).take(DOMAINS + 1).collect();
    let patterns = domain_patterns(index, &domains)?;
    if !patterns.is_empty() {
        words.push(flag_with_value("only-domain", &patterns.join(",")));
    }
    let selected = index.rows.iter().filter(|row| {
        (classes.contains(&row.class) || row.cause.is_some_and(|cause| classes.contains(&cause)))
            && (patterns.is_empty() || domains.iter().any(|named| named.domain_id == row.domain_id))
    });
    let outputs: BTreeSet<usize> = selected.clone().map(|row| row.output.into()).collect();
    let secrets: BTreeSet<_> =
        outputs.iter().filter_map(|&at| index.outputs.get(at)).flat_map(|it| &it.secrets).collect();
    let needed = secrets.into_iter().filter(|(name, _)| !advice::Replay::replaces(extra, name));
    words.extend(needed.map(|(name, placeholder)| flag_with_value(name, placeholder)));
    if !extra.is_empty() {
        words.push(extra.into());
    }
    Ok(Replay { command: words.join(" "), also_selects: (selected.count() - rows.len()) as u64 })
}

/// Empty if the domains are too many to name, or if one cannot be named.
fn domain_patterns(index: &DeadLetterIndex, domains: &[&Row]) -> anyhow::Result<Vec<String>> {
    if domains.len() > DOMAINS {
        return Ok(Vec::new());
    }
    let mut patterns = Vec::new();
    for row in domains {
        let Some(pattern) = domain_pattern(index, row)? else { return Ok(Vec::new()) };
        patterns.push(pattern);
    }
    patterns.sort();
    Ok(patterns)
}

/// What `--only-domain` needs to choose the row's domain and no other; `None` for a name that it would misread.
fn domain_pattern(index: &DeadLetterIndex, row: &Row) -> anyhow::Result<Option<String>> {
    let name = index.letter(row)?.domain;
    if !(1..300).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_graphic() && !",*@".contains(c)) {
        return Ok(None);
    }
    let covers_other_ports = split_port(&name).1.is_none()
        && index.rows.iter().any(|other| other.domain_id != row.domain_id && other.domain_id.same_host(row.domain_id));
    Ok(Some(if covers_other_ports { format!("{name}:443") } else { name }))
}
