//! `--login`.

use std::sync::Mutex;

use crate::support::*;

const FORM: &str = "<form action=/find><input name=q></form>\
    <form method=post action=/join><input name=user><input type=password name=pw><input type=password name=again></form>\
    <form method=post action=/session><input type=hidden name=token value='t&amp;1'><input name=user>\
    <input type=password name=pw></form>";

/// A site whose sessions last for `pages` pages. It also serves as a proxy. `refuse` answers a wrong password.
fn site(pages: usize, refuse: fn() -> Reply) -> Site {
    let pages_left = Mutex::new(Vec::new());
    Site::new(move |hit| {
        let cookies = hit.header("cookie").unwrap_or_default();
        let mut pages_left = pages_left.lock().unwrap();
        let session = cookies.split("; ").find_map(|pair| pair.strip_prefix("id=hush-session-")?.parse::<usize>().ok());
        match hit.path.trim_start_matches("http://shop.test").split('?').next().unwrap() {
            "/busy" if hit.earlier == 0 => Reply::status(429).header("Retry-After", "1"),
            "/busy" => Reply::redirect("/login"),
            "/login" if session.is_some() => Reply::html("You are logged in already"),
            "/login" => Reply::html(FORM).header("Set-Cookie", "token=1"),
            "/session" if hit.body == "token=t%261&user=ann&pw=hush+%C3%A9" && cookies == "token=1" => {
                pages_left.push(pages);
                Reply::redirect("/gone/home").header("Set-Cookie", &format!("id=hush-session-{}", pages_left.len() - 1))
            }
            "/session" => refuse(),
            "/gone/home" => Reply::status(404),
            path => match session.map(|session| &mut pages_left[session]).filter(|left| **left > 0) {
                Some(left) => {
                    *left -= 1;
                    usual(hit).body(format!("{path} {cookies}"))
                }
                None => Reply::redirect(&format!("/login?next={path}")),
            },
        }
    })
}

fn folder(urls: &[String], password: &str) -> Folder {
    let folder = Folder::listing(urls);
    folder.write("pw.txt", format!("{password}\r\n  \r\n"));
    folder
}

fn login(url: &str) -> String {
    format!("urls.txt --no-body --login {url} --login-field user=ann --login-field pw=@pw.txt")
}

#[test]
fn each_expiry_costs_one_login_and_no_file_holds_a_secret() {
    let site = site(40, || Reply::status(401));
    let urls = site.urls("/a*99 /400/");
    let folder = folder(&urls, "hush é");
    let flags = "-v --attempt-log log -H 'Content-Type: application/json'";
    let outcome = folder.scrape(&format!("{} {flags}", login(&site.url("/login")))).exits(1);
    assert_eq!(column(&folder.results(), "final_url"), sorted(site.urls("/a*99")));
    assert_eq!((site.hits("")[0].path.as_str(), site.count("/session")), ("/login", 3));
    assert_eq!(site.hits("/session")[0].header("content-type"), Some("application/x-www-form-urlencoded"));
    let files = folder.files().into_iter().filter(|(name, _)| name != "pw.txt").map(|(_, bytes)| bytes);
    assert!(!files.chain([outcome.stderr.into()]).any(|bytes| String::from_utf8_lossy(&bytes).contains("hush")));

    site.mend();
    folder.scrape("--from-dlq failed.jsonl").exits(2).says("user=<SECRET>");
    folder.scrape("--from-dlq failed.jsonl --login-field user=ann --login-field pw=@pw.txt").exits(0);
    folder.assert_accounts_for("results.jsonl", &urls);
}

#[test]
fn refused_credentials_are_tried_once() {
    let refusals: [fn() -> Reply; 4] = [
        || Reply::html(FORM),
        || Reply::redirect("/login?failed"),
        || Reply::status(403),
        || Reply::html("Wrong password"),
    ];
    for refuse in refusals {
        let site = site(100, refuse);
        let folder = folder(&site.urls("/a*30"), "wrong");
        folder.scrape(&login(&site.url("/login"))).exits(3).says("--login-field");
        assert_eq!((site.count("/session"), folder.results().len(), folder.letters().len()), (1, 0, 0));
    }
}

#[test]
fn a_login_goes_through_the_proxy_and_waits_when_it_is_told_to() {
    let proxy = site(1, || Reply::status(401));
    let folder = folder(&["http://shop.test/a".into(), "http://shop.test/b".into()], "hush é");
    folder.scrape(&format!("{} --proxy {}", login("http://shop.test/busy"), proxy.address)).exits(0);
    let hits = proxy.hits("");
    assert_eq!([&hits[0].path, &hits[1].path], ["http://shop.test/busy"; 2]);
    assert!((hits[1].at - hits[0].at).as_secs() >= 1);
    assert_eq!(column(&folder.results(), "final_url"), ["http://shop.test/a", "http://shop.test/b"]);
}

#[test]
fn credentials_are_sent_only_to_a_form_that_fits_on_the_same_site() {
    let proxy = Site::new(|hit| match &*hit.path {
        "http://shop.test/away" => Reply::html(FORM.replace("/session", "http://other.test/")),
        "http://shop.test/names" => Reply::html(FORM.replace("user", "email")),
        "http://shop.test/script" => Reply::html(FORM.replace("method=post", "")),
        "http://shop.test/moves" => Reply::html(FORM),
        "http://shop.test/session" => Reply::status(307).header("Location", "http://other.test/"),
        _ => usual(hit),
    });
    for (page, cause) in [
        ("away", "would go to http://other.test"),
        ("names", "asks for email, pw"),
        ("script", "needs a script"),
        ("none", "no password form"),
        ("moves", "would go to http://other.test"),
    ] {
        let words = format!("{} --proxy {}", login(&format!("http://shop.test/{page}")), proxy.address);
        folder(&["http://shop.test/a".into()], "hush").scrape(&words).exits(3).says(cause);
    }
    assert_eq!((proxy.count("http://shop.test/session"), proxy.count("http://other.test")), (1, 0));
}

#[test]
fn flags_that_cannot_log_in_are_refused() {
    let site = Site::usual();
    let folder = folder(&site.urls("/a"), "");
    folder.assert_refuses(&login(&site.url("/login")), "is empty");
    folder.assert_refuses(&format!("urls.txt --login {}", site.url("/login")), "--login-field");
    folder.assert_refuses("urls.txt --login-field a=b", "add --login");
}

#[test]
fn a_failed_csrf_check_names_login() {
    let page = format!("<style>{}</style>CSRF verification failed", "p{} ".repeat(200));
    let site = Site::new(move |_| Reply::status(403).body(page.clone()));
    let outcome = Folder::new().scrape(&format!("{} -d a=1", site.url("/"))).exits(1).says("--login");
    assert!(!outcome.stderr.contains("--user-agent"), "{}", outcome.stderr);
}
