//! The controller's `/metrics`.

use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::planner::Plan;
use nodekeeper_core::planner::fleet::Fleet;

/// What the leader saw at its last plan.
#[derive(Default, Clone)]
pub struct Figures {
    pub are_repairs_stopped: bool,
    pub slots: usize,
    pub set_aside: usize,
    pub silent: usize,
    pub verdicts: [usize; 3],
    /// Each Rollout, a standing, and how many of its nodes have it.
    pub nodes: std::collections::BTreeMap<(String, &'static str), u64>,
}

impl Figures {
    pub fn of(fleet: &Fleet, plan: &Plan) -> Self {
        let with =
            |verdict| fleet.nodes.values().filter(|node| node.hardware == Some(verdict)).count();
        let mut figures = Self {
            are_repairs_stopped: plan.repair_stop.is_some(),
            slots: fleet.ledger.slots.len(),
            set_aside: fleet.ledger.set_aside.len(),
            silent: fleet
                .states
                .values()
                .filter(|state| {
                    state.status.as_ref().is_some_and(|it| {
                        !it.under_way && fleet.has_been_silent(state.heard, it.silent_after())
                    })
                })
                .count(),
            verdicts: Verdict::ALL.map(with),
            ..Self::default()
        };
        let mut counts = std::collections::BTreeMap::<_, u64>::new();
        for (rollout, nodes) in &plan.progress {
            for standing in nodes.values() {
                *counts.entry((*rollout, standing.state().into())).or_default() += 1;
            }
        }
        figures.nodes = counts
            .into_iter()
            .map(|((rollout, word), nodes)| ((rollout.to_owned(), word), nodes))
            .collect();
        figures
    }
}
