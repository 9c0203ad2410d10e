//! The connection to one job on a Redis or Valkey server. Every call runs a Lua script, so each step is atomic.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use redis::{Client, Connection, ErrorKind, RedisError, RedisResult, TlsCertificates};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::{Position, Url};

use crate::console::Console;
use crate::policy::backoff::{Backoff, Jitter};
use crate::secrets::Secrets;
use crate::text::safe_excerpt;

const TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const BACKOFF: Backoff =
    Backoff { base: Duration::from_millis(100), max: Duration::from_secs(2), jitter: Jitter::Equal };
/// The error codes of a server that is starting, busy, failing over or out of disk space.
const TEMPORARY_ERRORS: [&str; 6] = ["LOADING", "BUSY", "MASTERDOWN", "READONLY", "MISCONF", "NOREPLICAS"];
const URL_FORM: &str = "write it as redis://[user:password@]host[:port][/db] or rediss://…, \
    with any / ? # or % in the password percent-encoded";

/// The server cannot answer for now. The call may or may not have taken effect.
#[derive(Debug)]
pub(super) struct Unavailable {
    pub retry_in: Duration,
}

impl Unavailable {
    /// Sleeps until the next try if `error` is `Unavailable`, and passes any other on.
    pub fn sleep_until_retry(error: anyhow::Error) -> Result<()> {
        std::thread::sleep(error.downcast::<Self>()?.retry_in);
        Ok(())
    }
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("the queue server is not answering")
    }
}

impl std::error::Error for Unavailable {}

pub struct Server {
    pub job: String,
    /// Its URL, without the login.
    pub address: String,
    /// Where outages are reported.
    pub console: Console,
    client: Client,
    connection: Option<Connection>,
    secrets: Secrets,
    /// The number of consecutive calls that found the server unavailable.
    failed_calls: u32,
}

impl Server {
    /// A server that cannot be reached now is an error, since the address may well be wrong.
    pub fn connect(url: &str, job: &str, cacert: Option<&Path>, insecure: bool) -> Result<Self> {
        ensure!(
            (1..=200).contains(&job.len()) && !job.contains(|c: char| c.is_control() || "{}".contains(c)),
            "--job '{}' is not a valid name; give 1 to 200 bytes, with no braces or control characters",
            safe_excerpt(job)
        );
        let url = parse(url)?;
        let address = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]);
        let client = client(url, cacert, insecure)?;
        let mut secrets = Secrets::default();
        if let Some(password) = client.get_connection_info().redis_settings().password() {
            secrets.add(password);
        }
        let mut server = Self {
            job: job.into(),
            address,
            console: Console::default(),
            client,
            connection: None,
            secrets,
            failed_calls: 0,
        };
        match server.connection().and_then(|connection| redis::cmd("PING").exec(connection)) {
            Err(error) if !is_temporary(&error) => Err(server.explain(&error)),
            _ => Ok(server),
        }
    }

    fn connection(&mut self) -> RedisResult<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
                connection.set_read_timeout(Some(TIMEOUT))?;
                connection.set_write_timeout(Some(TIMEOUT))?;
                connection
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// Makes one attempt to run the Lua `script`, after the prelude. The error is [`Unavailable`] if a later attempt may
    /// work. The crate loads a script that the server lacks.
    pub(super) fn try_call<T: DeserializeOwned>(&mut self, script: &str, request: &Value) -> Result<T> {
        let key = format!("scrape:{{{}}}", self.job);
        let script = redis::Script::new(&[include_str!("lua/prelude.lua"), script].concat());
        let invoke =
            |connection: &mut Connection| script.key(key).arg(request.to_string()).invoke::<Vec<u8>>(connection);
        match self.connection().and_then(invoke) {
            Ok(answer) => {
                if self.failed_calls > 0 {
                    self.failed_calls = 0;
                    self.console.note("the queue server is back");
                }
                serde_json::from_str(&String::from_utf8_lossy(&answer))
                    .with_context(|| format!("job {} is damaged; push it under another --job", self.job))
            }
            Err(error) if error.is_io_error() || error.kind() == ErrorKind::Parse || is_temporary(&error) => {
                if self.failed_calls == 0 {
                    let cause = self.cause(&error);
                    self.console.warn(&format!("waiting for the queue server at {}: {cause}", self.address));
                }
                let retry_in = BACKOFF.wait(self.failed_calls, None, &mut rand::rng());
                self.connection = None;
                self.failed_calls = self.failed_calls.saturating_add(1);
                Err(Unavailable { retry_in }.into())
            }
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// Retries until the server is available, however long that takes.
    pub(super) fn call<T: DeserializeOwned>(&mut self, script: &str, request: &Value) -> Result<T> {
        loop {
            match self.try_call(script, request) {
                Err(error) => Unavailable::sleep_until_retry(error)?,
                answer => return answer,
            }
        }
    }

    fn cause(&self, error: &RedisError) -> String {
        safe_excerpt(&self.secrets.redact(&error.to_string()))
    }

    fn explain(&self, error: &RedisError) -> anyhow::Error {
        let address = &self.address;
        let cause = self.cause(error);
        match error_code(error) {
            Some("REFUSED") => anyhow!("job {}: {}", self.job, safe_excerpt(error.detail().unwrap_or_default())),
            Some("NOAUTH") => anyhow!("{address} needs a login; give --queue as redis://[user]:password@host"),
            Some("OOM") => anyhow!("{address} is out of memory; raise its maxmemory, and run this again"),
            code if code == Some("WRONGPASS") || error.kind() == ErrorKind::AuthenticationFailed => {
                anyhow!("{address} refuses the login; check the user and password in --queue")
            }
            Some(_) => {
                anyhow!("{address} answered {cause}; the queue needs Valkey or Redis 6.2 or later, with scripts")
            }
            None if cause.contains("certificate") => {
                anyhow!("cannot trust the queue server at {address}: {cause}; give its CA with --cacert")
            }
            None => anyhow!(
                "cannot reach the queue server at {address}: {cause}; check --queue, \
                 or start one with: redis-server --appendonly yes"
            ),
        }
    }
}

fn is_temporary(error: &RedisError) -> bool {
    error_code(error).is_some_and(|code| TEMPORARY_ERRORS.contains(&code))
}

/// The server's error code. Redis 6.2 wraps the error of a command that a script calls, as in
/// `ERR Error running script (call to f_…): @user_script:4: @user_script: 4: -READONLY You can't write…`.
fn error_code(error: &RedisError) -> Option<&str> {
    let wrapped = error.detail().and_then(|detail| detail.strip_prefix("Error running script"));
    let is_code = |word: &&str| word.len() > 2 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    let inner = wrapped.and_then(|text| text.split(' ').map(|word| word.trim_start_matches('-')).find(is_code));
    inner.or(error.code())
}

/// The error never repeats the text, since any part of a malformed URL could be the password.
fn parse(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if !["redis", "rediss", "valkey", "valkeys"].contains(&url.scheme()) => {
            bail!("--queue is not a redis URL; {URL_FORM}")
        }
        Ok(url) if url.has_host() && !url[Position::BeforePath..].contains('@') => Ok(url),
        _ => bail!("--queue is not a URL; {URL_FORM}"),
    }
}

fn client(mut url: Url, cacert: Option<&Path>, insecure: bool) -> Result<Client> {
    let is_tls = matches!(url.scheme(), "rediss" | "valkeys");
    if is_tls && insecure {
        url.set_fragment(Some("insecure"));
    }
    let client = Client::open(url.as_str()).map_err(|error| anyhow!("cannot use --queue: {error}; {URL_FORM}"))?;
    match cacert {
        Some(path) if is_tls => {
            with_extra_roots(&client, path).with_context(|| format!("cannot use --cacert {}", path.display()))
        }
        _ => Ok(client),
    }
}

fn with_extra_roots(client: &Client, cacert: &Path) -> Result<Client> {
    let mut roots = crate::files::read_text(cacert)?;
    // The crate would trust only these roots, but `--cacert` adds to the system's.
    for root in rustls_native_certs::load_native_certs().certs {
        if rustls::RootCertStore::empty().add(root.clone()).is_ok() {
            let text = BASE64_STANDARD.encode(root);
            roots += &format!("\n-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
        }
    }
    let certificates = TlsCertificates { client_tls: None, root_cert: Some(roots.into()) };
    Ok(Client::build_with_tls(client.get_connection_info().clone(), certificates)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_inside_a_script_has_the_same_code_on_every_version() {
        let parse = |reply: String| redis::parse_redis_value(reply.as_bytes()).unwrap().extract_error().unwrap_err();
        let wrapper = "-ERR Error running script (call to f_10af): @user_script:4:";
        for code in TEMPORARY_ERRORS.into_iter().chain(["OOM", "WRONGTYPE"]) {
            for reply in [
                format!("{wrapper} @user_script: 4: -{code} Some text about RDB.\r\n"),
                format!("{wrapper} {code} Some text.\r\n"),
                format!("-{code} Some text. script: 10af, on @user_script:4.\r\n"),
            ] {
                let error = parse(reply);
                assert_eq!(error_code(&error), Some(code));
                assert_eq!(is_temporary(&error), TEMPORARY_ERRORS.contains(&code));
            }
        }
        assert_eq!(error_code(&parse(format!("{wrapper} attempt to index a nil value\r\n"))), Some("ERR"));
    }

    #[test]
    fn a_url_that_would_be_misread_is_refused_without_its_password() {
        for text in ["redis://me:123#hush@a.test", "redis://me:1/hush@a.test", "me:hush@a.test", "http://:hush@a.test"]
        {
            assert!(!parse(text).unwrap_err().to_string().contains("hush"), "{text}");
        }
        assert_eq!(parse("rediss://me:p@ss@a.test:1/2").unwrap().password(), Some("p%40ss"));
    }
}
