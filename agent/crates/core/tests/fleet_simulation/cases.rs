//! Disturbances that must meet at the right moment of a job, which few seeds bring about.

use fastrand::Rng;
use nodekeeper_core::model::power_cycle::Method;
use nodekeeper_core::selftest::result::Outcome;

use crate::bmc::BmcTrouble;
use crate::controller::Mishap;
use crate::event::Trace;
use crate::gpus::SelfTestConfig;
use crate::machine::{BootTrouble, Xid};
use crate::manifests::{Batches, ExtraLimits, FleetLimits, Manifest, RolloutName};
use crate::power_tasks::PowerConfig;
use crate::run::{self, Counts};
use crate::scenario::{Disturbance, Edit, Scenario, Target};
use crate::time::{MINUTE, Seconds};

/// Three hosts, and a Rollout with two reboots.
fn calm(seed: u64) -> Scenario {
    Scenario {
        seed,
        hosts: 3,
        controllers: 1,
        repairs: false,
        limits: None,
        power: None,
        self_test: SelfTestConfig::default(),
        has_revisions: false,
        first_rollout: Manifest {
            name: RolloutName::Stack,
            version: 1,
            timeout_minutes: 10,
            budget: 1,
            failure_limit: 0,
            batches: Batches::None,
            canaries: None,
            has_drain_timeout: false,
            includes_quarantined: false,
            has_self_test: false,
            is_paused: false,
            is_valid: true,
        },
        disturbances: Vec::new(),
    }
}

fn play(scenario: &Scenario) -> Counts {
    let mut trace = Trace::on();
    let result = run::run(scenario, &mut trace);
    result.unwrap_or_else(|violation| panic!("{violation}\n\n{scenario}\n{}", trace.last(40)))
}

/// Brings the disturbances to a busy host, at each of many moments in a Rollout that reboots.
fn assert_promises_hold(disturbances: &[Disturbance]) {
    let target = Target { index: 0, prefers_busy: true };
    for time in (30..5 * MINUTE).step_by(9) {
        let disturbances = disturbances.iter().map(|one| (time, target, *one)).collect();
        play(&Scenario { disturbances, ..calm(time.into()) });
    }
}

/// The first host hangs in its first reboot.
fn with_hung_host(seed: u64, method: Method, more: &[(Seconds, Disturbance)]) -> Scenario {
    let target = Target { index: 0, prefers_busy: true };
    let hangs = [(30, Disturbance::AtNextBoot(BootTrouble::Hangs))];
    let disturbances = hangs.iter().chain(more).map(|(time, one)| (*time, target, *one)).collect();
    Scenario { power: Some(PowerConfig { method, max_per_hour: 3 }), disturbances, ..calm(seed) }
}

#[test]
fn a_hung_host_gets_exactly_one_power_cycle_from_one_controller_or_two() {
    for seed in 0..8 {
        let method = if seed < 4 { Method::Redfish } else { Method::Command };
        let controllers = if seed % 2 == 0 { 1 } else { 2 };
        assert_eq!(
            play(&Scenario { controllers, ..with_hung_host(seed, method, &[]) }).power_cycles,
            1
        );
    }
}

#[test]
fn a_controller_may_die_or_stall_at_any_turn_of_a_power_cycle_with_a_slow_bmc() {
    for after_turns in 0..12 {
        for (kills, length, controllers) in [(true, 5, 1), (true, 5, 2), (false, 3 * MINUTE, 2)] {
            let more = [
                (30, Disturbance::InNextPowerCycle(Mishap { after_turns, kills, length })),
                (40, Disturbance::FailBmc(BmcTrouble::Slow, 10 * MINUTE)),
            ];
            play(&Scenario {
                controllers,
                ..with_hung_host(after_turns.into(), Method::Redfish, &more)
            });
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
/// again beyond the cap, an edit while a failed job waits for the slot for a reboot, a canary that
/// finishes while it is set aside, and a grant before an edit is on record.
#[test]
fn rare_seeds_keep_the_promises() {
    let basic = [1326, 2194, 3060].map(|seed| Scenario::basic(seed, &mut Rng::with_seed(seed)));
    for scenario in basic.into_iter().chain([626, 2262, 2211, 3907].map(Scenario::draw)) {
        if let Err(violation) = run::run(&scenario, &mut Trace::off()) {
            panic!("seed {}: {violation}", scenario.seed);
        }
    }
}

#[test]
fn a_repaired_node_that_fails_its_self_test_returns_once_it_has_passed_another() {
    let target = Target { index: 0, prefers_busy: false };
    let faults = [Disturbance::SetSlow(true), Disturbance::LogXid(Xid::DoubleBitError)];
    for seed in 0..10 {
        let counts = play(&Scenario {
            repairs: true,
            self_test: SelfTestConfig { after_repair: true, ..SelfTestConfig::default() },
            disturbances: faults.map(|fault| (30, target, fault)).into(),
            first_rollout: Manifest { name: RolloutName::Sysctl, ..calm(seed).first_rollout },
            ..calm(seed)
        });
        assert_eq!(counts.self_tests, [(Outcome::Failed, 1), (Outcome::Passed, 1)].into());
    }
}

/// The window closes for five minutes once every host has version 2. It is then rolled back, and a
/// GitOps tool undoes that.
#[test]
fn a_rollback_waits_for_no_window_or_soak_and_what_it_withdrew_does() {
    let (name, target) = (RolloutName::Sysctl, Target { index: 0, prefers_busy: false });
    for seed in 0..10 {
        let first_rollout = Manifest { name, budget: 2, ..calm(seed).first_rollout };
        let soaked = Manifest { version: 2, batches: Batches::Soaked, ..first_rollout };
        let closes = ExtraLimits { window_closes_in: Some(1), ..ExtraLimits::default() };
        let disturbances = [
            (4 * MINUTE, Disturbance::Edit(name, Edit::Version(2))),
            (8 * MINUTE, Disturbance::EditBudget(closes)),
            (8 * MINUTE, Disturbance::Apply(soaked)),
            (8 * MINUTE + 5, Disturbance::RollBack(name)),
            (12 * MINUTE + 30, Disturbance::SelfHeal),
        ];
        let counts = play(&Scenario {
            has_revisions: true,
            limits: Some(FleetLimits { max_slots: 2, has_one_slot_per_rack: false }),
            first_rollout,
            disturbances: disturbances.map(|(time, one)| (time, target, one)).into(),
            ..calm(seed)
        });
        assert_eq!(counts.grants_outside_windows, 3, "seed {seed}");
    }
}
