//! A public site leads to no private address. A proxy on loopback plays the public site.

use crate::support::*;

/// A service on the user's own network, and a proxy whose pages lead to it: `/moved` at once, and `/` by way of `/next`.
fn sites() -> (Site, Site) {
    let inside = Site::usual();
    let admin = inside.url("/admin");
    let proxy = Site::new(move |hit| match hit.path.strip_prefix("http://shop.test").unwrap() {
        "/moved" => Reply::redirect(&admin),
        "/sitemap.xml" => Reply::page("text/xml", format!("<urlset><url><loc>{admin}</loc></url></urlset>")),
        "/" => Reply::html("<a href=/next>on</a>"),
        _ => Reply::html(format!("<a href={admin}>on</a>")),
    });
    (inside, proxy)
}

fn scrape(proxy: &Site, words: &str) -> String {
    format!("http_proxy={} no_proxy=127.0.0.1 scrape {words}", proxy.url(""))
}

#[test]
fn a_redirect_link_or_sitemap_needs_allow_private() {
    for words in ["/moved", "/moved --robots", "/ --next a", "/sitemap.xml --sitemap"] {
        let (inside, proxy) = sites();
        let folder = Folder::new();
        folder
            .shell(&scrape(&proxy, &format!("http://shop.test{words} -o results.jsonl")))
            .exits(1)
            .says("--allow-private");
        folder.shell(&scrape(&proxy, "--from-dlq failed.jsonl")).exits(1);
        assert_eq!(column(&folder.letters(), "class"), ["private_address"], "{words}");
        assert_eq!(inside.count(""), 0, "{words}");
        folder.shell(&scrape(&proxy, "--from-dlq failed.jsonl --allow-private")).exits(0);
        assert_eq!(inside.count("/admin"), 1, "{words}");
    }
}

#[test]
fn a_job_that_began_at_a_private_address_may_go_anywhere() {
    let (inside, proxy) = sites();
    let start = Site::new(|_| Reply::redirect("http://shop.test/"));
    Folder::new().shell(&scrape(&proxy, &format!("{} --next a", start.url("/")))).exits(0);
    assert_eq!(inside.paths(), ["/admin"]);
}

#[test]
fn a_letter_that_does_not_say_where_it_began_is_judged_by_its_start_url() {
    let (inside, proxy) = sites();
    let folder = Folder::new();
    folder.shell(&scrape(&proxy, "http://shop.test/ --next a -o results.jsonl")).exits(1);
    let mut letter = folder.letters().remove(0);
    assert_eq!(letter["lineage"].as_object_mut().unwrap().remove("began_at").unwrap(), "public");
    folder.write("failed.jsonl", format!("{letter}\n"));
    folder.shell(&scrape(&proxy, "--from-dlq failed.jsonl")).exits(1);
    assert_eq!(inside.count(""), 0);
}
