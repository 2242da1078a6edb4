//! The controller's Lease, by which a client tells whether any controller leads.

use std::time::Duration;

use super::time::Moment;

/// Allowed because a Lease is stamped by the controller's clock, and judged by ours.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

pub struct Lease {
    pub namespace: String,
    pub holder: Option<String>,
    pub renewed: Moment,
    pub duration: Duration,
}

impl Lease {
    /// The holder, unless its time has run out.
    pub fn leader(&self, now: Moment) -> Option<&str> {
        self.holder.as_deref().filter(|_| now.since(self.renewed) <= self.duration + CLOCK_SKEW)
    }
}
