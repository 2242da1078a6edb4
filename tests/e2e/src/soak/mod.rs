//! Runs job after job on the real binary while its processes are killed at seeded moments, its host
//! boots, its disk fills and its clock jumps. `docs/contribute/long-runs.md` has the long form.
//!
//! A seed fixes the disruptions and the pauses between them, but not how far the agent gets in
//! each.

mod disruptions;
mod job;
mod node;
mod reboot_wait;

use std::collections::BTreeMap;
use std::thread;
use std::time::Instant;

use rig::{needs_mounts, needs_programs, setting};

use disruptions::Soak;

/// How often each kind of event has happened.
type Counts = BTreeMap<&'static str, usize>;

#[test]
fn no_disruption_breaks_a_promise() {
    if !(needs_mounts() && needs_programs(&["flock"])) {
        return;
    }
    let (kills, machines) = (setting("SOAK_KILLS", 60), setting("SOAK_MACHINES", 3));
    let (first_seed, started) = (setting("SOAK_SEED", 1), Instant::now());
    let start = |seed: usize| {
        let soak = move || Soak::new(seed as u64).run(kills.div_ceil(machines));
        thread::Builder::new().name(format!("seed {seed}")).spawn(soak).unwrap()
    };
    let soaks: Vec<_> = (first_seed..first_seed + machines).map(start).collect();
    // Joins every thread, so that each cleans up, before any failure ends the test.
    let results: Vec<_> = soaks.into_iter().map(thread::JoinHandle::join).collect();

    let mut total = Counts::new();
    for (what, count) in results.into_iter().flat_map(Result::unwrap) {
        *total.entry(what).or_default() += count;
    }
    println!(
        "{machines} machines from seed {first_seed}, in {:.0?}: {total:#?}",
        started.elapsed()
    );
    for kind in ["kills of the daemon", "kills of a supervisor", "kills of a step"] {
        assert!(total.contains_key(kind), "there were no {kind}");
    }
}
