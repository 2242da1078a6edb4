//! Runs the real lifecycle on a simulated node, breaks the node at every point at which the journal
//! is written, and checks the promises against what really happened there.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use nodekeeper_core::health::inventory::Inventory;
use nodekeeper_core::job::commands;
use nodekeeper_core::job::journal::{Failure, FailureReason, LocalState, StepId, Work};
use nodekeeper_core::job::lifecycle::{self, Move, Observed};
use nodekeeper_core::job::observation::Observation;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::view::{State, View};
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::document::Source;
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::package::{IfKilled, Stage};
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::model::rollout_file::parse_rollouts;
use nodekeeper_core::model::time::{BootId, Now, Uptime};
use serde_json::json;
use strum::VariantArray;

const GPUS: u8 = 8;
const ATTEMPTS: u32 = 2;

/// A failure that is injected just after a write to the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
enum Mishap {
    DaemonKilledBeforeActing,
    DaemonKilledAfterActing,
    StepKilled,
    StepFails,
    PowerCutBeforeActing,
    PowerCut,
    /// Kills the step first, and leaves the daemon time to see it.
    Shutdown,
    GpuLost,
    Abort,
}

type StageKey = (Vec<Name>, Stage);

struct Process {
    key: StageKey,
    work: Work,
    check_only: bool,
    state: Observation,
}

/// The truth about the node, which the lifecycle sees only in part.
#[derive(Default)]
struct Node {
    local: LocalState,
    boots: u32,
    now: Now,
    /// Turns left until the host is down.
    going_down_in: Option<u32>,
    gpus: u8,
    pass: Option<(Uptime, Inventory)>,
    processes: BTreeMap<StepId, Process>,
    /// What finished stages left behind, and how much of it a power cut would spare.
    files: BTreeSet<String>,
    flushed: BTreeSet<String>,

    claimed: bool,
    gpus_at_claim: u8,
    /// The boot in which the pending reboot was last recorded as asked for.
    asked_in: Option<u32>,
    asks: u32,
    reboots_caused: usize,
    runs: BTreeMap<String, u32>,
    /// Stages under `ifKilled: hold` that were killed, and that no operator has retried.
    held: BTreeSet<String>,
    aborted: bool,
    ever_failed: bool,
}

fn file((packages, stage): &StageKey) -> String {
    format!("{packages:?} {stage}")
}

impl Node {
    fn given(rollout: &Rollout) -> Self {
        let mut node = Self { gpus: GPUS, ..Self::default() };
        let (boot, now) = (node.boot(), node.now);
        commands::submit(&mut node.local, vec![rollout.clone()], true, &boot, now);
        node
    }

    fn boot(&self) -> BootId {
        BootId(self.boots.to_string())
    }

    fn decide(&self) -> Move {
        let running = self.local.journal.job.as_ref().and_then(|job| job.running);
        let state = |id| {
            self.processes
                .get(&id)
                .map_or(Observation::NeverStarted, |process| process.state.clone())
        };
        let seen = Observed {
            now: self.now,
            boot: &self.boot(),
            shutting_down: self.going_down_in.is_some(),
            step: running.map(state),
            hardware: self.pass.as_ref().map(|(started, inventory)| (*started, inventory)),
        };
        lifecycle::next(&self.local, &MaintenanceSettings::default(), &seen)
    }

    /// Runs to the end. `mishap` is asked once for each write. Returns the number of writes.
    fn run(&mut self, mut mishap: impl FnMut(usize) -> Option<Mishap>) -> usize {
        let mut writes = 0;
        for _ in 0..10_000 {
            self.pass_time(Duration::from_millis(1));
            match self.decide() {
                Move::Idle => return writes,
                Move::Record(transition) => {
                    self.record(&transition);
                    self.inject(mishap(writes), transition == Transition::Start);
                    writes += 1;
                }
                Move::Stop(_) => {
                    assert!(self.aborted, "promises 6 and 8: only an abort stops a step");
                    self.end_step(killed());
                }
                Move::Wait(waiting) => self.wait(&waiting),
            }
        }
        panic!("promise 7: the job never ends: {:?}", self.decide());
    }

    fn pass_time(&mut self, duration: Duration) {
        self.now.uptime = self.now.uptime + duration;
    }

    fn wait(&mut self, waiting: &WaitReason) {
        if let Some(turns) = &mut self.going_down_in {
            *turns -= 1;
            if *turns == 0 {
                self.end_step(killed());
                self.flushed.clone_from(&self.files);
                self.power_cut();
            }
            return;
        }
        match waiting {
            WaitReason::Step { .. } | WaitReason::Reboot { .. } if self.running().is_some() => {
                self.finish_step();
            }
            WaitReason::Backoff { .. }
            | WaitReason::Reboot { .. }
            | WaitReason::Hardware { .. } => {
                self.pass_time(Duration::from_mins(3));
            }
            WaitReason::HardwareLost { .. } => {
                self.gpus = GPUS;
                self.probe();
            }
            WaitReason::Probe => self.probe(),
            // Promise 7: `retry` is all that recovery ever takes.
            WaitReason::JobFailed => {
                (self.aborted, self.asks) = (false, 0);
                self.held.clear();
                self.record(&commands::retry(&self.local.journal).unwrap());
            }
            other => panic!("promise 7: nothing is happening, yet it waits for {other}"),
        }
    }

    fn probe(&mut self) {
        self.pass = Some((self.now.uptime, inventory_of(self.gpus)));
    }

    fn record(&mut self, transition: &Transition) {
        self.check_before(transition);
        if transition.needs_flush(&self.local.journal) {
            self.flushed.clone_from(&self.files);
        }
        let boot = self.boot();
        transition.apply(&mut self.local, &boot, self.now);

        let view = View::of(&self.local.journal);
        assert_eq!(view.holds_slot, self.claimed, "promise 1: held from the claim to the end");
        self.ever_failed |= view.packages.iter().any(|package| package.failed);
    }

    fn check_before(&mut self, transition: &Transition) {
        let job = self.local.journal.job.as_ref();
        let task = job.and_then(|job| job.current());
        match transition {
            Transition::TakeSlot(_) => {
                let (_, seen) = self.pass.as_ref().expect("promise 4: a baseline is read");
                self.gpus_at_claim = (0..=GPUS).find(|gpus| inventory_of(*gpus) == *seen).unwrap();
                self.claimed = true;
            }
            Transition::Start => {
                let task = task.unwrap();
                assert!(
                    self.claimed || task.stage == Stage::Prepare,
                    "promise 1: work needs a slot"
                );
                assert!(self.going_down_in.is_none(), "nothing starts during a shutdown");
                assert!(
                    self.processes.values().all(|process| process.state != Observation::Running),
                    "steps overlap"
                );
                if task.work == Work::Reboot {
                    assert!(
                        self.asked_in.is_none_or(|boot| boot == self.boots),
                        "promise 2: repeated"
                    );
                    self.asked_in = Some(self.boots);
                }
            }
            Transition::UndoStart if self.asks == 0 => self.asked_in = None,
            Transition::Complete => assert_ne!(task.unwrap().work, Work::Reboot, "promise 2"),
            Transition::Rebooted => {
                assert!(self.asked_in.take().unwrap() < self.boots, "promise 2: the same boot");
                self.asks = 0;
            }
            Transition::Finish => {
                let (started, _) = self.pass.as_ref().expect("promise 4: it looked in this boot");
                assert!(*started >= job.unwrap().moved.uptime, "promise 4: it looked afterwards");
                assert!(self.gpus >= self.gpus_at_claim, "promise 5: a GPU is missing");
                let scripts = job
                    .unwrap()
                    .tasks
                    .iter()
                    .filter(|task| matches!(task.work, Work::Script { .. }));
                for task in scripts {
                    assert!(
                        self.files.contains(&file(&(task.packages.clone(), task.stage))),
                        "promise 5: {task:?}"
                    );
                }
                self.claimed = false;
            }
            _ => {}
        }
    }

    fn inject(&mut self, mishap: Option<Mishap>, starts: bool) {
        if starts
            && !matches!(
                mishap,
                Some(Mishap::DaemonKilledBeforeActing | Mishap::PowerCutBeforeActing)
            )
        {
            self.launch();
        }
        match mishap {
            None => {}
            Some(Mishap::DaemonKilledBeforeActing | Mishap::DaemonKilledAfterActing) => {
                self.restart_daemon();
            }
            Some(Mishap::StepKilled) => self.end_step(killed()),
            Some(Mishap::StepFails) => {
                self.end_step(Observation::Failed(Failure::new(FailureReason::Exit, "")));
            }
            Some(Mishap::PowerCutBeforeActing | Mishap::PowerCut) => self.power_cut(),
            Some(Mishap::Shutdown) => {
                self.going_down_in = Some(3);
                self.end_step(killed());
            }
            Some(Mishap::GpuLost) => self.gpus = GPUS - 1,
            Some(Mishap::Abort) => {
                if let Ok(transition @ Transition::Abort) = commands::abort(&self.local.journal) {
                    self.aborted = true;
                    self.record(&transition);
                }
            }
        }
    }

    fn launch(&mut self) {
        let job = self.local.journal.job.as_ref().unwrap();
        let (Some(id), Some(task)) = (job.running, job.current()) else { return };
        let key = (task.packages.clone(), task.stage);
        if task.work == Work::Reboot {
            self.asks += 1;
            assert!(self.asks <= ATTEMPTS, "promise 2: a reboot loop");
        } else if !task.recheck {
            assert!(!self.held.contains(&file(&key)), "`hold` was repeated unasked");
            *self.runs.entry(file(&key)).or_default() += 1;
        }
        let process = Process {
            key,
            work: task.work.clone(),
            check_only: task.recheck,
            state: Observation::Running,
        };
        assert!(self.processes.insert(id, process).is_none(), "promise 3: a step id is used twice");
    }

    fn running(&mut self) -> Option<&mut Process> {
        self.processes.values_mut().find(|process| process.state == Observation::Running)
    }

    fn finish_step(&mut self) {
        let Process { key, work, check_only, .. } = self.running().unwrap();
        let (file, reboots, check_only) = (file(key), *work == Work::Reboot, *check_only);
        if reboots {
            assert_eq!(self.files, self.flushed, "a reboot follows a flush");
            self.reboots_caused += 1;
            self.going_down_in = Some(2);
        } else if !check_only {
            self.files.insert(file);
        } else if !self.files.contains(&file) {
            return self.end_step(Observation::Failed(Failure::new(FailureReason::Exit, "")));
        }
        self.end_step(Observation::Succeeded);
    }

    fn end_step(&mut self, state: Observation) {
        let Some(process) = self.running() else { return };
        let holds = matches!(process.work, Work::Script { if_killed: IfKilled::Hold, .. });
        let held =
            (holds && !process.check_only && [killed(), Observation::Vanished].contains(&state))
                .then(|| file(&process.key));
        process.state = state;
        if !self.aborted {
            self.held.extend(held);
        }
    }

    fn power_cut(&mut self) {
        self.end_step(Observation::Vanished);
        self.files.clone_from(&self.flushed);
        self.boots += 1;
        (self.now.uptime, self.going_down_in) = (Uptime(0), None);
        self.restart_daemon();
    }

    /// Promise 3: the next daemon knows only what was written.
    fn restart_daemon(&mut self) {
        let stored = serde_json::to_vec(&self.local.journal).unwrap();
        self.local.journal = serde_json::from_slice(&stored).unwrap();
        self.pass = None;
    }

    fn assert_done(&self, rollout: &Rollout, planned_reboots: usize) {
        let view = View::of(&self.local.journal);
        assert_eq!(view.packages.len(), rollout.packages.len());
        assert!(view.packages.iter().all(|package| package.state == State::Complete), "{view:?}");
        assert!(
            self.reboots_caused <= planned_reboots,
            "promise 2: a reboot that worked was repeated"
        );
        assert!(self.boots as usize >= planned_reboots, "promise 2: a reboot was skipped");
    }
}

/// A node with this many GPUs and nothing else.
fn inventory_of(gpus: u8) -> Inventory {
    let gpu = |bus| (format!("0000:{bus:02x}:00.0"), json!({"readable": false}));
    let gpus: BTreeMap<_, _> = (0..gpus).map(gpu).collect();
    serde_json::from_value(json!({"gpus": gpus, "links": {}, "faults": []})).unwrap()
}

fn killed() -> Observation {
    Observation::Failed(Failure::new(FailureReason::Killed, ""))
}

fn random_rollout(rng: &mut Rng) -> Rollout {
    let package = |index: usize| {
        let mut stages = json!({});
        for stage in ["prepare", "apply", "config", "postInterrupt"] {
            stages[stage] = [json!(null), json!({"run": "x"}), json!({"run": "x", "check": "x"})]
                [rng.usize(..3)]
            .clone();
        }
        stages.as_object_mut().unwrap().retain(|_, stage| !stage.is_null());
        let interrupts =
            [json!(null), json!({"type": "reboot"}), json!({"type": "service", "services": ["s"]})];
        json!({
            "name": format!("p{index}"),
            "version": "1",
            "attempts": ATTEMPTS,
            "ifKilled": if rng.u8(..4) == 0 { "hold" } else { "rerun" },
            "dependsOn": (0..index).filter(|_| rng.bool()).map(|earlier| format!("p{earlier}")).collect::<Vec<_>>(),
            "interrupt": interrupts[rng.usize(..3)],
            "stages": stages,
        })
    };
    let packages: Vec<_> = (0..3).map(package).collect();
    let document = json!({
        "apiVersion": "nodekeeper.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": "r"},
        "spec": {"packages": packages},
    });
    let source = Source::decode(Path::new("random"), document.to_string().as_bytes()).unwrap();
    parse_rollouts(&source, Path::new("/")).unwrap().remove(0)
}

/// A Rollout, and the writes and reboots that it takes when nothing goes wrong.
fn scenario(seed: u64) -> (Rollout, usize, usize) {
    let rollout = random_rollout(&mut Rng::with_seed(seed));
    let mut node = Node::given(&rollout);
    let writes = node.run(|_| None);
    assert!(!node.ever_failed && node.runs.values().all(|runs| *runs == 1));
    (rollout, writes, node.reboots_caused)
}

#[test]
fn every_mishap_at_every_write_keeps_the_promises() {
    for seed in 0..6 {
        let (rollout, writes, reboots) = scenario(seed);
        let holds = rollout.packages.iter().any(|package| package.if_killed == IfKilled::Hold);
        for (at, mishap) in
            (0..writes).flat_map(|at| Mishap::VARIANTS.iter().map(move |one| (at, *one)))
        {
            println!("seed {seed}: {mishap:?} at write {at}");
            let mut node = Node::given(&rollout);
            node.run(|write| (write == at).then_some(mishap));
            node.assert_done(&rollout, reboots);
            let may_fail = holds || matches!(mishap, Mishap::GpuLost | Mishap::Abort);
            assert!(may_fail || !node.ever_failed, "one mishap must not fail a job");
        }
    }
}

#[test]
fn many_mishaps_together_keep_the_promises() {
    for seed in 0..200 {
        println!("seed {seed}");
        let (rollout, writes, reboots) = scenario(seed);
        let mut rng = Rng::with_seed(seed);
        let mut node = Node::given(&rollout);
        node.run(|write| {
            let mishap = rng.choice(Mishap::VARIANTS).copied();
            if write < 3 * writes && rng.u8(..4) == 0 { mishap } else { None }
        });
        node.assert_done(&rollout, reboots);
    }
}

#[test]
fn restarts_of_the_daemon_alone_repeat_and_fail_nothing() {
    for seed in 0..20 {
        println!("seed {seed}");
        let (rollout, _, reboots) = scenario(seed);
        let mut rng = Rng::with_seed(seed);
        let mut node = Node::given(&rollout);
        node.run(|_| {
            rng.choice([Mishap::DaemonKilledBeforeActing, Mishap::DaemonKilledAfterActing])
        });
        assert!(!node.ever_failed && node.runs.values().all(|runs| *runs == 1), "promise 8");
        assert_eq!(node.reboots_caused, reboots);
    }
}
