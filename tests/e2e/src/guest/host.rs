//! The checks of the host that make system calls, or rest on what a real kernel shows.

use rig::{Guest, assert_has, assert_mentions, packaged};
use serde_json::{Value, json};

/// A sound drive, one that is read-only and low on spares, and a cloud's volume that says the same.
const DRIVES: &str = "\
    -blockdev null-co,node-name=a,read-zeroes=on -blockdev null-co,node-name=b,read-zeroes=on \
    -blockdev null-co,node-name=c,read-zeroes=on \
    -device nvme,addr=10,drive=a,serial=SOUND,use-intel-id=on \
    -device nvme,addr=11,drive=b,serial=SICK,use-intel-id=on,smart_critical_warning=9 \
    -device nvme,addr=12,drive=c,serial=VOLUME,smart_critical_warning=9";
const SICK: &str = "0000:00:11.0";

/// Defines `array NAME LEVEL DISK...`, which builds an array with no metadata, as mdadm would.
const ARRAY: &str = r"array() {
    modprobe $2; echo $1 > /sys/module/md_mod/parameters/new_array
    md=/sys/block/$1/md; echo none > $md/metadata_version; echo $2 > $md/level; shift 2
    echo $# > $md/raid_disks; echo 65536 > $md/chunk_size; slot=0
    for disk; do
        cat /sys/block/$disk/dev > $md/new_dev
        echo 8192 > $md/dev-$disk/size; echo $slot > $md/dev-$disk/slot; slot=$((slot + 1))
    done
    echo 8192 > $md/component_size; echo active > $md/array_state
}";

/// The findings of `check` that one look gives, with no help from the kernel log.
fn look(guest: &Guest, check: &str) -> Vec<Value> {
    let health = guest.try_run("agent check -o json").json();
    let findings = health["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["check"] == check).cloned().collect()
}

#[test]
#[ignore = "needs tests/run --all"]
fn drives_arrays_filesystems_and_the_clock_are_read_from_a_real_kernel() {
    let guest = Guest::with_devices(None, DRIVES);
    guest.install(&packaged(".deb"));
    guest.run(
        "modprobe brd rd_nr=3 rd_size=16384; busybox mke2fs -m 0 /dev/ram0; touch /root/kmsg
         mount -t ext4 -o errors=remount-ro /dev/ram0 /mnt; chmod 755 /mnt",
    );
    let health = json!({"settleAfterBoot": "1s", "interval": "2s", "timeout": "5s"});
    guest.configure(&json!({"stateDir": "/mnt", "host": {"kmsg": "/root/kmsg"}, "health": health}));

    // The guest has no time daemon.
    let clock = json!({"check": "host.clock", "severity": "warning"});
    guest.await_status(json!({"health": {"verdict": "ready", "findings": [clock]}}));
    let size = &guest.try_run("agent snapshot").json()["facts"]["host"]["memory"]["size"];
    assert_has(size, json!({"mib": 1535, "isInstalled": true, "isVirtualMachine": true}));

    drives_and_arrays(&guest);
    filesystem(&guest);
}

fn drives_and_arrays(guest: &Guest) {
    let [sick] = &look(guest, "host.nvme")[..] else { panic!("{:?}", look(guest, "host.nvme")) };
    assert_has(sick, json!({"device": SICK, "severity": "warning"}));
    assert_mentions(&sick["message"].to_string(), &["read-only", "spare blocks"]);

    guest.run(&format!(
        "{ARRAY}; modprobe md_mod; array md1 raid1 ram1 ram2
         array md0 raid0 $(basename /sys/bus/pci/devices/{SICK}/nvme/*/nvme*n1)"
    ));
    assert_has(&look(guest, "host.nvme")[0], json!({"device": SICK, "severity": "fatal"}));
    assert!(look(guest, "host.raid").is_empty());
    for (member, severity) in [("ram2", "warning"), ("ram1", "fatal")] {
        // The kernel answers that it is busy when it fails the array in place of its last member.
        guest.try_run(&format!("echo faulty > /sys/block/md1/md/dev-{member}/state"));
        let raid = json!({"check": "host.raid", "device": "md1", "severity": severity});
        guest.await_status(json!({"health": {"findings": [raid]}}));
    }
    guest.run("agent accept");
    guest.await_status(json!({"health": {"verdict": "ready"}}));
}

fn filesystem(guest: &Guest) {
    guest.run("fsfreeze --freeze /mnt");
    let stalled = json!({"check": "host.filesystem", "severity": "warning", "device": null});
    guest.await_status(json!({"health": {"verdict": "ready", "findings": [stalled]}}));
    guest.run("fsfreeze --unfreeze /mnt");
    guest.await_output("agent status -o json", |status| {
        status.contains("host.clock") && !status.contains("host.filesystem")
    });
    guest.run("systemctl stop nodekeeper");

    let listing = || guest.run("ls -laR --full-time /mnt");
    let before = listing();
    assert!(look(guest, "host.filesystem").is_empty());
    assert_eq!(listing(), before);
    for harmless in
        ["cat /dev/zero > /mnt/filler || true", "rm /mnt/filler; mount -o remount,ro /mnt"]
    {
        guest.run(harmless);
        assert!(look(guest, "host.filesystem").is_empty(), "{harmless}");
    }

    guest.run("mount -o remount,rw /mnt; echo test > /sys/fs/ext4/ram0/trigger_fs_error");
    assert_has(
        &look(guest, "host.filesystem").into(),
        json!([{"severity": "fatal", "action": "inspect"}, {"severity": "warning", "device": "ram0"}]),
    );
}
