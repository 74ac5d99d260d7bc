//! One running sandbox, as the watcher holds it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, fstatfs, fstatvfs, open};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, pidfd_send_signal, prlimit};

use super::processes;
use crate::sandbox::limits::Places;
use crate::sys;
use crate::util::wait;

/// About what the kernel spends on one file in a tmpfs, besides its content.
const INODE_BYTES: u64 = 1024;
/// How far past its limit a sandbox may fork. With less, a shell would give up before it is seen.
const TASK_MARGIN: u64 = 1024;

pub(super) struct Sandbox {
    /// Its PID 1, as this process counts.
    pub(super) init: u32,
    pidfd: OwnedFd,
    /// These keep each tmpfs measurable after the sandbox has ended.
    scratch: Vec<OwnedFd>,
}

impl Sandbox {
    /// Finds the sandbox below `pid`. Its command must not have started.
    pub(super) fn open(pid: u32, places: &Places) -> io::Result<Self> {
        let init = processes::find_init(pid).ok_or_else(|| io::Error::other("it has no init"))?;
        let mut scratch = Vec::new();
        for path in &places.scratch {
            let mut inside = std::ffi::OsString::from(format!("/proc/{init}/root"));
            inside.push(path);
            let mount = match open(
                Path::new(&inside),
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
            ) {
                Err(rustix::io::Errno::NOENT) => continue,
                opened => opened?,
            };
            if fstatfs(&mount)?.f_type as u64 == libc::TMPFS_MAGIC as u64 {
                scratch.push(mount);
            }
        }
        let pidfd = sys::process::exit_fd(processes::pid(init)?)?;
        Ok(Self {
            init,
            pidfd,
            scratch,
        })
    }

    /// Once it isn't, `init` may name another process.
    pub(super) fn is_running(&self) -> bool {
        wait::readable(&self.pidfd, Some(Duration::ZERO)) != Ok(true)
    }

    /// The kernel then refuses every fork in the sandbox, and kills all of its processes.
    pub(super) fn kill(&self) {
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    pub(super) fn scratch_bytes(&self) -> u64 {
        let mounts = self.scratch.iter().filter_map(|it| fstatvfs(it).ok());
        mounts
            .map(|it| {
                it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize
                    + it.f_files.saturating_sub(it.f_ffree) * INODE_BYTES
            })
            .sum()
    }

    pub(super) fn scratch_devices(&self) -> impl Iterator<Item = u64> {
        (self.scratch.iter()).filter_map(|it| Some(rustix::fs::fstat(it).ok()?.st_dev))
    }

    /// Bounds the overshoot, and leaves a quarter of the user's `RLIMIT_NPROC` to the gate.
    ///
    /// Before Linux 5.14 that rlimit counts all of the user's tasks, and not just the sandbox's.
    pub(super) fn cap_tasks(&self, limit: u32) {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let mut numbers = release.split(['.', '-']).map(|it| it.parse().unwrap_or(0));
        if (numbers.next(), numbers.next()) < (Some(5_u32), Some(14_u32)) {
            return;
        }
        let users = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
        let cap = Some((u64::from(limit) + TASK_MARGIN).min(users - users / 4));
        let cap = Rlimit {
            current: cap,
            maximum: cap,
        };
        let capped = processes::pid(self.init)
            .and_then(|init: Pid| Ok(prlimit(Some(init), Resource::Nproc, cap)?));
        if let Err(error) = capped {
            tracing::warn!("the sandbox's tasks have no hard cap: {error}");
        }
    }
}
