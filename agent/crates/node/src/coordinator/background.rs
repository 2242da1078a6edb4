//! Lets the engine's thread put a question to a server without waiting for it.

use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::backoff::Backoff;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

pub type Answer<T> = Result<T, String>;

pub trait Server: Send + Sync + 'static {
    type Question: Clone + PartialEq + Send + Sync;
    type Reply: Clone + PartialEq + Send + Sync;

    /// It must have a deadline.
    fn ask(&self, question: &Self::Question) -> impl Future<Output = Answer<Self::Reply>> + Send;

    /// When to put the question again after this reply.
    fn again(_question: &Self::Question, _reply: &Self::Reply) -> Again {
        Again::Never
    }
}

pub enum Again {
    /// With pauses that grow, as after a failure.
    Soon,
    After(Duration),
    Never,
}

type Exchange<S> = (<S as Server>::Question, Answer<<S as Server>::Reply>);

pub struct Errand<S: Server> {
    question: watch::Sender<Option<S::Question>>,
    pub latest: watch::Receiver<Option<Exchange<S>>>,
}

impl<S: Server> Errand<S> {
    pub fn spawn(server: S, news: &Arc<Notify>) -> Self {
        let (question, questions) = watch::channel(None);
        let (exchanges, latest) = watch::channel(None);
        tokio::spawn(run(server, questions, exchanges, Arc::clone(news)));
        Self { question, latest }
    }

    /// Replaces the last question. One that fails is put again until it is replaced.
    pub fn put(&self, question: Option<S::Question>) {
        self.question.send_if_modified(|old| std::mem::replace(old, question) != *old);
    }

    pub fn answer_to(&self, question: &S::Question) -> Option<Answer<S::Reply>> {
        let latest = self.latest.borrow();
        latest.as_ref().filter(|(asked, _)| asked == question).map(|(_, answer)| answer.clone())
    }
}

/// An exchange is never cancelled, so the server sees the questions in order.
async fn run<S: Server>(
    server: S,
    mut questions: watch::Receiver<Option<S::Question>>,
    exchanges: watch::Sender<Option<Exchange<S>>>,
    news: Arc<Notify>,
) {
    while questions.changed().await.is_ok() {
        let Some(question) = questions.borrow_and_update().clone() else {
            exchanges.send_replace(None);
            continue;
        };
        let mut backoff = Backoff::default();
        loop {
            let answer = server.ask(&question).await;
            let before = exchanges.send_replace(Some((question.clone(), answer.clone())));
            news.notify_one();
            if let Err(cause) = &answer
                && before.is_none_or(|(_, it)| it != answer)
            {
                tracing::warn!("{cause}");
            }
            let pause = match answer.map_or(Again::Soon, |it| S::again(&question, &it)) {
                Again::Soon => backoff.next_pause(),
                Again::After(pause) => pause,
                Again::Never => break,
            };
            let mut next = questions.clone();
            tokio::select! {
                () = sleep(pause) => {}
                _ = next.changed() => break,
            }
        }
    }
}
