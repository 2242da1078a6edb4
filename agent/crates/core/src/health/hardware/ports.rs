//! Compares the RDMA ports with the config's count and rate, and with each other.

use std::collections::{BTreeMap, BTreeSet};

use super::difference::LinkDifference;
use super::expected::Expected;
use super::seen::{AwayPort, Seen, SeenPort};
use crate::health::nic::link::{LinkLayer, Role};
use crate::health::unreadable::Unreadable;

/// Fewer ports than this that agree do not show what a like port should be.
const MIN_PEERS: usize = 2;

pub fn count(expected: &Expected, seen: &Seen) -> Option<LinkDifference> {
    let expected = expected.rdma_port_count?;
    if seen.unreadable_rdma.iter().any(Unreadable::is_whole_class) {
        return None;
    }
    let (ports, away) = counted(expected, seen);
    let (up, mut down): (Vec<_>, Vec<_>) =
        ports.map(|port| port.link.clone()).partition(|port| port.up);
    down.retain(|port| !seen.is_away(&port.key));
    let lacking = expected.saturating_sub(up.len() + away + seen.unreadable_rdma.len());
    (lacking > 0).then_some(LinkDifference::TooFewPorts { up: up.len(), expected, lacking, down })
}

/// The ports that a count of `expected` means, and how many of those are away. If one link layer has
/// that many in use, a port of the other must not make up for one of its own. InfiniBand goes first.
fn counted(expected: usize, seen: &Seen) -> (impl Iterator<Item = &SeenPort>, usize) {
    let away = |layer| {
        let may_be_of_layer = |port: &&AwayPort| port.layer.is_none() || port.layer == layer;
        seen.ports_away.iter().filter(may_be_of_layer).count()
    };
    let is_meant = |layer: &LinkLayer| {
        let ports = || seen.rdma_ports.iter().filter(|port| port.layer == Some(*layer));
        // Ports of a kind of which none is up are not cabled.
        let is_in_use = |port: &&SeenPort| {
            !seen.is_away(&port.link.key)
                && ports().any(|peer| peer.link.up && peer.position == port.position)
        };
        ports().filter(is_in_use).count() + away(Some(*layer)) >= expected
    };
    let meant = [LinkLayer::InfiniBand, LinkLayer::Ethernet].into_iter().find(is_meant);
    let ports = seen.rdma_ports.iter().filter(move |port| meant.is_none() || port.layer == meant);
    (ports, if meant.is_some() { away(meant) } else { seen.ports_away.len() })
}

pub fn rates(expected: &Expected, seen: &Seen) -> Vec<LinkDifference> {
    let Some(min) = expected.rdma_rate else { return Vec::new() };
    let is_fast = |port: &&SeenPort| port.is_rate_meaningless || port.link.rate >= Some(min);
    let (ports, away) = counted(expected.rdma_port_count.unwrap_or(usize::MAX), seen);
    let (fast, slow): (Vec<_>, Vec<_>) = ports.filter(|port| port.link.up).partition(is_fast);
    let is_needed = |port: &&SeenPort| match expected.rdma_port_count {
        // With enough fast ports, a slow one is a spare.
        Some(needed) => fast.len() + away < needed,
        None => port.role == Role::Data,
    };
    let difference = |port: &SeenPort| match port.link.rate {
        Some(seen) => LinkDifference::PortTooSlow { port: port.link.clone(), seen, expected: min },
        None => LinkDifference::PortRateUnreadable(port.link.clone()),
    };
    slow.into_iter().filter(is_needed).map(difference).collect()
}

/// The ports that are down or slow beside most of those that are like them. `known` are the
/// differences so far, whose ports need no second one.
pub fn unlike_their_peers(seen: &Seen, known: &[LinkDifference]) -> Vec<LinkDifference> {
    let known: BTreeSet<_> = known.iter().flat_map(LinkDifference::keys).collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for port in seen.rdma_ports.iter().filter(|port| port.role == Role::Data) {
        groups.entry((port.layer, &port.position)).or_default().push(port);
    }
    let mut differences = Vec::new();
    for group in groups.values() {
        for port in group.iter().filter(|port| !known.contains(&port.link.key)) {
            differences.extend(compare_with_peers(port, group));
        }
    }
    differences
}

fn compare_with_peers(port: &SeenPort, group: &[&SeenPort]) -> Option<LinkDifference> {
    let up = group.iter().filter(|peer| peer.link.up);
    if !port.link.up {
        let peers = up.count();
        let is_odd = peers >= MIN_PEERS && 2 * peers > group.len() && !port.is_switched_off;
        return is_odd.then(|| LinkDifference::DownBesidePeers { port: port.link.clone(), peers });
    }
    let seen = port.link.rate?;
    let faster: Vec<_> = up.filter_map(|peer| peer.link.rate).filter(|rate| *rate > seen).collect();
    let usual = faster.iter().copied().min()?;
    (faster.len() >= MIN_PEERS && 2 * faster.len() >= group.len())
        .then(|| LinkDifference::SlowerThanPeers { port: port.link.clone(), seen, usual })
}
