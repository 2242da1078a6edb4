//! Packages and Rollouts whose steps only leave a trace.

use serde_json::{Value, json};

use super::merge;

/// A package at version 1. Each of `stages` adds a line to the trace when it runs.
pub fn package(name: &str, stages: &[&str], extra: Value) -> Value {
    let mut package = json!({"name": name, "version": "1", "timeout": "2m", "stages": {}});
    for stage in stages {
        package["stages"][stage] = json!({"run": TRACE});
    }
    merge(&mut package, extra);
    package
}

/// A script that adds its package and stage to the trace. Steps inherit `$MACHINE` from the agent.
pub const TRACE: &str = r#"echo "$NODEKEEPER_PACKAGE $NODEKEEPER_STAGE" >> "$MACHINE/trace""#;

/// A script that writes `step.pid`, adds to the trace, and then waits for [`Machine::open_gate`].
pub fn gated() -> String {
    let wait =
        r#"for _ in $(seq 6000); do [ -e "$MACHINE/gate" ] && exit 0; sleep 0.02; done; exit 1"#;
    format!("echo $$ > \"$MACHINE/step.pid\"\n{TRACE}\n{wait}")
}

pub fn rollout(name: &str, packages: &[Value]) -> Value {
    json!({
        "apiVersion": "nodekeeper.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": name},
        "spec": {"packages": packages},
    })
}
