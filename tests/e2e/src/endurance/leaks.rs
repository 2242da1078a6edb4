//! Probe passes and jobs leave nothing behind, and the check for that sees a small leak.

use std::cell::Cell;

use rig::{Machine, Process, package, setting, wait_until};
use serde_json::json;

use super::footprint::Footprint;
use super::heap::HeapMeter;

/// How far the live heap may rise over a stretch of work without that counting as a leak.
const ALLOWED_GROWTH: usize = 1024;
const PASSES: usize = 200;
const JOBS: usize = 10;
/// A long run waits for this many passes at a time, so that the usual timeout suits it.
const PASSES_IN_A_WAIT: usize = 100;

/// A metered daemon that has warmed up, and one kind of work for it to repeat.
struct Workload {
    daemon: Process,
    meter: HeapMeter,
    machine: Machine,
    kind: Kind,
    /// The bytes that the daemon is made to leak for each pass or job.
    injected_leak: usize,
}

enum Kind {
    ProbePasses,
    Jobs { version: Cell<usize> },
}

impl Workload {
    fn probe_passes() -> Self {
        let machine = Machine::with_gpus(2);
        machine.rdma_port("mlx5_0", 0x5e, 400);
        machine.write("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", "0\n");
        machine.configure(json!({"health": {"interval": "1ms"}}));
        Self::warm_up(machine, Kind::ProbePasses, 50)
    }

    fn jobs() -> Self {
        // 20 jobs are enough for the number of stored steps to reach its limit.
        Self::warm_up(Machine::with_gpus(1), Kind::Jobs { version: Cell::new(0) }, 20)
    }

    fn warm_up(machine: Machine, kind: Kind, rounds: usize) -> Self {
        let (daemon, meter) = HeapMeter::start_daemon(&machine);
        let workload = Self { daemon, meter, machine, kind, injected_leak: 0 };
        workload.run(rounds);
        workload
    }

    /// Runs at least this many passes or jobs.
    fn run(&self, rounds: usize) {
        match &self.kind {
            Kind::ProbePasses => {
                let end = self.machine.nvml_starts() + rounds;
                for goal in (end - rounds..end).step_by(PASSES_IN_A_WAIT).chain([end]) {
                    wait_until("probe passes", || self.machine.nvml_starts() >= goal);
                }
            }
            Kind::Jobs { version } => {
                for _ in 0..rounds {
                    self.run_job(version.replace(version.get() + 1));
                }
            }
        }
    }

    fn run_job(&self, version: usize) {
        let stage = json!({"check": "echo fine"});
        let extra =
            json!({"version": version.to_string(), "stages": {"apply": stage, "config": stage}});
        let packages = ["a", "b", "c", "d", "e"].map(|name| package(name, &[], extra.clone()));
        self.machine.apply(&packages).exited(0);
    }

    fn live_heap(&self) -> usize {
        let rounds = match self.kind {
            Kind::ProbePasses => 10,
            Kind::Jobs { .. } => 1,
        };
        self.meter.lowest_during(|| self.run(rounds))
    }

    /// Whether the live heap grows over `rounds` passes or jobs, and again over twice as many.
    ///
    /// A new thread or a cache makes the heap grow once, so a single rise proves nothing.
    fn leaks(&self, rounds: usize) -> bool {
        [rounds, 2 * rounds].into_iter().all(|rounds| {
            let before = self.live_heap();
            self.meter.leak(rounds * self.injected_leak);
            self.run(rounds);
            let after = self.live_heap();
            println!("live heap over {rounds} rounds: from {before} to {after} bytes");
            after > before + ALLOWED_GROWTH
        })
    }

    #[track_caller]
    fn assert_leaves_nothing_behind(&self, rounds: usize, unit: &str) {
        let before = Footprint::of(&self.machine, &self.daemon);
        assert!(!self.leaks(rounds), "the live heap keeps growing over {unit}");
        before.assert_no_growth(&self.machine, &self.daemon, &format!("{rounds} {unit}"));
    }
}

#[test]
fn probe_passes_leave_nothing_behind() {
    let passes = setting("ENDURANCE_PASSES", PASSES);
    let workload = Workload::probe_passes();
    workload.assert_leaves_nothing_behind(passes, "passes");
    workload.machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn jobs_leave_nothing_behind() {
    Workload::jobs().assert_leaves_nothing_behind(setting("ENDURANCE_JOBS", JOBS), "jobs");
}

/// 24 bytes is the smallest block that glibc hands out.
#[test]
fn a_leak_of_24_bytes_in_each_pass_is_seen() {
    assert!(Workload { injected_leak: 24, ..Workload::probe_passes() }.leaks(PASSES));
}

#[test]
fn a_leak_of_256_bytes_in_each_job_is_seen() {
    assert!(Workload { injected_leak: 256, ..Workload::jobs() }.leaks(JOBS));
}
