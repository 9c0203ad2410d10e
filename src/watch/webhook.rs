//! Posts alerts to a webhook, in the format that the service accepts.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumMessage, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum AlertFormat {
    /// The whole alert, whose text field suits Slack and Mattermost
    Json,
    /// Only the text field, for Slack and other services that take it
    Slack,
    /// A Discord message
    Discord,
    /// An Adaptive Card for Microsoft Teams
    Teams,
}

impl AlertFormat {
    /// The format to use when none is given.
    fn for_url(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let is_under = |domain: &str| host.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
        // Discord also has an endpoint that imitates Slack's.
        if ["discord.com", "discordapp.com"].into_iter().any(is_under) && !url.path().ends_with("/slack") {
            Self::Discord
        } else if is_under("webhook.office.com") {
            Self::Teams
        } else {
            Self::Json
        }
    }

    fn body(self, alert: &Value) -> Value {
        let text = &alert["text"];
        match self {
            Self::Json => alert.clone(),
            Self::Slack => json!({"text": text}),
            // The text names a domain that a redirect may have chosen, so it must not be able to mention anyone.
            Self::Discord => json!({"content": text, "allowed_mentions": {"parse": []}}),
            Self::Teams => json!({
                "type": "message",
                "attachments": [{
                    "contentType": "application/vnd.microsoft.card.adaptive",
                    "contentUrl": null,
                    "content": {
                        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                        "type": "AdaptiveCard",
                        "version": "1.2",
                        // Unlike a TextBlock, a TextRun is not read as Markdown.
                        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}],
                    },
                }],
            }),
        }
    }
}

#[derive(Clone)]
pub struct Webhook {
    client: reqwest::Client,
    url: Url,
    format: AlertFormat,
}

impl Webhook {
    pub fn new(url: &str, format: Option<AlertFormat>, tls: &rustls::ClientConfig, timeout: Duration) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--alert-webhook must be a whole URL, starting with https:// or http://")?;
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls.clone()).timeout(timeout).build()?;
        Ok(Self { client, format: format.unwrap_or_else(|| AlertFormat::for_url(&url)), url })
    }

    pub async fn post(self, alert: Value) -> Result<()> {
        let body = self.format.body(&alert).to_string();
        let response = self.client.post(self.url).header("content-type", "application/json").body(body).send().await;
        // Anyone who knows the URL can post to it, so errors must not show it.
        match response.and_then(|response| response.error_for_status()).map_err(reqwest::Error::without_url) {
            Err(error) if error.status() == Some(reqwest::StatusCode::BAD_REQUEST) => {
                Err(error).context("the service refused the message; it may need another --alert-format")
            }
            result => Ok(result.map(drop)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_format_follows_the_host() {
        for (url, format) in [
            ("https://discord.com/api/webhooks/1/x", AlertFormat::Discord),
            ("https://ptb.discord.com/api/webhooks/1/x?wait=true", AlertFormat::Discord),
            ("https://discord.com/api/webhooks/1/x/slack", AlertFormat::Json),
            ("https://corp.webhook.office.com/webhookb2/x", AlertFormat::Teams),
            ("https://notdiscord.com/x", AlertFormat::Json),
        ] {
            assert_eq!(AlertFormat::for_url(&url.parse().unwrap()), format, "{url}");
        }
    }
}
