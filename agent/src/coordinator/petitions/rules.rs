//! Whether the node should ask for a repair or a reboot. Pure.

use std::time::Duration;

use jiff::Timestamp;

use super::sentinel::Reading;
use crate::config::Repair;
use crate::health::{Action, Finding, Severity};
use crate::host::BootId;
use crate::maintenance::journal::{Books, Job, Journal};
use crate::maintenance::petition::{self, Begun, Ground, Petition, Petitions};
use crate::maintenance::transition::Transition;
use crate::text::{self, brief, count};

/// Something may make the sentinel anew after each boot.
const SENTINEL_REBOOTS_A_DAY: usize = 3;
const DAY: Duration = Duration::from_hours(24);
/// A dead GPU or adapter also shows as these, so they do not stand in the way of its repair.
const SYMPTOMS: [&str; 6] =
    ["gpu.count", "gpu.missing", "gpu.fabric", "rdma.count", "rdma.state", "nic.state"];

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

pub fn next(journal: &Journal, repair: &Repair, facts: &Facts) -> Petitions {
    let mut next = journal.petitions.clone();
    next.reboot.take_if(|order| order.boot != *facts.boot);
    next.sentinel_is_spent &= *facts.sentinel != Reading::Absent;
    let memory = |it: &Begun| if it.ground == Ground::Fault { repair.within.get() } else { DAY };
    next.begun.retain(|it| it.at.saturating_add(memory(it)).is_ok_and(|end| facts.now < end));

    if let Some(job) = journal.own_job().filter(|job| job.slot.is_some()) {
        follow_job(&mut next, job, facts.now);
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
    let ordered = next.reboot.as_ref().map(|it| new(&next, Ground::Person, &it.reason, facts));
    let mut open = ordered.or(mending).or_else(|| consider_sentinel(&next, facts));
    if let Some((open, hold)) = open.as_mut().zip(journal.hold.as_ref()) {
        open.waits_for = Some(format!("the end of a hold, {hold}"));
    }
    Petitions { open, needs_person, ..next }
}

fn new(petitions: &Petitions, ground: Ground, reason: &str, facts: &Facts) -> Petition {
    Petition {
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
fn follow_job(petitions: &mut Petitions, job: &Job, now: Timestamp) {
    let Some(open) = &mut petitions.open else { return };
    if open.number > petitions.last_begun {
        petitions.last_begun = open.number;
        petitions.sentinel_is_spent |= open.ground == Ground::Sentinel;
        petitions.begun.push(Begun { ground: open.ground, at: now, reason: open.reason.clone() });
    }
    if job.failure().is_some() && !job.awaits_decision() {
        open.reset = None;
    }
}

/// A fault stays excused until it clears, and also if it was `unknown` while links settled.
fn excuse(petitions: &mut Petitions, is_excusing: bool, repair: &Repair, facts: &Facts) {
    let Petitions { excused, open, .. } = petitions;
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
    petitions: &Petitions,
    repair: &Repair,
    facts: &Facts,
) -> Result<Option<Petition>, String> {
    let open = petitions.open.clone().filter(|it| it.ground == Ground::Fault);
    let findings = match facts.findings {
        _ if !repair.enabled => return Ok(None),
        None => return petitions.needs_person.clone().map_or(Ok(open), Err),
        Some(findings) => findings,
    };
    let fatal = findings.iter().filter(|it| it.severity == Severity::Fatal);
    let (curable, others): (Vec<_>, Vec<_>) =
        fatal.partition(|it| matches!(it.action, Action::ResetGpu | Action::Reboot));
    let is_in_the_way = |it: &&&Finding| {
        it.action == Action::Inspect && (curable.is_empty() || !SYMPTOMS.contains(&&*it.check))
    };
    if let Some(fault) = others.iter().find(is_in_the_way) {
        return Err(format!("{} needs an inspection", fault.subject()));
    }
    let Some(any) = curable.first() else { return Ok(None) };
    let is_new = |it: &&&Finding| !petitions.excused.iter().any(|old| old.is_same_fault(it));
    let fault = curable
        .iter()
        .find(is_new)
        .ok_or_else(|| format!("{} appeared during boot or maintenance", any.subject()))?;
    let repairs = petitions.begun_on(Ground::Fault).count();
    if repairs >= repair.max_repairs.get() as usize {
        let (repairs, within) = (count(repairs, "repair"), brief(repair.within.get()));
        return Err(format!("{} has come after {repairs} within {within}", fault.subject()));
    }
    if let Some(veto) = facts.veto {
        return Err(format!("{} is not repaired, since {veto}", fault.subject()));
    }

    // The numbers in a message change, and that must not make a new job.
    let is_unchanged = |it: &Petition| {
        it.faults.len() == curable.len()
            && curable.iter().all(|fault| it.faults.iter().any(|old| old.is_same_fault(fault)))
    };
    let petition = open.filter(is_unchanged).unwrap_or_else(|| Petition {
        faults: curable.iter().copied().cloned().collect(),
        ..new(petitions, Ground::Fault, &fault.to_string(), facts)
    });
    let reset = reset_command(&curable, repair).filter(|_| facts.can_reset);
    Ok(Some(Petition { reset, waits_for: facts.workload.clone(), ..petition }))
}

/// `None` unless a reset of named GPUs would cure every fault.
fn reset_command(faults: &[&Finding], repair: &Repair) -> Option<Vec<String>> {
    let gpus = faults.iter().map(|it| it.device.as_ref().filter(|_| it.action == Action::ResetGpu));
    let gpus: std::collections::BTreeSet<_> = gpus.collect::<Option<_>>()?;
    Some(repair.reset_command.with(&text::join(gpus, ",")).words().to_vec())
}

fn consider_sentinel(petitions: &Petitions, facts: &Facts) -> Option<Petition> {
    let mut petition = match facts.sentinel {
        Reading::Present(what) if !petitions.sentinel_is_spent => {
            new(petitions, Ground::Sentinel, what, facts)
        }
        Reading::NotYet => petitions.open.clone().filter(|it| it.ground == Ground::Sentinel)?,
        _ => return None,
    };
    let reboots = petitions.begun_on(Ground::Sentinel).count();
    let too_many = format!("a day to pass: the sentinel has had {reboots} reboots in one");
    petition.waits_for = (facts.veto.map(|veto| format!("a person, since {veto}")))
        .or((reboots >= SENTINEL_REBOOTS_A_DAY).then_some(too_many));
    Some(petition)
}

/// Takes back a petition's job that is no longer asked for, and with `enqueues` adds the one that is.
pub fn follow(books: &Books, enqueues: bool) -> Option<Transition> {
    let journal = &books.journal;
    let wanted = journal.petitions.due().and_then(Petition::rollout);
    let is_wanted = |revision| books.documents.get(&revision).map(|it| &**it) == wanted.as_ref();
    let queued = journal.queue.iter().find(|it| petition::is_own(&it.rollout));
    match (queued, journal.own_job()) {
        (Some(it), _) => (!is_wanted(it.revision)).then_some(Transition::Withdraw(it.revision)),
        (None, Some(job)) if is_wanted(job.revision) => None,
        (None, Some(job)) if job.slot.is_none() => Some(Transition::Drop),
        (None, _) => wanted.filter(|_| enqueues).map(|it| Transition::EnqueueOwn(it.into())),
    }
}
