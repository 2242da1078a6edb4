//! Ends what is left of a step in its supervisor's session.

use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getsid};

use super::MARKER;
use crate::host::files;

/// Returns whether there may still be any, so that the caller must look again.
pub fn kill(session: Pid, step_dir: &Path) -> bool {
    let marker = [MARKER.as_bytes(), b"=", step_dir.as_os_str().as_encoded_bytes()].concat();
    let lingers = |pid: u64| {
        let pid = Pid::from_raw(pid.try_into().ok()?);
        // The session's number may have been reused, so the marker has the last word.
        getsid(Some(pid)).ok().filter(|it| *it == session)?;
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        if environment.split(|&byte| byte == 0).any(|it| it == marker) {
            return Some(killpg(getpgid(Some(pid)).ok()?, Signal::SIGKILL).is_ok());
        }
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        was_changing_program(&String::from_utf8_lossy(&stat), environment.len())
    };
    let pids = files::numbered_entries(Path::new("/proc")).into_iter();
    pids.filter(|pid| lingers(*pid) == Some(true)).count() > 0
}

/// In the middle of an `exec`, a process shows none of its environment, or only a part.
fn was_changing_program(stat: &str, bytes_read: usize) -> Option<bool> {
    // Numbered as in proc(5), where the name is the second.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split_whitespace().collect();
    let number = |field: usize| fields.get(field - 3)?.parse::<usize>().ok();
    let (code_end, environment) = (number(27)?, number(50)?..number(51)?);
    Some(fields.first() != Some(&"Z") && (code_end == 0 || environment.len() != bytes_read))
}
