//! The agent's side of a call from `agent fleet`. `nodekeeper_core::model::node_call` has the protocol.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::Client;
use kube::api::{Patch, PatchParams};
use nodekeeper_core::model::node_call::{Answer, Call, Calls, MAX_MESSAGE, NodeAction};
use nodekeeper_core::text::printable;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::agent::LocalAgent;
use crate::client::{Error, call};
use crate::clock;
use crate::commands::calls::{self, Printed};

#[derive(Default)]
pub struct Answerer {
    /// The calls in the NodeState that have been seen already.
    seen: BTreeSet<String>,
    /// Calls run one at a time, so that they cost the node one process and one answer's memory.
    one_at_a_time: Arc<Mutex<()>>,
}

impl Answerer {
    /// Starts a task for each call that is new.
    pub fn notice(&mut self, calls: &Calls, client: &Client, agent: &impl LocalAgent) {
        self.seen.retain(|name| calls.contains_key(name));
        for (name, call) in calls {
            if !self.seen.insert(name.clone()) {
                continue;
            }
            // The caller's message for a call with no answer says that the agent may be too old.
            let Ok(action) = serde_json::from_str(&call.action) else { continue };
            let running = agent.run_command(&action, &call.author);
            let (name, call, client) = (name.clone(), call.clone(), client.clone());
            let one_at_a_time = Arc::clone(&self.one_at_a_time);
            tokio::spawn(async move {
                let _guard = one_at_a_time.lock().await;
                if let Err(error) = answer(&client, &name, &call, &action, running).await
                    && !error.is_conflict()
                    && !error.is_not_found()
                {
                    tracing::warn!(
                        "cannot answer `agent fleet {}`: {error}",
                        printable(&action.words())
                    );
                }
            });
        }
    }
}

/// `running` does nothing until it is awaited, which is only once the call is claimed.
async fn answer(
    client: &Client,
    name: &str,
    Call { author, unclaimed, expires, .. }: &Call,
    action: &NodeAction,
    running: impl Future<Output = anyhow::Result<Printed>>,
) -> Result<(), Error> {
    let time_left = expires.since(clock::reached());
    if time_left.is_zero() {
        return Ok(());
    }
    let (answers, params) =
        (calls::api(client, action.shows_step_output()), PatchParams::default());
    let claim = json!({"metadata": {"resourceVersion": unclaimed}, "status": {"started": true}});
    call(answers.patch_status(name, &params, &Patch::Merge(claim))).await?;
    tracing::info!("{}", printable(&format!("running `agent fleet {}` {author}", action.words())));

    let Ok(result) = timeout(time_left, running).await else { return Ok(()) };
    let shorten = |message: &str| message.chars().take(MAX_MESSAGE).collect();
    let answer = match result {
        Ok(Printed { output, is_truncated, warnings }) => Answer {
            started: true,
            succeeded: Some(true),
            output: BASE64.encode(output),
            truncated: is_truncated,
            message: shorten(&warnings),
        },
        Err(error) => Answer {
            started: true,
            succeeded: Some(false),
            message: shorten(&format!("{error:#}")),
            ..Answer::default()
        },
    };
    call(answers.patch_status(name, &params, &Patch::Merge(json!({"status": answer}))))
        .await
        .map(drop)
}
