//! The text of each [`Reason`].
//!
//! A reason's text is a whole statement that starts in lower case, because statuses embed it, as in
//! `gpu-07 is blocked: its agent is silent`.

use std::fmt;
use std::time::Duration;

use super::{BusyDomain, Displacement, Holders, JobFailure, Limit, NotBack, Reason, Scope, Stop};
use crate::planner::drain::report::Drained;
use crate::text::{brief, count, join};

impl fmt::Display for Reason {
    #[expect(clippy::too_many_lines, reason = "one match has the text of every reason")]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ignored { label } => write!(f, "the node has the label {label}=true"),
            Self::UntoleratedTaint(taint) => write!(f, "the taint {taint} is not tolerated"),
            Self::OtherTool(tool) => write!(f, "{tool} has work under way on the node"),
            Self::OnHold(hold) => write!(f, "the node is on hold {hold}"),
            Self::Quarantined { node, quarantine } => write!(
                f,
                "the node is quarantined {quarantine}; once it is fit, run `agent fleet release {node}`"
            ),
            Self::Cordoned { node } => write!(
                f,
                "someone else has cordoned the node, and the Rollout has skipCordoned; once they are done, run `kubectl uncordon {node}`"
            ),
            Self::DrainedInSlurm => f.write_str(
                "someone else has the node drained or down in Slurm, and the Rollout has skipCordoned; once they are done, resume it with `scontrol update`",
            ),
            Self::NoAgent => f.write_str("no agent has reported from the node"),
            Self::AgentSilent => f.write_str("its agent is silent"),
            Self::MaintenanceDisabled => {
                f.write_str("its agent has maintenance.enabled set to false")
            }
            Self::PackageOwned { package, owner } => {
                write!(f, "the older Rollout {owner} owns the package {package}, so this Rollout is blocked; edit {owner} instead, and delete this one")
            }
            Self::NeedsOperator { node, cause } => write!(
                f,
                "the node needs an operator: {cause}; see to it, and run `agent fleet accept {node}` or `agent fleet reboot {node} --reason TEXT`"
            ),
            Self::InvalidRollout { rollout, cause } => {
                write!(f, "the Rollout {rollout} does nothing until it is corrected: {cause}")
            }

            Self::Stopped { rollout, cause } => cause.describe(rollout, f),
            Self::Queued => f.write_str("the node is in the queue, waiting for its turn"),
            Self::BehindPreparingNode => {
                f.write_str("the node is in the queue, behind a node that is still preparing")
            }
            Self::HolderNotReported { node } => write!(
                f,
                "waiting for {node} to report: its NodeState was deleted, and its job may have failed"
            ),
            Self::OtherJob { rollout } => {
                write!(f, "the node must first finish its job for the Rollout {rollout}")
            }
            Self::OtherRolloutFirst { rollout } => {
                write!(f, "the Rollout {rollout} goes first on this node")
            }
            Self::Displaced { cause, until } => {
                write!(f, "the node lost its slot, and its next turn is at {until}: {cause}")
            }
            Self::Uninstall { until } => {
                write!(f, "an uninstall is under way, so no slot is granted until {until}")
            }
            Self::BatchNotEnded { batch, nodes } => write!(
                f,
                "waiting for the next batch: batch {batch}, of {}, has not ended",
                count(*nodes, "node")
            ),
            Self::Soak { batch, until } => {
                write!(f, "waiting for the next batch: batch {batch} soaks until {until}")
            }
            Self::Canaries { rollout, wait } => wait.describe(rollout, f),
            Self::Limit(limit) => limit.fmt(f),

            Self::WorkNotTakenUp => f.write_str("waiting for its agent to take up the work"),
            Self::Preparing => f.write_str("waiting for its prepare stage to end"),
            Self::Drain { progress, .. } => {
                write!(f, "waiting for the drain{}", drain_detail(progress.as_ref(), "is"))
            }
            Self::NotClaimed => f.write_str("waiting for its agent to claim the slot"),
            Self::NotReported => f.write_str("waiting for its agent to report"),
            Self::JobRunning => f.write_str("waiting for its job to end"),
            Self::Agent(wait) => write!(f, "waiting for {}", wait.waiting_for),
            Self::Returning { cause, .. } => write!(f, "waiting for {cause}"),
            Self::Releasing => f.write_str("waiting for its slot to be released"),
            Self::CordonKept { node, tool } => write!(
                f,
                "{tool} has work under way on the node, and relies on our cordon; let it finish, or run `kubectl uncordon {node}`"
            ),

            Self::JobFailed { node, failure } => failure.describe_retry(node, f),
            Self::HardwareLost { node, failure } => write!(
                f,
                "{failure}; it ends by itself once the hardware is back, so fix that or run `agent fleet reboot {node} --reason TEXT`"
            ),
            Self::RolloutDeleted { node, failure } => write!(
                f,
                "{failure}; its Rollout was deleted, so run `agent fleet abandon {node}` to verify the node as it is"
            ),
            Self::EditBlocked { failure, cause } => {
                write!(f, "{failure}; the edit does not reach the node, since {cause}")
            }
            Self::SoakFault { node, fault } => write!(
                f,
                "there is a new fault during the soak: {fault}; fix it, or if it is unrelated run `agent fleet quarantine {node} --reason TEXT`"
            ),
            Self::NodeDeleted { node } => {
                write!(f, "its Node was deleted; run `agent fleet set-aside {node}` to forget it")
            }
            Self::SilentTooLong { node, limit } => describe_silence(node, *limit, f),
            Self::Power(wait) => wait.fmt(f),
            Self::NotReturned { node, cause } => cause.describe_overdue(node, f),
            Self::BeingSetAside => f.write_str("the node is being set aside"),
            Self::SetAside(None) => f.write_str("the node is set aside"),
            Self::SetAside(Some(detail)) => write!(f, "the node is set aside; {detail}"),
        }
    }
}

fn describe_silence(node: &str, limit: Duration, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(
        f,
        "its agent has been silent for over {}; bring it back, or run `agent fleet set-aside {node}`",
        brief(limit)
    )
}

impl Stop {
    fn describe(self, rollout: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "the rollout is paused; run `agent fleet resume {rollout}`"),
            Self::Halted { failed, limit } => {
                write!(
                    f,
                    "the rollout is halted: {failed} failed or lost, and failureLimit is {limit}"
                )
            }
            Self::TooManyNodes { selected, limit } => {
                write!(f, "the rollout selects {selected} nodes, and the limit is {limit}")
            }
            Self::TooManyFailedSelfTests { failed, limit } => write!(
                f,
                "scheduled self-tests are stopped: {failed} nodes have failed theirs and the limit is {limit}, so the test itself may be wrong"
            ),
            Self::TooManyRepairs { wanted, limit } => write!(
                f,
                "repairs are stopped: {wanted} nodes want one and the limit is {limit}, which points to a bad probe or the fabric"
            ),
        }
    }
}

impl JobFailure {
    fn describe_retry(&self, node: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}; ")?;
        if self.is_of_step {
            write!(f, "read `agent fleet logs {node}`, ")?;
        }
        write!(f, "fix the cause and run `agent fleet retry {node}`")
    }
}

impl fmt::Display for JobFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (true, Some(statement)) = (self.is_of_step, &self.cause) {
            return f.write_str(statement);
        }
        write!(f, "the job failed in {}", self.stage)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

impl NotBack {
    fn describe_overdue(&self, node: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the node is verified, but is still waiting for {self}; ")?;
        match self {
            Self::Slurm(_) => {
                write!(
                    f,
                    "fix that and restart slurmd, or run `agent fleet reboot {node} --reason TEXT`"
                )
            }
            _ => write!(
                f,
                "if it is fine as it is, run `agent fleet return-to-service {node}`; if it needs a repair, a reboot or a rollback, run `agent fleet set-aside {node}`"
            ),
        }
    }
}

impl fmt::Display for NotBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "Kubernetes to lift the taint {taint}"),
            Self::NotReady => f.write_str("the Node to be Ready"),
            Self::EarlierBoot => f.write_str("the kubelet to report since the boot"),
            Self::FewerGpus { offered, before } => {
                write!(f, "the Node to offer its GPUs again: it has {offered}, and had {before}")
            }
            Self::Slurm(waiting_for) => f.write_str(waiting_for),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LedgerFull { limit } => write!(
                f,
                "the ledger is full: at most {limit} nodes may hold a slot or be set aside"
            ),
            Self::RolloutBudget { rollout, scope, limit, holders } => {
                write!(f, "the Rollout {rollout} allows {}", count(*limit, "slot"))?;
                match scope {
                    Scope::AllNodes => {}
                    Scope::Compartment(name) => write!(f, " in its compartment {name}")?,
                    Scope::OutsideCompartments => f.write_str(" outside its compartments")?,
                }
                write!(f, ", held by {holders}")
            }
            Self::DeletedRollout { holder } => {
                write!(f, "a Rollout that is deleted or not valid has one slot, held by {holder}")
            }
            Self::RequestSlot { holder } => write!(
                f,
                "the one slot for repairs and requested reboots outside a Budget is held by {holder}"
            ),
            Self::InvalidBudget { budget, cause } => {
                write!(f, "the Budget {budget} allows nothing until it is corrected: {cause}")
            }
            Self::WindowClosed { budget, opens } => {
                write!(f, "waiting for a window: the Budget {budget} opens at {opens}")
            }
            Self::WindowsNeverOverlap => {
                f.write_str("the windows of its Budgets are never all open at once")
            }
            Self::MaxSlots { budget, limit, holders } => {
                write!(f, "the Budget {budget} allows {}, held by {holders}", count(*limit, "slot"))
            }
            Self::MaxUnavailable { budget, limit, nodes } => write!(
                f,
                "the Budget {budget} is at maxUnavailable ({} of {limit}: {nodes})",
                nodes.total
            ),
            Self::DomainSlots { budget, limit, domain } => write!(
                f,
                "the Budget {budget} allows {} in a domain, and {domain}",
                count(*limit, "slot")
            ),
            Self::MaxDomains { budget, limit, domains } => write!(
                f,
                "the Budget {budget} allows {} at a time, and {}",
                count(*limit, "domain"),
                join(domains, "; ")
            ),
        }
    }
}

impl fmt::Display for Displacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(reason) => reason.fmt(f),
            Self::WindowClosed { budget } => {
                write!(f, "the window of the Budget {budget} has closed")
            }
            Self::BatchesRestarted => f.write_str("the batches have started afresh"),
            Self::RolledBack => f.write_str("the Rollout was rolled back"),
            Self::UnfitCanary => f.write_str("it is no longer fit to be a canary"),
            Self::NoLongerNeeded => f.write_str("it no longer needs the slot"),
            Self::DrainTimedOut { limit, progress } => {
                let detail = drain_detail(progress.as_ref(), "was");
                write!(f, "the drain did not end within {}{detail}", brief(*limit))
            }
            Self::ClaimTimedOut { limit, progress } => {
                let detail = drain_detail(progress.as_ref(), "was");
                write!(f, "its agent did not claim the slot within {}{detail}", brief(*limit))
            }
        }
    }
}

/// What holds up a drain, after a colon. `verb` gives the tense.
fn drain_detail(progress: Option<&Drained>, verb: &str) -> String {
    match progress {
        Some(Drained::Soon(pod)) => format!(": pod {pod} {verb} still there"),
        Some(Drained::Blocked(cause)) => format!(": {cause}"),
        Some(Drained::Yes) | None => String::new(),
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.names, if self.are_stuck { ", failed or lost" } else { "" })
    }
}

impl fmt::Display for BusyDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.holders.are_stuck { "pinned" } else { "held" };
        write!(f, "{} is {verb} by {}", self.name, self.holders)
    }
}
