//! Plays one scenario: first its disturbances, and then the operator's way back to a fleet at rest.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use nodekeeper_core::planner::explain::why;
use nodekeeper_core::planner::taints::NOT_READY_TAINT;
use nodekeeper_core::selftest::result::Outcome;

use crate::api::Api;
use crate::controller::Controller;
use crate::disturb;
use crate::event::Trace;
use crate::host::Host;
use crate::kubelet::{STARTUP_TAINT, has_taint};
use crate::manifests::{self, ExtraLimits, Manifest};
use crate::operator::Operator;
use crate::promises::Promises;
use crate::scenario::{LAST_DISTURBANCE, Scenario};
use crate::time::{MINUTE, Seconds};
use crate::violation::Violation;
use crate::world::World;

const HOSTS: [(&str, &str); 4] = [("a", "east"), ("b", "east"), ("c", "west"), ("d", "west")];
const OPERATOR_LOOKS_EVERY: Seconds = MINUTE;
/// The fleet must be at rest by then.
const DEADLINE: Seconds = 180 * MINUTE;

struct Run<'t> {
    seed: u64,
    world: World<'t>,
    promises: Promises,
}

/// What a run has had.
#[derive(Debug)]
pub struct Counts {
    pub power_cycles: usize,
    pub self_tests: BTreeMap<Outcome, usize>,
    /// In a cluster that has revisions.
    pub grants_outside_windows: usize,
}

pub fn run(scenario: &Scenario, trace: &mut Trace) -> Result<Counts, Violation> {
    let mut run = Run::new(scenario, trace);
    run.promises.check(&mut run.world)?;
    run.world.apply(scenario.first_rollout);
    run.round()?;
    run.world.backup = run.world.api.clone();
    for (time, target, disturbance) in &scenario.disturbances {
        run.until(*time)?;
        disturb::apply(&mut run.world, *target, *disturbance);
        run.promises.check(&mut run.world)?;
    }
    run.until(LAST_DISTURBANCE)?;
    run.settle()?;
    let Promises { power_cycles, self_tests, revisions, .. } = run.promises;
    Ok(Counts {
        power_cycles: power_cycles.count(),
        self_tests: self_tests.results,
        grants_outside_windows: revisions.grants_outside_windows,
    })
}

impl<'t> Run<'t> {
    fn new(scenario: &Scenario, trace: &'t mut Trace) -> Self {
        let mut api = Api { has_revisions: scenario.has_revisions, ..Api::default() };
        if let Some(limits) = scenario.limits {
            api.budgets.put("fleet", manifests::budget(limits, ExtraLimits::default(), 0));
        }
        let hosts = HOSTS.iter().take(scenario.hosts);
        let world = World {
            now: 0,
            backup: api.clone(),
            api,
            hosts: hosts
                .map(|(name, rack)| Host::new(name, rack, scenario.repairs, scenario.self_test))
                .collect(),
            controllers: (0..scenario.controllers)
                .map(|index| Controller::new(index, scenario.power))
                .collect(),
            limits: scenario.limits,
            power: scenario.power,
            withdrawn: None,
            trace,
        };
        Self { seed: scenario.seed, world, promises: Promises::default() }
    }

    fn until(&mut self, time: Seconds) -> Result<(), Violation> {
        while self.world.now < time {
            self.round()?;
        }
        Ok(())
    }

    /// Gives each host and each controller a turn, in some order.
    ///
    /// Each turn has a generator of its own. Dropping a disturbance then changes little else, so a
    /// failing scenario shrinks well.
    fn round(&mut self) -> Result<(), Violation> {
        let world = &mut self.world;
        let mut rng = Rng::with_seed(self.seed.rotate_left(32) ^ u64::from(world.now));
        world.now += rng.u32(1..=7);
        world.trace.now = world.now;
        let mut turns: Vec<_> = (0..world.hosts.len() + world.controllers.len()).collect();
        rng.shuffle(&mut turns);
        for turn in turns {
            let World { now, api, hosts, controllers, trace, .. } = world;
            match turn.checked_sub(hosts.len()) {
                None => hosts[turn].turn(*now, api, &mut rng.fork(), trace),
                Some(index) => controllers[index].turn(*now, api, hosts, &mut rng.fork(), trace),
            }
            self.promises.check(world)?;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Violation> {
        self.world.controllers.truncate(1);
        for host in &mut self.world.hosts {
            host.machine.clock_skew = 0;
        }
        let mut operator = Operator::default();
        while let Some(cause) = unrest(&self.world) {
            if self.world.now >= DEADLINE {
                return Err(Violation::NeverSettles(format!("{cause}\n{}", describe(&self.world))));
            }
            self.until(self.world.now + OPERATOR_LOOKS_EVERY)?;
            for Host { bmc, machine, .. } in &mut self.world.hosts {
                if self.promises.power_cycles.is_left_to_operator(machine.name) {
                    bmc.turn_on(self.world.now, machine);
                }
            }
            if self.world.api.is_up(self.world.now) {
                operator.look(&mut self.world);
                self.promises.check(&mut self.world)?;
            }
        }
        Ok(())
    }
}

/// What shows that the fleet is not at rest, with every node in service and as its Rollouts ask.
fn unrest(world: &World) -> Option<String> {
    if let Some(slot) = world.api.ledger().and_then(|ledger| ledger.all().next()) {
        return Some(format!("{} is in the ledger", slot.node));
    }
    world.hosts.iter().find_map(|host| Some(format!("{} {}", host.name(), unrest_on(world, host)?)))
}

fn unrest_on(world: &World, host: &Host) -> Option<&'static str> {
    let Some(node) = world.api.nodes.get(host.name()) else { return Some("has no Node") };
    let requests = &host.journal().requests;
    let mut wanted = world.api.rollouts.objects().flat_map(|stored| stored.manifest.versions());
    let is_installed = |(package, version): (&str, u8)| {
        host.machine.installed.get(package) == Some(&version.to_string())
    };
    if host.agent.is_none() {
        Some("has no agent")
    } else if !host.journal().is_idle() {
        Some("has a job")
    } else if requests.open.is_some() || requests.reboot.is_some() {
        Some("has a request")
    } else if requests.needs_person.is_some() {
        Some("needs an operator")
    } else if host.journal().quarantine.decisions.has_any()
        || world.api.decisions(host.name()).has_any()
    {
        Some("is quarantined")
    } else if node.cordon != node.cordon.released().without_quarantine()
        || has_taint(node, NOT_READY_TAINT)
        || (has_taint(node, STARTUP_TAINT) && host.machine.findings().is_empty())
    {
        Some("has our cordon, taint or annotations")
    } else if Manifest::selects(node) && !wanted.all(is_installed) {
        Some("lacks a package")
    } else {
        None
    }
}

/// What `agent status` and `agent fleet why` say of each node.
fn describe(world: &World) -> String {
    let (fleet, mut text) = (world.fleet(), String::new());
    for host in &world.hosts {
        let view = host.agent.as_ref().map(|agent| agent.view(&host.machine));
        let waiting_for = view.and_then(|view| view.waiting_for).unwrap_or("nothing".into());
        writeln!(text, "{} waits for {waiting_for}", host.name()).unwrap();
        for row in why::report(&fleet, host.name()).iter().flat_map(|report| &report.rollouts) {
            writeln!(text, "  {} {}: {}", row.name, row.state, row.explanation.text()).unwrap();
        }
    }
    text
}
