use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;

use super::fuzz::{self, policy};
use super::glob::Glob;
use super::reader::MAX_BODY_BYTES;
use super::*;
use crate::policy::tests::{rules, to};
use crate::policy::{Effect, Machine, Policy, PolicyStack, Verdict};
use crate::util::testing::seeded;

const JSON: &str = "content-type: application/json";

/// `head` is a request line without its version, and header lines, separated by newlines.
pub(super) fn read(
    policy: &PolicyStack,
    head: &str,
    body: &str,
) -> Result<HttpRequest, MalformedRequest> {
    let mut lines = head.lines();
    let (method, target) = lines.next().unwrap().split_once(' ').unwrap();
    let mut head = http::Request::builder().method(method).uri(target);
    for (name, value) in lines.filter_map(|it| it.split_once(": ")) {
        head = head.header(name, value);
    }
    fuzz::send(policy, head, body.as_bytes(), 1000).unwrap()
}

/// Each case is the expected verdict, a head and a body.
#[track_caller]
fn assert_verdicts(allow: &str, deny: &str, cases: &[(&str, &str, &str)]) {
    let policy = policy(allow, deny).unwrap();
    for (expected, head, body) in cases {
        let found =
            match read(&policy, head, body).map(|it| policy.judge_request(&it).reason().effect) {
                Ok(Effect::Allow(_)) => "allow",
                Ok(Effect::Deny(_)) => "deny",
                Ok(Effect::Ask) => "ask",
                Err(_) => "malformed",
            };
        assert_eq!(found, *expected, "{head} {body:.200}");
    }
}

/// Each line is a verdict and a request line.
#[track_caller]
fn assert_lines(allow: &str, deny: &str, lines: &str) {
    let cases = lines.lines().filter_map(|it| it.trim().split_once(' '));
    assert_verdicts(
        allow,
        deny,
        &Vec::from_iter(cases.map(|(verdict, head)| (verdict, head, ""))),
    );
}

/// A ref with `-` before it is deleted.
pub(super) fn push(refs: &[&str]) -> String {
    let command = |name: &&str| {
        let (new, name) = name.strip_prefix('-').map_or(("2", *name), |it| ("0", it));
        let line = format!(
            "{} {} {name}\0 report-status\n",
            "1".repeat(40),
            new.repeat(40)
        );
        format!("{:04x}{line}", line.len() + 4)
    };
    String::from_iter(refs.iter().map(command)) + "0000PACK"
}

#[test]
fn a_rule_has_one_spelling() {
    for (written, canonical) in [
        (
            "\tpatch,Post\u{a0} A.Test.:443/%7ea/é ",
            "POST,PATCH a.test:443/~a/%C3%A9",
        ),
        (
            "Git-Push a.test/me/app.git/ b refs/heads/a refs/tags/* b",
            "git-push a.test/me/app a b refs/tags/*",
        ),
        ("* [2001:DB8::1]/@a%2fb", "* [2001:db8::1]/@a%2Fb"),
    ] {
        assert_eq!(
            RequestPattern::parse(written, List::Allow)
                .unwrap()
                .to_string(),
            canonical
        );
    }
}

#[test]
fn a_bad_rule_gets_the_form_that_was_meant() {
    for (written, meant) in [
        ("a.test/x", "GET a.test/x"),
        ("GET a.test", "GET a.test/**"),
        ("GTE https://a.test/x?y=1", "GET a.test/x"),
        ("GET, POST a.test/x", "GET,POST a.test/x"),
        ("GET|POST a.test/x", "GET,POST a.test/x"),
        ("ANY a.test/x", "* a.test/x"),
        ("a.test/x GET", "GET a.test/x"),
        ("GET a.test /x", "GET a.test/x"),
        ("GET a.test/x//y", "GET a.test/x/y"),
        ("GET a.test/x**", "GET a.test/x/**"),
        ("GET a.test/**.txt", "GET a.test/**/*.txt"),
        ("GET a.test/repos/{owner}/:name", "GET a.test/repos/*/*"),
        ("git clone git@a.test:me/app.git", "git-fetch a.test/me/app"),
        ("git_push a.test/me/app a,b", "git-push a.test/me/app a b"),
        ("git-fetch a.test/me/app main", "git-fetch a.test/me/app"),
        ("graphql a.test", "graphql-query a.test/graphql"),
    ] {
        let error = RequestPattern::parse(written, List::Allow)
            .unwrap_err()
            .to_string();
        assert!(error.ends_with(&format!("write \"{meant}\"")), "{error}");
    }
    for bad in [
        "",
        "GET",
        "GET /x",
        "GET */x",
        "GET *.com/x",
        "GET a.test/../x",
        "git-push a.test/x a..b",
    ] {
        assert!(RequestPattern::parse(bad, List::Allow).is_err(), "{bad}");
    }
}

#[test]
fn an_allow_rule_matches_whole_segments_as_they_are_sent() {
    let allow = "GET a.test/acme/**|POST,PATCH a.test/issues/*|GET a.test/files/*.txt";
    assert_lines(
        allow,
        "",
        "
        allow GET /acme
        allow HEAD /%61cme/a/b%2Fc;d/?q=/../
        allow PATCH /issues/1/
        allow GET /files/a.txt
        ask GET /acme-evil
        ask GET /ACME/a
        ask GET /acme%2Fa
        ask PUT /acme/a
        ask POST /issues/
        ask POST /issues/1/lock
        ask POST /issues/1%2Flock
        ask POST /issues/1%252Flock
        ask POST /issues/1%5Clock
        ask GET /files/key;.txt
        ask GET /files/key%3F.txt
        malformed get /acme
        malformed OPTIONS *",
    );
}

#[test]
fn a_scoped_package_matches_in_either_spelling() {
    for rule in [
        "GET a.test/*",
        "GET a.test/@acme/*",
        "GET a.test/@acme%2F*",
        "GET a.test/**",
    ] {
        assert_lines(
            rule,
            "GET a.test/@acme%2Fvault",
            "
            allow GET /@acme%2fapp
            allow GET /%40acme%2Fapp
            deny GET /@acme%2fvault
            deny GET /@acme/vault
            malformed GET /@acme%2F..",
        );
    }
}

#[test]
fn a_deny_rule_holds_however_an_origin_reads_the_path() {
    assert_lines(
        "* a.test/**",
        "* a.test/a/secret|GET a.test/b/*/key",
        "
        allow GET /a/secrets
        allow GET /a/secret/more
        deny GET /A/Secret/
        deny GET /a/%73ecret
        deny GET /a/%2573ecret
        deny GET /a/%C5%BFecret
        deny GET /a;x/;y/secret;z
        deny GET /a;x%2Fy/secret
        deny GET /a;x%2Fsecret
        deny GET /a%2F%2Fsecret
        deny GET /a%5Csecret%20
        deny GET /a/secret%3Fx
        deny HEAD /b/x%2Fy/key
        malformed GET /a/./secret
        malformed GET /a//secret
        malformed GET /x/..;/a/secret
        malformed GET /x/%2e%2E/a/secret
        malformed GET /x/%252e%252e/a/secret
        malformed GET /x/..%2Fa/secret
        malformed GET /x/%c0%ae%c0%ae/a/secret
        malformed GET /a\\secret
        malformed GET /a/secret%00
        malformed GET /a/%252573ecret
        malformed GET /a/%u0073ecret",
    );
}

#[test]
fn a_method_override_needs_both_methods() {
    let (multipart, large) = (
        "POST /a\ncontent-type: multipart/form-data",
        "a".repeat(MAX_BODY_BYTES + 1),
    );
    let part = |name| {
        format!("--b\r\nContent-Disposition: form-data;\r\n name=\"{name}\"\r\n\r\n_method\r\n")
    };
    let cases = |refused| {
        [
            (
                "allow",
                "POST /a\nx-http-method-override: patch",
                "payment_method=DELETE&method=DELETE".into(),
            ),
            ("allow", multipart, part("payment_method")),
            (
                "allow",
                "POST /a\ncontent-type: application/zip",
                large.clone(),
            ),
            (
                refused,
                "POST /a\nx-http-method-override: delete",
                String::new(),
            ),
            (
                refused,
                "POST /a\nx_http_method: DELETE, GET",
                String::new(),
            ),
            (refused, "POST /a?x=1;%5Fmethod=DELETE", String::new()),
            (refused, "POST /a", "a=1&.method=DELETE".into()),
            (refused, "POST /a\ncontent-encoding: gzip", String::new()),
            (refused, "POST /a", large.clone()),
            (refused, multipart, part("_method")),
            (
                refused,
                multipart,
                "--b\r\nContent-ID: _method\r\n\r\nDELETE".into(),
            ),
            ("malformed", "POST /a\nx-original-url: /b", String::new()),
        ]
    };
    for (allow, deny, refused) in [
        ("POST,PATCH a.test/a", "", "ask"),
        ("* a.test/a", "DELETE a.test/**", "deny"),
    ] {
        for (verdict, head, body) in cases(refused) {
            assert_verdicts(allow, deny, &[(verdict, head, &body)]);
        }
    }
    assert_verdicts("* a.test/a", "", &[("allow", "POST /a", &large)]);
}

#[test]
fn a_repository_served_as_dot_git_can_be_allowed_and_is_denied_by_either_name() {
    let lines = |verdict| {
        format!("{verdict} GET /me/app/.git/info/refs\n{verdict} GET /me/app/.git.git/info/refs")
    };
    assert_lines("git-fetch a.test/me/app/.git", "", &lines("allow"));
    for denied in ["me/app", "me/app/.git", "me/app/*", "me/*"] {
        let denied = format!("git-fetch a.test/{denied}");
        assert_lines("git-fetch a.test/**", &denied, &lines("deny"));
    }
}

#[test]
fn a_denied_repository_may_have_its_suffix_in_any_case() {
    for written in ["app.Git", "app.GIT/", "app/.Git", "app.git/.GIT"] {
        assert_lines(
            "git-fetch a.test/**",
            &format!("git-fetch a.test/me/{written}"),
            "deny GET /me/app.Git/info/refs?service=git-upload-pack
             deny GET /me/app/info/refs?service=git-upload-pack
             allow GET /me/lib.Git/info/refs?service=git-upload-pack",
        );
    }
}

#[test]
fn git_is_judged_by_repository_and_branch() {
    let (to_app, batch) = (
        "POST /me/app.git/git-receive-pack",
        "POST /me/lib/info/lfs/objects/batch",
    );
    let allow =
        "git-fetch a.test/me/*|git-push a.test/me/app agent/*|git-delete a.test/me/app agent/old";
    let many = push(&vec!["refs/heads/agent/a"; 10_000]);
    assert_verdicts(
        allow,
        "",
        &[
            ("allow", "GET /me/lib/info/refs?service=git-upload-pack", ""),
            (
                "allow",
                "POST /me/lib.git/git-upload-pack\ncontent-type: a/b\ncontent-encoding: gzip",
                "",
            ),
            (
                "allow",
                "GET /me/app/info/refs?service=git-receive-pack",
                "",
            ),
            ("allow", to_app, "0000"),
            (
                "allow",
                to_app,
                &push(&["refs/heads/agent/a", "-refs/heads/agent/old"]),
            ),
            (
                "allow",
                batch,
                r#"{"operation": "download", "objects": []}"#,
            ),
            ("ask", batch, r#"{"operation": "upload"}"#),
            ("ask", "GET /you/lib/info/refs?service=git-upload-pack", ""),
            ("ask", "GET /me/lib/info/refs?service=git-receive-pack", ""),
            (
                "ask",
                to_app,
                &push(&["refs/heads/agent/a", "refs/heads/main"]),
            ),
            ("ask", to_app, &push(&["-refs/heads/agent/a"])),
            ("ask", to_app, &push(&["refs/tags/agent/a"])),
            (
                "malformed",
                batch,
                r#"{"operation": "download", "Operation": "upload"}"#,
            ),
            (
                "malformed",
                "GET /me/lib/info/refs?service=git-upload-pack&service=git-receive-pack",
                "",
            ),
            ("malformed", to_app, &push(&["refs/heads/agent/../main"])),
            ("malformed", to_app, "000epush-cert\0"),
            ("malformed", to_app, "0001"),
            ("malformed", to_app, ""),
            ("malformed", to_app, &many),
            (
                "malformed",
                &format!("{to_app}\ncontent-encoding: gzip"),
                "0000",
            ),
        ],
    );
}

#[test]
fn a_denied_branch_holds_under_any_spelling_and_any_allow() {
    let main = push(&["refs/heads/Main"]);
    assert_verdicts(
        "* a.test/**|graphql-query a.test/**",
        "git-push a.test/me/app main",
        &[
            (
                "allow",
                "POST /me/app/git-receive-pack",
                &push(&["refs/heads/next"]),
            ),
            ("allow", "POST /me/lib/git-receive-pack", &main),
            (
                "deny",
                "POST /me/app/git-receive-pack",
                &push(&["-refs/heads/main"]),
            ),
            ("deny", "POST /ME/App.GIT/git-receive-pack/", &main),
            ("deny", "POST /me%2Fapp.git/.git/git-receive-pack", &main),
            ("malformed", "POST /me/app/Git-Receive-Pack", &main),
            ("malformed", "POST /me/app%2Fgit-receive-pack;x", &main),
            ("malformed", "POST /me/app/git-receive-pack?x", &main),
            ("malformed", "PUT /me/app/git-receive-pack", &main),
        ],
    );
}

#[test]
fn graphql_queries_are_told_from_mutations() {
    let post = format!("POST /graphql\n{JSON}");
    let deep = format!(r#"{{"query": "{}"}}"#, "{a".repeat(20_000));
    let deep_value = format!(r#"{{"query": "{{a(b: {})}}"}}"#, "[{c:".repeat(20_000));
    let deep_type = format!(r#"{{"query": "query($a: {}) {{b}}"}}"#, "[".repeat(20_000));
    let large = format!(r#"{{"query": "{{a}}{}"}}"#, " ".repeat(MAX_BODY_BYTES));
    for (allow, deny, refused) in [
        ("graphql-query a.test/graphql|GET a.test/**", "", "ask"),
        ("* a.test/**", "graphql-mutation a.test/graphql", "deny"),
    ] {
        assert_verdicts(
            allow,
            deny,
            &[
                (
                    "allow",
                    &post,
                    r#"{"query": "query mutation { mutation(a: \"} mutation {\") }", "variables": null}"#,
                ),
                (
                    "allow",
                    &post,
                    r##"[{"query": "# mutation\r\n{ a }"}, {"query": "{ ...F } fragment F on T { a }"}]"##,
                ),
                ("allow", "POST /graphql", r#"{"query": "{ a }"}"#),
                ("allow", "GET /graphql?query=%7Ba%7D", ""),
                (
                    refused,
                    &post,
                    r#"{"query": "query A { a } \u006dutation B { b }", "operationName": "A"}"#,
                ),
                (
                    refused,
                    &post,
                    r#"[{"query": "{ a }"}, {"query": "subscription { b }"}]"#,
                ),
                (
                    refused,
                    "POST /graphql\ncontent-type: application/graphql",
                    "mutation { a }",
                ),
                (refused, "GET /graphql?query=mutation+%7Ba%7D", ""),
                (refused, "GET /GraphQL;a?query=mutation+%7Ba%7D", ""),
                (
                    "malformed",
                    "GET /graphql?query=%7Ba%7D%23;variables=%0Amutation%7Bb%7D",
                    "",
                ),
                (
                    refused,
                    "GET /graphql?query=%7Ba%7D\nupgrade: websocket",
                    "",
                ),
                (
                    refused,
                    &format!("POST /graphql?query=mutation%7Ba%7D\n{JSON}"),
                    r#"{"query": "{ a }"}"#,
                ),
                (
                    "malformed",
                    &post,
                    r#"{"query": "{ a }", "query": "mutation { a }"}"#,
                ),
                (
                    "malformed",
                    &post,
                    r#"{"query": "{ a }", "Query": "mutation { a }"}"#,
                ),
                (
                    "malformed",
                    &post,
                    r#"{"query": "{ a }", "extensions": {"persistedQuery": {}}}"#,
                ),
                (
                    "malformed",
                    &post,
                    r##"{"query": "{ a } #\u2028mutation { a }"}"##,
                ),
                (
                    "malformed",
                    &post,
                    r#"{"query": "{ a } type T { a: Int }"}"#,
                ),
                ("malformed", &post, r#"{"query": "{ a "}"#),
                ("malformed", &post, "[]"),
                ("malformed", &post, &deep),
                ("malformed", &post, &deep_value),
                ("malformed", &post, &deep_type),
                ("malformed", &post, &large),
                (
                    "malformed",
                    "POST /graphql",
                    r#"{"query": "{ a }", "variables": "&query=mutation{a}&"}"#,
                ),
                (
                    "malformed",
                    &format!("{post}; charset=utf-7"),
                    r#"{"query": "{ a }"}"#,
                ),
                (
                    "malformed",
                    &format!("{post}\ncontent-encoding: gzip"),
                    r#"{"query": "{ a }"}"#,
                ),
                (
                    "malformed",
                    "GET /graphql",
                    r#"{"query": "mutation { a }"}"#,
                ),
                (
                    "malformed",
                    "OPTIONS /graphql\nx-http-method: POST",
                    r#"{"query": "mutation { a }"}"#,
                ),
            ],
        );
    }
}

#[test]
fn without_request_rules_nothing_is_read_and_later_rules_refuse_it() {
    let open: PolicyStack = Arc::new(Policy::new(rules("a.test", ""))).into();
    let (head, ()) = http::Request::post("/a//../%7e?b")
        .body(())
        .unwrap()
        .into_parts();
    let reader = RequestReader::new(&open, to("a.test:443"), Protocol::Connect, &head).unwrap();
    assert!(!reader.wants_body());
    assert_eq!(reader.target(), "/a//../%7e?b");
    let request = reader.finish();
    assert!(matches!(open.judge_request(&request), Verdict::Allow(_)));
    assert_eq!(
        policy("* a.test/**", "").unwrap().judge_request(&request),
        Verdict::Uninspected
    );
}

#[test]
fn a_push_that_was_not_read_is_refused_by_a_later_rule_for_a_branch() {
    let earlier = policy("* a.test/**", "").unwrap();
    let request = read(&earlier, "POST /app/git-receive-pack", &push(&["main"])).unwrap();
    for (deny, is_denied) in [
        ("git-push a.test/app main", true),
        ("git-push a.test/b", false),
    ] {
        let later = policy("* a.test/**", deny).unwrap();
        let effect = later.judge_request(&request).reason().effect;
        assert_eq!(matches!(effect, Effect::Deny(_)), is_denied);
    }
}

#[test]
fn whoever_may_push_may_lock_and_unlock() {
    let lines = "POST /app.git/info/lfs/locks\nPOST /app.git/info/lfs/locks/7/unlock";
    for (allow, verdict) in [
        ("git-push a.test/app", "allow"),
        ("git-fetch a.test/app", "ask"),
    ] {
        lines
            .lines()
            .for_each(|it| assert_verdicts(allow, "", &[(verdict, it, "")]));
    }
}

#[test]
fn a_rule_names_its_ports_and_lets_its_host_be_private() {
    let policy = policy("GET a.test/**|GET *.b.test:8443/**", "").unwrap();
    let named = [
        "a.test:80",
        "a.test:443",
        "a.test:22",
        "x.b.test:8443",
        "x.b.test:443",
    ];
    assert_eq!(
        named.map(|it| policy.has_request_rules(&to(it))),
        [true, true, false, true, false]
    );
    let vet = |it| {
        policy
            .vet(&to(it), [10, 0, 0, 1].into(), &Machine::default())
            .is_ok()
    };
    assert_eq!(named.map(vet), [true, true, false, false, false]);
}

fn naive<T>(
    pattern: &[T],
    text: &[T],
    is_star: &dyn Fn(&T) -> bool,
    same: &dyn Fn(&T, &T) -> bool,
) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((first, rest)) if is_star(first) => {
            (0..=text.len()).any(|n| naive(rest, &text[n..], is_star, same))
        }
        Some((first, rest)) => {
            text.first().is_some_and(|it| same(first, it)) && naive(rest, &text[1..], is_star, same)
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_glob_matches_as_a_naive_one_does(
        pattern in prop::collection::vec(select(vec!["a", "*", "**", "a*", "*b", "a*b*"]), 0..4),
        text in prop::collection::vec(select(vec!["a", "b", "ab", "aab"]), 0..4),
    ) {
        let segment = |a: &&str, b: &&str| naive(a.as_bytes(), b.as_bytes(), &|it| *it == b'*', &u8::eq);
        let expected = naive(&pattern, &text, &|it| *it == "**", &segment);
        prop_assert_eq!(Glob::new(&pattern.join("/"), str::to_owned).matches(&text), expected);
    }

    #[test]
    fn a_paths_normal_form_is_stable(path in "(/([aB.;:*@é]|%2[eF5]|%41|%5c|%3[Bf]){0,4}){1,4}") {
        fuzz::request_path(path.as_bytes());
    }

    #[test]
    fn a_push_is_allowed_only_if_each_of_its_refs_is(
        refs in prop::collection::vec(select(vec!["refs/heads/a", "refs/heads/b", "-refs/heads/a"]), 1..4),
    ) {
        let verdict = if refs.iter().all(|it| *it == "refs/heads/a") { "allow" } else { "ask" };
        assert_verdicts("git-push a.test/x a", "", &[(verdict, "POST /x/git-receive-pack", &push(&refs))]);
    }

    #[test]
    fn a_batch_is_allowed_only_if_it_holds_no_mutation(
        batch in prop::collection::vec(prop::collection::vec(select(vec![
            "{ mutation }", "query Q { a(b: \"\"\"\\\"\"\" } mutation {\"\"\") }", "#mutation\n{ a }", "mutation { a }",
        ]), 1..3), 1..3),
    ) {
        let verdict = if batch.concat().contains(&"mutation { a }") { "ask" } else { "allow" };
        let calls = batch.iter().map(|it| serde_json::json!({"query": it.join(",")}));
        let body = serde_json::Value::from_iter(calls).to_string();
        assert_verdicts("graphql-query a.test/g", "", &[(verdict, &format!("POST /g\n{JSON}"), &body)]);
    }
}
