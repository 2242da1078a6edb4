//! Runs a site's own command for a power cycle.
//!
//! The command may be between off and on at any moment, so nothing here ever ends it. It has a process
//! group of its own and no pipe to the controller, and so outlives a controller that is killed.

use std::process::Stdio;
use std::time::Duration;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::text::brief;
use tokio::process::Command;
use tokio::time::timeout;

/// The command's output is dropped, since fence agents print their arguments when they fail.
pub async fn run(argv: &Argv, node: &str, limit: Duration) -> Result<(), String> {
    let program = argv.program();
    let mut command = Command::new(program);
    command.args(argv.words().iter().skip(1)).env("NODEKEEPER_NODE", node).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    match timeout(limit, command.status()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(match status.code() {
            Some(code) => format!("{program} exited with {code}"),
            None => format!("{program} was ended by {status}"),
        }),
        Ok(Err(error)) => Err(format!("cannot run {program}: {error}")),
        Err(_) => {
            Err(format!("{program} has not ended within {}, and is left running", brief(limit)))
        }
    }
}
