//! Small readers for sysfs. Their errors name the path, ready for a finding.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::nic::counters::Counter;
use nodekeeper_core::health::unreadable::Unreadable;

use crate::host::files::if_present;

/// The contents of a file, without the white space around them.
pub fn value(path: &Path) -> Result<String, Unreadable> {
    let text = fs::read_to_string(path).map_err(|error| Unreadable::new(path, error))?;
    Ok(text.trim().to_owned())
}

/// A number such as `0x10de`.
pub fn hex(path: &Path) -> Result<u32, Unreadable> {
    let text = value(path)?;
    u32::from_str_radix(text.trim_start_matches("0x"), 16)
        .map_err(|_| Unreadable::new(path, format!("`{text}` is not a number")))
}

/// Parses a list of CPUs or NUMA nodes, such as `0-3,8`.
pub fn ranges(list: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').map(range).collect()
}

/// The name and path of each entry of a folder, sorted by name.
pub fn list(folder: &Path) -> Result<Vec<(String, PathBuf)>, Unreadable> {
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    let mut entries: Vec<_> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| entry.map(named)).collect())
        .map_err(|error| Unreadable::new(folder, error))?;
    entries.sort();
    Ok(entries)
}

/// The devices of a class or bus. The kernel creates that folder only with the first such driver,
/// so a missing one means no devices, provided that sysfs is mounted.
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

/// The counters of `table` that `folder` has. One that is missing, fails or says `N/A (no PMA)` is left
/// out. Were it taken as zero, its next value would look like growth.
pub fn counters(folder: &Path, table: &[Counter]) -> BTreeMap<String, u64> {
    let read = |counter: &Counter| {
        let text = value(&folder.join(counter.file)).ok()?;
        // In a PCIe error file, the total comes last.
        let count = text.split_whitespace().next_back()?.parse().ok()?;
        Some((counter.file.to_owned(), count))
    };
    table.iter().filter_map(read).collect()
}

/// The last component of a symbolic link's target.
pub fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

pub fn pci_device(sysfs: &Path, address: impl Display) -> PathBuf {
    sysfs.join(format!("bus/pci/devices/{address}"))
}

pub fn is_virtual_function(pci_device: &Path) -> bool {
    pci_device.join("physfn").is_symlink()
}

#[test]
fn a_list_of_cpus_has_ranges_and_single_ones() {
    assert_eq!(ranges("0-2,8,10-11"), Some(vec![0..=2, 8..=8, 10..=11]));
    assert_eq!(ranges(""), None);
}
