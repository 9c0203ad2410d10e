//! Replies as servers send them.

use std::io::Read;
use std::time::Duration;

use crate::support::*;

/// The record of a site's one page.
fn fetch(flags: &str, script: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Value {
    let site = Site::new(script);
    Folder::new().scrape(&format!("{} {FAST} {flags}", site.url("/"))).exits(0).records().remove(0)
}

/// Its dead letter.
fn fail(flags: &str, script: impl Fn(&Hit) -> Reply + Send + Sync + 'static) -> Value {
    let (site, folder) = (Site::new(script), Folder::new());
    assert_eq!(folder.scrape(&format!("{} {ONCE} {flags}", site.url("/"))).exits(1).stdout, "");
    folder.letters().remove(0)
}

#[test]
fn every_content_encoding_is_undone() {
    let all = |mut encoder: Box<dyn Read>, mut bytes: Vec<u8>| encoder.read_to_end(&mut bytes).map(|_| bytes).unwrap();
    let (text, level) = (&b"one two"[..], flate2::Compression::fast());
    for (coding, body) in [
        ("gzip", [gzip(b"one "), gzip(b"two")].concat()),
        ("deflate", all(Box::new(flate2::read::ZlibEncoder::new(text, level)), Vec::new())),
        ("deflate", all(Box::new(flate2::read::DeflateEncoder::new(text, level)), Vec::new())),
        ("br", all(Box::new(brotli::CompressorReader::new(text, 64, 1, 20)), Vec::new())),
        ("zstd", zstd::encode_all(text, 1).unwrap()),
    ] {
        let record = fetch("", move |_| Reply::html(body.clone()).header("Content-Encoding", coding));
        assert_has(&record, json!({"body": "one two", "bytes": 7}));
    }
}

#[test]
fn text_is_decoded_as_declared_and_no_byte_is_lost() {
    let page = |flags, kind, body: &'static [u8]| fetch(flags, move |_| Reply::page(kind, body));
    assert_has(&page("", "text/html; charset=latin1", b"caf\xe9"), json!({"body": "café", "body_base64": null}));
    assert_has(&page("", "text/html", b"<meta charset=koi8-r>\xc1"), json!({"body": "<meta charset=koi8-r>а"}));
    assert_has(&page("", "text/html", b"caf\xe9"), json!({"body": "caf\u{fffd}", "body_base64": "Y2Fm6Q=="}));
    assert_has(&page("--page-encoding latin1", "text/html; charset=utf-8", b"caf\xe9"), json!({"body": "café"}));
    assert_has(&page("", "image/png", b"\x89PNG\0"), json!({"body": null, "body_base64": "iVBORwA="}));
}

#[test]
fn sloppy_replies_that_a_browser_shows_are_pages() {
    let many: String = (0..1000).map(|n| format!("X-{n}: {n}\r\n")).collect();
    for head in [
        format!("HTTP/1.1 200 OK\r\n{many}\r\n"),
        format!("HTTP/1.1 200 OK\r\nX-Long: {}\r\n\r\n", "x".repeat(200_000)),
        "HTTP/1.0 200\nServer: old\n\n".into(),
        "HTTP/1.1 200 OK\r\nName : value\r\nFolded: a\r\n b\r\nno colon\r\n\r\n".into(),
        "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 4\r\nContent-Length: 4\r\n\r\n".into(),
    ] {
        assert_has(&fetch("", move |_| Reply::raw(format!("{head}page"))), json!({"body": "page", "attempts": 1}));
    }
}

#[test]
fn a_cut_body_is_retried_and_never_recorded() {
    for cut in [
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf".to_vec(),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n".to_vec(),
        [b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n", &gzip(b"a page that is cut short")[..20]].concat(),
    ] {
        let record =
            fetch("", move |hit| if hit.earlier == 0 { Reply::raw(cut.clone()) } else { Reply::html("whole") });
        assert_has(&record, json!({"body": "whole", "attempts": 2}));
    }
}

#[test]
fn what_is_not_http_is_a_network_failure() {
    assert_eq!(fail("", |_| Reply::raw(*b"\x1b[2J\0\xff\r\n\r\n"))["class"], "network");
}

#[test]
fn bodies_over_the_limit_are_refused() {
    let bomb = gzip(&vec![0; 1 << 20]).repeat(64);
    assert!(bomb.len() < 2 << 20);
    let reply = move |_: &Hit| Reply::html(bomb.clone()).header("Content-Encoding", "gzip");
    assert_eq!(fail("--max-body-size 2MiB", reply)["class"], "too_large");
    assert_eq!(fail("--max-body-size 1MiB", |_| Reply::Endless(1 << 16, Duration::ZERO))["class"], "too_large");
    let promised = || Reply::Stall(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n".into());
    assert_eq!(fail("", move |_| promised())["class"], "too_large");
    assert_eq!(fetch("--max-body-size 4", |_| Reply::html("four"))["bytes"], 4);
}

#[test]
fn silence_and_drips_time_out() {
    assert_eq!(fail("--timeout 100ms", |_| Reply::Stall(Vec::new()))["class"], "timeout");
    assert_eq!(fail("--timeout 100ms", |_| Reply::Stall(b"HTTP/1.1 200 OK\r\n\r\nhalf".into()))["class"], "timeout");
    assert_eq!(fail("--max-time 200ms", |_| Reply::Endless(1, Duration::from_millis(5)))["class"], "timeout");
}

#[test]
fn a_stale_keep_alive_costs_no_attempt() {
    let site = Site::new(|hit| if hit.reused > 0 { Reply::raw("") } else { usual(hit) });
    let folder = Folder::listing(&site.urls("/a*30"));
    folder.scrape("urls.txt --per-domain 1 --max-retries 0").exits(0);
    assert_eq!(column(&folder.results(), "attempts"), ["1"; 30]);
    assert!(site.count("") > 30, "no connection was used twice");
}

#[test]
fn redirects_are_followed_with_their_cookies() {
    let record = fetch("", |hit| match &*hit.path {
        "/" => {
            Reply::raw(*b"HTTP/1.1 301 Moved\r\nConnection: close\r\nSet-Cookie: seen=1\r\nLocation: /caf\xe9\r\n\r\n")
        }
        path => Reply::html(format!("{path} {}", hit.header("cookie").unwrap_or_default())),
    });
    assert_has(&record, json!({"body": "/caf%E9 seen=1", "attempts": 1}));
    assert!(record["final_url"].as_str().unwrap().ends_with("/caf%E9"));
}

#[test]
fn a_loop_or_an_unusable_redirect_is_a_dead_letter() {
    let endless = |hit: &Hit| if hit.earlier <= 3 { Reply::redirect("/") } else { usual(hit) };
    assert_eq!(fail("--max-redirects 3", endless)["class"], "redirect");
    assert_eq!(fetch("--max-redirects 4", endless)["status"], 200);
    assert_eq!(fail("", |_| Reply::redirect("mailto:a@b.test"))["class"], "redirect");
    assert_eq!(fail("", |_| Reply::status(302))["class"], "redirect");
}

#[test]
fn a_failure_after_a_redirect_is_charged_to_its_own_domain() {
    let other = Site::usual();
    let to = other.url("/500");
    assert_eq!(fail("", move |_| Reply::redirect(&to))["domain"], other.address.to_string());
}

#[test]
fn a_cookie_file_is_matched_as_a_browser_would() {
    let site = Site::usual();
    let folder = Folder::listing(&site.urls("/a /shop/b"));
    let cookies = [
        "# Netscape HTTP Cookie File",
        "#HttpOnly_127.0.0.1\tFALSE\t/\tFALSE\t0\tid\twide",
        "127.0.0.1\tFALSE\t/shop\tFALSE\t0\tid\tnarrow",
        "127.0.0.1\tFALSE\t/\tFALSE\t1\texpired\tx",
        ".other.test\tTRUE\t/\tFALSE\t0\tforeign\tx",
    ];
    folder.write("cookies.txt", cookies.join("\r\n"));
    folder.scrape("urls.txt --cookies cookies.txt").exits(0);
    assert_eq!(site.hits("/a")[0].header("cookie"), Some("id=wide"));
    assert_eq!(site.hits("/shop")[0].header("cookie"), Some("id=narrow; id=wide"));
}

#[test]
fn max_time_covers_a_whole_chain_of_redirects() {
    let site = Site::new(|hit| {
        std::thread::sleep(Duration::from_millis(100));
        Reply::redirect(&format!("{}x", hit.path))
    });
    let folder = Folder::listing(&site.urls("/a"));
    folder.scrape(&format!("urls.txt {ONCE} --max-time 350ms")).exits(1);
    assert_eq!(column(&folder.letters(), "class"), ["timeout"]);
}

#[test]
fn a_redirect_status_that_is_to_be_retried_is_not_followed() {
    let site = Site::new(|hit| if hit.earlier == 0 { Reply::redirect("/captcha") } else { usual(hit) });
    Folder::listing(&site.urls("/a")).scrape(&format!("urls.txt {FAST} --retry-status 302")).exits(0);
    assert_eq!((site.count("/a"), site.count("")), (2, 2));
}

#[test]
fn bodies_that_never_come_are_called_back_for_a_healthy_site() {
    let stalling =
        [(); 4].map(|()| Site::new(|_| Reply::Stall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n".into())));
    let (healthy, folder) = (Site::usual(), Folder::new());
    let mut running = folder.start("-c 4 --per-domain 1 --timeout 1h --max-time 1h");
    for site in &stalling {
        running.send_line(&site.url("/a"));
        site.wait_for("/a", 1);
    }
    running.send_line(&healthy.url("/a"));
    healthy.wait_for("/a", 1);
}
