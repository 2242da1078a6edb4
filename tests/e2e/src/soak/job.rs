//! The job that the soak repeats, and the promises that are checked against what its steps did.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::rig::{Machine, has, package};

/// Each step checks for itself what must be true as it starts, and notes its start and its end.
const STEP: &str = r#"
    name="${NODEKEEPER_PACKAGE:-host}/${NODEKEEPER_STAGE:-reboot}"
    note() { echo "$1 $name $(cat "$MACHINE/proc/sys/kernel/random/boot_id")" >> "$MACHINE/trace"; }
    journal=$(cat "$MACHINE/state/journal.json")
    case $journal in *"\"running\": ${NODEKEEPER_STEP_DIR##*/},"*) ;; *) note broken:unrecorded ;; esac
    case $name$journal in */prepare* | *'"slot": {'*) ;; *) note broken:no-slot ;; esac
    exec 9> "$MACHINE/step.lock"
    flock --nonblock --conflict-exit-code 9 9 || { [ $? != 9 ] || note broken:overlap; exit 137; }
    note begin
    sleep 0.05
    note end"#;

const STAGES: [&str; 5] =
    ["driver/prepare", "driver/apply", "driver/config", "firmware/apply", "driver/post-interrupt"];
const HELD: &str = "firmware/apply";
const REBOOT: &str = "host/reboot";
const ATTEMPTS: usize = 3;

pub fn reboot_command() -> Value {
    json!(["/bin/sh", "-ec", STEP])
}

#[derive(Default)]
pub struct Job {
    pub version: usize,
    /// Mishaps that may have cut a step short. Stopping the daemon is not one. Each has the length
    /// of the trace just before it and just after.
    pub harms: Vec<RangeInclusive<usize>>,
    pub retries: usize,
    /// A GPU has been lost or unreadable since before this daemon started.
    pub lacks_hardware: bool,
}

/// What the steps of this job have noted.
pub struct Trace(Vec<[String; 3]>);

impl Trace {
    pub fn read(machine: &Machine) -> Self {
        let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>().try_into();
        // A kill can strike while a step is reading the boot id.
        let is_whole = |it: &[String; 3]| !it[2].is_empty();
        Self(machine.read("trace").lines().flat_map(words).filter(is_whole).collect())
    }

    /// The boot of each time that `stage` got to `event`.
    fn boots(&self, event: &str, stage: &str) -> Vec<&str> {
        self.0.iter().filter(|it| it[0] == event && it[1] == stage).map(|it| &*it[2]).collect()
    }

    pub fn length(&self) -> usize {
        self.0.len()
    }

    /// For each run that was later repeated, the lines from its start to the start of the next step.
    fn repeated_runs(&self) -> Vec<RangeInclusive<usize>> {
        let starts: Vec<_> = self.0.iter().enumerate().filter(|(_, it)| it[0] == "begin").collect();
        let repeated = starts.windows(2).filter(|pair| {
            let (line, [_, step, _]) = pair[0];
            step != REBOOT && starts.iter().any(|(later, it)| *later > line && it[1] == *step)
        });
        repeated.map(|pair| pair[0].0..=pair[1].0).collect()
    }

    pub fn asks_to_end(&self, boot: &str) -> bool {
        self.boots("end", REBOOT).contains(&boot)
    }
}

impl Job {
    pub fn packages(&self) -> [Value; 2] {
        let (stage, version) = (json!({"run": STEP, "check": "true"}), self.version.to_string());
        let driver = json!({
            "version": version,
            "attempts": ATTEMPTS,
            "interrupt": {"type": "reboot"},
            "stages": {"prepare": stage, "apply": stage, "config": stage, "postInterrupt": stage},
        });
        let firmware = json!({"version": version, "ifKilled": "hold", "stages": {"apply": stage}});
        [package("driver", &[], driver), package("firmware", &[], firmware)]
    }

    pub fn is_done(&self, status: &Value) -> bool {
        let done = |name| {
            let version = self.version.to_string();
            json!({"name": name, "version": version, "stage": "verify", "state": "complete"})
        };
        has(
            &status["maintenance"],
            &json!({"job": null, "packages": [done("driver"), done("firmware")]}),
        )
    }

    /// What holds at every moment. `trace` must have been read before `status`.
    pub fn check(&self, trace: &Trace, status: &Value) {
        let maintenance = &status["maintenance"];
        let broken = trace.0.iter().find(|it| it[0].starts_with("broken"));
        assert!(broken.is_none(), "a step found a promise broken: {broken:?}");

        let has_begun = trace.0.iter().any(|it| it[1] != STAGES[0]);
        let holds_slot = maintenance["holdsSlot"] == true;
        assert!(holds_slot || !has_begun || self.is_done(status), "the slot is gone: {status:#}");
        assert!(!maintenance["waitingFor"].to_string().contains("usable journal"), "{status:#}");

        let requests = trace.boots("begin", REBOOT);
        assert!(BTreeSet::from_iter(&requests).len() <= 1, "a reboot that worked was repeated");
        assert!(requests.len() <= ATTEMPTS * (1 + self.retries), "it asks to reboot without end");

        let reruns = |stage| trace.boots("begin", stage).len().saturating_sub(1);
        assert!(reruns(HELD) <= self.retries, "a held step was repeated unasked");
        assert!(
            STAGES.map(reruns).iter().sum::<usize>() <= self.harms.len(),
            "a step ran again for nothing"
        );
        for run in trace.repeated_runs() {
            let was_struck =
                self.harms.iter().any(|it| it.start() <= run.end() && run.start() <= it.end());
            assert!(was_struck, "lines {run:?} ran again unharmed; harms were {:?}", self.harms);
        }
        for failed in
            maintenance["packages"].as_array().unwrap().iter().filter(|it| it["failed"] == true)
        {
            // A busy test may be slower to grant a reboot than the agent is to give up on it.
            let has_cause = failed["stage"] == "interrupt"
                || (failed["reason"] == "killed" && !self.harms.is_empty());
            assert!(has_cause, "it failed for nothing: {status:#}");
        }

        let is_stopped = status["daemon"] == "stopped";
        if is_stopped || self.lacks_hardware {
            assert!(status["health"]["verdict"] != "ready", "ready, unseen: {status:#}");
        }
        if is_stopped && !maintenance["job"].is_null() {
            assert!(maintenance["waitingFor"].is_string(), "a wait has no reason: {status:#}");
        }
    }

    /// What holds once the agent calls it done.
    pub fn check_done(&self, trace: &Trace) {
        assert!(!self.lacks_hardware, "it was verified without its hardware");
        let ends = STAGES.map(|stage| trace.boots("end", stage));
        assert!(!ends.iter().any(Vec::is_empty), "a stage never ended");
        let after_reboot = trace.boots("begin", STAGES[4]);
        assert!(!after_reboot.contains(ends[2].last().unwrap()), "it went on without a new boot");
    }
}
