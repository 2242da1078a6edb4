//! What each disturbance does to the world.

use nodekeeper_core::job::commands;
use nodekeeper_core::job::slot_state::SlotState;
use nodekeeper_core::model::hold::Hold;
use nodekeeper_core::model::ledger;
use nodekeeper_core::planner::cordon::Cordon;
use nodekeeper_core::planner::eligibility::IGNORE_LABEL;
use nodekeeper_core::planner::fleet::Node;
use nodekeeper_core::planner::protocol::edits::{self, HoldTarget};

use crate::driver_upgrade;
use crate::event::{Event, HostName};
use crate::host::Host;
use crate::kubelet::{has_taint, set_taint};
use crate::machine::Pod;
use crate::manifests::{self, Manifest, POOL_LABEL, RACK_LABEL};
use crate::scenario::{Disturbance, Edit, Label, Target};
use crate::time::{Seconds, on_clock};
use crate::world::World;

/// A taint that no Rollout tolerates.
pub const OTHERS_TAINT: &str = "example.com/broken";
/// How long the API server is down for a restore.
const RESTORE_TAKES: Seconds = 20;

#[expect(clippy::too_many_lines, reason = "one match lists every disturbance")]
pub fn apply(world: &mut World, target: Target, disturbance: Disturbance) {
    let (now, host) = (world.now, pick_host(world, target));
    let controller = target.index % world.controllers.len();
    world.trace.note("*", format_args!("{disturbance:?} (host {host}, controller {controller})"));
    match disturbance {
        Disturbance::Apply(manifest) => world.apply(manifest),
        Disturbance::Edit(name, edit) => world.edit(name, |manifest| apply_edit(manifest, edit)),
        Disturbance::DeleteRollout(name) => world.api.rollouts.delete(name.into()),
        Disturbance::EditBudget(extra) => {
            if let Some(limits) = world.limits {
                world.api.budgets.put("fleet", manifests::budget(limits, extra, now));
            }
        }
        Disturbance::Promote { rollout, is_forced } => world.promote(rollout, is_forced),
        Disturbance::PromoteInGit(name) => world.promote_in_git(name),
        Disturbance::RollBack(name) => drop(world.roll_back(name)),
        Disturbance::SelfHeal => {
            if let Some(manifest) = world.withdrawn.take() {
                world.apply(manifest);
            }
        }
        Disturbance::Retry => world.retry(host),
        Disturbance::SetAside => world.set_aside(host),
        Disturbance::HoldInLedger(length) => {
            let (names, hold) = ([host.to_owned()], hold(now + length, 0));
            world.edit_ledger(|fleet| edits::hold(fleet, HoldTarget::Nodes(&names), &hold));
        }
        Disturbance::HoldOnNode(length) => hold_on_node(world, host, now + length),
        Disturbance::Abort => {
            let (host, trace) = world.log_in(host);
            let call_off =
                commands::call_off_self_test(host.journal()).map(|(_, call_off)| call_off);
            if host.command(now, trace, |journal| {
                call_off.map_or_else(|| commands::abort(journal), Ok)
            }) {
                trace.events.push(Event::AcceptedOrAborted { host: host.name() });
            }
        }
        Disturbance::Reboot => world.reboot(host),
        Disturbance::AskForSelfTest(place) => world.ask_for_self_test(host, place),
        Disturbance::CancelSelfTest => {
            world.api.states.edit(host, |state| state.spec.self_test = None);
        }
        Disturbance::RunSelfTest => world.run_self_test(host),
        Disturbance::Accept => world.accept(host),
        Disturbance::Quarantine(place) => world.quarantine(host, place),
        Disturbance::Release { place, is_forced } => world.release(host, place, is_forced),

        Disturbance::ToggleLabel(label) => toggle_label(world, host, label),
        Disturbance::ToggleTaint => world.api.nodes.edit(host, |node| {
            set_taint(node, OTHERS_TAINT, !has_taint(node, OTHERS_TAINT));
        }),
        Disturbance::Cordon => cordon(world, host),
        Disturbance::Uncordon => uncordon(world, host),
        Disturbance::StuckPod => {
            let pod = &mut world.host_mut(host).machine.pod;
            *pod = if *pod == Pod::None { Pod::None } else { Pod::Stuck };
        }
        Disturbance::TolerantPod => {
            *world.host_mut(host).machine.tolerant_pod.get_or_insert(0) += 1;
        }
        Disturbance::QueueDriverUpgrade => world.api.nodes.edit(host, driver_upgrade::queue),
        Disturbance::BogusAnnotation => world.api.nodes.edit(host, add_bogus_annotation),
        Disturbance::DeleteNode { registers_after } => {
            world.host_mut(host).kubelet.registers_at = now + registers_after;
            lose_objects(world, |world| world.api.nodes.delete(host));
        }
        Disturbance::DeleteNodeState => lose_objects(world, |world| world.api.states.delete(host)),
        Disturbance::DeleteLedger => {
            lose_objects(world, |world| world.api.ledgers.delete(ledger::NAME));
        }
        Disturbance::ReinstallCrds => lose_objects(world, |world| {
            world.api.ledgers.delete(ledger::NAME);
            world.hosts.iter().for_each(|host| world.api.states.delete(host.name()));
        }),
        Disturbance::BackUpEtcd => world.backup = world.api.clone(),
        Disturbance::RestoreEtcd => lose_objects(world, restore_etcd),

        Disturbance::FailSteps(count) => world.host_mut(host).machine.failing_steps = count,
        Disturbance::KillStep => {
            let (host, trace) = world.log_in(host);
            host.machine.kill_step(trace);
        }
        Disturbance::SetSlow(is_slow) => world.host_mut(host).machine.gpus.is_slow = is_slow,
        Disturbance::SlowEverywhere => {
            world.hosts.iter_mut().for_each(|host| host.machine.gpus.is_slow = true);
        }
        Disturbance::BreakCuda(length) => {
            world.host_mut(host).machine.gpus.has_no_cuda_until = now + length;
        }
        Disturbance::ToggleWork => {
            let machine = &mut world.host_mut(host).machine;
            (machine.has_no_work, machine.pod) = (!machine.has_no_work, Pod::None);
        }
        Disturbance::LoseGpu => world.host_mut(host).machine.has_both_gpus = false,
        Disturbance::LogXid(xid) => drop(world.host_mut(host).machine.xids.insert(xid)),
        Disturbance::LogXidEverywhere(xid) => {
            for host in &mut world.hosts {
                host.machine.xids.insert(xid);
            }
        }
        Disturbance::AtNextBoot(trouble) => {
            world.host_mut(host).machine.troubles.insert(trouble);
        }
        Disturbance::KillAgent(length) => world.host_mut(host).kill_agent(now + length),
        Disturbance::PowerCut(length) => {
            let (host, trace) = world.log_in(host);
            host.power_off(now, length, trace);
        }
        Disturbance::FillDisk(length) => {
            world.host_mut(host).machine.disk_full_until = now + length;
        }
        Disturbance::CutOff(length) => world.host_mut(host).machine.cut_off_until = now + length,
        Disturbance::FailBmc(trouble, length) => {
            world.host_mut(host).bmc.trouble = Some((trouble, now + length));
        }
        Disturbance::SetClock { ahead } => world.host_mut(host).machine.clock_skew = ahead,

        Disturbance::KillController(length) => world.controllers[controller].kill(now + length),
        Disturbance::StallController(length) => {
            world.controllers[controller].stopped_until = now + length;
        }
        Disturbance::LagWatch(kind, length) => {
            world.controllers[controller].lags_until[kind as usize] = now + length;
        }
        Disturbance::PutOffFullPlans(length) => {
            world.controllers[controller].replans_until = now + length;
        }
        Disturbance::SetControllerClock { ahead } => {
            world.controllers[controller].clock_skew = ahead;
        }
        Disturbance::InNextPowerCycle(mishap) => {
            world.controllers[controller].mishap = Some(mishap);
        }
        Disturbance::Outage(length) => world.api.down_until = now + length,
    }
}

fn pick_host(world: &World, target: Target) -> HostName {
    let is_busy = |host: &&Host| SlotState::of(host.journal()).has_begun();
    let mut hosts: Vec<_> = world.hosts.iter().filter(is_busy).collect();
    if hosts.is_empty() || !target.prefers_busy {
        hosts = world.hosts.iter().collect();
    }
    hosts[target.index % hosts.len()].name()
}

fn apply_edit(manifest: &mut Manifest, edit: Edit) {
    match edit {
        Edit::Version(version) => manifest.version = version,
        Edit::Timeout => manifest.timeout_minutes += 1,
        Edit::Budget(count) => manifest.budget = count,
        Edit::TogglePause => manifest.is_paused ^= true,
        Edit::ToggleValidity => manifest.is_valid ^= true,
    }
}

fn hold(until: Seconds, clock_skew: i32) -> Hold {
    Hold { until: on_clock(until, clock_skew).0, reason: "a test".into(), by: "an operator".into() }
}

fn hold_on_node(world: &mut World, name: HostName, until: Seconds) {
    let now = world.now;
    let (host, trace) = world.log_in(name);
    let hold = hold(until, host.machine.clock_skew);
    if host.command(now, trace, |journal| commands::hold(journal, Some(hold))) {
        trace.events.push(Event::HoldSet { host: name, until });
    }
}

fn toggle_label(world: &mut World, host: HostName, label: Label) {
    let (key, value) = match label {
        Label::Pool => (POOL_LABEL, "gpu"),
        Label::Rack => (RACK_LABEL, world.host(host).kubelet.rack),
        Label::Ignore => (IGNORE_LABEL, "true"),
    };
    world.api.nodes.edit(host, |node| {
        if node.labels.remove(key).is_none() {
            node.labels.insert(key.into(), value.into());
        }
    });
}

fn cordon(world: &mut World, host: HostName) {
    world.api.nodes.edit(host, |node| {
        // Nothing tells another's cordon from ours while an annotation of ours is still on the Node.
        if node.cordon == Cordon::default() {
            world.trace.events.push(Event::CordonedByOther { host });
        }
        node.cordon.unschedulable = true;
    });
}

pub fn uncordon(world: &mut World, host: HostName) {
    world.api.nodes.edit(host, |node| node.cordon.unschedulable = false);
    world.trace.events.push(Event::UncordonedByOther { host });
}

fn add_bogus_annotation(node: &mut Node) {
    if node.cordon == Cordon::default() {
        let annotation = ("nodekeeper.dev/cordoned".into(), u64::MAX.to_string());
        node.cordon = Cordon::new(false, &node.labels, &[annotation].into());
    }
}

fn lose_objects(world: &mut World, lose: impl FnOnce(&mut World)) {
    lose(world);
    world.trace.events.push(Event::ObjectsLost);
}

/// The API server is started again after a restore, which ends every watch.
fn restore_etcd(world: &mut World) {
    world.api.restore(world.backup.clone());
    world.api.down_until = world.now + RESTORE_TAKES;
    for controller in &mut world.controllers {
        controller.kill(world.now);
    }
    world.trace.events.push(Event::Restored);
    // The Rollouts may be back at an earlier edit.
    world.trace.events.push(Event::Answered);
}
