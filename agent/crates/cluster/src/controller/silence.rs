//! Marks the NodeState of an agent that has gone silent, for `kubectl get`, which cannot compare times.
//!
//! The mark is in the status. A controller that only watches may write no spec, and the agent's next
//! report replaces the whole status, so the mark goes even if no controller is running by then.

use std::time::Duration;

use kube::Client;
use kube::api::{Patch, PatchParams};
use nodekeeper_core::model::node_state::{Silence, Status};
use nodekeeper_core::planner::explain::silence;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::cache::Objects;
use crate::client::{Error, call};
use crate::kind::Kind;
use crate::object::SILENCE_MANAGER;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Roles and CRDs that are older than the controller stay so until someone upgrades them.
const PAUSE_WHEN_UNSUPPORTED: Duration = Duration::from_mins(10);

/// Writes one mark at a time, so that a rack that goes dark holds up no other write. Dropping it
/// ends the writes.
pub struct SilenceMarks {
    client: Client,
    round: JoinSet<()>,
}

impl SilenceMarks {
    pub fn new(client: Client) -> Self {
        Self { client, round: JoinSet::new() }
    }

    /// Starts to write the marks that are due, unless an earlier round is still running.
    pub fn reconcile(&mut self, objects: &Objects) {
        self.round.try_join_next();
        if !self.round.is_empty() {
            return;
        }
        let with_version = |name: &str| {
            Some((
                name.to_owned(),
                objects.version(Kind::NodeState, name)?.resource_version.clone()?,
            ))
        };
        let due: Vec<_> = silence::unmarked(&objects.fleet).filter_map(with_version).collect();
        if !due.is_empty() {
            self.round.spawn(mark_all(self.client.clone(), due));
        }
    }
}

async fn mark_all(client: Client, due: Vec<(String, String)>) {
    for (name, version) in due {
        let (cause, pause) = match mark(&client, &name, &version).await {
            Ok(true) => continue,
            // The agent has reported again, or its NodeState is gone.
            Err(error) if error.is_conflict() || error.is_not_found() => continue,
            Ok(false) => (
                "the CRD is too old; run `agent crds | kubectl apply -f -`".into(),
                PAUSE_WHEN_UNSUPPORTED,
            ),
            Err(error) if error.is_denied() => {
                (format!("{error}; upgrade the chart's roles"), PAUSE_WHEN_UNSUPPORTED)
            }
            Err(error) => (error.to_string(), PAUSE_AFTER_FAILURE),
        };
        tracing::warn!("cannot mark the NodeState {name} as silent: {cause}");
        return sleep(pause).await;
    }
}

/// Marks this version of the NodeState, and returns whether the API server has kept the mark.
async fn mark(client: &Client, name: &str, version: &str) -> Result<bool, Error> {
    let silence = Silence { verdict: "silent".into() };
    let patch = json!({"metadata": {"resourceVersion": version}, "status": {"silence": silence}});
    let params =
        PatchParams { field_manager: Some(SILENCE_MANAGER.into()), ..PatchParams::default() };
    let api = Kind::NodeState.api(client);
    let written = call(api.patch_status(name, &params, &Patch::Merge(patch))).await?;
    Ok(written.readable_status::<Status>().0.silence.is_some())
}
