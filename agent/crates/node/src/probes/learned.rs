use std::path::{Path, PathBuf};
use std::{fs, io};

use nodekeeper_core::health::learned::{Memory, VERSION};
use nodekeeper_core::model::time::BootId;

use crate::host::files::{self, Readers};

fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("hardware.json")
}

/// What belonged to an earlier boot is left out.
pub fn load(state_dir: &Path, boot: Option<&BootId>) -> Result<Memory, String> {
    let path = path(state_dir);
    let unusable = |cause: &dyn std::fmt::Display| {
        format!("cannot read {} ({cause}); `agent accept` starts it afresh", path.display())
    };
    let Some(bytes) = files::if_present(fs::read(&path)).map_err(|it| unusable(&it))? else {
        return Ok(Memory::default());
    };
    let mut memory: Memory = serde_json::from_slice(&bytes).map_err(|it| unusable(&it))?;
    if memory.version > VERSION {
        return Err(unusable(&"a newer agent wrote it"));
    }
    if memory.boot.as_ref() != boot {
        (memory.kernel_log, memory.learned.ecc_errors) = Default::default();
        for link in memory.learned.links.values_mut() {
            link.seen_this_boot = false;
        }
    }
    Ok(memory)
}

pub fn save(memory: &Memory, state_dir: &Path) -> io::Result<()> {
    files::replace(&path(state_dir), &serde_json::to_vec_pretty(memory)?, Readers::Anyone)
}
