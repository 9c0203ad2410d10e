use serde_json::json;

use super::*;

#[test]
fn a_grid_is_one_list_of_cards_and_a_sidebar_is_another() {
    let sidebar = repeat(3, "<li class=tip><h4><a href=/tip/#>Tip #</a></h4> <i>Brew it for # minutes, no more</i>");
    let suggestion = of(&format!(
        "{MENU}<aside><ul>{sidebar}</ul></aside>{}",
        repeat(3, &format!("<div class=row>{}</div>", cards(3)))
    ));
    assert_eq!(
        suggestion.flags(),
        "--each .card --select name=h3 --select price=.price --select link=a@href --type price=number"
    );
    assert_eq!(suggestion.rows.len(), 9);
    assert!(suggestion.preview().contains("3 items, such as \"Tip 1\": --each .tip"), "{}", suggestion.preview());
}

#[test]
fn a_list_that_is_repeated_for_small_screens_is_taken_once() {
    let both = |wide: &str, narrow: &str| {
        format!("<div class='d-none d-md-block'><div>{wide}</div></div><div class=d-md-none><div>{narrow}</div></div>")
    };
    let suggestion = of(&both(&cards(6), &cards(6)));
    assert_eq!(suggestion.rows.len(), 6);
    assert_eq!(suggestion.rows_on(&both(&cards(1), &cards(1))).as_array().unwrap().len(), 1);
    assert_eq!(of(&both(&cards(6), &cards(6)).replace("-none", "")).rows.len(), 12);
    assert_eq!(of(&both(&cards(6), &cards(6).replace("/p/", "/q/"))).rows.len(), 12);
}

#[test]
fn an_item_is_preferred_to_its_only_part_that_varies() {
    let items = repeat(8, "<div><div class=name>Tea #</div><p>A fine green tea from the spring harvest.</p></div>");
    assert_eq!(of(&items).row(7), json!({"name": "Tea 8"}));
}

#[test]
fn an_items_price_is_the_one_to_pay() {
    let amount = |text| format!("<span class='shop-Price-amount amount'><bdi><span>€</span>{text}</bdi></span>");
    let item = |price: &str| {
        format!(
            "<li class='product post-#'><a href=/p/#><img src=/#.jpg><h2>Tea #</h2><span class=price>{price}</span></a>"
        )
    };
    let on_sale = item(&format!("<del>{}</del> <ins>{}</ins>", amount("9,90"), amount("#,20")));
    let suggestion = of(&format!("<ul>{}{}</ul>", repeat(4, &item(&amount("#,50"))), repeat(2, &on_sale)));
    assert_eq!(
        Vec::from_iter(suggestion.rows.iter().map(|row| row["price"].to_string())),
        ["1.50", "2.50", "3.50", "4.50", "1.20", "2.20"]
    );
    assert_eq!(suggestion.rows[5]["old_price"].to_string(), "9.90");
    assert_eq!(suggestion.row(0)["image"], "http://shop.test/1.jpg");
}

#[test]
fn cents_that_only_styling_sets_apart_get_a_decimal_point() {
    let items = repeat(4, "<div class=offer><h3>Tea #</h3><p class=price>$<b>1,#00</b><span>99</span></p></div>");
    let suggestion = of(&items);
    assert_eq!(suggestion.rows[1]["price"].to_string(), "1200.99");
    assert_eq!(suggestion.rows_on("<div class=offer><p class=price>$<b>19</b></p></div>")[0]["price"], 19);
}

#[test]
fn generated_classes_and_placeholder_pictures_are_avoided() {
    let card = "<div class='Card_root__a1B2c css-9x8y7z'><img src='data:,' data-src=/#.jpg>\
                <div class='Card_title__Zx9Qp'>Green tea #</div><div class='sc-bdVaJa' data-testid=origin>Estate #</div></div>";
    let rebuilt =
        card.replace("a1B2c", "77abc").replace("Zx9Qp", "k3k3k").replace("9x8y7z", "1").replace("bdVaJa", "x");
    let rows = of(&repeat(5, card)).rows_on(&repeat(1, &rebuilt));
    assert_eq!(rows, json!([{"title": "Green tea 1", "origin": "Estate 1", "image": "/1.jpg"}]));
}

#[test]
fn a_forum_has_its_counts_and_dates_typed_and_its_headings_left_out() {
    let topic = "<li class=row><a class=topictitle href=/t/#>How long to steep tea #?</a> by <a class=username href=/u/#>ann#</a>\
                 <time datetime=2026-01-0#>Jan #</time><span class=replies>#0 replies</span></li>";
    let suggestion = of(&format!("<ul class=topics><li class=row>Topics</li>{}</ul>", repeat(6, topic)));
    let first = json!({
        "title": "How long to steep tea 1?", "link": "http://shop.test/t/1", "username_link": "http://shop.test/u/1",
        "username": "ann1", "date": "2026-01-01", "replies": 10,
    });
    assert_eq!((suggestion.rows.len(), suggestion.row(0)), (6, first));
    assert!(suggestion.flags().contains("--type date=date"));
}

#[test]
fn an_item_may_go_on_in_its_next_sibling() {
    let terms = of(&format!("<dl>{}</dl>", repeat(4, "<dt><a href=/w/#>Word #</a><dd>The meaning of word #")));
    assert_eq!(terms.row(1)["text"], "The meaning of word 2");
    let story = "<tr class=story><td>#.<td><a href=/s/#>A story about tea number #</a><tr><td colspan=2><span class=score>#0 points</span>";
    assert_eq!(of(&format!("<table>{}</table>", repeat(5, story))).row(1)["score"], 20);
}

#[test]
fn a_data_table_is_read_by_its_header() {
    let rows = repeat(5, "<tr><td><a href=/p/#>Tea #</a><td>00#<td>1,#00<td>March #, 2026");
    let suggestion = of(&format!("{MENU}<table class=stock><tr><th>Tea<th>Shelf<th>In stock<th>Added{rows}</table>"));
    assert_eq!(suggestion.flags(), "--table .stock --select link=a@href --type 'In stock=number' --type Added=date");
}

#[test]
fn a_feed_has_a_field_for_each_element() {
    let items = repeat(
        3,
        "<item><title>News #</title><link>http://a.test/#</link><pubDate>Mon, 05 Jan 2026 0#:00:00 GMT</pubDate></item>",
    );
    let suggestion = of(&format!("<rss><channel><title>Feed</title>{items}</channel></rss>"));
    assert_eq!(
        suggestion.row(0),
        json!({"title": "News 1", "link": "http://a.test/1", "pub_date": "2026-01-05T01:00:00Z"})
    );
}

#[test]
fn xml_may_have_its_items_and_its_text_at_the_top() {
    let items = repeat(6, "<tea><name>Green tea number #</name><price>$#.50</price></tea>");
    for start in ["", "<title>All green teas</title>green teas"] {
        assert_eq!(of(&format!("<?xml version=\"1.0\"?>{start}{items}")).value_of("each"), Some("tea"));
    }
}

#[test]
fn json_in_a_page_is_used_if_the_page_shows_no_list() {
    let state = format!(
        "{{\"menu\": [{0} null], \"shop\": {{\"teas\": [{0} {{}}]}}}}",
        repeat(6, r#"{"id": #, "name": "Tea #"},"#)
    );
    let script = format!("<script>track()</script><script>window.__STATE__ = {state};</script>");
    assert_eq!(of(&script).flags(), "--json-from 'script:contains(\"__STATE__\")' --each '$.shop.teas[*]'");
    assert_eq!(of(&(cards(6) + &script)).value_of("each"), Some(".card"));
    assert_eq!(like(&script, &["tea=Tea 3"]).row(0), json!({"tea": "Tea 1"}));
}

#[test]
fn examples_pick_their_list_and_may_come_from_the_page_around_it() {
    let reviews = repeat(3, "<div class=review><b>Reader #</b><p>Gave it # stars</p></div>");
    let body = format!("<h1>Spring teas</h1>{}<section>{reviews}</section>", cards(9));
    assert_eq!(like(&body, &["who=reader 2"]).flags(), "--each .review --select who=b");
    let suggestion = like(&body, &["cost=3.5", "kind=Spring teas", "url=http://shop.test/p/3"]);
    assert_eq!(suggestion.row(0).to_string(), r#"{"cost":1.50,"url":"http://shop.test/p/1","kind":"Spring teas"}"#);
}
