//! Starts the control plane, and installs the chart and the playground's own objects in it.

use std::fs;

use anyhow::{Context, Result};
use rig::{ControlPlane, Tuning, repository, wait_until};
use serde_json::json;

use crate::folder::file;
use crate::release::NAMESPACE;

pub fn start() -> Result<ControlPlane> {
    let mut plane =
        ControlPlane::start(true, Tuning::Defaults).context("Kubernetes or etcd is not on PATH")?;
    let install = format!("install nodekeeper CHART --create-namespace --namespace={NAMESPACE}");
    plane.helm(&install, &json!({})).exited(0);
    let token_flags = format!("--namespace={NAMESPACE} --duration=48h");
    plane.add_service_account("controller", "controller", &token_flags);
    plane.kubectl("create -f input", &fs::read_to_string(file("cluster.yaml"))?).exited(0);
    plane.start_every_controller();

    // The API server loads a policy some time after it is stored. No agent may start before that.
    let real = fs::read_to_string(repository().join("examples/driver.yaml"))?;
    wait_until("the policy to refuse a real Rollout", || {
        let attempt = plane.kubectl("create --dry-run=server -f input", &real);
        attempt.stderr.contains("playground-only-pretends")
    });
    Ok(plane)
}
