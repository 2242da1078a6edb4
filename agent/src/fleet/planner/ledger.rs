//! The next ledger: what leaves it, what is set aside, and who is granted a slot.

use std::collections::BTreeMap;

use super::holders::{Holder, Phase};
use super::{Situation, policy_or_default};
use crate::cluster::ledger::{Ledger, Slot};
use crate::cluster::node_state::JobState;
use crate::fleet::eligibility;
use crate::fleet::model::{Fleet, Node, Policy, State};
use crate::text::{count, join};

const HOLDERS_NAMED: usize = 3;

/// Also returns, by node, why each that asked for a slot is not granted one.
pub fn next<'a>(
    situation: &Situation<'a>,
    holders: &[Holder],
) -> (Ledger, BTreeMap<&'a str, String>) {
    let fleet = situation.fleet;
    if let Some(rebuilt) = rebuild(fleet) {
        return (rebuilt, BTreeMap::new());
    }
    let mut ledger = Ledger { slots: Vec::new(), ..fleet.ledger.clone() };
    ledger.set_aside.retain(|slot| !has_recovered(fleet, slot));
    for holder in holders {
        let mut slot = Slot {
            rollout: holder.rollout.to_owned(),
            terms: holder.policy.terms(),
            ..holder.slot.clone()
        };
        let is_clean = holder.node.is_some_and(|node| node.marks == node.marks.released());
        let state = fleet.states.get(&slot.node).filter(|state| state.uid == slot.state_uid);
        match holder.phase {
            Phase::Closed if holder.is_out_of_service() => ledger.set_aside.push(slot),
            Phase::Closed if is_clean => {}
            // With no NodeState to close the number on, there is none to deliver it to either.
            Phase::Lost(_) | Phase::Unheard
                if slot.leaving && state.is_none_or(|it| it.spec.closed >= slot.number) =>
            {
                ledger.set_aside.push(slot);
            }
            _ => {
                if let Some((state, _)) = fleet.report(&slot.node, &slot.node_uid) {
                    slot.state_uid.clone_from(&state.uid);
                }
                ledger.slots.push(slot);
            }
        }
    }
    for holder in holders.iter().filter(|it| it.has_failed() && !it.slot.leaving) {
        set_aside_if_allowed(&mut ledger, holder);
    }
    let refusals = grant(situation, &mut ledger);
    (ledger, refusals)
}

/// A number that the ledger has not reached means that it was deleted or restored from a backup, or
/// that our copy is old. In the last case this write fails, as it should.
fn rebuild(fleet: &Fleet) -> Option<Ledger> {
    let on_states = fleet
        .states
        .values()
        .map(|it| it.spec.open_grant().map_or(it.spec.closed, |grant| grant.number));
    let claims = fleet.states.values().filter_map(|it| Some(it.status.as_ref()?.claim));
    let highest = on_states
        .chain(claims)
        .chain(fleet.nodes.values().filter_map(|node| node.marks.grant()))
        .max()?;
    if highest <= fleet.ledger.last_grant {
        return None;
    }
    let mut ledger = Ledger { last_grant: highest, ..fleet.ledger.clone() };
    for (name, node) in &fleet.nodes {
        let Some(state) = fleet.states.get(name).filter(|it| it.spec.node_uid == node.uid) else {
            continue;
        };
        let slot = |number, rollout| new_slot(fleet, (name, node, state), number, rollout);
        let unfinished =
            state.status.as_ref().filter(|it| it.under_way && it.claim > fleet.ledger.last_grant);
        match (
            state.spec.open_grant(),
            unfinished.and_then(|it| Some((it.claim, it.job.as_ref()?))),
        ) {
            (Some(grant), _) if grant.number > fleet.ledger.last_grant => {
                ledger.slots.push(slot(grant.number, &grant.rollout));
            }
            (None, Some((claim, job))) => ledger.set_aside.push(slot(claim, &job.rollout)),
            _ => {}
        }
    }
    Some(ledger)
}

fn new_slot(
    fleet: &Fleet,
    (name, node, state): (&str, &Node, &State),
    number: u64,
    rollout: &str,
) -> Slot {
    Slot {
        number,
        rollout: rollout.to_owned(),
        node: name.to_owned(),
        node_uid: node.uid.clone(),
        state_uid: state.uid.clone(),
        labels: node.labels.clone(),
        since: fleet.now,
        drains: state.status.as_ref().and_then(|it| it.job.as_ref()).is_some_and(|job| job.drains),
        terms: policy_or_default(fleet, rollout).terms(),
        leaving: false,
    }
}

/// The report must be from after the setting aside.
fn has_recovered(fleet: &Fleet, slot: &Slot) -> bool {
    fleet.node_of(slot).is_some_and(|node| {
        eligibility::still_down(&policy_or_default(fleet, &slot.rollout), node).is_none()
    }) && fleet.report(&slot.node, &slot.node_uid).is_some_and(|(state, status)| {
        !status.under_way && (state.spec.closed >= slot.number || state.uid != slot.state_uid)
    })
}

fn set_aside_if_allowed(ledger: &mut Ledger, holder: &Holder) {
    let leaving = ledger.slots.iter().filter(|slot| slot.leaving);
    let used =
        leaving.chain(&ledger.set_aside).filter(|slot| slot.rollout == holder.rollout).count();
    if used < holder.policy.spec.failure_limit as usize
        && let Some(slot) = ledger.slots.iter_mut().find(|slot| slot.number == holder.slot.number)
    {
        slot.leaving = true;
    }
}

fn grant<'a>(situation: &Situation<'a>, ledger: &mut Ledger) -> BTreeMap<&'a str, String> {
    let fleet = situation.fleet;
    let asking = fleet.nodes.iter().filter_map(|(name, node)| {
        let (state, status) = fleet.report(name, &node.uid)?;
        let job = status.job_in(JobState::NeedsSlot)?;
        let policy = policy_or_default(fleet, &job.rollout);
        // A job that has begun runs the document that it began with.
        let is_current = status.under_way
            || (job.id.as_ref() == Some(&policy.work.id) && policy.selects(&node.labels));
        let has_slot = fleet.ledger.slots.iter().any(|slot| slot.is_for(name, &node.uid));
        (is_current && !has_slot).then_some((name.as_str(), node, state, status.under_way, policy))
    });
    let mut asking: Vec<_> = asking.collect();
    // Nodes that are out of service already go first, and displaced ones last.
    asking.sort_by_key(|(_, _, state, under_way, _)| {
        (!under_way, state.spec.displaced.as_ref().map(|it| it.at))
    });

    let mut budgets = Budgets::new(fleet, ledger);
    let mut refusals = BTreeMap::new();
    for (name, node, state, under_way, policy) in asking {
        let displaced = state.spec.displaced.as_ref().filter(|it| fleet.now < it.not_before);
        let refusal = (eligibility::before_claim(fleet, &policy, name, node)
            .map(|it| it.to_string()))
        .or_else(|| situation.stoppage(&policy, under_way).map(String::from))
        .or_else(|| {
            displaced.map(|it| format!("its next turn, at {}: {}", it.not_before, it.reason))
        })
        .or_else(|| {
            let until = ledger.frozen_until.filter(|until| fleet.now < *until)?;
            Some(format!("an uninstall, which holds back every slot until {until}"))
        })
        .or_else(|| budgets.refusal(&policy, node, ledger));
        if let Some(refusal) = refusal {
            refusals.insert(name, refusal);
            continue;
        }
        ledger.last_grant = ledger.last_grant.saturating_add(1);
        let slot = new_slot(fleet, (name, node, state), ledger.last_grant, policy.name());
        budgets.count(&slot);
        ledger.set_aside.retain(|it| !it.is_for(name, &node.uid));
        ledger.slots.push(slot);
    }
    refusals
}

struct Budgets<'a> {
    fleet: &'a Fleet,
    each: Vec<Budget<'a>>,
}

struct Budget<'a> {
    policy: &'a Policy,
    size: usize,
    /// Every slot holder among its nodes, whichever Rollout granted the slot.
    holders: Vec<String>,
    has_job: bool,
}

impl<'a> Budgets<'a> {
    fn new(fleet: &'a Fleet, ledger: &Ledger) -> Self {
        let budget = |policy: &'a Policy| {
            let selected = fleet.nodes.values().filter(|node| policy.selects(&node.labels)).count();
            Budget {
                policy,
                size: policy.spec.budget.slots(selected),
                holders: Vec::new(),
                has_job: false,
            }
        };
        let mut budgets = Self { fleet, each: fleet.rollouts.iter().map(budget).collect() };
        ledger.slots.iter().for_each(|slot| budgets.count(slot));
        budgets
    }

    fn count(&mut self, slot: &Slot) {
        let labels = [Some(&slot.labels), self.fleet.node_of(slot).map(|node| &node.labels)];
        for budget in &mut self.each {
            let is_own = slot.rollout == budget.policy.name();
            budget.has_job |= is_own;
            if is_own || labels.iter().flatten().any(|it| budget.policy.selects(it)) {
                budget.holders.push(slot.node.clone());
            }
        }
    }

    fn refusal(&self, policy: &Policy, node: &Node, ledger: &Ledger) -> Option<String> {
        let applies = |it: &&Budget| {
            it.policy.name() == policy.name() || (it.has_job && it.policy.selects(&node.labels))
        };
        if let Some(full) = self.each.iter().filter(applies).find(|it| it.holders.len() >= it.size)
        {
            let more = if full.holders.len() > HOLDERS_NAMED { " and others" } else { "" };
            let holders = join(full.holders.iter().take(HOLDERS_NAMED), ", ");
            return Some(format!(
                "a slot: {} allows {}, held by {holders}{more}",
                full.policy.name(),
                count(full.size, "slot")
            ));
        }
        // What is left of a Rollout that has gone is finished one node at a time.
        let other = ledger.slots.iter().find(|slot| slot.rollout == policy.name());
        other
            .filter(|_| self.fleet.policy(policy.name()).is_none())
            .map(|slot| format!("a slot, held by {}", slot.node))
    }
}
