//! What the Helm release asks its pods to run. No pod runs here, so the playground starts the
//! controller and the agents itself, and follows each `helm upgrade`.

use rig::Api;
use serde_json::{Value, json};

pub const NAMESPACE: &str = "nodekeeper";

/// The controller's flags that a release may set. The others open a port or run a command.
const CONTROLLER_FLAGS: [&str; 4] =
    ["--watch-only", "--startup-taint", "--taint-unready", "--repair-limit"];

#[derive(Clone, PartialEq)]
pub struct Release {
    pub controller_flags: Vec<String>,
    /// The keys of the agent's config that a release may set. Others name commands to run.
    pub agent_config: Value,
}

impl Release {
    /// `None` if the release is not installed, or the API server does not answer.
    pub fn read(api: &Api) -> Option<Self> {
        let deployment = api.get(&format!(
            "/apis/apps/v1/namespaces/{NAMESPACE}/deployments/nodekeeper-controller"
        ));
        let arguments =
            deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array()?;
        let is_allowed = |flag: &&str| {
            flag.split('=').next().is_some_and(|name| CONTROLLER_FLAGS.contains(&name))
        };
        let flags = arguments.iter().filter_map(Value::as_str).filter(is_allowed);

        let map = api.get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/nodekeeper-agent"));
        let config: Value = serde_saphyr::from_str(map["data"]["config.yaml"].as_str()?).ok()?;
        Some(Self {
            controller_flags: flags.map(String::from).collect(),
            agent_config: json!({
                "maintenance": {"enabled": config["maintenance"]["enabled"] != false},
                "repair": {"enabled": config["repair"]["enabled"] == true},
            }),
        })
    }
}
