//! Which writes each command makes, and the right that they take.

use anyhow::bail;
use kube::Client;
use kube::api::ApiResource;
use nodekeeper_core::model::command::{Action, Spec};

use super::{calls, revise, steer};
use crate::kind::Kind;

/// Carries out the command that is on record as `name`. Returns the message for the operator.
pub(super) async fn run(client: &Client, name: &str, spec: &Spec) -> anyhow::Result<String> {
    let author = &spec.author();
    match &spec.action {
        Action::Pause { rollout } => steer::pause(client, rollout).await,
        Action::Resume { rollout } => steer::resume(client, rollout).await,
        Action::Promote { rollout, force } => revise::promote(client, rollout, *force).await,
        Action::Rollback { rollout, to } => revise::rollback(client, rollout, *to).await,
        Action::Retry { names } => steer::retry(client, names, author).await,
        Action::Abandon { nodes } => steer::abandon(client, nodes, author).await,
        Action::SetAside { nodes } => steer::set_aside(client, nodes).await,
        Action::ReturnToService { nodes } => steer::return_to_service(client, nodes).await,
        Action::Hold { nodes, until } => steer::hold(client, nodes.as_ref(), *until, author).await,
        Action::Quarantine { nodes } => steer::quarantine(client, nodes, author).await,
        Action::Release { nodes, force } => steer::release(client, nodes, author, *force).await,
        Action::SelfTest { nodes, cancel: false } => steer::self_test(client, nodes, author).await,
        Action::SelfTest { nodes, cancel: true } => steer::cancel_self_test(client, nodes).await,
        Action::Call { nodes, action } => calls::call_all(client, name, spec, nodes, action).await,
        Action::Uninstall { .. } => bail!("only an administrator's own client can uninstall"),
    }
}

/// The verb and the resource of the write that the action depends on.
pub(super) fn right_for(action: &Action) -> (&'static str, ApiResource) {
    match action {
        Action::Pause { .. } | Action::Resume { .. } | Action::Rollback { .. } => {
            ("patch", Kind::Rollout.resource())
        }
        Action::Promote { .. } => ("patch", Kind::Revision.resource()),
        Action::Retry { .. }
        | Action::Abandon { .. }
        | Action::Quarantine { .. }
        | Action::Release { .. }
        | Action::SelfTest { .. } => ("patch", Kind::NodeState.resource()),
        Action::SetAside { .. }
        | Action::ReturnToService { .. }
        | Action::Hold { .. }
        | Action::Uninstall { .. } => ("update", Kind::Ledger.resource()),
        Action::Call { action, .. } => ("create", calls::resource(action.shows_step_output())),
    }
}
