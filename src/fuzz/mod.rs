//! Fuzz targets for our own parsers. Each is in a `fuzz.rs` beside its parser, which so stays
//! private. `cargo test` runs them all briefly, and `scripts/fuzz` runs them under libFuzzer.
//!
//! A target calls functions and nothing else: it opens no socket and no file. An input that once
//! failed stays among its seeds.

#[cfg(fuzzing)]
mod guided;
#[cfg(test)]
mod quick;

use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, ReadBuf};

#[cfg(fuzzing)]
pub use guided::{prepare, run};

use crate::util::text;
use crate::{app, approval, audit, compat, config, net, policy, proxy, sandbox, terminal};

/// A name, a function that panics if a property fails for the input, and inputs to start from.
pub(crate) struct Target(
    pub(crate) &'static str,
    pub(crate) fn(&[u8]),
    pub(crate) &'static [&'static [u8]],
);

fn targets() -> impl Iterator<Item = &'static Target> {
    const TEXT: &[Target] = &[Target("text", shown, &[b"it's \x1b[2J\xe2\x80\xae $(a)\n"])];
    let groups: &[&[Target]] = &[
        TEXT,
        approval::fuzz::TARGETS,
        approval::fleet::fuzz::TARGETS,
        audit::fuzz::TARGETS,
        audit::analysis::fuzz::TARGETS,
        app::children::fuzz::TARGETS,
        app::export::fuzz::TARGETS,
        app::host_run::fuzz::TARGETS,
        app::init::fuzz::TARGETS,
        app::report::fuzz::TARGETS,
        app::why::fuzz::TARGETS,
        approval::web::fuzz::TARGETS,
        compat::fuzz::SRT_COMMAND,
        config::fuzz::TARGETS,
        compat::fuzz::SRT_SETTINGS,
        net::authority::fuzz::TARGETS,
        net::fuzz::TARGETS,
        policy::fuzz::TARGETS,
        policy::fuzz::REQUESTS,
        proxy::fuzz::TARGETS,
        proxy::fuzz::HTTP,
        proxy::capture::fuzz::TARGETS,
        #[cfg(target_os = "linux")]
        sandbox::fuzz::TARGETS,
        sandbox::git::index::fuzz::TARGETS,
        sandbox::held::fuzz::TARGETS,
        sandbox::planner::fuzz::TARGETS,
        sandbox::planner::globs::fuzz::TARGETS,
        sandbox::trust::fuzz::TARGETS,
        crate::secrets::fuzz::TARGETS,
        terminal::fuzz::TARGETS,
    ];
    groups.iter().copied().flatten()
}

/// Text is shown inert, and JSON and a shell read it back as it was.
fn shown(input: &[u8]) {
    let given = lossy(input);
    assert_escaped(&text::truncate(&given, 40));
    let json = text::json(&given);
    assert_escaped(&json);
    assert_eq!(serde_json::from_str(&json).ok(), Some(given.clone()));
    assert_eq!(shlex::split(&text::quote(&given)), Some(vec![given]));
}

/// Stands for a secret, or for text that must not be repeated.
pub(crate) const CANARY: &str = "CANARY";

pub(crate) fn lossy(input: &[u8]) -> String {
    String::from_utf8_lossy(input).into_owned()
}

#[track_caller]
pub(crate) fn assert_escaped(shown: &str) {
    assert!(!shown.contains(text::needs_escape), "{shown:?}");
}

/// Sizes of piece to cut an input into. The first leaves it whole.
pub(crate) fn piece_sizes(input: &[u8]) -> [usize; 3] {
    let chosen = input.last().map_or(0, |last| usize::from(last % 16));
    [usize::MAX, 1, 2 + chosen]
}

/// A stream that gives these bytes, at most so many at a time.
pub(crate) struct Pieces<'a>(pub(crate) &'a [u8], pub(crate) usize);

impl Read for Pieces<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let room = into.len().min(self.1);
        self.0.read(&mut into[..room])
    }
}

impl AsyncRead for Pieces<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (piece, rest) = self
            .0
            .split_at(self.0.len().min(self.1).min(into.remaining()));
        into.put_slice(piece);
        self.0 = rest;
        Poll::Ready(Ok(()))
    }
}

/// The result of a future that reads only from memory.
pub(crate) fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("it waits, though all of its input is there"),
    }
}
