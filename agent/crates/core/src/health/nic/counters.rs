//! The error counters of links, and how fast each may grow.

/// The limit of a counter that may not grow at all, and of one that is never held against a link.
const ANY: u64 = 0;
const NEVER: u64 = u64::MAX;

pub struct Counter {
    /// Under an RDMA port's folder, or an interface's. It also names the counter.
    pub file: &'static str,
    /// InfiniBand's counters stop at their largest value.
    pub sticks_at: Option<u64>,
    pub warn_over_a_minute: u64,
    pub warn_over_an_hour: u64,
    pub fatal_over_an_hour: u64,
}

const fn counter(
    file: &'static str,
    sticks_at: Option<u64>,
    [minute, hour, fatal]: [u64; 3],
) -> Counter {
    Counter {
        file,
        sticks_at,
        warn_over_a_minute: minute,
        warn_over_an_hour: hour,
        fatal_over_an_hour: fatal,
    }
}

/// These two count drops, and are judged as flapping.
pub const LINK_DOWNED: &str = "counters/link_downed";
pub const CARRIER_CHANGES: &str = "carrier_changes";

pub const OF_PORTS: &[Counter] = &[
    counter(LINK_DOWNED, Some(255), [NEVER; 3]),
    counter("counters/link_error_recovery", Some(255), [5, NEVER, NEVER]),
    counter("counters/symbol_error", Some(65_535), [NEVER, 10, 120]),
    counter("counters/local_link_integrity_errors", Some(15), [NEVER, ANY, 1]),
    counter("counters/excessive_buffer_overrun_errors", Some(15), [NEVER, ANY, 1]),
    counter("counters/port_rcv_errors", Some(65_535), [600, NEVER, NEVER]),
    // Jobs and peers cause these, so they never fail a node.
    counter("hw_counters/rnr_nak_retry_err", None, [ANY, NEVER, NEVER]),
    counter("hw_counters/local_ack_timeout_err", None, [60, NEVER, NEVER]),
    counter("hw_counters/roce_slow_restart", None, [600, NEVER, NEVER]),
    // An EFA port always says that it is up, so these are all that it tells.
    counter("hw_counters/rx_drops", None, [ANY, NEVER, NEVER]),
    counter("hw_counters/retrans_timeout_events", None, [ANY, NEVER, NEVER]),
    counter("hw_counters/unresponsive_remote_events", None, [ANY, NEVER, NEVER]),
    counter("hw_counters/impaired_remote_conn_events", None, [ANY, NEVER, NEVER]),
];

pub const OF_INTERFACES: &[Counter] = &[
    counter(CARRIER_CHANGES, None, [NEVER; 3]),
    counter("statistics/rx_crc_errors", None, [ANY, NEVER, NEVER]),
];

/// Under the PCI device's folder.
pub const OF_PCI_DEVICES: &[Counter] = &[
    counter("aer_dev_correctable", None, [60, NEVER, NEVER]),
    counter("aer_dev_nonfatal", None, [NEVER, ANY, NEVER]),
    counter("aer_dev_fatal", None, [NEVER, ANY, NEVER]),
];
