//! Appends lines to a file that other gates may share, or to a stream.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Timespec, Timestamps, UTIME_NOW};

use super::rotation;
use crate::util::{dirs, notice, wait};

const STREAMS: [&str; 2] = ["/dev/stdout", "/dev/stderr"];
/// How long a FIFO may take to get its reader.
const READER_WAIT: Duration = Duration::from_secs(2);
/// How long logrotate gets to create the new file, once it has renamed the old one.
const CREATE_WAIT: Duration = Duration::from_millis(50);
const ROTATION_RETRY: Duration = Duration::from_secs(30);
/// How often a write that waits for room in a FIFO checks that the FIFO wasn't replaced.
const FIFO_CHECK: Duration = Duration::from_millis(250);

/// Why the next lines will not follow the earlier ones in one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileChange {
    Renamed,
    Deleted,
    Truncated,
}

impl FileChange {
    /// For the `reopen` record.
    pub(super) fn reason(self) -> Option<&'static str> {
        match self {
            Self::Renamed => None,
            Self::Deleted => Some("deleted"),
            Self::Truncated => Some("truncated"),
        }
    }

    pub(super) fn warning(self) -> Option<&'static str> {
        match self {
            Self::Renamed => None,
            Self::Deleted => Some("was deleted or compressed, so it continues in a new file"),
            Self::Truncated => Some(
                "was truncated, which may lose records; have logrotate use `create`, not `copytruncate`",
            ),
        }
    }
}

/// A short write, which failed after `written` bytes.
#[derive(Debug)]
pub(super) struct ShortWrite {
    pub(super) written: usize,
    pub(super) cause: io::Error,
}

/// Where lines go.
pub(super) trait Sink: Send + 'static {
    /// Appends whole lines, the first of them at the start of a line.
    fn append(&mut self, lines: &[u8]) -> Result<(), ShortWrite>;

    /// The length at which a batch is big enough to be written.
    fn batch(&self) -> usize;

    /// Comes before each batch. After an error the batch is not written.
    fn prepare(&mut self) -> io::Result<Option<FileChange>> {
        Ok(None)
    }

    /// Turns to the file that has the log's name now.
    fn reopen(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct LogFile {
    file: File,
    /// A pipe, terminal or device: it has no end to look at.
    is_stream: bool,
    /// Whether our own last write ended inside a line.
    torn: bool,
    path: PathBuf,
    /// The name that is followed, with no symlink in it. None for an inherited fd.
    real_path: Option<PathBuf>,
    /// Whether outgate itself keeps the file short.
    rotates: bool,
    /// The file's length after our last write, if nobody has written since.
    end: u64,
    /// The length that `prepare` found.
    found: Option<u64>,
    change: Option<FileChange>,
    rotation_failed: Option<Instant>,
}

impl LogFile {
    pub(super) fn open(path: &Path, rotates: bool) -> io::Result<Self> {
        // Opening these by name fails on a socket, as under systemd, or on another user's pipe.
        let file = match path.to_str() {
            Some("/dev/stdout") => io::stdout().as_fd().try_clone_to_owned()?.into(),
            Some("/dev/stderr") => io::stderr().as_fd().try_clone_to_owned()?.into(),
            _ => match fs::metadata(path) {
                Ok(found) if !found.is_file() => open_stream(path, found.file_type().is_fifo(), 0)?,
                _ => open_regular(path, 0)?,
            },
        };
        let is_inherited: bool =
            (STREAMS.iter().chain(&["/dev/fd", "/proc"])).any(|it| path.starts_with(it));
        // Some file systems keep no inode numbers or link counts.
        let has_links: bool = file.metadata()?.nlink() > 0;
        let real_path = path.canonicalize().ok();
        Ok(Self {
            is_stream: !file.metadata()?.is_file(),
            real_path: real_path
                .filter(|it| !is_inherited && has_links && rotation::is_same_file(&file, it)),
            file,
            torn: false,
            path: path.to_owned(),
            rotates,
            end: 0,
            found: None,
            change: None,
            rotation_failed: None,
        })
    }

    /// Whether the log's name no longer leads to the open file.
    fn has_lost_name(&self) -> bool {
        (self.real_path.as_ref()).is_some_and(|it| !rotation::is_same_file(&self.file, it))
    }

    /// Turns to the file that has the log's name now, and creates it if there is none.
    fn follow_name(&mut self) -> io::Result<Metadata> {
        let found: Metadata = self.file.metadata()?;
        let is_deleted: bool = found.nlink() == 0;
        let real_path = self.real_path.as_deref();
        let Some(path) = real_path.filter(|_| is_deleted || self.has_lost_name()) else {
            return Ok(found);
        };
        if !is_deleted && !self.rotates && !path.exists() {
            thread::sleep(CREATE_WAIT);
        }
        match open_successor(path) {
            Ok(file) => (self.file, self.end, self.torn) = (file, 0, false),
            // Under another name, its records can still be read.
            Err(_) if !is_deleted => return Ok(found),
            Err(error) => {
                let problem = format!("it was deleted, and can't be made again: {error}");
                return Err(io::Error::new(error.kind(), problem));
            }
        }
        // The default log's oldest files are replaced by other gates, which is no news.
        let was_rotated: bool = self.rotates && found.len() >= rotation::MAX_LOG_BYTES;
        self.change = Some(match is_deleted && !was_rotated {
            true => FileChange::Deleted,
            false => FileChange::Renamed,
        });
        self.file.metadata()
    }

    /// Rotates the default log. One that can't be rotated is still better written than not.
    fn rotate(&mut self) {
        if (self.rotation_failed).is_some_and(|at| at.elapsed() < ROTATION_RETRY) {
            return;
        }
        let rotated = rotation::rotate(&self.file, &self.path).and_then(|()| self.reopen());
        if let (Err(error), None) = (&rotated, self.rotation_failed) {
            notice::post(format_args!(
                "warning: the audit log {} can't be rotated, so it keeps growing: {error}; \
                 make room in its directory, or check that it is writable",
                self.path.display()
            ));
        }
        self.rotation_failed = rotated.err().map(|_| Instant::now());
    }

    /// Whether the file ends in a line that nobody is going to finish.
    fn ends_torn(&mut self) -> io::Result<bool> {
        let mut length = match self.found.take() {
            Some(length) => length,
            None => self.file.metadata()?.len(),
        };
        if std::mem::replace(&mut self.end, length) == length {
            return Ok(self.torn);
        }
        for _ in 0..16 {
            let mut last = [b'\n'];
            self.file.read_at(&mut last, length.saturating_sub(1))?;
            if last == [b'\n'] {
                break;
            }
            self.wait_for_writers();
            let before = std::mem::replace(&mut length, self.file.metadata()?.len());
            if length == before {
                return Ok(true);
            }
        }
        // If it keeps growing, the gates that write to it have terminated any torn line.
        Ok(false)
    }

    /// A write shows page by page, but holds the inode's lock to its end. Setting the file's
    /// times takes that lock, and unlike `flock` nobody can hold it to stall the gate.
    fn wait_for_writers(&self) {
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        let times = Timestamps {
            last_access: now,
            last_modification: now,
        };
        if rustix::fs::futimens(&self.file, &times).is_err() {
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Writes some of `lines`, after a newline if one is owed, and says how much.
    fn write_some(&mut self, terminate: bool, lines: &[u8]) -> io::Result<usize> {
        let newline = &b"\n"[..usize::from(terminate)];
        let parts = [IoSlice::new(newline), IoSlice::new(lines)];
        loop {
            match self.file.write_vectored(&parts) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.end += count as u64;
                    let count = count - newline.len();
                    self.torn = lines[..count].last().is_some_and(|&last| last != b'\n');
                    return Ok(count);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if !wait::writable(&self.file, Some(FIFO_CHECK))? && self.has_lost_name() {
                        return Err(io::Error::other("the FIFO is full, and was replaced"));
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl Sink for LogFile {
    fn append(&mut self, lines: &[u8]) -> Result<(), ShortWrite> {
        let mut terminate = match self.is_stream {
            true => self.torn,
            false => self.ends_torn().unwrap_or(self.torn),
        };
        self.torn = terminate;
        let mut written = 0;
        loop {
            written += self
                .write_some(std::mem::take(&mut terminate), &lines[written..])
                .map_err(|cause| ShortWrite { written, cause })?;
            if written == lines.len() {
                return Ok(());
            }
            if !self.is_stream {
                // The rest could land behind another gate's line, so it is not sent.
                let cause = io::Error::new(ErrorKind::StorageFull, "no room for a whole record");
                return Err(ShortWrite { written, cause });
            }
        }
    }

    fn batch(&self) -> usize {
        // A pipe keeps only short writes apart from those of other writers: one line at a time.
        if self.is_stream { 1 } else { 256 * 1024 }
    }

    fn prepare(&mut self) -> io::Result<Option<FileChange>> {
        if self.is_stream {
            // Until a new FIFO has its reader, the old one is the only place to write to.
            if let Some(path) = self.real_path.as_deref().filter(|_| self.has_lost_name())
                && fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_fifo())
                && let Ok(file) = open_stream(path, false, libc::O_NOFOLLOW)
                && file.metadata()?.file_type().is_fifo()
            {
                (self.file, self.torn, self.change) = (file, false, Some(FileChange::Renamed));
            }
            return Ok(self.change.take());
        }
        let mut length: u64 = self.follow_name()?.len();
        if self.rotates && length >= rotation::MAX_LOG_BYTES {
            self.rotate();
            length = self.file.metadata()?.len();
        }
        if length < self.end {
            (self.change, self.end, self.torn) = (Some(FileChange::Truncated), 0, false);
        }
        self.found = Some(length);
        Ok(self.change.take())
    }

    fn reopen(&mut self) -> io::Result<()> {
        let is_named: bool = !STREAMS.iter().any(|it| self.path == Path::new(it));
        if is_named && !rotation::is_same_file(&self.file, &self.path) {
            if self.is_stream {
                // A regular file must not take the place of a FIFO that is about to be made.
                fs::metadata(&self.path)?;
            }
            *self = Self::open(&self.path, self.rotates)?;
            self.change = Some(FileChange::Renamed);
        }
        Ok(())
    }
}

/// Opens the regular file at `path`, through no symlink: a name that has become free may be one
/// that the command can take.
fn open_successor(path: &Path) -> io::Result<File> {
    let mut directories = path.ancestors().skip(1);
    if directories.any(Path::is_symlink) {
        return Err(io::Error::other("its directory is now a symlink"));
    }
    let file: File = open_regular(path, libc::O_NOFOLLOW | libc::O_NONBLOCK)?;
    let found: Metadata = file.metadata()?;
    match found.is_file() && found.nlink() > 0 {
        true => Ok(file),
        false => Err(io::Error::other("its name leads to no regular file")),
    }
}

fn open_regular(path: &Path, flags: i32) -> io::Result<File> {
    let open = |read: bool| {
        let mut options = OpenOptions::new();
        options.read(read).append(true).create(true).mode(0o600);
        options.custom_flags(flags).open(path)
    };
    let file = open(true).or_else(|error| match (error.kind(), path.parent()) {
        (ErrorKind::NotFound, Some(directory)) => {
            dirs::create_private(directory).and_then(|()| open(true))
        }
        (ErrorKind::PermissionDenied, _) => open(false),
        _ => Err(error),
    })?;
    // A file made by `touch` is open to all. One shared with a group alone was meant to be.
    if file.metadata()?.permissions().mode() & 0o007 != 0
        && let Err(error) = file.set_permissions(Permissions::from_mode(0o600))
    {
        tracing::warn!(?path, %error, "other users can read the audit log; chmod it to 600");
    }
    Ok(file)
}

fn open_stream(path: &Path, waits_for_reader: bool, flags: i32) -> io::Result<File> {
    let deadline = Instant::now() + READER_WAIT;
    let mut options = OpenOptions::new();
    // A blocking open of a FIFO that nobody reads would hang with nothing said.
    options
        .append(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY | flags);
    loop {
        match options.open(path) {
            Err(error) if waits_for_reader && error.raw_os_error() == Some(libc::ENXIO) => {
                if Instant::now() >= deadline {
                    return Err(io::Error::other("nothing reads from this FIFO"));
                }
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}
