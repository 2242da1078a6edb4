//! Reads and writes `hardware.json` in the state folder.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nodekeeper_core::health::hardware_file::HardwareFile;
use nodekeeper_core::model::time::BootId;

use crate::host::files::{self, Readers};

fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("hardware.json")
}

/// A missing file reads as an empty one. The error is the message of a finding.
pub fn load(state_dir: &Path, boot: Option<&BootId>) -> Result<HardwareFile, String> {
    let path = path(state_dir);
    let unusable = |cause: &dyn Display| {
        format!("cannot read {} ({cause}); run `agent accept` to replace it", path.display())
    };
    match files::if_present(fs::read(&path)) {
        Ok(Some(bytes)) => HardwareFile::parse(&bytes, boot).map_err(|error| unusable(&error)),
        Ok(None) => Ok(HardwareFile::default()),
        Err(error) => Err(unusable(&error)),
    }
}

pub fn save(file: &HardwareFile, state_dir: &Path) -> io::Result<()> {
    files::replace(&path(state_dir), &serde_json::to_vec_pretty(file)?, Readers::Anyone)
}
