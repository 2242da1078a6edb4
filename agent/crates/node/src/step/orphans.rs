//! Kills the processes that a step has left in its supervisor's session.

use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getsid};
use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::host::files;

/// Every process of a step has this variable, set to the step's folder.
pub const STEP_DIR_VARIABLE: &str = "NODEKEEPER_STEP_DIR";

/// Kills the step's processes in `session`. Returns whether there may still be any, in which case the
/// caller must call again.
///
/// A session's id can be reused, so a process is killed only if its environment names `step_dir`.
pub fn kill(session: Pid, step_dir: &Path) -> bool {
    let marker =
        [STEP_DIR_VARIABLE.as_bytes(), b"=", step_dir.as_os_str().as_encoded_bytes()].concat();
    let mut may_remain = false;
    for pid in processes_in(session) {
        let Ok(environment) = fs::read(format!("/proc/{pid}/environ")) else { continue };
        if environment.split(|&byte| byte == 0).any(|variable| variable == marker) {
            may_remain |=
                getpgid(Some(pid)).and_then(|group| killpg(group, Signal::SIGKILL)).is_ok();
        } else {
            may_remain |= was_in_exec(pid, environment.len());
        }
    }
    may_remain
}

fn processes_in(session: Pid) -> impl Iterator<Item = Pid> {
    files::numbered_entries(Path::new("/proc"))
        .into_iter()
        .filter_map(|pid| pid.try_into().ok().map(Pid::from_raw))
        .filter(move |&pid| getsid(Some(pid)) == Ok(session))
}

/// Whether the process was in the middle of an `exec` when `bytes_read` bytes of its environment were
/// read. It then shows none of its environment, or only a part, so a missing marker proves nothing.
fn was_in_exec(pid: Pid, bytes_read: usize) -> bool {
    let Ok(stat) = Stat::from_file(format!("/proc/{pid}/stat")) else { return false };
    let (Some(start), Some(end)) = (stat.env_start, stat.env_end) else { return false };
    let is_zombie = stat.state == 'Z';
    let is_loading = stat.endcode == 0;
    !is_zombie && (is_loading || end.saturating_sub(start) != bytes_read as u64)
}
