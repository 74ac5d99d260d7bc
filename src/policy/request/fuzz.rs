//! Fuzz targets for request rules, paths and bodies.

use std::sync::Arc;

use super::{HttpRequest, MalformedRequest, RequestPattern, RequestReader, RequestRules, path};
use crate::fuzz::{Target, assert_escaped, lossy, piece_sizes};
use crate::policy::{Destination, List, Policy, PolicyStack, Protocol, Rule, Rules, Verdict};

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[
    Target("request-rule", rule, &[
        b"get,POST *.a.test:8443/a/*.txt/**", b"git-push a.test/me/app.git agent/* refs/tags/v**",
        b"GTE, put https://me@a.test//:id/x**?q", b"graphql a.test", b"* */@a%2fb",
    ]),
    Target("request-path", request_path, &[
        b"/a/%76ault;x=1/", b"/@a%2fb/%2e%2e%5c..;/c", b"/%252e/%c3%a9*:/:x", b"/me/app.git/info/refs",
        b"/me/.git/info/refs", b"/me.git/.git/info/refs", b"/.git/info/refs", b"/me.git.git/info/refs",
    ]),
    Target("git-push", push, &[
        b"0035shallow 1111111111111111111111111111111111111111\n007b0000000000000000000000000000000000000000 \
          1111111111111111111111111111111111111111 refs/heads/a\0 report-status side-band\n0000PACK",
        b"00621111111111111111111111111111111111111111 0000000000000000000000000000000000000000 refs/heads/a0000",
    ]),
    Target("lfs-batch", lfs_batch, &[br#"{"operation": "upload", "objects": [{"oid": "1", "size": 2}]}"#]),
    Target("graphql", graphql, &[
        br#"{"query": "query A($a: [Int!] = [1]) { a(b: \"\"\"}\"\"\") @c { ...F } } fragment F on T { d }"}"#,
        br##"[{"query": "{ a }", "variables": {"a": 1}}, {"query": "# c\nmutation { b }"}]"##,
    ]),
    Target("form", form, &[b"a=1&%5Fmethod=put;[_method]=x", b"Content-Disposition: form-data; name=\"_method\"\r\n\r\n"]),
];

/// Each list is rules, separated by `|`.
pub(super) fn policy(allow: &str, deny: &str) -> Option<PolicyStack> {
    let list = |texts: &str, list: List| -> Option<Vec<Rule<RequestPattern>>> {
        let rule = |text| {
            Some(Rule {
                pattern: RequestPattern::parse(text, list).ok()?,
                origin: "test".into(),
                reason: None,
            })
        };
        texts
            .split('|')
            .filter(|it| !it.is_empty())
            .map(rule)
            .collect()
    };
    let requests = RequestRules {
        allow: list(allow, List::Allow)?,
        deny: list(deny, List::Deny)?,
        saved: Vec::new(),
    };
    Some(
        Arc::new(Policy::new(Rules {
            requests,
            ..Rules::default()
        }))
        .into(),
    )
}

/// Sends a request to a.test:443, with its body in pieces of `size`. None if it isn't HTTP.
pub(super) fn send(
    policy: &PolicyStack,
    head: http::request::Builder,
    body: &[u8],
    size: usize,
) -> Option<Result<HttpRequest, MalformedRequest>> {
    let (head, ()) = head.body(()).ok()?.into_parts();
    let reader = RequestReader::new(
        policy,
        Destination::new("a.test", 443).ok()?,
        Protocol::Connect,
        &head,
    );
    Some(reader.and_then(|mut reader| {
        body.chunks(size)
            .try_for_each(|piece| reader.feed(piece, false))?;
        reader.feed(b"", true)?;
        assert!(!reader.wants_body());
        Ok(reader.finish())
    }))
}

/// A rule reads back the same, and an error is safe to show.
fn rule(input: &[u8]) {
    for list in [List::Allow, List::Deny] {
        match RequestPattern::parse(&lossy(input), list) {
            Ok(rule) => assert_eq!(RequestPattern::parse(&rule.to_string(), list), Ok(rule)),
            Err(error) => assert_escaped(&error.to_string()),
        }
    }
}

/// The normal form is stable, means the same, and is what a URL parser leaves alone.
pub(super) fn request_path(input: &[u8]) {
    let given = lossy(input);
    let Ok(normal) = path::normalise(&given) else {
        return;
    };
    assert_eq!(path::normalise(&normal).as_ref(), Ok(&normal));
    assert_eq!(path::decode(&normal), path::decode(&given));
    let parsed = url::Url::parse(&format!("https://a.test{normal}"));
    assert_eq!(parsed.as_ref().map(url::Url::path), Ok(&*normal));
    judged(http::Request::get(normal), b"");
}

fn push(input: &[u8]) {
    judged_however_split("/me/app.git/git-receive-pack", "application/x-git", input);
}

fn lfs_batch(input: &[u8]) {
    judged_however_split("/me/app/info/lfs/objects/batch", "application/json", input);
}

fn graphql(input: &[u8]) {
    judged_however_split("/graphql", "application/json", input);
}

fn form(input: &[u8]) {
    judged_however_split("/form", "application/x-www-form-urlencoded", input);
    judged_however_split("/form", "multipart/form-data", input);
}

fn reading_policy() -> Option<PolicyStack> {
    policy("git-fetch a.test/none|graphql-query a.test/graphql", "")
}

fn judged_however_split(path: &str, content_type: &str, body: &[u8]) {
    let head = || http::Request::post(path).header("content-type", content_type);
    let read = |size| {
        let request = send(&reading_policy()?, head(), body, size)?;
        Some(request.map(|it| it.intents().to_vec()))
    };
    let [whole, bytes, pieces] = piece_sizes(body).map(read);
    assert!(whole.is_some() && whole == bytes && whole == pieces);
    judged(head(), body);
}

/// The rules that would be saved for a request allow it, and deny it from the other list.
fn judged(head: http::request::Builder, body: &[u8]) {
    let Some(Ok(request)) = reading_policy().and_then(|it| send(&it, head, body, usize::MAX))
    else {
        return;
    };
    let _ = request.refusal_for_git("no");
    let rules = request.narrowest_rules();
    let rules = Vec::from_iter(rules.iter().map(ToString::to_string));
    if rules.is_empty() || rules.iter().any(|it| it.contains('|')) {
        return;
    }
    let rules = rules.join("|");
    let is = |policy: Option<PolicyStack>, wanted: fn(Verdict<'_>) -> bool| {
        assert!(
            policy.is_some_and(|it| wanted(it.judge_request(&request))),
            "{rules}"
        );
    };
    is(policy(&rules, ""), |it| {
        matches!(it, Verdict::AllowRequest(_))
    });
    is(policy("* a.test/**", &rules), |it| {
        matches!(it, Verdict::DenyRequest(_))
    });
}
