//! Proxies, played by sites: a request for an `http` URL is an ordinary one with the whole URL as its path.

use crate::support::*;

#[test]
fn a_banned_or_dead_proxy_costs_no_page_and_nothing_goes_direct() {
    let (site, good, banned, dead) = (Site::usual(), Site::usual(), Site::new(|_| Reply::status(403)), Port::new());
    let folder = Folder::listing(&site.urls("/a*60"));
    folder.write("proxies.txt", format!("# ours\n{}\n{}\n{}:me:pw\n", dead.url(""), banned.address, good.address));
    folder.scrape(&format!("urls.txt --proxy-file proxies.txt {FAST}")).exits(0);
    assert_eq!((site.count(""), good.count("")), (0, 60));
    assert_eq!(good.hits("")[0].header("proxy-authorization"), Some("Basic bWU6cHc="));
}

#[test]
fn a_silent_proxy_costs_no_page() {
    let (silent, good) = (Site::new(|_| Reply::Stall(Vec::new())), Site::usual());
    let folder = Folder::listing(&(0..40).map(|n| format!("http://site.test/a{n}")).collect::<Vec<_>>());
    let proxies = format!("--proxy {} --proxy {}", silent.url(""), good.url(""));
    folder.scrape(&format!("urls.txt {proxies} {FAST} --timeout 300ms")).exits(0);
    assert_eq!(folder.results().len(), 40);
}

#[test]
fn with_no_working_proxy_the_run_stops_and_blames_no_url() {
    let (site, dead, locked) = (Site::usual(), Port::new(), Site::new(|_| Reply::status(407)));
    let folder = Folder::listing(&site.urls("/a*5"));
    folder.scrape(&format!("urls.txt --proxy {}", locked.url(""))).exits(3).says("login");
    folder.scrape(&format!("urls.txt --proxy {} --max-offline 200ms", dead.url(""))).exits(3).says("--max-offline");
    assert_eq!((site.count(""), folder.letters().len()), (0, 0));
}

#[test]
fn a_tunnel_refused_with_401_or_407_is_the_login_and_with_502_the_site() {
    for (status, exit) in [(401, 3), (407, 3), (502, 1)] {
        let (site, proxy, folder) = (Port::new(), Site::new(move |_| Reply::status(status)), Folder::new());
        let login = format!("http://me:pw@{}", proxy.address);
        folder.scrape(&format!("https://{}/ {ONCE} --proxy {login}", site.address)).exits(exit);
        folder.shell(&format!("all_proxy={login} scrape https://{}/ {ONCE}", site.address)).exits(exit);
        assert_eq!(proxy.count(""), proxy.count(&site.address.to_string()));
    }
}

#[test]
fn a_401_through_a_proxy_is_the_sites_unless_its_challenge_is_the_proxys() {
    for (name, realm, exit) in [("Proxy", "x", 3), ("WWW", "Tinyproxy", 3), ("WWW", "shop", 1)] {
        let (name, challenge) = (format!("{name}-Authenticate"), format!("Basic realm=\"{realm}\""));
        let proxy = Site::new(move |_| Reply::status(401).header(&name, &challenge));
        Folder::new().scrape(&format!("http://site.test/ --proxy http://me:pw@{}", proxy.address)).exits(exit);
    }
}

#[test]
fn the_environment_names_a_proxy_and_its_exemptions() {
    let (site, proxy, folder) = (Site::usual(), Site::usual(), Folder::new());
    let command = format!("http_proxy={} scrape {}", proxy.url(""), site.url("/a"));
    folder.shell(&command).exits(0);
    assert_eq!((site.count(""), proxy.count("")), (0, 1));
    folder.shell(&format!("NO_PROXY=127.0.0.1 {command}")).exits(0);
    assert_eq!((site.count(""), proxy.count("")), (1, 1));
}

#[test]
fn a_rotating_gateway_is_retried_on_fresh_connections() {
    let gateway = Site::new(|hit| if hit.earlier < 2 { Reply::status(403) } else { usual(hit) });
    Folder::new().scrape(&format!("http://site.test/ --proxy {} --rotating-proxy {FAST}", gateway.url(""))).exits(0);
    assert_eq!(gateway.hits("").iter().map(|hit| hit.reused).collect::<Vec<_>>(), [0, 0, 0]);
}

#[test]
fn a_gateways_connection_is_not_used_again_after_a_403() {
    let gateway = Site::new(|hit| if hit.reused > 0 { Reply::status(403) } else { usual(hit) });
    let folder = Folder::listing(&(0..12).map(|n| format!("http://site.test/a{n}")).collect::<Vec<_>>());
    folder.scrape(&format!("urls.txt -c 1 --proxy {} --rotating-proxy {FAST}", gateway.url(""))).exits(0);
    assert_eq!(gateway.hits("").iter().map(|hit| hit.reused).max(), Some(1));
}

#[test]
fn a_bare_407_is_the_sites_until_there_is_nothing_else() {
    let proxy = Site::usual();
    let listing = |paths: &str| {
        let origin = proxy.url("");
        Folder::listing(&proxy.urls(paths).iter().map(|url| url.replace(&origin, "http://a.test")).collect::<Vec<_>>())
    };
    let command = format!("urls.txt -c 1 --proxy {}", proxy.url(""));
    let folder = listing("/a /407/*3 /b");
    folder.scrape(&command).exits(1);
    assert_eq!((folder.results().len(), column(&folder.letters(), "class")), (2, vec!["client_error".into(); 3]));
    listing("/a /407/*30").scrape(&command).exits(3).says("login");
}

#[test]
fn a_proxys_bad_certificate_is_not_the_sites() {
    let proxy = Site::secure(&tls::Identity::of("elsewhere.test"), usual);
    for url in ["http://site.test/", "https://site.test/"] {
        let folder = Folder::new();
        folder.scrape(&format!("{url} --proxy {} --max-offline 200ms", proxy.url(""))).exits(3).says("every proxy");
        assert_eq!(folder.letters().len(), 0);
    }
}

#[test]
fn a_proxy_that_hangs_up_on_every_domain_stops_the_run() {
    let proxy = Site::new(|_| Reply::raw(""));
    for scheme in ["http", "https"] {
        let folder = Folder::listing(&(0..4).map(|n| format!("{scheme}://site{n}.test/")).collect::<Vec<_>>());
        folder.scrape(&format!("urls.txt --proxy {} --max-offline 200ms", proxy.url(""))).exits(3).says("every proxy");
        assert_eq!(folder.letters().len(), 0);
    }
}
