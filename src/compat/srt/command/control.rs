//! srt's `--control-fd`: each line is a whole settings file, whose network rules take over.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::app::run::Run;
use crate::app::server;
use crate::compat::srt::Settings;
use crate::config::Administrator;
use crate::policy::{Policy, Rules};
use crate::sys;
use crate::util::notice;
use crate::util::wait;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// The stream of settings on the control fd.
pub(super) struct RuleUpdates {
    file: File,
    name: String,
}

impl RuleUpdates {
    pub(super) fn open(number: i32) -> io::Result<Self> {
        let name = format!("--control-fd {number}");
        let open = || {
            if !sys::fd::was_inherited(number) {
                return Err(io::Error::other("it is not open"));
            }
            let file = File::from(sys::fd::duplicate(number)?);
            // Reading nothing still tells whether it can be read.
            rustix::io::read(&file, &mut [0u8; 0])?;
            Ok(file)
        };
        match open() {
            Ok(file) => Ok(Self { file, name }),
            Err(error) => Err(io::Error::other(format!(
                "{name}: {error}; pass a pipe's reading end"
            ))),
        }
    }

    /// Applies each line, on a thread. The receiver gets a message if not even one can be read.
    pub(super) fn apply(self, run: &Run<'_>) -> io::Result<oneshot::Receiver<String>> {
        let (gate, context) = (run.gate.clone(), run.context);
        let (log, paths) = (context.log.clone(), context.paths.clone());
        let administrator = context.config.administrator.clone();
        let (on_failure, failure) = oneshot::channel();
        let Self { file, name } = self;
        std::thread::Builder::new().spawn(move || {
            let (mut lines, mut on_failure) =
                (BufReader::new(BlockingReader(file)), Some(on_failure));
            let error = loop {
                let line = match next_line(&mut lines) {
                    Ok(line) if line.is_empty() => return,
                    Ok(line) => line,
                    Err(error) => break format!("{name} can't be read: {error}"),
                };
                on_failure = None;
                if line.trim_ascii().is_empty() {
                    continue;
                }
                let policy = match Settings::parse(line, &name, &paths).map(Settings::enforceable) {
                    Ok(Ok(settings)) => settings.policy(),
                    // srt would take this line, so its sender counts on the last rules being gone.
                    Ok(Err(error)) => {
                        notice::post(format_args!("every host is refused for now: {error}"));
                        Arc::new(Policy::new(Rules {
                            strict: true,
                            ..Rules::default()
                        }))
                    }
                    Err(error) => {
                        notice::post(format_args!("the last rules stay: {error}"));
                        continue;
                    }
                };
                let hash =
                    Administrator::fingerprint(administrator.as_deref(), policy.fingerprint());
                let stack = Administrator::stack(administrator.as_deref(), policy);
                server::reload(&log, hash, || gate.set_policy(stack));
            };
            match on_failure {
                Some(on_failure) => {
                    drop(on_failure.send(format!("{error}, so the command is ended")))
                }
                None => notice::post(format_args!("{error}, so the last rules stay")),
            }
        })?;
        Ok(failure)
    }
}

/// Empty at EOF. A line that is too long is cut, and so invalid.
fn next_line(lines: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    if lines.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64 == MAX_LINE_BYTES
        && !line.ends_with(b"\n")
    {
        lines.skip_until(b'\n')?;
    }
    Ok(line)
}

/// Blocks even on an fd that its other users have made non-blocking.
struct BlockingReader(File);

impl Read for BlockingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    wait::readable(&self.0, None)?;
                }
                read => return read,
            }
        }
    }
}
