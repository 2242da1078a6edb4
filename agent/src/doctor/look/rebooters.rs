//! Finds the traces of other rebooters on the host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nodekeeper_node::host::root::Root;
use nodekeeper_node::host::{Host, files};

use crate::doctor::rebooters::{Found, Place, Sign, TOOLS, Tool, Traces};

const UNIT_FOLDERS: [&str; 3] =
    ["/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system"];
const TARGETS: [&str; 3] = ["multi-user", "timers", "default"];

/// `None` if those of other users are hidden from us.
type Processes = Option<BTreeSet<String>>;

pub fn traces(host: &Host) -> Vec<Traces> {
    let processes = processes(host);
    let look = |tool| {
        // Under a root that is not there, every tool would seem to be absent.
        fs::read_dir(&host.root).map_err(|it| format!("{}: {it}", host.root.display()))?;
        find(tool, Root(&host.root), &processes).map_err(|error| error.to_string())
    };
    TOOLS.iter().map(|tool| Traces { tool, found: look(tool) }).collect()
}

fn processes(host: &Host) -> Processes {
    let name = |pid: u64| fs::read_to_string(host.procfs.join(format!("{pid}/comm"))).ok();
    let is_hidden = fs::read_dir(&host.procfs).is_err() || (host.is_real() && name(1).is_none());
    let names = files::numbered_entries(&host.procfs).into_iter().filter_map(name);
    (!is_hidden).then(|| names.map(|name| name.trim().to_owned()).collect())
}

fn find(tool: &Tool, root: Root, processes: &Processes) -> io::Result<Found> {
    let mut found = Found { signs: Vec::new(), settings: String::new() };
    for sign in tool.signs {
        let is_there = match (*sign, processes) {
            (Sign::Installed(program), _) => root.program(program)?.is_some(),
            (Sign::Enabled(unit), _) => is_enabled(root, unit)?,
            (Sign::Running(name), Some(running)) => running.contains(name),
            (Sign::Running(_), None) => return Err(io::Error::other("processes are hidden")),
        };
        found.signs.extend(is_there.then_some(*sign));
    }
    if !found.signs.is_empty() {
        for place in tool.settings {
            for file in files_of(root, place)? {
                found.settings += &(root.text(&file)? + "\n");
            }
        }
    }
    Ok(found)
}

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

fn files_of(root: Root, place: &Place) -> io::Result<Vec<PathBuf>> {
    let (folders, extensions) = match place {
        Place::File(path) => return Ok(vec![path.into()]),
        Place::DropIns { folders, extensions } => (folders, extensions),
    };
    let mut files = BTreeMap::new();
    for folder in folders.iter().map(Path::new) {
        for name in root.names(folder)? {
            let path = folder.join(&name);
            let is_backup = name.as_encoded_bytes().ends_with(b"~");
            if !is_backup && extensions.iter().any(|it| path.extension().unwrap_or_default() == *it)
            {
                files.insert(name, path);
            }
        }
    }
    Ok(files.into_values().collect())
}
