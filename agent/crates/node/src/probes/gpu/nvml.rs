//! The short-lived process that talks to NVML. No other code loads the library.
//!
//! It reports as it goes, a JSON line at a time. A GPU is first reported as hung and corrected
//! afterwards, so whatever the parent heard last is true even if this process never ends.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nodekeeper_core::health::gpu::Device;
use nodekeeper_core::health::gpu::fault::Fault;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::error::fault_of;
use super::read;

/// A count beyond this is a driver's garbage, not hardware.
const MAX_GPUS: u32 = 256;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The parent's deadline for the whole pass.
    #[arg(long)]
    timeout_ms: u64,
    /// Leave out the GPUs before this index.
    #[arg(long)]
    first: u32,
    libraries: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Failed(Fault),
    Started { driver_version: Option<String>, count: u32 },
    Device(Box<Device>),
}

struct Parent(Mutex<File>);

impl Parent {
    fn tell(&self, report: &Report) {
        if let Ok(line) = serde_json::to_string(report) {
            let mut pipe = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            // An error means that nobody is listening any more.
            drop(pipe.write_all((line + "\n").as_bytes()));
        }
    }
}

pub fn main(arguments: &Arguments) -> io::Result<()> {
    // An orphan would keep the driver open under the next daemon's steps.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_name(c"agent-nvml")?;
    // Some builds of the library print banners, so the reports get a descriptor of their own.
    let parent = Parent(Mutex::new(nix::unistd::dup(io::stdout())?.into()));
    nix::unistd::dup2_stdout(io::stderr())?;

    match start(&arguments.libraries) {
        Err(fault) => parent.tell(&Report::Failed(fault)),
        Ok((nvml, count)) => {
            parent.tell(&Report::Started { driver_version: nvml.sys_driver_version().ok(), count });
            read_all(&nvml, count, arguments, &parent);
        }
    }
    Ok(())
}

/// Takes the first library that works. Failing that, the first one that loaded tells most.
fn start(libraries: &[PathBuf]) -> Result<(Nvml, u32), Fault> {
    let mut faults = Vec::new();
    for library in libraries {
        let started = Nvml::builder().lib_path(library.as_os_str()).init();
        match started.and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
            Ok((count @ ..=MAX_GPUS, nvml)) => return Ok((nvml, count)),
            Ok((count, _)) => faults.push(Fault::Other(format!("it claims {count} GPUs"))),
            Err(error) => faults.push(essential(error)),
        }
    }
    let telling = faults.into_iter().min_by_key(|fault| matches!(fault, Fault::NoLibrary(_)));
    Err(telling.unwrap_or_else(|| Fault::NoLibrary("no library was named".into())))
}

/// Reads one GPU after another, but leaves a slow one behind so that it cannot hide the rest.
fn read_all(nvml: &Nvml, count: u32, arguments: &Arguments, parent: &Parent) {
    let patience = Duration::from_millis(arguments.timeout_ms) / (2 * count.max(1));
    thread::scope(|scope| {
        for index in arguments.first..count {
            let (finished, waiting) = mpsc::channel::<()>();
            scope.spawn(move || {
                read_one(nvml, index, parent);
                drop(finished);
            });
            let _ = waiting.recv_timeout(patience);
        }
    });
}

fn read_one(nvml: &Nvml, index: u32, parent: &Parent) {
    let mut facts = Device { index, fault: Some(Fault::Hung), ..Device::default() };
    parent.tell(&Report::Device(facts.clone().into()));
    let mut read = || -> Result<(), Fault> {
        let device = nvml.device_by_index(index).map_err(essential)?;
        let address = device.pci_info().map_err(essential)?.bus_id;
        facts.pci = Some(address.parse().map_err(Fault::Other)?);
        parent.tell(&Report::Device(facts.clone().into()));
        facts.uuid = optional(device.uuid())?;
        facts.name = optional(device.name())?;
        parent.tell(&Report::Device(facts.clone().into()));
        facts.readings = read::read(&device);
        Ok(())
    };
    facts.fault = read().err();
    parent.tell(&Report::Device(facts.into()));
}

/// For a call that we cannot do without, "unsupported" means that we could not look.
fn essential(error: NvmlError) -> Fault {
    let message = error.to_string();
    match fault_of(error) {
        Fault::Unsupported => Fault::Other(message),
        fault => fault,
    }
}

fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match result.map_err(fault_of) {
        Err(Fault::Unsupported) => Ok(None),
        other => other.map(Some),
    }
}
