//! Held changes: what a command wrote and the host doesn't get unasked.
//!
//! They have two sources. A *private copy* stands in for a protected directory in every sandbox,
//! and each path that a command changed in it is a held change. A *taken* entry was moved into the
//! store whole. Both remember a *base*, the host's version that the change was made against; a
//! host that no longer matches it is a conflict.
//!
//! ```text
//! held/copies/ID/tree/          what is mounted; the only part that a command can reach
//!                manifest.json  the base
//!                lock, in-use   held exclusively for a comparison; shared by the runs
//!                base-ID.json   the host's version of a merged file
//! held/taken/ID/record.json     written first, so that the content always has a name
//!               content
//! held/usage.json               running totals, for the limit
//! ```

mod change;
mod comparison;
mod copy;
mod diff;
mod error;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod layout;
mod login;
mod merged;
mod node;
mod review;
mod scan;
mod stored;
mod taken;
#[cfg(test)]
mod tests;
mod transfer;
mod usage;

use std::path::{Path, PathBuf};

pub(crate) use change::{Change, Kind};
pub(crate) use copy::PrivateCopy;
pub(crate) use error::Error;
pub(crate) use layout::Layout;
pub(crate) use review::Review;
pub(crate) use scan::too_large;

/// The part of a protected directory that holds an agent's worktrees. Those are the project's files
/// and not settings, so they are writable and get no private copy.
pub(crate) fn worktrees_in(dir: &Path) -> Option<PathBuf> {
    dir.ends_with(".claude").then(|| dir.join("worktrees"))
}

/// All of one user's held changes.
#[derive(Clone, Debug)]
pub(crate) struct HeldStore {
    state: PathBuf,
}

impl HeldStore {
    /// The store in outgate's state directory. Nothing is created until it is needed.
    pub(crate) fn new(state: &Path) -> Self {
        Self {
            state: state.to_owned(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.state.join("held").join(name)
    }

    /// The entries of one of the store's directories.
    fn entries(&self, name: &str) -> Result<Vec<PathBuf>, Error> {
        let dir = self.path(name);
        let entries = std::fs::read_dir(&dir)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        match entries {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            other => other.map_err(Error::store(&dir)),
        }
    }
}
