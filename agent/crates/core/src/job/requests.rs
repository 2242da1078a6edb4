//! The jobs that a node requests for itself: a repair, a reboot or a self-test. These types are stored in the
//! journal.
//!
//! A request becomes an ordinary Rollout, so the lifecycle needs to know nothing about it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::finding::Finding;
use crate::model::job_kind::JobKind;
use crate::model::names::Name;
use crate::model::package::{Interrupt, InterruptKind, Package, Scripts};
use crate::model::period::Period;
use crate::model::rollout::{Rollout, Verify};
use crate::model::time::{BootId, Timer};
use crate::model::wait::WaitCode;
use crate::text;

const RESET_TIMEOUT: Period = Period::minutes(5);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRequests {
    /// What the node requests now. Once its job has begun it does not change, except that a failed
    /// reset becomes a reboot.
    pub open: Option<NodeRequest>,
    /// What `agent reboot` asked for. Any later boot satisfies it.
    pub reboot: Option<RebootCommand>,
    /// The recent requests whose jobs began, oldest first.
    pub begun: Vec<BegunRequest>,
    /// The number of the latest request whose job began.
    pub last_begun: u64,
    /// Faults that were first seen during boot or maintenance. They start no repair, since a repair
    /// could cause them again.
    #[serde(rename = "excused")]
    pub suppressed: Vec<Finding>,
    /// The sentinel has had its reboot, and has not been seen absent since.
    pub sentinel_is_spent: bool,
    /// Why the node will not repair the fault that it has.
    pub needs_person: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRequest {
    pub number: u64,
    #[serde(rename = "ground")]
    pub trigger: Trigger,
    pub reason: String,
    pub boot: BootId,
    /// What a repair is to clear.
    pub faults: Vec<Finding>,
    /// The command that resets the GPUs. With none, the node reboots.
    pub reset: Option<Vec<String>>,
    /// While this is set, the node asks for no slot. It is the text of the reason to wait.
    pub waits_for: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_code: Option<WaitCode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_until: Option<Timestamp>,
    /// A repair is to end with a self-test.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub self_test: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    #[serde(rename = "person")]
    Operator,
    Fault,
    Sentinel,
    /// Someone has asked for a self-test.
    SelfTest,
    /// `selfTest.every` has passed.
    Schedule,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RebootCommand {
    pub reason: String,
    /// The boot in which the command was given.
    pub boot: BootId,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BegunRequest {
    #[serde(rename = "ground")]
    pub trigger: Trigger,
    pub at: Timestamp,
    pub reason: String,
    /// Times how long the request counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timer: Option<Timer>,
    /// The UUID of the part at each device that a repair was for. Empty unless all of them have one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, String>,
}

impl NodeRequests {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The open request, if it is ready for a slot.
    pub fn due(&self) -> Option<&NodeRequest> {
        self.open.as_ref().filter(|request| request.waits_for.is_none())
    }

    pub fn begun_by(&self, trigger: Trigger) -> impl Iterator<Item = &BegunRequest> {
        self.begun.iter().filter(move |begun| begun.trigger == trigger)
    }
}

impl NodeRequest {
    pub fn kind(&self) -> JobKind {
        match self.trigger {
            Trigger::Fault => JobKind::Repair,
            Trigger::Operator | Trigger::Sentinel => JobKind::Reboot,
            Trigger::SelfTest => JobKind::SelfTest,
            Trigger::Schedule => JobKind::ScheduledSelfTest,
        }
    }

    /// The name of its Rollout, and of the one package in that Rollout.
    pub fn name(&self) -> &'static str {
        self.kind().reserved_name().unwrap_or_default()
    }

    /// The Rollout that carries the request out. The request's number is in the package's version,
    /// so that each request is a new job.
    pub fn rollout(&self) -> Option<Rollout> {
        let name = Name::try_from(self.name().to_owned()).ok()?;
        let is_self_test = self.kind().is_self_test();
        let method = match self.reset {
            _ if is_self_test => "test",
            Some(_) => "reset",
            None => "reboot",
        };
        let version = format!("{method}-{}", self.number).try_into().ok()?;
        let mut package = Package::empty(name.clone(), version);
        package.drain = true;
        if let Some(command) = &self.reset {
            let quoted = command.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''")));
            let run = format!("exec {}", text::join(quoted, " ")).try_into().ok()?;
            package.stages.apply = Some(Scripts { run: Some(run), check: None });
            package = package.limited_to(NonZeroU32::MIN, RESET_TIMEOUT);
        } else if !is_self_test {
            package.interrupt =
                Some(Interrupt { kind: InterruptKind::Reboot, services: Vec::new() });
        }
        Some(Rollout {
            packages: vec![package],
            repaired_faults: self.faults.clone(),
            self_test: is_self_test || self.self_test,
            ..Rollout::empty(name, Verify::Hardware)
        })
    }
}
