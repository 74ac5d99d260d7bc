//! The real terminal device: its termios, and reading and writing it.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat};
use rustix::io::Errno;
use rustix::process::getpgrp;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, isatty, tcgetattr,
    tcgetpgrp, tcsetattr, ttyname,
};

use crate::util::sync::lock;
use crate::util::wait;

pub(super) struct Device {
    pub(super) keyboard: OwnedFd,
    pub(super) output: OwnedFd,
    pub(super) shared: bool,
    pub(super) has_stderr: bool,
    /// The termios to restore, while it is in raw mode.
    saved: Mutex<Option<Termios>>,
}

impl Device {
    pub(super) fn find() -> io::Result<Option<Self>> {
        let Some(output) = [stdout(), stderr(), stdin()]
            .into_iter()
            .find(|it| isatty(it))
        else {
            return Ok(None);
        };
        let has_stdin = isatty(stdin());
        Ok(Some(Self {
            keyboard: reopen(if has_stdin { stdin() } else { output })?,
            output: reopen(output)?,
            shared: !has_stdin || is_pipe(stdout()) || is_pipe(stderr()),
            has_stderr: isatty(stderr()),
            saved: Mutex::default(),
        }))
    }

    /// Whether our process group is in the foreground. True if this is not our controlling
    /// terminal.
    pub(super) fn is_foreground(&self) -> bool {
        tcgetpgrp(&self.keyboard).map_or_else(|it| it == Errno::NOTTY, |it| it == getpgrp())
    }

    pub(super) fn is_raw(&self) -> bool {
        lock(&self.saved).is_some()
    }

    /// Enters raw mode. Returns the complete lines of typeahead, read first because raw mode would
    /// lose an EOF in them.
    pub(super) fn make_raw(&self) -> io::Result<Vec<u8>> {
        let mut modes = tcgetattr(&self.keyboard)?;
        let (mut typeahead, mut line) = (Vec::new(), [0; 4096]);
        while modes.local_modes.contains(LocalModes::ICANON)
            && typeahead.len() < line.len()
            && self.has_input()
        {
            match rustix::io::read(&self.keyboard, &mut line) {
                Ok(0) => typeahead.push(modes.special_codes[SpecialCodeIndex::VEOF]),
                Ok(count) => typeahead.extend(&line[..count]),
                Err(_) => break,
            }
        }
        let mut saved = lock(&self.saved);
        saved.get_or_insert_with(|| modes.clone());
        modes.make_raw();
        tcsetattr(&self.keyboard, OptionalActions::Now, &modes)?;
        Ok(typeahead)
    }

    /// Leaves raw mode. In the background it changes nothing, since another job owns the termios.
    pub(super) fn restore(&self) {
        if let Some(modes) = lock(&self.saved).take()
            && self.is_foreground()
        {
            let _ = tcsetattr(&self.keyboard, OptionalActions::Now, &modes);
        }
    }

    pub(super) fn has_input(&self) -> bool {
        let mut keyboard = [PollFd::new(&self.keyboard, PollFlags::IN)];
        poll(&mut keyboard, Some(&Timespec::default())).is_ok()
            && keyboard[0].revents() == PollFlags::IN
    }

    /// Writes bytes whose lines already end in CRLF. Write errors are ignored.
    pub(super) fn write_crlf(&self, bytes: &[u8]) {
        let adds_cr = OutputModes::OPOST | OutputModes::ONLCR;
        if tcgetattr(&self.output).is_ok_and(|it| it.output_modes.contains(adds_cr)) {
            let kept = (0..bytes.len()).filter(|&at| !bytes[at..].starts_with(b"\r\n"));
            self.write(&kept.map(|at| bytes[at]).collect::<Vec<_>>());
        } else {
            self.write(bytes);
        }
    }

    fn write(&self, bytes: &[u8]) {
        let _ = wait::write_all(&self.output, bytes);
    }
}

/// Opens the terminal again, for a non-blocking read-write fd. After `su` there is no permission
/// to, and `stream` is duplicated instead.
fn reopen(stream: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    ttyname(stream, Vec::new())
        .map(|name| {
            // XNU can't poll `/dev/tty`, only the device that it stands for.
            let is_alias = cfg!(target_os = "macos") && name.as_bytes() == b"/dev/tty";
            is_alias
                .then(controlling_terminal)
                .flatten()
                .unwrap_or(name)
        })
        .and_then(|name| rustix::fs::open(name, flags, Mode::empty()))
        .or_else(|_| stream.try_clone_to_owned())
}

/// The path of this process's controlling terminal.
fn controlling_terminal() -> Option<CString> {
    let pid = std::process::id().to_string();
    let mut ps = Command::new("/bin/ps");
    let answer = ps.args(["-o", "tty=", "-p", &pid]).env_clear().output();
    let answer = answer.ok()?.stdout;
    let name = Some(answer.trim_ascii()).filter(|it| !it.is_empty())?;
    CString::new([b"/dev/", name].concat()).ok()
}

fn is_pipe(stream: impl AsFd) -> bool {
    let kind = fstat(stream).map(|it| FileType::from_raw_mode(it.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}
