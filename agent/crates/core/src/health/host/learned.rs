//! What the host has been seen to have, and which of its faults an operator has accepted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::facts::{HostFacts, MemorySize, Source};
use crate::health::WHOLE_NODE;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LearnedHost {
    /// The most memory that the host has had.
    pub(super) memory: Option<MemorySize>,
    /// The physical drives.
    drives: Vec<LearnedDrive>,
    pub(super) this_boot: ThisBoot,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LearnedDrive {
    /// The PCI address that it last had.
    pub device: String,
    serial: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ThisBoot {
    /// The sources whose loss makes the verdict `unknown`.
    pub sources: BTreeSet<Source>,
    /// Each memory controller's count of uncorrected errors when it was first read.
    pub uncorrected_at_first: BTreeMap<String, u64>,
    /// The levels that were accepted, by device and name.
    accepted: BTreeMap<String, BTreeMap<String, u64>>,
}

impl LearnedHost {
    pub(crate) fn learn(&mut self, facts: &HostFacts) {
        if let Some(memory) = facts.memory {
            self.learn_memory(memory.size);
        }
        self.learn_drives(facts);

        let this_boot = &mut self.this_boot;
        let was_read = |source: &Source| !facts.unread.contains_key(source);
        this_boot.sources.extend(facts.vital_sources().filter(was_read));
        for (name, controller) in &facts.memory_controllers {
            let count = controller.errors.uncorrected;
            let at_first = this_boot.uncorrected_at_first.entry(name.clone()).or_insert(count);
            // A write to `reset_counters`, or a reload of the driver, starts the count again.
            *at_first = count.min(*at_first);
        }
        if facts.unread.is_empty() {
            this_boot.lower_accepted_levels(facts);
        }
    }

    fn learn_memory(&mut self, size: MemorySize) {
        // The two kinds of size cannot be compared, and the installed one is the better.
        let rank = |size: MemorySize| (size.is_installed, size.mib);
        if self.memory.is_none_or(|learned| rank(size) >= rank(learned)) {
            self.memory = Some(size);
        }
    }

    /// A new drive takes the place of a missing one, by preference at its own address, so that a
    /// replacement needs no `agent accept`.
    fn learn_drives(&mut self, facts: &HostFacts) {
        for drive in facts.drives.iter().filter(|drive| !drive.is_virtual) {
            let Some(serial) = &drive.serial else { continue };
            let seen = LearnedDrive { device: drive.device.clone(), serial: Some(serial.clone()) };
            let replaced = self.drives.iter_mut().filter_map(|old| {
                let is_same = old.serial == seen.serial;
                // Both controllers of a dual-port drive have its serial number.
                let is_free = (is_same && !old.is_still_in_place(facts))
                    || *old == seen
                    || old.is_missing(facts);
                is_free.then_some(((is_same, old.device == seen.device), old))
            });
            match replaced.max_by_key(|(likeness, _)| *likeness) {
                Some((_, old)) => *old = seen,
                None => self.drives.push(seen),
            }
        }
    }

    pub(super) fn missing_drives<'a>(
        &'a self,
        facts: &'a HostFacts,
    ) -> impl Iterator<Item = &'a LearnedDrive> {
        self.drives.iter().filter(|drive| drive.is_missing(facts))
    }

    /// Whether a fault is worse than when it was last accepted. See [`HostFacts::levels`].
    pub(super) fn is_unaccepted(&self, device: &str, name: &str, level: u64) -> bool {
        let accepted = self.this_boot.accepted.get(device).and_then(|levels| levels.get(name));
        level > accepted.copied().unwrap_or(0)
    }

    /// `agent accept`. `is_selected` picks devices by what findings call them, or [`WHOLE_NODE`].
    pub(crate) fn accept(&mut self, facts: &HostFacts, is_selected: impl Fn(&str) -> bool) {
        if is_selected(WHOLE_NODE) {
            self.memory = None;
            self.this_boot.sources.clear();
        }
        self.drives.retain(|drive| !is_selected(&drive.device));
        self.this_boot.uncorrected_at_first.retain(|name, _| !is_selected(name));
        for (device, name, level) in facts.levels() {
            if is_selected(device) {
                let levels = self.this_boot.accepted.entry(device.to_owned()).or_default();
                levels.insert(name.to_owned(), level);
            }
        }
    }

    /// Drops what holds for only one boot.
    pub(crate) fn start_new_boot(&mut self) {
        self.this_boot = ThisBoot::default();
    }

    /// What findings call each device, with another name by which an operator may know it.
    pub(crate) fn devices(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let drives = self.drives.iter().map(|drive| (&*drive.device, drive.serial.as_deref()));
        drives.chain(self.this_boot.uncorrected_at_first.keys().map(|name| (name.as_str(), None)))
    }

    /// The PCI address and the serial number of each drive that has one.
    pub(crate) fn drive_serials(&self) -> impl Iterator<Item = (&str, &str)> {
        self.drives.iter().filter_map(|drive| Some((&*drive.device, drive.serial.as_deref()?)))
    }

    /// Returns each serial number with its drive's PCI address.
    pub(crate) fn remove_serial_numbers(&mut self) -> Vec<(String, String)> {
        let drives = self.drives.iter_mut();
        drives.filter_map(|drive| Some((drive.serial.take()?, drive.device.clone()))).collect()
    }
}

impl LearnedDrive {
    fn is_still_in_place(&self, facts: &HostFacts) -> bool {
        facts.drives.iter().any(|drive| drive.device == self.device && drive.serial == self.serial)
    }

    fn is_missing(&self, facts: &HostFacts) -> bool {
        // A controller that is still starting has no serial number, nor has an anonymised one.
        let is_present = facts.drives.iter().any(|drive| match &drive.serial {
            Some(_) => drive.serial == self.serial,
            None => drive.device == self.device,
        });
        !is_present && !facts.lent_drives.contains(&self.device)
    }
}

impl ThisBoot {
    /// An acceptance ends with its fault, so that the fault is reported if it comes back.
    fn lower_accepted_levels(&mut self, facts: &HostFacts) {
        let levels = facts.levels();
        self.accepted.retain(|device, accepted| {
            accepted.retain(|name, level| {
                let now = levels.iter().find(|now| now.0 == device && now.1 == name);
                *level = now.map_or(0, |(_, _, now)| *now).min(*level);
                *level > 0
            });
            !accepted.is_empty()
        });
    }
}
