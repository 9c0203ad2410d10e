//! Against real programs from Debian: nginx-light, tinyproxy-bin, microsocks, prometheus, wget and python3-django.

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

/// Starts nginx in `folder`, with `shared` in its `http` block and `own` in its one `server` block.
fn start_nginx(folder: &Folder, port: &Port, shared: &str, own: &str) -> Running {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ {} access_log access.log; {shared} server {{ listen {}; {own} }} }}",
        temporary.concat(),
        port.address
    );
    folder.write("nginx.conf", config);
    start(folder, "nginx -p \"$PWD\" -c nginx.conf -e error.log", port)
}

/// Fetches pages of 8 KiB from an nginx with these limits. Returns its refusals, and the limit that was learned.
fn fetch_from_nginx(pages: usize, limits: &str) -> (usize, Value) {
    let port = Port::new();
    let folder = Folder::listing(&(0..pages).map(|n| port.url(&format!("/page?{n}"))).collect::<Vec<_>>());
    folder.write("page", "x".repeat(8 << 10));
    let zones = "limit_req_zone $server_port zone=rate:1m rate=12r/s; limit_conn_zone $server_port zone=slots:1m;";
    let _nginx = start_nginx(&folder, &port, zones, &format!("root .; {limits}"));
    folder.scrape("urls.txt --summary summary.json").exits(0);
    assert_eq!(folder.results().len(), pages);
    let refusals = folder.text("access.log").lines().filter(|line| !line.contains("\" 200 ")).count();
    (refusals, folder.json("summary.json")["learned_limits"][port.address.to_string()].clone())
}

#[test]
#[ignore = "needs nginx"]
fn the_rate_limit_of_nginx_is_learned_however_it_refuses() {
    // Status 444 makes nginx close the connection without a reply.
    let with_burst = [429, 503, 403, 444].map(|status| format!("burst=10 nodelay; limit_req_status {status}"));
    let check = |limit: &str| {
        let (refusals, learned) = fetch_from_nginx(240, &format!("limit_req zone=rate {limit};"));
        // A client that learns nothing is refused nearly every page. The learned rate is tested on virtual time, because
        // its last value here depends on how busy the machine is.
        assert!(refusals < 120, "{limit}: {refusals} refusals, {learned}");
    };
    std::thread::scope(|scope| {
        with_burst.iter().map(String::as_str).chain([""]).for_each(|limit| _ = scope.spawn(move || check(limit)));
    });
}

#[test]
#[ignore = "needs nginx"]
fn the_connection_limit_of_nginx_is_learned() {
    // The slow transfer keeps each request in progress for much longer than a busy machine delays it.
    let (refusals, learned) =
        fetch_from_nginx(150, "limit_conn slots 3; limit_rate 20k; output_buffers 1 4k; postpone_output 0;");
    assert!(refusals < 50 && learned["concurrency"] == 3, "{refusals} refusals, {learned}");
}

#[test]
#[ignore = "needs nginx"]
fn nginx_continues_a_download_answers_304_and_takes_a_new_token() {
    use crate::downloads::{content, names_in};
    let (folder, port) = (Folder::new(), Port::new());
    folder.write("site/large.bin", content(1, 4 << 20));
    folder.write("site/small.bin", "one");
    // A request with a range is sent at full speed, and any other at 1 MB a second.
    let speeds = r#"map $http_range $speed { "" 1m; default 0; }"#;
    let guard = r#"root site; limit_rate $speed; if ($http_authorization != "new") { return 401; }"#;
    let _nginx = start_nginx(&folder, &port, speeds, guard);
    folder.write("urls.txt", [port.url("/large.bin"), port.url("/small.bin")].join("\n"));
    folder.write("token.txt", "Authorization: old");
    let words =
        "urls.txt --download dl --changes seen.db -H @token.txt --login-command 'echo Authorization: new > token.txt'";

    let running = folder.start(words);
    let has_state = || folder.path("dl").exists() && names_in(&folder, "dl").iter().any(|name| name.ends_with(".json"));
    wait_until("the download can be continued", has_state);
    running.kill();
    folder.scrape(words).exits(0);
    assert!(folder.bytes("dl/large.bin") == content(1, 4 << 20));
    folder.write("site/small.bin", "three");
    folder.scrape(&format!("{words} --overwrite")).exits(0);
    assert_eq!(
        (column(&folder.results(), "body_path"), folder.text("dl/small.bin")),
        (vec!["dl/small.bin".into()], "three".into())
    );
    for status in [401, 206, 304] {
        wait_until("nginx has logged the status", || folder.text("access.log").contains(&format!("\" {status} ")));
    }
}

/// The manual links to real hosts, so both programs send anything but loopback to a proxy that refuses it.
#[test]
#[ignore = "needs nginx, wget and python3.11-doc"]
fn a_crawl_of_pythons_manual_finds_the_pages_that_wget_finds() {
    let (folder, port, proxy) = (Folder::new(), Port::new(), Site::new(|_| Reply::status(403)));
    let _nginx = start_nginx(&folder, &port, "types { text/html html; }", "root /usr/share/doc/python3.11;");
    let (start, proxies) = (port.url("/html/index.html"), format!("http_proxy={0} https_proxy={0}", proxy.url("")));
    let run = |command: &str| folder.shell(&format!("{proxies} no_proxy=127.0.0.1 {command}"));
    run(&format!("wget --no-config -q -r -np -l inf -nH -P copy {start}"));
    // Debian ships the changelog only as a gzip file, so the links to it are broken.
    run(&format!("scrape {start} --crawl --no-body {FAST} -o pages.jsonl")).exits(1);
    assert_eq!(column(&folder.letters(), "url"), [port.url("/html/whatsnew/changelog.html")]);

    let copied = folder.shell("cd copy; find html -name '*.html'").exits(0).stdout;
    let mut pages = column(&folder.records("pages.jsonl"), "url");
    pages.retain(|url| url.ends_with(".html"));
    assert_eq!(pages, sorted(copied.lines().map(|path| port.url(&format!("/{path}"))).collect()));
    assert!(pages.len() > 500 && proxy.count("") == 0, "{} pages, {:?}", pages.len(), proxy.paths());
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

/// Django's admin with 60 groups, two to a page. Every fifteenth request ends all sessions.
const DJANGO_SITE: &str = r#"
import itertools, sys
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import make_server
import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test", ALLOWED_HOSTS=["127.0.0.1"], ROOT_URLCONF=__name__, STATIC_URL="/static/",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware", "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware", "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True, "OPTIONS": {
        "context_processors": ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"],
    }}],
)
django.setup()
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.core import management, wsgi
from django.urls import path

management.call_command("migrate", verbosity=0, skip_checks=True)
User.objects.create_superuser("ann", password="hush & é")
Group.objects.bulk_create(Group(name=f"group {n:02}") for n in range(60))
admin.site._registry[Group].list_per_page = 2
urlpatterns = [path("admin/", admin.site.urls)]
application = wsgi.get_wsgi_application()
requests = itertools.count(1)

def serve(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    if next(requests) % 15 == 0:
        Session.objects.all().delete()
    return application(environ, start_response)

make_server("127.0.0.1", int(sys.argv[1]), serve).serve_forever()
"#;

#[test]
#[ignore = "needs Django"]
fn the_admin_of_django_is_logged_in_to_again_and_again() {
    let port = Port::new();
    let folder =
        Folder::listing(&Vec::from_iter((1..=30).map(|page| port.url(&format!("/admin/auth/group/?p={page}")))));
    folder.write("admin_site.py", DJANGO_SITE);
    let django = start(&folder, &format!("/usr/bin/python3 admin_site.py {}", port.address.port()), &port);
    let logins = || django.stderr().matches("\"POST /admin/login/").count();
    let recipe = crate::docs::recipe_in("sessions.md", "A login form").replace("https://shop.example", &port.url(""));
    // Sessions end so often here that concurrent requests, which Django may reorder, could make a page look forbidden.
    let flags = "--per-domain 1 --each '#result_list tbody tr' --select name=th -o groups.csv";
    let command = format!("{} {flags}", recipe.trim());

    folder.write("password.txt", "wrong\n");
    folder.shell(&command).exits(3).says("refused the credentials");
    wait_until("the login is logged", || logins() > 0);
    assert_eq!(logins(), 1);

    folder.write("password.txt", "hush & é\n");
    folder.shell(&command).exits(0);
    assert_eq!(column(&folder.records("groups.csv"), "name"), Vec::from_iter((0..60).map(|n| format!("group {n:02}"))));
    assert!(logins() >= 3, "{}", django.stderr());

    folder.scrape(&format!("{} -d username=ann", port.url("/admin/login/"))).exits(1).says("use --login");
}
