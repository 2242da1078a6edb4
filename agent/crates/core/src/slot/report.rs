//! The status that the agent writes to its NodeState, and the condition that it writes to its Node.

use super::kubernetes::{self, Assignment};
use super::self_test;
use crate::health::summary::Health;
use crate::job::done;
use crate::job::journal::{Job, LocalState, Task};
use crate::job::slot_state::SlotState;
use crate::job::view::{PackageView, State, View};
use crate::job::wait::WaitReason;
use crate::model::condition::HardwareReady;
use crate::model::done::Presence;
use crate::model::finding::{Finding, Severity, Verdict};
use crate::model::node_state::{self, JobState, Status};
use crate::model::package::{IfKilled, Package, Stage};
use crate::model::time::Moment;

const FINDINGS_REPORTED: usize = 10;

/// What an agent reports from.
pub struct Agent<'a> {
    /// `None` while the journal is unusable.
    pub local: Option<&'a LocalState>,
    pub view: &'a View,
    /// `None` before the first probe.
    pub health: Option<&'a Health>,
    pub is_maintenance_enabled: bool,
    pub drains_itself: bool,
    /// `selfTest.newNodes`.
    pub tests_new_nodes: bool,
}

/// The status and the Node's condition as they should be now, apart from who reports them and when.
pub fn compose(agent: &Agent, assignment: &Assignment) -> (Status, Option<HardwareReady>) {
    let mut status = maintenance(agent.local, assignment, agent.is_maintenance_enabled);
    status.silence = None;
    status.drains_itself = agent.drains_itself;
    if agent.tests_new_nodes || status.self_test.is_some() {
        status.self_test.get_or_insert_default().new_nodes = agent.tests_new_nodes;
    }
    let is_drained = match agent.local {
        Some(local) => local.journal.drain_ownership().for_fault,
        None => status.drained_for_fault == Some(true),
    };
    status.drained_for_fault = agent.drains_itself.then_some(is_drained);
    status.drained_by_other = agent.drains_itself
        && agent
            .local
            .map_or(status.drained_by_other, |local| local.journal.slurm_drained_by_other);
    add_wait(&mut status, agent.view, assignment);
    let condition = add_health(&mut status, agent.health);
    (status, condition)
}

/// The maintenance part of the status. Writing a status with a new `claim` is what claims a grant,
/// and `under_way` is what makes the controller keep the slot.
///
/// `local` is `None` while the journal is unusable. Whatever this agent cannot vouch for stays as
/// it was last reported, so a lost journal frees no slot.
pub fn maintenance(local: Option<&LocalState>, assignment: &Assignment, enabled: bool) -> Status {
    let before = &assignment.reported;
    let quarantine = match local {
        Some(local) => local.journal.quarantine.decisions.clone().merged(&assignment.quarantine),
        None => assignment.quarantine.clone(),
    };
    let Some(local) = local.filter(|local| !assignment.shows_lost_journal(local)) else {
        let cause = Some("the node's journal is lost or unusable".to_owned());
        let job =
            before.job.clone().map(|job| node_state::Job { state: JobState::Failed, cause, ..job });
        return Status { job, request: None, quarantine, ..before.clone() };
    };
    let journal = &local.journal;
    let slot = SlotState::of(journal);
    let (claim, claims_slot) = match slot {
        SlotState::Claimed(number) | SlotState::Held(number) => (number, true),
        SlotState::Claiming(number) | SlotState::Reclaiming(number)
            if before.claim == number || assignment.claimable(local) == Some(number) =>
        {
            (number, true)
        }
        // A closed number is reported too, so that a rebuilt ledger does not offer it again.
        SlotState::Released(number) | SlotState::SetAside(number) => (number, false),
        SlotState::Free
        | SlotState::HeldAlone
        | SlotState::Claiming(_)
        | SlotState::Reclaiming(_) => (before.claim, false),
    };
    let job = journal.job.as_ref().map(|job| node_state::Job {
        rollout: job.rollout.to_string(),
        id: assignment.work_of(local, job).map(|assigned| assigned.id.clone()),
        state: job_state(local, job, claims_slot, enabled),
        stage: job.current().map_or(Stage::Verify, |task| task.stage).to_string(),
        drains: job.drains(),
        cause: job.failure().map(|failure| failure.detail.clone()),
        step: job.failure().and_then(|failure| failure.step).map(|step| step.0),
        reboots: job.failure().is_some() && job.requested_reboot().is_some(),
        holds_if_killed: Some(holds_if_killed(local, job)),
        reboot_asked_in: (job.current())
            .filter(|task| task.asked_for_reboot() && task.failure().is_none())
            .map(|_| job.boot.0.clone()),
        resumes_alone: job.owns_slurm_drain
            && !journal.grant.is_some_and(|grant| grant.power_cycles),
    });
    Status {
        claim,
        under_way: claims_slot || slot.has_begun(),
        watch_only: !enabled,
        request: journal.requests.open.as_ref().map(|request| node_state::Request {
            rollout: request.name().into(),
            reason: request.reason.clone(),
            waits: request.waits_for.is_some(),
        }),
        needs_person: journal.requests.needs_person.clone(),
        hold: journal.hold.clone(),
        quarantine,
        job,
        self_test: self_test::status(journal, before.self_test.as_deref()),
        packages: View::of(journal).packages.iter().map(|view| package(local, view)).collect(),
        ..before.clone()
    }
}

/// Only the tasks show an `ifKilled: hold` that came with a package's `source`, and only the document
/// shows one on a package that has no script to run.
fn holds_if_killed(local: &LocalState, job: &Job) -> bool {
    let document = local.documents.get(&job.revision);
    let mut packages = document.iter().flat_map(|rollout| &rollout.packages);
    job.tasks.iter().any(Task::holds_if_killed)
        || packages.any(|package| package.if_killed == IfKilled::Hold)
}

fn job_state(local: &LocalState, job: &Job, claims_slot: bool, enabled: bool) -> JobState {
    if !claims_slot && kubernetes::needs_grant(local) && (enabled || job.has_begun()) {
        JobState::NeedsSlot
    } else if job.failure().is_some() {
        JobState::Failed
    } else if claims_slot || job.has_begun() {
        JobState::Running
    } else {
        JobState::Preparing
    }
}

fn package(local: &LocalState, view: &PackageView) -> node_state::Package {
    let installed = local.journal.installed.get(&view.name);
    node_state::Package {
        installed: installed.map(|installed| installed.version.to_string()),
        settings: match done::presence(local, &view.name, Package::settings_digest) {
            Presence::Verified { settings, .. } => Some(settings),
            Presence::Absent | Presence::Unsettled => None,
        },
        rollout: view.rollout.to_string(),
        name: view.name.to_string(),
        version: view.version.to_string(),
        stage: view.stage.to_string(),
        state: view.state.to_string(),
        reason: view.reason.map(|reason| reason.to_string()),
        failed: view.failed,
    }
}

/// Copies what the agent is waiting for from `agent status` into the status.
fn add_wait(status: &mut Status, view: &View, assignment: &Assignment) {
    // The controller knows better why a node has no slot, unless the node is draining itself.
    let is_draining = status.drains_itself && assignment.grant.is_some();
    let is_ours_to_say = is_draining || status.job_in(JobState::NeedsSlot).is_none();
    let (text, code, until) = if is_ours_to_say && view.waiting_for.is_some() {
        (view.waiting_for.clone(), view.waiting_code, view.waiting_until)
    } else if let Some(rollout) = assignment.unreadable.clone() {
        let reason = WaitReason::AgentTooOld { rollout };
        (Some(reason.to_string()), Some(reason.code()), None)
    } else {
        (None, None, None)
    };
    status.waiting_for = text;
    status.waiting_code = code;
    status.waiting_until = until.map(Moment::rounded_down);
}

/// Fills in the health part of the status, and returns the Node's condition. Before the first probe
/// it returns `None`, and what was last reported stands.
///
/// A draining job pauses and resumes the GPU probes as it goes. The cluster sees one steady
/// `unknown` instead, which saves a write at each change and claims nothing that was not seen.
fn add_health(status: &mut Status, health: Option<&Health>) -> Option<HardwareReady> {
    if let Some(health) = health {
        // While a job pauses the GPU probes, the driver is not known to have changed.
        if health.driver_version.is_some() || !status.under_way {
            status.driver_version.clone_from(&health.driver_version);
        }
        status.kernel_version = health.host.as_ref().and_then(|host| host.kernel.clone());
    }
    let findings = health.map(|health| worst_findings(health, status)).unwrap_or_default();
    let worst = findings.first().map(ToString::to_string).unwrap_or_default();
    let in_maintenance = status.under_way && status.job.as_ref().is_some_and(|job| job.drains);
    let (verdict, findings, reason, message) = match health.map(|health| health.verdict) {
        Some(Verdict::NotReady) => (Verdict::NotReady, findings, "HardwareFault", worst),
        _ if in_maintenance => {
            (Verdict::Unknown, Vec::new(), "Maintenance", "not verified until the job ends".into())
        }
        Some(Verdict::Unknown) => (Verdict::Unknown, findings, "HardwareUnreadable", worst),
        Some(Verdict::Ready) => {
            (Verdict::Ready, findings, "HardwareReady", "every check passes".into())
        }
        None => return None,
    };
    status.health = Some(node_state::Health { verdict, findings });
    Some(HardwareReady { verdict, reason: reason.into(), message })
}

/// Keeps the stored findings if only their messages differ: a new count is not worth a write.
fn worst_findings(health: &Health, stored: &Status) -> Vec<Finding> {
    let notable = health.findings.iter().filter(|finding| finding.severity != Severity::Info);
    let findings: Vec<_> = notable.take(FINDINGS_REPORTED).cloned().collect();
    match &stored.health {
        Some(stored)
            if stored
                .findings
                .iter()
                .map(Finding::identity)
                .eq(findings.iter().map(Finding::identity)) =>
        {
            stored.findings.clone()
        }
        _ => findings,
    }
}

/// Whether the two differ in nothing but their warnings, on which no plan depends.
pub fn only_warnings_differ(before: &Status, after: &Status) -> bool {
    let without_warnings = |status: &Status| {
        let mut status = status.clone();
        if let Some(health) = &mut status.health {
            health.findings.retain(|finding| finding.severity != Severity::Warning);
        }
        status
    };
    before != after && without_warnings(before) == without_warnings(after)
}

/// Whether the controller or a watching operator needs the change now. Any other change can wait a
/// little, so that a run of quick stages costs one write.
pub fn is_urgent(before: &Status, after: &Status) -> bool {
    fn job(status: &Status) -> Option<(&str, Option<&str>, JobState, bool, bool)> {
        let job = status.job.as_ref().filter(|job| job.state != JobState::Preparing)?;
        Some((&job.rollout, job.id.as_deref(), job.state, job.drains, job.reboots))
    }
    fn verified(status: &Status) -> impl Iterator<Item = &node_state::Package> {
        status.packages.iter().filter(|package| package.settings.is_some())
    }
    let verdict = |status: &Status| status.health.as_ref().map(|health| health.verdict);
    // A report that the node is about to reboot must get out before the node goes down.
    let is_erroring_or_interrupting = |package: &node_state::Package| {
        package.reason.is_some()
            || (package.stage == Stage::Interrupt.to_string()
                && package.state != State::Pending.to_string())
    };
    before.node_uid != after.node_uid
        || before.awaits_reboot() != after.awaits_reboot()
        || before.claim != after.claim
        || before.under_way != after.under_way
        || before.watch_only != after.watch_only
        || before.hold != after.hold
        || before.drained_by_other != after.drained_by_other
        || before.quarantine != after.quarantine
        || before.request != after.request
        || before.self_test != after.self_test
        || before.needs_person.is_some() != after.needs_person.is_some()
        || job(before) != job(after)
        || verdict(before) != verdict(after)
        || verified(before).ne(verified(after))
        || after.packages.iter().any(|package| {
            is_erroring_or_interrupting(package) && !before.packages.contains(package)
        })
}
