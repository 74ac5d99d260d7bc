//! One sandbox and one gate, shared by several commands.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{
    Lab, OUTGATE, Origin, Process, Ran, Terminal, lab, lab_as_user_and_root, other_processes,
    wait_until, web,
};

fn start(lab: &Lab, flags: &str) {
    Ran::of(&mut lab.gated("session start team", flags)).ok();
}

fn spawn(lab: &Lab, flags: &str, script: &str) -> Process {
    let mut command = lab.command(OUTGATE, &format!("session exec team {flags}"));
    Process::start(command.args(["-c", script]))
}

fn exec(lab: &Lab, script: &str) -> Ran {
    spawn(lab, "", script).finish()
}

fn listed(lab: &Lab) -> Vec<Value> {
    serde_json::from_str(&lab.outgate("session list --json").ok()).unwrap()
}

fn runs(command: &str) -> bool {
    other_processes().iter().any(|it| it.trim() == command)
}

/// Stops the session's daemon with SIGSTOP, and gives its PID.
fn suspend(lab: &Lab) -> Pid {
    let pid = Pid::from_raw(listed(lab)[0]["pid"].as_i64().unwrap() as i32).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    wait_until("the daemon to stop", || super::terminal::is_stopped(pid));
    pid
}

/// An `exec` whose request is larger than a socket's buffer.
fn spawn_large(lab: &Lab, flags: &str) -> Process {
    let mut command = lab.command(OUTGATE, &format!("session exec team {flags} -- touch ran"));
    Process::start(command.env("LARGE", "x".repeat(100_000)))
}

#[test]
fn commands_share_tmp_localhost_and_sockets_until_stop() {
    lab_as_user_and_root(|lab| {
        start(lab, "");
        let servers = r#"echo shared >/tmp/x; python3 -c 'import os, socket, time
tcp = socket.create_server(("127.0.0.1", 8000))
unix = socket.create_server("/tmp/s", family=socket.AF_UNIX)
if os.fork() == 0: time.sleep(60)' >/dev/null 2>&1; exit 7"#;
        exec(lab, servers).exits(7, &[]);
        let clients = r#"cat /tmp/x; python3 -c 'import socket
socket.create_connection(("127.0.0.1", 8000)); socket.socket(socket.AF_UNIX).connect("/tmp/s")'"#;
        assert_eq!(exec(lab, clients).ok(), "shared\n");
        assert_ne!(lab.host("cat /tmp/x").status, 0);
        exec(lab, "echo >.envrc; echo {} >.outgate.json").exits(0, &[".envrc", ".outgate.json"]);
        let running = spawn(lab, "", "echo up; sleep 60");
        running.stdout.wait_for("up");
        assert_eq!(listed(lab)[0]["running"], 1);

        lab.outgate("session stop team")
            .exits(0, &[".outgate.json"]);
        running.finish().exits(137, &["has ended"]);
        assert_eq!(other_processes(), [""; 0]);
        let statuses: Vec<_> = lab
            .log
            .events("exec_exit")
            .iter()
            .map(|it| it["status"].clone())
            .collect();
        assert_eq!(statuses, [7, 0, 0, 137]);
        assert_eq!(lab.log.events("exec").len(), 4);
        assert_eq!(lab.log.records().last().unwrap()["event"], "exit");
        exec(lab, "true").exits(125, &["no session named team"]);
    });
}

#[test]
fn a_killed_exec_takes_its_group_down_and_nothing_else() {
    lab(|lab| {
        start(lab, "");
        exec(lab, "sleep 61 >/dev/null 2>&1 &").ok();
        let script = "sleep 62 & echo up; wait";
        for (signal, status) in [(Signal::KILL, -9), (Signal::TERM, 143)] {
            let running = spawn(lab, "", script);
            running.stdout.wait_for("up");
            running.signal(signal);
            running.finish().exits(status, &[]);
        }
        spawn(lab, "--timeout 0.3", script)
            .finish()
            .exits(124, &["--timeout"]);
        wait_until("the groups to end", || !runs("sleep 62"));
        assert!(runs("sleep 61"));
        lab.outgate("session exec team -- no-such-program")
            .exits(127, &["not found"]);
        exec(lab, "true").ok();
    });
}

#[test]
fn an_exec_has_its_callers_directory_variables_umask_and_ignored_signals() {
    lab(|lab| {
        let config = lab.config(json!({"environment": {"remove": ["SECRET"]}}));
        // The pipe on 9 would keep `cat` waiting if the session held it.
        let line = format!("trap '' INT; {OUTGATE} session start team {config} 9>&1 | cat");
        lab.host(&line).ok();
        lab.write("sub/file", "");
        let line = format!(
            "cd sub; umask 027; echo in | A=1 SECRET=2 {OUTGATE} session exec team -c \
             'cat; echo $A$SECRET ${{PWD##*/}} $OUTGATE_SANDBOX; umask; trap -p; ls /proc/self/fd'"
        );
        assert_eq!(lab.host(&line).ok(), "in\n1 sub bwrap\n0027\n0\n1\n2\n3\n");
        lab.write("~/elsewhere/file", "");
        let line = format!("cd ~/elsewhere; {OUTGATE} session exec team -- true");
        lab.host(&line).exits(125, &["elsewhere", "workspace"]);
        assert_ne!(exec(lab, "cat /proc/$PPID/environ").status, 0);
    });
}

#[test]
fn every_exec_hears_of_its_refusals() {
    lab(|lab| {
        let origin = Origin::http(web::hello);
        start(lab, "--strict --allow good.test");
        for _ in 0..2 {
            let script = format!("curl -sf {}", origin.url("bad.test"));
            exec(lab, &script).exits(22, &["outgate: refused bad.test"]);
        }
        assert_eq!(origin.connections(), 0);
        exec(lab, &format!("curl -sf {}", origin.url("good.test"))).ok();
    });
}

#[test]
fn an_exec_on_a_terminal_has_a_pty_and_leaves_its_background() {
    lab(|lab| {
        start(lab, "");
        let on_terminal =
            |script| Terminal::start(lab.command(OUTGATE, "session exec team -c").arg(script));
        let mut terminal = on_terminal("test -t 0 && { sleep 61 & }");
        assert_eq!(terminal.exit_status(), Some(0));
        let mut terminal = on_terminal("echo up; exec sleep 62");
        terminal.screen.wait_for("up");
        terminal.press("\x03");
        assert_eq!(terminal.exit_status(), Some(130));
        assert!(runs("sleep 61"));
    });
}

#[test]
fn a_session_ends_with_its_owner() {
    lab(|lab| {
        let mut owner = lab.command("sleep", "60").spawn().unwrap();
        let flag = format!("--owner {}", owner.id());
        start(lab, &flag);
        exec(lab, "sleep 61 >/dev/null 2>&1 &").ok();
        owner.kill().unwrap();
        owner.wait().unwrap();
        wait_until("the session to end", || other_processes().is_empty());
        assert!(listed(lab).is_empty());
        assert_eq!(lab.log.first("exit")["status"], 0);
        lab.outgate(&format!("session start team {flag}"))
            .exits(2, &[&flag]);
    });
}

#[test]
fn one_start_wins_a_name_and_a_dead_one_frees_it() {
    lab(|lab| {
        lab.outgate("session start ../x").exits(2, &["letters"]);
        lab.outgate("session start team --allow '*.com'")
            .exits(2, &["*.com"]);
        lab.outgate("session exec team").exits(125, &[]);
        for by_gc in [false, true] {
            let starts = [(); 4].map(|()| Process::start(&mut lab.gated("session start team", "")));
            let mut statuses = starts.map(|it| it.finish().status);
            statuses.sort_unstable();
            assert_eq!(statuses, [0, 2, 2, 2]);
            assert_eq!(lab.outgate("session gc").ok(), "");
            let pid = listed(lab)[0]["pid"].as_i64().unwrap();
            kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
            wait_until("the sandbox to end", || other_processes().is_empty());
            if by_gc {
                assert_eq!(lab.outgate("session gc").ok(), "cleared team\n");
            }
        }
    });
}

#[test]
fn a_new_protected_name_is_reported_to_one_exec() {
    lab(|lab| {
        start(lab, "");
        exec(lab, "touch .mcp.json").exits(0, &[".mcp.json"]);
        assert_eq!(exec(lab, "true").stderr, "");
    });
}

#[test]
fn a_stopped_init_holds_up_no_ending() {
    lab(|lab| {
        start(lab, "");
        let script = "kill -STOP $PPID; echo up; sleep 62";
        let running = spawn(lab, "", script);
        running.stdout.wait_for("up");
        running.signal(Signal::TERM);
        running.finish().exits(143, &[]);
        spawn(lab, "--timeout 0.5", script).finish().exits(124, &[]);
        wait_until("the groups to end", || !runs("sleep 62"));

        // Until it has its second thread, init may still hold the streams.
        let again = "trap '' TERM; exec >&- 2>&-; until grep -q 'Threads:.2' /proc/$PPID/status; \
                     do :; done; while ((SECONDS < 90)); do kill -STOP $PPID; done";
        spawn(lab, "--timeout 0.5", again).finish().exits(124, &[]);
        lab.outgate("session stop team").ok();
        assert_eq!(other_processes(), [""; 0]);
    });
}

#[test]
fn a_signal_arrives_though_init_has_had_no_time_to_stop() {
    lab(|lab| {
        start(lab, "");
        // Init waits for its turn on the core that the loop keeps busy.
        let script = r#"until grep -q 'Threads:.2' /proc/$PPID/status; do :; done
            core=$(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/$$/status)
            for task in $$ $(ls /proc/$PPID/task); do taskset -pc $core $task || exit 9; done >/dev/null
            chrt --all-tasks --idle --pid 0 $PPID || exit 9
            kill -STOP $PPID; echo up; for ((n = 0; n < 20000; n++)); do :; done; sleep 62"#;
        // The signal must follow at once, which the harness's polling is too slow for.
        let driver = r#"coproc { exec "$0" session exec team -c "$1"; }; pid=$COPROC_PID
            read -r _ <&"${COPROC[0]}"; kill -TERM $pid; wait $pid"#;
        for _ in 0..8 {
            let mut command = lab.command("bash", "-c");
            let running = Process::start(command.args([driver, OUTGATE, script]));
            running.finish().exits(143, &[]);
        }
        lab.outgate("session stop team").ok();
    });
}

#[test]
fn a_published_port_leads_to_a_server_of_any_exec() {
    lab(|lab| {
        lab.write("page", "inside");
        start(lab, "--publish 8000");
        let server = spawn(lab, "", "python3 -u -m http.server --bind 127.0.0.1 8000");
        server.stdout.wait_for("Serving");
        let fetch = "curl -sf http://127.0.0.1:8000/page";
        assert_eq!(lab.host(fetch).ok(), "inside");
        lab.outgate("session start other --publish 8000")
            .exits(2, &["8000"]);
        lab.outgate("session stop team").ok();
        lab.host(fetch).exits(7, &[]);
    });
}

#[test]
fn a_log_on_the_callers_streams_is_refused() {
    lab(|lab| {
        for log in ["/dev/stdout", "/dev/stderr", "/dev/fd/1"] {
            lab.outgate(&format!("session start team --audit {log}"))
                .exits(2, &["background"]);
        }
        assert!(listed(lab).is_empty());
    });
}

#[test]
fn stop_ends_a_suspended_session() {
    lab(|lab| {
        start(lab, "");
        let running = spawn(lab, "", "echo up; sleep 60");
        running.stdout.wait_for("up");
        suspend(lab);
        lab.outgate("session stop team").ok();
        running.finish().exits(137, &[]);
        assert_eq!(lab.log.records().last().unwrap()["event"], "exit");
        wait_until("every process to end", || other_processes().is_empty());
    });
}

#[test]
fn no_client_of_a_suspended_session_waits_in_silence_or_past_its_timeout() {
    lab(|lab| {
        start(lab, "");
        let daemon = suspend(lab);
        let list = Process::start(&mut lab.command(OUTGATE, "session list --json"));
        let (interrupted, patient) = (spawn_large(lab, ""), spawn_large(lab, ""));
        for timed in [
            spawn(lab, "--timeout 0.3", "touch ran"),
            spawn_large(lab, "--timeout 0.3"),
        ] {
            timed.finish().exits(124, &["--timeout"]);
        }
        let list = list.finish();
        list.exits(0, &["team doesn't answer", "session stop team"]);
        assert_eq!(list.stdout, "[]\n");
        assert_eq!(lab.outgate("session gc").ok(), "");
        interrupted.stderr.wait_for("team doesn't answer");
        interrupted.signal(Signal::TERM);
        interrupted.finish().exits(-15, &[]);
        assert!(!lab.path("ran").exists());

        kill_process(daemon, Signal::CONT).unwrap();
        patient.finish().ok();
        assert!(lab.path("ran").exists());
    });
}
