//! Pages in the markup of common shops, forums and APIs, and the suggestions for them.

mod apis;
mod listings;
mod pagers;
mod single_pages;

use serde_json::Value;

use super::{Example, Page, Suggestion, suggest};

const MENU: &str =
    "<nav><ul><li><a href=/a>Green teas</a><li><a href=/b>Black teas</a><li><a href=/c>Pots and cups</a></ul></nav>";

fn page(path: &str, body: &str) -> Page {
    Page { body: Some(body.into()), ..Page::of_reply(format!("http://shop.test{path}").parse().unwrap(), b"") }
}

#[track_caller]
fn like(body: &str, examples: &[&str]) -> Suggestion {
    let examples = Example::parse_all(&Vec::from_iter(examples.iter().map(|it| it.to_string()))).unwrap();
    suggest(&page("/tea", body), &examples).unwrap()
}

#[track_caller]
fn of(body: &str) -> Suggestion {
    like(body, &[])
}

fn refusal(body: &str) -> String {
    suggest(&page("/tea", body), &[]).map(|suggestion| suggestion.flags()).unwrap_err().to_string()
}

/// `count` copies of `template`, with `#` as each one's number from 1.
fn repeat(count: usize, template: &str) -> String {
    (1..=count).map(|number| template.replace('#', &number.to_string())).collect()
}

fn cards(count: usize) -> String {
    repeat(count, "<div class=card><h3><a href=/p/#>Green tea #</a></h3><span class=price>$#.50</span></div>")
}

impl Suggestion {
    fn row(&self, index: usize) -> Value {
        self.rows[index].clone().into()
    }

    /// The rows that the same flags give on another page.
    fn rows_on(&self, body: &str) -> Value {
        let page = page("/other", body);
        self.best.clone().rows(&page, &page.document()).unwrap_or_default().into()
    }

    fn value_of(&self, flag: &str) -> Option<&str> {
        self.best.flags.iter().find(|(own, _)| *own == flag).map(|(_, value)| value.as_str())
    }
}

#[test]
fn a_page_without_data_gets_its_cause_and_what_to_try() {
    for (body, advice) in [
        (format!("{MENU}<h1>About us</h1><p>We sell tea.<footer>{MENU}</footer>").as_str(), "--like NAME=TEXT"),
        (&repeat(4, "<div class=field><label>Address line #</label><input></div>"), "found no list"),
        ("<html><h1>Verify you are human</h1>", "block page"),
        ("<form><input name=user><input type=password></form>", "--login URL"),
        ("<div id=root></div><script src=app.js></script>", "seems to need JavaScript"),
        (r#"{"errors": [{"message": "Throttled"}]}"#, "the JSON has no data"),
        (r#"{"results": [], "count": 0}"#, "the JSON has no data"),
        ("Only words.", "not HTML or JSON"),
        (" ", "is empty"),
    ] {
        assert!(refusal(body).contains(advice), "{body}: {}", refusal(body));
    }
}

#[test]
fn a_pages_control_characters_reach_neither_the_command_nor_the_preview() {
    let table = format!("<table><tr><th>Na\x1b[2Jme<th>Pr\u{202e}ice{}", repeat(4, "<tr><td>Tea\x07 #<td>$#.50"));
    let suggestion = of(&table);
    assert_eq!(suggestion.flags(), "--table table");
    assert!(!suggestion.preview().contains(['\x1b', '\x07', '\u{202e}']));
}

proptest::proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_markup_gives_rows_or_a_reason(
        parts in proptest::collection::vec(
            "<(div|li|tr|td|th|table|h1|p|del|sup|dt|dd|nav|é)( class=(price|next|é|a-1))?>|</(div|p|a|table)>|\
             <a href=\\?page=[1-3]>|[$€é1-3,. ]{1,5}|Next|<title>|<script>\\[",
            0..40,
        ),
        times in 1..4usize,
    ) {
        let examples = Example::parse_all(&["a=1".into()]).unwrap();
        for examples in [&examples[..], &[]] {
            if let Ok(suggestion) = suggest(&page("/", &parts.concat().repeat(times)), examples) {
                assert!(!suggestion.preview().is_empty() && shlex::split(&suggestion.flags()).is_some());
            }
        }
    }
}
