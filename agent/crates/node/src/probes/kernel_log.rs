//! Streams the kernel log onto the board, from a thread that sleeps until there is a record.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nodekeeper_core::health::kernel_log::codes::WARN;
use nodekeeper_core::health::kernel_log::{Error, Kind, Message, parse};
use tokio::sync::watch;
use tokio::time::timeout;

use super::board::Board;
use super::sysfs;
use crate::host::Host;

/// The kernel refuses a read that has no room for a whole record.
const RECORD_BYTES: usize = 8192;
/// In a storm, the board is told after this many records.
const BATCH: usize = 4096;

#[derive(Default)]
pub struct Reader {
    /// True once the thread has read all that was there. It closes if the thread ends.
    caught_up: Option<watch::Receiver<bool>>,
}

impl Reader {
    /// Starts the thread, or starts it again if it has failed, and waits until it has caught up.
    pub async fn catch_up(&mut self, board: &Arc<Board>, host: &Host) {
        self.caught_up.take_if(|thread| thread.has_changed().is_err());
        let caught_up = self.caught_up.get_or_insert_with(|| {
            let (sender, receiver) = watch::channel(false);
            board.update(|facts| {
                facts
                    .kernel_log
                    .unreadable
                    .get_or_insert_with(|| "the kernel log is still being read".into());
            });
            let (board, host) = (Arc::clone(board), host.clone());
            drop(thread::Builder::new().name("kernel-log".into()).spawn(move || {
                let Err(error) = follow(&host, &board, &sender);
                board.update(|facts| {
                    facts.kernel_log.unreadable =
                        Some(format!("cannot read {}: {error}", host.kmsg.display()));
                });
            }));
            receiver
        });
        drop(timeout(board.settings.timeout.get(), caught_up.wait_for(|it| *it)).await);
    }
}

fn follow(
    host: &Host,
    board: &Board,
    caught_up: &watch::Sender<bool>,
) -> io::Result<std::convert::Infallible> {
    let mut source = Source::open(&host.kmsg)?;
    // An earlier daemon has counted this far.
    let mut counted = board.read(|facts| facts.kernel_log.tally.cursor);
    loop {
        let mut batch = Vec::new();
        let mut is_drained = false;
        while batch.len() < BATCH && !is_drained {
            let line = source.next_line()?;
            is_drained = line.is_none();
            let record = line.as_deref().and_then(parse::record);
            let Some(record) = record.filter(|it| Some(it.sequence) > counted) else { continue };
            counted = None;
            let counts = record.is_from_kernel || board.settings.accept_user_records;
            let mut message = counts.then(|| parse::message(record.text)).flatten();
            if let Some(Message::Error(error)) = &mut message {
                excuse_virtual_function(error, host);
            }
            batch.push((record.sequence, message));
        }
        post(board, batch, is_drained);
        if is_drained {
            caught_up.send_replace(true);
            source.wait()?;
        }
    }
}

/// A job can break its own virtual function. That is looked up now, since it may soon be gone.
fn excuse_virtual_function(error: &mut Error, host: &Host) {
    let is_virtual = |device: &String| {
        sysfs::is_virtual_function(&host.sysfs.join("bus/pci/devices").join(device))
    };
    if matches!(error.kind, Kind::NicHealth | Kind::NicCommandTimeout)
        && error.device.as_ref().is_some_and(is_virtual)
    {
        error.stated = Some(WARN);
    }
}

fn post(board: &Board, batch: Vec<(u64, Option<Message>)>, is_drained: bool) {
    let is_about_a_gpu = |it: &Option<Message>| matches!(it, Some(Message::Error(error)) if matches!(error.kind, Kind::Xid(_) | Kind::Sxid(_) | Kind::OffTheBus));
    let (mut is_news, mut is_alarming) = (false, false);
    board.update_if(|facts| {
        let log = &mut facts.kernel_log;
        let (missed, has_errors) =
            (log.tally.missed, batch.iter().any(|(_, message)| message.is_some()));
        for (sequence, message) in batch {
            let is_gpu = is_about_a_gpu(&message);
            // Only a new kind of error starts a pass, so that a storm cannot keep NVML busy.
            let is_new = log.tally.count(sequence, message, &board.settings);
            (is_news, is_alarming) = (is_news || is_new, is_alarming || (is_new && is_gpu));
        }
        log.unreadable.take_if(|_| is_drained).is_some() || has_errors || log.tally.missed != missed
    });
    if is_news {
        board.unsaved.notify_one();
    }
    if is_alarming {
        board.alarm.notify_one();
    }
}

/// `/dev/kmsg`, or a FIFO or plain file with the same records, one a line.
struct Source {
    file: BufReader<File>,
    /// A plain file is always ready to read, so it needs something else to wait on.
    changes: Option<Inotify>,
    line: Vec<u8>,
}

impl Source {
    fn open(path: &Path) -> io::Result<Self> {
        let kind = fs::metadata(path)?.file_type();
        if !(kind.is_file() || kind.is_fifo() || kind.is_char_device()) {
            return Err(io::Error::other("it is not a device, a FIFO or a file"));
        }
        // With a writer of our own, a FIFO does not end when another one leaves.
        let file = File::options()
            .read(true)
            .write(kind.is_fifo())
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(path)?;
        let watch = || {
            let changes = Inotify::init(InitFlags::IN_CLOEXEC)?;
            changes.add_watch(path, AddWatchFlags::IN_MODIFY).map(|_| changes)
        };
        let changes = kind.is_file().then(watch).transpose()?;
        Ok(Self { file: BufReader::with_capacity(RECORD_BYTES, file), changes, line: Vec::new() })
    }

    fn next_line(&mut self) -> io::Result<Option<String>> {
        match next_line(&mut self.file, &mut self.line) {
            // Only a plain file can have more after its end.
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof && self.changes.is_some() =>
            {
                Ok(None)
            }
            other => other,
        }
    }

    fn wait(&mut self) -> io::Result<()> {
        let woken = match &self.changes {
            Some(changes) => changes.read_events().map(drop),
            None => poll(
                &mut [PollFd::new(self.file.get_ref().as_fd(), PollFlags::POLLIN)],
                PollTimeout::NONE,
            )
            .map(drop),
        };
        if self.changes.is_some()
            && self.file.get_ref().metadata()?.len() < self.file.stream_position()?
        {
            self.file.rewind()?;
        }
        woken.or_else(|error| if error == nix::Error::EINTR { Ok(()) } else { Err(error.into()) })
    }
}

/// `None` when there is no whole line for now. `line` keeps the part that has come, up to a limit.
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
            // The kernel has overwritten records. The next one's number will show how many.
            Ok(_) | Err(_) => {}
        }
    }
}

/// Only the real device can answer EPIPE, and no test may flood that.
#[test]
fn an_overrun_does_not_end_the_reading() {
    struct Overrun(Vec<io::Result<&'static [u8]>>);
    impl Read for Overrun {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.remove(0)?.read(buffer)
        }
    }
    let answers = vec![
        Err(nix::Error::EPIPE.into()),
        Ok(&b"4,9,0,-;after\n"[..]),
        Err(nix::Error::EAGAIN.into()),
    ];
    let (mut log, mut line) = (BufReader::new(Overrun(answers)), Vec::new());
    assert_eq!(next_line(&mut log, &mut line).unwrap().as_deref(), Some("4,9,0,-;after\n"));
    assert_eq!(next_line(&mut log, &mut line).unwrap(), None);
}
