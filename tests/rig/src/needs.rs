//! What a test needs of this machine, and what happens if that is missing.

use std::path::PathBuf;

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

/// Where `program` is on PATH.
pub fn installed(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|path| path.exists())
}

pub fn needs_programs(programs: &[&str]) -> bool {
    needs(&programs.join(", "), programs.iter().all(|program| installed(program).is_some()))
}
