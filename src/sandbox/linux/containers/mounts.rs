//! The engine's view of files: the command's, with its own `/proc`, cgroups, `/run` and `/var/tmp`.
//!
//! The namespace belongs to another user namespace than the sandbox's, so the kernel locks every
//! mount that it inherits.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::store::Offer;
use crate::sandbox::containers::SOCKET;
use crate::sandbox::linux::child::view::attach;
use crate::sandbox::linux::mount_helper::{copy_mounts, new_tmpfs};
use crate::sandbox::linux::resolver::resolv_conf;
use crate::sys;
use crate::util::nofollow;

macro_rules! own_path {
    ($below:literal) => {
        concat!("/run/outgate-engine", $below)
    };
}

/// For the engine's configuration.
pub(super) const OWN_DIR: &str = own_path!("");
/// Where Podman listens.
pub(super) const SERVICE: &str = own_path!("/podman.sock");
/// Where the engine has its store, and the lasting one's images if that is another.
pub(super) const STORE: &str = own_path!("/store");
pub(super) const IMAGES: &str = own_path!("/images");
/// In the store, since it takes whole layers.
pub(super) const TEMPORARY: &str = own_path!("/store/tmp");
/// The names in `/run` that Podman writes to, or by which it would take systemd to be its own.
const REPLACED: [&str; 10] = [
    "containers",
    "crun",
    "dbus",
    "docker.sock",
    "libpod",
    "lock",
    "netns",
    "podman",
    "systemd",
    "xtables.lock",
];
/// Each takes an fd, and then a mount.
const MAX_KEPT: usize = 512;
const PLAIN: MountFlags = MountFlags::NOSUID
    .union(MountFlags::NODEV)
    .union(MountFlags::NOEXEC);

pub(super) fn enter() -> io::Result<()> {
    sys::namespace::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWCGROUP)?;
    // Podman refuses some volumes on a mount that isn't shared. Nothing reaches the sandbox's.
    let shared = MountPropagationFlags::SHARED | MountPropagationFlags::REC;
    mount::mount_change("/", shared)?;
    mount::mount("proc", "/proc", "proc", PLAIN, None)?;
    // crun refuses a machine that has both versions of cgroups.
    if Path::new("/sys/fs/cgroup").is_dir() {
        let flags = PLAIN | MountFlags::RDONLY;
        // The kernel mounts no file system straight on itself.
        mount::mount("tmpfs", "/sys/fs/cgroup", "tmpfs", flags, None)?;
        mount::mount("cgroup2", "/sys/fs/cgroup", "cgroup2", flags, None)?;
    }
    replace_run()
}

fn replace_run() -> io::Result<()> {
    let resolver = Path::new("/etc/resolv.conf").canonicalize();
    replace("/run", &new_tmpfs(Some("755"))?, &REPLACED)?;
    symlink(SOCKET, "/run/docker.sock")?;
    if let Some(file) = resolver.ok().filter(|it| !it.exists()) {
        fs::create_dir_all(nofollow::split(&file)?.0)?;
        fs::write(file, resolv_conf(true))?;
    }
    [OWN_DIR, "/run/lock"].iter().try_for_each(fs::create_dir)
}

/// `trees` are those that came with the offer.
pub(super) fn add_store(offer: &Offer, trees: &[OwnedFd]) -> io::Result<()> {
    let images = offer.images.iter().map(|it| Path::new(IMAGES).join(it));
    let mut paths = [STORE.into()].into_iter().chain(images).zip(trees);
    paths.try_for_each(|(path, tree): (PathBuf, _)| attach(tree, &path))?;
    nofollow::remove_all(TEMPORARY.as_ref())?;
    let var_tmp = Path::new(TEMPORARY).join("var");
    fs::create_dir_all(&var_tmp)?;
    // Builds use that, whatever Podman's settings say.
    replace("/var/tmp", &copy_mounts(fs::File::open(var_tmp)?, "")?, &[])
}

/// Mounts a writable `tree` on `dir`. What was there may be named as a volume, and so stays.
fn replace(dir: &str, tree: &OwnedFd, except: &[&str]) -> io::Result<()> {
    let (mut links, mut trees) = (Vec::<(PathBuf, PathBuf)>::new(), Vec::new());
    for entry in fs::read_dir(dir)?.flatten().take(MAX_KEPT) {
        let path = entry.path();
        if except.iter().any(|it| entry.file_name() == *it) {
        } else if let Ok(target) = path.read_link() {
            links.push((target, path));
        } else if let Some(tree) = path.to_str().and_then(|it| copy_mounts(CWD, it).ok()) {
            trees.push((tree, entry.file_name()));
        }
    }
    let dir = Path::new(dir).canonicalize()?;
    attach(tree, &dir)?;
    links.iter().try_for_each(|it| symlink(&it.0, &it.1))?;
    trees
        .iter()
        .try_for_each(|it| attach(&it.0, &dir.join(&it.1)))
}

/// Whether an overlay can have its upper layer in the store.
pub(super) fn supports_overlay() -> bool {
    let try_mount = || -> io::Result<()> {
        let [lower, upper, work] = ["lower", "upper", "work"].map(|it| format!("{TEMPORARY}/{it}"));
        [&lower, &upper, &work]
            .iter()
            .try_for_each(fs::create_dir)?;
        fs::create_dir(format!("{lower}/name"))?;
        let options = format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr");
        mount::mount(
            "overlay",
            &lower,
            "overlay",
            PLAIN,
            &*CString::new(options)?,
        )?;
        // This takes a whiteout and an extended attribute, which some file systems lack.
        let name = format!("{lower}/name");
        let replaced = fs::remove_dir(&name).and_then(|()| fs::create_dir(&name));
        mount::unmount(&lower, UnmountFlags::DETACH)?;
        replaced
    };
    try_mount().is_ok()
}
