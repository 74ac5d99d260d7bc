//! `init`: what it proposes, and what it leaves alone.

use crate::harness::{Lab, OUTGATE, assert_mentions, lab};

fn is_allowed(lab: &Lab, destination: &str) -> bool {
    lab.outgate(&format!("check {destination}")).status == 0
}

#[test]
fn rules_come_from_the_users_settings_and_wait_for_trust() {
    lab(|lab| {
        lab.host(
            "git init -q && git remote add origin https://me:SECRET@git.test/a.git
             git remote add up git@ssh.test:a.git; mkdir sub
             touch requirements-dev.txt uv.lock package.json Cargo.toml go.mod .env.example",
        )
        .ok();
        lab.write(".env", "SECRET");
        lab.write(".npmrc", "registry=https://planted.test");
        lab.write(
            "~/.config/pip/pip.conf",
            "\u{feff}[global]\r\nindex_url: https://me:SECRET@pip.test/simple\r\n\
             # index-url = https://old.test\r\nextra-index-url =\r\n  http://extra.test:81/?k=SECRET\r\n",
        );
        lab.write(
            "~/.config/uv/uv.toml",
            "[[index]]\nurl = 'https://uv.test' # https://old.test",
        );
        lab.write(
            "~/.npmrc",
            "@me:registry=https://scope.test/\n//scope.test/:_authToken=SECRET",
        );
        lab.write(
            "~/.cargo/config.toml",
            "[source.m]\nregistry = \"sparse+https://cargo.test/\"",
        );
        let variables = "GOPROXY=https://go.test,direct npm_config_registry=https://npm.test";
        let said = lab
            .host(&format!("cd sub; {variables} {OUTGATE} init"))
            .ok();
        assert_mentions(&said, &["outgate trust"]);
        assert!(!lab.read(".outgate.json").contains("SECRET"));

        assert!(!is_allowed(lab, "git.test:443"));
        lab.outgate("trust").ok();
        for name in ["git", "pip", "uv", "scope", "npm", "cargo", "go"] {
            assert!(is_allowed(lab, &format!("{name}.test:443")), "{name}");
        }
        assert!(is_allowed(lab, "extra.test:81"));
        for name in ["planted", "old", "ssh"] {
            assert!(!is_allowed(lab, &format!("{name}.test:443")), "{name}");
        }
        assert_eq!(lab.run("", "cat .env; cat .env.example").ok(), "");
    });
}

#[test]
fn a_tools_settings_may_be_in_utf16() {
    lab(|lab| {
        lab.write("package.json", "{}");
        let text = "\u{feff}registry=https://npm.test\r\n".encode_utf16();
        lab.write("~/.npmrc", Vec::from_iter(text.flat_map(u16::to_le_bytes)));
        assert_mentions(&lab.outgate("init --print").ok(), &["npm.test:443"]);
    });
}

#[test]
fn it_never_overwrites_or_follows_a_symlink() {
    lab(|lab| {
        let draft = lab.outgate("init --print").ok();
        lab.host("ln -s ~/target .outgate.json").ok();
        lab.outgate("init").exits(2, &["exists", "--print"]);
        assert!(!lab.path("~/target").exists());
        lab.host("rm .outgate.json").ok();
        lab.outgate("init").ok();
        assert_eq!(lab.read(".outgate.json"), draft);
        assert_eq!(lab.outgate("run -- true").stderr, "");
        lab.write(".outgate.json", "{}");
        lab.outgate("init").exits(2, &["exists"]);
        assert_eq!(lab.read(".outgate.json"), "{}");
        lab.host(&format!("cd; {OUTGATE} init"))
            .exits(2, &["not a project"]);
    });
}

#[test]
fn a_projects_text_stays_text_and_its_programs_are_not_run() {
    lab(|lab| {
        lab.write(
            ".git/config",
            "[remote \"a\x1b[2J*/\"]\nurl = https://a.test\n[remote \"b\"]\nurl = https://*.b.test",
        );
        let odd = "~\"],\n\x1b\u{2028}.key";
        for name in [odd, "go.mod", "Cargo.toml"] {
            lab.write(name, "SECRET");
        }
        lab.script("bin/go", "touch ~/planted");
        lab.script(
            "~/bin/go",
            "[ $(pwd) = / ] && echo https://default.test,direct",
        );
        lab.host(&format!("PATH=bin:$PWD/bin:~/bin:$PATH {OUTGATE} init"))
            .ok();
        let written = lab.read(".outgate.json");
        assert!(!written.contains(['\x1b', '\u{2028}']) && !lab.path("~/planted").exists());
        assert_mentions(&written, &["cargo: your settings name no registry"]);
        lab.outgate("trust").ok();
        assert!(is_allowed(lab, "a.test:443") && is_allowed(lab, "default.test:443"));
        assert!(!is_allowed(lab, "x.b.test:443"));
        assert_eq!(lab.run("", "cat ./*.key; cat go.mod").ok(), "SECRET");
    });
}

#[test]
fn it_hides_a_pem_file_unless_that_holds_only_certificates() {
    lab(|lab| {
        let block = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
        let roots = format!("# A root\r\n{}\n", block("CERTIFICATE"));
        let roots = format!("\u{feff}{roots}{roots}");
        lab.write("roots.pem", &roots);
        lab.write("dump.pem", block("CERTIFICATE") + "privateExponent: 1\n");
        lab.write("server.pem", block("CERTIFICATE") + &block("PRIVATE KEY"));
        lab.write("other.pem", "text\n");
        lab.host(&format!("{OUTGATE} init")).ok();
        assert_eq!(lab.run("", "cat *.pem; true").ok(), roots);
    });
}

#[test]
fn it_finds_nested_projects_and_secrets_and_hides_no_tracked_file() {
    lab(|lab| {
        let hidden = [
            "apps/api/.env",
            "apps/[id]/.env.local",
            "apps/*.key",
            "lib/.env",
        ];
        let shown = [
            "apps/api/.env.test",
            "apps/test.key",
            "lib/test.pem",
            "settings",
        ];
        for name in hidden.iter().chain(&shown) {
            lab.write(name, "text\n");
        }
        for name in [
            "apps/web/package.json",
            "node_modules/a/Cargo.toml",
            "out/go.mod",
            "out/a.pem",
        ] {
            lab.write(name, "");
        }
        lab.script("~/monitor", "touch ~/planted");
        lab.host(
            r"git config --global user.name a; git config --global user.email a@a.test
            git init -q lib; cd lib; echo .env >.gitignore; git add -A; git commit -qm a; cd ..
            git init -q; printf '%s\n' .env .env.local '\*.key' out >.gitignore
            ln -s ../../settings apps/web/.env; git add -A; git commit -qm a
            git config core.fsmonitor ~/monitor",
        )
        .ok();
        lab.host(&format!(
            "npm_config_registry=https://npm.test {OUTGATE} init"
        ))
        .ok();
        assert!(!lab.path("~/planted").exists());
        let written = lab.read(".outgate.json");
        assert_mentions(
            &written,
            &["npm.test:443", "apps/api/.env.test stays visible"],
        );
        assert!(
            ["cargo:", "go:", "a.pem"]
                .iter()
                .all(|it| !written.contains(it)),
            "{written}"
        );

        lab.host("git config --unset core.fsmonitor").ok();
        let cat = |names: &[&str]| {
            lab.run("", &format!("cat '{}'; true", names.join("' '")))
                .ok()
        };
        assert_eq!(
            (cat(&hidden), cat(&shown)),
            (String::new(), "text\n".repeat(4))
        );
        assert_eq!(
            lab.run("", "git add -A && git status --short").ok(),
            "A  .outgate.json\n"
        );
    });
}
