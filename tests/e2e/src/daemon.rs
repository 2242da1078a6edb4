//! The daemon's listeners: the socket, the port and systemd.

use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;
use rig::{
    Machine, Process, address, assert_has, assert_mentions, assert_valid_metrics, gated, http,
    needs_root, package, signal, wait_for, wait_until,
};
use serde_json::json;

fn listening(machine: &Machine) -> Process {
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    machine.daemon()
}

#[test]
fn readyz_follows_the_verdict_both_ways() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"interval": "50ms"}}));
    let daemon = listening(&machine);
    for (ecc, answer) in
        [(0, ["200 OK", "ready"]), (1, ["503", "gpu.ecc"]), (0, ["200 OK", "ready"])]
    {
        machine.patch_gpu(0, json!({"ecc": ecc}));
        wait_until("/readyz", || {
            answer.iter().all(|part| http(&daemon, "GET /readyz").contains(part))
        });
    }
    let metrics = ["nodekeeper_verdict{verdict=\"ready\"} 1", "nodekeeper_slot_held 0", "# EOF"];
    assert_mentions(&http(&daemon, "GET /metrics"), &metrics);
    assert_mentions(&http(&daemon, "POST /readyz"), &["405"]);
    assert_mentions(&http(&daemon, "GET /other"), &["404"]);
}

#[test]
fn healthz_answers_while_nvml_hangs_and_idle_clients_fill_the_port() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"health": {"timeout": "10m"}}));
    machine.set_nvml_calls(json!({"init": "hang"}));
    let daemon = listening(&machine);
    let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(address(&daemon)).unwrap()).collect();
    assert_mentions(&http(&daemon, "GET /healthz"), &["200 OK"]);
    assert_mentions(&http(&daemon, "GET /readyz"), &["503", "unknown"]);
}

#[test]
fn systemd_hears_ready_the_verdict_the_watchdog_and_the_stop() {
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(0, json!({"ecc": 1}));
    let systemd = UnixDatagram::bind(machine.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let mut command = machine.program("sh");
    command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" run"]).arg(rig::built("agent"));
    let daemon = Process::start(
        command.env("NOTIFY_SOCKET", machine.path("notify")).env("WATCHDOG_USEC", "600000"),
    );
    let mut heard = String::new();
    let mut hear = |message: &str, times| {
        wait_for(message, || {
            let mut buffer = [0; 1024];
            while let Ok(size) = systemd.recv(&mut buffer) {
                heard += str::from_utf8(&buffer[..size]).unwrap();
            }
            if heard.matches(message).count() >= times { Ok(()) } else { Err(heard.clone()) }
        });
    };
    hear("READY=1", 1);
    hear("STATUS=not ready: 0000:1a:00.0: uncorrectable ECC", 1);
    hear("WATCHDOG=1", 3);
    signal(daemon.pid(), Signal::SIGTERM);
    hear("STOPPING=1", 1);
    daemon.finish().exited(0);
    assert!(!machine.path("agent.sock").exists());
}

#[test]
fn another_user_may_read_the_status_and_nothing_more() {
    if !needs_root() {
        return;
    }
    let machine = Machine::new();
    let daemon = machine.daemon();
    machine.submit(&[package("a", &[], json!({"stages": {"apply": {"run": gated()}}}))]);
    machine.await_trace(1);
    let as_nobody = |arguments| Process::start(&mut machine.agent_as_nobody(arguments)).finish();
    let held = json!({"holdsSlot": true, "packages": [{"state": "in_progress"}]});
    assert_has(
        &as_nobody("status -o json").json(),
        json!({"daemon": "running", "maintenance": held}),
    );
    for command in ["abort", "retry", "reset-journal", "apply -f rollout.yaml", "logs", "history"] {
        assert_mentions(
            &as_nobody(command).exited(1).stderr.to_lowercase(),
            &["permission denied"],
        );
    }
    drop(daemon);
    assert_has(
        &as_nobody("status -o json").exited(2).json(),
        json!({"daemon": "stopped", "maintenance": held}),
    );
}

#[test]
fn a_file_in_the_sockets_place_is_left_alone() {
    let machine = Machine::new();
    machine.write("agent.sock", "precious");
    assert_mentions(&machine.run("run").exited(1).stderr, &["agent.sock", "not a socket"]);
    assert_eq!(machine.read("agent.sock"), "precious");
}

#[test]
fn starting_and_stopping_changes_nothing() {
    let machine = Machine::new();
    machine.apply(&[package("a", &["apply"], json!({}))]).exited(0);
    let before = machine.read("state/journal.json");
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    daemon.end_with(Signal::SIGTERM).exited(0);
    assert_eq!((machine.read("state/journal.json"), machine.trace().len()), (before, 1));
}

#[test]
fn a_user_who_forgets_sudo_reaches_the_machines_daemon() {
    if !rig::needs_mounts() {
        return;
    }
    let machine = Machine::new();
    machine.edit_json("config.yaml", |config| {
        config
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["socket", "stateDir"].contains(&key.as_str()));
    });
    // Mounts empty folders over the default paths, in a private mount namespace.
    let script = r#"mount -t tmpfs -o mode=755 none /run; mount -t tmpfs -o mode=755 none /var/lib; exec "$0" run"#;
    let mut command = machine.program("unshare");
    let daemon =
        Process::start(command.args(["--mount", "sh", "-ec", script]).arg(rig::built("agent")));
    wait_until("the daemon", || daemon.stderr().contains("ready"));
    let as_nobody = |arguments: &str| {
        let mut command = machine.program("nsenter");
        command.args([
            "--mount",
            &format!("--setuid={}", rig::NOBODY),
            &format!("--setgid={}", rig::NOBODY),
            &format!("--target={}", daemon.pid()),
        ]);
        Process::start(command.arg(machine.agent_as_nobody("").get_program()).arg(arguments))
            .finish()
    };
    assert_mentions(&as_nobody("status").exited(0).stdout, &["gpu-07: ready"]);
    assert_mentions(&as_nobody("abort").exited(1).stderr, &["permission denied"]);
}

#[test]
fn metrics_cover_devices_and_stages_and_no_name_can_break_them() {
    let machine = Machine::with_gpus(1);
    machine.patch_gpu(
        0,
        json!({"ecc": 2, "nvlinks": [1], "values": {"temperature": 41, "lanes": 16, "replays": 0}}),
    );
    machine.rdma_port("mlx\"}\n5", 0x5e, 400);
    machine.write("sys/class/infiniband/mlx\"}\n5/ports/1/counters/symbol_error", "3");
    machine.rdma_port("mlx_é", 0x5f, 400);
    machine.rdma_port("mlx_è", 0x60, 400);
    let daemon = listening(&machine);
    machine.apply(&[package("a", &["apply"], json!({}))]).exited(0);
    let metrics = http(&daemon, "GET /metrics");
    assert_valid_metrics(&metrics);
    let series = [
        r#"gpu_temperature_celsius{gpu="0000:1a:00.0"} 41"#,
        r#"finding{check="gpu.ecc",device="0000:1a:00.0",severity="fatal"} 1"#,
        r#"link_errors{device="mlx\"}\\n5",port="1",counter="symbol_error"} 3"#,
        r#"package_state_seconds{package="a",stage="verify",state="complete"}"#,
        r#"stage_duration_seconds{package="a",stage="apply"}"#,
        r#"link_up{device="mlx_é""#,
        r#"link_up{device="mlx_è""#,
        "probe_age_seconds",
    ];
    assert_mentions(&metrics, &series);
}

#[test]
fn a_user_who_takes_the_port_does_not_keep_the_daemon_down() {
    let (machine, other_listener) =
        (Machine::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    machine.configure(json!({"listen": other_listener.local_addr().unwrap()}));
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    assert_mentions(&daemon.stderr(), &["cannot listen on"]);
    drop(other_listener);
    assert_mentions(&http(&daemon, "GET /healthz"), &["200 OK"]);
}
