//! Injects random disruptions into one node, and acts as its host and its operator between them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use rig::{package, wait_for, wait_until};
use serde_json::{Value, json};

use super::Counts;
use super::job::{Job, Trace};
use super::node::Node;

/// After this many disruptions in one job, the node is left alone and must finish the job.
const DISRUPTIONS_IN_A_JOB: usize = 30;
const YEAR: i64 = 365 * 86_400;

pub struct Soak {
    rng: Rng,
    node: Node,
    job: Job,
    kills: usize,
    counts: Counts,
}

impl Soak {
    pub fn new(seed: u64) -> Self {
        let (rng, node) = (Rng::with_seed(seed), Node::new());
        Self { rng, node, job: Job::default(), kills: 0, counts: Counts::new() }
    }

    pub fn run(mut self, kills: usize) -> Counts {
        self.prove_the_clock_moves();
        while self.kills < kills {
            self.job = Job { version: self.job.version + 1, ..Job::default() };
            self.node.machine.write("trace", "");
            self.submit();
            // In a third of the jobs only the daemon is killed, so each step must run exactly once.
            let spares_steps = self.rng.u8(..3) == 0;
            for _ in 0..DISRUPTIONS_IN_A_JOB {
                let longest = [2, 20, 100, 400][self.rng.usize(..4)] * 1000;
                sleep(Duration::from_micros(self.rng.u64(..longest)));
                self.disrupt(spares_steps);
                if self.advance().is_ok() {
                    break;
                }
            }
            self.node.free_disk();
            wait_for("the job to end", || self.advance());
            self.count("jobs");
        }
        self.counts.insert("kills", self.kills);
        self.counts
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn count_step_kill(&mut self, what: &'static str, before: &Trace) {
        self.job.step_kills.push(before.length()..=Trace::read(&self.node.machine).length());
        self.kills += 1;
        self.count(what);
    }

    fn prove_the_clock_moves(&self) {
        let machine = &self.node.machine;
        machine.write("clock", (2 * YEAR).to_string());
        machine.apply(&[package("clock", &["prepare"], json!({}))]).exited(0);
        let planned: Timestamp = machine.history()[0]["at"].as_str().unwrap().parse().unwrap();
        assert!(planned.as_second() > Timestamp::now().as_second() + YEAR);
    }

    fn submit(&mut self) {
        wait_until("the daemon", || {
            self.node.assert_daemon_runs();
            self.node.machine.status()["daemon"] == "running"
        });
        self.node.machine.submit(&self.job.packages());
    }

    fn disrupt(&mut self, spares_steps: bool) {
        let signal = if self.rng.u8(..4) == 0 { Signal::SIGTERM } else { Signal::SIGKILL };
        match self.rng.u8(..if spares_steps { 12 } else { 24 }) {
            0 => {
                self.node.fill_disk(self.rng.u64(..10));
                self.count("full disks");
            }
            1..=3 => self.node.free_disk(),
            4 => {
                self.node.machine.write("clock", self.rng.i64(-20 * YEAR..20 * YEAR).to_string());
                self.count("clock jumps");
            }
            5..=11 => self.restart_daemon(signal),
            12..=16 => self.kill("kills of a supervisor", "agent supervise", signal),
            17..=21 => self.kill("kills of a step", "/bin/sh -e", signal),
            _ => {
                self.node.assert_daemon_runs();
                let before = Trace::read(&self.node.machine);
                self.power_off();
                self.job.power_cuts += 1;
                self.count_step_kill("kills by power cut", &before);
                self.node.start_daemon();
            }
        }
    }

    fn restart_daemon(&mut self, with: Signal) {
        self.node.stop_daemon(with);
        self.kills += 1;
        self.count("kills of the daemon");
        if self.rng.u8(..4) == 0 {
            self.check_promises();
        }
        self.node.start_daemon();
    }

    /// Kills a process whose command line has `words`, retrying for about the pause before a rerun.
    fn kill(&mut self, what: &'static str, words: &str, with: Signal) {
        for _ in 0..60 {
            let before = Trace::read(&self.node.machine);
            if self.node.kill(words, with) {
                return self.count_step_kill(what, &before);
            }
            sleep(Duration::from_micros(self.rng.u64(..30_000)));
        }
    }

    fn power_off(&mut self) {
        self.node.power_off();
        self.job.reboot_wait.note_boot();
    }

    fn check_promises(&mut self) -> (Trace, Value) {
        let (seen, trace) = (Instant::now(), Trace::read(&self.node.machine));
        if !trace.is_reboot_due() {
            self.job.reboot_wait.note_not_due(seen);
        }
        let status = self.node.machine.status();
        self.job.check(&trace, &status);
        (trace, status)
    }

    /// Checks the promises, and does what the job waits for. Returns the status as an error until
    /// the job is done.
    fn advance(&mut self) -> Result<(), String> {
        self.node.assert_daemon_runs();
        let (trace, status) = self.check_promises();
        let maintenance = &status["maintenance"];
        if self.job.is_done(&status) {
            let trace = Trace::read(&self.node.machine);
            self.job.check(&trace, &status);
            self.job.check_done(&trace);
            return Ok(());
        }
        let has_failed = maintenance["job"]["failed"] == true;
        if trace.has_asked_to_reboot(&self.node.boot()) {
            if has_failed {
                self.count("reboots after the agent gave up");
            }
            // In every fourth job, the host ignores the request until the agent gives up.
            if has_failed || self.job.version % 4 != 2 {
                self.reboot();
            }
        } else if maintenance["waitingFor"].to_string().contains("the hardware to return") {
            self.job.lacks_hardware = false;
            self.node.machine.set_gpus(2);
        } else if status["daemon"] == "running" && has_failed {
            // `agent retry` is refused while the disk is full.
            if self.node.machine.run("retry").code == Some(0) {
                self.job.retries += 1;
                self.count("retries");
            }
        }
        Err(format!("{status:#}"))
    }

    fn reboot(&mut self) {
        self.power_off();
        self.count("reboots");
        self.job.lacks_hardware = self.job.version % 3 == 1;
        if self.job.lacks_hardware {
            self.count("reboots that lose a GPU");
            if self.rng.bool() {
                self.node.machine.set_gpus(1);
            } else {
                self.node.machine.set_nvml_calls(json!({"init": {"fail": 9}}));
            }
        }
        self.node.start_daemon();
    }
}
