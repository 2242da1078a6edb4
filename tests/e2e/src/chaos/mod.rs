//! Eight real agents and two real controllers, under seeded actions of operators and of chance.
//!
//! The steps and the test write what they do to one log, and an [`observer`] that shares no code
//! with the product judges it. Afterwards an [`operator`] who goes by the codes in `agent fleet why`
//! must be able to finish the Rollout. A seed fixes the actions, but not their timing.

mod actions;
mod fleet;
mod observer;
mod operator;

use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rig::{set_timeout, setting, wait_for};

use self::fleet::{BUDGET, Fleet};

fn run(seed: usize) {
    let mut rng = Rng::with_seed(seed as u64);
    let Some(mut fleet) = Fleet::start() else { return };
    let started = Instant::now();
    for action in actions::draw(&mut rng, setting("CHAOS_ACTIONS", 20)) {
        let due = Instant::now() + Duration::from_millis(rng.u64(..2000));
        while Instant::now() < due {
            fleet.tend_hosts();
            thread::sleep(Duration::from_millis(50));
        }
        actions::perform(&mut fleet, action, &mut rng);
    }

    set_timeout(Duration::from_mins(6));
    let mut looks = 0;
    wait_for("the fleet to come to rest", || {
        fleet.tend_hosts();
        operator::look(&mut fleet, looks);
        looks += 1;
        operator::check_at_rest(&fleet)
    });
    match observer::judge(&fleet.log(), BUDGET) {
        Ok(seen) => println!("seed {seed}: at rest after {:.0?}, {seen:?}", started.elapsed()),
        Err(violation) => panic!("{violation}"),
    }
}

#[test]
fn the_promises_hold_and_every_node_returns_to_service() {
    let first = setting("CHAOS_FIRST", 1);
    let (next, end) = (AtomicUsize::new(first), first + setting("CHAOS_SEEDS", 1));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let fails = |seed: &usize| panic::catch_unwind(|| run(*seed)).is_err();
        seeds.take_while(|seed| *seed < end).filter(fails).collect::<Vec<_>>()
    };
    let failed: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..setting("CHAOS_AT_ONCE", 1)).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
