//! `config import`, of srt's file, pi-sandbox's and Claude Code's.

use serde_json::{Value, json};

use super::with_required_keys;
use crate::harness::{Lab, OUTGATE, Origin, Ran, assert_mentions, lab, web};

const PI: &str = "~/.pi/agent/extensions/pi-sandbox/config.json";

/// Makes the result the user's configuration. Gives it, and the notes.
fn import(lab: &Lab, words: &str) -> (Value, String) {
    let ran = lab.outgate(&format!("config import {words}"));
    let notes = ran.stderr.clone();
    let made = ran.ok();
    lab.write("~/.config/outgate/config.json", &made);
    (serde_json::from_str(&made).unwrap(), notes)
}

fn verdicts(lab: &Lab, questions: &[&str]) -> String {
    let verdict = |it| {
        let said = lab.outgate(&format!("check {it}")).stdout;
        said.split_whitespace()
            .next()
            .unwrap_or("nothing")
            .to_owned()
    };
    Vec::from_iter(questions.iter().map(verdict)).join(" ")
}

#[test]
fn srts_file_gives_the_same_outcomes_under_run() {
    lab(|lab| {
        let origin = Origin::http(web::hello);
        let settings = json!({
            "network": {
                "allowedDomains": ["*.a.test", "b.test:1", origin.at("127.0.0.1")],
                "deniedDomains": ["no.a.test"],
            },
            "filesystem": {"denyRead": ["**/secre?"], "allowRead": ["~/notes"], "allowWrite": [".", "~/out"], "denyWrite": ["k*t"]},
            "credentials": {"files": [{"path": "key", "mode": "deny"}], "envVars": [{"name": "USER", "mode": "deny"}]},
        });
        lab.write(
            "~/.srt-settings.json",
            with_required_keys(&settings).to_string(),
        );
        for path in ["secret", "key", "kept", "~/notes", "~/out/a"] {
            lab.write(path, "text");
        }
        import(lab, "");
        let script = format!(
            "{}r secret key ~/notes; w kept ~/notes ~/out/a a; echo ${{USER-unset}}
            get {{x.a,no.a,a,b}}.test:{}",
            super::PROBES,
            origin.port
        );
        let under_srt = Ran::of(lab.command(OUTGATE, "srt -c").arg(&script)).ok();
        assert_eq!(
            under_srt.replace('\n', " "),
            "- - text n n y y unset 200 403 403 403 "
        );
        assert_eq!(lab.run("", &script).ok(), under_srt);
        assert_eq!(origin.connections(), 2);
        assert_eq!(verdicts(lab, &["b.test:1", "other.test:443"]), "allow deny");
    });
}

#[test]
fn what_srts_file_loses_is_said_and_the_rest_loads() {
    lab(|lab| {
        let settings = json!({
            "network": {
                "allowedDomains": ["*.co.uk", "a.test"], "deniedDomains": ["b.test"], "mitmProxy": {},
                "deniedDomainReasons": {"b.test": "ask first"}, "deniedResolvedAddresses": ["10.0.0.0/8"],
                "parentProxy": {"http": "http://proxy.test:8080", "noProxy": "c.test"},
            },
            "filesystem": {
                "denyRead": ["~", "**/.env", "/**/x", "sub", "$X"], "allowRead": ["sub/pub", "*.md"], "allowGitConfig": true,
            },
            "credentials": {"envVars": [{"name": "TOKEN", "mode": "mask", "extract": "=(.*)"}]},
            "novel": 1,
        });
        lab.write("settings.json", with_required_keys(&settings).to_string());
        let (made, notes) = import(lab, "settings.json");
        let lost =
            "*.co.uk mitmProxy noProxy /**/x *.md ignores sub/pub allowGitConfig TOKEN novel";
        assert_mentions(&notes, &Vec::from_iter(lost.split(' ')));
        assert_eq!(
            made["filesystem"]["denyRead"],
            json!(["**/.env", "sub", "./$X"])
        );
        assert_eq!(made["environment"]["remove"], json!(["TOKEN"]));
        assert_eq!(made["network"]["deniedAddresses"], json!(["10.0.0.0/8"]));
        assert_eq!(made["network"]["upstreamProxy"], "http://proxy.test:8080");
        assert_eq!(verdicts(lab, &["a.test:443", "a.co.uk:443"]), "allow deny");
        assert_mentions(&lab.outgate("check b.test:443").stdout, &["ask first"]);
    });
}

#[test]
fn pi_sandboxs_file_keeps_its_verdicts() {
    lab(|lab| {
        let notes = lab.write("~/notes", "text");
        lab.write("~/other", "text");
        let settings = json!({
            "network": {"allowedDomains": [" *.a.test ", "b.test:443"], "deniedDomains": ["no.a.test", "*:22"]},
            "filesystem": {"additionalAllowRead": [notes]},
            "hostIPC": {"mode": "ask", "preflightCommandPrefixes": ["tmux"]},
            "subagents": {"provider": "pi-subagents", "protection": "native-background-tools", "allowedNativeAgents": ["a"]},
        });
        lab.write(PI, settings.to_string());
        let (made, said) = import(lab, "");
        assert_mentions(&said, &["search for secrets", "subagents.provider"]);
        assert_eq!(made["hostIPC"]["preflightCommandPrefixes"], json!(["tmux"]));
        let hosts = [
            "x.a.test:443",
            "x.a.test:22",
            "no.a.test:443",
            "b.test:443",
            "b.test:80",
        ];
        assert_eq!(verdicts(lab, &hosts), "allow deny deny allow ask");
        assert_eq!(
            verdicts(lab, &["--read ../notes", "--read ../other"]),
            "allow deny"
        );
    });
}

#[test]
fn a_missing_broken_or_ambiguous_file_is_an_error() {
    lab(|lab| {
        let refused = |words: &str, says: &[&str]| {
            let ran = lab.outgate(&format!("config import {words}"));
            assert_eq!(ran.stdout, "");
            ran.exits(2, says);
        };
        refused("", &["name a file"]);
        refused("none.json", &["none.json"]);
        lab.write(PI, r#"{"network": {"allowDomains": []}}"#);
        refused("", &["config.json", "allowDomains"]);
        lab.write("~/.srt-settings.json", "{}");
        refused("", &["--from"]);
        refused(
            "--from srt",
            &[".srt-settings.json", "network.allowedDomains"],
        );
        lab.write(
            "typo.json",
            r#"{"network": {"allowedDomains": [], "denyDomains": ["a.test"]}}"#,
        );
        refused(
            "--from srt typo.json",
            &["network.deniedDomains is missing"],
        );
    });
}

#[test]
fn a_file_may_leave_out_its_empty_lists() {
    lab(|lab| {
        lab.write(
            "short.json",
            r#"{"network": {"allowedDomains": ["ok.test"]}}"#,
        );
        import(lab, "--from srt short.json");
        assert_eq!(verdicts(lab, &["ok.test:443", "no.test:443"]), "allow deny");
    });
}

#[test]
fn claude_codes_sandbox_and_permissions_hold_under_run() {
    lab(|lab| {
        let origin = Origin::http(web::hello);
        let notes = lab.write("~/notes", "text");
        let settings = json!({
            "model": "any", "env": {"KEY": "not-for-output"},
            "sandbox": {
                "enabled": true,
                "network": {"allowedDomains": ["*.a.test", origin.at("127.0.0.1")], "deniedDomains": ["no.a.test"]},
                "filesystem": {
                    "denyRead": ["./secret"], "allowRead": [format!("/{notes}")],
                    "allowWrite": ["~/out/"], "denyWrite": ["kept"],
                },
                "credentials": {"envVars": [{"name": "USER", "mode": "deny"}]},
            },
            "permissions": {
                "allow": ["WebFetch(domain:b.test)", "Edit(~/edits/**)", "Edit(/.envrc)"],
                "deny": ["Read(*.pem)", "Read(./top)", "Edit(/docs/**)", "WebFetch(domain:nor.a.test)"],
                "additionalDirectories": ["../more"],
            },
        });
        lab.write(".claude/settings.json", settings.to_string());
        let files =
            "secret sub/a.pem top sub/top kept docs/a sub/docs/a .envrc ~/out/a ~/edits/a ~/more/a";
        for path in files.split(' ') {
            lab.write(path, "text");
        }
        let (made, said) = import(lab, ".claude/settings.json");
        assert!(!format!("{made}{said}").contains("not-for-output"));
        let script = format!(
            "{}r secret sub/a.pem top sub/top ~/notes; echo ${{USER-unset}}
            w kept docs/a .envrc sub/docs/a ~/out/a ~/edits/a ~/more/a
            get {{x.a,b,no.a,nor.a}}.test:{}",
            super::PROBES,
            origin.port
        );
        assert_eq!(
            lab.run("", &script).ok().replace('\n', " "),
            "- - - text text unset n n n y y y y 200 200 403 403 "
        );
        assert_eq!(lab.host("cat ~/{out,edits,more}/a").ok(), "new\n".repeat(3));
        // Claude Code asks about the rest too.
        assert_eq!(verdicts(lab, &["other.test:443"]), "ask");
    });
}

#[test]
fn what_claude_codes_file_loses_is_said() {
    lab(|lab| {
        let settings = json!({
            "sandbox": {
                "enabled": false, "excludedCommands": ["docker *"], "allowUnsandboxedCommands": true,
                "autoAllowBashIfSandboxed": false, "enableWeakerNetworkIsolation": true, "novel": 1,
                "network": {
                    "allowedDomains": ["*", "https://c.test/", "a.test"], "allowManagedDomainsOnly": true,
                    "httpProxyPort": 8080, "allowMachLookup": ["a.b"], "denyDomains": ["a.test"],
                },
                "filesystem": {"allowManagedReadPathsOnly": true},
            },
            "permissions": {"allow": ["Bash(ls)"], "ask": ["Read(a)"], "deny": ["Bash(curl *)", "Read(!b)", "WebFetch"]},
        });
        lab.write("team.json", settings.to_string());
        let (made, notes) = import(lab, "team.json");
        let lost = "sandbox.enabled excludedCommands allowUnsandboxedCommands autoAllowBashIfSandboxed \
                    sandbox.novel https://c.test/ allowManagedDomainsOnly httpProxyPort allowMachLookup \
                    sandbox.network.denyDomains allowManagedReadPathsOnly Bash(curl Read(!b) WebFetch";
        assert_mentions(&notes, &Vec::from_iter(lost.split(' ')));
        assert_mentions(&notes, &["2 of the rules"]);
        assert_eq!(made["network"]["allowedDomains"], json!(["a.test"]));
        assert_eq!(made["network"]["allowSystemCertificateChecks"], true);
        assert_eq!(verdicts(lab, &["a.test:443", "c.test:443"]), "allow deny");
    });
}

#[test]
fn claude_codes_user_file_is_the_last_default_and_has_its_own_base() {
    lab(|lab| {
        let settings = json!({
            "sandbox": {"filesystem": {"denyRead": ["./plans", "~/a", "/b"]}},
            "permissions": {"deny": ["Read(/c)", "Read(./d)", "Read(//e)"]},
        });
        lab.write("~/.claude/settings.json", settings.to_string());
        let denied = |words| import(lab, words).0["filesystem"]["denyRead"].clone();
        let expected = json!(["~/.claude/plans", "~/a", "/b", "~/.claude/c", "./d", "/e"]);
        assert_eq!(denied(""), expected);
        assert_eq!(denied("../.claude/settings.json"), expected);
        lab.write(
            "~/.srt-settings.json",
            r#"{"filesystem": {"denyRead": ["f"]}}"#,
        );
        assert_eq!(denied(""), json!(["f"]));
        assert_eq!(denied("--from claude-code"), expected);
    });
}

#[test]
fn a_fault_in_claude_codes_file_is_named_with_its_line() {
    lab(|lab| {
        for (text, says) in [
            (r#"{"model": "any"}"#, "no `sandbox` block"),
            (r#"{"sandbox": true}"#, "sandbox: expected an object"),
            (r#"{"sandbox": {"enabled": "yes"}}"#, "sandbox.enabled"),
            (
                r#"{"sandbox": {"filesystem": {"denyRead": "a"}}}"#,
                "sandbox.filesystem.denyRead",
            ),
            (
                r#"{"sandbox": {"network": {"deniedDomains": ["a b"]}}}"#,
                "sandbox.network.deniedDomains",
            ),
            (r#"{"permissions": {"deny": [1]}}"#, "permissions.deny"),
        ] {
            lab.write(".claude/settings.json", format!("\n\n{text}"));
            let ran = lab.outgate("config import .claude/settings.json");
            assert_eq!(ran.stdout, "");
            ran.exits(2, &["settings.json, line 3", says]);
        }
    });
}
