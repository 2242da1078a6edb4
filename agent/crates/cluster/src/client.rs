//! Connecting to the API server, and calls, lists and watches that cannot hang or flood it.

use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use futures_util::stream::{self, BoxStream, StreamExt};
use kube::api::{ListParams, ObjectMeta};
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher;
use kube::{Api, Client, Config};
use nodekeeper_core::model::document::BadFile;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};
use tower::util::MapResponseLayer;

use crate::backoff::Backoff;
use crate::clock;

/// The timeout of every call but a watch.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// Just over the time after which the server ends a watch with no events.
const READ_TIMEOUT: Duration = Duration::from_secs(310);
/// A page is in memory twice over while it is parsed, and a Node can take tens of kilobytes.
pub const PAGE_SIZE: u32 = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server did not answer within {}s", DEADLINE.as_secs())]
    Deadline,
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("an object cannot be read: {0}")]
    Unreadable(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Transport(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

impl Error {
    /// Someone else wrote the object first. The caller should read it again.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 409)
    }

    /// Forbidden or not found: a retry will not help until our permissions or the cluster change.
    pub fn is_denied(status: &kube::core::Status) -> bool {
        [403, 404].contains(&status.code)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404)
    }
}

/// Sends `request`, and gives up after [`DEADLINE`].
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(DEADLINE, Box::pin(request)).await.map_err(|_| Error::Deadline)??)
}

/// Lists the objects that the field selector `fields` matches, a page at a time, and passes each to
/// `visit`. Only one page is in memory at once.
pub async fn for_each<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    fields: &str,
    mut visit: impl FnMut(K),
) -> Result<(), Error> {
    let mut params = ListParams::default().fields(fields).limit(PAGE_SIZE);
    loop {
        let page = call(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut visit);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}

/// Like [`for_each`], and collects what `keep` makes of each object.
pub async fn list<K: Clone + DeserializeOwned + Debug, T>(
    api: &Api<K>,
    fields: &str,
    mut keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let mut kept = Vec::new();
    let visit = |object| {
        if let Some(item) = keep(object) {
            kept.push(item);
        }
    };
    for_each(api, fields, visit).await?;
    Ok(kept)
}

/// Uses the named kubeconfig, or else the pod's service account. A daemon never falls back to
/// `KUBECONFIG` or `~/.kube/config`, which may point at any cluster.
pub async fn daemon_config(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    match kubeconfig {
        Some(path) => Ok(user_config(Some(path), None).await?.0),
        None => Config::incluster().context("this is not a pod, and no kubeconfig is named"),
    }
}

/// Finds the config as kubectl does. Also returns the name of its context.
pub async fn user_config(
    path: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<(Config, Option<String>)> {
    let bad = |error| BadFile::new(path.unwrap_or("the kubeconfig".as_ref()), error);
    let kubeconfig = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(kubeconfig) => kubeconfig,
        Err(error) if path.is_some() || context.is_some() => return Err(bad(error).into()),
        Err(error) => return Ok((Config::incluster().map_err(|_| bad(error))?, None)),
    };
    let context = context.map(String::from).or_else(|| kubeconfig.current_context.clone());
    let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
    Ok((Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(bad)?, context))
}

/// Blocks for as long as the kubeconfig's credential plugin runs, if it has one.
pub fn connect(mut config: Config) -> anyhow::Result<Client> {
    // kube's own retries would hide the 429 with which a disruption budget refuses an eviction.
    config.default_retry = false;
    config.connect_timeout = Some(DEADLINE);
    // kube's watcher puts no timeout on its lists, so the connection needs one.
    config.read_timeout.get_or_insert(READ_TIMEOUT);
    config.reset_reader_on_write = true;
    let builder =
        ClientBuilder::try_from(config).context("cannot set up a connection to the cluster")?;
    Ok(builder.with_layer(&MapResponseLayer::new(clock::note_date)).build())
}

/// Whether `seen` is an earlier version than `known`. A watch can lag behind our own writes.
pub fn is_older(seen: &ObjectMeta, known: &ObjectMeta) -> bool {
    let version = |metadata: &ObjectMeta| metadata.resource_version.as_ref()?.parse::<u64>().ok();
    version(seen).zip(version(known)).is_some_and(|(seen, known)| seen < known)
}

/// A watch that backs off while it fails. kube's own back-off starts afresh with each attempt to
/// list, so a fleet would keep up thousands of lists a second against a server that refuses them.
///
/// After a broken connection it lists again. The server may have been restored from a backup
/// meanwhile, and a watch from a version that it has not reached stays silent without an error.
pub fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> BoxStream<'static, watcher::Result<watcher::Event<K>>>
where
    K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    /// A watch that has not failed for this long starts its back-off again.
    const BACKOFF_RESET_AFTER: Duration = Duration::from_mins(2);
    let list_and_watch = move || watcher(api.clone(), config.clone()).boxed();
    let start = (list_and_watch(), list_and_watch, Backoff::default(), Instant::now());
    let events = stream::unfold(
        start,
        |(mut events, again, mut backoff, mut resume_at)| async move {
            if resume_at > Instant::now() {
                sleep_until(resume_at).await;
            }
            let event = events.next().await?;
            if matches!(event, Ok(watcher::Event::InitDone | watcher::Event::Apply(_)))
                || resume_at.elapsed() > BACKOFF_RESET_AFTER
            {
                backoff = Backoff::default();
            }
            if event.is_err() {
                resume_at = Instant::now() + backoff.next_pause();
            }
            if let Err(watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error)) =
                &event
                && !matches!(error, kube::Error::Api(_))
            {
                events = again();
            }
            Some((event, (events, again, backoff, resume_at)))
        },
    );
    events.boxed()
}
