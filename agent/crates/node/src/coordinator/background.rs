//! Calls a server from a background task, so that the engine's thread never waits for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::backoff::Backoff;

/// A reply, or why there is none.
pub type Answer<S> = Result<<S as Server>::Reply, String>;
/// The latest request that was sent, with its answer.
pub type Latest<S> = watch::Receiver<Option<Exchange<S>>>;
type Exchange<S> = (<S as Server>::Request, Answer<S>);

pub trait Server: Send + Sync + Sized + 'static {
    type Request: Clone + PartialEq + Send + Sync;
    type Reply: Clone + PartialEq + Send + Sync;

    /// Must end within a deadline, since it is never cancelled.
    fn call(&self, request: &Self::Request) -> impl Future<Output = Answer<Self>> + Send;

    /// When to send the same request again after this reply.
    fn repeat(_request: &Self::Request, _reply: &Self::Reply) -> Repeat {
        Repeat::Never
    }
}

pub enum Repeat {
    WithBackoff,
    After(Duration),
    Never,
}

pub struct BackgroundCall<S: Server> {
    request: watch::Sender<Option<S::Request>>,
    pub latest: Latest<S>,
}

impl<S: Server> BackgroundCall<S> {
    /// `wake` is notified at each answer.
    pub fn spawn(server: S, wake: &Arc<Notify>) -> Self {
        let (request, requests) = watch::channel(None);
        let (exchanges, latest) = watch::channel(None);
        tokio::spawn(run(server, requests, exchanges, Arc::clone(wake)));
        Self { request, latest }
    }

    /// Replaces the current request. A request that fails is retried until it is replaced.
    pub fn set(&mut self, request: Option<S::Request>) {
        self.request.send_if_modified(|current| std::mem::replace(current, request) != *current);
    }

    pub fn answer_to(&self, request: &S::Request) -> Option<Answer<S>> {
        let latest = self.latest.borrow();
        let (sent, answer) = latest.as_ref()?;
        (sent == request).then(|| answer.clone())
    }
}

/// A call is never cancelled, so the server sees the requests in order.
async fn run<S: Server>(
    server: S,
    mut requests: watch::Receiver<Option<S::Request>>,
    exchanges: watch::Sender<Option<Exchange<S>>>,
    wake: Arc<Notify>,
) {
    while requests.changed().await.is_ok() {
        let Some(request) = requests.borrow_and_update().clone() else {
            exchanges.send_replace(None);
            continue;
        };
        let mut backoff = Backoff::default();
        loop {
            let answer = server.call(&request).await;
            let previous = exchanges.send_replace(Some((request.clone(), answer.clone())));
            wake.notify_one();
            if let Err(cause) = &answer
                && previous.is_none_or(|(_, previous)| previous != answer)
            {
                tracing::warn!("{cause}");
            }
            let pause =
                match answer.map_or(Repeat::WithBackoff, |reply| S::repeat(&request, &reply)) {
                    Repeat::WithBackoff => backoff.next_pause(),
                    Repeat::After(pause) => pause,
                    Repeat::Never => break,
                };
            // A clone, so that the outer loop still sees the change.
            let mut next_request = requests.clone();
            tokio::select! {
                () = sleep(pause) => {}
                _ = next_request.changed() => break,
            }
        }
    }
}
