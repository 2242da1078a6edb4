//! An object of any kind, read no deeper than its metadata.
//!
//! Each is parsed further on its own, so that a bad one cannot stall a list. Most of a Node is
//! never built at all: its managed fields, its images, and all that planning does not use.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta, TypeMeta};
use kube::core::DynamicResourceScope;
use nodekeeper_core::model::time::Moment;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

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
    /// By the API server's clock.
    #[serde(skip)]
    pub status_written: Option<Moment>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// All that a write must give back, and no more.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
    #[serde(default)]
    managed_fields: Vec<Writer>,
}

#[derive(Deserialize)]
struct Writer {
    subresource: Option<String>,
    time: Option<Moment>,
}

impl From<Wire> for Object {
    fn from(Wire { metadata: it, spec, status }: Wire) -> Self {
        let writers =
            it.managed_fields.iter().filter(|it| it.subresource.as_deref() == Some("status"));
        Self {
            types: TypeMeta::default(),
            status_written: writers.filter_map(|it| it.time).max(),
            metadata: ObjectMeta {
                name: it.name,
                uid: it.uid,
                resource_version: it.resource_version,
                generation: it.generation,
                creation_timestamp: it.creation_timestamp,
                labels: it.labels,
                annotations: it.annotations,
                finalizers: it.finalizers,
                owner_references: it.owner_references,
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
}

fn parse<'a, T: Deserialize<'a>>(key: &str, part: Option<&'a RawValue>) -> Result<T, String> {
    serde_json::from_str(part.map_or("{}", RawValue::get)).map_err(|error| {
        // The place is one in the server's text, which nobody sees.
        let cause = error.to_string();
        format!("{key}: {}", cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause))
    })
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
