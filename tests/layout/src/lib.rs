//! Checks the two rules of the layout that the compiler does not: which libraries each crate may
//! use, and that no files import each other in a circle.

#![cfg(test)]

mod imports;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The names of all that `package` is built from, directly or not.
fn dependencies(package: &str) -> Vec<String> {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--edges=normal", "--prefix=none", "--all-features"])
        .args(["--package", package])
        .current_dir(repository())
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let lines = String::from_utf8(tree.stdout).unwrap();
    lines.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

#[test]
fn each_crate_is_built_without_the_libraries_of_the_others() {
    let of_agent = dependencies("agent");
    for (package, banned) in [
        ("nodekeeper-core", &["tokio", "kube", "k8s-openapi", "nix", "nvml-wrapper-sys"][..]),
        ("nodekeeper-node", &["kube", "k8s-openapi"]),
        ("nodekeeper-cluster", &["nvml-wrapper-sys"]),
    ] {
        let used = dependencies(package);
        for library in banned.iter().map(ToString::to_string) {
            assert!(of_agent.contains(&library), "{library} is no longer a name to look for");
            assert!(!used.contains(&library), "{package} depends on {library}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let crates = ["agent", "agent/crates/core", "agent/crates/node", "agent/crates/cluster"];
    let circles: Vec<_> = crates
        .iter()
        .flat_map(|name| {
            let circles = imports::circles(&repository().join(name).join("src"));
            circles.into_iter().map(move |modules| format!("{name}: {}", modules.join(", ")))
        })
        .collect();
    assert!(circles.is_empty(), "these import each other:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_however_its_paths_are_written() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("a")).unwrap();
    for (file, code) in [
        ("lib.rs", "mod a; mod c; mod d;"),
        ("a/mod.rs", "mod b; pub fn f() { b::g() }"),
        ("a/b.rs", "use crate::{c::{self, T}, d};"),
        ("c.rs", "pub type T = super::a::U;"),
        ("d.rs", "mod tests { use super::*; }"),
    ] {
        fs::write(source.path().join(file), code).unwrap();
    }
    assert_eq!(imports::circles(source.path()), [["a", "a::b", "c"]]);
}
