//! What the kubelet, the node lifecycle controller and the scheduler do to one Node.

use fastrand::Rng;
use nodekeeper_core::model::selection::Effect;
use nodekeeper_core::planner::fleet::Node;
use nodekeeper_core::planner::taints::Taint;

use crate::api::{Api, Version};
use crate::machine::{Machine, Pod, Power};
use crate::manifests::{POOL_LABEL, RACK_LABEL};
use crate::time::Seconds;

pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const NO_NETWORK: &str = "node.kubernetes.io/network-unavailable";
pub const STARTUP_TAINT: &str = "nodekeeper.dev/new";

/// How long a Node reads Ready after its host has gone down.
const GRACE_PERIOD: Seconds = 40;
const KUBELET_STARTS_AFTER: Seconds = 15;
const DEVICE_PLUGIN_STARTS_AFTER: Seconds = 30;

/// What Kubernetes hears from the host.
#[derive(Clone, PartialEq)]
enum Report {
    Silent,
    Ready { boot: String, has_network: bool, gpus: u64 },
}

pub struct Kubelet {
    pub rack: &'static str,
    /// A deleted Node registers again no earlier than this.
    pub registers_at: Seconds,
    has_startup_taint: bool,
    /// The last report, and the version of the Node that showed it.
    written: Option<(Report, Option<Version>)>,
}

pub fn set_taint(node: &mut Node, key: &str, is_present: bool) {
    if !is_present {
        node.taints.retain(|taint| taint.key != key);
    } else if !has_taint(node, key) {
        node.taints.push(Taint { key: key.into(), effect: Effect::NoSchedule, ..Taint::default() });
    }
}

pub fn has_taint(node: &Node, key: &str) -> bool {
    node.taints.iter().any(|taint| taint.key == key)
}

impl Kubelet {
    pub fn new(rack: &'static str, has_startup_taint: bool) -> Self {
        Self { rack, registers_at: 0, has_startup_taint, written: None }
    }

    pub fn turn(&mut self, now: Seconds, machine: &mut Machine, api: &mut Api, rng: &mut Rng) {
        let name = machine.name;
        let Some(report) = report(now, machine).filter(|_| api.is_up(now)) else { return };
        let Some(node) = api.nodes.get(name) else {
            if report != Report::Silent && now >= self.registers_at {
                let labels = [(POOL_LABEL, "gpu"), (RACK_LABEL, self.rack)];
                let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
                let mut node = Node { uid: api.nodes.new_uid(name), labels, ..Node::default() };
                set_taint(&mut node, STARTUP_TAINT, self.has_startup_taint);
                show(&report, &mut node);
                api.nodes.put(name, node);
            }
            return;
        };
        let takes_pods =
            !node.cordon.unschedulable && !machine.has_no_work && !has_taint(node, STARTUP_TAINT);
        if takes_pods && machine.pod == Pod::None && rng.u8(..8) == 0 {
            machine.pod = Pod::Evictable;
        }
        if self.written != Some((report.clone(), api.nodes.version(name))) {
            api.nodes.edit(name, |node| show(&report, node));
            self.written = Some((report, api.nodes.version(name)));
        }
    }
}

/// `None` while the Node stays as the kubelet of an earlier boot left it.
fn report(now: Seconds, machine: &Machine) -> Option<Report> {
    match machine.power {
        Power::Off { since, .. } => (now - since >= GRACE_PERIOD).then_some(Report::Silent),
        Power::On { since } if since > 0 && now - since < KUBELET_STARTS_AFTER => None,
        Power::On { since } => {
            let has_plugin = since == 0 || now - since >= DEVICE_PLUGIN_STARTS_AFTER;
            Some(Report::Ready {
                boot: machine.boot.0.clone(),
                has_network: now >= machine.has_no_network_until,
                gpus: if has_plugin { 1 + u64::from(machine.has_both_gpus) } else { 0 },
            })
        }
    }
}

fn show(report: &Report, node: &mut Node) {
    node.is_not_ready = *report == Report::Silent;
    set_taint(node, UNREACHABLE, *report == Report::Silent);
    if let Report::Ready { boot, has_network, gpus } = report {
        node.boot_id = Some(boot.clone());
        node.gpus.allocatable.gpu = *gpus;
        set_taint(node, NO_NETWORK, !has_network);
    }
}
