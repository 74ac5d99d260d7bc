//! Converts srt's, pi-sandbox's or Claude Code's file to outgate's format.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::srt::claude_code;
use super::{pi, srt};
use crate::config::document::Document;
use crate::config::{self, Paths};

/// A tool whose file can be imported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tool {
    Srt,
    PiSandbox,
    ClaudeCode,
}

/// Why nothing was imported.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("import: both srt and pi-sandbox have a file here")]
    Ambiguous,
    #[error("import: your home directory has no settings to import; name a file")]
    NotFound,
    #[error(transparent)]
    Config(#[from] config::Error),
}

/// Returns the configuration, and a note for each setting that has no equivalent.
/// A `file` or `tool` that isn't given is detected.
pub(crate) fn import(
    file: Option<&Path>,
    tool: Option<Tool>,
    paths: &Paths,
) -> Result<(Json, Vec<String>), Error> {
    let (tool, path) = match file {
        Some(file) => (tool, file.to_owned()),
        None => find_default(tool, paths).map(|(tool, path)| (Some(tool), path))?,
    };
    let document = Document::open(&path)?;
    let (mut config, notes) = match tool.map_or_else(|| detect(&document), Ok)? {
        Tool::Srt => srt::import(&document, paths)?,
        Tool::PiSandbox => pi::import(&document, paths)?,
        Tool::ClaudeCode => claude_code::import(&document, paths)?,
    };
    prune(&mut config);
    config["version"] = 1.into();
    Ok((config, notes))
}

/// The file in the home directory. Claude Code's comes last, since many have it with no sandbox.
fn find_default(tool: Option<Tool>, paths: &Paths) -> Result<(Tool, PathBuf), Error> {
    let defaults = [
        (Tool::Srt, srt::Settings::default_path(paths)),
        (Tool::PiSandbox, pi::global_file(paths)),
        (Tool::ClaudeCode, claude_code::default_path(paths)),
    ];
    let mut defaults = defaults
        .into_iter()
        .filter(|it| tool.is_none_or(|tool| tool == it.0) && it.1.exists());
    match (defaults.next(), defaults.next()) {
        (Some(_), Some((Tool::PiSandbox, _))) => Err(Error::Ambiguous),
        (first, _) => first.ok_or(Error::NotFound),
    }
}

/// Tells a file's tool from its keys and its path. srt requires keys that pi-sandbox refuses.
fn detect(document: &Document) -> Result<Tool, config::Error> {
    let path = &document.path;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    document.parse(|root| {
        let files = root.as_object().and_then(|it| it.get_object("filesystem"));
        let has = |key| files.is_some_and(|it| it.get(key).is_some());
        let is_in_claude_dir = path.parent().is_some_and(|it| it.ends_with(".claude"));
        Ok(if root.as_object().is_some_and(claude_code::has_its_keys) {
            Tool::ClaudeCode
        } else if name.contains("srt")
            || ["denyRead", "allowWrite", "denyWrite"].into_iter().any(has)
        {
            Tool::Srt
        } else if is_in_claude_dir && name.starts_with("settings") {
            Tool::ClaudeCode
        } else {
            Tool::PiSandbox
        })
    })
}

/// Removes null and empty values, and returns whether anything is left.
fn prune(value: &mut Json) -> bool {
    match value {
        Json::Null => false,
        Json::Array(list) => !list.is_empty(),
        Json::Object(keys) => {
            keys.retain(|_, value| prune(value));
            !keys.is_empty()
        }
        _ => true,
    }
}
