//! Snapshots of what people and programs read. `INSTA_UPDATE=always tests/run status` renews them.

use rig::{Machine, Process, assert_mentions, package, rollout, wait_until};
use serde_json::json;

/// A node with one bad GPU, one package installed, and another waiting for its reboot.
fn node_in_mid_job() -> (Machine, Process) {
    let machine = Machine::with_gpus(2);
    machine.patch_gpu(1, json!({"ecc": 2}));
    machine.rdma_port("mlx5_0", 0x5e, 400);
    machine.rdma_port("mlx5_1", 0x5f, 0);
    machine.nic("eth0", 3, "up");
    let daemon = machine.daemon();
    machine.write(
        "base.yaml",
        rollout("base", &[package("tools", &["apply"], json!({}))]).to_string(),
    );
    // The history then has the fault before any job.
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    machine.run("apply -f base.yaml").exited(0);
    machine.await_status(json!({"health": {"findings": [{"check": "gpu.ecc"}]}}));
    let extra =
        json!({"version": "580.65.06", "interrupt": {"type": "reboot"}, "env": {"BRANCH": "580"}});
    machine.submit(&[package("driver", &["apply", "postInterrupt"], extra)]);
    machine.await_trace(3);
    wait_until("the reboot command to end", || {
        machine.read("state/journal.json").contains("\"running\": null")
    });
    machine.await_status(json!({"health": {"findings": [{"check": "gpu.paused"}]}}));
    (machine, daemon)
}

fn without_times(machine: &Machine) -> insta::Settings {
    let mut settings = insta::Settings::clone_current();
    settings.set_omit_expression(true);
    settings.add_filter(r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z| UTC)", "[time]");
    settings.add_filter(r"\b\d+[ms]( \d+s)?\b", "[age]");
    settings.add_filter(r#""(os|kernel|memoryMiB|stateFreeMiB)": [^,\n]+"#, r#""$1": [host]"#);
    settings.add_filter(r#""uptime": \d+"#, r#""uptime": [uptime]"#);
    settings.add_filter(&machine.path("").display().to_string(), "[machine]/");
    settings
}

#[test]
fn reports_and_the_journal_keep_their_form() {
    let (machine, daemon) = node_in_mid_job();
    without_times(&machine).bind(|| {
        insta::assert_snapshot!("text", machine.run("status").exited(1).stdout);
        insta::assert_snapshot!("json", machine.run("status -o json").exited(1).stdout);
        insta::assert_snapshot!("journal", machine.read("state/journal.json"));
        insta::assert_snapshot!("history", machine.run("history").exited(0).stdout);
        drop(daemon);
        insta::assert_snapshot!("stopped", machine.run("status").exited(2).stdout);
    });
}

#[test]
fn colour_is_for_terminals_and_escapes_in_a_device_name_are_not_obeyed() {
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(0, json!({"name": "H100\u{1b}[2J\nready"}));
    let piped = machine.run("check").exited(0).stdout;
    assert_mentions(&piped, &["H100\\u{1b}[2J\\nready"]);
    assert!(!piped.contains('\x1b'));

    let terminal = nix::pty::openpty(None, None).unwrap();
    assert!(
        machine
            .agent("check")
            .env("TERM", "xterm")
            .stdout(terminal.slave)
            .status()
            .unwrap()
            .success()
    );
    let mut shown = Vec::new();
    // A terminal whose other end has closed ends with an error.
    drop(std::io::Read::read_to_end(&mut std::fs::File::from(terminal.master), &mut shown));
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains("\x1b[32mready") && !shown.contains("\x1b[2J"), "{shown:?}");
}

#[test]
fn watch_prints_each_change() {
    let machine = Machine::new();
    let watcher = machine.start("status --watch");
    wait_until("the first report", || watcher.stdout().contains("gpu-07: unknown"));
    let _daemon = machine.daemon();
    wait_until("the change", || watcher.stdout().contains("gpu-07: ready"));
}
