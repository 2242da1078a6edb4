//! Small readers for sysfs. Their errors are text, ready for a finding.

use std::fs;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::unreadable::Unreadable;

use crate::host::files::if_present;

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
