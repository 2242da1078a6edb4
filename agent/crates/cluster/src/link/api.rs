//! The agent's calls to the API, all of which concern its own node.

use futures_util::Stream;
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use kube::runtime::watcher;
use kube::{Api, Client};
use nodekeeper_core::model::node_state::{self, Status};

use super::settings::LinkOptions;
use crate::client::{self, Error, call};
use crate::crd::{self, NodeState, NodeStateSpec};
use crate::kind::Kind;
use crate::object::Object;

pub struct NodeApi {
    pub client: Client,
    pub name: String,
}

/// After a downgrade the status may be a newer agent's, and this one must still see its claim.
pub fn read_state(object: Object) -> Result<NodeState, Error> {
    let spec = NodeStateSpec(object.spec().map_err(Error::Unreadable)?);
    let (status, unread) = object.readable_status();
    if let Some(cause) = unread {
        tracing::warn!("a part of this node's NodeState is left unread: {cause}");
    }
    Ok(NodeState { metadata: object.metadata, spec, status: Some(status) })
}

impl NodeApi {
    pub async fn connect(options: &LinkOptions) -> anyhow::Result<Self> {
        let config = client::daemon_config(options.settings.kubeconfig.as_deref()).await?;
        Ok(Self { client: client::connect(config).await?, name: options.node_name.clone() })
    }

    fn states(&self) -> Api<NodeState> {
        Api::all(self.client.clone())
    }

    pub fn watch_state(
        &self,
    ) -> impl Stream<Item = watcher::Result<watcher::Event<Object>>> + use<> {
        let own = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        client::watch(Kind::NodeState.api(&self.client), own)
    }

    /// `None` for a host that an administrator has enrolled without one. `state` is its NodeState.
    pub async fn node(&self, state: Option<&NodeState>) -> Result<Option<Node>, Error> {
        match call(Api::all(self.client.clone()).get(&self.name)).await {
            Err(Error::Refused(mut status)) if status.code == 404 => {
                if state.is_some_and(|state| crd::is_bare_metal(&state.metadata)) {
                    return Ok(None);
                }
                status.message = format!("{}; {}", status.message, node_state::HOW_TO_ENROL);
                Err(Error::Refused(status))
            }
            found => found.map(Some),
        }
    }

    /// Creates the NodeState if there is none, so that an agent reports with or without a controller.
    pub async fn state(&self) -> Result<NodeState, Error> {
        match call(Kind::NodeState.api(&self.client).get(&self.name)).await {
            Err(error) if error.is_not_found() => {
                let state = NodeState::new(&self.name, NodeStateSpec::default());
                call(self.states().create(&PostParams::default(), &state)).await
            }
            found => read_state(found?),
        }
    }

    /// Fails with a conflict if anything, the spec included, has changed since `read`.
    pub async fn swap_status(&self, read: &NodeState, status: Status) -> Result<NodeState, Error> {
        let state = NodeState {
            metadata: read.metadata.clone(),
            spec: NodeStateSpec::default(),
            status: Some(status),
        };
        call(self.states().replace_status(&self.name, &PostParams::default(), &state)).await
    }
}
