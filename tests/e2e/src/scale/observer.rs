//! Watches a run from outside, and replays it in the order in which etcd stored it.
//!
//! The observer does not trust the controller or its ledger on limits. A node is out of service
//! from our cordon or its agent's claim, whichever is first, until both have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rig::{Api, OURS};
use serde_json::Value;

enum Fact {
    Node {
        zone: String,
        clique: String,
        is_unavailable: bool,
        has_our_cordon: bool,
    },
    State {
        under_way: bool,
        is_closed: bool,
        is_done: bool,
        copies: usize,
    },
    /// Used only for timing.
    Ledger {
        last_grant: u64,
        holders: BTreeSet<String>,
    },
}

struct Record {
    name: String,
    at: Instant,
    fact: Fact,
}

/// Every change seen so far, by etcd revision.
#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<BTreeMap<u64, Record>>>);

#[derive(Default, Clone)]
#[expect(clippy::struct_excessive_bools, reason = "each is seen on its own")]
struct Node {
    zone: String,
    clique: String,
    is_unavailable: bool,
    has_our_cordon: bool,
    under_way: bool,
    /// The node was set aside: it gave up its slot in the middle of its job.
    is_set_aside: bool,
    copies: usize,
    verified: Option<Instant>,
}

/// The highest value that each count reached at any moment.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Peaks {
    pub slots: usize,
    pub unavailable: usize,
    pub in_a_zone: usize,
    pub cliques: usize,
}

#[derive(Default)]
pub struct Findings {
    pub peaks: Peaks,
    pub most_copies: usize,
    pub first_claim: Option<Instant>,
    pub done: BTreeSet<String>,
    pub set_aside: BTreeSet<String>,
    /// For each freed slot, the time from its node's report that it is verified to the next grant.
    pub handovers: Vec<Duration>,
}

fn node(object: &Value) -> Fact {
    let label = |key: &str| object["metadata"]["labels"][key].as_str().unwrap().to_owned();
    Fact::Node {
        zone: label("topology.kubernetes.io/zone"),
        clique: label("nvidia.com/gpu.clique"),
        is_unavailable: object["spec"]["unschedulable"] == true
            || object["spec"]["taints"].is_array(),
        has_our_cordon: object["metadata"]["annotations"]["nodekeeper.dev/cordoned"].is_string(),
    }
}

fn state(object: &Value) -> Fact {
    let (spec, status) = (&object["spec"], &object["status"]);
    Fact::State {
        under_way: status["underWay"] == true,
        is_closed: spec["closed"].as_u64() >= status["claim"].as_u64(),
        is_done: status["packages"][0]["state"] == "complete",
        copies: spec["work"].as_array().map_or(0, Vec::len),
    }
}

fn ledger(object: &Value) -> Fact {
    let holders = object["spec"]["slots"]
        .as_array()
        .unwrap()
        .iter()
        .map(|slot| slot["node"].as_str().unwrap().to_owned());
    Fact::Ledger {
        last_grant: object["spec"]["lastGrant"].as_u64().unwrap(),
        holders: holders.collect(),
    }
}

impl Observer {
    pub fn start(api: &Api) -> Self {
        let observer = Self::default();
        let kinds = [
            ("/api/v1/nodes".to_owned(), node as fn(&Value) -> Fact),
            (format!("{OURS}/nodestates"), state),
            (format!("{OURS}/slotledgers"), ledger),
        ];
        for (path, read) in kinds {
            let (objects, records) = (api.watch(&path), Arc::clone(&observer.0));
            thread::spawn(move || {
                for object in objects {
                    let text = |key: &str| object["metadata"][key].as_str().unwrap().to_owned();
                    let record =
                        Record { name: text("name"), at: Instant::now(), fact: read(&object) };
                    records
                        .lock()
                        .unwrap()
                        .insert(text("resourceVersion").parse().unwrap(), record);
                }
            });
        }
        observer
    }

    pub fn replay(&self) -> Findings {
        let mut found = Findings::default();
        let (mut nodes, mut active) = (BTreeMap::<&str, Node>::new(), BTreeSet::<&str>::new());
        let (mut granted, mut freed) = (0, Vec::new());
        let records = self.0.lock().unwrap();
        for Record { name, at, fact } in records.values() {
            match fact {
                Fact::Node { zone, clique, is_unavailable, has_our_cordon } => {
                    let node = nodes.entry(name).or_default();
                    (node.zone, node.clique) = (zone.clone(), clique.clone());
                    (node.is_unavailable, node.has_our_cordon) = (*is_unavailable, *has_our_cordon);
                    node.is_set_aside &= node.has_our_cordon || node.under_way;
                }
                Fact::State { under_way, is_closed, is_done, copies } => {
                    let node = nodes.entry(name).or_default();
                    if node.under_way && !under_way && !node.is_set_aside {
                        node.verified.get_or_insert(*at);
                    }
                    if *under_way {
                        node.is_set_aside = *is_closed;
                        found.first_claim.get_or_insert(*at);
                    }
                    (node.under_way, node.copies) = (*under_way, *copies);
                    if *is_done {
                        found.done.insert(name.clone());
                    }
                    if node.is_set_aside {
                        found.set_aside.insert(name.clone());
                    }
                }
                Fact::Ledger { last_grant, holders } => {
                    for name in active.iter().filter(|name| !holders.contains(**name)) {
                        freed.extend(nodes.get_mut(name).unwrap().verified.take());
                    }
                    if std::mem::replace(&mut granted, *last_grant) < *last_grant {
                        found.handovers.extend(
                            freed.drain(..).map(|since| at.saturating_duration_since(since)),
                        );
                    }
                    continue;
                }
            }
            active.insert(name);
            active.retain(|name| nodes[name].is_active());
            found.count(active.iter().map(|name| &nodes[name]));
        }
        found
    }
}

impl Node {
    fn holds_slot(&self) -> bool {
        (self.has_our_cordon || self.under_way) && !self.is_set_aside
    }

    fn is_active(&self) -> bool {
        self.is_unavailable || self.under_way || self.copies > 0 || self.verified.is_some()
    }
}

impl Findings {
    fn count<'a>(&mut self, nodes: impl Iterator<Item = &'a Node> + Clone) {
        let holders = || nodes.clone().filter(|node| node.holds_slot());
        let mut zones = BTreeMap::<_, usize>::new();
        for holder in holders() {
            *zones.entry(&holder.zone).or_default() += 1;
        }
        let raise = |peak: &mut usize, now: usize| *peak = now.max(*peak);
        raise(&mut self.peaks.slots, holders().count());
        raise(
            &mut self.peaks.unavailable,
            nodes.clone().filter(|node| node.is_unavailable || node.under_way).count(),
        );
        raise(&mut self.peaks.in_a_zone, zones.into_values().max().unwrap_or(0));
        raise(
            &mut self.peaks.cliques,
            holders().map(|node| &node.clique).collect::<BTreeSet<_>>().len(),
        );
        raise(&mut self.most_copies, nodes.map(|node| node.copies).sum());
    }
}
