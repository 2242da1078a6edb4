//! What `agent slurm-check` does as a Prolog or an Epilog.
//!
//! Slurm drains a node whose Prolog fails, and no cap applies to that. So a Prolog refuses a job only
//! where the daemon would drain the node too, and drains it first so that the reason is ours.

use super::slurm::{self, DesiredState};
use super::slurm_drain;
use crate::health::summary::Health;
use crate::job::journal::Journal;

/// A program that slurmd runs on each of a job's nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Script {
    Prolog,
    Epilog,
}

impl Script {
    /// Reads `SLURM_SCRIPT_CONTEXT`. Its other values are for scripts that run as the job's user or
    /// beside slurmctld.
    pub fn from_context(context: &str) -> Option<Self> {
        match context {
            "prolog_slurmd" => Some(Self::Prolog),
            "epilog_slurmd" => Some(Self::Epilog),
            _ => None,
        }
    }
}

/// How the controller's cap on drains stands for this host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cap {
    /// The host has no controller.
    Absent,
    /// The daemon asks for room when it finds a fault, and has not been refused.
    Open,
    /// The daemon has been refused, or there is none that would ask.
    Closed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// Nothing is known against the node, so Slurm need not be called.
    Usable,
    /// The node must take no job.
    Drain(DesiredState),
    /// The node is faulty, and its daemon may yet be allowed to drain it.
    AwaitRoom,
    /// The node is faulty, and stays in service under the cap.
    NoRoom,
}

/// `journal` is `None` if it cannot be read.
pub fn decide(health: &Health, journal: Option<&Journal>, cap: Cap) -> Decision {
    let quarantine = journal.and_then(|journal| journal.quarantine.in_force());
    let job = journal.and_then(slurm_drain::job_under_way);
    let desired = slurm::desired_state(quarantine, Some(health), true, job);
    if !desired.is_drain() {
        return Decision::Usable;
    }
    // The daemon notes its drain in the journal, and that shows that it had permission.
    let has_room = journal.is_some_and(|journal| journal.drain_ownership().for_fault);
    if cap == Cap::Absent || has_room || !desired.is_automatic_drain() {
        return Decision::Drain(desired);
    }
    match job {
        // A job's drain counts against the budget instead.
        Some(rollout) => Decision::Drain(DesiredState::DrainedForJob(rollout.to_owned())),
        None if cap == Cap::Open && journal.is_some() => Decision::AwaitRoom,
        None => Decision::NoRoom,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::author::Author;
    use crate::model::check::Check;
    use crate::model::finding::{Action, Finding, Verdict};
    use crate::model::quarantine::{self, Decisions, Source};

    const CAPS: [Cap; 3] = [Cap::Absent, Cap::Open, Cap::Closed];

    fn unknown() -> Health {
        Health::unknown(Check::AgentStarting, "not yet")
    }

    fn faulty() -> Health {
        let fault = Finding::fatal(Check::Custom("site".into()), Action::Inspect, "bad");
        Health { verdict: Verdict::NotReady, findings: vec![fault], ..unknown() }
    }

    fn quarantined(source: Source) -> Journal {
        let decision = quarantine::Decision::new(1, true, Author::agent("x"), Timestamp::MIN);
        let mut journal = Journal::default();
        journal.quarantine.decisions = Decisions::default().with(source, decision);
        journal
    }

    #[test]
    fn only_slurmds_own_scripts_are_recognised() {
        let contexts = ["prolog_slurmd", "epilog_slurmd", "prolog_task", "prolog_slurmctld", ""];
        let expected = [Some(Script::Prolog), Some(Script::Epilog), None, None, None];
        assert_eq!(contexts.map(Script::from_context), expected);
    }

    #[test]
    fn a_ready_or_unknown_node_is_usable_even_with_no_journal() {
        let ready = Health { verdict: Verdict::Ready, findings: Vec::new(), ..unknown() };
        for health in [ready, unknown()] {
            for journal in [Some(&Journal::default()), None] {
                assert_eq!(
                    CAPS.map(|cap| decide(&health, journal, cap)),
                    [const { Decision::Usable }; 3]
                );
            }
        }
    }

    #[test]
    fn under_a_controller_a_fault_drains_only_once_the_daemon_has_drained_for_it() {
        let fault =
            DesiredState::DrainedForFault { fault: "custom.site".into(), detail: "bad".into() };
        let drain = || Decision::Drain(fault.clone());
        let decide = |journal| CAPS.map(|cap| decide(&faulty(), journal, cap));
        let (new, drained) =
            (Journal::default(), Journal { slurm_fault_drain: true, ..Journal::default() });
        assert_eq!(decide(Some(&new)), [drain(), Decision::AwaitRoom, Decision::NoRoom]);
        assert_eq!(decide(Some(&drained)), [drain(), drain(), drain()]);
        assert_eq!(decide(None), [drain(), Decision::NoRoom, Decision::NoRoom]);
    }

    #[test]
    fn the_cap_applies_to_the_nodes_own_quarantine_and_not_to_an_operators() {
        let decide = |source| decide(&unknown(), Some(&quarantined(source)), Cap::Closed);
        assert!(matches!(decide(Source::Operator), Decision::Drain(DesiredState::Quarantined(_))));
        assert_eq!(decide(Source::Automatic), Decision::NoRoom);
    }
}
