//! The numbers behind the controller's `/metrics`.

use std::collections::BTreeMap;

use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::power_cycle::CycleState;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::planner::explain::alerts::{Alert, AlertKind};
use nodekeeper_core::planner::explain::out_of_service::{self, Cause};
use nodekeeper_core::planner::fleet::{Fleet, State};
use nodekeeper_core::planner::{Plan, power, quarantine};
use tokio::time::Instant;

/// The most nodes that the metrics name for one kind of alert, so that one bad check does not add a
/// series for every node. Each halted Rollout has this many to itself.
const MAX_NAMED: usize = 20;

/// Holds `None` unless this controller leads.
pub type StatsSender = tokio::sync::watch::Sender<Option<Stats>>;

/// What the leader saw at its last full plan.
#[derive(Clone)]
pub struct Stats {
    pub are_repairs_stopped: bool,
    pub are_self_tests_stopped: bool,
    /// The faulty hosts that may not drain themselves because the cap on drains in Slurm is reached.
    pub slurm_drains_refused: usize,
    /// The number of quarantined nodes, in the order of [`Source::ALL`].
    pub quarantined: [usize; 2],
    /// The nodes that have quarantined themselves, and that the cap has no room for.
    pub quarantines_refused: usize,
    /// The number of power cycles in the ledger in each state, in the order of [`CycleState::ALL`].
    pub power_cycles: [usize; CycleState::ALL.len()],
    pub is_at_power_cycle_limit: bool,
    pub slots: usize,
    pub set_aside: usize,
    /// The agents that have no job under way and no quarantine, and have stopped reporting.
    pub silent: usize,
    /// The number of nodes with each verdict, in the order of [`Verdict::ALL`].
    pub verdicts: [usize; 3],
    /// For each Rollout, the number of its nodes in each state.
    pub rollouts: BTreeMap<String, BTreeMap<&'static str, u64>>,
    /// How many nodes each kind of alert has.
    pub alert_nodes: BTreeMap<AlertKind, usize>,
    /// The first few of those nodes.
    pub named: Vec<NamedNode>,
    pub lost: LostGpuTime,
}

#[derive(Clone)]
pub struct NamedNode {
    pub kind: AlertKind,
    pub rollout: Option<String>,
    pub node: String,
}

/// The GPU time that has been out of service since this controller began to lead.
#[derive(Clone)]
pub struct LostGpuTime {
    pub seconds: BTreeMap<Cause, f64>,
    /// The GPUs that were out at `counted_at`.
    gpus: BTreeMap<Cause, u64>,
    counted_at: Instant,
}

impl LostGpuTime {
    /// The GPUs that the last plan found count until this one.
    #[expect(clippy::cast_precision_loss, reason = "Prometheus keeps every value as a float")]
    fn after(earlier: Option<&Self>, fleet: &Fleet) -> Self {
        let counted_at = Instant::now();
        let mut seconds = earlier.map(|earlier| earlier.seconds.clone()).unwrap_or_default();
        if let Some(earlier) = earlier {
            let elapsed = counted_at.duration_since(earlier.counted_at).as_secs_f64();
            for (cause, gpus) in &earlier.gpus {
                *seconds.entry(*cause).or_default() += *gpus as f64 * elapsed;
            }
        }
        Self { seconds, gpus: out_of_service::gpus_by_cause(fleet), counted_at }
    }
}

impl Stats {
    pub(super) fn of(fleet: &Fleet, plan: &Plan, alerts: &[Alert], earlier: Option<&Self>) -> Self {
        let verdicts: Vec<_> = (fleet.nodes.iter())
            .filter_map(|(name, node)| out_of_service::verdict(fleet, name, node))
            .collect();
        let nodes_with = |verdict| verdicts.iter().filter(|other| **other == verdict).count();
        let (mut alert_nodes, mut named) = (BTreeMap::<_, usize>::new(), Vec::new());
        for Alert { kind, rollout, nodes, .. } in alerts {
            let counted = alert_nodes.entry(*kind).or_default();
            let taken = if *kind == AlertKind::RolloutHalted { 0 } else { *counted };
            named.extend(nodes.iter().take(MAX_NAMED.saturating_sub(taken)).map(|node| {
                NamedNode { kind: *kind, rollout: rollout.clone(), node: node.clone() }
            }));
            *counted += nodes.len();
        }
        let is_silent = |(name, state): &(&String, &State)| {
            state.status.as_ref().is_some_and(|status| {
                !status.under_way
                    && fleet.has_been_silent(state.heard, status.silent_after())
                    && !quarantine::is_by_operator(fleet, name)
            })
        };
        let sources: Vec<_> = (fleet.nodes.iter())
            .filter_map(|(name, node)| Some(quarantine::in_force(fleet, name, node)?.source))
            .collect();
        let quarantined_by = |source| sources.iter().filter(|other| **other == source).count();
        let is_refused = |state: &&State| state.spec.refused_drain_until() > Some(fleet.now);
        let mut rollouts = BTreeMap::new();
        for (rollout, nodes) in &plan.progress {
            let mut by_state = BTreeMap::new();
            for node in nodes.values() {
                *by_state.entry(node.state().into()).or_default() += 1;
            }
            rollouts.insert((*rollout).to_owned(), by_state);
        }
        Self {
            are_repairs_stopped: plan.repair_stop.is_some(),
            are_self_tests_stopped: plan.self_test_stop.is_some(),
            slurm_drains_refused: fleet.states.values().filter(is_refused).count(),
            quarantined: Source::ALL.map(quarantined_by),
            quarantines_refused: (fleet.states.values())
                .filter(|state| state.spec.quarantine_refused)
                .count(),
            power_cycles: CycleState::ALL.map(|state| {
                let recent = fleet.ledger.power_cycles.recent.iter();
                recent.filter(|cycle| cycle.state() == state).count()
            }),
            is_at_power_cycle_limit: power::is_at_limit(fleet),
            slots: fleet.ledger.slots.len(),
            set_aside: fleet.ledger.set_aside.len(),
            silent: fleet.states.iter().filter(is_silent).count(),
            verdicts: Verdict::ALL.map(nodes_with),
            rollouts,
            alert_nodes,
            named,
            lost: LostGpuTime::after(earlier.map(|stats| &stats.lost), fleet),
        }
    }
}
