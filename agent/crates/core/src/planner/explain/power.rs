//! The reason of a silent node that has had a power cycle, or has been refused one.

use crate::model::ledger::Slot;
use crate::model::power_cycle::Blocked;
use crate::planner::fleet::Fleet;
use crate::planner::power;
use crate::planner::protocol::holders::Holder;
use crate::planner::reason::{PowerWait, Reason};

/// `lost` is the holder's reason apart from any power cycle.
pub fn of_holder(fleet: &Fleet, holder: &Holder, lost: &Reason) -> Option<Reason> {
    if !holder.is_silent() {
        return None;
    }
    let node = &holder.slot.node;
    let wait = match power::of_slot(fleet, holder.slot) {
        Some(cycle) => {
            let due_back = power::due_back(holder, &cycle).filter(|due| fleet.now < *due);
            PowerWait::Cycle { cycle, due_back }
        }
        None => match *fleet.ledger.power_cycles.blocked.get(node)? {
            Blocked::Limit => PowerWait::Limit { node: node.clone(), until: power::room_at(fleet) },
            cause => PowerWait::Blocked { lost: lost.to_string(), cause },
        },
    };
    Some(Reason::Power(wait.into()))
}

/// `None` unless the node has had a power cycle, and has not reported since.
pub fn of_set_aside(fleet: &Fleet, slot: &Slot) -> Option<Reason> {
    let cycle = power::of_slot(fleet, slot)?;
    let report = fleet.report(&slot.node, &slot.node_uid);
    if report.is_some_and(|(state, _)| state.heard >= cycle.at) {
        return None;
    }
    Some(Reason::Power(PowerWait::Cycle { cycle, due_back: None }.into()))
}
