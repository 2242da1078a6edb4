//! The view behind `agent fleet holds`: every hold, and who asked for it.

use serde::Serialize;

use crate::model::hold::Hold;
use crate::planner::fleet::Fleet;

#[derive(Serialize)]
pub struct Report<'a> {
    pub holds: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    /// `*` for a hold on every node.
    pub node: &'a str,
    pub origin: Origin,
    #[serde(flatten)]
    pub hold: &'a Hold,
}

/// Which command put the hold there, and can end it.
#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    /// `agent fleet hold`
    Fleet,
    /// `agent hold`
    Node,
}

pub fn report(fleet: &Fleet) -> Report<'_> {
    let in_ledger = fleet.ledger.holds.iter().filter(|(_, hold)| fleet.now.0 < hold.until);
    let in_ledger = in_ledger.map(|(node, hold)| Row { node, origin: Origin::Fleet, hold });
    let on_nodes = fleet.states.iter().filter_map(|(node, state)| {
        Some(Row { node, origin: Origin::Node, hold: state.status.as_ref()?.hold.as_ref()? })
    });
    Report { holds: in_ledger.chain(on_nodes).collect() }
}
