//! Which stages run, in what order, for each kind of change.

use std::fs;

use rig::{Machine, assert_has, assert_mentions, gated, merge, package, rollout};
use serde_json::{Value, json};

const EVERY_STAGE: [&str; 6] =
    ["prepare", "apply", "upgrade", "config", "postInterrupt", "uninstall"];

fn restarts(service: &str) -> Value {
    json!({"interrupt": {"type": "service", "services": [service]}})
}

fn failing(name: &str, version: &str) -> Value {
    package(
        name,
        &[],
        json!({"version": version, "attempts": 1, "stages": {"apply": {"run": "exit 3"}}}),
    )
}

/// The stages and interrupts that a dry run shows.
fn planned(machine: &Machine, packages: &[Value]) -> Vec<String> {
    machine.write_rollout(packages);
    let plan = machine.run("apply -f rollout.yaml --dry-run").exited(0).stdout;
    let words = |line: &str| line.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
    plan.lines().skip(1).map(words).collect()
}

#[test]
fn each_kind_of_change_runs_its_own_stages() {
    let machine = Machine::new();
    let mut a = package("a", &EVERY_STAGE, restarts("x"));
    let changes = [
        (json!({}), "a prepare,a apply,a config,restart x,a post-interrupt"),
        (json!({"version": "2"}), "a prepare,a upgrade,a config,restart x,a post-interrupt"),
        (
            json!({"version": "3", "stages": {"upgrade": null}}),
            "a prepare,a apply,a config,restart x,a post-interrupt",
        ),
        (json!({"config": {"f": "1"}}), "a config,restart x,a post-interrupt"),
        (json!({"env": {"K": "1"}}), "a config,restart x,a post-interrupt"),
        (json!({"attempts": 5}), ""),
        (json!({"uninstall": true}), "a uninstall,restart x"),
        (json!({}), ""),
    ];
    for (change, expected) in changes {
        machine.write("trace", "");
        merge(&mut a, change);
        a["stages"].as_object_mut().unwrap().retain(|_, stage| !stage.is_null());
        machine.apply(std::slice::from_ref(&a)).exited(0);
        assert_eq!(machine.trace().join(","), expected);
    }
    assert_has(&machine.status(), json!({"maintenance": {"packages": [], "holdsSlot": false}}));
    assert!(!machine.path("state/packages/a").exists());
}

#[test]
fn nothing_to_do_writes_nothing() {
    let machine = Machine::new();
    let packages = [package("a", &["apply"], json!({}))];
    machine.apply(&packages).exited(0);
    let written = || {
        ["journal.json", "history.jsonl"]
            .map(|name| fs::metadata(machine.path("state").join(name)).unwrap().modified().unwrap())
    };
    let before = written();
    assert_mentions(&machine.apply(&packages).exited(0).stdout, &["nothing to do"]);
    assert_eq!(written(), before);
}

#[test]
fn removal_falls_back_on_the_script_that_came_with_the_package() {
    let machine = Machine::new();
    machine.apply(&[package("a", &["uninstall"], json!({}))]).exited(0);
    machine.apply(&[json!({"name": "a", "version": "1", "uninstall": true})]).exited(0);
    assert_eq!(machine.trace(), ["a uninstall"]);
}

#[test]
fn the_slot_is_held_from_after_prepare_to_the_end() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    let report = json!({"run": format!("{} status -o json > \"$MACHINE/$NODEKEEPER_STAGE.json\" || true", rig::built("agent").display())});
    machine
        .apply(&[package("a", &[], json!({"stages": {"prepare": report, "apply": report}}))])
        .exited(0);
    for (stage, holds) in [("prepare", false), ("apply", true)] {
        let status: Value = serde_json::from_str(&machine.read(&format!("{stage}.json"))).unwrap();
        assert_eq!(status["maintenance"]["holdsSlot"], holds, "{status:#}");
    }
    machine.await_done();
}

#[test]
fn dependencies_go_first_and_are_removed_last() {
    let machine = Machine::new();
    let stages = ["apply", "postInterrupt", "uninstall"];
    let mut packages = [
        package("top", &stages, json!({"dependsOn": ["middle"]})),
        package("middle", &[], json!({"dependsOn": ["base"]})),
        package("base", &stages, restarts("x")),
    ];
    machine.apply(&packages).exited(0);
    for package in &mut packages {
        package["uninstall"] = true.into();
    }
    machine.apply(&packages).exited(0);
    let install = "base apply,restart x,base post-interrupt,top apply,top post-interrupt";
    assert_eq!(
        machine.trace().join(","),
        format!("{install},top uninstall,base uninstall,restart x")
    );
}

#[test]
fn packages_share_an_interrupt_unless_one_needs_the_others_done() {
    let machine = Machine::new();
    let reboots = |name, needs: &[&str]| {
        package(name, &[], json!({"interrupt": {"type": "reboot"}, "dependsOn": needs}))
    };
    let [x, y] =
        [("x", "one"), ("y", "two")].map(|(name, service)| package(name, &[], restarts(service)));

    assert_eq!(
        planned(&machine, &[x.clone(), y]),
        ["interrupt x, y restart one, two", "verify x, y"]
    );
    assert_eq!(
        planned(&machine, &[reboots("a", &[]), x.clone()]),
        ["interrupt a, x reboot", "verify a, x"]
    );
    assert_eq!(
        planned(&machine, &[reboots("a", &[]), reboots("b", &["a"])]),
        ["interrupt a reboot", "interrupt b reboot", "verify a, b"]
    );
    assert_eq!(
        planned(&machine, &[reboots("a", &[]), x, reboots("b", &["x"])]),
        ["interrupt x restart one", "interrupt a, b reboot", "verify a, x, b"]
    );
    assert!(!machine.path("state").exists());
}

#[test]
fn an_interrupt_has_to_be_allowed() {
    let machine = Machine::new();
    machine.write_rollout(&[package("a", &["apply"], restarts("x"))]);
    assert_mentions(
        &machine.run("apply -f rollout.yaml").exited(64).stderr,
        &["--allow-interrupt"],
    );
    assert!(!machine.path("state").exists());
    let _daemon = machine.daemon();
    machine.run("apply -f rollout.yaml").exited(64);
    assert!(!machine.path("state/journal.json").exists());
}

#[test]
fn an_edit_is_the_next_job() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    let note = json!({"run": r#"echo "config $NODEKEEPER_VERSION" >> "$MACHINE/trace""#});
    let version = |version: &str| {
        package(
            "a",
            &[],
            json!({"version": version, "stages": {"apply": {"run": gated()}, "config": note}}),
        )
    };
    machine.submit(&[version("1")]);
    machine.await_trace(1);
    machine.submit(&[version("2")]);
    machine.submit(&[version("3")]);
    assert_has(
        &machine.status(),
        json!({"maintenance": {"queued": ["r"], "packages": [{"version": "1"}]}}),
    );
    machine.open_gate();
    machine.await_done();
    assert_eq!(machine.trace(), ["a apply", "config 1", "a apply", "config 3"]);
}

#[test]
fn a_bad_version_is_rolled_back_under_the_slot_it_took() {
    let machine = Machine::new();
    let note = r#"echo "$NODEKEEPER_PREVIOUS_VERSION to $NODEKEEPER_VERSION" >> "$MACHINE/trace""#;
    let good = [package("a", &[], json!({"stages": {"apply": {"run": note}}}))];
    machine.apply(&good).exited(0);
    machine.apply(&[failing("a", "2")]).exited(1);
    assert_has(&machine.status(), json!({"maintenance": {"holdsSlot": true}}));
    machine.apply(&good).exited(0);
    assert_eq!(machine.trace(), [" to 1", "2 to 1"]);
    assert_has(&machine.history(), json!([{"message": "took over the unfinished job"}]));
    machine.await_done();
}

#[test]
fn fixing_one_package_repeats_nothing_of_another() {
    let machine = Machine::new();
    let others =
        [package("done", &["apply"], json!({})), package("half", &["apply"], restarts("x"))];
    machine.apply(&[&others[..], &[failing("bad", "1")]].concat()).exited(1);
    machine.apply(&[&others[..], &[package("bad", &["apply"], json!({}))]].concat()).exited(0);
    assert_eq!(machine.trace(), ["done apply", "half apply", "bad apply", "restart x"]);
    let status = machine.status();
    let packages = status["maintenance"]["packages"].as_array().unwrap();
    assert_eq!(packages.iter().filter(|package| package["state"] == "complete").count(), 3);
}

#[test]
fn only_a_rollout_applied_after_a_failure_takes_over_its_slot() {
    let machine = Machine::new();
    let other = rollout("other", &[package("b", &["apply"], json!({}))]);
    machine.write("both.yaml", format!("{}\n---\n{other}", rollout("r", &[failing("a", "1")])));
    for _ in 0..2 {
        machine.run("apply -f both.yaml").exited(1);
        assert_has(
            &machine.status(),
            json!({"maintenance": {"holdsSlot": true, "queued": ["other"]}}),
        );
    }
    assert!(machine.trace().is_empty());

    machine.write("other.yaml", other.to_string());
    machine.run("apply -f other.yaml").exited(0);
    let packages = json!([{"name": "a", "failed": true}, {"name": "b", "state": "complete"}]);
    assert_has(
        &machine.status(),
        json!({"maintenance": {"holdsSlot": false, "packages": packages}}),
    );
}

#[test]
fn the_latest_apply_owns_a_package() {
    let machine = Machine::new();
    let packages = [package("a", &["apply"], json!({}))];
    machine.apply(&packages).exited(0);
    machine.write("other.yaml", rollout("other", &packages).to_string());
    machine.run("apply -f other.yaml").exited(0);
    machine.await_package(json!({"name": "a", "rollout": "other"}));
    assert_eq!(machine.trace(), ["a apply"]);
}

#[test]
fn a_failed_prepare_holds_no_slot_and_can_be_dropped() {
    let machine = Machine::new();
    machine
        .apply(&[package(
            "a",
            &["apply"],
            json!({"attempts": 1, "stages": {"prepare": {"run": "false"}}}),
        )])
        .exited(1);
    assert_has(
        &machine.await_package(json!({"stage": "prepare", "failed": true})),
        json!({"holdsSlot": false}),
    );
    machine.run("abort").exited(0);
    assert_has(&machine.status(), json!({"maintenance": {"job": null, "packages": []}}));
}

#[test]
fn apply_refuses_on_a_node_that_only_watches_or_belongs_to_a_cluster() {
    let cases = [
        (json!({"maintenance": {"enabled": false}}), "maintenance.enabled"),
        (json!({"kubernetes": {}}), "kubectl apply"),
    ];
    for (settings, hint) in cases {
        let machine = Machine::new();
        machine.configure(settings);
        assert_mentions(
            &machine.apply(&[package("a", &["apply"], json!({}))]).exited(64).stderr,
            &[hint],
        );
        assert!(machine.trace().is_empty());
    }
}

#[test]
fn an_edit_that_was_already_queued_does_not_overrule_an_abort() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    machine.submit(&[package("a", &[], json!({"stages": {"apply": {"run": gated()}}}))]);
    machine.await_trace(1);
    let edit = [package("a", &["apply"], json!({"version": "2"}))];
    machine.submit(&edit);
    machine.run("abort").exited(0);
    let retry = "an operator to run `agent retry`, or to apply a corrected Rollout";
    machine.await_status(
        json!({"maintenance": {"waitingFor": retry, "waitingCode": "job_failed", "queued": ["r"]}}),
    );
    assert_mentions(&machine.apply(&edit).exited(0).stdout, &["takes over the slot"]);
}

#[test]
fn an_edit_to_another_package_does_not_repeat_a_held_step() {
    let machine = Machine::new();
    let run = format!("{}; test -e \"$MACHINE/gate\" || exit 137", rig::TRACE);
    let flash =
        package("flash", &[], json!({"ifKilled": "hold", "stages": {"apply": {"run": run}}}));
    for version in ["1", "2"] {
        machine.apply(&[flash.clone(), package("b", &[], json!({"version": version}))]).exited(1);
        assert_eq!(machine.trace().len(), 1);
    }
    machine.open_gate();
    machine.run("retry").exited(0);
}

#[test]
fn a_takeover_repeats_no_interrupt_of_an_unchanged_package() {
    let machine = Machine::new();
    let mut checked = package("checked", &[], restarts("y"));
    for (check, code) in [("false", 1), ("exit 2", 1), ("true", 0)] {
        merge(&mut checked, json!({"attempts": 1, "stages": {"postInterrupt": {"check": check}}}));
        machine
            .apply(&[checked.clone(), package("a", &["postInterrupt"], restarts("x"))])
            .exited(code);
    }
    let restarts_of_x = machine.trace().iter().filter(|line| line.starts_with("restart x")).count();
    assert_eq!(restarts_of_x, 1);
}

#[test]
fn a_harmless_apply_does_not_resume_an_interrupt_unasked() {
    let machine = Machine::new();
    let mut a = package("a", &[], restarts("x"));
    a["stages"]["apply"] = json!({"run": gated()});
    machine.write_rollout(&[a]);
    let first = machine.start("apply -f rollout.yaml --allow-interrupt");
    machine.await_trace(1);
    drop(first);
    machine.write("other.yaml", rollout("other", &[package("b", &[], json!({}))]).to_string());
    assert_mentions(
        &machine.run("apply -f other.yaml").exited(64).stderr,
        &["job of r would resume"],
    );
}

#[test]
fn reapplying_the_running_rollout_overrides_a_queued_one() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    let first = [package("a", &[], json!({"stages": {"apply": {"run": gated()}}}))];
    machine.submit(&first);
    machine.await_trace(1);
    machine.write(
        "other.yaml",
        rollout("other", &[package("a", &[], json!({"version": "2"}))]).to_string(),
    );
    machine.run("apply -f other.yaml --no-wait").exited(0);
    machine.submit(&first);
    machine.open_gate();
    machine.await_done();
    machine.await_package(json!({"rollout": "r", "version": "1"}));
}
