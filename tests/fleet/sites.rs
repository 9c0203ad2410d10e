//! Sites on loopback that record every request.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Debug)]
pub struct Hit {
    pub site: usize,
    pub path: String,
    pub at: Instant,
    /// The site's requests in flight, this one included.
    pub open: usize,
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub delay_ms: u64,
    pub retry_after: Option<u64>,
}

pub fn reply(status: u16, delay_ms: u64) -> Reply {
    Reply { status, delay_ms, retry_after: None }
}

type Answer = dyn Fn(&Hit) -> Reply + Send + Sync;

pub struct Sites {
    ports: Vec<u16>,
    hits: Arc<Mutex<Vec<Hit>>>,
}

impl Sites {
    pub fn start(count: usize, answer: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Self {
        let (answer, hits) = (Arc::new(answer), Arc::<Mutex<Vec<Hit>>>::default());
        let listen = |site| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = listener.local_addr().unwrap().port();
            let (answer, hits, open) = (answer.clone(), hits.clone(), Arc::new(AtomicUsize::new(0)));
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let (answer, hits, open) = (answer.clone(), hits.clone(), open.clone());
                    thread::spawn(move || serve(&stream, site, &*answer, &hits, &open));
                }
            });
            port
        };
        Self { ports: (0..count).map(listen).collect(), hits }
    }

    pub fn url(&self, site: usize, page: impl std::fmt::Display) -> String {
        format!("http://127.0.0.1:{}/{page}", self.ports[site])
    }

    /// `pages` says how many each site has.
    pub fn urls(&self, pages: impl Fn(usize) -> usize) -> Vec<String> {
        (0..self.ports.len()).flat_map(|site| (0..pages(site)).map(move |page| self.url(site, page))).collect()
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.hits.lock().unwrap().clone()
    }
}

fn serve(mut stream: &TcpStream, site: usize, answer: &Answer, hits: &Mutex<Vec<Hit>>, open: &AtomicUsize) {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(first) = lines.next() {
        lines.find(String::is_empty);
        let path = first.split(' ').nth(1).unwrap_or_default().into();
        let hit = Hit { site, path, at: Instant::now(), open: open.fetch_add(1, SeqCst) + 1 };
        let Reply { status, delay_ms, retry_after } = answer(&hit);
        hits.lock().unwrap().push(hit);
        thread::sleep(Duration::from_millis(delay_ms));
        open.fetch_sub(1, SeqCst);
        let wait = retry_after.map(|seconds| format!("Retry-After: {seconds}\r\n")).unwrap_or_default();
        let _ = stream.write_all(format!("HTTP/1.1 {status} X\r\n{wait}Content-Length: 2\r\n\r\nhi").as_bytes());
    }
}
