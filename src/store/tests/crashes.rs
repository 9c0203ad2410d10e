//! A crash at any byte of any file loses and repeats nothing.

use super::*;

/// The first `len` bytes, followed by the zeros that a power cut may leave.
fn cut(bytes: &[u8], len: usize, zeros: usize) -> Vec<u8> {
    [&bytes[..len.min(bytes.len())], &vec![0; zeros]].concat()
}

/// A list's records name their jobs, so its files may each be cut anywhere.
fn cut_a_list_run(name: &'static str, step: usize, zeros: usize) {
    let disk = Disk::new(name, RunKind::List);
    drop(disk.work(Mode::Resume, "bd", "old").unwrap());
    let [output, letters, journal, run] = disk.save();
    let mut kept = 0;
    for len in (0..output.len().max(letters.len()) + step).step_by(step) {
        disk.restore([&cut(&output, len, zeros), &cut(&letters, len, zeros), &cut(&journal, len * 2, zeros), &run]);
        disk.run(Mode::Resume, "bd", "new").unwrap_or_else(|error| panic!("{name} cut at {len}: {error:#}"));
        assert_eq!(disk.contents(), "ac|bd", "{name} cut at {len}");
        let before = std::mem::replace(&mut kept, disk.count_labelled("old"));
        assert!(kept >= before, "{name} cut at {len}: a longer file kept less");
    }
    assert_eq!(kept, JOBS.len(), "{name}");
}

#[test]
fn jsonl_cut_at_every_byte_resumes() {
    OUTPUTS[..3].iter().for_each(|name| cut_a_list_run(name, 1, 0));
}

#[test]
fn csv_cut_at_every_byte_resumes() {
    OUTPUTS[3..].iter().for_each(|name| cut_a_list_run(name, 1, 0));
}

#[test]
fn files_that_a_power_cut_ended_in_zeros_resume() {
    OUTPUTS.iter().for_each(|name| cut_a_list_run(name, 17, 512));
}

#[test]
fn a_letter_with_zeros_in_place_of_its_line_break_is_written_again() {
    let disk = Disk::new("o.jsonl", RunKind::List);
    drop(disk.work(Mode::Resume, "d", "old").unwrap());
    fs::write(&disk.dlq, cut(&disk.save()[1], disk.save()[1].len() - 1, 512)).unwrap();
    disk.run(Mode::Resume, "d", "new").unwrap();
    assert_eq!(disk.contents(), "abc|d");
}

/// With the journal first, a crash can only cut the last journal entry, or else the records that it announces.
#[test]
fn the_last_commit_of_a_discovery_run_may_be_cut_at_any_byte() {
    for disk in OUTPUTS.map(|name| Disk::new(name, RunKind::Discovery)) {
        drop(disk.work(Mode::Resume, "b", "old").unwrap());
        let [output, letters, journal, run] = disk.save();
        let lines: Vec<&[u8]> = journal.split_inclusive(|&byte| byte == b'\n').collect();
        let [before, entry] = [lines[..lines.len() - 2].concat(), lines[lines.len() - 2].to_vec()];
        let commit: Value = serde_json::Deserializer::from_slice(&entry).into_iter().next().unwrap().unwrap();
        let start = commit["commit"]["checkpoint"]["checked_from"].as_u64().unwrap() as usize;
        let in_entry = (0..entry.len()).step_by(5).map(|len| (len, cut(&output, start, 0)));
        let in_records =
            (start..=output.len()).map(|len| (entry.len(), cut(&output, len, len % 2 * (output.len() - len))));
        for (entry_len, output_left) in in_entry.chain(in_records) {
            disk.restore([&output_left, &letters, &[&before, &entry[..entry_len]].concat(), &run]);
            disk.run(Mode::Resume, "b", "new").unwrap();
            let kept = if output_left == output { 4 } else { 3 };
            assert_eq!((&*disk.contents(), disk.count_labelled("old")), ("acd|b", kept), "{}", disk.name);
        }
    }
}

#[test]
fn the_last_transaction_of_a_database_may_be_cut_anywhere() {
    for (name, log) in [("o.sqlite", "o.sqlite-wal"), ("o.xlsx", "o.xlsx.rows-wal")] {
        let disk = Disk::new(name, RunKind::Discovery);
        let running = disk.work(Mode::Resume, "b", "old").unwrap();
        let paths = disk.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let files = Vec::from_iter(paths.map(|path| (path.file_name().unwrap().to_owned(), fs::read(&path).unwrap())));
        drop(running);
        // The transaction is two pages of the log, and the journal has not marked it as synced.
        for lost in [0, 1, 100, 4_120, 6_000, 8_240] {
            let after = Disk::new(name, RunKind::Discovery);
            for (file, bytes) in &files {
                let len = match file.to_str().unwrap() {
                    file if file == log => bytes.len() - lost,
                    file if file.ends_with("journal") => memchr::memmem::rfind(bytes, b"\"synced").unwrap(),
                    _ => bytes.len(),
                };
                fs::write(after.folder.path().join(file), &bytes[..len]).unwrap();
            }
            after.run(Mode::Resume, "b", "new").unwrap();
            let kept = if lost == 0 { 4 } else { 3 };
            assert_eq!((&*after.contents(), after.count_labelled("old")), ("acd|b", kept), "{name} lost {lost}");
        }
    }
}

/// A replay skips the jobs that have failed, so one whose letter was never written would be lost.
#[test]
fn a_failure_counts_only_once_its_letter_is_written() {
    let disk = Disk::new("o.jsonl", RunKind::Discovery);
    drop(disk.work(Mode::Resume, "d", "old").unwrap());
    let [output, letters, journal, run] = disk.save();
    for (letters, failed) in [(letters.as_slice(), 1), (b"", 0)] {
        disk.restore([&output, letters, &journal[..memchr::memmem::rfind(&journal, b"\"synced").unwrap()], &run]);
        let earlier = disk.open(Mode::Replay).unwrap().earlier;
        assert_eq!((earlier.ever_failed.len(), earlier.unfinished_keys.len()), (failed, 1));
    }
}

#[test]
fn a_replay_keeps_the_letters_that_another_run_added_meanwhile() {
    let one = Disk::new("one.jsonl", RunKind::List);
    let other = Disk { dlq: one.dlq.clone(), ..Disk::new("other.jsonl", RunKind::List) };
    one.run(Mode::Resume, "ab", "one").unwrap();
    let replay = one.work(Mode::Replay, "b", "replayed").unwrap();
    other.run(Mode::Resume, "a", "other").unwrap();
    replay.close(true).unwrap();
    let letters: Vec<String> = one.letters().iter().map(|Labelled { url, label }| format!("{url} {label}")).collect();
    assert_eq!(letters, ["a other", "b replayed"]);
}
