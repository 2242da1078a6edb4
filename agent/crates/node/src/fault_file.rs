//! Reads and writes `faults.json`, the fault record in the state folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nodekeeper_core::health::faults::record::{FaultRecord, ParseError};
use nodekeeper_core::model::time::BootId;

use crate::host::{clock, files};

#[derive(Debug, thiserror::Error)]
#[error("cannot read the fault record {}: {cause}", path.display())]
pub struct Unusable {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Unreadable(io::Error),
    #[error(transparent)]
    Invalid(ParseError),
}

fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("faults.json")
}

/// The record as it stands in `boot`. A missing file reads as an empty one. This needs neither root
/// nor the lock.
pub fn read(state_dir: &Path, boot: Option<&BootId>) -> Result<FaultRecord, Unusable> {
    let path = path(state_dir);
    let parsed = match files::if_present(fs::read(&path)) {
        Ok(Some(bytes)) => FaultRecord::parse(&bytes).map_err(Cause::Invalid),
        Ok(None) => Ok(FaultRecord::default()),
        Err(error) => Err(Cause::Unreadable(error)),
    };
    let mut record = parsed.map_err(|cause| Unusable { path, cause })?;
    if let Some(boot) = boot {
        record.end_earlier_boots(boot, clock::now());
    }
    Ok(record)
}
