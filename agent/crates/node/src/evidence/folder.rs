//! The evidence on disk: `evidence/N.json` in the state folder. A file is written once, and whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nodekeeper_core::evidence::retention::{self, Stored};
use nodekeeper_core::evidence::{Evidence, Label};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::host::files::{self, Readers};
use crate::store::Versioned;

const VERSION: u32 = 1;
/// Evidence that is larger is stored without its readings. The rest is bounded where it is gathered.
const MAX_BYTES: usize = 256 << 10;
/// The last of the disk is left for the journal, without which no repair can start.
const MIN_FREE_MIB: u64 = 4;

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(state_dir: &Path) -> Self {
        Self(state_dir.join("evidence"))
    }

    fn path(&self, number: u64) -> PathBuf {
        self.0.join(format!("{number}.json"))
    }

    /// Stores `evidence`, and only then deletes what is over the limits.
    pub fn add(&self, mut evidence: Evidence) -> anyhow::Result<()> {
        let has_room = files::free_mib(&self.0).is_none_or(|free| free >= MIN_FREE_MIB);
        ensure!(has_room, "less than {MIN_FREE_MIB} MiB is free for {}", self.0.display());
        let encode = |content: &_| serde_json::to_vec(&Versioned { version: VERSION, content });
        let mut bytes = encode(&evidence)?;
        if bytes.len() > MAX_BYTES {
            evidence.readings = None;
            bytes = encode(&evidence)?;
        }
        drop(evidence);
        self.write(&bytes).with_context(|| format!("cannot write to {}", self.0.display()))
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        files::make_durable_folder(&self.0, Readers::Nobody)?;
        // The daemon and `agent reset-gpu` must not pick the same number.
        let lock = File::open(&self.0)?;
        lock.lock()?;
        let last = files::numbered_entries(&self.0).pop().unwrap_or_default();
        files::replace(&self.path(last.saturating_add(1)), bytes, Readers::Nobody)?;

        // A file that this agent cannot read may be a newer agent's, and is left alone.
        let stored = |number| {
            let label = self.label(number)?;
            Some(Stored { number, boot: label.boot_id, rank: label.subject.rank })
        };
        let stored: Vec<_> =
            files::numbered_entries(&self.0).into_iter().filter_map(stored).collect();
        let mut surplus = retention::surplus(&stored).into_iter();
        surplus.try_for_each(|number| fs::remove_file(self.path(number)))
    }

    pub fn latest_label(&self) -> Option<Label> {
        self.label(files::numbered_entries(&self.0).pop()?)
    }

    fn label(&self, number: u64) -> Option<Label> {
        #[derive(Deserialize)]
        struct Labelled {
            label: Label,
        }
        Some(self.read::<Labelled>(number).ok()?.label)
    }

    /// Each file by its number, oldest first.
    pub fn read_all(&self) -> anyhow::Result<Vec<(u64, anyhow::Result<Evidence>)>> {
        files::if_present(fs::read_dir(&self.0))
            .with_context(|| format!("cannot read {}", self.0.display()))?;
        let numbers = files::numbered_entries(&self.0).into_iter();
        Ok(numbers.map(|number| (number, self.read(number))).collect())
    }

    fn read<T: DeserializeOwned>(&self, number: u64) -> anyhow::Result<T> {
        let path = self.path(number);
        let read = || {
            let bytes = fs::read(&path)?;
            let version = decode::<Header>(&bytes)?.version;
            ensure!(version <= VERSION, "it has version {version}, which needs a newer agent");
            decode(&bytes)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// Serde's own message may quote a value, and this one may go into a report.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        anyhow::anyhow!("it is corrupt at line {}, column {}", error.line(), error.column())
    })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use nodekeeper_core::evidence::{Occasion, Subject};
    use nodekeeper_core::health::custom::Outcome;
    use nodekeeper_core::health::facts::Facts;
    use nodekeeper_core::health::kernel_log::excerpt::Line;
    use nodekeeper_core::health::settings::HealthSettings;
    use nodekeeper_core::health::snapshot::Snapshot;
    use nodekeeper_core::model::time::BootId;

    use super::*;

    fn evidence(facts: Facts) -> Evidence {
        Evidence {
            label: Label {
                at: Timestamp::UNIX_EPOCH,
                boot_id: BootId("a".into()),
                occasion: Occasion::FaultBegan,
                subject: Subject::default(),
            },
            kernel_lines: vec![Line { sequence: 1, micros: 2, text: "NVRM: Xid".into() }],
            readings: Some(Snapshot::new(facts, HealthSettings::default())),
        }
    }

    #[test]
    fn a_corrupt_file_a_newer_one_and_a_half_written_one_do_not_stop_saving_or_pruning() {
        let state_dir = tempfile::tempdir().unwrap();
        let folder = Folder::of(state_dir.path());
        fs::create_dir(&folder.0).unwrap();
        let files = [("1.json", "{"), ("2.json", r#"{"version": 2}"#), ("3.json.new", "{")];
        for (name, contents) in files {
            fs::write(folder.0.join(name), contents).unwrap();
        }
        for _ in 0..8 {
            folder.add(evidence(Facts::default())).unwrap();
        }
        let all = folder.read_all().unwrap();
        assert_eq!(all.iter().map(|file| file.0).collect::<Vec<_>>(), [1, 2, 3, 4, 5, 8, 9, 10]);
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), all.len());
        let errors = all.iter().filter_map(|(_, read)| read.as_ref().err());
        assert_eq!(
            errors.map(|error| error.root_cause().to_string()).collect::<Vec<_>>(),
            ["it is corrupt at line 1, column 1", "it has version 2, which needs a newer agent"]
        );
    }

    #[test]
    fn readings_that_are_too_large_are_dropped_and_the_lines_are_kept() {
        let state_dir = tempfile::tempdir().unwrap();
        let folder = Folder::of(state_dir.path());
        let mut facts = Facts::default();
        facts.custom.insert("long".into(), Outcome::Unknown("x".repeat(MAX_BYTES)));
        folder.add(evidence(facts)).unwrap();
        let stored: Evidence = folder.read(1).unwrap();
        assert!(stored.readings.is_none());
        assert_eq!(stored.kernel_lines[0].text, "NVRM: Xid");
    }
}
