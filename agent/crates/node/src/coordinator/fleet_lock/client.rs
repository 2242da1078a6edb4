//! The two requests of the FleetLock protocol.

use std::time::Duration;

use anyhow::{Context, anyhow};
use nodekeeper_core::slot::fleet_lock::LockRequest;
use reqwest::{Certificate, StatusCode, Url, redirect};
use serde::Deserialize;
use serde_json::json;

use crate::coordinator::background::{Answer, Server};
use crate::coordinator::settings::FleetLock;
use crate::tls;

/// Long, because some servers evict a node's pods before they answer.
const DEADLINE: Duration = Duration::from_mins(2);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const MAX_BYTES_READ: usize = 4096;
const MAX_CHARACTERS_SHOWN: usize = 200;

pub struct Client {
    settings: FleetLock,
    id: String,
}

/// The body of a server's refusal.
#[derive(Default, Deserialize)]
struct Failure {
    kind: String,
    value: String,
}

impl Client {
    pub fn new(settings: FleetLock, node_name: &str) -> Self {
        let id = settings.id.clone().filter(|id| !id.is_empty());
        Self { id: id.unwrap_or_else(|| node_name.to_owned()), settings }
    }

    /// The client is made for each request, so that an idle daemon holds no connection and no roots of trust.
    fn http(&self, url: &Url) -> anyhow::Result<reqwest::Client> {
        tls::install_crypto_provider();
        let builder = reqwest::Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_DEADLINE)
            .timeout(DEADLINE);
        let read = |path: &std::path::Path| {
            let pem = std::fs::read(path).map_err(anyhow::Error::new);
            pem.and_then(|pem| Ok(Certificate::from_pem_bundle(&pem)?))
                .map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))
        };
        Ok(match &self.settings.ca_file {
            Some(path) => builder.tls_certs_only(read(path)?),
            None if url.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        }
        .build()?)
    }

    async fn post(&self, path: &str) -> anyhow::Result<(StatusCode, Failure)> {
        let body = json!({"client_params": {"id": self.id, "group": self.settings.group.0}});
        let url = Url::parse(&self.settings.url.0)?.join(path).context("the URL takes no path")?;
        let request = self.http(&url)?.post(url).header("fleet-lock-protocol", "true").json(&body);
        let (mut response, mut bytes) = (request.send().await?, Vec::new());
        while bytes.len() < MAX_BYTES_READ
            && response.status() != StatusCode::OK
            && let Ok(Some(chunk)) = response.chunk().await
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok((response.status(), serde_json::from_slice(&bytes).unwrap_or_default()))
    }
}

impl Server for Client {
    type Request = LockRequest;
    type Reply = ();

    async fn call(&self, request: &LockRequest) -> Answer<Self> {
        let is_unlock = *request == LockRequest::Unlock;
        // Only the root cause is shown, since the rest repeats the URL, which may hold a password.
        let (status, Failure { kind, value }) = self
            .post(if is_unlock { "v1/steady-state" } else { "v1/pre-reboot" })
            .await
            .map_err(|error| format!("the request failed: {}", error.root_cause()))?;
        // A server with a single lock refuses the unlock when another node holds that lock.
        let was_not_ours = is_unlock && status == StatusCode::LOCKED && kind == "lock_held";
        if status == StatusCode::OK || was_not_ours {
            return Ok(());
        }
        let detail = if kind.is_empty() { String::new() } else { format!(" {kind}: {value}") };
        let detail: String = detail.chars().take(MAX_CHARACTERS_SHOWN).collect();
        Err(format!("the lock server answered {}{detail}", status.as_u16()))
    }
}
