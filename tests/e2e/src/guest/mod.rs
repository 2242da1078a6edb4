//! What users install, on a real kernel and systemd. `tests/run --all` builds what these need.

mod host;
mod hung_reboot;
mod pod;
mod power;
mod unit;

use rig::merge;
use serde_json::{Value, json};

/// A script that adds its stage to the trace, and syncs so that the line survives a power cut.
const TRACE: &str =
    r#"echo "$NODEKEEPER_PACKAGE $NODEKEEPER_STAGE" >> /root/trace; sync /root/trace"#;

/// A package whose `stages` each add a line to the guest's trace.
fn package(name: &str, stages: &[&str], extra: Value) -> Value {
    let mut package = json!({"name": name, "version": "1", "stages": {}});
    for stage in stages {
        package["stages"][stage] = json!({"run": TRACE});
    }
    merge(&mut package, extra);
    package
}

/// A script that says `at GATE` on the console, and waits until the file `/root/GATE` exists.
fn gated(gate: &str) -> String {
    let wait =
        format!("for _ in $(seq 900); do [ -e /root/{gate} ] && exit; sleep 1; done; exit 1");
    format!("{TRACE}; echo at {gate} > /dev/ttyS0; {wait}")
}
