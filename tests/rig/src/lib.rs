//! A made-up machine for the real binary, with helpers to wait for it and check its output.

#![expect(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a failure of the rig is a failure of the test that uses it"
)]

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
mod paging;
mod process;
mod registry;
mod report;
mod slurm;
mod sushy;
mod usage;
mod web;

use std::cell::Cell;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use bmc::{Bmc, Fault as BmcFault, LOGIN as BMC_LOGIN};
pub use browser::Browser;
pub use cluster::{Cluster, Host, share_cores};
pub use control_plane::{Api, ControlPlane};
pub use gateway::{Gateway, Reply, Request};
pub use guest::Guest;
pub use hardware::gpu_address;
pub use ipmi::Ipmi;
pub use lock_server::{Dialect, LockServer};
pub use machine::Machine;
pub use paging::{Prometheus, await_paged, events_with_reason};
pub use process::{Finished, Process, is_alive, signal};
pub use registry::Registry;
pub use slurm::{Release, Slurm};
pub use sushy::Sushy;
pub use usage::{children, cpu_time, descriptors, peak_kib, private_kib, status_figure};
pub use web::{address, assert_valid_metrics, http, http_at, http_with_host};

thread_local! {
    /// This test's timeout for each wait, and its polling interval.
    static TIMEOUT_AND_INTERVAL: Cell<(Duration, Duration)> = const { Cell::new((Duration::from_secs(90), Duration::from_millis(25))) };
}

/// Waits longer and polls less often, for a test that waits on an emulated machine or a compiler.
pub fn allow_slow_waits() {
    set_timeout(Duration::from_mins(10));
}

pub fn set_timeout(timeout: Duration) {
    TIMEOUT_AND_INTERVAL.set((timeout, Duration::from_millis(250)));
}

/// Polls until `probe` has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let (timeout, pause) = TIMEOUT_AND_INTERVAL.get();
    let deadline = Instant::now() + timeout;
    loop {
        match probe() {
            Ok(answer) => return answer,
            Err(last) => assert!(Instant::now() < deadline, "gave up waiting for {what}: {last}"),
        }
        std::thread::sleep(pause);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || if holds() { Ok(()) } else { Err(String::new()) });
}

/// Polls every 200 µs, for a caller that times the wait or must react at once.
#[track_caller]
pub fn wait_until_precisely(what: &str, holds: impl FnMut() -> bool) {
    let usual =
        TIMEOUT_AND_INTERVAL.replace((TIMEOUT_AND_INTERVAL.get().0, Duration::from_micros(200)));
    wait_until(what, holds);
    TIMEOUT_AND_INTERVAL.set(usual);
}

/// Asserts that `holds` stays true, for a test of what must not happen as time passes.
#[track_caller]
pub fn assert_stays(what: &str, time: Duration, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while started.elapsed() < time {
        assert!(holds(), "after {:.1?}, it is no longer so that {what}", started.elapsed());
        std::thread::sleep(Duration::from_millis(100));
    }
}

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

/// A package at version 1. Each of `stages` adds a line to the trace when it runs.
pub fn package(name: &str, stages: &[&str], extra: Value) -> Value {
    let mut package = json!({"name": name, "version": "1", "timeout": "2m", "stages": {}});
    for stage in stages {
        package["stages"][stage] = json!({"run": TRACE});
    }
    merge(&mut package, extra);
    package
}

/// A script that adds its package and stage to the trace. Steps inherit `$MACHINE` from the agent.
pub const TRACE: &str = r#"echo "$NODEKEEPER_PACKAGE $NODEKEEPER_STAGE" >> "$MACHINE/trace""#;

/// A script that writes `step.pid`, adds to the trace, and then waits for [`Machine::open_gate`].
pub fn gated() -> String {
    let wait =
        r#"for _ in $(seq 6000); do [ -e "$MACHINE/gate" ] && exit 0; sleep 0.02; done; exit 1"#;
    format!("echo $$ > \"$MACHINE/step.pid\"\n{TRACE}\n{wait}")
}

pub fn rollout(name: &str, packages: &[Value]) -> Value {
    json!({
        "apiVersion": "nodekeeper.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": name},
        "spec": {"packages": packages},
    })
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

/// Returns `available`, and reports the test as skipped if it is false. Under CI a skip is a
/// failure.
#[expect(clippy::explicit_write, reason = "the test runner would capture `eprintln!`")]
pub fn needs(what: &str, available: bool) -> bool {
    use std::io::Write;
    if !available {
        assert!(std::env::var_os("CI").is_none(), "this test needs {what}");
        let test = std::thread::current();
        writeln!(std::io::stderr(), "SKIPPED {}: it needs {what}", test.name().unwrap_or(""))
            .unwrap();
    }
    available
}

pub fn needs_root() -> bool {
    needs("root", nix::unistd::geteuid().is_root())
}

pub fn needs_mounts() -> bool {
    let status = std::process::Command::new("unshare").args(["--mount", "true"]).output();
    needs("root, for a private mount namespace", status.is_ok_and(|output| output.status.success()))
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

/// Where `program` is on PATH.
pub fn installed(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|path| path.exists())
}

pub fn needs_programs(programs: &[&str]) -> bool {
    needs(&programs.join(", "), programs.iter().all(|program| installed(program).is_some()))
}

/// The file in target/dist whose path ends with `ending`.
pub fn packaged(ending: &str) -> PathBuf {
    let files = std::fs::read_dir(repository().join("target/dist")).expect("use tests/run --all");
    let mut paths = files.map(|file| file.unwrap().path());
    paths.find(|path| path.to_str().unwrap().ends_with(ending)).expect("use tests/run --all")
}
