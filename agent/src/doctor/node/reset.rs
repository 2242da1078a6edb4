//! Finds what would make a repair's GPU reset fail, so that the node is rebooted in its place.

use std::io;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::summary::Health;
use nodekeeper_core::slot::requests::Repair;
use nodekeeper_core::text::{self, count};
use nodekeeper_node::gpu_reset::smi::{self, NvidiaSmi};
use nodekeeper_node::host::Host;
use nodekeeper_node::host::root::Root;
use nodekeeper_node::probes::gpu::holders;

use crate::doctor::report::{MAX_NAMES, RUN_AS_ROOT, Row};

const CHECK: &str = "reset_command";
/// The daemons that keep a GPU open through a drain. The kernel cuts a name at 15 bytes.
/// `nvidia-persistenced` is not among them, since it lets go when persistence mode is switched off.
const DAEMONS: [&str; 5] =
    ["dcgm-exporter", "gpu-feature-dis", "nv-hostengine", "nvidia-cuda-mps", "nvidia-device-p"];

pub struct ResetFacts {
    repair: Repair,
    program: io::Result<Option<PathBuf>>,
    /// Those of [`DAEMONS`] that have the driver open, each as `name (pid)`.
    daemons: Vec<String>,
}

pub fn gather(repair: &Repair, host: &Host) -> ResetFacts {
    let program = if repair.has_built_in_reset() {
        NvidiaSmi::find(&host.root).map(|found| found.as_ref().map(NvidiaSmi::path))
    } else {
        Root(&host.root).program(repair.reset_command.program())
    };
    let mut daemons = holders::find(&host.procfs);
    daemons.retain(|holder| DAEMONS.iter().any(|name| holder.starts_with(name)));
    ResetFacts { repair: repair.clone(), program, daemons }
}

pub fn judge(facts: &ResetFacts, health: &Health) -> Vec<Row> {
    let command = &facts.repair.reset_command;
    let name = command.program();
    let path = match &facts.program {
        Ok(Some(path)) => path,
        Ok(None) => return vec![missing(name)],
        Err(cause) => return vec![Row::unchecked(CHECK, format!("{name}: {cause}"), RUN_AS_ROOT)],
    };
    let mut rows = Vec::new();
    // A site's own script is trusted to clear the way.
    if command.words().iter().any(|word| Path::new(word).ends_with(smi::NAME)) {
        if !facts.repair.has_built_in_reset() {
            rows.extend(persistence_mode(health));
        }
        rows.extend(open_gpus(&facts.daemons));
    }
    if rows.is_empty() {
        rows.push(Row::ok(CHECK, format!("found {}", path.display())));
    }
    rows
}

fn missing(program: &str) -> Row {
    Row::problem(
        CHECK,
        format!("the host has no program `{program}`, so every repair reboots"),
        "install it, or set `repair.resetCommand` to one that the host has",
    )
}

fn persistence_mode(health: &Health) -> Option<Row> {
    let persistent = health.gpus.iter().filter(|gpu| gpu.persistence_mode == Some(true)).count();
    (persistent > 0).then(|| {
        Row::warning(
            CHECK,
            format!(
                "persistence mode is on for {}, and the driver refuses a reset while it is",
                count(persistent, "GPU")
            ),
            "remove `repair.resetCommand`: the built-in reset switches it off, and on again",
        )
    })
}

fn open_gpus(daemons: &[String]) -> Option<Row> {
    (!daemons.is_empty()).then(|| {
        let daemons = text::first_few(daemons.iter(), MAX_NAMES);
        Row::warning(
            CHECK,
            format!("the driver refuses to reset a GPU that is open, and a drain leaves {daemons}"),
            "set `repair.resetCommand` to a script that stops them, resets, and starts them again",
        )
    })
}
