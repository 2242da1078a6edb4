//! Disturbances that must meet at the right moment of a job, which few seeds bring about.

use crate::event::Trace;
use crate::machine::Xid;
use crate::manifests::{Batches, Manifest, RolloutName};
use crate::run;
use crate::scenario::{Disturbance, Scenario, Target};
use crate::time::MINUTE;

/// Brings the disturbances to a busy host, at each of many moments in a Rollout that reboots.
fn assert_promises_hold(disturbances: &[Disturbance]) {
    let target = Target { index: 0, prefers_busy: true };
    for time in (30..5 * MINUTE).step_by(9) {
        let scenario = Scenario {
            seed: time.into(),
            hosts: 3,
            controllers: 1,
            repairs: false,
            limits: None,
            first_rollout: Manifest {
                name: RolloutName::Stack,
                version: 1,
                timeout_minutes: 10,
                budget: 1,
                failure_limit: 0,
                batches: Batches::None,
                has_drain_timeout: false,
                includes_quarantined: false,
                is_paused: false,
                is_valid: true,
            },
            disturbances: disturbances.iter().map(|one| (time, target, *one)).collect(),
        };
        let mut trace = Trace::on();
        if let Err(violation) = run::run(&scenario, &mut trace) {
            panic!("{violation}\n\n{scenario}\n{}", trace.last(40));
        }
    }
}

#[test]
fn a_fault_that_is_logged_while_the_agent_is_down_outlasts_the_jobs_reboot() {
    assert_promises_hold(&[Disturbance::KillAgent(90), Disturbance::LogXid(Xid::NoAuxiliaryPower)]);
}

#[test]
fn a_node_that_quarantines_itself_in_a_job_stays_cordoned_until_the_cap_has_answered() {
    assert_promises_hold(&[
        Disturbance::PutOffFullPlans(6 * MINUTE),
        Disturbance::LogXid(Xid::NoAuxiliaryPower),
    ]);
}

/// These seeds bring about a second reboot command over a new fault, a node that quarantines itself
/// again beyond the cap, and an edit while a failed job waits for the slot for a reboot.
#[test]
fn rare_seeds_keep_the_promises() {
    for seed in [1326, 2194, 3060] {
        if let Err(violation) = run::run(&Scenario::draw(seed), &mut Trace::off()) {
            panic!("seed {seed}: {violation}");
        }
    }
}
