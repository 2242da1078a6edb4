//! Promotes a Rollout, or rolls it back. Each function returns what to tell the operator.
//!
//! Each reads the fleet and decides from that, and changes nothing if the Rollout has been edited since.

use anyhow::{Context, anyhow, bail, ensure};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::revision::{PROMOTED_ANNOTATION, Promotion, Record, Revision};
use nodekeeper_core::planner::steering::{self, Manager, Rollback, SteeringError};
use nodekeeper_core::planner::validated::ValidRollout;
use serde_json::{Value, json};

use super::read::read;
use crate::cache::Objects;
use crate::client::call;
use crate::kind::Kind;

/// How often an edit is tried. The controller may write the status between our read and our write.
const ATTEMPTS: usize = 10;

/// The promotion is written to the revision's own record, where no GitOps tool undoes it and it can
/// apply to no other packages. Only a revision with no record is promoted by the annotation.
pub async fn promote(client: &Client, rollout: &str, is_forced: bool) -> anyhow::Result<String> {
    let objects = &read(client).await?;
    let valid = steering::promotable(&objects.fleet, rollout, is_forced)?;
    let revision = valid.revision();
    let described = steering::describe(revision);
    if !valid.awaits_promotion() {
        return Ok(format!("{rollout} is promoted already, at {described}"));
    }
    if valid.history().record_of(revision).is_some() {
        read_unedited(client, objects, rollout).await?;
        let name = objects.revision_name(rollout, revision.number);
        let patch = Patch::Merge(json!({"spec": {"promotion": Promotion::Given}}));
        call(Kind::Revision.api(client).patch(&name, &PatchParams::default(), &patch))
            .await
            .with_context(|| format!("cannot promote {rollout}"))?;
    } else {
        let mut patch = DynamicObject::new(rollout, &Kind::Rollout.resource());
        patch.annotations_mut().insert(PROMOTED_ANNOTATION.to_owned(), revision.id());
        edit(client, objects, rollout, patch).await?;
    }
    let paused = if valid.spec.paused {
        format!(". It is still paused; run `agent fleet resume {rollout}`")
    } else {
        String::new()
    };
    Ok(format!("{rollout} is promoted: {described} may go to the rest of its nodes{paused}"))
}

/// Puts the packages of a recorded revision back into the Rollout, and resumes it.
pub async fn rollback(client: &Client, rollout: &str, to: Option<u64>) -> anyhow::Result<String> {
    let objects = &read(client).await?;
    ensure!(
        objects.rollouts.contains_key(rollout),
        SteeringError::NoSuchRollout(rollout.to_owned())
    );
    let history = objects.history(rollout);
    let current = objects.fleet.rollout(rollout).map(ValidRollout::revision);
    let rollback = Rollback::plan(rollout, &history, current, to)?;
    let data = if rollback.changes_packages() {
        let packages = read_packages(client, objects, rollback.target).await?;
        json!({"spec": {"paused": false, "packages": packages}})
    } else {
        json!({"spec": {"paused": false}})
    };
    let patch = DynamicObject::new(rollout, &Kind::Rollout.resource()).data(data);
    let before = edit(client, objects, rollout, patch).await?;
    let was_paused = before.data.pointer("/spec/paused") == Some(&Value::Bool(true));
    let managers: Vec<_> =
        before.managed_fields().iter().filter_map(|entry| entry.manager.clone()).collect();
    Ok(rollback.message(was_paused, Manager::of(before.labels(), before.annotations(), &managers)))
}

async fn read_packages(
    client: &Client,
    objects: &Objects,
    revision: &Revision,
) -> anyhow::Result<Value> {
    let name = objects.revision_name(&revision.rollout, revision.number);
    let cannot_read = || format!("cannot read the RolloutRevision {name}");
    let object = call(Kind::Revision.api(client).get(&name)).await.with_context(cannot_read)?;
    let record: Record = object.spec().map_err(|cause| anyhow!(cause)).with_context(cannot_read)?;
    ensure!(
        record.holds(revision),
        "the packages in the RolloutRevision {name} do not match its digest"
    );
    serde_json::from_str(&record.packages).with_context(cannot_read)
}

/// Unlike the cache's objects, these keep their field managers.
fn rollouts(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &Kind::Rollout.resource())
}

async fn read_unedited(
    client: &Client,
    objects: &Objects,
    name: &str,
) -> anyhow::Result<DynamicObject> {
    let live = call(rollouts(client).get(name))
        .await
        .with_context(|| format!("cannot read the Rollout {name}"))?;
    let is_unedited = objects.version(Kind::Rollout, name).is_some_and(|read| {
        read.uid == live.metadata.uid && read.generation == live.metadata.generation
    });
    ensure!(
        is_unedited,
        "{name} has just been edited; see `agent fleet revisions {name}`, and try again"
    );
    Ok(live)
}

/// Applies a merge patch by compare-and-swap, and returns the Rollout as it was before.
async fn edit(
    client: &Client,
    objects: &Objects,
    name: &str,
    mut patch: DynamicObject,
) -> anyhow::Result<DynamicObject> {
    for _ in 0..ATTEMPTS {
        let live = read_unedited(client, objects, name).await?;
        patch.metadata.resource_version = live.resource_version();
        match call(rollouts(client).patch(name, &PatchParams::default(), &Patch::Merge(&patch)))
            .await
        {
            Ok(_) => return Ok(live),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error).with_context(|| format!("cannot change {name}")),
        }
    }
    bail!("{name} keeps changing; try again")
}
