//! What a refusal says: what was refused, why, and what would allow it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ipnet::IpNet;

use super::Gate;
use crate::approval::Denial;
use crate::policy::{
    ADMINISTRATOR, Action, Destination, Guarded, Host, HttpRequest, LimitOrigin, RateLimit, Reason,
    RequestPattern, Source, Subject, UploadLimit, revoke_command, vpn_range,
};
use crate::util::text;

const MAX_SUGGESTED_BYTES: usize = 500;
const ANY_METHOD: &str = "; it counts as every method, because it has a method override that \
                          can't be read, or a form that is compressed or over 1 MiB and could hide one";

/// A rule that would have allowed a refused connection. It displays as a pattern.
#[derive(Clone, Debug)]
pub(crate) enum MissingRule {
    Destination(Destination),
    /// One in the list of hosts that the run is confined to.
    Inclusion(Destination),
    Requests(Vec<RequestPattern>),
    Address(IpAddr),
    Range(IpNet),
}

/// Says how to add a rule, in the terms of whatever configured the gate.
pub(crate) type RuleHint = Arc<dyn Fn(&MissingRule) -> String + Send + Sync>;

impl fmt::Display for MissingRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Destination(it) | Self::Inclusion(it) => it.fmt(f),
            Self::Requests(rules) => {
                let rules: Vec<String> = rules.iter().map(ToString::to_string).collect();
                f.write_str(&rules.join(" and "))
            }
            Self::Address(address) => Host::Ip(*address).fmt(f),
            Self::Range(range) => range.fmt(f),
        }
    }
}

#[derive(Clone)]
enum Fix {
    AddRule(MissingRule),
    Other(String),
}

/// Why an action is denied.
#[derive(Clone)]
pub(super) struct DenyReason {
    pub(super) source: Source,
    pub(super) rule: Option<String>,
    pub(super) text: String,
    fix: Option<Fix>,
    /// Boxed, since every `Result` of the gate is as large as this type.
    review: Option<Box<Review>>,
    /// In how many seconds it would be allowed.
    pub(super) retry_after: Option<u64>,
}

/// What a denial has if somebody was to be asked.
#[derive(Clone)]
struct Review {
    /// The id under which a person can allow a retry.
    retry_id: Option<Arc<str>>,
    answered_by: Option<Arc<str>>,
}

impl DenyReason {
    pub(super) fn answered_by(&self) -> Option<Arc<str>> {
        self.review.as_ref()?.answered_by.clone()
    }

    pub(super) fn new(source: Source, text: impl Into<String>) -> Self {
        Self {
            source,
            rule: None,
            text: text.into(),
            fix: None,
            review: None,
            retry_after: None,
        }
    }

    fn by_saved_denial(self, pattern: String) -> Self {
        let fix: String = format!("To undo that: {}", revoke_command(&pattern));
        Self {
            fix: Some(Fix::Other(fix)),
            rule: Some(pattern),
            ..self
        }
    }

    /// Suggests an allow rule, if there is a destination to name in one.
    pub(super) fn needing(self, destination: Option<&Destination>) -> Self {
        let fix = destination
            .cloned()
            .map(MissingRule::Destination)
            .map(Fix::AddRule);
        Self { fix, ..self }
    }

    /// Suggests adding `destination` to the hosts that the run is confined to.
    pub(super) fn needing_inclusion(self, destination: Option<&Destination>) -> Self {
        let fix = destination.map(|it| Fix::AddRule(MissingRule::Inclusion(it.clone())));
        Self { fix, ..self }
    }

    /// Suggests the rules that would allow `action`.
    pub(super) fn needing_rule_for(self, action: &Action) -> Self {
        let Some(request) = action.request() else {
            return self.needing(action.destination());
        };
        let rules = request.suggested_rules();
        let length: usize = rules.iter().map(|it| it.to_string().len()).sum();
        let is_of_use = (1..=MAX_SUGGESTED_BYTES).contains(&length);
        let fix = is_of_use.then_some(Fix::AddRule(MissingRule::Requests(rules)));
        Self { fix, ..self }
    }
}

pub(super) fn by_policy(source: Source, reason: &Reason<'_>, action: &Action) -> DenyReason {
    let mut denied = DenyReason::new(source, reason.to_string());
    if action
        .request()
        .is_some_and(HttpRequest::could_be_any_method)
    {
        denied.text += ANY_METHOD;
    }
    if reason.is_administrators {
        if reason.rule.is_some() {
            denied.text = format!("{} ({ADMINISTRATOR})", denied.text.trim_end_matches('.'));
        }
        return DenyReason {
            rule: reason.rule.map(|it| it.pattern.to_string()),
            fix: Some(Fix::Other("Only the administrator can allow it".into())),
            ..denied
        };
    }
    if let Some(pattern) = reason.saved_denial() {
        return denied.by_saved_denial(pattern);
    }
    match reason.rule {
        None if source == Source::Inspect => denied,
        None if reason.is_excluded => denied.needing_inclusion(action.destination()),
        None => denied.needing_rule_for(action),
        Some(rule) => DenyReason {
            rule: Some(rule.pattern.to_string()),
            fix: Some(Fix::Other(format!(
                "To allow it, remove {} from {}",
                &rule.pattern, rule.origin
            ))),
            ..denied
        },
    }
}

pub(super) fn token_revoked() -> DenyReason {
    DenyReason::new(Source::Auth, "its token has been withdrawn")
}

pub(super) fn withdrawn(action: Option<&Action>) -> &'static str {
    match action {
        Some(Action::HostRun(_)) => "the run ended before the decision",
        _ => "the client hung up before the decision",
    }
}

pub(super) fn unapproved(denial: Denial, action: &Action) -> DenyReason {
    let denied = DenyReason {
        review: Some(Box::new(Review {
            retry_id: denial.retry_id,
            answered_by: denial.person.map(|it| it.name()),
        })),
        ..DenyReason::new(denial.source, denial.reason)
    };
    match (denied.source, denial.saved_as) {
        (Source::Audit, _) => denied,
        (_, Some(pattern)) => denied.by_saved_denial(pattern),
        _ => denied.needing_rule_for(action),
    }
}

pub(super) fn guarded(address: IpAddr, why: Guarded) -> DenyReason {
    let (rule, text) = match vpn_range(address).filter(|_| why == Guarded::Reserved) {
        Some(range) => (
            MissingRule::Range(range),
            format!("{address} is {why} in {range}, from which some VPNs answer lookups"),
        ),
        None => (MissingRule::Address(address), format!("{address} is {why}")),
    };
    DenyReason {
        fix: why.can_be_allowed().then_some(Fix::AddRule(rule)),
        ..DenyReason::new(Source::Address, text)
    }
}

pub(super) fn over_budget(limit: &UploadLimit) -> DenyReason {
    let UploadLimit { pattern, size, .. } = limit;
    let (whose, fix) = match &limit.origin {
        LimitOrigin::Setting(label) => ("the", format!("raise it in {label}")),
        LimitOrigin::Child(_) => ("a child's", "start the child with a higher one".to_owned()),
        LimitOrigin::Approval => (
            "an approval's",
            "run the command again, and approve it with a higher limit or none".to_owned(),
        ),
        LimitOrigin::SavedApproval => (
            "a saved approval's",
            format!("run: {}", revoke_command(pattern)),
        ),
    };
    let text = format!("{whose} upload limit of {size} for {pattern} is reached");
    DenyReason {
        fix: Some(Fix::Other(format!("To send more, {fix}"))),
        ..DenyReason::new(Source::Budget, text)
    }
}

pub(super) fn over_rate(limit: &RateLimit, wait: Duration) -> DenyReason {
    let RateLimit { pattern, rate, .. } = limit;
    let seconds = (wait.as_secs_f64().ceil() as u64).max(1);
    let fix = match &limit.origin {
        LimitOrigin::Setting(label) => format!("raise it in {label}"),
        _ => "start the child with a higher one".to_owned(),
    };
    DenyReason {
        fix: Some(Fix::Other(format!("Try again in {seconds} s, or {fix}"))),
        retry_after: Some(seconds),
        ..DenyReason::new(
            Source::Rate,
            format!("the rate limit of {rate} for {pattern} is reached"),
        )
    }
}

pub(super) fn unknown_interfaces(error: &io::Error) -> DenyReason {
    let text = format!("this machine's own addresses can't be listed: {error}");
    DenyReason {
        fix: Some(Fix::Other("Let outgate open netlink sockets".into())),
        ..DenyReason::new(Source::Address, text)
    }
}

/// A denial, as the client is told it. It displays as one escaped line.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) source: Source,
    /// In seconds.
    pub(crate) retry_after: Option<u64>,
    /// None if the request could not be parsed.
    subject: Option<Box<Subject>>,
    reason: String,
    note: Option<&'static str>,
    fix: Option<String>,
}

impl Refusal {
    /// Makes the refusal, and tells the gate's observer of one for a connection.
    pub(super) fn report(gate: &Gate, subject: Option<Subject>, reason: DenyReason) -> Self {
        let fix = reason.fix.map(|fix| match fix {
            Fix::AddRule(rule) => (gate.rule_hint)(&rule),
            Fix::Other(text) => text,
        });
        let retry_id: Option<Arc<str>> = reason.review.and_then(|it| it.retry_id);
        let retry =
            retry_id.map(|id| format!("outgate approvals allow {id}{}", gate.retry_arguments));
        let fix = match (fix, retry) {
            (fix, None) => fix,
            (Some(fix), Some(retry)) => Some(format!("{fix}; or for one retry: {retry}")),
            (None, Some(retry)) => Some(format!("For one retry: {retry}")),
        };
        let is_by_rules = matches!(
            reason.source,
            Source::DenyRule | Source::Strict | Source::HardDeny
        );
        let refusal = Self {
            source: reason.source,
            retry_after: reason.retry_after,
            subject: subject.map(Box::new),
            reason: reason.text,
            note: gate.rule_denial_note.filter(|_| is_by_rules),
            fix,
        };
        match refusal.subject.as_deref() {
            _ if refusal.source == Source::Withdrawn => {}
            // Its caller has the user's stderr.
            Some(Subject::HostRun) => {}
            Some(Subject::Destination(destination) | Subject::Request { destination, .. }) => {
                gate.collect_cut(destination);
                if let Some(observer) = &gate.observer {
                    observer(Some(destination), Some(refusal.source), &refusal);
                }
            }
            None => gate.report(None, &refusal),
        }
        refusal
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(f, "refused {subject}")?,
            None => f.write_str("refused a request")?,
        }
        let reason = text::escape_control(self.reason.trim_end_matches('.'));
        write!(f, " ({}): {reason}.", self.source)?;
        if let Some(note) = self.note {
            write!(f, " {note}")?;
        }
        match &self.fix {
            Some(fix) => write!(f, " {}", text::escape_control(fix)),
            None => Ok(()),
        }
    }
}
