//! The kinds of object that a plan is made from, and where the API server has each.

use k8s_openapi::api::core::v1 as core;
use kube::api::ApiResource;
use kube::{Api, Client, Resource};

use crate::crd::{self, NodeState, SlotLedger};
use crate::object::Object;
use crate::{dra, node_maintenance};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    NodeState,
    Rollout,
    Revision,
    Budget,
    /// The DaemonSet that carries kured's lock.
    Kured,
    /// Those of NVIDIA's DRA driver.
    ResourceSlice,
    /// Those of NVIDIA's maintenance operator.
    NodeMaintenance,
    Ledger,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Node,
        Self::NodeState,
        Self::Rollout,
        Self::Revision,
        Self::Budget,
        Self::Kured,
        Self::ResourceSlice,
        Self::NodeMaintenance,
        Self::Ledger,
    ];

    /// The field selector for listing and watching this kind.
    pub fn fields(self) -> &'static str {
        match self {
            Self::Kured => "metadata.name=kured",
            Self::ResourceSlice => dra::OF_DRIVER,
            _ => "",
        }
    }

    /// Whether we can do without this kind if we may not read it.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Revision | Self::Kured | Self::ResourceSlice | Self::NodeMaintenance)
    }

    pub fn resource(self) -> ApiResource {
        fn erase<K: Resource<DynamicType = ()>>() -> ApiResource {
            ApiResource::erase::<K>(&())
        }
        match self {
            Self::Node => erase::<core::Node>(),
            Self::NodeState => erase::<NodeState>(),
            Self::Rollout => erase::<crd::Rollout>(),
            Self::Revision => erase::<crd::RolloutRevision>(),
            Self::Budget => erase::<crd::Budget>(),
            Self::Kured => erase::<k8s_openapi::api::apps::v1::DaemonSet>(),
            Self::ResourceSlice => dra::resource("ResourceSlice"),
            Self::NodeMaintenance => node_maintenance::resource(),
            Self::Ledger => erase::<SlotLedger>(),
        }
    }

    pub fn api(self, client: &Client) -> Api<Object> {
        Api::all_with(client.clone(), &self.resource())
    }
}
