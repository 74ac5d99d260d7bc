//! Explains the verdict on a destination, without a lookup.

use super::{Explanation, Fix, Setting, Verdict};
use crate::config::Config;
use crate::policy::{Destination, Effect, Guarded, Host, Machine, PolicyStack, Reason};

/// What becomes of a destination that no rule covers.
#[derive(Clone, Copy)]
pub(super) enum Unmatched {
    Reviewed,
    NeedsApproval,
    Learned,
}

impl Unmatched {
    pub(super) fn of(config: &Config) -> Self {
        match config.approval.reviewer {
            Some(_) => Self::Reviewed,
            None => Self::NeedsApproval,
        }
    }
}

pub(super) fn explain(
    policy: &PolicyStack,
    unmatched: Unmatched,
    destination: &Destination,
) -> Explanation {
    let reason = policy.judge_destination(destination).reason();
    let is_denied = matches!((reason.effect, reason.rule), (Effect::Deny(_), Some(_)))
        || reason.is_excluded
        || policy.administrator_excludes(destination);
    if policy.has_allowed_requests(destination) && !is_denied {
        let why = format!(
            "request rules decide each request to it; ask about one, as in 'GET https://{destination}/'"
        );
        return Explanation::new(Verdict::Ask, why);
    }
    let explained = explain_reason(
        policy,
        unmatched,
        destination,
        reason,
        allow_host(destination),
    );
    match policy.has_request_rules(destination) && !is_denied {
        true => explained.with_note("Only HTTP passes, and rules deny some requests"),
        false => explained,
    }
}

pub(super) fn allow_host(destination: &Destination) -> Fix {
    Fix::Add {
        setting: Setting::Domains,
        value: destination.to_string(),
    }
}

/// `add_rule` is the fix if no rule matched.
pub(super) fn explain_reason(
    policy: &PolicyStack,
    unmatched: Unmatched,
    destination: &Destination,
    reason: Reason<'_>,
    add_rule: Fix,
) -> Explanation {
    let mut why = reason.with_origin();
    if let (Effect::Allow(_), Some(limit)) = (
        reason.effect,
        policy.upload_limits(destination).min_by_key(|it| it.size),
    ) {
        why += &format!(", with {limit}");
    }
    for limit in policy
        .rate_limits(destination)
        .filter(|_| matches!(reason.effect, Effect::Allow(_)))
    {
        why += &format!(", at most {} for {}", limit.rate, limit.pattern);
    }
    if let Some(rule) = reason.saved_denial() {
        return Explanation::new(Verdict::Deny, why).with_fix(Fix::Revoke { rule });
    }
    match (reason.effect, destination.host()) {
        (Effect::Deny(_), _) if reason.is_administrators && reason.rule.is_none() => {
            Explanation::new(Verdict::Deny, why).with_fix(Fix::Impossible)
        }
        (Effect::Deny(_), _) if reason.is_excluded => {
            let host = destination.to_string();
            Explanation::new(Verdict::Deny, why).with_fix(Fix::Include { host })
        }
        (Effect::Deny(_), _) => {
            let fix = reason.rule.map_or(add_rule, |rule| Fix::Remove {
                entry: rule.pattern.to_string(),
                from: rule.origin.to_string(),
            });
            Explanation::new(Verdict::Deny, why).with_fix(fix)
        }
        // A literal needs no lookup, so the address guard's answer is known too. A rule names
        // it, so this machine's own addresses make no difference.
        (Effect::Allow(_), host @ Host::Ip(address)) => {
            let Err(kind) = policy.vet(destination, *address, &Machine::default()) else {
                return Explanation::new(Verdict::Allow, why);
            };
            let fix = match kind {
                Guarded::Denied => Fix::Remove {
                    entry: "its range".into(),
                    from: "network.deniedAddresses".into(),
                },
                _ if kind.can_be_allowed() => Fix::Add {
                    setting: Setting::Addresses,
                    value: host.to_string(),
                },
                _ => Fix::Impossible,
            };
            Explanation::new(Verdict::Deny, format!("it is {kind}, despite {why}")).with_fix(fix)
        }
        (Effect::Allow(_), Host::Name(_)) => Explanation::new(Verdict::Allow, why),
        (Effect::Ask, _) => {
            let then = match unmatched {
                Unmatched::Reviewed => "the reviewer is asked",
                Unmatched::NeedsApproval => "it is denied unless someone approves",
                Unmatched::Learned => {
                    return Explanation::new(
                        Verdict::Allow,
                        format!("{why}, and the gate is learning"),
                    );
                }
            };
            Explanation::new(Verdict::Ask, format!("{why}, so {then}")).with_fix(add_rule)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Layers;
    use crate::config::tests::{Home, assert_says};

    #[test]
    fn a_verdict_names_its_rule_and_heeds_the_address_guard() {
        let home = Home::new();
        let text = r#"{"network": {
            "allowedDomains": ["192.0.2.7", "192.0.2.8"], "deniedAddresses": ["192.0.2.8"],
            "deniedDomains": ["a.test"], "deniedDomainReasons": {"a.test": "too old"}}}"#;
        home.write("config/config.json", text);
        let config = Layers::read(&home.paths, &[]).unwrap().resolve(&home.paths);
        let policy = config.stack();
        for (text, expected, words) in [
            ("192.0.2.7:1", Verdict::Allow, ["192.0.2.7", "config.json"]),
            (
                "192.0.2.8:1",
                Verdict::Deny,
                ["denied address", "config.json"],
            ),
            ("a.test:1", Verdict::Deny, ["too old", "config.json"]),
            ("intranet:1", Verdict::Deny, ["no rule", "nobody is asked"]),
            ("b.test:1", Verdict::Ask, ["no rule", "approves"]),
        ] {
            let destination = Destination::parse(text).unwrap();
            let explained = explain(&policy, Unmatched::of(&config), &destination);
            assert_eq!(explained.verdict, expected);
            assert_eq!(explained.fix.is_none(), expected == Verdict::Allow);
            assert_says(&explained.reason, &words);
        }
    }
}
