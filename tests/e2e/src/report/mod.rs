//! Evidence of faults, and the report that packs it for a vendor.

mod anonymous;
mod archive;
mod evidence;

use rig::{Machine, wait_until};
use serde_json::json;

/// Two GPUs. The reset command only adds a line to the trace.
fn node(repairs: bool) -> Machine {
    let machine = Machine::with_gpus(2);
    let reset =
        r#"ls "$MACHINE/state/evidence" > "$MACHINE/at-reset"; echo reset >> "$MACHINE/trace""#;
    machine.configure(json!({
        "repair": {"enabled": repairs, "resetCommand": ["sh", "-c", reset]},
        "health": {"interval": "300ms"},
    }));
    machine
}

/// Waits until evidence that has `line` is on disk.
#[track_caller]
fn await_evidence(machine: &Machine, line: &str) {
    let has_line = |number| machine.read(&format!("state/evidence/{number}.json")).contains(line);
    wait_until("the evidence", || (1..30).any(has_line));
}
