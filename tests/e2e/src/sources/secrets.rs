//! `secretEnv` on packages that have a source.

use rig::{Machine, assert_mentions};
use serde_json::json;

use super::{sourced, step, write_native, write_nodewright};
use crate::secrets::{TOKEN, USE_TOKEN, assert_node_lacks};

#[test]
fn a_nodewright_step_gets_a_secret_as_a_variable_and_never_as_an_argument() {
    let machine = Machine::new();
    machine.write("token", TOKEN);
    let modes = json!({
        "apply": [step("use.sh", &[], json!({}))],
        "apply-check": [step("use.sh", &[], json!({}))],
        "config": [step("note.sh", &["env:TOKEN"], json!({}))],
    });
    write_nodewright(&machine, "p", "1.0.0", json!({"modes": modes}));
    machine.write("p/skyhook_dir/use.sh", format!("#!/bin/sh\n{USE_TOKEN}"));
    let extra = json!({"secretEnv": {"TOKEN": {"file": machine.path("token")}}});
    let failed = machine.apply(&sourced("1.0.0", json!({"path": "p"}), extra)).exited(1).stderr;
    assert_mentions(&failed, &["failed in config: note.sh takes the secret TOKEN as an argument"]);
    assert_eq!(machine.trace(), [TOKEN; 2]);
    assert_eq!(failed.matches("takes the secret").count(), 1, "{failed}");
    assert_mentions(&machine.run("logs").stdout, &["using ***."]);
    assert_node_lacks(&machine, TOKEN);
}

#[test]
fn a_package_yaml_may_name_secrets_and_the_rollouts_variables_win() {
    let machine = Machine::new();
    machine.write("token", TOKEN);
    let file = json!({"file": machine.path("token")});
    let manifest = json!({
        "env": {"A": "default"},
        "secretEnv": {"B": {"file": "/missing"}, "C": file},
        "stages": {"apply": {"run": r#"echo $A $B $C >> "$MACHINE/trace""#}},
    });
    write_native(&machine, "p", "", manifest);
    let extra = json!({"env": {"B": "plain"}, "secretEnv": {"A": file}});
    machine.apply(&sourced("1", json!({"path": "p"}), extra)).exited(0);
    assert_eq!(machine.trace(), [format!("{TOKEN} plain {TOKEN}")]);
    assert_mentions(&machine.read("state/content/1/content.json"), &["\"version\": 2"]);
}
