//! What a policy says of an action, and the one place where that becomes a reason.

use std::fmt;

use super::{ADMINISTRATOR, RequestPattern, Rule, SAVED, Source};
use crate::util::text;

const MAX_RULE_REASON: usize = 1000;

/// What the rules say of an action, before any name is resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict<'a> {
    Deny(&'a Rule),
    Allow(&'a Rule),
    DenyRequest(&'a Rule<RequestPattern>),
    AllowRequest(&'a Rule<RequestPattern>),
    /// Its host has request rules, and it is a tunnel or a request that wasn't read for them.
    Uninspected,
    /// No rule matches, and nobody is to be asked.
    Strict,
    /// As `Strict`, by a layer that confines a run to some hosts.
    Excluded,
    /// As `Strict`, by the administrator's layer, so that no rule of the user's would help.
    AdministratorStrict,
    /// An IP address or a local name, which only a rule can allow.
    HardDeny,
    Ask,
}

/// What a verdict leads to, with the `source` that records name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Allow(Source),
    Deny(Source),
    Ask,
}

/// The pattern of a rule of either kind.
pub(crate) trait AnyPattern: fmt::Display + fmt::Debug + Send + Sync {}

impl<P: fmt::Display + fmt::Debug + Send + Sync> AnyPattern for P {}

/// A verdict as the gate, a reload, `check` and `replay` report it. It displays as a clause.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reason<'a> {
    pub(crate) effect: Effect,
    pub(crate) rule: Option<&'a Rule<dyn AnyPattern>>,
    /// Whether it is a refusal that only the administrator can lift.
    pub(crate) is_administrators: bool,
    /// Whether it is [`Verdict::Excluded`], which no allow rule lifts.
    pub(crate) is_excluded: bool,
    text: &'static str,
}

impl<'a> Verdict<'a> {
    pub(crate) fn reason(self) -> Reason<'a> {
        type Matched<'a> = &'a Rule<dyn AnyPattern>;
        let allow = |rule: Matched<'a>| {
            (
                Effect::Allow(Source::AllowRule),
                Some(rule),
                "the allow rule",
            )
        };
        let deny = |rule: Matched<'a>| {
            let text = match &*rule.origin {
                SAVED => "the saved denial",
                _ => "the deny rule",
            };
            (Effect::Deny(Source::DenyRule), Some(rule), text)
        };
        let (effect, rule, text) = match self {
            Self::Allow(rule) => allow(rule),
            Self::AllowRequest(rule) => allow(rule),
            Self::Deny(rule) => deny(rule),
            Self::DenyRequest(rule) => deny(rule),
            Self::Uninspected => (
                Effect::Deny(Source::Inspect),
                None,
                "its host has request rules, so only HTTP requests that were read for them may pass",
            ),
            Self::Strict => (
                Effect::Deny(Source::Strict),
                None,
                "no rule allows it, and strict mode is on",
            ),
            Self::Excluded => (
                Effect::Deny(Source::Strict),
                None,
                "this run is confined to other hosts",
            ),
            Self::AdministratorStrict => (
                Effect::Deny(Source::Strict),
                None,
                "the administrator's policy in /etc/outgate/policy.json is strict, and doesn't list it",
            ),
            Self::HardDeny => (
                Effect::Deny(Source::HardDeny),
                None,
                "no rule allows it, and nobody is asked about an IP address or a local name",
            ),
            Self::Ask => (Effect::Ask, None, "no rule covers it"),
        };
        let is_administrators = self == Self::AdministratorStrict
            || rule.is_some_and(|it| &*it.origin == ADMINISTRATOR);
        Reason {
            effect,
            rule,
            is_administrators,
            is_excluded: self == Self::Excluded,
            text,
        }
    }

    /// Of two layers' verdicts, the higher holds.
    pub(super) fn strictness(self) -> u8 {
        match self {
            Self::Allow(_) | Self::AllowRequest(_) => 0,
            Self::Ask => 1,
            Self::HardDeny => 2,
            Self::Strict => 3,
            Self::Excluded => 4,
            Self::Uninspected => 5,
            Self::AdministratorStrict => 6,
            Self::Deny(_) | Self::DenyRequest(_) => 7,
        }
    }
}

/// The command that removes the saved answer with this pattern.
pub(crate) fn revoke_command(pattern: impl fmt::Display) -> String {
    let pattern: String = pattern.to_string();
    format!("outgate approvals revoke {}", text::quote(&pattern))
}

impl Reason<'_> {
    /// The pattern of the saved denial that refuses, if one does.
    pub(crate) fn saved_denial(&self) -> Option<String> {
        let rule = self.rule.filter(|it| &*it.origin == SAVED)?;
        matches!(self.effect, Effect::Deny(_)).then(|| rule.pattern.to_string())
    }

    /// The reason in a list: its `source`, and its rule if it has one.
    pub(crate) fn short(&self) -> String {
        match (self.effect, self.rule) {
            (Effect::Ask, _) => self.text.into(),
            (Effect::Allow(source) | Effect::Deny(source), None) => source.to_string(),
            (Effect::Allow(source) | Effect::Deny(source), Some(rule)) => {
                format!("{source} {}", &rule.pattern)
            }
        }
    }

    /// The reason for the user who wrote the rules: it names the rule and its file or flag.
    pub(crate) fn with_origin(&self) -> String {
        let Some(Rule {
            pattern,
            origin,
            reason,
            ..
        }) = self.rule
        else {
            return self.text.into();
        };
        if self.saved_denial().is_some() {
            return format!("{} {pattern}", self.text);
        }
        let own_words = reason
            .as_ref()
            .map(|it| format!(": {it}"))
            .unwrap_or_default();
        format!("{} {pattern} ({origin}){own_words}", self.text)
    }
}

/// The reason for a client and for the log.
impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(Rule {
                reason: Some(reason),
                ..
            }) => f.write_str(&text::truncate(reason, MAX_RULE_REASON)),
            Some(rule) => write!(f, "it matches {} {}", self.text, &rule.pattern),
            None => f.write_str(self.text),
        }
    }
}
