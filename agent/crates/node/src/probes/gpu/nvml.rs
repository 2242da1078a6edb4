//! The short-lived process that talks to NVML. No other code loads the library.
//!
//! It reports as it goes, a JSON line at a time. A GPU is first reported as hung and corrected
//! afterwards, so the parent's latest report is true even if this process never ends.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nodekeeper_core::health::gpu::facts::NvmlDevice;
use nodekeeper_core::health::gpu::fault::NvmlFault;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::error::fault_of;
use super::read;

/// A larger count is taken for a bug in the driver.
const MAX_GPUS: u32 = 256;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The parent's `health.timeout`.
    #[arg(long)]
    timeout_ms: u64,
    /// Leave out the GPUs before this index.
    #[arg(long)]
    first: u32,
    /// The UUID of a GPU whose serial number and firmware versions the parent has.
    #[arg(long)]
    known: Vec<String>,
    libraries: Vec<PathBuf>,
}

/// One line of output. A later report of a device replaces an earlier one.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// NVML did not start.
    Failed(NvmlFault),
    Started {
        driver_version: Option<String>,
        count: u32,
    },
    Device(Box<NvmlDevice>),
}

/// The pipe to the parent, which the threads share.
struct Parent(Mutex<File>);

impl Parent {
    fn send(&self, report: &Report) {
        if let Ok(line) = serde_json::to_string(report) {
            let mut pipe = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            // A write fails only if the parent has stopped reading.
            drop(pipe.write_all((line + "\n").as_bytes()));
        }
    }

    fn send_device(&self, device: &NvmlDevice) {
        self.send(&Report::Device(Box::new(device.clone())));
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
        Err(fault) => parent.send(&Report::Failed(fault)),
        Ok((nvml, count)) => {
            parent.send(&Report::Started { driver_version: nvml.sys_driver_version().ok(), count });
            read_all(&nvml, count, arguments, &parent);
        }
    }
    Ok(())
}

/// Starts the first library that works, and counts the GPUs. If none works, the fault is that of
/// the first library that at least loaded, since it says more than "not found".
fn start(libraries: &[PathBuf]) -> Result<(Nvml, u32), NvmlFault> {
    let mut faults = Vec::new();
    for library in libraries {
        let started = Nvml::builder().lib_path(library.as_os_str()).init();
        match started.and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
            Ok((count @ ..=MAX_GPUS, nvml)) => return Ok((nvml, count)),
            Ok((count, _)) => faults.push(NvmlFault::Other(format!(
                "the driver reports {count} GPUs, which is not plausible"
            ))),
            Err(error) => faults.push(required(error)),
        }
    }
    let most_useful =
        faults.into_iter().min_by_key(|fault| matches!(fault, NvmlFault::NoLibrary(_)));
    Err(most_useful.unwrap_or_else(|| NvmlFault::NoLibrary("no library was named".into())))
}

/// Reads one GPU after another, each on its own thread. It moves on when a GPU has used up its share
/// of half the timeout, so that a hung GPU cannot keep the rest from being read.
fn read_all(nvml: &Nvml, count: u32, arguments: &Arguments, parent: &Parent) {
    let time_per_gpu = Duration::from_millis(arguments.timeout_ms) / (2 * count.max(1));
    thread::scope(|scope| {
        for index in arguments.first..count {
            let (finished, wait_for_finish) = mpsc::channel::<()>();
            scope.spawn(move || {
                read_one(nvml, index, &arguments.known, parent);
                drop(finished);
            });
            let _ = wait_for_finish.recv_timeout(time_per_gpu);
        }
    });
}

fn read_one(nvml: &Nvml, index: u32, known: &[String], parent: &Parent) {
    let mut facts = NvmlDevice { index, fault: Some(NvmlFault::Hung), ..NvmlDevice::default() };
    parent.send_device(&facts);
    facts.fault = fill_in(&mut facts, nvml, known, parent).err();
    parent.send_device(&facts);
}

/// Reports after each stage, so that a GPU that hangs in a later one can still be named.
fn fill_in(
    facts: &mut NvmlDevice,
    nvml: &Nvml,
    known: &[String],
    parent: &Parent,
) -> Result<(), NvmlFault> {
    let device = nvml.device_by_index(facts.index).map_err(|error| match error {
        NvmlError::Unknown => NvmlFault::NoHandle { passes: 1 },
        other => required(other),
    })?;
    let address = device.pci_info().map_err(required)?.bus_id;
    facts.pci = Some(address.parse().map_err(NvmlFault::Other)?);
    parent.send_device(facts);
    facts.uuid = optional(device.uuid())?;
    facts.name = optional(device.name())?;
    parent.send_device(facts);
    facts.readings = read::read(&device);
    if !facts.uuid.as_ref().is_some_and(|uuid| known.contains(uuid)) {
        let text = |answer: Result<String, NvmlError>| answer.ok().filter(|text| !text.is_empty());
        facts.serial = text(device.serial());
        facts.readings.vbios = text(device.vbios_version());
        facts.readings.inforom = text(device.info_rom_image_version());
    }
    Ok(())
}

/// The fault of a call that the probe cannot do without. If such a call is unsupported, the GPU is
/// unreadable, and no check may be skipped as though it had passed.
fn required(error: NvmlError) -> NvmlFault {
    let message = error.to_string();
    match fault_of(error) {
        NvmlFault::Unsupported => NvmlFault::Other(message),
        fault => fault,
    }
}

fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlFault> {
    match result.map_err(fault_of) {
        Err(NvmlFault::Unsupported) => Ok(None),
        other => other.map(Some),
    }
}
