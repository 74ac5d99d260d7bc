//! Machines that differ from the usual: a directory service, a changing network, devices, a
//! bubblewrap in another place, and a container's `/proc`.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::harness::web::hello;
use crate::harness::{Lab, OUTGATE, Origin, Process, Ran, SMALL_DISK, assert_mentions, lab};

/// Gives the script an `/etc` whose files it can replace.
const OWN_ETC: &str = "cp -a /etc /tmp/etc 2>/dev/null || true; mount --bind /tmp/etc /etc";
/// Runs a command as an ordinary user again.
const AS_USER: &str = "unshare --map-user=1000 --map-group=1000";

/// Starts a script that is root in a user and a mount namespace of its own.
fn as_admin(lab: &Lab, script: &str) -> Process {
    let mut command = lab.command("unshare", "--map-root-user --mount sh -ec");
    Process::start(command.arg(script))
}

#[test]
fn an_account_from_a_directory_service_has_its_name() {
    lab(|lab| {
        std::fs::create_dir_all(format!("{SMALL_DISK}/systemd/userdb")).unwrap();
        let service =
            UnixListener::bind(format!("{SMALL_DISK}/systemd/userdb/test.Directory")).unwrap();
        let user =
            json!({"userName": "dev", "uid": 1000, "gid": 1000, "service": "test.Directory"});
        let group = json!({"groupName": "devs", "gid": 1000, "service": "test.Directory"});
        std::thread::spawn(move || {
            for mut client in service.incoming().flatten() {
                let mut request = [0; 4096];
                let _ = client.read(&mut request);
                let asks = |method| String::from_utf8_lossy(&request).contains(method);
                let reply = match (asks("GetUserRecord"), asks("GetGroupRecord")) {
                    (true, _) => json!({"parameters": {"record": user}}),
                    (_, true) => json!({"parameters": {"record": group}}),
                    _ => json!({"error": "io.systemd.UserDatabase.NoRecordFound"}),
                };
                let _ = client.write_all(format!("{reply}\0").as_bytes());
            }
        });
        let commands =
            "whoami; id -gn; node -p \"os.userInfo().username\"; ssh -G host | grep \"^user \"";
        let script = format!(
            "{OWN_ETC}; mount --bind {SMALL_DISK} /run; sed -i /tester/d /etc/passwd /etc/group
             printf 'passwd: files systemd\\ngroup: files systemd\\n' >/etc/nsswitch.conf
             {AS_USER} {OUTGATE} run -c '{commands}'"
        );
        assert_eq!(
            as_admin(lab, &script).finish().ok(),
            "dev\ndevs\ndev\nuser dev\n"
        );
    });
}

#[test]
fn names_resolve_after_the_host_has_changed_its_resolver() {
    lab(|lab| {
        let origin = Origin::http(hello);
        let curl = format!("curl -sS --noproxy '*' {}", origin.url("ok.test"));
        // With the host's file, the name would be ok.test.corp.test.
        let settled = "until ! grep -q corp /etc/resolv.conf; do sleep 0.05; done";
        let inside = lab.script(
            "inside",
            &format!("for _ in 1 2 3; do echo ready >>up; read line; {settled}; {curl}; done"),
        );
        let changes = [
            "echo \"$new\" >/etc/new; mv /etc/new /etc/resolv.conf",
            "echo \"$new\" >/etc/vpn.conf; ln -sf vpn.conf /etc/resolv.conf",
            "echo \"$new\" >/etc/new; mv /etc/new /etc/vpn.conf",
        ];
        let changes = changes.iter().enumerate().map(|(done, change)| {
            format!("until [ $(wc -l <up) -gt {done} ]; do sleep 0.05; done; {change}; echo\n")
        });
        let script = format!(
            "{OWN_ETC}; touch up; new='nameserver 127.0.0.1\nsearch corp.test\noptions ndots:5'
             {{ {} }} | {AS_USER} {OUTGATE} run --allow ok.test --allow-address 127.0.0.1/32 -- {inside}",
            changes.collect::<String>()
        );
        as_admin(lab, &script).finish().ok();
        assert_eq!(origin.connections(), 3);
    });
}

#[test]
fn a_device_is_lent_by_its_path_its_directory_or_a_symlink() {
    lab(|lab| {
        let run = |flags: &str, device: &str| -> Ran {
            let script = format!(
                "mkdir -p /tmp/dev; mount -t tmpfs none /tmp/dev; cd /tmp/dev; mkdir dri
                 for it in null zero full random urandom tty; do touch $it; mount --bind /dev/$it $it; done
                 for it in nvidia0 tty1 dri/card0 dri/card1; do touch $it; mount --bind /dev/zero $it; done
                 ln -s nvidia0 gpu; mount --rbind . /dev; cd ~/project
                 {AS_USER} {OUTGATE} run {flags} -c 'exec 3<>{device} && head -c 3 <&3 | wc -c'"
            );
            as_admin(lab, &script).finish()
        };
        for (lent, device) in [("nvidia0", "nvidia0"), ("dri", "dri/card0"), ("gpu", "gpu")] {
            let ran = run(
                &format!("--allow-write /dev/{lent}"),
                &format!("/dev/{device}"),
            );
            assert_eq!((&*ran.stdout, &*ran.stderr), ("3\n", ""));
        }
        for flags in [
            "--allow-write /dev/nvidia0",
            "--allow-write /dev/dri --deny-read /dev/dri/card1",
            "--allow-write /dev/dri --deny-write /dev/dri/card1",
        ] {
            assert_eq!(run(flags, "/dev/dri/card1").stdout, "", "{flags}");
        }
        for (named, device) in [("/dev", "/dev/nvidia0"), ("/dev/tty1", "/dev/tty1")] {
            let ran = run(&format!("--allow-write {named}"), device);
            assert_mentions(
                &ran.stderr,
                &[&format!("{named} in filesystem.allowWrite has no effect")],
            );
            assert_eq!(ran.stdout, "");
        }
    });
}

#[test]
fn bubblewrap_is_found_on_the_path_if_only_root_can_change_it() {
    lab(|lab| {
        let run = |user: &str, dir: &str| {
            let script = format!(
                "cp /usr/bin/bwrap .; mkdir -p /tmp/empty; mount --bind /usr/bin /opt
                 ln -sf /missing /tmp/empty/bwrap; mount -t overlay -o lowerdir=/tmp/empty:/usr/bin none /usr/bin
                 PATH={dir}:$PATH {user} {OUTGATE} run -- echo ran"
            );
            as_admin(lab, &script).finish()
        };
        run("", "/missing").exits(126, &["not installed"]);
        assert_eq!(run(AS_USER, "/opt").ok(), "ran\n");
        run("", "/opt").exits(126, &["/opt/bwrap is not used", "/usr/local/bin"]);
        run(AS_USER, "$PWD").exits(126, &["project/bwrap is not used", "others than root"]);
    });
}

#[test]
fn the_hosts_proc_stands_in_only_when_allowed_and_needed() {
    lab(|lab| {
        let flags = lab.config(json!({"sandbox": {"allowHostProc": true}}));
        lab.write("~/private", "secret");
        let covered = |words: &str| {
            let script = format!(
                "mount --bind /dev/null /proc/uptime; export HOST=$$; {OUTGATE} {words}; exit $?"
            );
            as_admin(lab, &script).finish()
        };
        covered("run -- true").exits(126, &["allowHostProc"]);
        let spy = "cat /proc/$HOST/comm; cat /proc/$HOST/environ /proc/$HOST/root$HOME/private; kill -0 $HOST; echo >/proc/self/comm";
        let ran = covered(&format!("run {flags} -c '{spy}'"));
        ran.exits(1, &["Permission denied", "No such process", "Read-only"]);
        assert_eq!(ran.stdout, "sh\n");
        assert_eq!(lab.run(&flags, "cat /proc/1/comm").ok(), "outgate\n");

        let lists = json!({"denyRead": [], "allowWrite": [], "denyWrite": []});
        let network = json!({"allowedDomains": [], "deniedDomains": []});
        let srt =
            json!({"network": network, "filesystem": lists, "enableWeakerNestedSandbox": true});
        let file = lab.write("~/srt.json", srt.to_string());
        assert_eq!(
            covered(&format!("srt --settings {file} echo ran")).ok(),
            "ran\n"
        );
        let imported = lab
            .outgate(&format!("config import --from srt {file}"))
            .ok();
        assert_mentions(&imported, &["\"allowHostProc\": true"]);
        lab.write("~/.config/outgate/config.json", imported);
        assert_mentions(&covered("doctor").ok(), &["warning  proc"]);
    });
}

#[test]
fn sockets_inside_use_reno_and_the_hosts_default_stays() {
    lab(|lab| {
        let show = "cat /proc/sys/net/ipv4/tcp_congestion_control";
        let outside = lab.host(show).ok();
        let script = format!("{show}; {OUTGATE} run -- {show}");
        assert_eq!(lab.run("", &script).ok(), "reno\nreno\n");
        assert_eq!(lab.host(show).ok(), outside);
    });
}

#[test]
fn a_process_in_deny_read_doesnt_stop_the_start() {
    lab(|lab| {
        for path in [
            "/proc/1",
            "/proc/self",
            "/proc/self/environ",
            "/proc/net/tcp",
        ] {
            lab.run(&format!("--deny-read {path}"), "true")
                .exits(0, &["has no effect"]);
        }
        lab.run("--deny-read /proc/cpuinfo", "cat /proc/cpuinfo")
            .exits(1, &["Permission denied"]);
    });
}
