//! Keeps the end of what a command writes on stderr, on its way to the caller.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::terminal::Listener;
use crate::util::sync::lock;
use crate::util::wait;

const MAX_BYTES: usize = 64 * 1024;

/// The last bytes of a command's stderr.
#[derive(Default)]
pub(super) struct StderrTail(Arc<Mutex<VecDeque<u8>>>);

impl StderrTail {
    pub(super) fn listener(&self) -> Listener {
        let kept = self.0.clone();
        Box::new(move |bytes| {
            let mut kept = lock(&kept);
            kept.extend(bytes);
            let excess = kept.len().saturating_sub(MAX_BYTES);
            kept.drain(..excess);
        })
    }

    /// Puts a pipe in `stream`'s place. The receiver resolves when all has been passed on.
    pub(super) fn tee(&self, stream: &mut OwnedFd) -> io::Result<oneshot::Receiver<()>> {
        let (mut reader, writer) = io::pipe()?;
        let real = std::mem::replace(stream, writer.into());
        let (listener, (done, copied)) = (self.listener(), oneshot::channel());
        std::thread::Builder::new().spawn(move || {
            let mut chunk = [0; 16 * 1024];
            // If the caller has stopped reading, the pipe closes, and the command finds that out.
            while let Ok(count @ 1..) = reader.read(&mut chunk)
                && wait::write_all(&real, &chunk[..count]).is_ok()
            {
                listener(&chunk[..count]);
            }
            let _ = done.send(());
        })?;
        Ok(copied)
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(lock(&self.0).make_contiguous()).into_owned()
    }
}
