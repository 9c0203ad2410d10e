//! Why a job failed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::Target;
use crate::policy::class::Class;
use crate::secrets::Secrets;
use crate::source::QueuedJob;
use crate::store::dead_letter::{DeadLetter, MAX_TEXT};
use crate::text::shorten;
use crate::transport::http::FetchError;

/// Why a job failed, in the terms of its dead letter.
#[derive(Clone, Serialize, Deserialize)]
pub struct FailureReason {
    pub class: Class,
    pub status: Option<u16>,
    pub message: String,
    excerpt: Option<String>,
    /// The `--require` field that was empty.
    field: Option<String>,
    /// The class of the last real failure, if `class` only says why the job was given up.
    cause: Option<Class>,
    pub not_before: Option<Timestamp>,
}

impl From<FetchError> for FailureReason {
    fn from(error: FetchError) -> Self {
        let reason = Self::new(error.failure.class, error.failure.status, error.error);
        Self { excerpt: error.excerpt, field: error.field, ..reason }
    }
}

impl FailureReason {
    pub fn new(class: Class, status: Option<u16>, message: impl Into<String>) -> Self {
        Self { class, status, message: message.into(), excerpt: None, field: None, cause: None, not_before: None }
    }

    /// Removes the secrets from the excerpt, and shortens it.
    pub fn clean_excerpt(&mut self, target: &Target, secrets: &Secrets) {
        self.excerpt = self.excerpt.take().map(|text| shorten(&target.redact(&text, secrets), MAX_TEXT).into());
    }

    /// Whether the site never answered over TLS. One with a bad certificate or old ciphers does speak it.
    pub fn may_mean_no_https(&self) -> bool {
        match self.cause.unwrap_or(self.class) {
            Class::Network | Class::Timeout => self.status.is_none(),
            Class::Tls => !self.message.contains("certificate") && !self.message.contains("cipher"),
            _ => false,
        }
    }

    /// This failure as the cause of giving the job up with `class`.
    pub fn leading_to(self, class: Class, explanation: &str) -> Self {
        let cause = Some(self.class).filter(|&cause| cause != class);
        Self { class, cause, message: format!("{explanation}: {}", self.message), ..self }
    }

    pub fn into_letter(self, QueuedJob { job, history, .. }: QueuedJob, domain: &str, output: &str) -> DeadLetter {
        DeadLetter {
            domain: domain.into(),
            status: self.status,
            attempts: history.attempts,
            first_attempt_at: history.first_attempt_at,
            history: history.history,
            body_excerpt: self.excerpt,
            not_before: self.not_before,
            cause: self.cause,
            field: self.field,
            ..DeadLetter::new(job, self.class, &self.message, output)
        }
    }
}
