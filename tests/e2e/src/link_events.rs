//! Real interfaces, in a network namespace of the test's own, whose changes the kernel tells of.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rig::{Machine, Process, built, needs, needs_programs, wait_until};
use serde_json::json;

const PAIR: &str = "ip link add data0 type veth peer name peer0
    ip link set data0 up; ip link set peer0 up";

/// Starts the daemon with the sysfs of a new namespace that has a pair of interfaces, and with no
/// second pass. `launcher` goes before the agent's command.
fn daemon_in_namespace(machine: &Machine, launcher: &str) -> Option<Process> {
    let setup = format!("{PAIR}; mount -t sysfs -o ro none real");
    let unshare = |script: &str| {
        let mut command = machine.program("unshare");
        command.args(["--net", "--mount", "sh", "-ec", script]).arg(built("agent"));
        command
    };
    fs::create_dir(machine.path("real")).unwrap();
    let works = || unshare(&setup).output().is_ok_and(|output| output.status.success());
    if !(needs_programs(&["ip", "nsenter"]) && needs("root, for a network namespace", works())) {
        return None;
    }
    // Only the interfaces are real, so the devices of the machine that runs the test stay unread.
    machine.link("sys/class/net", "real/class/net");
    let health = json!({"interval": "1h", "expect": {"nics": ["data0"]}});
    machine.configure(json!({"health": health}));
    let script = format!(r#"{setup}; exec {launcher} "$0" run"#);
    let daemon = machine.await_daemon(Process::start(&mut unshare(&script)));
    await_link(machine, Some(true));
    Some(daemon)
}

/// `None` waits for the interface to be gone.
fn await_link(machine: &Machine, up: Option<bool>) {
    wait_until("the state of data0", || {
        machine.status()["health"]["nics"][0]["up"].as_bool() == up
    });
}

/// Runs `ip` in the network namespace of the process `pid`.
fn ip(machine: &Machine, pid: u32, arguments: &str) {
    let mut command = machine.program("nsenter");
    command.args(["--net", &format!("--target={pid}"), "ip"]).args(arguments.split(' '));
    Process::start(&mut command).finish().exited(0);
}

/// How many reads the thread that watches the links has made.
fn reads_of_watch(daemon: &Process) -> u64 {
    let mut threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
    let read = |thread: &fs::DirEntry, file| fs::read_to_string(thread.path().join(file));
    let watch = threads.find(|thread| read(thread, "comm").is_ok_and(|name| name == "links\n"));
    let counts = read(&watch.unwrap(), "io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

#[test]
fn an_interface_is_not_polled_and_each_change_is_seen() {
    let machine = Machine::new();
    let Some(daemon) = daemon_in_namespace(&machine, "") else { return };
    wait_until("a time of two polls with no read", || {
        let before = reads_of_watch(&daemon);
        thread::sleep(Duration::from_millis(4100));
        before > 0 && reads_of_watch(&daemon) == before
    });

    // Without its peer the interface loses its carrier, as it would without its cable.
    for (change, up) in [
        ("link set peer0 down", Some(false)),
        ("link set peer0 up", Some(true)),
        ("link set data0 down", Some(false)),
        ("link set data0 up", Some(true)),
        ("link delete data0", None),
    ] {
        let started = Instant::now();
        ip(&machine, daemon.pid(), change);
        await_link(&machine, up);
        println!("{change}: seen after {:?}", started.elapsed());
    }
}

#[test]
fn a_port_is_still_polled_while_the_kernel_tells_of_interfaces() {
    let machine = Machine::new();
    machine.rdma_port("mlx5_0", 0x5e, 400);
    let Some(_daemon) = daemon_in_namespace(&machine, "") else { return };
    machine.rdma_port("mlx5_0", 0x5e, 0);
    machine.await_status(json!({"health": {"verdict": "not_ready", "ports": [{"up": false}]}}));
}

/// This is a pod that has the host's sysfs and not its network, and an interface of the same name.
#[test]
fn the_interfaces_of_another_namespace_are_polled() {
    let machine = Machine::new();
    // The daemon inherits a descriptor that keeps the first namespace, and lets the test enter it.
    let launcher = format!(r#"9</proc/self/ns/net unshare --net sh -ec '{PAIR}; exec "$0" "$1"'"#);
    let Some(daemon) = daemon_in_namespace(&machine, &launcher) else { return };
    let mut command = machine.program("nsenter");
    command.arg(format!("--net=/proc/{}/fd/9", daemon.pid()));
    // The first poll reads the interface even where the kernel tells of changes.
    thread::sleep(Duration::from_secs(3));
    Process::start(command.args(["ip", "link", "set", "peer0", "down"])).finish().exited(0);
    await_link(&machine, Some(false));
}
