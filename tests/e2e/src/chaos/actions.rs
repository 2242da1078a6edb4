//! What operators, other tools and chance do to a fleet.

use fastrand::Rng;
use serde_json::json;

use super::fleet::{self, BROKEN_VERSION, BootTrouble, Fleet};

#[derive(Debug, Clone, Copy)]
pub enum Action {
    EditVersion,
    EditTimeout,
    TogglePause,
    DeleteOrCreateRollout,
    Retry,
    SetAside,
    Hold,
    Abort,
    Reboot,
    ToggleLabel,
    ToggleTaint,
    Cordon,
    Xid,
    HangInNextBoot,
    LoseGpuInNextBoot,
    KillAgent,
    PowerCut,
    KillController,
    RestartApiServer,
    LoseStateFolderInNextBoot,
    DeleteNode,
    DeleteNodeState,
    DeleteLedger,
}

const ORDINARY: [Action; 19] = [
    Action::EditVersion,
    Action::EditTimeout,
    Action::TogglePause,
    Action::DeleteOrCreateRollout,
    Action::Retry,
    Action::SetAside,
    Action::Hold,
    Action::Abort,
    Action::Reboot,
    Action::ToggleLabel,
    Action::ToggleTaint,
    Action::Cordon,
    Action::Xid,
    Action::HangInNextBoot,
    Action::LoseGpuInNextBoot,
    Action::KillAgent,
    Action::PowerCut,
    Action::KillController,
    Action::RestartApiServer,
];

/// A run has only one of these. Together they can destroy every record of a slot.
const LOSSES: [Action; 4] = [
    Action::LoseStateFolderInNextBoot,
    Action::DeleteNode,
    Action::DeleteNodeState,
    Action::DeleteLedger,
];

/// Draws from only a few kinds of action, so that those few meet each other often.
pub fn draw(rng: &mut Rng, count: usize) -> Vec<Action> {
    let mut kinds = rng.choose_multiple(ORDINARY, 6);
    kinds.extend(rng.choice(LOSSES));
    (0..count).map(|_| *rng.choice(&kinds).unwrap()).collect()
}

/// Most often a node that holds a slot.
fn pick_node(fleet: &Fleet, rng: &mut Rng) -> usize {
    let (any, prefers_holder) = (rng.usize(..fleet.nodes.len()), rng.u8(..4) > 0);
    let holders = fleet.cluster.holders();
    let holder = holders.get(any % holders.len().max(1)).filter(|_| prefers_holder);
    let position = |name| fleet.nodes.iter().position(|node| node.host.name == name);
    holder.and_then(position).unwrap_or(any)
}

pub fn perform(fleet: &mut Fleet, action: Action, rng: &mut Rng) {
    let index = pick_node(fleet, rng);
    let (name, is_up) = (fleet.nodes[index].host.name, fleet.nodes[index].boots_at.is_none());
    fleet.note(&format!("{name} action {action:?}"));
    let (cluster, node) = (&fleet.cluster, &mut fleet.nodes[index]);
    match action {
        Action::EditVersion => {
            fleet.version = rng.u32(BROKEN_VERSION..=3);
            fleet.edit_packages();
        }
        Action::EditTimeout => {
            fleet.timeout_minutes += 1;
            fleet.edit_packages();
        }
        Action::TogglePause => drop(cluster.fleet(if rng.bool() { "pause r" } else { "resume r" })),
        Action::DeleteOrCreateRollout => delete_or_create_rollout(fleet),
        Action::Retry => fleet.retry(index),
        Action::SetAside => fleet.exempt("set-aside", index),
        Action::Hold => drop(cluster.fleet(&format!("hold {name} --until 5s --reason test"))),
        Action::Abort if is_up => {
            fleet.nodes[index].host.run("abort");
            fleet.note(&format!("{name} aborted"));
        }
        Action::Reboot if is_up => fleet.request_reboot(index),
        Action::ToggleLabel => {
            let has_label = cluster.node(name)["metadata"]["labels"]["pool"].is_string();
            cluster.label(name, json!({"pool": (!has_label).then_some("gpu")}));
        }
        Action::ToggleTaint => {
            node.has_others_taint ^= true;
            fleet.write_taints(index);
        }
        Action::Cordon => node.has_others_cordon |= cordon_if_untouched(cluster, name),
        Action::Xid if is_up => {
            fleet.note(&format!("{name} needs-reboot"));
            fleet.nodes[index].host.log_xid(0, 79);
        }
        Action::HangInNextBoot => node.next_boot = Some(BootTrouble::Hangs),
        Action::LoseGpuInNextBoot => node.next_boot = Some(BootTrouble::LosesGpu),
        Action::LoseStateFolderInNextBoot => node.next_boot = Some(BootTrouble::LosesStateFolder),
        Action::KillAgent if is_up => node.host.start_agent(),
        Action::PowerCut => fleet.power_off(index),
        Action::KillController => fleet.controllers[rng.usize(..2)] = fleet::controller(cluster),
        Action::RestartApiServer => {
            cluster.kill_api_server();
            cluster.start_api_server();
        }
        Action::DeleteNode => {
            cluster.delete("nodes", name);
            cluster.add_node(name, json!({}));
            node.has_others_cordon = false;
            fleet.write_taints(index);
        }
        Action::DeleteNodeState => delete_if_there(fleet, &format!("nodestates/{name}")),
        Action::DeleteLedger => delete_if_there(fleet, "slotledgers/slots"),
        Action::Abort | Action::Reboot | Action::Xid | Action::KillAgent => {}
    }
}

fn delete_or_create_rollout(fleet: &Fleet) {
    if fleet.has_rollout() {
        fleet.cluster.delete("rollouts", "r");
    } else {
        fleet.note("* answer");
        fleet.create_rollout();
    }
}

fn delete_if_there(fleet: &Fleet, object: &str) {
    let path = format!("/apis/nodekeeper.dev/v1alpha1/{object}");
    fleet.cluster.api.request("DELETE", &path, None).unwrap();
}

/// Nothing tells another's cordon from ours while an annotation of ours is on the Node.
fn cordon_if_untouched(cluster: &rig::Cluster, name: &str) -> bool {
    let metadata = cluster.node(name)["metadata"].take();
    let patch = json!({
        "metadata": {"resourceVersion": metadata["resourceVersion"]},
        "spec": {"unschedulable": true},
    });
    let path = format!("/api/v1/nodes/{name}");
    metadata["annotations"].is_null()
        && cluster.api.request("PATCH", &path, Some(&patch)).unwrap().0 == 200
}
