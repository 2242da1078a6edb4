//! The short-lived process that talks to NVML. No other code loads the library.
//!
//! It reports as it goes, a JSON line at a time. A GPU is first reported as hung and corrected
//! afterwards, so the parent's latest report is true even if this process never ends.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use nodekeeper_core::health::gpu::fault::{NvmlFault, Reading};
use nodekeeper_core::health::gpu::known::{KnownGpu, Labels, Modes};
use nodekeeper_core::health::gpu::readings::{Mode, Readings};
use nodekeeper_core::health::pci::PciAddress;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::error::fault_of;
use super::queries::Queries;
use super::read;
use crate::host::parent::Parent;

/// A larger count is taken for a bug in the driver.
const MAX_GPUS: u32 = 256;
/// Holds the JSON of each [`KnownGpu`]. On the command line, any user could read the serial numbers.
pub(super) const KNOWN_VARIABLE: &str = "NODEKEEPER_KNOWN_GPUS";

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The parent's `health.timeout`.
    #[arg(long)]
    timeout_ms: u64,
    /// Leave out the GPUs before this index.
    #[arg(long)]
    first: u32,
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
    /// The GPU is being read.
    Reading(Identity),
    Read(Identity, Result<Box<Readings>, NvmlFault>),
    /// What the next pass need not ask of a GPU.
    Known(KnownGpu),
}

/// As much as has been found out about which GPU this is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Identity {
    pub index: u32,
    pub pci: Option<PciAddress>,
    pub uuid: Option<String>,
    pub labels: Labels,
}

/// What the threads that read the GPUs share.
struct Probe<'a> {
    nvml: &'a Nvml,
    driver_version: Option<String>,
    /// Only those that were read under this version of the driver.
    known: Vec<KnownGpu>,
    parent: &'a Parent,
}

pub fn main(arguments: &Arguments) -> io::Result<()> {
    let parent = Parent::attach(c"agent-nvml")?;
    match start(&arguments.libraries) {
        Err(fault) => parent.send(&Report::Failed(fault)),
        Ok((nvml, count)) => {
            let driver_version = nvml.sys_driver_version().ok();
            parent.send(&Report::Started { driver_version: driver_version.clone(), count });
            let known = env::var(KNOWN_VARIABLE).unwrap_or_default();
            let mut known: Vec<KnownGpu> = serde_json::from_str(&known).unwrap_or_default();
            known.retain(|gpu| Some(&gpu.driver_version) == driver_version.as_ref());
            Probe { nvml: &nvml, driver_version, known, parent: &parent }
                .read_all(count, arguments);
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

impl Probe<'_> {
    /// Reads one GPU after another on a second thread. When a GPU has used up its share of half the
    /// timeout, a new thread goes on with the rest, so that a hung GPU cannot keep them from being read.
    fn read_all(&self, count: u32, arguments: &Arguments) {
        let time_per_gpu = Duration::from_millis(arguments.timeout_ms) / (2 * count.max(1));
        // The GPUs that no thread has taken, and when the last one was taken.
        let queue = Mutex::new((arguments.first..count, Instant::now()));
        let queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
        let take = move || {
            let (left, taken_at) = &mut *queue();
            *taken_at = Instant::now();
            left.next()
        };
        let time_left = || time_per_gpu.checked_sub(queue().1.elapsed());
        thread::scope(|scope| {
            while let Some(first) = take() {
                let (finished, wait_for_finish) = mpsc::channel::<()>();
                scope.spawn(move || {
                    self.read_one(first);
                    while let Some(index) = take() {
                        self.read_one(index);
                    }
                    drop(finished);
                });
                while let Some(left) = time_left()
                    && wait_for_finish.recv_timeout(left) == Err(RecvTimeoutError::Timeout)
                {
                }
            }
        });
    }

    fn read_one(&self, index: u32) {
        let mut identity = Identity { index, ..Identity::default() };
        let readings = self.read(&mut identity).map(Box::new);
        self.parent.send(&Report::Read(identity, readings));
    }

    /// Reports after each stage, so that a GPU that hangs in a later one can still be named.
    fn read(&self, identity: &mut Identity) -> Result<Readings, NvmlFault> {
        let report = |identity: &Identity| self.parent.send(&Report::Reading(identity.clone()));
        report(identity);
        let device = self.nvml.device_by_index(identity.index).map_err(|error| match error {
            NvmlError::Unknown => NvmlFault::NoHandle { passes: 1 },
            other => required(other),
        })?;
        let address = device.pci_info().map_err(required)?.bus_id;
        identity.pci = Some(address.parse().map_err(NvmlFault::Other)?);
        report(identity);
        identity.uuid = optional(device.uuid())?;
        let known = self.known.iter().find(|known| Some(&known.uuid) == identity.uuid.as_ref());
        identity.labels = known.map(|known| known.labels.clone()).unwrap_or_default();
        if identity.labels.name.is_none() {
            identity.labels.name = optional(device.name())?;
        }
        report(identity);

        let readings = read::modes(&device);
        let is_on = |mode: &Reading<Mode>| mode.get().ok().map(|mode| mode.current);
        let modes = Modes { ecc: is_on(&readings.ecc_mode), mig: is_on(&readings.mig_mode) };
        let mut queries = Queries::new(known.filter(|known| known.modes == modes));
        let readings = read::read(&device, readings, &mut queries);

        let text = |answer: Result<String, NvmlError>| answer.ok().filter(|text| !text.is_empty());
        let Labels { serial, vbios, inforom, .. } = &mut identity.labels;
        *serial = serial.take().or_else(|| text(device.serial()));
        *vbios = vbios.take().or_else(|| text(device.vbios_version()));
        *inforom = inforom.take().or_else(|| text(device.info_rom_image_version()));
        if let Some((uuid, driver_version)) = identity.uuid.clone().zip(self.driver_version.clone())
        {
            let (Queries { constants, support, .. }, labels) = (queries, identity.labels.clone());
            let known = KnownGpu { uuid, driver_version, modes, labels, constants, support };
            self.parent.send(&Report::Known(known));
        }
        Ok(readings)
    }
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
