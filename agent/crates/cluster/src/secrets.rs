//! Reads the Secrets that a package's `secretEnv` names.
//!
//! Each read is one `get`, which a Role can confine by name. Nothing is watched or cached.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use nodekeeper_core::job::secrets::{ReadError, SecretRead, SecretStore};
use nodekeeper_core::model::link::Kubernetes;
use nodekeeper_core::model::package::SecretKey;
use tokio::time::timeout;

use crate::client::{self, DEADLINE, call};

/// Where the docs install the chart. Unlike a pod, a host has no namespace of its own.
const DEFAULT_NAMESPACE: &str = "nodekeeper";

/// Connects for each read, so it has the credential of the moment and costs nothing in between.
pub struct ClusterSecrets(pub Kubernetes);

impl SecretStore for ClusterSecrets {
    fn read<'a>(&'a self, key: &'a SecretKey) -> SecretRead<'a> {
        Box::pin(self.value(key))
    }
}

impl ClusterSecrets {
    async fn value(&self, SecretKey { name, key }: &SecretKey) -> Result<Vec<u8>, ReadError> {
        let outage = |cause: String| {
            ReadError::Outage(format!(
                "the Secret {name} is read once the cluster answers: {cause}"
            ))
        };
        let (api, namespace) = match timeout(DEADLINE, self.connect()).await {
            Ok(connected) => connected.map_err(|error| outage(format!("{error:#}")))?,
            Err(_) => return Err(outage("the kubeconfig's credential plugin is slow".into())),
        };
        let secret = format!("the Secret {namespace}/{name}");
        Err(ReadError::Missing(match call(api.get(name)).await {
            Ok(found) => match found.data.unwrap_or_default().remove(key) {
                Some(value) => return Ok(value.0),
                None => format!("{secret} has no key `{key}`; add it"),
            },
            Err(error) if error.is_not_found() => format!("{secret} does not exist; create it"),
            Err(error) if error.is_forbidden() => {
                let hint = self.0.kubeconfig.as_ref().map_or(
                    "",
                    |_| ", and check that the agent's `kubernetes.namespace` is the chart's",
                );
                format!(
                    "the agent may not read {secret}; add `{name}` to the chart's `agent.secrets`{hint}"
                )
            }
            Err(error) => return Err(outage(error.to_string())),
        }))
    }

    async fn connect(&self) -> anyhow::Result<(Api<Secret>, String)> {
        let Kubernetes { kubeconfig, namespace, .. } = &self.0;
        let client = client::connect(client::daemon_config(kubeconfig.as_deref()).await?).await?;
        let namespace = match (namespace, kubeconfig) {
            (Some(named), _) => named.to_string(),
            (None, Some(_)) => DEFAULT_NAMESPACE.to_owned(),
            (None, None) => client.default_namespace().to_owned(),
        };
        Ok((Api::namespaced(client, &namespace), namespace))
    }
}
