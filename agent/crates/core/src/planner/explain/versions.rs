//! The view behind `agent fleet versions`: which nodes have which version of what.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::node_state::{Package, Status};
use crate::planner::fleet::Fleet;

#[derive(Serialize)]
pub struct Report<'a> {
    pub versions: Vec<Group<'a>>,
    /// The nodes from which no agent has reported.
    pub unreported: Vec<&'a str>,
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
    let mut unreported = Vec::new();
    for (name, node) in &fleet.nodes {
        let Some((_, status)) = fleet.report(name, &node.uid) else {
            unreported.push(name.as_str());
            continue;
        };
        for software in of_host(status).chain(status.packages.iter().map(of_package)) {
            groups.entry(software).or_default().push(name.as_str());
        }
    }
    let versions = groups.into_iter().map(|(software, nodes)| Group { software, nodes }).collect();
    Report { versions, unreported }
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

fn of_package(package: &Package) -> Software<'_> {
    let state = if package.settings.is_some() {
        InstallState::Installed
    } else if package.failed {
        InstallState::Failed
    } else {
        InstallState::InProgress
    };
    Software { kind: Kind::Package, name: &package.name, version: &package.version, state }
}
