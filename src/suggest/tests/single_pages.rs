use serde_json::json;

use super::*;

/// A product's page, among the other amounts that shops show.
fn product(head: &str, offer: &str) -> String {
    format!(
        "<title>Sencha | Tea shop</title>{head}<header><p>Free shipping over $50</p><a href=/cart>Cart: $12.00</a></header>\
         {MENU}<main><h1>Sencha</h1>{offer}<button>Add to cart</button><h2>You may like</h2><div>{}</div></main>",
        cards(8)
    )
}

fn linked_data(value: Value) -> String {
    format!("<script type=application/ld+json>{value}</script>")
}

#[test]
fn the_price_is_the_one_to_pay() {
    let graph = json!({"@graph": [{"@type": "WebSite"}, {"@type": "Product", "name": "Sencha", "offers": [{"price": "14.30"}]}]});
    let offers = json!([{"price": 99}, {"price": 14.30}]);
    for (head, offer) in [
        (linked_data(graph).as_str(), ""),
        (
            &linked_data(
                json!({"@type": "ProductGroup", "name": "Sencha", "hasVariant": [{"offers": {"price": 14.3}}]}),
            ),
            "",
        ),
        (&linked_data(json!({"@type": "Product", "name": "Sencha", "offers": offers})), "<p class=cost>$14.30</p>"),
        (
            &linked_data(json!({"@type": "Product", "offers": {"price": 20}})),
            "<p class=price><s>$20</s> <b>$14.30</b></p>",
        ),
        ("<meta property=og:type content=product><meta property=product:price:amount content=14.30>", ""),
        (
            "",
            "<div itemscope itemtype=https://schema.org/Offer><span itemprop=price content=14.30>14,30 €</span></div>",
        ),
        ("", "<p>RRP <span>$20.00</span><p>Our price: <span class=x>$14.30</span><p>You save <span>$5.70</span>"),
        (
            "",
            "<span class=old-price><span class=price>20,00 zł</span></span><span class=special-price><span class=price>14,30 zł</span></span>",
        ),
        ("", "<p>or 4 payments of <b>$3.58</b></p><div class=product-price><sup>$</sup>14<sup>30</sup></div>"),
        ("", "<div id=price-box><b>\n14\n</b> <sup>,30</sup> €</div>"),
        ("", "<div class=preis><span>14</span><span>,30</span> <span>€</span></div><small>143,00 € / kg</small>"),
    ] {
        let row = of(&product(head, offer)).row(0);
        assert_eq!((&row["name"], row["price"].as_f64()), (&json!("Sencha"), Some(14.3)), "{head}{offer}");
    }
}

#[test]
fn a_price_selector_holds_whether_or_not_the_product_is_on_sale() {
    let usual = product("", "<p class=price><span class='Price-amount'>$20</span></p>");
    let on_sale = product(
        "",
        "<p class=price><del><span class='Price-amount'>$20</span></del><ins><span class='Price-amount'>$14</span></ins></p>",
    );
    assert_eq!(of(&usual).rows_on(&on_sale)[0]["price"], 14);
    assert_eq!(of(&on_sale).rows_on(&usual)[0]["price"], 20);
}

#[test]
fn a_category_that_declares_itself_a_product_is_still_a_list() {
    let head = linked_data(json!({"@type": "Product", "name": "Teas", "offers": {"lowPrice": 1.5, "highPrice": 9.5}}));
    assert_eq!(of(&format!("{head}<h1>Teas</h1>{}", cards(9))).rows.len(), 9);
}

#[test]
fn labelled_facts_are_found_by_their_labels() {
    let facts = |before: &str| {
        product(
            "",
            &format!(
                "<p class=price>$4</p><table>{before}<tr><th>Origin<td>Japan</table><ul>{before}<li><b>UPC:</b> U77</ul>"
            ),
        )
    };
    assert_eq!(of(&facts("")).rows_on(&facts("<tr><th>Brand<td>Acme"))[0]["origin"], "Japan");
    let asked = like(&facts(""), &["upc=U77", "land=Japan"]);
    assert_eq!(asked.rows_on(&facts("<li>New")), json!([{"upc": "U77", "land": "Japan"}]));
}

#[test]
fn an_article_outweighs_its_comments_and_its_links_to_other_articles() {
    let text = repeat(
        6,
        "<p>Paragraph # says at some length that water for green tea should be well below boiling, or it turns bitter.",
    );
    let comments = repeat(9, "<li class=comment><b>Reader #</b><p>Thank you for advice number #, which helped.</p>");
    let head = linked_data(
        json!({"@type": "BlogPosting", "headline": "Brewing", "author": [{"name": "Ann"}], "datePublished": "2026-01-05"}),
    );
    let body = format!(
        "<article><h1>Brewing</h1><div>{text}</div></article><a rel=next href=/cups>Cups</a><ol>{comments}</ol>"
    );
    assert_eq!(of(&body).flags(), "--select title=h1 --markdown");
    let row = of(&(head + &body)).row(0);
    assert_eq!([&row["title"], &row["author"], &row["date"]], ["Brewing", "Ann", "2026-01-05"]);
    assert!(row["markdown"].as_str().unwrap().contains("Paragraph 6"));
}
