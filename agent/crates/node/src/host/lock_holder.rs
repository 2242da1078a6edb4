//! Says who holds a file lock, so that a pod and a unit on one host can name each other.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs_core::{FromRead, LockKind, LockType, Locks, ProcessCGroups};

/// Describes the holder of the lock on `file`, such as `process 812, in the unit nodekeeper.service`.
pub fn describe(file: &File, host_procfs: &Path) -> Option<String> {
    let inode = file.metadata().ok()?.ino();
    // A pod that has its own process ids sees the host's only in the host's procfs.
    [host_procfs, "/proc".as_ref()].into_iter().find_map(|procfs| describe_in(procfs, inode))
}

fn describe_in(procfs: &Path, inode: u64) -> Option<String> {
    let Locks(locks) = Locks::from_file(procfs.join("locks")).ok()?;
    // The kernel lists the holder of a lock before any process that waits for it.
    let lock = locks.iter().find(|lock| {
        lock.inode == inode
            && lock.lock_type == LockType::FLock
            && matches!(lock.kind, LockKind::Write)
    })?;
    let pid = lock.pid?;
    let cgroups = ProcessCGroups::from_file(procfs.join(format!("{pid}/cgroup")));
    Some(match cgroups.ok().as_ref().and_then(pod_or_unit) {
        Some(owner) => format!("process {pid}, in {owner}"),
        None => format!("process {pid}"),
    })
}

/// The pod or the systemd service that a process's control groups show it to be in.
fn pod_or_unit(cgroups: &ProcessCGroups) -> Option<String> {
    let mut names = cgroups.0.iter().flat_map(|cgroup| cgroup.pathname.split('/'));
    if let Some(uid) = names.clone().find_map(pod_uid) {
        return Some(format!("the pod with UID {uid}"));
    }
    let unit = names.rfind(|name| name.ends_with(".service") && !name.starts_with("user@"))?;
    Some(format!("the unit {unit}"))
}

/// The kubelet names a pod's control group `podUID`, or under systemd `kubepods-...-podUID.slice`.
fn pod_uid(cgroup_name: &str) -> Option<String> {
    let (_, uid) = cgroup_name.trim_end_matches(".slice").rsplit_once("pod")?;
    let uid = uid.replace('_', "-");
    let is_uid = uid.len() >= 32 && uid.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    is_uid.then_some(uid)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_holder_is_told_from_a_waiter_and_from_other_locks() {
        let procfs = tempfile::tempdir().unwrap();
        let locks = "1: POSIX  ADVISORY  WRITE 5 fd:00:77 0 EOF\n\
                     2: FLOCK  ADVISORY  WRITE 6 fd:00:177 0 EOF\n\
                     3: FLOCK  ADVISORY  WRITE 7 fd:00:77 0 EOF\n\
                     3: -> FLOCK  ADVISORY  WRITE 8 fd:00:77 0 EOF\n";
        fs::write(procfs.path().join("locks"), locks).unwrap();
        assert_eq!(describe_in(procfs.path(), 77).unwrap(), "process 7");
        assert_eq!(describe_in(procfs.path(), 78), None);
    }

    #[test]
    fn a_control_group_names_its_pod_or_unit() {
        let uid = "0b2c5a1e-7d11-4f6a-9c3e-5d8f21a4b6c7";
        let pod = Some(format!("the pod with UID {uid}"));
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (groups, expected) in [
            (format!("0::/kubepods.slice/{slice}/cri-containerd-1f.scope\n"), pod.clone()),
            (format!("4:memory:/kubepods/burstable/pod{uid}/1f\n0::/\n"), pod),
            ("0::/system.slice/podman.service\n".into(), Some("the unit podman.service".into())),
            ("0::/user.slice/user@1000.service/app.slice/term.scope\n".into(), None),
        ] {
            let cgroups = ProcessCGroups::from_read(groups.as_bytes()).unwrap();
            assert_eq!(pod_or_unit(&cgroups), expected, "{groups}");
        }
    }
}
