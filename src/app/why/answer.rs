//! What a question is answered with. It names no flag: the caller words a [`Fix`].

use serde::{Deserialize, Serialize};

use crate::policy::Destination;

/// The version of [`Reply`]. The outgate that asks may be another release than the one that answers.
pub(super) const VERSION: u32 = 1;

/// An answer as it is sent to a command.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Reply {
    pub(super) version: u32,
    /// Whether the settings are srt's, which has its own keys and takes no flags.
    pub(crate) srt: bool,
    pub(crate) answer: Answer,
}

impl Reply {
    pub(crate) fn new(answer: Answer, srt: bool) -> Self {
        Self {
            version: VERSION,
            srt,
            answer,
        }
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Answer {
    Path {
        path: String,
        read: Explanation,
        write: Explanation,
    },
    Destination {
        destination: Destination,
        connect: Explanation,
        /// The rules alone don't tell of a reviewer's answer, or of the address that a name has.
        last_refusal: Option<String>,
    },
    Request {
        request: String,
        send: Explanation,
    },
    Refusals {
        refusals: Vec<String>,
    },
}

/// One verdict with its reason. For a path it is about the host's file, and not about what the
/// command has in its place.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Explanation {
    pub(crate) verdict: Verdict,
    /// A clause.
    pub(crate) reason: String,
    /// A sentence on what the command meets instead.
    pub(crate) note: Option<String>,
    pub(crate) fix: Option<Fix>,
}

impl Explanation {
    pub(super) fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self {
            verdict,
            reason: reason.into(),
            note: None,
            fix: None,
        }
    }

    pub(super) fn with_note(self, note: &str) -> Self {
        let note = Some(note.to_owned());
        Self { note, ..self }
    }

    pub(super) fn with_fix(self, fix: Fix) -> Self {
        let fix = Some(fix);
        Self { fix, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Verdict {
    Allow,
    Deny,
    Ask,
    /// The write succeeds, and the host gets it only when the user applies it.
    Held,
}

/// What would change a verdict to allow.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Fix {
    Add {
        setting: Setting,
        value: String,
    },
    Remove {
        entry: String,
        from: String,
    },
    /// Among the hosts that the run is confined to.
    Include {
        host: String,
    },
    /// Of a saved denial.
    Revoke {
        rule: String,
    },
    ApplyHeld {
        path: String,
    },
    /// No setting does.
    Impossible,
}

/// A list in the configuration that allows something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Setting {
    Read,
    Write,
    Domains,
    Requests,
    Addresses,
}
