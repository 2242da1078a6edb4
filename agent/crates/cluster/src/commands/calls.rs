//! The caller's side of a call to a node. `nodekeeper_core::model::node_call` has the protocol.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures_util::{StreamExt, stream};
use kube::api::{ApiResource, DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::command::{NODES_NAMED, Nodes, Spec};
use nodekeeper_core::model::node_call::{Answer, Call, NodeAction, answer_name};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::text::{brief, first_few};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::steer::{patch_spec, state_spec};
use crate::client::{Error, call};
use crate::clock;
use crate::crd::{HOW_TO_UPGRADE_CRDS, NodeAnswer, StepOutput};
use crate::kind::Kind;
use crate::object::Object;

const CALLS_AT_ONCE: usize = 32;
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// What a node's command printed.
pub struct Printed {
    pub output: Vec<u8>,
    /// The start of `output` is left out.
    pub is_truncated: bool,
    pub warnings: String,
}

pub(crate) fn resource(shows_step_output: bool) -> ApiResource {
    if shows_step_output {
        ApiResource::erase::<StepOutput>(&())
    } else {
        ApiResource::erase::<NodeAnswer>(&())
    }
}

pub(crate) fn api(client: &Client, shows_step_output: bool) -> Api<Object> {
    Api::all_with(client.clone(), &resource(shows_step_output))
}

/// Calls each node, and waits for its answer. The answer to a call that reads is left for [`collect`].
pub(super) async fn call_all(
    client: &Client,
    command: &str,
    spec: &Spec,
    nodes: &Nodes,
    action: &NodeAction,
) -> anyhow::Result<String> {
    action.check_count(nodes.0.len()).map_err(anyhow::Error::msg)?;
    let names: Vec<_> = nodes.iter().map(str::to_owned).collect();
    let call_one = |node: String| async move {
        let caller = Caller { client, spec, action, answer: answer_name(command, &node), node };
        caller.call().await.with_context(|| caller.node.clone()).map(|()| caller.node)
    };
    let results: Vec<_> = stream::iter(names).map(call_one).buffered(CALLS_AT_ONCE).collect().await;
    let served: Vec<_> = results.iter().flatten().collect();
    let failures = results.iter().filter_map(|result| result.as_ref().err());
    let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
    let done = match action {
        NodeAction::Logs { .. } | NodeAction::History { .. } | NodeAction::Report { .. } => {
            "answered"
        }
        NodeAction::Reboot { cancel: false } => {
            "a reboot is requested, and waits for a slot; follow it with `agent fleet why`"
        }
        NodeAction::Reboot { cancel: true } => "the reboot request is cancelled",
        NodeAction::Accept { .. } => "the hardware is accepted as it is",
        NodeAction::Abort {} => "the job is aborted; `agent fleet why` says how to go on",
    };
    let causes = first_few(failures.iter(), NODES_NAMED);
    let outcome = format!("{}: {done}", first_few(served.iter(), NODES_NAMED));
    ensure!(!served.is_empty(), causes);
    ensure!(failures.is_empty(), "{causes}. The command did work on the rest. {outcome}");
    Ok(outcome)
}

/// Reads what a node has answered to the command on record as `command`. `None` if it has not succeeded.
pub async fn collect(
    client: &Client,
    command: &str,
    node: &str,
    action: &NodeAction,
) -> anyhow::Result<Option<Printed>> {
    let (answers, name) = (api(client, action.shows_step_output()), answer_name(command, node));
    let Some(object) = call(answers.get_opt(&name)).await.context("cannot read the answer")? else {
        return Ok(None);
    };
    // For a user without the right to do this, the controller does it later.
    drop(call(answers.delete(&name, &DeleteParams::default())).await);
    let answer: Answer = object.status().map_err(Error::Unreadable)?;
    if answer.succeeded != Some(true) {
        return Ok(None);
    }
    let output =
        BASE64.decode(answer.output).with_context(|| format!("the answer of {node} is damaged"))?;
    Ok(Some(Printed { output, is_truncated: answer.truncated, warnings: answer.message }))
}

struct Caller<'a> {
    client: &'a Client,
    spec: &'a Spec,
    action: &'a NodeAction,
    node: String,
    /// The name of the answer object.
    answer: String,
}

impl Caller<'_> {
    fn answers(&self) -> Api<Object> {
        api(self.client, self.action.shows_step_output())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.spec.timeout_seconds.into())
    }

    async fn call(&self) -> anyhow::Result<()> {
        let state = call(Kind::NodeState.api(self.client).get_opt(&self.node)).await?;
        let state = state.context("there is no such node, or its agent has never reported")?;
        let metadata = ObjectMeta { name: Some(self.answer.clone()), ..ObjectMeta::default() };
        let empty =
            Object::new(&resource(self.action.shows_step_output()), metadata).with_spec(&json!({}));
        let unclaimed = match call(self.answers().create(&PostParams::default(), &empty)).await {
            Err(error) if error.is_not_found() => {
                bail!("the CRDs are too old; {HOW_TO_UPGRADE_CRDS}")
            }
            created => created?.resource_version().unwrap_or_default(),
        };
        let answered = async {
            self.deliver(&state, &unclaimed).await?;
            self.wait(&unclaimed, state.status_written).await
        };
        let answered = answered.await;
        // What fails here is tidied up later: the call by the next caller, the answer by the controller.
        drop(
            patch_spec(
                self.client,
                Kind::NodeState,
                &self.node,
                json!({"calls": {&self.answer: null}}),
            )
            .await,
        );
        if answered.is_err() || !self.action.only_reads() {
            drop(call(self.answers().delete(&self.answer, &DeleteParams::default())).await);
        }
        answered
    }

    /// Puts the call in the node's NodeState, and takes out those whose callers have died.
    async fn deliver(&self, state: &Object, unclaimed: &str) -> anyhow::Result<()> {
        let now = clock::reached();
        let left_over =
            state_spec(&self.node, state)?.calls.into_iter().filter(|(_, call)| call.expires < now);
        let mut calls: Map<_, _> = left_over.map(|(name, _)| (name, Value::Null)).collect();
        let call = Call {
            action: serde_json::to_string(self.action)?,
            author: self.spec.author(),
            unclaimed: unclaimed.to_owned(),
            expires: now.plus(self.timeout() + Duration::from_secs(1)),
        };
        calls.insert(self.answer.clone(), json!(call));
        let stored =
            patch_spec(self.client, Kind::NodeState, &self.node, json!({"calls": calls})).await?;
        ensure!(
            state_spec(&self.node, &stored)?.calls.contains_key(&self.answer),
            "the CRDs are too old; {HOW_TO_UPGRADE_CRDS}"
        );
        Ok(())
    }

    async fn wait(&self, unclaimed: &str, heard: Option<Moment>) -> anyhow::Result<()> {
        let (deadline, mut pause) = (Instant::now() + self.timeout(), FIRST_POLL);
        while Instant::now() < deadline {
            sleep(pause.min(deadline - Instant::now())).await;
            pause = SLOWEST_POLL.min(pause * 2);
            // A read that fails is tried again, until the deadline.
            let read = call(self.answers().get(&self.answer)).await.ok();
            let answer: Answer = read.and_then(|object| object.status().ok()).unwrap_or_default();
            match answer.succeeded {
                Some(true) => return Ok(()),
                Some(false) => bail!(answer.message),
                None => {}
            }
        }
        Err(self.give_up(unclaimed, heard).await)
    }

    /// Withdraws the call, unless the agent has claimed it.
    async fn give_up(&self, unclaimed: &str, heard: Option<Moment>) -> anyhow::Error {
        let (timeout, node) = (brief(self.timeout()), &self.node);
        let only_if = Preconditions { resource_version: Some(unclaimed.to_owned()), uid: None };
        match call(
            self.answers().delete(&self.answer, &DeleteParams::default().preconditions(only_if)),
        )
        .await
        {
            Ok(_) => {
                let heard = heard.map_or("has never reported".into(), |heard| {
                    format!("last reported {} ago", brief(clock::now().since(heard)))
                });
                anyhow!(
                    "no answer within {timeout}, so the command is withdrawn and will not run. Its agent {heard}, \
                     and may be down, cut off, or too old for this; see `agent fleet why {node}`"
                )
            }
            Err(_) if self.action.only_reads() => {
                anyhow!("no whole answer within {timeout}; try again with a longer --timeout")
            }
            Err(_) => anyhow!(
                "no whole answer within {timeout}, and the command may have run; see `agent fleet history {node}`"
            ),
        }
    }
}
