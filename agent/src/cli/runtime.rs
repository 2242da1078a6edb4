//! The single-threaded async runtime that every command runs on.

use std::io;

/// Runs `future` on this thread. A read that is stuck in the kernel is left behind, not waited for.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(future);
    runtime.shutdown_background();
    Ok(output)
}
