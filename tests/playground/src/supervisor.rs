//! Owns the playground's folder and its processes, and removes both however the playground ends.
//!
//! The playground itself is a child, in a process group of its own. So Ctrl-C reaches only this
//! process, which can end all the others at once, even while they are still starting.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, wait, waitpid};
use nix::unistd::{Pid, getpgrp};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::folder::Folder;

const POLL: Duration = Duration::from_millis(100);
/// A socket's path may have 107 bytes, and ours are up to 45 longer than the temporary folder's.
const LONGEST_TMPDIR: usize = 62;

pub fn run() -> Result<()> {
    ensure!(
        std::env::temp_dir().as_os_str().len() <= LONGEST_TMPDIR,
        "TMPDIR is too long to hold the playground's sockets: set it to a shorter path, such as /tmp"
    );
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGQUIT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    // A step leaves the process group, so that it can outlive its agent. It becomes our child then.
    set_child_subreaper(true)?;

    let folder = tempfile::Builder::new()
        .prefix("playground-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("cannot make the playground's folder")?;
    let scratch = Folder::at(folder.path().to_owned()).scratch();
    std::fs::create_dir(&scratch)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("serve").arg(folder.path()).env("TMPDIR", scratch);
    let server = command.stdin(Stdio::piped()).process_group(0).spawn()?;
    let group = Pid::from_raw(server.id().cast_signed());

    while !interrupted.load(Ordering::Relaxed)
        && waitpid(None, Some(WaitPidFlag::WNOHANG))?.pid() != Some(group)
    {
        thread::sleep(POLL);
    }
    // This fails only if the group is empty already.
    let _ = killpg(group, Signal::SIGKILL);
    while wait().is_ok() {}
    folder.close().context("cannot remove the playground's folder")?;

    ensure!(interrupted.load(Ordering::Relaxed), "the playground has failed, and is removed");
    println!("\nThe playground has stopped, and its folder is removed.");
    Ok(())
}

/// Kills the caller's process group if the supervisor is killed, which closes our input.
pub fn end_with_it() {
    thread::spawn(|| {
        drop(io::copy(&mut io::stdin(), &mut io::sink()));
        killpg(getpgrp(), Signal::SIGKILL)
    });
}
