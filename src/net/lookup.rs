//! Name lookups through the system's resolver.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch};

use super::blocking;
use crate::policy::Host;
use crate::util::sync::lock;

const MAX_ADDRESSES: usize = 32;
/// The resolver tells no TTL, so a change is seen up to this much later. The gate vets each use.
const REUSE_TIME: Duration = Duration::from_secs(1);
/// An answer is reused only after this many lookups of its name, each within that time of the last.
const REUSE_AFTER: u8 = 4;
const MAX_RECENT: usize = 256;
const MAX_PER_CLIENT: usize = 128;
/// The lookups that a client can always run, whatever the others do.
const RESERVED_PER_CLIENT: usize = 4;
/// The size of a runtime's blocking pool. The limits here bound its use, so that no lookup has to
/// queue behind another client's.
pub(crate) const MAX_THREADS: usize = 1 << 16;

/// The lookups beyond the reserved ones, of all clients together.
static SHARED: Semaphore = Semaphore::const_new(384);

type LookupResult = Result<Arc<[IpAddr]>, LookupError>;

/// The lookups in progress, by name.
static RUNNING: LazyLock<Mutex<HashMap<String, watch::Receiver<Option<LookupResult>>>>> =
    LazyLock::new(Mutex::default);

/// The names that were found within [`REUSE_TIME`].
static RECENT: LazyLock<Mutex<HashMap<String, Found>>> = LazyLock::new(Mutex::default);

struct Found {
    at: Instant,
    addresses: Arc<[IpAddr]>,
    lookups: u8,
}

impl Found {
    fn is_fresh(&self) -> bool {
        self.at.elapsed() < REUSE_TIME
    }
}

/// Why a lookup gave no addresses.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LookupError {
    #[error("{0}")]
    Resolver(Arc<io::Error>),
    #[error("{0}")]
    NotStarted(Arc<io::Error>),
    #[error("the lookup was cancelled")]
    Cancelled,
}

/// Limits one client's concurrent lookups, so that slow names of its choosing hold up only itself.
#[derive(Clone)]
pub(crate) struct LookupLimiter {
    reserved: Arc<Semaphore>,
    /// How many more of [`SHARED`] it may take.
    share: Arc<Semaphore>,
}

impl Default for LookupLimiter {
    fn default() -> Self {
        Self {
            reserved: Arc::new(Semaphore::new(RESERVED_PER_CLIENT)),
            share: Arc::new(Semaphore::new(MAX_PER_CLIENT - RESERVED_PER_CLIENT)),
        }
    }
}

type Permits = (
    Option<OwnedSemaphorePermit>,
    Option<SemaphorePermit<'static>>,
);

impl LookupLimiter {
    /// Waits for a reserved lookup or a shared one. No semaphore is ever closed.
    async fn acquire(&self) -> Permits {
        let shared = async {
            let share = self.share.clone().acquire_owned().await;
            (share.ok(), SHARED.acquire().await.ok())
        };
        tokio::select! {
            biased;
            reserved = self.reserved.clone().acquire_owned() => (reserved.ok(), None),
            permits = shared => permits,
        }
    }
}

pub(crate) async fn addresses(host: &Host, limiter: &LookupLimiter) -> LookupResult {
    match host {
        Host::Ip(address) => Ok(Arc::from([*address])),
        // RFC 6761: these names mean loopback, whatever a resolver would say. IPv4 comes first:
        // most servers bind only that, which leaves the port on ::1 for any other user to take.
        host if host.is_localhost() => Ok(Arc::from([
            IpAddr::from(Ipv4Addr::LOCALHOST),
            IpAddr::from(Ipv6Addr::LOCALHOST),
        ])),
        Host::Name(name) => look_up(name, limiter).await,
    }
}

/// A name's entry in [`RUNNING`]. It is removed on drop, so also if its lookup never runs.
struct Registration(String);

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&RUNNING).remove(&self.0);
    }
}

/// Concurrent requests for one name share a lookup, so that a dead resolver holds a thread per
/// name and not per connection.
async fn look_up(name: &str, limiter: &LookupLimiter) -> LookupResult {
    let is_reused = |it: &&Found| it.lookups >= REUSE_AFTER && it.is_fresh();
    if let Some(found) = lock(&RECENT).get(name).filter(is_reused) {
        return Ok(found.addresses.clone());
    }
    // Boxed, so that each connection's task doesn't carry its size.
    let permit: Permits = Box::pin(limiter.acquire()).await;
    let (sender, mut receiver) = {
        let mut running = lock(&RUNNING);
        match running.get(name) {
            Some(receiver) => (None, receiver.clone()),
            None => {
                let (sender, receiver) = watch::channel(None);
                running.insert(name.to_owned(), receiver.clone());
                (Some(sender), receiver)
            }
        }
    };
    if let Some(sender) = sender {
        let registration = Registration(name.to_owned());
        blocking::spawn(move || {
            let result = getaddrinfo(&registration.0);
            result.iter().for_each(|it| remember(&registration.0, it));
            drop(registration);
            sender.send_replace(Some(result));
            drop(permit);
        })
        .map_err(|error| LookupError::NotStarted(error.into()))?;
    } else {
        drop(permit);
    }
    let result = receiver.wait_for(Option::is_some).await;
    let result = result.ok().and_then(|result| result.clone());
    result.unwrap_or(Err(LookupError::Cancelled))
}

fn remember(name: &str, addresses: &Arc<[IpAddr]>) {
    let mut recent = lock(&RECENT);
    recent.retain(|_, it| it.is_fresh());
    let found = Found {
        at: Instant::now(),
        addresses: addresses.clone(),
        lookups: recent
            .remove(name)
            .map_or(1, |it| it.lookups.saturating_add(1)),
    };
    if recent.len() < MAX_RECENT {
        recent.insert(name.to_owned(), found);
    }
}

fn getaddrinfo(name: &str) -> LookupResult {
    #[expect(clippy::disallowed_methods, reason = "this is the only lookup")]
    let found = (name, 0).to_socket_addrs();
    let found = found.map_err(|error| LookupError::Resolver(error.into()))?;
    let addresses = found.map(|address| address.ip().to_canonical());
    Ok(addresses.take(MAX_ADDRESSES).collect())
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;

    use super::*;

    #[tokio::test]
    async fn an_answer_is_reused_only_for_a_busy_name_and_while_it_is_fresh() {
        // As below, the resolver itself would answer this name with no server.
        let (name, earlier) = ("127.0.0.8", [IpAddr::from([192, 0, 2, 1])]);
        let limiter = LookupLimiter::default();
        let ahead = Instant::now() + Duration::from_secs(3600);
        for (at, lookups, is_reused) in [
            (ahead, REUSE_AFTER, true),
            (ahead, REUSE_AFTER - 1, false),
            (Instant::now() - REUSE_TIME, REUSE_AFTER, false),
        ] {
            let addresses = earlier.into();
            lock(&RECENT).insert(
                name.into(),
                Found {
                    at,
                    addresses,
                    lookups,
                },
            );
            let found = look_up(name, &limiter).await.unwrap();
            assert_eq!(*found == earlier, is_reused);
        }
    }

    #[test]
    fn a_thread_that_cannot_start_fails_only_that_lookup() {
        // The resolver answers a numeric name without asking a server.
        let look_up_with_stack = |bytes| {
            let runtime = Builder::new_current_thread()
                .thread_stack_size(bytes)
                .build();
            runtime
                .unwrap()
                .block_on(look_up("127.0.0.9", &LookupLimiter::default()))
        };
        assert!(matches!(
            look_up_with_stack(1 << 60),
            Err(LookupError::NotStarted(_))
        ));
        assert_eq!(
            *look_up_with_stack(1 << 20).unwrap(),
            [IpAddr::from([127, 0, 0, 9])]
        );
    }
}
