//! Finds where a listing says how many items it has.

use url::Url;

use super::dom::{Dom, MENU};
use super::link_words::{has_offset, page_number};
use super::lists::List;
use crate::page::{NodeId, ROOT};
use crate::suggest::words::pattern;

/// The element with a text such as "Showing 1–20 of 345 results", if this is the first page and the count is exact.
pub fn element(dom: &Dom, url: &Url, list: &List) -> Option<NodeId> {
    if page_number(url).is_some_and(|(number, _)| number > 1) || has_offset(url) {
        return None;
    }
    let counted = pattern!(
        r"^[^0-9]{0,25}1 ?(?:-|–|to|bis|à|a) ?([0-9]+) (?:of|von|sur|de|di|van|из) ([0-9][0-9,.]*)[^0-9+]{0,25}$|",
        r"^([0-9][0-9,.]*) (?:results|products|items|Ergebnisse|Produkte|résultats|produits|resultados|productos)(?: found)?\.?$"
    );
    let count = list.items.len();
    let is_total = |&id: &NodeId| {
        let text = dom.short_text(id, 70);
        counted.captures(&text).is_some_and(|found| {
            let total =
                found.get(2).or(found.get(3)).and_then(|it| it.as_str().replace([',', '.'], "").parse::<usize>().ok());
            let fits = found.get(1).map_or(!dom.is_in(id, MENU), |last| last.as_str().parse() == Ok(count));
            fits && total.is_some_and(|total| total > count) && list.item_of(dom, id).is_none()
        })
    };
    let last = list.items[count - 1];
    let near = (list.items[0].saturating_sub(1500)..list.items[0])
        .rev()
        .chain((dom.tree.end(last)..dom.tree.end(ROOT)).take(500));
    near.filter(|&id| dom.tree.node(id).is_element()).find(is_total)
}
