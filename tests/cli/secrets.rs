//! Passwords, header values and cookies reach no other origin, file or message.

use crate::support::*;

/// `me:hush-login` and `me:hush-proxy` in base64.
const LOGINS: [&str; 2] = ["bWU6aHVzaC1sb2dpbg==", "bWU6aHVzaC1wcm94eQ=="];

#[test]
fn secrets_do_not_follow_a_redirect_to_another_origin() {
    let other = Site::usual();
    let away = other.url("/away");
    let site = Site::new(move |hit| Reply::redirect(if hit.path == "/" { "/home" } else { &away }));
    let flags = "-H 'X-Key: hush' -H 'Cookie: id=hush' -H 'Accept-Language: fr' -A mine";
    let outcome = Folder::new().scrape(&format!("http://me:hush-login@{}/ {flags}", site.address)).exits(0);
    assert_eq!(outcome.records()[0]["final_url"], other.url("/away"));
    let sent = |hit: &Hit| {
        let names = ["x-key", "cookie", "authorization", "accept-language", "user-agent"];
        names.map(|name| hit.header(name).unwrap_or("-")).join(", ")
    };
    assert_eq!(sent(&site.hits("/home")[0]), format!("hush, id=hush, Basic {}, fr, mine", LOGINS[0]));
    assert_eq!(sent(&other.hits("")[0]), "-, -, -, fr, mine");
    assert_eq!(other.hits("")[0].header("referer"), None);
}

#[test]
fn secrets_that_a_server_echoes_reach_no_file_or_message() {
    let proxy = Site::new(|hit| {
        let echo = format!("{:?}", hit.headers);
        match hit.path.rsplit('/').next() {
            Some("page") => {
                Reply::html("fine").header("X-Echo", &echo).header("Set-Cookie", "id=hush-renewed; Path=/page")
            }
            _ => Reply::status(500).header("Content-Type", "text/plain").body(echo),
        }
    });
    let urls = ["me:hush-login@site.test/page", "me:hush-login@site.test/error"].map(|rest| format!("http://{rest}"));
    let folder = Folder::listing(&urls);
    folder.write("cookies.txt", "site.test\tFALSE\t/\tFALSE\t0\tid\thush-cookie\n");
    let secrets = format!("-H 'X-Key: hush-key' --cookies cookies.txt --proxy http://me:hush-proxy@{}", proxy.address);
    let flags = "--max-retries 1 --no-breaker -v --include-headers --attempt-log log --summary s.json";
    let run = folder.scrape(&format!("urls.txt {FAST} {flags} {secrets}")).exits(1).says("<SECRET>");
    let report = folder.scrape("report --attempt-log log --html report.html").exits(0);
    let files = folder.files().into_iter().filter(|(name, _)| !name.ends_with(".txt"));
    let files = files.map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap()));
    for (name, text) in files.chain([("stderr".into(), run.stderr), ("the report".into(), report.stdout)]) {
        let text = text.replace("{\"url\":\"http://me:hush-login@", "");
        let leak = text.lines().find(|line| ["hush", LOGINS[0], LOGINS[1]].iter().any(|it| line.contains(it)));
        assert_eq!(leak, None, "in {name}");
    }
}

#[test]
fn a_secret_that_a_redirect_puts_in_a_url_is_struck() {
    let site = Site::new(|hit| if hit.path == "/" { Reply::redirect("/500/?key=hush-key") } else { usual(hit) });
    let folder = Folder::listing(&site.urls("/"));
    let flags = "--max-retries 1 --no-breaker -v --attempt-log log -H 'X-Key: hush-key'";
    let stderr = folder.scrape(&format!("urls.txt {FAST} {flags}")).exits(1).stderr;
    for text in [folder.text("failed.jsonl"), folder.text("log"), stderr] {
        assert!(text.contains("key=***") && !text.contains("hush"), "{text}");
    }
}

#[test]
fn a_mistake_in_a_secret_is_reported_without_it() {
    let folder = Folder::listing(&Site::usual().urls("/a"));
    for flags in ["-H 'Bearer hush'", "--proxy ftp://me:hush@proxy.test", "--proxy http://me:hush@proxy.test:99999"] {
        let stderr = folder.scrape(&format!("urls.txt {flags}")).exits(2).stderr;
        assert!(!stderr.contains("hush"), "{stderr}");
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let site = Site::new(|_| Reply::status(500).body("\x1b[2Jwiped"));
    let folder = Folder::listing(&[site.url("/\x1b[2J"), "junk \x1b[2J".into()]);
    let (run, report) = (folder.scrape(&format!("urls.txt {ONCE} -v")).exits(1), folder.scrape("report").exits(0));
    assert!(!run.stderr.contains('\x1b') && !report.stdout.contains('\x1b'));
}

#[test]
fn a_body_follows_a_redirect_only_within_its_site() {
    let proxy = Site::new(|hit| match hit.path.split_once("/to/") {
        Some((_, host)) => Reply::status(307).header("Location", &format!("http://{host}/")),
        None => usual(hit),
    });
    let folder = Folder::listing(&["api.a.test", "b.test"].map(|host| format!("http://www.a.test/to/{host}")));
    folder.scrape(&format!("urls.txt -d key=1 --proxy {}", proxy.address)).exits(1).says("another site");
    assert_eq!(proxy.hits("http://api.a.test")[0].body, "key=1");
    assert_eq!(proxy.count("http://b.test"), 0);
    assert_eq!(column(&folder.letters(), "class"), ["redirect"]);
}

#[test]
fn an_excerpt_lacks_the_cookies_that_the_site_renewed() {
    let site = Site::new(|hit| match &*hit.path {
        "/renew" => Reply::html("<b>1</b>").header("Set-Cookie", "id=hush/second"),
        path => Reply::status(path[1..].parse().unwrap())
            .header("Set-Cookie", &format!("id=hush{path}"))
            .body(format!("{} is now hush{path}", hit.header("cookie").unwrap()).replace('/', "\\/")),
    });
    let folder = Folder::listing(&site.urls("/renew /400 /200"));
    folder.write("cookies.txt", "127.0.0.1\tFALSE\t/\tFALSE\t0\tid\tfirst\n");
    folder.scrape(&format!("urls.txt --cookies cookies.txt -c 1 --block-pattern now {ONCE}")).exits(1);
    assert_eq!(column(&folder.letters(), "body_excerpt"), ["id=*** is now ***"; 2]);
}
