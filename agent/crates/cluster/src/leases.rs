//! Reads the controller's Lease in every namespace, since a client does not know which one is used.

use std::time::Duration;

use k8s_openapi::api::coordination::v1 as coordination;
use kube::{Api, Client};
use nodekeeper_core::model::lease::Lease;
use nodekeeper_core::model::time::Moment;

use crate::client::{self, Error};
use crate::clock;
use crate::controller::LEASE_NAME;

pub async fn list(client: &Client) -> Result<Vec<Lease>, Error> {
    let by_name = format!("metadata.name={LEASE_NAME}");
    client::list(&Api::all(client.clone()), &by_name, |object| Some(read(object))).await
}

/// Whether it is known that no controller leads. False if the Leases cannot be listed.
pub async fn is_leaderless(client: &Client) -> bool {
    // Read the clock first, so that a slow list cannot make a Lease look old.
    let now = clock::now();
    list(client).await.is_ok_and(|leases| leases.iter().all(|lease| lease.leader(now).is_none()))
}

fn read(lease: coordination::Lease) -> Lease {
    let spec = lease.spec.unwrap_or_default();
    let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
    Lease {
        namespace: lease.metadata.namespace.unwrap_or_default(),
        holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
        renewed: spec
            .renew_time
            .or(spec.acquire_time)
            .map(|time| Moment(time.0))
            .unwrap_or_default(),
        duration: Duration::from_secs(seconds.unwrap_or(0)),
    }
}
