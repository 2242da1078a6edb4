//! Who is granted a slot now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::eligibility;
use super::fleet::{Fleet, Node};
use super::ledger::new_slot;
use super::limits::Limits;
use super::policy::ValidRollout;
use super::queue::{Queue, Turn};
use super::situation::Situation;
use crate::model::ledger::{Batch, Ledger};
use crate::model::node_state::{JobState, Status};

/// How long a node that has been called up keeps its place while it prepares. Without this, the
/// quickest agent would go first, and not the idlest node.
const PLACE_KEPT_FOR: Duration = Duration::from_secs(10);
const BEHIND_OTHERS: &str = "its turn, behind a node that is still preparing";

/// By node: why it is not granted a slot.
pub type Refusals<'a> = BTreeMap<&'a str, String>;

/// All that a grant must pass.
pub struct Gate<'s, 'a, 'c> {
    situation: &'s Situation<'a, 'c>,
    limits: Limits<'a>,
    batches: Vec<Batch>,
}

impl<'s, 'a, 'c> Gate<'s, 'a, 'c> {
    pub fn new(situation: &'s Situation<'a, 'c>, ledger: &Ledger) -> Self {
        Self {
            situation,
            limits: Limits::of_ledger(situation, ledger),
            batches: ledger.batches.clone(),
        }
    }

    /// A node that is recovering was in a batch already.
    pub fn refusal(
        &self,
        policy: &ValidRollout,
        (name, node): (&'a String, &'a Node),
        is_recovering: bool,
    ) -> Option<String> {
        let fleet = self.situation.fleet;
        let displaced = || {
            let it = fleet
                .states
                .get(name)?
                .spec
                .displaced
                .as_ref()
                .filter(|it| fleet.now < it.not_before)?;
            Some(format!("its next turn, at {}: {}", it.not_before, it.reason))
        };
        let frozen = || {
            let until = fleet.ledger.frozen_until.filter(|until| fleet.now < *until)?;
            Some(format!("an uninstall, which holds back every slot until {until}"))
        };
        let batch = || {
            let part = policy.part_of(&node.labels);
            let batch = self.batches.iter().find(|it| !is_recovering && it.is_of(policy, part))?;
            batch.refusal(self.limits.ceiling(policy, part))
        };
        (eligibility::before_claim(fleet, policy, name, node).map(|it| it.to_string()))
            .or_else(|| self.situation.stoppage(policy, is_recovering).map(String::from))
            .or_else(displaced)
            .or_else(frozen)
            .or_else(|| self.limits.refusal(policy, (name, node)).map(|it| it.to_string()))
            .or_else(batch)
    }

    fn count(
        &mut self,
        policy: &ValidRollout,
        rollout: &'a str,
        node: (&'a String, &'a Node),
        status: &Status,
    ) {
        self.limits.count_new(rollout, node);
        admit(&mut self.batches, policy, node, status);
    }
}

fn admit(
    batches: &mut [Batch],
    policy: &ValidRollout,
    (name, node): (&String, &Node),
    status: &Status,
) {
    let part = policy.part_of(&node.labels);
    if let Some(batch) = batches.iter_mut().find(|it| !status.under_way && it.is_of(policy, part)) {
        batch.admit((name, node), status);
    }
}

/// Adds slots to `ledger`, in the queue's order. With `explains`, it also says why to the rest.
pub fn grant<'a>(
    situation: &Situation<'a, '_>,
    queue: &Queue,
    ledger: &mut Ledger,
    explains: bool,
) -> Refusals<'a> {
    let fleet = situation.fleet;
    let (mut gate, mut refusals) = (Gate::new(situation, ledger), Refusals::new());
    let (mut is_place_kept, mut counted) = (false, BTreeSet::new());
    for turn in &queue.turns {
        let policy = fleet.policy_or_departed(&turn.rollout);

        let Some(node @ (name, object)) = fleet.nodes.get_key_value(&turn.node) else { continue };
        // Most of the queue ends here, at little cost.
        if !explains
            && (gate.limits.is_exhausted(&policy) || gate.limits.refusal(&policy, node).is_some())
        {
            continue;
        }
        let Some((state, status)) = fleet.report(name, &object.uid) else { continue };
        // The queue may be older than a grant, or than the end of a job.
        let is_petition = !status.under_way && status.requested() == Some(&turn.rollout);
        let is_due = status.under_way
            || is_petition
            || (policy.selects(&object.labels) && !policy.is_done(status));
        // A node with a petition may have a second turn, for a Rollout.
        if !is_due || situation.holder(name, object).is_some() || counted.contains(name) {
            continue;
        }
        // A job that has begun runs the document that it began with.
        let request = status.job_in(JobState::NeedsSlot).filter(|job| {
            job.rollout == turn.rollout
                && (status.under_way || job.id.as_ref() == Some(&policy.work.id))
        });
        let request =
            request.map(|job| &*job.rollout).or(status.requested().filter(|_| is_petition));
        // One that the work never reaches keeps its place only until some other has waited that long.
        let longest = || {
            queue.turns.iter().filter_map(|it| waited(fleet, it)).find(|it| *it >= PLACE_KEPT_FOR)
        };
        let keeps_place = waited(fleet, turn).or_else(longest).is_none_or(|it| it < PLACE_KEPT_FOR);
        if let Some(refusal) = gate.refusal(&policy, node, status.under_way) {
            let refusal = if is_place_kept { BEHIND_OTHERS.into() } else { refusal };
            refusals.extend((!is_petition).then_some((name.as_str(), refusal)));
        } else if let Some(rollout) = request.filter(|_| !(turn.is_provisional && keeps_place)) {
            gate.count(&policy, rollout, node, status);
            counted.insert(name);
            admit(&mut ledger.batches, &policy, node, status);
            ledger.last_grant = ledger.last_grant.saturating_add(1);
            ledger.set_aside.retain(|it| !it.is_for(name, &object.uid));
            let slot = new_slot(fleet, (name, object, state), ledger.last_grant, rollout);
            ledger.slots.push(slot);
        } else if let Some(policy) = fleet.policy(&turn.rollout).filter(|_| keeps_place) {
            gate.count(policy, policy.name(), node, status);
            counted.insert(name);
            is_place_kept = true;
        }
    }
    refusals
}

/// `None` if the node has not been given the work yet.
fn waited(fleet: &Fleet, turn: &Turn) -> Option<Duration> {
    let id = &fleet.policy(&turn.rollout)?.work.id;
    let given = fleet.states.get(&turn.node)?.spec.work.iter().find(|it| it.id == *id)?;
    Some(fleet.now.since(given.since))
}
