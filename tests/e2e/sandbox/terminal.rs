//! The command's own pty, job control, and the prompt.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Lab, OUTGATE, Origin, Terminal, lab, lab_as_user_and_root, wait_until, web};

const PROMPT: &str = "n = no: ";

fn run(lab: &Lab, flags: &str, script: &str) -> Terminal {
    Terminal::start(lab.gated("run", flags).args(["-c", script]))
}

/// A script outside the sandbox, with job control, in which `$0` is outgate.
fn shell(lab: &Lab, script: &str) -> Terminal {
    Terminal::start(lab.command("bash", "-mc").args([script, OUTGATE]))
}

pub(super) fn is_stopped(pid: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid()));
    status.unwrap().contains("State:\tT")
}

#[test]
fn each_answer_reaches_as_far_as_it_says() {
    lab(|lab| {
        for (answers, connections, later) in [("yn", 1, 3), ("s", 2, 3), ("a", 2, 0), ("n", 0, 3)] {
            let origin = Origin::http(web::hello);
            let script = format!("curl -s {0}; curl -s {0}", origin.url("new.test"));
            let mut terminal = run(lab, "", &script);
            for (before, answer) in answers.chars().enumerate() {
                terminal.shows(PROMPT, before + 1);
                terminal.press(&format!("{answer}\r"));
            }
            assert_eq!(terminal.exit_status(), Some(0));
            assert_eq!(origin.connections(), connections, "{answers}");
            let check = lab.outgate(&format!("check {}", origin.at("new.test")));
            assert_eq!(check.status, later, "{answers}");
        }
    });
}

#[test]
fn only_a_line_typed_at_the_prompt_answers() {
    lab_as_user_and_root(|lab| {
        let origin = Origin::http(web::hello);
        let inject = r#"python3 -c 'import fcntl, termios
for key in b"y\n": fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))'"#;
        let url = origin.url("new.test");
        let script = format!(
            "echo up; read -r; curl -s {url} & until test -e asked; do sleep .01; done
             echo y >/dev/tty; echo y >&0; {inject}; echo $((6 * 7))-paused; touch tried; wait"
        );
        let mut terminal = run(lab, "", &script);
        terminal.screen.wait_for("up");
        terminal.press("\ry\ry");
        terminal.shows(PROMPT, 1);
        lab.write("asked", "");
        wait_until("the attempts", || lab.path("tried").exists());
        terminal.press("\x1b]ly\ry\r\x1b\\\x1b[?1;2$y\x1b[200~y\r\x1b[201~\ryep\r");
        terminal.shows(PROMPT, 3);
        assert!(!terminal.screen.text().contains("42-paused"));
        terminal.press("n\r");
        terminal.screen.wait_for("42-paused");
        terminal.exit_status();
        assert_eq!(lab.log.decisions(), ["deny new.test human"]);
        assert_eq!(origin.connections(), 0);
    });
}

#[test]
fn the_prompt_is_inert_and_undoes_the_commands_modes() {
    lab(|lab| {
        let script = "printf '\\033[?1049h\\033[8m\\033]0;'; curl -s new.test # \x1b[2J\u{202e}";
        let mut terminal = run(lab, "", script);
        terminal.shows(PROMPT, 1);
        let screen = terminal.screen.text();
        let (_, after) = screen.split_once("\x1b]0;").unwrap();
        let (codes, prompt) = after.split_once("outgate:").unwrap();
        crate::harness::assert_mentions(codes, &["\x18\x1b\\", "\x1b[?1049l", "\x1b[0m"]);
        assert!(!prompt.contains(['\x1b', '\u{202e}']), "{prompt:?}");
        terminal.press("n\r");
        terminal.shows("\x1b[?1049h\x1b[8m\x1b]0;", 2);
    });
}

#[test]
fn ctrl_c_at_the_prompt_denies_and_interrupts() {
    lab(|lab| {
        let mut terminal = run(lab, "", "curl -s new.test; sleep 100");
        terminal.shows(PROMPT, 1);
        terminal.press("\x03");
        assert_eq!(terminal.exit_status(), Some(130));
        // The key ends the client too, and that may be heard of before the answer.
        let decisions = lab.log.decisions();
        let either = ["deny new.test human", "deny new.test withdrawn"];
        assert!(either.iter().any(|it| decisions == [*it]), "{decisions:?}");
    });
}

#[test]
fn an_unanswered_prompt_says_how_to_allow_a_retry() {
    lab(|lab| {
        let mut terminal = run(
            lab,
            "",
            "curl -s new.test & until test -e end; do sleep .01; done",
        );
        terminal.shows(PROMPT, 1);
        lab.write("end", "");
        let rest = terminal.screen.wait_for("`outgate approvals allow ");
        assert_eq!(terminal.exit_status(), Some(0));
        let (id, _) = rest.split_once('`').unwrap();
        lab.outgate(&format!("approvals allow {id}")).ok();
    });
}

#[test]
fn the_command_has_a_terminal_that_resizes() {
    lab_as_user_and_root(|lab| {
        let script = "trap 'echo size $(stty size); seq 50000; exit' WINCH
                      test -c $(tty) && echo up >/dev/tty; sleep 100 & wait";
        let terminal = run(lab, "", script);
        terminal.screen.wait_for("up");
        terminal.resize(33, 111);
        assert_eq!(terminal.screen.wait_for("size "), "33 111");
        terminal.shows("\n49999\r\n50000\r\n", 1);
    });
}

#[test]
fn ctrl_z_stops_the_job_and_fg_takes_it_up() {
    lab(|lab| {
        let script = r#"before=$(stty -g); "$0" run -c 'echo up; read -r it; echo "got $it"'
                        echo "status $? $(test $before = $(stty -g) && echo restored)"
                        fg >/dev/null"#;
        let mut terminal = shell(lab, script);
        terminal.screen.wait_for("up");
        terminal.press("\x1a");
        assert_eq!(terminal.screen.wait_for("status "), "148 restored");
        terminal.press("more\r");
        terminal.shows("got more", 1);
        assert_eq!(terminal.exit_status(), Some(0));
    });
}

#[test]
fn a_pipeline_keeps_its_pipes_and_its_keys_until_the_command_wants_them() {
    lab(|lab| {
        let script = r#"echo piped | "$0" run -c 'test -p /dev/stdin -a -p /dev/stdout -a -t 2 &&
                cat >&2; until test -e read; do sleep .01; done; read -r it </dev/tty; echo "in $it"
            ' | { read -r it </dev/tty; echo "out $it"; touch read; cat; }"#;
        let mut terminal = shell(lab, script);
        terminal.shows("piped\r\n", 1);
        terminal.press("one\r");
        assert_eq!(terminal.screen.wait_for("out "), "one");
        terminal.press("two\r");
        assert_eq!(terminal.screen.wait_for("in "), "two");
    });
}

#[test]
fn the_terminal_is_restored_on_every_way_out() {
    lab(|lab| {
        let mut plain = Terminal::start(&lab.command("true", ""));
        plain.exit_status();
        for (flags, keys, signal, status) in [
            ("", "\r", None, 0),
            ("", "\x03", None, 130),
            ("--timeout 2", "", None, 124),
            ("", "", Some(Signal::TERM), 143),
            ("", "", Some(Signal::HUP), 129),
        ] {
            let mut terminal = run(lab, flags, "stty -echo; echo up; read -r");
            terminal.screen.wait_for("up");
            assert_ne!(terminal.modes(), plain.modes());
            terminal.press(keys);
            signal.inspect(|&signal| terminal.signal(signal));
            assert_eq!(terminal.exit_status(), Some(status));
            assert_eq!(terminal.modes(), plain.modes());
        }
    });
}

#[test]
fn outgate_stops_with_a_command_that_stops_itself_or_is_told_to() {
    lab(|lab| {
        let script = r#""$0" run -c 'kill -STOP $$; echo on'; echo "itself $?"; fg >/dev/null
            "$0" run -c 'touch up; sleep 100' </dev/null &>/dev/null &
            until test -e up; do sleep .01; done; kill -TSTP $!; wait $!; echo "told $?""#;
        let terminal = shell(lab, script);
        assert_eq!(terminal.screen.wait_for("itself "), "148");
        terminal.shows("on\r\n", 1);
        assert_eq!(terminal.screen.wait_for("told "), "148");
    });
}

/// Starts a job whose command answers each SIGUSR1 with a line. Gives outgate's PID too.
fn echoing_job(lab: &Lab, prefix: &str, redirections: &str) -> (Terminal, Pid) {
    lab.write(
        "echo.py",
        "import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
while True:
    with open('echoes', 'a') as file: file.write('.')
    signal.sigwait([signal.SIGUSR1])",
    );
    // The shell stays, since the kernel stops no orphaned process group.
    let script = format!(
        r#"(echo "pid $BASHPID"; exec {prefix} "$0" run -- python3 echo.py {redirections}); sleep 100"#
    );
    let terminal = shell(lab, &script);
    let pid = terminal.screen.wait_for("pid ").parse().unwrap();
    wait_for_echoes(lab, 1);
    (terminal, Pid::from_raw(pid).unwrap())
}

#[track_caller]
fn wait_for_echoes(lab: &Lab, count: u64) {
    let echoes = || lab.path("echoes").metadata().map_or(0, |it| it.len());
    wait_until("the command to answer", || echoes() == count);
}

#[test]
fn cont_right_after_tstp_leaves_the_run_running() {
    lab(|lab| {
        for redirections in ["", "</dev/null &>/dev/null"] {
            lab.write("echoes", "");
            let (_terminal, outgate) = echoing_job(lab, "", redirections);
            for round in 0..500 {
                kill_process(outgate, Signal::TSTP).unwrap();
                // The gap is the input: it sweeps the time that the command takes to stop.
                std::thread::sleep(std::time::Duration::from_micros(round * 2));
                kill_process(outgate, Signal::CONT).unwrap();
                kill_process(outgate, Signal::USR1).unwrap();
                wait_for_echoes(lab, round + 2);
            }
            assert!(!is_stopped(outgate));
        }
    });
}

#[test]
fn tstp_stops_the_run_after_any_earlier_cont() {
    lab(|lab| {
        for prefix in ["", "env --ignore-signal=CONT", "env --block-signal=CONT"] {
            lab.write("echoes", "");
            let (_terminal, outgate) = echoing_job(lab, prefix, "</dev/null &>/dev/null");
            // The first SIGCONT finds the run running, and the others find it stopped.
            for round in 0..3 {
                kill_process(outgate, Signal::CONT).unwrap();
                kill_process(outgate, Signal::USR1).unwrap();
                wait_for_echoes(lab, round + 2);
                kill_process(outgate, Signal::TSTP).unwrap();
                wait_until("outgate to stop", || is_stopped(outgate));
            }
            kill_process(outgate, Signal::KILL).unwrap();
        }
    });
}
