//! Runs one of the agent's own commands for `agent fleet`.
//!
//! It runs as a child process, so it does just what it does on the node, and the memory that a report
//! takes does not stay with the daemon.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use nodekeeper_cluster::commands::calls::Printed;
use nodekeeper_core::model::author::{Author, OPERATOR_VARIABLE};
use nodekeeper_core::model::node_call::{MAX_MESSAGE, MAX_OUTPUT, NodeAction};
use nodekeeper_node::host;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::config::Config;

#[derive(Clone)]
pub struct OwnCommands {
    config_file: Option<PathBuf>,
    shares_step_output: bool,
}

impl OwnCommands {
    pub fn new(config: &Config) -> Self {
        Self {
            config_file: config.file.clone(),
            shares_step_output: config
                .kubernetes
                .as_ref()
                .is_some_and(|link| link.share_step_output),
        }
    }

    pub async fn run(self, action: NodeAction, author: Author) -> anyhow::Result<Printed> {
        ensure!(
            self.shares_step_output || !action.shows_step_output(),
            "its config keeps step output on the node (kubernetes.shareStepOutput); run `agent logs` there"
        );
        let mut command = host::own_command();
        if let Some(file) = &self.config_file {
            command.arg("--config").arg(file);
        }
        command.args(action.arguments(author.note.as_deref()));
        command.env(OPERATOR_VARIABLE, &author.by).env("NO_COLOR", "1");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = Command::from(command)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the command")?;

        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let ((output, is_truncated), (stderr, _)) =
            tokio::try_join!(tail(stdout, MAX_OUTPUT), tail(stderr, MAX_MESSAGE))?;
        let stderr = String::from_utf8_lossy(&stderr).trim().to_owned();
        let status = child.wait().await?;
        if !status.success() {
            ensure!(!stderr.is_empty(), "the command ended with {status}");
            bail!("{}", stderr.strip_prefix("error: ").unwrap_or(&stderr));
        }
        if is_truncated && let Some(advice) = action.advice_if_too_large() {
            bail!("the answer is larger than the limit of {} KiB; {advice}", MAX_OUTPUT / 1024);
        }
        Ok(Printed { output, is_truncated, warnings: stderr })
    }
}

/// The last `limit` bytes from the pipe, and whether there were more.
async fn tail(pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> io::Result<(Vec<u8>, bool)> {
    let mut pipe = pipe.ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut kept, mut chunk, mut total) = (VecDeque::new(), Vec::with_capacity(8192), 0);
    while pipe.read_buf(&mut chunk).await? > 0 {
        total += chunk.len();
        kept.extend(chunk.drain(..));
        kept.drain(..kept.len().saturating_sub(limit));
    }
    Ok((kept.into(), total > limit))
}
