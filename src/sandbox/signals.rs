//! The signals that outgate catches on the command's behalf.

use std::future::{poll_fn, ready};
use std::io;
use std::task::Poll;

use nix::sys::signal::SigSet;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::exit::Exit;
use super::protocol::SignalTarget;
use crate::sys;

/// Each signal that would otherwise end or stop outgate, and whom it is forwarded to. Those that a
/// terminal sends go to the command's whole group, as a terminal's would.
fn forwarded() -> impl Iterator<Item = (i32, SignalTarget)> {
    use libc::{
        SIGABRT, SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGPROF, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1,
        SIGUSR2, SIGVTALRM, SIGWINCH,
    };
    // Signals that arrive together are taken in this order, so SIGCONT wins over SIGTSTP.
    let group = [SIGHUP, SIGINT, SIGQUIT, SIGWINCH, SIGTSTP, SIGCONT];
    let command = [
        SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGVTALRM, SIGPROF,
    ]
    .into_iter();
    #[cfg(target_os = "linux")]
    let command = command
        .chain([libc::SIGPWR])
        .chain(libc::SIGRTMIN()..libc::SIGRTMAX());
    let group = group.into_iter().map(|it| (it, SignalTarget::Group));
    group.chain(command.map(|it| (it, SignalTarget::Command)))
}

/// Whether a signal is one of those that ask a program to end.
pub(super) fn is_termination(signal: i32) -> bool {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM)
}

/// The stream of caught signals.
pub(crate) struct Signals {
    caught: Vec<(i32, SignalTarget, Signal)>,
    saw_termination: bool,
}

impl Signals {
    /// Installs the handlers. A signal that the parent left ignored stays so, for the command too.
    /// SIGCONT is always caught, since it continues a process even when it is ignored or blocked.
    pub(crate) fn catch() -> io::Result<Self> {
        SigSet::from(nix::sys::signal::SIGCONT).thread_unblock()?;
        let wanted = forwarded()
            .filter(|&(number, _)| number == libc::SIGCONT || !sys::process::is_ignored(number));
        let caught = wanted
            .map(|(number, target)| Ok((number, target, signal(SignalKind::from_raw(number))?)));
        Ok(Self {
            caught: caught.collect::<io::Result<_>>()?,
            saw_termination: false,
        })
    }

    /// Whether a signal has come that asks a program to end.
    pub(crate) fn saw_termination(&self) -> bool {
        self.saw_termination
    }

    /// Waits for a signal that asks a program to end, and discards the others.
    pub(crate) async fn termination(&mut self) -> Exit {
        loop {
            let (number, _) = self.next(|_| true).await;
            if is_termination(number) {
                return Exit::Signal(number);
            }
        }
    }

    /// Discards `number` if it has been caught by now.
    pub(super) async fn discard(&mut self, number: i32) {
        // The runtime delivers what the handlers have caught.
        tokio::task::yield_now().await;
        tokio::select! {
            biased;
            _ = self.next(|it| it == number) => {}
            () = ready(()) => {}
        }
    }

    /// Waits for a signal that is `wanted`. The others stay queued.
    pub(super) async fn next(&mut self, wanted: impl Fn(i32) -> bool) -> (i32, SignalTarget) {
        poll_fn(|cx| {
            for &mut (number, target, ref mut signal) in &mut self.caught {
                if wanted(number) && signal.poll_recv(cx).is_ready() {
                    self.saw_termination |= is_termination(number);
                    return Poll::Ready((number, target));
                }
            }
            Poll::Pending
        })
        .await
    }
}
