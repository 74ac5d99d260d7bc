//! The container engine on Linux.
//!
//! With one, bubblewrap builds the sandbox in a user namespace that maps the user's subordinate ids
//! too (`ids`). Init keeps its capabilities there until it has made the engine's own user namespace,
//! which owns the sandbox's network, and has started the engine in it (`namespaces`). The engine
//! starts Podman for the first client (`engine`).

pub(super) mod api;
mod config;
pub(in crate::sandbox) mod engine;
mod health;
pub(in crate::sandbox) mod ids;
mod mounts;
pub(super) mod namespaces;
pub(in crate::sandbox) mod ownership;
mod programs;
pub(in crate::sandbox) mod runtime;
pub(in crate::sandbox) mod store;

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::Builder;

pub(crate) use ownership::{empty, reclaim};
pub(crate) use store::clear;

use crate::sandbox::finding::Fault;
use crate::sandbox::ipc::IpcSocket;
use crate::util::notice;
use programs::Programs;
use store::Claim;

/// In all, since a container can write to the engine's pipe.
const MAX_NOTICE_BYTES: u64 = 64 << 10;

/// Whether this user has what an engine needs.
pub(crate) fn check() -> Result<(), Fault> {
    if rustix::process::geteuid().is_root() {
        return Err(Fault::new(
            "under root, a container's root would be the machine's",
            "start outgate as an ordinary user",
        ));
    }
    Programs::find()?;
    ids::Ranges::of_user().map(drop)
}

/// Outgate's end of an engine. Keep it until the sandbox has ended.
pub(super) struct EngineHandle {
    _claim: Arc<OnceLock<Claim>>,
}

impl EngineHandle {
    /// Also gives the engine's ends: a pipe for its notices, and a socket at which it asks for a
    /// store in `top`.
    pub(super) fn new(top: PathBuf, may_last: bool) -> io::Result<(Self, [OwnedFd; 2])> {
        let ((notices, their_pipe), (socket, their_socket)) = (io::pipe()?, IpcSocket::pair()?);
        let (claim, sink) = (Arc::new(OnceLock::new()), notice::thread_sink());
        let kept = Arc::downgrade(&claim);
        let serve = move || {
            notice::set_thread_sink(sink);
            if socket.receive_at_most::<()>(16).is_ok()
                && let Some(kept) = kept.upgrade()
            {
                let offer =
                    Claim::new(&top, may_last).and_then(|it| kept.get_or_init(|| it).offer());
                let _ = match offer {
                    Ok((offer, mounts)) => {
                        let mounts = Vec::from_iter(mounts.iter().map(AsFd::as_fd));
                        socket.send(&Ok::<_, String>(offer), &mounts)
                    }
                    Err(error) => {
                        socket.send(&Err::<(), _>(format!("{}: {error}", top.display())), &[])
                    }
                };
            }
            let lines = BufReader::new(notices.take(MAX_NOTICE_BYTES)).lines();
            for line in lines.map_while(Result::ok) {
                notice::post(format_args!("containers: {line}"));
            }
        };
        Builder::new().name("engine".into()).spawn(serve)?;
        Ok((Self { _claim: claim }, [their_pipe.into(), their_socket]))
    }
}
