//! Recognises the page of one product, and finds its fields: in JSON-LD, microdata or Open Graph, or else as shown.

use std::collections::HashMap;

use serde_json::Value;

use super::dom::{Dom, HIDDEN, MENU, PRICE, RELATED, UNSHOWN};
use super::headline::{Headline, similarity};
use super::linked_data::{Thing, things};
use super::lists::List;
use super::price::{self, Price};
use super::{locate, names};
use crate::page::{NodeId, ROOT, Tag};
use crate::suggest::draft::Draft;
use crate::suggest::money;
use crate::suggest::words::{best, pattern, points};
use crate::text::value_text;

/// A shown price with this score is taken if the page says that it has a product, and with that one even if it does not.
const LIKELY: f32 = 2.0;
const CERTAIN: f32 = 4.25;
const STUDIED_NODES: NodeId = 30_000;
const STUDIED_PRICES: usize = 400;

const PRICE_PATHS: [&str; 5] =
    [".offers..price", ".offers..lowPrice", ".hasVariant..price", ".Offers..price", ".price"];

/// A selector, and the value that it finds.
type Found = (String, String);

/// The draft's score says how sure it is that the page is the product's: 3 if it says so, 2 if it looks so, and else 1.
pub fn draft(dom: &Dom, data: &Value, headline: &Headline, lists: &[List]) -> Option<Draft> {
    let thing = main_thing(data, headline);
    let in_data = |paths: &[&str]| thing.as_ref()?.field(paths);
    let scope = microdata_scope(dom, headline);
    let in_scope = |name: &str| property(dom, scope?, name);
    let buttons = buy_buttons(dom, lists);

    let stated = [
        in_data(&PRICE_PATHS),
        in_scope("price").or_else(|| in_scope("lowPrice")),
        ["product:sale_price:amount", "product:price:amount", "og:price:amount"].iter().find_map(|key| dom.meta(key)),
    ];
    let stated = Vec::from_iter(
        stated.into_iter().flatten().filter_map(|(css, text)| Some((css, money::stated_amount(&text)?))),
    );
    let offers = thing
        .iter()
        .flat_map(|thing| thing.all("..price"))
        .take(200)
        .filter_map(|it| money::stated_amount(&value_text(it)));
    let amounts = Vec::from_iter(stated.iter().map(|(_, amount)| *amount).chain(offers));
    let shown = shown_prices(dom, headline, lists, &buttons, &amounts);

    let is_typed = dom.meta("og:type").is_some_and(|(_, kind)| pattern!("(?i)product(.item)?$").is_match(&kind));
    let is_declared = thing.is_some() || scope.is_some() || is_typed || !stated.is_empty();
    let needed = if is_declared || buttons.len() == 1 { LIKELY } else { CERTAIN };
    let top = best(&shown, |price| price.score).filter(|price| price.score >= needed);
    let price = choose_price(dom, &stated, &amounts, &shown, top);
    if price.is_none() && thing.is_none() && scope.is_none() {
        return None;
    }

    let is_named = thing.as_ref().is_some_and(|it| similarity(&value_text(&it.value["name"]), &headline.text) > 0.5)
        || scope.zip(headline.element).is_some_and(|(scope, name)| dom.holds(scope, name))
        || is_typed;
    // A category may declare itself a product, with the range of its prices.
    let is_range = stated.iter().all(|(selector, _)| selector.contains("lowPrice"));
    let margin = if is_declared || (1..=2).contains(&buttons.len()) { 0.0 } else { 1.0 };
    let has_own_price = top.is_some_and(|price| price.score >= CERTAIN + margin);
    let score = if is_named && (!is_range || has_own_price) {
        3.0
    } else if has_own_price || (thing.is_some() && !is_range) {
        2.0
    } else {
        1.0
    };
    let mut draft = Draft { score, ..Draft::default() };
    let selector = |found: Option<Found>| found.map(|(selector, _)| selector);
    draft.select("name", selector(in_data(&[".name"])).or_else(|| headline.selector(dom)));
    draft.select("price", price);
    let details: [(&str, &[&str], &str, &str); 7] = [
        ("currency", &[".offers..priceCurrency"], "priceCurrency", "product:price:currency"),
        ("availability", &[".offers..availability"], "availability", "product:availability"),
        ("sku", &[".sku", ".offers..sku"], "sku", "product:retailer_item_id"),
        ("brand", &[".brand.name", ".brand"], "brand", "product:brand"),
        ("rating", &[".aggregateRating.ratingValue"], "ratingValue", ""),
        ("image", &[".image", ".image[0]", ".image..url"], "image", "og:image"),
        ("description", &[".description"], "description", "og:description"),
    ];
    for (name, paths, property, key) in details {
        draft.select(name, selector(in_data(paths).or_else(|| in_scope(property)).or_else(|| dom.meta(key))));
    }
    add_shown_details(dom, &mut draft, headline, lists);
    draft.has_field("name").then_some(draft)
}

/// Structured data wins, unless the page plainly shows another price: it may state the old one, or another variant's.
fn choose_price(
    dom: &Dom,
    stated: &[(String, f64)],
    offers: &[f64],
    shown: &[Price],
    top: Option<&Price>,
) -> Option<String> {
    let of_shown = |price: &Price| price::joined(dom, price.id, true).or_else(|| locate::on_page(dom, price.id, None));
    let first_stated = stated.first().map(|(selector, _)| selector.clone());
    let Some(top) = top else { return first_stated };
    if let Some((selector, _)) = stated.iter().find(|(_, amount)| money::is_same(*amount, top.amount)) {
        return Some(selector.clone());
    }
    let is_offered = |price: &Price| offers.iter().any(|&amount| money::is_same(amount, price.amount));
    let is_stated_current = shown.iter().any(|price| is_offered(price) && !price.is_old);
    let overrules = is_offered(top) || (top.score >= CERTAIN + 1.0 && !is_stated_current);
    if overrules || stated.is_empty() { of_shown(top).or(first_stated) } else { first_stated }
}

/// The prices on the page, scored also by where they are.
fn shown_prices(dom: &Dom, headline: &Headline, lists: &[List], buttons: &[NodeId], stated: &[f64]) -> Vec<Price> {
    let start = headline.element.map_or(ROOT, |id| id.saturating_sub(2000));
    let mut prices = Vec::from_iter(
        price::prices(dom, start..dom.tree.end(ROOT).min(start + STUDIED_NODES), ROOT).take(STUDIED_PRICES),
    );
    let kind = |price: &Price| (dom.path(price.id), dom.attribute(price.id, "class"));
    let mut repeats = HashMap::new();
    prices.iter().for_each(|price| *repeats.entry(kind(price)).or_insert(0) += 1);
    let nearness = |from: NodeId, to: NodeId, half: f32| {
        let gap = dom.span(to).start.abs_diff(dom.span(from).end).min(dom.span(from).start.abs_diff(dom.span(to).end));
        1.0 / (1.0 + gap as f32 / half)
    };
    for price in &mut prices {
        let id = price.id;
        let is_link = |outer: NodeId| {
            dom.attribute(outer, "href").is_some_and(|href| href.len() > 1 && !href.starts_with(['#', 'j']))
        };
        let to_headline = headline.element.map_or(0.3, |it| nearness(it, id, 300.0) * if it < id { 1.0 } else { 0.5 });
        let to_button = buttons.iter().take(3).map(|&button| nearness(id, button, 150.0)).fold(0.0, f32::max);
        price.score += 3.0 * to_headline
            + 1.5 * to_button
            + points([
                (stated.iter().any(|&amount| money::is_same(amount, price.amount)), 2.0),
                (dom.is_in(id, MENU), -2.0),
                (dom.is_in(id, RELATED), -3.0),
                (dom.lineage(id).take(6).any(is_link), -2.5),
                (repeats[&kind(price)] > 2, -1.5),
                (is_in_other_product(dom, lists, headline, id), -3.0),
            ]);
    }
    prices
}

/// Whether the node is in an item of a list whose items link to pages of their own.
fn is_in_other_product(dom: &Dom, lists: &[List], headline: &Headline, id: NodeId) -> bool {
    let is_other = |item| !dom.named_in("a", item).is_empty() && headline.element.is_none_or(|it| !dom.holds(item, it));
    lists.iter().any(|list| list.has_prices() && list.has_links() && list.item_of(dom, id).is_some_and(is_other))
}

fn buy_buttons(dom: &Dom, lists: &[List]) -> Vec<NodeId> {
    let says_buy = pattern!(
        r"add ?(to|2) ?(my |shopping )?(cart|bag|basket|trolley)|\bbuy( it)? now|in den (warenkorb|einkaufswagen)|au panier|",
        r"al carrito|a la cesta|al carrello|ao carrinho|\bcomprar\b|in winkel|do koszyka|do košíku|i varukorg|i kurv|",
        r"sepete ekle|в корзину|купить|купити|カートに|加入购物车|加入購物車|장바구니"
    );
    let is_buy_button = |&id: &NodeId| {
        let text =
            dom.short_text(id, 40) + &dom.attribute(id, "value").or(dom.attribute(id, "alt")).unwrap_or_default();
        !dom.is_in(id, RELATED) && (says_buy.is_match(&text.to_lowercase()) || says_buy.is_match(&dom.hints(id)))
    };
    let is_in_list =
        |id| lists.iter().any(|list| list.has_prices() && list.has_links() && list.item_of(dom, id).is_some());
    let controls = ["button", "input", "a"].into_iter().flat_map(|name| dom.named(name).iter().take(2000).copied());
    let shown = controls.filter(|&id| dom.attribute(id, "type").as_deref() != Some("hidden"));
    shown.filter(is_buy_button).filter(|&id| !is_in_list(id)).collect()
}

/// Of several products in JSON-LD, the page's own has the name that its headline shows.
fn main_thing<'a>(data: &'a Value, headline: &Headline) -> Option<Thing<'a>> {
    let mut products =
        things(data, &|kind| pattern!(r"\b(product|book|vehicle|car|software application)\b").is_match(kind));
    let likeness = |thing: &Thing| similarity(&value_text(&thing.value["name"]), &headline.text);
    if products.len() > 2 {
        products.retain(|thing| likeness(thing) > 0.6);
    }
    best(products, |thing| likeness(thing) + points([(thing.value.get("offers").is_some(), 0.5)]))
}

fn microdata_scope(dom: &Dom, headline: &Headline) -> Option<NodeId> {
    let of_type = |name| dom.select(&format!("[itemtype$='/{name}' i]"), None, ROOT, 200);
    let loose =
        || Vec::from_iter(dom.select(&has_property("price"), None, ROOT, 2).into_iter().map(|id| dom.tree.parent(id)));
    let mut scopes = Some(of_type("Product")).filter(|scopes| !scopes.is_empty()).unwrap_or_else(loose);
    let around_headline =
        scopes.iter().find(|&&scope| headline.element.is_some_and(|id| dom.holds(scope, id))).copied();
    scopes.retain(|&scope| !dom.is_in(scope, RELATED | MENU));
    around_headline.or(scopes.first().copied().filter(|_| scopes.len() == 1))
}

/// The selector for a property in microdata or RDFa.
fn has_property(name: &str) -> String {
    format!("[itemprop~={name}], [property={name}], [property='schema:{name}']")
}

fn property(dom: &Dom, scope: NodeId, name: &str) -> Option<Found> {
    let id = dom.select(&has_property(name), None, scope, 20).into_iter().find(|&id| !dom.is_in(id, RELATED))?;
    let attribute = ["content", "src", "href"].into_iter().find(|name| dom.attribute(id, name).is_some());
    let attribute = attribute.filter(|&it| it != "href" || dom.chars(id) == 0);
    let value = attribute.and_then(|name| dom.attribute(id, name)).map_or_else(|| dom.markup.text(id), String::from);
    let is_usable =
        !value.trim().is_empty() && (attribute.is_some() || !name.ends_with("rice") || price::is_plain(dom, id));
    Some((locate::on_page(dom, id, attribute).filter(|_| is_usable)?, value))
}

/// Adds the values that have a label or a telling class, from the part of the page after the headline.
fn add_shown_details(dom: &Dom, draft: &mut Draft, headline: &Headline, lists: &[List]) {
    let start = headline.element.unwrap_or(ROOT);
    let elements = dom.tree.elements(start..dom.tree.end(ROOT)).take(1500);
    let is_listed = |id| is_in_other_product(dom, lists, headline, id);
    let mut tries = 0..12;
    for id in elements.filter(|&id| dom.chars(id) > 0 && !dom.is_in(id, MENU | RELATED | UNSHOWN | HIDDEN | PRICE)) {
        let label = locate::label(dom, ROOT, id).filter(|&(_, value)| value == id && dom.chars(id) < 100);
        let by_label = label.and_then(|(label, _)| names::slug(&dom.markup.text(label)));
        let is_control = ["select", "input", "button"].iter().any(|name| !dom.named_in(name, id).is_empty());
        let class = dom.attribute(id, "class").unwrap_or_default();
        let by_class =
            pattern!("^(?:product[_-]+)?(sku|brand|description|availability|stock|origin|rating)$").captures(&class);
        let name = by_label
            .or(by_class.map(|found| found[1].to_owned()))
            .filter(|name| !draft.has_field(name) && !pattern!("price|quantity|qty").is_match(name));
        if let Some(name) = name.filter(|_| !is_control && dom.tag(id) != Tag::Button && !is_listed(id))
            && tries.next().is_some()
        {
            let is_new = |css: &String| draft.flags.iter().all(|(_, field)| !field.ends_with(&format!("={css}")));
            draft.select(&name, locate::on_page(dom, id, None).filter(|css| is_new(css) && !css.contains(":n")));
        }
    }
}
