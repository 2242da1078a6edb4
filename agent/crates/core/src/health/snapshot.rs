//! What the probes read, as a file that gives the same verdict on any machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::evaluate::{Evaluation, evaluate, node_settings};
use super::facts::Facts;
use super::faults::part::Part;
use super::faults::parts::Parts;
use super::settings::HealthSettings;
use super::summary::Health;
use crate::model::document::{BadFile, Source};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    snapshot_version: u32,
    #[serde(default)]
    settings: HealthSettings,
    facts: Facts,
}

impl Snapshot {
    pub fn new(facts: Facts, mut settings: HealthSettings) -> Self {
        // A custom check's arguments may be secret, and its outcome is already among the facts.
        settings.custom.clear();
        Self { snapshot_version: VERSION, settings, facts }
    }

    pub fn parse(source: &Source) -> Result<Self, BadFile> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            snapshot_version: u32,
        }

        // The version is read first, since a newer snapshot may not parse at all.
        if source.documents::<Header>()?.iter().any(|header| header.snapshot_version > VERSION) {
            return Err(source.error("a newer agent wrote this snapshot"));
        }
        source.documents()?.pop().ok_or_else(|| source.error("the file holds no snapshot"))
    }

    /// Removes UUIDs, GUIDs, MAC addresses and serial numbers. Where the settings ignore a GPU or
    /// a drive by its id, its PCI address takes that place, so the verdict stays the same.
    pub fn anonymise(&mut self) {
        let mut address_by_uuid = BTreeMap::new();
        for (pci, gpu) in &mut self.facts.learned.gpus {
            gpu.serial = None;
            if let Some(uuid) = gpu.uuid.take() {
                address_by_uuid.insert(uuid, pci.to_string());
            }
        }
        self.settings.rename_ignored_devices(&address_by_uuid);
        self.facts.gpu.remove_ids();
        self.facts.amd.remove_ids();
        self.facts.links.remove_ids();
        for link in self.facts.learned.links.values_mut() {
            (link.id, link.serial) = (None, None);
        }
        let mut address_by_serial = BTreeMap::from_iter(self.facts.host.remove_serial_numbers());
        address_by_serial.extend(self.facts.learned.host.remove_serial_numbers());
        self.settings.rename_ignored_devices(&address_by_serial);
    }

    pub(crate) fn facts_mut(&mut self) -> &mut Facts {
        &mut self.facts
    }

    /// The part that was last known at each address, by what findings call the device.
    pub fn parts(&self) -> BTreeMap<String, Part> {
        Parts::of(&self.facts).into_map()
    }

    pub fn health(&self) -> Health {
        self.evaluate().health
    }

    pub fn evaluate(&self) -> Evaluation {
        let mut facts = self.facts.clone();
        let expect = node_settings(&facts, &self.settings).expect();
        facts.learned.prune(&expect, &facts.gpu);
        evaluate(&facts, &self.settings)
    }
}
