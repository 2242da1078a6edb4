//! Keeps calls that can block for ever in the kernel off the runtime's thread: a read of sysfs for a
//! sick device, or any use of a path on a dead network mount.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

/// Makes `call` on a new thread, or in the runtime's pool if the node has run out of process ids.
///
/// Reusing threads would make the daemon grow. glibc gives each thread a cache of freed memory, which
/// can reach over 200 KiB, and is emptied only when the thread ends.
pub fn spawn<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (sender, result) = oneshot::channel();
    // The call is shared, since a thread that cannot start drops what it was given.
    let pending = Arc::new(Mutex::new(Some((call, sender))));
    let run = move || {
        if let Some((call, sender)) = pending.lock().ok().and_then(|mut pending| pending.take()) {
            drop(sender.send(call()));
        }
    };
    if thread::Builder::new().spawn(run.clone()).is_err() {
        spawn_blocking(run);
    }
    result
}

/// Makes one call at a time on another thread. A stuck thread cannot be cancelled, so later calls wait
/// for it, and do not each leave another one behind.
#[derive(Default)]
pub struct BlockingThread {
    last_call: Option<oneshot::Receiver<()>>,
}

impl BlockingThread {
    /// If this future is dropped, the call's result is dropped whenever the call returns.
    pub async fn run<T: Send + 'static>(
        &mut self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if let Some(earlier) = &mut self.last_call {
            let _ = earlier.await;
        }
        let (sender, result) = oneshot::channel();
        self.last_call = Some(spawn(move || drop(sender.send(call()))));
        result.await.map_err(io::Error::other)?
    }

    /// `None` if this call, or an earlier one, has not returned within `timeout`.
    pub async fn run_within<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        tokio::time::timeout(timeout, self.run(|| Ok(call()))).await.ok()?.ok()
    }
}
