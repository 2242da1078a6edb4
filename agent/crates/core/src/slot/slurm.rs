//! What to tell Slurm about this node.
//!
//! A Slurm node has one `Reason`, and our prefix in it shows that a drain is ours. Slurm overwrites
//! that when slurmd registers with too little hardware, so a job also notes it in the journal.

use crate::health::summary::Health;
use crate::model::finding::Verdict;
use crate::text;

// Slurm stores these, and a later agent must recognise them.
const OUR_PREFIX: &str = "nodekeeper: ";
const JOB_PREFIX: &str = "nodekeeper: maintenance for ";

/// How slurmctld's own reasons for an invalid registration begin, in `validate_node_specs`.
const REGISTRATION_REASONS: [&str; 5] =
    ["gres/", "Low CPUs", "Low RealMemory", "Low TmpDisk", "Low socket"];

const MAX_REASON_CHARACTERS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DesiredState {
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
}

/// A node, as `scontrol show node` prints it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SlurmNode {
    /// The base state and its flags.
    states: Vec<String>,
    pub reason: String,
    /// The two times that slurmd last registered, in seconds since 1970.
    boot: Option<i64>,
    slurmd_start: Option<i64>,
}

/// Who has taken a node out of service, as far as its `Reason` tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Us,
    /// Slurm has refused a registration, and has overwritten any reason that was there.
    Registration,
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Update {
    Drain { reason: String },
    Resume,
}

/// `job` is the Rollout of a job that needs the node empty. `None` if nothing is known either way.
pub fn desired_state(
    health: Option<&Health>,
    is_settling: bool,
    job: Option<&str>,
) -> Option<DesiredState> {
    let fault = health.filter(|health| health.verdict == Verdict::NotReady).and_then(Health::worst);
    if let Some(fault) = fault {
        return Some(DesiredState::DrainedForFault {
            fault: fault.subject(),
            detail: fault.message.clone(),
        });
    }
    if let Some(rollout) = job {
        return Some(DesiredState::DrainedForJob(rollout.to_owned()));
    }
    let is_ready = health?.verdict == Verdict::Ready;
    (is_ready || !is_settling).then_some(DesiredState::InService { is_ready })
}

/// The `scontrol update` that is needed, if any. `boot` is when this host started, if that is known.
/// `owns_drain` says that the job has seen the node's drain to be ours.
pub fn update(
    desired: &DesiredState,
    node: &SlurmNode,
    boot: Option<i64>,
    owns_drain: bool,
) -> Option<Update> {
    let is_ours = node.cause() == Some(Cause::Us) || node.has_lost_our_reason(owns_drain);
    // We undo only what we did, so another's drain is neither lifted nor given our reason.
    if node.is_out() && !is_ours {
        return None;
    }
    let is_drained = is_ours && node.is("DRAIN");
    let reason = match desired {
        // If slurmd registered after the resume, Slurm would mark the node down for a reboot that
        // it had not asked for, under a reason that is not ours.
        DesiredState::InService { .. } => {
            let is_registered = boot.is_none_or(|boot| node.has_registered_since(boot));
            let can_resume = is_registered && !node.has_invalid_registration();
            return (node.is_due_back(desired, owns_drain) && can_resume).then_some(Update::Resume);
        }
        DesiredState::DrainedForJob(_) if is_drained => return None,
        DesiredState::DrainedForJob(rollout) => format!("{JOB_PREFIX}{rollout}"),
        DesiredState::DrainedForFault { fault, detail } => {
            let start = as_reason(&format!("{OUR_PREFIX}{fault}: "));
            if is_drained && node.reason.starts_with(start.trim_end()) {
                return None;
            }
            start + detail
        }
    };
    Some(Update::Drain { reason: as_reason(&reason) })
}

/// Makes one short line with no double quote, since scontrol strips one from the end of a value.
fn as_reason(text: &str) -> String {
    text::printable(text).replace('"', "'").chars().take(MAX_REASON_CHARACTERS).collect()
}

impl SlurmNode {
    /// Slurm reads `ALL` and `gpu[1-8]` as many nodes, so the answer must be about `name` itself.
    pub fn parse(shown: &str, name: &str) -> Result<Self, String> {
        let line = |key| shown.lines().find_map(|line| line.trim_start().strip_prefix(key));
        let word = |key| line(key).and_then(|rest: &str| rest.split_whitespace().next());
        let time =
            |key| shown.split_whitespace().find_map(|word| word.strip_prefix(key))?.parse().ok();
        let (Some(state), true) = (word("State="), word("NodeName=") == Some(name)) else {
            return Err(format!("scontrol did not show the state of {name}"));
        };
        let without_mark =
            |state: &str| state.trim_end_matches(|c: char| !c.is_ascii_alphabetic()).to_owned();
        Ok(Self {
            boot: time("BootTime="),
            slurmd_start: time("SlurmdStartTime="),
            states: state.split('+').map(without_mark).collect(),
            reason: line("Reason=").unwrap_or_default().to_owned(),
        })
    }

    fn is(&self, wanted: &str) -> bool {
        self.states.iter().any(|state| state == wanted)
    }

    /// Whether no new job can start on the node, whoever took it out of service.
    pub fn is_out(&self) -> bool {
        ["DRAIN", "DOWN", "FAIL"].iter().any(|state| self.is(state))
    }

    /// `None` for a node that is in service, which may still show an old reason.
    pub fn cause(&self) -> Option<Cause> {
        if !self.is_out() {
            None
        } else if self.reason.starts_with(OUR_PREFIX) {
            Some(Cause::Us)
        } else if REGISTRATION_REASONS.iter().any(|start| self.reason.starts_with(start)) {
            Some(Cause::Registration)
        } else {
            Some(Cause::Other)
        }
    }

    pub fn has_lost_our_reason(&self, owns_drain: bool) -> bool {
        owns_drain && self.cause() == Some(Cause::Registration)
    }

    /// Slurm refuses to resume such a node until slurmd has registered again.
    pub fn has_invalid_registration(&self) -> bool {
        self.is("INVALID_REG")
    }

    /// Whether we took the node out of service, and now want it back.
    pub fn is_due_back(&self, desired: &DesiredState, owns_drain: bool) -> bool {
        let DesiredState::InService { is_ready } = desired else { return false };
        self.has_lost_our_reason(owns_drain)
            || (self.cause() == Some(Cause::Us) && (*is_ready || self.is_drained_for_job()))
    }

    /// Either of Slurm's two times will do. This host's clock may have been stepped since slurmd
    /// started, and `BootTime` is by slurmctld's clock.
    fn has_registered_since(&self, boot: i64) -> bool {
        const CLOCK_SKEW_SECONDS: i64 = 30;
        self.slurmd_start >= Some(boot)
            || self.boot >= Some(boot.saturating_sub(CLOCK_SKEW_SECONDS))
    }

    pub fn is_busy(&self) -> bool {
        ["ALLOCATED", "MIXED", "COMPLETING"].iter().any(|state| self.is(state))
    }

    pub fn is_drained_for_job(&self) -> bool {
        self.is_out() && self.reason.starts_with(JOB_PREFIX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(state: &str, reason: &str) -> SlurmNode {
        let reason =
            if reason.is_empty() { String::new() } else { format!("   Reason={reason}\n") };
        let shown = format!("NodeName=a Arch=x86_64\n   State={state} ThreadsPerCore=1\n{reason}");
        SlurmNode::parse(&shown, "a").unwrap()
    }

    #[test]
    fn only_our_own_drain_is_rewritten_or_lifted() {
        let fault = DesiredState::DrainedForFault {
            fault: "gpu.xid on 1".into(),
            detail: "\"x\"\n2".into(),
        };
        let (job, back) = (DesiredState::DrainedForJob("r".into()), |is_ready| {
            DesiredState::InService { is_ready }
        });
        let drain = |reason: &str| Some(Update::Drain { reason: reason.into() });
        let (for_job, for_fault) = ("nodekeeper: maintenance for r", "nodekeeper: gpu.xid on 1: 1");
        let cases = [
            ("MIXED", "", &job, drain(for_job)),
            ("IDLE+DRAIN", for_job, &fault, drain(r"nodekeeper: gpu.xid on 1: 'x'\n2")),
            ("IDLE+DRAIN", for_fault, &fault, None),
            ("IDLE+DRAIN", for_fault, &job, None),
            ("DOWN", for_job, &job, drain(for_job)),
            ("IDLE+DRAIN", "RMA", &fault, None),
            ("IDLE+DRAIN", "", &job, None),
            ("DOWN*", "Not responding", &fault, None),
            ("IDLE+DRAIN", "RMA", &back(true), None),
            ("IDLE+DRAIN", "", &back(true), None),
            ("IDLE", "", &back(true), None),
            ("IDLE+DRAIN", for_fault, &back(false), None),
            ("IDLE+DRAIN", for_fault, &back(true), Some(Update::Resume)),
            ("DOWN+DRAIN", for_job, &back(false), Some(Update::Resume)),
        ];
        for (state, reason, desired, expected) in cases {
            assert_eq!(
                update(desired, &node(state, reason), None, false),
                expected,
                "{state} {reason} {desired:?}"
            );
        }
    }

    #[test]
    fn an_answer_about_another_node_is_no_answer() {
        assert!(SlurmNode::parse("NodeName=a\n State=IDLE\n", "ALL").is_err());
        assert!(SlurmNode::parse("NodeName=a\n", "a").is_err());
    }
}
