//! Words an answer, as text or as JSON.

use serde_json::{Value, json};

use crate::app::why::{Answer, Explanation, Fix, Reply, Setting};
use crate::util::text;

pub(super) fn text(reply: &Reply) -> String {
    let describe = |action: &str, it: &Explanation| {
        let verdict = json!(it.verdict);
        let verdict = verdict.as_str().unwrap_or_default();
        let fix = it.fix.as_ref().map(|fix| fix_sentence(fix, reply.srt));
        let details = it.note.clone().into_iter().chain(fix);
        let mut lines = vec![format!("  {action}: {verdict}: {}", it.reason)];
        lines.extend(details.map(|it| format!("    {it}")));
        lines
    };
    let lines = match &reply.answer {
        Answer::Path { path, read, write } => [
            vec![format!("path {path}")],
            describe("read", read),
            describe("write", write),
        ]
        .concat(),
        Answer::Destination {
            destination,
            connect,
            last_refusal,
        } => [
            vec![format!("host {destination}")],
            describe("connect", connect),
            Vec::from_iter(last_refusal.iter().map(|it| format!("  earlier: {it}"))),
        ]
        .concat(),
        Answer::Request { request, send } => {
            [vec![format!("request {request}")], describe("send", send)].concat()
        }
        Answer::Refusals { refusals } if refusals.is_empty() => vec![
            "No refusals. A hidden or read-only file leaves none; ask with `outgate why PATH`"
                .into(),
        ],
        Answer::Refusals { refusals } => refusals.clone(),
    };
    let escaped = lines.iter().map(|it| text::escape_control(it) + "\n");
    escaped.collect()
}

pub(super) fn json(reply: &Reply) -> String {
    let describe = |it: &Explanation| -> Value {
        let fix = it.fix.as_ref().map(|fix| fix_sentence(fix, reply.srt));
        json!({"verdict": it.verdict, "reason": it.reason, "note": it.note, "fix": fix})
    };
    let value = match &reply.answer {
        Answer::Path { path, read, write } => json!({
            "version": 1, "kind": "path", "subject": path,
            "read": describe(read), "write": describe(write),
        }),
        Answer::Destination {
            destination,
            connect,
            last_refusal,
        } => json!({
            "version": 1, "kind": "host", "subject": destination,
            "connect": describe(connect), "lastRefusal": last_refusal,
        }),
        Answer::Request { request, send } => json!({
            "version": 1, "kind": "request", "subject": request, "send": describe(send),
        }),
        Answer::Refusals { refusals } => {
            json!({"version": 1, "kind": "refusals", "refusals": refusals})
        }
    };
    text::json(&value) + "\n"
}

fn fix_sentence(fix: &Fix, is_srt: bool) -> String {
    match fix {
        Fix::Add { setting, value } => {
            let (flag, key) = match setting {
                Setting::Read if is_srt => ("", "filesystem.allowRead"),
                Setting::Read => ("--allow-read", "filesystem.additionalAllowRead"),
                Setting::Write => ("--allow-write", "filesystem.allowWrite"),
                Setting::Domains => ("--allow", "network.allowedDomains"),
                Setting::Requests => ("--allow-request", "network.allowedRequests"),
                Setting::Addresses => ("--allow-address", "network.allowedAddresses"),
            };
            let value = text::quote(value);
            let how = match is_srt {
                true => format!("add {value} to {key} in srt's settings"),
                false => format!("{flag} {value}, or add it to {key}"),
            };
            match setting {
                // An allow of a missing path has no effect.
                Setting::Write => format!("To allow it: {how}. The path must exist on the host"),
                _ => format!("To allow it: {how}"),
            }
        }
        Fix::Remove { entry, from } => format!("To allow it, remove {entry} from {from}"),
        Fix::Include { host } => crate::cli::only::hint(host),
        Fix::Revoke { rule } => format!("To undo that: {}", crate::policy::revoke_command(rule)),
        Fix::ApplyHeld { path } => format!(
            "To give the host the change, run there: outgate held apply {}",
            text::quote(path)
        ),
        Fix::Impossible => "No setting can allow it".into(),
    }
}
