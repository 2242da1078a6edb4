//! What a report holds and lacks, and how its file is written.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rig::{Machine, Process, assert_has, assert_mentions, built, needs_root, package};
use serde_json::json;

use super::{await_evidence, node};

/// Runs a script in which `$0` is the agent.
fn shell(machine: &Machine, script: &str) -> Process {
    Process::start(machine.program("sh").args(["-c", script]).arg(built("agent")))
}

#[test]
fn it_names_the_machine_its_parts_and_its_faults_with_or_without_a_daemon() {
    let machine = Machine::full_size();
    for (file, value) in [("product_serial", "SYS-88123\n"), ("bios_version", "2.4.1\n")] {
        machine.write(&format!("sys/class/dmi/id/{file}"), value);
    }
    let daemon = machine.daemon();
    machine.log_xid(1, 79);
    await_evidence(&machine, "79, pid=7");
    let with_daemon = machine.report();
    machine.power_cycle(daemon);
    machine.write("kmsg", "");
    let driver = machine.check(0)["driverVersion"].take();
    let moments = [(with_daemon, "not_ready", None), (machine.report(), "ready", Some("reboot"))];
    for (report, verdict, ended_by) in moments {
        let fault = json!({"code": 79, "serial": "1650923000002", "endedBy": ended_by});
        assert_has(&report.json("faults.json"), json!({"faults": [fault]}));
        let parts = json!({
            "0000:1b:00.0": {"serial": "1650923000002", "firmware": "96.00.99.00.0D"},
            "0000:5e:00.0": {"firmware": "28.39.1002"},
        });
        let system = json!({"serial": "SYS-88123", "firmware": "2.4.1"});
        assert_has(
            &report.json("report.json"),
            json!({"version": 1, "node": "gpu-07", "verdict": verdict, "system": system,
                "driverVersion": driver, "parts": parts}),
        );
        assert_mentions(
            report.text("summary.txt"),
            &["gpu-07", "SYS-88123", "part 1650923000002", "firmware 28.39.1002"],
        );
    }
}

#[test]
fn no_secret_of_a_package_a_step_a_check_or_the_kernels_command_line_is_in_it() {
    let machine = node(false);
    let check = json!({"name": "site", "command": ["true", "secret-argument"]});
    machine.configure(json!({"health": {"custom": [check]}}));
    machine.log("Kernel command line: ro token=secret-parameter");
    let daemon = machine.daemon();
    let run = r#"echo secret-output "$TOKEN"; test -e "$MACHINE/gate" # secret-script"#;
    let secrets = json!({
        "env": {"TOKEN": "secret-env"}, "config": {"key.pem": "secret-config"}, "attempts": 1,
        "stages": {"apply": {"run": run}}, "interrupt": {"type": "reboot"},
    });
    machine.apply(&[package("driver", &[], secrets)]).exited(1);
    assert_mentions(&machine.run("logs").stdout, &["secret-output secret-env"]);
    assert_eq!(machine.report().files_with("secret"), [""; 0]);

    machine.open_gate();
    let _retry = machine.start("retry");
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_done();
    let report = machine.report();
    assert_eq!(report.files_with("secret"), [""; 0]);
    assert_eq!(report.evidence("before_reboot").len(), 1);
    assert_has(&report.json("report.json"), json!({"packages": {"driver": "1"}}));
    assert_mentions(report.text("history.jsonl"), &["failed in apply (exit 1)"]);
}

#[test]
fn what_cannot_be_read_is_listed_and_the_rest_is_packed() {
    let machine = node(false);
    machine.remove("kmsg");
    let files = ["evidence/1.json", "journal.json", "faults.json"];
    for file in files {
        machine.write(&format!("state/{file}"), r#"{"version": "secret"}"#);
    }
    let written = machine.run("report report.tar.gz -o json").exited(0);
    let report = machine.unpack("report.tar.gz");
    assert_eq!(written.json()["missing"], report.json("report.json")["missing"]);
    for text in [&written.stderr, report.text("summary.txt")] {
        assert_mentions(text, &files);
        assert_mentions(text, &["cannot read the kernel log"]);
    }
    assert_mentions(report.text("readings.json"), &["0000:1b:00.0"]);
}

#[test]
fn the_file_is_private_and_a_failed_write_leaves_the_old_one() {
    let machine = node(false);
    machine.write("out/report.tar.gz", "the old one");
    let limited = r#"trap '' XFSZ; ulimit -f 1; exec "$0" report out/report.tar.gz"#;
    let failed = shell(&machine, limited).finish().exited(1);
    assert_mentions(&failed.stderr, &["cannot write out/report.tar.gz", "File too large"]);
    assert_eq!(machine.read("out/report.tar.gz"), "the old one");
    assert_eq!(fs::read_dir(machine.path("out")).unwrap().count(), 1);

    shell(&machine, r#"umask 0; exec "$0" report out/report.tar.gz"#).finish().exited(0);
    machine.unpack("out/report.tar.gz");
    for file in ["out/report.tar.gz", "nodekeeper-report/report.json"] {
        assert_eq!(fs::metadata(machine.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn it_goes_to_standard_output_and_never_replaces_a_link_or_a_folder() {
    let machine = node(false);
    shell(&machine, r#"exec "$0" report - > piped"#).finish().exited(0);
    assert_eq!(machine.unpack("piped").json("report.json")["node"], "gpu-07");

    machine.link("link", "piped");
    for destination in ["link", "sys"] {
        let refused = machine.run(&format!("report {destination}")).exited(64);
        assert_mentions(&refused.stderr, &[destination, "is not a plain file"]);
    }
    assert!(machine.path("link").is_symlink());
}

#[test]
fn a_user_who_may_not_read_the_evidence_gets_no_report() {
    if !needs_root() {
        return;
    }
    let machine = node(false);
    let _daemon = machine.daemon();
    machine.log_xid(1, 79);
    await_evidence(&machine, "79, pid=7");
    let refused = Process::start(&mut machine.agent_as_nobody("report -")).finish().exited(1);
    assert_mentions(&refused.stderr, &["only root or the daemon's own user"]);
    assert_eq!(refused.stdout, "");
}
