//! Gives an engine, from the host, the directory for its images, containers and volumes.
//!
//! Whoever can write a store can run code in its containers, with their sandbox's rights. So no plan
//! shows one: it is mounted for one engine alone, when that first asks. Only one engine at a time
//! has the repository's lasting store. Any other gets a temporary one, and can read the images.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rustix::fs::{CWD, OFlags, ResolveFlags};
use rustix::process::{getgid, getuid};
use serde::{Deserialize, Serialize};

use super::ownership;
use crate::sandbox::ipc::IpcSocket;
use crate::sandbox::linux::helper_process::HelperProcess;
use crate::sandbox::linux::mount_helper::{copy_mounts, move_onto, open_scoped};
use crate::sys;
use crate::util::dirs;

/// The first argument that makes the program a store helper. Its socket is its stdin.
pub(crate) const HELPER_ARG: &str = "__store-helper";
/// The store that lasts. The others are numbered from 1.
const LASTING: u32 = 0;
const MAX_STORES: u32 = 256;
/// In a store, the directory that Podman calls its graph root.
pub(super) const STORAGE: &str = "storage";
/// The parts of that which hold images.
const IMAGE_DIRS: [&str; 6] = [
    "overlay",
    "overlay-images",
    "overlay-layers",
    "vfs",
    "vfs-images",
    "vfs-layers",
];

/// An engine's store. Its mount is attached, and then a read-only one for each of `images`.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) lasts: bool,
    /// Directories of the lasting store's.
    pub(super) images: Vec<String>,
}

/// Keep it until the sandbox has ended.
pub(super) struct Claim {
    top: PathBuf,
    number: u32,
    _lock: File,
}

impl Claim {
    /// Takes the first store in `top` that is free, and empties the temporary ones that are.
    pub(super) fn new(top: &Path, may_last: bool) -> io::Result<Self> {
        dirs::create_private(top)?;
        let mut claimed = None;
        for number in u32::from(!may_last)..MAX_STORES {
            if claimed.is_some() && !top.join(number.to_string()).exists() {
                continue;
            }
            let Some(lock) = try_lock(top, number)? else {
                continue;
            };
            let free = Self {
                top: top.into(),
                number,
                _lock: lock,
            };
            if claimed.is_none() {
                free.remove_unless_lasting()?;
                fs::create_dir_all(free.dir())?;
                claimed = Some(free);
            }
        }
        claimed.ok_or_else(|| io::Error::other("too many engines are running"))
    }

    fn dir(&self) -> PathBuf {
        self.top.join(self.number.to_string())
    }

    fn remove_unless_lasting(&self) -> io::Result<()> {
        if self.number == LASTING || !self.dir().exists() {
            return Ok(());
        }
        remove(&self.dir())
    }

    pub(super) fn offer(&self) -> io::Result<(Offer, Vec<OwnedFd>)> {
        let lasting = self.top.join(LASTING.to_string()).join(STORAGE);
        let lasting = (self.number != LASTING).then(|| lasting.into_os_string());
        let helper = HelperProcess::spawn(HELPER_ARG)?;
        helper
            .socket
            .send(&(self.dir().as_os_str(), lasting), &[])?;
        let (offer, mounts) = helper.socket.receive::<Result<Offer, String>>()?;
        Ok((offer.map_err(io::Error::other)?, mounts))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.remove_unless_lasting();
    }
}

/// Removes every store in `top`, unless an engine has one.
pub(crate) fn clear(top: &Path) -> io::Result<()> {
    let in_use =
        || io::Error::other("a container engine is using it; end that run or session first");
    let numbers = (0..MAX_STORES).filter(|it| top.join(it.to_string()).exists());
    let locks = numbers.map(|it| Ok((it, try_lock(top, it)?.ok_or_else(in_use)?)));
    for (number, _lock) in locks.collect::<io::Result<Vec<_>>>()? {
        remove(&top.join(number.to_string()))?;
    }
    Ok(())
}

fn remove(store: &Path) -> io::Result<()> {
    ownership::empty(store).and_then(|()| fs::remove_dir(store))
}

fn try_lock(top: &Path, number: u32) -> io::Result<Option<File>> {
    let lock = File::create(top.join(format!("{number}.lock")))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(lock))?),
    }
}

pub(crate) fn main() -> ExitCode {
    let serve = || -> io::Result<()> {
        let socket = IpcSocket::from(sys::fd::duplicate(0)?);
        let ((own, lasting), _) = socket.receive::<(OsString, Option<OsString>)>()?;
        let mut mounts = Vec::new();
        let offer = detach(own.as_ref(), lasting.map(PathBuf::from), &mut mounts);
        let mounts = Vec::from_iter(mounts.iter().map(AsFd::as_fd));
        socket.send(&offer.map_err(|it| it.to_string()), &mounts)
    };
    serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn detach(own: &Path, lasting: Option<PathBuf>, mounts: &mut Vec<OwnedFd>) -> io::Result<Offer> {
    // The engine that has the lasting store may be changing it.
    let open = |path: &Path| open_scoped(CWD, path, OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS);
    enter_new_namespaces()?;
    mounts.push(copy_mounts(open(own)?, "")?);
    let mut offer = Offer {
        lasts: lasting.is_none(),
        images: Vec::new(),
    };
    let Some(dir) = lasting.and_then(|it| open(&it).ok()) else {
        return Ok(offer);
    };
    let read_only = copy_mounts(&dir, "")?;
    sys::namespace::make_read_only(&read_only)?;
    move_onto(&read_only, &dir)?;
    rustix::process::fchdir(&read_only)?;
    // In the next namespace the kernel locks that flag, on each copy of the mount too.
    enter_new_namespaces()?;
    for name in IMAGE_DIRS {
        if let Ok(dir) = open(name.as_ref()) {
            mounts.push(copy_mounts(dir, "")?);
            offer.images.push(name.into());
        }
    }
    Ok(offer)
}

fn enter_new_namespaces() -> io::Result<()> {
    let (uid, gid) = (getuid().as_raw(), getgid().as_raw());
    sys::namespace::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}
