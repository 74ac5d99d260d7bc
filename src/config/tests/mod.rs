//! A temporary home directory to load configurations in.

mod files;
mod keys;
mod layers;
mod paths;
mod trust;

use std::fs;
use std::path::{Path, PathBuf};

use super::{Config, Error, Layers, Paths};
use crate::policy::{Destination, Verdict};
use crate::util::dirs::Dirs;

const SAMPLE: &str = include_str!("../../../fixtures/config/v1.json");

/// A home directory with a repository at `app`, and `app/src` as the current directory.
pub(crate) struct Home {
    pub(crate) path: PathBuf,
    pub(crate) paths: Paths,
    _directory: tempfile::TempDir,
}

impl Home {
    pub(crate) fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().canonicalize().unwrap().join("me");
        fs::create_dir_all(path.join("app/.git")).unwrap();
        fs::create_dir_all(path.join("app/src")).unwrap();
        let dirs = Dirs {
            config: path.join("config"),
            state: path.join("state"),
            home: path.clone(),
        };
        Self {
            paths: Paths::at(dirs, path.join("app/src"), None).unwrap(),
            path,
            _directory: directory,
        }
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn load(&self, named: &[PathBuf]) -> Result<Config, Error> {
        Ok(Layers::read(&self.paths, named)?.resolve(&self.paths))
    }

    fn load_text(&self, content: impl AsRef<[u8]>) -> Result<Config, Error> {
        self.load(&[self.write("c.json", content)])
    }

    fn error(&self, content: impl AsRef<[u8]>) -> String {
        self.load_text(content).unwrap_err().to_string()
    }

    fn trust(&self, path: &Path) {
        let dirs = &self.paths.dirs;
        let file = super::trust::ProjectFile::find(dirs, path)
            .unwrap()
            .unwrap();
        file.trust(dirs).unwrap();
    }
}

pub(crate) fn verdict(config: &Config, destination: &str) -> &'static str {
    match config
        .policy
        .judge(&Destination::parse(destination).unwrap())
    {
        Verdict::Allow(_) | Verdict::AllowRequest(_) => "allow",
        Verdict::Deny(_) | Verdict::DenyRequest(_) | Verdict::Uninspected => "deny",
        Verdict::Strict | Verdict::Excluded | Verdict::AdministratorStrict => "strict",
        Verdict::HardDeny => "hard-deny",
        Verdict::Ask => "ask",
    }
}

#[track_caller]
pub(crate) fn assert_says(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "no {word:?} in {message:?}");
    }
}
