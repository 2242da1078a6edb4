//! An operator who knows only the code of each reason, and what its message says to do.

use std::collections::BTreeMap;

use nodekeeper_core::job::commands;
use nodekeeper_core::model::wait::WaitCode;
use nodekeeper_core::planner::eligibility::IGNORE_LABEL;
use nodekeeper_core::planner::explain::why;
use nodekeeper_core::planner::fleet::{Fleet, Node};

use crate::disturb::{self, OTHERS_TAINT};
use crate::event::HostName;
use crate::host::Host;
use crate::kubelet::set_taint;
use crate::machine::Pod;
use crate::manifests::{BROKEN_VERSION, Manifest, RolloutName};
use crate::scenario::Place;
use crate::time::MINUTE;
use crate::world::World;

/// A row of `agent fleet why`: the code, and the Rollout unless the job is the node's own.
type Wait = (WaitCode, Option<RolloutName>);

#[derive(Default)]
pub struct Operator {
    /// What each host was waiting for at the last look.
    seen: BTreeMap<HostName, Vec<Wait>>,
}

impl Operator {
    /// Acts on each wait that has lasted since the last look.
    pub fn look(&mut self, world: &mut World) {
        let fleet = world.fleet();
        for host in world.hosts.iter().map(Host::name).collect::<Vec<_>>() {
            let waits = waits(&fleet, host);
            let earlier = self.seen.insert(host, waits.clone()).unwrap_or_default();
            for (code, rollout) in waits.into_iter().filter(|wait| earlier.contains(wait)) {
                if answer(world, host, code, rollout) {
                    world.trace.note("operator", format_args!("answers {code} on {host}"));
                    self.seen.remove(host);
                }
            }
        }
    }
}

fn waits(fleet: &Fleet, host: HostName) -> Vec<Wait> {
    let Some(report) = why::report(fleet, host) else { return Vec::new() };
    let rows = report.rollouts.iter();
    let waits =
        rows.filter_map(|row| Some((row.explanation.0.as_ref()?.code(), row.name.parse().ok())));
    let needs_operator = report.needs_operator.map(|_| WaitCode::NeedsOperator);
    let quarantined = report.quarantine.as_ref().map(|_| WaitCode::Quarantined);
    waits.chain(needs_operator.into_iter().chain(quarantined).map(|code| (code, None))).collect()
}

/// Does what the code calls for, and says whether it calls for anything. The match has no default,
/// so that a new code must be given an answer.
#[expect(clippy::too_many_lines, reason = "one match lists every code")]
fn answer(world: &mut World, host: HostName, code: WaitCode, rollout: Option<RolloutName>) -> bool {
    let edit = |world: &mut World, edit: fn(&mut Manifest)| {
        if let Some(name) = rollout {
            world.edit(name, edit);
        }
    };
    match code {
        WaitCode::JobFailed => {
            replace_slow_gpu(world, host);
            let manifest = rollout.and_then(|name| world.api.manifest(name));
            if manifest.is_some_and(|manifest| manifest.version == BROKEN_VERSION) {
                if !rollout.is_some_and(|name| world.roll_back(name)) {
                    edit(world, |manifest| manifest.version = 1);
                }
            } else {
                world.retry(host);
            }
        }
        WaitCode::Promotion => world.promote(rollout.unwrap(), false),
        WaitCode::NoCanary => world.promote(rollout.unwrap(), true),
        WaitCode::RolloutDeleted => world.abandon(host),
        WaitCode::Lost | WaitCode::NodeDeleted => world.set_aside(host),
        // The message says that the controller keeps trying.
        WaitCode::PowerCycleFailed if world.host(host).bmc.off_since.is_some() => return false,
        WaitCode::PowerCycleFailed | WaitCode::PowerCycleLimit => {
            world.quarantine(host, Place::Cluster);
        }
        WaitCode::NotReturned => world.return_to_service(host),
        WaitCode::HardwareLost | WaitCode::Quarantined | WaitCode::NeedsOperator
            if replace_slow_gpu(world, host) =>
        {
            world.run_self_test(host);
        }
        WaitCode::HardwareLost if world.host(host).machine.has_both_gpus => world.reboot(host),
        WaitCode::Quarantined if world.host(host).machine.findings().is_empty() => {
            world.release(host, Place::Cluster, false);
        }
        WaitCode::HardwareLost
        | WaitCode::NeedsOperator
        | WaitCode::Quarantined
        | WaitCode::SoakFault
        | WaitCode::RepairsStopped => see_to_hardware(world, host),
        WaitCode::Paused => edit(world, |manifest| manifest.is_paused = false),
        WaitCode::InvalidRollout => edit(world, |manifest| manifest.is_valid = true),
        WaitCode::PackageOwned => world.api.rollouts.delete(rollout.unwrap().into()),
        WaitCode::Ignored => {
            world.api.nodes.edit(host, |node| drop(node.labels.remove(IGNORE_LABEL)));
        }
        WaitCode::UntoleratedTaint => {
            world.api.nodes.edit(host, |node| set_taint(node, OTHERS_TAINT, false));
        }
        WaitCode::Drain => {
            let pod = &mut world.host_mut(host).machine.pod;
            *pod = if *pod == Pod::Stuck { Pod::None } else { *pod };
        }
        WaitCode::MaxUnavailable => lift_others_cordons(world),
        WaitCode::OnHold => {
            let now = world.now;
            let (host, trace) = world.log_in(host);
            return host.command(now, trace, |journal| commands::hold(journal, None));
        }

        // These end by themselves, or once the wait of some other node has been answered.
        WaitCode::AgentResponse
        | WaitCode::AgentSilent
        | WaitCode::Backoff
        | WaitCode::Batch
        | WaitCode::Canary
        | WaitCode::ClusterUnreachable
        | WaitCode::Displaced
        | WaitCode::DomainLimit
        | WaitCode::Flush
        | WaitCode::Halted
        | WaitCode::Hardware
        | WaitCode::HostError
        | WaitCode::JobRunning
        | WaitCode::MaxSlots
        | WaitCode::NoAgent
        | WaitCode::NoSlot
        | WaitCode::OtherRollout
        | WaitCode::OtherTool
        | WaitCode::PowerCycle
        | WaitCode::Probe
        | WaitCode::Queued
        | WaitCode::Reboot
        | WaitCode::Releasing
        | WaitCode::RequestSlot
        | WaitCode::Returning
        | WaitCode::RolloutBudget
        | WaitCode::SelfTest
        | WaitCode::SetAside
        | WaitCode::SelfTestsStopped
        | WaitCode::Shutdown
        | WaitCode::SlotUnconfirmed
        | WaitCode::Soak
        | WaitCode::Step
        | WaitCode::StepOverdue
        | WaitCode::Registry
        | WaitCode::StoppedByController
        | WaitCode::WindowClosed => return false,

        WaitCode::AgentTooOld
        | WaitCode::ClusterNotConfigured
        | WaitCode::Cordoned
        | WaitCode::DaemonStopped
        | WaitCode::InvalidBudget
        | WaitCode::JournalUnusable
        | WaitCode::LedgerFull
        | WaitCode::LinksSettling
        | WaitCode::LockServer
        | WaitCode::MaintenanceDisabled
        | WaitCode::StartupTaint
        | WaitCode::Other
        | WaitCode::Secret
        | WaitCode::SentinelLimit
        | WaitCode::SentinelStuck
        | WaitCode::SentinelUnreadable
        | WaitCode::SlurmDrain
        | WaitCode::SlurmDrainLimit
        | WaitCode::SlurmPower
        | WaitCode::SlurmResume
        | WaitCode::SlurmUnreachable
        | WaitCode::TooManyNodes
        | WaitCode::Uninstall => panic!("nothing in the simulation is a cause for {code}"),
    }
    true
}

/// Says whether the node has a failed self-test, whose advice is to run another.
fn replace_slow_gpu(world: &mut World, host: HostName) -> bool {
    let machine = &mut world.host_mut(host).machine;
    let has_failed = machine.gpus.record.findings().next().is_some();
    if has_failed {
        (machine.gpus.is_slow, machine.pod) = (false, Pod::None);
    }
    has_failed
}

/// A GPU can be replaced only with the power off.
fn see_to_hardware(world: &mut World, name: HostName) {
    let now = world.now;
    let (host, trace) = world.log_in(name);
    if host.machine.has_both_gpus {
        world.accept(name);
    } else {
        host.power_off(now, MINUTE, trace);
        host.machine.has_both_gpus = true;
    }
}

/// The message names the nodes that are unavailable.
fn lift_others_cordons(world: &mut World) {
    for index in 0..world.hosts.len() {
        let host = world.hosts[index].name();
        let is_others = |node: &Node| node.cordon.released().without_quarantine().unschedulable;
        if world.api.nodes.get(host).is_some_and(is_others) {
            disturb::uncordon(world, host);
        }
    }
}
