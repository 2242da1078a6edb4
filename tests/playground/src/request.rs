//! What the user can ask of a running playground, and the socket that carries it.

use std::collections::BTreeMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Subcommand, value_parser};
use serde::{Deserialize, Serialize};

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Request {
    /// Have the driver log an Xid for GPU 3
    Xid {
        node: String,
        /// 79 is a GPU that has fallen off the bus
        #[arg(default_value_t = 79, value_parser = value_parser!(u32).range(1..))]
        code: u32,
    },
    /// Take an InfiniBand port down
    DeadPort { node: String },
    /// Have the node hang in its next reboot
    NoReturn { node: String },
    /// Undo dead-port and no-return
    Fix { node: String },
    /// Switch the node off, replace GPU 3, and switch it on
    ReplaceGpu { node: String },
    /// Add a node with the old driver, as an autoscaler would
    AddNode {
        /// Register the node with a `NoSchedule` taint of this key
        #[arg(long)]
        taint: Option<String>,
    },
    /// Switch the node off and delete it, as an autoscaler would
    RemoveNode { node: String },
    /// Run an agent command on the node, such as: playground on gpu-07 status
    On {
        node: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done(String),
    /// The client runs the agent itself, so that it has the user's terminal.
    RunAgent {
        arguments: Vec<String>,
        environment: BTreeMap<String, String>,
    },
}

impl Request {
    pub fn send(&self, socket: &Path) -> Result<Answer> {
        let stream = UnixStream::connect(socket)
            .context("the playground is not running: start one with tests/playground/start")?;
        serde_json::to_writer(&stream, self)?;
        stream.shutdown(Shutdown::Write)?;
        let answer: Result<Answer, String> = serde_json::from_reader(stream)?;
        answer.map_err(anyhow::Error::msg)
    }

    /// Reads one request from `stream`, and writes back what `handle` makes of it.
    pub fn serve(stream: &UnixStream, handle: impl FnOnce(Self) -> Result<Answer>) -> Result<()> {
        let answer = handle(serde_json::from_reader(stream)?);
        Ok(serde_json::to_writer(stream, &answer.map_err(|error| format!("{error:#}")))?)
    }
}
