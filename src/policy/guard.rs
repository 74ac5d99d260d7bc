//! The address guard: which of an allowed destination's addresses may be dialled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::address::{Class, classify, unwrap};
use super::destination::{Destination, Host};
use super::rules::{LayerKind, Policy};

/// What the guard needs to know of the machine that dials.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Machine<'a> {
    /// The addresses of its interfaces.
    pub(crate) own: &'a [IpAddr],
    /// Where the gate itself listens.
    pub(crate) listeners: &'a [SocketAddr],
}

impl Machine<'_> {
    fn owns(&self, address: IpAddr) -> bool {
        self.own.iter().any(|own| own.to_canonical() == address)
    }

    fn listens_at(&self, address: IpAddr, port: u16) -> bool {
        let on_port = self.listeners.iter().filter(|at| at.port() == port);
        on_port.map(|at| at.ip().to_canonical()).any(|at| {
            at == address || (at.is_unspecified() && (address.is_loopback() || self.owns(address)))
        })
    }
}

/// Why an address may not be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Guarded {
    #[error("a denied address")]
    Denied,
    #[error("an address that is denied by {}", super::ADMINISTRATOR)]
    DeniedByAdministrator,
    #[error("the gate's own listener")]
    Listener,
    #[error("a loopback address")]
    Loopback,
    #[error("a link-local address")]
    LinkLocal,
    #[error("an address of this machine")]
    Own,
    #[error("a multicast address")]
    Multicast,
    #[error("a reserved address")]
    Reserved,
    #[error("a cloud's metadata service")]
    Metadata,
    /// An allow rule that names the host exactly would also let it pass.
    #[error("a private address")]
    Private,
}

impl Guarded {
    /// Whether an allowed address range would let it pass.
    pub(crate) fn can_be_allowed(self) -> bool {
        !matches!(
            self,
            Self::Denied | Self::DeniedByAdministrator | Self::Listener
        )
    }
}

impl Policy {
    /// Judges one address that an allowed `destination` resolved to.
    pub(crate) fn vet(
        &self,
        destination: &Destination,
        address: IpAddr,
        machine: &Machine<'_>,
    ) -> Result<(), Guarded> {
        let (host, port) = (destination.host(), destination.port());
        let address = address.to_canonical();
        let wrapped = unwrap(address);
        let inner = wrapped.map_or(address, |wrapped| wrapped.inner);

        // A refusal holds for every address that the connection may turn out to reach.
        let reached = [address, inner, effective_address(inner)];
        let is_denied = |&ip: &IpAddr| {
            self.parts().any(|it| {
                it.denied_addresses.contains(ip)
                    || it.deny.exact(&Host::Ip(ip), Some(port)).is_some()
            })
        };
        if reached.iter().any(is_denied) {
            return Err(match self.kind {
                LayerKind::Administrator => Guarded::DeniedByAdministrator,
                _ => Guarded::Denied,
            });
        }
        if self.is_narrowing() {
            return Ok(());
        }
        if reached.iter().any(|&ip| machine.listens_at(ip, port)) {
            return Err(Guarded::Listener);
        }

        let names =
            |host: &Host| (self.parts()).any(|it| it.allow.exact(host, Some(port)).is_some());
        let named = names(host) || self.requests().allow_exactly(destination);
        let is_the_host = match host {
            Host::Ip(literal) => *literal == address || *literal == inner,
            Host::Name(_) => host.is_localhost() && address.is_loopback(),
        };
        // A wide IPv6 range must not open all of IPv4 by way of the wrappings that it spans.
        let in_range = self.parts().map(|it| &it.allowed_addresses).any(|allowed| {
            allowed.contains(inner)
                || wrapped.is_some_and(|wrapped| allowed.contains_within(address, wrapped.prefix))
        });
        let wide = self.own.wide_guard;
        let is_listed = wide && names(&Host::Ip(inner));
        if in_range || is_listed || (named && is_the_host) {
            return Ok(());
        }

        match classify(inner) {
            Class::Loopback => Err(Guarded::Loopback),
            Class::LinkLocal => Err(Guarded::LinkLocal),
            Class::Multicast => Err(Guarded::Multicast),
            Class::Reserved if !(wide && is_routable(inner)) => Err(Guarded::Reserved),
            Class::Metadata => Err(Guarded::Metadata),
            _ if machine.owns(address) || machine.owns(inner) => Err(Guarded::Own),
            Class::Private if !named && !wide => Err(Guarded::Private),
            Class::Private | Class::Public | Class::Reserved => Ok(()),
        }
    }
}

/// Whether a reserved address could be another machine's, as those that VPNs hand out are.
fn is_routable(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.octets()[0] != 0 && !address.is_broadcast(),
        IpAddr::V6(address) => address.segments()[0] >> 13 == 1,
    }
}

/// Where a connection ends up: the kernel takes the unspecified address for loopback.
fn effective_address(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => address,
    }
}
