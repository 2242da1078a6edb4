//! Whether the node should ask for a repair or a reboot. Pure.

use std::num::NonZeroU32;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::journal::{Job, Journal, LocalState, Reason};
use crate::job::requests::{self, Begun, NodeRequest, NodeRequests, Trigger};
use crate::job::transition::Transition;
use crate::model::argv::Argv;
use crate::model::finding::{Action, Finding, Severity};
use crate::model::period::Period;
use crate::model::time::BootId;
use crate::text::{self, brief, count};

#[derive(Clone, PartialEq)]
pub enum Reading {
    NotYet,
    Absent,
    /// With what said so.
    Present(String),
    Unreadable(String),
}

/// Something may make the sentinel anew after each boot.
const SENTINEL_REBOOTS_A_DAY: usize = 3;
const DAY: Duration = Duration::from_hours(24);

pub struct Facts<'a> {
    pub now: Timestamp,
    pub boot: &'a BootId,
    /// `None` unless the GPUs have been looked at.
    pub findings: Option<&'a [Finding]>,
    pub is_settling: bool,
    pub can_reset: bool,
    pub sentinel: &'a Reading,
    /// What a repair waits for before it asks for a slot, so that it does not sit on one.
    pub workload: Option<String>,
    /// Why the node must not act on a fault or a sentinel at all.
    pub veto: Option<&'a str>,
}

pub fn next(journal: &Journal, repair: &Repair, facts: &Facts) -> NodeRequests {
    let mut next = journal.petitions.clone();
    next.reboot.take_if(|order| order.boot != *facts.boot);
    next.sentinel_is_spent &= *facts.sentinel != Reading::Absent;
    let memory = |it: &Begun| if it.ground == Trigger::Fault { repair.within.get() } else { DAY };
    // Time alone must not make a node try again on a fault that it has given up on.
    let has_given_up = next.needs_person.is_some();
    next.begun.retain(|it| {
        has_given_up || it.at.saturating_add(memory(it)).is_ok_and(|end| facts.now < end)
    });

    if let Some(job) = journal.own_job().filter(|job| job.slot.is_some()) {
        follow_job(&mut next, job, facts);
        excuse(&mut next, true, repair, facts);
        return next;
    }
    let last_begun = next.last_begun;
    next.open.take_if(|it| it.number <= last_begun || it.boot != *facts.boot);
    excuse(&mut next, facts.is_settling || journal.has_begun(), repair, facts);

    let (mending, needs_person) = match consider_repair(&next, repair, facts) {
        Ok(petition) => (petition, None),
        Err(why) => (None, Some(why)),
    };
    next.needs_person = needs_person;
    let ordered = next.reboot.as_ref().map(|it| new(&next, Trigger::Person, &it.reason, facts));
    let mut open = ordered.or(mending).or_else(|| consider_sentinel(&next, facts));
    if let Some((open, hold)) = open.as_mut().zip(journal.hold.as_ref()) {
        open.waits_for = Some(format!("the end of a hold, {hold}"));
    }
    NodeRequests { open, ..next }
}

fn new(petitions: &NodeRequests, ground: Trigger, reason: &str, facts: &Facts) -> NodeRequest {
    NodeRequest {
        number: petitions.last_begun.saturating_add(1),
        ground,
        reason: reason.to_owned(),
        boot: facts.boot.clone(),
        faults: Vec::new(),
        reset: None,
        waits_for: None,
    }
}

/// It is counted before its first step, since coordinators are heard before the lifecycle.
fn follow_job(petitions: &mut NodeRequests, job: &Job, facts: &Facts) {
    let Some(open) = &mut petitions.open else { return };
    if open.number > petitions.last_begun {
        petitions.last_begun = open.number;
        petitions.sentinel_is_spent |= open.ground == Trigger::Sentinel;
        petitions.begun.push(Begun {
            ground: open.ground,
            at: facts.now,
            reason: open.reason.clone(),
        });
    }
    // A reboot wipes the kernel's log, so it follows a reset only for the faults that it was for.
    let failure = job.failure().filter(|_| !job.awaits_decision());
    let Some((failure, findings)) = failure.zip(facts.findings) else { return };
    let is_uncured = |it: &&Finding| open.faults.iter().any(|old| old.device == it.device);
    if (failure.reason != Reason::Hardware || curable(findings).iter().any(is_uncured))
        && to_inspect(findings).is_none()
    {
        open.reset = None;
    }
}

fn fatal(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|it| it.severity == Severity::Fatal)
}

fn curable(findings: &[Finding]) -> Vec<&Finding> {
    fatal(findings).filter(|it| matches!(it.action, Action::ResetGpu | Action::Reboot)).collect()
}

fn to_inspect(findings: &[Finding]) -> Option<&Finding> {
    let is_symptom =
        |it: &Finding| it.check.is_symptom_of_dead_device() && !curable(findings).is_empty();
    fatal(findings).find(|it| it.action == Action::Inspect && !is_symptom(it))
}

/// A fault stays excused until it clears, and also if it was `unknown` while links settled.
fn excuse(petitions: &mut NodeRequests, is_excusing: bool, repair: &Repair, facts: &Facts) {
    let NodeRequests { excused, open, .. } = petitions;
    let Some(findings) = facts.findings.filter(|_| repair.enabled) else {
        return excused.retain(|_| repair.enabled);
    };
    let faults = || findings.iter().filter(|it| it.severity.withholds_ready());
    excused.retain(|old| faults().any(|it| it.is_same_fault(old)));
    let earlier = open.iter().filter(|it| it.boot == *facts.boot).flat_map(|it| &it.faults);
    for fault in faults().filter(|_| is_excusing) {
        let is_same = |it: &Finding| it.is_same_fault(fault);
        if !excused.iter().any(is_same) && !earlier.clone().any(is_same) {
            excused.push(fault.clone());
        }
    }
}

/// The error says why a person is needed.
fn consider_repair(
    petitions: &NodeRequests,
    repair: &Repair,
    facts: &Facts,
) -> Result<Option<NodeRequest>, String> {
    let open = petitions.open.clone().filter(|it| it.ground == Trigger::Fault);
    let findings = match facts.findings {
        _ if !repair.enabled => return Ok(None),
        None => return petitions.needs_person.clone().map_or(Ok(open), Err),
        Some(findings) => findings,
    };
    let curable = curable(findings);
    if let Some(fault) = to_inspect(findings) {
        return Err(format!("{} needs an inspection", fault.subject()));
    }
    let Some(any) = curable.first() else { return Ok(None) };
    let is_new = |it: &&&Finding| !petitions.excused.iter().any(|old| old.is_same_fault(it));
    let fault = curable
        .iter()
        .find(is_new)
        .ok_or_else(|| format!("{} appeared during boot or maintenance", any.subject()))?;
    let repairs = petitions.begun_on(Trigger::Fault).count();
    if repairs >= repair.max_repairs.get() as usize {
        let (repairs, within) = (count(repairs, "repair"), brief(repair.within.get()));
        return Err(format!("{} has come after {repairs} within {within}", fault.subject()));
    }
    if let Some(veto) = facts.veto {
        return Err(format!("{} is not repaired, since {veto}", fault.subject()));
    }

    // The numbers in a message change, and that must not make a new job.
    let is_unchanged = |it: &NodeRequest| {
        it.faults.len() == curable.len()
            && curable.iter().all(|fault| it.faults.iter().any(|old| old.is_same_fault(fault)))
    };
    let petition = open.filter(is_unchanged).unwrap_or_else(|| NodeRequest {
        faults: curable.iter().copied().cloned().collect(),
        ..new(petitions, Trigger::Fault, &fault.to_string(), facts)
    });
    let reset = reset_command(&curable, repair).filter(|_| facts.can_reset);
    Ok(Some(NodeRequest { reset, waits_for: facts.workload.clone(), ..petition }))
}

/// `None` unless a reset of named GPUs would cure every fault.
fn reset_command(faults: &[&Finding], repair: &Repair) -> Option<Vec<String>> {
    let gpus = faults.iter().map(|it| it.device.as_ref().filter(|_| it.action == Action::ResetGpu));
    let gpus: std::collections::BTreeSet<_> = gpus.collect::<Option<_>>()?;
    Some(repair.reset_command.with(&text::join(gpus, ",")).words().to_vec())
}

fn consider_sentinel(petitions: &NodeRequests, facts: &Facts) -> Option<NodeRequest> {
    let mut petition = match facts.sentinel {
        Reading::Present(what) if !petitions.sentinel_is_spent => {
            new(petitions, Trigger::Sentinel, what, facts)
        }
        Reading::NotYet => petitions.open.clone().filter(|it| it.ground == Trigger::Sentinel)?,
        _ => return None,
    };
    let reboots = petitions.begun_on(Trigger::Sentinel).count();
    let too_many = format!("a day to pass: the sentinel has had {reboots} reboots in one");
    // Its reboot would wipe a fault that a person has yet to see.
    let objection = facts.veto.or(petitions.needs_person.as_deref());
    petition.waits_for = (objection.map(|it| format!("a person: {it}")))
        .or((reboots >= SENTINEL_REBOOTS_A_DAY).then_some(too_many));
    Some(petition)
}

/// Takes back a petition's job that is no longer asked for, and with `enqueues` adds the one that is.
pub fn follow(local: &LocalState, enqueues: bool) -> Option<Transition> {
    let journal = &local.journal;
    let wanted = journal.petitions.due().and_then(NodeRequest::rollout);
    let is_wanted = |revision| local.documents.get(&revision).map(|it| &**it) == wanted.as_ref();
    let queued = journal.queue.iter().find(|it| requests::is_own(&it.rollout));
    match (queued, journal.own_job()) {
        (Some(it), _) => (!is_wanted(it.revision)).then_some(Transition::Withdraw(it.revision)),
        (None, Some(job)) if is_wanted(job.revision) => None,
        (None, Some(job)) if job.slot.is_none() => Some(Transition::Drop),
        (None, _) => wanted.filter(|_| enqueues).map(|it| Transition::EnqueueOwn(it.into())),
    }
}

pub const RESET_COMMAND: [&str; 3] = ["nvidia-smi", "--gpu-reset", "-i"];

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Repair {
    pub enabled: bool,
    pub max_repairs: NonZeroU32,
    pub within: Period,
    /// The GPUs' PCI addresses are added to it, joined by commas.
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
