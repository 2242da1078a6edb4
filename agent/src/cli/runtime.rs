//! The single-threaded async runtime that every command runs on.

use std::io;
use std::time::Duration;

/// The pool for blocking calls keeps its few threads, so it works on a node that has run out of
/// process ids.
const IDLE_THREAD_LIFETIME: Duration = Duration::MAX;

/// Runs `future` on this thread. A read that is stuck in the kernel is left behind, not waited for.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(IDLE_THREAD_LIFETIME)
        .build()?;
    let output = runtime.block_on(future);
    runtime.shutdown_background();
    Ok(output)
}
