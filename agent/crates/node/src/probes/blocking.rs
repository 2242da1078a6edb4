//! Puts a timeout on reads that can block for ever in the kernel, as sysfs does for a sick device.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

/// Runs one read at a time on a thread. A stuck thread cannot be cancelled, so later reads wait for
/// it, and do not each leave another one behind.
#[derive(Default)]
pub struct BlockingReader {
    last_read: Option<JoinHandle<()>>,
}

impl BlockingReader {
    /// `None` if this read, or an earlier one, has not returned within `timeout`.
    pub async fn read<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let attempt = async {
            if let Some(earlier) = &mut self.last_read {
                drop(earlier.await);
            }
            let (sender, result) = oneshot::channel();
            self.last_read = Some(spawn_blocking(move || drop(sender.send(read()))));
            result.await.ok()
        };
        tokio::time::timeout(timeout, attempt).await.ok().flatten()
    }
}
