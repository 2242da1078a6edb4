//! What the probes read, as a file that gives the same verdict on any machine.

use serde::{Deserialize, Serialize};

use super::facts::Facts;
use super::judge::judge;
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
        // Their outcomes are among the facts, and their arguments may be secret.
        settings.custom.clear();
        Self { snapshot_version: VERSION, settings, facts }
    }

    pub fn parse(source: &Source) -> Result<Self, BadFile> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            snapshot_version: u32,
        }

        if source.documents::<Header>()?.iter().any(|it| it.snapshot_version > VERSION) {
            return Err(source.error("a newer agent wrote this snapshot"));
        }
        source.documents()?.pop().ok_or_else(|| source.error("the file holds no snapshot"))
    }

    /// Leaves out whatever identifies one particular device.
    pub fn anonymise(&mut self) {
        let uuids = self
            .facts
            .learned
            .gpus
            .iter_mut()
            .filter_map(|(pci, gpu)| Some((gpu.uuid.take()?, pci.to_string())));
        self.settings.rename_devices(&uuids.collect());
        self.facts.gpu.forget_identifiers();
    }

    pub fn judge(&self) -> Health {
        judge(&self.facts, &self.settings).0
    }
}
