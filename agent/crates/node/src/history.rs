//! The history on disk: one line of JSON for each event, in two files of bounded size.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nodekeeper_core::job::event::Event;

use crate::host::files;

/// The size at which the current file becomes the older one.
const MAX_BYTES: u64 = 1 << 20;

/// The older file, then the current one.
fn paths(state_dir: &Path) -> [PathBuf; 2] {
    ["history.1.jsonl", "history.jsonl"].map(|name| state_dir.join(name))
}

pub fn append(state_dir: &Path, event: &Event) -> io::Result<()> {
    let [older, current] = paths(state_dir);
    let mut file = files::private().read(true).append(true).open(&current)?;
    let size = file.metadata()?.len();
    // A crash may have left half a line, which must not swallow this one.
    let mut last = [b'\n'];
    file.read_at(&mut last, size.saturating_sub(1))?;
    let lead = if last == *b"\n" { "" } else { "\n" };
    file.write_all(format!("{lead}{}\n", serde_json::to_string(event)?).as_bytes())?;
    file.sync_data()?;
    if size > MAX_BYTES { fs::rename(current, older) } else { Ok(()) }
}

/// Oldest first. Lines that a crash cut short are left out.
pub fn read(state_dir: &Path) -> io::Result<Vec<Event>> {
    let mut events = Vec::new();
    for path in paths(state_dir) {
        let bytes = files::if_present(fs::read(path))?.unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n');
        events.extend(lines.filter_map(|line| serde_json::from_slice::<Event>(line).ok()));
    }
    Ok(events)
}
