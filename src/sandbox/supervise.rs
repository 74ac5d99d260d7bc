//! Follows a command from outside the sandbox: signals, job control, the timeout and its exit.
//!
//! The command is init's child, in a process group and a session of its own, so the caller's shell
//! sees only outgate. Signals are therefore forwarded through init, and outgate stops itself when
//! init reports that the command has stopped. A SIGCONT may overtake that report. Both sides count
//! the SIGCONTs forwarded, so that such a report is known to be stale.
//!
//! Handlers run on any thread, so the order of signals that are microseconds apart can be lost. SIGCONT
//! then wins, unless a thread is preempted on its way into the handler for SIGTSTP.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::unistd::getpid;
use tokio::time::sleep;

use super::command::CommandSpec;
use super::deadline::{Deadline, GRACE_PERIOD, REPORT_TIMEOUT};
use super::exit::Exit;
use super::ipc::{IpcSocket, Reports};
use super::protocol::{FromInit, SignalTarget, ToInit};
use super::signals::{Signals, is_termination};
use crate::sys::{self, suspend::PendingStop};
use crate::terminal::{Attachment, Terminal};

/// Has `init` run `spec` with `fds`, which come from [`CommandSpec::duplicate_fds`].
pub(crate) async fn supervise(
    init: &IpcSocket,
    spec: CommandSpec,
    fds: Vec<OwnedFd>,
    terminal: Option<&Arc<Terminal>>,
    signals: &mut Signals,
    deadline: Deadline,
) -> io::Result<Exit> {
    let in_background = terminal.is_some_and(|it| it.is_shared());
    let pending_stop = PendingStop::new().map_err(|error| {
        io::Error::other(format!(
            "the thread for job control can't start ({error}); raise `ulimit -u`"
        ))
    })?;
    let start = async {
        let (mut reports, mut attached) = (init.reports()?, None);
        if let Some(terminal) = terminal {
            let master = open_pty(init, &mut reports, !in_background).await?;
            attached = Some(terminal.attach(master)?);
        }
        init.send_async(&ToInit::Start(spec), fds).await?;
        io::Result::Ok((reports, attached))
    };
    // Init may be stopped, and so neither read nor answer.
    let started = tokio::select! {
        biased;
        started = start => Ok(started?),
        timed_out = deadline.reached() => Err(timed_out),
        (number, _) = signals.next(is_termination) => Err(Exit::Signal(number)),
    };
    let (mut reports, attached) = match started {
        Ok(started) => started,
        Err(exit) => {
            init.close_write();
            return Ok(exit);
        }
    };
    let (relay, mut terminal_signals) = attached.unzip();

    let running = Running {
        init,
        relay,
        pending_stop,
        stop_requested: Cell::new(false),
        continues: Cell::new(0),
    };
    let mut timed_out = None;
    let enforce_deadline = async {
        timed_out = Some(deadline.reached().await);
        running.signal(libc::SIGTERM, SignalTarget::Everything);
        sleep(GRACE_PERIOD).await;
        init.close_write();
        // The command can keep an init stopped that is not PID 1.
        sleep(REPORT_TIMEOUT).await;
        None
    };
    let forward_signals = async {
        loop {
            let (number, target) = signals.next(|_| true).await;
            if number == libc::SIGCONT {
                running.cancel_stop();
                // The renewal may have discarded a SIGCONT that followed this SIGTSTP.
                signals.discard(libc::SIGTSTP).await;
            }
            running.forward(number, target);
        }
    };
    let forward_terminal_signals = async {
        while let Some(queue) = &mut terminal_signals
            && let Some(number) = queue.recv().await
        {
            running.signal(number, SignalTarget::Group);
        }
        pending().await
    };
    let report = tokio::select! {
        // A SIGCONT must be counted before a stop is followed.
        biased;
        never = forward_signals => never,
        never = forward_terminal_signals => never,
        report = running.wait(&mut reports, in_background) => report,
        none = enforce_deadline => none,
    };
    if let Some(relay) = running.relay {
        // A terminal that takes no more output must not keep outgate from ending.
        let terminated = async {
            signals.termination().await;
            sleep(GRACE_PERIOD).await;
        };
        tokio::select! {
            () = relay.finish() => {}
            () = terminated => {}
            () = deadline.grace_over() => {}
        }
    }
    Ok(timed_out.unwrap_or(match report {
        Some(FromInit::Ended { status, signal }) => signal.map_or(Exit::Code(status), Exit::Signal),
        Some(FromInit::Failed { status, message }) => Exit::Failed { status, message },
        // Init is gone, and the command with it.
        _ => Exit::Signal(libc::SIGKILL),
    }))
}

async fn open_pty(
    init: &IpcSocket,
    reports: &mut Reports<'_>,
    foreground: bool,
) -> io::Result<OwnedFd> {
    init.send(&ToInit::OpenPty { foreground }, &[])?;
    match reports.recv().await.ok_or(io::ErrorKind::UnexpectedEof)? {
        (FromInit::Pty, mut fds) if fds.len() == 1 => Ok(fds.remove(0)),
        (FromInit::Failed { message, .. }, _) => Err(io::Error::other(message)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// A command that has been started.
struct Running<'a> {
    init: &'a IpcSocket,
    relay: Option<Attachment>,
    pending_stop: PendingStop,
    /// Whether outgate got SIGTSTP, and waits for the command to stop first.
    stop_requested: Cell<bool>,
    /// How many SIGCONTs have been sent to init.
    continues: Cell<u64>,
}

impl Running<'_> {
    fn signal(&self, number: i32, target: SignalTarget) {
        let _ = self.init.send(&ToInit::Signal { number, target }, &[]);
    }

    /// Counts a SIGCONT that is about to be forwarded, and gets ready for the next stop.
    fn cancel_stop(&self) {
        self.continues.update(|count| count + 1);
        self.stop_requested.set(false);
        self.pending_stop.renew();
    }

    /// Handles a signal that outgate got.
    fn forward(&self, number: i32, target: SignalTarget) {
        match (number, &self.relay) {
            (libc::SIGWINCH, Some(relay)) => return relay.resize(),
            (libc::SIGCONT, Some(relay)) => relay.resume(),
            (libc::SIGTSTP, _) => self.stop_requested.set(true),
            _ => {}
        }
        self.signal(number, target);
    }

    /// Follows the command's stops, and gives the first report of another kind.
    async fn wait(&self, reports: &mut Reports<'_>, mut in_background: bool) -> Option<FromInit> {
        loop {
            match (reports.recv().await?.0, &self.relay) {
                (
                    FromInit::Stopped {
                        signal: libc::SIGTTIN | libc::SIGTTOU,
                        ..
                    },
                    Some(relay),
                ) if in_background => {
                    in_background = false;
                    relay.claim().await;
                    let _ = self.init.send(&ToInit::Foreground, &[]);
                }
                (FromInit::Stopped { continues, .. }, _) => {
                    let continues = continues.unwrap_or(self.continues.get());
                    self.follow_stop(|| self.continues.get() != continues).await;
                }
                (report, _) => return Some(report),
            }
        }
    }

    /// Stops outgate too, unless the command `is_continued` already.
    ///
    /// Only a stop that a person may have asked for is followed. Otherwise nobody would be there
    /// to continue outgate, and the timeout would stand still with it.
    async fn follow_stop(&self, is_continued: impl Fn() -> bool) {
        if is_continued() {
            return;
        }
        let requested = self.stop_requested.take();
        // Any signal counts, since some editors answer Ctrl-Z with SIGSTOP.
        let by_key = !requested && self.relay.as_ref().is_some_and(Attachment::has_keyboard);
        if !requested && !by_key {
            return;
        }
        if let Some(relay) = &self.relay {
            relay.suspend().await;
        }
        if by_key && !is_continued() {
            // The real terminal never saw that key, so the rest of the shell's job is stopped here.
            self.pending_stop.stop_rest_of_group();
        }
        // Lets the runtime deliver a SIGCONT that has been caught but not yet forwarded.
        tokio::task::yield_now().await;
        if is_continued() {
            return;
        }
        self.pending_stop.stop();
        // Continues the command even if outgate wasn't stopped, and so gets no other SIGCONT.
        sys::process::signal(getpid().as_raw(), libc::SIGCONT);
    }
}
