//! The job that the soak repeats, and the promises that are checked against what its steps did.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use rig::{Machine, has, package};
use serde_json::{Value, json};

use super::reboot_wait::RebootWait;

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
const REBOOT_RETRY_SECONDS: usize = 2;
/// The agent asks for the reboot [`ATTEMPTS`] times, and waits after each.
const REBOOT_GIVEN_UP_AFTER: Duration =
    Duration::from_secs((ATTEMPTS * REBOOT_RETRY_SECONDS) as u64);
const UNASKED_BOOTS_TO_FAIL: usize = 3;

pub fn maintenance_settings() -> Value {
    json!({
        "rebootCommand": ["/bin/sh", "-ec", STEP],
        "rebootRetryAfter": format!("{REBOOT_RETRY_SECONDS}s"),
    })
}

#[derive(Default)]
pub struct Job {
    pub version: usize,
    /// The kills that may have cut a step short, each as the length of the trace just before and
    /// just after it. Stopping the daemon is not among them, since it leaves steps running.
    pub step_kills: Vec<RangeInclusive<usize>>,
    pub retries: usize,
    pub power_cuts: usize,
    pub reboot_wait: RebootWait,
    /// A GPU has been lost or unreadable since before this daemon started.
    pub lacks_hardware: bool,
}

/// The lines that this job's steps have written: event, stage and boot id.
pub struct Trace(Vec<[String; 3]>);

impl Trace {
    pub fn read(machine: &Machine) -> Self {
        let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>().try_into();
        // A kill can strike while a step is reading the boot id.
        let is_whole = |entry: &[String; 3]| !entry[2].is_empty();
        Self(machine.read("trace").lines().flat_map(words).filter(is_whole).collect())
    }

    /// The boot id at each time that `stage` wrote `event`.
    fn boots(&self, event: &str, stage: &str) -> Vec<&str> {
        self.0
            .iter()
            .filter(|entry| entry[0] == event && entry[1] == stage)
            .map(|entry| &*entry[2])
            .collect()
    }

    pub fn length(&self) -> usize {
        self.0.len()
    }

    /// For each run that was later repeated, the lines from its start to the start of the next step.
    fn repeated_runs(&self) -> Vec<RangeInclusive<usize>> {
        let starts: Vec<_> =
            self.0.iter().enumerate().filter(|(_, entry)| entry[0] == "begin").collect();
        let repeated = starts.windows(2).filter(|pair| {
            let (line, [_, step, _]) = pair[0];
            step != REBOOT && starts.iter().any(|(later, entry)| *later > line && entry[1] == *step)
        });
        repeated.map(|pair| pair[0].0..=pair[1].0).collect()
    }

    /// Whether each stage that comes before the reboot has run to its end.
    pub fn is_reboot_due(&self) -> bool {
        STAGES[..4].iter().all(|stage| !self.boots("end", stage).is_empty())
    }

    pub fn has_asked_to_reboot(&self, boot: &str) -> bool {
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

    /// Asserts what must hold at every moment. `trace` must have been read before `status`.
    pub fn check(&self, trace: &Trace, status: &Value) {
        let maintenance = &status["maintenance"];
        let broken = trace.0.iter().find(|entry| entry[0].starts_with("broken"));
        assert!(broken.is_none(), "a step found a promise broken: {broken:?}");

        let has_begun = trace.0.iter().any(|entry| entry[1] != STAGES[0]);
        let holds_slot = maintenance["holdsSlot"] == true;
        assert!(holds_slot || !has_begun || self.is_done(status), "the slot is gone: {status:#}");
        assert!(!maintenance["waitingFor"].to_string().contains("usable journal"), "{status:#}");

        let requests = trace.boots("begin", REBOOT);
        assert!(BTreeSet::from_iter(&requests).len() <= 1, "a reboot that worked was repeated");
        assert!(
            requests.len() <= ATTEMPTS * (1 + self.retries),
            "the reboot is requested too often"
        );

        let reruns = |stage| trace.boots("begin", stage).len().saturating_sub(1);
        assert!(reruns(HELD) <= self.retries, "a held step was repeated without `agent retry`");
        assert!(
            STAGES.map(reruns).iter().sum::<usize>() <= self.step_kills.len(),
            "a step ran again without a kill"
        );
        for run in trace.repeated_runs() {
            let was_killed = self
                .step_kills
                .iter()
                .any(|kill| kill.start() <= run.end() && run.start() <= kill.end());
            assert!(
                was_killed,
                "lines {run:?} ran again without a kill; the kills were at {:?}",
                self.step_kills
            );
        }
        for failed in maintenance["packages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|package| package["failed"] == true)
        {
            assert!(self.explains(failed, trace), "the job failed without a cause: {status:#}");
        }

        let is_stopped = status["daemon"] == "stopped";
        if is_stopped || self.lacks_hardware {
            assert!(
                status["health"]["verdict"] != "ready",
                "the verdict is ready without evidence: {status:#}"
            );
        }
        if is_stopped && !maintenance["job"].is_null() {
            assert!(maintenance["waitingFor"].is_string(), "a wait has no reason: {status:#}");
            assert!(maintenance["waitingCode"].is_string(), "a wait has no code: {status:#}");
        }
    }

    /// Whether the soak has done something that accounts for the failure of this package.
    fn explains(&self, failed: &Value, trace: &Trace) -> bool {
        let was_killed = failed["reason"] == "killed" && !self.step_kills.is_empty();
        if failed["stage"] != "interrupt" {
            return was_killed;
        }
        if failed["detail"].as_str().is_some_and(|detail| detail.ends_with("times unasked")) {
            return was_killed && self.power_cuts >= UNASKED_BOOTS_TO_FAIL;
        }
        // Otherwise only the wait can fail, however the reboot command ended. A command that was
        // killed as it started has left no line.
        let most_requests = trace.boots("begin", REBOOT).len() + self.step_kills.len();
        (was_killed || failed["reason"] == "timeout")
            && most_requests >= ATTEMPTS
            && self.reboot_wait.longest() >= REBOOT_GIVEN_UP_AFTER
    }

    /// Asserts what must hold once the agent reports the job as done.
    pub fn check_done(&self, trace: &Trace) {
        assert!(!self.lacks_hardware, "the job was verified without its hardware");
        let ends = STAGES.map(|stage| trace.boots("end", stage));
        assert!(!ends.iter().any(Vec::is_empty), "a stage never ended");
        let after_reboot = trace.boots("begin", STAGES[4]);
        assert!(
            !after_reboot.contains(ends[2].last().unwrap()),
            "the job went on without a new boot"
        );
    }
}
