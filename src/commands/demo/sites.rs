//! The demo's sites, each with a trouble of its own.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const LATENCY: Duration = Duration::from_millis(40);
/// The limited site's pages a second, and how many it saves up.
const RATE: f64 = 20.0;
const BURST: f64 = 10.0;
/// When the site that goes down is down, in seconds.
const DOWN: std::ops::Range<f64> = 0.5..4.0;

#[derive(Clone, Copy)]
enum Trouble {
    None,
    Flaky,
    Limited,
    Down,
    Gaps,
}

struct Site {
    trouble: Trouble,
    pages: u32,
    description: &'static str,
}

const SITES: [Site; 5] = [
    Site { trouble: Trouble::None, pages: 300, description: "is healthy" },
    Site { trouble: Trouble::Flaky, pages: 200, description: "fails one request in six" },
    Site { trouble: Trouble::Limited, pages: 160, description: "allows 20 requests a second" },
    Site { trouble: Trouble::Down, pages: 200, description: "goes down for a few seconds" },
    Site { trouble: Trouble::Gaps, pages: 140, description: "has missing pages and broken ones" },
];

#[derive(Default)]
struct State {
    began: Option<Instant>,
    failed_once: HashSet<u32>,
    /// How much of the limited site's burst was used at its last request, and when that was, in seconds.
    burst_used: f64,
    last_request: f64,
    mended: bool,
}

pub struct Sites {
    ports: Vec<u16>,
    state: Arc<Mutex<State>>,
}

impl Sites {
    pub fn start() -> io::Result<Self> {
        let mut sites = Self { ports: Vec::new(), state: Arc::default() };
        for Site { trouble, .. } in SITES {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            let state = sites.state.clone();
            sites.ports.push(listener.local_addr()?.port());
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = state.clone();
                    thread::spawn(move || serve(&stream, trouble, &state));
                }
            });
        }
        Ok(sites)
    }

    pub fn urls(&self) -> impl Iterator<Item = String> {
        self.ports.iter().zip(SITES).flat_map(|(port, Site { trouble, pages, .. })| {
            (0..pages).map(move |page| {
                let folder = if is_missing(trouble, page) { "archive" } else { "products" };
                format!("http://127.0.0.1:{port}/{folder}/{page}\n")
            })
        })
    }

    pub fn describe(&self) -> String {
        let lines = self.ports.iter().zip(SITES).map(|(port, site)| format!("  127.0.0.1:{port} {}", site.description));
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn mend(&self) {
        self.state.lock().expect("no site panics").mended = true;
    }
}

fn is_missing(trouble: Trouble, page: u32) -> bool {
    matches!(trouble, Trouble::Gaps) && page % 10 == 3
}

fn serve(mut stream: &TcpStream, trouble: Trouble, state: &Mutex<State>) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        let _end_of_headers = lines.find(String::is_empty);
        let page = request.split(' ').nth(1).and_then(|path| path.rsplit('/').next()?.parse().ok()).unwrap_or(0);
        let status = state.lock().expect("no site panics").status(trouble, page);
        thread::sleep(LATENCY);
        let body = match status {
            200 => format!("<html><h1>Product {page}</h1><p class=\"price\">{}.50</p></html>", page % 40 + 2),
            _ => format!("<html><h1>Error {status}</h1></html>"),
        };
        let wait = if status == 429 { "Retry-After: 1\r\n" } else { "" };
        let headers = format!("{wait}Content-Type: text/html\r\nContent-Length: {}\r\n", body.len());
        stream.write_all(format!("HTTP/1.1 {status} \r\n{headers}\r\n{body}").as_bytes())?;
    }
    Ok(())
}

impl State {
    fn status(&mut self, trouble: Trouble, page: u32) -> u16 {
        let now = self.began.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
        match trouble {
            Trouble::Flaky if page % 5 == 2 && !self.failed_once.contains(&page) => {
                self.failed_once.insert(page);
                503
            }
            Trouble::Down if DOWN.contains(&now) => 503,
            Trouble::Gaps if page % 25 == 10 && !self.mended => 500,
            Trouble::Limited => {
                self.burst_used = (self.burst_used - (now - self.last_request) * RATE).max(0.0);
                self.last_request = now;
                if self.burst_used + 1.0 > BURST {
                    return 429;
                }
                self.burst_used += 1.0;
                200
            }
            _ if is_missing(trouble, page) => 404,
            _ => 200,
        }
    }
}
