//! HTTPS and HTTP/2.

use crate::support::tls::{Http2Site, Identity, site_that_requires_http1};
use crate::support::*;

fn trusting(identity: &Identity, urls: &[String]) -> Folder {
    let folder = Folder::listing(urls);
    folder.write("ca.pem", identity.pem());
    folder
}

#[test]
fn an_unknown_certificate_needs_cacert_or_insecure() {
    let identity = Identity::of("127.0.0.1");
    let site = Site::secure(&identity, usual);
    let folder = trusting(&identity, &[site.address.to_string()]);
    folder.scrape("urls.txt -o -").exits(1);
    assert_has(&folder.letters()[0], json!({"class": "tls", "attempts": 1}));
    assert_eq!(site.count(""), 0);
    for flag in ["--cacert ca.pem", "--insecure"] {
        assert_eq!(folder.scrape(&format!("urls.txt -o - {flag}")).exits(0).records()[0]["final_url"], site.url("/"));
    }
}

#[test]
fn a_trusted_certificate_for_another_name_is_refused() {
    let identity = Identity::of("other.test");
    let folder = trusting(&identity, &Site::secure(&identity, usual).urls("/a"));
    folder.scrape("urls.txt --cacert ca.pem").exits(1);
    assert_eq!(column(&folder.letters(), "class"), ["tls"]);
}

#[test]
fn a_missing_close_notify_is_forgiven_only_without_a_length() {
    let identity = Identity::of("127.0.0.1");
    let site = Site::secure(&identity, |hit| match &*hit.path {
        "/open" => Reply::raw("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\npage"),
        "/length" => Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npage"),
        _ => Reply::raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npage\r\n"),
    });
    let folder = trusting(&identity, &site.urls("/open /length /chunks"));
    folder.scrape(&format!("urls.txt --cacert ca.pem {ONCE}")).exits(1);
    assert_eq!(column(&folder.results(), "url"), site.urls("/open"));
    assert_eq!(column(&folder.letters(), "class"), ["network"; 2]);
}

/// Fetches 70 pages with no retry allowed, and returns how many connections carried them.
fn connections_over_http2(per_connection: usize) -> usize {
    let identity = Identity::of("127.0.0.1");
    let site = Http2Site::new(&identity, per_connection);
    let paths: Vec<String> = (0..70).map(|n| format!("/{n}")).collect();
    let folder = trusting(&identity, &paths.iter().map(|path| format!("{}{path}", site.origin)).collect::<Vec<_>>());
    folder.scrape("urls.txt --cacert ca.pem --max-retries 0").exits(0);
    assert_eq!(column(&folder.results(), "body"), sorted(paths));
    assert_eq!(column(&folder.results(), "attempts"), ["1"; 70]);
    site.hits.lock().unwrap().iter().map(|hit| hit.0).collect::<std::collections::HashSet<_>>().len()
}

#[test]
fn http2_shares_its_connection() {
    assert!(connections_over_http2(usize::MAX) <= 2);
}

#[test]
fn a_graceful_goaway_is_nobodys_fault() {
    assert!(connections_over_http2(5) > 3);
}

#[test]
fn a_server_that_requires_http1_gets_it_without_a_retry() {
    let identity = Identity::of("127.0.0.1");
    let origin = site_that_requires_http1(&identity);
    let folder = trusting(&identity, &Vec::from_iter((0..20).map(|n| format!("{origin}/{n}"))));
    folder.scrape("urls.txt --cacert ca.pem --max-retries 0").exits(0);
    assert_eq!(column(&folder.results(), "attempts"), ["1"; 20]);
}

#[test]
fn host_is_the_first_header_of_http1_and_absent_from_http2() {
    let identity = Identity::of("127.0.0.1");
    let folder = trusting(&identity, &[]);
    let sites = [Site::usual(), Site::secure(&identity, usual)];
    let http2 = Http2Site::new(&identity, usize::MAX);
    let urls = [sites[0].urls("/a*3"), sites[1].urls("/a*3"), vec![http2.origin]].concat().join(" ");
    for flags in ["", "-d a=1", "-X POST"] {
        folder.scrape(&format!("{urls} --cacert ca.pem -H 'X-Key: 1' {ONCE} {flags}")).exits(0);
    }
    for site in sites {
        assert_eq!(site.count(""), 9);
        for hit in site.hits("") {
            assert_eq!(hit.headers[0], ("Host".into(), site.address.to_string()), "{hit:?}");
            assert_eq!(hit.header("transfer-encoding"), None);
        }
    }
}

#[test]
fn a_missing_intermediate_certificate_is_named() {
    let (identity, issuer) = Identity::issued("127.0.0.1");
    let folder = Folder::listing(&Site::secure(&identity, usual).urls("/a"));
    folder.scrape("urls.txt").exits(1).says("left out its intermediate certificate");
    folder.write("issuer.pem", issuer);
    folder.scrape("--from-dlq failed.jsonl --cacert issuer.pem").exits(0);
}
