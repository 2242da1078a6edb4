//! Pauses between retries, by default within the limits of [`nodekeeper_core::backoff`].

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use nodekeeper_core::backoff::{FIRST_BASE, MAX_BASE};

/// An endless series of growing pauses. Replace it with the default after a success.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        Self::between(FIRST_BASE, MAX_BASE)
    }
}

impl Backoff {
    /// The base doubles from `first` to `longest`. Each pause adds a random part to it, so that a
    /// fleet whose agents started together does not call in step.
    pub fn between(first: Duration, longest: Duration) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        Self(pauses.with_jitter().without_max_times().build())
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or(MAX_BASE)
    }
}
