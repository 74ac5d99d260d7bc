//! git over HTTP: its endpoints, the commands that lead a push, and Git LFS's batch request.

use serde::Deserialize;

use super::{Intent, MalformedRequest};

pub(super) const RESULT_TYPE: &str = "application/x-git-receive-pack-result";
const BRANCHES: &str = "refs/heads/";
const MAX_REF_BYTES: usize = 1024;
/// What fits in one packet of the smaller side band.
const MAX_BAND_BYTES: usize = 995;
const FLUSH: &[u8] = b"0000";

const NOT_A_PUSH: MalformedRequest =
    MalformedRequest::Git("its body is not a list of refs as git sends it; push with git");
pub(super) const ODD_SPELLING: MalformedRequest =
    MalformedRequest::Git("it isn't spelt as git would send it; use git, with the plain URL");

/// What follows a repository's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Refs,
    UploadPack,
    ReceivePack,
    /// A file of the dumb protocol.
    File,
    LfsBatch,
    /// An object, a lock or a check of either.
    LfsOther,
}

/// What the head of a request to an endpoint tells.
pub(super) enum Head {
    Is(Intent),
    Push,
    LfsBatch,
}

/// Splits a path into a repository and an endpoint.
pub(super) fn endpoint<S: AsRef<str>>(segments: &[S]) -> Option<(&[S], Endpoint)> {
    let start = segments.len().saturating_sub(6);
    let tail: Vec<&str> = segments[start..].iter().map(AsRef::as_ref).collect();
    let is_hex = |it: &str| it.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (length, endpoint) = match tail[..] {
        [.., "info", "refs"] => (2, Endpoint::Refs),
        [.., "git-upload-pack"] => (1, Endpoint::UploadPack),
        [.., "git-receive-pack"] => (1, Endpoint::ReceivePack),
        [.., "info", "lfs", "objects", "batch"] => (4, Endpoint::LfsBatch),
        [.., "info", "lfs", "locks" | "verify"] => (3, Endpoint::LfsOther),
        [.., "info", "lfs", "locks", "verify"] => (4, Endpoint::LfsOther),
        [.., "info", "lfs", "locks", _, "unlock"] => (5, Endpoint::LfsOther),
        [.., "info", "lfs", "objects", id] if is_hex(id) => (4, Endpoint::LfsOther),
        [.., "info", "lfs", "objects", id, _] if is_hex(id) => (5, Endpoint::LfsOther),
        [.., "gitlab-lfs", "objects", id] if is_hex(id) => (3, Endpoint::LfsOther),
        [.., "gitlab-lfs", "objects", id, _] if is_hex(id) => (4, Endpoint::LfsOther),
        [.., "objects", "info" | "pack", _] => (3, Endpoint::File),
        [.., "objects", first, rest] if first.len() == 2 && is_hex(first) && is_hex(rest) => {
            (3, Endpoint::File)
        }
        _ => return None,
    };
    Some((&segments[..segments.len() - length], endpoint))
}

impl Endpoint {
    /// None if git sends no such request.
    pub(super) fn head(self, method: &str, query: Option<&str>) -> Option<Head> {
        Some(match (self, method, query) {
            (Self::Refs, "GET" | "HEAD", Some("service=git-receive-pack")) => {
                Head::Is(Intent::GitPushStart)
            }
            (Self::Refs, "GET" | "HEAD", Some("service=git-upload-pack") | None)
            | (Self::UploadPack, "POST", None)
            | (Self::File | Self::LfsOther, "GET" | "HEAD", _) => Head::Is(Intent::GitFetch),
            (Self::ReceivePack, "POST", None) => Head::Push,
            (Self::LfsBatch, "POST", None) => Head::LfsBatch,
            (Self::LfsOther, "POST" | "PUT", _) => Head::Is(Intent::LfsUpload),
            _ => return None,
        })
    }
}

/// A repository's segments without `.git`.
pub(super) fn without_suffix(repository: &[String]) -> Vec<&str> {
    let mut segments: Vec<&str> = repository.iter().map(String::as_str).collect();
    if let Some(last) = segments.last_mut() {
        *last = bare(last);
    }
    segments
}

/// A repository's path or last segment without `.git`, unless that is the whole segment.
pub(super) fn bare(repository: &str) -> &str {
    let rest = repository.strip_suffix(".git");
    let rest = rest.filter(|it| !it.is_empty() && !it.ends_with('/'));
    rest.unwrap_or(repository)
}

/// Whether `git check-ref-format` would take it for a ref's full name.
pub(super) fn is_ref(name: &str) -> bool {
    let is_odd = |c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c);
    let is_part = |it: &str| !it.is_empty() && !it.starts_with('.') && !it.ends_with(".lock");
    name.starts_with("refs/")
        && name.len() <= MAX_REF_BYTES
        && name.split('/').all(is_part)
        && !(name.contains(is_odd) || name.contains("..") || name.contains("@{"))
        && !name.ends_with('.')
}

/// A ref as a rule names it: a branch goes without `refs/heads/`.
pub(super) fn short_name(full: &str) -> &str {
    let branch = full.strip_prefix(BRANCHES);
    branch.filter(|it| !it.starts_with("refs/")).unwrap_or(full)
}

pub(super) fn full_name(short: &str) -> String {
    match short.starts_with("refs/") {
        true => short.to_owned(),
        false => format!("{BRANCHES}{short}"),
    }
}

/// Reads the pkt-lines that lead a push. The pack after them isn't looked at.
#[derive(Default)]
pub(super) struct Commands {
    /// Where the next line starts.
    offset: usize,
    pub(super) intents: Vec<Intent>,
    pub(super) report: Option<Report>,
}

impl Commands {
    /// Goes on in `body`, which is all that has come so far. True once the list has ended.
    pub(super) fn read(&mut self, body: &[u8]) -> Result<bool, MalformedRequest> {
        while let Some(digits) = body.get(self.offset..self.offset + 4) {
            if digits == FLUSH {
                if self.intents.is_empty() {
                    self.intents.push(Intent::GitPushStart);
                }
                return Ok(true);
            }
            let add = |sum: usize, it: &u8| Some(sum * 16 + char::from(*it).to_digit(16)? as usize);
            let length = digits.iter().try_fold(0, add);
            let length = length.filter(|it| *it > 4).ok_or(NOT_A_PUSH)?;
            let Some(line) = body.get(self.offset + 4..self.offset + length) else {
                break;
            };
            self.add(str::from_utf8(line).map_err(|_| NOT_A_PUSH)?)?;
            self.offset += length;
        }
        Ok(false)
    }

    pub(super) fn cut_short() -> MalformedRequest {
        NOT_A_PUSH
    }

    fn add(&mut self, line: &str) -> Result<(), MalformedRequest> {
        let line = line.strip_suffix('\n').unwrap_or(line);
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        let is_id =
            |it: &str| matches!(it.len(), 40 | 64) && it.bytes().all(|b| b.is_ascii_hexdigit());
        let words: Vec<&str> = command.splitn(4, ' ').collect();
        match words[..] {
            ["shallow", id] if is_id(id) => return Ok(()),
            ["push-cert"] => {
                return Err(MalformedRequest::Git(
                    "a signed push can't be judged; push with --no-signed",
                ));
            }
            [old, new, name]
                if is_id(old) && is_id(new) && old.len() == new.len() && is_ref(name) =>
            {
                self.intents.push(match new.bytes().all(|it| it == b'0') {
                    true => Intent::GitDelete(name.into()),
                    false => Intent::GitPush(name.into()),
                });
            }
            _ => return Err(NOT_A_PUSH),
        }
        let has = |prefix: &str| capabilities.split(' ').any(|it| it.starts_with(prefix));
        if has("report-status") {
            let has_side_band = has("side-band");
            self.report = Some(Report { has_side_band });
        }
        Ok(())
    }
}

/// How a client asked to be told the result of its push.
#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    has_side_band: bool,
}

impl Report {
    /// The status report that rejects each ref, with `text` as the remote's message.
    pub(super) fn refusal<'a>(self, refs: impl Iterator<Item = &'a str>, text: &str) -> Vec<u8> {
        let text = crate::util::text::truncate(text.trim_end(), 4000);
        let reason = if self.has_side_band {
            "refused by outgate"
        } else {
            &text
        };
        let mut status = packet(&[b"unpack ok\n"]);
        for name in refs {
            status.extend(packet(&[format!("ng {name} {reason}\n").as_bytes()]));
        }
        status.extend(FLUSH);
        if !self.has_side_band {
            return status;
        }
        let mut body: Vec<u8> = Vec::new();
        for (band, bytes) in [(2, format!("{text}\n").as_bytes()), (1, &status)] {
            let pieces = bytes.chunks(MAX_BAND_BYTES);
            body.extend(pieces.flat_map(|piece| packet(&[&[band], piece])));
        }
        body.extend(FLUSH);
        body
    }
}

fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let data = parts.concat();
    [format!("{:04x}", data.len() + 4).as_bytes(), &data].concat()
}

/// Unknown keys are refused, since some servers would take `Operation` for `operation`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    operation: String,
    #[serde(rename = "objects")]
    _objects: Option<serde::de::IgnoredAny>,
    #[serde(rename = "transfers")]
    _transfers: Option<serde::de::IgnoredAny>,
    #[serde(rename = "ref")]
    _ref: Option<serde::de::IgnoredAny>,
    #[serde(rename = "hash_algo")]
    _hash_algo: Option<serde::de::IgnoredAny>,
}

pub(super) fn lfs_batch(body: &[u8]) -> Result<Intent, MalformedRequest> {
    let is_object = body.trim_ascii_start().starts_with(b"{");
    let batch = serde_json::from_slice::<Batch>(body)
        .ok()
        .filter(|_| is_object);
    match batch.as_ref().map(|it| it.operation.as_str()) {
        Some("download") => Ok(Intent::GitFetch),
        Some("upload") => Ok(Intent::LfsUpload),
        _ => Err(MalformedRequest::Git(
            "its body is not a batch request as Git LFS sends it; use git lfs",
        )),
    }
}
