//! Waits out a registry's transient failures. The step's timeout is what ends the wait.

use std::time::Duration;

use nodekeeper_core::backoff::MAX_BASE;
use nodekeeper_core::text::{brief, printable};

use super::on_wait::OnWait;
use crate::backoff::Backoff;

/// A whole fleet may be pulling, so even the first pause is long enough to spread it out.
const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// A failure that the same request may not meet later.
#[derive(Debug, thiserror::Error)]
pub enum Transient {
    #[error("{cause}")]
    Busy { cause: String, retry_after: Duration },
    #[error("cannot connect to {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the connection to {server} broke: {cause}")]
    Interrupted { server: String, cause: String },
}

/// The pauses of one operation, such as the download of a layer.
pub struct Retry<'a> {
    on_wait: OnWait<'a>,
    backoff: Backoff,
}

impl<'a> Retry<'a> {
    pub fn new(on_wait: OnWait<'a>) -> Self {
        Self { on_wait, backoff: Backoff::between(FIRST_PAUSE, MAX_BASE) }
    }

    /// Repeats `request` until it succeeds, or fails with an error that is not [`Transient`].
    pub async fn run<T>(
        &mut self,
        mut request: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        loop {
            match request().await {
                Ok(answer) => {
                    (self.on_wait)(None);
                    return Ok(answer);
                }
                Err(error) => self.pause_after(error).await?,
            }
        }
    }

    /// Returns the error if it is not worth another try.
    pub async fn pause_after(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        let Some(pause) = error.downcast_ref().map(|failure| self.next_pause(failure)) else {
            return Err(error);
        };
        let cause = printable(&format!("{error:#}"));
        println!("{cause}; waiting {}", brief(pause));
        (self.on_wait)(Some(&cause));
        tokio::time::sleep(pause).await;
        Ok(())
    }

    fn next_pause(&mut self, failure: &Transient) -> Duration {
        let pause = self.backoff.next_pause();
        match failure {
            // The random pause comes on top, or all nodes would return at the same moment.
            Transient::Busy { retry_after, .. } => retry_after.saturating_add(pause),
            Transient::Unreachable { .. } | Transient::Interrupted { .. } => pause,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn nodes_return_after_the_time_asked_for_and_not_together() {
        let busy = Transient::Busy { cause: String::new(), retry_after: Duration::from_secs(10) };
        let pauses: BTreeSet<_> = (0..20).map(|_| Retry::new(&|_| ()).next_pause(&busy)).collect();
        assert!(pauses.len() > 10, "{pauses:?}");
        assert!(pauses.iter().all(|pause| (11..=12).contains(&pause.as_secs())), "{pauses:?}");
    }
}
