//! Finds the prices that a page shows, and tells the one to pay from old prices, savings and shipping costs.

use std::ops::Range;

use super::dom::{Dom, HIDDEN, PRICE, STRUCK, UNSHOWN};
use super::marks::marks;
use crate::page::{NodeId, ROOT, Tag};
use crate::suggest::money;
use crate::suggest::words::{best, pattern, points};

/// A longer text is a sentence that mentions a price.
const MAX_CHARS: usize = 48;

pub struct Price {
    pub id: NodeId,
    pub amount: f64,
    /// How much its own markup and words say that it is the current price.
    pub score: f32,
    pub is_old: bool,
}

/// The element with an item's current price.
pub fn of_item(dom: &Dom, item: NodeId) -> Option<NodeId> {
    let nodes = dom.tree.descendants(item);
    let prices = Vec::from_iter(prices(dom, nodes.start..nodes.end.min(nodes.start + 500), item).take(6));
    // Some shops call a price the original one even where there is no other.
    let is_current =
        |price: &&Price| price.score > 0.0 || (prices.len() == 1 && price.is_old && !dom.is_in(price.id, STRUCK));
    best(prices.iter().filter(is_current), |price| price.score).map(|price| price.id)
}

/// The prices whose digits are among `nodes`. None is `scope` itself, or outside it.
pub fn prices(dom: &Dom, nodes: Range<NodeId>, scope: NodeId) -> impl Iterator<Item = Price> {
    let mut done = 0;
    nodes.filter(|&id| dom.chars(id) <= MAX_CHARS && has_digit(dom, id)).filter_map(move |text| {
        if text < done {
            return None;
        }
        let (id, text) = whole_price(dom, dom.tree.parent(text), scope)?;
        done = if money::amounts(&text).len() == 1 { dom.tree.end(id) } else { done };
        rate(dom, id, &text)
    })
}

/// The smallest element around `start` that has all the digits of its amount, and its currency if that is near.
fn whole_price(dom: &Dom, start: NodeId, scope: NodeId) -> Option<(NodeId, String)> {
    let mut found: Option<(NodeId, String)> = None;
    for id in dom.lineage(start).take(4).take_while(|&id| id != scope && !dom.is_in(id, UNSHOWN)) {
        let text = dom.short_text(id, MAX_CHARS);
        let Some((inner, shorter)) = &found else {
            found = Some((id, text));
            continue;
        };
        let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
        let adds_cents =
            !has_cents(shorter) && digits(&text) == digits(shorter) + 2 && dom.chars(id) <= dom.chars(*inner) + 7;
        let adds_currency =
            digits(&text) == digits(shorter) && !money::has_currency(shorter) && dom.chars(id) <= dom.chars(*inner) + 5;
        if dom.chars(id) > dom.chars(*inner) && (adds_cents || adds_currency) && money::amounts(&text).len() == 1 {
            found = Some((id, text));
        }
    }
    found.filter(|(id, text)| money::has_currency(text) || (dom.is_in(*id, PRICE) && is_bare_number(text)))
}

fn has_digit(dom: &Dom, id: NodeId) -> bool {
    dom.is_text(id) && dom.tree.content(id).contains(|c: char| c.is_ascii_digit())
}

fn has_cents(text: &str) -> bool {
    pattern!("[0-9][.,][0-9]{2}([^0-9]|$)").is_match(text)
}

fn is_bare_number(text: &str) -> bool {
    pattern!(r"^([^0-9]{0,12}: ?)?[0-9][0-9.,' ]*( ?[^0-9 %]{1,3}\.?)?$").is_match(text)
}

fn rate(dom: &Dom, id: NodeId, text: &str) -> Option<Price> {
    let amounts = money::amounts(text);
    let is_split = has_split_cents(dom, id);
    let digits = || text.replace(|c: char| !c.is_ascii_digit(), "").parse::<f64>().ok();
    let amount = if is_split { digits()? / 100.0 } else { *amounts.first()? };
    // A wrapper with other prices in it is named for all of them, as `price--on-sale` is.
    let own =
        dom.lineage(id).take(4).take_while(|&outer| dom.chars(outer) <= dom.chars(id) + 16 && is_alone(dom, outer, id));
    let hints: String = own.map(|outer| dom.hints(outer)).collect();
    let wording = format!("{} {text}", label(dom, id).unwrap_or_default()).to_lowercase();
    let is_old = dom.is_in(id, STRUCK)
        || pattern!(r"\b(old|was|list|basis|rrp|msrp|uvp|compare|original|before|previous|retail|ancien|antes)\b|oldprice|listprice|wasprice").is_match(&hints)
        || pattern!(r"\b(was|rrp|msrp|uvp|statt|list price|retail|originally|compare at|antes|avant)\b|старая|原价|定価").is_match(&wording);
    let is_other_amount = pattern!(
        r"\b(save|savings?|saved|shipping|delivery|postage|freight|instal+ments?|monthly|financ[a-z]*|price per|per unit|",
        r"coupon|fee|deposit|subtotal|minicart|basket|filter|tier|parcela[a-z]*|versand[a-z]*|ersparnis|economi[a-z]*)\b"
    );
    let is_other_wording = pattern!(
        r"\b(save|saving|off|both|together|shipping|delivery|postage|orders?|over|spend|under|payments?|instal+ments?|month|mo|apr|fee|",
        r"sparen|versand|livraison|ahorr[a-z]*|frete|juros|cart|basket)\b|[0-9] ?x |^[^0-9]*[+−-] ?.?[0-9]|",
        r"/ ?(1 |100 ?)?(kg|g|l|ml|oz|lb)\b|доставк|эконом|скидк|送料|运费"
    );
    let says_price = pattern!(r"\b(price|preis|prix|precio|prezzo|preço|prijs|pris|cena|now)\b|цена|价格|価格");
    let is_current = pattern!(r"\b(sales?|special|final|current|now|our|new|actual|offer|main|promo|discounted)\b");
    let letters = text.chars().filter(|c| c.is_alphabetic()).count();
    let score = points([
        (money::has_currency(text), 1.5),
        (dom.is_in(id, PRICE), 1.5),
        (pattern!("pric|preis|prix|prec|prez|prijs").is_match(&hints), 0.5),
        (says_price.is_match(&wording), 0.75),
        (is_current.is_match(&hints), 1.0),
        (dom.lineage(id).take(3).any(|outer| dom.tree.is_named(outer, "ins")), 1.0),
        (pattern!(r"\b(regular|excl?|excluding|net|netto|unit price)\b").is_match(&hints), -0.4),
        (pattern!(r"\b(ex|excl?|excluding)\b\.? ?(vat|tax|gst|btw)").is_match(&wording), -0.75),
        (pattern!(r"as low as|starting|\b(from|ab|desde)\b").is_match(&wording), -0.5),
        (is_old, -4.0),
        (is_other_amount.is_match(&hints), -3.0),
        (is_other_wording.is_match(&wording), -3.0),
        (letters > 16, -1.5),
        (amounts.len() > 1 && !is_split, -1.0),
        (pattern!("(our|your|sale|special) price").is_match(&wording), 0.5),
        (dom.is_in(id, HIDDEN), -1.25),
        (dom.tag(id) == Tag::Heading && letters > 4, -2.0),
    ]);
    (amount > 0.0).then_some(Price { id, amount, score, is_old })
}

/// The words before a price, if they are on its line or end in a colon.
fn label(dom: &Dom, price: NodeId) -> Option<String> {
    let id = (price.saturating_sub(12)..price).rfind(|&id| dom.is_text(id)).filter(|&id| dom.chars(id) < 40)?;
    let line =
        |id| dom.lineage(id).take(6).find(|&outer| dom.tag(outer).separates_words() && dom.tag(outer) != Tag::Cell);
    let text = dom.tree.content(id).trim().to_owned();
    (!text.contains(|c: char| c.is_ascii_digit()) && (text.ends_with(':') || line(id) == line(price))).then_some(text)
}

/// Whether `outer` has no digits besides those of the price.
fn is_alone(dom: &Dom, outer: NodeId, price: NodeId) -> bool {
    !dom.tree.descendants(outer).take(60).any(|id| !dom.holds(price, id) && has_digit(dom, id))
}

/// Whether only styling sets the cents apart from the rest, as in `$19<sup>99</sup>`.
fn has_split_cents(dom: &Dom, id: NodeId) -> bool {
    let numbers = Vec::from_iter(dom.tree.descendants(id).take(100).filter(|&id| has_digit(dom, id)));
    let [_, cents] = numbers[..] else { return false };
    !has_cents(&dom.markup.text(id)) && pattern!("^[^0-9]*[0-9]{2}[^0-9%]*$").is_match(&dom.tree.content(cents))
}

/// For a price whose cents have no decimal mark, an XPath that puts one in. CSS would give 1999 for 19.99.
pub fn joined(dom: &Dom, id: NodeId, is_on_page: bool) -> Option<String> {
    if !has_split_cents(dom, id) {
        return None;
    }
    let name_of = |id| marks(dom, id).into_iter().find(|mark| mark.css.starts_with(['.', '#']) && mark.is_telling());
    let mut wrappers = dom.lineage(id).take(5).take_while(|&outer| is_alone(dom, outer, id));
    let (holder, css) = wrappers.find_map(|outer| Some((outer, name_of(outer)?.css)))?;
    let (attribute, name) = css.strip_prefix('.').map_or(("id", &css[1..]), |class| ("class", class));
    let place = if is_on_page { dom.select(&css, None, ROOT, 9).iter().position(|&it| it == holder)? + 1 } else { 1 };
    let start = if is_on_page { "" } else { "." };
    let element = format!(r#"({start}//*[contains(concat(" ",@{attribute}," ")," {name} ")])[{place}]"#);
    let texts = format!(r#"({element}//text()[translate(.,"0123456789","")!=.])"#);
    let part = |place| format!(r#"translate(normalize-space({texts}[{place}]),"., €","")"#);
    Some(format!(r#"concat({},substring(".",1,count({texts}[2])),{})"#, part(1), part(2)))
}

/// Whether the element's text is one amount that can be read as it is.
pub fn is_plain(dom: &Dom, id: NodeId) -> bool {
    money::amounts(&dom.short_text(id, MAX_CHARS)).len() == 1 && !has_split_cents(dom, id)
}
