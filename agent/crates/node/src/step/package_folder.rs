//! The folder `packages/NAME` in the state folder, which lasts until its package is uninstalled.

use std::fs;
use std::path::{Path, PathBuf};

use nodekeeper_core::model::names::Name;

/// Where the package's `config` files are written before each step.
pub fn config_dir(state_dir: &Path, package: &Name) -> PathBuf {
    path(state_dir, package).join("config")
}

/// The working directory of the package's scripts.
pub fn work_dir(state_dir: &Path, package: &Name) -> PathBuf {
    path(state_dir, package).join("work")
}

/// Removes the folders of a package that has been uninstalled.
pub fn remove(state_dir: &Path, package: &Name) {
    drop(fs::remove_dir_all(path(state_dir, package)));
}

fn path(state_dir: &Path, package: &Name) -> PathBuf {
    state_dir.join("packages").join(&**package)
}
