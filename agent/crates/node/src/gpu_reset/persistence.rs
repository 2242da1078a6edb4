//! Records the GPUs whose persistence mode a reset has switched off. If the reset is killed, the next
//! one switches it on again.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use nodekeeper_core::health::pci::PciAddress;
use serde::{Deserialize, Serialize};

use crate::host::files::{self, Readers};

pub const FILE: &str = "persistence-off.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    gpus: BTreeSet<PciAddress>,
}

/// A record that cannot be used lists no GPU, since it must not keep a broken GPU from its reset.
pub fn read(file: &Path) -> BTreeSet<PciAddress> {
    match serde_json::from_slice(&fs::read(file).unwrap_or_default()) {
        Ok(Record { version: VERSION, gpus }) => gpus,
        _ => BTreeSet::new(),
    }
}

pub fn write(file: &Path, gpus: &BTreeSet<PciAddress>) -> io::Result<()> {
    if let Some(folder) = file.parent() {
        files::make_durable_folder(folder, Readers::Anyone)?;
    }
    let record = Record { version: VERSION, gpus: gpus.clone() };
    files::replace(file, &serde_json::to_vec(&record)?, Readers::Anyone)
}

#[test]
fn the_first_version_is_read_and_written() {
    let stored = r#"{"version":1,"gpus":["0000:1a:00.0"]}"#;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(FILE);
    fs::write(&file, stored).unwrap();
    write(&file, &read(&file)).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), stored);
}
