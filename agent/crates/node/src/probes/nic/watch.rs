//! Notices between two passes that a link's state has changed.
//!
//! The kernel tells of interfaces. RDMA ports are polled: the kernel tells of their state only to a
//! process that holds the device open, and that would keep maintenance from unloading its driver.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nodekeeper_core::health::nic::facts::StateFiles;
use nodekeeper_core::health::nic::link::StateFile;

use super::netlink::LinkEvents;
use crate::probes::sysfs;

pub const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Each pod that starts or ends changes an interface several times, so a burst is taken as one.
const EVENT_DELAY: Duration = Duration::from_millis(100);

pub struct LinkWatch {
    /// `None` where interfaces are polled too.
    events: Option<LinkEvents>,
    /// The states of the interfaces, if they have been compared with sysfs since the last event.
    confirmed: Vec<StateFile>,
    next_poll: Instant,
}

impl LinkWatch {
    pub fn new(sysfs: &Path) -> Self {
        let next_poll = Instant::now() + POLL_INTERVAL;
        Self { events: LinkEvents::subscribe(sysfs), confirmed: Vec::new(), next_poll }
    }

    /// Blocks until an interface has changed, or it is time to poll.
    pub fn wait(&mut self) {
        let left = self.next_poll.saturating_duration_since(Instant::now());
        match &self.events {
            Some(events) if events.wait(left) => {
                sleep(EVENT_DELAY.min(self.next_poll.saturating_duration_since(Instant::now())));
                self.confirmed.clear();
            }
            Some(_) => {}
            None => sleep(left),
        }
    }

    /// Whether any link's state differs from when it was read, or can no longer be read.
    pub fn has_changed(&mut self, files: StateFiles) -> bool {
        let differs = |file: &StateFile| sysfs::value(&file.path).as_ref() != Ok(&file.contents);
        let now = Instant::now();
        if now >= self.next_poll {
            self.next_poll = now + POLL_INTERVAL;
            if files.ports.iter().any(differs) {
                return true;
            }
        }
        // A pass may publish a state that it read before the last event. That one is not confirmed.
        if self.events.is_some() && files.interfaces == self.confirmed {
            return false;
        }
        let has_changed = files.interfaces.iter().any(differs);
        self.confirmed = if has_changed { Vec::new() } else { files.interfaces };
        has_changed
    }
}
