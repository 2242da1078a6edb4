//! Fuzzes the value in each file of sysfs and procfs that the links are read from.

use std::fs;
use std::os::unix::fs::symlink;

use nodekeeper_core::health::learned::Learned;
use nodekeeper_core::health::nic::facts::LinkFacts;

use crate::host::Host;
use crate::probes::nic;

const STATE: &str = "sys/class/infiniband/mlx5_0/ports/1/state";
const OPERSTATE: &str = "sys/class/net/eth0/operstate";
const FILES: [(&str, &str); 13] = [
    (STATE, "4: ACTIVE\n"),
    ("sys/class/infiniband/mlx5_0/ports/1/phys_state", "5: LinkUp\n"),
    ("sys/class/infiniband/mlx5_0/ports/1/rate", "2.5 Gb/sec (1X SDR)\n"),
    ("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", "3\n"),
    ("sys/bus/pci/devices/0000:5e:00.0/aer_dev_fatal", "DLP 1\nTOTAL_ERR_FATAL 1\n"),
    ("sys/bus/pci/devices/0000:5e:00.0/current_link_width", "16\n"),
    ("sys/bus/pci/devices/0000:5e:00.0/max_link_width", "16\n"),
    (OPERSTATE, "up\n"),
    ("sys/class/net/eth0/speed", "25000\n"),
    ("sys/class/net/eth0/dev_port", "0\n"),
    ("sys/class/net/eth0/carrier_changes", "2\n"),
    ("proc/net/route", "eth9\t00000000\t0100000A\t0003\t0\t0\t100\t00000000\t0\t0\t0\n"),
    ("proc/uptime", "86400.00 1.00\n"),
];

#[test]
fn no_value_hides_a_link_or_brings_one_up() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    for (name, value) in FILES {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), value).unwrap();
    }
    for link in ["sys/class/infiniband/mlx5_0/device", "sys/class/net/eth0/device"] {
        symlink(path("sys/bus/pci/devices/0000:5e:00.0"), path(link)).unwrap();
    }
    let host = Host { sysfs: path("sys"), procfs: path("proc"), ..Host::default() };

    // An input is a letter that picks the file, a space, and the file's contents.
    let examples: Vec<_> =
        ('a'..).zip(FILES).map(|(letter, (_, value))| format!("{letter} {value}")).collect();
    let examples: Vec<_> = examples.iter().map(String::as_str).collect();
    fuzz::run(&examples, &["inf", "N/A (no PMA)", "4294967.295", "0.0004", ":"], |input| {
        let [letter, _, value @ ..] = input else { return false };
        let (name, usual) = FILES[usize::from(letter.wrapping_sub(b'a')) % FILES.len()];
        fs::write(path(name), value).unwrap();
        let facts = nic::read(&host, &[], &LinkFacts::default(), &Learned::default());
        let _ = host.since_boot();
        fs::write(path(name), usual).unwrap();

        let text = String::from_utf8_lossy(value);
        let is_active = text.trim().split_once(':').is_some_and(|(code, _)| code.parse() == Ok(4));
        let classes =
            [(&facts.rdma, STATE, is_active), (&facts.net, OPERSTATE, text.trim() == "up")];
        for (found, state_file, says_up) in classes {
            assert_eq!(found.links.len() + found.unreadable.len(), 1);
            let is_up = found.links.iter().any(|link| link.up);
            // Only the state file decides whether a link is up.
            assert!(if name == state_file { says_up || !is_up } else { is_up });
        }
        // Snapshots and learned hardware store these facts, so they must survive JSON.
        let stored = serde_json::to_value(&facts).unwrap();
        let restored: LinkFacts = serde_json::from_str(&stored.to_string()).unwrap();
        assert_eq!(serde_json::to_value(restored).unwrap(), stored);
        facts.rdma.unreadable.is_empty() && facts.net.unreadable.is_empty()
    });
}
