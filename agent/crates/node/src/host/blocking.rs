//! Keeps calls that can block for ever in the kernel off the runtime's thread: a read of sysfs for a
//! sick device, or any use of a path on a dead network mount.

use std::io;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

/// Makes one call at a time on another thread. A stuck thread cannot be cancelled, so later calls wait
/// for it, and do not each leave another one behind.
#[derive(Default)]
pub struct BlockingThread {
    last_call: Option<JoinHandle<()>>,
}

impl BlockingThread {
    /// If this future is dropped, the call's result is dropped whenever the call returns.
    pub async fn run<T: Send + 'static>(
        &mut self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if let Some(earlier) = &mut self.last_call {
            drop(earlier.await);
        }
        let (sender, result) = oneshot::channel();
        self.last_call = Some(spawn_blocking(move || drop(sender.send(call()))));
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
