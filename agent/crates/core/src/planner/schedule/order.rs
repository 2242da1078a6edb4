//! The order in which nodes go: the one that disturbs least.

use std::collections::BTreeMap;

use super::scheduler::Scheduler;
use crate::model::node_state::Status;
use crate::model::time::Moment;
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::protocol::context::Context;
use crate::planner::validated::ValidRollout;

/// A node that could be granted a slot for this Rollout, if there were room.
pub struct Candidate<'a> {
    pub rollout: &'a ValidRollout,
    pub name: &'a str,
    pub node: &'a Node,
    pub state: &'a State,
    pub status: &'a Status,
}

impl Candidate<'_> {
    /// Whether the node has been given the Rollout, so that it is preparing or has prepared.
    pub fn has_work(&self) -> bool {
        self.state.spec.work.iter().any(|work| work.rollout == self.rollout.name())
    }
}

/// The lowest goes first. Each field decides only among nodes that tie on the fields above it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "each is one key of the sort")]
struct NodeRank {
    rollout: Option<usize>,
    /// False for a node that has a version which a rollback has withdrawn.
    can_wait: bool,
    /// Such a node would hold its slot without making progress.
    cannot_be_drained: bool,
    displaced_at: Option<Moment>,
    domain: Option<usize>,
    runs_controller: bool,
    is_busy: bool,
    /// Nodes that are already preparing come first, so that a change in load does not reshuffle the
    /// queue.
    is_unprepared: bool,
    busy_gpus: u32,
    pods_to_evict: usize,
}

/// A domain that has been begun is finished first. Idle domains follow, and the controller's is last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DomainRank {
    holds_no_slot: bool,
    has_no_node_done: bool,
    runs_controller: bool,
    busy_gpus: u32,
}

/// Nodes that are worked through together, because a Budget has `maxDomains`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DomainKey<'a> {
    label: &'a str,
    value: Option<&'a str>,
}

/// `candidates` must come in by name, which then settles every tie.
pub fn sort<'a>(scheduler: &Scheduler<'a, '_>, candidates: &mut [Candidate<'a>]) {
    let fleet = scheduler.context.fleet;
    let domains = rank_domains(&scheduler.context, candidates);
    candidates.sort_by_cached_key(|candidate| {
        let &Candidate { rollout, name, node, state, status } = candidate;
        let pods = fleet.pods.as_ref().and_then(|pods| pods.get(name)).copied().unwrap_or_default();
        NodeRank {
            rollout: scheduler.by_priority.iter().position(|other| other.name() == rollout.name()),
            can_wait: !rollout.rolls_back(status),
            cannot_be_drained: pods.cannot_be_drained,
            displaced_at: state.displaced_at(),
            domain: domain_of(fleet, node)
                .and_then(|key| domains.get(&(rollout.name(), key)))
                .copied(),
            runs_controller: fleet.own_node.as_deref() == Some(name),
            is_busy: status.busy_gpus > 0,
            is_unprepared: !candidate.has_work(),
            busy_gpus: status.busy_gpus,
            pods_to_evict: pods.disturbed,
        }
    });
}

fn domain_of<'a>(fleet: &'a Fleet, node: &'a Node) -> Option<DomainKey<'a>> {
    let budgets = fleet.budgets.iter().filter(|budget| budget.selects(&node.labels));
    let mut domains = budgets.flat_map(|budget| &budget.spec.domains);
    let domain = domains.find(|domain| domain.max_domains.is_some())?;
    Some(DomainKey { label: &domain.label, value: domain.value_in(&node.labels) })
}

/// The place in the order of each domain that has a candidate, by Rollout and domain.
fn rank_domains<'a>(
    context: &Context<'a, '_>,
    candidates: &[Candidate<'a>],
) -> BTreeMap<(&'a str, DomainKey<'a>), usize> {
    let fleet = context.fleet;
    let mut ranks = BTreeMap::new();
    for candidate in candidates {
        let Some(domain) = domain_of(fleet, candidate.node) else { continue };
        let rank = ranks.entry((candidate.rollout.name(), domain)).or_insert(DomainRank {
            holds_no_slot: true,
            has_no_node_done: true,
            runs_controller: false,
            busy_gpus: 0,
        });
        rank.runs_controller |= fleet.own_node.as_deref() == Some(candidate.name);
        rank.busy_gpus = rank.busy_gpus.saturating_add(candidate.status.busy_gpus);
    }
    if ranks.is_empty() {
        return BTreeMap::new();
    }
    for (name, node) in &fleet.nodes {
        let Some(domain) = domain_of(fleet, node) else { continue };
        for rollout in &fleet.rollouts {
            let Some(rank) = ranks.get_mut(&(rollout.name(), domain)) else { continue };
            rank.holds_no_slot &= context.holder(name, node).is_none();
            if rank.has_no_node_done
                && fleet.report(name, &node.uid).is_some_and(|(_, status)| rollout.is_done(status))
            {
                rank.has_no_node_done = false;
            }
        }
    }
    let mut ranked: Vec<_> = ranks.into_iter().collect();
    ranked.sort_by(|(_, left), (_, right)| left.cmp(right));
    ranked.into_iter().map(|(key, _)| key).zip(0..).collect()
}
