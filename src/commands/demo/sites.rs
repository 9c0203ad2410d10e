//! The demo's sites, each of which misbehaves in its own way.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const LATENCY: Duration = Duration::from_millis(40);
/// The rate-limited site's token bucket: requests a second, and the largest burst.
const RATE: f64 = 20.0;
const BURST: f64 = 10.0;
/// The outage of the site that goes down, in seconds after the first request.
const DOWN: std::ops::Range<f64> = 0.5..4.0;

#[derive(Clone, Copy)]
enum Behaviour {
    Healthy,
    Flaky,
    Limited,
    Down,
    BadPages,
}

struct Site {
    behaviour: Behaviour,
    pages: u32,
    description: &'static str,
}

const SITES: [Site; 5] = [
    Site { behaviour: Behaviour::Healthy, pages: 300, description: "is healthy" },
    Site { behaviour: Behaviour::Flaky, pages: 200, description: "fails one request in six" },
    Site { behaviour: Behaviour::Limited, pages: 160, description: "allows 20 requests a second" },
    Site { behaviour: Behaviour::Down, pages: 200, description: "goes down for a few seconds" },
    Site { behaviour: Behaviour::BadPages, pages: 140, description: "has missing pages and broken ones" },
];

#[derive(Default)]
struct State {
    began: Option<Instant>,
    failed_once: HashSet<u32>,
    /// How much of the limited site's burst was used at its last request, and when that was, in seconds.
    burst_used: f64,
    last_request: f64,
    is_fixed: bool,
}

pub struct Sites {
    ports: Vec<u16>,
    state: Arc<Mutex<State>>,
}

impl Sites {
    pub fn start() -> io::Result<Self> {
        let mut sites = Self { ports: Vec::new(), state: Arc::default() };
        for Site { behaviour, .. } in SITES {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            let state = sites.state.clone();
            sites.ports.push(listener.local_addr()?.port());
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = state.clone();
                    thread::spawn(move || serve(&stream, behaviour, &state));
                }
            });
        }
        Ok(sites)
    }

    pub fn urls(&self) -> impl Iterator<Item = String> {
        self.ports.iter().zip(SITES).flat_map(|(port, Site { behaviour, pages, .. })| {
            (0..pages).map(move |page| {
                let folder = if is_missing(behaviour, page) { "archive" } else { "products" };
                format!("http://127.0.0.1:{port}/{folder}/{page}\n")
            })
        })
    }

    pub fn describe(&self) -> String {
        let lines = self.ports.iter().zip(SITES).map(|(port, site)| format!("  127.0.0.1:{port} {}", site.description));
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn fix_broken_pages(&self) {
        self.state.lock().expect("no site panics").is_fixed = true;
    }
}

fn is_missing(behaviour: Behaviour, page: u32) -> bool {
    matches!(behaviour, Behaviour::BadPages) && page % 10 == 3
}

fn serve(mut stream: &TcpStream, behaviour: Behaviour, state: &Mutex<State>) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        let _end_of_headers = lines.find(String::is_empty);
        let page = request.split(' ').nth(1).and_then(|path| path.rsplit('/').next()?.parse().ok()).unwrap_or(0);
        let status = state.lock().expect("no site panics").status(behaviour, page);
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
    fn status(&mut self, behaviour: Behaviour, page: u32) -> u16 {
        let now = self.began.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
        match behaviour {
            Behaviour::Flaky if page % 5 == 2 && !self.failed_once.contains(&page) => {
                self.failed_once.insert(page);
                503
            }
            Behaviour::Down if DOWN.contains(&now) => 503,
            Behaviour::BadPages if page % 25 == 10 && !self.is_fixed => 500,
            Behaviour::Limited => {
                self.burst_used = (self.burst_used - (now - self.last_request) * RATE).max(0.0);
                self.last_request = now;
                if self.burst_used + 1.0 > BURST {
                    return 429;
                }
                self.burst_used += 1.0;
                200
            }
            _ if is_missing(behaviour, page) => 404,
            _ => 200,
        }
    }
}
