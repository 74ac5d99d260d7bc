//! Finds the project's manifests and likely secrets, at any depth.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::list::ListLine;
use crate::config::{PathGlob, Paths};
use crate::sandbox::planner::globs::ignored::Ignored;
use crate::sandbox::planner::globs::tracked;
use crate::sandbox::planner::globs::walk::{Descent, Guide, Walk};
use crate::util::{pem, text};

const MAX_LINES: usize = 200;
const MAX_BUNDLE_BYTES: u64 = 1 << 20;

#[rustfmt::skip]
pub(super) const SECRETS: &[&str] = &[
    ".env", ".env.*", ".netrc", ".pypirc", "credentials.json", "secrets.json",
    "id_rsa", "id_ecdsa", "id_ed25519", "*.pem", "*.key", "*.p12", "*.pfx",
];
const SAMPLE_EXTENSIONS: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];
/// Directories that hold other people's projects, whether or not git ignores them.
const FOREIGN: [&str; 4] = [".git", "node_modules", "site-packages", "vendor"];

/// The files in the workspace that have certain names.
pub(super) struct Files {
    /// By the pattern that their names match.
    found: BTreeMap<&'static str, BTreeSet<PathBuf>>,
    workspace: PathBuf,
    is_partial: bool,
}

struct OwnDirectories(Ignored);

impl Guide for OwnDirectories {
    const MAX_ENTRIES: usize = 1_000_000;

    fn descent(&mut self, _: usize, real: &Path, is_symlink: bool) -> Descent {
        let is_foreign = FOREIGN.iter().any(|it| real.ends_with(it));
        match is_symlink || is_foreign || self.0.by(real).is_some() {
            true => Descent::No,
            false => Descent::Yes,
        }
    }
}

impl Files {
    /// Searches once for all `patterns`. A workspace that is too large is searched only at the top.
    pub(super) fn find(paths: &Paths, patterns: &[&'static str]) -> Self {
        let search = |prefix: &str| {
            let glob = |it| PathGlob::new(it, paths.workspace.clone(), &format!("{prefix}{it}"));
            let globs: Vec<_> = patterns.iter().copied().map(glob).collect();
            Walk::all(&globs, &mut OwnDirectories(Ignored::default())).ok()
        };
        let deep = (!paths.workspace_is_too_wide())
            .then(|| search("**/"))
            .flatten();
        let is_partial = deep.is_none();
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, path) in deep.or_else(|| search("")).unwrap_or_default().matches {
            if path.is_file() {
                found.entry(patterns[index]).or_default().insert(path);
            }
        }
        Self {
            found,
            workspace: paths.workspace.clone(),
            is_partial,
        }
    }

    pub(super) fn has(&self, pattern: &str) -> bool {
        self.found.contains_key(pattern)
    }

    /// The `denyRead` entries for the files that look like secrets, and aren't tracked.
    pub(super) fn secrets(&self) -> Vec<ListLine> {
        let is_sample = |path: &Path| {
            let extension = path.extension().unwrap_or_default();
            SAMPLE_EXTENSIONS.iter().any(|it| extension == *it)
        };
        let found = SECRETS.iter().filter_map(|it| self.found.get(it)).flatten();
        let secrets = found.filter(|it| !is_sample(it) && !has_only_certificates(it));
        let secrets: BTreeSet<_> = secrets.cloned().collect();
        let untracked = untracked(&secrets);
        let (mut hidden, mut shown) = (Vec::new(), Vec::new());
        for path in &secrets {
            let Some(name) = path
                .strip_prefix(&self.workspace)
                .ok()
                .and_then(Path::to_str)
            else {
                continue;
            };
            // Hiding a symlink hides its target.
            let is_untracked = |it: &Path| untracked.contains(it);
            if is_untracked(path) && path.canonicalize().is_ok_and(|it| is_untracked(&it)) {
                hidden.push(ListLine::Value(entry(name)));
            } else {
                shown.push(ListLine::Comment(format!(
                    "{name} stays visible: git tracks it, and would take it for changed."
                )));
            }
        }
        let more = hidden.len().saturating_sub(MAX_LINES);
        hidden.truncate(MAX_LINES);
        hidden.extend((more > 0).then(|| {
            ListLine::Comment(format!(
                "{more} more are not listed. Cover them with a glob."
            ))
        }));
        hidden.extend(shown.into_iter().take(MAX_LINES));
        hidden.extend(self.is_partial.then(|| {
            ListLine::Comment("Only the top of this large workspace was searched.".into())
        }));
        hidden
    }
}

/// Certificates are public, and tools need them to verify servers.
fn has_only_certificates(path: &Path) -> bool {
    let is_bundle = path.extension().is_some_and(|it| it == "pem")
        && path.metadata().is_ok_and(|it| it.len() <= MAX_BUNDLE_BYTES);
    let bytes = is_bundle.then(|| fs::read(path).ok()).flatten();
    bytes.is_some_and(|bytes| {
        let text = text::decode(&bytes);
        // Any other text may be a key, in some form.
        let blocks: String = pem::certificates(&text).collect();
        let lines = |text: &str| -> Vec<String> {
            let lines = text.lines().map(str::trim);
            let lines = lines.filter(|it| !it.is_empty() && !it.starts_with('#'));
            lines.map(Into::into).collect()
        };
        !blocks.is_empty() && lines(&text) == lines(&blocks)
    })
}

/// Those of `files`, and of their targets, that no repository above them may track.
fn untracked(files: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let targets = files.iter().filter_map(|it| it.canonicalize().ok());
    let mut files: BTreeSet<_> = files.iter().cloned().chain(targets).collect();
    let above: BTreeSet<_> = files
        .iter()
        .flat_map(|it| it.ancestors().map(PathBuf::from))
        .collect();
    for repository in above.iter().filter(|it| it.join(".git").exists()) {
        let read = tracked::for_each(repository, &mut |path, _| {
            files.remove(&repository.join(path));
        });
        if read.is_none() {
            files.retain(|it| !it.starts_with(repository));
        }
    }
    files
}

/// The entry that names this file. The prefix keeps a leading `~` or space part of the name.
fn entry(name: &str) -> String {
    if !name.contains(['*', '?']) {
        return format!("./{name}");
    }
    let escaped = name
        .replace('[', "[[]")
        .replace('*', "[*]")
        .replace('?', "[?]");
    format!("./{escaped}")
}
