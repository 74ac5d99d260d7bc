//! A change of policy, and what it means for connections that the old one allowed.

use std::sync::Arc;

use super::connections::Entry;
use super::refusal::{self, DenyReason};
use super::{Gate, interfaces};
use crate::policy::{
    ADMINISTRATOR, Action, Destination, Effect, HttpRequest, Machine, PolicyStack, Protocol, Source,
};
use crate::util::sync::{lock, write};

impl Gate {
    /// Puts `policy` in force, cuts the open connections that it denies, and says how many.
    pub(crate) fn set_policy(&self, policy: impl Into<PolicyStack>) -> usize {
        let policy = policy.into();
        // The old one is freed once the lock is, since that takes a while with many rules.
        let _old = write(&self.policy).replace(policy.clone());
        self.revoke_unless(|entry| {
            entry.find_budgets(self, &policy);
            self.still_allows_entry(&policy, entry)
        })
    }

    /// For a gate whose token is withdrawn: cuts all that is open, and allows nothing more.
    pub(crate) fn revoke_all(&self) -> usize {
        let _old = write(&self.policy).take();
        self.revoke_unless(|_| Err(refusal::token_revoked()))
    }

    fn revoke_unless(
        &self,
        still_allows_entry: impl Fn(&Entry) -> Result<(), DenyReason>,
    ) -> usize {
        let revoked = |entry: &&Arc<Entry>| {
            still_allows_entry(entry).is_err_and(|why| entry.revoke(self, &why))
        };
        self.open.entries().iter().filter(revoked).count() + self.update_children()
    }

    fn still_allows_entry(&self, policy: &PolicyStack, entry: &Entry) -> Result<(), DenyReason> {
        let request = lock(&entry.state).request.clone();
        still_allows(policy, &entry.destination, request.as_ref(), entry.source)?;
        if let Some(name) = entry.server_name() {
            allows_server_name(self, policy, &name)?;
        }
        let addresses = entry.addresses();
        let own = interfaces::addresses(&addresses)
            .map_err(|error| refusal::unknown_interfaces(&error))?;
        let machine = Machine {
            own: &own,
            listeners: &self.listeners,
        };
        addresses.into_iter().try_for_each(|address| {
            let vetted = policy.vet(&entry.destination, address, &machine);
            vetted.map_err(|why| refusal::guarded(address, why))
        })
    }
}

/// Whether what `source` allowed under another policy stands under this one.
pub(super) fn still_allows(
    policy: &PolicyStack,
    destination: &Destination,
    request: Option<&HttpRequest>,
    source: Source,
) -> Result<(), DenyReason> {
    let action = match request {
        Some(request) => Action::Request(request.clone()),
        None => Action::connect(destination.clone(), Protocol::Connect),
    };
    let reason = policy.judge(&action).reason();
    match reason.effect {
        Effect::Deny(source) => Err(refusal::by_policy(
            source,
            &reason,
            &policy.to_approve(&action),
        )),
        Effect::Ask if source == Source::AllowRule => Err(DenyReason::new(
            Source::Unavailable,
            "the rule that allowed it is gone",
        )
        .needing_rule_for(&policy.to_approve(&action))),
        Effect::Allow(_) | Effect::Ask => Ok(()),
    }
}

/// Whether a tunnel's TLS hello, or its first request, may name this server in place of its destination.
pub(super) fn allows_server_name(
    gate: &Gate,
    policy: &PolicyStack,
    name: &Destination,
) -> Result<(), DenyReason> {
    let reason = format!("it names another server, {}", name.host());
    if policy.has_request_rules(name) || gate.secrets().covers(name) {
        let reason = format!("{reason}, which is inspected; connect to that one");
        return Err(DenyReason::new(Source::Sni, reason));
    }
    let verdict = policy.judge_destination(name).reason();
    match verdict.effect {
        Effect::Allow(_) => Ok(()),
        _ if verdict.is_administrators => Err(DenyReason::new(
            Source::Sni,
            format!("{reason}, which is refused by {ADMINISTRATOR}"),
        )),
        _ if verdict.is_excluded => {
            Err(DenyReason::new(Source::Sni, reason).needing_inclusion(Some(name)))
        }
        _ => Err(DenyReason::new(Source::Sni, reason).needing(Some(name))),
    }
}
