//! Judges power cycles, by what the BMCs were asked to do.

use std::collections::BTreeSet;

use nodekeeper_core::job::journal::{Task, Work};
use nodekeeper_core::model::node_state::Status;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::model::power_cycle::PowerCycle;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::planner::power::tasks::SlotId;

use crate::api::Api;
use crate::event::{Event, HostName};
use crate::time::{MINUTE, Seconds, moment};
use crate::world::World;

/// Longer than every disturbance, and the longest pause between two tries after them.
const OFF_AT_MOST: Seconds = 30 * MINUTE;
/// An hour, less what a power cycle may lag behind its record and the error of two clocks.
const COUNTED_FOR: Seconds = 59 * MINUTE;

#[derive(Debug, thiserror::Error)]
pub enum PowerViolation {
    #[error("{0} is power-cycled before that is on record")]
    NotRecorded(HostName),
    #[error("{0} is power-cycled twice under one slot")]
    Repeated(HostName),
    #[error("{0} is power-cycled though it has not asked for a reboot under that slot")]
    NotAsked(HostName),
    #[error("{0} is power-cycled though it had reported that it is back")]
    HadReturned(HostName),
    #[error("{0} is power-cycled in a job with `ifKilled: hold`")]
    HoldPackage(HostName),
    #[error("{0} is power-cycled beyond maxPerHour")]
    LimitBroken(HostName),
    #[error("{0} is left off")]
    LeftOff(HostName),
}

struct Cycle {
    host: HostName,
    at: Seconds,
    record: PowerCycle,
    /// Every copy of its record has been destroyed.
    is_forgotten: bool,
}

#[derive(Default)]
pub struct PowerCycles {
    cycles: Vec<Cycle>,
    /// The slots under which a host has run its reboot command.
    reboots: BTreeSet<(HostName, u64)>,
    /// A controller whose NodeStates lag cannot count the power cycles of a ledger that is lost.
    has_lost_objects: bool,
    /// The hosts that no controller has to turn on, since an operator has taken them over.
    taken_over: BTreeSet<HostName>,
}

impl PowerCycles {
    pub fn judge(&mut self, event: &Event, world: &World) -> Result<(), PowerViolation> {
        match event {
            Event::Changing { host, grant: Some(grant), task, .. } if task.work == Work::Reboot => {
                self.reboots.insert((host, *grant));
            }
            Event::PowerCycled { slot, record } => {
                self.judge_cycle(slot, record.as_ref(), world)?;
            }
            Event::Quarantined { host, source: Source::Operator, .. } => {
                self.taken_over.insert(host);
            }
            Event::ObjectsLost | Event::Forgotten { .. } => {
                self.has_lost_objects = true;
                for cycle in &mut self.cycles {
                    cycle.is_forgotten |= !is_stored(&cycle.record, &world.api);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn judge_cycle(
        &mut self,
        slot: &SlotId,
        record: Option<&PowerCycle>,
        world: &World,
    ) -> Result<(), PowerViolation> {
        let host = world.host(&slot.node);
        let (name, now) = (host.name(), world.now);
        let record = record.ok_or(PowerViolation::NotRecorded(name))?.clone();
        let is_forgotten = !is_stored(&record, &world.api);
        let mut earlier = self.cycles.iter().filter(|cycle| !cycle.is_forgotten);
        let counted = self.cycles.iter().filter(|cycle| now - cycle.at < COUNTED_FOR).count();
        let had_returned = world.api.states.get(name).is_some_and(|state| {
            let has_gone_on = |status: &Status| {
                status.job.as_ref().is_none_or(|job| job.stage != Stage::Interrupt.to_string())
            };
            state.heard < moment(now - MINUTE) && state.status.as_ref().is_some_and(has_gone_on)
        });
        let mut tasks = host.journal().job.iter().flat_map(|job| &job.tasks);
        if is_forgotten && !self.has_lost_objects {
            return Err(PowerViolation::NotRecorded(name));
        } else if earlier.any(|cycle| cycle.record.is_for(name, slot.grant)) {
            return Err(PowerViolation::Repeated(name));
        } else if !self.reboots.contains(&(name, slot.grant)) {
            return Err(PowerViolation::NotAsked(name));
        } else if had_returned {
            return Err(PowerViolation::HadReturned(name));
        } else if tasks.any(Task::holds_if_killed) {
            return Err(PowerViolation::HoldPackage(name));
        } else if counted >= world.power.unwrap().max_per_hour && !self.has_lost_objects {
            return Err(PowerViolation::LimitBroken(name));
        }
        self.cycles.push(Cycle { host: name, at: now, record, is_forgotten });
        Ok(())
    }

    pub fn follow(&self, world: &World) -> Result<(), PowerViolation> {
        for cycle in &self.cycles {
            let off_since = world.host(cycle.host).bmc.off_since;
            if off_since.is_some_and(|since| world.now - since > OFF_AT_MOST) {
                return Err(PowerViolation::LeftOff(cycle.host));
            }
        }
        Ok(())
    }

    /// Whether it falls to an operator to turn the host on.
    pub fn is_left_to_operator(&self, host: HostName) -> bool {
        let latest = self.cycles.iter().rfind(|cycle| cycle.host == host);
        self.taken_over.contains(host) || latest.is_some_and(|cycle| cycle.is_forgotten)
    }

    pub fn count(&self) -> usize {
        self.cycles.len()
    }
}

fn is_stored(record: &PowerCycle, api: &Api) -> bool {
    let in_ledger = api.ledger().into_iter().flat_map(|ledger| &ledger.power_cycles.recent);
    let on_state = api.states.get(&record.node).and_then(|state| state.spec.power_cycle.as_deref());
    in_ledger.chain(on_state).any(|copy| copy.is_copy_of(record))
}
