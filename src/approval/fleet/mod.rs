//! The approvals of a fleet, on Valkey or Redis.
//!
//! Each operation is one call of `store.lua`, and so is atomic. No allow can be used twice, even
//! through a failover: an answer to a waiting request is used up in its gate's memory, and a pass
//! is good only on the primary that it was written to.

mod client;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod inbox;
mod store;
mod values;

use std::path::Path;
use std::sync::LazyLock;

use redis::{FromRedisValue, Script, ToRedisArgs};

pub(super) use client::FleetClient;
pub(crate) use inbox::FleetInbox;
pub(crate) use store::FleetStore;
pub(crate) use values::SharedAllow;

use super::person::host_name;
use super::store::GrantTerms;
use crate::net::store::{StoreClient, StoreError, Subscription, script};
use crate::util::crypto;
use values::{Pass, Stamped};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| script(include_str!("store.lua")));

/// The store, as one process on one machine uses it.
#[derive(Clone)]
pub(crate) struct Fleet {
    client: StoreClient,
    /// The same for processes that share a state directory, and so their saved rules.
    machine: String,
}

impl Fleet {
    pub(crate) fn new(client: StoreClient, state: &Path) -> Self {
        let place: String = format!("{}\0{}", host_name(), state.display());
        let machine: String = crypto::sha256(place.as_bytes());
        Self { client, machine }
    }

    pub(crate) fn client(&self) -> &StoreClient {
        &self.client
    }

    /// Runs an operation of `store.lua`.
    async fn run<T: FromRedisValue>(
        &self,
        operation: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T, StoreError> {
        let mut call = SCRIPT.prepare_invoke();
        call.arg(self.client.key("")).arg(operation).arg(arguments);
        self.client.script(&call).await
    }

    async fn subscribe(&self, channel: &str) -> Result<Subscription, StoreError> {
        self.client.subscribe(&self.client.key(channel)).await
    }

    async fn take_pass(&self, key: &str) -> Result<Option<GrantTerms>, StoreError> {
        let taken: Option<Vec<u8>> = self.run("take_pass", key).await?;
        let pass: Option<Stamped<Pass>> = taken.as_deref().and_then(values::read);
        Ok(pass.map(|it| it.value.into()))
    }
}
