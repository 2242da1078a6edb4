//! Calls, lists and watches that cannot hang or flood the API server.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use kube::Api;
use kube::api::{ListParams, ObjectMeta};
use kube::runtime::watcher;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::backoff::Backoff;

/// The timeout of every call but a watch.
pub const DEADLINE: Duration = Duration::from_secs(10);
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

    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Refused(status) if is_denial(status))
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 403)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404)
    }
}

/// Forbidden or not found: a retry will not help until our permissions or the cluster change.
pub fn is_denial(status: &kube::core::Status) -> bool {
    [403, 404].contains(&status.code)
}

tokio::task_local! {
    /// When the current [`call`] gives up.
    static GIVE_UP_AT: Cell<Instant>;
}

/// Sends `request`, and gives up after [`DEADLINE`].
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let mut request = Box::pin(request);
    let answer = async {
        while GIVE_UP_AT.with(Cell::get) > Instant::now() {
            if let Ok(answer) = timeout_at(GIVE_UP_AT.with(Cell::get), &mut request).await {
                return Ok(answer?);
            }
        }
        Err(Error::Deadline)
    };
    GIVE_UP_AT.scope(Cell::new(Instant::now() + DEADLINE), answer).await
}

/// Waits as the server has asked. The wait does not count against the deadline of a [`call`].
pub(super) async fn wait_as_asked(pause: Duration) {
    // A watch is not inside a call, and has no deadline to move.
    let _ = GIVE_UP_AT.try_with(|deadline| deadline.set(deadline.get() + pause));
    sleep(pause).await;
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
