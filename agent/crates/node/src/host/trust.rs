//! Whoever can write the config or the state folder can run anything as the daemon's user.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{Group, User, geteuid};
use nodekeeper_core::model::document::BadFile;

const STICKY: u32 = 0o1000;

/// Refuses `path` if another user could change it, or swap it through a folder above it.
pub fn require_ours(path: &Path) -> Result<(), BadFile> {
    let real = path.ancestors().find_map(|known| fs::canonicalize(known).ok());
    let exists = path.exists();
    // A link on the way counts twice: where it stands, and where it leads.
    for route in [Some(path), real.as_deref()].into_iter().flatten() {
        for part in route.ancestors() {
            let Ok(metadata) = fs::metadata(part) else { continue };
            if let Some(remedy) = exposure(part, &metadata, exists && part == route) {
                let part = part.display();
                return Err(BadFile::new(
                    path,
                    format!("other users can write to {part}; run `{remedy} {part}`"),
                ));
            }
        }
    }
    Ok(())
}

fn exposure(path: &Path, metadata: &Metadata, is_target: bool) -> Option<String> {
    let mode = metadata.mode();
    // In a sticky folder such as /tmp, others can add entries but not replace ours.
    let guarded = mode & STICKY != 0 && !is_target;
    let open = mode & 0o002 != 0 || (mode & 0o020 != 0 && !is_owners_own_group(metadata));
    let remedy = if ![0, geteuid().as_raw()].contains(&metadata.uid()) {
        format!("chown {}", geteuid())
    } else if open && !guarded {
        "chmod go-w".to_owned()
    } else {
        return None;
    };
    // Kubernetes mounts a ConfigMap with open permissions, but read-only.
    let read_only = statvfs(path).is_ok_and(|stat| stat.flags().contains(FsFlags::ST_RDONLY));
    (!read_only).then_some(remedy)
}

/// Many distributions give each user a group of one, and a umask that lets it write.
fn is_owners_own_group(metadata: &Metadata) -> bool {
    match (User::from_uid(metadata.uid().into()), Group::from_gid(metadata.gid().into())) {
        (Ok(Some(user)), Ok(Some(group))) => {
            !user.uid.is_root() && user.name == group.name && group.mem.is_empty()
        }
        _ => false,
    }
}
