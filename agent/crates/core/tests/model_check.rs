//! Checks every interleaving of the real planner, protocol and lifecycle on two nodes, budget one.
//!
//! Neither the controller nor an agent remembers anything here but what it has stored, so each of
//! their steps is also a crash and restart. A second controller works from copies of objects that
//! were frozen at any earlier moment, and an agent's copy of its NodeState can freeze too.

#![cfg(test)]

use std::sync::Arc;

use nodekeeper_core::health::inventory::Inventory;
use nodekeeper_core::job::journal::{Failure, FailureReason, LocalState, Work};
use nodekeeper_core::job::lifecycle::{self, Move, Observed};
use nodekeeper_core::job::observation::Observation;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::link::Contact;
use nodekeeper_core::model::node_state::Status;
use nodekeeper_core::model::selection::Effect;
use nodekeeper_core::model::time::{BootId, Now, Uptime};
use nodekeeper_core::planner::drain::report::Drained;
use nodekeeper_core::planner::fleet::{Fleet, Node, State};
use nodekeeper_core::planner::taints::Taint;
use nodekeeper_core::planner::validated::ValidRollout;
use nodekeeper_core::planner::{self, Write};
use nodekeeper_core::slot::kubernetes::{self, Admission, Assignment};
use nodekeeper_core::slot::report;
use serde_json::json;
use stateright::{Checker, Model, Property};

const NAMES: [&str; 2] = ["a", "b"];
const BUDGET_HOLDS: &str = "at most one node is out of service";
const ROLLOUT_ENDS: &str = "the rollout ends";

/// A stored object, and the second controller's copy of it if that has frozen.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Stored<T> {
    live: Arc<T>,
    frozen: Option<Arc<T>>,
}

impl<T> Stored<T> {
    fn read(&self, stalled: bool) -> &T {
        match &self.frozen {
            Some(frozen) if stalled => frozen,
            _ => &self.live,
        }
    }
}

impl<T: Clone + PartialEq> Stored<T> {
    /// Compare-and-swap. Comparing values lets through more than versions would, never less.
    fn swap(&mut self, stalled: bool, change: impl FnOnce(&mut T)) -> Option<()> {
        (*self.read(stalled) == *self.live).then(|| change(Arc::make_mut(&mut self.live)))
    }

    fn freeze(&mut self) -> Option<()> {
        self.frozen.replace(Arc::clone(&self.live)).is_none().then_some(())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Host {
    local: Arc<LocalState>,
    boots: u8,
    step: Option<Observation>,
    is_going_down: bool,
    is_off: bool,
    /// The agent's copy of the NodeState, while it is cut off.
    cut_off_with: Option<Arc<State>>,
    /// What the budget limits: true from the host's first step until it is verified.
    is_out_of_service: bool,
}

/// How many more times each thing may go wrong.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Faults {
    freezes: u8,
    outages: u8,
    taints: u8,
    shutdowns: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct World {
    ledger: Stored<Ledger>,
    nodes: [Stored<Node>; 2],
    states: [Stored<State>; 2],
    hosts: [Host; 2],
    faults: Faults,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Action {
    Control {
        stalled: bool,
        write: Box<Write>,
    },
    Work(usize),
    Report(usize),
    /// The step ends, or the host goes down, or it comes up.
    Proceed(usize),
    Shutdown(usize),
    ToggleTaint,
    ToggleOutage(usize),
    FreezeLedger,
    FreezeNode(usize),
    FreezeState(usize),
}

/// A rule of the protocol, taken out to show that the check depends on it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Without {
    Nothing,
    /// A grant that was never delivered leaves the ledger without being closed.
    Closing,
    /// A node whose stage is erroring no longer says that it is under way.
    ErroringHolds,
}

struct Protocol {
    rollout: ValidRollout,
    faults: Faults,
    without: Without,
}

fn toggle(node: &mut Stored<Node>, key: &str) {
    let taints = &mut Arc::make_mut(&mut node.live).taints;
    if taints.extract_if(.., |taint| taint.key == key).count() == 0 {
        taints.push(Taint { key: key.into(), effect: Effect::NoSchedule, ..Taint::default() });
        taints.sort_by(|a, b| a.key.cmp(&b.key));
    }
}

fn spend(allowance: &mut u8) -> Option<()> {
    allowance.checked_sub(1).map(|left| *allowance = left)
}

impl World {
    fn assignment(&self, index: usize) -> Assignment {
        let state = self.hosts[index].cut_off_with.as_ref().unwrap_or(&self.states[index].live);
        Assignment::new(&state.spec, state.status.as_ref(), NAMES[index])
    }

    fn is_done(&self) -> bool {
        let is_back = |index: usize| {
            !self.hosts[index].local.journal.installed.is_empty()
                && self.nodes[index].live.cordon.grant().is_none()
        };
        self.ledger.live.slots.is_empty() && is_back(0) && is_back(1)
    }

    /// One move of the agent's engine.
    fn work(&mut self, index: usize) -> Option<()> {
        let assignment = self.assignment(index);
        let host = &mut self.hosts[index];
        let (boot, hardware) = (BootId(host.boots.to_string()), Inventory::default());
        // Every pause between attempts is over, and the wait for a reboot is not.
        let now = Now { uptime: Uptime(60_000_000), ..Now::default() };
        let seen = Observed {
            now,
            boot: &boot,
            shutting_down: host.is_going_down,
            step: host.step.clone(),
            hardware: Some((now.uptime, &hardware)),
        };
        let transition = kubernetes::reconcile(&host.local, &assignment).or_else(|| {
            let Move::Record(transition) =
                lifecycle::next(&host.local, &MaintenanceSettings::default(), &seen)
            else {
                return None;
            };
            let confirm = |number| {
                let is_cordoned = self.nodes[index].live.cordon.unschedulable;
                kubernetes::confirm(&assignment, number, is_cordoned).is_ok()
            };
            let contact = Contact { connected: host.cut_off_with.is_none(), error: None };
            match kubernetes::admit(&host.local, &transition, Some(&assignment), &contact) {
                Admission::Allowed => Some(transition),
                Admission::IfConfirmed(number) => confirm(number).then_some(transition),
                Admission::Wait(_) => None,
            }
        })?;
        let local = Arc::make_mut(&mut host.local);
        transition.apply(local, &boot, Now::default());
        if local.journal.job.as_ref().is_some_and(|job| job.running.is_some())
            && transition == Transition::Start
        {
            host.step = Some(Observation::Running);
            host.is_out_of_service = true;
        }
        host.is_out_of_service &= transition != Transition::Finish;
        Some(())
    }

    fn proceed(&mut self, index: usize) -> Option<()> {
        let host = &mut self.hosts[index];
        if host.step == Some(Observation::Running) {
            host.step = Some(Observation::Succeeded);
            host.is_going_down = host.local.journal.job.as_ref()?.current()?.work == Work::Reboot;
            return Some(());
        }
        if !host.is_going_down && !host.is_off {
            return None;
        }
        host.boots += u8::from(host.is_off);
        host.is_off = host.is_going_down;
        host.is_going_down = false;
        toggle(&mut self.nodes[index], "node.kubernetes.io/unreachable");
        Some(())
    }
}

impl Protocol {
    fn new(faults: Faults, without: Without) -> Self {
        let package = json!({"name": "p", "version": "1", "interrupt": {"type": "reboot"}, "stages": {"apply": {"run": "x"}}});
        let spec = serde_json::from_value(json!({"packages": [package]})).unwrap();
        Self { rollout: ValidRollout::new("r", spec).unwrap(), faults, without }
    }

    fn writes(&self, world: &World, stalled: bool) -> Vec<Write> {
        let ledger = world.ledger.read(stalled).clone();
        let fleet = Fleet {
            rollouts: vec![self.rollout.clone()],
            nodes: (0..2)
                .map(|index| (NAMES[index].into(), world.nodes[index].read(stalled).clone()))
                .collect(),
            states: (0..2)
                .map(|index| (NAMES[index].into(), world.states[index].read(stalled).clone()))
                .collect(),
            drains: ledger.slots.iter().map(|slot| (slot.number, Drained::Yes.into())).collect(),
            ledger,
            ..Fleet::default()
        };
        planner::plan(&fleet).orders.writes
    }

    fn control(&self, world: &mut World, stalled: bool, write: Write) -> Option<()> {
        let index = |node: &str| NAMES.iter().position(|name| *name == node).unwrap();
        match write {
            Write::Ledger(ledger) => world.ledger.swap(stalled, |live| *live = *ledger),
            Write::Cordon { node, cordon } => {
                world.nodes[index(&node)].swap(stalled, |live| live.cordon = cordon)
            }
            Write::Spec { node, spec } => {
                let state = &mut world.states[index(&node)];
                let read = &state.read(stalled).spec;
                if self.without == Without::Closing
                    && spec.closed > read.closed
                    && read.grant.is_none()
                {
                    return world.ledger.swap(stalled, |live| {
                        live.slots.retain(|slot| slot.number != spec.closed);
                    });
                }
                state.swap(stalled, |live| live.spec = *spec)
            }
            other => panic!("nothing here calls for {other:?}"),
        }
    }

    fn report(&self, world: &mut World, index: usize) -> Option<()> {
        let mut status =
            report::maintenance(Some(&world.hosts[index].local), &world.assignment(index), true);
        if self.without == Without::ErroringHolds {
            status.under_way &= status.packages.iter().all(|package| package.state != "erroring");
        }
        // The planner does not branch on stages, so keeping them would only multiply the states.
        status.packages.retain(|package| package.settings.is_some());
        if let Some(job) = &mut status.job {
            job.stage.clear();
        }
        let (read, stored) = (&world.hosts[index].cut_off_with, &mut world.states[index]);
        read.is_none().then(|| Arc::make_mut(&mut stored.live).status = Some(status))
    }

    fn apply(&self, world: &mut World, action: Action) -> Option<()> {
        match action {
            Action::Control { stalled, write } => self.control(world, stalled, *write),
            Action::Work(index) => world.work(index),
            Action::Report(index) => self.report(world, index),
            Action::Proceed(index) => world.proceed(index),
            Action::Shutdown(index) => {
                let host = &mut world.hosts[index];
                let step = host.step.as_mut().filter(|step| **step == Observation::Running)?;
                (*step, host.is_going_down) =
                    (Observation::Failed(Failure::new(FailureReason::Killed, "")), true);
                spend(&mut world.faults.shutdowns)
            }
            Action::ToggleTaint => {
                toggle(&mut world.nodes[0], "custom");
                spend(&mut world.faults.taints)
            }
            Action::ToggleOutage(index) => {
                if world.hosts[index].cut_off_with.take().is_some() {
                    return Some(());
                }
                world.hosts[index].cut_off_with = Some(Arc::clone(&world.states[index].live));
                spend(&mut world.faults.outages)
            }
            Action::FreezeLedger => world.ledger.freeze().and(spend(&mut world.faults.freezes)),
            Action::FreezeNode(index) => {
                world.nodes[index].freeze().and(spend(&mut world.faults.freezes))
            }
            Action::FreezeState(index) => {
                world.states[index].freeze().and(spend(&mut world.faults.freezes))
            }
        }
    }

    fn moves(&self, world: &World) -> Vec<Action> {
        let is_stalled = world.faults.freezes < self.faults.freezes;
        let controllers = [false].into_iter().chain(is_stalled.then_some(true));
        let control = |stalled| {
            self.writes(world, stalled)
                .into_iter()
                .map(move |write| Action::Control { stalled, write: Box::new(write) })
        };
        let mut actions: Vec<_> = controllers.flat_map(control).collect();
        for (index, host) in world.hosts.iter().enumerate() {
            actions.push(Action::Proceed(index));
            if !host.is_off {
                actions.extend([Action::Work(index), Action::Report(index)]);
            }
            if host.cut_off_with.is_some() {
                actions.push(Action::ToggleOutage(index));
            }
        }
        actions
    }
}

impl Model for Protocol {
    type State = World;
    type Action = Action;

    /// Both nodes have just asked for a slot.
    fn init_states(&self) -> Vec<World> {
        fn stored<T>(value: T) -> Stored<T> {
            Stored { live: value.into(), frozen: None }
        }
        let status = |name: &str| Some(Status { node_uid: name.into(), ..Status::default() });
        let mut world = World {
            ledger: Stored::default(),
            nodes: NAMES.map(|name| stored(Node { uid: name.into(), ..Node::default() })),
            states: NAMES.map(|name| {
                stored(State { uid: name.into(), status: status(name), ..State::default() })
            }),
            hosts: Default::default(),
            faults: self.faults,
        };
        for write in self.writes(&world, false) {
            self.control(&mut world, false, write);
        }
        for index in 0..2 {
            while world.work(index).is_some() {}
            self.report(&mut world, index);
        }
        vec![world]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        actions.extend(self.moves(world));
        let Faults { freezes, outages, taints, shutdowns } = world.faults;
        let mut allow = |left: u8, faults: &[Action]| {
            if left > 0 {
                actions.extend_from_slice(faults);
            }
        };
        allow(taints, &[Action::ToggleTaint]);
        allow(shutdowns, &[Action::Shutdown(0), Action::Shutdown(1)]);
        allow(outages, &[Action::ToggleOutage(0), Action::ToggleOutage(1)]);
        allow(freezes, &[Action::FreezeLedger, Action::FreezeNode(0), Action::FreezeState(0)]);
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        self.apply(&mut next, action)?;
        (next != *world).then_some(next)
    }

    /// A stale copy can have a finished node granted a slot again and again, each time in vain.
    fn within_boundary(&self, world: &World) -> bool {
        world.ledger.live.last_grant <= 3
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(BUDGET_HOLDS, |_, world: &World| {
                !world.hosts.iter().all(|host| host.is_out_of_service)
            }),
            Property::always("a node is cordoned until it is verified", |_, world: &World| {
                (0..2).all(|index| {
                    !world.hosts[index].is_out_of_service
                        || world.nodes[index].live.cordon.unschedulable
                })
            }),
            Property::always(
                "something can happen until the rollout is done",
                |model: &Self, world| {
                    let can_move = || {
                        model
                            .moves(world)
                            .into_iter()
                            .any(|action| model.next_state(world, action).is_some())
                    };
                    world.is_done() || world.faults.taints % 2 == 1 || can_move()
                },
            ),
            Property::sometimes(ROLLOUT_ENDS, |_, world: &World| world.is_done()),
        ]
    }
}

fn assert_holds(faults: Faults) {
    let checker = Protocol::new(faults, Without::Nothing).checker().threads(2).spawn_bfs().join();
    println!("{faults:?}: {} states", checker.unique_state_count());
    if let Some((name, path)) =
        checker.discoveries().into_iter().find(|(name, _)| *name != ROLLOUT_ENDS)
    {
        panic!("not true that {name}: {:#?}", path.into_actions());
    }
    checker.assert_properties();
}

fn assert_budget_breaks(faults: Faults, without: Without) {
    let until = stateright::HasDiscoveries::AnyOf([BUDGET_HOLDS].into());
    let checker = Protocol::new(faults, without).checker().finish_when(until).spawn_dfs().join();
    assert!(checker.discovery(BUDGET_HOLDS).is_some());
}

/// A taint comes and goes, and a second controller stalls.
const STALL: Faults = Faults { freezes: 1, taints: 2, outages: 0, shutdowns: 0 };
/// A shutdown in mid-step, with an agent cut off for a while.
const SHUTDOWN: Faults = Faults { freezes: 0, taints: 0, outages: 1, shutdowns: 1 };

#[test]
fn the_budget_holds_with_a_stalled_controller() {
    assert_holds(STALL);
}

#[test]
fn the_budget_holds_with_several_stale_objects() {
    assert_holds(Faults { freezes: 3, ..Faults::default() });
}

#[test]
fn the_budget_holds_through_shutdowns_and_outages() {
    assert_holds(SHUTDOWN);
    assert_holds(Faults { shutdowns: 1, freezes: 1, ..Faults::default() });
    assert_holds(Faults { outages: 1, taints: 2, ..Faults::default() });
}

#[test]
fn the_budget_breaks_without_the_close_rule() {
    assert_budget_breaks(STALL, Without::Closing);
}

#[test]
fn the_budget_breaks_without_the_erroring_rule() {
    assert_budget_breaks(SHUTDOWN, Without::ErroringHolds);
}
