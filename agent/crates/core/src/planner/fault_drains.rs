//! The cap on how many hosts may drain themselves in Slurm for a fault, so that one bad check cannot
//! empty a cluster. [`crate::slot::fault_drain`] is the agent's half.
//!
//! A host is first listed in the ledger, and only then told that it may drain. So hosts that fail at
//! the same moment cannot exceed the cap, however stale the controller's view is.

use std::collections::BTreeSet;
use std::time::Duration;

use super::fleet::{Fleet, State};
use crate::model::finding::Verdict;
use crate::model::ledger::FaultDrains;
use crate::model::node_state::{FaultDrain, Status};
use crate::model::quarantine::Source;

/// A refusal runs out, so that it does not outlive the controller. It is renewed at half this age.
const REFUSAL_LIFETIME: Duration = Duration::from_mins(10);

/// The hosts that the next ledger lets be drained. This looks at every node.
pub fn next(fleet: &Fleet) -> FaultDrains {
    let hosts: Vec<_> = slurm_hosts(fleet).collect();
    if !hosts.iter().any(|(_, status)| asks_first(status)) {
        return FaultDrains::default();
    }
    let cap = match &fleet.slurm_drain_limit {
        Some(limit) => limit.of(hosts.len()),
        None => hosts.len().div_ceil(2),
    };
    // A host that has drained without asking counts too.
    let is_counted = |name: &str, status: &Status| {
        let may_drain = !asks_first(status) || fleet.ledger.fault_drains.hosts.contains(name);
        let is_drained = status.drained_for_fault == Some(true);
        (is_drained && !status.quarantine.has(Source::Operator)) || (is_faulty(status) && may_drain)
    };
    let counted = hosts.iter().filter(|(name, status)| is_counted(name, status));
    let mut allowed: BTreeSet<_> = counted.map(|(name, _)| (*name).to_owned()).collect();
    for (name, status) in hosts {
        if is_faulty(status) && allowed.len() < cap {
            allowed.insert(name.to_owned());
        }
    }
    FaultDrains { is_full: allowed.len() >= cap, hosts: allowed }
}

/// What the host's NodeState should say, given the ledger as it was read.
pub fn answer(fleet: &Fleet, name: &str, state: &State) -> Option<FaultDrain> {
    let status = state.status.as_ref().filter(|status| asks_first(status))?;
    let drains = &fleet.ledger.fault_drains;
    let allowed = drains.hosts.contains(name);
    let is_refused = !allowed && drains.is_full && is_faulty(status);
    let current = state.spec.refused_drain_until();
    let until = current.filter(|until| until.since(fleet.now) > REFUSAL_LIFETIME / 2);
    let refused_until = is_refused.then(|| until.unwrap_or(fleet.now.plus(REFUSAL_LIFETIME)));
    Some(FaultDrain { allowed, refused_until })
}

fn slurm_hosts(fleet: &Fleet) -> impl Iterator<Item = (&str, &Status)> {
    fleet.nodes.iter().filter_map(|(name, node)| {
        let (_, status) = fleet.report(name, &node.uid)?;
        status.drains_itself.then_some((name.as_str(), status))
    })
}

/// False for an older agent, and under older CRDs, which would drop the answer.
fn asks_first(status: &Status) -> bool {
    status.drains_itself && status.drained_for_fault.is_some()
}

/// Whether the host would take itself out of service. One that an operator has quarantined is out on
/// that word, and takes no room.
fn is_faulty(status: &Status) -> bool {
    let is_not_ready =
        status.health.as_ref().is_some_and(|health| health.verdict == Verdict::NotReady);
    (is_not_ready || status.quarantine.has(Source::Automatic))
        && !status.quarantine.has(Source::Operator)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node_state::Health;
    use crate::planner::fleet::Node;

    /// Each host is given by whether it is faulty, and by its `drained_for_fault`.
    fn fleet(hosts: &[(bool, Option<bool>)], listed: &[&str]) -> Fleet {
        let mut fleet = Fleet::default();
        for (name, (is_faulty, drained_for_fault)) in ('a'..).zip(hosts.iter().copied()) {
            let verdict = if is_faulty { Verdict::NotReady } else { Verdict::Ready };
            let health = Some(Health { verdict, findings: Vec::new() });
            let status =
                Status { drains_itself: true, drained_for_fault, health, ..Status::default() };
            fleet.nodes.insert(name.into(), Node::default());
            fleet.states.insert(name.into(), State { status: Some(status), ..State::default() });
        }
        fleet.ledger.fault_drains.hosts = listed.iter().map(ToString::to_string).collect();
        fleet
    }

    #[test]
    fn half_of_the_hosts_may_drain_and_those_that_did_not_ask_count() {
        let (asking, healthy) = ((true, Some(false)), (false, Some(false)));
        let (old_agent, drained) = ((true, None), (false, Some(true)));
        let cases: [(&[_], &[&str], &str); 6] = [
            (&[asking, asking, asking], &[], "ab"),
            (&[asking, asking, asking], &["c"], "ac"),
            (&[asking, asking, healthy], &["a", "c"], "ab"),
            (&[asking, asking, old_agent, drained], &[], "cd"),
            (&[asking, drained, drained, drained], &[], "bcd"),
            (&[old_agent, old_agent], &[], ""),
        ];
        for (hosts, listed, expected) in cases {
            let allowed: String = next(&fleet(hosts, listed)).hosts.into_iter().collect();
            assert_eq!(allowed, expected, "{hosts:?} {listed:?}");
        }
    }

    #[test]
    fn a_refusal_is_renewed_before_it_runs_out_and_no_sooner() {
        let mut fleet = fleet(&[(true, Some(false)); 2], &[]);
        fleet.ledger.fault_drains = next(&fleet);
        let mut state = fleet.states["b"].clone();
        state.spec.fault_drain = answer(&fleet, "b", &state);
        for (minutes, is_renewed) in [(4, false), (2, true)] {
            fleet.now = fleet.now.plus(Duration::from_mins(minutes));
            assert_eq!(answer(&fleet, "b", &state) != state.spec.fault_drain, is_renewed);
        }
    }
}
