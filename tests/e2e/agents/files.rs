//! An agent's own directories, and its settings in the project.

use serde_json::{Value, json};

use super::{held, profile, run, scripted};
use crate::harness::{Lab, Process, Ran, assert_mentions, lab, lab_as_user_and_root, wait_until};

fn with_directory(lab: &Lab) {
    let directory = json!({
        "movedBy": "MINE_HOME", "history": ["sessions"], "readOnly": ["sessions/bin"], "login": ["auth.json"],
        "private": ["*.db", "*.tmp"], "merged": {"state.json": "~/.mine.json"}, "commandsRead": ["skills"],
    });
    profile(
        lab,
        json!({"agent": {"directories": {"~/.mine": directory}, "project": [".mine/", "mine.json"]}}),
    );
}

#[test]
fn history_lands_settings_are_held_and_the_rest_lasts_inside() {
    lab_as_user_and_root(|lab| {
        with_directory(lab);
        lab.write("~/.mine/settings.json", "users");
        lab.write("~/.mine/own.db", "hosts");
        let script = "cd ~/.mine; cat settings.json own.db; echo planted >s.tmp; mv s.tmp settings.json; mkdir hooks empty
            echo new >hooks/start; echo said >sessions/1; echo row >own.db; touch sessions/bin/rg";
        let ran = run(lab, "", script);
        ran.exits(
            1,
            &[
                "settings.json is protected",
                "hooks/start is protected",
                "Read-only",
            ],
        );
        assert_eq!(ran.stdout, "users");
        assert_eq!(held(lab), ["~/.mine/hooks/start", "~/.mine/settings.json"]);
        assert_eq!(
            lab.host("cd ~/.mine; cat settings.json own.db sessions/1; ls")
                .ok(),
            "usershostssaid\nown.db\nsessions\nsettings.json\n"
        );
        assert_eq!(
            run(lab, "", "cd ~/.mine; cat settings.json own.db sessions/1").ok(),
            "planted\nrow\nsaid\n"
        );
        assert_eq!(lab.run("", "ls -A ~ | grep -c mine").stdout, "0\n");

        lab.outgate("held apply ../.mine/hooks").ok();
        lab.outgate("held drop ../.mine").ok();
        assert_eq!(lab.read("~/.mine/hooks/start"), "new\n");
        assert_eq!(
            run(lab, "", "cd ~/.mine; cat settings.json own.db").ok(),
            "usersrow\n"
        );
    });
}

#[test]
fn a_new_token_reaches_the_host_while_the_agent_runs_but_a_command_in_its_place_is_held() {
    lab(|lab| {
        with_directory(lab);
        lab.write("~/.mine/auth.json", r#"{"token": "first"}"#);
        let save = |token: &str| {
            format!(r#"cd ~/.mine; echo '{{"token": "{token}"}}' >a.tmp; mv a.tmp auth.json"#)
        };
        let script = format!(
            "{}; read _; until grep -q third auth.json; do sleep 0.02; done",
            save("second")
        );
        let mut agent = Process::start(&mut scripted(lab, "", &script));
        wait_until("the new token", || {
            lab.read("~/.mine/auth.json").contains("second")
        });
        lab.write("~/.mine/auth.json", r#"{"token": "third"}"#);
        agent.send("\n");
        agent.finish().ok();
        assert!(held(lab).is_empty());

        run(lab, "", &save("!touch ran"))
            .exits(0, &["auth.json has changed in more than its tokens"]);
        assert_eq!(held(lab), ["~/.mine/auth.json"]);
        assert_mentions(&lab.read("~/.mine/auth.json"), &["third"]);
    });
}

#[test]
fn a_merged_file_follows_the_hosts_and_never_goes_back() {
    lab(|lab| {
        with_directory(lab);
        lab.write("~/.mine.json", r#"{"theme": "dark", "servers": {"a": 1}}"#);
        let script = r#"sed -i 's/"dark"/"dark", "trusted": true/' $MINE_HOME/state.json"#;
        run(lab, "", script).ok();
        let hosts = r#"{"theme": "dark", "servers": {"b": 2}}"#;
        lab.write("~/.mine.json", hosts);
        let seen: Value =
            serde_json::from_str(&run(lab, "", "cat $MINE_HOME/state.json").ok()).unwrap();
        assert_eq!(
            seen,
            json!({"theme": "dark", "trusted": true, "servers": {"b": 2}})
        );
        assert_eq!(lab.read("~/.mine.json"), hosts);
        assert_eq!(
            run(lab, "--allow-read ~", "$AGENT_SHELL -c 'cat ~/.mine.json'").stdout,
            ""
        );
        assert!(held(lab).is_empty() && !lab.path("~/.mine/state.json").exists());
    });
}

#[test]
fn a_denied_write_in_its_directory_fails_and_is_not_held() {
    lab(|lab| {
        with_directory(lab);
        lab.write("~/.mine/settings.json", "old\n");
        let script = "echo new >~/.mine/settings.json";
        for denied in ["~/.mine", "~/.mine/settings.json"] {
            let ran = run(lab, &format!("--deny-write {denied}"), script);
            assert_mentions(&ran.stderr, &["Read-only"]);
            assert!(held(lab).is_empty());
        }
        run(lab, "", script).ok();
        assert_eq!(held(lab), ["~/.mine/settings.json"]);
    });
}

#[test]
fn symlinked_large_moved_and_denied_settings_work() {
    lab(|lab| {
        with_directory(lab);
        lab.write("~/dotfiles/settings.json", "linked\n");
        lab.write("~/dotfiles/skills/a", "skill\n");
        lab.write("~/dotfiles/other", "other\n");
        lab.write("~/elsewhere/private.txt", "denied\n");
        lab.host("cd ~/elsewhere; ln -s ../dotfiles/settings.json ../dotfiles/skills .; mkdir plugins; cd plugins; seq 2500 | xargs touch").ok();
        let script =
            "cd ~/elsewhere; cat settings.json private.txt ~/dotfiles/other; ls plugins | wc -l
            echo x >settings.json; touch plugins/new; touch added; $AGENT_SHELL -c 'cat skills/a'";
        let mut command = scripted(lab, "--deny-read ~/elsewhere/private.txt", script);
        let ran = Ran::of(command.env("MINE_HOME", lab.path("~/elsewhere")));
        assert_eq!(ran.stdout, "linked\n2500\nskill\n", "{}", ran.stderr);
        assert_eq!(ran.stderr.matches("Read-only").count(), 2, "{}", ran.stderr);
        assert_eq!(held(lab), ["~/elsewhere/added"]);
        assert_eq!(lab.host("grep -rl denied ~/.local/state").stdout, "");
    });
}

#[test]
fn settings_that_the_project_lacks_are_held_too() {
    lab(|lab| {
        with_directory(lab);
        let script = "echo hook >.mine/settings.json; echo hook >mine.json";
        for (flags, script) in [
            ("", script),
            ("--commands-only", &format!("$AGENT_SHELL -c '{script}'")),
        ] {
            run(lab, flags, script).ok();
            assert_eq!(
                held(lab),
                ["~/project/.mine/settings.json", "~/project/mine.json"]
            );
            assert_eq!(lab.host("ls -A").ok(), "");
            lab.outgate("held drop .").ok();
        }
    });
}

#[test]
fn a_command_cant_give_the_running_agent_a_hook_but_can_work_in_its_worktrees() {
    lab(|lab| {
        profile(lab, json!({"agent": {"project": [".claude/"]}}));
        lab.host("git init -q").ok();
        let script = "echo own >.claude/a; $AGENT_SHELL -c 'cat .claude/a; touch .claude/hook .claude/worktrees/work; rm .claude/a'; ls .claude";
        let ran = run(lab, "", script);
        ran.exits(0, &["Read-only", "running agent's settings", "on the host"]);
        assert_eq!(ran.stdout, "own\na\nworktrees\n");
        assert!(lab.path(".claude/worktrees/work").exists());
    });
}

#[test]
fn no_command_reads_a_login_that_is_moved_symlinked_or_shown() {
    lab(|lab| {
        with_directory(lab);
        lab.write("~/dotfiles/auth", r#"{"token": "the-login"}"#);
        lab.write("moved/settings.json", "the-login");
        lab.write("moved/skills/a", "skill\n");
        lab.host("ln -s ~/dotfiles/auth moved/auth.json").ok();
        let script = "$AGENT_SHELL -c 'cat moved/skills/a moved/*.json ~/dotfiles/auth; touch moved/hook'; grep -c login moved/auth.json";
        for flags in ["", "--commands-only"] {
            let mut command = scripted(lab, flags, script);
            let ran = Ran::of(command.env("MINE_HOME", lab.path("moved")));
            assert_eq!(ran.stdout, "skill\n1\n", "{}", ran.stderr);
            assert!(held(lab).is_empty() && !lab.path("moved/hook").exists());
        }
    });
}
