//! How a successful reply looks to the policy that decides whether it is a refusal, and the signs that it shows by itself.

use http::header::CONTENT_TYPE;
use serde_json::Value;
use url::{Position, Url};
use xxhash_rust::xxh3::xxh3_64;

use super::content::Content;
use super::fingerprint::{Body, SHORT_BODY};
use super::verdict::Plan;
use crate::page::errors::{has_empty_list, is_error_name, reports_error};
use crate::page::{is_closed, is_fragment};
use crate::policy::doubt::{Data, Fingerprint, Format, Look, Sign};
use crate::recipe::Visit;
use crate::recipe::crawl::has_same_path;
use crate::transport::http::body::Response;

/// The extensions of pictures, archives and other files that are never HTML.
const NEVER_HTML: &str = "7z apk avif bmp bz2 dmg docx epub exe flac gif gz heic ico iso jpeg jpg m4a mkv mov mp3 mp4 ogg \
                          parquet png pptx rar tar tgz tif tiff wav webm webp xlsx xz zip zst";

/// `plan` is `None` if nothing was extracted from the reply, or if it was rejected. Only a 2xx reply has a look.
pub fn look_of(visit: Visit<'_>, response: &Response, content: &Content<'_>, plan: Option<&Plan>) -> Option<Look> {
    if !(200..300).contains(&response.status) {
        return None;
    }
    let bytes = content.bytes;
    let mut body = body_of(response, bytes);
    body.fingerprint = content.fingerprint_as_sent.unwrap_or(body.fingerprint);
    let job = visit.key.0 as u32;
    if bytes.is_empty() && response.wire_len() > 0 {
        // It was too large to load, and so is like no other reply.
        body.fingerprint = Fingerprint { shape: 0, body: job, len: u32::MAX };
    }
    let data = plan.map_or(Data::NotAsked, |plan| data_of(visit, plan, body.format, bytes));
    // A rendered page is judged by the length that it was sent with.
    let is_short = body.fingerprint.len as usize <= SHORT_BODY || (body.is_short && bytes.len() > SHORT_BODY);
    let is_download = visit.step.downloads(visit.url());
    let sign = match body.format {
        Format::Html if is_download && promises_a_file(visit) => Some(Sign::WrongType),
        _ if data == Data::Answer => None,
        // An app that has its data in a script may show nothing but a notice such as "Just a moment".
        Format::Html if data == Data::Fields && bytes.len() > SHORT_BODY => None,
        Format::Html if is_download && body.looks_like_block_page && !visit.step.leads_on() => Some(Sign::WrongType),
        Format::Json if is_short && data != Data::Fields && is_error_message(bytes, data) => Some(Sign::ErrorMessage),
        _ => body.looks_like_block_page.then_some(Sign::BlockPage),
    };
    let is_indirect = visit.job.is_next_page() || sign.is_some() && has_left_its_page(visit);
    Some(Look {
        fingerprint: body.fingerprint,
        job,
        step: step_of(visit),
        format: body.format,
        data,
        sign,
        is_short,
        is_indirect,
        is_closed: (body.format == Format::Html && !is_fragment(bytes)).then(|| is_closed(bytes)),
        is_repeatable: false,
    })
}

fn body_of(response: &Response, bytes: &[u8]) -> Body {
    Body::read(bytes, response.headers.get(CONTENT_TYPE).map(|value| value.as_bytes()))
}

pub fn fingerprint_of(response: &Response, bytes: &[u8]) -> Fingerprint {
    body_of(response, bytes).fingerprint
}

/// The look of the reply to a request that a page has made in the browser.
pub fn look_of_resource(response: &Response, bytes: &[u8]) -> Option<Look> {
    let Body { format, fingerprint, is_short, looks_like_block_page } = body_of(response, bytes);
    let sign = match format {
        Format::Json => (is_short && is_error_message(bytes, Data::NotAsked)).then_some(Sign::ErrorMessage),
        _ => (format == Format::Html && looks_like_block_page).then_some(Sign::BlockPage),
    };
    let data = if sign.is_some() { Data::NotAsked } else { Data::Answer };
    let look = Look { fingerprint, format, data, sign, is_short, ..Look::default() };
    (200..300).contains(&response.status).then_some(look)
}

/// The query is left out, because a challenge page's often names the page that was asked for.
pub fn look_of_redirect(visit: Visit<'_>, to: &Url) -> Look {
    let place = xxh3_64(to[..Position::AfterPath].as_bytes()) as u32;
    let fingerprint = Fingerprint { shape: place, body: place, len: 0 };
    Look { fingerprint, job: visit.key.0 as u32, step: step_of(visit), format: Format::Redirect, ..Look::default() }
}

fn step_of(visit: Visit<'_>) -> u8 {
    xxh3_64(visit.step.name.as_bytes()) as u8
}

/// Whether the step looks for data in this page, and blank pages are not simply accepted.
fn expects_data(visit: Visit<'_>) -> bool {
    visit.step.extracts() && visit.step.records(visit.url()) && !visit.step.checks.allows_empty
}

/// Whether the step expects data, and the page has no items or only blank fields.
pub fn is_blank(visit: Visit<'_>, plan: &Plan) -> bool {
    let is_null = |name: &str| plan.null_fields.iter().any(|null| null == name);
    let extractor = &visit.step.extractor;
    let has_only_nulls =
        || extractor.names().next().is_some() && !extractor.has_open_fields() && extractor.names().all(is_null);
    expects_data(visit) && (has_no_items(plan) || has_only_nulls())
}

fn has_no_items(plan: &Plan) -> bool {
    plan.item_count == Some(0)
}

fn data_of(visit: Visit<'_>, plan: &Plan, format: Format, bytes: &[u8]) -> Data {
    if !is_blank(visit, plan) {
        return match plan.item_count {
            Some(1..) if visit.step.extractor.has_items() => Data::Answer,
            _ if expects_data(visit) => Data::Fields,
            _ => Data::NotAsked,
        };
    }
    let is_required = !visit.step.extractor.required.is_empty() && !plan.has_next_page();
    let is_empty_list =
        has_no_items(plan) && format == Format::Json && json(bytes).is_some_and(|it| has_empty_list(&it));
    if is_empty_list && !is_required { Data::Answer } else { Data::Blank }
}

fn json(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(bytes).ok()
}

/// Where nothing is extracted, an error takes the place of the data only if the reply has no other list or object.
fn is_error_message(bytes: &[u8], data: Data) -> bool {
    // This spares most replies the cost of being parsed.
    let may_be_error =
        [&b"rror"[..], b"\"ok\"", b"\"success\""].iter().any(|word| memchr::memmem::find(bytes, word).is_some());
    let Some(json) = may_be_error.then(|| json(bytes)).flatten() else { return false };
    let has_content = |(name, value): (&String, &Value)| {
        !is_error_name(name) && name != "extensions" && (value.is_array() || value.is_object())
    };
    reports_error(&json) && (data == Data::Blank || !json.as_object().into_iter().flatten().any(has_content))
}

fn promises_a_file(visit: Visit<'_>) -> bool {
    let names_a_file = |url: &Url| {
        let extension = url.path().rsplit_once('.').map_or("", |(_, extension)| extension);
        NEVER_HTML.split(' ').any(|known| known.eq_ignore_ascii_case(extension))
    };
    names_a_file(visit.url()) || Url::parse(&visit.job.url).is_ok_and(|url| names_a_file(&url))
}

/// A redirect to another scheme or host, or to the same path with a slash, still leads to the page that was asked for.
fn has_left_its_page(visit: Visit<'_>) -> bool {
    let first = visit.target.redirects().first().and_then(|redirect| Url::parse(&redirect.url).ok());
    first.is_some_and(|first| !has_same_path(&first, visit.url()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::tests::{Case, page};

    fn look(flags: &str, url: &str, body: &str) -> (Data, Option<Sign>) {
        let case = Case::new(flags, url);
        let look = match case.reply(page(body)) {
            Ok(_) => case.plan(page(body)).look,
            Err(error) => error.look,
        };
        look.map(|look| (look.data, look.sign)).unwrap()
    }

    #[test]
    fn an_empty_json_list_is_an_answer_and_an_error_is_not() {
        let each = "--each-json $.items[*] --select-json id=$.id";
        for (flags, body, want) in [
            (each, r#"{"items": [{"id": 1}], "errors": ["partial"]}"#, (Data::Answer, None)),
            (each, r#"{"items": [], "error": null}"#, (Data::Answer, None)),
            (each, r#"{"items": [], "errors": [{"message": "Throttled"}]}"#, (Data::Blank, Some(Sign::ErrorMessage))),
            (each, r#"{"message": "Later", "errors": []}"#, (Data::Blank, None)),
            ("-q", r#"{"error": "quota"}"#, (Data::NotAsked, Some(Sign::ErrorMessage))),
            ("-q", r#"{"ok": false, "retry": 5}"#, (Data::NotAsked, Some(Sign::ErrorMessage))),
            (each, r#"{"items": [], "error_message": "quota"}"#, (Data::Blank, Some(Sign::ErrorMessage))),
            ("-q", r#"{"error": "none", "data": [1]}"#, (Data::NotAsked, None)),
            ("--each-json $[*] --select-json id=$.id --require id", "[]", (Data::Blank, Some(Sign::Rejected))),
        ] {
            assert_eq!(look(flags, "http://a.test/", body), want, "{body}");
        }
    }

    #[test]
    fn a_blank_page_that_needs_javascript_is_rejected_unless_blank_pages_are_allowed() {
        let app = "<html><body><div id=root></div><script src=app.js></script>";
        assert_eq!(look("--select a=h1", "http://a.test/", app), (Data::Blank, Some(Sign::Rejected)));
        assert_eq!(look("--select a=h1 --allow-empty", "http://a.test/", app), (Data::NotAsked, None));
    }
}
