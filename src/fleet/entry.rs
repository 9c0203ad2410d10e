//! A job as it is stored in a stream on the server.

use serde::{Deserialize, Serialize};

use super::{Stream, stream_of};
use crate::job::{Address, Job, JobKey, Lineage, Meta, is_default};
use crate::source::QueuedJob;
use crate::store::dead_letter::AttemptHistory;

#[derive(Serialize, Deserialize)]
struct StoredJob {
    url: String,
    /// The name that the pusher gave it, so that workers with another public suffix list agree on it.
    domain: String,
    source: String,
    #[serde(default, skip_serializing_if = "Meta::is_empty")]
    meta: Meta,
    #[serde(default, rename = "past", skip_serializing_if = "is_default")]
    history: AttemptHistory,
    #[serde(default, rename = "purpose", skip_serializing_if = "String::is_empty")]
    step: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    found_on: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lineage: Option<Box<Lineage>>,
}

pub(super) fn encode(queued: QueuedJob, domain: String) -> String {
    let QueuedJob { job: Job { url, meta, source, step, found_on, lineage }, history, .. } = queued;
    let entry = StoredJob { url, domain, source, meta, history, step, found_on, lineage };
    serde_json::to_string(&entry).expect("an entry has only string keys")
}

/// Returns the job and its domain, or `None` if the text is not a job of this stream.
pub(super) fn decode(stream: Stream, text: &str) -> Option<(QueuedJob, String)> {
    let StoredJob { url, domain, source, meta, history, step, found_on, lineage } = serde_json::from_str(text).ok()?;
    if stream_of(&domain) != stream || Address::of(&url).is_err() {
        return None;
    }
    Some((QueuedJob { history, ..Job { url, meta, source, step, found_on, lineage }.into() }, domain))
}

/// A job's key as the server's set of known jobs holds it.
pub(super) fn key_text(key: JobKey) -> String {
    format!("{:032x}", key.0)
}

/// Names an entry, so that it can be acknowledged later.
pub(super) fn receipt(stream: Stream, id: &str) -> String {
    format!("{stream} {id}")
}

pub(super) fn parse_receipt(receipt: &str) -> (Stream, &str) {
    receipt.split_once(' ').and_then(|(stream, id)| Some((stream.parse().ok()?, id))).expect("the receipt is ours")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_comes_back_whole_and_only_from_its_own_stream() {
        let meta = serde_json::from_str(r#"{"price": 1.50, "id": 12345678901234567890123}"#).unwrap();
        let lineage = Some(Box::new(Lineage { depth: 2, ..Lineage::default() }));
        let job = Job { url: "a.test/é".into(), meta, source: "urls.txt:1".into(), lineage, ..Job::default() };
        let queued = QueuedJob { history: AttemptHistory { attempts: 3, ..AttemptHistory::default() }, ..job.into() };
        let text = encode(queued.clone(), "a.test".into());
        let stream = stream_of("a.test");
        assert_eq!(decode(stream, &text), Some((queued, "a.test".into())));
        assert_eq!([decode(stream + 1, &text), decode(stream, "{")], [None, None]);
    }
}
