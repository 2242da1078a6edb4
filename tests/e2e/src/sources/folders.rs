//! `source: {path: ...}` and `package.yaml`.

use rig::{Machine, assert_mentions, package, rollout};
use serde_json::json;

use super::{failure, sourced, stored_packages, take_trace, write_native};

#[test]
fn a_folder_is_copied_once_and_kept_until_its_uninstall() {
    let machine = Machine::new();
    let config =
        json!({"run": r#"echo "$A $B $(cat "$NODEKEEPER_CONFIG_DIR"/*)" >> "$MACHINE/trace""#});
    let defaults = json!({"env": {"A": "own", "B": "own"}, "config": {"c": "own"}, "stages": {"config": config}});
    write_native(&machine, "site/p", "one", defaults.clone());
    let apply = |version, extra| {
        machine.write(
            "site/r.yaml",
            rollout("r", &sourced(version, json!({"path": "p"}), extra)).to_string(),
        );
        machine.run("apply -f site/r.yaml").exited(0)
    };
    assert_mentions(&apply("1", json!({"env": {"B": "given"}})).stdout, &["fetched", "site/p"]);
    assert_eq!(take_trace(&machine), "apply one, own given own");

    write_native(&machine, "site/p", "two", defaults);
    apply("2", json!({}));
    assert_eq!(
        (take_trace(&machine), stored_packages(&machine)),
        ("apply two, own own own".into(), 1)
    );
    machine.remove("site/p");
    apply("2", json!({"config": {"c": "given"}}));
    apply("2", json!({"uninstall": true}));
    assert_eq!(
        (take_trace(&machine), stored_packages(&machine)),
        ("own own given, uninstall two".into(), 0)
    );
}

#[test]
fn an_interrupt_that_comes_with_the_package_still_has_to_be_allowed() {
    let machine = Machine::new();
    write_native(
        &machine,
        "p",
        "one",
        json!({"interrupt": {"type": "service", "services": ["a"]}}),
    );
    let packages = sourced("1", json!({"path": "p"}), json!({}));
    machine.write_rollout(&packages);
    assert_mentions(&machine.run("apply -f rollout.yaml").exited(1).stderr, &["--allow-interrupt"]);
    assert_eq!((take_trace(&machine), stored_packages(&machine)), (String::new(), 0));
    machine.apply(&packages).exited(0);
    assert_eq!(take_trace(&machine), "apply one, restart a");
    machine
        .apply(&sourced("2", json!({"path": "p"}), json!({"interrupt": {"type": "none"}})))
        .exited(0);
    assert_eq!(take_trace(&machine), "apply one");
}

#[test]
fn a_bad_package_fails_before_the_slot_with_its_validation_error() {
    for (manifest, causes) in [
        ("stages:\n  aply: {run: x}", ["package.yaml: line 2", "did you mean `apply`"]),
        ("version: 2", ["holds version 2", "asks for 1"]),
        ("stages: {apply: {}}", ["package.yaml", "needs `run`, `check` or both"]),
        (&format!("#{}", "x".repeat(1 << 20)), ["package.yaml", "larger than the limit of 1 MiB"]),
    ] {
        let machine = Machine::new();
        machine.configure(json!({"maintenance": {"sources": {"maxSizeMiB": 1}}}));
        machine.write("p/package.yaml", manifest);
        machine.apply(&sourced("1", json!({"path": "p"}), json!({}))).exited(1);
        assert_mentions(&failure(&machine), &causes);
        assert_eq!(stored_packages(&machine), 0);
    }
    let machine = Machine::new();
    let both = sourced("1", json!({"path": "p"}), json!({"stages": {"apply": {"run": "x"}}}));
    assert_mentions(&machine.apply(&both).exited(64).stderr, &["`stages` or `source`"]);
    machine.apply(&sourced("1", json!({"path": "p"}), json!({}))).exited(1);
    assert_mentions(&failure(&machine), &["cannot copy", "No such file"]);
    write_native(&machine, "p", "late", json!({}));
    machine.run("retry").exited(0);
    assert_eq!(take_trace(&machine), "apply late");
}

#[test]
fn a_rollback_needs_no_source() {
    let machine = Machine::new();
    write_native(&machine, "good", "good", json!({}));
    write_native(&machine, "bad", "bad", json!({"stages": {"config": {"run": "false"}}}));
    let good = sourced("1", json!({"path": "good"}), json!({}));
    machine.apply(&good).exited(0);
    machine.apply(&sourced("2", json!({"path": "bad"}), json!({}))).exited(1);
    machine.remove("good");
    machine.apply(&good).exited(0);
    assert_eq!(
        (take_trace(&machine), stored_packages(&machine)),
        ("apply good, apply bad, apply good".into(), 1)
    );
}

#[test]
fn a_fetch_after_an_unexpected_boot_does_not_repeat_a_finished_flash() {
    let machine = Machine::new();
    let extra = json!({"ifKilled": "hold", "interrupt": {"type": "service", "services": ["s"]}, "stages": {"apply": {"check": "true"}}});
    let flash = package("flash", &["apply"], extra);
    let broken = package("p", &[], json!({"attempts": 1, "stages": {"apply": {"run": "false"}}}));
    machine.apply(&[flash.clone(), broken]).exited(1);
    let [fetched] = sourced("1", json!({"path": "p"}), json!({}));
    machine.apply(&[flash, fetched]).exited(1);
    machine.write("proc/sys/kernel/random/boot_id", "another\n");
    write_native(&machine, "p", "late", json!({}));
    machine.run("retry").exited(0);
    assert_eq!(take_trace(&machine), "flash apply, apply late, restart s");
}
