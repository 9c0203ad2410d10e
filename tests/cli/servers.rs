//! Against real programs from Debian: nginx-light, tinyproxy-bin, microsocks and prometheus.

use std::net::TcpStream;

use crate::support::tls::Identity;
use crate::support::*;

fn start(folder: &Folder, command: &str, port: &Port) -> Running {
    let mut server = folder.spawn(&format!("exec {command}"));
    wait_until("the server listens", || {
        assert!(!server.has_ended(), "`{command}` ended: {}{}", server.stdout(), server.stderr());
        TcpStream::connect(port.address).is_ok()
    });
    server
}

/// Fetches 300 pages from an nginx that allows 50 a second and refuses with `status`. Returns the refusals.
fn refusals_of_nginx(status: u16) -> usize {
    let port = Port::new();
    let folder = Folder::listing(&(0..300).map(|n| port.url(&format!("/{n}"))).collect::<Vec<_>>());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            {}
            access_log access.log;
            limit_req_zone $server_port zone=all:1m rate=50r/s;
            server {{
                listen {}; limit_req zone=all burst=10 nodelay; limit_req_status {status};
                location / {{ empty_gif; }}
            }}
        }}",
        temporary.concat(),
        port.address
    );
    folder.write("nginx.conf", config);
    let _nginx = start(&folder, "nginx -p \"$PWD\" -c nginx.conf -e error.log", &port);
    folder.scrape("urls.txt").exits(0);
    assert_eq!(folder.results().len(), 300);
    folder.text("access.log").matches(&format!("\" {status} ")).count()
}

#[test]
#[ignore = "needs nginx"]
fn the_pace_of_nginx_is_learned_from_429() {
    let refusals = refusals_of_nginx(429);
    assert!(refusals < 75, "{refusals}");
}

#[test]
#[ignore = "needs nginx"]
fn the_pace_of_nginx_is_learned_from_503() {
    let refusals = refusals_of_nginx(503);
    assert!(refusals < 150, "{refusals}");
}

/// A proxy that wants the login `me:right` serves `http` and `https` with it, and nothing without it.
fn check_proxy(scheme: &str, command: impl Fn(&Folder, &Port) -> String) {
    let (identity, port, dead) = (Identity::of("127.0.0.1"), Port::new(), Port::new());
    let (secure, plain) = (Site::secure(&identity, usual), Site::usual());
    let folder = Folder::listing(&[secure.urls("/a*20"), plain.urls("/a*20")].concat());
    folder.write("ca.pem", identity.pem());
    let _proxy = start(&folder, &command(&folder, &port), &port);
    let with = |password: &str| format!("--cacert ca.pem --proxy {scheme}://me:{password}@{}", port.address);

    for site in [&secure, &plain] {
        folder.scrape(&format!("{} {}", site.url("/a"), with("wrong"))).exits(3).says("login");
    }
    assert_eq!((secure.count(""), plain.count(""), folder.letters().len()), (0, 0, 0));

    folder.write("dead.txt", (0..10).map(|n| format!("https://{}/{n}\n", dead.address)).collect::<String>());
    folder.scrape(&format!("dead.txt urls.txt {FAST} --max-wait 0 {}", with("right"))).exits(1);
    assert_eq!(column(&folder.results(), "attempts"), ["1"; 40]);
    assert_eq!(column(&folder.letters(), "domain"), vec![dead.address.to_string(); 10]);
    assert!(secure.hits("").iter().chain(&plain.hits("")).all(|hit| hit.header("proxy-authorization").is_none()));
}

#[test]
#[ignore = "needs tinyproxy"]
fn tinyproxy_tunnels_with_a_login() {
    check_proxy("http", |folder, port| {
        let config = format!("Listen 127.0.0.1\nPort {}\nTimeout 60\nBasicAuth me right\n", port.address.port());
        folder.write("proxy.conf", config);
        "tinyproxy -d -c proxy.conf".into()
    });
}

#[test]
#[ignore = "needs microsocks"]
fn microsocks_tunnels_with_a_login() {
    for scheme in ["socks5", "socks5h"] {
        check_proxy(scheme, |_, port| format!("microsocks -i 127.0.0.1 -p {} -u me -P right", port.address.port()));
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let folder = Folder::new();
    folder.write("metrics.txt", crate::watching::metrics());
    folder.shell("promtool check metrics < metrics.txt").exits(0);
}
