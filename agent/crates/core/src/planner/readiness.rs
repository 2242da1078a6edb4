//! Taints that follow a node's hardware and its rollouts. Both kinds are off unless asked for,
//! by the controller's flags or by a node that has given up repairing itself.

use super::Write;
use super::fleet::{Fleet, Node};
use super::standing::{Standing, Standings};
use super::taints::Taint;
use crate::model::finding::Verdict;
use crate::model::selection::Effect;

pub const NOT_READY_TAINT: &str = "nodekeeper.dev/not-ready";

/// Nodes that `writes` already changes are left for the next plan.
pub fn writes(fleet: &Fleet, standings: &Standings, writes: &[Write]) -> Vec<Write> {
    let is_tainted = |node: &Node| node.taints.iter().any(|taint| taint.key == NOT_READY_TAINT);
    // One bad probe, or one bad config, must not be able to empty a cluster.
    let cap = fleet
        .tainting
        .unready_cap
        .as_ref()
        .map_or(fleet.most_repairs(), |cap| cap.of(fleet.nodes.len()));
    let mut room = cap.saturating_sub(fleet.nodes.values().filter(|node| is_tainted(node)).count());
    let change = |(name, node): (&String, &Node)| {
        if node.taints.is_empty() && node.hardware != Some(Verdict::NotReady) {
            return None;
        }
        let mut taints = node.taints.clone();
        let has_given_up =
            fleet.report(name, &node.uid).is_some_and(|(_, it)| it.needs_person.is_some());
        let may_taint = has_given_up || fleet.tainting.unready_cap.is_some();
        // `Unknown` changes nothing either way: it is evidence of neither.
        if node.hardware == Some(Verdict::Ready) || !may_taint {
            taints.retain(|taint| taint.key != NOT_READY_TAINT);
        } else if node.hardware == Some(Verdict::NotReady) && !is_tainted(node) && room > 0 {
            room -= 1;
            taints.push(Taint {
                key: NOT_READY_TAINT.into(),
                effect: Effect::NoSchedule,
                ..Taint::default()
            });
        }
        let is_done = |it: &Standing| matches!(it, Standing::Done | Standing::Ignored);
        if node.hardware == Some(Verdict::Ready)
            && standings.values().filter_map(|it| it.get(name.as_str())).all(is_done)
        {
            taints.retain(|taint| Some(&taint.key) != fleet.tainting.startup_key.as_ref());
        }
        let is_busy = || {
            writes.iter().any(
            |it| matches!(it, Write::Marks { node, .. } | Write::Silent { node } if node == name),
        )
        };
        (taints != node.taints && !is_busy()).then(|| Write::Taints { node: name.clone(), taints })
    };
    fleet.nodes.iter().filter_map(change).collect()
}
