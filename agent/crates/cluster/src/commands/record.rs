//! Reads and writes `FleetCommand` objects.

use kube::api::{ApiResource, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::command::{Phase, Spec, Status};
use nodekeeper_core::planner::audit::Row;
use serde_json::json;

use crate::client::{self, Error, call};
use crate::crd::FleetCommand;
use crate::object::{Object, created};

pub(super) fn resource() -> ApiResource {
    ApiResource::erase::<FleetCommand>(&())
}

pub(super) fn api(client: &Client) -> Api<Object> {
    Api::all_with(client.clone(), &resource())
}

/// A name that sorts by time, since a creation time is only to the second.
pub(super) fn new_name() -> String {
    format!("{:016}-{:04x}", jiff::Timestamp::now().as_microsecond(), fastrand::u16(..))
}

pub(super) async fn create(client: &Client, name: &str, spec: &Spec) -> Result<Object, Error> {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let object = Object::new(&resource(), metadata).with_spec(spec);
    call(api(client).create(&PostParams::default(), &object)).await
}

/// Fails with a conflict if another controller has taken the command since it was read.
pub(super) async fn take(client: &Client, command: &Object) -> Result<(), Error> {
    let metadata = json!({"resourceVersion": command.resource_version()});
    let patch = Patch::Merge(json!({"metadata": metadata, "status": {"phase": Phase::Started}}));
    call(api(client).patch_status(&command.name_any(), &PatchParams::default(), &patch))
        .await
        .map(drop)
}

pub(super) async fn finish(
    client: &Client,
    name: &str,
    result: Result<String, &anyhow::Error>,
) -> Result<(), Error> {
    let status = match result {
        Ok(message) => Status { phase: Phase::Done, message },
        Err(error) => Status { phase: Phase::Failed, message: format!("{error:#}") },
    };
    let patch = Patch::Merge(json!({"status": status}));
    call(api(client).patch_status(name, &PatchParams::default(), &patch)).await.map(drop)
}

/// Every command on record that this version can read, oldest first, and how many it cannot.
pub async fn rows(client: &Client) -> Result<(Vec<Row>, usize), Error> {
    let row = |object: Object| {
        let spec = object.spec().ok()?;
        Some(Row::new(created(&object).unwrap_or_default(), spec, object.status().ok()))
    };
    let listed = client::list(&api(client), "", |object| Some(row(object))).await?;
    let total = listed.len();
    let mut rows: Vec<_> = listed.into_iter().flatten().collect();
    rows.sort_by_key(|row| row.at);
    let unread = total - rows.len();
    Ok((rows, unread))
}
