//! Recognises what may replace a node that is slow to reboot, by the Node's own metadata. Pure.
//!
//! medik8s is not listed, since the controller opts each slot holder out of its remediation.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use nodekeeper_core::planner::eligibility;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::text::{count, first_few};

use crate::doctor::report::{MAX_NAMES, Row};

pub const CHECK: &str = "replacers";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Replacer {
    /// A label or an annotation that each of its nodes has.
    key: &'static str,
    /// What it does to a node that is not Ready.
    what: &'static str,
    fix: &'static str,
}

static REPLACERS: [Replacer; 6] = [
    Replacer {
        key: "cluster.x-k8s.io/machine",
        what: "a MachineHealthCheck of Cluster API, if there is one, replaces a node that is not Ready, often after 5m",
        fix: "raise its timeouts above your longest job, or annotate the Machines with cluster.x-k8s.io/skip-remediation",
    },
    Replacer {
        key: "machine.openshift.io/machine",
        what: "a MachineHealthCheck of OpenShift, if there is one, replaces a node that is not Ready, often after 5m",
        fix: "raise its timeouts above your longest job, or pause it with the annotation cluster.x-k8s.io/paused",
    },
    Replacer {
        key: "cloud.google.com/gke-nodepool",
        what: "GKE's auto-repair, on by default, recreates a node that is not Ready for about 10m",
        fix: "keep each reboot shorter, or run `gcloud container node-pools update POOL --no-enable-autorepair`",
    },
    Replacer {
        key: "kubernetes.azure.com/agentpool",
        what: "AKS's auto-repair reboots, and then reimages, a node that is not Ready for 5m",
        fix: "keep each reboot shorter, and flash no firmware with the kubelet stopped",
    },
    Replacer {
        key: "eks.amazonaws.com/nodegroup",
        what: "EKS's node auto repair, if it is on, replaces a node that is not Ready for 30m",
        fix: "keep each reboot shorter, or switch it off for the node group",
    },
    Replacer {
        key: "karpenter.sh/nodepool",
        what: "Karpenter before 1.15, if NodeRepair is on, ignores karpenter.sh/do-not-repair and replaces a node that is not Ready for 30m",
        fix: "keep each reboot shorter, or upgrade Karpenter",
    },
];

/// The names of the nodes that each replacer manages.
#[derive(Default)]
pub struct Replacers(BTreeMap<&'static Replacer, Vec<String>>);

impl Replacers {
    pub fn note(&mut self, node: &ObjectMeta) {
        let has = |key| {
            [&node.labels, &node.annotations].into_iter().flatten().any(|all| all.contains_key(key))
        };
        for replacer in REPLACERS.iter().filter(|replacer| has(replacer.key)) {
            self.0.entry(replacer).or_default().extend(node.name.clone());
        }
    }

    /// A warning for each replacer that manages a node which we might reboot.
    pub fn rows(&self, fleet: &Fleet) -> Vec<Row> {
        let is_maintained = |name: &&String| {
            let status = fleet.states.get(*name).and_then(|state| state.status.as_ref());
            let is_ignored = fleet.nodes.get(*name).is_some_and(eligibility::is_ignored);
            !is_ignored && status.is_none_or(|status| !status.watch_only)
        };
        let row = |(replacer, nodes): (&&Replacer, &Vec<String>)| {
            let nodes: Vec<_> = nodes.iter().filter(is_maintained).collect();
            let (number, names) = (count(nodes.len(), "node"), first_few(nodes.iter(), MAX_NAMES));
            let seen = format!("{} ({number}: {names})", replacer.what);
            (!nodes.is_empty()).then(|| Row::warning(CHECK, seen, replacer.fix))
        };
        self.0.iter().filter_map(row).collect()
    }
}
