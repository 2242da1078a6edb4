//! The .deb and the .rpm, and the unit that they install.

use std::process::Command;

use rig::{Guest, Process, assert_has, assert_mentions, packaged, repository};
use serde_json::json;
use tempfile::TempDir;

use super::{gated, package};

const PID: &str = "systemctl show --property=MainPID --value nodekeeper";

#[test]
#[ignore = "needs tests/run --all"]
fn the_deb_starts_the_unit_and_a_rollout_reboots_once_and_resumes() {
    let guest = Guest::with_deb();
    assert_eq!(
        guest.run("systemctl is-active nodekeeper; systemctl is-enabled nodekeeper"),
        "active\nenabled\n"
    );
    assert_eq!(guest.run("nodekeeper --version"), guest.run("agent --version"));
    let boot = || guest.run("cat /proc/sys/kernel/random/boot_id");
    let first_boot = boot();
    guest.submit(package(
        "p",
        &["apply", "postInterrupt"],
        json!({"interrupt": {"type": "reboot"}}),
    ));
    guest.await_reboots(1);
    guest.await_done();
    assert_ne!(boot(), first_boot);
    assert_eq!(guest.trace(), ["p apply", "p post-interrupt"]);
    assert_mentions(&guest.run("agent apply -f r.yaml --allow-interrupt"), &["nothing to do"]);
    assert_eq!(guest.reboots(), 1);

    let installed = guest.run("sha256sum /var/lib/nodekeeper/journal.json");
    guest.run("dpkg --purge nodekeeper");
    assert_eq!(guest.run("sha256sum /var/lib/nodekeeper/journal.json"), installed);
    assert_eq!(guest.try_run("systemctl is-active nodekeeper").stdout, "inactive\n");
    assert_eq!(
        guest.run("find /etc /usr/bin /usr/lib/systemd -name 'nodekeeper*' -o -name agent"),
        ""
    );
}

#[test]
#[ignore = "needs tests/run --all"]
fn a_reboot_from_outside_kills_the_step_and_keeps_the_slot() {
    let guest = Guest::with_deb();
    // The daemon reruns the killed step as soon as it starts, so the status is saved just before.
    let peek = "[Service]\nExecStartPre=-sh -c 'agent status -o json > /root/at-boot'\n";
    guest.feed_text(
        peek,
        "install -D -m 644 /dev/stdin /etc/systemd/system/nodekeeper.service.d/peek.conf",
    );
    let killed = |name, failed| {
        let package = json!({"name": name, "stage": "apply", "state": "erroring", "reason": "killed", "failed": failed});
        json!({"maintenance": {"holdsSlot": true, "packages": [package]}})
    };
    let reboot_in_mid_step = |name: &str, if_killed: &str| {
        let before = guest.reboots();
        guest.submit(package(
            name,
            &[],
            json!({"ifKilled": if_killed, "stages": {"apply": {"run": gated(name)}}}),
        ));
        guest.await_console(&format!("at {name}"));
        guest.try_run("systemctl reboot");
        guest.await_reboots(before + 1);
    };

    reboot_in_mid_step("rerun", "rerun");
    guest.await_output("cat trace", |trace| trace == "rerun apply\nrerun apply\n");
    assert_has(&guest.try_run("cat at-boot").json(), killed("rerun", false));
    let recorded = json!({"stage": "apply", "state": "erroring", "reason": "killed"});
    assert_has(&guest.history(), json!([recorded]));
    guest.run("touch rerun");
    guest.await_done();

    reboot_in_mid_step("held", "hold");
    let mut held = killed("held", true);
    held["daemon"] = "running".into();
    guest.await_status(held);
    assert_eq!(guest.trace(), ["rerun apply", "rerun apply", "held apply"]);
    assert_eq!(guest.reboots(), 2);
}

/// `packer` makes release 2 of a package, and `install` installs the one on its input.
fn upgrade_in_mid_step(guest: &Guest, packer: &str, install: &str) {
    let dist = TempDir::new().unwrap();
    let mut build = Command::new(repository().join("packaging/build"));
    Process::start(build.arg(packer).env("RELEASE", "2").env("DIST", dist.path()))
        .finish()
        .exited(0);
    let newer = dist.path().read_dir().unwrap().next().unwrap().unwrap().path();

    guest.configure(&json!({"nodeName": "edited"}));
    guest.submit(package(packer, &[], json!({"stages": {"apply": {"run": gated(packer)}}})));
    guest.await_console(&format!("at {packer}"));
    let first = guest.run(PID);
    guest.run("systemctl restart nodekeeper");
    let second = guest.run(PID);
    guest.feed(&newer, install);
    let third = guest.run(PID);
    assert!(first != second && second != third, "the daemon was not restarted");
    let running = json!({"name": packer, "stage": "apply", "state": "in_progress"});
    guest.await_status(
        json!({"daemon": "running", "node": "edited", "maintenance": {"packages": [running]}}),
    );
    guest.run(&format!("touch {packer}"));
    guest.await_done();
}

#[test]
#[ignore = "needs tests/run --all"]
fn a_restart_or_an_upgrade_of_either_package_leaves_the_step_running() {
    let guest = Guest::with_deb();
    upgrade_in_mid_step(&guest, "deb", "cat > new.deb; dpkg --install new.deb");
    guest.run("systemctl stop nodekeeper; dpkg --install new.deb");
    assert_eq!(guest.try_run("systemctl is-active nodekeeper").stdout, "inactive\n");
    guest.run("dpkg --purge nodekeeper");

    // The guest's rpm database knows of no C library.
    let install = "cat > new.rpm; rpm --upgrade --nodeps new.rpm";
    guest.feed(&packaged(".rpm"), install);
    assert_eq!(
        guest.run("systemctl is-active nodekeeper; systemctl is-enabled nodekeeper"),
        "active\nenabled\n"
    );
    assert_eq!(guest.run("nodekeeper --version"), guest.run("agent --version"));
    upgrade_in_mid_step(&guest, "rpm", install);
    assert_eq!(guest.trace(), ["deb apply", "rpm apply"]);
    assert!(!guest.history().to_string().contains("erroring"));

    guest.run("rpm --erase nodekeeper; test ! -e /usr/bin/agent; test ! -L /usr/bin/nodekeeper; test -s /var/lib/nodekeeper/journal.json");
    assert_eq!(guest.try_run("systemctl is-active nodekeeper").stdout, "inactive\n");
}

#[test]
#[ignore = "needs tests/run --all"]
fn a_real_port_and_the_real_kernel_log_change_the_verdict() {
    let guest = Guest::with_deb();
    guest.run(
        "modprobe rdma_rxe; ip link add v0 type veth peer name v1; ip link set v0 up; ip link set v1 up
         rdma link add rxe0 type rxe netdev v0",
    );
    let health =
        json!({"settleAfterBoot": "1s", "acceptUserRecords": true, "expect": {"rdmaPorts": 1}});
    guest.configure(&json!({"health": health}));
    let port = |verdict, up| json!({"health": {"verdict": verdict, "ports": [{"device": "rxe0", "up": up}]}});
    guest.await_status(port("ready", true));
    guest.run("ip link set v0 down");
    guest.await_status(port("not_ready", false));
    guest.run("ip link set v0 up");
    guest.await_status(port("ready", true));

    guest.run("echo 'NVRM: Xid (PCI:0000:1a:00): 79, pid=1, name=a, GPU has fallen off the bus.' > /dev/kmsg");
    let xid = json!({"check": "gpu.xid", "device": "0000:1a:00.0", "severity": "fatal", "action": "reboot"});
    guest.await_status(json!({"health": {"verdict": "not_ready", "findings": [xid]}}));
    guest.await_output("systemctl status nodekeeper", |output| {
        output.contains("Status: \"not ready")
    });
}

#[test]
#[ignore = "needs tests/run --all"]
fn the_examples_run_as_far_as_the_guests_hardware_allows() {
    let guest = Guest::with_deb();
    guest.configure(&json!({"maintenance": {"driftInterval": "5s"}}));
    guest.feed(&packaged(".deb"), "dpkg-deb --fsys-tarfile /dev/stdin | tar -x --strip-components=5 ./usr/share/doc/nodekeeper/examples");
    let apply = |file: &str| {
        guest.try_run(&format!("agent apply --allow-interrupt -f examples/{file}.yaml"))
    };
    let buffer = || guest.run("sysctl -n net.core.rmem_max");
    let earlier = buffer();
    apply("sysctl").exited(0);
    assert_eq!(buffer(), "268435456\n");
    guest.run("sysctl net.core.wmem_max=500000");
    guest.await_status(
        json!({"health": {"findings": [{"check": "package.drift", "device": "sysctl"}]}}),
    );
    guest.run("echo '    uninstall: true' >> examples/sysctl.yaml");
    apply("sysctl").exited(0);
    assert_eq!(buffer(), earlier);

    assert_mentions(&apply("nic-firmware").exited(1).stdout, &["fetched"]);
    assert_mentions(&guest.run("agent logs; agent abort"), &["no card has the PSID"]);
    // Under the same name, the example itself would be a config change, which has no `prepare`.
    guest.run("sed 's/iommu=pt/net.ifnames=0/; s/iommu-passthrough/there/' examples/kernel-argument.yaml > examples/there.yaml");
    assert_mentions(&apply("there").exited(0).stdout, &["already as the package wants"]);
    apply("kernel-argument").exited(1);
    guest.await_status(json!({"maintenance": {"holdsSlot": false, "packages": [{"name": "iommu-passthrough", "stage": "prepare", "failed": true}]}}));
    assert_eq!(guest.reboots(), 0);
}

#[test]
#[ignore = "needs tests/run --all"]
fn the_image_for_nodewright_runs_a_mode_and_reboots_the_host_once() {
    let guest = Guest::start(None);
    guest.feed(
        &packaged("-nodewright.oci.tar"),
        "systemctl start containerd; ctr images import -; sync",
    );
    let step = json!([{"name": "s", "path": "s.sh", "arguments": [], "returncodes": [0], "on_host": true, "idempotence": false, "upgrade_step": false}]);
    let config = json!({"schema_version": "v1", "package_name": "p", "package_version": "1.0.0", "expected_config_files": [], "modes": {"apply": step, "apply-check": step}});
    let script = r"mkdir -p /copy/skyhook_dir; cat > /copy/config.json; printf '#!/bin/sh\nhostname >> /root/trace' > /copy/skyhook_dir/s.sh";
    guest.feed_text(&config.to_string(), script);
    // Runs a container with the settings that NodeWright's operator gives its pod.
    let container = |name: &str, arguments: &str| {
        format!(
            "ctr run --rm --privileged --net-host --with-ns pid:/proc/1/ns/pid --memory-limit 67108864 \
             --mount type=bind,src=/,dst=/root,options=rbind --env SKYHOOK_RESOURCE_ID=r_p_1.0.0 \
             $(ctr images list --quiet) {name} /usr/bin/agent nodewright {arguments}"
        )
    };
    let by_name = "ctr run --rm --net-host $(ctr images list --quiet) by-name nodekeeper --version";
    assert_mentions(&guest.run(by_name), &[env!("CARGO_PKG_VERSION")]);
    guest.run(&container("apply", "apply /root /copy"));
    let reboot = "interrupt /root /copy eyJ0eXBlIjoibm9kZV9yZXN0YXJ0In0=";
    assert_ne!(guest.try_run(&container("first", reboot)).code, Some(0));
    guest.await_reboots(1);
    guest.await_output("systemctl start containerd; echo started", |output| output == "started\n");
    assert_mentions(&guest.run(&container("second", reboot)), &["the host has rebooted"]);
    assert_eq!((guest.trace(), guest.reboots()), (vec!["guest".to_owned()], 1));
}
