//! Stopping this process for job control, without losing a SIGCONT.

use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{Sender, channel};
use std::thread::{Builder, JoinHandle};
use std::{io, ptr};

use nix::sys::pthread::{Pthread, pthread_kill};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// A SIGTSTP that is pending on a thread which blocks it. Linux discards it on any SIGCONT.
///
/// Sending a stop signal discards a SIGCONT that is pending, so one that is sent only when it is
/// time to stop can leave this process stopped for good. This one is sent in advance. It has its own
/// thread because new threads and processes inherit a signal mask.
///
/// macOS discards it only on the thread that gets the SIGCONT, so there the race remains.
pub(crate) struct PendingStop {
    thread: JoinHandle<()>,
    /// Each request is dropped when it is done.
    requests: Sender<Sender<()>>,
}

impl PendingStop {
    pub(crate) fn new() -> io::Result<Self> {
        let (requests, received) = channel();
        let unblock_on_request = move || {
            let tstp = SigSet::from(Signal::SIGTSTP);
            for _done in received {
                with_tstp_disposition(libc::SIG_DFL, || {
                    tstp.thread_unblock().and_then(|()| tstp.thread_block())
                });
            }
        };
        let previous = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let thread = Builder::new().spawn(unblock_on_request);
        previous.thread_set_mask()?;
        let thread = thread?;
        let pending = Self { thread, requests };
        pending.renew();
        Ok(pending)
    }

    /// Makes the signal pending again.
    pub(crate) fn renew(&self) {
        let _ = pthread_kill(self.thread.as_pthread_t() as Pthread, Signal::SIGTSTP);
    }

    /// Stops this process as Ctrl-Z would, and returns when it is continued. Returns at once if
    /// the signal has been discarded, or if the process group is orphaned, so that no shell could
    /// continue it.
    pub(crate) fn stop(&self) {
        let (done, wait) = channel();
        let _ = self.requests.send(done);
        let _ = wait.recv();
    }

    /// Sends SIGTSTP to the other processes of this one's group.
    pub(crate) fn stop_rest_of_group(&self) {
        with_tstp_disposition(libc::SIG_IGN, || super::process::signal(0, libc::SIGTSTP));
        // Ignoring a signal discards it where it is pending.
        self.renew();
    }
}

/// Runs `work` with SIGTSTP set to `SIG_IGN` or `SIG_DFL`.
fn with_tstp_disposition<T>(disposition: libc::sighandler_t, work: impl FnOnce() -> T) {
    let mut previous = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: callers pass no handler, and `previous` is valid for a write.
    unsafe {
        libc::sigaction(libc::SIGTSTP, ptr::null(), previous.as_mut_ptr());
        libc::signal(libc::SIGTSTP, disposition);
    }
    work();
    // SAFETY: the handler that is installed is the one that was found in place.
    unsafe { libc::sigaction(libc::SIGTSTP, previous.as_ptr(), ptr::null_mut()) };
}
