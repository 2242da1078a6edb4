//! `agent nodewright`, called as NodeWright's operator calls its agent.

use std::process::Command;

use nix::sys::signal::Signal;
use rig::{Finished, Machine, Process, assert_has, assert_mentions, gated, wait_until};
use serde_json::{Value, json};

use super::{step, take_trace, write_nodewright};

const MARKERS: &str = "records/interrupts/flags/cr-uid-1_tuning_1.0.0";
/// `{"type":"node_restart"}`
const REBOOT: &str = "eyJ0eXBlIjoibm9kZV9yZXN0YXJ0In0=";
/// `{"type":"service_restart","services":["a","b"]}`
const RESTART: &str = "eyJ0eXBlIjoic2VydmljZV9yZXN0YXJ0Iiwic2VydmljZXMiOlsiYSIsImIiXX0=";

fn call(machine: &Machine, mode: &str, copy: &str) -> Command {
    let mut command = machine.agent(&format!("nodewright {mode} /"));
    command.arg(machine.path(copy)).env("SKYHOOK_RESOURCE_ID", "cr-uid-1_tuning_1.0.0");
    for (name, folder) in [("ROOT", "records"), ("LOG", "logs"), ("DATA", "image")] {
        command.env(format!("SKYHOOK_{name}_DIR"), machine.path(folder));
    }
    command
}

#[track_caller]
fn run(machine: &Machine, mode: &str, copy: &str) -> Finished {
    Process::start(&mut call(machine, mode, copy)).finish()
}

#[test]
fn flags_and_history_match_those_of_nodewrights_own_agent() {
    let machine = Machine::new();
    let history =
        || serde_json::from_str::<Value>(&machine.read("records/history/tuning.json")).unwrap();
    let steps = json!([
        step("note.sh", &[], json!({})),
        step("note.sh", &["a", "b"], json!({"returncodes": [0, 2]}))
    ]);
    write_nodewright(&machine, "image", "1.0.0", json!({"modes": {"apply": steps}}));
    // The names are base64 of `[]_[0]` and of `['a', 'b']_[0, 2]`.
    machine.write("records/flags/tuning/1.0.0/note.sh_W11fWzBd", "");
    for mode in ["apply", "apply", "apply-check"] {
        run(&machine, mode, "one").exited(0);
    }
    assert_eq!(take_trace(&machine), "1.0.0 a b, 1.0.0 apply-check");
    assert_mentions(
        &machine.read("records/flags/tuning/1.0.0/note.sh_WydhJywgJ2InXV9bMCwgMl0="),
        &["last_run: ", "step_always_runs: False"],
    );
    assert_eq!(machine.read("records/flags/check_results"), "note.sh False\n");
    assert!(machine.path("records/flags/apply-check_ALL_CHECKED").exists());
    assert_has(&history(), json!({"current-version": "1.0.0", "history": [{"version": "1.0.0"}]}));
    assert!(machine.path("logs/tuning/1.0.0").read_dir().unwrap().count() > 0);

    let upgrade =
        json!({"modes": {"upgrade": [step("note.sh", &[], json!({"upgrade_step": true}))]}});
    write_nodewright(&machine, "two", "2.0.0", upgrade);
    for mode in ["upgrade", "upgrade-check", "uninstall", "uninstall-check"] {
        run(&machine, mode, "two").exited(0);
    }
    assert_eq!(
        take_trace(&machine),
        "2.0.0 1.0.0 2.0.0, 2.0.0 upgrade-check, 2.0.0 uninstall, 2.0.0 uninstall-check"
    );
    assert_eq!(
        [&history()["current-version"], &history()["history"][1]["version"]],
        ["uninstalled", "2.0.0"]
    );
    assert!(!machine.path("records/flags/tuning/2.0.0").exists());
    assert_mentions(
        &run(&machine, "preflight", "two").exited(64).stderr,
        &["`preflight` is not a mode"],
    );
}

#[test]
fn a_reboot_succeeds_only_in_another_boot() {
    let machine = Machine::new();
    let interrupt = |data| Process::start(call(&machine, "interrupt", "copy").arg(data));
    for (asked, signal, code) in [(1, Signal::SIGTERM, Some(1)), (2, Signal::SIGKILL, None)] {
        let waiting = interrupt(REBOOT);
        wait_until("the wait", || waiting.stdout().contains("waiting for the host to go down"));
        assert_eq!((waiting.end_with(signal).code, machine.trace().len()), (code, asked));
    }
    assert_eq!(machine.read(&format!("{MARKERS}/node_restart_0.pending")), "boot-id:boot-\n");
    machine.write("proc/sys/kernel/random/boot_id", "another\n");
    for data in [REBOOT, REBOOT, RESTART, RESTART] {
        interrupt(data).finish().exited(0);
    }
    assert_eq!(take_trace(&machine), "reboot, reboot, restart a, restart b");
    for marker in ["node_restart_0", "service_restart_2"] {
        assert!(machine.path(&format!("{MARKERS}/{marker}.complete")).exists());
    }
}

#[test]
fn on_sigterm_the_step_finishes_no_other_starts_and_memory_stays_small() {
    let machine = Machine::new();
    let steps = json!([step("slow.sh", &[], json!({})), step("note.sh", &["next"], json!({}))]);
    write_nodewright(&machine, "copy", "1.0.0", json!({"modes": {"apply": steps}}));
    machine.write(
        "copy/skyhook_dir/slow.sh",
        format!("#!/bin/sh\nhead -c 80000000 /dev/zero\n{}", gated()),
    );
    let mut quiet = call(&machine, "apply", "copy");
    let mut agent = quiet
        .env("SKYHOOK_AGENT_WRITE_LOGS", "false")
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    machine.await_trace(1);
    assert!(rig::peak_kib(agent.id()) < 64 << 10);
    rig::signal(agent.id(), Signal::SIGTERM);
    machine.open_gate();
    assert_eq!((agent.wait().unwrap().code(), machine.trace().len()), (Some(1), 1));
    assert!(
        machine.path("records/flags/tuning/1.0.0/slow.sh_W11fWzBd").exists()
            && !machine.path("logs").exists()
    );
}

#[test]
fn runs_within_one_second_each_get_a_log_and_the_last_five_are_kept() {
    let machine = Machine::new();
    let say = json!([step("say.sh", &["env:RUN"], json!({}))]);
    write_nodewright(&machine, "copy", "1.0.0", json!({"modes": {"config": say}}));
    machine.write("copy/skyhook_dir/say.sh", "#!/bin/bash\nexec > >(tee log)\necho $1");
    for number in 1..=8 {
        let mut command = call(&machine, "config", "copy");
        Process::start(command.env("RUN", number.to_string())).finish().exited(0);
    }
    let logs = machine.path("logs/tuning/1.0.0").read_dir().unwrap();
    let mut logs: Vec<_> = logs.map(|log| log.unwrap().path()).collect();
    logs.sort();
    let texts: Vec<_> = logs.iter().map(|log| std::fs::read_to_string(log).unwrap()).collect();
    assert_eq!(texts, ["4\n", "5\n", "6\n", "7\n", "8\n"]);
}

#[test]
fn a_service_may_be_a_pattern_but_not_an_option() {
    // `{"type":"service_restart","services":["nvidia-*"]}`, and the same with `--force`.
    let start = "eyJ0eXBlIjoic2VydmljZV9yZXN0YXJ0Iiwic2VydmljZXMiOlsi";
    let machine = Machine::new();
    for (end, code) in [("LS1mb3JjZSJdfQ==", 1), ("bnZpZGlhLSoiXX0=", 0)] {
        let mut command = call(&machine, "interrupt", "copy");
        Process::start(command.arg(format!("{start}{end}"))).finish().exited(code);
    }
    assert_eq!(take_trace(&machine), "restart nvidia-*");
}
