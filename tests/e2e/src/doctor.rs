//! `agent doctor`, on a made-up machine and against a real API server.

use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;
use rig::{
    Cluster, Finished, Machine, Process, Slurm, assert_has, assert_mentions, built, has,
    needs_mounts, needs_root, package, wait_for,
};
use serde_json::{Value, json};

/// Gives the machine a root of its own, with a reboot command that is only ever looked for.
fn with_own_root(machine: Machine) -> Machine {
    install(&machine, "usr/bin/harmless");
    machine.configure(
        json!({"host": {"root": "root"}, "maintenance": {"rebootCommand": ["harmless"]}}),
    );
    machine
}

fn install(machine: &Machine, program: &str) {
    machine.write(&format!("root/{program}"), "");
    machine.chmod(&format!("root/{program}"), 0o755);
}

fn doctor(machine: &Machine) -> Finished {
    Process::start(machine.agent("doctor -o json").env("PATH", "/usr/bin")).finish()
}

/// The observation and the suggested fix of each row with this `check` and `outcome`, a line each.
#[track_caller]
fn rows(report: &Finished, check: &str, outcome: &str) -> String {
    let (report, wanted) = (report.json(), json!({"check": check, "outcome": outcome}));
    let rows = report["checks"].as_array().unwrap().iter().filter(|row| has(row, &wanted));
    let lines: Vec<_> = rows.map(|row| format!("{} {}", row["seen"], row["mend"])).collect();
    assert!(!lines.is_empty(), "expected {wanted} in {report:#}");
    lines.join("\n")
}

#[test]
fn a_healthy_node_lacks_only_its_daemon_and_nothing_is_written() {
    let machine = with_own_root(Machine::with_gpus(2));
    let report = doctor(&machine).exited(1);
    assert_mentions(&rows(&report, "daemon", "problem"), &["agent.sock", "systemctl enable"]);
    assert_mentions(&rows(&report, "nvml", "ok"), &["2 GPUs"]);
    assert!(!machine.path("state").exists());

    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    let report = doctor(&machine).json();
    for check in ["daemon", "nvml", "kernel_log", "journal", "reboot_command", "rebooters"] {
        assert_has(&report["checks"], json!([{"check": check, "outcome": "ok", "mend": null}]));
    }
}

#[test]
fn nvml_and_the_kernel_log_are_problems_only_with_gpus() {
    let machine = with_own_root(Machine::new());
    machine.remove("kmsg");
    let report = doctor(&machine);
    assert_mentions(&rows(&report, "nvml", "ok"), &["no NVIDIA or AMD Instinct GPU"]);
    assert_mentions(&rows(&report, "kernel_log", "warning"), &["cannot read", "host.kmsg"]);

    machine.set_gpus(1);
    let report = doctor(&machine);
    assert_mentions(&rows(&report, "nvml", "problem"), &["is missing", "health.nvmlLibrary"]);
    assert_mentions(&rows(&report, "kernel_log", "problem"), &["cannot read"]);
}

#[test]
fn an_unusable_journal_is_named_and_left_alone() {
    let machine = with_own_root(Machine::new());
    for (journal, cause) in [("{", "corrupt"), (r#"{"version": 99}"#, "too new")] {
        machine.write("state/journal.json", journal);
        assert_mentions(&rows(&doctor(&machine), "journal", "problem"), &[cause, "reset-journal"]);
        assert_eq!(machine.read("state/journal.json"), journal);
    }
}

#[test]
fn the_reboot_command_is_looked_for_on_the_host_and_printed_as_text() {
    let machine = with_own_root(Machine::new());
    let with = |program: &str| {
        machine.configure(json!({"maintenance": {"rebootCommand": [program]}}));
        doctor(&machine)
    };
    symlink("/usr/bin/harmless", machine.path("root/usr/bin/linked")).unwrap();
    assert_mentions(&rows(&with("linked"), "reboot_command", "ok"), &["/usr/bin/linked"]);
    machine.write("root/usr/bin/plain", "");
    for program in ["/bin/sh", "plain", "a\x1b[2J"] {
        assert_mentions(&rows(&with(program), "reboot_command", "problem"), &["rebootCommand"]);
    }
    let text = machine.run("doctor").exited(1).stdout;
    assert_mentions(&text, &["problem  reboot_command", "a\\u{1b}[2J", "to fix: install it"]);

    machine.configure(json!({"maintenance": {"enabled": false}}));
    assert!(!doctor(&machine).stdout.contains("reboot_command"));
}

#[test]
fn a_state_folder_in_memory_is_a_problem_even_before_it_exists() {
    if !needs_mounts() {
        return;
    }
    for kind in ["tmpfs", "ramfs"] {
        let machine = with_own_root(Machine::new());
        machine.configure(json!({"stateDir": "memory/not/yet"}));
        let script = format!(r#"mkdir memory; mount -t {kind} none memory; "$0" doctor -o json"#);
        let mut command = machine.program("unshare");
        command.args(["--mount", "sh", "-ec", &script]).arg(built("agent"));
        let report = Process::start(&mut command).finish().exited(1);
        assert_mentions(&rows(&report, "state_folder", "problem"), &["memory/not/yet", "stateDir"]);
    }
}

#[test]
fn other_rebooters_are_warned_of_until_they_are_switched_off() {
    let machine = with_own_root(Machine::new());
    let write = |file: &str, text: &str| machine.write(&format!("root/{file}"), text);
    let apt = |value| format!("Unattended-Upgrade::Automatic-Reboot \"{value}\";");
    write("etc/apt/apt.conf.d/50unattended-upgrades", &apt("true"));
    write("etc/apt/apt.conf.d/60old.dpkg-dist", &apt("false"));
    write("etc/dnf/automatic.conf", "[commands]\nreboot = when-needed");
    assert_mentions(&rows(&doctor(&machine), "rebooters", "ok"), &["none"]);

    install(&machine, "usr/bin/unattended-upgrade");
    write("etc/systemd/system/timers.target.wants/dnf-automatic-install.timer", "");
    write("etc/systemd/system/multi-user.target.wants/zincati.service", "");
    write("usr/lib/zincati/config.d/10-on.toml", "[updates]\nenabled = true");
    write("usr/lib/systemd/system/multi-user.target.wants/locksmithd.service", "");
    machine.write("proc/70/comm", "rebootmgrd\n");
    machine.write("proc/71/comm", "kured\n");
    assert_mentions(
        &rows(&doctor(&machine), "rebooters", "warning"),
        &["unattended-upgrades", "dnf-automatic", "zincati", "locksmithd", "rebootmgr", "kured"],
    );

    write("etc/apt/apt.conf.d/99local", &apt("false"));
    write("etc/dnf/automatic.conf", "[commands]\nreboot = never");
    write("etc/zincati/config.d/90-off.toml", "[updates]\nenabled = false");
    symlink("/dev/null", machine.path("root/etc/systemd/system/locksmithd.service")).unwrap();
    write("etc/rebootmgr.conf", "[rebootmgr]\nstrategy=off");
    machine.remove("proc/71");
    assert_mentions(&rows(&doctor(&machine), "rebooters", "ok"), &["none"]);
}

#[test]
fn what_a_user_may_not_read_is_a_warning() {
    if !needs_root() {
        return;
    }
    let machine = Machine::with_gpus(1);
    machine.apply(&[package("a", &["apply"], json!({}))]).exited(0);
    let machine = with_own_root(machine);
    install(&machine, "usr/bin/unattended-upgrade");
    machine.write("root/etc/apt/apt.conf", "");
    for file in ["kmsg", "root/etc/apt/apt.conf", "state/journal.json"] {
        machine.chmod(file, 0o600);
    }
    let report = Process::start(&mut machine.agent_as_nobody("doctor -o json")).finish();
    for check in ["kernel_log", "journal", "rebooters"] {
        assert_mentions(&rows(&report, check, "warning"), &["could not look", "as root"]);
    }
}

#[test]
fn a_real_slurm_is_asked_where_it_is_configured() {
    let Some(slurm) = Slurm::start("ReturnToService=2") else { return };
    let machine = Machine::new();
    assert!(!machine.run("doctor -o json").stdout.contains("slurm"));

    slurm.attach(&machine);
    let report = machine.run("doctor -o json");
    rows(&report, "slurm.node", "ok");
    assert_mentions(&rows(&report, "slurm.resume_timeout", "warning"), &["is 1m", "600"]);
    assert_mentions(&rows(&report, "slurm.return_to_service", "warning"), &["is 2"]);
    machine.configure(json!({"slurm": {"nodeName": "other"}}));
    assert_mentions(
        &rows(&machine.run("doctor -o json"), "slurm.node", "problem"),
        &["Node other not found"],
    );
}

fn cluster_doctor(cluster: &Cluster, user: &str) -> Finished {
    cluster
        .workstation
        .run(&format!("doctor -o json --kubeconfig={}", cluster.kubeconfig(user).display()))
}

#[track_caller]
fn await_row(cluster: &Cluster, check: &str, outcome: &str) -> Finished {
    wait_for(&format!("{check} to be {outcome}"), || {
        let report = cluster_doctor(cluster, "admin");
        let is_there =
            has(&report.json()["checks"], &json!([{"check": check, "outcome": outcome}]));
        if is_there { Ok(report) } else { Err(report.stdout) }
    })
}

fn add_workload(cluster: &Cluster, kind: &str, name: &str, image: &str, mut pod: Value) {
    pod["containers"] = json!([{"name": "main", "image": image}]);
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let path = format!("/apis/apps/v1/namespaces/default/{kind}");
    cluster.api.send("POST", &path, json!({"metadata": {"name": name}, "spec": spec}));
}

#[test]
fn a_bare_cluster_a_user_with_no_rights_and_a_dead_server_are_told_apart() {
    let Some(cluster) = Cluster::without_crds() else { return };
    let report = cluster_doctor(&cluster, "admin").exited(1);
    assert_mentions(&rows(&report, "crds", "problem"), &["rollouts", "slotledgers", "agent crds"]);
    assert_mentions(&rows(&report, "controller", "problem"), &["no namespace has"]);

    let report = cluster_doctor(&cluster, "viewer");
    for check in ["controller", "agents", "rebooters", "driver_taints"] {
        assert_mentions(&rows(&report, check, "warning"), &["could not look: you may not list"]);
    }
    assert!(!has(&report.json()["checks"], &json!([{"outcome": "ok"}])));

    let mut by_context = cluster.workstation.agent("doctor -o json --context=west");
    by_context.env("KUBECONFIG", cluster.kubeconfig("admin"));
    let report = Process::start(&mut by_context).finish();
    assert_mentions(&rows(&report, "crds", "problem"), &["missing"]);
    cluster.workstation.run("doctor --kubeconfig=absent").exited(64);

    cluster.add_user("expired", &json!({"token": "expired"}));
    assert_mentions(&rows(&cluster_doctor(&cluster, "expired"), "api", "problem"), &["not accept"]);
    cluster.kill_api_server();
    let report = cluster_doctor(&cluster, "admin").exited(1);
    assert_mentions(&rows(&report, "api", "problem"), &["cannot reach"]);
}

#[test]
fn a_controller_and_agents_that_are_absent_or_silent_are_named() {
    let Some(cluster) = Cluster::start() else { return };
    let (controller, mut host) = (cluster.controller(), cluster.add_host("a"));
    assert_eq!(await_row(&cluster, "controller", "ok").exited(0).json()["outcome"], "ok");

    cluster.add_node("plane", json!({}));
    let report = cluster_doctor(&cluster, "admin").exited(0);
    assert_mentions(&rows(&report, "agents", "warning"), &["1 node: plane"]);
    cluster.add_node("gpu", json!({"status": {"capacity": {"nvidia.com/gpu": "8"}}}));
    let report = cluster_doctor(&cluster, "admin").exited(1);
    assert_mentions(&rows(&report, "agents", "problem"), &["2 nodes: gpu, plane"]);
    for node in ["gpu", "plane"] {
        cluster.label(node, json!({"nodekeeper.dev/ignore": "true"}));
    }
    cluster_doctor(&cluster, "admin").exited(0);

    host.configure(json!({"kubernetes": {"heartbeat": "1s"}}));
    host.start_agent();
    cluster.await_state("a", json!({"status": {"heartbeatSeconds": 1}}));
    host.power_off();
    let report = await_row(&cluster, "agents", "problem");
    assert_mentions(&rows(&report, "agents", "problem"), &["silent on 1 node: a"]);

    controller.end_with(Signal::SIGTERM);
    let report = await_row(&cluster, "controller", "problem");
    assert_mentions(&rows(&report, "controller", "problem"), &["the Lease in default"]);
}

#[test]
fn other_rebooters_and_drivers_that_our_taints_keep_out_are_named() {
    let Some(cluster) = Cluster::start() else { return };
    let add = |kind, name, image, pod| add_workload(&cluster, kind, name, image, pod);
    let tolerant = json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]});
    add("daemonsets", "web", "web:1", json!({}));
    add("daemonsets", "mofed", "mellanox/doca-driver:1", tolerant.clone());
    add("daemonsets", "plugin", "nvidia/k8s-device-plugin:1", tolerant);
    let report = cluster_doctor(&cluster, "admin");
    assert_mentions(&rows(&report, "driver_taints", "ok"), &["2 driver DaemonSets"]);
    assert_mentions(&rows(&report, "rebooters", "ok"), &["no other"]);

    add("daemonsets", "reboots", "kubereboot/kured:1", json!({}));
    add("deployments", "manager", "nvidia/skyhook/operator:1", json!({}));
    add("daemonsets", "gpus", "nvidia/driver:580", json!({"nodeSelector": {"pool": "gpu"}}));
    cluster.add_node("cpu", json!({"metadata": {"labels": {"pool": "cpu"}}}));
    cluster.set_taints("cpu", &["nodekeeper.dev/not-ready:NoSchedule"]);
    let report = cluster_doctor(&cluster, "admin");
    assert_mentions(
        &rows(&report, "rebooters", "warning"),
        &["kured is installed (default/reboots)", "NodeWright is installed (default/manager)"],
    );
    assert_mentions(
        &rows(&report, "driver_taints", "warning"),
        &["default/gpus does not tolerate nodekeeper.dev/not-ready:NoSchedule"],
    );

    cluster.add_node("a", json!({}));
    let taints =
        ["nodekeeper.dev/new:NoSchedule", "readiness.k8s.io/nic:PreferNoSchedule", "x:NoExecute"];
    cluster.set_taints("a", &taints);
    let problems = rows(&cluster_doctor(&cluster, "admin"), "driver_taints", "problem");
    assert_mentions(
        &problems,
        &[
            "default/gpus does not tolerate nodekeeper.dev/new:NoSchedule",
            "default/mofed does not tolerate readiness.k8s.io/nic:PreferNoSchedule; it cannot start on a",
        ],
    );
    assert_eq!(problems.lines().count(), 2, "{problems}");
}

#[test]
fn a_host_with_no_shell_is_a_problem() {
    let machine = with_own_root(Machine::new());
    assert_mentions(&rows(&doctor(&machine), "shell", "problem"), &["no shell at /bin/sh", "#!"]);
    install(&machine, "usr/bin/sh");
    symlink("/usr/bin", machine.path("root/bin")).unwrap();
    rows(&doctor(&machine), "shell", "ok");
}

#[test]
fn a_reset_command_that_cannot_work_is_named() {
    let machine = with_own_root(Machine::with_gpus(2));
    let reset = |outcome| rows(&doctor(&machine), "reset_command", outcome);
    let set = |command: Value| machine.configure(json!({"repair": {"resetCommand": command}}));
    assert!(!doctor(&machine).stdout.contains("reset_command"));
    machine.configure(json!({"repair": {"enabled": true}}));
    assert_mentions(&reset("problem"), &["no program `nvidia-smi`", "install it"]);

    install(&machine, "run/nvidia/driver/usr/bin/nvidia-smi");
    machine.patch_gpu(1, json!({"values": {"persistence": 1}}));
    assert_mentions(&reset("ok"), &["/run/nvidia/driver/usr/bin/nvidia-smi"]);
    install(&machine, "usr/bin/chroot");
    set(json!(["chroot", "/run/nvidia/driver", "nvidia-smi", "--gpu-reset", "-i"]));
    assert_mentions(&reset("warning"), &["persistence mode is on for 1 GPU", "built-in reset"]);

    machine.patch_gpu(1, json!({"values": {"persistence": 0}}));
    let open_gpu = |pid: u32, name: &str| {
        machine.write(&format!("proc/{pid}/comm"), name);
        machine.link(&format!("proc/{pid}/fd/3"), "/dev/nvidia0");
    };
    open_gpu(70, "python\n");
    reset("ok");
    open_gpu(71, "dcgm-exporter\n");
    assert_mentions(&reset("warning"), &["a drain leaves dcgm-exporter (71)"]);
    set(json!(["nvidia-smi", "--gpu-reset", "-i"]));
    assert_mentions(&reset("warning"), &["a drain leaves dcgm-exporter (71)"]);
    set(json!(["harmless"]));
    reset("ok");
}

#[test]
fn a_clock_that_the_kernel_does_not_vouch_for_is_a_warning() {
    let machine = with_own_root(Machine::new());
    // The real kernel may say either, but it must answer.
    assert_mentions(&doctor(&machine).stdout, &["the kernel says that the clock is"]);
    for (hours, outcome, seen) in [(0, "ok", "is synchronised"), (5, "warning", "not synchronised")]
    {
        machine.set_clock(hours);
        let report = machine.start_on_own_clock("doctor -o json").finish();
        assert_mentions(&rows(&report, "clock", outcome), &[seen]);
    }
}

#[test]
fn a_clock_that_differs_from_the_api_servers_is_a_warning() {
    let Some(cluster) = Cluster::start() else { return };
    let mut host = cluster.add_host("a");
    host.set_clock(0);
    host.start_agent_on_own_clock();
    host.await_status(json!({"cluster": {"connected": true}}));
    let doctor = || host.start_on_own_clock("doctor -o json").finish();
    rows(&doctor(), "clock", "ok");
    for (hours, seen) in [(30, "is 1d 6h ahead of the API server's"), (-30, "h behind the API")] {
        host.set_clock(hours);
        assert_mentions(&rows(&doctor(), "clock", "warning"), &[seen]);
    }
}
