//! Calls a server from a background task, so that the engine's thread never waits for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::backoff::Backoff;

const FIRST_SLOW_PAUSE: Duration = Duration::from_secs(5);

/// A reply, or why there is none.
pub type Answer<S> = Result<<S as Server>::Reply, String>;
/// The latest request that was sent, with its answer.
pub type Latest<S> = watch::Receiver<Option<Exchange<S>>>;

pub struct Exchange<S: Server> {
    generation: u64,
    pub request: S::Request,
    pub answer: Answer<S>,
}

#[derive(Clone)]
struct Current<R> {
    /// Rises at each change of the request. An answer counts only for its own generation, so the
    /// answer to an earlier unlock cannot be taken for the answer to a new one.
    generation: u64,
    request: Option<R>,
}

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
    /// Nothing waits for the answer. The pauses grow until they are one to two times this long.
    Slowly(Duration),
    Never,
}

pub struct BackgroundCall<S: Server> {
    current: watch::Sender<Current<S::Request>>,
    pub latest: Latest<S>,
}

impl<S: Server> BackgroundCall<S> {
    /// `wake` is notified at each answer.
    pub fn spawn(server: S, wake: &Arc<Notify>) -> Self {
        let (current, requests) = watch::channel(Current { generation: 0, request: None });
        let (exchanges, latest) = watch::channel(None);
        tokio::spawn(run(server, requests, exchanges, Arc::clone(wake)));
        Self { current, latest }
    }

    /// Replaces the current request. A request that fails is retried until it is replaced.
    pub fn set(&mut self, request: Option<S::Request>) {
        self.current.send_if_modified(|current| {
            let is_new = current.request != request;
            if is_new {
                *current = Current { generation: current.generation.wrapping_add(1), request };
            }
            is_new
        });
    }

    /// `None` unless `request` is the current one, and has been answered since it was set.
    pub fn answer_to(&self, request: &S::Request) -> Option<Answer<S>> {
        let latest = self.latest.borrow();
        let exchange = latest.as_ref()?;
        let is_current = exchange.generation == self.current.borrow().generation;
        (is_current && exchange.request == *request).then(|| exchange.answer.clone())
    }
}

/// A call is never cancelled, so the server sees the requests in order.
async fn run<S: Server>(
    server: S,
    mut requests: watch::Receiver<Current<S::Request>>,
    exchanges: watch::Sender<Option<Exchange<S>>>,
    wake: Arc<Notify>,
) {
    while requests.changed().await.is_ok() {
        let Current { generation, request } = requests.borrow_and_update().clone();
        let Some(request) = request else {
            exchanges.send_replace(None);
            continue;
        };
        let (mut backoff, mut slow_pauses) = (Backoff::default(), None);
        loop {
            let answer = server.call(&request).await;
            let exchange =
                Exchange { generation, request: request.clone(), answer: answer.clone() };
            let previous = exchanges.send_replace(Some(exchange));
            wake.notify_one();
            if let Err(cause) = &answer
                && previous.is_none_or(|previous| previous.answer != answer)
            {
                tracing::warn!("{cause}");
            }
            let pause =
                match answer.map_or(Repeat::WithBackoff, |reply| S::repeat(&request, &reply)) {
                    Repeat::WithBackoff => backoff.next_pause(),
                    Repeat::Slowly(longest) => {
                        backoff = Backoff::default();
                        let slow = || Backoff::between(FIRST_SLOW_PAUSE, longest);
                        slow_pauses.get_or_insert_with(slow).next_pause()
                    }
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
