//! What a chain's first request and reply say about the pages before them, and about the list that they are part of.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use url::Url;

use super::counter::as_number;
use super::cursor::is_absent;
use super::parameter::Series;
use super::style::ParsedPage;
use crate::page::Selector;

/// Whether the job asks for a later page than the first, so that the site's count includes items that it never gives.
pub fn starts_in_the_middle(series: Series<'_>, url: &Url) -> bool {
    static POSITION: LazyLock<Regex> = LazyLock::new(|| {
        let names = r"p|paged?|page.{0,3}(?:number|no|offset|token)(?:\]|%5D)?|offset|start|skip|cursor|after";
        Regex::new(&format!(r"(?i)(?:[?&][_$]?(?:{names})=|/page/)([^&/?]*)")).expect("a valid pattern")
    });
    let is_later = |value: &Value| !is_absent(value) && as_number(value).is_none_or(|number| number > 1);
    series.current().is_some_and(|value| is_later(&value))
        || POSITION.captures_iter(url.as_str()).any(|found| is_later(&found[1].into()))
}

/// Whether the reply from `url` shows that another page comes before it. `page_zero` is the URL that such a page would have.
pub fn has_page_before(page: &ParsedPage<'_>, url: &Url, page_zero: &Url) -> bool {
    if page.headers.get_all("link").iter().any(|link| link.to_str().is_ok_and(|link| link.contains("prev"))) {
        return true;
    }
    if let Some(json) = page.document.as_json() {
        return names_page_before(json);
    }
    let links = |css| page.document.links(&Selector::parse_link(css).expect("a valid selector")).unwrap_or_default();
    !links("[rel~=prev], [rel~=previous]").is_empty() || (page_zero != url && links("a").contains(page_zero))
}

/// Arrays are not searched, because they hold the items.
fn names_page_before(json: &Value) -> bool {
    let says_so = |(name, value): (&String, &Value)| match name.to_lowercase().replace('_', "").as_str() {
        "first" | "isfirst" | "isfirstpage" => *value == false,
        "offset" | "skip" => as_number(value).is_some_and(|offset| offset > 0),
        name if name.trim_start_matches("has").starts_with("prev") && !name.contains("preview") => !is_absent(value),
        _ => names_page_before(value),
    };
    json.as_object().is_some_and(|members| members.iter().any(says_so))
}

/// Whether one of the reply's outermost arrays has this many values. If none has, the items are a selection from the
/// site's list or are nested in it, and the site's count is not theirs.
pub fn has_list_of(json: &Value, items: usize) -> bool {
    match json {
        Value::Array(values) => values.len() == items,
        Value::Object(members) => members.values().any(|value| has_list_of(value, items)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::Job;
    use crate::recipe::RequestTemplate;

    #[test]
    fn a_start_in_the_middle_is_told_from_a_page_size() {
        let series = Series { parameters: &[], request: &RequestTemplate::default(), job: &Job::default() };
        for (rest, expected) in [
            ("?per_page=100&page=1", false),
            ("?page[size]=50&offset=0&cursor=", false),
            ("?_page=3", true),
            ("?page%5Bnumber%5D=2", true),
            ("?after=k", true),
            ("page/4/", true),
        ] {
            let url = format!("http://a.test/{rest}").parse().unwrap();
            assert_eq!(starts_in_the_middle(series, &url), expected, "{rest}");
        }
    }

    #[test]
    fn only_a_member_outside_the_items_names_a_page_before() {
        for (reply, expected) in [
            (json!({"first": false}), true),
            (json!({"meta": {"prev_page": 0}}), true),
            (json!({"paging": {"hasPrevious": true}}), true),
            (json!({"first": true, "previous": null, "offset": 0, "preview": "a.png"}), false),
            (json!({"items": [{"previous": 5}]}), false),
        ] {
            assert_eq!(names_page_before(&reply), expected, "{reply}");
        }
    }
}
