//! Batches: how they fill, end, soak and grow.

use std::collections::BTreeSet;

use super::eligibility;
use super::fleet::{Fleet, Node};
use super::policy::{Part, ValidRollout};
use super::queue::Queue;
use super::situation::Situation;
use crate::model::finding::{Severity, Verdict};
use crate::model::ledger::{Batch, Ledger, Slot};
use crate::model::node_state::Status;
use crate::model::strategy::Strategy;
use crate::model::time::Moment;
use crate::text::{count, digest};

const DOWN: &str = "the node is down";

/// The batch of each part that has a strategy: the ledger's, or a first one after an edit.
pub fn current(fleet: &Fleet) -> Vec<Batch> {
    // A slip in an edit must not forget a soak.
    let kept = fleet.ledger.batches.iter().filter(|it| fleet.invalid.contains(&it.rollout));
    let mut batches: Vec<_> = kept.cloned().collect();
    for (policy, part, strategy) in paced_parts(fleet) {
        let edition = digest(&serde_json::json!([policy.work.id, strategy]).to_string());
        let stored =
            fleet.ledger.batches.iter().find(|it| it.is_of(policy, part) && it.edition == edition);
        let mut batch = stored.cloned().unwrap_or_else(|| Batch {
            rollout: policy.name().to_owned(),
            compartment: policy.part_name(part).to_owned(),
            edition,
            number: 1,
            size: strategy.initial_batch.get(),
            ..Batch::default()
        });
        if strategy.soak.is_some() {
            batch.watch_hardware(fleet, policy);
        }
        batches.push(batch);
    }
    batches
}

fn paced_parts(fleet: &Fleet) -> impl Iterator<Item = (&ValidRollout, Part, &Strategy)> {
    let parts =
        fleet.rollouts.iter().flat_map(|policy| policy.parts().map(move |part| (policy, part)));
    parts.filter_map(|(policy, part)| Some((policy, part, policy.strategy(part)?)))
}

/// Moves the batches on, given `ledger` with the slots that are left.
pub fn advance(
    situation: &Situation,
    queue: &Queue,
    ledger: &mut Ledger,
    ceiling: impl Fn(&ValidRollout, Part) -> usize,
) {
    let fleet = situation.fleet;
    let mut batches = situation.batches.clone();
    for (policy, part, strategy) in paced_parts(fleet) {
        let Some(batch) = batches.iter_mut().find(|it| it.is_of(policy, part)) else { continue };
        let is_own = |slot: &&Slot| slot.rollout == policy.name();
        let holding: Vec<_> = ledger.slots.iter().filter(is_own).map(|it| &it.node).collect();
        let aside: Vec<_> = ledger.set_aside.iter().filter(is_own).map(|it| &it.node).collect();
        let failed = situation.holders.iter().filter(|it| it.has_failed()).map(|it| &it.slot.node);
        batch.had_failure |=
            failed.chain(batch.faults.keys()).any(|it| batch.members.contains_key(it));
        if batch.soak_ends.is_none() {
            // A node that was displaced has shown nothing, so another takes its place.
            batch.members.retain(|name, _| {
                holding.contains(&name)
                    || aside.contains(&name)
                    || report(fleet, name).is_some_and(|it| policy.is_done(it))
            });
            let is_over = batch.members.keys().all(|name| !holding.contains(&name));
            if is_over && (batch.is_full(ceiling(policy, part)) || !queue.has_more(policy, part)) {
                batch.end(strategy, fleet.now);
            }
        }
        batch.follow_soak(strategy, ceiling(policy, part), fleet.now);
    }
    ledger.batches = batches;
}

fn report<'a>(fleet: &'a Fleet, name: &str) -> Option<&'a Status> {
    Some(fleet.report(name, &fleet.nodes.get(name)?.uid)?.1)
}

/// Each fatal finding as `check on device`, and [`DOWN`], since a host that hangs reports none.
fn faults<'a>(node: &Node, status: &'a Status) -> impl Iterator<Item = String> + use<'a> {
    let findings = status.health.iter().flat_map(|health| &health.findings);
    let fatal = findings.filter(|it| it.severity == Severity::Fatal).map(|it| match &it.device {
        Some(device) => format!("{} on {device}", it.check),
        None => it.check.to_string(),
    });
    fatal.chain(node.is_down().then(|| DOWN.to_owned()))
}

impl Batch {
    pub fn is_of(&self, policy: &ValidRollout, part: Part) -> bool {
        self.rollout == policy.name() && self.compartment == policy.part_name(part)
    }

    pub fn is_full(&self, ceiling: usize) -> bool {
        self.members.len() >= (self.size as usize).min(ceiling)
    }

    /// Why it takes no more nodes.
    pub fn refusal(&self, ceiling: usize) -> Option<String> {
        let (number, size) = (self.number, count(self.members.len(), "node"));
        match self.soak_ends {
            Some(end) => Some(format!("the next batch: batch {number} soaks until {end}")),
            None => self
                .is_full(ceiling)
                .then(|| format!("the next batch: batch {number}, of {size}, has not ended")),
        }
    }

    pub fn is_shut(&self, ceiling: usize) -> bool {
        self.soak_ends.is_some() || self.is_full(ceiling)
    }

    pub fn admit(&mut self, (name, node): (&String, &Node), status: &Status) {
        self.members.insert(name.clone(), faults(node, status).collect());
    }

    pub fn end(&mut self, strategy: &Strategy, now: Moment) {
        if !self.members.is_empty() {
            self.soak_ends = Some(strategy.soak.map_or(now, |soak| now.plus(soak.get())));
        }
    }

    /// Once the soak is over, it becomes the next batch. One that ran out of nodes earns no growth.
    pub fn follow_soak(&mut self, strategy: &Strategy, ceiling: usize, now: Moment) {
        if self.soak_ends.take_if(|end| *end <= now).is_some() {
            if self.is_full(ceiling) || self.had_failure {
                let last = self.members.len().try_into().unwrap_or(u32::MAX);
                self.size = strategy.next_size(last, self.had_failure);
            }
            self.number = self.number.saturating_add(1);
            self.had_failure = false;
            self.members.clear();
        }
    }

    fn watch_hardware(&mut self, fleet: &Fleet, policy: &ValidRollout) {
        let watched = |name: &str| {
            let node = fleet
                .nodes
                .get(name)
                .filter(|it| !eligibility::is_ignored(it) && policy.selects(&it.labels))?;
            Some((node, report(fleet, name)))
        };
        let lasts = |node, status: &Status, fault: &String| {
            // Hardware that cannot be read has not shown that its fault is gone.
            let is_unread = status.health.as_ref().is_none_or(|it| it.verdict == Verdict::Unknown);
            (is_unread && fault != DOWN) || faults(node, status).any(|it| it == *fault)
        };
        self.faults.retain(|name, fault| {
            watched(name)
                .is_some_and(|(node, status)| status.is_none_or(|it| lasts(node, it, fault)))
        });
        // A node with a slot, for whichever Rollout, is judged by its job.
        let in_ledger: BTreeSet<_> = fleet.ledger.all().map(|slot| &slot.node).collect();
        for (name, known) in self.members.iter().filter(|(name, _)| !in_ledger.contains(name)) {
            let Some((node, Some(status))) = watched(name) else { continue };
            if let Some(new) =
                faults(node, status).find(|it| policy.is_done(status) && !known.contains(it))
            {
                self.faults.entry(name.clone()).or_insert(new);
            }
        }
    }
}
