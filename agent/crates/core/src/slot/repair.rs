//! Decides whether the node requests a repair, a reboot or a self-test, or needs an operator.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::self_test::{self, Wanted};
use crate::health::faults::occurrences::Occurrences;
use crate::health::faults::parts::Parts;
use crate::health::pci::PciAddress;
use crate::health::summary::Health;
use crate::job::commands;
use crate::job::journal::{FailureReason, Job, Journal, LocalState};
use crate::job::requests::{BegunRequest, NodeRequest, NodeRequests, Trigger};
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::argv::Argv;
use crate::model::finding::{Action, Finding, Severity};
use crate::model::job_kind::JobKind;
use crate::model::package::Stage;
use crate::model::period::Period;
use crate::model::quarantine::Source;
use crate::model::time::{BootId, Moment, Now, Timer};
use crate::model::wait::WaitCode;
use crate::text::{self, brief, count};

/// As `repair.resetCommand`, this stands for the built-in reset, which clears the way for it.
const RESET_COMMAND: [&str; 3] = ["nvidia-smi", "--gpu-reset", "-i"];
/// Without a limit, something that makes the sentinel again after each boot would cause a reboot loop.
const SENTINEL_REBOOTS_A_DAY: usize = 3;
const DAY: Duration = Duration::from_hours(24);

/// The `repair` section of the config.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Repair {
    pub enabled: bool,
    pub max_repairs: NonZeroU32,
    pub within: Period,
    /// The GPUs' PCI addresses are appended to this command, joined by commas.
    pub reset_command: Argv,
}

impl Default for Repair {
    fn default() -> Self {
        Self {
            enabled: false,
            max_repairs: NonZeroU32::MIN.saturating_add(1),
            within: Period::minutes(72 * 60),
            reset_command: Argv::of(&RESET_COMMAND),
        }
    }
}

impl Repair {
    pub fn has_built_in_reset(&self) -> bool {
        self.reset_command.words() == RESET_COMMAND
    }
}

/// The state of the file or command by which the host says that it needs a reboot.
#[derive(Clone, PartialEq)]
pub enum Sentinel {
    NotReadYet,
    Absent,
    /// With a description, such as `/var/run/reboot-required exists`.
    Present(String),
    Unreadable(String),
}

/// Why the node must not act on a fault or on the sentinel at all.
#[derive(Clone, Copy, strum::Display)]
pub enum Forbidden {
    #[strum(to_string = "`maintenance.enabled` is false")]
    MaintenanceDisabled,
    /// Only the journal keeps a node from doing the same again after each boot.
    #[strum(to_string = "the state folder would not survive a reboot")]
    VolatileState,
}

pub struct Facts<'a> {
    pub now: Now,
    pub boot: &'a BootId,
    /// `None` unless the latest probe read the GPUs.
    pub findings: Option<&'a [Finding]>,
    /// The fatal faults that have come too often.
    pub repeats: &'a [Occurrences],
    /// `None` before the first probe.
    pub parts: Option<&'a Parts>,
    pub is_settling: bool,
    pub can_reset: bool,
    /// The GPUs that a reset must name beside the faulty ones.
    pub reset_together: &'a [PciAddress],
    pub sentinel: &'a Sentinel,
    /// Set while the node still has jobs in Slurm. A repair waits for them before it asks for a
    /// slot, so that it does not hold one idle.
    pub workload: Option<WaitReason>,
    pub forbidden: Option<Forbidden>,
    pub self_test: SelfTestFacts<'a>,
}

#[derive(Default)]
pub struct SelfTestFacts<'a> {
    /// `selfTest.afterRepair`.
    pub after_repair: bool,
    /// `selfTest.every`.
    pub every: Option<Period>,
    /// `None` unless the latest probe read the GPUs.
    pub health: Option<&'a Health>,
}

/// The next change to the journal's requests, or else to their jobs.
pub fn reconcile(
    local: &LocalState,
    repair: &Repair,
    facts: &Facts,
    is_in_cluster: bool,
) -> Option<Transition> {
    if let Some(health) = facts.self_test.health
        && let Some(call_off) = self_test::yield_to_gpu_work(&local.journal, health, facts.now.wall)
    {
        return Some(call_off);
    }
    let requests = next_requests(&local.journal, repair, facts);
    if requests != local.journal.requests {
        return Some(Transition::Requests(requests.into()));
    }
    reboot_for_hardware(&local.journal).or_else(|| reconcile_queue(local, is_in_cluster))
}

/// Hands a waiting reboot to a job that has since failed at `verify`. After any other failure the node
/// may be half changed, so only a request that is made after that failure reboots it.
fn reboot_for_hardware(journal: &Journal) -> Option<Transition> {
    let command = journal.requests.reboot.as_ref()?;
    let job = journal.failed_job().filter(|job| !job.needs_retry())?;
    commands::reboot_in(job, &command.reason).ok()
}

/// What the journal's requests should be now. The order is an operator's reboot, a repair, a self-test
/// that was asked for, the sentinel, and a scheduled self-test.
fn next_requests(journal: &Journal, repair: &Repair, facts: &Facts) -> NodeRequests {
    let mut requests = journal.requests.clone();
    expire(&mut requests, repair, facts);
    if let Some(job) = journal.requested_job().filter(|job| job.has_begun()) {
        follow_job(&mut requests, job, facts);
        suppress_faults(&mut requests, true, repair, facts);
        return requests;
    }
    let last_begun = requests.last_begun;
    requests.open.take_if(|open| open.number <= last_begun || open.boot != *facts.boot);
    let is_disturbed = facts.is_settling || SlotState::of(journal).has_begun();
    suppress_faults(&mut requests, is_disturbed, repair, facts);

    let repair_request = consider_repair(&requests, repair, facts);
    requests.needs_person = repair_request.as_ref().err().cloned();
    let to_request = |wanted| self_test_request(&requests, wanted, facts);
    let asked = self_test::asked(journal, facts.now.wall).map(to_request);
    requests.open = match (&requests.reboot, repair_request) {
        (Some(command), _) => {
            Some(new_request(&requests, Trigger::Operator, &command.reason, facts))
        }
        // Someone may be working on a quarantined node, or want to see its fault.
        (None, _) if journal.quarantine.decisions.has(Source::Operator) => asked,
        (None, Ok(_)) if journal.quarantine.in_force().is_some() => asked,
        (None, Ok(Some(request))) => Some(request),
        // After an `Err` the sentinel's request only waits, which shows why the node does not reboot.
        (None, Ok(None) | Err(_)) => asked
            .or_else(|| consider_sentinel(&requests, facts))
            .or_else(|| consider_schedule(journal, facts).map(to_request)),
    };
    if let (Some(open), Some(hold)) = (&mut requests.open, &journal.hold) {
        set_wait(open, Some(&WaitReason::OnHold(hold.clone())));
    }
    requests
}

/// Forgets what a boot, a cleared sentinel or the passing of time has settled.
fn expire(requests: &mut NodeRequests, repair: &Repair, facts: &Facts) {
    requests.reboot.take_if(|command| command.boot != *facts.boot);
    if *facts.sentinel == Sentinel::Absent {
        requests.sentinel_is_spent = false;
    }
    // Time alone must not make a node try again on a fault that it has given up on.
    let has_given_up = requests.needs_person.is_some();
    requests.begun.retain_mut(|begun| {
        let counts_for = if begun.trigger == Trigger::Fault { repair.within.get() } else { DAY };
        let until = Moment(begun.at).plus(counts_for).0;
        let timer = Timer::keep(begun.timer.as_ref(), until, facts.boot, facts.now);
        has_given_up || !begun.timer.insert(timer).has_run_out(until, facts.now)
    });
}

fn new_request(
    requests: &NodeRequests,
    trigger: Trigger,
    reason: &str,
    facts: &Facts,
) -> NodeRequest {
    NodeRequest {
        number: requests.last_begun.saturating_add(1),
        trigger,
        reason: reason.to_owned(),
        boot: facts.boot.clone(),
        faults: Vec::new(),
        reset: None,
        waits_for: None,
        wait_code: None,
        self_test: false,
    }
}

fn self_test_request(requests: &NodeRequests, wanted: Wanted, facts: &Facts) -> NodeRequest {
    let Wanted { trigger, reason, wait } = wanted;
    let mut request = new_request(requests, trigger, &reason, facts);
    set_wait(&mut request, wait.as_ref());
    request
}

fn consider_schedule(journal: &Journal, facts: &Facts) -> Option<Wanted> {
    let may_test = facts.forbidden.is_none() && !facts.is_settling;
    let every = facts.self_test.every.filter(|_| may_test)?;
    self_test::scheduled(journal, every, facts.self_test.health, facts.now.wall)
}

fn set_wait(request: &mut NodeRequest, reason: Option<&WaitReason>) {
    request.waits_for = reason.map(WaitReason::to_string);
    request.wait_code = reason.map(WaitReason::code);
}

/// Counts a request whose job has begun, and turns a failed reset into a reboot. The count is on
/// disk before the job's first step, because the engine reconciles before each move.
fn follow_job(requests: &mut NodeRequests, job: &Job, facts: &Facts) {
    let Some(open) = &mut requests.open else { return };
    // Self-tests have no limit to count towards.
    if open.kind().is_self_test() {
        requests.last_begun = requests.last_begun.max(open.number);
        return;
    }
    if open.number > requests.last_begun {
        requests.last_begun = open.number;
        requests.sentinel_is_spent |= open.trigger == Trigger::Sentinel;
        let (trigger, reason) = (open.trigger, open.reason.clone());
        let parts = faulty_parts(&open.faults, facts.parts).unwrap_or_default();
        let at = facts.now.wall;
        requests.begun.push(BegunRequest { trigger, at, reason, timer: None, parts });
    }
    let (Some(failure), Some(findings)) = (job.failure(), facts.findings) else { return };
    if job.awaits_decision() || job.has_failed_self_test() || needing_inspection(findings).is_some()
    {
        return;
    }
    // A reboot wipes the kernel log. So after a failed `verify` it follows the reset only if a GPU
    // that was reset still has a fault.
    let is_unrepaired = |fault: &&Finding| open.faults.iter().any(|old| old.device == fault.device);
    if failure.reason != FailureReason::Hardware || repairable(findings).iter().any(is_unrepaired) {
        open.reset = None;
    }
}

/// The UUID at each fault's device, if all of them have one.
fn faulty_parts(faults: &[Finding], parts: Option<&Parts>) -> Option<BTreeMap<String, String>> {
    let part_of = |fault: &Finding| {
        let device = fault.device.clone()?;
        let uuid = parts?.uuid_at(&device)?.to_owned();
        Some((device, uuid))
    };
    faults.iter().map(part_of).collect()
}

fn fatal(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|finding| finding.severity == Severity::Fatal)
}

fn repairable(findings: &[Finding]) -> Vec<&Finding> {
    fatal(findings)
        .filter(|fault| matches!(fault.action, Action::ResetGpu | Action::Reboot))
        .collect()
}

/// A fault that no reset or reboot would clear. A dead GPU or adapter also shows as a missing device
/// or a dead link, and those symptoms do not stand in the way of its repair.
fn needing_inspection(findings: &[Finding]) -> Option<&Finding> {
    let has_cause = !repairable(findings).is_empty();
    let is_symptom = |fault: &Finding| has_cause && fault.check.is_symptom_of_dead_device();
    fatal(findings).find(|fault| fault.action == Action::Inspect && !is_symptom(fault))
}

/// While `is_disturbed` by a boot or by maintenance, new faults are noted as not to be repaired. Each
/// stays noted until it clears, even if it was only `unknown` while links settled.
fn suppress_faults(
    requests: &mut NodeRequests,
    is_disturbed: bool,
    repair: &Repair,
    facts: &Facts,
) {
    if !repair.enabled {
        return requests.suppressed.clear();
    }
    let Some(findings) = facts.findings else { return };
    let faults = || findings.iter().filter(|finding| finding.severity.withholds_ready());
    requests.suppressed.retain(|old| faults().any(|fault| fault.is_same_fault(old)));
    if !is_disturbed {
        return;
    }
    let being_repaired = match &requests.open {
        Some(open) if open.boot == *facts.boot => open.faults.as_slice(),
        _ => &[],
    };
    for fault in faults() {
        if !contains(&requests.suppressed, fault) && !contains(being_repaired, fault) {
            requests.suppressed.push(fault.clone());
        }
    }
}

fn contains(faults: &[Finding], wanted: &Finding) -> bool {
    faults.iter().any(|fault| fault.is_same_fault(wanted))
}

/// The repair to request, if there is a fault. The error says why an operator is needed instead.
fn consider_repair(
    requests: &NodeRequests,
    repair: &Repair,
    facts: &Facts,
) -> Result<Option<NodeRequest>, String> {
    if !repair.enabled {
        return Ok(None);
    }
    let open = requests.open.clone().filter(|open| open.trigger == Trigger::Fault);
    // With no fresh look at the GPUs, the last decision stands.
    let Some(findings) = facts.findings else {
        return requests.needs_person.clone().map_or(Ok(open), Err);
    };
    if let Some(fault) = needing_inspection(findings) {
        return Err(format!("{} needs an inspection", fault.subject()));
    }
    let faults = repairable(findings);
    let Some(first) = faults.first() else { return Ok(None) };
    let Some(fault) = faults.iter().find(|fault| !contains(&requests.suppressed, fault)) else {
        return Err(format!(
            "{} appeared during boot or maintenance, so it is not repaired",
            first.subject()
        ));
    };
    let repairs = requests.begun_by(Trigger::Fault).count();
    let limit = repair.max_repairs.get() as usize;
    // The discount is limited, or a part that gives a new UUID at each boot would cause a loop.
    let discount = repairs_of_replaced_parts(requests, facts).min(limit);
    if repairs - discount >= limit {
        return Err(format!(
            "{} is back after {} within {}, so it is not repaired again; see `agent faults`",
            fault.subject(),
            count(repairs, "repair"),
            brief(repair.within.get()),
        ));
    }
    let is_here = |repeat: &&Occurrences| faults.iter().any(|fault| fault.key() == repeat.key());
    if let Some(repeat) = facts.repeats.iter().find(is_here) {
        let place = repeat.device.as_deref().unwrap_or("this node");
        return Err(format!(
            "{repeat} on {place}, so it is not repaired again; see `agent faults`"
        ));
    }
    if let Some(forbidden) = facts.forbidden {
        return Err(format!("{} is not repaired, since {forbidden}", fault.subject()));
    }
    // The numbers in a message change, and that must not make a new job.
    let is_unchanged = |open: &NodeRequest| {
        open.faults.len() == faults.len()
            && faults.iter().all(|fault| contains(&open.faults, fault))
    };
    let mut request = open.filter(is_unchanged).unwrap_or_else(|| NodeRequest {
        faults: faults.iter().copied().cloned().collect(),
        ..new_request(requests, Trigger::Fault, &fault.to_string(), facts)
    });
    request.reset =
        if facts.can_reset { reset_command(&faults, facts.reset_together, repair) } else { None };
    request.self_test = facts.self_test.after_repair;
    set_wait(&mut request, facts.workload.as_ref());
    Ok(Some(request))
}

fn repairs_of_replaced_parts(requests: &NodeRequests, facts: &Facts) -> usize {
    let Some(parts) = facts.parts else { return 0 };
    let is_replaced = |(device, uuid): (&String, &String)| parts.has_replaced(device, uuid);
    let repairs = requests.begun_by(Trigger::Fault);
    repairs.filter(|begun| !begun.parts.is_empty() && begun.parts.iter().all(is_replaced)).count()
}

/// `None` unless a reset of named GPUs would clear every fault.
fn reset_command(
    faults: &[&Finding],
    peers: &[PciAddress],
    repair: &Repair,
) -> Option<Vec<String>> {
    let mut gpus: BTreeSet<_> = peers.iter().map(PciAddress::to_string).collect();
    for fault in faults {
        if fault.action != Action::ResetGpu {
            return None;
        }
        gpus.insert(fault.device.clone()?);
    }
    Some(repair.reset_command.with(&text::join(gpus, ",")).words().to_vec())
}

fn consider_sentinel(requests: &NodeRequests, facts: &Facts) -> Option<NodeRequest> {
    let mut request = match facts.sentinel {
        Sentinel::Present(description) if !requests.sentinel_is_spent => {
            new_request(requests, Trigger::Sentinel, description, facts)
        }
        Sentinel::NotReadYet => {
            requests.open.clone().filter(|open| open.trigger == Trigger::Sentinel)?
        }
        _ => return None,
    };
    let reboots = requests.begun_by(Trigger::Sentinel).count();
    let reason = if let Some(forbidden) = facts.forbidden {
        Some(WaitReason::NeedsOperator { cause: forbidden.to_string() })
    } else if let Some(cause) = requests.needs_person.clone() {
        // The reboot would wipe a fault that an operator has yet to see.
        Some(WaitReason::NeedsOperator { cause })
    } else if reboots >= SENTINEL_REBOOTS_A_DAY {
        Some(WaitReason::SentinelLimit { reboots })
    } else {
        None
    };
    set_wait(&mut request, reason.as_ref());
    Some(request)
}

/// Withdraws or drops the job of a request that has ended, and queues the job of one that is due. In
/// a cluster nothing is queued here, because the controller's grant starts the job.
pub fn reconcile_queue(local: &LocalState, is_in_cluster: bool) -> Option<Transition> {
    let journal = &local.journal;
    let wanted = journal.requests.due().and_then(NodeRequest::rollout);
    let is_wanted = |revision| local.documents.get(&revision).map(AsRef::as_ref) == wanted.as_ref();
    let queued =
        journal.queue.iter().find(|entry| JobKind::of(&entry.rollout).is_requested_by_node());
    match (queued, journal.requested_job()) {
        (Some(entry), _) if is_wanted(entry.revision) => None,
        (Some(entry), _) => Some(Transition::Withdraw(entry.revision)),
        (None, Some(job)) if is_wanted(job.revision) => None,
        (None, Some(job)) if !job.has_begun() => Some(Transition::Drop),
        (None, _) if is_in_cluster => None,
        (None, _) => wanted.map(|rollout| Transition::EnqueueRequested(rollout.into())),
    }
}

/// The repair whose GPU reset has run in this boot, and is waiting to be verified.
pub fn completed_reset<'a>(journal: &'a Journal, boot: &BootId) -> Option<&'a NodeRequest> {
    let request = journal.requests.open.as_ref()?;
    let is_at_verify = journal.requested_job()?.current()?.stage == Stage::Verify;
    (is_at_verify && request.reset.is_some() && request.boot == *boot).then_some(request)
}

/// What a node with no job is waiting for before it can repair or reboot itself.
pub fn idle_reason(journal: &Journal, sentinel: &Sentinel) -> Option<WaitReason> {
    let requests = &journal.requests;
    if let Some(open) = &requests.open {
        let text = open.waits_for.clone()?;
        return Some(match &journal.hold {
            Some(hold) => WaitReason::OnHold(hold.clone()),
            None => WaitReason::Recorded { code: open.wait_code.unwrap_or(WaitCode::Other), text },
        });
    }
    if journal.quarantine.decisions.has(Source::Operator) {
        return None;
    }
    if let Some(cause) = requests.needs_person.clone() {
        return Some(WaitReason::NeedsOperator { cause });
    }
    match sentinel {
        Sentinel::Present(description) if requests.sentinel_is_spent => {
            Some(WaitReason::SentinelStuck { sentinel: description.clone() })
        }
        Sentinel::Unreadable(cause) => {
            Some(WaitReason::SentinelUnreadable { cause: cause.clone() })
        }
        _ => None,
    }
}
