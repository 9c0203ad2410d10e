//! `CSS`, `CSS@attr` and `CSS@html`: which elements, and what to take from each.

use std::cell::OnceCell;

use anyhow::{anyhow, ensure};
use cssparser::{ParseErrorKind, ToCss};
use ego_tree::iter::Edge;
use html5ever::serialize::{SerializeOpts, TraversalScope};
use scraper::selector::{Parser, Simple};
use scraper::{ElementRef, Node};
use selectors::SelectorList;
use selectors::parser::{ParseRelative, SelectorParseErrorKind};
use url::Url;

use super::budget::{Budget, TooComplex};
use super::document::Document;
use super::matching::matches;
use super::syntax::{check_size, marks};

const MAX_STEPS: usize = 50_000_000;
const MAX_OUTPUT_MIB: usize = 64;
/// Pseudo-classes whose answer depends on what comes later in the page.
const LOOKING_AHEAD: [&str; 5] = [":has(", ":last-", ":nth-last-", ":only-", ":empty"];

#[derive(Clone)]
pub struct CssQuery {
    selector: SelectorList<Simple>,
    take: Take,
    looks_ahead: bool,
}

#[derive(Clone)]
enum Take {
    Text,
    Markup,
    Attribute(String),
}

impl CssQuery {
    pub fn parse(expression: &str) -> anyhow::Result<Self> {
        check_size(expression)?;
        let separator = marks(expression).find(|mark| mark.byte == b'@' && mark.depth == 0);
        let (css, suffix) = expression.split_at(separator.map_or(expression.len(), |mark| mark.offset));
        ensure!(!css.starts_with('/'), "that looks like XPath; write a CSS selector, such as div.price or a@href");
        let selector = SelectorList::parse(&Parser, &mut cssparser::Parser::new(css), ParseRelative::No);
        let selector = selector.map_err(|error| match error.kind {
            ParseErrorKind::Custom(SelectorParseErrorKind::UnsupportedPseudoClassOrElement) => anyhow!(
                "that pseudo-class or pseudo-element is not supported; the text is taken by default, \
                 and an attribute with CSS@attr"
            ),
            _ => anyhow!("not a CSS selector; write one such as div.price, or a[rel=\"next\"]@href for an attribute"),
        })?;
        let canonical = selector.to_css_string();
        let looks_ahead = LOOKING_AHEAD.iter().any(|pseudo| canonical.contains(pseudo));
        Ok(Self { selector, take: Take::parse(suffix)?, looks_ahead })
    }
}

impl Take {
    /// `suffix` is empty, or starts with `@`.
    fn parse(suffix: &str) -> anyhow::Result<Self> {
        let Some(name) = suffix.strip_prefix('@') else { return Ok(Self::Text) };
        let name = name.trim().to_ascii_lowercase();
        let is_name = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "\"'>/=,".contains(c));
        ensure!(is_name, "@ must be followed by one attribute's name or html, at the very end, as in a@href");
        Ok(if name == "html" { Self::Markup } else { Self::Attribute(name) })
    }
}

/// A parsed page, and the budgets that all its fields share.
pub struct Reader<'a> {
    pub document: Document,
    url: &'a Url,
    base: OnceCell<Url>,
    steps: Budget,
    output: Budget,
}

impl<'a> Reader<'a> {
    pub fn new(markup: &str, url: &'a Url) -> Self {
        Self {
            document: Document::parse(markup),
            url,
            base: OnceCell::new(),
            steps: Budget::new(MAX_STEPS),
            output: Budget::new(MAX_OUTPUT_MIB << 20),
        }
    }

    /// Of a page that was cut short, this still gives a match that the rest could not have changed.
    pub fn first(&self, query: &CssQuery) -> Result<Option<String>, TooComplex> {
        let found = self.values(query).next();
        let is_complete = |element| matches!(query.take, Take::Attribute(_)) || self.document.holds_all_of(element);
        let is_final = !query.looks_ahead && found.as_ref().is_some_and(|(element, _)| is_complete(*element));
        if !is_final {
            self.document.check_whole()?;
        }
        self.check_budgets()?;
        Ok(found.map(|(_, value)| value))
    }

    pub fn all(&self, query: &CssQuery) -> Result<Vec<String>, TooComplex> {
        self.document.check_whole()?;
        let values = self.values(query).map(|(_, value)| value).collect();
        self.check_budgets()?;
        Ok(values)
    }

    fn check_budgets(&self) -> Result<(), TooComplex> {
        if self.output.is_overdrawn() {
            let why = format!("the fields come to more than {MAX_OUTPUT_MIB} MiB; select elements that do not nest");
            Err(TooComplex(why))
        } else if self.steps.is_overdrawn() {
            Err(TooComplex("the selectors take too many steps on this page; simplify them".into()))
        } else {
            Ok(())
        }
    }

    fn values<'b>(&'b self, query: &'b CssQuery) -> impl Iterator<Item = (ElementRef<'b>, String)> {
        let elements = matches(&self.document, &query.selector, &self.steps);
        elements.take_while(|_| !self.output.is_overdrawn()).filter_map(|element| {
            let value = match &query.take {
                Take::Text => self.text(element),
                Take::Markup => self.markup(element),
                Take::Attribute(name) => self.attribute(element, name)?,
            };
            Some((element, value))
        })
    }

    fn text(&self, element: ElementRef) -> String {
        let mut text = String::new();
        let mut hidden_by = None;
        for edge in element.traverse().take_while(|_| self.steps.spend(2)) {
            let (Edge::Open(node) | Edge::Close(node)) = edge;
            match (node.value(), edge) {
                _ if hidden_by == Some(node.id()) => hidden_by = None,
                _ if hidden_by.is_some() => {}
                (Node::Text(words), Edge::Open(_)) => text.push_str(words),
                (Node::Element(inner), _) if node != *element && is_hidden(inner.name()) => hidden_by = Some(node.id()),
                (Node::Element(inner), _) if parts_words(inner.name()) && !text.ends_with(' ') => text.push(' '),
                _ => {}
            }
        }
        self.output.spend(text.len());
        collapse_spaces(&text)
    }

    fn markup(&self, element: ElementRef) -> String {
        // `ElementRef::html` would escape the contents of `<noscript>`.
        let options = SerializeOpts { traversal_scope: TraversalScope::IncludeNode, ..Default::default() };
        let mut markup = Vec::new();
        html5ever::serialize(&mut markup, &element, options).expect("a vector takes any write");
        self.output.spend(markup.len());
        self.steps.spend(8 * element.descendants().count());
        String::from_utf8(markup).expect("serialised from strings")
    }

    fn attribute(&self, element: ElementRef, wanted: &str) -> Option<String> {
        // In SVG, names keep their capitals, and `xlink:href` is stored as `href`.
        let unprefixed = wanted.strip_prefix("xlink:").unwrap_or(wanted);
        let is_wanted = |name: &str| name == wanted || name.eq_ignore_ascii_case(unprefixed);
        let (_, value) = element.value().attrs().find(|(name, _)| is_wanted(name))?;
        let value = value.trim();
        self.output.spend(value.len());
        if !matches!(unprefixed, "href" | "src") || value.is_empty() {
            return Some(value.into());
        }
        self.output.spend(self.base().as_str().len());
        Some(self.base().join(value).map_or_else(|_| value.into(), String::from))
    }

    fn base(&self) -> &Url {
        self.base.get_or_init(|| {
            let mut page = self.url.clone();
            // These fail only on a URL that can have no login.
            let _ = page.set_username("");
            let _ = page.set_password(None);
            let mut bases = self.document.elements().filter(|element| element.value().name() == "base");
            let declared = bases.find_map(|base| base.attr("href")).and_then(|href| page.join(href).ok());
            declared.filter(|base| !base.cannot_be_a_base()).unwrap_or(page)
        })
    }
}

fn collapse_spaces(text: &str) -> String {
    let mut collapsed = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        collapsed.push_str(word);
        collapsed.push(' ');
    }
    collapsed.pop();
    collapsed
}

#[rustfmt::skip]
fn parts_words(element: &str) -> bool {
    matches!(element,
        "address" | "article" | "aside" | "blockquote" | "br" | "caption" | "dd" | "details" | "div" | "dl" | "dt"
        | "fieldset" | "figcaption" | "figure" | "footer" | "form" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "header"
        | "hr" | "legend" | "li" | "main" | "nav" | "ol" | "option" | "p" | "pre" | "section" | "summary" | "table"
        | "td" | "th" | "title" | "tr" | "ul")
}

fn is_hidden(element: &str) -> bool {
    matches!(element, "script" | "style" | "template" | "noscript" | "iframe")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url() -> Url {
        "https://me:hush@shop.test/tea/1".parse().unwrap()
    }

    fn all(expression: &str, markup: &str) -> Vec<String> {
        Reader::new(markup, &url()).all(&CssQuery::parse(expression).unwrap()).unwrap()
    }

    #[test]
    fn text_reads_as_it_is_shown() {
        let page = "<main> Tea&nbsp;&amp;\n <b>ca</b>ke<br>now<script>go()</script><style>p{}</style><p>4<p>5</main>";
        assert_eq!(all("main", page), ["Tea & cake now 4 5"]);
        assert_eq!(all("script", page), ["go()"]);
        assert_eq!(all("main b@html", page), ["<b>ca</b>"]);
    }

    #[test]
    fn matches_come_in_document_order_and_not_from_templates() {
        assert_eq!(all("p", "<template><p>0</template><table><td><p>2</td><p>1</table><p>3"), ["1", "2", "3"]);
        let list = "<ul><li>a<li class='x y'>b<li><i>c</i><li><!-- --></ul>";
        assert_eq!(all("li:nth-child(1), .y + li:has(i), li:empty:last-child", list), ["a", "c", ""]);
    }

    #[test]
    fn links_are_absolute_and_lack_the_pages_login() {
        let links = "<a href=' b '></a><a></a><a href=/c></a><a href='http://['></a><a href></a>";
        assert_eq!(all("a@HREF", links), ["https://shop.test/tea/b", "https://shop.test/c", "http://[", ""]);
        let based = "<img src=a.png alt=b.png><base target=x><base href=/img/>";
        assert_eq!([all("img@src", based), all("img@alt", based)].concat(), ["https://shop.test/img/a.png", "b.png"]);
    }

    #[test]
    fn a_quoted_or_escaped_at_sign_is_no_separator() {
        let page = "<a class=@lg href='mailto:a]@b.test'>write</a><svg viewBox='0 1'></svg>";
        assert_eq!(all("a[href$=']@b.test']", page), ["write"]);
        assert_eq!(all(r".\@lg@href", page), ["mailto:a]@b.test"]);
        assert_eq!(all("svg@viewBox", page), ["0 1"]);
    }

    #[test]
    fn a_page_cut_short_gives_only_what_the_rest_could_not_change() {
        let (url, page) = (url(), format!("<h1>Tea</h1><div id=a>more<p{}>", " b".repeat(10_000)));
        let reader = Reader::new(&page, &url);
        let first = |expression| reader.first(&CssQuery::parse(expression).unwrap()).ok();
        assert_eq!(["h1", "div@id"].map(first), [Some(Some("Tea".into())), Some(Some("a".into()))]);
        assert_eq!(["div", "h2", "h1:LAST-of-type"].map(first), [None, None, None]);
        assert!(reader.all(&CssQuery::parse("h1").unwrap()).is_err());
    }

    #[test]
    fn quadratic_matching_and_output_run_out_of_budget() {
        let url = url();
        for (expression, page, cause) in [
            ("h1 ~ p", "<p>".repeat(500), "steps"),
            ("p:nth-last-child(2n)", "<p>".repeat(15_000), "steps"),
            ("body:has(h1)", "<span>".repeat(1100), "steps"),
            ("div", "<div>some words".repeat(100), "MiB"),
            ("div@html", "<div>".repeat(100), "MiB"),
        ] {
            let reader = Reader { steps: Budget::new(50_000), output: Budget::new(5000), ..Reader::new(&page, &url) };
            let refusal = reader.all(&CssQuery::parse(expression).unwrap()).unwrap_err();
            assert!(refusal.0.contains(cause), "{expression}: {}", refusal.0);
        }
    }
}
