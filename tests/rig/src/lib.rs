//! A made-up machine for the real binary, with helpers to wait for it and check its output.

#![expect(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a failure of the rig is a failure of the test that uses it"
)]

mod api;
mod bmc;
mod browser;
mod cluster;
mod control_plane;
mod gateway;
mod guest;
mod hardware;
mod ipmi;
mod lock_server;
mod machine;
mod needs;
mod packages;
mod paging;
mod process;
mod registry;
mod report;
mod server;
mod slurm;
mod sushy;
mod usage;
mod wait;
mod web;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

pub use api::Api;
pub use bmc::{Bmc, Fault as BmcFault, LOGIN as BMC_LOGIN};
pub use browser::Browser;
pub use cluster::{Cluster, Host, OURS, share_cores};
pub use control_plane::{ControlPlane, Tuning};
pub use gateway::{Gateway, Reply, Request};
pub use guest::Guest;
pub use hardware::{NO_FINDING, gpu_address};
pub use ipmi::Ipmi;
pub use lock_server::{Dialect, LockServer};
pub use machine::{Machine, NOBODY};
pub use needs::{installed, needs, needs_mounts, needs_programs, needs_root};
pub use packages::{TRACE, gated, package, rollout};
pub use paging::{Prometheus, await_paged, events_with_reason};
pub use process::{Finished, Process, is_alive, signal};
pub use registry::Registry;
pub use slurm::{Release, Slurm};
pub use sushy::Sushy;
pub use usage::{children, cpu_time, descriptors, peak_kib, private_kib, status_figure};
pub use wait::{
    allow_slow_waits, assert_stays, set_timeout, wait_for, wait_until, wait_until_precisely,
};
pub use web::{
    address, assert_metric, assert_valid_metrics, await_metric, await_metric_where, http, http_at,
    http_with_host,
};

/// Whether `actual` has all that `pattern` has. An array matches if each item of the pattern does.
pub fn has(actual: &Value, pattern: &Value) -> bool {
    match (actual, pattern) {
        (Value::Object(actual), Value::Object(pattern)) => {
            pattern.iter().all(|(key, part)| actual.get(key).is_some_and(|value| has(value, part)))
        }
        (Value::Array(actual), Value::Array(pattern)) if !pattern.is_empty() => {
            pattern.iter().all(|part| actual.iter().any(|item| has(item, part)))
        }
        _ => actual == pattern,
    }
}

#[track_caller]
#[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
pub fn assert_has(actual: &Value, pattern: Value) {
    assert!(has(actual, &pattern), "expected {pattern} in {actual:#}");
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Adds `extra` to `base`, key by key.
pub fn merge(base: &mut Value, extra: Value) {
    match (base, extra) {
        (Value::Object(base), Value::Object(extra)) => {
            for (key, value) in extra {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, extra) => *base = extra,
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// A number from the environment. Such variables turn a short test into its long run.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// A file that `cargo build` left beside the folder of this test binary. `TEST_AGENT` names another
/// `agent`, such as a release build.
pub fn built(name: &str) -> PathBuf {
    if name == "agent"
        && let Some(agent) = std::env::var_os("TEST_AGENT")
    {
        return repository().join(agent);
    }
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is missing; use tests/run", path.display());
    path
}

/// A free port from below the kernel's ephemeral range, so that no client can take it before it is
/// used.
pub fn free_port() -> u16 {
    const FIRST: u32 = 20_000;
    const COUNT: u32 = 12_000;
    static TRIED: AtomicU32 = AtomicU32::new(0);
    // Test processes that run side by side start far apart, and each goes round the whole range.
    let start = std::process::id() % 40 * 300;
    let next = |_| FIRST + (start + TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT;
    let mut ports = (0..COUNT).map(next).map(|port| u16::try_from(port).unwrap());
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The file in target/dist whose path ends with `ending`.
pub fn packaged(ending: &str) -> PathBuf {
    let files = std::fs::read_dir(repository().join("target/dist")).expect("use tests/run --all");
    let mut paths = files.map(|file| file.unwrap().path());
    paths.find(|path| path.to_str().unwrap().ends_with(ending)).expect("use tests/run --all")
}
