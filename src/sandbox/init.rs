//! Init: outgate's own process inside the sandbox, where on Linux it is PID 1.
//!
//! It takes requests from its socket until one starts the command. From then on one thread forwards
//! signals, and the other reaps children and reports the command's stops and exit. EOF on the
//! socket kills the command, so nothing outlives outgate, even if that is killed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use super::backend::NO_SANDBOX;
use super::command::CommandSpec;
use super::exit::{CANNOT_RUN, Exit, NOT_FOUND};
use super::ipc::IpcSocket;
use super::platform::Setup;
use super::protocol::{FromInit, SignalTarget, ToInit};
use super::signals::is_termination;
use super::{fork, pty};
use crate::sys;
use crate::util::sync::lock;
use crate::util::wait;

struct Pty {
    slave: OwnedFd,
    foreground: bool,
}

/// What the thread that forwards signals shares with the one that reaps.
#[derive(Default)]
struct Shared {
    saw_termination: AtomicBool,
    exited: AtomicBool,
    /// How many SIGCONTs have been forwarded. It is locked while a signal is sent.
    continues: Mutex<u64>,
}

pub(super) fn main() -> ExitCode {
    let Ok(mut socket) = sys::fd::duplicate(0).map(IpcSocket::from).map(Arc::new) else {
        return ExitCode::FAILURE;
    };
    let report = serve(&mut socket).unwrap_or_else(|error| FromInit::Failed {
        status: CANNOT_RUN,
        message: error.to_string(),
    });
    let _ = socket.send(&report, &[]);
    ExitCode::SUCCESS
}

fn serve(socket: &mut Arc<IpcSocket>) -> io::Result<FromInit> {
    sys::process::restore_default(libc::SIGCHLD);
    let (mut setup, mut pty) = (None::<Setup>, None);
    let mut in_session = false;
    let (spec, mut fds) = loop {
        // A stopped init would neither forward signals nor end the command.
        let _ = sys::process::continue_on_input(socket.as_fd());
        match next_request(socket)? {
            // A child's socket is in its parent's hands by then.
            (ToInit::Prepare, _) if setup.is_some() => {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            #[cfg(target_os = "linux")]
            (request, fds) if setup.as_ref().is_some_and(Setup::awaits_engine) => {
                let (ToInit::StartEngine(spec), Some(setup), Ok(channels)) =
                    (request, &mut setup, fds.try_into())
                else {
                    return Err(io::ErrorKind::PermissionDenied.into());
                };
                setup.start_engine(&spec, channels)?;
                socket.send(&FromInit::Ready, &[])?;
            }
            (ToInit::Inherit(inherited), _) => inherited.apply(),
            (ToInit::Prepare, _) => setup.insert(socket.receive::<Setup>()?.0).apply(socket)?,
            (ToInit::Fork(inherited), fds) => {
                if let Some(own) = fork::fork(&inherited, fds) {
                    *socket = Arc::new(own);
                    in_session = true;
                }
            }
            (ToInit::Start(spec), fds) => break (spec, fds),
            (ToInit::OpenPty { foreground }, _) => {
                let (master, slave) = pty::open().map_err(|error| {
                    io::Error::other(format!(
                        "the command can't be given a terminal ({error}); run it on pipes or files"
                    ))
                })?;
                socket.send(&FromInit::Pty, &[master.as_fd()])?;
                pty = Some(Pty { slave, foreground });
            }
            (ToInit::Signal { .. } | ToInit::Foreground | ToInit::StartEngine(_), _) => {}
        }
    };
    let _streams = setup.map(|it| it.confine_writes(&mut fds)).transpose()?;
    let command = match start(&spec, fds, pty.as_ref()) {
        Ok(command) => command,
        Err(error) => return Ok(failed_start(&spec, &error)),
    };
    let (requests, pty) = (socket.clone(), Arc::new(pty));
    let shared = Arc::new(Shared::default());
    let (slave, state) = (pty.clone(), shared.clone());
    let watching = std::thread::Builder::new().spawn(move || {
        while let Ok((request, _)) = next_request(&requests) {
            match (request, &*slave) {
                (ToInit::Signal { number, target }, _) => {
                    state
                        .saw_termination
                        .fetch_or(is_termination(number), SeqCst);
                    let mut continues = lock(&state.continues);
                    *continues += u64::from(number == libc::SIGCONT);
                    kill(command, number, target);
                }
                (ToInit::Foreground, Some(pty)) => {
                    let _ = sys::process::put_in_foreground(&pty.slave, command.as_raw());
                    kill(command, libc::SIGCONT, SignalTarget::Group);
                }
                _ => break,
            }
        }
        if !state.exited.load(SeqCst) {
            kill(command, libc::SIGKILL, SignalTarget::Everything);
        }
    });
    if let Err(error) = watching {
        kill(command, libc::SIGKILL, SignalTarget::Everything);
        return Err(io::Error::other(format!(
            "the command may have begun, but is ended, as it can't be watched: {error}; raise \
             `ulimit -u` and `ulimit -n`"
        )));
    }

    let (status, signal) = wait_for(command, socket, &shared)?;
    shared.exited.store(true, SeqCst);
    if in_session && signal.is_none() && !shared.saw_termination.load(SeqCst) {
        // What it left in the background stays. This process's exit sends SIGHUP to the foreground.
        if let Some(pty) = &*pty {
            let _ = sys::process::put_in_foreground(&pty.slave, nix::unistd::getpgrp().as_raw());
        }
        return Ok(FromInit::Ended { status, signal });
    }
    kill(command, libc::SIGKILL, SignalTarget::Everything);
    while matches!(wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    Ok(FromInit::Ended { status, signal })
}

/// Waits in `poll`. While a thread waits in `recvmsg`, the kernel sends no SIGCONT for input, and a
/// stop that this thread had yet to notice would last.
fn next_request(socket: &IpcSocket) -> io::Result<(ToInit, Vec<OwnedFd>)> {
    wait::readable(socket, None)?;
    socket.receive()
}

fn start(spec: &CommandSpec, mut fds: Vec<OwnedFd>, pty: Option<&Pty>) -> io::Result<Pid> {
    let (program, arguments) = spec.argv.split_first().ok_or(io::ErrorKind::NotFound)?;
    std::env::set_current_dir(&spec.cwd).map_err(|error| {
        let cwd = spec.cwd.display();
        io::Error::other(format!(
            "the directory {cwd} can't be entered in the sandbox: {error}"
        ))
    })?;
    let mut command = Command::new(spec.program.as_ref().unwrap_or(program));
    command
        .arg0(program)
        .args(arguments)
        .env_clear()
        .envs(spec.environment.iter().cloned())
        .process_group(0);
    let mut numbers = spec.fds.clone();
    for &number in &spec.on_pty {
        let pty = pty.ok_or_else(|| io::Error::other("it has no terminal"))?;
        numbers.push(number);
        fds.push(pty.slave.try_clone()?);
    }
    if let Some(pty) = pty.filter(|it| it.foreground) {
        sys::process::start_in_foreground(&mut command, pty.slave.try_clone()?);
    }
    sys::process::pass_fds(&mut command, &numbers, fds)?;
    let id = command.spawn()?.id();
    Ok(Pid::from_raw(id.try_into().map_err(io::Error::other)?))
}

fn failed_start(spec: &CommandSpec, error: &io::Error) -> FromInit {
    let program = spec.argv.first().cloned().unwrap_or_default();
    let search = spec.environment.iter().find(|(name, _)| name == "PATH");
    // A directory on the PATH that can't be searched turns "not found" into "permission denied".
    let exists = if program.as_encoded_bytes().contains(&b'/') {
        Path::new(&program).exists()
    } else {
        let mut directories = search
            .into_iter()
            .flat_map(|(_, it)| std::env::split_paths(it));
        directories.any(|directory| directory.join(&program).is_file())
    };
    let program = program.display();
    let outside = spec
        .environment
        .contains(&("OUTGATE_SANDBOX".into(), NO_SANDBOX.into()));
    let location = if outside {
        "on the host"
    } else {
        "in the sandbox"
    };
    let (status, message) = match error.raw_os_error() {
        Some(_) if !exists => (NOT_FOUND, format!("{program}: not found {location}")),
        Some(libc::ENOENT) => (
            CANNOT_RUN,
            format!("{program}: its interpreter is not {location}"),
        ),
        _ => (CANNOT_RUN, format!("{program} can't be run: {error}")),
    };
    FromInit::Failed { status, message }
}

fn kill(command: Pid, signal: i32, target: SignalTarget) {
    let group = Pid::from_raw(-command.as_raw());
    let pid = match target {
        SignalTarget::Command => command,
        // Only as PID 1 of a sandbox is "everything" no more than the command's own.
        SignalTarget::Everything if std::process::id() == 1 => Pid::from_raw(-1),
        SignalTarget::Group | SignalTarget::Everything => group,
    };
    sys::process::signal(pid.as_raw(), signal);
}

/// Reaps orphans too, until the command itself ends. Gives its status as a shell would, and the
/// signal that ended it.
fn wait_for(command: Pid, socket: &IpcSocket, shared: &Shared) -> io::Result<(u8, Option<i32>)> {
    // Polls again before it reports a stop, since a SIGCONT that was counted may have resumed it.
    let mut stopped = None;
    loop {
        let mut options = WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        options.set(WaitOptions::NOHANG, stopped.is_some());
        match wait(options) {
            Ok(Some((pid, status))) if pid.as_raw_pid() == command.as_raw() => {
                stopped = status.stopping_signal().map(|signal| FromInit::Stopped {
                    signal,
                    continues: Some(*lock(&shared.continues)),
                });
                if let Some(code) = status.exit_status() {
                    return Ok((code as u8, None));
                }
                if let Some(signal) = status.terminating_signal() {
                    return Ok((Exit::Signal(signal).status(), Some(signal)));
                }
            }
            Ok(None) => {
                if let Some(report) = stopped.take() {
                    let _ = socket.send(&report, &[]);
                }
            }
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
