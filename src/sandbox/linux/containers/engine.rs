//! The engine: waits for a client, starts Podman's service, and starts it again if it ends.
//!
//! A client always gets an answer. If Podman can't start, that is an error with the cause, in the
//! form of Docker's API. What is written on stderr reaches the user.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::thread::Builder;
use std::time::{Duration, Instant};

use serde_json::json;

use super::config::Config;
use super::programs::Programs;
use super::store::Offer;
use super::{api, health, mounts};
use crate::sandbox::ipc::IpcSocket;
use crate::sys;
use crate::util::{text, wait};

/// The first argument that makes the program an engine. Its listener is its stdin, and it asks for
/// its store on its stdout.
pub(crate) const HELPER_ARG: &str = "__engine";
/// A service that ends sooner has failed to start.
const MIN_LIFE: Duration = Duration::from_secs(2);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
/// Socket activation wants the number of the process that is to listen.
const ACTIVATE: &str = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" system service --time 0"#;

/// Those of the last run have ended with it, and would keep their names and images. So would a build's.
const REMOVE_CONTAINERS: &str = r#"ids=$("$0" ps --all --external --quiet) && { [ -z "$ids" ] || "$0" rm --force --volumes $ids; }"#;

struct Podman {
    program: PathBuf,
    variables: Vec<(&'static str, PathBuf)>,
    has_bridge: bool,
}

pub(crate) fn main() -> ExitCode {
    let Ok(listener) = sys::fd::duplicate(0).map(UnixListener::from) else {
        return ExitCode::FAILURE;
    };
    wait_for_client(&listener);
    match Podman::prepare().and_then(|it| it.listen(&listener)) {
        Ok((podman, service)) => {
            while wait_for_client(&service) {
                if let Err(cause) = podman.serve(&service) {
                    say(&cause);
                    refuse(&service, &cause);
                }
            }
        }
        Err(cause) => {
            say(&cause);
            while wait_for_client(&listener) {
                refuse(&listener, &cause);
            }
        }
    }
    ExitCode::FAILURE
}

fn wait_for_client(listener: &UnixListener) -> bool {
    wait::readable(listener, None).is_ok()
}

fn failed(what: &'static str) -> impl Fn(io::Error) -> String {
    move |error| format!("{what} ({error}); run `outgate doctor`")
}

impl Podman {
    fn prepare() -> Result<Self, String> {
        let ask = || {
            let outgate = IpcSocket::from(sys::fd::duplicate(1)?);
            outgate.send(&(), &[])?;
            outgate.receive::<Result<Offer, String>>()
        };
        let (offer, trees) = ask().map_err(failed("the engine got no store"))?;
        let offer = offer.map_err(|it| {
            format!(
                "there is no store in {it}; make room, or run `outgate cache clear` on the host"
            )
        })?;
        mounts::enter().map_err(failed("the engine's mounts can't be made"))?;
        mounts::add_store(&offer, &trees).map_err(failed("the engine's store can't be mounted"))?;
        let programs = Programs::find().map_err(|it| it.to_string())?;
        let firewall = programs.firewall().inspect_err(|missing| {
            say(&format!(
                "they share the sandbox's network and publish no ports, since {missing} is not \
                 installed; install it to give each a network of its own"
            ));
        });
        let config = Config {
            programs: &programs,
            has_overlay: mounts::supports_overlay(),
            firewall: firewall.ok(),
        };
        if !offer.lasts {
            say(
                "this sandbox has the repository's images, but what it pulls, builds or stores won't \
                 last, since it is a child or an agent's own, or another run has the store",
            );
        }
        let variables = config.write();
        let podman = Self {
            variables: variables.map_err(failed("Podman can't be configured"))?,
            program: programs.podman,
            has_bridge: firewall.is_ok(),
        };
        podman.run(&mut podman.script(REMOVE_CONTAINERS))?;
        Ok(podman)
    }

    /// Passes `clients` on to the listener that it gives, which is for the service.
    fn listen(self, clients: &UnixListener) -> Result<(Self, UnixListener), String> {
        let start = || -> io::Result<UnixListener> {
            let (service, clients) = (UnixListener::bind(mounts::SERVICE)?, clients.try_clone()?);
            let has_bridge = self.has_bridge;
            Builder::new().spawn(health::run_checks)?;
            Builder::new().spawn(move || api::serve(&clients, has_bridge))?;
            Ok(service)
        };
        let service = start().map_err(failed("the engine can't listen"))?;
        Ok((self, service))
    }

    /// A shell that has Podman as `$0`.
    fn script(&self, script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", script])
            .arg(&self.program)
            .envs(self.variables.iter().cloned())
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command
    }

    /// Returns when the service ends.
    fn serve(&self, listener: &UnixListener) -> Result<(), String> {
        let (mut service, start) = (self.script(ACTIVATE), Instant::now());
        let pass = |it: OwnedFd| sys::process::pass_fds(&mut service, &[3], vec![it]);
        let passed = listener.as_fd().try_clone_to_owned().and_then(pass);
        passed.map_err(|error| error.to_string())?;
        let ended = self.run(&mut service);
        ended.or_else(|cause| (start.elapsed() > MIN_LIFE).then_some(()).ok_or(cause))
    }

    /// The error has Podman's last line.
    fn run(&self, command: &mut Command) -> Result<(), String> {
        let log = Path::new(mounts::TEMPORARY).join("podman.log");
        let status = File::create(&log).and_then(|it| command.stderr(it).status());
        let cause = match status {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => {
                let written = fs::read(&log).unwrap_or_default();
                let written = String::from_utf8_lossy(&written);
                let last = written.lines().next_back().unwrap_or_default();
                format!("{status}: {}", text::truncate(last, 600))
            }
            Err(error) => error.to_string(),
        };
        Err(format!(
            "Podman can't start ({cause}); run `outgate doctor` or, if its store is damaged, \
             `outgate cache clear` on the host"
        ))
    }
}

pub(super) fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Answers the client that is waiting, if one is.
fn refuse(listener: &UnixListener, cause: &str) {
    let body = json!({"message": format!("outgate: {cause}")}).to_string();
    let reply = format!(
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    let answer = || -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let mut client = listener.accept()?.0;
        client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        // A reply before the request counts as a fault of the connection's.
        let _ = client.read(&mut [0; 16 << 10])?;
        client.write_all(reply.as_bytes())
    };
    let _ = answer();
}
