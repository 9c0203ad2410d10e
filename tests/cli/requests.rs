//! Header and cookie files as other programs write them, proxy variables, and the causes that failures name.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::*;

/// A server that reads the client's first bytes and answers with `reply`, whatever the protocol. Returns its address.
fn answering(reply: &'static [u8]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 8192]).and_then(|_| stream.write_all(reply));
        }
    });
    address
}

/// The error in the dead letter of one attempt at `url`.
fn error_of(url: &str, flags: &str) -> String {
    let folder = Folder::listing(&[url.into()]);
    folder.scrape(&format!("urls.txt {ONCE} {flags}")).exits(1);
    folder.records("failed.jsonl")[0]["error"].as_str().unwrap().into()
}

#[test]
fn headers_copied_from_a_browser_are_sent() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("h.txt", ":authority: other.test\n:path: /x\ncontent-length: 9\nx-key: hush\nhush again\n");
    let outcome = folder.scrape(&format!("{} -H @h.txt", site.url("/a"))).exits(0).says("skipped h.txt:5");
    assert!(!outcome.stderr.contains("hush"));
    let hit = &site.hits("/a")[0];
    assert_eq!((hit.header("x-key"), hit.header("content-length")), (Some("hush"), None));
    folder.write("h.txt", "Bearer hush\n");
    folder.assert_refuses(&format!("{} -H @h.txt", site.url("/a")), "h.txt:1");
}

#[test]
fn a_bad_line_in_a_cookie_file_costs_only_itself() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("c.txt", "127.0.0.1\tFALSE\t/\tFALSE\t\ta\t1\nbroken\n");
    folder.scrape(&format!("{} --cookies c.txt", site.url("/a"))).exits(0).says("skipped c.txt:2");
    assert_eq!(site.hits("/a")[0].header("cookie"), Some("a=1"));
}

#[test]
fn a_header_that_is_no_secret_is_not_redacted_and_a_replay_inherits_it() {
    let site = Site::new(|hit| if hit.earlier == 0 { Reply::status(400).body("send text/csv") } else { usual(hit) });
    let folder = Folder::listing(&site.urls("/a"));
    folder.scrape("urls.txt -H Content-Type:text/csv").exits(1);
    assert_eq!(folder.records("failed.jsonl")[0]["body_excerpt"], "send text/csv");
    folder.scrape("--from-dlq failed.jsonl").exits(0);
    assert_eq!(site.hits("/a")[1].header("content-type"), Some("text/csv"));
}

#[test]
fn an_unusable_proxy_variable_stops_only_the_requests_that_need_it() {
    let (site, proxy, folder) = (Site::usual(), Site::usual(), Folder::new());
    let run = |variables: &str| folder.shell(&format!("{variables} scrape {}", site.url("/a")));
    run("all_proxy=ftp://a.test:1").exits(2).says("all_proxy");
    run("all_proxy=ftp://a.test:1 no_proxy=b.test").exits(1).says("all_proxy");
    assert_eq!(site.count(""), 0);
    run("all_proxy=ftp://a.test:1 no_proxy=127.0.0.1").exits(0);
    run("all_proxy=ftp://a.test:1 no_proxy='*'").exits(0);
    run(&format!("http_proxy={} no_proxy='*'", proxy.url(""))).exits(0);
    assert_eq!((site.count(""), proxy.count("")), (3, 0));
}

#[test]
fn socks5_carries_an_ipv6_address() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Folder::new();
    let running = folder.start(&format!("http://[::1]:81/ {ONCE} --proxy socks5://{}", proxy.local_addr().unwrap()));
    let (mut stream, mut request) = (proxy.accept().unwrap().0, [0; 22]);
    stream.read_exact(&mut [0; 3]).unwrap();
    stream.write_all(&[5, 0]).unwrap();
    stream.read_exact(&mut request).unwrap();
    assert_eq!(request[..], [&[5, 1, 0, 4][..], &std::net::Ipv6Addr::LOCALHOST.octets(), &[0, 81]].concat());
    running.kill();
}

#[test]
fn a_failed_handshake_names_its_cause() {
    let no_cipher = error_of(&format!("https://{}/", answering(b"\x15\x03\x03\x00\x02\x02\x28")), "");
    assert!(no_cipher.contains("no cipher") && !no_cipher.contains("certificate"), "{no_cipher}");
    let plain = error_of(&format!("https://{}/", answering(b"HTTP/1.1 400 Bad Request\r\n\r\n")), "");
    assert!(plain.contains("plain HTTP"), "{plain}");
}

#[test]
fn a_refused_tunnel_names_its_status_and_nothing_goes_direct() {
    let (site, proxy) = (Site::usual(), Site::new(|_| Reply::status(403)));
    let url = format!("https://{}/", site.address);
    assert!(error_of(&url, &format!("--proxy {}", proxy.url(""))).contains("CONNECT request with HTTP 403 Forbidden"));
    let folder = Folder::listing(&[url]);
    folder.shell(&format!("https_proxy={} scrape urls.txt {ONCE}", proxy.url(""))).exits(1);
    assert!(folder.text("failed.jsonl").contains("HTTP 403"));
    assert_eq!(site.count(""), 0);
}

#[test]
fn only_a_bare_host_that_gave_no_https_answer_is_told_of_the_default_scheme() {
    let (plain, closed) = (answering(b"HTTP/1.1 400 Bad Request\r\n\r\n"), Port::new());
    assert!(error_of(&plain, "").contains("--default-scheme http"));
    assert!(error_of(&closed.address.to_string(), "").contains("--default-scheme http"));
    assert!(!error_of(&format!("https://{plain}"), "").contains("--default-scheme"));
    let untrusted = Site::secure(&tls::Identity::of("127.0.0.1"), usual);
    assert!(!error_of(&untrusted.address.to_string(), "").contains("--default-scheme"));
}

#[test]
fn framing_that_the_client_refuses_is_named() {
    for (reply, cause) in [
        (&b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab"[..], "Content-Length"),
        (b"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "Transfer-Encoding header"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n<html>", "chunked Transfer-Encoding is malformed"),
        (b"<html>hello\r\n\r\n", "status line"),
    ] {
        let error = error_of(&format!("http://{}/", answering(reply)), "");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_summary_quotes_why_an_api_rejected_a_request() {
    let site = Site::new(|_| Reply::status(400).body(r#"{"error": "limit is required"}"#));
    Folder::new().scrape(&site.url("/")).exits(1).says(r#"400 Bad Request: {"error": "limit is required"}"#);
}
