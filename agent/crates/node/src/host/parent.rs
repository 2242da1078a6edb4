//! How a child that loads a driver's library reports to the agent that started it.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{dup, dup2_stdout};
use serde::Serialize;

/// The pipe to the parent, which threads can share.
pub struct Parent(Mutex<File>);

impl Parent {
    /// Takes over standard output, and has this process die with its parent. `ps` shows it as `name`.
    pub fn attach(name: &CStr) -> io::Result<Self> {
        // An orphan would keep the driver open, with no deadline, under the next daemon's steps.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        prctl::set_name(name)?;
        // Some builds of the libraries print banners, so the reports get a descriptor of their own.
        let pipe = dup(io::stdout())?;
        dup2_stdout(io::stderr())?;
        Ok(Self(Mutex::new(pipe.into())))
    }

    /// Sends one line of JSON.
    pub fn send(&self, report: &impl Serialize) {
        if let Ok(line) = serde_json::to_string(report) {
            let mut pipe = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            // A write fails only if the parent has stopped reading, and it then kills this process.
            drop(pipe.write_all((line + "\n").as_bytes()));
        }
    }
}
