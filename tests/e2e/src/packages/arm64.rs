//! What `packaging/build --multi-arch` makes for arm64, run under qemu's user-mode emulation.

use std::path::{Path, PathBuf};
use std::process::Command;

use rig::{Machine, allow_slow_waits, assert_mentions, package, packaged, repository};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{output, runs_the_readme_job};

/// The agent starts itself as a child, so the kernel must know to run it with qemu. From Linux 6.7 on
/// a user namespace has a `binfmt_misc` of its own, and before that the mount is refused.
const AGENT: &str = r#"#!/bin/sh
exec unshare --user --map-root-user --mount sh -ec '
  mount -t binfmt_misc none "$0/binfmt"
  printf %s ":arm64:M:18:\xb7\x00::$0/qemu:" > "$0/binfmt/register"
  exec "$0/root/usr/bin/agent" "$@"' "$(dirname "$0")" "$@"
"#;
const QEMU: &str = r#"#!/bin/sh
exec "$(dirname "$0")/qemu-aarch64-static" -L "$(dirname "$0")/root" "$@"
"#;

fn cross_built(name: &str) -> PathBuf {
    repository().join("target/dist/arm64").join(name.replace("VERSION", env!("CARGO_PKG_VERSION")))
}

/// Takes one architecture's image out of the joined one as a node would, and unpacks it in `root`.
fn unpack_image(architecture: &str, folder: &Path) {
    let archive = packaged(concat!(env!("CARGO_PKG_VERSION"), "-multi-arch.oci.tar"));
    let mut copy = Command::new("skopeo");
    copy.args(["--insecure-policy", "--override-arch", architecture, "copy"]).current_dir(folder);
    output(copy.arg(format!("oci-archive:{}", archive.display())).arg("dir:image"));
    let manifest = std::fs::read(folder.join("image/manifest.json")).unwrap();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap();
    let layer = manifest["layers"][0]["digest"].as_str().unwrap().replace("sha256:", "image/");
    output(Command::new("tar").args(["--one-top-level=root", "-xf", &layer]).current_dir(folder));
}

/// A folder whose program `agent` runs the arm64 image's agent, on the image's own C library.
fn emulator() -> TempDir {
    allow_slow_waits();
    let folder = TempDir::new().unwrap();
    unpack_image("arm64", folder.path());
    // Another process writes the scripts: a file that we had open for writing could not be run.
    let install = r#"printf %s "$0" > agent; printf %s "$1" > qemu; chmod +x agent qemu
        mkdir binfmt; ln -s "$(command -v qemu-aarch64-static)" qemu-aarch64-static"#;
    output(Command::new("sh").args(["-ec", install, AGENT, QEMU]).current_dir(folder.path()));
    folder
}

#[test]
#[ignore = "needs tests/run --all"]
fn the_readme_job_runs() {
    runs_the_readme_job(&emulator().path().join("agent"));
}

#[test]
#[ignore = "needs tests/run --all"]
fn a_job_goes_on_after_its_reboot() {
    let emulator = emulator();
    let machine = Machine::new();
    machine.install_agent(&emulator.path().join("agent"));
    let daemon = machine.daemon();
    let reboot = json!({"interrupt": {"type": "reboot"}});
    machine.submit(&[package("a", &["apply", "postInterrupt"], reboot)]);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_done();
    assert_eq!(machine.trace(), ["a apply", "reboot", "a post-interrupt"]);
}

#[test]
#[ignore = "needs tests/run --all"]
fn the_joined_image_gives_each_architecture_its_own_binary() {
    for (architecture, binary) in [("amd64", packaged("/agent")), ("arm64", cross_built("agent"))] {
        let folder = TempDir::new().unwrap();
        unpack_image(architecture, folder.path());
        output(Command::new("cmp").arg(binary).arg(folder.path().join("root/usr/bin/agent")));
    }
}

#[test]
#[ignore = "needs tests/run --all"]
fn both_packages_are_for_arm64_and_carry_its_binary() {
    let (deb, rpm) = ("nodekeeper_VERSION-1_arm64.deb", "nodekeeper-VERSION-1.aarch64.rpm");
    let folder = TempDir::new().unwrap();
    let script = r#"dpkg-deb --field "$0" Architecture; dpkg-deb -x "$0" .; cmp usr/bin/agent "$2"
        test -s usr/share/man/man1/agent.1.gz; sha256sum < "$2"
        rpm --dbpath "$PWD/db" -qp --queryformat '%{ARCH}\n[%{FILEDIGESTS} %{FILENAMES}\n]' "$1""#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).args([deb, rpm, "agent"].map(cross_built));
    let printed = output(shell.current_dir(folder.path()));
    let digest = printed.split_whitespace().nth(1).unwrap();
    assert_mentions(&printed, &["arm64\n", "aarch64\n", &format!("{digest} /usr/bin/agent\n")]);
}

/// The kernels of GH200 and GB200 hosts have 64 KiB pages, and cannot map a segment aligned to less.
#[test]
#[ignore = "needs tests/run --all"]
fn the_binary_can_be_mapped_in_64_kib_pages_and_needs_no_more_than_glibc_2_28() {
    let readelf =
        |flag| output(Command::new("readelf").args(["-W", flag]).arg(cross_built("agent")));
    let headers = readelf("--program-headers");
    let segments: Vec<_> = headers.lines().filter(|line| line.contains("LOAD")).collect();
    assert!(
        !segments.is_empty() && segments.iter().all(|line| line.ends_with("0x10000")),
        "{headers}"
    );
    super::assert_needs_glibc_2_28_at_most(&readelf("--dyn-syms"));
}
