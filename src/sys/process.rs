//! Processes: `fork`, pre-exec hooks, signals and job control.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, ptr};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::check;

#[cfg(target_os = "linux")]
const F_SETSIG: libc::c_int = 10;

/// Whether the parent left `signal` ignored, as `nohup` does.
pub(crate) fn is_ignored(signal: libc::c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, and all zeros is a valid one.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Restores the default disposition of `signal`.
pub(crate) fn restore_default(signal: libc::c_int) {
    // SAFETY: no handler is installed, so no code of ours runs in a signal's context.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Restores the default disposition of signals 32 and 33. glibc reserves them: its `posix_spawn`
/// leaves them ignored, and its `signal` rejects them. Only for a process that has started no
/// thread, and so doesn't use them.
#[cfg(target_os = "linux")]
pub(crate) fn restore_internal_signals() {
    // On every architecture, all zeros is the default action, and this is room enough for it.
    let default = [0_u64; 8];
    for signal in [32, 33] {
        // SAFETY: the call only reads `default`, and installs no handler.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &default,
                ptr::null::<u8>(),
                8_usize,
            )
        };
    }
}

/// Ignores `signal`, here and in the programs that are started from here.
pub(crate) fn ignore(signal: libc::c_int) {
    // SAFETY: no handler is installed, so no code of ours runs in a signal's context.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Forks, and returns true in the child. Only for a single-threaded process, which is checked on
/// Linux.
pub(crate) fn fork() -> io::Result<bool> {
    if cfg!(target_os = "linux") && std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a process with threads can't fork"));
    }
    // SAFETY: with no other thread, no lock is held and nothing is half changed in the child.
    check(unsafe { libc::fork() }).map(|pid| pid == 0)
}

/// Closes every fd, reaps children until none is left, and exits. For a process that has just forked.
#[cfg(target_os = "linux")]
pub(crate) fn close_all_and_reap() -> ! {
    // SAFETY: this never returns, and the process has one thread, so no owner uses an fd again.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) } == 0 {
        let wait = || rustix::process::wait(rustix::process::WaitOptions::empty());
        while rustix::io::retry_on_intr(wait).is_ok() {}
    }
    std::process::exit(0)
}

/// An fd that becomes readable when `process` exits, even if its PID is reused.
#[cfg(target_os = "linux")]
pub(crate) fn exit_fd(process: rustix::process::Pid) -> io::Result<OwnedFd> {
    use rustix::process::{PidfdFlags, pidfd_open};
    Ok(pidfd_open(process, PidfdFlags::empty())?)
}

/// An fd that becomes readable when `process` exits, even if its PID is reused.
#[cfg(target_os = "macos")]
pub(crate) fn exit_fd(process: rustix::process::Pid) -> io::Result<OwnedFd> {
    let queue = rustix::event::kqueue::kqueue()?;
    let event = libc::kevent {
        ident: process.as_raw_pid() as usize,
        filter: libc::EVFILT_PROC,
        flags: libc::EV_ADD,
        fflags: libc::NOTE_EXIT,
        data: 0,
        udata: ptr::null_mut(),
    };
    // SAFETY: the call reads one event from `event`, and has room to write none.
    check(unsafe {
        libc::kevent(
            queue.as_raw_fd(),
            &event,
            1,
            ptr::null_mut(),
            0,
            ptr::null(),
        )
    })?;
    Ok(queue)
}

/// Installs a handler that does nothing. Unlike `SIG_IGN`, it is not inherited across `exec`.
pub(crate) fn set_noop_handler(signal: libc::c_int) {
    // SAFETY: the handler does nothing, which is safe in any context.
    unsafe { libc::signal(signal, do_nothing as *const () as libc::sighandler_t) };
}

/// Makes `signal` interrupt the blocking call of the thread that gets it, and do nothing else.
#[cfg(target_os = "linux")]
pub(crate) fn set_interrupting_handler(signal: Signal) -> io::Result<()> {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, sigaction};
    let handler = SigHandler::Handler(do_nothing);
    let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing, which is safe in any context.
    unsafe { sigaction(signal, &action) }?;
    Ok(())
}

extern "C" fn do_nothing(_: libc::c_int) {}

/// Sends a signal by number, since the safe crates can't name the real-time ones.
pub(crate) fn signal(target: libc::pid_t, signal: libc::c_int) {
    // SAFETY: `kill` takes integers and touches no memory.
    unsafe { libc::kill(target, signal) };
}

/// Whether two processes have one address space. False if that can't be told.
#[cfg(target_os = "linux")]
pub(crate) fn share_memory(one: u32, other: u32) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: with `KCMP_VM`, `kcmp` takes integers and touches no memory.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) == 0 }
}

#[cfg(target_os = "linux")]
pub(crate) fn signal_thread(process: libc::pid_t, thread: libc::pid_t, signal: libc::c_int) {
    // SAFETY: `tgkill` takes integers and touches no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, process, thread, signal) };
}

/// Makes `group` the foreground process group of `terminal`, even when called from the background.
pub(crate) fn put_in_foreground(terminal: &OwnedFd, group: libc::pid_t) -> io::Result<()> {
    let previous = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: `tcsetpgrp` takes integers and touches no memory.
    let outcome = check(unsafe { libc::tcsetpgrp(terminal.as_raw_fd(), group) });
    previous.thread_set_mask()?;
    outcome.map(drop)
}

/// Starts the child, which must lead its process group, in the foreground of `terminal`.
pub(crate) fn start_in_foreground(command: &mut Command, terminal: OwnedFd) {
    let hook = move || put_in_foreground(&terminal, nix::unistd::getpid().as_raw());
    // SAFETY: the step makes only async-signal-safe calls and doesn't allocate.
    unsafe { command.pre_exec(hook) };
}

/// Starts the child in a new session, which no terminal's signals reach.
pub(crate) fn start_in_new_session(command: &mut Command) {
    let hook = || Ok(rustix::process::setsid().map(drop)?);
    // SAFETY: the step makes one async-signal-safe call and doesn't allocate.
    unsafe { command.pre_exec(hook) };
}

/// Passes `fds` to the child, under the corresponding `numbers`.
pub(crate) fn pass_fds(
    command: &mut Command,
    numbers: &[RawFd],
    fds: Vec<OwnedFd>,
) -> io::Result<()> {
    use rustix::io::fcntl_dupfd_cloexec as copy_from;
    // Move the fds above every requested number first.
    let past = numbers
        .iter()
        .max()
        .map_or(0, |highest| highest.saturating_add(1));
    let fds = fds.into_iter().map(|fd| copy_from(fd, past));
    let fds: Vec<_> = fds.collect::<Result<_, _>>()?;
    for (fd, &number) in fds.into_iter().zip(numbers) {
        // Reserve the number, or `spawn` might use it for its error pipe.
        let reserved = copy_from(&fd, number)?;
        let hook = move || {
            let _ = &reserved;
            // SAFETY: `dup2` touches no memory, and what it replaces was to be closed by `exec`.
            check(unsafe { libc::dup2(fd.as_raw_fd(), number) }).map(drop)
        };
        // SAFETY: the step makes one async-signal-safe call and doesn't allocate.
        unsafe { command.pre_exec(hook) };
    }
    Ok(())
}

/// Makes the kernel kill the child's process group when the returned fd is closed, as it is when
/// this process dies. The child must lead its group.
#[cfg(target_os = "linux")]
pub(crate) fn kill_on_close(command: &mut Command) -> io::Result<Option<OwnedFd>> {
    let (theirs, ours) = io::pipe()?;
    let hook = move || {
        let fd = theirs.as_raw_fd();
        // SAFETY: these calls take integers and touch no memory.
        unsafe {
            check(libc::fcntl(fd, libc::F_SETOWN, -libc::getpid()))?;
            check(libc::fcntl(fd, F_SETSIG, libc::SIGKILL))?;
            check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
            check(libc::fcntl(fd, libc::F_SETFD, 0)).map(drop)
        }
    };
    // SAFETY: the step makes only async-signal-safe calls and doesn't allocate.
    unsafe { command.pre_exec(hook) };
    Ok(Some(ours.into()))
}

/// Does nothing: only Linux has `F_SETSIG`.
#[cfg(not(target_os = "linux"))]
pub(crate) fn kill_on_close(_: &mut Command) -> io::Result<Option<OwnedFd>> {
    Ok(None)
}

/// Makes the kernel send SIGCONT to this process whenever `socket` gets data or EOF.
#[cfg(target_os = "linux")]
pub(crate) fn continue_on_input(socket: BorrowedFd<'_>) -> io::Result<()> {
    let fd = socket.as_raw_fd();
    // SAFETY: these calls take integers and touch no memory.
    unsafe {
        check(libc::fcntl(fd, libc::F_SETOWN, libc::getpid()))?;
        check(libc::fcntl(fd, F_SETSIG, libc::SIGCONT))?;
        check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC)).map(drop)
    }
}

/// Does nothing: only Linux has `F_SETSIG`.
#[cfg(not(target_os = "linux"))]
pub(crate) fn continue_on_input(_: BorrowedFd<'_>) -> io::Result<()> {
    Ok(())
}
