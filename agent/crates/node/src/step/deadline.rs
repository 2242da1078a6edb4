//! The note by which a supervisor tells any daemon when a script that it will not kill is overdue.

use nodekeeper_core::job::wait::Deadline;
use nodekeeper_core::model::period::Period;

use super::folder::Step;
use crate::host::clock;

const FILE: &str = "deadline.json";

impl Step {
    /// A note that cannot be written does not stop the script. The daemon reports the full disk.
    pub(super) fn note_deadline(&self, timeout: Period) {
        drop(self.write(FILE, &Deadline { at: clock::now() + timeout.get(), timeout }));
    }

    /// The deadline of the script that is running, if its package has `onTimeout: wait`.
    pub fn deadline(&self) -> Option<Deadline> {
        self.read(FILE)
    }
}
