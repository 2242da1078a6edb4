//! Reads lines from `/dev/kmsg`, or from a FIFO or a plain file that holds the same records.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

/// The kernel refuses a read that has no room for a whole record.
const RECORD_BYTES: usize = 8192;

pub struct Kmsg {
    file: BufReader<File>,
    /// Only for a plain file: `poll` always calls one readable, so it cannot be used to wait.
    changes: Option<Inotify>,
    /// The start of a line whose end has not been written yet.
    partial_line: Vec<u8>,
}

impl Kmsg {
    pub fn open(path: &Path) -> io::Result<Self> {
        let kind = fs::metadata(path)?.file_type();
        if !(kind.is_file() || kind.is_fifo() || kind.is_char_device()) {
            return Err(io::Error::other("it is not a device, a FIFO or a file"));
        }
        // A FIFO is opened for writing too, so that it does not end when another writer closes it.
        let file = File::options()
            .read(true)
            .write(kind.is_fifo())
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(path)?;
        let changes = if kind.is_file() { Some(watch_for_writes(path)?) } else { None };
        let file = BufReader::with_capacity(RECORD_BYTES, file);
        Ok(Self { file, changes, partial_line: Vec::new() })
    }

    /// `None` when there is no whole line for now.
    pub fn next_line(&mut self) -> io::Result<Option<String>> {
        let can_grow = self.changes.is_some();
        match next_line(&mut self.file, &mut self.partial_line) {
            Err(error) if can_grow && error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            other => other,
        }
    }

    /// Blocks until there may be more to read.
    pub fn wait(&mut self) -> io::Result<()> {
        let woken = if let Some(changes) = &self.changes {
            let woken = changes.read_events().map(drop);
            self.rewind_if_truncated()?;
            woken
        } else {
            let readable = PollFd::new(self.file.get_ref().as_fd(), PollFlags::POLLIN);
            poll(&mut [readable], PollTimeout::NONE).map(drop)
        };
        match woken {
            Ok(()) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn rewind_if_truncated(&mut self) -> io::Result<()> {
        if self.file.get_ref().metadata()?.len() < self.file.stream_position()? {
            self.file.rewind()?;
        }
        Ok(())
    }
}

fn watch_for_writes(path: &Path) -> io::Result<Inotify> {
    let changes = Inotify::init(InitFlags::IN_CLOEXEC)?;
    changes.add_watch(path, AddWatchFlags::IN_MODIFY)?;
    Ok(changes)
}

/// `None` when there is no whole line for now. `line` keeps what has been read of one. The
/// middle of an overlong line is dropped, which bounds the memory.
fn next_line(from: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<String>> {
    loop {
        line.truncate(RECORD_BYTES);
        match from.take(RECORD_BYTES as u64).read_until(b'\n', line) {
            Ok(_) if line.ends_with(b"\n") => {
                return Ok(Some(String::from_utf8_lossy(&std::mem::take(line)).into_owned()));
            }
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
            // Either the line goes on, or EPIPE says that the kernel has overwritten records. The
            // next record's sequence number will show how many.
            Ok(_) | Err(_) => {}
        }
    }
}

/// Only the real device returns EPIPE, and no test may flood the host's log to cause that.
#[test]
fn an_overrun_does_not_end_the_reading() {
    struct Overrun(Vec<io::Result<&'static [u8]>>);
    impl Read for Overrun {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.remove(0)?.read(buffer)
        }
    }
    let answers =
        vec![Err(Errno::EPIPE.into()), Ok(&b"4,9,0,-;after\n"[..]), Err(Errno::EAGAIN.into())];
    let (mut log, mut line) = (BufReader::new(Overrun(answers)), Vec::new());
    assert_eq!(next_line(&mut log, &mut line).unwrap().as_deref(), Some("4,9,0,-;after\n"));
    assert_eq!(next_line(&mut log, &mut line).unwrap(), None);
}
