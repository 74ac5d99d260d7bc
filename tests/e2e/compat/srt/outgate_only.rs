//! What has no counterpart under srt.

use rustix::process::Signal;
use serde_json::json;

use super::with_required_keys;
use crate::harness::{
    Lab, OUTGATE, Process, lab, lab_as_user_and_root, other_processes, wait_until,
};

/// A command that tries a protected name once it is given a line.
fn waiting(lab: &Lab) -> Process {
    let settings = with_required_keys(&json!({"filesystem": {"allowWrite": ["."]}}));
    lab.write("~/.srt-settings.json", settings.to_string());
    let script = "echo up; read; echo x >.bashrc || mkdir -p .claude/agents || echo refused";
    let process = Process::start(lab.command(OUTGATE, "srt -c").arg(script));
    process.stdout.wait_for("up");
    process
}

#[test]
fn stubs_stay_until_the_last_run_ends() {
    lab_as_user_and_root(|lab| {
        lab.host("mkdir .idea").ok();
        let (first, second) = (waiting(lab), waiting(lab));
        assert_eq!(first.finish().ok(), "up\nrefused\n");
        lab.write(".vscode/mine", "the user's");
        assert_eq!(second.finish().ok(), "up\nrefused\n");
        assert_eq!(lab.host("ls -A").ok(), ".idea\n.vscode\n");
    });
}

#[test]
fn the_next_run_clears_up_after_one_that_was_killed() {
    lab(|lab| {
        let killed = waiting(lab);
        killed.signal(Signal::KILL);
        killed.finish();
        wait_until("its end", || other_processes().is_empty());
        assert!(lab.path(".bashrc").exists());
        assert_eq!(waiting(lab).finish().ok(), "up\nrefused\n");
        assert_eq!(lab.host("ls -A").ok(), "");
    });
}

#[test]
fn a_copy_named_srt_works_and_outgates_own_files_do_not_count() {
    lab(|lab| {
        let open = json!({"filesystem": {"allowWrite": ["~/project"]}});
        lab.write("~/.config/outgate/config.json", open.to_string());
        let ran = lab.host(&format!("cp {OUTGATE} ~/srt; ~/srt -c 'echo ran; touch a'"));
        assert_eq!((ran.status, &*ran.stdout), (1, "ran\n"), "{ran:?}");
    });
}

#[test]
fn a_new_match_of_a_write_denial_is_reported() {
    lab(|lab| {
        let settings = json!({"filesystem": {"allowWrite": ["."], "denyWrite": ["**/*.pem"]}});
        lab.write(
            "~/.srt-settings.json",
            with_required_keys(&settings).to_string(),
        );
        lab.outgate("srt touch a.pem").exits(0, &["a.pem is new"]);
    });
}
