//! A power cut at any write loses and repeats nothing. A simulated disk notes what each sync makes durable, and before
//! each sync, every state that the writes since the earlier ones could have left.
#![cfg(unix)]

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::rc::Rc;

use super::*;
use crate::files::BEFORE_SYNC;

/// The files that a power cut leaves, by name.
type Image = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
struct SimulatedDisk {
    /// Every file that has had a name, by inode. It stays open, so that its inode is not used again.
    files: HashMap<u64, File>,
    durable_content: HashMap<u64, Vec<u8>>,
    durable_names: BTreeMap<String, u64>,
    /// Each image, with the most jobs that had been reported as committed when it could arise.
    images: BTreeMap<Image, usize>,
}

impl SimulatedDisk {
    fn names(&mut self, folder: &Path) -> BTreeMap<String, u64> {
        let name = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry.unwrap();
            let inode = entry.metadata().unwrap().ino();
            self.files.entry(inode).or_insert_with(|| File::open(entry.path()).unwrap());
            (entry.file_name().into_string().unwrap(), inode)
        };
        folder.read_dir().unwrap().map(name).collect()
    }

    fn content(&self, inode: u64) -> Vec<u8> {
        let mut bytes = vec![0; self.files[&inode].metadata().unwrap().len() as usize];
        self.files[&inode].read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    /// Each file has lost, kept or torn what was not synced, whatever the others and the folder have done.
    fn cut(&mut self, folder: &Path, committed: usize) {
        for names in [self.names(folder), self.durable_names.clone()] {
            let mut images = vec![Image::new()];
            for (name, inode) in names.into_iter().filter(|(name, _)| !name.ends_with("tmp~") && !is_sqlites(name)) {
                let durable = self.durable_content.get(&inode).cloned().unwrap_or_default();
                let current = self.content(inode);
                let half = durable.len().midpoint(current.len());
                let mut versions = BTreeSet::from([durable.clone(), current.clone()]);
                if current.starts_with(&durable) {
                    versions.insert(current[..half].to_vec());
                    versions.insert([&current[..half], &vec![0; current.len() - half]].concat());
                }
                let with = |image: &Image, version: &Vec<u8>| {
                    image.clone().into_iter().chain([(name.clone(), version.clone())]).collect()
                };
                images = images.iter().flat_map(|image| versions.iter().map(|version| with(image, version))).collect();
            }
            let of_sqlite =
                self.names(folder).into_iter().filter(|(name, _)| is_sqlites(name) && !name.ends_with("shm"));
            let of_sqlite = Image::from_iter(of_sqlite.map(|(name, inode)| (name, self.content(inode))));
            self.images.extend(
                images.into_iter().map(|image| (image.into_iter().chain(of_sqlite.clone()).collect(), committed)),
            );
        }
    }

    fn sync(&mut self, folder: &Path, file: &File) {
        let metadata = file.metadata().unwrap();
        if metadata.is_dir() {
            self.durable_names = self.names(folder);
        } else {
            self.durable_content.insert(metadata.ino(), self.content(metadata.ino()));
        }
    }
}

/// SQLite syncs its own files, so they are durable between its transactions. `crashes.rs` cuts a transaction short.
fn is_sqlites(name: &str) -> bool {
    let name = name.trim_end_matches("-wal").trim_end_matches("-shm");
    name.ends_with(".sqlite") || name.ends_with(".rows") || name.ends_with("scrape-lock")
}

/// Makes a run in `mode`, and returns every image of its folder that a power cut could leave.
fn images_of_a_run(disk: &Disk, mode: Mode) -> BTreeMap<Image, usize> {
    let folder = disk.folder.path().to_owned();
    let mut simulated = SimulatedDisk::default();
    simulated.durable_names = simulated.names(&folder);
    simulated.durable_content = simulated.files.keys().map(|&inode| (inode, simulated.content(inode))).collect();
    let simulated = Rc::new(RefCell::new(simulated));
    let observed = simulated.clone();
    let committed = disk.committed.clone();
    committed.store(0, Ordering::Relaxed);
    BEFORE_SYNC.set(Some(Box::new(move |file| {
        observed.borrow_mut().cut(&folder, committed.load(Ordering::Relaxed));
        observed.borrow_mut().sync(&folder, file);
    })));
    disk.run(mode, "d", "new").unwrap();
    BEFORE_SYNC.set(None);
    simulated.borrow_mut().cut(disk.folder.path(), disk.committed.load(Ordering::Relaxed));
    simulated.take().images
}

/// Gives `check` a disk with each image, a name for the case, and how many jobs had been reported as committed.
fn cut_the_power_at_every_write(mode: Mode, check: impl Fn(&Disk, &str, usize)) {
    for disk in Disk::all() {
        if mode != Mode::Resume {
            disk.run(Mode::Resume, "bcd", "old").unwrap();
        }
        let images = images_of_a_run(&disk, mode);
        assert!(images.len() >= 20, "{} had only {} images", disk.name, images.len());
        for (image, committed) in images {
            let after = Disk::new(disk.name, disk.kind);
            image.iter().for_each(|(name, bytes)| fs::write(after.folder.path().join(name), bytes).unwrap());
            let lengths: Vec<_> = image.iter().map(|(name, bytes)| (name, bytes.len())).collect();
            check(&after, &format!("{:?} with {lengths:?}", disk.kind), committed);
        }
    }
}

fn resume_unless_finished(disk: &Disk, case: &str) {
    if RunFile::read(&disk.output).unwrap().is_none_or(|run| run.state != State::Finished) {
        disk.run(Mode::Resume, "d", "later").expect(case);
    }
}

#[test]
fn a_first_run_keeps_what_it_committed_and_repeats_nothing() {
    cut_the_power_at_every_write(Mode::Resume, |disk, case, committed| {
        resume_unless_finished(disk, case);
        assert_eq!(disk.contents(), "abc|d", "{case}");
        assert!(disk.count_labelled("new") >= committed, "{case}");
    });
}

#[test]
fn a_replay_loses_and_repeats_nothing() {
    cut_the_power_at_every_write(Mode::Replay, |disk, case, _| {
        disk.run(Mode::Replay, "d", "new").expect(case);
        let after = (disk.contents(), disk.count_labelled("old"), disk.state());
        assert_eq!(after, ("abc|d".into(), 1, State::Finished), "{case}");
    });
}

#[test]
fn an_append_loses_and_repeats_nothing() {
    cut_the_power_at_every_write(Mode::Append, |disk, case, _| {
        disk.run(Mode::Append, "d", "new").expect(case);
        assert_eq!((&*disk.contents(), disk.count_labelled("old")), ("abc|d", 1), "{case}");
    });
}

#[test]
fn an_overwrite_never_mixes_old_with_new() {
    cut_the_power_at_every_write(Mode::Overwrite, |disk, case, committed| {
        resume_unless_finished(disk, case);
        let after = (&*disk.contents(), disk.count_labelled("old"));
        assert!(after == ("abc|d", 0) || (after == ("a|bcd", JOBS.len()) && committed == 0), "{case}: {after:?}");
    });
}
