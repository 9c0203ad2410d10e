//! `--render`, with Debian's Chromium. A proxy on loopback plays every site, so nothing else can be reached.

use std::sync::{Mutex, MutexGuard};

use crate::support::shop::{as_json, field};
use crate::support::*;

const ITEMS: &str = "--each .item --select name=:scope";
/// `load(from)` gives the five items from that number on, of 20 in all.
const LIBRARY: &str = "const root = document.getElementById('root');
    const load = async (from, api = '') => (await (await fetch(`${api}/api?from=${from}`)).json()).items;
    const html = items => items.map(item => `<p class=item style='height:300px; margin:0'>${item.name}</p>`).join('');
    const show = items => root.insertAdjacentHTML('beforeend', html(items));";
const SCROLL: &str = "let from = 0; const end = document.body.appendChild(document.createElement('hr'));
    new IntersectionObserver(async seen => { if (seen[0].isIntersecting && from < 20) show(await load((from += 5) - 5, API)) })
        .observe(end);";

/// One browser at a time is enough for a small machine.
fn alone() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn app(script: &str) -> Reply {
    Reply::html(format!("<!doctype html><div id=root></div><script src=/library.js></script><script>{script}</script>"))
}

/// The path of a request to any host.
fn path(hit: &Hit) -> &str {
    &hit.path[hit.path.match_indices('/').nth(2).map_or(0, |(at, _)| at)..]
}

/// A proxy that answers with `own` if that has a reply, and else has the library and the API on every host.
fn web(own: impl Fn(&Hit) -> Option<Reply> + Send + Sync + 'static) -> Site {
    Site::new(move |hit| {
        own(hit).unwrap_or_else(|| match hit.number("from").filter(|_| path(hit).starts_with("/api")) {
            Some(from) => {
                let items = Vec::from_iter((from..20.min(from + 5)).map(|n| json!({"name": format!("Tea {n}")})));
                as_json(json!({"items": items})).header("Access-Control-Allow-Origin", "*")
            }
            None if path(hit) == "/library.js" => Reply::page("text/javascript", LIBRARY),
            None => Reply::status(404),
        })
    })
}

/// Each of these scripts is a page of shop.test, named by its place.
fn pages(scripts: &'static [&'static str]) -> impl Fn(&Hit) -> Option<Reply> {
    |hit| Some(app(scripts.get(path(hit)[1..].parse::<usize>().ok()?)?))
}

fn command(web: &Site, words: &str) -> String {
    format!("http_proxy={} no_proxy=127.0.0.1 TMPDIR=$PWD exec scrape {words} -o results.jsonl {FAST}", web.url(""))
}

fn names(folder: &Folder) -> Vec<String> {
    folder.results().iter().map(|record| field(record, "name")).collect()
}

fn teas(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("Tea {n}")).collect()
}

fn list(count: usize) -> Folder {
    Folder::listing(&Vec::from_iter((0..count).map(|n| format!("http://shop.test/{n}"))))
}

fn has_profile(folder: &Folder) -> bool {
    std::fs::read_dir(folder.path("."))
        .unwrap()
        .any(|it| it.unwrap().file_name().to_string_lossy().starts_with("scrape-browser"))
}

#[test]
fn flags_that_cannot_work_are_refused_before_any_request() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("page.html", "<h1>Tea</h1>");
    folder.write("chrome", "#!/bin/sh\necho Chromium 150.0.1.2");
    folder.shell("chmod +x chrome").exits(0);
    for (words, why) in [
        ("--render --browser ./none", "cannot use --browser ./none"),
        ("--browser /bin/true", "not that of Chrome"),
        ("--click '$.more'", "it must find an element"),
        ("--capture '('", "not a regular expression"),
        ("--capture /api", "add --each-json"),
        ("--render --download files", "use --body-dir or --markdown"),
        ("--browser ./chrome page.html --select a=h1", "a saved page is read as it is"),
    ] {
        folder.assert_refuses(&format!("{} {words}", site.url("/")), why);
    }
    folder.shell(&format!("PATH=${{PATH%%:*}} scrape {} --render", site.url("/"))).exits(2).says("--browser PATH");
    assert_eq!(site.count(""), 0);
}

#[test]
fn a_browser_that_cannot_start_stops_the_run_with_its_reason_and_loses_no_page() {
    let (site, folder) = (Site::usual(), Folder::new());
    folder.write("chrome", "#!/bin/sh\necho Chromium 150.0.1.2; echo '[1:FATAL] No usable sandbox' >&2");
    let words = format!("chmod +x chrome; TMPDIR=$PWD scrape {} --browser ./chrome -o results.jsonl", site.url("/"));
    folder.shell(&words).exits(3).says("No usable sandbox");
    assert!(folder.letters().is_empty() && !has_profile(&folder));
}

#[test]
#[ignore = "needs chromium"]
fn pages_are_read_once_they_have_settled() {
    const SCRIPTS: &[&str] = &[
        "load(0).then(show)",
        "setTimeout(() => setTimeout(() => load(0).then(show), 4000), 400)",
        "alert('Hello'); confirm('Sure?'); open('/popup'); load(0).then(show)",
        "setInterval(() => fetch('/ping?_=' + Date.now()), 100); setInterval(() => document.title = Date.now(), 20);
         setTimeout(() => load(0).then(show), 3000)",
        "let frames = 0; (function next() { ++frames < 20 ? requestAnimationFrame(next) : load(0).then(show) })()",
        "const worker = new Worker(URL.createObjectURL(new Blob([`fetch('${origin}/api?from=0').then(r => r.json()).then(postMessage)`])));
         worker.onmessage = ({data}) => show(data.items)",
        "load(0).then(items => root.attachShadow({mode: 'open'}).innerHTML = html(items))",
        "location.replace('/0')",
        "if (document.cookie) load(0).then(show); else { document.cookie = 'passed=1'; location.reload() }",
        "if (!localStorage.seen && !document.cookie) { localStorage.seen = 1; fetch('/moved').then(r => r.json()).then(it => show(it.items)) }",
        "if (!localStorage.seen) { localStorage.seen = 1; const image = new Image(); image.onload = () => load(0).then(show); image.src = '/a.png' }",
    ];
    let _alone = alone();
    let own = pages(SCRIPTS);
    let web = web(move |hit| if path(hit) == "/moved" { Some(Reply::redirect("/api?from=0")) } else { own(hit) });
    let folder = list(SCRIPTS.len());
    folder.shell(&command(&web, &format!("urls.txt --tabs 1 {ITEMS}"))).exits(0);
    for (n, script) in SCRIPTS.iter().enumerate() {
        let rows =
            Vec::from_iter(folder.results().into_iter().filter(|row| row["url"] == format!("http://shop.test/{n}")));
        assert_eq!(Vec::from_iter(rows.iter().map(|row| field(row, "name"))), teas(5), "{script}");
    }
    let count = |path: &str| web.count(&format!("http://shop.test{path}"));
    assert_eq!([count("/library.js"), count("/popup"), count("/a.png")], [1, 0, 0]);
    assert!(count("/ping") <= 20, "{} polls", count("/ping"));
    assert!(!has_profile(&folder));
}

#[test]
#[ignore = "needs chromium"]
fn feeds_are_whole_however_they_show_their_items() {
    const RECYCLED: &str = "Promise.all([0, 5, 10, 15].map(from => load(from))).then(batches => {
        const all = batches.flat(); root.style = 'height:600px; overflow:auto';
        root.innerHTML = '<div style=\"height:6000px; position:relative\">' + html(all.slice(0, 4)) + '</div>';
        const draw = () => { const first = Math.floor(root.scrollTop / 300);
            all.slice(first, first + 4).forEach((item, n) => Object.assign(root.firstChild.children[(first + n) % 4],
                {textContent: item.name, style: `position:absolute; height:300px; margin:0; top:${(first + n) * 300}px`})) };
        draw(); root.onscroll = () => setTimeout(draw, 900) })";
    const PAGER: &str = "let from = 0; const next = document.body.appendChild(document.createElement('a')); next.textContent = 'Next page';
        (next.onclick = async () => { root.innerHTML = html(await load(from)); next.hidden = (from += 5) == 20 })()";
    const REDRAWN: &str = "let all = []; const more = document.body.appendChild(document.createElement('button'));
        (more.onclick = async () => { all.push(...await load(all.length)); more.hidden = all.length == 20;
            root.innerHTML = all.map(item => `<p><b>${item.name}</b> of ${all.length}</p>`).join('') })()";
    let _alone = alone();
    let web = web(|hit| match path(hit) {
        "/redrawn" => Some(app(REDRAWN)),
        "/scroll" => Some(app(&format!("const API = ''; {SCROLL}"))),
        "/recycled" => Some(app(RECYCLED)),
        "/pager" => Some(app(PAGER)),
        "/form" => {
            let from: usize = hit.body.strip_prefix("from=").map_or(0, |from| from.parse().unwrap());
            let rows = String::from_iter(teas(20)[from..from + 5].iter().map(|name| format!("<tr><td>{name}")));
            let state = if from == 15 { "disabled" } else { "" };
            let form = format!("<form method=post><button name=from value={} {state}>More</button></form>", from + 5);
            Some(Reply::html(format!("<table><tr><th>name{rows}</table>{form}")))
        }
        _ => None,
    });
    for (words, count) in [
        (format!("scroll --scroll {ITEMS}"), 20),
        (format!("scroll --scroll --max-pages 2 {ITEMS}"), 10),
        ("scroll --scroll --capture /api --each-json '$.items[*]'".into(), 20),
        (format!("recycled --scroll {ITEMS}"), 20),
        (format!("pager --click 'a:contains(Next page)' {ITEMS}"), 20),
        ("redrawn --click button --each p --select name=b".into(), 20),
        ("form --click //button --table table".into(), 20),
    ] {
        let folder = Folder::new();
        folder.shell(&command(&web, &format!("http://shop.test/{words}"))).exits(0);
        assert_eq!(names(&folder), teas(count), "{words}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn each_route_of_an_application_is_a_page() {
    const ROUTER: &str = "(onhashchange = () => { const [, n] = location.hash.split('/');
        root.innerHTML = n ? `<h1>Tea ${n}</h1>` : [0, 1, 2].map(n => `<a href=#/${n}>Open</a>`).join('') })()";
    let _alone = alone();
    let web = web(|hit| (path(hit) == "/").then(|| app(ROUTER)));
    for words in [
        "http://shop.test/#/{0,1,2} --select name=h1",
        "http://shop.test/ --each a --detail :scope --detail-select name=h1",
    ] {
        let folder = Folder::new();
        folder.shell(&command(&web, &format!("{words} --tabs 1"))).exits(0);
        assert_eq!(sorted(names(&folder)), teas(3), "{words}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_pages_requests_are_retried_and_half_a_feed_is_a_dead_letter() {
    let _alone = alone();
    let web = web(|hit| match (path(hit), hit.earlier) {
        ("/", _) => Some(app(&format!("const API = 'http://api.test'; {SCROLL}"))),
        ("/api?from=0", 0) => Some(Reply::status(429).header("Retry-After", "4")),
        ("/api?from=5", 0) => Some(as_json(json!({"error": "Slow down"}))),
        ("/api?from=15", _) if !hit.mended => Some(Reply::status(500)),
        _ => None,
    });
    let folder = Folder::new();
    folder.shell(&command(&web, &format!("http://shop.test/ --scroll {ITEMS} --max-retries-5xx 2"))).exits(1);
    assert_has(&folder.letters()[0], json!({"class": "server_error", "url": "http://shop.test/"}));
    assert_eq!((web.count("http://api.test/api?from=15"), folder.results().len()), (3, 0));
    web.mend();
    folder.shell(&command(&web, "--from-dlq failed.jsonl")).exits(0);
    assert_eq!(names(&folder), teas(20));
}

#[test]
#[ignore = "needs chromium"]
fn a_block_page_with_status_200_is_not_recorded_and_a_blank_page_is() {
    let _alone = alone();
    let web = web(|hit| match (path(hit)[1..].parse::<usize>().ok()?, hit.earlier) {
        (6, 0) => Some(Reply::html("<h1>Bitte warten</h1>")),
        (9, _) => Some(Reply::html("<h1>Nichts gefunden</h1>")),
        (n, _) => Some(app(&format!("show([{{name: 'Tea {n}'}}])"))),
    });
    let folder = list(12);
    folder.shell(&command(&web, &format!("urls.txt --tabs 1 --per-domain 1 {ITEMS}"))).exits(0);
    let mut want = teas(12);
    want.remove(9);
    assert_eq!(sorted(names(&folder)), sorted(want));
}

#[test]
#[ignore = "needs chromium"]
fn each_hostile_page_is_one_dead_letter_and_harms_no_other() {
    let _alone = alone();
    let inside = Site::usual();
    let private = format!("fetch('{}')", inside.url("/admin"));
    let scripts = [
        ("for (;;);", "timeout"),
        ("const all = []; for (;;) all.push(new Array(1e6).fill(0.5))", "too_large timeout"),
        ("for (let n = 0; n < 1000; n++) root.append(document.createElement('iframe'))", "too_large timeout"),
        ("for (let n = 0; n < 1000; n++) fetch('/item?id=' + n)", "too_large"),
        ("root.textContent = 'x '.repeat(2e5)", "too_large"),
        (&private, "private_address"),
        ("location = 'file:///etc/passwd'; new WebSocket('ws://shop.test/')", "content"),
        ("load(0).then(show)", ""),
    ]
    .map(|(script, class)| (script.to_owned(), class));
    let served = scripts.clone();
    let web = web(move |hit| Some(app(&served.get(path(hit)[1..].parse::<usize>().ok()?)?.0)));
    let folder = list(scripts.len());
    folder
        .shell(&command(
            &web,
            &format!(
                "urls.txt --wait-for .item,#root:not\\(:empty\\) {ITEMS} --timeout 10s --max-body-size 100k --no-breaker"
            ),
        ))
        .exits(1);
    assert_eq!((names(&folder), folder.letters().len(), inside.count("")), (teas(5), scripts.len() - 1, 0));
    for letter in folder.letters() {
        let (script, classes) = &scripts[letter["url"].as_str().unwrap()[17..].parse::<usize>().unwrap()];
        assert!(classes.contains(letter["class"].as_str().unwrap()), "{script}: {letter}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn secrets_and_cookies_go_only_where_the_page_may_use_them() {
    let _alone = alone();
    let web = web(|hit| match &*hit.path {
        "http://shop.test/" => Some(app(
            "document.cookie = 'made=1'; fetch('http://bank.test/', {credentials: 'include'}); fetch('/private');
             fetch('/own', {method: 'POST', body: new Uint8Array([65, 0, 66]), headers: {'X-Seen': document.cookie}})
                 .then(() => root.innerHTML = '<a href=/next>on</a><iframe src=http://ads.test/frame></iframe>')",
        )),
        "http://shop.test/robots.txt" => Some(Reply::page("text/plain", "User-agent: *\nDisallow: /private")),
        "http://ads.test/frame" => {
            Some(Reply::html("<script>fetch('http://shop.test/forged', {method: 'POST'})</script>"))
        }
        "http://shop.test/next" => Some(Reply::html("<p>The end")),
        _ => None,
    });
    let folder = Folder::new();
    let cookies = ["#HttpOnly_shop.test session", "shop.test token", "bank.test account"].map(|cookie| {
        let (host, name) = cookie.split_once(' ').unwrap();
        format!("{host}\tFALSE\t/\tFALSE\t0\t{name}\t1\n")
    });
    folder.write("cookies.txt", cookies.concat());
    folder.shell(&command(&web, "http://shop.test/ --render --crawl --cookies cookies.txt -H 'X-Key: hush'")).exits(0);
    let sent = |url: &str| {
        let hit = &web.hits(url).into_iter().find(|hit| hit.path == url).unwrap_or_else(|| panic!("{url}"));
        (
            hit.header("x-key").is_some(),
            sorted(hit.header("cookie").unwrap_or_default().split("; ").map(String::from).collect()).join(" "),
        )
    };
    for url in ["http://shop.test/own", "http://shop.test/next"] {
        assert_eq!(sent(url), (true, "made=1 session=1 token=1".into()), "{url}");
    }
    for url in ["http://bank.test/", "http://ads.test/frame", "http://shop.test/forged"] {
        assert_eq!(sent(url), (false, String::new()), "{url}");
    }
    let own = &web.hits("http://shop.test/own")[0];
    assert_eq!((own.header("x-seen"), &*own.body), (Some("token=1; made=1"), "A\0B"));
    assert_eq!(web.count("http://shop.test/private"), 0);
}

#[test]
#[ignore = "needs chromium"]
fn a_cached_feed_is_read_again_offline_and_changes_are_seen_behind_a_fixed_page() {
    let _alone = alone();
    let web = web(|hit| match path(hit) {
        "/" => Some(app(&format!("const API = ''; {SCROLL}")).header("ETag", "\"same\"")),
        "/api?from=15" if hit.mended => Some(as_json(json!({"items": [{"name": "Mate"}]}))),
        _ => None,
    });
    let folder = Folder::new();
    let words = format!("http://shop.test/ --scroll {ITEMS} --overwrite");
    folder.shell(&command(&web, &format!("{words} --cache pages.warc.gz --screenshot shots"))).exits(0);
    let requests = web.count("");
    folder.shell(&command(&web, &format!("{words} --cache pages.warc.gz --screenshot shots --offline"))).exits(0);
    assert_eq!((names(&folder), web.count("")), (teas(20), requests));
    let picture = folder.bytes(folder.results()[0]["screenshot_path"].as_str().unwrap());
    assert!(picture[1..4] == *b"PNG" && u32::from_be_bytes(picture[20..24].try_into().unwrap()) >= 6000);

    folder.shell(&command(&web, &format!("{words} --changes seen.db"))).exits(0);
    web.mend();
    folder.shell(&command(&web, &format!("{words} --changes seen.db"))).exits(0);
    assert_eq!(names(&folder), ["Mate"]);
    assert!(web.hits("").iter().all(|hit| hit.header("if-none-match").is_none()));
}

#[test]
#[ignore = "needs chromium"]
fn a_killed_browser_is_replaced_and_none_outlives_a_killed_run() {
    let _alone = alone();
    let web = web(|hit| {
        Some(app(&format!("load(0).then(() => show([{{name: 'Tea {}'}}]))", path(hit)[1..].parse::<usize>().ok()?)))
    });
    let folder = list(40);
    let words = command(&web, &format!("urls.txt --tabs 2 {ITEMS}"));
    let processes =
        format!("grep -las 'user-data-di[r]={}' /proc/[0-9]*/cmdline | cut -d/ -f3", folder.path("").display());
    let running = folder.spawn(&words);
    web.wait_for("http://shop.test/api", 4);
    folder.shell(&format!("kill -9 $({processes})"));
    web.wait_for("http://shop.test/api", 16);
    running.kill();
    wait_until("the browser and its profile are gone", || {
        folder.shell(&processes).stdout.is_empty() && !has_profile(&folder)
    });
    folder.shell(&words).exits(0);
    assert_eq!(sorted(names(&folder)), sorted(teas(40)));
}

#[test]
#[ignore = "needs chromium"]
fn suggest_reads_the_rendered_page_and_the_data_that_it_fetched() {
    const SCRIPTS: &[&str] = &["load(0).then(show)", "show([0, 1, 2, 3, 4].map(n => ({name: 'Tea ' + n})))"];
    let _alone = alone();
    let web = web(pages(SCRIPTS));
    for (page, flag, name) in [(0, "--capture", "name"), (1, "--each .item", "text")] {
        let folder = Folder::new();
        let suggest = format!("http_proxy={} TMPDIR=$PWD scrape suggest http://shop.test/{page} --render", web.url(""));
        let suggested = folder.shell(&suggest).exits(0).says("Tea 4").prints(flag).stdout;
        folder.shell(&command(&web, suggested.trim().trim_start_matches("scrape"))).exits(0);
        assert_eq!(Vec::from_iter(folder.results().iter().map(|record| field(record, name))), teas(5));
    }
}
