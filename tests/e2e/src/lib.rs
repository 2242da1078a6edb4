//! Tests of the shipped binary, on made-up machines. `tests/run` builds what they need.

#![cfg(test)]

/// Makes two tests of each function that takes a [`Release`](rig::Release).
macro_rules! on_both_releases {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use rig::Release;

            #[test]
            fn on_22_05() {
                super::$test(Release::Native);
            }

            #[test]
            fn on_24_11() {
                super::$test(Release::V24_11);
            }
        }
    )+};
}

mod amd;
mod audit;
mod bad_input;
mod bare_metal;
mod bench;
mod chaos;
mod chart;
mod cluster;
mod daemon;
mod docs;
mod doctor;
mod endurance;
mod fabric;
mod failed_steps;
mod faults;
mod fleet_views;
mod gpu_health;
mod gpu_reset;
mod gpus;
mod guest;
mod guides;
mod host_health;
mod host_log;
mod identity;
mod journal;
mod kernel_log;
mod kubeconfigs;
mod lending;
mod like_ports;
mod link_events;
mod link_health;
mod links;
mod nvml_calls;
mod nvml_start;
mod overdue;
mod packages;
mod paging;
mod pcie;
mod power_cycle;
mod quarantine;
mod reboots;
mod repairs;
mod report;
mod requests;
mod scale;
mod secrets;
mod self_test;
mod shipped;
mod skew;
mod soak;
mod sources;
mod stages;
mod stalls;
mod status;
mod steering;
mod steps;
mod stored;
mod timeline;
mod tuning;
