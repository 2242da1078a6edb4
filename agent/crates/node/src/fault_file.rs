//! Reads and writes `faults.json`, the fault record in the state folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::health::versioned::ParseError;
use nodekeeper_core::model::time::BootId;

use crate::host::clock;
use crate::host::files::{self, Readers};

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

/// What a prober starts with.
#[derive(Default)]
pub(crate) struct Loaded {
    pub record: FaultRecord,
    /// The message of a warning.
    pub problem: Option<String>,
    /// The file may hold faults that `record` lacks, so it must not be replaced.
    pub is_read_only: bool,
}

/// Never fails, since probing must go on. A corrupt file is moved aside only if `is_owner`, which
/// says that the caller holds the state folder's lock.
pub(crate) fn load(state_dir: &Path, boot: Option<&BootId>, is_owner: bool) -> Loaded {
    let unusable = match read(state_dir, boot) {
        Ok(record) => return Loaded { record, ..Loaded::default() },
        Err(unusable) => unusable,
    };
    let (outcome, is_read_only) = match unusable.cause {
        Cause::Invalid(ParseError::Corrupt(_)) if is_owner => match set_aside(&unusable.path) {
            Ok(aside) => (format!("it is now {}, and a new one has begun", aside.display()), false),
            Err(error) => (format!("nor can it be moved aside: {error}"), true),
        },
        Cause::Invalid(ParseError::Corrupt(_)) => {
            ("the daemon moves it aside when it starts".to_owned(), true)
        }
        Cause::Invalid(ParseError::TooNew { .. }) => {
            ("no fault is stored until the agent is upgraded again".to_owned(), true)
        }
        Cause::Unreadable(_) => {
            ("no fault is stored until the daemon starts and can read it".to_owned(), true)
        }
    };
    Loaded { problem: Some(format!("{unusable}; {outcome}")), is_read_only, ..Loaded::default() }
}

fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let now = clock::now().wall.strftime("%Y%m%dT%H%M%SZ");
    let aside = path.with_added_extension(format!("corrupt-{now}"));
    fs::rename(path, &aside)?;
    files::sync_parent(&aside)?;
    Ok(aside)
}

pub(crate) fn save(record: &FaultRecord, state_dir: &Path) -> io::Result<()> {
    files::replace(&path(state_dir), &serde_json::to_vec(record)?, Readers::Anyone)
}
