//! Lists what `agent fleet faults` is made from: the nodes, and the fault summaries that
//! [`Objects`] leaves out.

use kube::Client;
use nodekeeper_core::model::node_state::Status;
use nodekeeper_core::planner::explain::faults::reporting::Summaries;
use nodekeeper_core::planner::fleet::Fleet;

use crate::cache::Objects;
use crate::client::{self, Error};
use crate::clock;
use crate::kind::Kind;
use crate::object::Object;

/// Of the fleet, only the time, the nodes and their NodeStates are filled in.
pub async fn list(client: &Client) -> Result<(Fleet, Summaries), Error> {
    let (mut objects, mut summaries) = (Objects::default(), Summaries::new());
    let insert_node = |node| drop(objects.insert(Kind::Node, node));
    client::for_each(&Kind::Node.api(client), "", insert_node).await?;
    let insert_state = |state: Object| {
        if let (Status { faults: Some(summary), .. }, _) = state.readable_status() {
            summaries.insert(state.key(), *summary);
        }
        objects.insert(Kind::NodeState, state);
    };
    client::for_each(&Kind::NodeState.api(client), "", insert_state).await?;
    objects.fleet.now = clock::now();
    Ok((objects.fleet, summaries))
}
