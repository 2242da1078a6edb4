//! Copies a state folder into a fixture, and back.

use std::fs;
use std::path::{Path, PathBuf};

use rig::{Machine, repository};

/// Stands for the machine's folder, which differs in each run.
const MACHINE: &str = "/MACHINE";

pub fn path(name: &str) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

/// An empty folder for a recording. It is under `target/`, so that no run can replace a fixture.
pub fn new_recording(name: &str) -> PathBuf {
    let folder = repository().join("target/fixtures").join(name);
    drop(fs::remove_dir_all(&folder));
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Each file under `folder` but the locks, by its path from there.
fn files(folder: &Path) -> Vec<(String, String)> {
    let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(next) = folders.pop() {
        for path in fs::read_dir(next).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if !path.to_string_lossy().ends_with("lock") {
                let name = path.strip_prefix(folder).unwrap().display().to_string();
                found.push((name, fs::read_to_string(&path).unwrap()));
            }
        }
    }
    found
}

fn root(machine: &Machine) -> String {
    machine.path("state").parent().unwrap().display().to_string()
}

pub fn portable(machine: &Machine, text: &str) -> String {
    text.replace(&root(machine), MACHINE)
}

pub fn save_state(machine: &Machine, to: &Path) {
    for (name, text) in files(&machine.path("state")) {
        let path = to.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, portable(machine, &text)).unwrap();
    }
}

/// The machine is then in a later boot than the one that wrote the folder.
pub fn load_state(machine: &Machine, from: &Path) {
    for (name, text) in files(from) {
        machine.write(&format!("state/{name}"), text.replace(MACHINE, &root(machine)));
    }
    machine.write("proc/sys/kernel/random/boot_id", "a later boot\n");
}
