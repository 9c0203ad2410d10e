//! The requests that a page makes and the replies that it gets, and their form in the DevTools protocol.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::job::GroupBy;
use crate::transport::http::FetchError;

/// Makes the requests of one page. Dropping a future gives its request up.
pub trait Network: Send + Sync {
    fn fetch(self: Arc<Self>, request: PageRequest)
    -> Pin<Box<dyn Future<Output = Result<PageReply, NoReply>> + Send>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum ResourceType {
    Document,
    Script,
    Stylesheet,
    /// The browser asks for a permission of CORS.
    Preflight,
    #[serde(alias = "XHR", alias = "Fetch")]
    Data,
    Image,
    Font,
    /// Beacons, event streams, video and the like. They are never fetched.
    #[serde(alias = "Ping", alias = "EventSource", alias = "Media", alias = "TextTrack", alias = "Manifest")]
    #[serde(alias = "Prefetch", alias = "CSPViolationReport")]
    Unwanted,
    /// Such as the script of a worker.
    #[serde(other)]
    Other,
}

impl ResourceType {
    pub fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::Preflight)
    }

    /// Whether the page's content may depend on it.
    pub fn may_give_content(self) -> bool {
        self.is_data() || matches!(self, Self::Script | Self::Document | Self::Other)
    }

    /// Whether many pages are likely to ask for the same one.
    pub fn is_asset(self) -> bool {
        !self.is_data() && self != Self::Document
    }
}

#[derive(Clone)]
pub struct PageRequest {
    pub url: Url,
    pub method: Method,
    /// Those that the page chose. The run adds its own.
    pub headers: HeaderMap,
    /// The browser's cookies for it, each as `name=value`.
    pub cookies: Vec<String>,
    pub body: Option<Bytes>,
    pub resource_type: ResourceType,
    /// It goes to another site than the page's, or comes from a frame of one.
    pub is_third_party: bool,
}

/// A response with its whole body, decompressed.
#[derive(Clone)]
pub struct PageReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// It claims to be a success, but reads like an error message or a block page.
    pub looks_like_refusal: bool,
}

#[derive(Clone)]
pub enum NoReply {
    /// The user does not want it requested.
    Excluded,
    /// Its retries are used up.
    Failed(Box<FetchError>),
}

/// The parameters of `Fetch.requestPaused`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Paused {
    pub request_id: String,
    pub frame_id: String,
    pub resource_type: ResourceType,
    request: PausedRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PausedRequest {
    url: String,
    #[serde(default)]
    url_fragment: String,
    method: String,
    headers: BTreeMap<String, String>,
    #[serde(default)]
    post_data_entries: Vec<BodyPart>,
}

#[derive(Deserialize)]
struct BodyPart {
    #[serde(default)]
    bytes: String,
}

impl Paused {
    /// The URL as the page wrote it, with its fragment.
    pub fn location(&self) -> String {
        format!("{}{}", self.request.url, self.request.url_fragment)
    }

    /// `None` unless it is an HTTP request. `page` is the URL of the page that makes it.
    pub fn to_request(&self, page: &Url) -> Option<PageRequest> {
        let url = Url::parse(&self.request.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let headers = self.request.headers.iter();
        let mut headers: HeaderMap =
            headers.filter_map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?))).collect();
        let cookies = headers.remove(header::COOKIE);
        let cookies = cookies.as_ref().map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
        let describes_browser =
            |name: &&HeaderName| name.as_str().starts_with("sec-ch-") || *name == header::USER_AGENT;
        for name in Vec::from_iter(headers.keys().filter(describes_browser).cloned()) {
            headers.remove(name);
        }
        let origin = headers.get(header::ORIGIN).or(headers.get(header::REFERER));
        let sender = origin.map_or(Some(page.clone()), |origin| Url::parse(origin.to_str().ok()?).ok());
        let is_of_site = |url: &Url| GroupBy::Site.domain(url) == GroupBy::Site.domain(page);
        let is_third_party = !is_of_site(&url) || !sender.as_ref().is_some_and(is_of_site);
        let site = match sender {
            Some(sender) if sender.origin() == url.origin() => "same-origin",
            _ if is_third_party => "cross-site",
            _ => "same-site",
        };
        add_fetch_metadata(&mut headers, self.resource_type, site);
        let is_stream = headers.get(header::ACCEPT).is_some_and(|accept| accept == "text/event-stream");
        let parts = &self.request.post_data_entries;
        let body = parts.iter().flat_map(|part| BASE64_STANDARD.decode(&part.bytes)).flatten();
        Some(PageRequest {
            url,
            method: self.request.method.parse().ok()?,
            headers,
            cookies: cookies.split("; ").filter(|pair| !pair.is_empty()).map(String::from).collect(),
            body: (!parts.is_empty()).then(|| body.collect()),
            resource_type: if is_stream { ResourceType::Unwanted } else { self.resource_type },
            is_third_party,
        })
    }
}

/// The browser adds these headers only after the point at which a request is intercepted, and some sites require them.
fn add_fetch_metadata(headers: &mut HeaderMap, resource_type: ResourceType, site: &'static str) {
    let (mode, destination) = match resource_type {
        ResourceType::Document => ("navigate", "document"),
        ResourceType::Script | ResourceType::Other => ("no-cors", "script"),
        ResourceType::Stylesheet => ("no-cors", "style"),
        ResourceType::Image => ("no-cors", "image"),
        ResourceType::Font => ("cors", "font"),
        ResourceType::Data | ResourceType::Preflight | ResourceType::Unwanted => ("cors", "empty"),
    };
    for (name, value) in [("sec-fetch-site", site), ("sec-fetch-mode", mode), ("sec-fetch-dest", destination)] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
}

impl PageReply {
    /// A transparent pixel. A picture that failed would make many pages replace its URL with that of a placeholder.
    pub fn blank_image() -> Self {
        const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\0\0\0\x21\xf9\x04\x01\0\0\0\0\x2c\0\0\0\0\x01\0\x01\0\0\x02\x02\x44\x01\0;";
        let headers = [(header::CONTENT_TYPE, "image/gif"), (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")];
        let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
        Self { status: 200, headers, body: Bytes::from_static(GIF), looks_like_refusal: false }
    }

    /// The parameters of `Fetch.fulfillRequest`.
    pub fn to_params(&self, request_id: &str) -> Value {
        let of_transfer = [header::CONTENT_ENCODING, header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
        let headers = self.headers.iter().filter(|(name, _)| !of_transfer.contains(name));
        let headers = headers.flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\0"]);
        let phrase = StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        let mut params = json!({
            "requestId": request_id,
            "responseCode": self.status,
            "responsePhrase": phrase.unwrap_or("Unknown"),
            "binaryResponseHeaders": BASE64_STANDARD.encode(Vec::from_iter(headers).concat()),
        });
        params["body"] = BASE64_STANDARD.encode(&self.body).into();
        params
    }
}
