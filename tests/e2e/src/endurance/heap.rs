//! The daemon's live heap bytes, counted by `tests/heap-meter`.
//!
//! Resident memory moves in pages and includes what the allocator keeps in reserve, so it hides a
//! slow leak. This count changes only when the daemon allocates or frees.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use rig::{Machine, Process, built, wait_for};

pub struct HeapMeter(UnixStream);

impl HeapMeter {
    /// Starts the machine's daemon with the library preloaded.
    pub fn start_daemon(machine: &Machine) -> (Process, Self) {
        let socket = machine.path("heap.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut command = machine.agent("run");
        command.env("LD_PRELOAD", built("libheap_meter.so")).env("HEAP_METER", socket);
        let daemon = machine.await_daemon(Process::start(&mut command));
        let (stream, _) =
            wait_for("the heap meter", || listener.accept().map_err(|error| error.to_string()));
        (daemon, Self(stream))
    }

    /// The lowest count while `work` runs. Whatever a pass or a job holds only for a while is left
    /// out of it, so it does not depend on timing.
    pub fn lowest_during(&self, work: impl FnOnce()) -> usize {
        self.request(0);
        work();
        self.request(0)
    }

    /// Makes the daemon leak up to `bytes` of the memory that it frees next.
    pub fn leak(&self, bytes: usize) {
        self.request(bytes);
    }

    fn request(&self, bytes_to_leak: usize) -> usize {
        let (mut stream, mut lowest) = (&self.0, [0; size_of::<usize>()]);
        stream.write_all(&bytes_to_leak.to_ne_bytes()).unwrap();
        stream.read_exact(&mut lowest).unwrap();
        usize::from_ne_bytes(lowest)
    }
}
