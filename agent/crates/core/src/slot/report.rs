//! What the agent tells the cluster. Pure.

use super::kubernetes::{self, Assignment};
use crate::health::summary::Health;
use crate::job::journal::{GrantState, Job, LocalState};
use crate::job::view::{PackageView, View};
use crate::model::condition::HardwareReady;
use crate::model::finding::{Finding, Severity, Verdict};
use crate::model::node_state::{self, JobState, Status};
use crate::model::package::{Package, Stage};

const FINDINGS_REPORTED: usize = 10;

/// The maintenance part of the status. If it has a new `claim`, writing it is the claim.
///
/// Whatever this agent cannot vouch for stays as it was last reported.
pub fn maintenance(local: Option<&LocalState>, assignment: &Assignment, enabled: bool) -> Status {
    let before = &assignment.reported;
    let Some(local) = local.filter(|local| !assignment.outlived_journal(local)) else {
        let cause = Some("its journal is lost or unusable".to_owned());
        let job =
            before.job.clone().map(|job| node_state::Job { state: JobState::Failed, cause, ..job });
        return Status { job, request: None, ..before.clone() };
    };
    let journal = &local.journal;
    let claimed = journal.grant.filter(|grant| match grant.state {
        GrantState::Wanted => {
            before.claim == grant.number || assignment.claimable(local) == Some(grant.number)
        }
        GrantState::Claimed => true,
        GrantState::Closed => false,
    });

    let job = journal.job.as_ref().map(|job| node_state::Job {
        rollout: job.rollout.to_string(),
        id: assignment.item_of(local, job).map(|item| item.id.clone()),
        state: job_state(local, job, claimed.is_some(), enabled),
        stage: job.current().map_or(Stage::Verify, |task| task.stage).to_string(),
        drains: job.drains,
        cause: job.failure().map(|fault| fault.detail.clone()),
    });
    Status {
        // A closed number is told too, so that a new ledger does not offer it again.
        claim: claimed
            .or(journal.grant.filter(|it| it.state == GrantState::Closed))
            .map_or(before.claim, |grant| grant.number),
        watch_only: !enabled,
        under_way: claimed.is_some() || journal.has_begun(),
        request: journal.petitions.open.as_ref().map(|it| node_state::Request {
            rollout: it.name().into(),
            reason: it.reason.clone(),
            waits: it.waits_for.is_some(),
        }),
        needs_person: journal.petitions.needs_person.clone(),
        hold: journal.hold.clone(),
        job,
        packages: View::of(journal).packages.iter().map(|it| package(local, it)).collect(),
        ..before.clone()
    }
}

fn job_state(local: &LocalState, job: &Job, claimed: bool, enabled: bool) -> JobState {
    if job.failure().is_some() {
        JobState::Failed
    } else if !claimed && kubernetes::needs_slot(local) && (enabled || job.slot.is_some()) {
        JobState::NeedsSlot
    } else if claimed || job.slot.is_some() {
        JobState::Running
    } else {
        JobState::Preparing
    }
}

fn package(local: &LocalState, view: &PackageView) -> node_state::Package {
    let journal = &local.journal;
    let is_in_job = journal.job.iter().flat_map(|job| &job.targets).any(|it| it.name == view.name);
    let settled = journal
        .installed
        .get(&view.name)
        .filter(|_| !is_in_job && !journal.unsettled.contains_key(&view.name));
    node_state::Package {
        installed: journal.installed.get(&view.name).map(|it| it.version.to_string()),
        settings: settled
            .and_then(|it| local.package(it.revision, &view.name))
            .map(Package::settings_digest),
        rollout: view.rollout.to_string(),
        name: view.name.to_string(),
        version: view.version.to_string(),
        stage: view.stage.to_string(),
        state: view.state.to_string(),
        reason: view.reason.map(|reason| reason.to_string()),
        failed: view.failed,
    }
}

/// `None` before the first probe, when the last word should stand.
///
/// A draining job pauses and resumes the GPU probes as it goes. The cluster sees one steady
/// `unknown` instead, which saves a write at each turn and claims nothing that was not seen.
pub fn health(
    health: Option<&Health>,
    before: Option<&node_state::Health>,
    in_maintenance: bool,
) -> Option<(node_state::Health, HardwareReady)> {
    let faults =
        health.iter().flat_map(|it| &it.findings).filter(|it| it.severity != Severity::Info);
    let mut findings: Vec<_> = faults.take(FINDINGS_REPORTED).cloned().collect();
    // A count or a temperature in a message is not worth a write.
    if let Some(same) = before.filter(|it| {
        it.findings.iter().map(Finding::identity).eq(findings.iter().map(Finding::identity))
    }) {
        findings.clone_from(&same.findings);
    }
    let worst = findings.first().map(ToString::to_string).unwrap_or_default();
    let (verdict, findings, reason, message) = match health.map(|it| it.verdict) {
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
    Some((
        node_state::Health { verdict, findings },
        HardwareReady { verdict, reason: reason.into(), message },
    ))
}

/// Whether the controller or a watching person needs the change now. The rest can wait a little,
/// so that a run of quick stages costs one write.
pub fn is_urgent(before: &Status, after: &Status) -> bool {
    let essentials = |status: &Status| {
        let job = status.job.as_ref().filter(|job| job.state != JobState::Preparing);
        let job = job.map(|job| (job.rollout.clone(), job.id.clone(), job.state, job.drains));
        let verdict = status.health.as_ref().map(|it| it.verdict);
        let settled: Vec<_> =
            status.packages.iter().filter(|it| it.settings.is_some()).cloned().collect();
        (
            status.node_uid.clone(),
            status.claim,
            status.under_way,
            (status.watch_only, status.hold.clone()),
            (status.request.clone(), status.needs_person.is_some()),
            settled,
            job,
            verdict,
        )
    };
    let is_notable = |it: &&node_state::Package| {
        it.reason.is_some() || (it.stage == "interrupt" && it.state != "pending")
    };
    essentials(before) != essentials(after)
        || after.packages.iter().filter(is_notable).any(|it| !before.packages.contains(it))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

/// The Events that a change of status deserves.
pub fn notices(before: &Status, after: &Status) -> Vec<Notice> {
    let mut notices = Vec::new();
    let mut note = |warning, reason, message| notices.push(Notice { warning, reason, message });
    let rollout =
        |status: &Status| status.job.as_ref().map(|job| job.rollout.clone()).unwrap_or_default();
    if after.claim > before.claim && after.under_way {
        note(
            false,
            "MaintenanceStarted",
            format!("Rollout {} began under grant {}", rollout(after), after.claim),
        );
    }
    if let Some(job) =
        after.job_in(JobState::Failed).filter(|_| before.job_in(JobState::Failed).is_none())
    {
        let cause = job.cause.as_deref().unwrap_or_default();
        note(
            true,
            "MaintenanceFailed",
            format!("Rollout {} failed at {}: {cause}", job.rollout, job.stage),
        );
    }
    if before.under_way && !after.under_way {
        note(
            false,
            "MaintenanceComplete",
            format!("Rollout {} is done and verified", rollout(before)),
        );
    }
    if let Some(why) = after.needs_person.as_ref().filter(|_| before.needs_person.is_none()) {
        note(true, "NeedsPerson", why.clone());
    }
    let fault = |status: &Status| {
        let health = status.health.as_ref().filter(|it| it.verdict == Verdict::NotReady)?;
        health.findings.first().map(ToString::to_string)
    };
    match (fault(before), fault(after)) {
        (None, Some(finding)) => note(true, "HardwareFault", finding),
        (Some(_), None) if after.health.as_ref().is_some_and(|it| it.verdict == Verdict::Ready) => {
            note(false, "HardwareReady", "every check passes again".into());
        }
        _ => {}
    }
    notices
}
