//! Decides what each of an operator's commands does to the journal, or why it is refused.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::dry_run::DryRun;
use super::journal::{FailureReason, Job, Journal, LocalState, QueueEntry};
use super::queue;
use super::self_tests::{ABORTED, Asked};
use super::settings::MaintenanceSettings;
use super::transition::Transition;
use crate::model::author::Author;
use crate::model::finding::Finding;
use crate::model::hold::Hold;
use crate::model::job_kind::JobKind;
use crate::model::names::Name;
use crate::model::quarantine::Source;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};
use crate::text;

const REBOOT_HAS_BEGUN: &str = "the reboot has begun, so it cannot be cancelled";

/// Why a command was refused. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CommandError {
    /// The command itself is wrong.
    #[error("{0}")]
    Usage(String),
    /// The command cannot be carried out now.
    #[error("{0}")]
    Unable(String),
}

/// Checks a Rollout that came over the socket, which need not have come from our own parser.
pub fn validate(rollout: &Rollout) -> Result<(), CommandError> {
    let mut names = rollout.packages.iter().map(|package| &package.name).chain([&rollout.name]);
    if let Some(name) = names.find(|name| JobKind::of(name).is_requested_by_node()) {
        let cause = format!("the name `{name}` is kept for the node's own jobs; choose another");
        return Err(CommandError::Usage(cause));
    }
    rollout.validate().map_err(|error| CommandError::Usage(format!("{}: {error}", rollout.name)))
}

/// Queues each Rollout that is not already queued, running or done, and says what it will do.
pub fn submit(
    local: &mut LocalState,
    rollouts: Vec<Rollout>,
    may_interrupt: bool,
    boot: &BootId,
    now: Now,
) -> Vec<DryRun> {
    // Applying the failed Rollout again, unchanged, is not an answer to its failure.
    let mut after_failure_of =
        local.journal.failed_job().map(|job| job.revision).filter(|failed| {
            !local.documents.get(failed).is_some_and(|document| rollouts.contains(document))
        });
    let mut dry_runs = Vec::new();
    for rollout in rollouts {
        let (before, name) = (local.clone(), rollout.name.clone());
        let revision = queue::enqueue(local, rollout, may_interrupt, after_failure_of);
        // An operator has asked for this revision, so it no longer waits for a cluster.
        local.journal.coordinated.remove(&revision);
        let mut played = local.clone();
        let mut dry_run = DryRun::play(&mut played, name, revision, boot, now);
        if changes_nothing(&before.journal, &played.journal) {
            *local = before;
        } else {
            dry_run.revision = Some(revision);
        }
        if dry_run.takes_over.is_some() {
            after_failure_of = None;
        }
        dry_runs.push(dry_run);
    }
    dry_runs
}

/// Whether an idle node would run no job, and every package would keep its owner.
fn changes_nothing(before: &Journal, after: &Journal) -> bool {
    before.is_idle()
        && after.job.is_none()
        && before.installed.iter().all(|(name, old)| {
            after.installed.get(name).is_some_and(|new| new.rollout == old.rollout)
        })
}

/// Whether this node may do what the dry runs show. `resumes` says that earlier jobs are stopped,
/// and would go on only because of this command, so that their interrupts need permission too.
pub fn admit(
    dry_runs: &[DryRun],
    may_interrupt: bool,
    resumes: bool,
    settings: &MaintenanceSettings,
) -> Result<(), CommandError> {
    require_enabled(settings)?;
    if may_interrupt {
        return Ok(());
    }
    let refuse =
        |cause| Err(CommandError::Usage(format!("{cause}; pass --allow-interrupt to let it")));
    for DryRun { rollout, stages, interrupts, behind, .. } in dry_runs {
        if *interrupts {
            let how = text::join(stages.iter().filter_map(|stage| stage.interrupt.as_ref()), "; ");
            return refuse(format!("{rollout} would interrupt this node ({how})"));
        }
        if resumes && let Some(earlier) = behind.iter().find(|job| job.interrupts) {
            return refuse(format!(
                "the unfinished job of {} would resume first, and interrupt this node",
                earlier.rollout
            ));
        }
    }
    Ok(())
}

pub fn retry(journal: &Journal) -> Result<Transition, CommandError> {
    match &journal.job {
        Some(job) if job.failure().is_some() => Ok(Transition::Retry),
        Some(job) => Err(unable(format!("the job of {} has not failed", job.rollout))),
        None => Err(unable("there is no failed job to retry")),
    }
}

pub fn abort(journal: &Journal) -> Result<Transition, CommandError> {
    match &journal.job {
        Some(job) if !job.has_begun() && job.running.is_none() && job.failure().is_some() => {
            Ok(Transition::Drop)
        }
        Some(_) => Ok(Transition::Abort),
        None => Err(unable("there is no job to abort")),
    }
}

/// What `agent abort` does to a self-test that is still waiting to become a job, with its name.
pub fn call_off_self_test(journal: &Journal) -> Option<(Name, Transition)> {
    let request = journal.requests.open.as_ref().filter(|open| open.kind().is_self_test())?;
    let call_off = Transition::CallOffSelfTest { cause: ABORTED.into() };
    journal.job.is_none().then_some((request.rollout()?.name, call_off))
}

/// Asks for a self-test under a slot and a drain.
pub fn self_test(
    journal: &Journal,
    author: Author,
    settings: &MaintenanceSettings,
) -> Result<Transition, CommandError> {
    require_enabled(settings)?;
    if let Some(job) = journal.failed_job() {
        return Err(unable(format!(
            "the failed job of {} would keep it waiting; `agent status` says what to do",
            job.rollout
        )));
    }
    let asked = Asked { author, cluster_request: None, is_for_new_node: false };
    Ok(Transition::RequestSelfTest(asked.into()))
}

/// The queued Rollout that `agent abort` drops on a quarantined node with no job.
pub fn awaiting_release(journal: &Journal) -> Option<&QueueEntry> {
    journal
        .queue
        .first()
        .filter(|_| journal.job.is_none() && journal.quarantine.in_force().is_some())
}

/// `None` ends the hold.
pub fn hold(journal: &Journal, hold: Option<Hold>) -> Result<Transition, CommandError> {
    if hold.is_none() && journal.hold.is_none() {
        return Err(unable("there is no hold on this node"));
    }
    Ok(Transition::Hold(hold))
}

pub fn quarantine(journal: &Journal, author: Author, now: Timestamp) -> Transition {
    let state = &journal.quarantine;
    let decisions = state.decisions.clone().quarantined(Source::Operator, author, now);
    Transition::Quarantine(state.with(decisions).into())
}

/// `fault` is what makes the verdict `not_ready`, unless the release is forced.
pub fn release(
    journal: &Journal,
    fault: Option<&Finding>,
    author: &Author,
    now: Timestamp,
) -> Result<Transition, CommandError> {
    let state = &journal.quarantine;
    if !state.decisions.has_any() {
        return Err(unable("this node is not quarantined"));
    }
    if let Some(fault) = fault {
        return Err(unable(format!(
            "this node is not ready: {fault}. Fix that first, or pass --force"
        )));
    }
    Ok(Transition::Quarantine(state.with(state.decisions.clone().released(author, now)).into()))
}

/// Ends the node's own quarantine, if it has one, now that an operator has accepted the hardware.
pub fn accept(journal: &Journal, author: Author, now: Timestamp) -> Option<Transition> {
    let state = &journal.quarantine;
    let decisions = state.decisions.clone().released_from(Source::Automatic, author, now);
    (decisions != state.decisions).then(|| Transition::Quarantine(state.with(decisions).into()))
}

/// With no `reason`, it cancels the request.
pub fn reboot(
    journal: &Journal,
    reason: Option<String>,
    settings: &MaintenanceSettings,
) -> Result<Transition, CommandError> {
    let Some(reason) = reason else { return cancel_reboot(journal) };
    require_enabled(settings)?;
    match journal.job.as_ref().filter(|job| job.may_be_stuck()) {
        Some(job) => reboot_in(job, &reason),
        None => Ok(Transition::RequestReboot { reason }),
    }
}

fn cancel_reboot(journal: &Journal) -> Result<Transition, CommandError> {
    let job = journal.job.as_ref();
    match job.and_then(Job::requested_reboot) {
        Some(task) if task.asked_for_reboot() => Err(unable(REBOOT_HAS_BEGUN)),
        Some(_) => Ok(Transition::CancelRebootInJob),
        None if job.is_some_and(|job| job.kind() == JobKind::Reboot && job.has_begun()) => {
            Err(unable(REBOOT_HAS_BEGUN))
        }
        None if journal.requests.reboot.is_none() => Err(unable("nobody has asked for a reboot")),
        None => Ok(Transition::CancelReboot),
    }
}

/// Puts a reboot into a job that is stuck, since one that was queued behind it would never run.
pub fn reboot_in(job: &Job, reason: &str) -> Result<Transition, CommandError> {
    let rollout = &job.rollout;
    if job.running.is_some() {
        Err(unable(format!("a step of {rollout} is still running; ask again once it has ended")))
    } else if job
        .current()
        .is_some_and(|task| task.asked_for_reboot() && !task.is_requested_reboot())
    {
        Err(unable(format!("the job of {rollout} stopped at its own reboot; run `agent retry`")))
    } else {
        Ok(Transition::RebootInJob { reason: reason.to_owned() })
    }
}

/// Lets a repair, a requested reboot or an abandoned job finish, though it has lost hardware or its
/// self-test could not tell. A job that has a Rollout is refused, since the Rollout can instead
/// be edited to say `verify: checks`, or `selfTest: false`.
pub fn accept_losses(journal: &Journal) -> Result<Transition, CommandError> {
    let has_no_rollout = |job: &&Job| job.kind().is_requested_by_node() || job.targets.is_empty();
    let has_failed_verify = |job: &&Job| {
        job.failure().is_some_and(|failure| failure.reason == FailureReason::Hardware)
            || (job.halt.is_none() && job.has_failed_self_test())
    };
    match journal.job.as_ref().filter(has_no_rollout).filter(has_failed_verify) {
        Some(_) => Ok(Transition::ForgetBaseline),
        None => Err(unable("no repair or requested reboot is waiting for hardware")),
    }
}

fn require_enabled(settings: &MaintenanceSettings) -> Result<(), CommandError> {
    if settings.enabled {
        return Ok(());
    }
    Err(CommandError::Usage("this node only watches: `maintenance.enabled` is false".into()))
}

fn unable(cause: impl Into<String>) -> CommandError {
    CommandError::Unable(cause.into())
}
