//! The client's side of a command: puts it on record, and carries it out or waits for the controller to.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::{ApiResource, PostParams};
use kube::{Api, Client};
use nodekeeper_core::model::command::{Action, Phase, Spec, Status};
use nodekeeper_core::text::brief;
use tokio::time::{Instant, sleep};

use super::run::{right_for, run};
use super::{calls, record};
use crate::client::{self, call};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The controller judges a command's age in whole seconds, and then writes that it has taken it.
const TAKING_MARGIN: Duration = Duration::from_secs(3);
/// How long a command that has been taken may run, beyond the time that nodes have to answer.
const RUNNING_MARGIN: Duration = Duration::from_mins(5);

/// A command that is about to be carried out.
pub struct Submitted {
    pub name: String,
    spec: Spec,
    /// Why the command is not on record. A released role, or released CRDs, allow no record.
    pub unrecorded: Option<client::Error>,
}

/// The name that the API server knows the user by.
pub async fn user(client: &Client) -> Option<String> {
    let api = Api::<SelfSubjectReview>::all(client.clone());
    let review = call(api.create(&PostParams::default(), &SelfSubjectReview::default())).await;
    review.ok()?.status?.user_info?.username
}

/// Whether the user has a right. If the server does not say, the write itself will tell.
async fn may(client: &Client, verb: &str, resource: ApiResource) -> bool {
    let attributes = ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(resource.group),
        resource: Some(resource.plural),
        ..ResourceAttributes::default()
    };
    let spec =
        SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let question = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let review = call(Api::all(client.clone()).create(&PostParams::default(), &question)).await;
    review.ok().and_then(|review| review.status).is_none_or(|status| status.allowed)
}

impl Submitted {
    /// Puts the command on record. `spec.by_client` is set here, by the user's rights.
    pub async fn new(client: &Client, mut spec: Spec) -> anyhow::Result<Self> {
        if matches!(&spec.action, Action::Call { action, .. } if action.shows_step_output()) {
            ensure!(
                may(client, "get", calls::resource(true)).await,
                "{} may not read step output; that takes the right to get stepoutputs.nodekeeper.dev, \
                 which the role nodekeeper-on-call has",
                spec.by
            );
        }
        let (verb, resource) = right_for(&spec.action);
        spec.by_client = may(client, verb, resource).await;
        let name = record::new_name();
        let unrecorded = match record::create(client, &name, &spec).await {
            Ok(_) => None,
            Err(error) if error.is_denied() => Some(error),
            Err(error) => return Err(error).context("cannot record the command"),
        };
        Ok(Self { name, spec, unrecorded })
    }

    /// Returns the message for the operator.
    pub async fn finish(&self, client: &Client) -> anyhow::Result<String> {
        if !self.spec.by_client && self.unrecorded.is_none() {
            return self.await_controller(client).await;
        }
        // With no record this is tried whatever the server said, since a role may name single objects.
        let result = run(client, &self.name, &self.spec).await;
        self.record_result(client, result.as_ref().cloned()).await;
        result.map_err(|error| {
            if error.downcast_ref().is_some_and(client::Error::is_forbidden) {
                anyhow!("{error:#}. To steer a fleet, ask for the role nodekeeper-on-call")
            } else {
                error
            }
        })
    }

    /// For a command that the client has carried out. If this fails, the record reads `started`.
    pub async fn record_result(&self, client: &Client, result: Result<String, &anyhow::Error>) {
        if self.unrecorded.is_none() {
            drop(record::finish(client, &self.name, result).await);
        }
    }

    async fn await_controller(&self, client: &Client) -> anyhow::Result<String> {
        let timeout = Duration::from_secs(self.spec.timeout_seconds.into());
        let started = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            let read = call(record::api(client).get(&self.name)).await;
            match read.map(|command| command.status::<Status>().ok()) {
                Ok(Some(Status { phase: Phase::Done, message })) => return Ok(message),
                Ok(Some(Status { phase: Phase::Failed, message })) => bail!(message),
                Ok(None) if started.elapsed() > timeout + TAKING_MARGIN => bail!(
                    "no controller has taken the command within {}, so it has lapsed. With your rights, \
                     only a running controller of this release can carry it out; see `agent doctor --cluster`",
                    brief(timeout)
                ),
                Err(error) if started.elapsed() > timeout + TAKING_MARGIN => {
                    bail!("cannot tell what came of the command: {error}; see `agent fleet audit`")
                }
                _ if started.elapsed() > timeout * 2 + RUNNING_MARGIN => bail!(
                    "the controller has begun the command and not finished it; see `agent fleet audit`"
                ),
                _ => {}
            }
        }
    }
}
