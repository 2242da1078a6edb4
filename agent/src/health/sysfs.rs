//! Small readers for sysfs. Their errors are text, ready for a finding.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::host::files::if_present;

/// Something that a probe needed and could not read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    pub device: Option<String>,
    pub cause: String,
}

impl Unreadable {
    pub fn new(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self { device: None, cause: format!("cannot read {}: {cause}", path.display()) }
    }

    pub fn on(self, device: &impl ToString) -> Self {
        Self { device: Some(device.to_string()), ..self }
    }

    pub fn finding(&self, check: &str) -> super::Finding {
        super::Finding {
            device: self.device.clone(),
            ..super::Finding::unknown(check, &self.cause)
        }
    }
}

pub fn value(path: &Path) -> Result<String, Unreadable> {
    let text = fs::read_to_string(path).map_err(|error| Unreadable::new(path, error))?;
    Ok(text.trim().to_owned())
}

/// The entries of a folder, by name.
pub fn list(folder: &Path) -> Result<Vec<(String, PathBuf)>, Unreadable> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    let mut entries: Vec<_> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| entry.map(named)).collect())
        .map_err(|error| Unreadable::new(folder, error))?;
    entries.sort();
    Ok(entries)
}

/// The devices of a class or bus. The kernel makes the folder only once it has such a thing.
pub fn devices(sysfs: &Path, class: &str) -> Result<Vec<(String, PathBuf)>, Unreadable> {
    if !["bus", "class", "devices"].iter().any(|top| sysfs.join(top).is_dir()) {
        return Err(Unreadable::new(sysfs, "no sysfs is mounted there"));
    }
    let folder = sysfs.join(class);
    match if_present(fs::symlink_metadata(&folder)) {
        Ok(None) => Ok(Vec::new()),
        _ => list(&folder),
    }
}

/// The last part of where a link points.
pub fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

pub fn is_virtual_function(pci_device: &Path) -> bool {
    pci_device.join("physfn").is_symlink()
}
