//! Searches the host for the other programs that reboot it, and reads their settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nodekeeper_node::host::root::Root;
use nodekeeper_node::host::{Host, files};

use super::rebooters::{Evidence, Found, Search, SettingsSource, TOOLS, Tool};

const UNIT_FOLDERS: [&str; 3] =
    ["/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system"];
const TARGETS: [&str; 3] = ["multi-user", "timers", "default"];

/// The names of all running processes, or `None` if those of other users are hidden from us.
type Processes = Option<BTreeSet<String>>;

pub fn search(host: &Host) -> Vec<Search> {
    let processes = processes(host);
    let search_for = |tool| {
        // Under a root that is not there, every tool would seem to be absent.
        fs::read_dir(&host.root).map_err(|error| format!("{}: {error}", host.root.display()))?;
        find(tool, Root(&host.root), &processes).map_err(|error| error.to_string())
    };
    TOOLS.iter().map(|tool| Search { tool, found: search_for(tool) }).collect()
}

fn processes(host: &Host) -> Processes {
    let name = |pid: u64| fs::read_to_string(host.procfs.join(format!("{pid}/comm"))).ok();
    let is_hidden = fs::read_dir(&host.procfs).is_err() || (host.is_real() && name(1).is_none());
    if is_hidden {
        return None;
    }
    let names = files::numbered_entries(&host.procfs).into_iter().filter_map(name);
    Some(names.map(|name| name.trim().to_owned()).collect())
}

fn find(tool: &Tool, root: Root, processes: &Processes) -> io::Result<Found> {
    let mut found = Found { evidence: Vec::new(), settings: String::new() };
    for evidence in tool.evidence {
        let is_there = match (*evidence, processes) {
            (Evidence::Installed(program), _) => root.program(program)?.is_some(),
            (Evidence::Enabled(unit), _) => is_enabled(root, unit)?,
            (Evidence::Running(name), Some(running)) => running.contains(name),
            (Evidence::Running(_), None) => return Err(io::Error::other("processes are hidden")),
        };
        if is_there {
            found.evidence.push(*evidence);
        }
    }
    if !found.evidence.is_empty() {
        for source in tool.settings {
            for file in files_of(root, source)? {
                found.settings += &(root.text(&file)? + "\n");
            }
        }
    }
    Ok(found)
}

/// Whether one of the usual targets wants `unit`, and it is not masked.
fn is_enabled(root: Root, unit: &str) -> io::Result<bool> {
    let mut is_wanted = false;
    for folder in UNIT_FOLDERS.map(Path::new) {
        if root.leads_to_null(&folder.join(unit)) {
            return Ok(false);
        }
        for target in TARGETS {
            let wanted = root.names(&folder.join(format!("{target}.target.wants")))?;
            is_wanted |= wanted.iter().any(|name| name == unit);
        }
    }
    Ok(is_wanted)
}

fn files_of(root: Root, source: &SettingsSource) -> io::Result<Vec<PathBuf>> {
    let (folders, extensions) = match source {
        SettingsSource::File(path) => return Ok(vec![path.into()]),
        SettingsSource::DropIns { folders, extensions } => (folders, extensions),
    };
    let mut files = BTreeMap::new();
    for folder in folders.iter().map(Path::new) {
        for name in root.names(folder)? {
            let path = folder.join(&name);
            let is_backup = name.as_encoded_bytes().ends_with(b"~");
            let extension = path.extension().unwrap_or_default();
            if !is_backup && extensions.iter().any(|wanted| extension == *wanted) {
                files.insert(name, path);
            }
        }
    }
    Ok(files.into_values().collect())
}
