//! Stubs for protected paths that don't exist.
//!
//! A mount can protect only a path that exists. So with srt's settings, as under srt, an empty
//! directory is created for each missing one while a command runs. git ignores empty directories.
//!
//! Removing a stub would lift its protection in every sandbox, so each run holds a shared
//! lock on it and the last one removes it. Its mode identifies it, even after a run was killed.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{PlanBuilder, ResolvedPath, files};
use crate::config::{Config, Paths};
use crate::sandbox::Access;

const STUB_MODE: u32 = 0o1700;
const MAX_ATTEMPTS: usize = 200;
/// Names that get no stub: even an empty one would break other runs, or `git init`.
const EXCLUDED_NAMES: [&str; 3] = [".git", ".outgate.json", ".srt-settings.json"];

#[derive(Debug, thiserror::Error)]
#[error("{} can't be protected: {}: {cause}; create it yourself", path.display(), stub.display())]
struct StubError {
    path: PathBuf,
    stub: PathBuf,
    cause: io::Error,
}

/// Locked stubs. Dropping this removes those that no other run holds.
#[derive(Default)]
pub(crate) struct Stubs(BTreeMap<PathBuf, File>);

impl Stubs {
    /// Creates stubs for the missing paths that `config` protects, and adds them to its
    /// `deny_write`.
    pub(crate) fn hold(paths: &Paths, config: &mut Config) -> io::Result<Self> {
        let mut held = Self::default();
        if !cfg!(target_os = "linux") {
            return Ok(held);
        }
        let plan = PlanBuilder::new(paths, config).plan;
        for path in &config.sandbox.deny_write {
            let real = ResolvedPath::of(path).real;
            let missing = real.ancestors().take_while(|it| files::is_absent(it));
            let name = missing.last().unwrap_or(&real);
            // An ancestor may be another run's stub.
            let name = name.parent().filter(|it| is_stub(it)).unwrap_or(name);
            let dir = name.parent().unwrap_or(name);
            if plan.access(dir) != Access::Write
                || EXCLUDED_NAMES.iter().any(|it| name.ends_with(it))
                || held.0.contains_key(name)
            {
                continue;
            }
            let lock = create_and_lock(name, dir == paths.dirs.home).map_err(|cause| {
                io::Error::other(StubError {
                    path: path.clone(),
                    stub: name.to_owned(),
                    cause,
                })
            })?;
            held.0.extend(lock.map(|it| (name.to_owned(), it)));
        }
        config.sandbox.deny_write.extend(held.0.keys().cloned());
        Ok(held)
    }
}

impl Drop for Stubs {
    fn drop(&mut self) {
        for (path, lock) in std::mem::take(&mut self.0) {
            if lock.try_lock().is_ok() && is_same_file(&lock, &path) && is_stub(&path) {
                let _ = fs::remove_dir(&path).or_else(|_| fs::remove_file(&path));
            }
        }
    }
}

/// Creates the stub if needed, and takes a shared lock on it. None if a real file has the
/// name, or if the command couldn't create it either.
fn create_and_lock(path: &Path, in_home: bool) -> io::Result<Option<File>> {
    // git and shells fail on a directory where they expect a configuration file.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_file = path.ends_with(".git/config")
        || (in_home
            && ["rc", "profile", ".gitconfig"]
                .iter()
                .any(|it| name.ends_with(it)));
    for _ in 0..MAX_ATTEMPTS {
        let created = if is_file {
            let mut options = File::options();
            options.write(true).create_new(true).mode(STUB_MODE);
            options.open(path).map(drop)
        } else {
            DirBuilder::new().mode(STUB_MODE).create(path)
        };
        match created.as_ref().map_err(io::Error::kind) {
            Ok(()) | Err(ErrorKind::AlreadyExists) => {}
            Err(
                ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::NotADirectory,
            ) => return Ok(None),
            Err(_) => created?,
        }
        if !is_stub(path) && !files::is_absent(path) {
            return Ok(None);
        }
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        if let Ok(lock) = File::options().read(true).custom_flags(flags).open(path) {
            match lock.try_lock_shared() {
                // On a file system without locks it is never removed, which is safe.
                Ok(()) | Err(TryLockError::Error(_)) if is_same_file(&lock, path) => {
                    return Ok(Some(lock));
                }
                _ => {}
            }
        }
        // The run that held it last is removing it.
        std::thread::sleep(Duration::from_millis(5));
    }
    Err(io::Error::other("another program keeps it locked"))
}

fn is_stub(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| {
        let is_empty = || match path.read_dir() {
            Ok(mut entries) => entries.next().is_none(),
            Err(_) => it.is_file() && it.len() == 0,
        };
        // A directory inherits the setgid bit from its parent.
        it.mode() & 0o1777 == STUB_MODE && is_empty()
    })
}

fn is_same_file(file: &File, path: &Path) -> bool {
    let identity = |it: fs::Metadata| (it.dev(), it.ino());
    let (held, on_disk) = (file.metadata(), path.symlink_metadata());
    held.is_ok_and(|held| on_disk.is_ok_and(|on_disk| identity(held) == identity(on_disk)))
}
