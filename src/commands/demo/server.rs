//! Serves the demo's shop over HTTP/1.1 on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::shop::Shop;

const LATENCY: Duration = Duration::from_millis(40);
/// A connection is closed after this many bytes of requests, which bounds the memory for one line.
const MAX_BYTES_PER_CONNECTION: u64 = 1 << 20;

/// Serves the shop until the process ends, and returns its URL. Port 0 stands for any free port.
pub fn start(port: u16) -> Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot serve the demo on port {port}; choose another with --port"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let shop = Arc::new(Mutex::new(Shop::new(Instant::now())));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let shop = shop.clone();
            thread::spawn(move || serve(&stream, &shop));
        }
    });
    Ok(url)
}

fn serve(mut stream: &TcpStream, shop: &Mutex<Shop>) -> io::Result<()> {
    let mut lines = BufReader::new(stream.take(MAX_BYTES_PER_CONNECTION)).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        let _end_of_headers = lines.find(String::is_empty);
        let path = request.split(' ').nth(1).unwrap_or("/");
        let (status, body) = shop.lock().expect("the shop does not panic").respond(path, Instant::now());
        thread::sleep(LATENCY);
        let wait = if status.as_u16() == 429 { "Retry-After: 1\r\n" } else { "" };
        let content_type = if body.starts_with('{') { "application/json" } else { "text/html; charset=utf-8" };
        let headers = format!("{wait}Content-Type: {content_type}\r\nContent-Length: {}\r\n", body.len());
        stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n{body}").as_bytes())?;
    }
    Ok(())
}
