//! Deny rules, then allow rules, then what happens to the rest.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use ipnet::IpNet;

use super::address::unwrap;
use super::destination::{Destination, Host};
use super::index::Index;
use super::pattern::{Hosts, Pattern};
use super::range::RangeSet;
use super::request::{RequestPattern, RequestRules};
use super::upload::UploadLimit;
use super::verdict::Verdict;
use crate::util::crypto;

/// No variable or flag moves it.
pub(crate) const ADMINISTRATOR_FILE: &str = "/etc/outgate/policy.json";
/// The origin of its rules.
pub(crate) const ADMINISTRATOR: &str = "the administrator's policy in /etc/outgate/policy.json";
/// The origin of the rules that answers saved, or its start for a timed one.
pub(crate) const SAVED: &str = "saved by an approval";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule<P: ?Sized = Pattern> {
    /// The file or flag that it came from.
    pub(crate) origin: Arc<str>,
    /// What a refused client is told.
    pub(crate) reason: Option<Box<str>>,
    pub(crate) pattern: P,
}

impl<P: ?Sized> Rule<P> {
    pub(crate) fn is_saved(&self) -> bool {
        self.origin.starts_with(SAVED)
    }
}

/// Everything that a policy is made from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) allow: Vec<Rule>,
    pub(crate) deny: Vec<Rule>,
    pub(crate) requests: RequestRules,
    pub(crate) strict: bool,
    pub(crate) allowed_addresses: Vec<IpNet>,
    pub(crate) denied_addresses: Vec<IpNet>,
    /// The address guard as srt has it: any allowed name may lead to a private address, or to one
    /// that a rule allows.
    pub(crate) wide_guard: bool,
    pub(crate) upload_limits: Vec<UploadLimit>,
    pub(crate) rate_limits: Vec<super::RateLimit>,
}

impl Rules {
    /// These rules with a further layer, which can't take a denial back.
    pub(crate) fn with(&self, layer: &Self) -> Self {
        Self {
            allow: [&self.allow[..], &layer.allow].concat(),
            deny: [&self.deny[..], &layer.deny].concat(),
            requests: self.requests.with(&layer.requests),
            strict: self.strict || layer.strict,
            allowed_addresses: [&self.allowed_addresses[..], &layer.allowed_addresses].concat(),
            denied_addresses: [&self.denied_addresses[..], &layer.denied_addresses].concat(),
            wide_guard: self.wide_guard,
            upload_limits: [&self.upload_limits[..], &layer.upload_limits].concat(),
            rate_limits: [&self.rate_limits[..], &layer.rate_limits].concat(),
        }
    }

    /// The hosts that request rules name.
    pub(crate) fn request_hosts(&self) -> impl Iterator<Item = &Pattern> {
        let RequestRules { allow, deny, .. } = &self.requests;
        allow.iter().chain(deny).map(|rule| rule.pattern.hosts())
    }

    fn without_saved(&self, pattern: &str) -> Self {
        fn remove(list: &mut Vec<Rule<impl ToString>>, pattern: &str) {
            list.retain(|it| !it.is_saved() || it.pattern.to_string() != pattern);
        }
        let mut rules: Self = self.clone();
        remove(&mut rules.allow, pattern);
        remove(&mut rules.deny, pattern);
        remove(&mut rules.requests.saved, pattern);
        remove(&mut rules.requests.deny, pattern);
        rules
    }
}

/// What a policy with timed rules is made from, so that it can be made again without some.
#[derive(Debug)]
struct Timed {
    lasting: Rules,
    /// Each with the time when it runs out, the earliest first.
    timed: Vec<(SystemTime, Rules)>,
}

/// The rules that a policy shares with others.
#[derive(Debug)]
struct Base {
    policy: Arc<Policy>,
    /// A copy of these with the policy's own, made only for a caller of [`Policy::rules`].
    joined: OnceLock<Rules>,
}

/// What a policy does in a stack. Every kind but the first only narrows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LayerKind {
    Allowing,
    Narrowing,
    HostList,
    Administrator,
}

/// Rules, indexed so that a verdict costs the same however many there are.
#[derive(Debug)]
pub(crate) struct Policy {
    /// With a `base`, these and the indices hold only what is added to it.
    pub(super) own: Rules,
    base: Option<Box<Base>>,
    timed: Option<Box<Timed>>,
    pub(super) kind: LayerKind,
    pub(super) allow: Index,
    pub(super) deny: Index,
    pub(super) allowed_addresses: RangeSet,
    pub(super) denied_addresses: RangeSet,
}

impl Policy {
    pub(crate) fn new(rules: Rules) -> Self {
        let index = |list: &[Rule]| Index::new(list.iter().map(|rule| &rule.pattern));
        Self {
            allow: index(&rules.allow),
            deny: index(&rules.deny),
            allowed_addresses: RangeSet::new(&rules.allowed_addresses),
            denied_addresses: RangeSet::new(&rules.denied_addresses),
            kind: LayerKind::Allowing,
            timed: None,
            base: None,
            own: rules,
        }
    }

    /// Judges as a policy of `base`'s rules [with](Rules::with) `added` does, but copies none.
    /// `base` must come from [`Self::new`].
    pub(crate) fn extending(base: &Arc<Self>, added: Rules) -> Self {
        let own = Rules {
            strict: base.own.strict || added.strict,
            wide_guard: base.own.wide_guard,
            ..added
        };
        let base = Base {
            policy: base.clone(),
            joined: OnceLock::new(),
        };
        Self {
            base: Some(Box::new(base)),
            ..Self::new(own)
        }
    }

    pub(super) fn base(&self) -> Option<&Self> {
        self.base.as_ref().map(|it| &*it.policy)
    }

    /// Its base, if it has one, and then itself.
    pub(super) fn parts(&self) -> impl Iterator<Item = &Self> + Clone {
        self.base().into_iter().chain([self])
    }

    /// A policy of which some rules run out. Its holder must call [`Self::at`] before it judges.
    pub(crate) fn with_timed(lasting: Rules, mut timed: Vec<(SystemTime, Rules)>) -> Self {
        if timed.is_empty() {
            return Self::new(lasting);
        }
        timed.sort_by_key(|(until, _)| *until);
        let added: Rules = (timed.iter()).fold(Rules::default(), |all, (_, it)| all.with(it));
        let policy = Self::new(lasting.with(&added));
        Self {
            timed: Some(Box::new(Timed { lasting, timed })),
            ..policy
        }
    }

    /// This policy without the rules that have run out by `now`. None if none has.
    pub(super) fn at(&self, now: SystemTime) -> Option<Self> {
        let Timed { lasting, timed } = self.timed.as_deref()?;
        let expired: usize = timed.partition_point(|(until, _)| *until <= now);
        (expired > 0).then(|| Self::with_timed(lasting.clone(), timed[expired..].to_vec()))
    }

    /// This policy without the saved answers that have this pattern. Their upload limits stay.
    /// None for a narrowing layer, which has no saved answer.
    pub(super) fn without_saved(&self, pattern: &str) -> Option<Self> {
        (!self.is_narrowing()).then(|| match self.timed.as_deref() {
            None => Self::new(self.rules().without_saved(pattern)),
            Some(Timed { lasting, timed }) => {
                let timed = timed.iter();
                let timed = timed.map(|(until, it)| (*until, it.without_saved(pattern)));
                Self::with_timed(lasting.without_saved(pattern), timed.collect())
            }
        })
    }

    pub(super) fn next_expiry(&self) -> Option<SystemTime> {
        Some(self.timed.as_ref()?.timed.first()?.0)
    }

    /// A layer of a stack that can only take away. Its allow rules never allow anything: they say
    /// what `strict` leaves, and which of a host's requests aren't asked about.
    pub(crate) fn narrowing(rules: Rules) -> Self {
        Self {
            kind: LayerKind::Narrowing,
            ..Self::new(rules)
        }
    }

    /// A narrowing layer that leaves only these hosts.
    pub(crate) fn confining_to(hosts: Vec<Rule>) -> Self {
        let rules = Rules {
            allow: hosts,
            strict: true,
            ..Rules::default()
        };
        Self {
            kind: LayerKind::HostList,
            ..Self::new(rules)
        }
    }

    /// A narrowing layer whose refusals name the administrator.
    pub(crate) fn administrators(rules: Rules) -> Self {
        Self {
            kind: LayerKind::Administrator,
            ..Self::new(rules)
        }
    }

    pub(super) fn is_narrowing(&self) -> bool {
        self.kind != LayerKind::Allowing
    }

    /// All its rules. A shared base is copied for this, so a verdict uses [`Self::parts`].
    pub(crate) fn rules(&self) -> &Rules {
        match &self.base {
            Some(base) => base.joined.get_or_init(|| base.policy.own.with(&self.own)),
            None => &self.own,
        }
    }

    /// Any deny rule beats any allow rule. Within a list, the most specific rule is named.
    pub(crate) fn judge(&self, destination: &Destination) -> Verdict<'_> {
        let (host, port) = (destination.host(), Some(destination.port()));
        let parts = self.parts();
        let allowing = parts.filter_map(|it| Some(&it.own.allow[it.allow.find(host, port)?]));
        if let Some(rule) = self.denial(host, port) {
            Verdict::Deny(rule)
        } else if let Some(rule) = most_specific(allowing) {
            Verdict::Allow(rule)
        } else if self.own.strict {
            Verdict::Strict
        } else if needs_a_rule(host) {
            Verdict::HardDeny
        } else {
            Verdict::Ask
        }
    }

    /// The hosts that request rules name. One without a port stands for 80 and 443.
    pub(crate) fn request_hosts(&self) -> impl Iterator<Item = &Pattern> {
        self.parts().flat_map(|it| it.own.request_hosts())
    }

    fn find_denial(&self, find: impl Fn(&Index) -> Option<usize>) -> Option<&Rule> {
        let parts = self.parts();
        most_specific(parts.filter_map(|it| Some(&it.own.deny[find(&it.deny)?])))
    }

    fn denial(&self, host: &Host, port: Option<u16>) -> Option<&Rule> {
        self.find_denial(|it| it.find(host, port)).or_else(|| {
            let Host::Ip(address) = host else { return None };
            let inner = Host::Ip(unwrap(*address)?.inner);
            self.find_denial(|it| it.exact(&inner, port))
        })
    }

    /// Each allow rule that can never apply, with a deny rule that covers all of it.
    pub(crate) fn shadowed(&self) -> Vec<(&Rule, &Rule)> {
        let allowed = self.rules().allow.iter();
        allowed
            .filter_map(|rule| Some((rule, self.denial_of_all(&rule.pattern)?)))
            .collect()
    }

    /// Each allowed request whose hosts are all denied, with the rule that denies them.
    pub(crate) fn shadowed_requests(&self) -> impl Iterator<Item = (&Rule<RequestPattern>, &Rule)> {
        let allowed = self.rules().requests.allow.iter();
        allowed.filter_map(|rule| Some((rule, self.denial_of_all(rule.pattern.hosts())?)))
    }

    fn denial_of_all(&self, Pattern { hosts, port }: &Pattern) -> Option<&Rule> {
        match hosts {
            Hosts::One(host) => self.denial(host, *port),
            Hosts::Below(name) => self.find_denial(|it| it.wildcard(Some(name), *port)),
            Hosts::All => self.find_denial(|it| it.wildcard(None, *port)),
        }
    }

    /// A SHA-256 that ignores order, repeats, spelling, origins and reasons.
    pub(crate) fn fingerprint(&self) -> String {
        let rules = self.rules();
        let mut lines = vec![format!("strict {}", rules.strict)];
        for (key, list) in [("allow", &rules.allow), ("deny", &rules.deny)] {
            lines.extend(list.iter().map(|rule| format!("{key} {}", rule.pattern)));
        }
        for (key, list) in [
            ("allow-address", &rules.allowed_addresses),
            ("deny-address", &rules.denied_addresses),
        ] {
            lines.extend(list.iter().map(|range| format!("{key} {}", range.trunc())));
        }
        for (key, list) in [
            ("allow-request", &rules.requests.allow),
            ("saved-request", &rules.requests.saved),
            ("deny-request", &rules.requests.deny),
        ] {
            lines.extend(list.iter().map(|rule| format!("{key} {}", rule.pattern)));
        }
        lines.extend(self.is_narrowing().then(|| "narrowing".into()));
        lines.extend(rules.wide_guard.then(|| "wide guard".into()));
        let limits = rules.upload_limits.iter();
        lines.extend(limits.map(|it| format!("upload-limit {} {}", it.pattern, it.size.0)));
        let limits = rules.rate_limits.iter();
        lines.extend(limits.map(|it| format!("rate-limit {} {}", it.pattern, it.rate)));
        lines.sort_unstable();
        lines.dedup();
        crypto::sha256(lines.join("\n").as_bytes())
    }
}

/// Of rules that match one destination, the one that an [`Index`] of them all would find.
fn most_specific<'a>(rules: impl Iterator<Item = &'a Rule>) -> Option<&'a Rule> {
    rules.min_by_key(|rule| {
        let hosts: usize = match &rule.pattern.hosts {
            Hosts::One(_) => usize::MAX,
            Hosts::Below(name) => name.len(),
            Hosts::All => 0,
        };
        Reverse((hosts, rule.pattern.port.is_some()))
    })
}

/// Whether a host is one that a reviewer can't tell anything about by its name.
fn needs_a_rule(host: &Host) -> bool {
    match host {
        Host::Ip(_) => true,
        Host::Name(name) => matches!(
            name.rsplit_once('.'),
            None | Some((_, "localhost" | "local" | "internal"))
        ),
    }
}
