//! The view behind `agent fleet versions`: which nodes have which version of what.

use std::collections::BTreeMap;

use serde::Serialize;

use super::silence;
use crate::job::view::State;
use crate::model::node_state::{JobState, Package, Status};
use crate::model::package::Stage;
use crate::planner::fleet::Fleet;

#[derive(Serialize)]
pub struct Report<'a> {
    pub versions: Vec<Group<'a>>,
    /// The nodes from which no agent has reported.
    pub unreported: Vec<&'a str>,
    /// The nodes whose agent has missed its heartbeats. They are grouped by its last report.
    pub silent: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct Group<'a> {
    #[serde(flatten)]
    pub software: Software<'a>,
    pub nodes: Vec<&'a str>,
}

/// Groups are sorted by these fields, and by the order of the variants in them.
#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Software<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub version: &'a str,
    pub state: InstallState,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Agent,
    Driver,
    Kernel,
    Package,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InstallState {
    Failed,
    InProgress,
    Installed,
}

pub fn report(fleet: &Fleet) -> Report<'_> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let (mut unreported, mut silent) = (Vec::new(), Vec::new());
    for (name, node) in &fleet.nodes {
        let Some((_, status)) = fleet.report(name, &node.uid) else {
            unreported.push(name.as_str());
            continue;
        };
        if silence::since(fleet, name, node).is_some() {
            silent.push(name.as_str());
        }
        let packages = status.packages.iter().flat_map(|package| of_package(status, package));
        for software in of_host(status).chain(packages) {
            groups.entry(software).or_default().push(name.as_str());
        }
    }
    let versions = groups.into_iter().map(|(software, nodes)| Group { software, nodes }).collect();
    Report { versions, unreported, silent }
}

fn of_host(status: &Status) -> impl Iterator<Item = Software<'_>> {
    let host = [
        (Kind::Agent, "nodekeeper", Some(&status.agent_version)),
        (Kind::Driver, "nvidia", status.driver_version.as_ref()),
        (Kind::Kernel, "linux", status.kernel_version.as_ref()),
    ];
    host.into_iter().filter_map(|(kind, name, version)| {
        Some(Software { kind, name, version: version?, state: InstallState::Installed })
    })
}

/// What the node has of a package: the version that it has verified, the one that a job has begun to
/// put in its place, or nothing. A version that the node only waits for is not listed.
fn of_package<'a>(status: &Status, package: &'a Package) -> impl Iterator<Item = Software<'a>> {
    let software =
        |version, state| Software { kind: Kind::Package, name: &package.name, version, state };
    let (verified, changing) = if package.settings.is_some() {
        (Some(&package.version), None)
    } else {
        let is_touched = is_touched(status, package);
        let changing = match (package.failed, is_touched) {
            (true, _) => Some(InstallState::Failed),
            (false, true) => Some(InstallState::InProgress),
            (false, false) => None,
        };
        (package.installed.as_ref().filter(|_| !is_touched), changing)
    };
    let verified = verified.map(|version| software(version.as_str(), InstallState::Installed));
    verified.into_iter().chain(changing.map(|state| software(&package.version, state)))
}

/// Whether a job may have changed a package that is not verified.
fn is_touched(status: &Status, package: &Package) -> bool {
    // The report of a running job may be some stages behind, but that of a failed job is final.
    let was_not_started =
        status.job_in(JobState::Failed).is_some() && package.state == State::Pending.to_string();
    match package.stage.parse() {
        Ok(Stage::Prepare) => false,
        _ if package.failed => true,
        // These come first, so the job never reached the package.
        Ok(Stage::Apply | Stage::Upgrade | Stage::Uninstall) if was_not_started => false,
        _ => status.under_way,
    }
}
