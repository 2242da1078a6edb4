//! The repairs and reboots that nodes ask for themselves.

use super::census::Census;
use super::eligibility;
use super::fleet::{Fleet, Node, State};
use super::queue::Turn;
use super::situation::Situation;
use crate::model::job_kind::JobKind;
use crate::model::node_state::Status;

pub struct Petitioner<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub rollout: &'a str,
    state: &'a State,
    status: &'a Status,
}

/// A request stays in the status until its job has ended.
pub fn all<'a>(fleet: &'a Fleet, census: &Census) -> impl Iterator<Item = Petitioner<'a>> {
    census.notable.iter().filter_map(|name| {
        let (name, node) = fleet.nodes.get_key_value(name)?;
        let (state, status) = fleet.report(name, &node.uid)?;
        Some(Petitioner { name, node, rollout: status.requested()?, state, status })
    })
}

/// So many faults at once are not so many bad nodes, and rebooting them all would mend nothing.
pub fn repair_stop(fleet: &Fleet, census: &Census) -> Option<String> {
    // Those that a person has already taken in hand, or that nobody can reach, are no part of a wave.
    let counts = |name: &&String| {
        let Some(node) = fleet.nodes.get(*name).filter(|it| !eligibility::is_ignored(it)) else {
            return false;
        };
        fleet.report(name, &node.uid).is_some_and(|(state, status)| {
            status.request.as_ref().is_some_and(|it| JobKind::of(&it.rollout) == JobKind::Repair)
                && (status.under_way || fleet.now.since(state.heard) <= status.silent_after())
                && !fleet.ledger.set_aside.iter().any(|it| it.is_for(name, &node.uid))
        })
    };
    let wanted = census.notable.iter().filter(counts).count();
    let most = fleet.most_repairs();
    (wanted > most).then(|| {
        format!("repairs are stopped: {wanted} nodes want one and the limit is {most}, which points to a bad probe or the fabric")
    })
}

/// Repairs, which go before every Rollout, and reboots, which go after: a Rollout may bring one.
pub fn turns(situation: &Situation) -> (Vec<Turn>, Vec<Turn>) {
    let fleet = situation.fleet;
    let mut waiting: Vec<_> = all(fleet, situation.census)
        .filter(|it| !it.status.under_way && situation.holder(it.name, it.node).is_none())
        .collect();
    waiting.sort_by_key(|it| {
        let displaced = it.state.spec.displaced.as_ref().map(|it| it.at);
        (displaced, fleet.own_node.as_deref() == Some(it.name), it.status.busy_gpus)
    });
    let turn = |it: &Petitioner| Turn {
        node: it.name.to_owned(),
        rollout: it.rollout.to_owned(),
        may_drain: false,
        is_provisional: false,
    };
    waiting.iter().map(turn).partition(|it| JobKind::of(&it.rollout) == JobKind::Repair)
}
