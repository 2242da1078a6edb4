//! Work that a node asks for itself: a repair, or a reboot. These types are part of the journal.
//!
//! A petition becomes an ordinary Rollout, so the lifecycle knows nothing of it.

use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::{Job, Journal};
use crate::model::finding::Finding;
use crate::model::names::Name;
use crate::model::package::{Interrupt, InterruptKind, Package, Scripts};
use crate::model::period::Period;
use crate::model::rollout::{Rollout, Verify};
use crate::model::time::BootId;
use crate::text;

/// The names of their Rollouts and packages. No Kubernetes object can have an underscore.
pub const REPAIR: &str = "self_repair";
pub const REBOOT: &str = "requested_reboot";

const RESET_TIMEOUT: Period = Period::minutes(5);

pub fn is_own(rollout: &str) -> bool {
    [REPAIR, REBOOT].contains(&rollout)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRequests {
    /// What the node asks for now. It does not change once its job has begun, except that a reset
    /// which fails becomes a reboot.
    pub open: Option<NodeRequest>,
    /// What a person has asked for. Any later boot grants it.
    pub reboot: Option<RebootOrder>,
    /// The recent ones whose jobs began, oldest first.
    pub begun: Vec<Begun>,
    pub last_begun: u64,
    /// Faults that were first seen during boot or maintenance.
    pub excused: Vec<Finding>,
    /// The sentinel has had its reboot, and has not been seen absent since.
    pub sentinel_is_spent: bool,
    /// Why the node will not repair the fault that it has.
    pub needs_person: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRequest {
    pub number: u64,
    pub ground: Trigger,
    pub reason: String,
    pub boot: BootId,
    /// For a repair.
    pub faults: Vec<Finding>,
    /// The command that resets the GPUs. With none, the node reboots.
    pub reset: Option<Vec<String>>,
    /// It asks for no slot until this has come about.
    pub waits_for: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Person,
    Fault,
    Sentinel,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RebootOrder {
    pub reason: String,
    pub boot: BootId,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Begun {
    pub ground: Trigger,
    pub at: Timestamp,
    pub reason: String,
}

impl NodeRequests {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The open petition, unless it waits for something.
    pub fn due(&self) -> Option<&NodeRequest> {
        self.open.as_ref().filter(|it| it.waits_for.is_none())
    }

    pub fn begun_on(&self, ground: Trigger) -> impl Iterator<Item = &Begun> {
        self.begun.iter().filter(move |it| it.ground == ground)
    }
}

impl NodeRequest {
    pub fn name(&self) -> &'static str {
        if self.ground == Trigger::Fault { REPAIR } else { REBOOT }
    }

    pub fn rollout(&self) -> Option<Rollout> {
        let name = Name::try_from(self.name().to_owned()).ok()?;
        let means = if self.reset.is_some() { "reset" } else { "reboot" };
        let version = format!("{means}-{}", self.number).try_into().ok()?;
        let mut package = Package::empty(name.clone(), version);
        package.drain = true;
        if let Some(command) = &self.reset {
            let quoted = command.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''")));
            let run = format!("exec {}", text::join(quoted, " ")).try_into().ok()?;
            package.stages.apply = Some(Scripts { run: Some(run), check: None });
            package = package.limited_to(NonZeroU32::MIN, RESET_TIMEOUT);
        } else {
            package.interrupt =
                Some(Interrupt { kind: InterruptKind::Reboot, services: Vec::new() });
        }
        let repaired_faults = self.faults.clone();
        Some(Rollout { name, verify: Verify::Hardware, packages: vec![package], repaired_faults })
    }
}

impl Journal {
    pub fn own_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| is_own(&job.rollout))
    }

    /// A petition's package installs nothing, so it is forgotten together with the petition.
    pub fn set_petitions(&mut self, petitions: NodeRequests) {
        self.petitions = petitions;
        if self.own_job().is_none() {
            self.installed.retain(|name, _| !is_own(name));
            self.unsettled.retain(|name, _| !is_own(name));
        }
    }
}
