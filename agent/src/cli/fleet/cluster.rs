//! How the `agent fleet` commands read the fleet, and submit a change to it.

use kube::Client;
pub use nodekeeper_cluster::commands::read::{cannot_read, read};
use nodekeeper_cluster::commands::submit::{self, Submitted};
use nodekeeper_cluster::{drain, leases};
use nodekeeper_core::model::command::{Action, LONGEST_TIMEOUT_SECONDS, Spec};
use nodekeeper_core::model::period::Period;
use nodekeeper_core::planner;
use nodekeeper_core::planner::explain::overview::attention::{self, Item};
use nodekeeper_core::planner::explain::overview::commands::Commands;
use nodekeeper_core::planner::fleet::Fleet;

use crate::cli::author;
use crate::cli::output::Output;
use crate::cli::terminal::{self, plain};

#[derive(Clone, Copy, clap::Args)]
pub struct Timeout {
    /// How long the controller has to take the command, and a node to answer
    #[arg(long = "timeout", value_name = "TIME", default_value = "30s", value_parser = parse_timeout)]
    seconds: u32,
}

impl Timeout {
    /// For a command that waits for neither.
    pub const UNUSED: Self = Self { seconds: 1 };
}

fn parse_timeout(text: &str) -> Result<u32, String> {
    let seconds = Period::try_from(text.to_owned())?.get().as_secs();
    let seconds =
        seconds.try_into().ok().filter(|seconds| (1..=LONGEST_TIMEOUT_SECONDS).contains(seconds));
    seconds.ok_or_else(|| format!("a timeout is from 1s to {LONGEST_TIMEOUT_SECONDS}s"))
}

/// Reads the fleet, and lists the pods of the draining nodes that `picks` chooses, so that a wait for
/// the drain can name its pod.
pub async fn read_with_drains(
    client: &Client,
    picks: impl Fn(&str) -> bool,
) -> anyhow::Result<Fleet> {
    let mut fleet = read(client).await?.fleet;
    let drains = planner::plan(&fleet).orders.drains;
    for (grant, order) in drains.into_iter().filter(|(_, order)| picks(&order.node)) {
        // Without the right to list pods, the answer is only less exact.
        if let Ok(drained) = drain::state(client, &order).await {
            fleet.drains.insert(grant, drained);
        }
    }
    Ok(fleet)
}

/// For a view of what the controller would do next, which is true only while there is one.
pub async fn warn_if_leaderless(client: &Client) {
    if leases::is_leaderless(client).await {
        let Item { message, command, .. } = attention::no_controller(&Commands::default());
        terminal::note(&format!("warning: {message}; run `{command}`"));
    }
}

/// Puts the command on record, under the name that the API server knows the user by.
pub async fn submit(
    client: &Client,
    action: Action,
    reason: Option<String>,
    timeout: Timeout,
) -> anyhow::Result<Submitted> {
    let by = submit::user(client).await.unwrap_or_else(author::user);
    let has_reason = reason.is_some();
    let spec = Spec { by, reason, action, timeout_seconds: timeout.seconds, by_client: false };
    let submitted = Submitted::new(client, spec).await?;
    if has_reason && let Some(cause) = &submitted.unrecorded {
        terminal::note(&format!(
            "warning: `agent fleet audit` will not show this: {}",
            plain(cause)
        ));
    }
    Ok(submitted)
}

/// Runs a command that changes something, and prints what came of it.
pub async fn steer(
    client: &Client,
    action: Action,
    reason: Option<String>,
    timeout: Timeout,
    output: Output,
) -> anyhow::Result<()> {
    output.say(&submit(client, action, reason, timeout).await?.finish(client).await?)
}
