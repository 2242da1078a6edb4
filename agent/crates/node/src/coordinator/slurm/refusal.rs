//! The record that our Prolog refused a job when it could not drain the node first.
//!
//! Slurm then drains the node under its own reason, as it does for a site's Prolog. Only this file
//! shows that the drain is ours. It is not in the journal, which the daemon alone may write.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::host::files;

pub struct Refusal {
    path: PathBuf,
}

impl Refusal {
    pub fn in_folder(state_dir: &Path) -> Self {
        Self { path: state_dir.join("prolog-refused") }
    }

    /// The file is empty, so the Prologs of several jobs can make it at once.
    pub fn record(&self) -> io::Result<()> {
        files::write_private(&self.path, b"")?;
        files::sync_parent(&self.path)
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.path.exists()
    }

    pub(super) fn forget(&self) {
        if let Err(error) = files::if_present(fs::remove_file(&self.path)) {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}
