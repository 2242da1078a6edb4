//! A NodeWright package under our own daemon: each stage calls back into this program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use nodekeeper_core::model::package::Package;
use nodekeeper_core::model::package::nodewright::Mode;
use serde_json::json;

use super::copy;
use super::mode::Run;
use super::records::Records;
use crate::host::{Host, files};
use crate::step::runner::{OnStop, Runner};
use crate::store;

/// In the state folder, where an agent in a cluster keeps its Node's labels and annotations.
pub const NODE_METADATA: &str = "node-metadata";

fn variable(name: &str) -> anyhow::Result<String> {
    env::var(format!("NODEKEEPER_{name}")).with_context(|| format!("NODEKEEPER_{name} is not set"))
}

pub fn run(mode: Mode) -> anyhow::Result<()> {
    let dir = PathBuf::from(variable("PACKAGE_DIR")?);
    let content = dir.parent().context("the package has no folder")?;
    let state_dir = content.ancestors().nth(2).context("the package is not in a state folder")?;
    let local = store::read_local_state(state_dir)?;
    let revision = local.journal.job.as_ref().context("there is no job")?.revision;
    lay_config(&dir, content)?;
    lay_metadata(&dir, state_dir, local.documents.get(&revision).map_or(&[], |it| &it.packages))?;

    // Flags last for one mode of one job, so a script in two modes runs in both.
    let jobs = content.join("records");
    for earlier in files::numbered_entries(&jobs).into_iter().filter(|it| *it != revision.0) {
        fs::remove_dir_all(jobs.join(earlier.to_string()))?;
    }
    let root = jobs.join(revision.0.to_string()).join(mode.work().to_string());
    let mut run = Run {
        records: Records { root: root.clone(), logs: None },
        previous_version: Some(variable("PREVIOUS_VERSION")?),
        host: Host::default(),
        runner: Runner::new(OnStop::End)?,
        dir,
    };
    // Work whose check fails has to be done again, whatever its flags say.
    run.mode(mode).inspect_err(|_| drop(mode.is_check().then(|| fs::remove_dir_all(&root))))
}

/// The Rollout's `config` goes over the files that came with the package, and a key that has been
/// dropped goes away.
fn lay_config(dir: &Path, content: &Path) -> anyhow::Result<()> {
    let (maps, original) = (dir.join("configmaps"), content.join("configmaps"));
    if !original.exists() {
        files::if_present(fs::rename(&maps, &original))?
            .map_or_else(|| fs::create_dir(&original), Ok)?;
    }
    files::if_present(fs::remove_dir_all(&maps))?;
    copy::merge(&original, &maps)?;
    let given = PathBuf::from(variable("CONFIG_DIR")?);
    copy::merge(&given, &maps)?;
    // As a ConfigMap's files are, since packages copy them into place as they find them.
    for entry in fs::read_dir(given)? {
        fs::set_permissions(
            maps.join(entry?.file_name()),
            std::os::unix::fs::PermissionsExt::from_mode(0o644),
        )?;
    }
    Ok(())
}

fn lay_metadata(dir: &Path, state_dir: &Path, packages: &[Package]) -> anyhow::Result<()> {
    let folder = dir.join(NODE_METADATA);
    files::renew_private_folder(&folder)?;
    for name in ["labels.json", "annotations.json"] {
        let known = files::if_present(fs::read(state_dir.join(NODE_METADATA).join(name)))?;
        fs::write(folder.join(name), known.as_deref().unwrap_or(b"{}"))?;
    }
    let describe = |it: &Package| {
        let image =
            it.source.as_ref().and_then(|source| source.image.as_deref()).unwrap_or_default();
        (
            it.name.clone(),
            json!({"name": it.name, "version": it.version, "image": image, "interrupt": it.interrupt, "configInterrupts": it.config_interrupts}),
        )
    };
    let packages: BTreeMap<_, _> = packages.iter().map(describe).collect();
    let summary = json!({"agentVersion": env!("CARGO_PKG_VERSION"), "packages": packages});
    Ok(fs::write(folder.join("packages.json"), summary.to_string())?)
}
