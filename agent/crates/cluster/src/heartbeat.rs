//! Asks the API server every few seconds whether it is there.
//!
//! A watch cannot tell: it is as quiet when the server has hung, or has been restored to an earlier
//! time, as when nothing happens.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use kube::Client;
use kube::api::ListParams;
use tokio::time::{Instant, sleep};

use crate::client::call;
use crate::kind::Kind;

const INTERVAL: Duration = Duration::from_secs(5);
/// With no answer for this long, agents may not be getting through either.
const SILENT_AFTER: Duration = Duration::from_secs(10);

pub struct Heartbeat {
    /// The server's resource version, each time that it answers.
    versions: BoxStream<'static, Option<u64>>,
    last_version: Option<u64>,
    answered_at: Instant,
}

#[derive(PartialEq, Eq)]
pub enum Answer {
    AsUsual,
    /// The server had been silent before this answer.
    AfterSilence,
    /// The server has gone back in time, so everything must be listed again.
    Restored,
}

impl Heartbeat {
    pub fn new(client: &Client) -> Self {
        let versions = stream::unfold(Kind::NodeState.api(client), async |api| {
            // No object has this name, so the answer is only the version.
            let params = ListParams::default().fields("metadata.name=-");
            loop {
                sleep(INTERVAL).await;
                if let Ok(list) = call(api.list(&params)).await {
                    let version = list.metadata.resource_version.and_then(|text| text.parse().ok());
                    return Some((version, api));
                }
            }
        });
        Self { versions: versions.boxed(), last_version: None, answered_at: Instant::now() }
    }

    pub fn is_silent(&self) -> bool {
        self.answered_at.elapsed() > SILENT_AFTER
    }

    /// Can be cancelled without losing an answer.
    pub async fn next(&mut self) -> Answer {
        let version = self.versions.next().await.flatten();
        let answer = if version.is_some() && version < self.last_version {
            Answer::Restored
        } else if self.is_silent() {
            Answer::AfterSilence
        } else {
            Answer::AsUsual
        };
        self.last_version = version;
        self.answered_at = Instant::now();
        answer
    }
}
