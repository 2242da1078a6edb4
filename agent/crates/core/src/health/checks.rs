//! The name of every check, so that a config cannot misspell one.

pub const ALL: &[&str] = &[
    "agent.memory",
    "gpu.count",
    "gpu.driver",
    "gpu.driver_version",
    "gpu.ecc",
    "gpu.ecc_mode",
    "gpu.fabric",
    "gpu.fault",
    "gpu.holders",
    "gpu.hung",
    "gpu.kernel",
    "gpu.lost",
    "gpu.mig",
    "gpu.missing",
    "gpu.none",
    "gpu.nvlink",
    "gpu.nvlink_errors",
    "gpu.passthrough",
    "gpu.paused",
    "gpu.pci",
    "gpu.pcie_replays",
    "gpu.pcie_width",
    "gpu.persistence",
    "gpu.recovery_action",
    "gpu.repair_pending",
    "gpu.reset_required",
    "gpu.retired_pages",
    "gpu.row_remap",
    "gpu.slowdown",
    "gpu.sram",
    "gpu.sxid",
    "gpu.temperature",
    "gpu.unreadable",
    "gpu.vbios",
    "gpu.xid",
    "host.disk",
    "kernel_log.gap",
    "kernel_log.unreadable",
    "nic.bond",
    "nic.errors",
    "nic.flapping",
    "nic.kernel",
    "nic.pcie_width",
    "nic.state",
    "nic.unreadable",
    "rdma.count",
    "rdma.errors",
    "rdma.flapping",
    "rdma.rate",
    "rdma.saturated",
    "rdma.state",
    "rdma.unreadable",
];

#[test]
fn the_manual_lists_every_check() {
    let manual = include_str!("../../../../../docs/checks.md");
    for check in ALL {
        assert!(manual.contains(&format!("`{check}`")), "{check}");
    }
}
