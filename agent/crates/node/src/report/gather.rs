//! Reads what a report holds from the state folder and the host. It takes no lock and writes
//! nothing, so it works with or without a daemon.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use anyhow::Context;
use nodekeeper_core::evidence::Evidence;
use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::health::kernel_log::excerpt::Excerpt;
use nodekeeper_core::health::machine::Machine;
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::model::names::{Name, Version};
use nodekeeper_core::report::contents::{Overview, Report, System, VERSION};

use crate::evidence::folder::Folder;
use crate::host::{Host, clock};
use crate::probes::{kernel_log, sysfs};
use crate::{history, store};

pub struct Request<'a> {
    pub node: &'a str,
    pub state_dir: &'a Path,
    pub host: &'a Host,
    pub settings: &'a HealthSettings,
    pub anonymous: bool,
}

/// A broken node is the one that needs a report, so what cannot be read is only listed as missing.
/// The exception is a lack of permission for the state folder, which the user can put right.
///
/// `readings` and `faults` come from the caller, who can ask a daemon for them.
pub fn gather(
    request: &Request,
    readings: Snapshot,
    faults: anyhow::Result<FaultRecord>,
) -> anyhow::Result<Report> {
    let &Request { node, state_dir, host, settings, anonymous } = request;
    let mut missing = Missing::default();
    let history = history::read(state_dir)
        .with_context(|| format!("cannot read the history in {}", state_dir.display()));
    let history = missing.note(fail_if_denied(history)?).unwrap_or_default();
    let evidence = evidence(state_dir, &mut missing)?;
    let boot_id = missing.note(host.boot_id());
    let faults = missing.note(faults).unwrap_or_default();
    let packages = missing.note(packages(state_dir)).unwrap_or_default();
    let kernel_lines = kernel_log::read_once(host, settings, Excerpt::for_report())
        .with_context(|| format!("cannot read the kernel log {}", host.kmsg.display()));
    let kernel_lines = missing.note(kernel_lines).unwrap_or_default();

    let health = readings.health();
    let overview = Overview {
        version: VERSION,
        created_at: clock::now().wall,
        agent_version: env!("CARGO_PKG_VERSION"),
        anonymous,
        node: node.to_owned(),
        boot_id,
        system: system(&host.sysfs, health.host.unwrap_or_default()),
        driver_version: health.driver_version,
        parts: readings.parts(),
        verdict: health.verdict,
        findings: health.findings,
        packages,
        missing: missing.0,
    };
    let host_name = sysinfo::System::host_name().ok();
    Ok(Report { overview, host_name, readings, kernel_lines, faults, history, evidence })
}

fn evidence(state_dir: &Path, missing: &mut Missing) -> anyhow::Result<BTreeMap<u64, Evidence>> {
    let files = missing.note(fail_if_denied(Folder::of(state_dir).read_all())?).unwrap_or_default();
    Ok(files.into_iter().filter_map(|(number, read)| Some((number, missing.note(read)?))).collect())
}

fn packages(state_dir: &Path) -> anyhow::Result<BTreeMap<Name, Version>> {
    let installed = store::read_journal(state_dir)?.unwrap_or_default().installed;
    Ok(installed.into_iter().map(|(name, package)| (name, package.version)).collect())
}

fn system(sysfs: &Path, machine: Machine) -> System {
    let dmi = |file| {
        let value = sysfs::value(&sysfs.join("class/dmi/id").join(file));
        value.ok().filter(|value| !value.is_empty())
    };
    System {
        vendor: dmi("sys_vendor"),
        product: machine.product,
        serial: dmi("product_serial"),
        firmware: dmi("bios_version"),
        os: machine.os,
        kernel: machine.kernel,
    }
}

/// Moves a lack of permission to the outer result.
fn fail_if_denied<T>(read: anyhow::Result<T>) -> anyhow::Result<anyhow::Result<T>> {
    let kind = |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind);
    match read {
        Err(error) if kind(&error) == Some(io::ErrorKind::PermissionDenied) => {
            Err(error.context("only root or the daemon's own user can make a report"))
        }
        read => Ok(read),
    }
}

#[derive(Default)]
struct Missing(Vec<String>);

impl Missing {
    fn note<T>(&mut self, read: anyhow::Result<T>) -> Option<T> {
        read.map_err(|error| self.0.push(format!("{error:#}"))).ok()
    }
}
