//! The Events that a write of the ledger deserves for its power cycles.

use crate::model::power_cycle::{Blocked, CycleState, PowerCycle, PowerCycles};
use crate::slot::events::NodeEvent;

/// Each Event comes with the name of its node.
pub fn between(before: &PowerCycles, after: &PowerCycles) -> Vec<(String, NodeEvent)> {
    let is_news = |cycle: &&PowerCycle| {
        !before.recent.iter().any(|old| old.is_copy_of(cycle) && old.state() == cycle.state())
    };
    let of_cycles = after.recent.iter().filter(is_news).map(|cycle| {
        let (is_warning, reason) = match cycle.state() {
            CycleState::Started => (true, "PowerCycleStarted"),
            CycleState::Done => (false, "PowerCycled"),
            CycleState::Cancelled => (false, "PowerCycleCancelled"),
            CycleState::Unconfirmed => (true, "PowerCycleUnconfirmed"),
            CycleState::MayBeOff | CycleState::Unreachable | CycleState::Failed => {
                (true, "PowerCycleFailed")
            }
        };
        (cycle.node.clone(), NodeEvent { is_warning, reason, message: cycle.to_string() })
    });
    let newly_blocked = after.blocked.iter().filter(|(node, blocked)| {
        **blocked != Blocked::NotConfigured && before.blocked.get(*node) != Some(blocked)
    });
    let of_blocked = newly_blocked.map(|(node, blocked)| {
        let message = blocked.to_string();
        (node.clone(), NodeEvent { is_warning: true, reason: "PowerCycleBlocked", message })
    });
    of_cycles.chain(of_blocked).collect()
}
