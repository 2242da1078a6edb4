//! Runs the whole system on virtual time: the real planner, the agent's protocol, its coordinators
//! and its lifecycle, on several nodes, over a model of the API server.
//!
//! A seed draws a [`Scenario`] of disturbances. The [`promises`] on [`budgets`], [`jobs`],
//! [`documents`], [`quarantines`], [`self_tests`], [`power_cycles`] and [`revisions`] are checked after
//! every step.
//! Once the disturbances have stopped, an [`operator`] who goes only by each reason's code must be
//! able to bring every node back to service. `docs/contribute/long-runs.md` says how to run more
//! seeds, or one.
//!
//! | Model of | In | Calls the real |
//! |---|---|---|
//! | a host, its steps and its kubelet | `machine`, `gpus`, `kubelet` | |
//! | the API server, and a client's stale copy of it | `api`, `cache` | |
//! | the agent's engine and its link | `engine`, `link` | lifecycle, coordinators, report |
//! | the controller's loop | `controller` | planner |
//! | a host's pods | `pods` | drain |
//! | a host's BMC, and the controller's calls to it | `bmc`, `power_tasks` | |
//! | the GPU operator | `driver_upgrade` | |

#![cfg(test)]

mod api;
mod bmc;
mod budgets;
mod cache;
mod cases;
mod controller;
mod disturb;
mod documents;
mod driver_upgrade;
mod engine;
mod event;
mod gpus;
mod host;
mod jobs;
mod kubelet;
mod link;
mod machine;
mod manifests;
mod operator;
mod pods;
mod power_cycles;
mod power_tasks;
mod promises;
mod quarantines;
mod revisions;
mod run;
mod scenario;
mod self_tests;
mod time;
mod violation;
mod world;

use std::fmt::Write;
use std::mem::discriminant;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use self::event::Trace;
use self::scenario::Scenario;
use self::violation::Violation;

const QUICK_SEEDS: u64 = 300;

#[expect(clippy::disallowed_methods, reason = "a longer run is asked for from outside")]
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Drops each disturbance that the violation does not depend on.
fn shrink(mut scenario: Scenario, violation: &Violation) -> Scenario {
    let still_fails = |scenario: &Scenario| {
        run::run(scenario, &mut Trace::off())
            .is_err_and(|found| discriminant(&found) == discriminant(violation))
    };
    loop {
        let mut smaller = (0..scenario.disturbances.len()).map(|index| scenario.without(index));
        match smaller.find(still_fails) {
            Some(smaller) => scenario = smaller,
            None => return scenario,
        }
    }
}

fn explain(seed: u64, violation: &Violation) -> String {
    let scenario = shrink(Scenario::draw(seed), violation);
    let mut trace = Trace::on();
    let violation = run::run(&scenario, &mut trace).unwrap_err();
    let mut text = format!("seed {seed}: {violation}\n\nIt needs only this:\n{scenario}\n");
    let events = trace.last(setting("SIMULATION_TRACE", 40).try_into().unwrap());
    writeln!(text, "The last events:\n{events}").unwrap();
    writeln!(text, "To replay: SIMULATION_FIRST={seed} SIMULATION_SEEDS=1 tests/simulate").unwrap();
    text
}

#[test]
fn the_promises_hold_and_every_node_returns_to_service() {
    let first = setting("SIMULATION_FIRST", 0);
    let end = first + setting("SIMULATION_SEEDS", QUICK_SEEDS);
    let next = AtomicU64::new(first);
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let violation = |seed| run::run(&Scenario::draw(seed), &mut Trace::off()).err();
        let failed = |seed| Some((seed, violation(seed)?));
        seeds.take_while(|seed| *seed < end).filter_map(failed).collect::<Vec<_>>()
    };
    let mut failures: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().unwrap().get();
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort_by_key(|(seed, _)| *seed);

    println!("{} of {} seeds failed", failures.len(), end - first);
    for (seed, violation) in failures.iter().take(50) {
        println!("seed {seed}: {}", violation.to_string().lines().next().unwrap());
    }
    if let Some((seed, violation)) = failures.first() {
        panic!("{}", explain(*seed, violation));
    }
}

#[test]
fn a_seed_fixes_the_whole_run() {
    let events = |seed| {
        let mut trace = Trace::on();
        drop(run::run(&Scenario::draw(seed), &mut trace));
        trace.last(usize::MAX)
    };
    assert_eq!(events(1), events(1));
    assert_ne!(events(1), events(2));
}
