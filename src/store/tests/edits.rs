//! Whatever is done to the files by hand, a resume either refuses them untouched or keeps every complete record.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

/// Replaces a few bytes somewhere in a file.
#[derive(Clone, Debug)]
struct Edit {
    at: Index,
    removed: usize,
    inserted: Vec<u8>,
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let typed = "[\"\"\",\n\r{}\\\\ x]{0,3}".prop_map(String::into_bytes);
    let inserted = prop_oneof![4 => typed, 1 => prop::collection::vec(any::<u8>(), 0..20)];
    let removed = prop_oneof![4 => 0..2usize, 1 => 0..2000usize];
    let edit = (any::<Index>(), removed, inserted).prop_map(|(at, removed, inserted)| Edit { at, removed, inserted });
    prop::collection::vec(edit, 1..3)
}

fn apply(edits: Vec<Edit>, path: &Path) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    for Edit { at, removed, inserted } in edits {
        let start = at.index(bytes.len() + 1);
        bytes.splice(start..bytes.len().min(start + removed), inserted);
    }
    fs::write(path, &bytes).unwrap();
    bytes
}

fn occurrences(bytes: &[u8], part: &[u8]) -> usize {
    memchr::memmem::find_iter(bytes, part).count()
}

fn kinds() -> impl Strategy<Value = RunKind> {
    select(vec![RunKind::List, RunKind::Discovery])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..crate::seeded_cases() })]

    #[test]
    fn an_edited_output_is_refused_untouched_or_keeps_every_complete_record(
        name in select(vec!["o.csv", "o.csv", "o.csv", "o.jsonl", "o.jsonl", "o.csv.gz", "o.jsonl.zst"]),
        kind in kinds(),
        is_finished: bool,
        edits in edits(),
    ) {
        let disk = Disk::new(name, kind);
        disk.work(Mode::Resume, "", "old").unwrap().close(is_finished).unwrap();
        // A part is a record, or in a compressed file the member that holds a job's records.
let original = fs::read(&disk.output).unwrap();
let format = format_of(&disk.output).unwrap().text(&Layout::default()).unwrap();
        let mut rest = original.as_slice();
        let parts: Vec<&[u8]> = std::iter::from_fn(|| {
            let len = match Compression::of(&disk.output) {
                Some(compression) => {
                    let mut after = rest;
                    compression.next_member(&mut after).unwrap().read_to_end(&mut Vec::new()).ok()?;
                    Some(rest.len() - after.len()).filter(|&len| len > 0)?
                }
                None => format.record_len(rest)?,
            };
            rest.split_off(..len)
        })
        .skip(usize::from(name != "o.jsonl"))
        .collect();
        prop_assert!(parts.len() >= JOBS.len());

        let edited = apply(edits, &disk.output);
        let files = disk.save();
        if disk.run(if is_finished { Mode::Append } else { Mode::Resume }, "", "new").is_ok() {
            let after = fs::read(&disk.output).unwrap();
            for part in parts {
                prop_assert!(occurrences(&after, part) >= occurrences(&edited, part), "lost {}", part.escape_ascii());
            }
        } else {
            prop_assert!(disk.save() == files);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, ..crate::seeded_cases() })]

    #[test]
    fn edited_dead_letters_are_refused_untouched_or_completed(edits in edits()) {
        let disk = Disk::new("o.jsonl", RunKind::List);
        drop(disk.work(Mode::Resume, "abcd", "old").unwrap());
        let bytes = apply(edits, &disk.dlq);
        if disk.run(Mode::Resume, "abcd", "new").is_ok() {
            prop_assert!(DeadLetterFile::new(&disk.dlq, disk.name.into()).load(|_| false).unwrap() >= 4);
        } else {
            prop_assert_eq!(fs::read(&disk.dlq).unwrap(), bytes);
        }
    }

    #[test]
    fn a_damaged_journal_never_costs_a_record(kind in kinds(), edits in edits()) {
        let disk = Disk::new("o.jsonl", kind);
        drop(disk.work(Mode::Resume, "", "old").unwrap());
        let before = disk.text();
        apply(edits, &journal::path_of(&disk.output));
        let is_resumed = disk.run(Mode::Resume, "", "new").is_ok();
        prop_assert!(is_resumed || kind == RunKind::Discovery);
        prop_assert_eq!(disk.text(), before);
    }
}

#[test]
fn a_journal_that_lost_any_line_or_its_end_never_doubles_a_record() {
    for (kind, is_finished) in [RunKind::List, RunKind::Discovery].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let disk = Disk::new("o.jsonl", kind);
        if is_finished { disk.run(Mode::Resume, "", "old") } else { disk.work(Mode::Resume, "", "old").map(drop) }
            .unwrap();
        let [output, letters, journal, run] = disk.save();
        let lines: Vec<&[u8]> = journal.split_inclusive(|&byte| byte == b'\n').collect();
        for (lost, kept) in (0..lines.len()).flat_map(|lost| [(lost, &lines[lost + 1..]), (lost, &[])]) {
            disk.restore([&output, &letters, &[&lines[..lost], kept].concat().concat(), &run]);
            let is_resumed = disk.run(Mode::Append, "", "new").is_ok();
            assert!(is_resumed || kind == RunKind::Discovery);
            assert!(disk.save()[0] == output, "{kind:?} without line {lost}");
        }
    }
}

#[test]
fn a_lost_journal_is_rebuilt_from_a_lists_records_and_refused_otherwise() {
    for disk in Disk::all() {
        drop(disk.work(Mode::Resume, "d", "old").unwrap());
        fs::remove_file(journal::path_of(&disk.output)).unwrap();
        match disk.run(Mode::Resume, "d", "new") {
            Ok(()) => assert_eq!((disk.kind, disk.count_labelled("old")), (RunKind::List, 4)),
            Err(error) => assert!(disk.kind == RunKind::Discovery && error.to_string().contains(".journal is missing")),
        }
        // A workbook gets its rows when the run ends.
        assert_eq!(disk.contents(), if disk.name.ends_with("xlsx") { "|d" } else { "abc|d" });
    }
}

#[test]
fn rows_that_do_not_name_their_jobs_may_be_corrected_but_not_removed() {
    let disk = Disk::new("o.jsonl", RunKind::Discovery);
    drop(disk.work(Mode::Resume, "", "old").unwrap());
    let [_, letters, journal, run] = disk.save();
    let text = disk.text();
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let resume_with = |output: String| {
        disk.restore([output.as_bytes(), &letters, &journal, &run]);
        disk.run(Mode::Resume, "", "new").map(|()| (disk.contents(), disk.count_labelled("new")))
    };
    assert_eq!(resume_with(text.replace("old", "corrected")).unwrap(), ("abcd|".into(), 0));
    assert_eq!(resume_with(text.trim_end().into()).unwrap(), ("abcd|".into(), 0));
    // An editor that was opened during the run saves an older copy.
    assert_eq!(resume_with(lines[..4].concat().replacen("old", "corrected", 1)).unwrap(), ("abcd|".into(), 2));
    assert!(resume_with(lines[2..].concat()).unwrap_err().to_string().contains("line 6"));
    assert!(resume_with(text.clone() + lines[0]).unwrap_err().to_string().contains("line 9"));
}
