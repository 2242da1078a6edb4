//! Says who holds a file lock, so that a pod and a unit on one host can name each other.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Such as `process 812, in the unit nodekeeper.service`, if the kernel tells.
pub fn describe(file: &File, host_procfs: &Path) -> Option<String> {
    let inode = format!(":{}", file.metadata().ok()?.ino());
    // A pod that has its own process ids sees the host's only in the host's procfs.
    [host_procfs, "/proc".as_ref()].into_iter().find_map(|procfs| {
        let pid = holder(&fs::read_to_string(procfs.join("locks")).ok()?, &inode)?;
        let groups = fs::read_to_string(procfs.join(format!("{pid}/cgroup"))).unwrap_or_default();
        let place = place(&groups).map(|it| format!(", in {it}")).unwrap_or_default();
        Some(format!("process {pid}{place}"))
    })
}

fn holder(locks: &str, inode: &str) -> Option<u32> {
    locks.lines().find_map(|line| match *line.split_whitespace().collect::<Vec<_>>() {
        [_, "FLOCK", _, "WRITE", pid, id, ..] if id.ends_with(inode) => pid.parse().ok(),
        _ => None,
    })
}

/// The pod or the systemd service that a process's control groups show it to be in.
fn place(groups: &str) -> Option<String> {
    let folders = || groups.split(['/', '\n']);
    let pod = folders().find_map(|folder| {
        let uid = folder.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
        let is_uid = uid.len() >= 32 && uid.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        is_uid.then(|| format!("the pod with UID {uid}"))
    });
    pod.or_else(|| {
        let unit = folders().rfind(|it| it.ends_with(".service") && !it.starts_with("user@"))?;
        Some(format!("the unit {unit}"))
    })
}

#[cfg(test)]
mod tests {
    use super::place;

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
            assert_eq!(place(&groups), expected, "{groups}");
        }
    }
}
