use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// Each page's URL, `index URL` for a sitemap, and `error: ...` for a failure.
fn read(body: impl AsRef<[u8]>) -> Vec<String> {
    let describe = |entry: Result<SitemapEntry>| match entry {
        Ok(SitemapEntry::Page(url)) => url,
        Ok(SitemapEntry::Sitemap(url)) => format!("index {url}"),
        Err(error) => format!("error: {error:#}"),
    };
    entries(body.as_ref()).map_or_else(|error| vec![describe(Err(error))], |all| all.map(describe).collect())
}

#[test]
fn a_sitemap_gives_its_pages_and_not_their_images() {
    let xml = "\n<?xml version='1.0'?><?xml-stylesheet href='a.xsl'?><!-- hello --><urlset xmlns='urn:s'>
        <url><image:image><image:loc>i.png</image:loc></image:image><loc> http://a.test/?a=1&amp;b=&#50; </loc></url>
        <url><video:loc>v.mp4</video:loc><xhtml:link href='de'/><loc><![CDATA[http://a.test/?a&b]]></loc></url>
        <url><loc/></url><url><loc>http://a.test/?a=1&b=2;c&d</loc></url></urlset><script>a<b</script>";
    let want = ["http://a.test/?a=1&b=2", "http://a.test/?a&b", "http://a.test/?a=1&b=2;c&d"];
    assert_eq!(read(xml), want);
    assert_eq!(read(gzip(xml.as_bytes())), want);
    assert!(read("<urlset/>").is_empty());
}

#[test]
fn an_index_gives_sitemaps_under_any_prefix() {
    let xml = "<s:sitemapindex><s:sitemap><s:loc>http://a.test/1.xml</s:loc></s:sitemap></s:sitemapindex>";
    assert_eq!(read(xml), ["index http://a.test/1.xml"]);
}

#[test]
fn nested_joined_and_listed_sitemaps_are_read() {
    let set = |path: &str| format!("<urlset><url><loc>{path}</loc></url></urlset>");
    assert_eq!(
        read(format!("<sitemapindex>{}</sitemapindex><?xml version='1.0'?>{}", set("/1"), set("/2"))),
        ["/1", "/2"]
    );
    for sitemap in ["/post-sitemap.xml", "http://a.test/Sitemaps/2.xml.gz", "/sitemap.xml?page=2"] {
        assert_eq!(read(set(sitemap)), [format!("index {sitemap}")]);
    }
    for page in ["/sitemap", "/sitemap.html", "http://sitemap.test/data.xml"] {
        assert_eq!(read(set(page)), [page]);
    }
}

#[test]
fn feeds_give_their_items_links() {
    let rss = "<rss><channel><link>/home</link><image><link>/logo</link></image>
        <item><atom:link href='/self'/><guid>http://a.test/id</guid><link>/1</link></item>
        <item><guid>http://a.test/2</guid></item><item><guid isPermaLink='false'>http://a.test/3</guid></item>
        </channel></rss>";
    assert_eq!(read(rss), ["/1", "http://a.test/2"]);
    assert_eq!(read("<rdf:RDF><channel><link>/</link></channel><item><link>/1</link></item></rdf:RDF>"), ["/1"]);
    let atom = "<feed><link href='/home'/><entry><source><link href='/other'/></source><link rel='edit' href='/e'/>
        <link href='/1?a&amp;b'/></entry><entry><link rel='alternate' href='/2?a&b'/></entry></feed>";
    assert_eq!(read(atom), ["/1?a&b", "/2?a&b"]);
}

#[test]
fn a_text_sitemap_gives_its_urls() {
    let text = "\u{feff}\r\nhttp://a.test/1\r\n\r\nthe end\r\n HTTPS://a.test/2";
    assert_eq!(read(text), ["http://a.test/1", "HTTPS://a.test/2"]);
    assert_eq!(read(gzip(text.as_bytes())).len(), 2);
}

#[test]
fn the_declared_encoding_is_used() {
    let xml = "<urlset><url><loc>/é</loc></url></urlset>";
    let latin = format!("<?xml version='1.0' encoding='ISO-8859-1'?>{xml}");
    assert_eq!(read(encoding_rs::WINDOWS_1252.encode(&latin).0), ["/é"]);
    assert_eq!(read(format!("\u{feff}{xml}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), ["/é"]);
    assert_eq!(read(format!("<?xml version='1.0' encoding='UTF-16'?>{xml}")), ["/é"]);
}

#[test]
fn other_replies_are_no_sitemaps() {
    for body in ["", "Not found", "{\"a\":1}", "<!DOCTYPE html><html><body><br>", "<?xml version='1.0'?><Error/>", "<"]
    {
        assert!(read(body)[0].starts_with("error: it is not a sitemap"), "{body}");
    }
}

#[test]
fn a_cut_sitemap_gives_no_cut_url() {
    let found = read("<urlset>\n<url><loc>/1</loc></url>\n<url><loc>/2");
    assert_eq!(found, ["/1", "error: cannot read the sitemap past line 3: it is cut short"]);
}

#[test]
fn reading_stops_at_the_limit_on_unpacked_bytes() {
    let bomb = [gzip(b"<urlset>"), gzip(&b"<url><loc>/a</loc></url>".repeat(1000)).repeat(10_000)].concat();
    let found: Vec<_> = entries_within(&bomb[..], 50_000).unwrap().collect();
    assert!(found.len() < 2100);
    assert!(format!("{:#}", found.last().unwrap().as_ref().unwrap_err()).contains("unpacks to more than"));
}

#[test]
fn endless_text_and_nesting_are_refused() {
    let endless = || -> Bytes { Box::new(BufReader::new(io::repeat(b'a'))) };
    let mut xml = XmlSitemap::from_utf8(Box::new(b"<urlset>".chain(endless()))).unwrap();
    assert!(format!("{:#}", xml.next().unwrap().unwrap_err()).contains("more than 16 MiB"));
    assert!(format!("{:#}", text_lines(endless()).last().unwrap().unwrap_err()).contains("more than 16 MiB"));
    assert!(read("<urlset>".repeat(300))[0].contains("nested"));
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_markup_ends_with_at_most_one_error(xml in "<(urlset|feed)>(</?(url|loc|entry|link|urlset)/?>|[<>&;a]){0,12}") {
        let found = read(&xml);
        prop_assert!(found.iter().rev().skip(1).all(|entry| !entry.starts_with("error: ")));
    }
}
