//! `secretEnv`: what a step gets, what a missing secret does, and where no value may be found.

mod cluster;
mod files;
mod released;

use std::fs;
use std::path::Path;

use rig::{Machine, Process, merge, package, wait_for};
use serde_json::{Value, json};

pub const TOKEN: &str = "tok-5f1c9e7a";
/// Adds the value to the trace, which is outside the state folder, and prints it.
pub const USE_TOKEN: &str = r#"echo "$TOKEN" >> "$MACHINE/trace"; echo "using $TOKEN.""#;

/// The package `p`, whose `apply` uses the secret `TOKEN` from `source`.
fn using(source: Value, extra: Value) -> [Value; 1] {
    let mut package = package("p", &[], json!({"stages": {"apply": {"run": USE_TOKEN}}}));
    package["secretEnv"]["TOKEN"] = source;
    merge(&mut package, extra);
    [package]
}

/// Searches the state folder, and all that the commands print.
#[track_caller]
pub fn assert_node_lacks(machine: &Machine, value: &str) {
    assert!(machine.path("state/steps").exists());
    // grep exits with 2 if the daemon renames a file that it has listed.
    wait_for("a search of the whole state folder", || {
        let mut grep = machine.program("grep");
        let found = Process::start(grep.args(["-rlF", "-e", value, "state"])).finish();
        assert_eq!(found.stdout, "");
        if found.code == Some(1) { Ok(()) } else { Err(found.stderr) }
    });
    for command in ["status", "status -o json", "history -o json", "logs", "logs -o json"] {
        let printed = machine.run(command);
        assert!(!(printed.stdout + &printed.stderr).contains(value), "{command}");
    }
    assert_eq!(machine.report().files_with(value), [""; 0]);
}

/// The arguments of `pid` and of each process above it, up to this test.
fn arguments_above(mut pid: u32) -> String {
    let mut arguments = String::new();
    while pid > 1 && pid != std::process::id() {
        let folder = Path::new("/proc").join(pid.to_string());
        arguments += &fs::read_to_string(folder.join("cmdline")).unwrap();
        pid = rig::status_figure(pid, "PPid").try_into().unwrap();
    }
    arguments
}
