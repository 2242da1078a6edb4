//! A single step: its environment, its failures, and how it outlives the daemon.

use std::fs;

use nix::sys::signal::Signal;
use rig::{
    Cluster, Machine, Process, TRACE, assert_has, assert_mentions, built, gated, is_alive, merge,
    needs_mounts, package, signal, wait_until,
};
use serde_json::{Value, json};

fn applying(script: &str, extra: Value) -> [Value; 1] {
    let mut package = package("a", &[], json!({"stages": {"apply": {"run": script}}}));
    merge(&mut package, extra);
    [package]
}

/// Starts a daemon, and returns once its gated step is running.
fn in_mid_step(machine: &Machine, extra: Value) -> Process {
    let daemon = machine.daemon();
    machine.submit(&applying(&gated(), extra));
    machine.await_trace(1);
    daemon
}

#[test]
fn a_step_gets_its_variables_and_no_setting_is_run_as_code() {
    let machine = Machine::new();
    let hostile = "$(touch pwned) `touch pwned` '\"; touch pwned\nsecond line";
    let script =
        r#"env -0 > "$MACHINE/env"; cp "$NODEKEEPER_CONFIG_DIR/a b.conf" "$MACHINE/copied""#;
    let extra = json!({"version": "$(touch pwned)", "env": {"TEXT": hostile}, "config": {"a b.conf": hostile}});
    machine.write_rollout(&applying(script, extra));
    Process::start(machine.agent("apply -f rollout.yaml").env("NOTIFY_SOCKET", "/nowhere"))
        .finish()
        .exited(0);

    let env = machine.read("env");
    let env: Vec<_> = env.split('\0').collect();
    let ours = [
        "NODE=gpu-07",
        "ROLLOUT=r",
        "PACKAGE=a",
        "VERSION=$(touch pwned)",
        "PREVIOUS_VERSION=",
        "STAGE=apply",
        "ATTEMPT=1",
    ];
    for expected in
        ours.map(|pair| format!("NODEKEEPER_{pair}")).into_iter().chain([format!("TEXT={hostile}")])
    {
        assert!(env.contains(&expected.as_str()), "{expected} is not in {env:?}");
    }
    assert!(!env.iter().any(|pair| pair.starts_with("NOTIFY_SOCKET")));
    assert_eq!(machine.read("copied"), hostile);
    assert!(
        !machine.path("state/packages/a/work/pwned").exists() && !machine.path("pwned").exists()
    );
}

#[test]
fn any_failing_command_fails_a_script_unless_it_names_its_own_interpreter() {
    Machine::new().apply(&applying("false\ntrue", json!({"attempts": 1}))).exited(1);
    Machine::new()
        .apply(&applying("#!/usr/bin/env bash\nfalse\n[[ a == a ]]", json!({})))
        .exited(0);
}

#[test]
fn a_failing_step_is_retried_then_fails_and_keeps_the_slot() {
    let machine = Machine::new();
    let check = json!({"stages": {"apply": {"check": r#"echo no gate; test -e "$MACHINE/gate""#}}});
    let packages = applying(TRACE, check);
    let started = std::time::Instant::now();
    assert_mentions(
        &machine.apply(&packages).exited(1).stdout,
        &["| no gate", "`check` exited with 1"],
    );
    assert!(started.elapsed().as_secs() >= 3, "the pauses are 1 s and 2 s");
    let failed = json!({"stage": "apply", "state": "erroring", "reason": "exit", "failed": true});
    assert_has(&machine.await_package(failed), json!({"holdsSlot": true}));

    machine.apply(&packages).exited(1);
    assert_eq!(machine.trace().len(), 3, "the same file again is not a retry");
    machine.open_gate();
    machine.run("retry").exited(0);
    machine.await_done();
    assert_eq!(machine.trace().len(), 4);
    assert_mentions(&machine.run("retry").exited(1).stderr, &["no failed job"]);
}

#[test]
fn a_timeout_ends_the_whole_process_group_even_if_it_ignores_sigterm() {
    let machine = Machine::new();
    let script = r#"trap '' TERM; sleep 120 & echo $! > "$MACHINE/child.pid"
        timeout 120 sleep 120 & echo $! > "$MACHINE/other-group.pid"; wait"#;
    machine.apply(&applying(script, json!({"timeout": "2s", "attempts": 1}))).exited(1);
    machine.await_package(json!({"reason": "timeout", "failed": true}));
    for file in ["child.pid", "other-group.pid"] {
        wait_until(file, || !is_alive(machine.pid(file)));
    }
}

#[test]
fn a_timeout_costs_an_attempt_and_is_final_under_hold() {
    for (if_killed, runs) in [("rerun", 2), ("hold", 1)] {
        let machine = Machine::new();
        machine
            .apply(&applying(
                &gated(),
                json!({"timeout": "2s", "attempts": 2, "ifKilled": if_killed}),
            ))
            .exited(1);
        assert_eq!(machine.trace().len(), runs);
    }
}

#[test]
fn a_kill_costs_no_attempt_and_the_third_fails() {
    for (death, if_killed, runs) in
        [("kill -9 $$", "rerun", 3), ("exit 137", "rerun", 3), ("exit 143", "hold", 1)]
    {
        let machine = Machine::new();
        let packages =
            applying(&format!("{TRACE}; {death}"), json!({"attempts": 1, "ifKilled": if_killed}));
        machine.apply(&packages).exited(1);
        machine.await_package(json!({"state": "erroring", "reason": "killed", "failed": true}));
        assert_eq!(machine.trace().len(), runs);
    }
}

#[test]
fn a_step_outlives_the_daemon_and_the_next_one_adopts_it() {
    for death in [Signal::SIGTERM, Signal::SIGKILL] {
        let machine = Machine::new();
        in_mid_step(&machine, json!({"ifKilled": "hold"})).end_with(death);
        let held = json!({"holdsSlot": true, "packages": [{"state": "in_progress"}]});
        assert_has(&machine.status(), json!({"daemon": "stopped", "maintenance": held}));
        let _daemon = machine.daemon();
        machine.await_status(json!({"maintenance": {"waitingFor": "the apply stage of a to end", "waitingCode": "step", "waitingUntil": null}}));
        machine.open_gate();
        machine.await_done();
        assert_eq!(machine.trace().len(), 1);
    }
}

#[test]
fn a_result_waits_for_the_next_daemon() {
    let machine = Machine::new();
    drop(in_mid_step(&machine, json!({})));
    machine.open_gate();
    wait_until("the step to end", || machine.supervisors().is_empty());
    let _daemon = machine.daemon();
    machine.await_done();
    assert_eq!(machine.trace().len(), 1);
}

#[test]
fn an_interrupted_apply_leaves_its_step_running_and_resumes() {
    let machine = Machine::new();
    let packages = applying(&gated(), json!({}));
    machine.write_rollout(&packages);
    let apply = machine.start("apply -f rollout.yaml");
    machine.await_trace(1);
    assert_mentions(
        &machine.run("apply -f rollout.yaml").exited(1).stderr,
        &[&apply.pid().to_string()],
    );
    apply.end_with(Signal::SIGINT).exited(130);
    machine.open_gate();
    machine.apply(&packages).exited(0);
    assert_eq!(machine.trace().len(), 1);
}

#[test]
fn a_waiting_apply_survives_a_restart_of_the_daemon() {
    let machine = Machine::new();
    let daemon = machine.daemon();
    machine.write_rollout(&applying(&gated(), json!({})));
    let apply = machine.start("apply -f rollout.yaml");
    wait_until("progress", || apply.stdout().contains("in_progress"));
    daemon.end_with(Signal::SIGTERM).exited(0);
    let _daemon = machine.daemon();
    machine.open_gate();
    apply.finish().exited(0);
}

#[test]
fn a_step_that_lost_its_supervisor_never_overlaps_its_rerun() {
    let machine = Machine::new();
    let _daemon = in_mid_step(&machine, json!({}));
    let first = machine.pid("step.pid");
    signal(machine.supervisors()[0], Signal::SIGKILL);
    machine.await_trace(2);
    assert!(!is_alive(first));
    machine.open_gate();
    machine.await_done();
}

#[test]
fn a_step_that_loses_its_supervisor_in_the_middle_of_an_exec_is_ended_too() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    let script = format!(
        r#"echo $$ > "$MACHINE/step.pid"; {TRACE}
        again='[ -e "$MACHINE/trace" ] && [ $1 -lt 50000 ] && exec sh -c "$0" "$0" $(($1 + 1))'
        exec sh -c "$again" "$again" 0"#
    );
    machine.submit(&applying(&script, json!({"ifKilled": "hold"})));
    for round in 1..=12 {
        machine.await_trace(round);
        signal(machine.supervisors()[0], Signal::SIGKILL);
        machine.await_package(json!({"reason": "killed", "failed": true}));
        assert!(!is_alive(machine.pid("step.pid")), "the step survived in round {round}");
        machine.run("retry").exited(0);
    }
}

#[test]
fn a_step_that_catches_sigterm_and_exits_0_is_still_killed() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    machine.submit(&applying(
        &format!("trap 'exit 0' TERM\n{}", gated()),
        json!({"ifKilled": "hold"}),
    ));
    machine.await_trace(1);
    signal(machine.supervisors()[0], Signal::SIGTERM);
    machine.await_package(json!({"reason": "killed", "failed": true}));
}

#[test]
fn nothing_is_rerun_during_a_shutdown() {
    let machine = Machine::new();
    machine.set_systemd_state("running");
    let daemon = in_mid_step(&machine, json!({"attempts": 1}));
    machine.set_systemd_state("stopping");
    signal(machine.pid("step.pid"), Signal::SIGTERM);
    machine.await_status(json!({"maintenance": {
        "holdsSlot": true,
        "waitingFor": "the host to finish shutting down",
        "waitingCode": "shutdown",
        "packages": [{"state": "erroring", "reason": "killed", "failed": false}],
    }}));
    assert_eq!(machine.trace().len(), 1);

    machine.power_cycle(daemon);
    machine.set_systemd_state("running");
    machine.open_gate();
    let _daemon = machine.daemon();
    machine.await_done();
    assert_eq!(machine.trace().len(), 2);
}

#[test]
fn with_no_daemon_a_step_from_an_earlier_boot_reads_as_killed() {
    let machine = Machine::new();
    machine.power_cycle(in_mid_step(&machine, json!({})));
    let killed = json!({"state": "erroring", "reason": "killed", "failed": false});
    machine.await_status(
        json!({"daemon": "stopped", "maintenance": {"holdsSlot": true, "packages": [killed]}}),
    );
}

#[test]
fn abort_ends_the_step_and_keeps_the_slot_until_retry() {
    let machine = Machine::new();
    let _daemon = in_mid_step(&machine, json!({}));
    machine.run("abort").exited(0);
    wait_until("the step to end", || !is_alive(machine.pid("step.pid")));
    let aborted =
        machine.await_package(json!({"state": "erroring", "reason": "aborted", "failed": true}));
    assert_has(&aborted, json!({"holdsSlot": true}));
    machine.open_gate();
    machine.run("retry").exited(0);
    machine.await_done();
}

#[test]
fn abort_reaches_an_apply_that_has_no_daemon() {
    let machine = Machine::new();
    machine.write_rollout(&applying(&gated(), json!({})));
    let apply = machine.start("apply -f rollout.yaml");
    machine.await_trace(1);
    machine.run("abort").exited(0);
    apply.finish().exited(1);
}

#[test]
fn a_step_may_leave_a_process_behind_without_holding_up_the_job() {
    let machine = Machine::new();
    machine.apply(&applying(r#"sleep 120 & echo $! > "$MACHINE/child.pid""#, json!({}))).exited(0);
    assert!(is_alive(machine.pid("child.pid")));
    signal(machine.pid("child.pid"), Signal::SIGKILL);
}

#[test]
fn a_drained_step_finds_the_driver_free_whoever_asks_for_health() {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"health": {"interval": "1ms"}}));
    let daemon = machine.daemon();
    let script = format!("exec 9< \"$FAKE_NVML.device\"; flock --nonblock 9\n{}", gated());
    machine.submit(&applying(&script, json!({"drain": true, "attempts": 1})));
    machine.await_trace(1);
    let starts = machine.nvml_starts();
    let paused = json!({"verdict": "unknown", "findings": [{"check": "gpu.paused"}]});
    machine.await_status(json!({"health": paused}));
    assert_has(&machine.check(2), paused.clone());
    drop(daemon);
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": paused}));
    assert_eq!(machine.nvml_starts(), starts);
    machine.open_gate();
    machine.await_done();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn logs_keep_both_ends_of_long_output_and_cannot_drive_a_terminal() {
    let machine = Machine::new();
    machine
        .apply(&applying(r"printf 'first \033[2J\n'; seq 3000000; echo last >&2", json!({})))
        .exited(0);
    let logs = machine.run("logs a --stage apply").exited(0).stdout;
    assert_mentions(&logs, &["first \\u{1b}[2J\n1\n", "output left out", "3000000\nlast\n"]);
    let files = fs::read_dir(machine.path("state/steps/1")).unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 512 * 1024);
    assert_has(
        &machine.run("logs -o json").exited(0).json(),
        json!({"steps": [{"stage": "apply"}]}),
    );
    machine.run("logs other").exited(1);
}

#[test]
fn logs_follow_a_job_to_its_end() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    let extra = json!({"stages": {"config": {"run": "echo after"}}});
    machine.submit(&applying(&format!("printf before\n{}", gated()), extra));
    let follower = machine.start("logs --follow");
    wait_until("the first output", || follower.stdout().contains("before"));
    machine.open_gate();
    let expected = "==> a: apply (step 1)\nbefore\n==> a: config (step 2)\nafter\n";
    assert_eq!(follower.finish().exited(0).stdout, expected);
}

#[test]
fn a_job_that_lacks_a_program_fails_before_its_slot() {
    let machine = Machine::new();
    let script = |first_line: &str| json!({"run": format!("{first_line}\n{TRACE}")});
    machine.configure(json!({"maintenance": {"rebootCommand": ["no-such-reboot"]}}));
    for (extra, missing) in [
        (json!({"stages": {"apply": script("#!/no/such/shell")}}), "/no/such/shell"),
        (json!({"stages": {"config": script("#!/usr/bin/env no-such-bash")}}), "no-such-bash"),
        (json!({"interrupt": {"type": "reboot"}}), "no-such-reboot"),
    ] {
        machine.apply(&[package("a", &["prepare"], extra)]).exited(1);
        let status = machine.status()["maintenance"].take();
        assert_has(&status, json!({"holdsSlot": false, "packages": [{"failed": true}]}));
        assert_mentions(&status.to_string(), &[&format!("the host has no `{missing}`")]);
    }
    assert!(!machine.history().to_string().contains("took the slot"));

    // An earlier stage may install the interpreter of a later one.
    let install = json!({"run": r#"ln -s /bin/sh "$MACHINE/late""#});
    let late = script(&format!("#!{}", machine.path("late").display()));
    machine
        .apply(&[package("a", &[], json!({"stages": {"apply": install, "config": late}}))])
        .exited(0);
}

#[test]
fn a_host_with_no_shell_is_never_drained() {
    let Some(cluster) = Cluster::start() else { return };
    let host = cluster.host("a");
    host.write("bare/etc/hostname", "a");
    host.configure(json!({"host": {"root": "bare"}}));
    let (_controller, host) = (cluster.controller(), cluster.enrol(host));
    cluster.create("r", &[package("p", &["apply"], json!({"drain": true}))], json!({}));
    let cause = "the host has no `/bin/sh`, which the apply stage of p needs";
    cluster.await_why("a", &[cause]);
    cluster.fleet("retry a").exited(0);
    wait_until("a second failure", || host.history().to_string().matches(cause).count() == 2);
    cluster.await_why("a", &[cause]);
    assert_eq!((cluster.most_cordoned(), cluster.holders().len()), (0, 0));
}

#[test]
fn steps_run_under_the_hosts_root() {
    if !needs_mounts() {
        return;
    }
    let machine = Machine::new();
    machine.configure(json!({"host": {"root": "host"}}));
    machine.write_rollout(&applying(
        r#"cp "$MACHINE/marks/mark" "$MACHINE/seen""#,
        json!({"attempts": 1}),
    ));
    machine.write("marks/mark", "container");
    machine.write("host-marks/mark", "host");
    let script = r#"mkdir host; mount --rbind / host; mount --bind host-marks "host$MACHINE/marks"; exec "$0" apply -f rollout.yaml"#;
    let mut apply = machine.program("unshare");
    Process::start(apply.args(["--mount", "sh", "-ec", script]).arg(built("agent")))
        .finish()
        .exited(0);
    assert_eq!(machine.read("seen"), "host");
}
