//! The report as plain text, 80 columns wide. A command stays on one line, however long, so that it can be copied.

use std::io::{self, Write};

use super::findings::Finding;
use super::summary::Summary;
use crate::text::{count, plural, shorten};

const WIDTH: usize = 80;
const INDENT: &str = "   ";
/// The largest findings are shown in full, and the next with only their title and command.
const IN_FULL: usize = 5;
const IN_BRIEF: usize = 7;
const DOMAINS: usize = 5;
const PROXIES: usize = 3;

pub fn print(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    paragraph(out, "", &format!("{} in {}", summary.headline(), summary.file))?;
    if let Some(span) = summary.span {
        paragraph(out, "", &span.to_string())?;
    }
    if let Some(log) = summary.attempt_log.as_ref().filter(|log| log.span.is_some()) {
        let all = log.activity;
        let figures =
            [(all.requests, "request"), (all.pages, "page"), (all.waits, "wait"), (all.circuit_pauses, "pause")];
        paragraph(out, "", &format!("Attempt log: {}", figures.map(|(n, noun)| plural(n, noun)).join(", ")))?;
    }
    for note in &summary.notes {
        paragraph(out, "", note)?;
    }
    classes_and_domains(summary, out)?;
    proxies(summary, out)?;
    findings(&summary.findings, out)
}

fn classes_and_domains(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let classes = &summary.by_class.0;
    if classes.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{:<14}{:>10}     {:<41}{:>10}", "CLASS", "URLS", "TOP DOMAINS", "URLS")?;
    for index in 0..classes.len().max(summary.worst_domains.len().min(DOMAINS)) {
        let class = classes.get(index).map(|&(class, failed)| format!("{class:<14}{:>10}", count(failed)));
        let domain = summary.worst_domains.get(index);
        let domain = domain.map(|worst| format!("{:<41}{:>10}", shorten(&worst.domain, 40), count(worst.count)));
        let line = format!("{:<29}{}", class.unwrap_or_default(), domain.unwrap_or_default());
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

fn proxies(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    if !summary.worst_proxies.is_empty() {
        writeln!(out, "\n{:<47}{:>11}{:>11}{:>11}", "WORST PROXIES", "ATTEMPTS", "FORBIDDEN", "FAILED")?;
    }
    for worst in summary.worst_proxies.iter().take(PROXIES) {
        let [attempts, forbidden, failed] =
            [worst.usage.attempts, worst.usage.forbidden, worst.usage.failed].map(count);
        writeln!(out, "{:<47}{attempts:>11}{forbidden:>11}{failed:>11}", shorten(&worst.proxy, 46))?;
    }
    Ok(())
}

fn findings(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    let (shown, rest) = findings.split_at(findings.len().min(IN_FULL + IN_BRIEF));
    for (index, finding) in shown.iter().enumerate() {
        if index <= IN_FULL {
            writeln!(out)?;
        }
        let title = format!("{}: {}", plural(finding.count, "URL"), finding.title);
        wrap(out, "", INDENT, &title)?;
        if index < IN_FULL {
            explain(finding, out)?;
        }
        if let Some(command) = &finding.command {
            writeln!(out, "{INDENT}{command}")?;
        }
        if let Some(reason) = finding.no_replay {
            paragraph(out, INDENT, &format!("Do not replay: {reason}"))?;
        }
    }
    if !rest.is_empty() {
        let failed = plural(rest.iter().map(|finding| finding.count).sum(), "URL");
        writeln!(out, "\n--html and --json show {} ({failed}).", plural(rest.len() as u64, "more finding"))?;
    }
    Ok(())
}

fn explain(finding: &Finding, out: &mut dyn Write) -> io::Result<()> {
    if let Some(sample) = &finding.sample {
        let label = "e.g. ";
        let room = WIDTH - INDENT.len() - label.len();
        let url = shorten(&sample.url, room);
        let both = format!("{url} ({})", sample.error);
        if both.chars().count() <= room {
            writeln!(out, "{INDENT}{label}{both}")?;
        } else {
            writeln!(out, "{INDENT}{label}{url}")?;
            writeln!(out, "{INDENT}{}{}", " ".repeat(label.len()), shorten(&sample.error, room))?;
        }
    }
    let also = match finding.also_selects {
        0 => String::new(),
        others => format!(" The command also selects {}.", plural(others, "other URL")),
    };
    paragraph(out, INDENT, &format!("{}{also}", finding.detail))
}

fn paragraph(out: &mut dyn Write, indent: &str, text: &str) -> io::Result<()> {
    wrap(out, indent, indent, text)
}

fn wrap(out: &mut dyn Write, first_indent: &str, indent: &str, text: &str) -> io::Result<()> {
    let mut words = text.split(' ').map(|word| shorten(word, WIDTH - indent.len()));
    let mut line = format!("{first_indent}{}", words.next().unwrap_or_default());
    for word in words {
        if line.chars().count() + 1 + word.chars().count() > WIDTH {
            writeln!(out, "{line}")?;
            line = format!("{indent}{word}");
        } else {
            line = format!("{line} {word}");
        }
    }
    writeln!(out, "{line}")
}
