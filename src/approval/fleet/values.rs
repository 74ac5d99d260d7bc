//! The stored values. Each is a JSON object with a version, and `fixtures/store` has samples.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::approval::Person;
use crate::approval::inbox::{Reply, Status};
use crate::approval::store::retry::DeniedRequest;
use crate::approval::store::{CachedAnswer, GrantTerms};
use crate::policy::{Destination, Size, Source, Subject};
use crate::util::text;

const VERSION: u32 = 1;
/// The start of the year 9999, in milliseconds. A later time can't be shown.
const MAX_TIME: u64 = 253_370_764_800_000;
const MAX_REASON: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

pub(super) fn write(value: &impl Serialize) -> String {
    let version: u32 = VERSION;
    text::json(&Versioned { version, value })
}

/// None if it is damaged, or of a later version.
pub(super) fn read<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    // In a flattened enum, serde would take `"outcome": 0` for the first variant, an allow.
    let plain: serde_json::Value = serde_json::from_slice(json).ok()?;
    if plain["outcome"].is_number() {
        return None;
    }
    let found: Versioned<T> = serde_json::from_slice(json).ok()?;
    (found.version == VERSION).then_some(found.value)
}

/// A value with what the server adds to it.
#[derive(Deserialize)]
pub(super) struct Stamped<T> {
    pub(super) key: String,
    /// In milliseconds since 1970.
    pub(super) expires: u64,
    #[serde(flatten)]
    pub(super) value: T,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pass {
    pub(super) upload_limit: Option<Size>,
    pub(super) answered_by: Option<Person>,
}

impl From<Pass> for GrantTerms {
    fn from(pass: Pass) -> Self {
        Self {
            upload_limit: pass.upload_limit,
            person: pass.answered_by,
        }
    }
}

/// An answer that holds for a client at every gate.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SharedAnswer {
    client: Arc<str>,
    destination: Option<Destination>,
    request: Option<String>,
    /// None for the reviewer.
    answered_by: Option<Person>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(
    tag = "outcome",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
enum Outcome {
    Allow {
        upload_limit: Option<Size>,
        /// In milliseconds since 1970.
        until: Option<u64>,
    },
    Deny {
        reason: String,
    },
}

impl SharedAnswer {
    pub(super) fn new(client: Arc<str>, subject: Subject, answer: CachedAnswer) -> Self {
        let (destination, request) = match subject {
            Subject::Destination(it) => (Some(it), None),
            Subject::Request {
                destination,
                request,
            } => (Some(destination), Some(request)),
            Subject::HostRun => (None, None),
        };
        let (answered_by, outcome) = match answer {
            CachedAnswer::Allow {
                person,
                upload_limit,
                until,
                ..
            } => {
                let since = until.map(|it| it.duration_since(UNIX_EPOCH).unwrap_or_default());
                let until: Option<u64> = since.map(|it| it.as_millis().try_into().unwrap_or(0));
                (
                    person,
                    Outcome::Allow {
                        upload_limit,
                        until,
                    },
                )
            }
            CachedAnswer::Deny { reason, person } => (person, Outcome::Deny { reason }),
        };
        Self {
            client,
            destination,
            request,
            answered_by,
            outcome,
        }
    }

    pub(super) fn is_by_person(&self) -> bool {
        self.answered_by.is_some()
    }
}

impl From<SharedAnswer> for CachedAnswer {
    fn from(answer: SharedAnswer) -> Self {
        let person: Option<Person> = answer.answered_by;
        match answer.outcome {
            Outcome::Allow {
                upload_limit,
                until,
            } => Self::Allow {
                by: person.as_ref().map_or(Source::Reviewer, |_| Source::Human),
                person,
                upload_limit,
                until: until.map(time),
            },
            Outcome::Deny { reason } => Self::Deny {
                reason: text::truncate(&reason, MAX_REASON),
                person,
            },
        }
    }
}

/// A [`SharedAnswer`] that allows, as a person is shown it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SharedAllow {
    #[serde(skip)]
    pub(crate) key: String,
    pub(crate) client: Arc<str>,
    pub(crate) destination: Destination,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) upload_limit: Option<Size>,
    /// In seconds since 1970.
    pub(crate) expires: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    answered_by: Option<Person>,
}

impl SharedAllow {
    pub(super) fn of(
        Stamped {
            key,
            expires,
            value,
        }: Stamped<SharedAnswer>,
    ) -> Option<Self> {
        let Outcome::Allow { upload_limit, .. } = value.outcome else {
            return None;
        };
        Some(Self {
            key,
            client: value.client,
            destination: value.destination?,
            request: value.request,
            upload_limit,
            expires: expires.min(MAX_TIME) / 1000,
            answered_by: value.answered_by,
        })
    }

    pub(crate) fn pattern(&self) -> String {
        (self.request.clone()).unwrap_or_else(|| self.destination.to_string())
    }
}

/// A request that was denied, or that waits and counts as denied once its gate has gone.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredRequest {
    pub(super) machine: String,
    pub(super) denied: DeniedRequest,
    #[serde(default)]
    pub(super) status: Status,
}

/// What a gate did with an answer.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) id: Arc<str>,
    pub(super) reply: Reply,
}

fn time(milliseconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds.min(MAX_TIME))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::approval::inbox::SignedCall;

    fn reads<T: DeserializeOwned>(sample: &str) -> T {
        let later: String = sample.replacen(r#""version":1"#, r#""version":2"#, 1);
        assert!(read::<T>(later.as_bytes()).is_none(), "{later}");
        read(sample.as_bytes()).expect(sample)
    }

    #[test]
    fn the_samples_are_read_and_a_later_version_is_not() {
        let pass: Stamped<Pass> = reads(include_str!("../../../fixtures/store/pass-v1.json"));
        assert_eq!(pass.value.upload_limit, Some(Size(1000)));
        let allow = SharedAllow::of(reads(include_str!(
            "../../../fixtures/store/answer-v1.json"
        )));
        assert_eq!(allow.unwrap().pattern(), "new.test:443");
        let stored: StoredRequest = reads(include_str!("../../../fixtures/store/request-v1.json"));
        assert!(stored.denied.is_valid());
        let call: SignedCall = reads(include_str!("../../../fixtures/store/answered-v1.json"));
        assert_eq!(call.into_answer().unwrap().0, "0123456789ab-1");
        let receipt: Receipt = reads(include_str!("../../../fixtures/store/receipt-v1.json"));
        assert!(matches!(receipt.reply, Reply::Done { caveat: None }));
    }
}
