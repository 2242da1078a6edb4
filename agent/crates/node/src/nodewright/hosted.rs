//! Runs a NodeWright package under our own daemon. Each stage calls `agent nodewright-stage MODE`,
//! which sets up the files that NodeWright's operator would have mounted, and runs that mode.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nodekeeper_core::model::package::Package;
use nodekeeper_core::model::package::nodewright::Mode;
use serde_json::{Value, json};

use super::copy;
use super::mode::PackageRunner;
use super::records::Records;
use crate::host::{Host, files};
use crate::step::runner::{OnStop, Runner};
use crate::store;

/// The folder for the Node's labels and annotations. An agent in a cluster keeps one in its state
/// folder, and each NodeWright package gets a copy.
pub const NODE_METADATA: &str = "node-metadata";

pub fn run(mode: Mode) -> anyhow::Result<()> {
    // The package is in `STATE_DIR/content/N/files`.
    let package_dir = PathBuf::from(step_variable("PACKAGE_DIR")?);
    let content_dir = package_dir.parent().context("the package has no folder")?;
    let state_dir =
        content_dir.ancestors().nth(2).context("the package is not in a state folder")?;
    let local = store::read_local_state(state_dir)?;
    let revision = local.journal.job.as_ref().context("there is no job")?.revision;
    let packages = local.documents.get(&revision).map_or(&[][..], |rollout| &rollout.packages);
    write_configmaps(&package_dir, content_dir)?;
    write_node_metadata(&package_dir, state_dir, packages)?;

    // Flags last for one mode of one job, so a script that is in two modes runs in both.
    let jobs_dir = content_dir.join("records");
    for job in files::numbered_entries(&jobs_dir) {
        if job != revision.0 {
            fs::remove_dir_all(jobs_dir.join(job.to_string()))?;
        }
    }
    let records_dir = jobs_dir.join(revision.0.to_string()).join(mode.work().to_string());
    let mut package = PackageRunner {
        dir: package_dir,
        records: Records { root: records_dir.clone(), logs: None },
        previous_version: Some(step_variable("PREVIOUS_VERSION")?),
        host: Host::default(),
        runner: Runner::new(OnStop::Terminate)?,
    };
    let result = package.run_mode(mode);
    // Work whose check fails has to be done again, so its flags must not skip it.
    if result.is_err() && mode.is_check() {
        drop(fs::remove_dir_all(records_dir));
    }
    result
}

fn step_variable(name: &str) -> anyhow::Result<String> {
    env::var(format!("NODEKEEPER_{name}")).with_context(|| format!("NODEKEEPER_{name} is not set"))
}

/// Fills the package's `configmaps` with the files that it came with, and the Rollout's `config` over
/// them. It starts afresh each time, so that a key which the Rollout has dropped goes away.
fn write_configmaps(package_dir: &Path, content_dir: &Path) -> anyhow::Result<()> {
    let configmaps = package_dir.join("configmaps");
    let shipped = content_dir.join("configmaps");
    if !shipped.exists() && files::if_present(fs::rename(&configmaps, &shipped))?.is_none() {
        fs::create_dir(&shipped)?;
    }
    files::if_present(fs::remove_dir_all(&configmaps))?;
    copy::merge(&shipped, &configmaps)?;
    let from_rollout = PathBuf::from(step_variable("CONFIG_DIR")?);
    copy::merge(&from_rollout, &configmaps)?;
    // Packages copy these files into place with their modes, and expect those of a ConfigMap.
    for entry in fs::read_dir(from_rollout)? {
        fs::set_permissions(configmaps.join(entry?.file_name()), Permissions::from_mode(0o644))?;
    }
    Ok(())
}

fn write_node_metadata(
    package_dir: &Path,
    state_dir: &Path,
    packages: &[Package],
) -> anyhow::Result<()> {
    let folder = package_dir.join(NODE_METADATA);
    files::renew_private_folder(&folder)?;
    for name in ["labels.json", "annotations.json"] {
        let known = files::if_present(fs::read(state_dir.join(NODE_METADATA).join(name)))?;
        fs::write(folder.join(name), known.as_deref().unwrap_or(b"{}"))?;
    }
    let packages: BTreeMap<_, _> =
        packages.iter().map(|package| (&package.name, describe(package))).collect();
    let summary = json!({"agentVersion": env!("CARGO_PKG_VERSION"), "packages": packages});
    Ok(fs::write(folder.join("packages.json"), summary.to_string())?)
}

/// A package's entry in `packages.json`.
fn describe(package: &Package) -> Value {
    let image = package.source.as_ref().and_then(|source| source.image.as_deref());
    json!({
        "name": package.name,
        "version": package.version,
        "image": image.unwrap_or_default(),
        "interrupt": package.interrupt,
        "configInterrupts": package.config_interrupts,
    })
}
