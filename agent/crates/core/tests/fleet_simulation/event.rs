//! What happens in a run: the events that the promises are judged by, and the trace of them.

use std::fmt::{Arguments, Write};
use std::sync::Arc;

use nodekeeper_core::job::journal::Task;
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::package::Package;
use nodekeeper_core::model::power_cycle::PowerCycle;
use nodekeeper_core::model::quarantine::{Decision, Source};
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::planner::power::tasks::SlotId;
use nodekeeper_core::selftest::result::Outcome;

use crate::api::Version;
use crate::manifests::RolloutName;
use crate::time::Seconds;

pub type HostName = &'static str;

pub enum Event {
    /// A controller that has seen every object plans a slot for a new job.
    PlannedNewJob {
        rollout: String,
        host: String,
        is_window_closed: bool,
    },
    /// A controller has recorded a revision of the Rollout that was created at the version `owner`.
    Recorded {
        owner: Version,
        packages: Vec<Package>,
    },
    /// A controller has written a Rollout to a NodeState.
    Delivered {
        host: String,
        document: Arc<str>,
    },
    /// An operator has promoted the packages that the Rollout has now.
    Promoted {
        rollout: RolloutName,
    },
    /// A controller that has seen every object plans to taint these nodes, or to cordon
    /// them for their own quarantine.
    PlannedToTakeOut {
        hosts: Vec<String>,
    },
    /// A controller has noted a quarantine on a Node that had none.
    CordonedForQuarantine {
        host: String,
    },
    /// A controller has deleted a NodeState.
    Forgotten {
        host: String,
    },
    /// A new slot has been written to the ledger.
    Granted {
        host: String,
        grant: u64,
    },
    /// A controller has lifted a Node's cordon.
    Uncordoned {
        host: String,
    },
    /// An agent has claimed a slot for a Rollout's job that drains.
    ClaimedForRollout {
        host: HostName,
    },
    /// An agent has decided to claim a slot for a job that a quarantine should keep from starting.
    WantsSlotForSkippingRollout {
        host: HostName,
    },
    /// A step has started that changes the host.
    Changing {
        host: HostName,
        grant: Option<u64>,
        document: Arc<Rollout>,
        task: Task,
    },
    /// A step under `ifKilled: hold` has been cut short.
    FlashKilled {
        host: HostName,
    },
    Verified {
        host: HostName,
    },
    /// `job` is the document of the job that ran it, and `None` for `agent selftest`.
    SelfTested {
        host: HostName,
        result: Outcome,
        job: Option<Arc<Rollout>>,
    },
    /// A job whose document asks for a self-test has verified its node.
    EndedJobWithSelfTest {
        host: HostName,
        kind: JobKind,
    },
    /// A drain for this Rollout's slot has evicted a pod.
    Evicted {
        host: HostName,
        rollout: String,
    },
    Booted {
        host: HostName,
    },
    /// A BMC has been told to turn its host off. `record` is what the controller has read of that.
    PowerCycled {
        slot: SlotId,
        record: Option<PowerCycle>,
    },
    HoldSet {
        host: HostName,
        until: Seconds,
    },
    HoldExpired {
        host: HostName,
    },
    Quarantined {
        host: HostName,
        source: Source,
        decision: Decision,
    },
    ReleasedItself {
        host: HostName,
    },

    /// An operator has released the node, or has accepted its hardware.
    ReleasedByOperator {
        host: HostName,
        sources: &'static [Source],
    },
    /// An operator has run `agent accept` or `agent abort`.
    AcceptedOrAborted {
        host: HostName,
    },
    RebootAsked {
        host: HostName,
    },
    /// An operator has retried a job, or has edited or made a Rollout.
    Answered,
    SetAsideByOperator {
        host: HostName,
    },
    ReturnedByOperator {
        host: HostName,
    },
    CordonedByOther {
        host: HostName,
    },
    UncordonedByOther {
        host: HostName,
    },
    StateFolderLost {
        host: HostName,
    },
    /// Objects have been deleted, or put back to an earlier time.
    ObjectsLost,
    Restored,
}

/// The events since the promises were last checked, and the story of the run if it is wanted.
pub struct Trace {
    pub now: Seconds,
    pub events: Vec<Event>,
    lines: Option<Vec<String>>,
}

impl Trace {
    pub fn on() -> Self {
        Self { lines: Some(Vec::new()), ..Self::off() }
    }

    pub fn off() -> Self {
        Self { now: 0, events: Vec::new(), lines: None }
    }

    pub fn is_on(&self) -> bool {
        self.lines.is_some()
    }

    pub fn note(&mut self, who: &str, what: Arguments) {
        if let Some(lines) = &mut self.lines {
            lines.push(format!("{:>5}s {who}: {what}", self.now));
        }
    }

    pub fn last(&self, count: usize) -> String {
        let lines = self.lines.as_deref().unwrap_or_default();
        let mut text = String::new();
        for line in &lines[lines.len().saturating_sub(count)..] {
            writeln!(text, "{line}").unwrap();
        }
        text
    }
}
