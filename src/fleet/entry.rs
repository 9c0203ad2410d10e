//! A job as a stream stores it.

use serde::{Deserialize, Serialize};

use super::{Stream, stream_of};
use crate::input::{Item, Past};
use crate::job::{Address, Job, Meta};

#[derive(Serialize, Deserialize)]
struct Entry {
    url: String,
    /// As the pusher named it, so that workers with another public suffix list agree on it.
    domain: String,
    source: String,
    #[serde(default, skip_serializing_if = "Meta::is_empty")]
    meta: Meta,
    #[serde(skip_serializing_if = "Option::is_none")]
    past: Option<Box<Past>>,
}

pub(super) fn encode(item: Item, domain: String) -> String {
    let Item { job: Job { url, meta, source }, past, .. } = item;
    serde_json::to_string(&Entry { url, domain, source, meta, past }).expect("an entry has only string keys")
}

/// The item and its domain. `None` if the text is no job of this stream.
pub(super) fn decode(stream: Stream, text: &str) -> Option<(Item, String)> {
    let Entry { url, domain, source, meta, past } = serde_json::from_str(text).ok()?;
    if stream_of(&domain) != stream || Address::of(&url).is_err() {
        return None;
    }
    Some((Item { job: Job { url, meta, source }, past, receipt: None }, domain))
}

pub(super) fn receipt(stream: Stream, id: &str) -> String {
    format!("{stream} {id}")
}

pub(super) fn place_of(receipt: &str) -> (Stream, &str) {
    receipt.split_once(' ').and_then(|(stream, id)| Some((stream.parse().ok()?, id))).expect("the receipt is ours")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_comes_back_whole_and_only_from_its_own_stream() {
        let meta = serde_json::from_str(r#"{"price": 1.50, "id": 12345678901234567890123}"#).unwrap();
        let job = Job { url: "a.test/é".into(), meta, source: "urls.txt:1".into() };
        let item = Item { job, past: Some(Box::default()), receipt: None };
        let (text, stream) = (encode(item.clone(), "a.test".into()), stream_of("a.test"));
        assert_eq!(decode(stream, &text), Some((item, "a.test".into())));
        assert_eq!([decode(stream + 1, &text), decode(stream, "{")], [None, None]);
    }
}
