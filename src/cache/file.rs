//! An open cache: finding a reply, reading it, and adding more.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};

use anyhow::{Context, Result, bail, ensure};
use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::index::{Index, Place, RequestKey, fingerprint};
use super::message::{self, Head, MAX_HEAD, invalid};
use super::scan::{Damage, scan};
use super::warc::{self, ADDRESS_SPACE, GZIP_SIGNATURE, REQUEST_KEY};
use crate::job::AddressSpace;
use crate::text::shell_word;
use crate::{clock, files, system};

pub fn index_path(cache: &Path) -> PathBuf {
    cache.with_added_extension("index")
}

pub struct Cache {
    path: PathBuf,
    file: File,
    is_gzip: bool,
    /// Where the latest reply to each request begins.
    offsets: RwLock<HashMap<RequestKey, u64>>,
    /// `None` if the file is only read.
    appender: Option<Mutex<Appender>>,
    /// Says that the file's end could not be read.
    pub warning: Option<String>,
}

struct Appender {
    index: Index,
    len: u64,
    synced_len: u64,
}

/// A reply that was read. Its body has gone to the caller's writer.
pub struct StoredReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub fetched_at: Timestamp,
    pub body_len: u64,
    /// Where it came from, if that is known.
    pub address_space: Option<AddressSpace>,
}

/// A reply's record, ready to be added.
#[derive(Clone, Serialize, Deserialize)]
pub struct NewReply {
    keys: Vec<RequestKey>,
    pub record: Vec<u8>,
}

impl NewReply {
    /// `fill` writes the body, which must have `reply.body_len` bytes.
    pub fn new<E: From<io::Error>>(
        keys: Vec<RequestKey>,
        url: &str,
        reply: &StoredReply,
        fill: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<Self, E> {
        let head = message::response_head(reply.status, &reply.headers, reply.body_len);
        let fields = [
            ("WARC-Target-URI", url),
            (REQUEST_KEY, &Vec::from_iter(keys.iter().map(|key| format!("{:016x}", key.0))).join(" ")),
            (ADDRESS_SPACE, if reply.address_space == Some(AddressSpace::Private) { "private" } else { "public" }),
            ("Content-Type", "application/http; msgtype=response"),
        ];
        let record =
            warc::write_record("response", reply.fetched_at, &fields, head.len() as u64 + reply.body_len, |out| {
                out.write_all(&head)?;
                fill(out)
            });
        Ok(Self { keys, record: record? })
    }
}

impl Cache {
    pub fn open(path: &Path, is_read_only: bool) -> Result<Self> {
        Self::try_open(path, is_read_only).with_context(|| format!("cannot use --cache {}", path.display()))
    }

    fn try_open(path: &Path, is_read_only: bool) -> Result<Self> {
        let file =
            if is_read_only { files::open(path, "check its name, or drop --offline to fill it")? } else { lock(path)? };
        ensure!(file.metadata()?.is_file(), "it is not a regular file; name one");
        let mut start = Vec::new();
        system::read_from(&file, 0).take(2).read_to_end(&mut start)?;
        let is_gzip = GZIP_SIGNATURE.starts_with(&start) || start.starts_with(&[0]);
        let has_index = index_path(path).exists();
        let mut offsets = HashMap::new();
        let mut index = Index::open(&index_path(path), &file, |place| _ = offsets.insert(place.key, place.start));
        if index.covered == 0 {
            offsets.clear();
        }
        let damage = scan(&file, index.covered, is_gzip, |place| {
            offsets.insert(place.key, place.start);
            index.add(place);
        })?;
        let is_own_tail =
            |damage: &Damage| damage.is_cut_short && index.interrupted_from.is_some_and(|from| from <= damage.offset);
        let mut warning = None;
        let usable = match damage {
            None if is_gzip || is_read_only => Ok(()),
            None => Err("it is not compressed, so replies cannot be added to it; add --offline".into()),
            Some(damage) if is_own_tail(&damage) && is_read_only => Ok(()),
            Some(damage) if is_own_tail(&damage) => Ok(files::truncate(path, damage.offset)?),
            Some(Damage { offset: offset @ 1.., is_cut_short: true, .. }) if is_read_only => {
                warning =
                    Some(format!("{} is cut short in the record at byte {offset}, which is left out", path.display()));
                Ok(())
            }
            Some(damage) => Err(describe(&damage, path)),
        };
        if let Err(message) = usable {
            if !has_index {
                let _ = std::fs::remove_file(index_path(path));
            }
            bail!(message);
        }
        let mut cache = Self { path: path.into(), file, is_gzip, offsets: offsets.into(), appender: None, warning };
        if is_read_only {
            // The index only saves time, so a run that reads can do without writing it.
            let _ = index.flush().and_then(|()| index.mark(index.interrupted_from));
        } else {
            cache.begin_adding(index)?;
        }
        Ok(cache)
    }

    fn begin_adding(&mut self, mut index: Index) -> io::Result<()> {
        let mut len = self.file.metadata()?.len();
        files::sync(&self.file)?;
        index.flush()?;
        index.mark(Some(len))?;
        files::sync_folder(&self.path);
        if len == 0 {
            let info = concat!("software: scrape/", env!("CARGO_PKG_VERSION"), "\r\nformat: WARC File Format 1.1\r\n");
            let fields = [("Content-Type", "application/warc-fields")];
            let record = warc::write_record("warcinfo", clock::now(), &fields, info.len() as u64, |out| {
                out.write_all(info.as_bytes())
            })?;
            (&self.file).write_all(&record)?;
            len = record.len() as u64;
        }
        self.appender = Some(Mutex::new(Appender { index, len, synced_len: 0 }));
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_read_only(&self) -> bool {
        self.appender.is_none()
    }

    /// The offset of the reply to a request.
    pub fn find(&self, key: RequestKey) -> Option<u64> {
        self.offsets.read().unwrap_or_else(PoisonError::into_inner).get(&key).copied()
    }

    /// Reads the reply at `offset`, and writes its body to `body`. One that is longer than `max_len` is an error of the
    /// kind `FileTooLarge`.
    pub fn read(&self, offset: u64, max_len: u64, body: &mut dyn Write) -> io::Result<StoredReply> {
        let mut file = BufReader::with_capacity(8 << 10, system::read_from(&self.file, offset));
        warc::read_record(&mut file, self.is_gzip, |record, block| {
            // This leaves room for the headers, and for the sizes of small chunks.
            if record.content_length() > Some(max_len.saturating_mul(2).saturating_add(MAX_HEAD)) {
                return Err(ErrorKind::FileTooLarge.into());
            }
            let message = Head::read(block)?;
            let status = message.status().ok_or_else(|| invalid("it holds no HTTP response"))?;
            let body_len = message.copy_body(block, body)?;
            let is_chunked = message.fields.contains_key(http::header::TRANSFER_ENCODING);
            if body_len > max_len {
                return Err(ErrorKind::FileTooLarge.into());
            } else if !is_chunked && body_len > 0 && message.content_length() > Some(body_len) {
                return Err(invalid("its body is shorter than its Content-Length"));
            }
            let fetched_at = record.text("warc-date").and_then(|date| date.parse().ok());
            let fetched_at = fetched_at.ok_or_else(|| invalid("it has no valid WARC-Date"))?;
            let address_space = match record.text("warc-ip-address").and_then(|address| address.parse().ok()) {
                Some(address) => AddressSpace::of(address),
                None if record.text(ADDRESS_SPACE) == Some("private") => AddressSpace::Private,
                None => AddressSpace::Public,
            };
            Ok(StoredReply {
                status,
                headers: message.fields,
                fetched_at,
                body_len,
                address_space: Some(address_space),
            })
        })
    }

    /// Adds replies to the file. With `syncs`, they and all earlier ones are durable afterwards.
    pub fn add<'a>(&self, replies: impl Iterator<Item = &'a NewReply>, syncs: bool) -> Result<()> {
        let Some(appender) = &self.appender else { return Ok(()) };
        let mut appender = system::lock(appender);
        let add = || {
            if self.file.metadata()?.len() != appender.len {
                return Err(io::Error::other("another program changed it during the run"));
            }
            for NewReply { keys, record } in replies {
                (&self.file).write_all(record)?;
                let start = appender.len;
                let end = start + record.len() as u64;
                appender.len = end;
                for &key in keys {
                    appender.index.add(Place { key, start, end, fingerprint: fingerprint(record) });
                    self.offsets.write().unwrap_or_else(PoisonError::into_inner).insert(key, start);
                }
            }
            if syncs && appender.synced_len < appender.len {
                files::sync(&self.file)?;
                appender.synced_len = appender.len;
                appender.index.flush()?;
            }
            Ok(())
        };
        add().with_context(|| format!("cannot write --cache {}", self.path.display()))
    }

    /// Notes that the file ends in a whole record, so that no later run takes damage there for its own and cuts it off.
    pub fn close(&self) -> Result<()> {
        self.add(std::iter::empty(), true)?;
        let Some(appender) = &self.appender else { return Ok(()) };
        Ok(system::lock(appender).index.mark(None)?)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// Opens or creates a file to add to.
fn lock(path: &Path) -> Result<File> {
    let has_usual_name = path.to_string_lossy().to_lowercase().ends_with(".warc.gz");
    ensure!(has_usual_name || path.exists(), "it will be a compressed WARC file, so end its name in .warc.gz");
    ensure!(files::folder_of(path).is_dir(), "its folder does not exist; create it");
    let file = files::for_owner().read(true).append(true).create(true).open(path)?;
    if !files::lock(&file) {
        bail!("another run is adding to it; wait until that one ends, add --offline, or name another file");
    }
    Ok(file)
}

fn describe(Damage { offset, is_cut_short, cause }: &Damage, path: &Path) -> String {
    let copy = format!("copy the records before it, with head -c {offset} {}", shell_word(&path.to_string_lossy()));
    match (offset, is_cut_short) {
        (0, _) => {
            format!("it is not a WARC file that can be read, at byte 0: {cause}. It was not changed; name another file")
        }
        (_, true) => {
            format!("it is cut short in the record at byte {offset}, and was not changed; add --offline, or {copy}")
        }
        (_, false) => format!("the record at byte {offset} is damaged: {cause}. The file was not changed; {copy}"),
    }
}
