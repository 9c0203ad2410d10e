//! Names are resolved by a function here. A public address is only ever given to a proxy on loopback, which answers
//! for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use super::super::dns::{Resolver, Unresolved};
use super::*;
use crate::cli::{Config, resolve, typed};
use crate::job::AddressSpace::{Private, Public};
use crate::settings::Settings;

fn lookup(name: &str) -> Result<Vec<IpAddr>, Unresolved> {
    let private = IpAddr::from([127, 0, 0, 1]);
    let public = IpAddr::from([192, 0, 2, 1]);
    Ok(match name {
        "public.test" => vec![public],
        "mixed.test" => vec![private, public],
        _ => vec![private],
    })
}

/// Answers a SOCKS5 handshake for an IPv4 address, and returns that address.
fn accept_socks(stream: &mut TcpStream) -> String {
    let mut request = [0; 10];
    stream.read_exact(&mut request[..3]).and_then(|()| stream.write_all(&[5, 0])).unwrap();
    stream.read_exact(&mut request).and_then(|()| stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])).unwrap();
    IpAddr::from([request[4], request[5], request[6], request[7]]).to_string()
}

/// Returns a server's port, and an entry for each request: the address that its connection asked a SOCKS proxy for.
fn serve(is_socks: bool) -> (u16, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let sender = sender.clone();
            std::thread::spawn(move || {
                let address = if is_socks { accept_socks(&mut stream) } else { String::new() };
                for _ in BufReader::new(&stream).lines().map_while(Result::ok).filter(String::is_empty) {
                    sender.send(address.clone()).unwrap();
                    (&stream).write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
                }
            });
        }
    });
    (port, requests)
}

struct Run {
    settings: Settings,
    client: Client,
}

impl Run {
    fn new(proxy: Option<String>) -> Self {
        let flags = proxy.as_ref().map(|proxy| format!("--proxy {proxy}")).unwrap_or_default();
        let mut settings = resolve::settings(&Config::of(typed(&flags)).unwrap()).unwrap();
        let network = Arc::get_mut(&mut settings.network).unwrap();
        network.resolver = Resolver::new(lookup, 1);
        if proxy.is_none() {
            // The environment may name one.
            network.proxies = Default::default();
        }
        let options =
            ClientOptions { proxy: proxy.map(|_| 0), connect_timeout: Duration::from_secs(60), idle_per_origin: 8 };
        Self { settings, client: Client::new(options, None) }
    }

    async fn get(&self, host: &str, must_stay_public: bool) -> Result<AddressSpace, Class> {
        let url = &format!("http://{host}/").parse().unwrap();
        let config = &self.settings.usual.request;
        let request = Outgoing { method: Method::GET, url, body: None, config, must_stay_public };
        let sent = self.client.share().send(&self.settings.network, &request, HeaderMap::new).await;
        sent.map(|(_, space)| space).map_err(|error| error.failure.class)
    }
}

#[tokio::test]
async fn a_private_address_is_refused_even_if_a_connection_to_it_is_open() {
    let (port, requests) = serve(false);
    let run = Run::new(None);
    for host in ["inside.test", "127.0.0.1", "localhost"].map(|host| format!("{host}:{port}")) {
        assert_eq!(run.get(&host, false).await, Ok(Private));
        assert_eq!(run.get(&host, true).await, Err(Class::PrivateAddress));
    }
    assert_eq!(requests.try_iter().count(), 3);
}

#[tokio::test]
async fn a_socks_proxy_may_be_private_and_is_given_only_public_addresses() {
    let (port, requests) = serve(true);
    let run = Run::new(Some(format!("socks5://proxy.test:{port}")));
    assert_eq!(run.get("public.test", false).await, Ok(Public));
    assert_eq!(run.get("mixed.test", false).await, Ok(Private));
    assert_eq!(run.get("mixed.test", true).await, Ok(Public));
    for host in ["inside.test", "proxy.test", "127.0.0.1"] {
        assert_eq!(run.get(host, true).await, Err(Class::PrivateAddress), "{host}");
    }
    assert_eq!(Vec::from_iter(requests.try_iter()), ["192.0.2.1", "127.0.0.1", "192.0.2.1"]);
}

#[tokio::test]
async fn a_name_that_a_proxy_resolves_is_public() {
    let (port, requests) = serve(false);
    let run = Run::new(Some(format!("http://proxy.test:{port}")));
    assert_eq!(run.get("inside.test", true).await, Ok(Public));
    assert_eq!(run.get("127.0.0.1", true).await, Err(Class::PrivateAddress));
    assert_eq!(requests.try_iter().count(), 1);
}
