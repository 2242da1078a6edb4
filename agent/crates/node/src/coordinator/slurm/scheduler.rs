//! Talks to Slurm through `scontrol` and `squeue`. No shell sees their arguments.

use std::process::Stdio;
use std::time::Duration;

use nodekeeper_core::slot::slurm::{self, DesiredState, SlurmNode, Update};
use nodekeeper_core::text;
use tokio::time::timeout;

use crate::coordinator::settings::Slurm;
use crate::host::{Host, launcher};

/// Longer than Slurm's own timeout, so that Slurm's message is the one that is shown.
const DEADLINE: Duration = Duration::from_secs(25);

pub struct Scheduler {
    settings: Slurm,
    host: Host,
    node: String,
}

impl Scheduler {
    pub fn new(settings: Slurm, host: &Host, default_name: &str) -> Self {
        let node = settings.node_name.clone().unwrap_or_else(|| default_name.to_owned());
        Self { settings, host: host.clone(), node }
    }

    pub async fn node(&self) -> Result<SlurmNode, String> {
        SlurmNode::parse(&self.run("scontrol", &["show", "node", &self.node]).await?, &self.node)
    }

    pub async fn configuration(&self) -> Result<String, String> {
        self.run("scontrol", &["show", "config"]).await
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
        owns_drain: bool,
    ) -> Result<SlurmNode, String> {
        let node = self.node().await?;
        let boot =
            self.host.since_boot().and_then(|up| jiff::Timestamp::now().checked_sub(up).ok());
        let boot = boot.map(jiff::Timestamp::as_second);
        let change = match slurm::update(desired, &node, boot, owns_drain) {
            None => return Ok(node),
            Some(Update::Resume) => vec!["State=RESUME".to_owned()],
            Some(Update::Drain { reason }) => {
                vec!["State=DRAIN".into(), format!("Reason={reason}")]
            }
        };
        let name = format!("NodeName={}", self.node);
        let words: Vec<_> =
            ["update", &name].into_iter().chain(change.iter().map(String::as_str)).collect();
        self.run("scontrol", &words).await?;
        tracing::info!("told Slurm: {}", change.join(" "));
        self.node().await
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let path = self.settings.bin_dir.clone().unwrap_or_default().join(program);
        let mut command = launcher::command(&self.host, path);
        // A user's own filters, such as SQUEUE_USERS, would hide jobs.
        for (name, _) in std::env::vars_os() {
            if name.to_str().is_some_and(|name| name.starts_with("SQUEUE_")) {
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
