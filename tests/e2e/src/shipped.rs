//! The files that users start from: the examples, the sample config and the unit.

use std::fs;
use std::process::Command;

use rig::{Machine, Process, assert_mentions, built, needs, repository};

fn shipped(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

/// This one test reads the real machine. The example has no interrupt.
#[test]
fn the_readme_example_runs_without_root_and_writes_only_to_the_state_folder() {
    let machine = Machine::new();
    machine.write("hello.yaml", shipped("examples/hello.yaml"));
    // With its own socket path, the command cannot reach a real daemon on this machine.
    machine.write("config.yaml", "socket: agent.sock");
    fs::create_dir(machine.path("home")).unwrap();
    let arguments = "apply -f hello.yaml";
    let mut command = if nix::unistd::geteuid().is_root() {
        std::os::unix::fs::chown(machine.path("home"), Some(rig::NOBODY), None).unwrap();
        machine.agent_as_nobody(arguments)
    } else {
        machine.agent(arguments)
    };
    let output = Process::start(&mut command).finish().exited(0).stdout;
    assert_mentions(&output, &["install hello 1.0", "prepare", "verify  complete", "NICs"]);
    assert_mentions(
        &machine.read("home/.local/state/nodekeeper/packages/hello/work/greeting.txt"),
        &["Hello from", "Linux"],
    );
    for folder in ["home", "home/.local", "home/.local/state"] {
        assert_eq!(fs::read_dir(machine.path(folder)).unwrap().count(), 1);
    }
}

#[test]
fn every_example_is_valid() {
    let machine = Machine::new();
    let entries = fs::read_dir(repository().join("examples")).unwrap();
    for example in entries.filter(|entry| entry.as_ref().unwrap().path().is_file()) {
        let plan = Process::start(machine.agent("apply --dry-run -f").arg(example.unwrap().path()))
            .finish();
        assert_mentions(&plan.exited(0).stdout, &["verify"]);
    }
}

#[test]
fn the_sample_config_is_valid_with_every_key_switched_on() {
    let machine = Machine::new();
    machine.write("snapshot.json", machine.run("snapshot").stdout);
    let sample = shipped("packaging/config.yaml");
    let keys: Vec<_> =
        sample.lines().skip(1).map(|line| line.strip_prefix("# ").unwrap_or(line)).collect();
    let keys = keys.join("\n");
    // `fleetLock` and `kubernetes` exclude each other, so each is tried without the other.
    let without = |key| {
        keys.split("\n\n")
            .filter(|section| !section.starts_with(key))
            .collect::<Vec<_>>()
            .join("\n")
    };
    for config in [without("fleetLock"), without("kubernetes"), sample] {
        machine.write("config.yaml", config);
        machine.run("check --from snapshot.json").exited(0);
    }
}

#[test]
fn systemd_accepts_the_installed_unit() {
    if !needs("systemd-analyze", Command::new("systemd-analyze").arg("--version").output().is_ok())
    {
        return;
    }
    let machine = Machine::new();
    let mut install = machine.program(repository().join("packaging/install"));
    Process::start(install.arg(built("agent")).env("DESTDIR", machine.path("root")))
        .finish()
        .exited(0);
    let unit = machine.read("root/usr/lib/systemd/system/nodekeeper.service");
    machine.write(
        "nodekeeper.service",
        unit.replace("=/usr/bin", &format!("={}", machine.path("root/usr/bin").display())),
    );
    let verified =
        Process::start(machine.program("systemd-analyze").args(["verify", "./nodekeeper.service"]))
            .finish();
    assert!(!verified.exited(0).stderr.contains("nodekeeper"));
}
