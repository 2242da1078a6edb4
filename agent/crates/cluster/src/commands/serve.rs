//! The controller's side of commands: carries each out once, and deletes old records and answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::StreamExt;
use kube::api::{DeleteParams, ListParams};
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use nodekeeper_core::model::command::{Action, LONGEST_TIMEOUT_SECONDS, NODES_NAMED, Spec, Status};
use nodekeeper_core::planner::audit::{self, Record};
use nodekeeper_core::text::{first_few, printable};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use super::{calls, record, run};
use crate::client::{self, Error, call};
use crate::clock;
use crate::object::{Object, created};

const TIDY_INTERVAL: Duration = Duration::from_mins(1);
/// An answer is deleted by this age. Its caller has stopped waiting for it by then.
const ANSWERS_KEPT_FOR: Duration = Duration::from_secs(LONGEST_TIMEOUT_SECONDS as u64 + 60);
const CALLS_AT_ONCE: usize = 16;

struct Server {
    client: Client,
    watch_only: bool,
    /// A command that steers lists the whole fleet, so only one runs at a time.
    steering: Semaphore,
    calling: Semaphore,
}

/// Runs until it is dropped, which ends the commands under way.
pub async fn serve(client: &Client, watch_only: bool) {
    let server = Arc::new(Server {
        client: client.clone(),
        watch_only,
        steering: Semaphore::new(1),
        calling: Semaphore::new(CALLS_AT_ONCE),
    });
    let config = watcher::Config::default().page_size(client::PAGE_SIZE);
    let mut events = client::watch(record::api(client), config);
    let mut records = BTreeMap::new();
    let mut running = JoinSet::new();
    let mut may_have_answers = false;
    let mut has_warned = false;
    let mut tidy = interval(TIDY_INTERVAL);
    tidy.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(watcher::Event::Init) => records.clear(),
                Ok(watcher::Event::InitDone) => tidy.reset_immediately(),
                Ok(watcher::Event::Delete(command)) => drop(records.remove(&command.name_any())),
                Ok(watcher::Event::Apply(command) | watcher::Event::InitApply(command)) => {
                    let spec = command.spec::<Spec>();
                    let record = summary(&command, spec.as_ref().ok());
                    may_have_answers |= matches!(spec, Ok(Spec { action: Action::Call { .. }, .. }));
                    let is_new = records.insert(command.name_any(), record).is_none();
                    let is_ours = !spec.as_ref().is_ok_and(|spec| spec.by_client);
                    if is_new && is_ours && command.status::<Status>().is_err() {
                        running.spawn(Arc::clone(&server).carry_out(command, spec));
                    }
                }
                Err(error) if !has_warned => {
                    has_warned = true;
                    tracing::warn!("the on-call role's commands wait while FleetCommands cannot be watched: {error}");
                }
                Err(_) => {}
            },
            Some(_) = running.join_next() => {}
            _ = tidy.tick() => {
                delete_expired(client, &mut records).await;
                if may_have_answers {
                    may_have_answers = delete_old_answers(client).await.unwrap_or(true) || !running.is_empty();
                }
            }
        }
    }
}

fn summary(command: &Object, spec: Option<&Spec>) -> Record {
    Record {
        at: created(command).unwrap_or_default(),
        by: spec.map(|spec| spec.by.clone()).unwrap_or_default(),
        only_reads: spec.is_some_and(|spec| spec.action.only_reads()),
    }
}

impl Server {
    async fn carry_out(self: Arc<Self>, command: Object, spec: Result<Spec, String>) {
        let is_call = matches!(spec, Ok(Spec { action: Action::Call { .. }, .. }));
        let _permit = if is_call { &self.calling } else { &self.steering }.acquire().await;
        let name = command.name_any();
        if let Err(error) = record::take(&self.client, &command).await {
            if !error.is_conflict() {
                tracing::warn!("cannot take the command {name}: {error}");
            }
            return;
        }
        let result = match spec {
            Ok(spec) => self.run(&command, &spec).await,
            Err(cause) => Err(anyhow!(
                "the controller cannot read the command, and may be too old for it: {cause}"
            )),
        };
        if let Err(error) = record::finish(&self.client, &name, result.as_ref().cloned()).await {
            tracing::warn!("cannot record what came of the command {name}: {error}");
        }
    }

    async fn run(&self, command: &Object, spec: &Spec) -> anyhow::Result<String> {
        // Its client has said that it lapsed, and its user may have done something else since.
        let age = clock::reached().since(created(command).unwrap_or_default());
        ensure!(
            age.as_secs() <= spec.timeout_seconds.into(),
            "no controller took the command in time, so it has lapsed"
        );
        ensure!(!self.watch_only, "the controller only watches, and carries out no command");
        let subjects = first_few(spec.action.subjects().iter(), NODES_NAMED);
        let line =
            format!("running `agent fleet {} {subjects}` {}", spec.action.words(), spec.author());
        tracing::info!("{}", printable(&line));
        run::run(&self.client, &command.name_any(), spec).await
    }
}

async fn delete_expired(client: &Client, records: &mut BTreeMap<String, Record>) {
    for name in audit::expired(records, clock::now()) {
        match call(record::api(client).delete(&name, &DeleteParams::default())).await {
            Err(error) if !error.is_not_found() => {
                return tracing::warn!("cannot delete the old command {name}: {error}");
            }
            _ => drop(records.remove(&name)),
        }
    }
}

/// Returns whether any answer is left.
async fn delete_old_answers(client: &Client) -> Result<bool, Error> {
    let mut any_left = false;
    for shows_step_output in [false, true] {
        let answers = calls::api(client, shows_step_output);
        for answer in call(answers.list_metadata(&ListParams::default())).await? {
            if clock::now().since(created(&answer).unwrap_or_default()) > ANSWERS_KEPT_FOR {
                call(answers.delete(&answer.name_any(), &DeleteParams::default())).await?;
            } else {
                any_left = true;
            }
        }
    }
    Ok(any_left)
}
