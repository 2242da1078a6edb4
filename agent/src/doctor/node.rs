//! Judges one node's set-up. Pure.

use std::io;
use std::path::PathBuf;

use nodekeeper_core::health::summary::Health;
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::finding::{Action, Finding, Severity};
use nodekeeper_core::text::count;
use nodekeeper_node::store::Unusable;

use super::slurm::{self, SlurmFacts};
use super::{AS_ROOT, Row, rebooters};
use crate::config::Config;
use crate::daemon::status::Status;

pub struct Facts {
    /// `None` if nothing listens on the socket.
    pub(super) daemon: Option<Result<Status, String>>,
    pub(super) health: Health,
    /// The probe ran without root, so the daemon may see what it was denied.
    pub(super) is_unprivileged: bool,
    pub(super) state_dir: PathBuf,
    pub(super) state_is_volatile: bool,
    pub(super) journal: Result<(), Unusable>,
    pub(super) reboot_program: io::Result<Option<PathBuf>>,
    pub(super) rebooters: Vec<rebooters::Traces>,
    pub(super) slurm: Option<SlurmFacts>,
}

pub fn judge(config: &Config, facts: &Facts) -> Vec<Row> {
    let mut rows = vec![
        daemon(config, facts),
        nvml(&facts.health, facts.is_unprivileged),
        kernel_log(config, facts),
        state_folder(config, facts),
        journal(&facts.journal),
    ];
    // A node that is only watched is rebooted by others, as it should be.
    if config.maintenance.enabled {
        rows.push(reboot_command(config, facts));
        rows.extend(rebooters::judge(&facts.rebooters));
    }
    rows.extend(facts.slurm.iter().flat_map(|it| slurm::judge(&config.node_name, it)));
    rows
}

fn daemon(config: &Config, facts: &Facts) -> Row {
    const CHECK: &str = "daemon";
    match &facts.daemon {
        None => Row::problem(
            CHECK,
            format!("no daemon can be reached on {}", config.paths.socket.display()),
            "run `systemctl enable --now nodekeeper`, or `agent run` with this config",
        ),
        Some(Err(cause)) => {
            Row::problem(CHECK, cause, "read its log, then restart it; running steps live on")
        }
        Some(Ok(status)) => match status.cluster.as_ref().and_then(|it| it.error.as_ref()) {
            None => Row::ok(CHECK, "running"),
            Some(error) => Row::problem(
                CHECK,
                format!("running, but out of touch with its cluster: {error}"),
                "check `kubernetes.kubeconfig`, and run `agent doctor --cluster`",
            ),
        },
    }
}

fn is_denial(finding: &Finding) -> bool {
    ["denied", "not permitted"].iter().any(|words| finding.message.contains(words))
}

fn nvml(health: &Health, is_unprivileged: bool) -> Row {
    const CHECK: &str = "nvml";
    let find = |checks: &[Check]| health.findings.iter().find(|it| checks.contains(&it.check));
    // A fault of one GPU is the hardware's, and `agent check` reports it.
    let is_of_nvml = |it: &&Finding| match it.check {
        Check::GpuDriver | Check::GpuHung => true,
        Check::GpuUnreadable | Check::GpuLost | Check::GpuFault | Check::GpuResetRequired => {
            it.device.is_none()
        }
        _ => false,
    };
    if let Some(fault) = health.findings.iter().find(is_of_nvml) {
        let mend = match fault.action {
            _ if is_unprivileged && is_denial(fault) => return Row::unseen(CHECK, fault, AS_ROOT),
            _ if is_denial(fault) => "let the agent open /dev/nvidia*; a pod must be privileged",
            Action::Reboot | Action::ResetGpu => "drain the node and reboot it",
            _ => {
                "install and load the NVIDIA driver; if its library is in an unusual place, set \
                 `health.nvmlLibrary`"
            }
        };
        return Row::problem(CHECK, fault.to_string(), mend);
    }
    if let Some(paused) = find(&[Check::GpuPaused]) {
        return Row::unseen(CHECK, paused, "look again once the job is done");
    }
    match (&health.driver_version, find(&[Check::GpuPci]), find(&[Check::GpuNone])) {
        (_, _, Some(none)) => Row::ok(CHECK, &none.message),
        (Some(version), ..) => {
            Row::ok(CHECK, format!("driver {version}, {}", count(health.gpus.len(), "GPU")))
        }
        (None, Some(bus), _) => Row::unseen(CHECK, bus, "check `host.sysfs`"),
        (None, None, _) => Row::ok(CHECK, "the health checks report no fault in NVML"),
    }
}

fn kernel_log(config: &Config, facts: &Facts) -> Row {
    const CHECK: &str = "kernel_log";
    const MEND: &str = "run the daemon as root, with the host's /dev/kmsg at `host.kmsg`";
    let path = config.host.kmsg.display();
    match facts.health.findings.iter().find(|it| it.check == Check::KernelLogUnreadable) {
        None => Row::ok(CHECK, format!("the health checks report no fault in reading {path}")),
        Some(it) if facts.is_unprivileged && is_denial(it) => Row::unseen(CHECK, it, AS_ROOT),
        Some(it) => {
            Row::warning(CHECK, &it.message, MEND).problem_if(it.severity < Severity::Warning)
        }
    }
}

fn state_folder(config: &Config, facts: &Facts) -> Row {
    const CHECK: &str = "state_folder";
    let path = facts.state_dir.display();
    if !facts.state_is_volatile {
        return Row::ok(CHECK, format!("{path} is not on tmpfs or ramfs"));
    }
    let seen = format!("{path} is on tmpfs or ramfs, so a reboot loses all that is in it");
    Row::warning(CHECK, seen, "set `stateDir` to a folder on a disk")
        .problem_if(config.maintenance.enabled)
}

fn journal(journal: &Result<(), Unusable>) -> Row {
    const CHECK: &str = "journal";
    let Err(error) = journal else { return Row::ok(CHECK, "usable, or not yet written") };
    let (seen, mend) = match error {
        Unusable::Unreadable { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => {
            return Row::unseen(CHECK, error, AS_ROOT);
        }
        Unusable::Unreadable { .. } => (error.to_string(), "check `stateDir` and its disk"),
        Unusable::Corrupt { path, cause } => (
            format!("{} is corrupt ({cause})", path.display()),
            "see whether the node was in the middle of a job, then run `agent reset-journal`",
        ),
        Unusable::TooNew { path, version } => (
            format!("{} has version {version}, which is too new for this agent", path.display()),
            "upgrade the agent again, or set the journal aside with `agent reset-journal`",
        ),
    };
    Row::problem(CHECK, seen, mend)
}

fn reboot_command(config: &Config, facts: &Facts) -> Row {
    const CHECK: &str = "reboot_command";
    let program = config.maintenance.reboot_command.words().first().map_or("", String::as_str);
    match &facts.reboot_program {
        Ok(Some(path)) => Row::ok(CHECK, format!("found {}", path.display())),
        Ok(None) => Row::problem(
            CHECK,
            format!("the host has no program `{program}`"),
            "install it, or set `maintenance.rebootCommand` to one that the host has",
        ),
        Err(cause) => Row::unseen(CHECK, format!("{program}: {cause}"), AS_ROOT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Outcome;

    #[test]
    fn nvml_that_was_not_seen_is_never_ok() {
        let denied = Health::unknown(Check::GpuUnreadable, "NVML is denied access to /dev/nvidia*");
        assert_eq!(nvml(&denied, true).outcome, Outcome::Warning);
        assert_eq!(nvml(&denied, false).outcome, Outcome::Problem);
        for check in [Check::GpuPaused, Check::GpuPci] {
            assert_eq!(nvml(&Health::unknown(check, "why"), false).seen, "could not look: why");
        }
    }
}
