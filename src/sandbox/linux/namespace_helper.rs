//! The namespace helper: a process that enters a new sandbox with its owner's capabilities, for the
//! work that bubblewrap has no option for.
//!
//! It sizes scratch space, replaces system files, pins symlinks, binds forwarded ports and sets up
//! capture. It is a process, because joining a user namespace needs a single thread and can't be
//! undone. It exits at once.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use std::process::ExitCode;

use rustix::fs::CWD;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change, move_mount, open_tree,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::helper_process::HelperProcess;
use super::redirect;
use super::scratch::Scratch;
use super::system_files::SystemFile;
use crate::sandbox::Plan;
use crate::sandbox::ipc::IpcSocket;
use crate::sandbox::ports::{CaptureError, CaptureSockets, Loopback, SandboxSockets};
use crate::sys;

/// The first argument that makes the program a namespace helper. Its socket is its stdin.
pub(crate) const HELPER_ARG: &str = "__namespace-helper";
/// With those for capture, they must fit in one message.
const MAX_FORWARDED_PORTS: usize = 240;

#[derive(Serialize, Deserialize)]
struct Request {
    /// Symlinks that must not be removed or replaced.
    symlinks: Vec<OsString>,
    forwarded: Vec<SocketAddr>,
    published: Vec<u16>,
    system_files: Vec<SystemFile>,
    scratch: Scratch,
    /// Whether mounts that are added later must reach nested mount namespaces.
    propagates: bool,
    has_containers: bool,
}

/// The forwarded ports' listeners are attached, and then those of [`CaptureSockets`], in its order.
#[derive(Serialize, Deserialize)]
struct Response {
    forwarded: usize,
    capture: Result<(), CaptureError>,
}

pub(super) struct NamespaceHelper {
    process: HelperProcess,
    request: Request,
}

impl NamespaceHelper {
    pub(super) fn start(plan: &Plan, system_files: Vec<SystemFile>) -> io::Result<Self> {
        let request = Request {
            system_files,
            scratch: Scratch::of(plan),
            propagates: plan.allowances.nested_sandboxes,
            has_containers: plan.allowances.containers,
            symlinks: plan.pinned().map(Into::into).collect(),
            forwarded: plan.ports.forwarded.keys().copied().collect(),
            published: plan.ports.published.clone(),
        };
        let process = HelperProcess::spawn(HELPER_ARG)?;
        Ok(Self { process, request })
    }

    /// Has the helper do its work in `namespaces`: the sandbox's mount and network namespace.
    pub(super) fn configure(
        &self,
        namespaces: &[BorrowedFd<'_>],
        loopback: Box<dyn Loopback>,
    ) -> io::Result<SandboxSockets> {
        let socket = &self.process.socket;
        socket.send(&self.request, namespaces)?;
        let (response, fds) = socket.receive::<Result<Response, String>>()?;
        let response = response.map_err(io::Error::other)?;
        let mut fds = fds.into_iter();
        let forwarded = fds
            .by_ref()
            .take(response.forwarded)
            .map(Into::into)
            .collect();
        let capture = response.capture.and_then(|()| {
            let (datagrams, streams) = fds
                .next()
                .zip(fds.next())
                .ok_or(CaptureError::SocketsLost)?;
            Ok(CaptureSockets {
                dns_datagrams: datagrams.into(),
                dns_streams: streams.into(),
                listeners: fds.map(Into::into).collect(),
            })
        });
        Ok(SandboxSockets {
            forwarded,
            capture,
            loopback,
        })
    }
}

pub(crate) fn main() -> ExitCode {
    let served = sys::fd::duplicate(0)
        .map(IpcSocket::from)
        .and_then(|socket| serve(&socket));
    served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve(socket: &IpcSocket) -> io::Result<()> {
    let (request, namespaces) = socket.receive::<Request>()?;
    let mut fds = Vec::new();
    let response = configure(&request, &namespaces, &mut fds).map_err(|error| error.to_string());
    fds.retain(|_| response.is_ok());
    socket.send(&response, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    // outgate has just been woken, often on this core, and shouldn't wait for this process's exit.
    std::thread::yield_now();
    Ok(())
}

fn configure(
    request: &Request,
    namespaces: &[OwnedFd],
    fds: &mut Vec<OwnedFd>,
) -> io::Result<Response> {
    if let Err(error) = enter(namespaces) {
        let why = CaptureError::Namespaces(error.to_string());
        // Capture is a convenience. The rest was promised.
        if request.symlinks.is_empty()
            && request.forwarded.is_empty()
            && request.published.is_empty()
        {
            return Ok(Response {
                forwarded: 0,
                capture: Err(why),
            });
        }
        return Err(io::Error::other(format!(
            "{why}, which ports and protected symlinks need"
        )));
    }
    request.scratch.resize();
    for file in &request.system_files {
        file.mount().map_err(|error| {
            let path = &file.name;
            io::Error::other(format!(
                "{path} can't be replaced inside ({error}); run `outgate doctor`"
            ))
        })?;
    }
    for link in &request.symlinks {
        // A name with a mount on it can't be removed, and the symlink is mounted on itself.
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        open_tree(CWD, link, flags)
            .and_then(|copy| {
                move_mount(copy, "", CWD, link, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            })
            .map_err(|error| {
                let link = link.display();
                io::Error::other(format!(
                    "the symlink {link} can't be protected ({error}); replace it with its target"
                ))
            })?;
    }
    if request.propagates {
        mount_change(
            "/",
            MountPropagationFlags::SHARED | MountPropagationFlags::REC,
        )?;
    }
    if request.forwarded.len() > MAX_FORWARDED_PORTS {
        let max = MAX_FORWARDED_PORTS / 2;
        return Err(io::Error::other(format!(
            "the rules name over {max} ports of localhost; name fewer"
        )));
    }
    for address in &request.forwarded {
        match listen(*address) {
            Ok(listener) => fds.push(listener.into()),
            Err(_) if address.is_ipv6() => {}
            Err(error) => {
                return Err(io::Error::other(format!(
                    "{address} can't be listened on inside: {error}"
                )));
            }
        }
    }
    let forwarded = fds.len();
    let capture = capture(request).map(|sockets| fds.extend(sockets));

    Ok(Response { forwarded, capture })
}

fn enter(namespaces: &[OwnedFd]) -> io::Result<()> {
    let [mounts, network] = namespaces else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let owner = sys::namespace::owner(mounts)?;
    move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
    // While `/proc` is still the host's: the sandbox's has its settings read-only.
    stop_pacing();
    Ok(move_into_link_name_space(
        mounts.as_fd(),
        Some(LinkNameSpaceType::Mount),
    )?)
}

/// Makes Reno the default in the current network namespace, where all traffic is on loopback. It may
/// have inherited BBR, whose pacing halves the speed of an upload there.
fn stop_pacing() {
    let _ = std::fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno");
}

fn capture(request: &Request) -> Result<Vec<OwnedFd>, CaptureError> {
    let because =
        |kind: fn(String) -> CaptureError| move |error: io::Error| kind(error.to_string());
    let resolver = SocketAddr::from((Ipv4Addr::LOCALHOST, 53));
    let dns = UdpSocket::bind(resolver).and_then(|udp| Ok([udp.into(), listen(resolver)?.into()]));
    let mut sockets = Vec::from(dns.map_err(because(CaptureError::DnsPort))?);
    let listener =
        listen_on_free_port(&request.published).map_err(because(CaptureError::Listener))?;
    let port = listener
        .local_addr()
        .map_err(because(CaptureError::Listener))?
        .port();
    sockets.push(listener.into());
    sockets.extend(listen((Ipv6Addr::LOCALHOST, port).into()).map(OwnedFd::from));
    redirect::install(port, request.has_containers).map_err(because(CaptureError::Redirect))?;
    Ok(sockets)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, 4096)?;
    Ok(listener)
}

/// Listens on a free loopback port that is not in `avoid`.
pub(super) fn listen_on_free_port(avoid: &[u16]) -> io::Result<TcpListener> {
    let mut rejected = Vec::new();
    loop {
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        if !avoid.contains(&listener.local_addr()?.port()) {
            return Ok(listener);
        }
        rejected.push(listener);
    }
}
