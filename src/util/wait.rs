//! Blocks a thread on one fd, even an fd that its other users have made non-blocking.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, retry_on_intr};

/// Whether `fd` became readable, or was hung up, within `timeout`.
pub(crate) fn readable(fd: impl AsFd, timeout: Option<Duration>) -> Result<bool> {
    ready(fd, PollFlags::IN, timeout)
}

/// Whether `fd` became writable, or was hung up, within `timeout`.
pub(crate) fn writable(fd: impl AsFd, timeout: Option<Duration>) -> Result<bool> {
    ready(fd, PollFlags::OUT, timeout)
}

pub(crate) fn write_all(fd: impl AsFd, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&fd, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => _ = writable(&fd, None)?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn ready(fd: impl AsFd, events: PollFlags, timeout: Option<Duration>) -> Result<bool> {
    let timeout: Option<Timespec> = timeout.and_then(|it| it.try_into().ok());
    let count: usize = retry_on_intr(|| poll(&mut [PollFd::new(&fd, events)], timeout.as_ref()))?;
    Ok(count > 0)
}
