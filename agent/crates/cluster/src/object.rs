//! A Kubernetes object of any kind, whose spec and status are kept as unparsed JSON.
//!
//! They are parsed later, one object at a time, so that one bad object cannot fail a whole list.
//! That also saves memory: a Node's images, and all else that planning does not use, are skipped.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta, TypeMeta};
use kube::core::DynamicResourceScope;
use nodekeeper_core::model::time::Moment;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use serde_path_to_error::{Path, Segment};

/// The field manager of the controller's mark on a silent agent's status. That write is no report.
pub const SILENCE_MANAGER: &str = "nodekeeper-silence";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Wire")]
pub struct Object {
    #[serde(flatten)]
    types: TypeMeta,
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Box<RawValue>>,
    /// When the status was last written, by the API server's clock.
    #[serde(skip)]
    pub status_written: Option<Moment>,
}

/// An [`Object`] as the API server sends it.
#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// The metadata that we read, or that replacing the object would otherwise lose.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
    #[serde(default)]
    managed_fields: Vec<ManagedFields>,
}

#[derive(Deserialize)]
struct ManagedFields {
    manager: Option<String>,
    subresource: Option<String>,
    time: Option<Moment>,
}

impl From<Wire> for Object {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let status_writes = metadata
            .managed_fields
            .iter()
            .filter(|entry| entry.subresource.as_deref() == Some("status"))
            .filter(|entry| entry.manager.as_deref() != Some(SILENCE_MANAGER));
        Self {
            types: TypeMeta::default(),
            status_written: status_writes.filter_map(|entry| entry.time).max(),
            metadata: ObjectMeta {
                name: metadata.name,
                namespace: metadata.namespace,
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                generation: metadata.generation,
                creation_timestamp: metadata.creation_timestamp,
                labels: metadata.labels,
                annotations: metadata.annotations,
                finalizers: metadata.finalizers,
                owner_references: metadata.owner_references,
                ..ObjectMeta::default()
            },
            spec,
            status,
        }
    }
}

impl Object {
    pub fn new(resource: &ApiResource, metadata: ObjectMeta) -> Self {
        let types =
            TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() };
        Self { types, metadata, ..Self::default() }
    }

    /// What tells the object from all others of its kind: its name, or `namespace/name`.
    pub fn key(&self) -> String {
        let name = self.metadata.name.clone().unwrap_or_default();
        match &self.metadata.namespace {
            Some(namespace) => format!("{namespace}/{name}"),
            None => name,
        }
    }

    pub fn with_spec(self, spec: &impl Serialize) -> Self {
        Self { spec: to_raw_value(spec).ok(), ..self }
    }

    pub fn with_status(self, status: &impl Serialize) -> Self {
        Self { status: to_raw_value(status).ok(), ..self }
    }

    pub fn spec<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        parse("spec", self.spec.as_deref())
    }

    pub fn status<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        parse("status", self.status.as_deref())
    }

    /// As much of the status as can be read, and why not all of it can. A newer agent may have written
    /// a value that this version does not know, and that must not hide its claim.
    pub fn readable_status<T: DeserializeOwned + Default>(&self) -> (T, Option<String>) {
        let cause = match self.status() {
            Ok(status) => return (status, None),
            Err(cause) => Some(cause),
        };
        let mut readable: Value = self.status().unwrap_or_default();
        loop {
            match serde_path_to_error::deserialize(&readable) {
                Ok(status) => return (status, cause),
                Err(error) if remove(&mut readable, error.path()).is_some() => {}
                Err(_) => return (T::default(), cause),
            }
        }
    }
}

/// When the API server created `object`.
pub(crate) fn created(object: &impl Resource) -> Option<Moment> {
    object.meta().creation_timestamp.as_ref().map(|time| Moment(time.0))
}

fn parse<'a, T: Deserialize<'a>>(key: &str, part: Option<&'a RawValue>) -> Result<T, String> {
    let text = part.map_or("{}", RawValue::get);
    // Keeping track of the path is slow, so only a part that has failed is parsed that way.
    serde_json::from_str(text)
        .or_else(|_| {
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
        })
        .map_err(|error| {
            // Drop the line and column: they refer to the server's JSON, which nobody sees.
            let cause = error.inner().to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            match error.path().iter().next() {
                Some(_) => format!("{key}.{}: {cause}", error.path()),
                None => format!("{key}: {cause}"),
            }
        })
}

/// Takes the value at `path` out of `root`. `None` if there is none, or if that is `root` itself.
fn remove(root: &mut Value, path: &Path) -> Option<Value> {
    let mut segments = path.iter();
    let last = segments.next_back()?;
    let parent = segments.try_fold(root, |value, segment| match segment {
        Segment::Seq { index } => value.get_mut(index),
        Segment::Map { key } | Segment::Enum { variant: key } => value.get_mut(key),
        Segment::Unknown => None,
    })?;
    match (parent, last) {
        (Value::Array(items), Segment::Seq { index }) if *index < items.len() => {
            Some(items.remove(*index))
        }
        (Value::Object(entries), Segment::Map { key }) => entries.remove(key),
        _ => None,
    }
}

impl Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
