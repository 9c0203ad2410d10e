use proptest::prelude::*;

use crate::page::html::tests::sloppy_html;
use crate::page::tests::{rows, rows_as};

fn element(html: &str) -> String {
    rows("--select v=body@markdown", html)[0]["v"].as_str().unwrap().into()
}

fn main_content(html: &str) -> String {
    rows("--markdown", html)[0]["markdown"].as_str().unwrap().into()
}

#[test]
fn headings_lists_and_absolute_links() {
    let html = "<h2><a href=#tea>Tea</a><a href=#tea>¶</a></h2><ul><li><a href=cups>Cups</a><li><img alt=Pot src=data:, data-src=/p.png></ul>\
        <dl><dt>Term<dd><a href=javascript:go()>Meaning</a></dl><script>no</script><p hidden>no";
    let expected =
        "## Tea\n\n- [Cups](https://shop.test/tea/cups)\n- ![Pot](https://shop.test/p.png)\n\nTerm\n\nMeaning";
    assert_eq!(element(html), expected);
}

#[test]
fn code_keeps_its_indentation_however_it_is_highlighted() {
    for html in [
        "<pre><code class=language-py>if a &lt; b:\n    go()</code></pre>",
        "<div class=highlight-py><pre><span class=linenos>1</span>if a &lt; b:<br>&nbsp;   go()</pre></div>",
        "<pre data-language=py><div>if a &lt; b:</div><div>    go()</div><button>Copy</button></pre>",
        "<table><td class=linenos><pre>1\n2</pre><td><pre class=lang-py>\nif a &lt; b:\n    go()\n</pre></table>",
    ] {
        assert_eq!(element(html), "```py\nif a < b:\n    go()\n```", "{html}");
    }
}

#[test]
fn cells_that_span_keep_their_columns() {
    let html = "<table><caption>Teas</caption><tr><th colspan=2>a<th>b<tr><td rowspan=2>c<td>d|<td>e<tr><td>f</table>";
    assert_eq!(element(html), "Teas\n\n\n| a |  | b |\n| - | - | - |\n| c | d\\| | e |\n|  | f |  |");
}

#[test]
fn html_inside_a_feed_is_converted() {
    let feed = "<rss><description><![CDATA[<p>Some <b>tea</b>]]></description></rss>";
    assert_eq!(rows_as("--select v=description@markdown", "text/xml", feed)[0]["v"], "Some **tea**");
}

#[test]
fn an_article_loses_its_navigation_adverts_and_footer() {
    let sentence = "Green tea is steeped for two minutes, in water that has cooled a little.";
    for paragraphs in [1, 12] {
        let page = format!(
            "<nav><a href=/>Home</a></nav><div class=story>{}</div><div class=sidebar><a href=/ad>Buy</a></div><footer>Imprint",
            format!("<p>{sentence}</p>").repeat(paragraphs)
        );
        assert_eq!(main_content(&page), vec![sentence; paragraphs].join("\n\n"));
    }
}

#[test]
fn a_manual_keeps_its_title_notes_link_lists_and_code_comments() {
    let page = "<title>API</title><div class=menu>Menu</div><main><ul class=breadcrumbs><li>Docs</ul><h1>API</h1>\
        <section id=headers><pre><span class=comment># set</span></pre><aside class=note>Careful</aside>\
        <ul><li><a href=/a>A</a></ul></section><aside>On this page</aside><nav>Next</nav></main>";
    assert_eq!(main_content(page), "# API\n\n```\n# set\n```\n\nCareful\n\n- [A](https://shop.test/a)");
}

#[test]
fn deep_nesting_keeps_its_text_and_does_not_overflow_the_stack() {
    for tags in ["<blockquote>", "<ul><li>", "<table><td>", "<em>", "<div>"] {
        let page = format!("{}Tea", tags.repeat(1000));
        assert!(element(&page).contains("Tea") && main_content(&page).contains("Tea"), "{tags}");
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    /// `rows` compares the results of the two parsers.
    #[test]
    fn sloppy_html_converts_the_same_from_both_parsers(
        html in sloppy_html("main article div p a img b em code pre blockquote ul ol li table caption tr td th h1 br"),
    ) {
        let html = html.replace("tea ", "Tea, é`* and enough other words to be a paragraph. ");
        rows("--markdown --select-all parts=body *@markdown", &html);
    }
}
