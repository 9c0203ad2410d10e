//! Keeps the new values that a site gives to the user's cookies, so that a resume or a replay goes on in the same session.
//!
//! They are secrets, so the file is encrypted with a key that is made from the cookies which they replace. A run that is
//! given other cookies therefore cannot read it, and uses those instead.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use url::Url;

use crate::files;
use crate::job::{SetCookie, latest_cookies};

/// The file is this, and one line of base64 with the nonce and the encrypted `Set-Cookie` values.
const HEADER: &str = "scrape renewed cookies 1\n";

pub struct Renewals {
    path: PathBuf,
    /// It is created by the first renewal.
    file: Option<File>,
    key: LessSafeKey,
    pub latest: Vec<SetCookie>,
}

fn key_from(cookies: &str) -> LessSafeKey {
    let hash = digest(&SHA256, format!("{HEADER}{cookies}").as_bytes());
    LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, hash.as_ref()).expect("a hash has the length of a key"))
}

impl Renewals {
    /// `cookies` are the user's, as text. Returns `None` if the file's name is taken by one that `scrape` did not write.
    pub fn open(output: &Path, cookies: &str, is_continued: bool) -> Option<Self> {
        let path = output.with_added_extension("renewed");
        let text = if path.exists() { fs::read_to_string(&path).ok()? } else { String::new() };
        let sealed = if text.is_empty() { "" } else { text.strip_prefix(HEADER)? };
        if !is_continued {
            let _ = fs::remove_file(&path);
        }
        let key = key_from(cookies);
        let latest = sealed.lines().next().filter(|_| is_continued).and_then(|line| unseal(&key, line));
        Some(Self { path, file: None, key, latest: latest.unwrap_or_default() })
    }

    /// Forgets the renewals, because a login has brought these `cookies`.
    pub fn restart(&mut self, cookies: &str) {
        self.key = key_from(cookies);
        self.latest.clear();
    }

    pub fn add(&mut self, url: &Url, value: &str) -> io::Result<()> {
        self.latest.push((url.to_string(), value.into()));
        self.latest = latest_cookies(&self.latest, |_| false);
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut sealed = serde_json::to_vec(&self.latest)?;
        let result = self.key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed);
        result.map_err(|_| io::Error::other("the cookies cannot be encrypted"))?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(files::for_owner().write(true).create(true).truncate(false).open(&self.path)?),
        };
        // Some sites renew a cookie in every reply, so the line is replaced in place, by one write and with no sync.
        file.rewind()?;
        file.write_all(format!("{HEADER}{}\n", BASE64_STANDARD.encode([&nonce, &sealed[..]].concat())).as_bytes())
    }
}

fn unseal(key: &LessSafeKey, line: &str) -> Option<Vec<SetCookie>> {
    let mut bytes = BASE64_STANDARD.decode(line).ok()?;
    let (nonce, sealed) = bytes.split_first_chunk_mut()?;
    serde_json::from_slice(key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?).ok()
}
