//! From a page as it arrived to its record: unpacking, decoding, checks, extraction and encoding.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderName, SET_COOKIE};
use serde_json::Value;

use super::order::{Order, Purpose, Yield};
use crate::fetch::robots::Robots;
use crate::fetch::target::Target;
use crate::fetch::{FetchError, Page};
use crate::job::Meta;
use crate::page::extract::is_blank;
use crate::page::text;
use crate::policy::class::Class;
use crate::settings::Settings;
use crate::store::format::{Format, Record};
use crate::store::spares::Spares;
use crate::store::{self, bodies};

/// RFC 9309 asks for at least 500 KiB.
pub const ROBOTS_BYTES: u64 = 512 << 10;

pub struct Digester {
    settings: Arc<Settings>,
    format: Arc<dyn Format>,
    spares: Spares,
    keeps_body: bool,
}

impl Digester {
    pub fn new(settings: Arc<Settings>, format: Arc<dyn Format>, spares: Spares) -> Self {
        Self { keeps_body: settings.shape(Default::default()).body, settings, format, spares }
    }

    pub fn digest(&self, order: &Order, page: Page, took: Duration) -> Yield {
        let got = if let Purpose::Robots = order.purpose { robots(order, page) } else { self.page(order, page, took) };
        got.unwrap_or_else(Yield::Failed)
    }

    fn page(&self, order: &Order, mut page: Page, took: Duration) -> Result<Yield, FetchError> {
        page.unpack(order.profile.request.max_body_size)?;
        let profile = if let Purpose::Page { extraction, .. } = &order.purpose { extraction } else { &order.profile };
        let (status, content_type, url) = (page.status, page.content_type(), &order.target.url);
        let content_type = content_type.as_deref();
        let may_be_blocked = !profile.block_patterns.is_empty() && (200..300).contains(&status);
        let needs_text = self.keeps_body || may_be_blocked || !profile.extractor.is_empty();
        let decoded = needs_text.then(|| text::decode(&page.body, content_type, profile.page_encoding));
        let text = decoded.as_ref().and_then(|decoded| decoded.text.as_deref());
        let refuse = |class: Class, error: String| FetchError {
            excerpt: page.excerpt(),
            ..FetchError::new(class, Some(status), error)
        };
        if may_be_blocked && text.is_some_and(|text| profile.block_patterns.is_match(text.as_bytes())) {
            return Err(refuse(Class::Forbidden, "the page matches --block-pattern".into()));
        }
        let Purpose::Page { job, key, attempts, elapsed, .. } = &order.purpose else { return Ok(Yield::Alive(status)) };

        let fields = match &profile.extractor {
            extractor if extractor.is_empty() => Meta::new(),
            extractor => extractor.extract(text, content_type, url).map_err(|why| refuse(Class::TooLarge, why.0))?,
        };
        if let Some(field) = profile.extractor.first_missing(&fields) {
            let fault = refuse(Class::Content, format!("the required field {field} is empty"));
            return Err(FetchError { field: Some(field.into()), ..fault });
        }
        let output = &self.settings;
        let saved = output.body_dir.as_deref().map(|folder| bodies::save(folder, *key, content_type, &page.body));
        let body_path = match saved.transpose() {
            Ok(path) => path,
            Err(error) => return Ok(Yield::CannotStore(error)),
        };
        let text_is_exact = decoded.as_ref().is_some_and(|decoded| decoded.text.is_some() && !decoded.lossy);
        let headers = output.include_headers.then(|| self.headers(&order.target, &page));
        let record = Record {
            job,
            final_url: url.as_str(),
            status,
            attempts: *attempts,
            elapsed_ms: (*elapsed + took).as_millis() as u64,
            fetched_at: store::now(),
            content_type,
            bytes: page.body.len(),
            fields: &fields,
            headers: headers.as_ref(),
            body_path: body_path.as_deref(),
            text: if self.keeps_body { text } else { None },
            binary: (self.keeps_body && !text_is_exact).then_some(&page.body),
        };
        let bytes = self.format.encode(&record, self.spares.take());
        let null_fields = fields.into_iter().filter(|(_, value)| is_blank(value)).map(|(name, _)| name).collect();
        Ok(Yield::Record { status, bytes, body_len: page.body.len(), null_fields })
    }

    /// Repeated headers are joined by commas, but `set-cookie`, whose values have commas of their own, by line breaks.
    fn headers(&self, target: &Target, page: &Page) -> Meta {
        let login = target.login_secrets();
        let joined = |name: &HeaderName| {
            let values: Vec<_> =
                page.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
            let text = values.join(if name == SET_COOKIE { "\n" } else { ", " });
            Value::from(login.redact(&self.settings.secrets.redact(&text)))
        };
        page.headers.keys().map(|name| (name.to_string(), joined(name))).collect()
    }
}

fn robots(order: &Order, mut page: Page) -> Result<Yield, FetchError> {
    page.unpack(ROBOTS_BYTES * 64)?;
    let agents = order.profile.request.headers.agents.iter().map(|agent| String::from_utf8_lossy(agent.as_bytes()));
    Ok(Yield::Robots(page.status, Robots::parse_for_all(&page.body, agents)))
}
