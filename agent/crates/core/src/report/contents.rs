//! All that a report may hold. These types are the allow-list: they have no place for a package's
//! `env` or `config`, or for what a step printed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::evidence::Evidence;
use crate::health::faults::part::Part;
use crate::health::faults::record::FaultRecord;
use crate::health::kernel_log::excerpt::Line;
use crate::health::snapshot::Snapshot;
use crate::job::event::Event;
use crate::model::finding::{Finding, Verdict};
use crate::model::names::{Name, Version};
use crate::model::time::BootId;

/// Raise it when a program that reads reports would misread the new files.
pub const VERSION: u32 = 1;

pub struct Report {
    pub overview: Overview,
    /// The host's name, which may differ from the node's. It is only looked for, never written.
    pub host_name: Option<String>,
    pub readings: Snapshot,
    /// Of the current boot.
    pub kernel_lines: Vec<Line>,
    pub faults: FaultRecord,
    pub history: Vec<Event>,
    /// By number, which is the order in which it was saved.
    pub evidence: BTreeMap<u64, Evidence>,
}

/// `report.json`. Its keys are a contract.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub version: u32,
    pub created_at: Timestamp,
    pub agent_version: &'static str,
    pub anonymous: bool,
    pub node: String,
    pub boot_id: Option<BootId>,
    pub system: System,
    pub driver_version: Option<String>,
    /// By what findings call each device.
    pub parts: BTreeMap<String, Part>,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// The version of each package that is installed.
    pub packages: BTreeMap<Name, Version>,
    /// Why each thing that the report lacks could not be read.
    pub missing: Vec<String>,
}

/// The machine as a whole, as its maker and its operating system name it.
#[derive(Serialize)]
pub struct System {
    pub vendor: Option<String>,
    pub product: Option<String>,
    pub serial: Option<String>,
    /// The version of the BIOS.
    pub firmware: Option<String>,
    pub os: Option<String>,
    pub kernel: Option<String>,
}
