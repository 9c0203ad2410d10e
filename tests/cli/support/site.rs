//! An HTTP/1.1 site whose responses come from a function, and which records each request (a "hit").

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::{tls, wait_until};

#[derive(Clone, Debug)]
pub struct Hit {
    pub method: String,
    /// The target in the request line. It is a whole URL when the site is used as a proxy.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// How many hits this path had before.
    pub earlier: usize,
    /// How many hits this connection had before.
    pub reused: usize,
    /// Whether [`Site::mend`] has been called.
    pub mended: bool,
    pub at: Instant,
}

impl Hit {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The number in a query parameter.
    pub fn number(&self, name: &str) -> Option<usize> {
        self.path.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }

    /// The URL of another path on the same site.
    pub fn url_of(&self, path: &str) -> String {
        format!("http://{}{path}", self.header("host").unwrap())
    }
}

pub enum Reply {
    Whole {
        status: u16,
        headers: String,
        body: Vec<u8>,
    },
    /// Sends these bytes, then closes the connection.
    Raw(Vec<u8>),
    /// Sends these bytes, then nothing more, and keeps the connection open.
    Stall(Vec<u8>),
    /// A body that never ends, in pieces of this size with this pause between them.
    Endless(usize, Duration),
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self::Whole { status, headers: String::new(), body: Vec::new() }
    }

    pub fn page(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::status(200).header("Content-Type", content_type).body(body)
    }

    pub fn html(body: impl Into<Vec<u8>>) -> Self {
        Self::page("text/html", body)
    }

    pub fn redirect(to: &str) -> Self {
        Self::status(302).header("Location", to)
    }

    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Raw(bytes.into())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Self::Whole { headers, .. } = &mut self {
            *headers += &format!("{name}: {value}\r\n");
        }
        self
    }

    pub fn body(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        if let Self::Whole { body, .. } = &mut self {
            *body = bytes.into();
        }
        self
    }

    /// Returns whether the connection stays open.
    fn send(self, stream: &mut (impl Read + Write)) -> io::Result<bool> {
        let mut send = |bytes: &[u8]| stream.write_all(bytes).and_then(|()| stream.flush());
        match self {
            Self::Whole { status, headers, body } => {
                let head = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
                send(&[head.into_bytes(), body].concat()).map(|()| true)
            }
            Self::Raw(bytes) => send(&bytes).map(|()| false),
            Self::Stall(bytes) => send(&bytes).and_then(|()| io::copy(stream, &mut io::sink())).map(|_| false),
            Self::Endless(size, pause) => {
                send(b"HTTP/1.1 200 OK\r\n\r\n")?;
                loop {
                    send(&vec![b'x'; size])?;
                    thread::sleep(pause);
                }
            }
        }
    }
}

/// The site that most tests use. Until [`Site::mend`] is called, `/503/…` returns that status and `/hang/…` never
/// answers. `/gone/…` is always 410. Any other path is a page with the path as its heading.
pub fn usual(hit: &Hit) -> Reply {
    let path = hit.path.strip_prefix("http://").map_or(&*hit.path, |url| &url[url.find('/').unwrap()..]);
    let folder = path.split('/').nth(1).unwrap_or_default();
    match (folder, folder.parse()) {
        ("gone", _) => Reply::status(410),
        ("hang", _) if !hit.mended => Reply::Stall(Vec::new()),
        (_, Ok(status)) if !hit.mended => Reply::status(status),
        _ => Reply::html(format!("<h1>{path}</h1>")),
    }
}

#[derive(Default)]
struct Log {
    hits: Vec<Hit>,
    mended: bool,
    /// While there are at least this many hits, none is answered.
    holds_from: Option<usize>,
}

pub struct Site {
    pub address: SocketAddr,
    scheme: &'static str,
    log: Arc<Mutex<Log>>,
}

impl Site {
    pub fn usual() -> Self {
        Self::new(usual)
    }

    pub fn new(script: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(None, script)
    }

    /// It never sends `close_notify`, like many real servers.
    pub fn secure(identity: &tls::Identity, script: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(Some(identity.config(b"http/1.1")), script)
    }

    fn start(tls: Option<Arc<rustls::ServerConfig>>, script: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Self {
        // Listeners last as long as the process, so that no port is ever given to two tests.
        rlimit::increase_nofile_limit(8192).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let site = Self { address: listener.local_addr().unwrap(), scheme, log: Arc::default() };
        let (log, script) = (site.log.clone(), Arc::new(script));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (log, script, tls) = (log.clone(), script.clone(), tls.clone());
                let _ = stream.set_nodelay(true);
                thread::spawn(move || match tls.map(|config| rustls::ServerConnection::new(config).unwrap()) {
                    Some(session) => serve(rustls::StreamOwned::new(session, stream), &log, &*script),
                    None => serve(stream, &log, &*script),
                });
            }
        });
        site
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }

    /// The URLs of paths split by spaces. `/a/*3` stands for `/a/0 /a/1 /a/2`.
    pub fn urls(&self, paths: &str) -> Vec<String> {
        let expand = |path: &str| match path.split_once('*') {
            Some((stem, count)) => (0..count.parse().unwrap()).map(|n: u32| self.url(&format!("{stem}{n}"))).collect(),
            None => vec![self.url(path)],
        };
        paths.split(' ').flat_map(expand).collect()
    }

    /// Makes the failing pages of [`usual`] work from now on.
    pub fn mend(&self) {
        self.log.lock().unwrap().mended = true;
    }

    /// Leaves requests unanswered from this hit on, or with `None`, answers again.
    pub fn hold_from(&self, hit: Option<usize>) {
        self.log.lock().unwrap().holds_from = hit;
    }

    /// The hits whose path starts with `prefix`, in order.
    pub fn hits(&self, prefix: &str) -> Vec<Hit> {
        self.log.lock().unwrap().hits.iter().filter(|hit| hit.path.starts_with(prefix)).cloned().collect()
    }

    /// The path of every hit, sorted.
    pub fn paths(&self) -> Vec<String> {
        super::sorted(self.hits("").into_iter().map(|hit| hit.path).collect())
    }

    pub fn count(&self, prefix: &str) -> usize {
        self.log.lock().unwrap().hits.iter().filter(|hit| hit.path.starts_with(prefix)).count()
    }

    pub fn wait_for(&self, prefix: &str, hits: usize) {
        wait_until(&format!("{prefix} has {hits} hits"), || self.count(prefix) >= hits);
    }
}

fn serve(stream: impl Read + Write, log: &Mutex<Log>, script: &dyn Fn(&Hit) -> Reply) -> Option<()> {
    let mut stream = BufReader::new(stream);
    for reused in 0.. {
        let mut lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let request_line = lines.next()?;
        let (method, path) = (request_line.split(' ').next()?.into(), request_line.split(' ').nth(1)?.into());
        let headers = lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.into(), value.into())));
        let (headers, body) = (headers.collect(), String::new());
        let mut hit = Hit { method, path, headers, body, earlier: 0, reused, mended: false, at: Instant::now() };
        let length = hit.header("content-length").map_or(0, |length| length.parse().unwrap());
        (&mut stream).take(length).read_to_string(&mut hit.body).ok()?;
        {
            let mut log = log.lock().unwrap();
            (hit.earlier, hit.mended) = (log.hits.iter().filter(|it| it.path == hit.path).count(), log.mended);
            log.hits.push(hit.clone());
        }
        let is_holding = |log: &Log| log.holds_from.is_some_and(|hits| log.hits.len() >= hits);
        wait_until("the site answers again", || !is_holding(&log.lock().unwrap()));
        if !script(&hit).send(stream.get_mut()).ok()? {
            break;
        }
    }
    None
}

/// A reserved port. It refuses connections until a server that the test starts listens on it.
pub struct Port {
    pub address: SocketAddr,
    _held: tokio::net::TcpSocket,
}

impl Port {
    pub fn new() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), _held: socket }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}
