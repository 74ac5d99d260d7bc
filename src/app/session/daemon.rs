//! A session's daemon: it answers clients until it is stopped or its owner ends.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::Builder;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::clients::{Clients, Outbox, SessionEvent};
use super::protocol::{ExecRequest, Info, RELEASE, Reply};
use crate::app::reporter::Reporter;
use crate::app::run::Run;
use crate::audit::{self, Event, Log, mask};
use crate::net::accept;
use crate::sandbox::environment::{COMMAND_VARIABLE, Environment};
use crate::sandbox::limits::Exceeded;
use crate::sandbox::{self, Exit, IpcSocket, KILLED};
use crate::util::notice::ThreadSink;
use crate::util::sync::lock;
use crate::util::wait;

/// The id in the log, and the client, of each command that is under way.
type Running = HashMap<u64, (Arc<str>, Outbox)>;

/// Why a client's command is not run.
#[derive(Debug, thiserror::Error)]
enum ExecError {
    #[error("the session was started by outgate {RELEASE}; stop it and start it again")]
    OtherRelease,
    #[error(
        "the current directory, {}, is outside the session's workspace, {}; change into it first",
        .cwd.display(), .workspace.display()
    )]
    OutsideWorkspace { cwd: PathBuf, workspace: PathBuf },
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error(transparent)]
    Secret(#[from] crate::secrets::SecretError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The sandbox that a daemon runs commands in.
pub(crate) struct Served<'a> {
    pub(crate) run: &'a Run<'a>,
    pub(crate) reporter: &'a Reporter,
    pub(crate) log: &'a Log,
    /// Turns a client's variables into its command's.
    pub(crate) variables: &'a dyn Fn(Environment) -> io::Result<Environment>,
}

pub(crate) struct Daemon {
    info: Info,
    clients: Clients,
    events: UnboundedReceiver<SessionEvent>,
    running: Arc<Mutex<Running>>,
    /// The client that asked for the end.
    stopper: Option<IpcSocket>,
}

impl Daemon {
    /// It serves at most `max_clients` at once.
    pub(crate) fn new(info: Info, max_clients: usize) -> Self {
        let (sender, events) = unbounded_channel();
        Self {
            info,
            clients: Clients::new(sender, max_clients),
            events,
            running: Arc::default(),
            stopper: None,
        }
    }

    pub(crate) fn clients(&self) -> Clients {
        self.clients.clone()
    }

    /// Gives a line to each running command's stderr.
    pub(crate) fn notices(&self) -> ThreadSink {
        let running = self.running.clone();
        Arc::new(move |line| {
            for (_, outbox) in lock(&running).values() {
                let _ = outbox.try_send((Reply::Notice(line.clone()), None));
            }
        })
    }

    /// Tells the first client why its command can't run.
    pub(crate) fn refuse_first(mut self, why: String) {
        drop(self.clients);
        if let Some(SessionEvent::Exec(_, _, outbox)) = self.events.blocking_recv() {
            let _ = outbox.try_send((Reply::Refused(why), None));
        }
    }

    pub(super) fn was_stopped(&self) -> bool {
        self.stopper.is_some()
    }

    /// Accepts clients for as long as the current runtime runs.
    pub(super) fn listen(&self, listener: UnixListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let mut listener = tokio::net::UnixListener::from_std(listener)?;
        let clients = self.clients();
        tokio::spawn(async move {
            loop {
                if let Ok(stream) = accept::next(&mut listener).await.into_std() {
                    clients.add(stream);
                }
            }
        });
        Ok(())
    }

    /// `owner` turns readable when the session is to end.
    pub(super) fn watch_owner(&self, owner: OwnedFd) -> io::Result<()> {
        let events = self.clients.events.clone();
        let wait = move || {
            let _ = wait::readable(&owner, None);
            let _ = events.send(SessionEvent::OwnerExited);
        };
        Builder::new().spawn(wait).map(drop)
    }

    /// Serves clients, at most until `end`, and gives the reason for the end.
    pub(crate) async fn serve(
        &mut self,
        served: &Served<'_>,
        end: impl Future<Output = Exit>,
    ) -> io::Result<Exit> {
        let (run, mut end) = (served.run, std::pin::pin!(end));
        let (running, notices) = (self.running.clone(), self.notices());
        run.hint_with(run.context.options.quiet, move |line| {
            let has_reader = !lock(&running).is_empty();
            notices(line.into());
            has_reader
        });
        // The first init sends nothing more, so this resolves when it is gone.
        let mut init_gone = run.backend.init().incoming::<serde::de::IgnoredAny>()?;
        let exit = loop {
            let event = tokio::select! {
                Some(event) = self.events.recv() => event,
                exit = &mut end => break exit,
                exceeded = run.limiter.exceeded() => break Exit::OverLimit(exceeded),
                _ = init_gone.recv() => break Exit::Signal(libc::SIGKILL),
            };
            match event {
                SessionEvent::Describe(outbox) => {
                    self.info.running = lock(&self.running).len();
                    let _ = outbox.try_send((Reply::Info(self.info.clone()), None));
                }
                SessionEvent::Exec(number, request, outbox) => match admit(served, request).await {
                    Ok((id, reply, init)) => {
                        let _ = outbox.try_send((reply, Some(init)));
                        lock(&self.running).insert(number, (id, outbox));
                        run.print_hints();
                    }
                    Err(why) => drop(outbox.try_send((Reply::Refused(why.to_string()), None))),
                },
                SessionEvent::Exited(number, status) => {
                    self.record_exit(served, number, status).await
                }
                SessionEvent::OwnerExited => break Exit::Code(0),
                SessionEvent::Stop(client) => {
                    self.stopper = Some(client);
                    break Exit::Code(0);
                }
            }
        };
        self.notices()(format!("the session {} has ended", self.info.name));
        let numbers: Vec<_> = lock(&self.running).keys().copied().collect();
        for number in numbers {
            self.record_exit(served, number, KILLED).await;
        }
        Ok(exit)
    }

    /// Records a command's exit. Its client gets EOF only once the record is written.
    async fn record_exit(&mut self, served: &Served<'_>, number: u64, status: u8) {
        let run = served.run;
        let Some((id, outbox)) = lock(&self.running).remove(&number) else {
            return;
        };
        let exceeded = run.limiter.check_briefly().await;
        if let Some(exceeded) = exceeded {
            let _ = outbox.try_send((Reply::OverLimit(exceeded), None));
        }
        let status = exceeded.map_or(status, |it| Exit::OverLimit(it).status());
        // The host goes on working beside a session, so this can't wait for its end.
        let report = run.check_files().await.unwrap_or_default();
        let created = report.created.iter().map(|path| format!("{} was created during this session, and the host may run or trust it; check it first", path.display()));
        for line in report.notices.iter().cloned().chain(created) {
            let _ = outbox.try_send((Reply::Notice(line), None));
        }
        let (status, limit) = (status.into(), exceeded.map(Exceeded::name));
        let _ = served
            .log
            .write(Event::ExecExit { id, status, limit })
            .await;
    }

    /// Tells whoever stopped the session what was found afterwards.
    pub(super) fn finish(self, lines: Vec<String>) {
        if let Some(stopper) = &self.stopper {
            for line in lines {
                let _ = stopper.send(&Reply::Notice(line), &[]);
            }
        }
        // Each `stop` returns when its connection closes, which is to be with this process.
        std::mem::forget(self);
    }
}

/// Records a command, and gives its id, its environment and the socket to a new init.
async fn admit(
    served: &Served<'_>,
    request: ExecRequest,
) -> Result<(Arc<str>, Reply, OwnedFd), ExecError> {
    let (run, context) = (served.run, served.run.context);
    if request.release != RELEASE {
        return Err(ExecError::OtherRelease);
    }
    let (cwd, workspace) = (Path::new(&request.cwd), &context.paths.workspace);
    // An agent moves about as any shell does.
    if context.agent.is_none() && !cwd.starts_with(workspace) {
        let (cwd, workspace) = (cwd.into(), workspace.clone());
        return Err(ExecError::OutsideWorkspace { cwd, workspace });
    }
    context.secrets.check_arguments(&request.argv)?;
    let id = run.gate.next_id();
    let record = Event::Exec {
        id: id.clone(),
        command: match &context.agent {
            Some(agent) => agent.commands.add(&id, &request.argv),
            None => mask::command_line(&request.argv),
        },
        cwd: cwd.to_string_lossy().into(),
        sandbox: run.backend.name(),
    };
    served.log.write(record).await?;
    served.reporter.forget();
    let mut environment = (served.variables)(request.environment.into_iter().collect())?;
    if context.agent.is_some() {
        environment.insert(COMMAND_VARIABLE.into(), id.to_string().into());
    }
    let init = sandbox::fork_init(run.backend.init(), request.inherited)?;
    Ok((id, Reply::Accepted(environment.into_iter().collect()), init))
}
