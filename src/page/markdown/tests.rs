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
        "<div class=highlight-py><div><table><td><pre><i class=lnt>1\n</i></pre><td><div><pre>if a &lt; b:\n    go()</table>",
        "<figure class='highlight py'><table><td class=gutter>1<td><pre>if a &lt; b:\n    go()</table>",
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
fn meaning_survives_in_an_element_and_in_an_article() {
    let math = "<math><semantics><mi>x</mi><annotation encoding=application/x-tex>\\frac{a_1}{b}&lt;c</annotation></semantics></math>";
    let katex = format!("So <span class=katex><span>{math}</span><span aria-hidden=true>a1b</span></span>.");
    for (html, expected) in [
        (
            "2<sup>31</sup> of H<sub>2</sub>O<sup><a href=/n>1</a></sup>",
            "2<sup>31</sup> of H<sub>2</sub>O[1](https://shop.test/n)",
        ),
        ("<code>2<sup>31</sup>7</code> 1<ins>5</ins>th", "`2^31 7` 1 5th"),
        ("Now <del>20 €</del><ins>15 €</ins>, <s> not ~9 </s>less", "Now ~~20 €~~ 15 €, ~~not \\~9~~ less"),
        ("Write &amp;lt; or <code>&amp;#60;</code>, R&amp;D\u{fdd2}", "Write \\&lt; or `&#60;`, R&D"),
        (
            "<ul><li><input type=checkbox checked> Boil<li><label><input type=checkbox>Pour</label></ul>",
            "- [x] Boil\n- [ ] Pour",
        ),
        ("<ul><li>Green</li> <ul><li>Sencha</ul><li>Black</ul>", "- Green\n    - Sencha\n- Black"),
        ("<ul><div><li>Green</li></div><div><ul><li>Sencha</ul></div></ul>", "- Green\n    - Sencha"),
        ("<div class=tabbed-labels><label>A</label></div><div class=tabbed-block>One.</div>", "**A**\n\nOne."),
        (&katex, "So $\\frac{a_1}{b}< c$."),
        ("<math display=block><msup><mn>2</mn><mn>31</mn></msup></math>", "$$2^{31}$$"),
        ("<math><msqrt><mn>2</mn></msqrt></math>", "$\\sqrt{2}$"),
        ("A <span class=MathJax>x2</span><script type=math/tex>x^2</script>", "A $x^2$"),
        ("A <span class=math>\\(x_1\\)</span>", "A $x_1$"),
        (
            "<h3><button aria-expanded=false aria-controls=a>Hot?</button></h3><div id=a hidden>Yes.</div>",
            "### Hot?\n\nYes.",
        ),
        (
            "<ul><li role=tab>pip<li role=tab>uv</ul><div role=tabpanel>One.</div><div role=tabpanel hidden>Two.</div>",
            "**pip**\n\nOne.\n\n**uv**\n\nTwo.",
        ),
        (
            "<div><button role=tab aria-controls=a>A</button><button role=tab aria-controls=b>B</button></div>\
             <div id=b style=display:none>Two.</div><div id=a>One.</div>",
            "**B**\n\nTwo.\n\n**A**\n\nOne.",
        ),
    ] {
        assert_eq!(element(html), expected);
        let prose = "<p>Green tea is steeped for two minutes, in water that has cooled a little.</p>".repeat(5);
        let article = main_content(&format!("<div>{prose}<section>{html}</section>{prose}</div>"));
        assert!(article.contains(expected), "{html}: {article}");
    }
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
fn all_sections_and_lists_of_a_main_element_are_kept() {
    let section = |name: &str, paragraphs| {
        let text =
            format!("<p>The {name} is described here, at length, so that a reader can follow.</p>").repeat(paragraphs);
        format!("<section><div><div><h2>On {name}</h2><div>{text}</div></div></div></section>")
    };
    let links = "<ul><li><a href=/a>Kettles</a><li><a href=/b>Cups</a></ul>";
    let long = section("rolling", 30);
    let short = section("picking", 1);
    for page in [
        format!("<main>{short}{long}{links}<aside>Advert</aside></main>"),
        format!("<main><article>{long}</article>{short}{links}</main>"),
        format!("<main>{}{long}{links}</main>", short.replace("<section", "<section class=related-work")),
        format!("<meta property=og:type content=article><main>{short}{long}{links}</main>"),
    ] {
        let markdown = main_content(&page);
        assert!(["On picking", "On rolling", "[Kettles]"].iter().all(|part| markdown.contains(part)), "{page}");
        assert!(!markdown.contains("Advert"));
    }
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
