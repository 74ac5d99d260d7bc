//! Policies that must all agree.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use super::request::RequestLists;
use super::rules::LayerKind;
use super::{Action, Destination, Guarded, HttpRequest, Machine, Pattern, Policy, Verdict};

/// Layers of policy, of which the strictest verdict wins, so that no layer can widen another.
/// All configuration files together are one layer.
#[derive(Clone, Debug)]
pub(crate) struct PolicyStack(Arc<[Arc<Policy>]>);

impl PolicyStack {
    /// Of equally strict verdicts, the last layer's is reported. An empty stack allows nothing.
    pub(crate) fn new(layers: impl IntoIterator<Item = Arc<Policy>>) -> Self {
        Self(layers.into_iter().collect())
    }

    /// This stack with one more layer.
    pub(crate) fn with(&self, layer: Arc<Policy>) -> Self {
        Self::new(self.0.iter().cloned().chain([layer]))
    }

    /// When the next timed rule runs out.
    pub(crate) fn next_expiry(&self) -> Option<SystemTime> {
        self.0.iter().filter_map(|it| it.next_expiry()).min()
    }

    /// This stack without the rules that have run out by `now`.
    pub(crate) fn at(&self, now: SystemTime) -> Self {
        self.replacing(|layer| layer.at(now))
    }

    /// This stack without the saved answers that have this pattern.
    pub(crate) fn without_saved(&self, pattern: &str) -> Self {
        self.replacing(|layer| layer.without_saved(pattern))
    }

    fn replacing(&self, replacement: impl Fn(&Policy) -> Option<Policy>) -> Self {
        let layers = self.0.iter();
        Self::new(layers.map(|it| replacement(it).map_or_else(|| it.clone(), Arc::new)))
    }

    pub(crate) fn judge(&self, action: &Action) -> Verdict<'_> {
        match action {
            Action::Connect { destination, .. } => self.judge_tunnel(destination),
            Action::Request(request) => self.judge_request(request),
            // No rule can allow it, and the settings that let it be asked for are checked earlier.
            Action::HostRun(_) => Verdict::Ask,
        }
    }

    /// The verdict on bytes that the gate doesn't read.
    pub(crate) fn judge_tunnel(&self, destination: &Destination) -> Verdict<'_> {
        match self.judge_destination(destination) {
            denied @ Verdict::Deny(_) => denied,
            denied if self.administrator_excludes(destination) => denied,
            _ if self.has_request_rules(destination) => Verdict::Uninspected,
            verdict => verdict,
        }
    }

    pub(crate) fn judge_request(&self, request: &HttpRequest) -> Verdict<'_> {
        let asks = |layer: &Policy| layer.requests().allow_some(request.destination());
        self.strictest(|layer| layer.judge_request(request), asks)
    }

    /// Of a narrowing layer only a refusal counts, and a question if `asks` says that it is the
    /// layer's own.
    fn strictest<'a>(
        &'a self,
        judge: impl Fn(&'a Policy) -> Verdict<'a>,
        asks: impl Fn(&Policy) -> bool,
    ) -> Verdict<'a> {
        let verdicts = self.0.iter().filter_map(|layer| match judge(layer) {
            verdict if !layer.is_narrowing() => Some(verdict),
            Verdict::Allow(_) | Verdict::AllowRequest(_) | Verdict::HardDeny => None,
            Verdict::Ask => asks(layer).then_some(Verdict::Ask),
            Verdict::Strict if layer.kind == LayerKind::Administrator => {
                Some(Verdict::AdministratorStrict)
            }
            Verdict::Strict if layer.kind == LayerKind::HostList => Some(Verdict::Excluded),
            refusal => Some(refusal),
        });
        let can_allow = self.0.iter().any(|layer| !layer.is_narrowing());
        let strictest = verdicts.max_by_key(|it| it.strictness());
        strictest.filter(|_| can_allow).unwrap_or(Verdict::Strict)
    }

    /// The hosts that any layer's request rules name.
    pub(crate) fn request_hosts(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter().flat_map(|layer| layer.request_hosts())
    }

    /// Whether a narrowing layer has a say in how requests to `destination` are read.
    pub(super) fn narrows_requests(&self, destination: &Destination) -> bool {
        let mut narrowing = self.0.iter().filter(|layer| layer.is_narrowing());
        narrowing.any(|layer| layer.requests().name(destination))
    }

    pub(crate) fn has_request_rules(&self, destination: &Destination) -> bool {
        self.request_rules().any(|it| it.name(destination))
    }

    /// If so, each other request needs a rule or an approval of its own, whatever allows the host.
    pub(crate) fn has_allowed_requests(&self, destination: &Destination) -> bool {
        self.request_rules().any(|it| it.allow_some(destination))
    }

    pub(super) fn request_rules(&self) -> impl Iterator<Item = RequestLists<'_>> {
        self.0.iter().map(|layer| layer.requests())
    }

    /// What a rule would have to allow, and so what an approver is asked about: a request's
    /// connection, unless a layer has allowed requests for its host and this isn't one of them.
    /// So where layers ask differently the narrower question is put, and an approved connection
    /// never passes a request that some layer asks about.
    pub(crate) fn to_approve(&self, action: &Action) -> Action {
        let needs_own_rule = |request: &HttpRequest| {
            self.0.iter().any(|layer| {
                layer.requests().allow_some(request.destination())
                    && !matches!(layer.judge_request(request), Verdict::AllowRequest(_))
            })
        };
        match action {
            Action::Request(request) if !needs_own_rule(request) => {
                Action::connect(request.destination().clone(), request.protocol())
            }
            _ => action.clone(),
        }
    }

    /// The verdict of the host rules alone.
    pub(crate) fn judge_destination(&self, destination: &Destination) -> Verdict<'_> {
        self.strictest(|layer| layer.judge(destination), |_| false)
    }

    /// Applies every layer's address guard to one address that `destination` resolved to.
    pub(crate) fn vet(
        &self,
        destination: &Destination,
        address: IpAddr,
        machine: &Machine<'_>,
    ) -> Result<(), Guarded> {
        // Narrowing layers first, since no setting of the others could open what those deny.
        let of_kind = |is_narrowing| {
            self.0
                .iter()
                .filter(move |it| it.is_narrowing() == is_narrowing)
        };
        (of_kind(true).chain(of_kind(false)))
            .try_for_each(|layer| layer.vet(destination, address, machine))
    }

    /// Whether the administrator's strict allowlist leaves no request to `destination`.
    pub(crate) fn administrator_excludes(&self, destination: &Destination) -> bool {
        self.0.iter().any(|layer| {
            layer.kind == LayerKind::Administrator
                && layer.judge(destination) == Verdict::Strict
                && !layer.requests().allow_some(destination)
        })
    }

    /// Every layer's upload limits that apply to `destination`.
    pub(crate) fn upload_limits(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = &super::UploadLimit> {
        let limits = self.parts().flat_map(|it| &it.own.upload_limits);
        limits.filter(move |limit| limit.applies_to(destination))
    }

    /// Every layer's rate limits that apply to `destination`.
    pub(crate) fn rate_limits(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = &super::RateLimit> {
        let limits = self.parts().flat_map(|it| &it.own.rate_limits);
        limits.filter(move |limit| super::upload::limits(&limit.pattern, destination))
    }

    fn parts(&self) -> impl Iterator<Item = &Policy> {
        self.0.iter().flat_map(|layer| layer.parts())
    }

    /// Whether both are clones of one stack.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl From<Arc<Policy>> for PolicyStack {
    fn from(policy: Arc<Policy>) -> Self {
        Self::new([policy])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};

    use super::*;
    use crate::policy::tests::{rules, to};
    use crate::policy::{Effect, List, RequestExample, RequestPattern, Rule, Rules};
    use crate::util::testing::seeded;

    fn layer() -> impl Strategy<Value = Arc<Policy>> {
        let patterns = || subsequence(vec!["a.test", "*.a.test", "x.a.test:1", "local"], 0..3);
        (patterns(), patterns(), any::<bool>()).prop_map(|(allow, deny, strict)| {
            Arc::new(Policy::new(Rules {
                strict,
                ..rules(&allow.join(" "), &deny.join(" "))
            }))
        })
    }

    /// Rules of each kind that overlap in every way, marked with their `origin`.
    fn overlapping(origin: &'static str) -> impl Strategy<Value = Rules> {
        let hosts =
            "a.test a.test:1 *.a.test *.a.test:1 *.x.a.test y.x.a.test 10.0.0.1 [64:ff9b::a00:1]:1";
        let hosts: Vec<&str> = hosts.split(' ').collect();
        let denied = subsequence([&hosts[..], &["*", "*:1"]].concat(), 0..3);
        let ranges = || subsequence(vec!["10.0.0.0/8", "127.0.0.1/32"], 0..2);
        let requests = || {
            subsequence(
                vec!["GET a.test:1/**", "GET a.test:1/x", "POST a.test:1/x"],
                0..3,
            )
        };
        let lists = (
            subsequence(hosts, 0..4),
            denied,
            ranges(),
            ranges(),
            requests(),
            requests(),
        );
        (lists, any::<[bool; 2]>()).prop_map(move |(lists, [strict, wide_guard])| {
            let ranges = |list: Vec<&str>| list.iter().map(|it| it.parse().unwrap()).collect();
            let requests = |texts: Vec<&str>, list| {
                let rule = |text| Rule {
                    pattern: RequestPattern::parse(text, list).unwrap(),
                    origin: origin.into(),
                    reason: None,
                };
                texts.into_iter().map(rule).collect()
            };
            let mut made = Rules {
                strict,
                wide_guard,
                allowed_addresses: ranges(lists.2),
                denied_addresses: ranges(lists.3),
                ..rules(&lists.0.join(" "), &lists.1.join(" "))
            };
            made.requests.allow = requests(lists.4, List::Allow);
            made.requests.deny = requests(lists.5, List::Deny);
            (made.allow.iter_mut().chain(&mut made.deny)).for_each(|it| it.origin = origin.into());
            made
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_shared_base_gives_the_verdicts_and_rules_of_a_copy(
            base in overlapping("base"),
            added in overlapping("added"),
        ) {
            let copied = Policy::new(base.with(&added));
            let shared = Policy::extending(&Arc::new(Policy::new(base)), added);
            prop_assert_eq!(shared.fingerprint(), copied.fingerprint());
            let [shared, copied] = [shared, copied].map(|it| PolicyStack::from(Arc::new(it)));
            for host in ["a.test", "x.a.test", "y.x.a.test", "b.test", "10.0.0.1", "[64:ff9b::a00:1]"] {
                for to in [1, 2].map(|port| to(&format!("{host}:{port}"))) {
                    prop_assert_eq!(shared.judge_destination(&to), copied.judge_destination(&to));
                    prop_assert_eq!(shared.judge_tunnel(&to), copied.judge_tunnel(&to));
                    for address in [[10, 0, 0, 1], [127, 0, 0, 1]] {
                        let vet = |it: &PolicyStack| it.vet(&to, address.into(), &Machine::default());
                        prop_assert_eq!(vet(&shared), vet(&copied));
                    }
                }
            }
            for text in ["GET http://a.test:1/x", "GET http://a.test:1/y", "POST http://a.test:1/x"] {
                let example = RequestExample::parse(text).unwrap();
                let read = |stack| example.read(stack).unwrap();
                prop_assert_eq!(shared.judge_request(&read(&shared)), copied.judge_request(&read(&copied)));
            }
        }

        #[test]
        fn a_stack_allows_what_all_layers_do_and_denies_what_any_does(
            layers in prop::collection::vec(layer(), 1..4),
            destination in select(vec!["a.test:1", "x.a.test:1", "x.a.test:2", "local:1"]),
        ) {
            let (stack, destination) = (PolicyStack::new(layers.clone()), to(destination));
            let each: Vec<_> = layers.iter().map(|it| it.judge(&destination).reason().effect).collect();
            let together = stack.judge_destination(&destination).reason().effect;
            let allows = |it: &Effect| matches!(it, Effect::Allow(_));
            let denies = |it: &Effect| matches!(it, Effect::Deny(_));
            prop_assert_eq!(allows(&together), each.iter().all(allows));
            prop_assert_eq!(denies(&together), each.iter().any(denies));
        }
    }

    #[test]
    fn each_timed_rule_runs_out_at_its_own_time() {
        let time = |seconds| std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        let timed = vec![
            (time(20), rules("late.test", "")),
            (time(10), rules("a.test early.test", "")),
        ];
        let stack = PolicyStack::from(Arc::new(Policy::with_timed(rules("a.test", ""), timed)));
        for (now, allowed, next) in [
            (9, [true, true, true], Some(10)),
            (10, [true, false, true], Some(20)),
            (20, [true, false, false], None),
        ] {
            let stack: PolicyStack = stack.at(time(now));
            let allows = |it| matches!(stack.judge_destination(&to(it)), Verdict::Allow(_));
            assert_eq!(
                ["a.test:1", "early.test:1", "late.test:1"].map(allows),
                allowed
            );
            assert_eq!(stack.next_expiry(), next.map(time));
        }
    }

    #[test]
    fn an_address_must_pass_every_layers_guard() {
        let open = Rules {
            allowed_addresses: vec!["127.0.0.0/8".parse().unwrap()],
            ..Rules::default()
        };
        let [open, default] = [open, Rules::default()].map(|it| Arc::new(Policy::new(it)));
        let vet = |stack: PolicyStack| {
            stack.vet(&to("a.test:1"), [127, 0, 0, 1].into(), &Machine::default())
        };
        assert_eq!(vet(open.clone().into()), Ok(()));
        assert_eq!(
            vet(PolicyStack::new([open, default])),
            Err(Guarded::Loopback)
        );
        assert_eq!(
            PolicyStack::new([]).judge_destination(&to("a.test:1")),
            Verdict::Strict
        );
    }
}
