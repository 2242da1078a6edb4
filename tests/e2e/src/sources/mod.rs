//! Packages from folders and images, NodeWright's packages, and skipping work that is not needed.

mod folders;
mod images;
mod import;
mod needed;
mod nodewright;
mod operator;
mod registries;
mod secrets;

use rig::{Machine, merge};
use serde_json::{Value, json};

fn sourced(version: &str, source: Value, extra: Value) -> [Value; 1] {
    let mut package = json!({"name": "p", "version": version, "attempts": 1});
    package["source"] = source;
    merge(&mut package, extra);
    [package]
}

/// Writes a package whose `apply` and `uninstall` add its payload's text to the trace.
fn write_native(machine: &Machine, folder: &str, payload: &str, extra: Value) {
    let show = |stage: &str| json!({"run": format!(r#"echo {stage} "$(cat "$NODEKEEPER_PACKAGE_DIR/payload")" >> "$MACHINE/trace""#)});
    let mut manifest = json!({"stages": {"apply": show("apply"), "uninstall": show("uninstall")}});
    merge(&mut manifest, extra);
    machine.write(&format!("{folder}/package.yaml"), manifest.to_string());
    machine.write(&format!("{folder}/payload"), payload);
}

fn step(path: &str, arguments: &[&str], extra: Value) -> Value {
    let mut step = json!({
        "name": "step", "path": path, "arguments": arguments, "returncodes": [0],
        "on_host": true, "idempotence": false, "upgrade_step": false,
    });
    merge(&mut step, extra);
    step
}

/// Writes a NodeWright package whose modes each add their name to the trace. No file is executable.
fn write_nodewright(machine: &Machine, folder: &str, version: &str, extra: Value) {
    let mut config = json!({"schema_version": "v1", "package_name": "tuning", "package_version": version, "expected_config_files": [], "modes": {}});
    for mode in ["apply", "config", "post-interrupt", "upgrade", "uninstall"] {
        for mode in [mode.to_owned(), format!("{mode}-check")] {
            config["modes"][&mode] = json!([step("note.sh", &[&mode], json!({}))]);
        }
    }
    merge(&mut config, extra);
    machine.write(&format!("{folder}/config.json"), config.to_string());
    let script = format!("#!/bin/sh\necho {version} \"$@\" >> \"$MACHINE/trace\"\n");
    machine.write(&format!("{folder}/skyhook_dir/note.sh"), script);
}

/// Returns the trace as one line, and empties it.
fn take_trace(machine: &Machine) -> String {
    let lines = machine.trace().join(", ");
    machine.write("trace", "");
    lines
}

fn stored_packages(machine: &Machine) -> usize {
    machine.path("state/content").read_dir().map_or(0, Iterator::count)
}

#[track_caller]
fn failure(machine: &Machine) -> String {
    let mut status = machine.status()["maintenance"].take();
    let failed = json!({"holdsSlot": false, "packages": [{"stage": "prepare", "state": "erroring", "failed": true}]});
    rig::assert_has(&status, failed);
    status["packages"][0]["detail"].take().as_str().unwrap().to_owned()
}
