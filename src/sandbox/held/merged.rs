//! JSON files of which the sandbox keeps its own version, and that follow the host's field by field.
//!
//! An agent rewrites such a file at each start, with counters beside its settings, so as a whole it
//! would always be a conflict.

use std::io::{self, Read, Write};
use std::path::Path;

use serde_json::Value as Json;

use crate::util::nofollow::{self, Dir, Walk};
use crate::util::{crypto, dirs};

const MAX_BYTES: u64 = 64 << 20;

/// Brings the changes in the host's file `source` into `path` in the copy `tree`. The host's version
/// is kept in `home`, to tell the next changes by.
pub(super) fn follow(source: &Path, (tree, path): (&Dir, &Path), home: &Path) -> io::Result<()> {
    let Some(host) = std::fs::File::open(source).ok().and_then(read) else {
        return Ok(());
    };
    let id = crypto::sha256(path.as_os_str().as_encoded_bytes());
    let base_file = home.join(format!("base-{id:.16}.json"));
    let (parent, name) = nofollow::split(path)?;
    let own = tree
        .descend(parent, Walk::Create)?
        .open_file(name)
        .ok()
        .and_then(|it| read(it.0));
    let base = std::fs::File::open(&base_file).ok().and_then(read);
    let base = base.filter(|_| own.is_some()).unwrap_or_default();
    if base == host {
        return Ok(());
    }
    let mut own = own.unwrap_or_default();
    merge(&mut own, &base, &host);
    put(tree, path, &format!("{own:#}"))?;
    dirs::replace_private(&base_file, host.to_string().as_bytes())
}

/// Replaces `path` in the copy `tree`, whatever a command has left there.
pub(super) fn put(tree: &Dir, path: &Path, text: &str) -> io::Result<()> {
    let ((parent, name), temp) = (nofollow::split(path)?, nofollow::temp_name()?);
    let dir = tree.descend(parent, Walk::Create)?;
    if dir.status(name)?.is_some_and(|it| it.is_dir()) {
        dir.remove_all(name)?;
    }
    dir.create_file(&temp, 0o600)?.write_all(text.as_bytes())?;
    dir.rename(&temp, &dir, name)
}

fn read(file: impl Read) -> Option<Json> {
    serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES))).ok()
}

/// Makes the change from `base` to `host` in `own` too.
pub(super) fn merge(own: &mut Json, base: &Json, host: &Json) {
    match (own, host) {
        _ if base == host => {}
        (Json::Object(own), Json::Object(host)) => {
            own.retain(|name, _| host.contains_key(name) || base.get(name).is_none());
            for (name, value) in host.iter().filter(|it| base.get(it.0) != Some(it.1)) {
                merge(own.entry(name).or_insert(Json::Null), &base[name], value);
            }
        }
        (own, _) => own.clone_from(host),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_side_keeps_its_changes_and_the_host_wins_a_conflict() {
        let base = json!({"count": 1, "servers": {"a": 1, "b": 1}, "trusted": false});
        let mut own = json!({"count": 5, "servers": {"a": 1, "b": 1, "c": 1}, "trusted": true});
        let host = json!({"count": 2, "servers": {"a": 1, "d": {"e": 1}}, "trusted": false});
        merge(&mut own, &base, &host);
        assert_eq!(
            own,
            json!({"count": 2, "servers": {"a": 1, "c": 1, "d": {"e": 1}}, "trusted": true})
        );
    }
}
