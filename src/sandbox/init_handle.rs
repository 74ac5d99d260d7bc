//! The outside of init: its argument, how it is shut down, and why it didn't start.

use std::io::Read;
use std::process::Child;
use std::time::Duration;

use serde::Serialize;

use super::ipc::IpcSocket;
use super::protocol::ToInit;
use crate::sys;
use crate::util::{text, wait};

/// The first argument that makes the program an init. Its socket is its stdin.
pub(super) const HELPER_ARG: &str = "__init";
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// A running init, as outgate sees it. Dropping it ends init, and waits for that.
pub(super) struct InitHandle {
    /// Init itself, or the program that it lives and dies with.
    pub(super) process: Child,
    pub(super) socket: IpcSocket,
}

impl InitHandle {
    /// Has init finish the sandbox. If init never started, the wait for its report tells why.
    pub(super) fn prepare(&self, setup: &impl Serialize) {
        let _ = self.socket.send(&ToInit::Prepare, &[]);
        let _ = self.socket.send(setup, &[]);
    }

    /// What the program that was to start init wrote on stderr instead.
    pub(super) fn read_stderr(&mut self) -> String {
        self.socket.close_write();
        let mut stderr = Vec::new();
        if let Some(pipe) = self.process.stderr.take() {
            let _ = pipe.take(4096).read_to_end(&mut stderr);
        }
        text::truncate(String::from_utf8_lossy(&stderr).trim(), 600)
    }
}

impl Drop for InitHandle {
    fn drop(&mut self) {
        self.socket.close_write();
        let pid = rustix::process::Pid::from_child(&self.process);
        sys::process::signal(pid.as_raw_pid(), libc::SIGCONT);
        if let Ok(ended) = sys::process::exit_fd(pid)
            && wait::readable(&ended, Some(SHUTDOWN_TIMEOUT)) == Ok(false)
        {
            let _ = self.process.kill();
        }
        let _ = self.process.wait();
    }
}
