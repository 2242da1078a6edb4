//! The lock by which agents take turns at NVML.
//!
//! An NVML process that is stuck in the driver keeps the lock, and that means a hung GPU. Any other
//! holder, such as `flock` in a script, says nothing about the hardware. So we put a record lock on
//! the same open file, which tells the two apart and ends with it.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Takes the lock for an NVML process. `None` if the file cannot be opened, as in an unprivileged
/// `agent check`.
pub async fn take(path: &Path) -> Option<File> {
    let file = File::open(path).ok()?;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        sleep(POLL_INTERVAL).await;
    }
    // Without the record lock, a hang would only read as `unknown` to other agents.
    let _ = fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)));
    Some(file)
}

pub fn is_held_for_nvml(path: &Path) -> bool {
    let mut conflict = whole_file(libc::F_WRLCK);
    File::open(path).is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut conflict)).is_ok())
        && libc::c_int::from(conflict.l_type) == libc::F_RDLCK
}

fn whole_file(kind: libc::c_int) -> libc::flock {
    let l_type = kind.try_into().unwrap_or_default();
    libc::flock { l_type, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}
