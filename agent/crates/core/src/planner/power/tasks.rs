//! What one leader is doing to BMCs, and has done. It is kept only in memory, for one term.

use std::collections::BTreeMap;

use crate::model::ledger::Slot;
use crate::model::power_cycle::{Outcome, PowerCycle};
use crate::model::time::Moment;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotId {
    pub node: String,
    pub grant: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Finds out whether the power can be controlled, and changes nothing.
    Check,
    /// Turns the node off and on, or runs its command. `at` and `until` are those of the record.
    Cycle { at: Moment, until: Moment },
    /// Turns the node on if it is off, or goes off before `until`.
    TurnOn { until: Moment },
}

#[derive(Debug, Clone, Default)]
pub struct Tasks {
    /// Names this term of this leader, and no other.
    pub(super) leader: String,
    current: BTreeMap<SlotId, Task>,
    /// These are never dropped, so that a leader repeats nothing even if both records are lost.
    outcomes: BTreeMap<SlotId, Outcome>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Task {
    Checking,
    Checked(Result<(), String>),
    Running,
}

impl SlotId {
    pub(super) fn of(cycle: &PowerCycle) -> Self {
        Self { node: cycle.node.clone(), grant: cycle.grant }
    }
}

impl Tasks {
    pub fn new(leader: String) -> Self {
        Self { leader, ..Self::default() }
    }

    /// Takes a plan's actions, and returns those that the caller must now start. A check that is no
    /// longer wanted is forgotten, so that no power cycle rests on an old one.
    pub fn start(&mut self, actions: BTreeMap<SlotId, Action>) -> Vec<(SlotId, Action)> {
        self.current.retain(|slot, task| *task == Task::Running || actions.contains_key(slot));
        let mut started = Vec::new();
        for (slot, action) in actions {
            let task = match (action, self.current.get(&slot)) {
                (_, Some(Task::Running)) => continue,
                (Action::Check, None) => Task::Checking,
                (Action::Cycle { .. }, Some(Task::Checked(Ok(()))))
                | (Action::TurnOn { .. }, _) => Task::Running,
                (Action::Check | Action::Cycle { .. }, _) => continue,
            };
            self.current.insert(slot.clone(), task);
            started.push((slot, action));
        }
        started
    }

    /// Notes the end of an [`Action::Check`].
    pub fn checked(&mut self, slot: &SlotId, result: Result<(), String>) {
        if let Some(task @ Task::Checking) = self.current.get_mut(slot) {
            *task = Task::Checked(result);
        }
    }

    /// Notes the end of any other action.
    pub fn ended(&mut self, slot: SlotId, outcome: Outcome) {
        self.current.remove(&slot);
        self.outcomes.insert(slot, outcome);
    }

    /// `None` until the check has ended.
    pub fn check(&self, slot: &SlotId) -> Option<Result<(), &str>> {
        let Task::Checked(result) = self.current.get(slot)? else { return None };
        Some(result.as_ref().copied().map_err(String::as_str))
    }

    pub(super) fn is_running(&self, slot: &SlotId) -> bool {
        self.current.get(slot) == Some(&Task::Running)
    }

    pub(super) fn outcome(&self, slot: &SlotId) -> Option<&Outcome> {
        self.outcomes.get(slot)
    }

    pub(super) fn has_acted_on(&self, slot: &Slot) -> bool {
        let slot = SlotId { node: slot.node.clone(), grant: slot.number };
        self.is_running(&slot) || self.outcomes.contains_key(&slot)
    }
}
