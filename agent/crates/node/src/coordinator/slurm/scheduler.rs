//! Talks to Slurm through `sinfo`, `scontrol` and `squeue`. No shell sees their arguments.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use nodekeeper_core::job::journal::DrainOwnership;
use nodekeeper_core::slot::slurm::{self, DesiredState, Update};
use nodekeeper_core::slot::slurm_node::SlurmNode;
use nodekeeper_core::text;
use tokio::time::timeout;

use super::refusal::Refusal;
use crate::coordinator::settings::Slurm;
use crate::host::{Host, launcher};

/// Longer than Slurm's own timeout, so that Slurm's message is the one that is shown.
const DEADLINE: Duration = Duration::from_secs(25);

pub struct Scheduler {
    settings: Slurm,
    host: Host,
    node: String,
    refusal: Refusal,
}

impl Scheduler {
    pub fn new(settings: Slurm, host: &Host, default_name: &str, state_dir: &Path) -> Self {
        let node = settings.node_name.clone().unwrap_or_else(|| default_name.to_owned());
        Self { settings, host: host.clone(), node, refusal: Refusal::in_folder(state_dir) }
    }

    /// The node's name in Slurm.
    pub fn name(&self) -> &str {
        &self.node
    }

    /// The output of `scontrol show`.
    pub async fn show(&self, what: &[&str]) -> Result<String, String> {
        self.run("scontrol", &[&["show"], what].concat()).await
    }

    /// `sinfo` has slurmctld send one node, where `scontrol` has it send them all. So `scontrol` is
    /// asked only for what `sinfo` does not show: slurmd's times, or a node that is in no partition.
    async fn node(
        &self,
        desired: &DesiredState,
        owned: DrainOwnership,
    ) -> Result<SlurmNode, String> {
        let only_ours = format!("--nodes={}", self.node);
        let format = format!("--Format={}", SlurmNode::SINFO_FORMAT);
        let brief =
            self.run("sinfo", &["--noheader", "--all", "--Node", &format, &only_ours]).await;
        match brief.ok().and_then(|shown| SlurmNode::from_sinfo(&shown, &self.node)) {
            Some(node) if !slurm::needs_times(desired, &node, owned) => Ok(node),
            _ => SlurmNode::from_scontrol(&self.show(&["node", &self.node]).await?, &self.node),
        }
    }

    /// The ids of the node's jobs, including suspended ones, which leave a node looking idle.
    pub(super) async fn jobs(&self) -> Result<Vec<String>, String> {
        let on_node = format!("--nodelist={}", self.node);
        let states = "--states=RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING";
        let listed =
            self.run("squeue", &["--noheader", "--all", "--format=%i", states, &on_node]).await?;
        Ok(listed.split_whitespace().map(String::from).collect())
    }

    /// Reads the node, updates it if it is not as desired, and returns it as it is afterwards.
    pub async fn reconcile(
        &self,
        desired: &DesiredState,
        owned: DrainOwnership,
    ) -> Result<SlurmNode, String> {
        let was_refused = self.refusal.is_recorded();
        let mut node = self.node(desired, owned).await?;
        if was_refused && let Some(claim) = slurm::claim_prolog_drain(&node) {
            self.update(claim).await?;
            node = self.node(desired, owned).await?;
        }
        let boot =
            self.host.since_boot().and_then(|up| jiff::Timestamp::now().checked_sub(up).ok());
        let boot = boot.map(jiff::Timestamp::as_second);
        if let Some(update) = slurm::update(desired, &node, boot, owned) {
            self.update(update).await?;
            node = self.node(desired, owned).await?;
        }
        // From here on, a drain for a failed Prolog is someone else's.
        if was_refused {
            self.refusal.forget();
        }
        Ok(node)
    }

    async fn update(&self, update: Update) -> Result<(), String> {
        let (state, reason) = match update {
            Update::Drain { reason } => ("State=DRAIN", reason),
            Update::Undrain => ("State=UNDRAIN", slurm::RESUMED.to_owned()),
            Update::Resume => ("State=RESUME", slurm::RESUMED.to_owned()),
        };
        let (name, reason) = (format!("NodeName={}", self.node), format!("Reason={reason}"));
        self.run("scontrol", &["update", &name, state, &reason]).await?;
        tracing::info!("told Slurm: {state} {reason}");
        Ok(())
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let path = self.settings.bin_dir.clone().unwrap_or_default().join(program);
        let mut command = launcher::command(&self.host, path);
        // A user's own filters, such as SQUEUE_USERS, would hide jobs or the node.
        let is_filter = |name: &str| name.starts_with("SQUEUE_") || name.starts_with("SINFO_");
        for (name, _) in std::env::vars_os() {
            if name.to_str().is_some_and(is_filter) {
                command.env_remove(name);
            }
        }
        command.env("SLURM_TIME_FORMAT", "%s");
        if let Some(conf) = &self.settings.conf {
            command.env("SLURM_CONF", conf);
        }
        command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
        let running = async { launcher::spawn(command).await?.output().await };
        let output = timeout(DEADLINE, running)
            .await
            .map_err(|_| format!("{program} did not answer within {}", text::brief(DEADLINE)))?
            .map_err(|error| format!("cannot run {program}: {error}"))?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if output.status.success() {
            return Ok(stdout.into_owned());
        }
        let first_line = stderr.lines().chain(stdout.lines()).find(|line| !line.is_empty());
        Err(format!("{program} failed: {}", first_line.unwrap_or("it gave no reason")))
    }
}
