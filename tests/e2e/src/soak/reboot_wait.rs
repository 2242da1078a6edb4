//! Times how long the host keeps the agent waiting for a reboot.

use std::time::{Duration, Instant};

/// An upper bound on the longest wait in one job. An agent that gives up sooner has no cause to.
pub struct RebootWait {
    since: Instant,
    longest: Duration,
}

impl Default for RebootWait {
    fn default() -> Self {
        Self { since: Instant::now(), longest: Duration::ZERO }
    }
}

impl RebootWait {
    /// At `seen`, the job still had stages to run before it could ask for its reboot.
    pub fn note_not_due(&mut self, seen: Instant) {
        self.since = self.since.max(seen);
    }

    /// Any boot ends the wait, whether or not it was asked for.
    pub fn note_boot(&mut self) {
        *self = Self { since: Instant::now(), longest: self.longest() };
    }

    pub fn longest(&self) -> Duration {
        self.longest.max(self.since.elapsed())
    }
}
