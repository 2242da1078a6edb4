//! Pauses between retries, within the limits of [`nodekeeper_core::backoff`].

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use nodekeeper_core::backoff::{FIRST_BASE, MAX_BASE};

/// An endless series of growing pauses. Replace it with the default after a success.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_BASE).with_max_delay(MAX_BASE);
        Self(pauses.with_jitter().without_max_times().build())
    }
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or(MAX_BASE)
    }
}
