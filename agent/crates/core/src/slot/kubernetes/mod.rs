//! The agent's half of the slot protocol. `planner::protocol` is the controller's half.
//!
//! A claim has three steps, so that a crash between any two loses nothing:
//!
//! 1. The journal records that the grant is wanted.
//! 2. The agent writes the grant's number to its NodeState, by compare-and-swap. The controller
//!    withdraws a grant by writing the same object, so only one of the two can win.
//! 3. Once the NodeState shows the claim, the journal records the grant as claimed.

mod admission;
mod assignment;
mod reconcile;
#[cfg(test)]
mod tests;

pub use self::admission::{Admission, admit, confirm};
pub(super) use self::assignment::needs_grant;
pub use self::assignment::{Assignment, may_be_power_cycled};
pub use self::reconcile::reconcile;
