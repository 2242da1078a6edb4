//! Checks that no other user can write the config or the state folder. Whoever can write either one
//! can run anything as the daemon's user.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{Group, User, geteuid};
use nodekeeper_core::model::document::BadFile;

const STICKY: u32 = 0o1000;
const GROUP_WRITE: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;

/// Refuses `path` if another user could change it, or swap it through a folder above it.
pub fn require_ours(path: &Path) -> Result<(), BadFile> {
    let resolved = path.ancestors().find_map(|ancestor| fs::canonicalize(ancestor).ok());
    let exists = path.exists();
    // A symlink on the way is checked twice: in the folder that holds it, and where it leads.
    for route in [Some(path), resolved.as_deref()].into_iter().flatten() {
        for part in route.ancestors() {
            let Ok(metadata) = fs::metadata(part) else { continue };
            let role = if exists && part == route { Role::Target } else { Role::Ancestor };
            // Kubernetes mounts a ConfigMap with open permissions, but read-only.
            if let Some(fix) = fix_for_other_writers(&metadata, role)
                && !is_mounted_read_only(part)
            {
                let part = part.display();
                let cause = format!("other users can write to {part}; run `{fix} {part}`");
                return Err(BadFile::new(path, cause));
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The file or folder that must be trusted.
    Target,
    /// A folder above it.
    Ancestor,
}

/// The command that takes write access away from other users, if they have it.
fn fix_for_other_writers(metadata: &Metadata, role: Role) -> Option<String> {
    if ![0, geteuid().as_raw()].contains(&metadata.uid()) {
        return Some(format!("chown {}", geteuid()));
    }
    let mode = metadata.mode();
    // In a sticky folder such as /tmp, others can add entries but not replace ours.
    if mode & STICKY != 0 && role == Role::Ancestor {
        return None;
    }
    let others_can_write =
        mode & OTHERS_WRITE != 0 || (mode & GROUP_WRITE != 0 && !has_user_private_group(metadata));
    others_can_write.then(|| "chmod go-w".to_owned())
}

fn is_mounted_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|stat| stat.flags().contains(FsFlags::ST_RDONLY))
}

/// Many distributions give each user a group of one, and a umask that lets it write.
fn has_user_private_group(metadata: &Metadata) -> bool {
    match (User::from_uid(metadata.uid().into()), Group::from_gid(metadata.gid().into())) {
        (Ok(Some(user)), Ok(Some(group))) => {
            !user.uid.is_root() && user.name == group.name && group.mem.is_empty()
        }
        _ => false,
    }
}
