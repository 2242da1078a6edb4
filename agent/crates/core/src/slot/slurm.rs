//! What to tell Slurm about this node, and whose drain it is.
//!
//! A Slurm node has one `Reason`, and our prefix in it shows that a drain is ours. Slurm overwrites
//! that when slurmd registers with too little hardware, so the journal notes it too.

use jiff::Timestamp;

use super::slurm_node::{PowerFlag, SlurmNode};
use crate::health::summary::Health;
use crate::job::journal::DrainOwnership;
use crate::model::author::Author;
use crate::model::finding::Verdict;
use crate::model::quarantine::{Decision, Decisions, Quarantine, Source};
use crate::text;

// Slurm stores these, and a later agent must recognise them.
const OUR_PREFIX: &str = "nodekeeper: ";
const JOB_PREFIX: &str = "nodekeeper: maintenance for ";
const OPERATOR_QUARANTINE_PREFIX: &str = "nodekeeper: quarantined by ";
const AUTOMATIC_QUARANTINE_PREFIX: &str = "nodekeeper: quarantined: ";
/// The reason that goes with a resume. With no accounting, Slurm 23.11 and later keep the last reason
/// on a node in service, and show it again when they take the node out. It must not look like ours.
pub const RESUMED: &str = "resumed by nodekeeper";

/// How slurmctld's reasons for an invalid registration begin, in `validate_node_specs`.
const REGISTRATION_REASONS: [&str; 6] =
    ["gres/", "Low CPUs", "Low RealMemory", "Low TmpDisk", "Low socket", "CoreSpec differ"];
/// The reasons under which slurmctld takes a node out whose slurmd is missing or has restarted.
const OUTAGE_REASONS: [&str; 3] = ["Not responding", "Node unexpectedly rebooted", RESUMED];
/// What Slurm appends to the reason after `scontrol reboot nextstate=DOWN`.
const KEPT_DOWN: &str = " : reboot complete";
/// The reason under which slurmctld drains a node whose Prolog has failed.
const PROLOG_ERROR: &str = "Prolog error";

const MAX_REASON_CHARACTERS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DesiredState {
    Quarantined(Quarantine),
    /// `fault` stays the same while the numbers in `detail` change.
    DrainedForFault {
        fault: String,
        detail: String,
    },
    DrainedForJob(String),
    /// A drain for a fault is lifted only if the node is seen to be ready.
    InService {
        is_ready: bool,
    },
    /// Nothing is known either way.
    Unchanged,
}

impl DesiredState {
    pub fn is_drain(&self) -> bool {
        matches!(self, Self::Quarantined(_) | Self::DrainedForFault { .. } | Self::DrainedForJob(_))
    }

    /// Whether this is a drain that the node has decided on by itself, and so falls under the cap.
    pub fn is_automatic_drain(&self) -> bool {
        match self {
            Self::Quarantined(quarantine) => quarantine.source == Source::Automatic,
            Self::DrainedForFault { .. } => true,
            Self::DrainedForJob(_) | Self::InService { .. } | Self::Unchanged => false,
        }
    }
}

/// What a drain of ours is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Job,
    Fault,
    Quarantine,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Update {
    Drain {
        reason: String,
    },
    /// Lifts the drain and nothing else.
    Undrain,
    /// Also clears `DOWN`. It would cancel a reboot or a power change that is pending.
    Resume,
}

/// `job` is the Rollout of a job that needs the node empty.
pub fn desired_state(
    quarantine: Option<Quarantine>,
    health: Option<&Health>,
    is_settling: bool,
    job: Option<&str>,
) -> DesiredState {
    if let Some(quarantine) = quarantine {
        return DesiredState::Quarantined(quarantine);
    }
    let fault = health.filter(|health| health.verdict == Verdict::NotReady).and_then(Health::worst);
    if let Some(fault) = fault {
        return DesiredState::DrainedForFault {
            fault: fault.subject(),
            detail: fault.message.clone(),
        };
    }
    if let Some(rollout) = job {
        return DesiredState::DrainedForJob(rollout.to_owned());
    }
    match health.map(|health| health.verdict == Verdict::Ready) {
        Some(is_ready) if is_ready || !is_settling => DesiredState::InService { is_ready },
        _ => DesiredState::Unchanged,
    }
}

/// What we took the node out of service for. `None` if it is in service, or out for someone else.
///
/// Our drains set `DRAIN`. A node that is out without that flag was taken out by Slurm, under
/// whatever reason it had left over, and that is ours to undo only during our own job.
pub fn our_drain(node: &SlurmNode, owned: DrainOwnership) -> Option<Purpose> {
    let could_be_ours = node.is_drained() || (node.is_down() && owned.by_job);
    if !could_be_ours || (node.is_down() && node.reason.contains(KEPT_DOWN)) {
        None
    } else if node.reason.starts_with(JOB_PREFIX) {
        Some(Purpose::Job)
    } else if has_reason(node, &[OPERATOR_QUARANTINE_PREFIX, AUTOMATIC_QUARANTINE_PREFIX]) {
        Some(Purpose::Quarantine)
    } else if node.reason.starts_with(OUR_PREFIX) {
        Some(Purpose::Fault)
    } else if registration_error(node).is_none() && !has_reason(node, &OUTAGE_REASONS) {
        None
    } else if owned.for_fault {
        Some(Purpose::Fault)
    } else {
        owned.by_job.then_some(Purpose::Job)
    }
}

/// Puts our reason on the drain that Slurm made when our Prolog failed, if the node has that drain.
/// The reason of our last resume may stand in place of Slurm's.
pub fn claim_prolog_drain(node: &SlurmNode) -> Option<Update> {
    (node.is_drained() && has_reason(node, &[PROLOG_ERROR, RESUMED]))
        .then(|| Update::Drain { reason: format!("{OUR_PREFIX}the Prolog refused a job") })
}

/// The quarantine that the node's `Reason` shows. It has the lowest number, so that any other copy
/// of a decision outranks it.
pub fn quarantine_in_reason(node: &SlurmNode, now: Timestamp) -> Option<Decisions> {
    let (source, author) = if let Some(rest) = node.reason.strip_prefix(OPERATOR_QUARANTINE_PREFIX)
    {
        let (by, reason) = rest.split_once(": ").unwrap_or((rest, ""));
        (Source::Operator, Author { by: by.to_owned(), note: Some(reason.to_owned()) })
    } else {
        (Source::Automatic, Author::agent(node.reason.strip_prefix(AUTOMATIC_QUARANTINE_PREFIX)?))
    };
    Some(Decisions::default().with(source, Decision::new(0, true, author, now)))
}

fn quarantine_reason(Quarantine { reason, by, source, .. }: &Quarantine) -> String {
    as_reason(&match source {
        Source::Operator => format!("{OPERATOR_QUARANTINE_PREFIX}{by}: {reason}"),
        Source::Automatic => format!("{AUTOMATIC_QUARANTINE_PREFIX}{reason}"),
    })
}

/// Why Slurm has refused a registration, if the reason tells. Slurm 22.05 keeps an earlier reason.
pub fn registration_error(node: &SlurmNode) -> Option<&str> {
    has_reason(node, &REGISTRATION_REASONS).then_some(&node.reason)
}

fn has_reason(node: &SlurmNode, starts: &[&str]) -> bool {
    starts.iter().any(|start| node.reason.starts_with(start))
}

/// Whether we took the node out of service, and now want it back.
pub fn is_due_back(desired: &DesiredState, node: &SlurmNode, owned: DrainOwnership) -> bool {
    let DesiredState::InService { is_ready } = desired else { return false };
    our_drain(node, owned).is_some_and(|purpose| match purpose {
        Purpose::Job => true,
        Purpose::Fault => *is_ready,
        Purpose::Quarantine => owned.knows_quarantine,
    })
}

/// Whether a decision about the node needs the times of slurmd's registration.
pub fn needs_times(desired: &DesiredState, node: &SlurmNode, owned: DrainOwnership) -> bool {
    let is_returning = owned.by_job && !node.is_out();
    node.has_working_slurmd() && (is_returning || is_due_back(desired, node, owned))
}

/// The `scontrol update` that is needed, if any. `boot` is when this host started, if that is known.
pub fn update(
    desired: &DesiredState,
    node: &SlurmNode,
    boot: Option<i64>,
    owned: DrainOwnership,
) -> Option<Update> {
    // We undo only what we did, so another's drain is neither lifted nor given our reason.
    let purpose = our_drain(node, owned);
    if node.is_out() && purpose.is_none() {
        return None;
    }
    // The reason is the only record of the quarantine, until the journal has taken it over.
    if purpose == Some(Purpose::Quarantine) && !owned.knows_quarantine {
        return None;
    }
    let reason = match desired {
        DesiredState::Unchanged => return None,
        DesiredState::InService { .. } => {
            return resume(node, boot).filter(|_| is_due_back(desired, node, owned));
        }
        DesiredState::Quarantined(quarantine) => {
            let reason = quarantine_reason(quarantine);
            if node.is_drained() && node.reason.starts_with(reason.trim_end()) {
                return None;
            }
            reason
        }
        DesiredState::DrainedForJob(_)
            if node.is_drained() && purpose != Some(Purpose::Quarantine) =>
        {
            return None;
        }
        // A drain would requeue the jobs that Slurm is powering the node up for.
        DesiredState::DrainedForJob(_)
            if node.is_busy() && node.power_flag().is_some_and(PowerFlag::is_off_or_booting) =>
        {
            return None;
        }
        DesiredState::DrainedForJob(rollout) => format!("{JOB_PREFIX}{rollout}"),
        DesiredState::DrainedForFault { fault, detail } => {
            let start = as_reason(&format!("{OUR_PREFIX}{fault}: "));
            if node.is_drained() && node.reason.starts_with(start.trim_end()) {
                return None;
            }
            start + detail
        }
    };
    Some(Update::Drain { reason: as_reason(&reason) })
}

/// How to return the node to service, if that can be done now.
fn resume(node: &SlurmNode, boot: Option<i64>) -> Option<Update> {
    // If slurmd registered after the resume, Slurm would mark the node down for a reboot that it had
    // not asked for.
    let is_registered = boot.is_none_or(|boot| node.has_registered_since(boot));
    if !is_registered || !node.has_working_slurmd() {
        None
    } else if node.is_down() {
        node.power_flag().is_none().then_some(Update::Resume)
    } else {
        Some(Update::Undrain)
    }
}

/// Makes one short line with no double quote, since scontrol strips one from the end of a value.
fn as_reason(text: &str) -> String {
    text::printable(text).replace('"', "'").chars().take(MAX_REASON_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOR_JOB: &str = "nodekeeper: maintenance for r";
    const FOR_FAULT: &str = "nodekeeper: gpu.xid on 1: 1";
    const NO_GPU: &str = "gres/gpu count reported lower than configured (0 < 1)";
    const NOT_OWNED: DrainOwnership =
        DrainOwnership { by_job: false, for_fault: false, knows_quarantine: false };

    fn node(state: &str, reason: &str) -> SlurmNode {
        SlurmNode::from_sinfo(&format!("a|{state}|{reason}"), "a").unwrap()
    }

    fn back(is_ready: bool) -> DesiredState {
        DesiredState::InService { is_ready }
    }

    #[test]
    fn only_our_own_drain_is_rewritten_or_lifted() {
        let fault = DesiredState::DrainedForFault {
            fault: "gpu.xid on 1".into(),
            detail: "\"x\"\n2".into(),
        };
        let job = DesiredState::DrainedForJob("r".into());
        let drain = |reason: &str| Some(Update::Drain { reason: reason.into() });
        let cases = [
            ("MIXED", "", &job, drain(FOR_JOB)),
            ("IDLE", FOR_JOB, &job, drain(FOR_JOB)),
            ("ALLOCATED+POWERING_UP", "", &job, None),
            ("ALLOCATED+REBOOT_REQUESTED", "reboot requested", &job, drain(FOR_JOB)),
            ("IDLE+DRAIN", FOR_JOB, &fault, drain(r"nodekeeper: gpu.xid on 1: 'x'\n2")),
            ("IDLE+DRAIN", FOR_FAULT, &fault, None),
            ("IDLE+DRAIN", FOR_FAULT, &job, None),
            ("IDLE+DRAIN", "RMA", &fault, None),
            ("IDLE+DRAIN", "", &job, None),
            ("DOWN*", "Not responding", &fault, None),
            ("IDLE+DRAIN", "RMA", &back(true), None),
            ("IDLE+DRAIN", "", &back(true), None),
            ("IDLE+DRAIN", NO_GPU, &back(true), None),
            ("IDLE+DRAIN", RESUMED, &back(true), None),
            ("IDLE", "", &back(true), None),
            ("DOWN", FOR_JOB, &back(true), None),
            ("IDLE+DRAIN", FOR_FAULT, &back(false), None),
            ("IDLE+DRAIN", FOR_FAULT, &DesiredState::Unchanged, None),
            ("IDLE+DRAIN", FOR_FAULT, &back(true), Some(Update::Undrain)),
            ("IDLE+DRAIN+NOT_RESPONDING", FOR_FAULT, &back(true), None),
            ("MIXED+DRAIN+REBOOT_REQUESTED", FOR_FAULT, &back(true), Some(Update::Undrain)),
            ("DOWN+DRAIN", FOR_JOB, &back(false), Some(Update::Resume)),
            ("DOWN+DRAIN+REBOOT_ISSUED", FOR_JOB, &back(true), None),
        ];
        for (state, reason, desired, expected) in cases {
            let update = update(desired, &node(state, reason), None, NOT_OWNED);
            assert_eq!(update, expected, "{state} {reason} {desired:?}");
        }
    }

    #[test]
    fn only_the_drain_of_a_failed_prolog_is_claimed() {
        for (state, reason, is_claimed) in [
            ("IDLE+DRAIN", PROLOG_ERROR, true),
            ("IDLE+DRAIN", RESUMED, true),
            ("IDLE", PROLOG_ERROR, false),
            ("IDLE+DRAIN", "RMA", false),
        ] {
            assert_eq!(claim_prolog_drain(&node(state, reason)).is_some(), is_claimed, "{reason}");
        }
    }

    #[test]
    fn the_journal_decides_where_slurm_has_written_the_reason() {
        let by_job = DrainOwnership { by_job: true, for_fault: false, knows_quarantine: false };
        let for_fault = DrainOwnership { by_job: false, for_fault: true, knows_quarantine: false };
        let cases = [
            ("IDLE+DRAIN", NO_GPU, by_job, Some(Purpose::Job)),
            ("IDLE+DRAIN", NO_GPU, for_fault, Some(Purpose::Fault)),
            ("IDLE+DRAIN", "RMA", by_job, None),
            ("IDLE+DRAIN+INVALID_REG", RESUMED, by_job, Some(Purpose::Job)),
            ("DOWN", FOR_JOB, by_job, Some(Purpose::Job)),
            ("DOWN", "Not responding", by_job, Some(Purpose::Job)),
            ("DOWN", "Not responding", for_fault, None),
            ("DOWN", FOR_FAULT, for_fault, None),
            ("DOWN", &format!("{FOR_JOB} : reboot issued : reboot complete"), by_job, None),
            ("IDLE", FOR_JOB, by_job, None),
        ];
        for (state, reason, owned, expected) in cases {
            assert_eq!(our_drain(&node(state, reason), owned), expected, "{state} {reason}");
        }
    }
}
