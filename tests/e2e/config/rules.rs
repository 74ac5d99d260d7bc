//! Patterns and their precedence, through `check`.

use serde_json::json;

use crate::harness::{Lab, OUTGATE, Origin, Ran, assert_mentions, lab, web};

/// Each row is a verdict and the destinations, apart by spaces, that must get it.
#[track_caller]
pub(crate) fn assert_verdicts(lab: &Lab, flags: &str, rows: &[(&str, &str)]) {
    for (verdict, destinations) in rows {
        let status = match *verdict {
            "allow" => 0,
            "deny" => 1,
            _ => 3,
        };
        for destination in destinations.split_whitespace() {
            let ran = lab.outgate(&format!("check {flags} {destination}"));
            let agrees = ran.status == status && ran.stdout.starts_with(verdict);
            assert!(agrees, "{flags} {destination}: not {verdict}: {ran:#?}");
        }
    }
    assert_eq!(lab.dns.asked(), [""; 0], "`check` uses no network");
}

#[test]
fn a_name_matches_itself_alone() {
    lab(|lab| {
        let rows = [
            ("allow", "any.test:1 any.test:65535 one.test:8443"),
            ("ask", "one.test:443 www.any.test:80 many.test:80"),
            ("ask", "any.test.other.test:80 any.tests:80"),
        ];
        assert_verdicts(lab, "--allow any.test --allow one.test:8443", &rows);
    });
}

#[test]
fn a_wildcard_matches_whole_labels_below_its_name() {
    lab(|lab| {
        let rows = [
            ("allow", "a.example.test:80 a.b.c.example.test:443"),
            ("ask", "example.test:80 myexample.test:80"),
            ("ask", "a.my-example.test:80 a.example.test.other.test:80"),
        ];
        assert_verdicts(lab, "--allow *.example.test", &rows);
    });
}

#[test]
fn a_deny_beats_an_allow_however_exact() {
    lab(|lab| {
        for deny in ["a.example.test", "*.example.test", "*:22", "*"] {
            let flags = format!("--allow a.example.test:22 --deny {deny}");
            assert_verdicts(lab, &flags, &[("deny", "a.example.test:22")]);
        }
        let rows = [("allow", "a.test:443"), ("deny", "a.test:22")];
        assert_verdicts(lab, "--deny *:22 --allow a.test", &rows);
    });
}

#[test]
fn an_allow_that_can_never_apply_gets_a_warning() {
    lab(|lab| {
        let check = |deny| lab.outgate(&format!("check --allow a.b.test --deny {deny} c.test:80"));
        check("*.b.test").exits(3, &["a.b.test"]);
        assert_eq!(check("a.b.test:22").stderr, "");
    });
}

#[test]
fn empty_lists_open_nothing() {
    lab(|lab| {
        let empty = lab.config(json!({"network": {"allowedDomains": [], "deniedDomains": []}}));
        for flags in ["", &empty] {
            assert_verdicts(lab, flags, &[("ask", "a.test:443")]);
            assert_verdicts(lab, &format!("--strict {flags}"), &[("deny", "a.test:443")]);
        }
    });
}

#[test]
fn local_names_and_addresses_need_a_rule() {
    lab(|lab| {
        let local = "localhost:80 nas:80 a.localhost:80 printer.local:80 db.internal:80 \
                     127.0.0.9:80 [::1]:80";
        assert_verdicts(lab, "", &[("deny", local), ("ask", "internal.test:80")]);
        let flags: String = local.split(' ').map(|d| format!(" --allow {d}")).collect();
        assert_verdicts(lab, &flags, &[("allow", local)]);
    });
}

#[test]
fn every_spelling_means_the_same_in_a_rule_and_in_a_destination() {
    let spellings: [&[&str]; 4] = [
        &["a.test", "A.Test", "a.test.", "ａ.test", "a。test"],
        &["münchen.test", "MÜNCHEN.test", "xn--mnchen-3ya.test"],
        &[
            "127.0.0.9",
            "127.9",
            "0177.0.0.011",
            "0x7f000009",
            "[::ffff:7f00:9]",
        ],
        &["[::1]", "[0:0:0:0:0:0:0:1]", "[::0001]"],
    ];
    lab(|lab| {
        for group in spellings {
            let all = group.join(":80 ") + ":80";
            for rule in group {
                assert_verdicts(lab, &format!("--allow ' {rule} '"), &[("allow", &all)]);
                let flags = format!("--allow {} --deny {rule}", group[0]);
                assert_verdicts(lab, &flags, &[("deny", &all)]);
            }
        }
    });
}

#[test]
fn a_bad_pattern_is_an_error_that_quotes_it() {
    let never = [
        "a*.test",
        "a.*.test",
        "*.*.test",
        "a..test",
        "a b.test",
        "a.test:0",
        "a.test:65536",
        "a.test:https",
        "a.test:80-90",
        "a.test/path",
        "127.0.0.0/8",
        "[::1",
    ];
    let too_wide = ["*", "*:443", "*.org", "*.com.au"];
    lab(|lab| {
        let check = |flag, pattern| lab.outgate(&format!("check {flag} '{pattern}' a.test:80"));
        for pattern in never {
            check("--allow", pattern).exits(2, &[pattern]);
            check("--deny", pattern).exits(2, &[pattern]);
        }
        for pattern in too_wide {
            check("--allow", pattern).exits(2, &[pattern]);
            assert_ne!(check("--deny", pattern).status, 2, "{pattern}");
        }
    });
}

#[test]
fn a_url_is_answered_with_the_pattern_that_was_meant() {
    lab(|lab| {
        let url = "https://files.example.test/simple/";
        let ran = lab.outgate(&format!("check --allow {url} a.test:80"));
        ran.exits(2, &[]);
        assert_mentions(&ran.stderr.replace(url, ""), &["files.example.test"]);
    });
}

#[test]
fn a_bad_destination_is_never_allowed_or_echoed_raw() {
    lab(|lab| {
        let long = format!("{}.b.test:80", "a".repeat(64));
        for text in [
            "",
            ":80",
            "a.b.test:0",
            "a.b.test..:80",
            "\x1b[2J.b.test:80",
            &long,
        ] {
            let ran = Ran::of(lab.command(OUTGATE, "check --allow *.b.test").arg(text));
            assert!(matches!(ran.status, 1 | 2), "{text:?}: {ran:#?}");
            assert!(!(ran.stdout + &ran.stderr).contains('\x1b'));
        }
    });
}

#[test]
fn check_names_the_rule_and_its_file() {
    lab(|lab| {
        let file = lab.write(
            "~/team.json",
            r#"{"network": {"allowedDomains": ["*.b.test"]}}"#,
        );
        let said = lab.outgate(&format!("check --config {file} a.b.test:443"));
        assert_mentions(&said.ok(), &["*.b.test", "team.json"]);
    });
}

#[test]
fn only_leaves_some_hosts_and_allows_none() {
    lab(|lab| {
        let origin = Origin::http(web::hello);
        let flags = "--allow a.test --allow b.test --only a.test --only c.test";
        let curl = |host| lab.run(flags, &format!("curl -s {}", origin.url(host)));
        curl("b.test").exits(0, &["(strict)", "confined to other", "--only b.test:"]);
        curl("c.test").exits(0, &["refused c.test", "--allow c.test:"]);
        let child = format!("{OUTGATE} run --strict -- curl -s {}", origin.url("b.test"));
        lab.run(flags, &child).exits(0, &["add --only b.test:"]);
        assert_eq!(origin.connections(), 0);
        assert_eq!(curl("a.test").ok(), "hello");
        for subject in ["b.test", "'GET https://b.test/x'"] {
            let said = lab.run(flags, &format!("{OUTGATE} why {subject}")).ok();
            assert_mentions(&said, &["add --only b.test:443"]);
        }
        let flags = "--only a.test --allow-request 'GET b.test/**'";
        let said = lab.run(flags, &format!("{OUTGATE} why b.test")).ok();
        assert_mentions(&said, &["add --only b.test:443"]);
        // A child narrows with --strict, and must not drop this flag in silence.
        let child = format!("{OUTGATE} run --only a.test true");
        lab.run("", &child).exits(125, &["--only"]);
        lab.run("--only a.test/x", ":")
            .exits(125, &["--only", "pattern"]);
    });
}
